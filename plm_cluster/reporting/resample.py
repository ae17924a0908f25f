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

_USUAL_RMIP = 0.05  # NAM studies report a marker from this inclusion probability on.
_SHOWN_MARKERS = 20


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
        n_frequent = int((markers["rmip"] >= _USUAL_RMIP).sum())
        verb = "is" if n_frequent == 1 else "are"
        text = (
            f"{count(n_frequent, 'marker')} of {record['markers_tested']:,} {verb} in at least {_USUAL_RMIP:.0%} "
            f"of the {models}. The most frequent is {first_marker(markers)}, in {percent(markers['rmip'][0])}."
        )
        windows = self.run.rows("windows.tsv", trait, max_rows=1)
        if len(windows):
            best = windows.iloc[0]
            place = f"{best['chrom']}:{best['start']:,.0f}-{best['end']:,.0f}"
            text += f" The best window, {place}, is in {percent(best['rmip'])}."
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        markers = self.run.rows("rmip.tsv", trait)
        if markers.empty:
            page.text("No marker entered any model.")
            return
        self._show_inclusion(page, prefix, markers, self.run.rows("windows.tsv", trait))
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

    def _show_inclusion(self, page: ReportPage, prefix: str, markers: pd.DataFrame, windows: pd.DataFrame) -> None:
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
        axes.axhline(_USUAL_RMIP, color=RED, ls="--", lw=1, label=f"{_USUAL_RMIP:.0%}")
        axes.set(ylim=(0, 1.03), ylabel="Inclusion probability")
        genome.label(axes)
        figure.legend(loc="outside upper right", ncols=4)
        page.figure(figure, f"{prefix} inclusion", f"{caption}. Markers in LD split a locus's share between them.")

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
            f"{stopping_sentences(options)} {self.model_method()}"
        )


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
