"""`bench project`: forward regression on a projected store, beside the same on calls that are written out."""

from ..comm import Comm
from ..errors import count
from ..log import size_text
from ..options.bench import BenchProjectOptions
from .workbench import Workbench, seconds_text


def run(options: BenchProjectOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers
        arguments = ["--pheno", bench.pheno, "--factors", "family", "--steps", options.steps, "--enter", 1]
        arguments += ["--mode", bench.mode]

        # So many calls may not fit, so the baseline is timed on fewer and scaled up.
        n_written = min(n_markers, 1_000_000 if bench.device else 200_000)
        bench.simulate_data(n_written, options.samples, "nam")
        written = bench.median_of(options.repeats, "forward", *arguments)
        written_bytes = bench.store.stat().st_size

        _, n_ranks = bench.simulate_data(
            n_markers, options.samples, "nam", "--linkage-markers", options.linkage_markers
        )
        bench.say_data(
            f"{n_markers:,} markers x {options.samples:,} samples, nam design, "
            f"{count(options.linkage_markers, 'linkage marker')}, {count(options.steps, 'step')}"
        )
        project_seconds = bench.project(n_ranks)
        projected = bench.median_of(options.repeats, "forward", *arguments)
        projected_bytes = bench.store.stat().st_size

    projected_row = (
        "projected",
        size_text(projected_bytes),
        seconds_text(projected.compute),
        seconds_text(projected.wall),
        projected.passes,
    )
    written_row = (
        f"calls, scaled up from {n_written:,} markers",
        size_text(written_bytes * n_markers / n_written),
        seconds_text(written.compute * n_markers / n_written),
        "",
        written.passes,
    )
    bench.log.table(("", "store", "compute", "whole command", "passes"), [projected_row, written_row])
    bench.log.say(f"\n`plm project` takes {project_seconds:.3g} s on {count(n_ranks, 'rank')}.")
