"""The calibrated p of pairs: its value, the search for the best pairs by it, and traits that have nothing to find."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import plm_cluster
from plm_cluster.methods.pairs.classes import Full
from plm_cluster.stats.spread import tamed

from . import naive_pairs, naive_robust
from .apart import Apart
from .helpers import assert_same_run, keep_candidates
from .naive_models import double_centred
from .test_pairs_against_naive import TESTS

UNCONDITIONED = {"kinship": "none", "condition": "none", "quiet": True}


def genotypes(n, m, least_maf, seed=0):
    random = np.random.default_rng(seed)
    return random.binomial(2, np.geomspace(least_maf, 0.5, m), (n, m)).astype(float)


def uneven_study(kind):
    """Errors that are skewed, and whose variance follows a marker and a factor; and interactions, to give small p."""
    random = np.random.default_rng(3)
    x = genotypes(300, 14, 0.04)
    family = random.integers(3, size=300)
    errors = (random.beta(1.2, 5, 300) - 0.2) * (1 + 0.25 * x[:, 12]) * (1 + 0.2 * family)
    y = 6 * errors + 0.7 * (x[:, 12] - 1) * (x[:, :12] - x[:, :12].mean(axis=0)).sum(axis=1)
    if kind == "dosages":
        x = np.round(np.clip(x + random.uniform(-0.3, 0.3, x.shape), 0, 2), 3)
    x[random.random(x.shape) < 0.03] = np.nan
    return x, pd.DataFrame({"y": y, "family": family, "age": random.normal(size=300)})


@pytest.mark.parametrize("has_kinship", [False, True])
@pytest.mark.parametrize(("test", "kind"), [*((test, "calls") for test in TESTS), ("linear", "dosages")])
def test_p_is_that_of_the_naive_robust_tests(test, kind, has_kinship, mode, monkeypatch):
    monkeypatch.setattr("plm_cluster.methods.pairs.residuals.tamed", lambda _: None)
    monkeypatch.setattr("plm_cluster.stats.two_kinships.TwoKinships.has_square", False)
    x, pheno = uneven_study(kind)
    options = UNCONDITIONED | {"trait": "y", "factors": "family", "covariates": "age", "test": test, "mode": mode}
    if has_kinship:
        sibships = np.arange(300) // 5
        kinship = (sibships == sibships[:, None]) * 1.0
        options["kinship"] = kinship
        pheno["y"] += 0.6 * np.random.default_rng(0).normal(size=60)[sibships]
    result = plm_cluster.epistasis(x, pheno=pheno, **options)
    root = None
    if has_kinship:
        record = result.run["traits"]["y"]
        root = linalg.inv(linalg.sqrtm(np.eye(300) + record["vg"] / record["ve"] * double_centred(kinship)))

    fixed = naive_pairs.design(300, [pheno["age"]], [pheno["family"].to_numpy()])
    classes = [pheno["family"].to_numpy(), pd.qcut(pheno["age"], 5, labels=False).to_numpy()]
    checked = result.pairs.query("p_nominal < 0.01")
    expected = [
        naive_robust.calibrated_score(
            row, test, x[:, row.index1 - 1], x[:, row.index2 - 1], pheno["y"].to_numpy(), fixed, classes, root
        )
        for row in checked.itertuples()
    ]
    np.testing.assert_allclose(checked["neg_log10_p"], expected, rtol=1e-6)
    assert (checked["p"] > checked["p_nominal"]).any()
    assert result.pairs.query("p_nominal >= 0.01").eval("p == p_nominal").all()
    assert result.pairs["p"].is_monotonic_increasing

    textbook = plm_cluster.epistasis(x, pheno=pheno, plain=True, **options).pairs
    both = textbook.merge(result.pairs, on=["index1", "index2"])
    np.testing.assert_allclose(both[["stat_x", "p_x"]], both[["stat_y", "p_nominal"]], rtol=1e-9)
    assert "p_nominal" not in textbook and len(both) == len(textbook)


@pytest.fixture(scope="module")
def skewed():
    """A lognormal trait with one real pair, and many rare alleles that meet in its outliers."""
    x = genotypes(600, 300, 0.005)
    y = np.exp(1.2 * np.random.default_rng(1).normal(size=600)) + 2.2 * (x[:, 298] - 1) * (x[:, 299] - 1)
    return {"genotypes": x, "pheno": y} | UNCONDITIONED


@pytest.mark.parametrize("test", TESTS[::2])
def test_the_best_pair_is_found_under_more_false_ones_than_there_are_candidates(skewed, test, mode):
    given = skewed | {"test": test, "mode": mode}
    result = plm_cluster.epistasis(**given, top=2, candidates=8)
    best = result.pairs.iloc[0]
    assert (best["index1"], best["index2"]) == (299, 300)
    assert (result.pairs["p"] < result.run["traits"]["trait"]["bonferroni_p"]).sum() == 1
    textbook = plm_cluster.epistasis(**given, plain=True, top=9).pairs
    assert (textbook["p"] < best["p_nominal"]).sum() == 9


def test_a_short_list_is_the_start_of_that_of_all_the_pairs(skewed, mode, monkeypatch):
    given = skewed | {"genotypes": skewed["genotypes"][:, ::3], "mode": mode}
    everything = plm_cluster.epistasis(**given, top=5000).pairs
    keep_candidates(monkeypatch, 12)
    result = plm_cluster.epistasis(**given, top=10)
    pd.testing.assert_frame_equal(result.pairs, everything[:10], rtol=1e-9)
    assert result.run["traits"]["trait"]["candidates"] is None and not result.run["warnings"]


def test_a_longer_list_with_no_ceilings_is_fitted_only_as_far_as_it_must_be(skewed, monkeypatch):
    """With missing calls, the screen of a tamed residual bounds no genotype test. Two of 4 candidates are too deep."""
    keep_candidates(monkeypatch, 4)
    monkeypatch.setattr("plm_cluster.methods.pairs.refits.CandidateTests.deepest", lambda *_: 2)
    sizes = []
    fit = Full.fit
    monkeypatch.setattr(Full, "fit", lambda test, first, *rest: sizes.append(len(first)) or fit(test, first, *rest))
    x = skewed["genotypes"][:, -12:].copy()
    x[0] = np.nan
    result = plm_cluster.epistasis(**skewed | {"genotypes": x}, test="genotype-full", top=2, mode="cpu")
    assert result.run["traits"]["trait"]["candidates"] == 20
    assert sizes[1:3] == [4, 2]  # after the fit for the inflation factor


def test_parts_give_the_calibrated_pairs_and_permutations_of_a_whole_run(skewed, tmp_path):
    store = plm_cluster.convert(skewed["genotypes"][:, ::2], out=tmp_path / "g.h5", quiet=True)
    given = skewed | {"genotypes": store, "top": 20, "permutations": 19, "mode": "cpu"}
    whole = plm_cluster.epistasis(**given, out=tmp_path / "whole")
    for part in ("1/3", "2/3", "3/3"):
        plm_cluster.epistasis(**given, part=part, out=tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", pheno=given["pheno"], quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    assert whole.permutations["neg_log10_p"].max() < 7
    assert plm_cluster.epistasis(**given, plain=True).permutations["neg_log10_p"].min() > 7


def test_the_robust_tests_keep_their_columns_in_the_back_end(skewed, monkeypatch):
    from plm_cluster.stats import robust_pairs

    given = skewed | {"genotypes": skewed["genotypes"][:, ::10], "top": 10, "mode": "cpu"}
    expected = plm_cluster.epistasis(**given).pairs
    apart = Apart()

    class HeldApart(robust_pairs.RobustTests):
        def __init__(self, *arguments):
            super().__init__(*arguments[:-1], apart)

        def scores(self, terms, cell_sums, fits):
            held = robust_pairs.Terms(*(list(map(apart.to_backend, columns)) for columns in terms))
            return super().scores(held, lambda columns: cell_sums(list(map(apart.to_host, columns))), fits)

    monkeypatch.setattr("plm_cluster.methods.pairs.residuals.RobustTests", HeldApart)
    pd.testing.assert_frame_equal(plm_cluster.epistasis(**given).pairs, expected, rtol=1e-9)
    assert "tabled_cumulants" in apart.used


def test_only_long_tails_are_tamed():
    random = np.random.default_rng(0)
    normal = random.normal(size=(200, 1000))
    assert sum(tamed(row - row.mean()) is not None for row in normal) <= 10
    with_outlier = np.append(normal[0], 12)
    drawn_in = tamed(with_outlier - with_outlier.mean())
    assert drawn_in[-1] < 4 and np.corrcoef(drawn_in[:-1], normal[0])[0, 1] > 0.999
