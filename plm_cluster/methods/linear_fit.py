"""A linear or logistic model of named terms: its coefficients, its sequential ANOVA, and its value for every sample."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from ..errors import InputError, count
from ..models.design import Design
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import LinearFit
from ..stats.summary import TermFit, fit_terms, sequential_effects

if TYPE_CHECKING:
    from ..stats.logistic_fit import LogisticFit


class Anova(NamedTuple):
    """Each array has an entry for each term that adds to the fit. The intercept has none.

    For a logistic model, the sums of squares are deviances.
    """

    terms: np.ndarray  # their places among all the terms
    df: np.ndarray
    sum_sq: np.ndarray
    f: np.ndarray
    neg_log10_p: np.ndarray
    df_resid: int
    rss: float
    tail_scores: np.ndarray | None = None  # the calibrated -log10 p, if there are any

    @property
    def r2(self) -> float:
        return 1 - self.rss / np.append(self.sum_sq, self.rss).sum()


class FittedFormula(NamedTuple):
    terms: list[TermFit]  # each term's coefficients, and its test given all the others
    anova: Anova
    tss: float
    fitted: np.ndarray  # for every sample, analysed or not; NaN where one of its columns is not known


def least_squares_fit(design: Design, columns_of_terms: Sequence[np.ndarray]) -> LinearFit:
    """Fit y = X'β over the analysed samples.

    Each term's columns are coefficients x all the samples, and X stacks them. The first terms must be the design's.
    """
    fit = design.fit()
    for columns in columns_of_terms[len(design.terms) :]:
        fit.extend(columns[:, design.analysed])
    if fit.df_resid < 1:
        raise InputError(f"{design.trait} has {count(fit.n, 'sample')}, too few for these terms. Use fewer.")
    return fit


def with_terms(design: Design, columns_of_terms: Sequence[np.ndarray]) -> Design:
    """The design with the further terms' columns as its last covariates, so that a model's null fit holds them all.

    Its basis keeps the terms' order, which the sequential tests of a logistic fit rely on.
    """
    further = itertools.chain(*columns_of_terms[len(design.terms) :])
    columns = {f"\n{place}": column[design.analysed] for place, column in enumerate(further)}  # no name begins so
    return replace(design, covariates=design.covariates | columns, absorbs_first=True)


def described(fit: LinearFit, columns_of_terms: Sequence[np.ndarray]) -> FittedFormula:
    """The tests of a fit of these terms, and X'β for all the samples.

    A coefficient whose column the earlier ones explain is NaN, and counts as 0 in the fitted values.
    """
    terms = fit_terms(fit, [len(columns) for columns in columns_of_terms])
    beta = np.nan_to_num(np.concatenate([term.beta for term in terms]))
    return FittedFormula(terms, sequential_anova(fit, terms), fit.tss, beta @ np.vstack(columns_of_terms))


def described_status(fit: "LogisticFit", columns_of_terms: Sequence[np.ndarray], is_calibrated: bool) -> FittedFormula:
    """Likewise for a logistic fit, whose fitted values are the chances of being a case."""
    from ..stats.logistic_terms import LogisticTerms  # which most runs never need

    summary = LogisticTerms(fit, is_calibrated)
    terms = summary.terms([len(columns) for columns in columns_of_terms])
    ranks = np.cumsum([np.count_nonzero(~np.isnan(term.beta)) for term in terms])
    adding = 1 + np.flatnonzero(np.diff(ranks))
    tests = summary.sequential(ranks[adding].tolist())
    anova = Anova(
        adding,
        df=np.array([test.df for test in tests], int),
        sum_sq=np.array([test.ss for test in tests]),
        f=np.array([test.f for test in tests]),
        neg_log10_p=np.array([test.neg_log10_p for test in tests]),
        df_resid=fit.df_resid,
        rss=fit.rss,
        tail_scores=np.array([test.calibrated_score for test in tests]) if is_calibrated else None,
    )
    return FittedFormula(terms, anova, fit.tss, special.expit(summary.estimates @ np.vstack(columns_of_terms)))


def sequential_anova(fit: LinearFit, terms: Sequence[TermFit]) -> Anova:
    """Test each term after those before it, as R's `anova` does: F = (Σ e² / df) / (rss / df_resid).

    The model has one effect e for each fitted column, in order, and a term has the effects of its df columns. The
    intercept's effect goes with the next term, since a factor and the intercept may be fitted together.
    """
    n_fitted = np.array([np.count_nonzero(~np.isnan(term.beta)) for term in terms])
    adds_to_fit = n_fitted[1:] > 0
    df = n_fitted[1:][adds_to_fit]
    edges = np.append(0, 1 + df.cumsum())
    effects = sequential_effects(fit)
    sum_sq = np.array([np.sum(np.square(effects[start:stop])) for start, stop in itertools.pairwise(edges)])
    variance = max(fit.rss, fit.rss_floor) / fit.df_resid
    f = sum_sq / df / variance
    scores = f_neg_log10_ps(f, df, fit.df_resid)
    return Anova(1 + np.flatnonzero(adds_to_fit), df, sum_sq, f, scores, fit.df_resid, fit.rss)
