"""What the log and the record say of one trait's pairs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...backends.tiles import aliased_cells
from ...errors import count
from ...log import Log
from ...options import EpistasisOptions
from ...results import p_text
from ..design import Design, reasons_text
from .search import LEVEL, Scans
from .tables import LOCI, PAIRS, STEPS

FEW_IN_CELL = 5
_SHOWN = 10
_PERFECT = 1e10  # squares explained, over those left
_INFLATED = 1.1  # and three standard errors of the estimate, which are 7 / √pairs


@dataclass(frozen=True)
class Report:
    design: Design
    n_markers: int
    markers_left_out: dict[str, int]
    conditioned: list[int]
    has_imputed_dosages: bool
    scans: Scans
    options: EpistasisOptions

    @property
    def bonferroni(self) -> float:
        return LEVEL / max(self.scans.outcomes["tested"], 1)

    def record(self) -> dict[str, Any]:
        scans, left_out = self.scans, dict(self.scans.outcomes)
        return {
            "n": len(self.design.values),
            "markers_tested": self.n_markers,
            "conditioned_on": [index + 1 for index in self.conditioned],
            "pairs_tested": left_out.pop("tested"),
            "bonferroni_p": self.bonferroni,
            "permutation_p": None if scans.threshold is None else 10**-scans.threshold,
            "inflation": None if math.isnan(scans.inflation) else scans.inflation,
            "inflation_pairs": scans.n_sampled,
            "candidates": scans.best.n_candidates,
            "samples_left_out": self.design.left_out,
            "markers_left_out": self.markers_left_out,
            "pairs_left_out": left_out,
        }

    def say(self, tables: Mapping[str, pd.DataFrame], log: Log) -> None:
        record, options, pairs = self.record(), self.options, tables[PAIRS]
        given = f", given {count(len(self.conditioned), 'marker')} of {options.condition}" if options.condition else ""
        log.say(
            f"\n{self.design.trait}: {count(record['pairs_tested'], 'pair')} of {count(self.n_markers, 'marker')} "
            f"tested in {count(record['n'], 'sample')}{given}."
        )
        for what in ("samples", "markers", "pairs"):
            log.say(f"{what.title()} left out: {reasons_text(record[f'{what}_left_out']).replace(' ld', ' LD')}.")
        if not record["pairs_tested"]:
            log.warn(f"{self.design.trait}: no pair could be tested.")
            return
        leads = pairs.dropna(subset="locus").drop_duplicates("locus")[:_SHOWN]
        if len(pairs):
            self._show_loci(tables[LOCI], leads, len(pairs), log)
        else:
            log.say(f"No pair has p at most {options.max_p:g}.")
        self._say_thresholds(pairs, log)
        if options.pair_steps:
            rows = [
                [row.step, row.marker1, row.marker2, f"{row.stat:.5g}", p_text(row.neg_log10_p, 2), f"{row.r2:.3f}"]
                for row in tables[STEPS].itertuples()
            ]
            if rows:
                log.say()
                log.table(("step", "marker1", "marker2", "F", "p", "r2"), rows)
            log.say(f"\nStopped after {count(len(rows), 'pair')}: {self.scans.stop}.")
        self._warn(pairs, leads, log)

    def _show_loci(self, loci: pd.DataFrame, leads: pd.DataFrame, n_rows: int, log: Log) -> None:
        rows = [
            [
                *(row.locus, row.n_pairs, row.marker1, _place(row.chrom1, row.pos1)),
                *(row.marker2, _place(row.chrom2, row.pos2), f"{row.stat:.5g}", lead.df, p_text(row.neg_log10_p, 2)),
                *(p_text(row.neg_log10_p_given, 2), f"{lead.ld_r2:.2f}", lead.min_cell),
            ]
            for row, lead in zip(loci[:_SHOWN].itertuples(), leads.itertuples(), strict=False)
        ]
        n_grouped = int(loci["n_pairs"].sum())
        later = f" (the other {n_rows - n_grouped:,} rows are not grouped)" if n_rows > n_grouped else ""
        log.say(f"\nThe best {count(n_grouped, 'pair')}, as {count(len(loci), 'pair')} of loci{later}:")
        header = "locus pairs marker1 place1 marker2 place2 F df p p_given ld_r2 min_cell"
        log.table(header.split(), rows)
        log.say(
            "p_given is the same test with the best single marker near each of the two as a covariate, if any is.\n"
        )

    def _say_thresholds(self, pairs: pd.DataFrame, log: Log) -> None:
        scans, options = self.scans, self.options

        def passed(n: int, p: float) -> str:
            return f"passed by {'at least ' if n == options.top or options.max_p < p else ''}{count(n, 'pair')}"

        n_passed = int((pairs["neg_log10_p"] >= -math.log10(self.bonferroni)).sum())
        log.say(f"Bonferroni threshold at {LEVEL:.0%}: p = {self.bonferroni:.3g}, {passed(n_passed, self.bonferroni)}.")
        if scans.threshold is not None:
            within = f" within {options.permute_within}" if options.permute_within else ""
            n_passed = int((pairs["p_adjusted"] <= LEVEL).sum())
            log.say(
                f"Threshold at {LEVEL:.0%} from {options.permutations:,} permutations{within}: "
                f"p = {p_text(scans.threshold, 3)}, {passed(n_passed, 10**-scans.threshold)}."
            )
        elif options.permutations:
            log.warn(f"A threshold at {LEVEL:.0%} needs at least {round(1 / LEVEL) - 1} permutations.")
        if options.permutations:
            log.say("Permuting removes the markers' main effects too, so its null is that no marker has any effect.")
        if scans.n_sampled:
            log.say(f"Inflation factor: {scans.inflation:.2f}, from {count(scans.n_sampled, 'sampled pair')}.")
        if n_candidates := scans.best.n_candidates:
            log.say(
                f"With covariates this test's screen is approximate. Its best {count(n_candidates, 'pair')} were "
                f"refitted exactly, and the rows come from its first {scans.best.deepest:,}."
            )
        if scans.n_approximate:
            log.say(
                f"For {scans.n_approximate:,} of the steps and permutations the screen was approximate, because their "
                "models have covariates. Its best pairs were refitted exactly."
            )

    def _warn(self, pairs: pd.DataFrame, leads: pd.DataFrame, log: Log) -> None:
        scans, options, trait = self.scans, self.options, self.design.trait
        if scans.n_sampled and scans.inflation > _INFLATED + 7 / math.sqrt(scans.n_sampled):
            also = " Main effects raise it too, in this test." if options.test == "genotype-full" else ""
            log.warn(
                f"{trait}: the inflation factor is {scans.inflation:.2f}, so many hits may be false. Fit families with "
                f"--factors, principal components with --covariates, and the main loci with --condition.{also}"
            )
        if scans.is_shallow:
            log.warn(
                f"{trait}: some of the best pairs were far down the approximate screen, which may have missed others. "
                "Raise --candidates, or use --test linear, whose screen is exact."
            )
        if len(np.unique(self.design.values)) == 2:
            log.warn(f"{trait} has only two values, so p from an F test is too small where a cell has few of either.")
        if n_perfect := int((pairs["stat"] * pairs["df"] > _PERFECT * pairs["df_resid"]).sum()):
            log.warn(
                f"{trait} is fitted perfectly by {count(n_perfect, 'pair')}, so F and p say nothing more than that."
            )
        if self.has_imputed_dosages:
            filled = (pairs.filter(regex="^n_").to_numpy() > 0) @ (1 << np.arange(9))
            if n_bare := int(aliased_cells()[filled].sum()):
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
