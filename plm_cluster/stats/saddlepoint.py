"""Saddlepoint tails of sums S = Σ z_i U_i of independent terms, and the rule by which they correct a nominal p.

With K(t) = Σ k_i(t z_i) the cumulant function of S, the saddlepoint t solves K'(t) = T. Then (Barndorff-Nielsen)

    w = sqrt(2 (t T - K(t))),    v = |t| sqrt(K''(t)),    P(S beyond T) = Φ(-w - ln(v / w) / w).

That is capped by Chernoff's bound exp(K(t) - t T), which becomes exact at the edge of the support, where the formula
fails. Rows z have the shape (tests, n) and stay in a back end's memory. A "score" is -log10 p.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .algebra import NUMPY, Algebra, Array
from .cumulants import CumulantTable, tabulated

CHECKED_P = 0.01  # a test with a smaller nominal p is checked
CHECKED_SCORE = -math.log10(CHECKED_P)
FACTOR = 1.5  # by which a robust p may exceed the normal-theory one before it replaces the nominal p
MOST_LEVERAGE = 0.99

# A strong locus skews the residual by itself. So a p that is far past any threshold may lose a share of its digits.
_FAR_SCORE = 15.0
_FAR_SHARE = 0.1

_SERIES_REACH = 4.0  # of a tilt times the largest draw; up to there, four cumulants give half of k or more
_ROOM_SHARE = 0.7
_CENTRAL = 0.1  # within so many standard deviations of 0 the formula loses its digits, and the normal tail is taken
_MOST_TILT = 1e4  # times the sum's standard deviation; a statistic that needs more is past the edge
_LONGEST_STEP = 2.0  # in ln |t|
_TOLERANCE = 1e-7  # of ln |t|
_AT_EDGE = 1e-10  # K' is taken to have reached T within this share of it, however flat it is
_MOST_STEPS = 100
_LEAST_MU = 1e-15


def normal_scores(deviates: np.ndarray) -> np.ndarray:
    """The two-sided -log10 p of standard normal deviates."""
    return np.abs(special.log_ndtr(-np.abs(deviates)) + math.log(2)) / math.log(10)


def calibrated(nominal: np.ndarray, normal: np.ndarray, *robust: np.ndarray) -> np.ndarray:
    """The nominal scores, except where a robust p exceeds the normal-theory p of the same statistic by `FACTOR`.

    There the largest of the nominal and the robust p is taken. All the arrays are scores, of one shape.
    """
    least_robust = np.min(robust, axis=0)
    is_valid = least_robust >= normal - _allowed_fall(normal)
    return np.where(is_valid, nominal, np.minimum(nominal, least_robust))


def _allowed_fall(scores: Any) -> Any:
    """Of one score, or of an array of them."""
    return math.log10(FACTOR) + _FAR_SHARE * (scores - _FAR_SCORE) * (scores > _FAR_SCORE)


def _room(squared_deviates: Any) -> Any:
    """The logarithm of the factor by which a first check lets a tail exceed the normal's."""
    return _ROOM_SHARE * math.log(10) * _allowed_fall(squared_deviates / (2 * math.log(10)))


class Shape(NamedTuple):
    """How far some standardised draws are from normal. A field may be an array, with an entry for each test."""

    skewness: Any  # |κ3|
    kurtosis: Any  # κ4, or 0 if that is negative
    extreme: Any  # the largest |draw|

    def is_near_normal(self, deviates: Any, largest: Any, cubes: Any, fourths: Any) -> Any:
        """Whether `calibrated` would keep the nominal p with room to spare. It takes plain numbers, or arrays.

        For a z of length 1, the `deviates` d are |T| / sd. The others bound max |z|, |Σ z³| and Σ z⁴. While every
        tilt d z is small, the tail exceeds the normal's by about the factor cosh(κ3 Σ z³ d³ / 6) exp(κ4 Σ z⁴ d⁴ / 24).
        """
        squares = deviates * deviates
        odd = self.skewness / 6 * cubes * squares * deviates
        room = _room(squares) - self.kurtosis / 24 * fourths * squares * squares
        is_within = (odd * odd / 2 <= room) | (odd <= room)  # ln cosh is under both
        return is_within & (deviates * largest * self.extreme <= _SERIES_REACH)


class Tail(ABC):
    """The distribution of the terms U_i, each of which has a mean of 0."""

    algebra: Algebra

    @abstractmethod
    def _cumulants(self, rows: Array, tests: Array, tilts: Array) -> Array:
        """K, K' and K'' of the rows `tests`, each at its tilt, with the shape (tests, 3). All is in the back end."""

    def scores(self, rows: Array, statistics: np.ndarray, sds: np.ndarray | None = None) -> np.ndarray:
        """-log10 P(|S| >= |statistic|) for each row. A statistic past the edge of the support counts as on it.

        The standard deviations of the sums are found here, unless they are known.
        """
        if not len(statistics):
            return np.empty(0)
        if sds is None:
            variances = self._on_host(rows, self._held(np.arange(len(statistics))), np.zeros(len(statistics)))[2]
            sds = np.sqrt(np.maximum(variances, 0))
        deviates = np.divide(statistics, sds, out=np.zeros(len(sds)), where=sds > 0)
        scores = normal_scores(deviates)
        tests = np.flatnonzero(np.abs(deviates) > _CENTRAL)
        if not len(tests):
            return scores
        twice = np.concatenate([tests, tests])
        both_sides = np.concatenate([statistics[tests], -statistics[tests]])
        log_ps, is_past_edge = self._one_sided(rows, twice, both_sides, sds[twice])
        own_side, other_side = log_ps.reshape(2, -1)
        other_side[is_past_edge[len(tests) :]] = -np.inf
        scores[tests] = np.maximum(-np.logaddexp(own_side, other_side), 0) / math.log(10)
        return scores

    def _held(self, tests: np.ndarray) -> Array:
        return self.algebra.to_backend(tests.astype(np.int32))

    def _on_host(self, rows: Array, held_tests: Array, tilts: np.ndarray) -> np.ndarray:
        """`_cumulants`, with the shape (3, tests)."""
        algebra = self.algebra
        return algebra.to_host(self._cumulants(rows, held_tests, algebra.to_backend(tilts))).T

    def _one_sided(
        self, rows: Array, tests: np.ndarray, targets: np.ndarray, sds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """ln P(S at or beyond its target), and whether the target is past the edge. If so, it is ln P(edge)."""
        tilts, (k, slope, curvature) = self._saddlepoints(rows, tests, targets, sds)
        is_past_edge = slope / targets < 1 - 1e-6
        log_bound = np.minimum(k - tilts * np.where(is_past_edge, slope, targets), -1e-300)
        w = np.sqrt(-2 * log_bound)
        v = np.abs(tilts) * np.sqrt(np.maximum(curvature, 1e-300))
        log_ps = np.minimum(special.log_ndtr(-w - np.log(v / w) / w), log_bound)
        return np.where(is_past_edge, log_bound, log_ps), is_past_edge

    def _saddlepoints(
        self, rows: Array, tests: np.ndarray, targets: np.ndarray, sds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tilts, and the cumulants there. Each is solved by itself, so none depends on the rest of its batch.

        Newton's method is applied to ln(K' / T) as a function of ln |t|, which is a line for a normal sum. A step that
        would leave the bracket of the root, or would not shrink it enough, halves the bracket instead.
        """
        most = np.log(_MOST_TILT / sds)
        here = np.minimum(np.log(np.abs(targets) / sds**2), most)  # ln |t|
        low = np.full(len(tests), -np.inf)
        high = -low
        tilts = np.empty(len(tests))
        cumulants = np.empty((3, len(tests)))
        unsolved = np.arange(len(tests))  # the targets, and the arrays of ln |t|, are of these alone
        held_tests = self._held(tests)
        for _ in range(_MOST_STEPS):
            tilts[unsolved] = tried = np.copysign(np.exp(here), targets)
            cumulants[:, unsolved] = _, slope, curvature = self._on_host(rows, held_tests, tried)

            miss = np.log(np.maximum(slope / targets, 1e-300))
            steepness = np.maximum(tried * curvature / slope, 1e-200)
            step = (-miss / steepness).clip(-_LONGEST_STEP, _LONGEST_STEP)
            low = np.where(miss < 0, here, low)
            high = np.where(miss >= 0, here, high)
            bracket = high - low
            step = np.where(np.abs(step) > 0.75 * bracket, np.copysign(bracket / 2, step), step)
            before, here = here, np.minimum(here + step, most)

            (left,) = ((np.abs(here - before) > _TOLERANCE) & (np.abs(miss) > _AT_EDGE)).nonzero()
            if not len(left):
                break
            if len(left) < len(unsolved):
                unsolved, targets, here, low, high, most = (
                    array[left] for array in (unsolved, targets, here, low, high, most)
                )
                held_tests = self._held(tests[unsolved])
        return tilts, cumulants


class ResidualTail(Tail):
    """Each U_i is drawn from a fit's centred r / (1 - h), times sqrt(1 - mean h), for the residual r and leverages h.

    Dividing by 1 - h gives back what the fit took of an outlier, and the root keeps the draws at the errors' scale.
    A sample that the fit has taken wholly, such as a level's only one, says nothing of the errors and is not drawn.
    """

    def __init__(self, residual: np.ndarray, leverages: np.ndarray | None = None, algebra: Algebra = NUMPY) -> None:
        draws = residual
        scale = 1.0
        if leverages is not None:
            if leverages.max() >= MOST_LEVERAGE:
                is_drawn = leverages <= max(MOST_LEVERAGE, leverages.min())
                draws = residual[is_drawn]
                leverages = np.minimum(leverages[is_drawn], MOST_LEVERAGE)
            draws = draws / (1 - leverages)
            scale = math.sqrt(1 - leverages.sum() / len(draws))
        draws = draws - draws.sum() / len(draws)
        spread = math.sqrt(draws @ draws / len(draws))
        self.algebra = algebra
        self.sd = scale * spread
        self._draws = draws * (1 / spread) if spread else np.array([-1.0, 1.0])

    def scores(self, rows: Array, statistics: np.ndarray, sds: np.ndarray | None = None) -> np.ndarray:
        unit = self.sd or np.inf
        return super().scores(rows, statistics / unit, None if sds is None else sds / unit)

    def is_near_normal(
        self,
        deviates: np.ndarray,
        largest: np.ndarray,
        cubes: np.ndarray | None = None,
        fourths: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Shape.is_near_normal`, where `cubes` and `fourths` need not be known.

        Chernoff's bound clears tests too. It exceeds the normal's by at most exp(d² e(d largest)). Here e(u)
        is the most that k(x) / x² - 1/2 reaches for |x| <= u.
        """
        deviates = np.abs(deviates)
        cubes = largest if cubes is None else np.abs(cubes)
        is_near = self.shape.is_near_normal(deviates, largest, cubes, largest**2 if fourths is None else fourths)
        if is_near.all():
            return is_near
        tilts, excess = self._excess
        return is_near | (deviates**2 * np.interp(deviates * largest, tilts, excess) <= _room(deviates**2))

    @cached_property
    def shape(self) -> Shape:
        draws = self._draws
        squares = draws * draws
        kurtosis = float(squares @ squares) / len(draws) - 3
        return Shape(abs(float(squares @ draws)) / len(draws), max(kurtosis, 0.0), math.sqrt(squares.max()))

    @cached_property
    def _table(self) -> CumulantTable:
        return tabulated(self._draws)

    @cached_property
    def _excess(self) -> tuple[np.ndarray, np.ndarray]:
        """Some tilts u from 0 on, and e(u)."""
        nodes, k = self._table.pieces[1:, :2].T
        middle = len(nodes) // 2
        tilts = nodes[middle:]
        larger_k = np.maximum(k[middle:], k[middle::-1])
        return tilts, np.maximum.accumulate(np.append(0, larger_k[1:] / tilts[1:] ** 2 - 0.5))

    @cached_property
    def _held_table(self) -> CumulantTable:
        return self._table._replace(pieces=self.algebra.to_backend(self._table.pieces))

    def _cumulants(self, rows: Array, tests: Array, tilts: Array) -> Array:
        return self.algebra.tabled_cumulants(rows, tests, tilts, *self._held_table)


class StatusTail(Tail):
    """U_i = y_i - mu_i, where y_i is 1 with the chance mu_i and otherwise 0.

    `mu` is on the host. It has the shape (n,), or (tests, n) if each row has its own.
    """

    def __init__(self, mu: np.ndarray, algebra: Algebra = NUMPY) -> None:
        self.algebra = algebra
        self._mu = algebra.to_backend(np.ascontiguousarray(np.atleast_2d(mu).clip(_LEAST_MU, 1 - _LEAST_MU)))

    def _cumulants(self, rows: Array, tests: Array, tilts: Array) -> Array:
        return self.algebra.status_cumulants(rows, tests, tilts, self._mu)
