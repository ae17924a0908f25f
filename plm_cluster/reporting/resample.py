"""The chapter of `resample`."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from .chapter import Chapter
from .drawing import GREY, RED, Genome, by_turns, one_plot
from .effects import show_effects
from .forward import rule_words
from .page import Page
from .words import cells, named, percent, places

_USUAL, _SHOWN = 0.05, 20  # the inclusion probability from which NAM studies report a marker; rows


class Resample(Chapter):
    title = "Resampled models"
    overview = ("Markers tested", "markers_tested", ","), ("Markers in a model", "mean_markers", ".1f")

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        rmip, models = self.run.rows("rmip.tsv", trait), count(self.options["replicates"], "model")
        if not len(rmip):
            return f"no marker entered any of the {models}."
        n, windows = int((rmip["rmip"] >= _USUAL).sum()), self.run.rows("windows.tsv", trait, 1)
        text = (
            f"{count(n, 'marker')} of {record['markers_tested']:,} {'is' if n == 1 else 'are'} in at least "
            f"{_USUAL:.0%} of the {models}. The most frequent is {named(rmip)}, in {percent(rmip['rmip'][0])}."
        )
        for row in windows.itertuples():
            text += f" The best window, {row.chrom}:{row.start:,.0f}-{row.end:,.0f}, is in {percent(row.rmip)}."
        return text

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        if not len(rmip := self.run.rows("rmip.tsv", trait)):
            page.text("No marker entered any model.")
            return
        self._show_inclusion(page, name, rmip, self.run.rows("windows.tsv", trait))
        rows = rmip[:_SHOWN]
        columns = {
            "Marker": list(rows["marker"]),
            "Place": places(rows),
            "Allele": list(rows["effect_allele"].replace("NA", "")),
        }
        columns |= {"Inclusion": list(map(percent, rows["rmip"])), "Mean effect": cells(rows["mean_beta"])}
        page.table(columns, "rmip.tsv and windows.tsv have all the rows.")
        show_effects(page, name, self.run, trait, rows)

    def _show_inclusion(self, page: Page, name: str, rmip: pd.DataFrame, windows: pd.DataFrame) -> None:
        windows = windows.assign(pos=windows["index"].map(rmip.set_index("index")["pos"])).dropna(subset="pos")
        genome, (figure, axes) = Genome(self.run.genome, rmip), one_plot(2.6)
        if len(windows):
            axes.vlines(genome.locate(windows)[0], 0, windows["rmip"], color=GREY, alpha=0.5, lw=2, label="Window")
        x, numbers = genome.locate(rmip)
        for sign, shape, words in (1, "^", "Positive effect"), (-1, "v", "Negative effect"):
            own = np.copysign(1, rmip["mean_beta"]) == sign
            axes.scatter(
                x[own], rmip["rmip"][own], 16, by_turns(numbers[own]), marker=shape, lw=0, zorder=3, clip_on=False
            )
            axes.scatter([], [], 16, by_turns(np.zeros(1, int)), marker=shape, lw=0, label=words)
        axes.axhline(_USUAL, color=RED, ls="--", lw=1, label=f"{_USUAL:.0%}")
        axes.set(ylim=(0, 1.03), ylabel="Inclusion probability")
        genome.mark(axes)
        figure.legend(loc="outside upper right", ncols=4)
        caption = "The share of the models that include each marker"
        caption += f", and any marker of each window of {self.options['window']:,} bp" * bool(len(windows))
        caption += ". Markers in LD split a locus's share between them."
        page.figure(figure, f"{name} inclusion", caption)

    def method(self) -> str:
        options, record = self.options, next(iter(self.run.traits.values()))
        draws = count(options["replicates"], "bootstrap sample" if options["bootstrap"] else "subsample")
        share = "" if options["fraction"] == 1 else f" of {100 * options['fraction']:g}% of the samples"
        within = f", drawn within {record['within']}" if record["within"] else ""
        return (
            f"Forward regression was repeated in {draws}{share}{within}, and a marker's inclusion probability (RMIP) "
            f"is the share of the final models that had it. {rule_words(options)} {self.shared_method()}"
        )
