"""The section of a chapter that says how long the run took, and on what hardware."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..errors import count
from ..log import PHASES
from .drawing import BLUE, GREEN, GREY, ORANGE, SKY, one_plot
from .page import ReportPage
from .runs import FinishedRun
from .words import join_with_and

_MANY_RANKS = 40  # From so many on, the bars are too thin for a line between them.


def show_time(page: ReportPage, run: FinishedRun) -> None:
    record = run.record
    ranks = record.get("ranks", [])
    took = f"The run took {record['seconds']['total']:,.1f} s"
    shown = "Each rank's time by phase"
    if "parts" in record:
        took += ", over all its parts"
        shown += ", part by part"
    page.heading(3, "Time")
    page.text(f"{took}.{_hardware_sentence(ranks)}")

    seconds_by_rank = [rank["seconds"] for rank in ranks if "seconds" in rank] or [record["seconds"]]
    caption = f"{shown}. Starting is imports and compiling, and communicating includes waiting."
    page.figure(_phases_figure(seconds_by_rank), f"{run.name} time", caption)


def _hardware_sentence(ranks: Sequence[Mapping[str, Any]]) -> str:
    if not ranks:
        return ""
    ranks_by_hardware = Counter(rank["device"] or count(rank["threads"], "CPU thread") for rank in ranks)
    groups = []
    for hardware, n_ranks in ranks_by_hardware.items():
        each = " each" if n_ranks > 1 else ""
        groups.append(f"{count(n_ranks, 'rank')} with {hardware}{each}")
    return f" It had {join_with_and(groups)}."


def _phases_figure(seconds_by_rank: Sequence[Mapping[str, float]]) -> Figure:
    """A bar for each rank, in which its phases follow one another."""
    n_ranks = len(seconds_by_rank)
    figure, axes = one_plot(height=min(0.95 + 0.14 * n_ranks, 3.4))
    edges = np.arange(n_ranks + 1) - 0.5
    elapsed = np.zeros(n_ranks)
    for phase, colour in zip(PHASES, (GREY, SKY, BLUE, ORANGE, GREEN), strict=True):
        ends = elapsed + [seconds[phase] for seconds in seconds_by_rank]
        axes.stairs(ends, edges, baseline=elapsed, orientation="horizontal", fill=True, color=colour, label=phase)
        elapsed = ends
    separators = edges if n_ranks < _MANY_RANKS else np.empty(0)
    axes.hlines(separators, 0, elapsed.max(), color="white", lw=1.5)
    ticks = range(0, n_ranks, n_ranks // 17 + 1)
    axes.set(xlabel="Seconds", ylabel="Rank", ylim=(edges[-1], edges[0]), yticks=ticks)
    figure.legend(loc="outside upper right", ncols=len(PHASES))
    return figure
