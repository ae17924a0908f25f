"""A trait's best pairs as tables, with what it takes to judge them."""

from typing import Any

import numpy as np
import pandas as pd

from ...engine.pairs.best import Pairs
from ...engine.pairs.statistic import Adjusts, Statistic
from ...formats.maps import MarkerMap
from ...genotypes import NO_POSITION
from ...methods.pairs.cells import summarise_cells
from ...methods.pairs.contingency import Mdr
from ...methods.pairs.echoes import scores_given_better
from ...methods.pairs.leaders import FittedPairs
from ...methods.pairs.loci import RETESTED_LOCI, Loci, group_into_loci
from ...methods.pairs.nearby import retest
from ...methods.pairs.search import PairFindings
from ...options import EpistasisOptions
from ...store import Store
from ..model import NOMINAL_COLUMNS
from .layout import (
    CELLS,
    FOLDS,
    LOCI,
    MARKER_COLUMNS,
    P_COLUMNS,
    PAIRS,
    PERMUTATIONS,
    SEPARATED,
    STEPS,
    columns_of,
    frame_from_columns,
)

TableColumns = dict[str, Any]  # an array or a list, by the column's name


class PairTables:
    """One trait's tables. `places` are those of `study.pairs.PairMarkers`. Only the markers in the tables are named."""

    def __init__(
        self,
        trait: str,
        findings: PairFindings,
        store: Store,
        marker_map: MarkerMap | None,
        places: np.ndarray,
        options: EpistasisOptions,
    ) -> None:
        self._trait = trait
        self._findings = findings
        self._statistic = findings.statistic
        self._best = findings.best.found.pairs
        self._store = store
        self._map = marker_map
        self._places = places
        self._options = options

    def frames(self) -> dict[str, pd.DataFrame]:
        findings = self._findings
        pairs = self._pair_columns(findings.best.found, self._statistic)
        pairs["p_adjusted"] = findings.adjusted_p(self._best.score)
        chromosomes, _ = pd.factorize(np.concatenate([pairs["chrom1"], pairs["chrom2"]]))
        setting = self._statistic.setting
        loci = group_into_loci(self._best, chromosomes.reshape(2, -1), self._places, self._options.window, setting)
        pairs["locus"] = np.full(len(self._best.score), np.nan)
        pairs["locus"][: len(loci.of_row)] = 1 + loci.of_row

        tables = {PAIRS: pairs, LOCI: self._locus_columns(loci, pairs), PERMUTATIONS: self._permutation_columns()}
        if findings.steps:
            tables[STEPS] = self._step_columns()
        if findings.folds and isinstance(self._statistic, Mdr):
            winners = Pairs.joined([fold.pairs for fold in findings.folds])
            pairs["cv_consistency"] = self._folds_won(winners)
            tables[FOLDS] = self._fold_columns(self._statistic, winners)
        if findings.best.separated.n_pairs:
            tables[SEPARATED] = self._separated_columns()

        for columns in tables.values():
            first_column = next(iter(columns.values()))
            columns["trait"] = [self._trait] * len(first_column)
        kinds = columns_of(type(self._statistic), self._options.plain)
        return {name: frame_from_columns(tables.get(name, {}), kinds[name]) for name in kinds}

    def _pair_columns(self, fitted: FittedPairs, statistic: Statistic) -> TableColumns:
        first, second, scores = fitted.pairs
        fits = fitted.fits
        columns = self._labels_of_both(first, second)
        counts, sums, ld = summarise_cells(self._statistic, first, second)

        columns["n"] = np.full(len(scores), statistic.null_fit.n) if statistic.imputes else counts.sum(axis=1)
        columns["stat"] = fits.stat
        columns["df"] = np.where(statistic.has_p, fits.df, np.nan)
        columns["df_resid"] = np.where(fits.df_resid, fits.df_resid, np.nan)
        columns |= self._p_columns(scores)
        columns |= self._p_columns(fits.score, "p_nominal")
        columns["beta"] = fits.beta
        columns["se"] = fits.se
        columns["ld_r2"] = ld

        place1 = self._places[first]
        place2 = self._places[second]
        has_distance = (place1 >= 0) & (place2 >= 0) & (columns["chrom1"] == columns["chrom2"])
        columns["distance"] = np.where(has_distance, np.abs(place1 - place2), np.nan)

        largest_cell = counts.max(axis=1, keepdims=True, initial=0)
        columns["min_cell"] = np.where(counts > 0, counts, largest_cell).min(axis=1)  # of the cells that are filled
        means = sums / np.where(counts, counts, np.nan)
        for number, cell in enumerate(CELLS):
            columns[f"n_{cell}"] = counts[:, number]
            columns[f"mean_{cell}"] = means[:, number]
        return columns | statistic.details(first, second)

    def _locus_columns(self, loci: Loci, pairs: TableColumns) -> TableColumns:
        leads = loci.leads
        of_lead = *MARKER_COLUMNS, "stat", *P_COLUMNS, *NOMINAL_COLUMNS, "p_adjusted"
        columns = {name: pairs[name][leads] for name in of_lead}
        columns["locus"] = 1 + np.arange(len(leads))
        columns["n_pairs"] = np.bincount(loci.of_row)

        positions = np.array([pairs["pos1"], pairs["pos2"]])[:, : len(loci.of_row)]
        positions[positions == 0] = np.nan  # PLINK writes 0 for a position that is not known
        by_locus = np.where(loci.is_crossed, positions[::-1], positions)
        for side, in_locus in enumerate(by_locus, 1):
            for end, extreme in {"start": np.fmin, "end": np.fmax}.items():
                columns[f"{end}{side}"] = np.full(len(leads), np.nan)
                extreme.at(columns[f"{end}{side}"], loci.of_row, in_locus)
        if self._statistic.adjusts == Adjusts.TEST:
            columns |= self._retest_columns(leads[:RETESTED_LOCI])
        if self._statistic.has_p and not self._options.plain:
            columns |= self._echo_columns(self._best.take(leads))
            # Dominance, or a third allele, explains such a pair as well. genotype-full does not claim an interaction.
            columns["one_locus"] = columns["passes"] & loci.is_one_locus & (self._options.test != "genotype-full")
            columns["passes"] = columns["passes"] & ~columns["one_locus"]
        return columns

    def _echo_columns(self, leads: Pairs) -> TableColumns:
        """Which pairs of loci pass the threshold, and still do so given the better ones."""
        passes = self._findings.passes
        is_passing = passes(leads.score)
        if self._statistic.adjusts != Adjusts.TEST:
            return {"passes": is_passing}
        scores = scores_given_better(self._statistic, leads.take(is_passing), passes)
        is_passing[is_passing] = passes(scores)
        return {"passes": is_passing, **self._p_columns(scores, "p_conditional")}

    def _retest_columns(self, rows: np.ndarray) -> TableColumns:
        """The tests of some of the best pairs beside the best single markers near them."""
        first, second, scores = self._best.take(rows)
        retests = retest(self._statistic, first, second, self._places, self._options.window)
        # The retest must not bring back a p that the local steps have rejected.
        scores_given = retests.neg_log10_p if self._options.plain else np.minimum(retests.neg_log10_p, scores)
        columns: TableColumns = {"stat_given": retests.stat, **self._p_columns(scores_given, "p_given")}
        all_given = [index for of_pair in retests.given for index in of_pair if index is not None]
        name_of = dict(zip(all_given, self._store.markers(all_given, with_cm=False).name, strict=True))
        for side in (1, 2):
            given = [of_pair[side - 1] for of_pair in retests.given]
            columns[f"given_marker{side}"] = [None if index is None else name_of[index] for index in given]
            columns[f"given_index{side}"] = [None if index is None else index + 1 for index in given]
        return columns

    def _step_columns(self) -> TableColumns:
        steps = self._findings.steps
        of_steps = [self._pair_columns(step.pair, step.statistic) for step in steps]
        columns = {name: np.concatenate([of_step[name] for of_step in of_steps]) for name in of_steps[0]}
        rss = np.array([step.rss for step in steps])
        return columns | {"step": 1 + np.arange(len(steps)), "rss": rss, "r2": 1 - rss / self._statistic.null_fit.tss}

    def _permutation_columns(self) -> TableColumns:
        scores = self._findings.null_scores
        return {"permutation": 1 + np.arange(len(scores)), "stat": scores, **self._p_columns(scores)}

    def _folds_won(self, winners: Pairs) -> np.ndarray:
        """For each of the best pairs, the number of training sets in which it was the best."""
        n_won = np.zeros_like(self._best.first)
        for first, second in zip(winners.first, winners.second, strict=True):
            n_won += (self._best.first == first) & (self._best.second == second)
        return n_won

    def _fold_columns(self, statistic: Mdr, winners: Pairs) -> TableColumns:
        """A row for each training set that has a best pair. `winners` are those pairs."""
        folds = np.flatnonzero([fold.n_pairs for fold in self._findings.folds])
        rows = np.arange(len(folds))
        in_training, in_test = statistic.by_fold(winners.first, winners.second)
        return self._labels_of_both(winners.first, winners.second) | {
            "fold": 1 + folds,
            "train_accuracy": in_training[rows, folds],
            "test_accuracy": in_test[rows, folds],
        }

    def _separated_columns(self) -> TableColumns:
        """Pairs with no finite estimate have no Wald test, so their likelihood ratios rank them."""
        separated = self._findings.best.separated
        scores = self._statistic.details(separated.pairs.first, separated.pairs.second)["neg_log10_p_lrt"]
        leading = separated.pairs._replace(score=scores).ranking()[: self._options.top]
        return self._pair_columns(separated.take(leading), self._statistic)

    def _p_columns(self, scores: np.ndarray, name: str = "p") -> TableColumns:
        if not self._statistic.has_p:
            scores = np.full(len(scores), np.nan)
        return {name: 10.0**-scores, f"neg_log10_{name}": scores}

    def _labels_of_both(self, first: np.ndarray, second: np.ndarray) -> TableColumns:
        labels = self._labels(np.stack([first, second]))
        return {f"{name}{side}": values[side - 1] for name, values in labels.items() for side in (1, 2)}

    def _labels(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The markers' names, places and effect alleles, as arrays with the shape of `indices`."""
        distinct, rows = np.unique(indices.astype(np.int64), return_inverse=True)
        markers = self._store.markers(distinct, with_cm=False)
        if self._map:
            self._map.place(markers)
        labels = {
            "marker": np.array(markers.name, object),
            "index": distinct + 1,
            "chrom": np.array([name or None for name in markers.chrom], object),
            "pos": np.where(markers.pos == NO_POSITION, np.nan, markers.pos),
            "effect_allele": np.array([allele or None for allele in markers.effect_allele], object),
        }
        return {name: values[rows] for name, values in labels.items()}
