"""The chapter of `forward`."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from .chapter import Chapter, OverviewColumn
from .drawing import BLUE, GREY, NEG_LOG10_P, RED, WIDTH, panels
from .effects import show_effects
from .loci import INTERVAL_SENTENCES
from .manhattan import show_manhattan_and_qq
from .method_text import explained_noun, is_logistic, marker_test_sentences, permutation_sentence, stopping_sentences
from .page import ReportPage
from .terms import effect_columns, show_environments, term_sentences, tested_for
from .words import first_marker, format_p, neg_log10, number_cells, p_cells, place_cells, span_cells

_SHOWN_MARKERS = 50
_VISIBLE_R2 = 0.0005  # A smaller share would be written as 0.0%.


class ForwardChapter(Chapter):
    title = "Forward regression"
    overview = (
        OverviewColumn("Markers tested", "markers_tested", ","),
        OverviewColumn("Steps", "steps", ","),
    )

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        among = f"among {record['markers_tested']:,}{tested_for(self.options)}, in {count(record['n'], 'sample')}"
        steps = self.run.rows("steps.tsv", trait)
        selected = _selected(steps)
        if selected.empty:
            return f"no marker was selected {among}: {record['stop']}."
        verb = "was" if len(selected) == 1 else "were"
        explained = f"{steps['r2'].iloc[-1]:.1%} of the {explained_noun(record)}"
        base_r2 = _base_r2(record, steps)
        if base_r2 >= _VISIBLE_R2:
            explained += f", and {base_r2:.1%} without those markers"
        first_p = format_p(selected["neg_log10_p"].iloc[0])
        return (
            f"{count(len(selected), 'marker')} {verb} selected {among}. The model explains {explained}. "
            f"The first of them was {first_marker(selected)}, which entered with p = {first_p}."
        )

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        steps = self.run.rows("steps.tsv", trait)
        selected = _selected(steps)
        terms = self.run.rows("model.tsv", trait, max_rows=200_000)
        marker_terms = terms[terms["index"].isin(steps["index"])].rename(columns={"term": "marker"})
        if "support_start" in terms:
            intervals = marker_terms.drop_duplicates("index")[["index", "support_start", "support_end"]]
            selected = selected.merge(intervals, how="left")
        entry_p = record["enter"] if record["enter"] < 1 else None

        show_manhattan_and_qq(page, prefix, self.run.plots(trait), record, {"Entry threshold": entry_p}, selected)
        noun = "Deviance" if is_logistic(record) else "Variance"
        if len(steps):
            _show_path(page, prefix, steps, _base_r2(record, steps), entry_p, noun)
        if len(selected):
            self._show_selected(page, selected, marker_terms, noun)
        page.text(f"The selection stopped because {record['stop']}.")
        nested_slopes = None
        if self._has_slopes_by_level and len(marker_terms):
            nested_slopes = _nested_slopes(marker_terms, selected[:_SHOWN_MARKERS])
        show_effects(page, prefix, self.run, trait, marker_terms, nested_slopes)
        show_environments(page, self.options.get("interact", ""), record)

    @property
    def _has_slopes_by_level(self) -> bool:
        return bool(self.options.get("nest") or self.options.get("interact"))

    def _show_selected(self, page: ReportPage, selected: pd.DataFrame, marker_terms: pd.DataFrame, noun: str) -> None:
        """Add a table of the selected markers, with their tests on entry and their effects in the final model."""
        entries = selected[:_SHOWN_MARKERS]
        final = marker_terms.drop_duplicates("index").set_index("index").loc[entries["index"]]
        columns = {
            "Step": number_cells(entries["step"], ".0f"),
            "Marker": list(entries["marker"]),
            "Place": place_cells(entries),
        }
        if not self._has_slopes_by_level:
            columns["Allele"] = list(final["effect_allele"].replace("NA", ""))
            columns["Frequency"] = number_cells(entries["freq"], ".3f")
            columns |= effect_columns(final)
        columns["p on entry"] = p_cells(entries["neg_log10_p"])
        columns[noun] = number_cells(final["variance_explained"], ".1%")
        if "support_start" in final:
            columns["Support interval"] = span_cells(final["support_start"], final["support_end"])
        columns["Twins"] = number_cells(entries["n_twins"].replace(0, np.nan), ",.0f")
        note = (
            f"{noun} is the share that the final model would lose without the marker, and twins are other "
            "markers that fit as well. Each was the best of many, so its p and effect are optimistic."
        )
        if len(selected) > _SHOWN_MARKERS:
            note = f"The first {_SHOWN_MARKERS} of {len(selected):,}. {note}"
        page.table(columns, note)

    def method(self) -> str:
        options = self.options
        nested = f", with a slope in each level of {options['nest']}" if options.get("nest") else ""
        passing = "" if options["plain"] else ", among those whose checked p passed"
        logistic = " It took the likelihood ratio, among the markers with the best score tests."
        tests = marker_test_sentences(self.run, " Least squares took the smallest p in an F test.", logistic)
        return (
            f"Markers were selected by forward regression{nested}: each step added the best one given all the terms "
            f"before it{passing}.{tests}{term_sentences(self.run)} "
            f"{stopping_sentences(options)}{permutation_sentence(options)} "
            f"{self.model_method()} A missing call was the marker's mean.{self._support_sentences()}"
        )

    def _support_sentences(self) -> str:
        if not self.options.get("support"):
            return ""
        if self.options["plain"]:
            return " A support interval ended at the first neighbour beside which the marker kept p ≤ 0.05."
        return INTERVAL_SENTENCES


def _selected(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps at which the final model's markers entered."""
    return steps.drop_duplicates("index", keep="last").query("action == 'add'")


def _base_r2(record: dict[str, Any], steps: pd.DataFrame) -> float:
    """The r² of the model before any step.

    Where the record lacks it, the first step's test gives it: 1 - base r² = (1 - r²)(1 + F df / df_resid).
    """
    first = steps.iloc[0]
    from_test = 1 - (1 - first["r2"]) * (1 + first["F"] * first["df"] / first["df_resid"])
    return record.get("base_r2", max(float(from_test), 0.0))


def _nested_slopes(marker_terms: pd.DataFrame, markers: pd.DataFrame) -> pd.DataFrame:
    """The final model's slopes for some markers, as markers x levels."""
    slopes = marker_terms.pivot(index="index", columns="level", values="beta")
    levels = marker_terms["level"].unique()
    return slopes.loc[markers["index"], levels].set_axis(markers["marker"])


def _show_path(
    page: ReportPage, prefix: str, steps: pd.DataFrame, base_r2: float, entry_p: float | None, noun: str
) -> None:
    """Add a figure of the variance explained after each step, beside each step's test."""
    figure, (r2_axes, p_axes) = panels(2)
    figure.set_size_inches(WIDTH, 2.4)
    r2_axes.plot(100 * np.append(base_r2, steps["r2"]), "o-", ms=3, lw=1, color=BLUE)
    r2_axes.axhspan(0, 100 * base_r2, color=GREY, alpha=0.25, lw=0)
    r2_axes.set(ylabel=f"{noun} explained (%)", ylim=(0, None))

    is_drop = steps["action"] == "drop"
    p_axes.bar(steps["step"], steps["neg_log10_p"], color=np.where(is_drop, RED, BLUE))
    if entry_p:
        p_axes.axhline(neg_log10(entry_p), color=RED, ls="--", lw=1)
    p_axes.set(ylabel=f"{NEG_LOG10_P} at that step", xlim=(0, len(steps) + 1))
    for axes in r2_axes, p_axes:
        axes.set_xlabel("Step")
        axes.locator_params(axis="x", integer=True)

    caption = "The selection path."
    if base_r2 >= _VISIBLE_R2:
        caption += " Grey is what the model explains before the first step."
    if entry_p:
        caption += " The line is the entry threshold."
    if is_drop.any():
        caption += " Red bars are drops."
    page.figure(figure, f"{prefix} path", caption)
