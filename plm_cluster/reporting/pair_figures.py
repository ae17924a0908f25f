"""The figures of `epistasis`: a map of the pairs, and the trait's means for their two-locus genotypes."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from ..errors import count
from .class_means import FEW_SAMPLES, draw_class_means
from .drawing import BLUE, GREEN, GREY, RED, one_plot, panels
from .genome_axis import GenomeAxis
from .page import ReportPage
from .words import number_cells, short_label

_MAPPED_PAIRS = 500
_DETAILED_PAIRS = 6  # These are numbered on the map, and each has a panel of means.
_SHADED_CHROMOSOMES = 100
_COLOURS = ListedColormap(colormaps["plasma"](np.linspace(0.8, 0, 64)))  # Plasma's yellow is faint, and is left out.


def show_pair_map(
    page: ReportPage, prefix: str, outline: pd.DataFrame, pairs: pd.DataFrame, score_name: str, threshold: str
) -> None:
    """Add a plot of the genome against itself, with a dot for each pair.

    `outline` has markers that span the genome. `pairs` come best first, each with its `score` and whether it `passes`.
    """
    pairs = pairs[:_MAPPED_PAIRS]
    first_markers = _markers_of(pairs, "1")
    second_markers = _markers_of(pairs, "2")
    genome = GenomeAxis(outline, first_markers, second_markers)
    first_places, _ = genome.locate(first_markers)
    second_places, _ = genome.locate(second_markers)
    x, y = np.sort([first_places, second_places], axis=0)  # Every dot lies above the diagonal.

    figure, axes = one_plot(height=4.5, width=5.4)
    _draw_background(axes, genome)
    # The best pairs are drawn last, so that they lie on top.
    passes = pairs["passes"].to_numpy(bool)[::-1]
    scores = pairs["score"].to_numpy()[::-1]
    sizes = np.where(passes, 34, 9)
    ring_widths = np.where(passes, 0.7, 0)
    dots = axes.scatter(
        x[::-1], y[::-1], s=sizes, c=scores, cmap=_COLOURS, edgecolors="black", lw=ring_widths, clip_on=False
    )
    spots = np.column_stack([x, y])
    _number_dots(axes, spots[:_DETAILED_PAIRS], pairs["locus"][:_DETAILED_PAIRS], genome.end)
    genome.label(axes, "x")
    genome.label(axes, "y")
    figure.colorbar(dots, label=score_name, shrink=0.6)

    caption = f"The best {count(len(pairs), 'pair')} of loci, with the first numbered."
    if passes.any():
        caption += f" Ringed ones pass {threshold}."
    caption += " Those on the diagonal are close together."
    if genome.has_unplaced:
        caption += " Markers with no position go by file order."
    page.figure(figure, f"{prefix} map", caption)


def _markers_of(pairs: pd.DataFrame, side: str) -> pd.DataFrame:
    """The first or the second marker of each pair, with the columns that a GenomeAxis reads."""
    return pd.DataFrame({column: pairs[f"{column}{side}"] for column in ("index", "chrom", "pos")})


def _draw_background(axes: Axes, genome: GenomeAxis) -> None:
    """Shade every other chromosome in both directions, and draw the diagonal."""
    for start, end in genome.edges()[1:_SHADED_CHROMOSOMES:2]:
        axes.fill_between([start, end], [start, end], genome.end, color=GREY, alpha=0.1, lw=0)
        axes.fill_betweenx([start, end], 0, [start, end], color=GREY, alpha=0.1, lw=0)
    axes.plot([0, genome.end], [0, genome.end], color=GREY, lw=0.6)


def _number_dots(axes: Axes, spots: np.ndarray, loci: pd.Series, axis_length: float) -> None:
    """Write each locus's number above its spot. `spots` is loci x 2. Close spots share the first one's label."""
    distances = np.abs(spots[:, None] - spots).max(axis=2)
    first_close = (distances < 0.05 * axis_length).argmax(axis=1)
    for first in np.unique(first_close):
        text = ",".join(number_cells(loci[first_close == first], ".0f"))
        alignment = "left" if spots[first, 0] < axis_length / 2 else "right"
        axes.annotate(text, spots[first], (0, 6), textcoords="offset points", ha=alignment, color="black")


def show_pair_means(
    page: ReportPage, prefix: str, pairs: pd.DataFrame, y_label: str, dosage_range: tuple[float, float]
) -> None:
    """Add a panel for each of the best pairs, with the means of its nine two-locus genotypes."""
    pairs = pairs[:_DETAILED_PAIRS]
    low, high = dosage_range
    dosages = [f"{dosage:.3g}" for dosage in np.linspace(low, high, 3)]
    figure, all_axes = panels(len(pairs))
    for axes, (_, pair) in zip(all_axes, pairs.iterrows(), strict=True):
        _draw_means(axes, pair, dosages)
    figure.set_figheight(1.15 * figure.get_figheight())
    figure.supylabel(y_label, size=8)
    caption = (
        "The unadjusted means of the leading pairs, by the nearest of three dosages of each marker's effect "
        "allele. Lines that are not parallel show an interaction. A dot's area grows with its samples, and "
        f"one of under {FEW_SAMPLES} is hollow."
    )
    page.figure(figure, f"{prefix} cells", caption)


def _draw_means(axes: Axes, pair: pd.Series, dosages: list[str]) -> None:
    """The first marker's classes run along the x axis, and each class of the second marker has a line."""
    counts = _genotype_table(pair, "n")
    means = _genotype_table(pair, "mean")
    for second_class, colour in enumerate((BLUE, GREEN, RED)):
        first_classes = np.flatnonzero(counts[:, second_class])
        if len(first_classes):
            heights = means[first_classes, second_class]
            n = counts[first_classes, second_class]
            draw_class_means(axes, first_classes, heights, n, colour, 6 + 70 * n / counts.max(), dosages[second_class])
    axes.set(
        xticks=range(3), xticklabels=dosages, xlim=(-0.25, 2.25), ymargin=0.12, xlabel=short_label(pair["marker1"])
    )
    axes.set_title(f"{pair['locus']:.0f}", loc="left", y=1.02)
    spacing = {"ncols": 3, "handlelength": 1, "columnspacing": 0.8, "borderaxespad": 0, "borderpad": 0.1}
    axes.legend(title=short_label(pair["marker2"]), loc="lower center", bbox_to_anchor=(0.5, 1), **spacing)


def _genotype_table(pair: pd.Series, quantity: str) -> np.ndarray:
    """A pair's columns such as n_00 to n_22, as 3 classes of the first marker x 3 classes of the second."""
    columns = [f"{quantity}_{first}{second}" for first in range(3) for second in range(3)]
    return pair[columns].to_numpy(float).reshape(3, 3)
