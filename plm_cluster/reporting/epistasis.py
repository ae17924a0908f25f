"""The chapter of `epistasis`."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import count, quoted
from .chapter import Chapter, OverviewColumn
from .drawing import NEG_LOG10_P
from .method_text import marker_filter_sentence, permutation_sentence
from .page import ReportPage
from .pair_figures import show_pair_map, show_pair_means
from .words import first_marker, format_p, join_with_and, neg_log10, number_cells, p_cells, place_cells, short_label

_GROUPED_PAIRS = 2000  # A run groups only so many of its best pairs into pairs of loci.
_LISTED_LOCI = 20
_LISTED_STEPS = 500
_MAIN_LOCI = " Each trait's model also had its main loci, from forward selection at a Bonferroni threshold of 0.05."
_LOCAL_STEPS = (
    " A pair that might be a hit was tested again, given the markers within about 10 Mb that forward steps "
    "took, with their dominance if the pair was linked. If its p was then much larger, that replaced it. A pair "
    "within one locus was not counted."
)
_CALIBRATION = (
    " A nominal p under 0.01 was checked by a saddlepoint test on the trait's own residuals, and by a test in which "
    "the variance could differ by genotype, level and covariate. Where the residuals had long tails, the test was also "
    "made with those drawn in. A p that these showed to be too small was replaced by the largest."
)
_OF_STATUS = " A nominal p under 0.01 was checked by {}, and was replaced where that showed it to be too small."
_SADDLEPOINT = "the saddlepoint test of the product's score in a logistic regression"
_BARTLETT = "Bartlett's correction, from each cell's exact mean deviance"
_SEPARATION = " A pair whose product separated cases from controls got its likelihood ratio, and Firth's estimate."
_BY_REGRESSION = "the test of their product in a regression, beside which stands"
_TESTS = {
    "linear": "an F test of their product, given both markers",
    "genotype-full": "an F test of a mean for each two-locus genotype, main effects included",
    "genotype-interaction": "an F test of a mean for each two-locus genotype, given both markers as factors",
    "boost": "BOOST's likelihood ratio test of the interaction in their table of cases and controls",
    "logistic": "a Wald test of their product in a logistic regression, among the pairs that a screen kept",
    "mdr": "the balanced accuracy of multifactor dimensionality reduction",
    "odds-ratio": "the difference between their allelic log odds ratios in cases and in controls",
    "correlation": "the difference between their correlations in cases and in controls",
    "hsic": "the HSIC statistic of their product with the trait",
}


class EpistasisChapter(Chapter):
    title = "Pairs of markers"
    overview = (
        OverviewColumn("Pairs tested", "pairs_tested", ","),
        OverviewColumn("Inflation", "inflation", ".2f"),
    )

    @property
    def _is_mdr(self) -> bool:
        """MDR has no p-values. It ranks pairs by their balanced accuracy."""
        return self.options["test"] == "mdr"

    @property
    def _tests_echoes(self) -> bool:
        """Whether each pair of loci was tested given the better ones."""
        return not self.options["plain"] and self.options["test"] not in ("mdr", "odds-ratio")

    def _score_text(self, score: float) -> str:
        return f"an accuracy of {score:.3f}" if self._is_mdr else f"p = {format_p(score)}"

    def _leading_pairs(self, trait: str, record: dict[str, Any]) -> tuple[pd.DataFrame, str]:
        """The leading pair of each pair of loci, and the words for the threshold, which are "" if there is none.

        Each pair gains a `score`, which is its −log₁₀ p or its accuracy, and whether it `passes` the threshold.
        """
        pairs = self.run.rows("pairs.tsv", trait, _GROUPED_PAIRS).dropna(subset="locus").drop_duplicates("locus")
        loci = self.run.rows("loci.tsv", trait).set_index("locus")
        loci = loci.filter(["n_pairs", "neg_log10_p_given", "passes", "one_locus"])
        pairs = pairs.join(loci, on="locus").reset_index(drop=True)
        pairs["score"] = pairs["stat" if self._is_mdr else "neg_log10_p"]

        permutation_cut = record.get("permutation_stat" if self._is_mdr else "permutation_p")
        if permutation_cut:
            cut_score = permutation_cut if self._is_mdr else neg_log10(permutation_cut)
            pairs["passes"] = pairs.get("passes", pairs["p_adjusted"] <= 0.05).astype(bool)
            return pairs, f"the permutation threshold of {self._score_text(cut_score)}"
        if self._is_mdr:
            pairs["passes"] = False
            return pairs, ""
        cut_score = neg_log10(record["bonferroni_p"] or 1)
        pairs["passes"] = pairs.get("passes", pairs["score"] >= cut_score).astype(bool)
        return pairs, f"the Bonferroni threshold of {self._score_text(cut_score)}"

    def trait_finding(self, trait: str, record: dict[str, Any]) -> str:
        pairs, threshold = self._leading_pairs(trait, record)
        tested = _tested_sentence(record)
        if pairs.empty:
            max_p = self.options["max_p"]
            limit = f" under --max-p {max_p:g}" if max_p < 1 else ""
            return f"{tested} None was reported{limit}."
        return f"{tested} {self._threshold_sentences(pairs, threshold, record)} {self._best_pair_sentences(pairs)}"

    def _threshold_sentences(self, pairs: pd.DataFrame, threshold: str, record: dict[str, Any]) -> str:
        """Say how many pairs of loci pass the threshold."""
        if not threshold:
            reason = "With so few permutations" if self.options["permutations"] else "Without --permutations"
            return f"{reason} there is no threshold to judge them by."
        n_passing = int(pairs["passes"].sum())
        if not n_passing and np.any(pairs.get("one_locus", 0)):
            return f"Only pairs within one locus pass {threshold}."
        if not n_passing:
            return f"None passes {threshold}, so those that are shown may be chance."
        verb = "passes" if n_passing == 1 else "pass"
        each = ", each given the better ones" if n_passing > 1 and self._tests_echoes else ""
        text = f"{count(n_passing, 'pair')} of loci {verb} {threshold}{each}."
        if n_passing == len(pairs) and self._is_cut_short(pairs, record):
            text = f"At least {text}"
        chromosomes = pairs.query("passes and chrom1 != '' and chrom2 != ''")[["chrom1", "chrom2"]]
        n_distinct = len(chromosomes.drop_duplicates())
        if len(chromosomes) == n_passing and n_distinct < n_passing and not self._tests_echoes:
            text += f" They lie on {count(n_distinct, 'pair')} of chromosomes, so under long linkage many may be one."
        return text

    def _is_cut_short(self, pairs: pd.DataFrame, record: dict[str, Any]) -> bool:
        """Whether --top, --max-p or the grouping may have ended the list before the threshold."""
        threshold_p = record.get("permutation_p") or record["bonferroni_p"] or 0
        is_full = int(pairs["n_pairs"].sum()) >= min(self.options["top"], _GROUPED_PAIRS)
        return is_full or self.options["max_p"] < threshold_p

    def _best_pair_sentences(self, pairs: pd.DataFrame) -> str:
        """Name the best pair, and give any reason to doubt that it interacts."""
        best = pairs.iloc[0]
        markers = f"{first_marker(pairs, '1')} with {first_marker(pairs, '2')}"
        text = f"The best is {markers}, at {self._score_text(best['score'])}."
        if self.options["test"] in ("genotype-full", "mdr"):
            text += " This test includes main effects, so a hit need not be an interaction."
        if best.get("one_locus"):
            text += " Its markers lie at one locus, so it may be dominance or several alleles, and is not counted."
        retest = best["neg_log10_p_given"]
        if best["passes"] and retest < best["score"] / 2:
            text += f" Given the best single markers nearby its p is {format_p(retest)}, so it may be no interaction."
        return text

    def show_trait(self, page: ReportPage, prefix: str, trait: str, record: dict[str, Any]) -> None:
        pairs, threshold = self._leading_pairs(trait, record)
        if pairs.empty:
            page.text("No pair was reported.")
            return
        score_name = "Balanced accuracy" if self._is_mdr else NEG_LOG10_P
        show_pair_map(page, prefix, self.run.genome, pairs, score_name, threshold)
        _show_loci(page, pairs[:_LISTED_LOCI], self.options["plain"] or self._is_mdr)
        y_label = "Share of cases" if "case" in record else short_label(trait, 30)
        show_pair_means(page, prefix, pairs, y_label, self.run.record.get("dosage_range", (0, 2)))
        if self.run.has("pair_steps.tsv"):
            _show_steps(page, self.run.rows("pair_steps.tsv", trait, _LISTED_STEPS))

    def model_method(self) -> str:
        if not self._is_mdr:
            return super().model_method()
        folds = f"{self.options['folds']}-fold" if self.options["folds"] > 1 else "no"
        return f"There was {folds} cross-validation.{marker_filter_sentence(self.options)}"

    def _ranking(self) -> str:
        test = self.options["test"]
        if test == "auto":
            return f"{_TESTS['linear']}, or for a status by {_TESTS['logistic']}"
        if test in ("correlation", "hsic") and not self.options["plain"]:
            return f"{_BY_REGRESSION} {_TESTS[test]}"
        return _TESTS[test]

    def _calibration_sentences(self) -> str:
        test = self.options["test"]
        are_statuses = ["case" in record for record in self.run.traits.values()]
        text = "" if all(are_statuses) else _CALIBRATION
        if any(are_statuses):
            text += _OF_STATUS.format(_BARTLETT if test == "boost" else _SADDLEPOINT)
        if any(are_statuses) and test not in ("boost", "odds-ratio"):
            text += _SEPARATION
        return text

    def method(self) -> str:
        options = self.options
        has_sets = options["set1"] or options["set2"]
        which_pairs = "Pairs from the given sets of markers" if has_sets else "All pairs of markers"
        has_threshold = any(_has_permutation_threshold(record) for record in self.run.traits.values())
        text = f"{which_pairs} were ranked by {self._ranking()}. {self.model_method()}"
        if "test" in self.run.record.get("choices", {}):
            text += " The logistic test was chosen for a trait of two values."
        if "condition" in self.run.record.get("choices", {}):
            text += _MAIN_LOCI
        if any(record.get("local_steps") for record in self.run.traits.values()):
            text += _LOCAL_STEPS
        if not (self.options["plain"] or self._is_mdr):
            text += self._calibration_sentences()
        text += _pair_filter_sentence(options)
        text += permutation_sentence(options, has_threshold)
        text += (
            f" Pairs within {options['window']:,} bp of a better one on both sides, or in LD with it, were grouped "
            "into pairs of loci."
        )
        if self._tests_echoes:
            text += " Those that passed the threshold were each tested again, given the better ones that still passed."
        if options["pair_steps"]:
            text += f" Up to {count(options['pair_steps'], 'pair')} were then selected in turn."
        return text


def _tested_sentence(record: dict[str, Any]) -> str:
    verb = "was" if record["pairs_tested"] == 1 else "were"
    samples = count(record["n"], "sample")
    if "case" in record:
        samples += f", with {count(record['n_cases'], 'case')} ({quoted(record['case'])})"
    return f"{count(record['pairs_tested'], 'pair')} of markers {verb} tested in {samples}."


def _has_permutation_threshold(record: dict[str, Any]) -> bool:
    return record.get("permutation_p") is not None or record.get("permutation_stat") is not None


def _pair_filter_sentence(options: dict[str, Any]) -> str:
    filters = []
    if options["min_distance"]:
        filters.append(f"under {options['min_distance']:,} bp apart")
    if options["max_ld"] < 1:
        filters.append(f"with r² above {options['max_ld']:g}")
    if options["min_cell"] > 1:
        filters.append(f"whose genotypes of {options['min_cell']} or more samples leave no interaction to test")
    if not filters:
        return ""
    return f" Pairs {join_with_and(filters).replace(' and ', ' or ')} were not tested."


def _show_loci(page: ReportPage, pairs: pd.DataFrame, is_unchecked: bool) -> None:
    columns = {
        "Locus": number_cells(pairs["locus"], ".0f"),
        **_marker_columns(pairs),
        "Statistic": number_cells(pairs["stat"], ".4g"),
        "p": p_cells(pairs["neg_log10_p"]),
        "Adjusted p": number_cells(pairs["p_adjusted"], ".2g"),
        "Retest p": p_cells(pairs["neg_log10_p_given"]),
        "r²": number_cells(pairs["ld_r2"], ".2f"),
        "Least cell": number_cells(pairs["min_cell"], ",.0f"),
    }
    if not is_unchecked:
        columns["Passes"] = ["yes" if passes else "no" for passes in pairs["passes"]]
        page.table(columns, "The leading pair of each pair of loci.")
        return
    signs = "a high r² or a small cell"
    if any(columns["Retest p"]):
        signs += ", or with a much larger p in its retest beside the best single markers nearby"
    page.table(columns, f"The leading pair of each pair of loci. Distrust one with {signs}.")


def _show_steps(page: ReportPage, steps: pd.DataFrame) -> None:
    if steps.empty:
        return
    columns = {
        "Step": number_cells(steps["step"], ".0f"),
        **_marker_columns(steps),
        "p": p_cells(steps["neg_log10_p"]),
        "Variance explained": number_cells(steps["r2"], ".1%"),
    }
    page.table(columns, "The pairs that were selected in turn.")


def _marker_columns(pairs: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "Marker 1": list(pairs["marker1"]),
        "Place 1": place_cells(pairs, "1"),
        "Marker 2": list(pairs["marker2"]),
        "Place 2": place_cells(pairs, "2"),
    }
