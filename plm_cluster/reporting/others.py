"""The chapters of the smaller commands."""

from typing import Any

from ..errors import count
from .chapter import Chapter
from .drawing import BLUE, GREY, one_plot, panels
from .page import Page
from .words import cells, filter_words, label, p_of

_SHOWN = 50


class Kinship(Chapter):
    title = "Kinship"

    def findings(self) -> list[str]:
        record = self.run.record
        text = (
            f"The relationships of {count(record['n'], 'sample')} come from {count(record['markers_used'], 'marker')}."
        )
        if self.run.has("eigenvalues.tsv"):
            shares = self.run.rows("eigenvalues.tsv")["share"]
            together = f", and the first {len(shares)} explain {shares.sum():.1%}" * (len(shares) > 1)
            text += f" The first principal component explains {shares[0]:.1%} of the variance{together}."
        return [text]

    def show_results(self, page: Page) -> None:
        if not self.run.has("eigenvalues.tsv") or len(shares := self.run.rows("eigenvalues.tsv")["share"]) < 2:
            return
        components, (figure, (samples, scree)) = self.run.rows("components.tsv", most=10**6), panels(2)
        figure.set_size_inches(7.2, 3.2)
        samples.plot(components["PC1"], components["PC2"], "o", ms=3, mew=0, alpha=0.6, color=BLUE, rasterized=True)
        samples.set(xlabel=f"PC1 ({shares[0]:.1%})", ylabel=f"PC2 ({shares[1]:.1%})")
        scree.bar(shares.index + 1, 100 * shares, color=BLUE)
        scree.set(xlabel="Component", ylabel="Variance explained (%)")
        scree.locator_params(axis="x", integer=True)
        page.figure(
            figure,
            f"{self.run.name} components",
            "The samples on the first two principal components, and each component's share.",
        )

    def method(self) -> str:
        components = " Principal components were those of the standardised markers." * bool(self.options["components"])
        return (
            "Kinship was XX′/m for the m centred markers X, with a missing call at its marker's "
            f"mean.{components}{filter_words(self.options)}"
        )


class Fit(Chapter):
    title = "Linear model"
    overview = (("Variance explained", "r2", ".1%"),)

    def finding(self, trait: str, record: dict[str, Any]) -> str:
        predicted = f", and predicts {record['n_predicted']:,} more" * bool(record["n_predicted"])
        return f"the model explains {record['r2']:.1%} of the variance in {count(record['n'], 'sample')}{predicted}."

    def show_trait(self, page: Page, name: str, trait: str, record: dict[str, Any]) -> None:
        anova, fitted, (figure, axes) = (
            self.run.rows("anova.tsv", trait, _SHOWN),
            self.run.rows("fitted.tsv", trait, 10**6),
            one_plot(3.2, 3.4),
        )
        columns = {
            "Term": list(anova["term"]),
            "df": cells(anova["df"], ",.0f"),
            "Sum of squares": cells(anova["sum_sq"], ".5g"),
        }
        columns |= {"F": cells(anova["F"], ".4g"), "p": list(map(p_of, anova["neg_log10_p"]))}
        page.table(columns, f"Each term is tested after those above it. At most {_SHOWN} are shown.")
        axes.plot(fitted["fitted"], fitted["observed"], "o", ms=3, mew=0, alpha=0.5, color=BLUE, rasterized=True)
        axes.axline((fitted["fitted"].mean(),) * 2, slope=1, color=GREY, lw=0.8)
        axes.set(xlabel="Fitted", ylabel=label(trait, 30))
        page.figure(figure, f"{name} fitted", "The trait against its fitted values.")

    def method(self) -> str:
        return "A linear model of the named terms was fitted by least squares, with a sequential analysis of variance."


class Cor(Chapter):
    title = "Correlations"

    def findings(self) -> list[str]:
        return [f"cor.tsv has the correlations between the {'traits' if self.options['pheno'] else 'markers'}."]

    def method(self) -> str:
        return (
            f"Correlations were {self.options['method'].title()}'s, each over the samples that had both "
            f"values.{filter_words(self.options)}"
        )


class Dist(Chapter):
    title = "Distances"

    def findings(self) -> list[str]:
        record = self.run.record
        return [
            f"dist.tsv has the distances between {count(record['n'], 'sample')}, from "
            f"{count(record['markers_used'], 'marker')}."
        ]

    def method(self) -> str:
        return (
            f"Distances were by the metric {self.options['metric']}, each over the markers called in both "
            f"samples.{filter_words(self.options)}"
        )


class Align(Chapter):
    title = "Exact matches"

    def findings(self) -> list[str]:
        if "n_matches" in (record := self.run.record):
            return [f"Queries: {record['n_queries']:,}. Matches: {record['n_matches']:,}."]
        if "n_markers" not in record:
            return ["An index was saved."]
        n_placed = record["n_markers"] - sum(record["markers_left_out"].values())
        return [f"{n_placed:,} of {count(record['n_markers'], 'marker')} got a place."]

    def method(self) -> str:
        placed = " Each marker was placed where its flanks agreed best with the reference." * self.options["markers"]
        return f"Maximal exact matches of at least {count(self.options['min_length'], 'base')} were found.{placed}"
