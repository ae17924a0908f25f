"""`bench project`: forward regression on a projected store, beside the same on calls that are written out."""

from ..comm import Comm
from ..errors import count
from ..log import size_text
from ..options.bench import BenchProjectOptions
from .workbench import Workbench


def run(options: BenchProjectOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        m, mode = options.markers, bench.mode
        common = "--pheno", bench.pheno, "--factors", "family", "--steps", options.steps, "--enter", 1, "--mode", mode
        few = min(m, 1_000_000 if bench.device else 200_000)
        bench.simulate_data(few, options.samples, "nam", 0, False)
        plain, plain_bytes = bench.median_of(options.repeats, "forward", *common), bench.store.stat().st_size

        _, ranks = bench.simulate_data(
            m, options.samples, "nam", 0, False, "--linkage-markers", options.linkage_markers
        )
        bench.say_data(
            f"{m:,} markers x {options.samples:,} samples, nam design, "
            f"{count(options.linkage_markers, 'linkage marker')}, "
            f"{count(options.steps, 'step')}"
        )
        seconds = bench.project(ranks)
        projected, n_bytes = bench.median_of(options.repeats, "forward", *common), bench.store.stat().st_size

    rows = [
        ("projected", size_text(n_bytes), f"{projected.compute:.3g} s", f"{projected.wall:.3g} s", projected.passes)
    ]
    scaled = size_text(plain_bytes * m / few), f"{plain.compute * m / few:.3g} s"
    rows.append((f"calls, scaled up from {few:,} markers", *scaled, "", plain.passes))
    bench.log.table(("", "store", "compute", "whole command", "passes"), rows)
    bench.log.say(f"\n`plm project` takes {seconds:.3g} s on {count(ranks, 'rank')}.")
