"""What the log says of one trait's pairs."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...engine.pairs.statistic import Adjusts
from ...errors import count
from ...log import Log
from ...methods.pairs.search import LEVEL
from ...options import EpistasisOptions
from ...tsv import p_text
from ..left_out import say_counts
from ..model import say_variances
from .layout import FOLDS, LOCI, PAIRS, SEPARATED, STEPS
from .summary import PairSummary
from .warnings import PairWarnings

_SHOWN_LOCI = 10


def leading_markers(tables: Mapping[str, pd.DataFrame]) -> list[int]:
    """The indices of the markers of the best pair, and of those that lead pairs of loci that pass."""
    leads = tables[PAIRS].dropna(subset="locus").drop_duplicates("locus")
    loci = tables[LOCI]
    passing = loci["locus"][loci["passes"] == 1] if "passes" in loci else []
    leads = leads[leads["locus"].isin([1, *passing])]
    return (leads[["index1", "index2"]].to_numpy(np.int64).ravel() - 1).tolist()


class PairReport:
    def __init__(
        self, summary: PairSummary, tables: Mapping[str, pd.DataFrame], options: EpistasisOptions, log: Log
    ) -> None:
        self._summary = summary
        self._design = summary.model.design
        self._findings = summary.findings
        self._statistic = summary.findings.statistic
        self._tables = tables
        self._pairs = tables[PAIRS]
        # The best pair of each pair of loci that the log shows.
        self._leads = self._pairs.dropna(subset="locus").drop_duplicates("locus")[:_SHOWN_LOCI]
        self._options = options
        self._log = log

    def say(self) -> None:
        log = self._log
        self._say_counts()
        if not self._findings.outcomes["tested"]:
            log.warn(f"{self._design.trait}: no pair could be tested.")
            return
        if len(self._pairs):
            self._show_loci()
        else:
            log.say(f"No pair has p at most {self._options.max_p:g}.")
        folds = self._tables[FOLDS]
        if len(folds):
            log.say(
                f"The best pair of each of the {len(folds)} training sets has a mean test accuracy of "
                f"{folds['test_accuracy'].mean():.4f}. Only that is free of selection."
            )
        self._say_thresholds()
        inflation = self._summary.inflation
        if inflation.n_sampled:
            log.say(f"Inflation factor: {inflation.factor:.2f}, from {count(inflation.n_sampled, 'sampled pair')}.")
        self._say_how_approximate()
        if self._options.pair_steps:
            self._show_steps()
        PairWarnings(self._summary, self._pairs, self._leads, self._options, log).give()

    def _say_counts(self) -> None:
        log = self._log
        model = self._summary.model
        trait = self._design.trait
        record = self._summary.record()
        given = f", given {count(len(model.conditioned), 'marker')}" if model.conditioned else ""
        log.say(
            f"\n{trait}: {count(record['pairs_tested'], 'pair')} of {count(record['markers_tested'], 'marker')} "
            f"tested in {count(record['n'], 'sample')}{given}."
        )
        say_counts(record, log)
        self._say_choices()
        say_variances(model.variances, log)
        if n_separated := record["pairs_left_out"].get("separated"):
            log.warn(
                f"{trait}: in {count(n_separated, 'refitted pair')}, some cells hold only cases or only "
                f"controls, so that the odds ratio has no finite estimate. They are not hits. "
                f"{SEPARATED} has the {len(self._tables[SEPARATED]):,} with the highest likelihood ratios."
            )

    def _say_choices(self) -> None:
        summary = self._summary
        if summary.loci_enter:
            self._log.say(
                f"Main loci: forward selection at p = {summary.loci_enter:.3g} chose "
                f"{count(len(summary.model.conditioned), 'marker')}. --condition none leaves them out."
            )
        if summary.has_long_tails:
            self._log.say(
                "The residuals have longer tails than normal ones, so a pair must also pass with those drawn in. "
                "--plain gives the F test alone."
            )

    def _show_loci(self) -> None:
        log = self._log
        loci = self._tables[LOCI]
        n_grouped = int(loci["n_pairs"].sum())
        n_ungrouped = len(self._pairs) - n_grouped
        others = f" (the other {n_ungrouped:,} rows are not grouped)" if n_ungrouped > 0 else ""
        log.say(f"\nThe best {count(n_grouped, 'pair')}, as {count(len(loci), 'pair')} of loci{others}:")
        columns = self._shown_columns(loci[:_SHOWN_LOCI])
        log.table(list(columns), list(zip(*columns.values(), strict=True)))

        kind = "logistic" if self._design.classes else "linear"
        if "p_regression" in self._leads and not self._options.plain:
            log.say(f"p is that of the markers' product in a {kind} regression. p_nominal is that of Z.")
        elif "p_regression" in columns:
            text = f"This test's p is miscalibrated under LD. Trust p_regression, the product's in a {kind} regression."
            if self._statistic.adjusts == Adjusts.REGRESSION and self._statistic.null_fit.rank > 1:
                text += " Only it saw the covariates."
            log.say(text)
        elif "p_nominal" in self._pairs and (n_raised := self._n_raised()):
            local = ", or a test given the markers near the pair," if self._summary.has_local_steps else ""
            log.say(f"In {count(n_raised, 'row')}, a robust test{local} raised p above p_nominal.")
        if "p_given" in columns:
            log.say(
                "p_given is the same test with the best single marker near each of the two as a covariate, if any is."
            )
        log.say()

    def _n_raised(self) -> int:
        return int((self._pairs["neg_log10_p"] < self._pairs["neg_log10_p_nominal"]).sum())

    def _shown_columns(self, loci: pd.DataFrame) -> dict[str, Iterable[Any]]:
        statistic = self._statistic
        leads = self._leads
        columns = {"locus": loci["locus"], "pairs": loci["n_pairs"]}
        for side in (1, 2):
            columns[f"marker{side}"] = loci[f"marker{side}"]
            columns[f"place{side}"] = map(_place_text, loci[f"chrom{side}"], loci[f"pos{side}"])
        columns[statistic.label] = [f"{stat:.5g}" for stat in loci["stat"]]
        if statistic.has_p:
            columns["df"] = leads["df"]
            columns["p"] = _p_texts(leads["neg_log10_p"])
        elif leads["cv_consistency"].notna().all():
            columns["test"] = [f"{accuracy:.5g}" for accuracy in leads["test_accuracy"]]
            columns["folds_won"] = leads["cv_consistency"]
        if "p_regression" in leads and self._options.plain:
            columns["p_regression"] = _p_texts(leads["neg_log10_p_regression"])
        if "passes" in loci:
            columns["passes"] = np.select([loci["passes"] == 1, loci["one_locus"] == 1], ["yes", "one locus"], "no")
        if statistic.adjusts == Adjusts.TEST:
            columns["p_given"] = _p_texts(loci["neg_log10_p_given"])
        columns["ld_r2"] = [f"{r2:.2f}" for r2 in leads["ld_r2"]]
        columns["min_cell"] = leads["min_cell"]
        return columns

    def _say_thresholds(self) -> None:
        log = self._log
        options = self._options
        has_p = self._statistic.has_p
        if has_p:
            p = self._findings.bonferroni
            n_passed = int((self._pairs["neg_log10_p"] >= -math.log10(p)).sum())
            log.say(f"Bonferroni threshold at {LEVEL:.0%}: p = {p:.3g}, {self._passed_text(n_passed, p)}.")
        threshold = self._findings.threshold
        if threshold is not None:
            within = f" within {options.permute_within}" if options.permute_within else ""
            value = f"p = {p_text(threshold, 3)}" if has_p else f"an accuracy of {threshold:.4f}"
            n_passed = int((self._pairs["p_adjusted"] <= LEVEL).sum())
            log.say(
                f"Threshold at {LEVEL:.0%} from {options.permutations:,} permutations{within}: "
                f"{value}, {self._passed_text(n_passed, 10**-threshold)}."
            )
        elif options.permutations:
            log.warn(f"A threshold at {LEVEL:.0%} needs at least {round(1 / LEVEL) - 1} permutations.")
        if "passes" in self._tables[LOCI]:
            self._say_passing_loci()
        if options.permutations and not (self._summary.model.conditioned or self._summary.loci_enter):
            log.say("Permuting removes the markers' main effects too, so its null is that no marker has any effect.")

    def _say_passing_loci(self) -> None:
        loci = self._tables[LOCI]
        n_passing = int(loci["passes"].sum())
        n_single = int(loci["one_locus"].sum())
        n_echoes = int(loci["p_conditional"].notna().sum()) - n_passing - n_single
        threshold = "Bonferroni" if self._findings.threshold is None else "permutation"
        text = f"Pairs of loci that pass the {threshold} threshold: {n_passing:,}."
        if n_echoes > 0:
            text += f" Another {n_echoes:,} did so alone, but not given the better ones."
        if n_single:
            text += (
                f" Not counted: {count(n_single, 'pair')} within one locus, where dominance or several alleles would "
                "look the same."
            )
        if len(self._pairs) == self._options.top and self._findings.passes(self._findings.best.found.pairs.score).all():
            text += " Every row passes, so weaker ones may be hidden."
            if self._statistic.adjusts == Adjusts.TEST and not self._options.pair_steps:
                text += " --pair-steps looks for those."
        self._log.say(text)

    def _passed_text(self, n_passed: int, p: float) -> str:
        """More pairs may pass a threshold than the table shows, if --top or --max-p cut the table short."""
        if n_passed == self._options.top or self._options.max_p < p:
            return f"passed by at least {count(n_passed, 'pair')}"
        return f"passed by {count(n_passed, 'pair')}"

    def _say_how_approximate(self) -> None:
        best = self._findings.best
        why_approximate = self._statistic.why_approximate
        if best.n_candidates and not why_approximate:
            self._log.say(f"The rows are the best among the screen's first {count(best.n_candidates, 'pair')}.")
        elif best.n_candidates:
            self._log.say(
                f"{why_approximate} It kept {count(best.n_candidates, 'pair')} for exact tests, "
                f"and the rows come from its first {best.deepest:,}."
            )
        elif why_approximate:
            self._log.say(f"{why_approximate} The pairs were so few that all were refitted exactly.")
        if self._findings.n_approximate:
            self._log.say(
                f"For {self._findings.n_approximate:,} of the steps and permutations the screen was approximate. "
                "Its best pairs were refitted exactly."
            )

    def _show_steps(self) -> None:
        rows = [
            [row.step, row.marker1, row.marker2, f"{row.stat:.5g}", p_text(row.neg_log10_p, 2), f"{row.r2:.3f}"]
            for row in self._tables[STEPS].itertuples()
        ]
        if rows:
            self._log.say()
            self._log.table(("step", "marker1", "marker2", self._statistic.label, "p", "r2"), rows)
        self._log.say(f"\nStopped after {count(len(rows), 'pair')}: {self._findings.why_stopped}.")


def _p_texts(scores: Iterable[float]) -> list[str]:
    return [p_text(score, 2) for score in scores]


def _place_text(chrom: Any, pos: Any) -> str:
    if pd.isna(chrom):
        return "NA"
    if pd.isna(pos):
        return str(chrom)
    return f"{chrom}:{pos}"
