"""`bench resample`: subsamples that advance together, beside a forward run for each."""

from ..comm import Comm
from ..errors import count, fault
from ..options.bench import BenchResampleOptions
from .workbench import Workbench


def run(options: BenchResampleOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        m, mode = options.markers or (1_000_000 if bench.device else 20_000), bench.mode
        bench.simulate_data(m, options.samples, "nam", options.missing, False)
        bench.say_data(f"{m:,} markers x {options.samples:,} samples, nam design, calls, {options.missing:.0%} missing")
        common = "--pheno", bench.pheno, "--factors", "family", "--steps", options.steps, "--enter", 1, "--mode", mode
        together = bench.median_of(options.repeats, "resample", *common, "--replicates", options.replicates)
        path, draws = bench.table("replicates.tsv").query("replicate == 1")["index"].tolist(), bench.table("draws.tsv")
        (keep := bench.pheno.with_name("drawn.txt")).write_text("\n".join(draws["id"][draws["replicate1"] > 0]))
        alone = bench.median_of(options.repeats, "forward", *common, "--keep", keep)
        if bench.table("steps.tsv")["index"].tolist() != path:
            raise fault("A subsample differs from its own forward run")

    n, what = options.replicates, f"{count(options.replicates, 'subsample')} x {count(options.steps, 'step')}"
    rows = [(what, together.compute, together.wall, together.passes)]
    rows.append((f"{n} times the first one's own forward run", n * alone.compute, n * alone.wall, n * alone.passes))
    bench.log.table(
        ("", "compute", "whole command", "passes"), ((a, f"{b:.3g} s", f"{c:.3g} s", d) for a, b, c, d in rows)
    )
    bench.log.say(f"\nThat subsample selects the same {count(len(path), 'marker')} in both.")
