"""A trait's best pairs as tables, with what it takes to judge them."""

from typing import Any

import numpy as np
import pandas as pd

from ...backends.tiles import Screen
from ...engine.pairs.statistic import Adjusts, Statistic
from ...formats.maps import MarkerMap
from ...methods.pairs.contingency import Mdr
from ...methods.pairs.leaders import Found
from ...methods.pairs.loci import RETESTED_LOCI, group, retest
from ...methods.pairs.search import Scans
from ...models.design import Design
from ...options import EpistasisOptions
from ...stats.pair_fits import cell_sums, cells_of
from ...stats.tables import cell_ld
from ...store import Store
from ...study.pairs import calls_of_codes
from ..labels import marker_columns
from .layout import (
    CELLS,
    FOLDS,
    LOCI,
    MARKERS,
    NAMES,
    P_COLUMNS,
    PAIRS,
    PERMUTATIONS,
    SEPARATED,
    STEPS,
    columns_of,
    frame_of,
)


class Tables:
    """One trait's. Names are fetched only for the markers in them."""

    def __init__(
        self,
        design: Design,
        scans: Scans,
        store: Store,
        marker_map: MarkerMap | None,
        places: np.ndarray,
        options: EpistasisOptions,
    ) -> None:
        self._design, self._scans, self._test, self._setting = design, scans, scans.statistic, scans.statistic.setting
        self._store, self._map, self._places, self._options = store, marker_map, places, options

    def all(self) -> dict[str, pd.DataFrame]:
        scans, kinds = self._scans, columns_of(type(self._test))
        best, steps, null = scans.best.found, scans.steps, scans.null_scores
        pairs = self._pairs(best, self._test) | {"p_adjusted": scans.adjusted(best.pairs.score)}
        tables = {PAIRS: pairs, LOCI: self._loci(best, pairs)}
        if steps:
            each = [self._pairs(step.found, step.statistic) for step in steps]
            rss = np.array([step.rss for step in steps])
            tables[STEPS] = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
            tables[STEPS] |= {"step": 1 + np.arange(len(steps)), "rss": rss, "r2": 1 - rss / self._test.model.tss}
        tables[PERMUTATIONS] = {"permutation": 1 + np.arange(len(null)), "stat": null, **self._p(null)}
        if scans.folds and isinstance(self._test, Mdr):
            tables[FOLDS] = self._folds(self._test, pairs)
        if len((separated := scans.best.separated).fits.df):
            scores = self._test.details(*separated.pairs[:2])["neg_log10_p_lrt"]
            leading = separated.pairs._replace(score=scores).ranking()[: self._options.top]
            tables[SEPARATED] = self._pairs(separated.take(leading), self._test)
        for own in tables.values():
            own["trait"] = [self._design.trait] * len(next(iter(own.values())))
        return {name: frame_of(kinds[name], tables.get(name, {})) for name in NAMES}

    def _p(self, scores: np.ndarray) -> dict[str, np.ndarray]:
        known = scores if self._test.has_p else np.full(len(scores), np.nan)
        return {"p": 10.0**-known, "neg_log10_p": known}

    def _both(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        both = self._markers(np.stack([first, second]))
        return {f"{name}{side + 1}": own[side] for name, own in both.items() for side in (0, 1)}

    def _folds(self, test: Mdr, pairs: dict[str, Any]) -> dict[str, Any]:
        """Also gives each row of `pairs` the number of folds that it won."""
        folds = np.flatnonzero([len(own.fits.df) for own in self._scans.folds])
        (first, second, _), (a, b, _) = Found.joined(self._scans.folds).pairs, self._scans.best.found.pairs
        pairs["cv_consistency"] = sum(((a == i) & (b == j) for i, j in zip(first, second, strict=True)), 0 * a)
        training, testing = (own[np.arange(len(folds)), folds] for own in test.by_fold(first, second))
        return self._both(first, second) | {"fold": 1 + folds, "train_accuracy": training, "test_accuracy": testing}

    def _markers(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        table = marker_columns(self._store, self._map, indices.ravel()).drop(columns="other_allele").astype(object)
        return {name: own.to_numpy(na_value=None).reshape(indices.shape) for name, own in table.items()}

    def _pairs(self, found: Found, test: Statistic) -> dict[str, Any]:
        (first, second, score), fits = found.pairs, found.fits
        columns, (counts, sums, ld) = self._both(first, second), self._cells(first, second)
        a, b = self._places[first], self._places[second]
        is_placed = (a >= 0) & (b >= 0) & (columns["chrom1"] == columns["chrom2"])
        return columns | {
            "n": np.full(len(score), test.model.n) if test.imputes else counts.sum(axis=1),
            **{"stat": fits.stat, **self._p(score), "beta": fits.beta, "se": fits.se, "ld_r2": ld},
            "df": np.where(test.has_p, fits.df, np.nan),
            "df_resid": np.where(fits.df_resid, fits.df_resid, np.nan),
            "distance": np.where(is_placed, np.abs(a - b), np.nan),
            "min_cell": np.where(counts > 0, counts, counts.max(axis=1, keepdims=True, initial=0)).min(axis=1),
            **{f"n_{cell}": own for cell, own in zip(CELLS, counts.T, strict=True)},
            **{
                f"mean_{cell}": own
                for cell, own in zip(CELLS, (sums / np.where(counts, counts, np.nan)).T, strict=True)
            },
            **test.details(first, second),
        }

    def _cells(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's nine counts, nine sums of the trait, and r² over the samples as its screen takes them."""
        setting, coding = self._setting, self._setting.source.coding
        is_imputed = self._test.recipe.screen == Screen.LINEAR and (setting.has_missing or coding.bits > 2)
        if setting.is_status and not is_imputed:
            cases, controls = setting.by_status(first, second, setting.values).swapaxes(0, 1)
            return (cases + controls).reshape(-1, 9), cases.reshape(-1, 9), cell_ld(cases + controls)

        def from_codes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            calls = (a, b) if coding.bits == 2 else map(calls_of_codes(coding).take, (a, b))
            counts, sums = cell_sums(cells_of(*calls), None, setting.values)
            ld = cell_ld(counts)
            if is_imputed:
                x, y = (values - values.mean(axis=1, keepdims=True) for values in map(coding.impute, (a, b)))
                ld = np.vecdot(x, y) ** 2 / (np.vecdot(x, x) * np.vecdot(y, y))
            return np.column_stack([counts.reshape(-1, 9), sums.reshape(-1, 9), ld])

        found = np.vstack([np.empty((0, 19)), *setting.over_pairs(from_codes, first, second)])
        return found[:, :9].astype(int), found[:, 9:18], found[:, 18]

    def _loci(self, found: Found, pairs: dict[str, Any]) -> dict[str, Any]:
        """Also gives each row of `pairs` its locus."""
        ends, window, places = np.stack(found.pairs[:2]), self._options.window, self._places
        chroms = dict(zip(ends.ravel().tolist(), [*pairs["chrom1"], *pairs["chrom2"]], strict=True))
        loci = group(found.pairs, {index: name or "" for index, name in chroms.items()}, places, window, self._setting)
        pairs["locus"] = np.full(ends.shape[1], np.nan)
        for number, locus in enumerate(loci, 1):
            pairs["locus"][locus.rows] = number
        leads = np.array([locus.rows[0] for locus in loci], int)
        columns = {name: pairs[name][leads] for name in (*MARKERS, "stat", *P_COLUMNS, "p_adjusted")}
        columns |= {"locus": 1 + np.arange(len(loci)), "n_pairs": [len(locus.rows) for locus in loci]}
        positions = dict(zip(ends.ravel().tolist(), [*pairs["pos1"], *pairs["pos2"]], strict=True))
        for side in (1, 2):
            known = [[at for index in locus[side].tolist() if (at := positions[index])] for locus in loci]
            columns[f"start{side}"] = [min(own, default=None) for own in known]
            columns[f"end{side}"] = [max(own, default=None) for own in known]

        test, model = type(self._test), self._test.model
        retested = leads[: RETESTED_LOCI if test.adjusts == Adjusts.TEST else 0]
        retests = [retest(test, self._setting, model, ends[:, lead], places, window) for lead in retested]
        given = [index for own in retests for index in own.given if index is not None]
        names = dict(zip(given, self._markers(np.array(given, int))["marker"], strict=True))
        for side in (0, 1):
            columns[f"given_marker{side + 1}"] = [names.get(own.given[side]) for own in retests]  # type: ignore[arg-type]
            columns[f"given_index{side + 1}"] = [None if (at := own.given[side]) is None else at + 1 for own in retests]
        scores = np.array([own.neg_log10_p for own in retests])
        return columns | {
            "stat_given": [own.stat for own in retests],
            "p_given": 10.0**-scores,
            "neg_log10_p_given": scores,
        }
