"""REML from the eigenvalues of K, for all the training samples or for all but some.

Let A = [X y]. Holding out the samples H needs no new eigenvectors, since with B = (V⁻¹A)[H] and C = V⁻¹[H, H] the
other samples have

    A'V⁻¹A - B'C⁻¹B    for their products,    and    ln |V| + ln |C|    for their ln |V|.

What they predict for H is A[H] - C⁻¹B. `stats/reml.py` gives the deviance.
"""

from typing import NamedTuple

import numpy as np

from ... import stopping
from ...stats.algebra import copy_of, times
from ...stats.reml import LEAST_FALL, MOST_HERITABILITY, Ratios, ratio_of
from ...stats.spectrum import Spectrum

_FIRST_STEP = 0.02


def deviance(products: np.ndarray, log_volume: float, n: int) -> float:
    """Of n samples, whose A'V⁻¹A and ln |V| are given."""
    logs = 2 * np.log(np.linalg.cholesky(products).diagonal())
    return float(log_volume + logs[:-1].sum() + (n - len(products) + 1) * logs[-1])


def best_ratio(rows: np.ndarray, band: np.ndarray, coordinates: np.ndarray, mean_diagonal: float) -> float:
    """For all the training samples, from the rows A' and what `Algebra.banded` gives for K and those."""
    from scipy import linalg  # which is slow to import

    outside = rows @ rows.T - coordinates @ coordinates.T  # the part along any eigenvectors that were dropped
    largest = np.linalg.norm(band) * 2**0.5  # no eigenvalue exceeds it
    ratios = Ratios(largest, ratio_of(MOST_HERITABILITY, mean_diagonal))
    deviances = []
    for ratio in ratios.values:
        covariance = ratio * band
        covariance[0] += 1
        factor = linalg.cholesky_banded(covariance, lower=True, overwrite_ab=True, check_finite=False)
        products = outside + coordinates @ linalg.cho_solve_banded((factor, True), coordinates.T, check_finite=False)
        deviances.append(deviance(products, 2 * np.log(factor[0]).sum(), rows.shape[1]))
    return ratios.ratio_at(ratios.lowest(np.array(deviances)[:, None])).item()


class RotatedRows:
    """The rows A', of shape (p + 1, n), with their `coordinates` along the eigenvectors that have these `values`."""

    def __init__(self, rows: np.ndarray, values: np.ndarray, coordinates: np.ndarray) -> None:
        self.rows = rows
        self.values = values
        self.coordinates = coordinates
        self._plain = rows @ rows.T

    def shrinkage(self, ratio: float) -> np.ndarray:
        """V⁻¹ = I - U' diag(shrinkage) U."""
        return ratio * self.values / (1 + ratio * self.values)

    def products(self, ratio: float) -> tuple[np.ndarray, float]:
        """A'V⁻¹A and ln |V|."""
        shrunk = self.coordinates * self.shrinkage(ratio)
        return self._plain - shrunk @ self.coordinates.T, float(np.log1p(ratio * self.values).sum())


class WithoutSome(NamedTuple):
    products: np.ndarray
    log_volume: float
    errors: np.ndarray  # (C⁻¹B)', of shape (p + 1, held-out samples)


class HeldOut:
    """The likelihood without the samples at `places`."""

    def __init__(self, rotated: RotatedRows, spectrum: Spectrum, places: np.ndarray) -> None:
        self._rotated = rotated
        self._algebra = spectrum.algebra
        self._places = places
        self._vectors = self._algebra.at_samples(spectrum.vectors, self._algebra.to_backend(places.astype(np.int32)))

    def at(self, ratio: float) -> WithoutSome:
        stopping.check()
        algebra = self._algebra
        rotated = self._rotated
        shrinkage = rotated.shrinkage(ratio)
        shrunk_vectors = copy_of(algebra, self._vectors)
        algebra.blend(shrunk_vectors, -shrinkage, shrunk_vectors, 0.0)
        less_identity = algebra.matrix_product(shrunk_vectors, self._vectors, turns_left=True)  # C - I
        inverse, log_volume_of_some = algebra.inverse_with_identity(less_identity)
        solved = rotated.rows[:, self._places] + times(algebra, rotated.coordinates, shrunk_vectors)  # B'
        errors = times(algebra, solved, inverse)
        products, log_volume = rotated.products(ratio)
        return WithoutSome(products - errors @ solved.T, log_volume + log_volume_of_some, errors)

    def best_ratio(self, near: float, mean_diagonal: float) -> float:
        """Brent's search is over an angle, whose squared sine is the heritability's share of its range."""
        from scipy import optimize  # which is slow to import

        n_left = self._rotated.rows.shape[1] - len(self._places)

        def ratio_at(angle: float) -> float:
            return ratio_of(MOST_HERITABILITY * np.sin(angle) ** 2, mean_diagonal)

        def deviance_at(angle: float) -> float:
            products, log_volume, _ = self.at(ratio_at(angle))
            return deviance(products, log_volume, n_left)

        heritability = near * mean_diagonal / (1 + near * mean_diagonal)
        start = np.pi + np.arcsin(min(heritability / MOST_HERITABILITY, 1) ** 0.5)  # the tolerance is relative
        bracket = start, start + _FIRST_STEP
        found = optimize.minimize_scalar(deviance_at, bracket, method="brent", options={"xtol": 1e-7})
        return float(ratio_at(found.x)) if found.fun < deviance_at(0.0) - LEAST_FALL else 0.0
