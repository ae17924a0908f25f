"""The variance components of y = Xb + g + e, where g has the covariance vg K and e has ve I, by REML.

Let V = I + ratio K, where the ratio is vg / ve. With ve profiled out, and but for a constant, -2 log likelihood is

    deviance = ln |V| + ln |X'V⁻¹X| + df_resid ln rss,

where rss is that of generalised least squares. With one more column x, whose s and c are as in `engine/gains.py`,

    deviance = ln |V| + ln |X'V⁻¹X| + ln s + (df_resid - 1) ln (rss - c² / s).

V⁻¹ only weights a row's coordinates along K's eigenvectors, so each ratio costs little once those are known. All these
terms are smooth in ln (1 + ratio λ), for the largest eigenvalue λ, and a few dozen ratios give them to about 13 digits
as Chebyshev series. Every marker of a batch is evaluated at the same ratios, and then finds its own minimum.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from .algebra import Array
from .least_squares import PERFECT, LinearFit
from .spectrum import Spectrum

MOST_HERITABILITY = 0.999
_SERIES_ERROR = 1e-14
_NEWTON_STEPS = 8
LEAST_FALL = 1e-7  # in the deviance. Where nothing tells vg from ve, vg must be 0, and rounding must not choose.


class Components(NamedTuple):
    """The genetic and the residual variance."""

    vg: float
    ve: float
    heritability: float  # vg d / (vg d + ve), where d is the mean of the centred matrix's diagonal


class ColumnFits(NamedTuple):
    """For each of some columns, the test of adding it alone to a model, at the variances that it then has."""

    s: np.ndarray
    c: np.ndarray
    rss: np.ndarray  # that it leaves


def ratio_of(heritability: float, mean_diagonal: float) -> float:
    return heritability / (1 - heritability) / mean_diagonal


def components_of(ratio: float, ve: float, mean_diagonal: float) -> Components:
    odds = ratio * mean_diagonal
    return Components(vg=ratio * ve, ve=ve, heritability=odds / (1 + odds))


class Ratios:
    """The ratios from 0 to `most_ratio` as the interval from -1 to 1, and its Chebyshev points."""

    def __init__(self, largest_eigenvalue: float, most_ratio: float) -> None:
        self._largest = largest_eigenvalue
        self._half_range = math.log1p(most_ratio * self._largest) / 2
        # V is singular only at negative ratios, which lie π from the real line on this scale. That sets how fast a
        # series converges.
        degree = math.ceil(-math.log(_SERIES_ERROR) / math.asinh(math.pi / self._half_range))
        self._points = chebyshev.chebpts2(degree + 1)
        self._series_of_values = np.linalg.inv(chebyshev.chebvander(self._points, degree))
        self.values = self.ratio_at(self._points)

    def ratio_at(self, places: np.ndarray) -> np.ndarray:
        return np.expm1((places + 1) * self._half_range) / self._largest

    def interpolated(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Each column of `values` (ratios x columns) at its own place."""
        return _sum_of(self._series_of_values @ values, places)

    def lowest(self, deviances: np.ndarray) -> np.ndarray:
        """The place of each column's minimum, by Newton's method between the neighbours of its lowest point."""
        deviances = deviances - deviances[0]
        series = self._series_of_values @ deviances
        slope_series = chebyshev.chebder(series)
        curvature_series = chebyshev.chebder(slope_series)
        best = deviances.argmin(axis=0)
        places, low, high = (self._points.take(best + shift, mode="clip") for shift in (0, -1, 1))
        for _ in range(_NEWTON_STEPS):
            curvatures = np.maximum(_sum_of(curvature_series, places), LEAST_FALL)
            places = np.clip(places - _sum_of(slope_series, places) / curvatures, low, high)
        return np.where(_sum_of(series, places) < -LEAST_FALL, places, -1.0)


def _sum_of(series: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each column's Chebyshev series (terms x columns) at its own place."""
    polynomials = np.cos(np.arange(len(series))[:, None] * np.arccos(places))
    return (series * polynomials).sum(axis=0)


class RestrictedLikelihood:
    """Of a fit by ordinary least squares that holds its fixed effects as vectors, and not as groups.

    Let the rows of Z, of shape (p + 1, samples), be the fit's p vectors and then its residual scaled to length 1. The
    Cholesky factor L L' = Z V⁻¹ Z' has |X'V⁻¹X| as the product of its first p squared diagonal entries, and its last
    is the generalised rss over the ordinary one. The intercept plays no part, since K is centred.
    """

    def __init__(self, fit: LinearFit, spectrum: Spectrum) -> None:
        self.fit = fit
        self._spectrum = spectrum
        self._ratios = Ratios(spectrum.values[-1], ratio_of(MOST_HERITABILITY, spectrum.mean_diagonal))
        rows = np.vstack([fit.vectors, fit.residual / np.sqrt(fit.rss)])
        self._coordinates = spectrum.algebra.to_host(spectrum.coordinates(rows))  # (p + 1, k)
        self._weights = 1 / (1 + self._ratios.values[:, None] * spectrum.values)  # (ratios, k)
        outside = np.eye(len(rows)) - self._coordinates @ self._coordinates.T  # the part in the null space of K
        products = (outside + self._coordinates * weights @ self._coordinates.T for weights in self._weights)
        self._factors = [np.linalg.cholesky(of_ratio) for of_ratio in products]
        log_diagonals = 2 * np.log([factor.diagonal() for factor in self._factors])
        self._log_volumes = log_diagonals[:, :-1].sum(axis=1) - np.log(self._weights).sum(axis=1)
        self._log_rss_shares = log_diagonals[:, -1]

    def components(self) -> Components:
        fit = self.fit
        deviances = self._log_volumes + fit.df_resid * self._log_rss_shares
        place = self._ratios.lowest(deviances[:, None])
        ratio = self._ratios.ratio_at(place).item()
        rss = fit.rss * math.exp(self._ratios.interpolated(self._log_rss_shares[:, None], place).item())
        return components_of(ratio, rss / fit.df_resid, self._spectrum.mean_diagonal)

    def with_each(self, rests: Array) -> ColumnFits:
        """Fit each of some columns alone, with its own variances.

        `rests` (columns x samples) are what the fit leaves of them, in the memory that has the eigenvectors.
        """
        fit = self.fit
        s, slopes = self._at_each_ratio(rests)
        rss_shares = np.exp(self._log_rss_shares)[:, None]
        log_s = np.log(s)
        log_rss_shares = np.log(np.maximum(rss_shares - slopes**2 * s, PERFECT * rss_shares))
        places = self._ratios.lowest(self._log_volumes[:, None] + log_s + (fit.df_resid - 1) * log_rss_shares)
        best_s = np.exp(self._ratios.interpolated(log_s, places))
        best_slopes = self._ratios.interpolated(slopes, places) * math.sqrt(fit.rss)
        best_rss = np.exp(self._ratios.interpolated(log_rss_shares, places)) * fit.rss
        return ColumnFits(best_s, best_slopes * best_s, best_rss)

    def _at_each_ratio(self, rests: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each column's s, and its slope c / s for the residual of length 1. Both are ratios x columns.

        With d = L⁻¹ Z V⁻¹ x, s is x'V⁻¹x less the squares of the first p entries of d, and c = d[p] L[p, p].
        """
        fit = self.fit
        spectrum = self._spectrum
        algebra = spectrum.algebra
        coordinates = spectrum.coordinates(rests, algebra)
        residual = algebra.to_backend(fit.residual[None] / math.sqrt(fit.rss))
        outside = -spectrum.weighted_sums(coordinates, self._coordinates)
        outside[:, -1] += algebra.to_host(algebra.products(rests, residual))[:, 0]
        explained = np.empty((len(self._factors), len(rests)))
        c = np.empty_like(explained)
        for row, (weights, factor) in enumerate(zip(self._weights, self._factors, strict=True)):
            products = outside + spectrum.weighted_sums(coordinates, self._coordinates * weights)
            d = np.linalg.solve(factor, products.T)
            explained[row] = (d[:-1] ** 2).sum(axis=0)
            c[row] = d[-1] * factor[-1, -1]

        outside_squares = algebra.to_host(algebra.paired_products(rests, rests))
        outside_squares -= algebra.to_host(algebra.paired_products(coordinates, coordinates))
        algebra.multiply(coordinates, coordinates)
        s = outside_squares + spectrum.weighted_sums(coordinates, self._weights).T - explained
        return s, c / s
