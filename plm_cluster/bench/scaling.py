"""`bench scaling`: the same job on more and more ranks, time against samples, and a projection to many GPUs."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from ..backends.base import pitch
from ..comm import Comm
from ..errors import InputError, some
from ..genotypes import CALLS, DOSAGES
from ..options.bench import BenchScalingOptions
from .workbench import ForwardBench, Run, check_same

SCALING, SAMPLES, PROJECTION, PLOT = "scaling.tsv", "samples.tsv", "projection.tsv", "scaling.png"
_MODES = ("cpu", "gpu", "hybrid")
_PROJECTED_MARKERS = 50_000_000


def run(options: BenchScalingOptions, comm: Comm, started: float) -> None:
    if unknown := [mode for mode in options.modes if mode not in _MODES]:
        raise InputError(f"--modes takes {some(_MODES)}, and not {some(unknown)}.")
    names = SCALING, SAMPLES, PROJECTION, PLOT
    with ForwardBench(options, comm) as bench, bench.result("scaling", options, names) as (folder, tables):
        modes = options.modes or (_MODES if bench.device else ("cpu",))
        tables |= {SCALING: _over_ranks(bench, options, modes), SAMPLES: _over_samples(bench, options, modes)}
        if "gpu" in modes:
            tables[PROJECTION] = _projection(bench, options)
        _plot(tables, folder.stage(PLOT))


def _timed(bench: ForwardBench, mode: str, ranks: int, n_markers: int, n_samples: int) -> Run:
    """A CPU rank has one thread, and a hybrid rank room for a quarter of its slice."""
    quarter = n_markers * pitch(DOSAGES if bench.options.dosages else CALLS, n_samples) // ranks // 4
    extra = {"cpu": ("--threads", 1), "gpu": (), "hybrid": ("--device-memory", f"{max(quarter >> 10, 1)}K")}[mode]
    return bench.forward("--mode", mode, *extra, ranks=ranks)


def _over_ranks(bench: ForwardBench, options: BenchScalingOptions, modes: tuple[str, ...]) -> pd.DataFrame:
    bench.simulate(options.markers)
    runs = {
        (mode, n): _timed(bench, mode, n, options.markers, options.samples) for mode in modes for n in options.ranks
    }
    rows = []
    for (mode, ranks), one in runs.items():
        seconds, first = one.record["seconds"], runs[mode, options.ranks[0]].record["seconds"]
        speed_up = (first["compute"] + first["communicate"]) / (seconds["compute"] + seconds["communicate"])
        rows.append(
            {"mode": mode, "ranks": ranks, "passes": one.passes}
            | {phase: seconds[phase] for phase in ("read", "compute", "communicate")}
            | {"speed_up": speed_up, "efficiency": speed_up * options.ranks[0] / ranks}
        )
    table = bench.show("Strong scaling, in seconds. Speed-up is of compute and communication together.", rows)
    bench.log.say(check_same(list(runs.values())))
    return table


def _over_samples(bench: ForwardBench, options: BenchScalingOptions, modes: tuple[str, ...]) -> pd.DataFrame:
    n_markers, rows = max(options.markers // 4, 100), []
    for n_samples in options.sample_counts:
        bench.simulate(n_markers, n_samples, announce=False)
        for mode in modes:
            # All the cores, since one would take long and add nothing.
            one = bench.forward("--mode", mode) if mode == "cpu" else _timed(bench, mode, 1, n_markers, n_samples)
            rows.append({"mode": mode, "samples": n_samples, "microseconds_per_marker": 1e6 * one.compute / n_markers})
    return bench.show(f"Compute per marker on one rank with all its cores, at {n_markers:,} markers.", rows)


def _projection(bench: ForwardBench, options: BenchScalingOptions) -> pd.DataFrame:
    """A line through the times of three slices on one GPU, and the time in collectives for each doubling of ranks."""
    sizes, seconds = [max(options.markers // part, 100) for part in (1, 4, 16)], []
    for n_markers in sizes:
        bench.simulate(n_markers, announce=False)
        seconds.append(bench.forward("--mode", "gpu").compute)
    slope, fixed = np.polyfit(sizes, seconds, 1)
    bench.simulate(100, announce=False)
    doubling = bench.forward("--mode", "cpu", "--threads", 1, ranks=2).record["seconds"]["communicate"]
    rows = [
        {"gpus": gpus, "projected_compute": fixed + slope * _PROJECTED_MARKERS / gpus}
        | {"projected_communicate": doubling * math.log2(gpus)}
        for gpus in (2**power for power in range(9))
    ]
    title = (
        f"A PROJECTION, not a measurement, for {_PROJECTED_MARKERS:,} markers. A slice takes {fixed:.3g} s and "
        f"{1e6 * slope:.3g} s per million markers; each doubling of the ranks adds {doubling:.3g} s, as the first did."
    )
    return bench.show(title, rows)


def _plot(tables: dict[str, pd.DataFrame], path: Path) -> None:
    figure = Figure(figsize=(4.2 * len(tables), 3.8), layout="constrained")
    by_ranks, by_samples, *projected = figure.subplots(1, len(tables))
    for mode, rows in tables[SCALING].groupby("mode"):
        by_ranks.loglog(rows["ranks"], rows["speed_up"], "o-", label=mode)
    ranks = np.unique(tables[SCALING]["ranks"])
    by_ranks.loglog(ranks, ranks / ranks[0], ":", color="grey", label="ideal")
    by_ranks.set(title="Strong scaling", xlabel="ranks", ylabel="speed-up")
    for mode, rows in tables[SAMPLES].groupby("mode"):
        by_samples.loglog(rows["samples"], rows["microseconds_per_marker"], "o-", label=mode)
    by_samples.set(title="Time per marker", xlabel="samples", ylabel="microseconds")
    ticks = [ranks, np.unique(tables[SAMPLES]["samples"])]
    for axes in projected:
        rows = tables[PROJECTION]
        axes.loglog(rows["gpus"], rows["projected_compute"] + rows["projected_communicate"], "o--", label="projected")
        axes.set(title="Projection, not measured", xlabel="GPUs", ylabel="seconds")
        ticks.append(rows["gpus"].to_numpy())
    for axes, values in zip(figure.axes, ticks, strict=True):
        axes.set_xticks(values, [f"{value:,}" for value in values])
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
        axes.legend()
    figure.savefig(path, format="png", dpi=130)
