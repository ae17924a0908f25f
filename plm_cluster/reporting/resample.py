"""The chapter of `resample`. A marker's RMIP is the share of the resampled models that include it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..errors import count
from .chapter import Chapter, OverviewColumn
from .drawing import GREY, RED, chromosome_colours, one_plot
from .effects import show_effects
from .genome_axis import GenomeAxis
from .method_text import marker_test_sentences, stopping_sentences
from .page import ReportPage
from .words import first_marker, number_cells, percent, place_cells

_SHOWN_MARKERS = 20
_MOST_SHADED = 50  # chromosomes; every other one is shaded
_LIMIT_LINES = ("marker", "rmip_limit", RED, "--"), ("window", "window_rmip_limit", "black", ":")


class ResampleChapter(Chapter):
    title = "Resampled models"
    overview = (
        OverviewColumn("Markers tested", "markers_tested", ","),
        OverviewColumn("Markers in a model", "mean_markers", ".1f"),
    )

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        markers = self.run.rows("rmip.tsv", trait)
        models = count(self.options["replicates"], "model")
        if markers.empty:
            return f"no marker entered any of the {models}."
        text = f"the most frequent marker is {first_marker(markers)}, in {percent(markers['rmip'][0])} of the {models}."
        windows = self.run.rows("windows.tsv", trait)
        if len(windows):
            best = windows.iloc[0]
            place = f"{best['chrom']}:{best['start']:,.0f}-{best['end']:,.0f}"
            text += f" The best window, {place}, is in {percent(best['rmip'])}."
        for noun, table, key in ("marker", markers, "rmip_limit"), ("window", windows, "window_rmip_limit"):
            if limit := record.get(key):
                n_reaching = int((table["rmip"] >= limit).sum())
                text += f" The genome-wide limit for a {noun}, {percent(limit)}, is reached by {n_reaching:,}."
        if record.get("rmip_limit", 0) is None:
            text += " Chance alone could put a marker in all of them."
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        markers = self.run.rows("rmip.tsv", trait)
        if markers.empty:
            page.text("No marker entered any model.")
            return
        self._show_inclusion(page, prefix, markers, self.run.rows("windows.tsv", trait), record)
        best = markers[:_SHOWN_MARKERS]
        columns = {
            "Marker": list(best["marker"]),
            "Place": place_cells(best),
            "Allele": list(best["effect_allele"].replace("NA", "")),
            "Inclusion": [percent(rmip) for rmip in best["rmip"]],
            "Mean effect": number_cells(best["mean_beta"]),
        }
        page.table(columns, "rmip.tsv and windows.tsv have all the rows.")
        show_effects(page, prefix, self.run, trait, best)

    def _show_inclusion(
        self, page: ReportPage, prefix: str, markers: pd.DataFrame, windows: pd.DataFrame, record: dict[str, Any]
    ) -> None:
        """Add a figure of the RMIP along the genome. A window is drawn at the position of its best marker."""
        position_by_index = markers.set_index("index")["pos"]
        windows = windows.assign(pos=windows["index"].map(position_by_index)).dropna(subset="pos")
        genome = GenomeAxis(self.run.genome, markers)
        figure, axes = one_plot(height=2.6)
        caption = "The share of the models that include each marker"
        if len(windows):
            places, _ = genome.locate(windows)
            axes.vlines(places, 0, windows["rmip"], color=GREY, alpha=0.5, lw=2, label="Window")
            caption += f", and any marker of each window of {self.options['window']:,} bp"
        _draw_markers(axes, genome, markers)
        caption += ". Markers in LD split a locus's share between them."
        for noun, key, colour, dashes in _LIMIT_LINES:
            if limit := record.get(key):
                axes.axhline(limit, color=colour, ls=dashes, lw=1, label=f"Limit for a {noun}")
        for start, end in genome.edges()[1::2][:_MOST_SHADED]:
            axes.axvspan(start, end, color=GREY, alpha=0.08, lw=0, zorder=0)
        if record.get("rmip_limit"):
            caption += (
                f" With no locus, a limit is reached anywhere with a chance of at most {self.options['alpha']:g}."
            )
        axes.set(ylim=(0, 1.03), ylabel="Inclusion probability")
        genome.label(axes)
        figure.legend(loc="outside upper right", ncols=5)
        page.figure(figure, f"{prefix} inclusion", caption)

    def method(self) -> str:
        options = self.options
        first_record = next(iter(self.run.traits.values()))
        draws = count(options["replicates"], "bootstrap sample" if options["bootstrap"] else "subsample")
        if options["fraction"] != 1:
            draws += f" of {100 * options['fraction']:g}% of the samples"
        if first_record["within"]:
            draws += f", drawn within {first_record['within']}"
        return (
            f"Forward regression was repeated in {draws}, and a marker's inclusion probability (RMIP) "
            f"is the share of the final models that had it.{marker_test_sentences(self.run, '', '')} "
            f"{stopping_sentences(options)}{self._further_sentences()} {self.model_method()}"
        )

    def _further_sentences(self) -> str:
        options = self.options
        text = ""
        if options["bootstrap"] and not options["plain"]:
            text += " Each F and its degrees of freedom were divided by the design effect of the repeated samples."
        if options.get("by_chromosome"):
            text += " Each chromosome was analysed alone"
            text += ", on the residuals from the given loci of the other chromosomes." if options["condition"] else "."
        if options.get("permutations"):
            whose = "Each chromosome's" if options["by_chromosome"] else "The"
            text += (
                f" {whose} threshold at {options['alpha']:g} came from {count(options['permutations'], 'permutation')}."
            )
        return text


def _draw_markers(axes: Axes, genome: GenomeAxis, markers: pd.DataFrame) -> None:
    """Draw each marker as a triangle, which points up if its mean effect is positive."""
    places, chromosome_numbers = genome.locate(markers)
    legend_colour = chromosome_colours(np.zeros(1, int))
    for sign, shape, meaning in (1, "^", "Positive effect"), (-1, "v", "Negative effect"):
        has_sign = np.copysign(1, markers["mean_beta"]) == sign
        heights = markers["rmip"][has_sign]
        colours = chromosome_colours(chromosome_numbers[has_sign])
        axes.scatter(places[has_sign], heights, s=16, c=colours, marker=shape, lw=0, zorder=3, clip_on=False)
        axes.scatter([], [], s=16, c=legend_colour, marker=shape, lw=0, label=meaning)
