"""`bench qc`: quality control as a whole command, beside PLINK 2's --missing, --het and --hardy."""

import shutil
import statistics

import numpy as np
import pandas as pd

from ..comm import Comm
from ..errors import fault
from ..options.bench import BenchQcOptions
from ..writers import BedWriter
from .workbench import Workbench, seconds_text, time_program

_PLINK_DIGITS = 1e-5


def run(options: BenchQcOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        bench.simulate_data(options.markers, options.samples, "panel", missing=0.01)
        bench.say_data(f"{options.markers:,} markers x {options.samples:,} samples, panel design, 1% missing")
        ours = bench.median_by_wall(options.repeats, "qc", "--mode", bench.mode)
        seconds = ours.record["seconds"]
        row = ["plm qc", *map(seconds_text, (seconds["compute"], seconds["write"], ours.wall))]
        bench.log.table(("", "read and count", "write", "whole command"), [row])
        if (theirs := _time_plink(bench, options.repeats)) is not None:
            bench.log.say(
                f"\nplink2 --missing --het --hardy gives the same figures, and does not compare the samples. "
                f"It takes {seconds_text(theirs)}."
            )


def _time_plink(bench: Workbench, repeats: int) -> float | None:
    """The median seconds, or None if PLINK 2 is not installed. It must agree with the bench's last run."""
    program = shutil.which("plink2")
    if program is None:
        bench.log.warn("There is no baseline, because plink2 is not on the PATH.")
        return None
    stem = bench.data / "plink"
    bench.export(BedWriter, stem.with_suffix(".bed"))
    arguments = "--bfile", stem, "--missing", "--het", "--hardy", "--threads", bench.threads, "--out", stem
    seconds = statistics.median(time_program(program, *arguments) for _ in range(repeats))

    samples = bench.table("samples.tsv")
    markers = bench.table("markers.tsv")
    compared = (
        (samples["missing"], ".smiss", "F_MISS"),
        (samples["inbreeding"], ".het", "F"),
        (markers["missing"], ".vmiss", "F_MISS"),
        (markers["hwe_p"], ".hardy", "P"),
    )
    for ours, ending, column in compared:
        theirs = pd.read_csv(stem.with_suffix(ending), sep="\t", usecols=[column])[column]
        if not np.allclose(ours, theirs, rtol=_PLINK_DIGITS, atol=1e-9):
            raise fault(f"PLINK's {ending} differs from plm's {ours.name}")
    return seconds
