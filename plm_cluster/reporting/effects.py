"""Figures of the leading markers' effects, by genotype and by family.

Both come from the run's table of means. It has the trait's n, mean and sd for each marker, family and dosage, and the
rows whose family is "" are for all the samples together.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from ..run.plot_data import MEANS
from .drawing import BLUE, GREY, WIDTH, one_plot, panels
from .method_text import factors_of, is_mixed
from .page import ReportPage
from .runs import FinishedRun
from .words import short_label

_MIN_SAMPLES = 5  # A genotype class with fewer samples is not trusted.
_NAMED_LEVELS = 40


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
        _show_means(page, prefix, trait, factor, means, markers, _adjustment_text(run, trait))
    if nested_slopes is not None:
        _show_slopes(page, prefix, factor, nested_slopes, "in the final model")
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
    page: ReportPage, prefix: str, trait: str, factor: str, means: pd.DataFrame, markers: pd.DataFrame, adjustment: str
) -> None:
    figure, all_axes = panels(means["index"].nunique(), sharey=True)
    for axes, (index, marker_means) in zip(all_axes, means.groupby("index", sort=False), strict=True):
        _draw_means(axes, marker_means, markers.loc[index, "marker"], markers.loc[index, "effect_allele"])
    figure.supylabel(short_label(trait, 30), size=8)
    has_families = (means["family"] != "").any()
    grey_lines = f", and grey lines the levels of {factor}" if has_families else ""
    caption = (
        f"The trait's mean for each genotype, {adjustment}. Bars are 95% intervals{grey_lines}, where there are "
        f"{_MIN_SAMPLES} samples or more."
    )
    page.figure(figure, f"{prefix} genotypes", caption)


def _draw_means(axes: Axes, means: pd.DataFrame, marker: str, allele: str) -> None:
    """Draw one marker's panel. A bar is the mean ± t(0.975, n - 1) sd / √n."""
    in_families = means[(means["family"] != "") & (means["n"] >= _MIN_SAMPLES)]
    for _, family in in_families.groupby("family"):
        axes.plot(family["dosage"], family["mean"], color=GREY, lw=0.5, alpha=0.6)

    overall = means[means["family"] == ""]
    n = overall["n"]
    half_widths = special.stdtrit(n - 1, 0.975) * overall["sd"] / np.sqrt(n)
    half_widths = half_widths.where(n >= _MIN_SAMPLES)
    axes.errorbar(overall["dosage"], overall["mean"], half_widths, fmt="o-", ms=4, color=BLUE, zorder=3)

    ticks = overall[:: len(overall) // 6 + 1]
    axes.set_xticks(ticks["dosage"], [f"{row.dosage:g}\n({row.n:,})" for row in ticks.itertuples()])
    unit = "Dosage" if pd.isna(allele) or allele == "NA" else f"Copies of {short_label(allele, 12)}"
    axes.set(title=short_label(marker), xlabel=f"{unit} (samples)", xmargin=0.15)


def _slopes_by_family(means: pd.DataFrame) -> pd.DataFrame:
    """The slopes of the means on the dosages, weighted by n, as markers x families.

    A slope is missing where few of the family's samples are outside its commonest class.
    """
    slopes: dict[int, dict[str, float]] = {}
    in_families = means[means["family"] != ""]
    for (index, family), classes in in_families.groupby(["index", "family"], sort=False):
        slope = np.nan
        if classes["n"].sum() - classes["n"].max() >= _MIN_SAMPLES:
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
