"""A trait's best pairs as tables, with what it takes to judge them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...engine.pairs.statistic import Setting
from ...formats.maps import MarkerMap
from ...genotypes import NO_POSITION
from ...options import EpistasisOptions
from ...stats.model import Model
from ...stats.pair_fits import cell_ld
from ...store import Store
from ..design import Design
from .inputs import calls_of_codes
from .leaders import Found
from .loci import RETESTED_LOCI, group, retest
from .search import TESTS, Scans

PAIRS, LOCI, STEPS, PERMUTATIONS = "pairs.tsv", "loci.tsv", "pair_steps.tsv", "permutations.tsv"
_TEXT, _WHOLE, _REAL = "string", "Int64", "float64"
_CELLS = [f"{a}{b}" for a in range(3) for b in range(3)]


def _sides(**columns: str) -> dict[str, str]:
    return {f"{name}{side}": kind for side in (1, 2) for name, kind in columns.items()}


_MARKERS = _sides(marker=_TEXT, index="int64", chrom=_TEXT, pos=_WHOLE)
_P = {"p": _REAL, "neg_log10_p": _REAL}
_TEST = {"n": "int64", "stat": _REAL, "df": "int64", "df_resid": "int64", **_P, "beta": _REAL, "se": _REAL}
_PAIR = {**_MARKERS, **_TEST, **_sides(effect_allele=_TEXT), "ld_r2": _REAL, "distance": _WHOLE, "min_cell": "int64"}
_BY_CELL = {f"{name}_{cell}": kind for name, kind in (("n", "int64"), ("mean", _REAL)) for cell in _CELLS}
COLUMNS = {
    PAIRS: {"trait": _TEXT, **_PAIR, "p_adjusted": _REAL, "locus": _WHOLE, **_BY_CELL},
    LOCI: {
        **{"trait": _TEXT, "locus": "int64", "n_pairs": "int64", **_MARKERS, **_sides(start=_WHOLE, end=_WHOLE)},
        **{"stat": _REAL, **_P, "p_adjusted": _REAL, **_sides(given_marker=_TEXT, given_index=_WHOLE)},
        **{"stat_given": _REAL, "p_given": _REAL, "neg_log10_p_given": _REAL},
    },
    STEPS: {"trait": _TEXT, "step": "int64", **_PAIR, "rss": _REAL, "r2": _REAL, **_BY_CELL},
    PERMUTATIONS: {"trait": _TEXT, "permutation": "int64", **_P},
}


def stack(tables: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Each table for all the traits."""
    return {
        name: pd.concat([own[name] for own in tables], ignore_index=True) if tables else _frame(name, {})
        for name in COLUMNS
    }


class Tables:
    """One trait's. Names are fetched only for the markers in them."""

    def __init__(
        self,
        design: Design,
        setting: Setting,
        model: Model,
        store: Store,
        marker_map: MarkerMap | None,
        places: np.ndarray,
        options: EpistasisOptions,
    ) -> None:
        self._design, self._setting, self._model, self._options = design, setting, model, options
        self._store, self._map, self._places = store, marker_map, places

    def of(self, scans: Scans) -> dict[str, pd.DataFrame]:
        best, steps, null = scans.best.found, scans.steps, scans.null_scores
        pairs = self._pairs(best) | {"p_adjusted": scans.adjusted(best.pairs.score)}
        loci, rss = self._loci(best, pairs), np.array([step.rss for step in steps])
        by_step = self._pairs(Found.joined([step.found for step in steps]))
        by_step |= {"step": 1 + np.arange(len(steps)), "rss": rss, "r2": 1 - rss / self._model.tss}
        permuted = {"permutation": 1 + np.arange(len(null)), "p": 10.0**-null, "neg_log10_p": null}
        tables = {PAIRS: pairs, LOCI: loci, STEPS: by_step, PERMUTATIONS: permuted}
        return {
            name: _frame(name, own | {"trait": [self._design.trait] * len(own["p"])}) for name, own in tables.items()
        }

    def _markers(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        distinct, which = np.unique(indices, return_inverse=True)
        found = self._store.markers(distinct.tolist())
        if self._map:
            self._map.place(found)
        texts = {"marker": found.name, "chrom": found.chrom, "effect_allele": found.effect_allele}
        columns = {name: np.array([text or None for text in column], object) for name, column in texts.items()}
        columns |= {"index": distinct + 1, "pos": np.where(found.pos == NO_POSITION, None, found.pos)}  # type: ignore[call-overload]
        return {name: column[which] for name, column in columns.items()}

    def _pairs(self, found: Found) -> dict[str, Any]:
        (first, second, score), fits = found.pairs, found.fits
        both = self._markers(np.stack([first, second]))
        columns: dict[str, Any] = {f"{name}{side + 1}": own[side] for name, own in both.items() for side in (0, 1)}
        details = np.vstack([np.empty((0, 19)), *self._setting.over_pairs(self._details, first, second)])
        counts, a, b = details[:, :9].astype(int), self._places[first], self._places[second]
        is_placed = (a >= 0) & (b >= 0) & (columns["chrom1"] == columns["chrom2"])
        return columns | {
            "n": np.full(len(score), self._model.n) if self._options.test == "linear" else counts.sum(axis=1),
            **{"stat": fits.f, "df": fits.df, "df_resid": fits.df_resid, "p": 10.0**-score, "neg_log10_p": score},
            **{"beta": fits.beta, "se": fits.se, "ld_r2": details[:, 18]},
            "distance": np.where(is_placed, np.abs(a - b), np.nan),
            "min_cell": np.where(counts > 0, counts, counts.max(axis=1, keepdims=True, initial=0)).min(axis=1),
            **{f"n_{cell}": counts[:, place] for place, cell in enumerate(_CELLS)},
            **{f"mean_{cell}": details[:, 9 + place] for place, cell in enumerate(_CELLS)},
        }

    def _details(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Each pair's nine counts, nine means of the trait, and r² over the samples as its test takes them."""
        coding, n_pairs = self._setting.source.coding, len(a)
        x, y = (a, b) if coding.bits == 2 else map(calls_of_codes(coding).take, (a, b))
        keys = (4 * x + y + 16 * np.arange(n_pairs)[:, None]).ravel()
        counts, sums = (
            np.bincount(keys, weights, 16 * n_pairs).reshape(-1, 4, 4)[:, :3, :3].reshape(-1, 9)
            for weights in (None, np.tile(self._design.values, n_pairs))
        )
        if self._options.test == "linear" and (self._setting.has_missing or coding.bits > 2):
            x, y = (values - values.mean(axis=1, keepdims=True) for values in map(coding.impute, (a, b)))
            ld = np.vecdot(x, y) ** 2 / (np.vecdot(x, x) * np.vecdot(y, y))
        else:
            ld = cell_ld(counts.reshape(-1, 3, 3))
        return np.column_stack([counts, sums / np.where(counts, counts, np.nan), ld])

    def _loci(self, found: Found, pairs: dict[str, Any]) -> dict[str, Any]:
        """Also gives each row of `pairs` its locus."""
        ends, window, places = np.stack(found.pairs[:2]), self._options.window, self._places
        chroms = dict(zip(ends.ravel().tolist(), [*pairs["chrom1"], *pairs["chrom2"]], strict=True))
        loci = group(found.pairs, {index: name or "" for index, name in chroms.items()}, places, window, self._setting)
        pairs["locus"] = np.full(ends.shape[1], np.nan)
        for number, locus in enumerate(loci, 1):
            pairs["locus"][locus.rows] = number
        leads = np.array([locus.rows[0] for locus in loci], int)
        columns = {name: pairs[name][leads] for name in (*_MARKERS, "stat", *_P, "p_adjusted")}
        columns |= {"locus": 1 + np.arange(len(loci)), "n_pairs": [len(locus.rows) for locus in loci]}
        positions = dict(zip(ends.ravel().tolist(), [*pairs["pos1"], *pairs["pos2"]], strict=True))
        for side in (1, 2):
            known = [[at for index in locus[side].tolist() if (at := positions[index])] for locus in loci]
            columns[f"start{side}"] = [min(own, default=None) for own in known]
            columns[f"end{side}"] = [max(own, default=None) for own in known]

        test = TESTS[self._options.test]
        retests = [
            retest(test, self._setting, self._model, ends[:, lead], places, window) for lead in leads[:RETESTED_LOCI]
        ]
        given = [index for own in retests for index in own.given if index is not None]
        names = dict(zip(given, self._markers(np.array(given, int))["marker"], strict=True))
        for side in (0, 1):
            columns[f"given_marker{side + 1}"] = [names.get(own.given[side]) for own in retests]  # type: ignore[arg-type]
            columns[f"given_index{side + 1}"] = [None if (at := own.given[side]) is None else at + 1 for own in retests]
        scores = np.array([own.neg_log10_p for own in retests])
        return columns | {
            "stat_given": [own.f for own in retests],
            "p_given": 10.0**-scores,
            "neg_log10_p_given": scores,
        }


def _frame(table: str, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A column that is short ends in NA."""
    given = {name: pd.Series(pd.array(columns.get(name, []), kind)) for name, kind in COLUMNS[table].items()}
    return pd.DataFrame(given, index=pd.RangeIndex(len(given["trait"])))
