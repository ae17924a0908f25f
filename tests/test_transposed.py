"""The transposed pass, and the steps of iterative solvers, against NumPy."""

import numpy as np
import pytest

from .test_backends import CODINGS, load, random_codes

pytestmark = pytest.mark.sanitized


@CODINGS
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (3, 257, 2), (1100, 70, 9), (257, 1301, 37), (40, 70_001, 1)])
@pytest.mark.parametrize("missing", ["none", "at the mean", "as zero"])
def test_the_transposed_pass(backend, coding, m, n, k, missing):
    rng = np.random.default_rng([m, n])
    codes = random_codes(rng, coding, m, n, 0 if missing == "none" else 0.05)
    means = rng.uniform(0, coding.top, m) * (missing == "at the mean")
    scales = rng.uniform(0.5, 2, m) * (rng.random(m) < 0.9)
    factors = rng.normal(size=(k, m)) * 10.0 ** rng.integers(-20, 20, (k, 1))
    expected = (factors * scales) @ np.where(codes == coding.missing, means[:, None], codes)

    total = backend.to_backend(expected.copy())
    held_means = backend.to_backend(means) if missing == "at the mean" else None
    weights = backend.to_backend(factors), backend.to_backend(scales)
    backend.add_transposed(total, load(backend, coding, codes), coding, *weights, held_means)
    sizes = np.abs(expected).max(axis=1, keepdims=True)
    assert (np.abs(backend.to_host(total) - 2 * expected) <= 1e-12 * sizes).all()


@CODINGS
def test_the_transposed_pass_takes_the_sums_of_a_pass(backend, coding):
    """On a GPU the two share their memory."""
    rng = np.random.default_rng(0)
    codes = random_codes(rng, coding, 300, 500, missing=0)
    columns = rng.normal(size=(5, 500))
    genotypes = load(backend, coding, codes)
    total = backend.zeros(5, 500)
    sums = backend.sums(genotypes, coding, backend.weights(columns, coding), None)
    backend.add_transposed(total, genotypes, coding, sums, backend.to_backend(np.ones(300)), None)
    expected = columns @ codes.T @ codes
    np.testing.assert_allclose(backend.to_host(total), expected, atol=1e-12 * np.abs(expected).max())


@pytest.mark.parametrize(("k", "n"), [(1, 1), (3, 2500), (130, 70)])
def test_the_steps_of_solvers(backend, k, n):
    rng = np.random.default_rng(k)
    left, right = rng.normal(size=(2, k, n))
    takes = rng.normal(size=k)
    samples = np.sort(rng.integers(n, size=n + 3)).astype(np.int32)
    rows = backend.to_backend(left.copy())
    others = backend.to_backend(right)

    np.testing.assert_allclose(backend.to_host(backend.paired_products(rows, others)), (left * right).sum(axis=1))
    np.testing.assert_array_equal(
        backend.to_host(backend.at_samples(rows, backend.to_backend(samples))), left[:, samples]
    )
    backend.blend(rows, 2.0, others, takes)
    np.testing.assert_allclose(backend.to_host(rows), 2 * left + takes[:, None] * right, atol=1e-14)
