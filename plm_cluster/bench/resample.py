"""`bench resample`: subsamples that advance together, beside a forward run for each."""

from ..comm import Comm
from ..errors import count, fault
from ..options.bench import BenchResampleOptions
from .workbench import TimedRun, Workbench, seconds_text


def run(options: BenchResampleOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (1_000_000 if bench.device else 20_000)
        bench.simulate_data(n_markers, options.samples, "nam", missing=options.missing)
        bench.say_data(
            f"{n_markers:,} markers x {options.samples:,} samples, nam design, calls, {options.missing:.0%} missing"
        )
        arguments = ["--pheno", bench.pheno, "--factors", "family", "--steps", options.steps, "--enter", 1]
        arguments += ["--mode", bench.mode]
        together = bench.median_of(options.repeats, "resample", *arguments, "--replicates", options.replicates)

        # The first subsample is then run alone.
        selected = bench.table("replicates.tsv").query("replicate == 1")["index"].tolist()
        drawn_ids = bench.table("draws.tsv").query("replicate1 > 0")["id"]
        keep_path = bench.data / "drawn.txt"
        keep_path.write_text("\n".join(drawn_ids))
        alone = bench.median_of(options.repeats, "forward", *arguments, "--keep", keep_path)
        if bench.table("steps.tsv")["index"].tolist() != selected:
            raise fault("A subsample differs from its own forward run")

    n_subsamples = options.replicates
    rows = [
        _row(f"{count(n_subsamples, 'subsample')} x {count(options.steps, 'step')}", together),
        _row(f"{n_subsamples} times the first one's own forward run", alone, n_subsamples),
    ]
    bench.log.table(("", "compute", "whole command", "passes"), rows)
    bench.log.say(f"\nThat subsample selects the same {count(len(selected), 'marker')} in both.")


def _row(name: str, timed: TimedRun, times: int = 1) -> list[object]:
    return [name, seconds_text(times * timed.compute), seconds_text(times * timed.wall), times * timed.passes]
