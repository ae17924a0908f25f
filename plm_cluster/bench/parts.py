"""`bench parts`: what checkpoints and a job array add to a scan of pairs, beside one run with neither."""

import statistics

import pandas as pd

from ..comm import Comm
from ..engine.pairs.statistic import Trait
from ..errors import count, fault
from ..methods.pairs.choices import TESTS
from ..options.bench import BenchPartsOptions
from .workbench import Workbench

_NEVER = 1e6


def run(options: BenchPartsOptions, comm: Comm, started: float) -> None:
    with Workbench(options, comm, options.mode) as bench:
        n_markers = options.markers or (5_000_000 if bench.device else 40_000)
        is_status = TESTS[options.test].takes == Trait.STATUS
        bench.simulate_data(n_markers, options.samples, "panel", 0.0, False, "--pairs", 5, *["--binary"] * is_status)
        bench.log.say(
            f"{options.test}, {n_markers:,} markers x {options.samples:,} samples; "
            f"{bench.device or 'no GPU'}, {count(bench.threads, 'core')}."
        )
        arguments = "--test", options.test, "--mode", bench.mode
        bench.epistasis(*arguments, "--chrom", 1, "--min-maf", 0.4)  # compiles the kernels
        runs = {"one run, no checkpoint": bench.epistasis(*arguments, "--checkpoint-interval", _NEVER)}
        tables = [bench.table("pairs.tsv")]
        for interval in options.intervals:
            runs[f"a checkpoint every {interval} s"] = bench.epistasis(*arguments, "--checkpoint-interval", interval)
            tables.append(bench.table("pairs.tsv"))
        runs[f"{count(options.parts, 'part')}, merged"] = merged = bench.epistasis(*arguments, n_parts=options.parts)
        tables.append(bench.table("pairs.tsv"))
    if not all(_same(table, tables[0]) for table in tables):
        raise fault("The runs found different pairs")
    first = next(iter(runs.values()))
    rows = [
        [name, f"{own.compute:.2f} s", f"{own.compute / first.compute - 1:+.1%}"]
        + [f"{seconds:.1f} s" for seconds in (own.record["seconds"]["read"], own.wall)]
        for name, own in runs.items()
    ]
    bench.log.table(("run", "compute", "more", "read", "commands"), rows)
    parts = [part["seconds"]["compute"] for part in merged.record["parts"]]
    bench.log.say(
        f"An even share of one run is {first.compute / len(parts):.2f} s, and the median part computes for "
        f"{statistics.median(parts):.2f} s. The first, with no finished part to start from, takes {parts[0]:.2f} s. "
        f"The merge takes {merged.compute - sum(parts):.2f} s, on the CPU."
    )
    bench.log.say(f"All find the same {count(len(tables[0]), 'pair')}.")


def _same(table: pd.DataFrame, other: pd.DataFrame) -> bool:
    return table[["index1", "index2"]].equals(other[["index1", "index2"]])
