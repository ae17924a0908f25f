"""The prior variance V of one of SuSiE's effects: that with the largest mean of the markers' Bayes factors.

With an estimate's variance s² and its z, a marker's Bayes factor is sqrt(1 - k) exp(k z² / 2), where k = V / (V + s²).
The arrays have an entry for each marker.
"""

import itertools
import math

import numpy as np

_LEAST_PRIOR = 1e-4  # as a share of the variance of a marker's estimate
# These are in the log of a prior variance.
_NEAR = 0.3
_LAST_STEP = 1e-4  # of Newton's method, which leaves an error of about its square
_NARROWEST = 1e-8
_MOST_STEPS = 8


class BayesFactors:
    """For one prior variance. `weights` are in proportion to the factors."""

    def __init__(self, log_variance: float, z2: np.ndarray, s2: np.ndarray) -> None:
        self.prior_variance = math.exp(log_variance)
        totals = s2 + self.prior_variance
        self.shrinkage = self.prior_variance / totals  # k
        self._kept = s2 / totals  # 1 - k
        self._shrunk_z2 = self.shrinkage * z2
        self._top = float(self._shrunk_z2.max())
        self.weights = np.sqrt(self._kept) * np.exp((self._shrunk_z2 - self._top) * 0.5)

    def log_mean(self) -> float:
        return self._top / 2 + math.log(self.weights.mean())

    def is_rising(self) -> bool:
        return bool(self.weights @ self._slopes() > 0)

    def step_to_peak(self) -> float:
        """Newton's, in ln V. It is infinite, and uphill, if the log of the mean is not concave here.

        With g twice the slope of a marker's log factor, and E the mean by the `weights`, the step is

            -E g / (E g' + (E g² - (E g)²) / 2),    where g' = (1 - k) (g - k² z²).
        """
        slopes = self._slopes()
        total = self.weights.sum()
        slope = self.weights @ slopes / total
        own_curvature = self.weights @ (self._kept * (slopes - self.shrinkage * self._shrunk_z2)) / total
        curvature = own_curvature + (self.weights @ slopes**2 / total - slope**2) / 2
        return float(-slope / curvature) if curvature < 0 else math.copysign(math.inf, slope)

    def _slopes(self) -> np.ndarray:
        """g = k ((1 - k) z² - 1)."""
        return self._kept * self._shrunk_z2 - self.shrinkage


def best_factors(z2: np.ndarray, s2: np.ndarray, earlier: float) -> BayesFactors | None:
    """None if a V of 0 is best. The mean may have several peaks, which a coarse grid tells apart.

    A peak that has stayed near the `earlier` V is kept, which is quicker.
    """
    near = _peak_near(math.log(earlier), z2, s2) if earlier else None
    peaks = _all_peaks(z2, s2) if near is None else [near]
    best = max((BayesFactors(peak, z2, s2) for peak in peaks), key=BayesFactors.log_mean, default=None)
    return best if best and best.log_mean() > 0 else None


def _peak_near(start: float, z2: np.ndarray, s2: np.ndarray) -> float | None:
    place = start
    for _ in range(_MOST_STEPS):
        step = BayesFactors(place, z2, s2).step_to_peak()
        place += step
        if abs(place - start) > _NEAR:
            return None
        if abs(step) < _LAST_STEP:
            return place
    return None


def _all_peaks(z2: np.ndarray, s2: np.ndarray) -> list[float]:
    lowest = _LEAST_PRIOR * s2.min()
    highest = (z2 * s2).max()  # from there on, every marker's Bayes factor falls
    if highest <= lowest:
        return []
    grid = np.linspace(math.log(lowest), math.log(highest), 2 + int(math.log(highest / lowest))).tolist()
    rises = {place: BayesFactors(place, z2, s2).is_rising() for place in grid}
    return [
        _peak_between(low, high, z2, s2) for low, high in itertools.pairwise(grid) if rises[low] and not rises[high]
    ]


def _peak_between(low: float, high: float, z2: np.ndarray, s2: np.ndarray) -> float:
    """The mean rises at `low`, and does not at `high`. No step is longer than half the gap between them."""
    place = (low + high) / 2
    while high - low > _NARROWEST:
        step = BayesFactors(place, z2, s2).step_to_peak()
        if abs(step) < _LAST_STEP:
            return place + step
        if step > 0:
            low = place
        else:
            high = place
        place += math.copysign(min(abs(step), (high - low) / 2), step)
    return place
