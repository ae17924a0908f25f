"""`bench parts`: what checkpoints and a job array add to a scan of pairs, beside one run with neither."""

import statistics

import pandas as pd

from ..comm import Comm
from ..engine.pairs.statistic import TraitKind
from ..errors import count, fault
from ..log import Log
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchPartsOptions
from .workbench import TimedRun, Workbench

_NEVER = 1e6  # seconds between checkpoints


def run(options: BenchPartsOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (5_000_000 if bench.device else 40_000)
        is_status = TESTS[options.test].takes == TraitKind.STATUS
        bench.simulate_data(n_markers, options.samples, "panel", "--pairs", 5, binary=is_status)
        bench.say_data(f"{options.test}, {n_markers:,} markers x {options.samples:,} samples")
        arguments = "--test", options.test, "--mode", bench.mode
        bench.epistasis(*arguments, "--chrom", 1, "--min-maf", 0.4)  # This small run compiles the kernels.

        plain = bench.epistasis(*arguments, "--checkpoint-interval", _NEVER)
        runs = {"one run, no checkpoint": plain}
        tables = [bench.table("pairs.tsv")]
        for interval in options.intervals:
            runs[f"a checkpoint every {interval} s"] = bench.epistasis(*arguments, "--checkpoint-interval", interval)
            tables.append(bench.table("pairs.tsv"))
        merged = bench.epistasis(*arguments, n_parts=options.parts)
        runs[f"{count(options.parts, 'part')}, merged"] = merged
        tables.append(bench.table("pairs.tsv"))

    if not all(_has_same_pairs(table, tables[0]) for table in tables):
        raise fault("The runs found different pairs")
    rows = [_row(name, timed, plain) for name, timed in runs.items()]
    bench.log.table(("run", "compute", "more", "read", "commands"), rows)
    _say_parts(bench.log, merged, plain)
    bench.log.say(f"All find the same {count(len(tables[0]), 'pair')}.")


def _has_same_pairs(table: pd.DataFrame, other: pd.DataFrame) -> bool:
    return table[["index1", "index2"]].equals(other[["index1", "index2"]])


def _row(name: str, timed: TimedRun, plain: TimedRun) -> list[str]:
    extra = timed.compute / plain.compute - 1
    return [name, f"{timed.compute:.2f} s", f"{extra:+.1%}", f"{timed.read:.1f} s", f"{timed.wall:.1f} s"]


def _say_parts(log: Log, merged: TimedRun, plain: TimedRun) -> None:
    seconds = [part["seconds"]["compute"] for part in merged.record["parts"]]
    log.say(
        f"An even share of one run is {plain.compute / len(seconds):.2f} s, and the median part computes for "
        f"{statistics.median(seconds):.2f} s. The first, with no finished part to start from, takes "
        f"{seconds[0]:.2f} s. The merge takes {merged.compute - sum(seconds):.2f} s, on the CPU."
    )
