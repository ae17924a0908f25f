"""Both back ends against a version that refits every model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plm_cluster

from . import naive


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), n=st.integers(18, 75), m=st.integers(1, 40), dosages=st.booleans())
def test_random_cases(mode, seed, n, m, dosages):
    naive.check(*naive.random_case(seed, n, m, dosages), steps=6, mode=mode)


@pytest.fixture
def plain():
    rng = np.random.default_rng(1)
    genotypes = rng.integers(3, size=(61, 30)).astype(float)
    return genotypes, genotypes[:, 7] - genotypes[:, 20] + rng.normal(size=61)


def test_huge_mean(mode, plain):
    genotypes, trait = plain
    trait = np.round(trait * 1024) / 1024  # so that adding the mean rounds nothing away
    covariate = np.round(np.random.default_rng(2).normal(size=61) * 1024) / 1024
    near, far = (naive.check(genotypes, trait + mean, [covariate + mean], steps=5, mode=mode) for mean in (0, 1e9))
    np.testing.assert_allclose(far.steps["F"], near.steps["F"], rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_units_do_not_matter(mode, plain, scale):
    genotypes, trait = plain
    usual, scaled = (plm_cluster.forward(genotypes, pheno=trait * s, mode=mode, quiet=True) for s in (1, scale))
    assert len(usual.steps) >= 2
    np.testing.assert_allclose(scaled.steps[["index", "F"]], usual.steps[["index", "F"]], rtol=1e-11)


def test_perfect_fit(mode, plain):
    genotypes, _ = plain
    result = naive.check(genotypes, 3 + 2 * genotypes[:, 4] - genotypes[:, 11], mode=mode)
    assert result.steps["index"].tolist() == [5, 12]
    assert "perfectly" in result.run["traits"]["y"]["stop"]
    assert np.isfinite(result.steps["neg_log10_p"]).all()


def test_more_steps_than_degrees_of_freedom(mode, plain):
    genotypes, trait = plain
    result = naive.check(genotypes[:7], trait[:7], steps=50, mode=mode)
    assert result.steps["df_resid"].tolist() == [5, 4, 3, 2, 1]
    assert "degree of freedom" in result.run["traits"]["y"]["stop"]


def test_more_twins_than_any_buffer(mode, plain):
    genotypes, trait = plain
    twins = np.tile(np.column_stack([genotypes[:, 7], 2 - genotypes[:, 7]]), 6000)
    genotypes = np.hstack([genotypes[:, :7], twins])
    result = plm_cluster.forward(genotypes, pheno=trait, enter=1, plain=True, mode=mode, quiet=True)
    first = result.steps.iloc[0]
    assert (first["index"], first["n_twins"]) == (8, 11999)
    assert first["twins"] == ",".join(map(str, range(8, 28)))
    assert first["F"] == pytest.approx(naive.forward(genotypes[:, :8], trait, steps=1)[0][0]["F"], rel=1e-9)
    assert len(result.steps) == 8


def test_near_duplicate_dosages_in_any_sample_order(mode):
    """Markers that differ in the last decimal of a few samples lie on both sides of the aliasing limit."""
    rng = np.random.default_rng(3)
    base = np.round(rng.uniform(0.1, 1.9, (80, 4)), 4)
    genotypes = np.round(
        np.repeat(base, 12, axis=1) + 1e-4 * rng.integers(-3, 4, (80, 48)) * (rng.random((80, 48)) < 0.1), 4
    )
    trait = base.sum(axis=1) + rng.normal(size=80)
    first = naive.check(genotypes, trait, steps=12, mode=mode)
    order = rng.permutation(80)
    again = plm_cluster.forward(genotypes[order], pheno=trait[order], steps=12, enter=1, mode=mode, quiet=True)
    assert again.steps["index"].tolist() == first.steps["index"].tolist()
    np.testing.assert_allclose(again.steps["F"], first.steps["F"], rtol=1e-9, atol=1e-9)


def test_a_factor_with_more_levels_than_a_pass_has_columns(mode):
    rng = np.random.default_rng(4)
    genotypes = rng.integers(3, size=(400, 4)).astype(float)
    family = np.arange(400.0) % 128
    genotypes[:, 2] = family % 3
    trait = genotypes[:, 1] + rng.normal(size=400)
    result = plm_cluster.forward(
        genotypes, pheno=np.column_stack([trait, family]), trait="0", factors="1", enter=1, mode=mode, quiet=True
    )
    x = np.eye(128)[family.astype(int)]
    before = naive.fit(x, trait)[1]
    after = naive.fit(np.column_stack([x, genotypes[:, 1]]), trait)[1]
    assert result.steps["F"][0] == pytest.approx((before - after) / (after / 271), rel=1e-9)
    assert result.run["traits"]["0"]["markers_left_out"]["aliased"] == 1


def test_nothing_to_test(mode):
    genotypes = np.column_stack([np.ones(9), np.full(9, np.nan)])
    result = naive.check(genotypes, np.arange(9.0), mode=mode)
    assert result.steps.empty
    assert result.model["beta"].tolist() == [4]
    assert result.run["traits"]["y"]["markers_left_out"]["constant"] == 2


def test_filters_look_at_the_analysed_samples(mode):
    genotypes = np.zeros((22, 5))
    genotypes[[0, 1], 0] = 1  # exactly at the limit of 2 in 40
    genotypes[[0, 20, 21], 1] = 1, 2, 2  # common only with the samples that have no trait
    genotypes[:, 2] = 2 - genotypes[:, 1]
    genotypes[:10, 3:] = 2
    genotypes[[2, 3, 20, 21], 3] = np.nan  # exactly at the limit of 2 in 20
    genotypes[[4, 5, 6], 4] = np.nan
    trait = np.r_[np.random.default_rng(5).normal(size=20), np.nan, np.nan]
    result = plm_cluster.forward(genotypes, pheno=trait, min_maf=0.05, max_missing=0.1, enter=1, mode=mode, quiet=True)
    assert dict(zip(result.steps["index"], result.steps["freq"], strict=True)) == pytest.approx({1: 0.05, 4: 8 / 18})
    left_out = result.run["traits"]["trait"]["markers_left_out"]
    assert (left_out["min_maf"], left_out["max_missing"]) == (2, 1)
