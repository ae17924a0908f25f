"""The logistic fits of pairs in a back end's memory equal those of the host."""

import itertools

import numpy as np
import pytest

from plm_cluster.stats import logistic
from plm_cluster.stats.held_pair_data import HeldCovariates
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.pair_data import CellCounts
from plm_cluster.stats.pair_fits import cells_of
from plm_cluster.stats.status_pairs import product_tail_scores

from .apart import Apart


def assert_same_fits(algebra):
    """Some pairs are separated or aliased, some calls are missing, and the covariates settle one family's status."""
    random = np.random.default_rng(0)
    n = 301
    codes = random.binomial(2, np.geomspace(0.03, 0.5, 8)[:, None], (8, n)).astype(np.uint8)
    family = np.arange(n) % 4
    age = random.normal(size=n)
    status = (random.logistic(size=n) < age + codes[5] * codes[6] - 1.5) * (family > 0) * 1.0
    fit = LinearFit(status, family)
    fit.extend(np.array([age, codes[7]]))
    codes[:4][random.random((4, n)) < 0.03] = 3
    first, second = np.array([*itertools.combinations(range(8), 2)]).T
    cells = cells_of(codes[first], codes[second])
    (covariates,) = logistic.fitted_covariates([fit], status)
    on_host = covariates.rows(cells)
    held = HeldCovariates(algebra, covariates, status).rows(cells)

    expected = logistic.fit_product(on_host)
    assert np.isinf(expected.beta).any() and np.isfinite(expected.beta).sum() > 15
    np.testing.assert_allclose(logistic.fit_product(held), expected, 1e-8)
    np.testing.assert_allclose(logistic.cells_ratio(held), logistic.cells_ratio(on_host), 1e-8, 1e-8)
    is_tested = ~np.isnan(expected.beta)
    found, wanted = (product_tail_scores(data.take(is_tested), 1.01) for data in (held, on_host))
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-8)


def test_in_a_memory_apart():
    assert_same_fits(Apart())


@pytest.mark.sanitized
def test_in_the_back_end(backend):
    assert_same_fits(backend)


def test_offsets_that_the_model_absorbs_leave_the_tail_as_it_is():
    cases = np.array([[30.0, 9, 2, 12, 8, 3, 1, 4, 5]]).T
    totals = np.array([[900.0, 300, 40, 280, 90, 12, 30, 11, 6]]).T
    offsets = logistic.ADDITIVE @ np.array([[-2.0], [0.5], [0.3]])
    plain, shifted = (product_tail_scores(CellCounts(cases, totals, given), 1) for given in (None, offsets))
    assert plain > 2
    np.testing.assert_allclose(shifted, plain, 1e-5)
