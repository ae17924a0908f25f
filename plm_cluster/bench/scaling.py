"""`bench scaling`: the same job on more and more ranks, time against samples, and a projection to many GPUs."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..backends.base import pitch
from ..comm import Comm
from ..errors import InputError
from ..genotypes import CALLS, DOSAGES
from ..options.bench import BenchScalingOptions
from .workbench import ForwardBench, TimedRun, check_known, check_same

SCALING = "scaling.tsv"
ITERATIVE = "iterative.tsv"
SAMPLES = "samples.tsv"
PROJECTION = "projection.tsv"
PLOT = "scaling.png"
_MODES = ("cpu", "gpu", "hybrid")
_PROJECTED_MARKERS = 50_000_000
_PROJECTED_GPUS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_MIN_MARKERS = 100


def run(options: BenchScalingOptions, comm: Comm, started: float) -> None:
    check_known("modes", options.modes, _MODES)
    file_names = SCALING, ITERATIVE, SAMPLES, PROJECTION, PLOT
    with ForwardBench(options, comm) as bench, bench.result("scaling", options, file_names) as (folder, tables):
        modes = options.modes or (_MODES if bench.device else ("cpu",))
        tables[SCALING] = _forward_over_ranks(bench, options, modes)
        if options.kinship_markers and (whole_modes := tuple(mode for mode in modes if mode != "hybrid")):
            tables[ITERATIVE] = _iterative_over_ranks(bench, options, whole_modes)
        tables[SAMPLES] = _over_samples(bench, options, modes)
        if "gpu" in modes:
            tables[PROJECTION] = _projection(bench, options)
        _plot(tables, folder.stage(PLOT))


def _timed(bench: ForwardBench, mode: str, n_ranks: int, n_markers: int, n_samples: int) -> TimedRun:
    """Run `forward`. A CPU rank has one thread, and a hybrid rank has room on its GPU for a quarter of its slice."""
    arguments: list[object] = ["--mode", mode]
    if mode == "cpu":
        arguments += ["--threads", 1]
    if mode == "hybrid":
        slice_bytes = n_markers * pitch(DOSAGES if bench.options.dosages else CALLS, n_samples) // n_ranks
        kilobytes = max(slice_bytes // 4 // 1024, 1)
        arguments += ["--device-memory", f"{kilobytes}K"]
    return bench.forward(*arguments, n_ranks=n_ranks)


def _forward_over_ranks(bench: ForwardBench, options: BenchScalingOptions, modes: tuple[str, ...]) -> pd.DataFrame:
    def timed(mode: str, n_ranks: int) -> TimedRun:
        return _timed(bench, mode, n_ranks, options.markers, options.samples)

    bench.simulate(options.markers)
    return _over_ranks(bench, options, modes, timed, "forward regression")


def _iterative_over_ranks(bench: ForwardBench, options: BenchScalingOptions, modes: tuple[str, ...]) -> pd.DataFrame:
    """A scan of related samples. Every cost of its solver is linear in the samples, so a few stand for many."""

    def timed(mode: str, n_ranks: int) -> TimedRun:
        threads = ["--threads", 1] if mode == "cpu" else []
        run = bench.scan("--max-p", 1e-4, "--mode", mode, *threads, n_ranks=n_ranks, env={"PLM_NO_MATRIX": "1"})
        if "no_matrix" not in run.record["choices"]:
            raise InputError("These related samples got no mixed model. Give more --kinship-markers or --samples.")
        return run

    bench.simulate_data(options.kinship_markers, options.samples, "related", dosages=options.dosages)
    job = f"a scan with no matrix, of {options.kinship_markers:,} markers x {options.samples:,} related samples"
    return _over_ranks(bench, options, modes, timed, job)


def _over_ranks(
    bench: ForwardBench,
    options: BenchScalingOptions,
    modes: tuple[str, ...],
    time_job: Callable[[str, int], TimedRun],
    job: str,
) -> pd.DataFrame:
    """Time one job on each number of ranks. Speed-up and efficiency are relative to the first number."""
    runs = {(mode, n_ranks): time_job(mode, n_ranks) for mode in modes for n_ranks in options.ranks}
    first_ranks = options.ranks[0]
    rows = []
    for (mode, n_ranks), timed in runs.items():
        speed_up = _parallel_seconds(runs[mode, first_ranks]) / _parallel_seconds(timed)
        row = {
            "mode": mode,
            "ranks": n_ranks,
            "passes": timed.passes,
            "read": timed.read,
            "compute": timed.compute,
            "communicate": timed.communicate,
            "speed_up": speed_up,
            "efficiency": speed_up * first_ranks / n_ranks,
        }
        rows.append(row)
    table = bench.show(f"Strong scaling of {job}, in seconds. Speed-up is of compute and communication together.", rows)
    bench.log.say(check_same(list(runs.values())))
    return table


def _parallel_seconds(timed: TimedRun) -> float:
    return timed.compute + timed.communicate


def _over_samples(bench: ForwardBench, options: BenchScalingOptions, modes: tuple[str, ...]) -> pd.DataFrame:
    n_markers = max(options.markers // 4, _MIN_MARKERS)
    rows = []
    for n_samples in options.sample_counts:
        bench.simulate(n_markers, n_samples, announce=False)
        for mode in modes:
            # The CPU has all its cores here, since one would take long and show nothing more.
            timed = bench.forward("--mode", mode) if mode == "cpu" else _timed(bench, mode, 1, n_markers, n_samples)
            microseconds = 1e6 * timed.compute / n_markers
            rows.append({"mode": mode, "samples": n_samples, "microseconds_per_marker": microseconds})
    return bench.show(f"Compute per marker on one rank with all its cores, at {n_markers:,} markers.", rows)


def _projection(bench: ForwardBench, options: BenchScalingOptions) -> pd.DataFrame:
    """Project the seconds on g GPUs as fixed + slope * markers / g + doubling * log₂ g.

    `fixed` and `slope` are the line through the times of three slices on one GPU. `doubling` is the time that two ranks
    spend in collectives on the smallest of those, where they also wait for their turns on the one GPU.
    """
    sizes = [max(options.markers // divisor, _MIN_MARKERS) for divisor in (1, 4, 16)]
    seconds = []
    for n_markers in sizes:
        bench.simulate(n_markers, announce=False)
        seconds.append(bench.forward("--mode", "gpu").compute)
    slope, fixed = np.polyfit(sizes, seconds, 1)
    doubling = bench.forward("--mode", "gpu", n_ranks=2).communicate
    rows = [
        {
            "gpus": n_gpus,
            "projected_compute": fixed + slope * _PROJECTED_MARKERS / n_gpus,
            "projected_communicate": doubling * math.log2(n_gpus),
        }
        for n_gpus in _PROJECTED_GPUS
    ]
    title = (
        f"A PROJECTION, not a measurement, for {_PROJECTED_MARKERS:,} markers. A slice takes {fixed:.3g} s and "
        f"{1e6 * slope:.3g} s per million markers; each doubling of the ranks adds {doubling:.3g} s, as the first did."
    )
    return bench.show(title, rows)


def _plot(tables: dict[str, pd.DataFrame], path: Path) -> None:
    """Draw a panel for each table."""
    figure = Figure(figsize=(4.2 * len(tables), 3.8), layout="constrained")
    all_axes = figure.subplots(1, len(tables))
    for axes, (name, table) in zip(all_axes, tables.items(), strict=True):
        if name == SAMPLES:
            _draw_over_samples(axes, table)
        elif name == PROJECTION:
            _draw_projection(axes, table)
        else:
            _draw_over_ranks(axes, table, "Forward regression" if name == SCALING else "Mixed model with no matrix")
    figure.savefig(path, format="png", dpi=130)


def _draw_over_ranks(axes: Axes, table: pd.DataFrame, title: str) -> None:
    for mode, rows in table.groupby("mode"):
        axes.loglog(rows["ranks"], rows["speed_up"], "o-", label=mode)
    ranks = np.unique(table["ranks"])
    axes.loglog(ranks, ranks / ranks[0], ":", color="grey", label="ideal")
    axes.set(title=title, xlabel="ranks", ylabel="speed-up")
    _add_ticks_and_legend(axes, ranks)


def _draw_over_samples(axes: Axes, table: pd.DataFrame) -> None:
    for mode, rows in table.groupby("mode"):
        axes.loglog(rows["samples"], rows["microseconds_per_marker"], "o-", label=mode)
    axes.set(title="Time per marker", xlabel="samples", ylabel="microseconds")
    _add_ticks_and_legend(axes, np.unique(table["samples"]))


def _draw_projection(axes: Axes, table: pd.DataFrame) -> None:
    seconds = table["projected_compute"] + table["projected_communicate"]
    axes.loglog(table["gpus"], seconds, "o--", label="projected")
    axes.set(title="Projection, not measured", xlabel="GPUs", ylabel="seconds")
    _add_ticks_and_legend(axes, table["gpus"].to_numpy())


def _add_ticks_and_legend(axes: Axes, x_ticks: np.ndarray) -> None:
    axes.set_xticks(x_ticks, [f"{tick:,}" for tick in x_ticks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    axes.legend()
