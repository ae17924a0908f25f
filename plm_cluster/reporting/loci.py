"""The chapter of `loci`."""

from typing import Any

import pandas as pd

from ..errors import count
from ..log import span_text
from .chapter import Chapter, OverviewColumn
from .locus_figure import LocusView, locus_figure
from .method_text import factors_of
from .page import ReportPage
from .words import first_marker, format_p, join_with_and, number_cells, p_cells, percent, place_cells, span_cells

INTERVAL_SENTENCES = (
    " An interval held the markers in LD with the lead whose -log10 p, given the other loci, was within 3 plus 5% of "
    "the peak, and the next marker on each side. It reached at least as far from the peak as 92.5% of common markers "
    "lay from their best proxies."
)
_SHOWN_LOCI = 50
_DRAWN_LOCI = 10
_LISTED = 5  # markers of a set, and genes of a locus
_MOST_ROWS = 200_000  # of a table, for the loci that are drawn
_MODELS = {
    "linear": "least squares",
    "mixed": "a mixed model with a kinship",
    "logistic": "a logistic model",
    "logistic-mixed": "a logistic mixed model with a kinship",
}


class LociChapter(Chapter):
    title = "Loci"
    overview = (
        OverviewColumn("Loci", "n_loci", ","),
        OverviewColumn("Credible sets", "n_sets", ","),
    )

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        if not record["n_loci"]:
            return "the run has no hit, and so no locus."
        loci = self.run.rows("loci.tsv", trait)
        best = loci.iloc[0]
        how_many = "1 locus" if len(loci) == 1 else f"{len(loci):,} loci"
        text = f"{count(record['n_hits'], 'hit')} in {how_many}. The first is led by {first_marker(loci)}"
        text += f", with p = {format_p(best['neg_log10_p'])}." if pd.notna(best["neg_log10_p"]) else "."
        if pd.notna(best["start"]):
            genes = f", and holds {count(int(best['n_genes']), 'gene')}" if pd.notna(best.get("n_genes")) else ""
            text += f" Its interval is {span_text(best['start'], best['end'])}{genes}."
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        if not record["n_loci"]:
            page.text("There is no locus.")
            return
        loci = self.run.rows("loci.tsv", trait)
        self._show_table(page, loci[:_SHOWN_LOCI])
        views = self._views(trait, loci[:_DRAWN_LOCI])
        n_sides = 2 if "partner" in loci else 1
        for first in range(0, len(views), n_sides):
            together = views[first : first + n_sides]
            page.figure(locus_figure(together), f"{prefix} locus {first + 1}", self._caption(together))
            page.items([line for view in together for line in _candidates(view)])
        if len(loci) > _DRAWN_LOCI:
            page.note(f"The first {_DRAWN_LOCI} of {len(loci):,} loci are drawn. regions.tsv has the points of all.")

    def _views(self, trait: str, loci: pd.DataFrame) -> list[LocusView]:
        regions = self.run.rows("regions.tsv", trait, _MOST_ROWS)
        credible = self.run.rows("credible.tsv", trait, _MOST_ROWS)
        genes = self.run.rows("genes.tsv", trait, _MOST_ROWS) if self.run.has("genes.tsv") else None
        return [
            LocusView(
                locus,
                regions[regions["locus"] == locus.locus],
                credible[credible["locus"] == locus.locus],
                None if genes is None else genes[genes["locus"] == locus.locus],
            )
            for locus in loci.itertuples(index=False)
        ]

    def _show_table(self, page: ReportPage, loci: pd.DataFrame) -> None:
        columns = {
            "Locus": number_cells(loci["locus"], ".0f"),
            "Interacts with": number_cells(loci.get("partner", []), ".0f"),
            "Lead": list(loci["marker"]),
            "Place": place_cells(loci),
            "p": p_cells(loci["neg_log10_p"]),
            "Inclusion": [percent(rmip) for rmip in loci.get("rmip", [])],
            "Interval": span_cells(loci["start"], loci["end"]),
            "Hits": number_cells(loci["n_markers"], ",.0f"),
            "Credible sets": number_cells(loci["n_sets"], ".0f"),
            "Genes": number_cells(loci.get("n_genes", []), ",.0f"),
        }
        page.table(columns, f"p is that of `plm {self.run.record['analysis']['command']}`. loci.tsv has all the rows.")

    def _caption(self, views: list[LocusView]) -> str:
        first = views[0]
        if len(views) == 2:
            text = f"The pair of loci {first.locus.locus:.0f} and {views[1].locus.locus:.0f}. "
            text += "Each marker is tested for an interaction with the other side's lead."
        else:
            given = "" if self.run.record["analysis"]["options"]["plain"] else ", given the trait's other loci"
            text = f"Locus {first.locus.locus:.0f}. Each marker is tested alone{given}, with a nominal p."
        text += " A diamond is the lead."
        if any(view.has_positions for view in views):
            text += " Grey is the interval."
        if first.region["pip"].notna().any():
            text += " Below is each marker's chance of being causal, with the 95% credible sets and their sizes."
        if n_unplaced := sum(view.n_unplaced for view in views):
            text += f" To the right of the dotted line are the markers with no position: {n_unplaced:,}."
        return text

    def method(self) -> str:
        analysis = self.run.record["analysis"]
        options = analysis["options"]
        models = join_with_and(dict.fromkeys(_MODELS[record["model"]] for record in self.run.traits.values()))
        terms = [*factors_of(options), *options["covariates"]]
        with_terms = f", with {join_with_and(terms)}" if terms else ""
        grouping = (
            f"within {self.options['window']:,} bp of it, or in enough LD that it explained a fifth of their -log10 p"
        )
        if self.options["whole_chromosome"]:
            grouping = "on its chromosome"
        given = "" if options["plain"] else ", given the other loci"
        later_sets = "" if options["plain"] else " A set after the first needed a Bayes factor of 100."
        text = (
            f"The loci were those of `plm {analysis['command']}`, with its samples and its model: {models}{with_terms}."
        )
        if options.get("by_chromosome"):
            text += " Each chromosome's trait was as in that run."
        if analysis["command"] != "epistasis":
            text += f" In turn, the best remaining hit led a locus, and took the hits {grouping}."
            text += " A locus whose lead lay in the interval of a better one was joined to that."
        return (
            f"{text}{INTERVAL_SENTENCES} Where a marker had one coefficient, the region was fine-mapped by the sum of "
            f"ten single effects (SuSiE; Wang et al. 2020){given}, with 95% sets whose markers had |r| of at least "
            f"0.5.{later_sets} The interval was widened to hold those."
        )


def _candidates(view: LocusView) -> list[str]:
    """A line for each credible set, and one for the nearest genes."""
    name = f"Locus {view.locus.locus:.0f}"
    lines = []
    for number, members in view.credible.groupby("set"):
        markers = [f"{row.marker} ({row.pip:.2f})" for row in members.itertuples()]
        lines.append(f"{name}, set {number:.0f}: {join_with_and(markers, _LISTED)}.")
    if view.genes is not None and len(view.genes):
        genes = view.genes_from_lead()
        order = ", from the lead outward" if genes["distance"].notna().any() else ""
        lines.append(f"{name}, genes{order}: {join_with_and(genes['name'], _LISTED)}.")
    return lines
