"""Products with the kinship's packed markers, and the solvers that iterate on them, against dense matrices."""

from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

from plm_cluster.comm import Comm
from plm_cluster.engine import kinship_products
from plm_cluster.engine.kinship_products import KinshipProducts, ResidentMarkers, mean_weights
from plm_cluster.engine.slice import HeldRows
from plm_cluster.errors import PlmError
from plm_cluster.genotypes import CALLS
from plm_cluster.log import Log
from plm_cluster.stats import krylov
from plm_cluster.stats.algebra import NUMPY
from plm_cluster.stats.iterated_covariance import IteratedCovariance
from plm_cluster.stats.leading import Leading
from plm_cluster.stats.probed_covariance import ProbedCovariance

from .test_backends import CODINGS, random_codes


def kinship_of(backend, coding, n_markers, counts, missing=0.05, on_device=1.0):
    """The products, and the dense matrix. Half the samples are near copies of others, and one marker is constant."""
    rng = np.random.default_rng(n_markers)
    n = len(counts)
    codes = random_codes(rng, coding, n_markers, n, missing)
    codes = np.where(rng.random(codes.shape) < 0.8, codes[:, np.arange(n) % (n // 2)], codes)
    codes[1] = 1
    indices = np.arange(n_markers)
    rows = np.pad(coding.pack(codes), ((0, 0), (0, 64)))
    n_on_device = int(on_device * n_markers) if backend.device else 0
    markers = ResidentMarkers(backend, HeldRows(coding, n, indices, rows), indices, n_on_device, Comm(), Log(False))
    moments = markers.moments(counts > 0)
    weights, trace = mean_weights(Comm(), moments, (moments.means >= 0) * coding.scale**2)

    dosages = np.delete(coding.impute(codes[:, counts > 0]), 1, axis=0)
    assert trace == pytest.approx(dosages.var(axis=1).mean() * dosages.shape[1])
    dosages = dosages.repeat(counts[counts > 0], axis=1)
    dosages -= dosages.mean(axis=1, keepdims=True)
    return KinshipProducts(markers, counts, moments, weights), dosages.T @ dosages / len(dosages)


def centred_rows(n_rows, n):
    rows = np.random.default_rng(n_rows).normal(size=(n_rows, n))
    return rows - rows.mean(axis=1, keepdims=True)


@CODINGS
@pytest.mark.parametrize("missing", [0, 0.05])
@pytest.mark.parametrize("samples", ["all", "some", "drawn"])
@pytest.mark.parametrize("on_device", [1, 0.4], ids=["resident", "hybrid"])
def test_products(backend, coding, missing, samples, on_device, monkeypatch):
    monkeypatch.setattr(kinship_products, "_BLOCK_BYTES", 4000)
    monkeypatch.setattr(kinship_products, "_CPU_BLOCK", 70)
    monkeypatch.setattr(kinship_products, "_MOST_WIDTH", 8)
    counts = np.random.default_rng(0).choice({"all": [1], "some": [0, 1, 1], "drawn": [0, 1, 3]}[samples], 101)
    products, dense = kinship_of(backend, coding, 300, counts, missing, on_device)
    rows = centred_rows(11, products.n)
    found = backend.to_host(products.times(backend.to_backend(rows.copy())))
    np.testing.assert_allclose(found, rows @ dense, atol=1e-11)
    rough = backend.to_host(products.times(backend.to_backend(rows.copy()), is_rough=True))
    assert 1e-11 < np.abs(rough - found).max() < 1e-5 * np.abs(found).max()


@pytest.mark.parametrize("n_markers", [3, 60, 400], ids=["rank 2", "low rank", "full rank"])
@pytest.mark.parametrize("ratio", [0, 2, 1000])
def test_the_covariance(backend, n_markers, ratio):
    products, dense = kinship_of(backend, CALLS, n_markers, np.ones(120, int))
    covariance = IteratedCovariance(products, cache(partial(Leading.of, products)), ratio)
    rows = centred_rows(5, 120)
    solved = np.linalg.solve(np.eye(120) + ratio * dense, rows.T).T

    whitened = covariance.whitened(rows)
    np.testing.assert_allclose(whitened @ whitened.T, rows @ solved.T, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(covariance.as_weights(whitened), solved, atol=1e-8)
    with mock.patch.object(products, "times", None):  # the last row's are kept
        np.testing.assert_allclose(covariance.as_weights(whitened[-1]), solved[-1], atol=1e-8)
    np.testing.assert_allclose(covariance.as_weights(whitened[0]), solved[0], atol=1e-8)
    np.testing.assert_allclose(covariance.unwhitened(whitened), rows, atol=1e-7)

    expected = np.vecdot(rows, solved)

    def all_but_the_first(at_least, at_most):
        assert (at_least <= expected * (1 + 1e-10)).all() and (expected <= at_most * (1 + 1e-10)).all()
        return np.arange(5) > 0

    forms = covariance.forms(backend.to_backend(rows), all_but_the_first)
    np.testing.assert_allclose(forms, [np.nan, *expected[1:]], rtol=4e-7)


def test_probes_give_the_precisions_whatever_ratios_came_before(backend):
    products, dense = kinship_of(backend, CALLS, 100, np.ones(120, int))
    leading = cache(partial(Leading.of, products))
    first, twin = (ProbedCovariance(products, leading, 20, last_probes={}, first_ratio=20) for _ in range(2))
    errors = first.precisions() / np.linalg.inv(np.eye(120) + 20 * dense).diagonal() - 1
    assert abs(errors.mean()) < 0.03 and errors.std() < 0.09
    assert first.drift == 1 and first.probes() is first.at(24).probes()

    first.at(26).probes()
    assert first.at(30).drift == pytest.approx(20 * 1.25**2 / 30)
    np.testing.assert_allclose(first.at(30).precisions(), twin.at(30).precisions())
    np.testing.assert_allclose(first.at(0).precisions(), 1, atol=0.06)


def test_an_exact_product_has_the_last_word(backend, monkeypatch):
    """Weights of 9 bits leave the first solutions far from the tolerance."""
    monkeypatch.setattr(kinship_products, "SHORT_BITS", 9)
    products, dense = kinship_of(backend, CALLS, 400, np.ones(120, int))
    covariance = IteratedCovariance(products, cache(partial(Leading.of, products)), ratio=20)
    rows = centred_rows(5, 120)
    expected = np.vecdot(rows, np.linalg.solve(np.eye(120) + 20 * dense, rows.T).T)
    forms = covariance.forms(backend.to_backend(rows), lambda *_: np.ones(5, bool))
    np.testing.assert_allclose(forms, expected, rtol=4e-7)


def test_the_leading_vectors_leave_a_bounded_rest(backend):
    products, dense = kinship_of(backend, CALLS, 400, np.ones(120, int))
    leading = Leading.of(products)
    vectors = backend.to_host(leading.vectors)
    rest = np.linalg.eigvalsh(dense - vectors.T * leading.values @ vectors)
    assert rest[0] > -1e-10 and rest[-1] < leading.rest < 1.12 * rest[-1]
    assert rest[-1] < 1.5 * np.linalg.eigvalsh(dense)[-len(vectors) - 1]


def test_one_run_of_lanczos_serves_every_ratio():
    factor = centred_rows(200, 80)
    matrix = factor.T @ factor / 200
    rows = centred_rows(3, 80)
    targets = centred_rows(2, 80)
    run = krylov.Lanczos(lambda some: some @ matrix, NUMPY, rows.copy(), lambda _: None, targets)
    run.converge(50, 1e-10)
    for ratio in (0, 0.3, 50):
        solved = np.linalg.solve(np.eye(80) + ratio * matrix, rows.T).T
        found = [resolvent.at(np.array([ratio]))[0] for resolvent in run.resolvents()]
        np.testing.assert_allclose(found, np.column_stack([solved @ targets.T, np.vecdot(solved, rows)]), atol=1e-8)


def test_a_solver_that_does_not_converge_is_an_error(monkeypatch):
    eigenvalues = np.linspace(1, 101, 300)
    times = partial(np.multiply, eigenvalues)
    with pytest.raises(PlmError, match="did not converge"):
        krylov.inverse_root(times, NUMPY, centred_rows(1, 300), largest=90, tolerance=1e-9)
    monkeypatch.setattr(krylov, "MOST_STEPS", 10)
    with pytest.raises(PlmError, match="did not converge in 10 steps"):
        krylov.inverse_root(times, NUMPY, centred_rows(1, 300), largest=100, tolerance=1e-9)
    with pytest.raises(PlmError, match="did not converge in 10 steps"):
        krylov.Lanczos(times, NUMPY, centred_rows(1, 300), lambda _: None).converge(1.0, 1e-9)
    run = krylov.ConjugateGradients(np.copy, NUMPY, centred_rows(1, 300))
    for _ in range(10):
        run.step(times, np.ones(1, bool))
    with pytest.raises(PlmError, match="did not converge in 10 steps"):
        run.step(times, np.ones(1, bool))
