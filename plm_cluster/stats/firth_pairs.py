"""Firth's estimate of the product ab, for pairs in which it separates the cases from the controls."""

import numpy as np

from .algebra import Algebra
from .firth import LogisticBatch
from .irls import contrasts_of
from .least_squares import ALIASED, LinearFit
from .logistic import PRODUCT
from .pair_fits import NOT_CALLED

_TERMS = np.pad(PRODUCT[:, 1:].T, ((0, 0), (0, 1)))  # a, b and ab, in each cell and in a sample that is not called


class FirthProducts:
    """The covariates are the columns of `null_fit`. Any `offset` is held as it is."""

    def __init__(self, algebra: Algebra, status: np.ndarray, null_fit: LinearFit, offset: np.ndarray | None) -> None:
        self._algebra = algebra
        self._covariates = np.vstack([np.ones(null_fit.n), contrasts_of(null_fit)])
        self._batch = LogisticBatch(algebra, status, self._covariates, offset)

    def fit(self, cells: np.ndarray) -> np.ndarray:
        """2 x pairs: beta and se, from each sample's cell as pairs x samples. A main effect may be aliased."""
        algebra = self._algebra
        columns = _TERMS[:, cells]
        is_absent = cells == NOT_CALLED
        adds = np.array(
            [self._add_rank(main, ~absent) for main, absent in zip(columns[:2].swapaxes(0, 1), is_absent, strict=True)]
        )
        found = np.empty((2, len(cells)))
        for are_added in np.unique(adds, axis=0):
            pairs = np.flatnonzero((adds == are_added).all(axis=1))
            held = [algebra.to_backend(column[pairs]) for column in columns[[*are_added, True]]]
            absent = algebra.to_backend(is_absent[pairs].astype(float)) if is_absent[pairs].any() else None
            found[:, pairs] = self._batch.fit(held, is_penalised=True, absent=absent)[:2]
        return found

    def _add_rank(self, main: np.ndarray, is_called: np.ndarray) -> tuple[bool, bool]:
        """Whether a adds to the covariates in the samples that are called, and whether b then adds to those."""
        covariates = self._covariates * is_called
        with_covariates = covariates @ main.T
        whole = main @ main.T
        rest = whole - with_covariates.T @ np.linalg.lstsq(covariates @ covariates.T, with_covariates, 1e-12)[0]
        adds_a = rest[0, 0] > ALIASED * whole[0, 0]
        rest_of_b = rest[1, 1] - rest[0, 1] ** 2 / rest[0, 0] if adds_a else rest[1, 1]
        return adds_a, rest_of_b > ALIASED * whole[1, 1]
