"""The chapter of `scan`."""

from typing import Any

import pandas as pd

from ..errors import count
from ..run.plot_data import LEADS
from .chapter import Chapter, OverviewColumn
from .effects import show_effects
from .manhattan import show_manhattan_and_qq
from .method_text import marker_test_sentences, permutation_sentence
from .page import ReportPage
from .terms import marker_columns, show_environments, term_sentences, tested_for
from .words import first_marker, format_p, neg_log10, number_cells, place_cells

# Each threshold's name in the legend, and its key in a trait's record.
_THRESHOLDS = {"Bonferroni": "bonferroni_p", "FDR": "fdr_p", "Permutations": "permutation_p"}


class ScanChapter(Chapter):
    title = "Single-marker scan"
    overview = (
        OverviewColumn("Markers tested", "markers_tested", ","),
        OverviewColumn("Past Bonferroni", "n_bonferroni", ","),
        OverviewColumn("Past the FDR", "n_fdr", ","),
        OverviewColumn("Inflation", "inflation", ".2f"),
    )

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        threshold = "permutation" if record["n_permutation"] is not None else "Bonferroni"
        n_passing = record[f"n_{threshold.lower()}"] or 0
        threshold_p = format_p(neg_log10(record[f"{threshold.lower()}_p"]))
        how_many = f"{n_passing:,}" if n_passing else "none"
        verb = "pass" if n_passing > 1 else "passes"
        text = (
            f"{how_many} of {count(record['markers_tested'], 'marker')}{tested_for(self.options)} {verb} the "
            f"{threshold} threshold of p = {threshold_p}, in {count(record['n'], 'sample')}."
        )
        leads = self._leads(trait)
        if len(leads):
            text += f" The strongest is {first_marker(leads)}, with p = {format_p(leads['neg_log10_p'].iloc[0])}."
        if record["inflation"]:
            text += f" The inflation factor is {record['inflation']:.2f}."
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        thresholds = {name: record[key] for name, key in _THRESHOLDS.items()}
        show_manhattan_and_qq(page, prefix, self.run.plots(trait), record, thresholds)
        leads = self._leads(trait)
        if len(leads):
            self._show_leads(page, leads)
            show_effects(page, prefix, self.run, trait, leads)
        show_environments(page, self.options.get("interact", ""), record)

    def _leads(self, trait: str) -> pd.DataFrame:
        """The best markers of the chromosomes and of the leading loci, strongest first, if the run kept them."""
        return self.run.plots(trait).get(LEADS, pd.DataFrame())

    def _show_leads(self, page: ReportPage, leads: pd.DataFrame) -> None:
        columns = {
            "Marker": list(leads["marker"]),
            "Place": place_cells(leads),
            "Allele": list(leads["effect_allele"].fillna("")),
            "Frequency": number_cells(leads["freq"], ".3f"),
            **marker_columns(leads, self.options),
        }
        if not any(columns["Place"]):
            note = "The best markers."
        elif self.options["max_p"] < 1:
            note = "The best marker of each chromosome or locus, if it passes --max-p or is among the best 10."
        else:
            note = "The best marker of each chromosome, and of any other locus that the log lists."
        page.table(columns, note)

    def method(self) -> str:
        fits = "maximum likelihood" if self.options["plain"] else "Firth's penalised likelihood"
        logistic = f" It took a score test, and {fits} for the effects of markers with p under 0.01."
        tests = marker_test_sentences(self.run, " Least squares took an F test.", logistic)
        return (
            f"Each marker was tested alone.{tests}{term_sentences(self.run)} {self.model_method()} "
            f"A missing call was the marker's mean. The Bonferroni and the Benjamini-Hochberg thresholds were at "
            f"{self.options['alpha']:g}.{permutation_sentence(self.options)}"
        )
