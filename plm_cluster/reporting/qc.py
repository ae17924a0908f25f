"""The chapter of `qc`."""

import shlex
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from ..errors import count
from ..genotypes import MAX_SAMPLES
from ..options.base import flag
from .chapter import Chapter
from .drawing import BLUE, GREY, RED, SKY, WIDTH
from .method_text import marker_filter_sentence
from .page import ReportPage
from .words import number_cells, sample_names, short_label

_LISTED_SAMPLES = 30
_NAMED_POINTS = 3
_N_BINS = 50
_FLAGS = {
    "missing": "missing calls",
    "high_het": "high heterozygosity",
    "low_het": "low heterozygosity",
    "sex": "sex",
    "duplicate": "a duplicate",
}
_NAME_STYLE: dict[str, Any] = {"fontsize": 6.5, "bbox": {"color": "white", "alpha": 0.7, "pad": 0.5}}
_DENSITY = LinearSegmentedColormap.from_list("density", ["#bfe0f5", SKY, BLUE, "#00243a"])


class QcChapter(Chapter):
    title = "Quality control"

    def findings(self) -> list[str]:
        population, *others = self.run.record["findings"]
        return [population, *(others or ["No sample or marker stands out."])]

    def show_results(self, page: ReportPage) -> None:
        samples = self.run.rows("samples.tsv", max_rows=MAX_SAMPLES)
        samples["id"] = sample_names(samples)
        self._show_filters(page)
        page.heading(3, "Samples")
        self._show_samples(page, samples)
        _list_flagged(page, samples[samples["flags"] != "NA"])
        page.heading(3, "Markers")
        self._show_markers(page)

    def method(self) -> str:
        record = self.run.record
        text = (
            "A sample's heterozygosity and inbreeding were taken over the autosomal markers that vary. Its closest "
            f"sample was found by identity by state at {count(record['markers_compared'], 'marker')}. Hardy-Weinberg "
            "proportions had the exact test of Wigginton, Cutler and Abecasis (2005)."
        )
        if record["sex_chrom"]:
            text += f" On chromosome {record['sex_chrom']}, that took only the sex with two copies."
        return text + marker_filter_sentence(self.options)

    def _show_filters(self, page: ReportPage) -> None:
        words = [word for option, limit in self.run.record["filters"].items() for word in (flag(option), f"{limit:g}")]
        if self.run.record["samples_to_remove"]:
            words += ["--remove", f"{self.run.name}/remove.tsv"]
        if words:
            page.text("These options of any analysis, or of plm convert, leave out what stands out:")
            page.code(shlex.join(words))

    def _show_samples(self, page: ReportPage, samples: pd.DataFrame) -> None:
        record = self.run.record
        limits = record["limits"]
        figure = Figure((WIDTH, 2.7))
        call_axes, ibs_axes, *sex_axes = figure.subplots(1, 3 if record["sex_chrom"] else 2)
        self._draw_calls(call_axes, samples)
        ibs = samples["ibs"].dropna().to_numpy()
        counts, edges = np.histogram(ibs, _N_BINS, range=(ibs.min(initial=0.9), 1))
        _draw_histogram(ibs_axes, counts, edges, "Samples", limits["duplicate_ibs"])
        _label_shares(ibs_axes, "Alleles shared with the closest sample")
        caption = (
            "Each sample's missing and heterozygous calls, and how near its closest other sample is. Those that stand "
            f"out are red, and dashed lines are limits. Two samples typically share {record['typical_ibs']:.0%}."
        )
        for axes in sex_axes:
            _draw_samples(axes, samples, "het", "x_het", "sex")
            _label_shares(
                axes, "Heterozygous on the autosomes", f"On chromosome {short_label(record['sex_chrom'], 12)}"
            )
            caption += " The sex chromosome divides the sexes, and a red sample's recorded sex is the other."
        page.figure(figure, f"{self.run.name} samples", caption)

    def _draw_calls(self, axes: Axes, samples: pd.DataFrame) -> None:
        record = self.run.record
        if samples["missing"].any():
            _draw_samples(axes, samples, "missing", "het", "missing|het")
            _label_shares(axes, "Missing calls", "Heterozygous calls")
            if record["samples_flagged"]["missing"]:
                _draw_limit(axes, x=record["limits"]["max_sample_missing"])
            return
        het = samples["het"].dropna()
        counts, edges = np.histogram(het, _N_BINS, range=(0, np.max(het.to_numpy(), initial=0.01)))
        _draw_histogram(axes, counts, edges, "Samples")
        axes.hist(het[samples["flags"].str.contains("het")], edges.tolist(), color=RED)
        _label_shares(axes, "Heterozygous calls (none is missing)")

    def _show_markers(self, page: ReportPage) -> None:
        record = self.run.record
        limits = record["limits"]
        edges = np.linspace(0, 1, _N_BINS + 1)
        percents = np.linspace(0, 1, 101)
        by_missing = np.zeros(100)
        by_maf_and_het = np.zeros((_N_BINS, _N_BINS))
        flagged = np.zeros_like(by_maf_and_het)
        for markers in self.run.chunks("markers.tsv", columns=["maf", "missing", "het", "flags"]):
            by_missing += np.histogram(markers["missing"], percents)[0]
            varying = markers[markers["maf"] > 0].dropna(subset="het")
            by_maf_and_het += np.histogram2d(varying["maf"], varying["het"], (edges / 2, edges))[0]
            doubtful = varying[varying["flags"].str.contains("het|hwe")]
            flagged += np.histogram2d(doubtful["maf"], doubtful["het"], (edges / 2, edges))[0]

        figure = Figure((WIDTH, 2.7))
        missing_axes, het_axes = figure.subplots(1, 2)
        n_shown = max(int(np.flatnonzero(by_missing)[-1]) + 2, 10)
        _draw_histogram(missing_axes, by_missing[:n_shown], percents[: n_shown + 1], "Markers", limits["max_missing"])
        _label_shares(missing_axes, "Missing calls")
        _draw_heterozygosity(het_axes, by_maf_and_het, flagged, edges)
        if limits["max_het"] < 1:
            _draw_limit(het_axes, y=limits["max_het"])
        caption = (
            "The markers' missing calls, and their heterozygosity against their frequency. The curve is that of random "
            "mating. Red dots mark where markers stand out, and dashed lines are limits."
        )
        page.figure(figure, f"{self.run.name} markers", caption)


def _draw_samples(axes: Axes, samples: pd.DataFrame, x: str, y: str, flags: str) -> None:
    """Those with a flag that matches the pattern are red, and the furthest of them are named."""
    samples = samples.dropna(subset=[x, y])
    is_flagged = samples["flags"].str.contains(flags)
    for points, colour, alpha in (samples[~is_flagged], BLUE, 0.5), (samples[is_flagged], RED, 1.0):
        axes.plot(points[x], points[y], "o", ms=3, mew=0, alpha=alpha, color=colour, rasterized=True)
    scaled = (samples[[x, y]] - samples[[x, y]].min()) / np.maximum(samples[[x, y]].agg(np.ptp), 1e-9)
    distances = (scaled - scaled.median()).pow(2).sum(axis=1)
    named: list[pd.Series] = []
    for row in distances[is_flagged].nlargest(_NAMED_POINTS).index:
        place = scaled.loc[row]
        if any(abs(place[x] - other[x]) < 0.3 and abs(place[y] - other[y]) < 0.06 for other in named):
            continue
        named.append(place)
        side, offset = ("right", -4) if place[x] > 0.6 else ("left", 4)
        name = short_label(samples.loc[row, "id"], 16)
        point = samples.loc[row, x], samples.loc[row, y]
        axes.annotate(name, point, (offset, 0), textcoords="offset points", ha=side, va="center", **_NAME_STYLE)


def _draw_histogram(axes: Axes, counts: np.ndarray, edges: np.ndarray, noun: str, limit: float | None = None) -> None:
    """On a log scale, so that a single one shows. The bars beyond the limit are red."""
    is_beyond = (edges[:-1] + edges[1:]) / 2 > (limit or np.inf)
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=np.where(is_beyond, RED, BLUE))
    axes.set(ylim=(0.7, max(1.5 * counts.max(), 10)), yscale="log", ylabel=noun)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    _draw_limit(axes, x=limit)


def _draw_heterozygosity(axes: Axes, counts: np.ndarray, flagged: np.ndarray, edges: np.ndarray) -> None:
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(edges / 2, edges, np.ma.masked_equal(counts.T, 0), cmap=_DENSITY, norm=norm)
    bar = axes.figure.colorbar(mesh, ax=axes, label="Markers", format="{x:,.0f}")
    bar.minorticks_off()
    middles = (edges[:-1] + edges[1:]) / 2
    maf_bins, het_bins = np.nonzero(flagged)
    axes.plot(middles[maf_bins] / 2, middles[het_bins], "o", ms=2, mew=0, color=RED)
    maf = edges / 2
    axes.plot(maf, 2 * maf * (1 - maf), color=GREY, lw=0.8)
    highest = edges[1:][counts.any(axis=0)].max(initial=0.5)
    axes.set(xlim=(0, 0.5), ylim=(0, min(highest + 0.05, 1)), xlabel="Minor allele frequency")
    axes.set_ylabel("Heterozygous calls")
    axes.yaxis.set_major_formatter(_percent)


def _percent(share: float, _position: int) -> str:
    return f"{round(100 * share, 6) + 0:g}%"


def _draw_limit(axes: Axes, x: float | None = None, y: float | None = None) -> None:
    if x is not None:
        axes.axvline(x, color=GREY, lw=0.8, ls="--")
    if y is not None:
        axes.axhline(y, color=GREY, lw=0.8, ls="--")


def _label_shares(axes: Axes, x_label: str, y_label: str = "") -> None:
    axes.set_xlabel(x_label)
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(_percent)
    if y_label:
        axes.set_ylabel(y_label)
        axes.yaxis.set_major_formatter(_percent)


def _list_flagged(page: ReportPage, flagged: pd.DataFrame) -> None:
    if flagged.empty:
        return
    shown = flagged[:_LISTED_SAMPLES]
    columns = {
        "Sample": list(shown["id"]),
        "Stands out for": [", ".join(_FLAGS[word] for word in words.split(",")) for words in shown["flags"]],
        "Missing": number_cells(shown["missing"], ".1%"),
        "Heterozygous": number_cells(shown["het"], ".1%"),
        "Closest": list(shown["closest"]),
        "Alleles shared": number_cells(shown["ibs"], ".1%"),
    }
    note = f"The first {_LISTED_SAMPLES} of {len(flagged):,}. samples.tsv has all." if len(flagged) > len(shown) else ""
    page.table(columns, note)
