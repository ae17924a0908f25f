"""REML for a relationship matrix K that is known only by its products.

Let S take out a base of fixed effects, and P = S (I + ratio S K S)⁻¹ S. Let G hold the products under P of some further
fixed effects X and, last, of the trait. With df left by all the fixed effects, and but for a constant,

    deviance = ln |I + ratio S K S| + ln |G[X, X]| + df ln rss,    where rss = |G| / |G[X, X]|.

The first term is the mean of z' ln(I + ratio S K S) z over some probes z of random signs. With r probes, that adds
about 1 / r to the variance of the estimate. One run of Lanczos's method gives every term at every ratio.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .krylov import Lanczos, Resolvent
from .leading import TRACE, Products, random_signs
from .least_squares import LinearFit
from .reml import MOST_HERITABILITY, ColumnFits, Components, Ratios, components_of, ratio_of

_PROBE_VALUES = 1 << 19  # few samples leave the estimate less sure, and so get more probes
_LEAST_PROBES = 16
_MOST_PROBES = 256
# Shares of a row that its residual may keep. A probe's quadrature has the square of that as its error.
_ROUGH = 1e-2
_PROBE_TOLERANCE = 1e-5
_ROW_TOLERANCE = 3e-7
_FIRST_HERITABILITY = 0.2  # at which the runs first converge
_REACH = 3  # an estimate may be so many times the ratio at which the runs have converged
_AHEAD = 1.05  # they then go on to so many times the estimate

Gram = Callable[[np.ndarray], np.ndarray]  # G at each of some ratios


def n_probes(n_samples: int) -> int:
    return int(np.clip(_PROBE_VALUES // n_samples, _LEAST_PROBES, _MOST_PROBES))


class _Optimum(NamedTuple):
    ratio: float  # vg / ve
    gram: np.ndarray  # G there


class ProbedLikelihood:
    """Of the trait of a `base` fit, which has no covariance. All of it runs on the root, within `Products.led`."""

    def __init__(self, kinship: Products, base: LinearFit, mean_diagonal: float) -> None:
        self._kinship = kinship
        self._base = base
        self._mean_diagonal = mean_diagonal
        self._basis = base.basis.copy_to(kinship.algebra, room=0)
        self._probes = self._run(random_signs(TRACE, range(n_probes(kinship.n)), kinship.n))
        self._nodes = np.empty(0)  # of the quadratures of all the probes
        self._weights = np.empty(0)

    def components(self, fit: LinearFit) -> Components:
        """For the base, or for a copy of it that has gained some columns."""
        rows = np.vstack([fit.vectors[self._base.n_vectors :], fit.residual / np.sqrt(fit.rss)])
        width = self._kinship.width
        runs = [self._run(rows[start : start + width], rows) for start in range(0, len(rows), width)]
        (optimum,) = self._optima(runs, lambda resolvents: [partial(_gram_of_all, resolvents)], fit.df_resid)
        ve = fit.rss / np.linalg.inv(optimum.gram)[-1, -1] / fit.df_resid
        return components_of(optimum.ratio, float(ve), self._mean_diagonal)

    def with_each(self, columns: np.ndarray) -> ColumnFits:
        """Fit each of a batch of columns alone beside the base, with its own variances."""

        def grams(resolvents: Sequence[Resolvent]) -> list[Gram]:
            return [partial(_gram_of_pair, of_column, resolvents[-1]) for of_column in resolvents[:-1]]

        residual = self._base.residual[None]
        run = self._run(np.vstack([self._base.project(columns).rest, residual]), residual)
        matrices = np.array([optimum.gram for optimum in self._optima([run], grams, self._base.df_resid - 1)])
        s = matrices[:, 0, 0]
        c = matrices[:, 0, 1]
        return ColumnFits(s, c, rss=matrices[:, 1, 1] - c**2 / s)

    def information(self, ratio: float) -> float:
        """The expected second derivative of the deviance by ln ratio, at a ratio that has been estimated."""
        shares = ratio * self._nodes / (1 + ratio * self._nodes)
        return float(self._weights @ shares**2 - (self._weights @ shares) ** 2 / self._base.df_resid)

    def _run(self, rows: np.ndarray, targets: np.ndarray | None = None) -> Lanczos:
        algebra = self._kinship.algebra
        held_targets = None if targets is None else algebra.to_backend(targets)
        return Lanczos(
            self._kinship.times, algebra, algebra.to_backend(rows.copy()), self._basis.take_out, held_targets
        )

    def _optima(
        self, runs: Sequence[Lanczos], grams_of: Callable[[Sequence[Resolvent]], list[Gram]], df: int
    ) -> list[_Optimum]:
        """The steps that are needed rise with the ratio, so the runs go only as far as the estimates ask."""
        most_ratio = ratio_of(MOST_HERITABILITY, self._mean_diagonal)
        aim = ratio_of(_FIRST_HERITABILITY, self._mean_diagonal)
        for probe_tolerance, row_tolerance in ((_ROUGH, _ROUGH), (_PROBE_TOLERANCE, _ROW_TOLERANCE)):
            while True:
                self._converge_probes(aim, probe_tolerance)
                for run in runs:
                    run.converge(aim, row_tolerance)
                grams = grams_of([resolvent for run in runs for resolvent in run.resolvents()])
                estimates = self._best_ratios(grams, df, min(_REACH * aim, most_ratio))
                if estimates.max() <= aim:
                    break
                aim = _AHEAD * estimates.max()
        return [
            _Optimum(ratio, gram(np.array([ratio]))[0]) for ratio, gram in zip(estimates.tolist(), grams, strict=True)
        ]

    def _converge_probes(self, ratio: float, tolerance: float) -> None:
        if not self._probes.converge(ratio, tolerance):
            return
        resolvents = self._probes.resolvents()
        self._nodes = np.concatenate([resolvent.nodes for resolvent in resolvents])
        weights = np.concatenate([resolvent.weights[-1] for resolvent in resolvents])
        self._weights = weights * self._base.df_resid / weights.sum()  # which is the trace of S

    def _best_ratios(self, grams: Sequence[Gram], df: int, most_ratio: float) -> np.ndarray:
        largest = max(self._nodes.max(), self._mean_diagonal)  # the fixed effects may leave nothing of K
        ratios = Ratios(largest, most_ratio)
        log_volumes = np.log1p(np.outer(ratios.values, self._nodes)) @ self._weights
        matrices = np.array([gram(ratios.values) for gram in grams])
        of_effects = np.linalg.slogdet(matrices[..., :-1, :-1]).logabsdet
        log_rss = np.linalg.slogdet(matrices).logabsdet - of_effects
        deviances = log_volumes + of_effects + df * (log_rss - log_rss[:, :1])
        return ratios.ratio_at(ratios.lowest(deviances.T))


def _gram_of_all(resolvents: Sequence[Resolvent], ratios: np.ndarray) -> np.ndarray:
    """Each row has had all the rows as its targets. Its product with itself is the more exact in the last place."""
    products = np.stack([resolvent.at(ratios) for resolvent in resolvents], axis=1)
    matrices = (products[..., :-1] + products[..., :-1].mT) / 2
    rows = np.arange(len(resolvents))
    matrices[:, rows, rows] = products[..., -1]
    return matrices


def _gram_of_pair(of_column: Resolvent, of_trait: Resolvent, ratios: np.ndarray) -> np.ndarray:
    """The trait has been the only target."""
    with_trait, with_itself = of_column.at(ratios).T
    return np.array([[with_itself, with_trait], [with_trait, of_trait.at(ratios)[:, -1]]]).transpose(2, 0, 1)
