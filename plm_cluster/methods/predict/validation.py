"""Cross-validation: each fold is predicted by a model in which nothing was fitted to its trait."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...errors import InputError, count, quoted
from ...models.design import Factor
from ...stats.distributions import chi2_neg_log10_ps
from ...stats.reml import Components
from .epistatic import EpistaticModel, EpistaticTest
from .factored import FactoredSolver
from .gblup import Columns, FixedTerms, Solution, Solver, ordinary_fit

EPISTATIC_LEVEL = 0.05
LEAST_EPISTATIC_SHARE = 0.05  # of the variance; less cannot repay a fit of three variances in every fold
ALWAYS_EPISTATIC = 1000  # up to so many samples, K∘K is cross-validated even if its variance is not significant


class Predictions(NamedTuple):
    """Of each sample that has the trait, from the other folds."""

    whole: np.ndarray
    genetic: np.ndarray  # less the intercept, the factors and the covariates


class Validation(NamedTuple):
    folds: Factor
    variances: list[Components]  # of each fold's model
    n_loci: list[int]
    additive: Predictions
    test: EpistaticTest | None
    epistatic: Predictions | None


class PredictiveAccuracy(NamedTuple):
    n: int
    r: float
    slope: float  # of the observed on the predicted, which is 1 if those are spread as widely as they should be
    r_genetic: float  # of the genetic value with what the factors and covariates leave of the trait


def random_folds(n_samples: int, n_folds: int, seed: int) -> Factor:
    """Their sizes differ by at most 1."""
    codes = np.random.default_rng(seed).permutation(n_samples) % n_folds
    return Factor([str(number + 1) for number in range(n_folds)], codes)


def check_training(trait: str, x: np.ndarray, y: np.ndarray, fold: str | None = None) -> None:
    """Refuse training samples that leave nothing to estimate the variances from."""
    where = "" if fold is None else f"Without fold {quoted(fold)}, "
    if len(y) - x.shape[1] < 2:
        raise InputError(
            f"{where}{trait} has {count(len(y), 'sample')} for {count(x.shape[1], 'fixed effect')}, which is too few."
        )
    if np.ptp(y) == 0 or ordinary_fit(x, y).is_perfect:
        raise InputError(f"{where}{trait} does not vary beyond its fixed effects, so there is nothing to predict.")


def cross_validate(
    trait: str,
    solver: Solver,
    terms: FixedTerms,
    y: np.ndarray,
    folds: Factor,
    whole: Solution,
    loci_threshold: float | None,
    tries_epistatic: bool,
    done: Callable[[int], object],
) -> Validation:
    """Collective. The searches start from the `whole` solution, which does not change where they end.

    Loci that were selected on these samples would flatter the result. With `loci_threshold`, a fold's model therefore
    keeps just those that reach that p without the fold.
    """
    all_loci = np.arange(len(terms.loci))
    model = EpistaticModel(solver, y) if tries_epistatic and isinstance(solver, FactoredSolver) else None
    test = model.test(terms.columns(solver.has_trait, all_loci), whole.variances) if model else None
    may_add = test is not None and test.p < EPISTATIC_LEVEL and test.share >= LEAST_EPISTATIC_SHARE
    is_worth_it = may_add or (test is not None and len(y) <= ALWAYS_EPISTATIC)
    additive = Predictions(*np.zeros((2, len(y))))
    epistatic = Predictions(*np.zeros((2, len(y)))) if is_worth_it else None
    variances = []
    n_loci = []
    for code, name in enumerate(folds.levels):
        is_held_out = folds.codes == code
        is_training = solver.has_trait.copy()
        is_training[solver.has_trait] = ~is_held_out
        columns = terms.columns(is_training, all_loci)
        check_training(trait, columns.x[is_training], y[~is_held_out], name)
        solution = solver.without(is_held_out, columns, y, whole.ratio)
        if loci_threshold and len(passing := _passing_loci(columns, solution, loci_threshold)) < len(all_loci):
            columns = terms.columns(is_training, passing)
            solution = solver.without(is_held_out, columns, y, whole.ratio)
        of_fold = Columns(columns.x[solver.has_trait][is_held_out], columns.loci)
        _put(additive, is_held_out, of_fold, solution.effects, solution.u[is_held_out])
        if model and test and epistatic:
            _put(epistatic, is_held_out, of_fold, *model.without(is_held_out, columns, test))
        variances.append(solution.variances)
        n_loci.append(int(np.count_nonzero(columns.loci >= 0)))
        done(1)
    return Validation(folds, variances, n_loci, additive, test, epistatic)


def accuracy(y: np.ndarray, predictions: Predictions, is_counted: np.ndarray) -> PredictiveAccuracy:
    observed = y[is_counted]
    whole = predictions.whole[is_counted]
    genetic = predictions.genetic[is_counted]
    r = _correlation(whole, observed)
    slope = np.nan if np.isnan(r) else r * float(observed.std() / whole.std())
    return PredictiveAccuracy(len(observed), r, slope, _correlation(genetic, observed - (whole - genetic)))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """NaN for fewer than three samples, or if either is constant."""
    if len(first) < 3 or np.ptp(first) <= 1e-12 * np.ptp(second) or np.ptp(second) == 0:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def _passing_loci(columns: Columns, solution: Solution, threshold: float) -> np.ndarray:
    """By Wald's test of each, given the others."""
    is_locus = columns.loci >= 0
    scores = chi2_neg_log10_ps(solution.effects[is_locus] ** 2 / solution.effect_variances[is_locus], 1)
    return columns.loci[is_locus][scores >= -np.log10(threshold)]


def _put(
    predictions: Predictions, is_held_out: np.ndarray, columns: Columns, effects: np.ndarray, u: np.ndarray
) -> None:
    predictions.whole[is_held_out] = columns.x @ effects + u
    predictions.genetic[is_held_out] = columns.of_loci @ effects + u
