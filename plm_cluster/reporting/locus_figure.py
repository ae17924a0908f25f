"""The figure of a locus: its tests, coloured by their LD with the lead; its credible sets; and its genes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from .drawing import BLUE, GREEN, GREY, NEG_LOG10_P, ORANGE, PINK, RED, SKY, WIDTH
from .words import short_label

_R2_COLOURS = ListedColormap([GREY, SKY, GREEN, ORANGE, RED])
_R2_STEPS = BoundaryNorm(np.linspace(0, 1, 6), _R2_COLOURS.N, clip=True)
_SET_STYLES = [(colour, shape) for shape in "os^" for colour in (BLUE, PINK, GREEN, ORANGE)]
_ARROWS = {"+": " →", "-": " ←"}
_GENE_ROWS = 5
_UNPLACED_FROM = 0.03  # as shares of the span
_UNPLACED_AT = 0.06
_MOST_LABELS = 40  # that are tried, from the lead outward
_INCHES_A_LETTER = 0.052


class LocusView(NamedTuple):
    """A locus's row of loci.tsv, and its rows of the other tables."""

    locus: Any
    region: pd.DataFrame
    credible: pd.DataFrame
    genes: pd.DataFrame | None

    @property
    def has_positions(self) -> bool:
        return not pd.isna(self.locus.start)

    def genes_from_lead(self) -> pd.DataFrame:
        """The nearest first. A gene with no name goes by its ID."""
        assert self.genes is not None
        genes = self.genes.sort_values("distance", kind="stable")
        return genes.assign(name=genes["name"].where(genes["name"] != "NA", genes["gene"]))

    @property
    def n_unplaced(self) -> int:
        """The markers that have no position, and so are drawn beside the others."""
        return int((~(self.region["pos"] > 0)).sum()) if self.has_positions else 0

    @property
    def span(self) -> tuple[float, float]:
        """In Mb, of the interval and the markers that have positions."""
        positions = [self.locus.start, self.locus.end, *self.region["pos"][self.region["pos"] > 0]]
        return min(positions) / 1e6, max(positions) / 1e6

    def beyond(self, share: float) -> float:
        """The place that is a share of the span to the right of it."""
        start, end = self.span
        return end + share * (end - start or 1)

    def places(self, markers: pd.DataFrame) -> pd.Series:
        """In Mb. With no interval, the markers are in file order."""
        if not self.has_positions:
            return markers["index"]
        return (markers["pos"] / 1e6).where(markers["pos"] > 0, self.beyond(_UNPLACED_AT))


def locus_figure(views: Sequence[LocusView]) -> Figure:
    """A column of plots for each locus: one, or the two sides of a pair."""
    has_sets = any(view.region["pip"].notna().any() for view in views)
    has_genes = any(view.genes is not None and len(view.genes) for view in views)
    heights = [2.0]
    if has_sets:
        heights.append(0.9)
    if has_genes:
        heights.append(1.0)
    figure = Figure((WIDTH, sum(heights) + 0.5))
    grid = figure.subplots(len(heights), len(views), sharex="col", squeeze=False, height_ratios=heights)
    for view, column in zip(views, grid.T, strict=True):
        points = _draw_tests(column[0], view)
        if has_sets:
            _draw_sets(column[1], view)
        if has_genes:
            _draw_genes(column[-1], view, (WIDTH - 1.2) / len(views))
        if view.has_positions:
            for axes in column:
                axes.axvspan(view.locus.start / 1e6, view.locus.end / 1e6, color=GREY, alpha=0.15, lw=0, zorder=0)
        if view.n_unplaced:
            _set_unplaced_apart(column, view)
        chromosome = f"Chromosome {short_label(view.locus.chrom)} (Mb)"
        column[-1].set_xlabel(chromosome if view.has_positions else "Marker, in file order")
    figure.colorbar(points, ax=grid[0], label="r² with the lead", fraction=0.03, pad=0.01)
    return figure


def _draw_tests(axes: Axes, view: LocusView) -> Any:
    """The markers in closest LD lie on top."""
    region = view.region.sort_values("r2")
    places = view.places(region)
    size = np.clip(400 / np.sqrt(len(region)), 5, 22)
    how = {"cmap": _R2_COLOURS, "norm": _R2_STEPS, "lw": 0, "rasterized": True}
    points = axes.scatter(places, region["neg_log10_p"], size, region["r2"], **how)
    is_lead = region["index"] == view.locus.index
    axes.plot(places[is_lead], region["neg_log10_p"][is_lead], "D", ms=6, mfc=RED, mec="black", mew=0.8)
    axes.set_title(f"Locus {view.locus.locus:.0f}: {short_label(view.locus.marker, 36)}", loc="left")
    axes.set(ylabel=NEG_LOG10_P, ylim=(0, 1.08 * max(region["neg_log10_p"].fillna(0).max(), 1)))
    ends = [places.min(), places.max()]
    if view.has_positions:
        ends += [view.locus.start / 1e6, view.locus.end / 1e6]
    margin = 0.02 * (np.nanmax(ends) - np.nanmin(ends)) or 1
    axes.set_xlim(np.nanmin(ends) - margin, np.nanmax(ends) + margin)
    return points


def _set_unplaced_apart(column: Sequence[Axes], view: LocusView) -> None:
    for axes in column:
        axes.axvline(view.beyond(_UNPLACED_FROM), color=GREY, lw=0.6, ls=":")
    axes = column[0]
    low, _ = axes.get_xlim()
    axes.set_xticks([tick for tick in axes.get_xticks() if low <= tick <= view.beyond(_UNPLACED_FROM)])
    axes.set_xlim(low, view.beyond(2 * _UNPLACED_AT - _UNPLACED_FROM))
    axes.set_title("No position", loc="right", fontsize=7, color=GREY)


def _draw_sets(axes: Axes, view: LocusView) -> None:
    axes.plot(view.places(view.region), view.region["pip"], "o", ms=2, mew=0, color=GREY, rasterized=True)
    for (number, members), (colour, shape) in zip(view.credible.groupby("set"), _SET_STYLES, strict=False):
        places = view.places(members)
        axes.vlines(places, 0, members["pip"], color=colour, lw=0.7)
        axes.plot(places, members["pip"], shape, ms=4, mew=0, color=colour, label=f"Set {number:.0f} ({len(members)})")
    if len(view.credible):
        how = {"ncols": 5, "fontsize": 7, "handletextpad": 0.1, "columnspacing": 0.8, "borderpad": 0}
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.96), **how)
    axes.set(ylabel="Causal (PIP)", ylim=(-0.05, 1.08), yticks=[0, 0.5, 1])


def _draw_genes(axes: Axes, view: LocusView, inches: float) -> None:
    """Every gene is a bar in the lowest row. Those nearest the lead are named above, as far as there is room."""
    axes.set(ylim=(-0.6, _GENE_ROWS + 0.9), yticks=[], ylabel="Genes")
    axes.spines["left"].set_visible(False)
    if view.genes is None:
        return
    genes = view.genes_from_lead()
    low, high = axes.get_xlim()
    mb_an_inch = (high - low) / inches
    starts = (genes["start"] / 1e6).clip(lower=low)
    ends = np.maximum((genes["end"] / 1e6).clip(upper=high), starts + 0.008 * mb_an_inch)
    axes.hlines(np.zeros(len(genes)), starts, ends, color=BLUE, lw=4, rasterized=True)
    names = genes["name"] + genes["strand"].map(_ARROWS).fillna("")
    taken: list[list[tuple[float, float]]] = [[] for _ in range(_GENE_ROWS)]
    for name, start, end in zip(names[:_MOST_LABELS], starts, ends, strict=False):
        label = short_label(name)
        half = max((len(label) + 1) * _INCHES_A_LETTER * mb_an_inch, end - start) / 2
        middle = np.clip((start + end) / 2, low + half, high - half)
        for row, spans in enumerate(taken, 1):
            if all(abs(middle - other) > half + other_half for other, other_half in spans):
                spans.append((middle, half))
                axes.hlines(row, start, end, color=BLUE, lw=2)
                axes.text(middle, row + 0.15, label, size=6, ha="center", va="bottom", style="italic")
                break
