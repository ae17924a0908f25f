"""Saddlepoint tails against a naive solver, against exact tails, and on each back end."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from plm_cluster.stats.algebra import NUMPY
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.saddlepoint import ResidualTail, StatusTail, calibrated, normal_scores

from .apart import Apart
from .naive import saddlepoint_score

TRAITS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 30),
    "two values": lambda rng, n: (np.arange(n) < n // 20).astype(float),
}


def centred_markers(rng, n_markers, n):
    rows = rng.binomial(2, np.geomspace(0.004, 0.5, n_markers)[:, None], (n_markers, n)).astype(float)
    rows[:, 0] = 1
    return rows - rows.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("kind", TRAITS)
def test_the_tail_of_drawn_residuals_equals_the_naive_one(kind):
    rng = np.random.default_rng(0)
    residual = TRAITS[kind](rng, 250)
    rows = centred_markers(rng, 4, 250)
    tail = ResidualTail(residual)
    statistics = np.array([3, -4, 6, 9]) * tail.sd * np.linalg.norm(rows, axis=1)
    expected = [saddlepoint_score(*test, residual - residual.mean()) for test in zip(rows, statistics, strict=True)]
    np.testing.assert_allclose(tail.scores(rows, statistics), expected, rtol=2e-3)


def test_the_tail_of_a_status_equals_the_naive_one():
    rng = np.random.default_rng(0)
    rows = centred_markers(rng, 3, 900)[1:]
    mu = special.expit(rng.normal(-3, 1, 900))
    statistics = np.array([4, -3]) * np.sqrt(rows**2 @ (mu * (1 - mu)))

    def one_sided(g, target):
        tilt = optimize.brentq(lambda t: g @ (special.expit(special.logit(mu) + t * g) - mu) - target, -500, 500)
        tilted = special.expit(special.logit(mu) + tilt * g)
        w = np.sqrt(2 * (tilt * target - np.sum(np.log1p(mu * np.expm1(tilt * g)) - tilt * g * mu)))
        v = abs(tilt) * np.sqrt(g**2 @ (tilted * (1 - tilted)))
        return stats.norm.sf(w + np.log(v / w) / w)

    expected = [one_sided(g, target) + one_sided(g, -target) for g, target in zip(rows, statistics, strict=True)]
    np.testing.assert_allclose(10 ** -StatusTail(mu).scores(rows, statistics), expected, rtol=1e-6)


def test_a_binomial_tail_is_met_far_past_underflow():
    n = 20000
    counts = np.array([420, 600, 3000])
    scores = StatusTail(np.full(n, 0.01)).scores(np.ones((3, n)), counts - 0.5 - 0.01 * n)
    exact = [special.logsumexp(stats.binom.logpmf(np.arange(count, n + 1), n, 0.01)) for count in counts]
    assert scores[-1] > 2000
    np.testing.assert_allclose(scores, -np.array(exact) / np.log(10), atol=0.15)


@pytest.mark.parametrize("beyond", [1 - 1e-12, 1, 1 + 1e-12, 1.5])
def test_separation_has_the_chance_of_the_edge(beyond):
    mu = np.linspace(0.01, 0.2, 50)
    row = (np.arange(50) < 6).astype(float)
    score = StatusTail(mu).scores(row[None], np.array([row @ (1 - mu) * beyond]))
    np.testing.assert_allclose(score, -np.log10(mu[:6]).sum(), rtol=1e-7)


def test_nothing_to_test_gives_a_p_of_one():
    rows = np.array([np.zeros(9), np.arange(9.0)])
    for tail in StatusTail(np.full(9, 0.3)), ResidualTail(np.arange(9.0) ** 2), ResidualTail(np.zeros(9)):
        assert tail.scores(rows, np.zeros(2)).tolist() == [0, 0]
        assert not len(tail.scores(rows[:0], np.empty(0)))


def _both_tails(algebra):
    rng = np.random.default_rng(0)
    rows = centred_markers(rng, 40, 1003)
    deviates = rng.normal(size=40) * 5
    statistics = deviates * np.linalg.norm(rows, axis=1)
    mu = special.expit(rng.normal(-3, 1, rows.shape))
    held = algebra.to_backend(rows)
    tails = ResidualTail(rng.lognormal(size=1003), None, algebra), StatusTail(mu[0], algebra), StatusTail(mu, algebra)
    return [tail.scores(held, statistics * scale) for tail, scale in zip(tails, (2, 0.2, 0.2), strict=True)]


@pytest.mark.sanitized
def test_each_back_end_gives_the_same_tails(backend):
    np.testing.assert_allclose(_both_tails(backend), _both_tails(NUMPY), rtol=1e-8, atol=1e-9)


def test_the_rows_stay_in_the_back_end():
    np.testing.assert_array_equal(_both_tails(Apart()), _both_tails(NUMPY))


@pytest.mark.parametrize("kind", TRAITS)
def test_the_first_check_clears_only_tests_that_keep_their_p(kind):
    rng = np.random.default_rng(1)
    rows = centred_markers(rng, 200, 600)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    tail = ResidualTail(TRAITS[kind](rng, 600))
    deviates = rng.uniform(2.5, 6, 200)
    normal = normal_scores(deviates)
    is_kept = calibrated(normal, normal, tail.scores(rows, deviates * tail.sd)) == normal
    is_cleared = tail.is_near_normal(deviates, np.abs(rows).max(axis=1))
    assert is_kept[is_cleared].all()
    if kind == "normal":
        assert is_cleared.mean() > 0.5
    else:
        assert not is_kept.all()


def test_p_stays_nominal_within_the_factor_and_never_falls():
    nominal = np.array([6.0, 6.0, 6.0, 3.0])
    normal = np.full(4, 5.8)
    scores = calibrated(nominal, normal, np.array([9, 5.7, 5.4, 4]), np.array([9, 9, 5.5, 9]))
    assert scores.tolist() == [6, 6, 5.4, 3]


def test_leverages_are_the_diagonal_of_the_hat_matrix():
    rng = np.random.default_rng(0)
    groups = np.arange(30) % 4
    covariates = rng.normal(size=(2, 30))
    fit = LinearFit(rng.normal(size=30), groups)
    fit.extend(covariates)
    design = np.vstack([groups == np.arange(4)[:, None], covariates]).T
    np.testing.assert_allclose(fit.leverages(), np.diag(design @ np.linalg.pinv(design)))
