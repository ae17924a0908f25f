"""Logistic fits, Firth's and the mixed model's, against their naive twins."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from plm_cluster.comm import Comm
from plm_cluster.models.held_kinship import HeldKinship
from plm_cluster.stats.algebra import NUMPY
from plm_cluster.stats.distributions import f_neg_log10_p, f_neg_log10_ps, least_f
from plm_cluster.stats.firth import LogisticBatch
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.logistic_fit import LogisticFit
from plm_cluster.stats.logistic_terms import LogisticTerms
from plm_cluster.stats.spectrum import Spectrum

from . import naive_logistic as naive
from .apart import Apart

N = 160


@pytest.fixture(scope="module")
def study():
    """Sibships, few cases, and markers of which the first is in two cases alone and the second in controls alone."""
    rng = np.random.default_rng(3)
    family = np.arange(N) // 8
    calls = rng.binomial(2, rng.beta(1, 1.5, (N // 8, 200))[family]).astype(float)
    centred = calls - calls.mean(axis=0)
    x = np.column_stack([np.ones(N), np.arange(N) % 2, rng.normal(size=N)])
    y = 1.0 * (rng.random(N) < special.expit(x @ [-2, 0.5, 0.7] + centred @ rng.normal(0, 0.2, 200)))
    markers = calls[:, :8].T.copy()
    markers[0] = y * (y.cumsum() <= 2)
    markers[1] *= 1 - y
    return SimpleNamespace(x=x, y=y, markers=markers, kinship=centred @ centred.T / 200)


def check_batch(study, algebra):
    x = study.x
    y = study.y
    markers = study.markers
    offset = np.linspace(-1, 1, N)
    batch = LogisticBatch(algebra, y, x.T.copy(), offset)
    columns = [algebra.to_backend(markers)]
    found = batch.fit(columns, is_penalised=True)
    expected = [naive.firth(np.column_stack([x, marker]), y, offset) for marker in markers]
    np.testing.assert_allclose([found.beta, found.se], np.array(expected)[:, :, -1].T, rtol=1e-8)

    found = batch.fit(columns, is_penalised=False)
    beta, se, deviance = zip(*(naive.glm(np.column_stack([x, marker]), y, offset) for marker in markers), strict=True)
    np.testing.assert_allclose(found.deviance, deviance, rtol=1e-10)
    np.testing.assert_allclose([found.beta[2:], found.se[2:]], [np.array(beta)[2:, -1], np.array(se)[2:, -1]], 1e-9)
    assert found.beta[:2].tolist() == [np.inf, -np.inf] and np.isnan(found.se[:2]).all()

    a = markers[2:5]
    b = markers[5:8]
    absent = np.random.default_rng(0).random(a.shape) < 0.1
    found = batch.fit([algebra.to_backend(column) for column in (a, b, a * b)], True, algebra.to_backend(1.0 * absent))
    for fit, is_used in enumerate(~absent):
        design = np.column_stack([x, a[fit], b[fit], a[fit] * b[fit]])
        beta, se = naive.firth(design[is_used], y[is_used], offset[is_used])
        assert (found.beta[fit], found.se[fit]) == pytest.approx((beta[-1], se[-1]), rel=1e-8)


@pytest.mark.sanitized
def test_a_batch_of_fits_is_the_naive_one(study, backend):
    check_batch(study, backend)


@pytest.mark.parametrize("most_products", [0, 1 << 25])
def test_a_batch_keeps_host_and_device_apart(study, monkeypatch, most_products):
    monkeypatch.setattr("plm_cluster.stats.firth.MOST_PRODUCTS", most_products)
    check_batch(study, Apart())


def fit_of(study, *markers, genetic=None):
    span = LinearFit(study.y, np.arange(N) % 2)
    span.extend(study.x[:, 2:].T)
    fit = LogisticFit(study.y, span, genetic)
    for marker in markers:
        fit.extend(study.markers[[marker]])
    return fit


def test_terms_have_glms_estimates_and_firths_where_those_are_infinite(study):
    design = np.column_stack([study.x, study.markers[[2, 1]].T])
    beta, se, deviance = naive.glm(design, study.y)
    beta[-1], se[-1] = np.array(naive.firth(design, study.y))[:, -1]
    fit = fit_of(study, 2, 2, 1)
    *terms, twin, separated = LogisticTerms(fit, is_calibrated=True).terms([1] * 6)
    assert fit.rss == pytest.approx(deviance, rel=1e-10)
    assert np.isnan(twin.beta[0]) and twin.df == 0 and terms[3].df == 0
    np.testing.assert_allclose([[term.beta[0], term.se[0]] for term in [*terms, separated]], np.c_[beta, se], 1e-7)
    for term, column in ((terms[1], 1), (terms[2], 2), (separated, 4)):
        assert term.f == pytest.approx(naive.glm(np.delete(design, column, axis=1), study.y)[2] - deviance, rel=1e-8)
    assert LogisticTerms(fit, is_calibrated=False).terms([1] * 6)[-1].beta[0] == -np.inf


def genetic_effect(study, algebra):
    spectrum = Spectrum.of(study.kinship.copy()).moved_to(algebra)
    relatedness = SimpleNamespace(backend=algebra, comm=Comm())
    return HeldKinship(relatedness, spectrum, np.arange(N), None, np.arange(N)).effect()


def check_mixed_fit(study, algebra):
    design = np.column_stack([study.x, study.markers[2]])
    expected = naive.Pql(design, study.y, study.kinship)
    genetic = genetic_effect(study, algebra)
    ratio, _ = genetic.by_reml(fit_of(study, 2).working)
    assert expected.ratio > 1 and ratio == pytest.approx(expected.ratio, rel=1e-7)

    fit = fit_of(study, 2, genetic=replace(genetic, ratio=ratio))
    np.testing.assert_allclose(fit.offset, expected.offset, atol=1e-7)
    np.testing.assert_allclose(fit.precision_times(study.markers), study.markers @ expected.p, atol=1e-7)
    terms = LogisticTerms(fit, is_calibrated=True).terms([1] * 4)
    np.testing.assert_allclose([[term.beta[0], term.se[0]] for term in terms], np.c_[expected.beta, expected.se], 1e-6)
    assert terms[3].f == pytest.approx(naive.Pql(study.x, study.y, study.kinship, ratio).deviance - expected.deviance)

    near = fit.covariance.approximation()
    markers = study.markers[3:]
    estimates = near.rest_share * np.vecdot(markers, markers * fit.weights - _explained(fit, markers))
    estimates -= (markers @ near.columns.T) ** 2 @ near.shrinks
    ratios = estimates / np.vecdot(markers, markers @ expected.p)
    assert (ratios > 0.9).all() and (ratios < min(near.most_overstated, 1.1)).all()

    rows = fit.covariance.kinship.whitened(algebra.to_backend(np.eye(N)))
    root = algebra.to_host(fit.covariance.inverse_root_times(rows))
    np.testing.assert_allclose(root @ root.T, expected.p, atol=1e-3)


def _explained(fit, markers):
    return fit.working.explained(markers * fit.weights) * fit.weights


def test_the_mixed_fit_is_the_naive_one(study, backend):
    check_mixed_fit(study, backend)


def test_the_mixed_fit_keeps_host_and_device_apart(study):
    check_mixed_fit(study, Apart())


def test_a_status_that_relatives_do_not_share_has_no_genetic_variance(study):
    unshared = SimpleNamespace(**vars(study) | {"y": 1.0 * (np.arange(N) % 8 < 2)})
    assert genetic_effect(study, NUMPY).by_reml(fit_of(unshared).working)[0] == 0


@pytest.mark.parametrize("df", [1, 3])
def test_f_with_endless_residual_df_is_chi_square(df):
    values = np.array([0.3, 5, 400])
    expected = -np.log10(stats.chi2.sf(values * df, df))
    np.testing.assert_allclose(f_neg_log10_ps(values, df, math.inf), expected, rtol=1e-10)
    assert f_neg_log10_p(1350 / df, df, math.inf) == pytest.approx(-math.log10(stats.chi2.sf(1350, df)), rel=1e-10)
    assert least_f(0.01, math.inf) == pytest.approx(stats.chi2.isf(0.01, 1), rel=1e-5)
