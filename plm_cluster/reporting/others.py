"""The chapters of the smaller commands."""

from typing import Any

from ..errors import count
from .chapter import Chapter, OverviewColumn
from .drawing import BLUE, DOTS, GREY, WIDTH, one_plot, panels
from .method_text import (
    explained_noun,
    is_logistic,
    is_mixed,
    kinship_sentences,
    logistic_sentence,
    marker_filter_sentence,
    trait_sentences,
)
from .page import ReportPage
from .words import number_cells, p_cells, short_label

_SHOWN_TERMS = 50
_DRAWN_SAMPLES = 10**6


class KinshipChapter(Chapter):
    title = "Kinship"

    def findings(self) -> list[str]:
        record = self.run.record
        samples = count(record["n"], "sample")
        text = f"The relationships of {samples} come from {count(record['markers_used'], 'marker')}."
        if self.run.has("eigenvalues.tsv"):
            shares = self.run.rows("eigenvalues.tsv")["share"]
            together = f", and the first {len(shares)} explain {shares.sum():.1%}" if len(shares) > 1 else ""
            text += f" The first principal component explains {shares[0]:.1%} of the variance{together}."
        return [text]

    def show_results(self, page: ReportPage) -> None:
        if not self.run.has("eigenvalues.tsv"):
            return
        shares = self.run.rows("eigenvalues.tsv")["share"]
        if len(shares) < 2:
            return
        samples = self.run.rows("components.tsv", max_rows=_DRAWN_SAMPLES)
        figure, (sample_axes, scree_axes) = panels(2)
        figure.set_size_inches(WIDTH, 3.2)
        sample_axes.plot(samples["PC1"], samples["PC2"], **DOTS)
        sample_axes.set(xlabel=f"PC1 ({shares[0]:.1%})", ylabel=f"PC2 ({shares[1]:.1%})")
        scree_axes.bar(shares.index + 1, 100 * shares, color=BLUE)
        scree_axes.set(xlabel="Component", ylabel="Variance explained (%)")
        scree_axes.locator_params(axis="x", integer=True)
        caption = "The samples on the first two principal components, and each component's share."
        page.figure(figure, f"{self.run.name} components", caption)

    def method(self) -> str:
        text = "Kinship was XX′/m for the m centred markers X, with a missing call at its marker's mean."
        if not self.run.has("kinship.tsv"):
            text = "The samples were too many for a matrix, so a solver iterated on the markers, or on an even sample."
        if self.options["components"]:
            text += " Principal components were those of the standardised markers."
        return text + marker_filter_sentence(self.options)


class FitChapter(Chapter):
    title = "Fitted model"
    overview = (OverviewColumn("Variance explained", "r2", ".1%"),)

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        predicted = f", and predicts {record['n_predicted']:,} more" if record["n_predicted"] else ""
        explained = f"{record['r2']:.1%} of the {explained_noun(record)}"
        return f"the model explains {explained} in {count(record['n'], 'sample')}{predicted}."

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        anova = self.run.rows("anova.tsv", trait, _SHOWN_TERMS)
        columns = {
            "Term": list(anova["term"]),
            "df": number_cells(anova["df"], ",.0f"),
            "Deviance" if is_logistic(record) else "Sum of squares": number_cells(anova["sum_sq"], ".5g"),
            "F": number_cells(anova["F"], ".4g"),
            "p": p_cells(anova["neg_log10_p"]),
        }
        page.table(columns, f"Each term is tested after those above it. At most {_SHOWN_TERMS} are shown.")

        samples = self.run.rows("fitted.tsv", trait, _DRAWN_SAMPLES)
        mean = samples["fitted"].mean()
        figure, axes = one_plot(height=3.2, width=3.4)
        axes.plot(samples["fitted"], samples["observed"], **DOTS)
        axes.axline((mean, mean), slope=1, color=GREY, lw=0.8)
        axes.set(xlabel="Fitted", ylabel=short_label(trait, 30))
        page.figure(figure, f"{prefix} fitted", "The trait against its fitted values.")

    def method(self) -> str:
        how = "" if any(map(is_mixed, self.run.traits.values())) else " by least squares"
        text = ""
        if not all(map(is_logistic, self.run.traits.values())):
            text = f"A linear model of the named terms was fitted{how}, with a sequential analysis of variance."
        if logistic := logistic_sentence(self.run):
            text += f"{logistic} Its terms were tested by their likelihood ratios, in an analysis of deviance."
            if not self.options["plain"]:
                text += " With one degree of freedom, a p under 0.01 was replaced by the score test's saddlepoint p."
        return text.lstrip() + trait_sentences(self.run) + kinship_sentences(self.run)


class CorChapter(Chapter):
    title = "Correlations"

    def findings(self) -> list[str]:
        variables = "traits" if self.options["pheno"] else "markers"
        return [f"cor.tsv has the correlations between the {variables}."]

    def method(self) -> str:
        text = f"Correlations were {self.options['method'].title()}'s, each over the samples that had both values."
        return text + marker_filter_sentence(self.options)


class DistChapter(Chapter):
    title = "Distances"

    def findings(self) -> list[str]:
        samples = count(self.run.record["n"], "sample")
        markers = count(self.run.record["markers_used"], "marker")
        return [f"dist.tsv has the distances between {samples}, from {markers}."]

    def method(self) -> str:
        text = f"Distances were by the metric {self.options['metric']}, each over the markers called in both samples."
        return text + marker_filter_sentence(self.options)


class AlignChapter(Chapter):
    title = "Exact matches"

    def findings(self) -> list[str]:
        record = self.run.record
        if "n_matches" in record:
            return [f"Queries: {record['n_queries']:,}. Matches: {record['n_matches']:,}."]
        if "n_markers" in record:
            n_placed = record["n_markers"] - sum(record["markers_left_out"].values())
            return [f"{n_placed:,} of {count(record['n_markers'], 'marker')} got a place."]
        return ["An index was saved."]

    def method(self) -> str:
        text = f"Maximal exact matches of at least {count(self.options['min_length'], 'base')} were found."
        if self.options["markers"]:
            text += " Each marker was placed where its flanks agreed best with the reference."
        return text
