"""What the log and the record say of one trait's pairs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...engine.pairs.statistic import Adjusts, Trait
from ...errors import count
from ...log import Log
from ...methods.pairs.search import LEVEL, Scans
from ...models.base import Variances
from ...models.design import Design
from ...options import EpistasisOptions
from ...stats.distributions import is_inflated
from ...stats.tables import lacks_rank
from ...tsv import p_text
from ..left_out import say_counts
from ..model import say_variances
from .layout import FOLDS, LOCI, PAIRS, SEPARATED, STEPS

FEW_IN_CELL = 5
_SHOWN = 10
_PERFECT = 1e10  # squares explained, over those left


@dataclass(frozen=True)
class Report:
    design: Design
    n_markers: int
    markers_left_out: dict[str, int]
    conditioned: list[int]
    components: Variances | None
    has_imputed_dosages: bool
    scans: Scans
    options: EpistasisOptions

    @property
    def bonferroni(self) -> float:
        return LEVEL / max(self.scans.outcomes["tested"], 1)

    def record(self) -> dict[str, Any]:
        scans, left_out, has_p = self.scans, dict(self.scans.outcomes), self.scans.statistic.has_p
        status: dict[str, Any] = {}
        if classes := self.design.classes:
            status = {"case": classes.case, "control": classes.control, "n_cases": int(self.design.values.sum())}
        return {
            "n": len(self.design.values),
            **status,
            "markers_tested": self.n_markers,
            "conditioned_on": [index + 1 for index in self.conditioned],
            **(self.components or {}),
            "pairs_tested": left_out.pop("tested"),
            "bonferroni_p": self.bonferroni if has_p else None,
            "permutation_p": 10**-scans.threshold if has_p and scans.threshold is not None else None,
            **({} if has_p else {"permutation_stat": scans.threshold}),
            "inflation": None if math.isnan(scans.inflation) else scans.inflation,
            "inflation_pairs": scans.n_sampled,
            "candidates": scans.best.n_candidates,
            "samples_left_out": self.design.left_out,
            "markers_left_out": self.markers_left_out,
            "pairs_left_out": left_out,
        }

    def say(self, tables: Mapping[str, pd.DataFrame], log: Log) -> None:
        record, options, pairs = self.record(), self.options, tables[PAIRS]
        given = f", given {count(len(self.conditioned), 'marker')}" if options.condition else ""
        log.say(
            f"\n{self.design.trait}: {count(record['pairs_tested'], 'pair')} of {count(self.n_markers, 'marker')} "
            f"tested in {count(record['n'], 'sample')}{given}."
        )
        say_counts(record, log)
        say_variances(self.components, log)
        if n_separated := record["pairs_left_out"].get("separated"):
            log.warn(
                f"{self.design.trait}: in {count(n_separated, 'refitted pair')}, some cells hold only cases or only "
                f"controls, so that the odds ratio has no finite estimate. They are not hits. "
                f"{SEPARATED} has the {len(tables[SEPARATED]):,} with the highest likelihood ratios."
            )
        if not record["pairs_tested"]:
            log.warn(f"{self.design.trait}: no pair could be tested.")
            return
        leads = pairs.dropna(subset="locus").drop_duplicates("locus")[:_SHOWN]
        if len(pairs):
            self._show_loci(tables[LOCI], leads, len(pairs), log)
        else:
            log.say(f"No pair has p at most {options.max_p:g}.")
        if len(folds := tables[FOLDS]):
            log.say(
                f"The best pair of each of the {len(folds)} training sets has a mean test accuracy of "
                f"{folds['test_accuracy'].mean():.4f}. Only that is free of selection."
            )
        self._say_thresholds(pairs, log)
        if options.pair_steps:
            rows = [
                [row.step, row.marker1, row.marker2, f"{row.stat:.5g}", p_text(row.neg_log10_p, 2), f"{row.r2:.3f}"]
                for row in tables[STEPS].itertuples()
            ]
            if rows:
                log.say()
                log.table(("step", "marker1", "marker2", self.scans.statistic.label, "p", "r2"), rows)
            log.say(f"\nStopped after {count(len(rows), 'pair')}: {self.scans.stop}.")
        self._warn(pairs, leads, log)

    def _show_loci(self, loci: pd.DataFrame, leads: pd.DataFrame, n_rows: int, log: Log) -> None:
        test, shown = self.scans.statistic, loci[:_SHOWN]
        columns = {"locus": shown["locus"], "pairs": shown["n_pairs"]}
        for side in (1, 2):
            columns[f"marker{side}"] = shown[f"marker{side}"]
            columns[f"place{side}"] = map(_place, shown[f"chrom{side}"], shown[f"pos{side}"])
        columns[test.label] = map("{:.5g}".format, shown["stat"])
        if test.has_p:
            columns |= {"df": leads["df"], "p": [p_text(score, 2) for score in leads["neg_log10_p"]]}
        elif leads["cv_consistency"].notna().all():
            columns |= {"test": map("{:.5g}".format, leads["test_accuracy"]), "folds_won": leads["cv_consistency"]}
        if "p_regression" in leads:
            columns["p_regression"] = [p_text(score, 2) for score in leads["neg_log10_p_regression"]]
        if test.adjusts == Adjusts.TEST:
            columns["p_given"] = [p_text(score, 2) for score in shown["neg_log10_p_given"]]
        columns |= {"ld_r2": map("{:.2f}".format, leads["ld_r2"]), "min_cell": leads["min_cell"]}
        n_grouped = int(loci["n_pairs"].sum())
        later = f" (the other {n_rows - n_grouped:,} rows are not grouped)" if n_rows > n_grouped else ""
        log.say(f"\nThe best {count(n_grouped, 'pair')}, as {count(len(loci), 'pair')} of loci{later}:")
        log.table(list(columns), list(zip(*columns.values(), strict=True)))
        if "p_regression" in columns:
            only = " Only it saw the covariates." if test.adjusts == Adjusts.REGRESSION and test.model.rank > 1 else ""
            log.say(
                f"This test's p is miscalibrated under LD. Trust p_regression, the product's in a "
                f"{'logistic' if self.design.classes else 'linear'} regression.{only}"
            )
        if "p_given" in columns:
            log.say(
                "p_given is the same test with the best single marker near each of the two as a covariate, if any is."
            )
        log.say()

    def _say_thresholds(self, pairs: pd.DataFrame, log: Log) -> None:
        scans, options = self.scans, self.options

        def passed(n: int, p: float) -> str:
            return f"passed by {'at least ' if n == options.top or options.max_p < p else ''}{count(n, 'pair')}"

        if has_p := scans.statistic.has_p:
            n_passed, p = int((pairs["neg_log10_p"] >= -math.log10(self.bonferroni)).sum()), self.bonferroni
            log.say(f"Bonferroni threshold at {LEVEL:.0%}: p = {p:.3g}, {passed(n_passed, p)}.")
        if scans.threshold is not None:
            within = f" within {options.permute_within}" if options.permute_within else ""
            n_passed = int((pairs["p_adjusted"] <= LEVEL).sum())
            value = f"p = {p_text(scans.threshold, 3)}" if has_p else f"an accuracy of {scans.threshold:.4f}"
            log.say(
                f"Threshold at {LEVEL:.0%} from {options.permutations:,} permutations{within}: "
                f"{value}, {passed(n_passed, 10**-scans.threshold)}."
            )
        elif options.permutations:
            log.warn(f"A threshold at {LEVEL:.0%} needs at least {round(1 / LEVEL) - 1} permutations.")
        if options.permutations:
            log.say("Permuting removes the markers' main effects too, so its null is that no marker has any effect.")
        if scans.n_sampled:
            log.say(f"Inflation factor: {scans.inflation:.2f}, from {count(scans.n_sampled, 'sampled pair')}.")
        if n_candidates := scans.best.n_candidates:
            log.say(
                f"{scans.statistic.doubt} Its best {count(n_candidates, 'pair')} were "
                f"refitted exactly, and the rows come from its first {scans.best.deepest:,}."
            )
        elif scans.statistic.doubt:
            log.say(f"{scans.statistic.doubt} The pairs were so few that all were refitted exactly.")
        if scans.n_approximate:
            log.say(
                f"For {scans.n_approximate:,} of the steps and permutations the screen was approximate. "
                "Its best pairs were refitted exactly."
            )

    def _remedy(self) -> str:
        """For inflation: what this test can take, and the run does not have yet."""
        options, kinship = self.options, "--kinship or " * (self.options.test == "linear")
        terms = ["families with --factors"] * (not options.factors)
        terms += [f"relatedness with {kinship}principal components"] * (options.kinship is None)
        terms += ["the main loci with --condition"] * (not options.condition)
        text = f"Fit {', or '.join(terms)}." if terms else "Look for a missing covariate, or transform the trait."
        if self.scans.statistic.adjusts != Adjusts.TEST:
            return f"{text} That takes --test {'logistic or boost' if self.design.classes else 'linear'}."
        return text + " Main effects raise it too, in this test." * (options.test == "genotype-full")

    def _warn(self, pairs: pd.DataFrame, leads: pd.DataFrame, log: Log) -> None:
        scans, options, trait = self.scans, self.options, self.design.trait
        if is_inflated(scans.inflation, scans.n_sampled):
            log.warn(
                f"{trait}: the inflation factor is {scans.inflation:.2f}, so many hits may be false. {self._remedy()}"
            )
        if scans.is_shallow:
            other = {
                "boost": ", or use --test logistic, whose screen sees the covariates",
                "logistic": "",
                "linear": "",
            }
            log.warn(
                f"{trait}: some of the best pairs were far down the approximate screen, which may have missed others. "
                f"Raise --candidates{other.get(options.test, ', or use --test linear, whose screen is exact')}."
            )
        if scans.statistic.takes == Trait.NUMBER and len(np.unique(self.design.values)) == 2:
            log.warn(
                f"{trait} has only two values, so p from an F test is too small where a cell has few of either. "
                "--test logistic and boost are for cases and controls."
            )
        if n_perfect := int((pairs["stat"] * pairs["df"] > _PERFECT * pairs["df_resid"]).sum()):
            log.warn(
                f"{trait} is fitted perfectly by {count(n_perfect, 'pair')}, so F and p say nothing more than that."
            )
        n_bare = int(lacks_rank(pairs.filter(regex="^n_").to_numpy()).sum()) if self.has_imputed_dosages else 0
        if n_bare:
            log.warn(
                f"{trait}: in {count(n_bare, 'row')}, too few cells are filled to show an interaction, so that it "
                "rests on fractions or on missing calls. --round-dosages leaves such pairs out."
            )
        if options.max_p < 1 and len(pairs) == options.top:
            log.warn(f"{trait}: --top {options.top} was reached, so more pairs may pass --max-p. Raise --top.")
        if n_thin := int((leads["min_cell"] < FEW_IN_CELL).sum()):
            log.warn(
                f"{trait}: a cell has fewer than {FEW_IN_CELL} samples in {n_thin} of the {len(leads)} leading pairs, "
                "so a few outliers could explain them. --min-cell leaves such pairs out."
            )


def _place(chrom: Any, pos: Any) -> str:
    return "NA" if pd.isna(chrom) else str(chrom) if pd.isna(pos) else f"{chrom}:{pos}"
