"""The batched refit, and the arithmetic under it, on each back end."""

import numpy as np
import pytest

from plm_cluster.engine.basis import HeldFit
from plm_cluster.stats.algebra import NUMPY, Groups
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.spectrum import Covariance, Spectrum

from .test_backends import random_markers

pytestmark = pytest.mark.sanitized
SHAPES = pytest.mark.parametrize(("n_rows", "n"), [(1, 1), (1, 5003), (6, 33), (150, 700)])


@SHAPES
@pytest.mark.parametrize("n_vectors", [0, 1, 21])
def test_products_and_their_subtraction(backend, n_rows, n, n_vectors):
    check_products(backend, n_rows, n, n_vectors)


def test_products_so_large_that_a_gpu_gives_them_to_cublas(backend):
    check_products(backend, n_rows=1100, n=1001, n_vectors=1000)


def check_products(backend, n_rows, n, n_vectors):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n_rows, n))
    vectors = rng.normal(size=(n_vectors, n))
    held_rows = backend.to_backend(rows.copy())
    held_vectors = backend.to_backend(vectors)
    products = backend.products(held_rows, held_vectors)
    np.testing.assert_allclose(backend.to_host(products), rows @ vectors.T, atol=1e-11)
    backend.subtract(held_rows, products, held_vectors)
    np.testing.assert_allclose(backend.to_host(held_rows), rows - rows @ vectors.T @ vectors, atol=1e-10)


@pytest.mark.parametrize("width", [1, 3])
def test_grams(backend, width):
    rows = np.random.default_rng(0).normal(size=(60, 1100))
    expected = [run @ run.T for run in np.split(rows, 60 // width)]
    np.testing.assert_allclose(backend.to_host(backend.grams(backend.to_backend(rows), width)), expected, atol=1e-11)


@SHAPES
def test_the_product_of_each_pair_is_centred(backend, n_rows, n):
    runs = np.random.default_rng(0).normal(size=(n_rows, 3, n))
    held = backend.to_backend(runs.reshape(-1, n).copy())
    backend.multiply_pairs(held)
    products = runs[:, 0] * runs[:, 1]
    runs[:, 2] = products - products.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(backend.to_host(held), runs.reshape(-1, n), atol=1e-13)


@SHAPES
@pytest.mark.parametrize("n_groups", [1, 7])
def test_groups(backend, n_rows, n, n_groups):
    rng = np.random.default_rng(0)
    numbers = rng.permutation(n) % n_groups
    rows = rng.normal(size=(n_rows, n))
    indicators = np.eye(numbers.max() + 1)[numbers].T
    vectors = indicators / np.linalg.norm(indicators, axis=1, keepdims=True)
    groups = backend.held_groups(Groups(numbers))
    held = backend.to_backend(rows.copy())
    np.testing.assert_allclose(backend.to_host(backend.take_out_groups(held, groups)), rows @ vectors.T, atol=1e-12)
    np.testing.assert_allclose(backend.to_host(held), rows - rows @ vectors.T @ vectors, atol=1e-12)
    first = len(indicators) // 2
    np.testing.assert_array_equal(
        backend.to_host(backend.indicators(groups, first, len(indicators))), indicators[first:]
    )


@SHAPES
def test_short_rows_are_few_whole_units(backend, n_rows, n):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (n_rows, n))
    rows[:, 0] = 1 - 1e-9  # this would be rounded up to one bit too many
    scales = 2.0 ** rng.integers(-60, 60, (n_rows, 1))
    held = backend.to_backend(rows * scales)
    changes, totals = map(backend.to_host, backend.shorten(held, 20))
    np.testing.assert_array_equal(totals, backend.to_host(held).sum(axis=1))
    in_units = backend.to_host(held) / scales * 2**20
    np.testing.assert_array_equal(in_units, np.rint(rows * 2**20).clip(1 - 2**20, 2**20 - 1))
    np.testing.assert_allclose(changes, np.linalg.norm(in_units / 2**20 - rows, axis=1) * scales[:, 0], rtol=1e-12)


@pytest.mark.parametrize("kind", ["calls", "dosages", "projected"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_batch_of_markers_is_refitted_as_by_lstsq(backend, kind, is_mixed):
    """Some samples count twice, and one marker is all but a covariate."""
    rng = np.random.default_rng(0)
    source, codes = random_markers(rng, kind, 40, 301)
    samples = np.repeat(np.arange(301), rng.integers(3, size=301))
    n = len(samples)
    dosages = source.coding.low + source.coding.scale * codes[:, samples]
    means = np.nanmean(dosages, axis=1)
    centred = np.nan_to_num(dosages - means[:, None])
    covariates = np.vstack([rng.normal(size=(3, n)), centred[5] + 1e-5 * rng.normal(size=n)])
    groups = np.zeros(n, int) if is_mixed else rng.permutation(n) % 4
    directions = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, 9))])).Q.T[1:]
    covariance = Covariance(Spectrum(np.sort(rng.uniform(0, 5, 9)), directions, 0.0), 1.0) if is_mixed else None
    trait = rng.normal(size=n)
    fit = LinearFit(trait, groups, covariance)
    fit.extend(covariates)

    held = HeldFit(backend, source.coding, samples, fit)
    positions = np.array([5, 39, 0, 5, -1])
    columns, found_means = held.centred(backend.to_backend(source.rows), backend.to_backend(positions))
    split = held.basis.split(columns)

    whiten = covariance.power(np.eye(n), -0.5) if covariance else np.eye(n)
    design = whiten @ np.column_stack([np.eye(groups.max() + 1)[groups], covariates.T])
    targets = whiten @ np.column_stack([centred[positions[:4]].T, np.zeros(n), trait])
    *rests, residual = (targets - design @ np.linalg.lstsq(design, targets)[0]).T
    np.testing.assert_allclose(backend.to_host(found_means)[:4], means[positions[:4]], rtol=1e-13)
    np.testing.assert_allclose(backend.to_host(split.rest), rests, atol=1e-12)
    np.testing.assert_allclose(split.rest_ss, np.vecdot(rests, rests), rtol=1e-8)
    np.testing.assert_allclose(held.with_residual(split.rest), np.dot(rests, residual), atol=1e-11)
    on_host = fit.basis.copy_to(NUMPY, room=0).split(centred[positions[:4]])
    np.testing.assert_allclose(split.coordinates[:4], on_host.coordinates, atol=1e-11)
