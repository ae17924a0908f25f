"""`bench mixed`: whole commands on related samples, with their kinship included, and on the CPU beside GEMMA."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..comm import Comm
from ..errors import InputError
from ..options.bench import BenchMixedOptions
from ..writers import BedWriter
from .gemma import time_gemma
from .workbench import TimedRun, Workbench, check_known


class _Case(NamedTuple):
    n_markers: int
    n_samples: int
    words: tuple[object, ...]  # the command and its options


_SCAN = "scan", "--max-p", 1e-4
_CASES = {
    "scan": _Case(1_000_000, 5000, _SCAN),
    "forward": _Case(1_000_000, 5000, ("forward", "--steps", 20, "--enter", 1)),
    "wide-scan": _Case(50_000, 15_000, _SCAN),
    "kinship": _Case(50_000, 15_000, ("kinship",)),
    "epistasis": _Case(20_000, 5000, ("epistasis",)),
    "no-matrix": _Case(100_000, 400_000, _SCAN),
}
_GEMMA = "gemma"
_LIKE_THE_MICE = _Case(12_000, 1400, ("scan",))
_ON_CPU = _GEMMA, "forward"


def run(options: BenchMixedOptions, comm: Comm, started: float) -> None:
    check_known("cases", options.cases, [*_CASES, _GEMMA])
    with Workbench(options, comm, options.mode) as bench:
        wanted = options.cases or (tuple(_CASES) if bench.device else _ON_CPU)
        bench.say_data("Sibships in subpopulations, calls, and the median of whole commands")
        if _GEMMA in wanted or options.bed:
            _beside_gemma(bench, options)
        rows = []
        simulated = None
        for name in filter(wanted.__contains__, _CASES):
            shape = _shape(_CASES[name], options)
            if shape != simulated:
                bench.simulate_data(*shape, "related")
                simulated = shape
            rows.append(_row(bench, name, shape, options.repeats))
        if rows:
            bench.show("Seconds, beside the same command with --kinship none", rows)


def _shape(case: _Case, options: BenchMixedOptions) -> tuple[int, int]:
    return options.markers or case.n_markers, options.samples or case.n_samples


def _row(bench: Workbench, name: str, shape: tuple[int, int], repeats: int) -> dict[str, Any]:
    words: list[Any] = [*_CASES[name].words, "--mode", bench.mode]
    least_squares = float("nan")
    if name == "kinship":
        timed = bench.median_by_wall(repeats, *words)
    else:
        words += ["--pheno", bench.pheno, "--trait", "trait"]
        timed = bench.median_by_wall(repeats, *words)
        _check_mixed(timed)
        least_squares = bench.median_by_wall(repeats, *words, "--kinship", "none").wall
    return {
        "case": name,
        "markers": f"{shape[0]:,}",
        "samples": f"{shape[1]:,}",
        **timed.cells("start", "read", "compute", "write"),
        "least squares": least_squares,
    }


def _check_mixed(timed: TimedRun) -> None:
    if timed.record["traits"]["trait"]["model"] != "mixed":
        raise InputError("These samples do not count as related, so no mixed model was timed. Use more, or others.")


def _beside_gemma(bench: Workbench, options: BenchMixedOptions) -> None:
    """Both start from the same .bed, make the kinship, and write every marker's test."""
    bed = options.bed or _simulated_bed(bench, options)
    bench.data.mkdir(exist_ok=True)
    pheno = bench.data / "fam.tsv"
    _trait_of_fam(bed.with_suffix(".fam")).to_csv(pheno, sep="\t", index=False, na_rep="NA")
    timed = bench.median_by_wall(options.repeats, "scan", "--pheno", pheno, "--mode", "cpu", source=bed)
    _check_mixed(timed)
    if timed.record["choices"]["standardised"]:
        _scan_with_centred_kinship(bench, bed, pheno)
    theirs = time_gemma(bench, bed, options.repeats)
    if theirs is not None:
        record = timed.record["traits"]["trait"]
        bench.log.say(
            f"A scan of {record['markers_tested']:,} markers x {record['n']:,} samples takes {timed.wall:.3g} s on the "
            f"CPU, with its kinship. GEMMA takes {theirs:.3g} s for both: {theirs / timed.wall:.1f} times as long."
        )


def _scan_with_centred_kinship(bench: Workbench, bed: Path, pheno: Path) -> None:
    """GEMMA's markers are only centred, so its p are compared with those of this run, which is not timed."""
    bench.median_of(1, "kinship", "--mode", "cpu", source=bed)
    kinship = bench.out.rename(bench.data / "kinship")
    bench.median_of(1, "scan", "--pheno", pheno, "--kinship", kinship, "--mode", "cpu", source=bed)


def _simulated_bed(bench: Workbench, options: BenchMixedOptions) -> Path:
    bench.simulate_data(*_shape(_LIKE_THE_MICE, options), "related")
    bed = bench.data / "related.bed"
    bench.export(BedWriter, bed)
    lines = [f"0 {row.id} 0 0 0 {row.trait}\n" for row in bench.read_pheno().itertuples()]
    bed.with_suffix(".fam").write_text("".join(lines))
    return bed


def _trait_of_fam(fam: Path) -> pd.DataFrame:
    """The columns id and trait. As in GEMMA, the trait is the sixth field, and NA or -9 is missing."""
    try:
        table = pd.read_csv(fam, sep=r"\s+", header=None, usecols=[1, 5], dtype={1: str, 5: float}, na_values={5: -9})
    except (OSError, ValueError):
        raise InputError(f"--bed needs {fam}, with a trait in its sixth field.") from None
    return table.set_axis(["id", "trait"], axis=1)
