"""Figures of the leading markers' effects, by genotype and by family."""

import numpy as np
import pandas as pd
from scipy import special

from ..work.plots import MEANS
from .drawing import BLUE, GREY, one_plot, panels
from .page import Page
from .runs import Run
from .words import factors_of, label

_FEW = 5  # samples, under which a class is not trusted


def show_effects(
    page: Page, name: str, run: Run, trait: str, markers: pd.DataFrame, nested: pd.DataFrame | None = None
) -> None:
    """`markers` has their index, marker and effect_allele. `nested` has a model's own slopes, as markers x levels."""
    factor, slopes = next(iter(factors_of(run.options)), ""), nested
    if (means := run.plots(trait).get(MEANS)) is not None:
        markers = markers.drop_duplicates("index").set_index("index")
        _show_means(page, name, trait, factor, means, markers, _given(run, trait))
        slopes = _slopes(means).rename(index=markers["marker"]) if nested is None else nested
    if slopes is not None and slopes.notna().any(axis=None):
        _show_slopes(page, name, factor, slopes, "for each marker alone" if nested is None else "in the final model")


def _given(run: Run, trait: str) -> str:
    is_conditioned = run.traits[trait].get("conditioned_on")
    given = "covariates, factors and markers of --condition" if is_conditioned else "covariates and factors"
    return f"given the {given} but not {'kinship or ' * bool(run.options.get('kinship'))}the other markers"


def _show_means(
    page: Page, name: str, trait: str, factor: str, means: pd.DataFrame, markers: pd.DataFrame, given: str
) -> None:
    figure, every = panels(means["index"].nunique(), sharey=True)
    for axes, (index, own) in zip(every, means.groupby("index", sort=False), strict=True):
        for _, family in own[(own["family"] != "") & (own["n"] >= _FEW)].groupby("family"):
            axes.plot(family["dosage"], family["mean"], color=GREY, lw=0.5, alpha=0.6)
        whole, allele = own[own["family"] == ""], markers.loc[index, "effect_allele"]
        errors = (special.stdtrit(whole["n"] - 1, 0.975) * whole["sd"] / np.sqrt(whole["n"])).where(whole["n"] >= _FEW)
        axes.errorbar(whole["dosage"], whole["mean"], errors, fmt="o-", ms=4, color=BLUE, zorder=3)
        ticks = whole[:: len(whole) // 6 + 1]
        axes.set_xticks(ticks["dosage"], [f"{row.dosage:g}\n({row.n:,})" for row in ticks.itertuples()])
        unit = "Dosage" if pd.isna(allele) or allele == "NA" else f"Copies of {label(allele, 12)}"
        axes.set(title=label(markers.loc[index, "marker"]), xlabel=f"{unit} (samples)", xmargin=0.15)
    figure.supylabel(label(trait, 30), size=8)
    levels = f", and grey lines the levels of {factor}" * bool((means["family"] != "").any())
    caption = (
        f"The trait's mean for each genotype, {given}. Bars are 95% intervals{levels}, where there are {_FEW} samples "
        "or more."
    )
    page.figure(figure, f"{name} genotypes", caption)


def _slopes(means: pd.DataFrame) -> pd.DataFrame:
    """Markers x families. One is missing where few samples are outside the commonest class."""
    slopes = dict[int, dict[str, float]]()
    for (index, family), own in means[means["family"] != ""].groupby(["index", "family"], sort=False):
        is_told = own["n"].sum() - own["n"].max() >= _FEW
        slope = np.polyfit(own["dosage"], own["mean"], 1, w=np.sqrt(own["n"]))[0] if is_told else np.nan
        slopes.setdefault(index, {})[family] = slope
    return pd.DataFrame(slopes).T


def _show_slopes(page: Page, name: str, factor: str, slopes: pd.DataFrame, how: str) -> None:
    n_markers, n_levels = slopes.shape
    figure, axes = one_plot(1.3 + 0.15 * n_markers, min(7.2, 3 + 0.2 * n_levels))
    most, step = np.nanquantile(slopes.abs(), 0.98) or 1, -(-n_levels // 40)
    image = axes.pcolormesh(slopes, cmap="RdBu_r", vmin=-most, vmax=most, edgecolors="white", lw=0.3)
    levels = [label(own, 14) for own in slopes.columns[::step]]
    axes.set_xticks(np.arange(n_levels)[::step] + 0.5, levels, rotation=90 * (max(map(len, levels)) > 2))
    axes.set_yticks(np.arange(n_markers) + 0.5, map(label, slopes.index))
    axes.set(facecolor="#b9bec7", ylim=(n_markers, 0), xlabel=label(factor))
    axes.tick_params(length=0, labelsize=7)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="Effect", aspect=max(8, n_markers), extend="both")
    grey = " Grey: the marker varies too little there." * bool(slopes.isna().any(axis=None))
    page.figure(figure, f"{name} families", f"The effect per copy in each level of {factor}, {how}.{grey}")
