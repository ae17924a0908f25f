"""Manhattan and QQ plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import optimize, special

from ..run.plot_data import MANHATTAN, MOST_TRAITS, QQ, Tables
from .drawing import BLUE, GREEN, GREY, NEG_LOG10_P, ORANGE, PINK, RED, chromosome_colours, one_plot
from .genome_axis import GenomeAxis
from .page import ReportPage
from .words import format_p, neg_log10

_NUMBERED_FLAGS = 50
_NUMBER_WIDTH = 0.02  # as a share of the axis
_SHADED_CHROMOSOMES = 500
_THRESHOLD_STYLES = (RED, "--"), (GREEN, ":"), (PINK, "-.")


def show_manhattan_and_qq(
    page: ReportPage,
    prefix: str,
    tables: Tables,
    record: Mapping[str, Any],
    thresholds: Mapping[str, float | None],
    selected: pd.DataFrame | None = None,
) -> None:
    """Add both plots of a trait. `thresholds` are p-values by name. `selected` markers are flagged with their step."""
    n_tested = record["markers_tested"]
    if MANHATTAN in tables:
        selected = pd.DataFrame() if selected is None else selected
        _show_manhattan(page, prefix, tables[MANHATTAN], record, thresholds, selected)
        _show_qq(page, prefix, tables[QQ], n_tested, record.get("inflation"))
    elif n_tested:
        page.note(f"The run has no plots of this trait. It keeps those of {MOST_TRAITS} traits, so run this one alone.")


def _show_manhattan(
    page: ReportPage,
    prefix: str,
    points: pd.DataFrame,
    record: Mapping[str, Any],
    thresholds: Mapping[str, float | None],
    selected: pd.DataFrame,
) -> None:
    figure, axes = one_plot(height=2.7)
    genome = GenomeAxis(points, selected)
    places, chromosome_numbers = genome.locate(points)
    heights = points["neg_log10_p"].to_numpy()
    n_tested = record["markers_tested"]
    condition = ", given those of --condition" if "conditioned_on" in record else ""
    caption = f"Each marker tested alone{condition}."

    if len(points) < 0.99 * n_tested:
        _shade_undrawn(axes, genome, heights, chromosome_numbers)
        caption += (
            f" Of the {n_tested:,}, the {len(points):,} that are the best among their neighbours are drawn; the "
            "shading stands for the rest."
        )
    _draw_points(axes, places, heights, chromosome_numbers)
    if genome.has_unplaced:
        caption += " Those with no position are placed by their order in the file."
    if len(selected):
        _flag_selected(axes, genome, selected)
        which = (
            "with their steps"
            if len(selected) <= _NUMBERED_FLAGS
            else f"and the first {_NUMBERED_FLAGS} have their steps"
        )
        caption += f" Triangles flag the markers that were selected, {which}."
    if "support_start" in selected and selected["support_start"].notna().any():
        _shade_intervals(axes, genome, selected.dropna(subset="support_start"))
        caption += " Orange bands are their support intervals."
    _draw_thresholds(axes, thresholds)

    threshold_heights = [neg_log10(p) for p in thresholds.values() if p]
    top = max([heights.max(), *threshold_heights])
    axes.set(ylim=(0, 1.06 * top), ylabel=NEG_LOG10_P)
    genome.label(axes)
    page.figure(figure, f"{prefix} manhattan", caption)


def _shade_undrawn(axes: Axes, genome: GenomeAxis, heights: np.ndarray, chromosome_numbers: np.ndarray) -> None:
    """Shade each chromosome up to the lowest fifth of its points, to stand for the markers that are not drawn."""
    floors = pd.Series(heights).groupby(chromosome_numbers).quantile(0.2)[:_SHADED_CHROMOSOMES]
    starts, ends = genome.edges()[floors.index].T
    axes.bar(starts, floors, ends - starts, align="edge", color=chromosome_colours(floors.index), alpha=0.35)


def _draw_points(axes: Axes, places: np.ndarray, heights: np.ndarray, chromosome_numbers: np.ndarray) -> None:
    size = np.clip(200 / np.sqrt(len(places)), 1.8, 4)
    for parity in 0, 1:
        is_drawn = chromosome_numbers % 2 == parity
        colour = chromosome_colours(np.array(parity))
        axes.plot(places[is_drawn], heights[is_drawn], "o", ms=size, mew=0, color=colour, rasterized=True)


def _shade_intervals(axes: Axes, genome: GenomeAxis, selected: pd.DataFrame) -> None:
    """An interval may reach past its chromosome's markers, and is cut there. A narrow one is still a line."""
    starts, chromosome_numbers = genome.locate(selected.assign(pos=selected["support_start"]))
    ends, _ = genome.locate(selected.assign(pos=selected["support_end"]))
    edges = genome.edges()[chromosome_numbers]
    for start, end in np.column_stack([starts, ends]).clip(edges[:, :1], edges[:, 1:]):
        axes.axvspan(start, end, color=ORANGE, alpha=0.4, lw=0.3, zorder=0)


def _flag_selected(axes: Axes, genome: GenomeAxis, selected: pd.DataFrame) -> None:
    """Put a triangle above each marker, and number the first. Close numbers move apart, each on a line to its own."""
    places, _ = genome.locate(selected)
    shares = places / genome.end
    steps = selected["step"].to_numpy(int)
    in_axes = {"transform": axes.transAxes, "clip_on": False}
    axes.plot(shares, np.full(len(shares), 1.01), "v", ms=4, color=RED, **in_axes)
    numbered = np.argsort(shares[:_NUMBERED_FLAGS], kind="stable")
    for flag, share in zip(numbered, _spread_out(shares[numbered]), strict=True):
        axes.plot([shares[flag], share], [1.02, 1.06], color=RED, lw=0.4, **in_axes)
        axes.text(share, 1.07, str(steps[flag]), ha="center", color=RED, size=6.5, **in_axes)


def _spread_out(shares: np.ndarray) -> np.ndarray:
    """The nearest places to some rising ones that are a number's width apart, and within the axis."""
    offsets = _NUMBER_WIDTH * np.arange(len(shares))
    return optimize.isotonic_regression(shares - offsets).x.clip(0, 1 - offsets[-1]) + offsets


def _draw_thresholds(axes: Axes, thresholds: Mapping[str, float | None]) -> None:
    for (name, p), (colour, dashes) in zip(thresholds.items(), _THRESHOLD_STYLES, strict=False):
        if p:
            height = neg_log10(p)
            axes.axhline(height, color=colour, ls=dashes, lw=1, label=f"{name}: p = {format_p(height)}")
    if any(thresholds.values()):
        axes.figure.legend(loc="outside upper right", ncols=3)


def _show_qq(page: ReportPage, prefix: str, quantiles: pd.DataFrame, n_tested: int, inflation: float | None) -> None:
    """Plot the i-th smallest of n p-values against (i - 0.5) / n.

    With no loci, that p-value has the distribution Beta(i, n + 1 - i), which gives the band.
    """
    ranks = quantiles["rank"].to_numpy()
    n = int(ranks[-1])
    expected = -np.log10((ranks - 0.5) / n)
    band_top = -np.log10(special.betaincinv(ranks, n + 1 - ranks, 0.025))
    band_bottom = -np.log10(special.betaincinv(ranks, n + 1 - ranks, 0.975))

    figure, axes = one_plot(height=3.0, width=3.4)
    axes.fill_between(expected, band_top, band_bottom, color=GREY, alpha=0.3, lw=0)
    axes.plot([0, expected[0]], [0, expected[0]], color=GREY, lw=0.8)
    axes.plot(expected, quantiles["neg_log10_p"], "o", ms=2.5, mew=0, color=BLUE)
    axes.set(xlabel=f"Expected {NEG_LOG10_P}", ylabel=f"Observed {NEG_LOG10_P}", xlim=(0, None), ylim=(0, None))
    if inflation:
        axes.text(0.05, 0.92, f"λ = {inflation:.2f}", transform=axes.transAxes)
    which_markers = f", for {n:,} evenly spaced markers" if n < n_tested else ""
    caption = (
        f"P-values against those of a trait with no loci{which_markers}. The band holds 95% of those, if markers are "
        "independent. An early rise points to relatedness, structure or long linkage."
    )
    page.figure(figure, f"{prefix} qq", caption)
