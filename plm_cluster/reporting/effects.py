"""Figures of the leading markers' effects, by genotype and by family.

Both come from the run's table of means. It has the trait's n, mean and sd for each marker, family and dosage, and the
rows whose family is "" are for all the samples together.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..run.plot_data import MEANS
from ..stats.marker_terms import SLOPE
from .class_means import FEW_SAMPLES, draw_bars, draw_class_means
from .drawing import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, WIDTH, one_plot, panels
from .method_text import factors_of, is_mixed
from .page import ReportPage
from .runs import FinishedRun
from .terms import environments_of
from .words import short_label

_LEVEL_COLOURS = BLUE, RED, GREEN, ORANGE, PINK, SKY
_DOT_AREA = 18
_LEVEL_GAP = 0.025  # of the range of dosages
_NAMED_LEVELS = 40
_MOST_SCANNED = 12  # markers whose slopes are shown


def show_effects(
    page: ReportPage,
    prefix: str,
    run: FinishedRun,
    trait: str,
    markers: pd.DataFrame,
    nested_slopes: pd.DataFrame | None = None,
) -> None:
    """Add the trait's means by genotype, and the slopes in each level of the model's first factor.

    `markers` has the columns index, marker and effect_allele. `nested_slopes` are a nested model's slopes, as
    markers x levels. Without them, each marker's slopes are fitted to its means.
    """
    factors = factors_of(run.options)
    factor = factors[0] if factors else ""
    means = run.plots(trait).get(MEANS)
    if means is not None:
        markers = markers.drop_duplicates("index").set_index("index")
        _show_means(page, prefix, run, trait, means, markers)
    if nested_slopes is not None:
        _show_slopes(page, prefix, factor, nested_slopes, "in the final model")
    elif any(name.startswith(SLOPE) for name in markers):
        slopes = markers.set_index("marker").filter(regex=f"^{SLOPE}")[:_MOST_SCANNED]
        slopes = slopes.rename(columns=lambda name: name.removeprefix(SLOPE))
        _show_slopes(page, prefix, factor, slopes, "as slopes.tsv has it")
    elif means is not None:
        slopes = _slopes_by_family(means).rename(index=markers["marker"])
        _show_slopes(page, prefix, factor, slopes, "for each marker alone")


def _adjustment_text(run: FinishedRun, trait: str) -> str:
    """Say what the means are adjusted for, and what they are not."""
    is_conditioned = run.traits[trait].get("conditioned_on")
    fitted = "covariates, factors and markers of --condition" if is_conditioned else "covariates and factors"
    ignored = "kinship or the other markers" if is_mixed(run.traits[trait]) else "the other markers"
    return f"given the {fitted} but not {ignored}"


def _show_means(
    page: ReportPage, prefix: str, run: FinishedRun, trait: str, means: pd.DataFrame, markers: pd.DataFrame
) -> None:
    """With --interact and a few levels, each level is drawn in full in place of all the samples together."""
    factor = next(iter(factors_of(run.options)), "")
    levels = means["family"][means["family"] != ""].unique().tolist()
    is_by_level = bool(run.options.get("interact")) and 0 < len(levels) <= len(_LEVEL_COLOURS)
    shows_dominance = run.options.get("coding", "additive") != "additive"
    counted = "values" if environments_of(run.traits[trait]) else "samples"
    figure, all_axes = panels(means["index"].nunique(), sharey=True)
    for axes, (index, marker_means) in zip(all_axes, means.groupby("index", sort=False), strict=True):
        overall = marker_means[marker_means["family"] == ""]
        if is_by_level:
            _draw_levels(axes, marker_means, levels)
        else:
            _draw_in_grey(axes, marker_means[marker_means["family"] != ""])
            _draw_means(axes, overall, BLUE)
        if shows_dominance and len(overall) > 2:
            axes.plot(overall["dosage"].iloc[[0, -1]], overall["mean"].iloc[[0, -1]], "--", color=RED, lw=0.8)
        _label(axes, overall, markers.loc[index, "marker"], markers.loc[index, "effect_allele"], counted)
    figure.supylabel(short_label(trait, 30), size=8)

    caption = (
        f"The trait's mean for each genotype, {_adjustment_text(run, trait)}. Bars are 95% intervals. A hollow dot has "
        f"under {FEW_SAMPLES} samples, and its bar may run off the plot."
    )
    if is_by_level:
        handles, labels = all_axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, title=short_label(factor), loc="outside upper center", ncols=3 * len(all_axes))
        figure.set_figheight(figure.get_figheight() + 0.4)
        caption += f" Lines that are not parallel show an interaction with {factor}."
    elif levels:
        caption += f" Grey lines are the levels of {factor}, where those have {FEW_SAMPLES} samples or more."
    if shows_dominance:
        caption += " With no dominance, the means would lie on the dashed line."
    page.figure(figure, f"{prefix} genotypes", caption)


def _draw_levels(axes: Axes, means: pd.DataFrame, levels: list[str]) -> None:
    """Each level lies a little to the right of the last, so that their bars can be told apart."""
    shifts = _LEVEL_GAP * np.ptp(means["dosage"]) * (np.arange(len(levels)) - (len(levels) - 1) / 2)
    for level, colour, shift in zip(levels, _LEVEL_COLOURS, shifts, strict=False):
        of_level = means[means["family"] == level]
        _draw_means(axes, of_level.assign(dosage=of_level["dosage"] + shift), colour, f" {short_label(level, 14)}")


def _draw_in_grey(axes: Axes, means: pd.DataFrame) -> None:
    for _, family in means[means["n"] >= FEW_SAMPLES].groupby("family"):
        axes.plot(family["dosage"], family["mean"], color=GREY, lw=0.5, alpha=0.6)


def _draw_means(axes: Axes, means: pd.DataFrame, colour: str, label: str = "") -> None:
    x, heights, n, sd = means[["dosage", "mean", "n", "sd"]].to_numpy(float).T
    draw_class_means(axes, x, heights, n, colour, _DOT_AREA, label)
    draw_bars(axes, x, heights, n, sd, colour)


def _label(axes: Axes, overall: pd.DataFrame, marker: str, allele: str, counted: str) -> None:
    ticks = overall[:: len(overall) // 6 + 1]
    axes.set_xticks(ticks["dosage"], [f"{row.dosage:g}\n({row.n:,})" for row in ticks.itertuples()])
    unit = "Dosage" if pd.isna(allele) or allele == "NA" else f"Copies of {short_label(allele, 12)}"
    axes.set(title=short_label(marker), xlabel=f"{unit} ({counted})", xmargin=0.15)


def _slopes_by_family(means: pd.DataFrame) -> pd.DataFrame:
    """The slopes of the means on the dosages, weighted by n, as markers x families.

    A slope is missing where few of the family's samples are outside its commonest class.
    """
    slopes: dict[int, dict[str, float]] = {}
    in_families = means[means["family"] != ""]
    for (index, family), classes in in_families.groupby(["index", "family"], sort=False):
        slope = np.nan
        if classes["n"].sum() - classes["n"].max() >= FEW_SAMPLES:
            slope, _ = np.polyfit(classes["dosage"], classes["mean"], 1, w=np.sqrt(classes["n"]))
        slopes.setdefault(index, {})[family] = slope
    return pd.DataFrame(slopes).T


def _show_slopes(page: ReportPage, prefix: str, factor: str, slopes: pd.DataFrame, how_fitted: str) -> None:
    """Add a heat map of slopes, which are markers x levels, unless all of them are missing."""
    if not slopes.notna().any(axis=None):
        return
    n_markers, n_levels = slopes.shape
    figure, axes = one_plot(height=1.3 + 0.15 * n_markers, width=min(WIDTH, 3 + 0.2 * n_levels))
    limit = np.nanquantile(slopes.abs(), 0.98) or 1
    image = axes.pcolormesh(slopes, cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolors="white", lw=0.3)

    stride = math.ceil(n_levels / _NAMED_LEVELS)
    levels = [short_label(level, 14) for level in slopes.columns[::stride]]
    rotation = 90 if any(len(level) > 2 for level in levels) else 0
    axes.set_xticks(np.arange(n_levels)[::stride] + 0.5, levels, rotation=rotation)
    axes.set_yticks(np.arange(n_markers) + 0.5, [short_label(marker) for marker in slopes.index])
    axes.set(facecolor="#b9bec7", ylim=(n_markers, 0), xlabel=short_label(factor))
    axes.tick_params(length=0, labelsize=7)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="Effect", aspect=max(8, n_markers), extend="both")

    caption = f"The effect per copy in each level of {factor}, {how_fitted}."
    if slopes.isna().any(axis=None):
        caption += " Grey: the marker varies too little there."
    page.figure(figure, f"{prefix} families", caption)
