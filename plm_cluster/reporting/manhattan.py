"""Manhattan and QQ plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from ..work.plots import MANHATTAN, MOST_TRAITS, QQ, Tables
from .drawing import BLUE, GREEN, GREY, PINK, RED, SCORE, Genome, by_turns, one_plot
from .page import Page
from .words import p_of, score_of

_MOST_NUMBERED = 15


def show_tests(
    page: Page,
    name: str,
    tables: Tables,
    record: Mapping[str, Any],
    thresholds: Mapping[str, float | None],
    selected: pd.DataFrame | None = None,
) -> None:
    """`selected` markers are flagged with their `step`."""
    n_tested, given = record["markers_tested"], ", given those of --condition" * ("conditioned_on" in record)
    if MANHATTAN not in tables:
        if n_tested:
            page.note(
                f"The run has no plots of this trait. It keeps those of {MOST_TRAITS} traits, so run this one alone."
            )
        return
    points, (figure, axes) = tables[MANHATTAN], one_plot(2.7)
    genome, scores = Genome(points, *[] if selected is None else [selected]), points["neg_log10_p"].to_numpy()
    (x, numbers), caption = genome.locate(points), f"Each marker tested alone{given}."
    if len(points) < 0.99 * n_tested:
        caption += (
            f" Of the {n_tested:,}, the {len(points):,} that are the best among their neighbours are drawn; the "
            "shading stands for the rest."
        )
        floors = pd.Series(scores).groupby(numbers).quantile(0.2)
        starts, ends = genome.edges()[floors.index[:500]].T
        axes.bar(starts, floors[:500], ends - starts, align="edge", color=by_turns(floors.index[:500]), alpha=0.35)
    caption += " Those with no position are placed by their order in the file." * genome.has_unplaced
    size = np.clip(200 / np.sqrt(len(points)), 1.8, 4)
    for turn in 0, 1:
        own = numbers % 2 == turn
        axes.plot(x[own], scores[own], "o", ms=size, mew=0, color=by_turns(np.array(turn)), rasterized=True)
    top = max([scores.max(), *(score_of(p) for p in thresholds.values() if p)])
    if selected is not None and len(selected):
        _flag(axes, genome.locate(selected)[0] / genome.end, selected["step"].to_numpy(int))
        caption += " Triangles flag the markers that were selected, and the first have their steps."
    _lines(axes, thresholds)
    axes.set(ylim=(0, 1.06 * top), ylabel=SCORE)
    genome.mark(axes)
    page.figure(figure, f"{name} manhattan", caption)
    _show_quantiles(page, name, tables[QQ], n_tested, record.get("inflation"))


def _flag(axes: Axes, shares: np.ndarray, steps: np.ndarray) -> None:
    """A number that would cover an earlier one is left out."""
    axes.plot(shares, np.full(len(shares), 1.01), "v", ms=4, color=RED, transform=axes.transAxes, clip_on=False)
    taken = list[float]()
    for share, step in zip(shares[:_MOST_NUMBERED], steps, strict=False):
        if all(abs(share - other) > 0.022 for other in taken):
            axes.text(share, 1.035, str(step), ha="center", color=RED, size=7, transform=axes.transAxes)
            taken.append(share)


def _lines(axes: Axes, thresholds: Mapping[str, float | None]) -> None:
    for (name, p), colour, dashes in zip(thresholds.items(), (RED, GREEN, PINK), ("--", ":", "-."), strict=False):
        if p:
            axes.axhline(score_of(p), color=colour, ls=dashes, lw=1, label=f"{name}: p = {p_of(score_of(p))}")
    if any(thresholds.values()):
        axes.figure.legend(loc="outside upper right", ncols=3)


def _show_quantiles(page: Page, name: str, table: pd.DataFrame, n_tested: int, inflation: float | None) -> None:
    ranks, (figure, axes) = table["rank"].to_numpy(), one_plot(3.0, 3.4)
    n = int(ranks[-1])
    expected = -np.log10((ranks - 0.5) / n)
    band = (-np.log10(special.betaincinv(ranks, n + 1 - ranks, share)) for share in (0.025, 0.975))
    axes.fill_between(expected, *band, color=GREY, alpha=0.3, lw=0)
    axes.plot([0, expected[0]], [0, expected[0]], color=GREY, lw=0.8)
    axes.plot(expected, table["neg_log10_p"], "o", ms=2.5, mew=0, color=BLUE)
    axes.set(xlabel=f"Expected {SCORE}", ylabel=f"Observed {SCORE}", xlim=(0, None), ylim=(0, None))
    if inflation:
        axes.text(0.05, 0.92, f"λ = {inflation:.2f}", transform=axes.transAxes)
    which = f", for {n:,} evenly spaced markers" if n < n_tested else ""
    caption = (
        f"P-values against those of a trait with no loci{which}. The band holds 95% of those, if markers are "
        "independent. An early rise points to relatedness, structure or long linkage."
    )
    page.figure(figure, f"{name} qq", caption)
