"""The regressions of listed pairs in a logistic mixed model. `stats/genetic_pairs.py` gives the method."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import special

from ... import stopping
from ...engine.pairs.setting import PairSetting
from ...engine.reader import spans
from ...stats import logistic
from ...stats.genetic_pairs import GeneticPairs
from ...stats.least_squares import LinearFit
from ...stats.logistic_fit import LogisticFit
from ...stats.tables import interaction_df
from .regression import LogisticFits

_BATCH_VALUES = 1 << 21  # in the columns that are multiplied by P together
_LEAST_BATCH = 16  # pairs, since each batch reads a whole matrix
_LEAST_IN_THREAD = 16  # pairs

# Terms x bins: the value of each term in the nine cells, and in a sample that lacks a call. Those have their own mean.
_NOT_CALLED = np.eye(10)[9:]
_PRODUCT = np.vstack([_NOT_CALLED, np.pad(logistic.PRODUCT[:, 1:].T, ((0, 0), (0, 1)))])
_CELLS = np.vstack([_NOT_CALLED, np.pad(logistic.CLASSES[:, 1:].T, ((0, 0), (0, 1))), np.eye(10)[[4, 5, 7, 8]]])
_N_CELL_TERMS = 4  # beyond both markers' classes

OfBatch = Callable[[GeneticPairs, int], tuple[np.ndarray, ...]]  # from a batch and the number of its columns


class GeneticFits(LogisticFits):
    """The `mixed` fit has the first columns of `null_fit`. Any others, such as earlier pairs, join a pair's own."""

    def __init__(self, setting: PairSetting, null_fit: LinearFit, mixed: LogisticFit) -> None:
        super().__init__(setting, null_fit, setting.values)
        self._mixed = mixed
        self._later = null_fit.vectors[mixed.span.n_vectors :] * null_fit.n**0.5
        self.offset = mixed.offset

    @cached_property
    def chances(self) -> np.ndarray:
        if not len(self._later):
            return self._mixed.chances
        alone = GeneticPairs(self._mixed, self._later[None], self._precise_later[None])
        return special.expit(alone.fit(len(self._later)).log_odds[0])

    def estimates(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        return self.products(first, second)[:2]

    def products(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """The genetic effect keeps every estimate finite, so the pair's table says whether it is separated."""

        def fit(batch: GeneticPairs, n_columns: int) -> tuple[np.ndarray, ...]:
            without = batch.fit(n_columns - 1)
            full = batch.fit(n_columns, without)
            return *batch.last_effect(full), np.maximum(without.objective - full.objective, 0)

        beta, se, ratio = self._in_batches(fit, 3, _PRODUCT, first, second)
        of_table = logistic.fit_product(self.cells(first, second)).beta
        is_aliased = np.isnan(beta) | np.isnan(of_table)
        beta[np.isinf(of_table)] = np.inf
        beta[is_aliased] = ratio[is_aliased] = np.nan
        return [beta, np.where(np.isfinite(beta), se, np.nan), ratio]

    def cell_ratios(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        def fit(batch: GeneticPairs, n_columns: int) -> tuple[np.ndarray, ...]:
            without = batch.fit(n_columns - _N_CELL_TERMS)
            return (np.maximum(without.objective - batch.fit(n_columns, without).objective, 0),)

        return [*self._in_batches(fit, 1, _CELLS, first, second), interaction_df(self.cells(first, second).tables)]

    def tail_scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        def test(batch: GeneticPairs, n_columns: int) -> tuple[np.ndarray, ...]:
            return (batch.tail_scores(batch.fit(n_columns - 1), self.dispersion),)

        return self._in_batches(test, 1, _PRODUCT, first, second)[0]

    @cached_property
    def _precise_later(self) -> np.ndarray:
        return self._mixed.precision_times(self._later) if len(self._later) else self._later

    def _in_batches(
        self, work: OfBatch, n_results: int, terms: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> list[np.ndarray]:
        """The arrays of `work`, for all the pairs."""
        terms = terms if self._setting.has_missing else terms[1:]
        n_columns = len(self._later) + len(terms)
        n = self._null_fit.n
        results = np.empty((n_results, len(first)))
        for start, stop in spans(0, len(first), max(_BATCH_VALUES // (n_columns * n), _LEAST_BATCH)):
            stopping.check()
            cells = self.cells_of_samples(first[start:stop], second[start:stop])
            of_pairs = np.ascontiguousarray(terms[:, cells].swapaxes(0, 1))
            precise = self._mixed.precision_times(of_pairs.reshape(-1, n)).reshape(of_pairs.shape)
            columns = _after(self._later, of_pairs), _after(self._precise_later, precise)
            fill = partial(self._fill, work, *columns, results[:, start:stop])
            self._setting.backend.spread(fill, stop - start, _LEAST_IN_THREAD)
        return list(results)

    def _fill(
        self, work: OfBatch, columns: np.ndarray, precise: np.ndarray, out: np.ndarray, start: int, stop: int
    ) -> None:
        out[:, start:stop] = work(GeneticPairs(self._mixed, columns[start:stop], precise[start:stop]), columns.shape[1])


def _after(shared: np.ndarray, of_pairs: np.ndarray) -> np.ndarray:
    """Pairs x columns x samples: some columns that all the pairs share, and then each pair's own."""
    return np.concatenate([np.broadcast_to(shared, (len(of_pairs), *shared.shape)), of_pairs], axis=1)
