"""The covariance V of a mixed model with no matrix, with probes: random rows w whose covariance is V⁻¹.

The mean of (x'w)² over the probes estimates x'V⁻¹x for any x. So they serve for the markers and for V⁻¹'s diagonal.
"""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from .iterated_covariance import IteratedCovariance
from .leading import SQUARES, Leading, Products, random_signs

N_PROBES = 256
_TOLERANCE = 0.03
_MOST_DRIFT = 1.25  # the factor by which the probes' ratio may differ from the covariance's


class ProbedCovariance(IteratedCovariance):
    """`last_probes` has at most one set, by its ratio, and is shared by all the covariances of a kinship.

    Probes take long to make, so those of the `first_ratio` also serve the ratios near it, and likewise in steps on
    either side. The step depends on the two ratios alone, so a run that continues finds the same probes.
    """

    def __init__(
        self,
        kinship: Products,
        leading: Callable[[], Leading],
        ratio: float,
        last_probes: dict[float, np.ndarray],
        first_ratio: float,
    ) -> None:
        super().__init__(kinship, leading, ratio)
        self._last_probes = last_probes
        self._first_ratio = first_ratio
        self._probed_ratio = _nearest_step(ratio, first_ratio or 1.0)

    def at(self, ratio: float) -> Self:
        """For the same trait, once its variances are refitted."""
        return type(self)(self.kinship, self._leading, ratio, self._last_probes, self._first_ratio)

    @property
    def drift(self) -> float:
        """The factor by which V⁻¹ may differ from the probes' covariance, along any direction."""
        lower, higher = sorted((self._probed_ratio, self.ratio))
        return higher / lower if lower else 1.0

    def probes(self) -> np.ndarray:
        """With the shape (N_PROBES, n)."""
        if self._probed_ratio not in self._last_probes:
            self._last_probes.clear()  # first, since they are large
            self._last_probes[self._probed_ratio] = self._new_probes()
        return self._last_probes[self._probed_ratio]

    def precisions(self) -> np.ndarray:
        """The diagonal of V⁻¹, with a standard error of at most 9%. The probes sum to zero, and so lack 1 / n of it."""
        probes = self.probes()
        return np.einsum("pi,pi->i", probes, probes) / N_PROBES + 1 / self.kinship.n

    def _new_probes(self) -> np.ndarray:
        covariance = self.at(self._probed_ratio)
        n = self.kinship.n
        width = self.kinship.width
        probes = np.empty((N_PROBES, n))
        for start in range(0, N_PROBES, width):
            batch = slice(start, start + width)
            probes[batch] = covariance.as_weights(random_signs(SQUARES, range(N_PROBES)[batch], n), _TOLERANCE)
        return probes


def _nearest_step(ratio: float, origin: float) -> float:
    """The origin times a whole power of _MOST_DRIFT², or 0 for a ratio of 0."""
    if not ratio:
        return 0.0
    step = _MOST_DRIFT**2
    return origin * step ** round(math.log(ratio / origin, step))
