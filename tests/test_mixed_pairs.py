"""Pairs in a mixed model, and its second component for the background of interactions."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize

import plm_cluster
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.spectrum import Spectrum
from plm_cluster.stats.two_kinships import TwoKinships

from .apart import Apart
from .helpers import assert_same_run, read_table
from .naive_models import FIXED, Models, double_centred, kinship, population
from .test_mixed import mice  # noqa: F401

EVERY_PAIR = {"top": 300, "candidates": 300}


def drawn(matrices, shares, rng):
    """A trait to which each matrix gives its share of the variance."""
    covariance = sum(share * matrix / matrix.diagonal().mean() for share, matrix in zip(shares, matrices, strict=True))
    covariance += (1 - sum(shares)) * np.eye(len(covariance))
    return np.linalg.cholesky(covariance) @ rng.normal(size=len(covariance))


def naive_reml(y, fixed, matrices):
    """The matrices' variances and then ve, from a general optimiser on the likelihood of the contrasts."""
    contrasts = linalg.null_space(fixed.T)
    y = contrasts.T @ y
    scales = np.array([matrix.diagonal().mean() for matrix in matrices] + [1])
    parts = np.array([contrasts.T @ matrix @ contrasts for matrix in [*matrices, np.eye(len(fixed))]])

    def weights(point):
        total, of_square = point
        return np.array([total * (1 - of_square), total * of_square, 1 - total]) / scales

    def squares(point):
        return y @ np.linalg.solve(np.tensordot(weights(point), parts, 1), y)

    def deviance(point):
        return np.linalg.slogdet(np.tensordot(weights(point), parts, 1))[1] + len(y) * np.log(squares(point))

    tight = {"ftol": 1e-15, "gtol": 1e-9}
    best = optimize.minimize(deviance, [0.5, 0.5], jac="3-point", bounds=[(0, 0.999), (0, 1)], options=tight).x
    return weights(best) * squares(best) / len(y)


def textbook_tests(result):
    """The columns that calibration leaves alone, in file order."""
    return result.pairs.set_index(["index1", "index2"]).sort_index()[["stat", "df_resid", "beta", "se"]]


@pytest.fixture(scope="module")
def background():
    """Options for a population whose trait has a background of interactions, and the two matrices."""
    x, pheno, _ = population(2, m=24, missing=0)
    additive = kinship(x)
    matrices = additive.to_numpy(), double_centred(additive.to_numpy() ** 2)
    pheno["y"] = drawn(matrices, (0.3, 0.4), np.random.default_rng(1))
    given = {"genotypes": x, "pheno": pheno, "trait": "y", "kinship": additive, "top": 5, "candidates": 60} | FIXED
    return given, matrices


def test_an_inverse_is_numpys(backend):
    factor = np.random.default_rng(0).normal(size=(70, 20))
    matrix = factor @ factor.T
    assert backend.trace(backend.to_backend(matrix)) == pytest.approx(matrix.trace())
    inverse, log_volume = backend.inverse_with_identity(backend.to_backend(matrix.copy()))
    np.testing.assert_allclose(backend.to_host(inverse), np.linalg.inv(np.eye(70) + matrix), atol=1e-12)
    assert log_volume == pytest.approx(np.linalg.slogdet(np.eye(70) + matrix)[1], rel=1e-12)


@pytest.mark.parametrize("n_covariates", [0, 2])
def test_the_two_components_are_those_of_a_general_optimiser(backend, n_covariates, background):
    _, matrices = background
    rng = np.random.default_rng(n_covariates)
    covariates = rng.normal(size=(n_covariates, 90))
    kinships = TwoKinships.of(Spectrum.of(backend.to_backend(matrices[0].copy()), backend))
    zeros = set()
    for shares in [(0, 0), (0, 0), (0.6, 0), (0.6, 0), (0, 0.6), (0, 0.6), (0.3, 0.4), (0.4, 0.599)]:
        y = drawn(matrices, shares, rng)
        fit = LinearFit(y, np.zeros(90, int))
        fit.extend(covariates)
        found = kinships.components(fit, heritability=0.2)
        expected = naive_reml(y, np.vstack([np.ones(90), covariates]).T, matrices)
        np.testing.assert_allclose(found[:3], expected, rtol=1e-4, atol=1e-6)
        zeros.add((found.vg == 0, found.vgg == 0))
    assert len(zeros) >= 3  # the inside of the range, and two of its edges or corners


def test_pairs_are_tested_with_both_components(mode, background):
    given, matrices = background
    x = given["genotypes"]
    result = plm_cluster.epistasis(**given, condition="none", permutations=1, pair_steps=2, mode=mode)
    models = Models(x, given["pheno"], "y")
    vg, vgg, ve = naive_reml(models.y, models.fixed, matrices)
    record = result.run["traits"]["y"]
    np.testing.assert_allclose([record["vg"], record["vgg"], record["ve"]], [vg, vgg, ve], rtol=1e-4)
    parts = np.array([vg * matrices[0].diagonal().mean(), vgg * matrices[1].diagonal().mean(), ve])
    np.testing.assert_allclose([record["heritability"], record["epistatic_share"]], parts[:2] / parts.sum(), rtol=1e-4)
    assert record["epistatic_share"] > 0.1

    models.k = vg * matrices[0] + vgg * matrices[1]
    models.hold(1 / ve)
    best = models.pair_tests().nlargest(5)
    assert list(zip(result.pairs["marker1"], result.pairs["marker2"], strict=True)) == best.index.tolist()
    np.testing.assert_allclose(result.pairs["stat"], best, rtol=1e-4)
    assert len(result.pair_steps) == 2


def test_both_components_may_be_in_another_memory_than_the_markers(mode, background, monkeypatch):
    given, _ = background
    expected = plm_cluster.epistasis(**given, mode=mode)
    apart = Apart()
    monkeypatch.setattr("plm_cluster.engine.machine.Machine.backend_for", lambda *_: apart)
    found = plm_cluster.epistasis(**given, mode=mode)
    assert "inverse_with_identity" in apart.used and found.run["traits"]["y"]["vgg"] > 0
    pd.testing.assert_frame_equal(found.pairs, expected.pairs, rtol=1e-6)


def test_a_plain_run_has_no_second_component(background):
    given, _ = background
    assert "vgg" not in plm_cluster.epistasis(**given, plain=True, mode="cpu").run["traits"]["y"]


@pytest.mark.parametrize("n_groups", [2, 3, 90])
def test_a_square_that_says_nothing_new_changes_no_pair(n_groups, background):
    given, _ = background
    groups = np.arange(90) % n_groups
    ids = given["kinship"].index
    given = given | EVERY_PAIR | {"kinship": pd.DataFrame((groups == groups[:, None]) * 1.0, ids, ids), "mode": "cpu"}
    given["pheno"] = given["pheno"].assign(y=given["pheno"]["y"] + groups % 3)
    plain = plm_cluster.epistasis(**given, plain=True)
    assert len(plain.pairs) > 200  # of 276
    pd.testing.assert_frame_equal(textbook_tests(plm_cluster.epistasis(**given)), textbook_tests(plain), rtol=1e-6)


def test_parts_and_their_merge_take_the_first_parts_variances(background, tmp_path, monkeypatch):
    given, _ = background
    given = given | {"genotypes": plm_cluster.convert(given["genotypes"], out=tmp_path / "g.h5", quiet=True)}
    plm_cluster.epistasis(**given, mode="cpu", out=tmp_path / "whole")
    plm_cluster.epistasis(**given, mode="cpu", part="2/2", out=tmp_path / "parts")
    monkeypatch.delattr(TwoKinships, "components")
    plm_cluster.epistasis(**given, mode="cpu", part="1/2", out=tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", pheno=given["pheno"], kinship=given["kinship"], quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.slow
def test_the_plain_pairs_of_the_mice_equal_rs(mice, data, mode):  # noqa: F811
    with plm_cluster.store.Store(mice["genotypes"]) as store:
        first_600 = list(store.markers(np.arange(600)).name)
    expected = read_table(data / "models/mixed_pairs_first600.tsv")
    result = plm_cluster.epistasis(**mice, extract=first_600, plain=True, top=200, mode=mode)
    np.testing.assert_allclose(result.pairs["stat"][:100], expected["F"], rtol=1e-6)
    found = expected[["marker1", "marker2"]].merge(result.pairs)
    np.testing.assert_allclose(found[["beta", "se", "stat"]], expected[["beta", "se", "F"]], rtol=1e-6)
    np.testing.assert_allclose(found["p"], expected["p"], rtol=1e-5)


@pytest.mark.slow
def test_the_second_component_ends_the_inflation_of_the_mice(mice, mode):  # noqa: F811
    given = mice | {"chrom": "1,2,3,4", "top": 10, "candidates": 100, "mode": mode}
    assert plm_cluster.epistasis(**given, plain=True).run["traits"]["pheno1"]["inflation"] > 1.1
    assert plm_cluster.epistasis(**given).run["traits"]["pheno1"]["inflation"] == pytest.approx(1, abs=0.08)
