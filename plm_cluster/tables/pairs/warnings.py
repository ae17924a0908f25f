"""The warnings about one trait's pairs."""

import numpy as np
import pandas as pd

from ...engine.pairs.statistic import Adjusts, TraitKind
from ...errors import count
from ...log import Log
from ...methods.pairs.choices import has_mixed_model
from ...options import EpistasisOptions
from ...stats.distributions import is_inflated
from ...stats.tables import lacks_rank
from .summary import PairSummary

_FEW_IN_CELL = 5
_PERFECT = 1e10  # the squares that a pair explains, over those that it leaves


class PairWarnings:
    """`pairs` is the trait's table, and `leads` has the best row of each pair of loci that the log shows."""

    def __init__(
        self, summary: PairSummary, pairs: pd.DataFrame, leads: pd.DataFrame, options: EpistasisOptions, log: Log
    ) -> None:
        self._summary = summary
        self._design = summary.model.design
        self._findings = summary.findings
        self._statistic = summary.findings.statistic
        self._pairs = pairs
        self._is_hit = summary.findings.passes(pairs["neg_log10_p"].to_numpy())
        self._leads = leads
        self._options = options
        self._log = log

    def give(self) -> None:
        self._warn_of_search()
        self._warn_of_pairs()

    def _warn_of_search(self) -> None:
        """The warnings that bear on all the pairs."""
        log = self._log
        trait = self._design.trait
        inflation = self._summary.inflation
        # Main effects raise the factor of genotype-full, and no hit is false if there is none. Where the structure is
        # allowed for, a high factor is that of real effects and their linkage.
        has_hit = self._options.test != "genotype-full" and self._is_hit.any()
        may_mislead = self._options.plain or (has_hit and not self._summary.allows_for_structure)
        if is_inflated(inflation.factor, inflation.n_sampled) and may_mislead:
            log.warn(
                f"{trait}: the inflation factor is {inflation.factor:.2f}, so many hits may be false. "
                f"{self._remedy_for_inflation()}"
            )
        if self._findings.is_shallow:
            log.warn(
                f"{trait}: some of the best pairs were far down the screen, which may have missed others. "
                "Raise --candidates."
            )
        is_two_valued = len(np.unique(self._design.values)) == 2
        if self._options.plain and self._statistic.takes == TraitKind.NUMBER and is_two_valued:
            log.warn(
                f"{trait} has only two values, so p from an F test is too small where a cell has few of either. "
                "--test logistic and boost are for cases and controls."
            )

    def _warn_of_pairs(self) -> None:
        """The warnings that bear on the rows of the table."""
        log = self._log
        trait = self._design.trait
        options = self._options
        pairs = self._pairs
        n_perfect = int((pairs["stat"] * pairs["df"] > _PERFECT * pairs["df_resid"]).sum())
        if n_perfect:
            log.warn(
                f"{trait} is fitted perfectly by {count(n_perfect, 'pair')}, so F and p say nothing more than that."
            )
        if self._summary.has_imputed_dosages and not self._summary.has_local_steps:
            rows = pairs if options.plain else pairs[self._is_hit]
            n_with_few_cells = int(lacks_rank(rows.filter(regex="^n_").to_numpy()).sum())
            if n_with_few_cells:
                log.warn(
                    f"{trait}: in {count(n_with_few_cells, 'row')}, too few cells are filled to show an interaction, "
                    "so that it rests on fractions or on missing calls. --round-dosages leaves such pairs out."
                )
        if options.max_p < 1 and len(pairs) == options.top:
            log.warn(f"{trait}: --top {options.top} was reached, so more pairs may pass --max-p. Raise --top.")
        n_with_small_cell = int((self._leads["min_cell"] < _FEW_IN_CELL).sum())
        if options.plain and self._statistic.has_p and n_with_small_cell:
            log.warn(
                f"{trait}: a cell has fewer than {_FEW_IN_CELL} samples in {n_with_small_cell} of the "
                f"{len(self._leads)} leading pairs, so a few outliers could explain them. "
                "Without --plain, p allows for that."
            )

    def _remedy_for_inflation(self) -> str:
        """The terms that this test can take, and that the run does not have yet."""
        options = self._options
        terms = []
        if not options.factors:
            terms.append("families with --factors")
        if not has_mixed_model(options.test, options.plain):
            terms.append("relatedness with principal components")
        elif not self._summary.model.allows_for_relatedness:
            against = " and ".join(options.against_kinship)
            terms.append(f"relatedness by leaving out {against}" if against else "relatedness with --kinship PATH")
        if not (self._summary.model.conditioned or self._summary.loci_enter):
            terms.append("the main loci with --condition")
        text = f"Fit {', or '.join(terms)}." if terms else "Look for a missing covariate, or transform the trait."

        if self._statistic.adjusts != Adjusts.TEST:
            tests = "logistic or boost" if self._design.classes else "linear"
            return f"{text} That takes --test {tests}."
        if options.test == "genotype-full":
            return f"{text} Main effects raise it too, in this test."
        return text
