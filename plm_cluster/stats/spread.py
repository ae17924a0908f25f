"""How a trait's residuals are spread: their variance in classes of samples, and their tails. There are n samples."""

import math
from collections.abc import Sequence

import numpy as np

from .saddlepoint import FACTOR
from .transforms import rank_normal

_PRIOR_DF = 5  # every class is taken to have so many more samples, of the common variance
_ROUNDS = 3
_BINS = 5  # of a covariate

# A residual has long tails if some value lies this many standard deviations outside the envelope of `tamed`.
_LONG_TAIL = 0.5
_ENVELOPE = 1.1
_MARGIN = 0.1
_TAMING_ROUNDS = 8
_TIE = 1e-10
_FAR_SCORE = 15.0
_FAR_SHARE = 0.25


def covariate_classes(covariate: np.ndarray) -> np.ndarray:
    """Each sample's fifth of the covariate's range of ranks. Equal values are in one class."""
    values, classes = np.unique(covariate, return_inverse=True)
    if len(values) <= _BINS:
        return classes
    return np.searchsorted(np.quantile(covariate, np.arange(1, _BINS) / _BINS), covariate)


def sample_variances(residual: np.ndarray, leverages: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
    """Each sample's variance over the common one s²: the product of a multiplier from each of `classes`.

    A class's multiplier is (Σ r² / (s² g) + 5) / (Σ (1 - h) + 5), where g is the product of the samples' other ones.
    """
    freedom = np.maximum(1 - leverages, 0)
    squares = residual**2 * freedom.sum() / max(residual @ residual, 1e-300)
    variances = np.ones(len(residual))
    multipliers = [np.ones(len(residual)) for _ in classes]
    for _ in range(_ROUNDS):
        for number, codes in enumerate(classes):
            others = variances / multipliers[number]
            of_classes = shrunk_variances(np.bincount(codes, squares / others), np.bincount(codes, freedom))
            multipliers[number] = of_classes[codes]
            variances = others * multipliers[number]
    return variances


def cell_multipliers(squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Likewise f(a) g(b) for each cell, from the cells' sums of r² / s² and of 1 - h. All are pairs x 3 x 3."""
    of_columns = np.ones((len(squares), 1, 3))
    for _ in range(_ROUNDS):
        of_rows = shrunk_variances((squares / of_columns).sum(axis=2), freedom.sum(axis=2))[:, :, None]
        of_columns = shrunk_variances((squares / of_rows).sum(axis=1), freedom.sum(axis=1))[:, None]
    return of_rows * of_columns


def shrunk_variances(squares: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Some classes' variances over the common one s², from their sums of r² / s² and of 1 - h."""
    return (squares + _PRIOR_DF) / (freedom + _PRIOR_DF)


def tamed(residual: np.ndarray) -> np.ndarray | None:
    """The residual with its long tails drawn in, or None if it has none.

    A value whose rank has the normal quantile q is kept within 1.1 |q| + 0.1 standard deviations of the mean. Those two
    are of the tamed values, so they are found in rounds. Most values do not change.
    """
    quantiles = _normal_quantiles(residual)
    upper = _ENVELOPE * np.maximum(quantiles, 0) + _MARGIN
    lower = _ENVELOPE * np.minimum(quantiles, 0) - _MARGIN
    excess = np.maximum(residual - upper * residual.std(), lower * residual.std() - residual)
    if excess.max() <= _LONG_TAIL * residual.std():
        return None
    values = residual
    for _ in range(_TAMING_ROUNDS):
        values = residual.clip(values.mean() + lower * values.std(), values.mean() + upper * values.std())
    return values


def _normal_quantiles(residual: np.ndarray) -> np.ndarray:
    """That of each value's rank. Values that only rounding tells apart share their mean rank."""
    order = np.argsort(residual)
    rising = residual[order]
    ties = np.empty(len(residual), np.intp)
    ties[order] = np.cumsum(np.diff(rising, prepend=rising[0]) > _TIE * residual.std())
    return rank_normal(ties)


def tamed_ceilings(scores: np.ndarray) -> np.ndarray:
    """The most that a pair may score, given the score of its tamed residual.

    A strong pair makes long tails by itself, so there is more room far past any threshold.
    """
    return scores + math.log10(FACTOR) + _FAR_SHARE * np.maximum(scores - _FAR_SCORE, 0)
