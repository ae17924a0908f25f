"""GBLUP with the training samples' kinship as a matrix, which the root holds in its back end."""

from functools import cached_property, partial

import numpy as np

from ...comm import Comm
from ...engine.reader import spans
from ...errors import InputError
from ...stats.algebra import Algebra, times
from ...stats.reml import Components, components_of
from ...stats.spectrum import Covariance, Spectrum
from .gblup import Columns, Gls, Solution, Values
from .likelihood import HeldOut, RotatedRows, best_ratio
from .markers import KinshipBlocks

_BLOCK_VALUES = 1 << 24  # of K between the training samples and the others, at once
_LEAST_BLOCK = 2048  # samples


class FactoredSolver:
    """A `Solver`. Making one is collective. Eigenvectors are found only `for_folds`."""

    def __init__(
        self, kinship: KinshipBlocks, has_trait: np.ndarray, algebra: Algebra, comm: Comm, for_folds: bool
    ) -> None:
        self.has_trait = has_trait
        self.algebra = algebra
        self.comm = comm
        self._kinship = kinship
        self._training = np.flatnonzero(has_trait)
        self._for_folds = for_folds
        on_host = kinship.among(self._training)
        if comm.is_root:
            self.matrix = algebra.to_backend(on_host)
            self._diagonal = on_host.diagonal().copy()
            self._mean_diagonal = float(self._diagonal.mean() - on_host.mean())  # as it is once centred
            if self._mean_diagonal <= 1e-12 * self._diagonal.mean():
                raise InputError(f"The {len(on_host):,} samples that have the trait do not differ in their genotypes.")
        comm.barrier()

    def predict(self, columns: Columns, y: np.ndarray) -> tuple[Solution, Values]:
        """With k = ratio K[training, i], M = (X'V⁻¹X)⁻¹, and c the sample's row of `columns.of_loci`, its error has

            the variance    ratio K_ii - k'V⁻¹k + d'M d,    where    d = c - X'V⁻¹k.

        For a training sample, V⁻¹k is a column of I - V⁻¹, which leaves nothing to multiply.
        """
        fit = _WholeFit(self, columns.x[self._training], y) if self.comm.is_root else None
        contrasts = columns.of_loci
        values = Values(*np.zeros((3, len(self.has_trait))))
        if fit:
            _put(values, self._training, fit.of_training(self._diagonal, contrasts[self._training]))
        others = np.flatnonzero(~self.has_trait)
        for start, stop in spans(0, len(others), max(_BLOCK_VALUES // len(y), _LEAST_BLOCK)):
            some = others[start:stop]
            between, diagonal = self._kinship.between(self._training, some)
            if fit:
                _put(values, some, fit.of_others(between, diagonal, contrasts[some]))
        return self.comm.broadcast((fit.solution, values) if fit else None)

    def without(self, is_held_out: np.ndarray, columns: Columns, y: np.ndarray, near: float) -> Solution:
        return self.comm.on_root(partial(self._without, is_held_out, columns.x[self._training], y, near))

    def components(self, ratio: float, ve: float) -> Components:
        """On the root."""
        return components_of(ratio, ve, self._mean_diagonal)

    def best_ratio(self, rows: np.ndarray) -> float:
        """On the root."""
        if not self._for_folds:
            return best_ratio(rows, *self.algebra.banded(self.matrix, rows), self._mean_diagonal)
        rotated = self._rotated(rows)
        return best_ratio(rows, rotated.values[None], rotated.coordinates, self._mean_diagonal)

    def _rotated(self, rows: np.ndarray) -> RotatedRows:
        return RotatedRows(rows, self._spectrum.values, self.algebra.to_host(self._spectrum.coordinates(rows)))

    @cached_property
    def _spectrum(self) -> Spectrum:
        """K need not be centred here, since the intercept is among the columns of X."""
        return Spectrum.of_centred(self.matrix, self.algebra)

    def _without(self, is_held_out: np.ndarray, x: np.ndarray, y: np.ndarray, near: float) -> Solution:
        centre = y[~is_held_out].mean()
        rows = np.vstack([x.T, y - centre])
        rows[:, is_held_out] = 0  # nothing of those samples counts, even by its rounding
        held_out = HeldOut(self._rotated(rows), self._spectrum, np.flatnonzero(is_held_out))
        ratio = held_out.best_ratio(near, self._mean_diagonal)
        products, _, errors = held_out.at(ratio)
        gls = Gls.of(products)
        ve = gls.rss / (np.count_nonzero(~is_held_out) - len(gls.effects))
        residuals = gls.to_residual @ rows
        residuals[is_held_out] = -gls.to_residual @ errors  # their predictions, with which their weights are 0
        weights = Covariance(self._spectrum, ratio).power(residuals, -1) * ~is_held_out
        effects = gls.effects_with(centre)
        return Solution(self.components(ratio, ve), effects, ve * gls.inverse.diagonal(), weights, residuals - weights)


class _WholeFit:
    """The root's fit of all the training samples."""

    def __init__(self, solver: FactoredSolver, x: np.ndarray, y: np.ndarray) -> None:
        algebra = solver.algebra
        rows = np.vstack([x.T, y - y.mean()])
        self._x = x
        self._ratio = solver.best_ratio(rows)
        self._inverse = algebra.inverse(solver.matrix, self._ratio)
        self._solved = self._inverse.times(rows)
        self._gls = Gls.of(self._solved @ rows.T)
        ve = self._gls.rss / (len(y) - x.shape[1])
        weights = self._gls.to_residual @ self._solved
        self.solution = Solution(
            solver.components(self._ratio, ve),
            self._gls.effects_with(y.mean()),
            ve * self._gls.inverse.diagonal(),
            weights,
            u=self._ratio * times(algebra, weights[None], solver.matrix)[0],
        )

    def of_training(self, diagonal: np.ndarray, contrasts: np.ndarray) -> Values:
        given_effects = 1 - self._inverse.diagonal()
        of_effects = self._forms(contrasts - self._x + self._solved[:-1].T)
        return Values(self.solution.u, self._ratio * diagonal, given_effects + of_effects)

    def of_others(self, between: np.ndarray, diagonal: np.ndarray, contrasts: np.ndarray) -> Values:
        covariances = np.ascontiguousarray(self._ratio * between.T)  # samples x training samples
        explained = self._inverse.forms(covariances)
        of_effects = self._forms(contrasts - covariances @ self._solved[:-1].T)
        variances = self._ratio * diagonal
        return Values(covariances @ self.solution.weights, variances, variances - explained + of_effects)

    def _forms(self, rows: np.ndarray) -> np.ndarray:
        return np.vecdot(rows @ self._gls.inverse, rows)


def _put(values: Values, places: np.ndarray, of_some: Values) -> None:
    for whole, part in zip(values, of_some, strict=True):
        whole[places] = part
