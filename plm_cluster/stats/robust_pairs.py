"""The robust tests that check a pair's small F test. F takes the errors to be normal, and of one variance.

Let r be the trait's residual without the tested terms, and z the fit of those terms to it, scaled to a length of 1.
Then T = z·r, and F = T² / df / s², where s² is the variance of e = r - T z. There are three tests:

- Tail: the saddlepoint probability of so large a T, if the errors are drawn from the trait's own residuals.
- Variance: F with Σ z² s_i² in place of s², where s_i² is a product of multipliers for the sample's two genotypes, its
  levels and its covariates.
- Tamed: F for the residual with its long tails drawn in. The screen uses it, so that outliers cannot flood that.

With several df, the first two follow only the direction z, which errs on the safe side. A column has the shape
(pairs, n), and stays in a back end's memory. A "score" is -log10 p.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .algebra import Algebra, Array, copy_of
from .distributions import f_neg_log10_ps, on_df
from .least_squares import ALIASED, PERFECT, LinearFit
from .outlier_axes import OutlierAxes
from .pair_fits import PairFits
from .saddlepoint import ResidualTail, calibrated, normal_scores
from .spread import cell_multipliers, sample_variances, tamed_ceilings

CellSums = Callable[[Sequence[Array]], np.ndarray]  # from some columns to their sums, as columns x pairs x 3 x 3


class Terms(NamedTuple):
    """The columns of a batch of pairs."""

    given: list[Array]
    tested: list[Array]


class RobustTests:
    """For a `residual` of the model `fit`, and its `tamed` form if it has long tails.

    Each of `classes` numbers the sets of samples, such as a factor's levels, that may differ in variance.
    """

    def __init__(
        self,
        fit: LinearFit,
        residual: np.ndarray,
        tamed: np.ndarray | None,
        classes: Sequence[np.ndarray],
        algebra: Algebra,
    ) -> None:
        leverages = fit.leverages()
        variances = sample_variances(residual, leverages, classes)
        traits = np.array([residual] if tamed is None else [residual, tamed])
        self._algebra = algebra
        self._basis = fit.basis.copy_to(algebra, room=0)
        self._df_resid = fit.df_resid
        self._axes = OutlierAxes(fit, residual, algebra)
        self._tail = ResidualTail(self._axes.residual, leverages, algebra)
        self._traits = algebra.to_backend(traits)
        self._trait_squares = np.vecdot(traits, traits)
        self._variances = algebra.to_backend(variances[None])
        self._precisions = algebra.to_backend(1 / variances[None])
        self._freedom = algebra.to_backend(1 - leverages[None])
        self._ones = algebra.to_backend(np.ones((1, fit.n)))

    def scores(self, terms: Terms, cell_sums: CellSums, fits: PairFits) -> np.ndarray:
        """The calibrated scores of a batch of pairs, whose F tests are `fits`. The terms are overwritten."""
        algebra = self._algebra
        vectors, is_fitted = self._orthonormal([*terms.given, *terms.tested])
        effects = np.array([algebra.to_host(algebra.products(vector, self._traits)) for vector in vectors])
        n_given = len(terms.given)  # and `effects` is terms x pairs x traits
        explained = (effects[n_given:] ** 2).sum(axis=0)
        rss = np.maximum(self._trait_squares - (effects**2).sum(axis=0), PERFECT * self._trait_squares)
        df_without = self._df_resid - is_fitted[:n_given].sum(axis=0)

        z = algebra.zeros(*vectors[0].shape)
        length = np.sqrt(np.maximum(explained[:, 0], 1e-300))
        for vector, effect in zip(vectors[n_given:], effects[n_given:, :, 0], strict=True):
            algebra.blend(z, 1.0, vector, effect / length)
        deviates = np.sqrt(explained[:, 0] / (rss[:, 0] + explained[:, 0]) * df_without)
        scores = self._by_tail(z, deviates, fits)

        ratios = self._variance_ratios(z, vectors, effects[..., 0], cell_sums)
        by_variance = f_neg_log10_ps(fits.stat / ratios, fits.df, fits.df_resid)
        scores = np.minimum(scores, calibrated(fits.score, fits.score, by_variance))

        if len(self._trait_squares) > 1:
            df_resid = np.maximum(df_without - is_fitted[n_given:].sum(axis=0), 1)
            f = explained[:, 1] / fits.df / rss[:, 1] * df_resid
            scores = np.minimum(scores, tamed_ceilings(f_neg_log10_ps(f, fits.df, df_resid)))
        return scores

    def _orthonormal(self, columns: list[Array]) -> tuple[list[Array], np.ndarray]:
        """What the model and the earlier columns leave of each, with a length of 1; or 0, if it is not fitted."""
        algebra = self._algebra
        vectors: list[Array] = []
        is_fitted = []
        for column in columns:
            split = self._basis.split(column)
            rest = split.rest
            for vector in vectors:
                algebra.blend(rest, 1.0, vector, -algebra.to_host(algebra.paired_products(rest, vector)))
            squares = self._basis.squares(rest)
            is_left = (squares > ALIASED * split.rest_ss) & (split.rest_ss > ALIASED * split.centred_ss)
            algebra.blend(rest, np.where(is_left, squares, np.inf) ** -0.5, rest, 0.0)
            vectors.append(rest)
            is_fitted.append(is_left)
        return vectors, np.array(is_fitted)

    def _by_tail(self, z: Array, deviates: np.ndarray, fits: PairFits) -> np.ndarray:
        """`deviates` are T over the standard deviation of r."""
        algebra = self._algebra
        z = self._axes.turned(z)
        largest = self._basis.squares(self._squared(z)) ** 0.25  # no value of z is larger
        checked = np.flatnonzero(~self._tail.is_near_normal(deviates, largest))
        scores = fits.score.copy()
        if len(checked):
            rows = algebra.take(z, algebra.to_backend(checked))
            df = fits.df[checked]
            normal = on_df(normal_scores(deviates[checked]), df)
            robust = on_df(self._tail.scores(rows, deviates[checked] * self._tail.sd), df)
            scores[checked] = calibrated(scores[checked], normal, robust)
        return scores

    def _variance_ratios(self, z: Array, vectors: list[Array], effects: np.ndarray, cell_sums: CellSums) -> np.ndarray:
        """Σ z² s_i² over s². A sample's e² has 1 - h degrees of freedom, for its leverage h with the pair fitted."""
        algebra = self._algebra
        to_every_pair = algebra.to_backend(np.zeros(len(z), np.int64))
        errors = algebra.take(self._traits, to_every_pair)
        freedom = algebra.take(self._freedom, to_every_pair)
        for vector, effect in zip(vectors, effects, strict=True):
            algebra.blend(errors, 1.0, vector, -effect)
            algebra.multiply(vector, vector)
            algebra.blend(freedom, 1.0, vector, -1.0)
        rss = self._basis.squares(errors)

        algebra.multiply(errors, errors)
        algebra.multiply(errors, self._precisions)
        shares = self._squared(z)
        algebra.multiply(shares, self._variances)
        columns = errors, freedom, shares
        weighted_rss, df_resid, all_shares = (
            algebra.to_host(algebra.products(column, self._ones)).ravel() for column in columns
        )
        cell_errors, cell_freedom, cell_shares = cell_sums(columns)

        is_perfect = (rss <= PERFECT * self._trait_squares[0]) | (df_resid < 0.5)
        variance = np.where(is_perfect, 1, weighted_rss / np.maximum(df_resid, 0.5))
        multipliers = cell_multipliers(cell_errors / variance[:, None, None], cell_freedom)
        excess = (cell_shares * (multipliers - 1)).sum(axis=(1, 2))
        ratios = (all_shares + excess) * weighted_rss / np.where(is_perfect, 1, rss)
        return np.where(is_perfect | (ratios <= 0), 1, ratios)

    def _squared(self, column: Array) -> Array:
        squared = copy_of(self._algebra, column)
        self._algebra.multiply(squared, column)
        return squared
