"""The default tests of pairs for a status: calibrated p, separation, the regression behind Z, and related samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import plm_cluster
from plm_cluster.stats.saddlepoint import StatusTail
from plm_cluster.stats.status_pairs import mean_deviances

from . import naive_logistic, naive_pairs
from .helpers import assert_same_tables

AS_GIVEN = {"trait": "status", "kinship": "none", "condition": "none", "quiet": True}
KEYS = ["index1", "index2"]


def few_cases(m=14, n=900):
    """Few samples are cases. Rare alleles at two markers together raise the risk, which gives small p."""
    random = np.random.default_rng(2)
    x = random.binomial(2, np.geomspace(0.015, 0.08, m), (n, m)).astype(float)
    age = random.normal(size=n)
    site = random.integers(3, size=n)
    log_odds = -4.2 + 0.5 * age + 0.4 * site + 4.5 * (x[:, ::2] * x[:, 1::2]).sum(axis=1)
    pheno = pd.DataFrame({"status": (random.logistic(size=n) < log_odds) * 1.0, "age": age, "site": site})
    x[random.random(x.shape) < 0.02] = np.nan
    return x, pheno


def design_of(row, x, fixed):
    """The samples that are called at both of a row's markers, and their columns, of which ab is the last."""
    a = x[:, row.index1 - 1]
    b = x[:, row.index2 - 1]
    is_called = ~np.isnan(a + b)
    return is_called, naive_pairs.basis(np.column_stack([fixed, a, b])[is_called]), (a * b)[is_called]


def fixed_effects(pheno, covariates=(), factors=()):
    levels = [pheno[name].to_numpy() for name in factors]
    return naive_pairs.basis(naive_pairs.design(len(pheno), [pheno[name] for name in covariates], levels))


MODELS = [{}, {"factors": ["site"]}, {"covariates": ["age"], "factors": ["site"]}]


@pytest.mark.parametrize("model", MODELS)
def test_p_is_the_saddlepoint_p_of_the_score_where_that_is_larger(model, mode):
    x, pheno = few_cases()
    y = pheno["status"].to_numpy()
    fixed = fixed_effects(pheno, **model)
    pairs = plm_cluster.epistasis(x, pheno=pheno, test="logistic", mode=mode, **AS_GIVEN, **model).pairs

    log_odds = fixed @ naive_logistic.glm(fixed, y)[0]
    weights = special.expit(log_odds) * special.expit(-log_odds)
    leverages = weights * np.diag(fixed @ np.linalg.pinv(naive_logistic.information(fixed, log_odds)) @ fixed.T)
    dispersion = np.average(1 / (1 - leverages), weights=weights) if model else 1
    expected = pairs["neg_log10_p_nominal"].to_numpy().copy()
    for row in pairs[pairs["p_nominal"] < 0.01].itertuples():
        is_called, others, product = design_of(row, x, fixed)
        mu = special.expit(others @ naive_logistic.glm(others, y[is_called])[0])
        roots = np.sqrt(mu * (1 - mu))
        z = product - others @ np.linalg.lstsq(others * roots[:, None], product * roots)[0]
        robust = StatusTail(mu).scores(z[None], z[None] @ (y[is_called] - mu) / np.sqrt(dispersion))[0]
        if robust < row.neg_log10_p_nominal - np.log10(1.3):
            expected[row.Index] = robust
    np.testing.assert_allclose(pairs["neg_log10_p"], expected, 1e-6)
    assert (pairs["p"] > pairs["p_nominal"]).any() and pairs["p"].is_monotonic_increasing


def test_a_cells_mean_deviance():
    totals = np.array([1.0, 2, 7, 30, 500, 500, 40, 3000])
    chances = np.array([0.5, 0.5, 0.2, 0.3, 0.001, 0.019, 0.5, 0.1])
    for n, p, found in zip(totals, chances, mean_deviances(totals, chances), strict=True):
        cases = np.arange(n + 1)
        deviances = 2 * (special.rel_entr(cases, n * p) + special.rel_entr(n - cases, n * (1 - p)))
        assert found == pytest.approx(stats.binom.pmf(cases, n, p) @ deviances, rel=2e-3)


@pytest.mark.parametrize("test", ["logistic", "boost"])
@pytest.mark.slow
def test_matched_pairs_give_no_false_hit(test):
    """With a level for each case and its control, the nominal statistics are twice as large as they should be."""
    x = np.random.default_rng(0).binomial(2, 0.4, (160, 16)).astype(float)
    pheno = pd.DataFrame({"status": np.arange(160) % 2, "match": np.arange(160) // 2})
    pairs = plm_cluster.epistasis(x, pheno=pheno, test=test, factors="match", **AS_GIVEN).pairs
    assert (pairs["p_nominal"] < 0.01).sum() > 3 >= (pairs["p"] < 0.01).sum()


@pytest.mark.parametrize("covariates", [[], ["age"], ["age", "copy"]])
def test_a_separated_pair_is_a_result(covariates, mode):
    """With `copy` among the covariates, the second marker's own effect is aliased."""
    random = np.random.default_rng(1)
    x = random.binomial(1, 0.3, (400, 5)).astype(float)
    status = (random.random(400) < 0.3) | (x[:, 1] * x[:, 3] > 0)
    pheno = pd.DataFrame({"status": status * 1.0, "age": random.normal(size=400), "copy": x[:, 3]})
    x[::23, 1] = np.nan
    result = plm_cluster.epistasis(x, pheno=pheno, covariates=covariates, test="logistic", mode=mode, **AS_GIVEN)
    best = result.pairs.iloc[0]
    assert (best["index1"], best["index2"], best["mean_11"]) == (2, 4, 1)
    assert best["p"] < 1e-6 and best["stat"] == pytest.approx(best["lrt"])
    assert result.separated.empty and result.run["pairs_tested"] == 10 and not result.run["warnings"]
    is_called, others, product = design_of(best, x, fixed_effects(pheno, covariates))
    beta, se = naive_logistic.firth(np.column_stack([others * 20, product]), status[is_called])
    np.testing.assert_allclose([best["beta"], best["se"]], [beta[-1], se[-1]], 1e-6)


@pytest.mark.parametrize(("test", "trait"), [("correlation", "status"), ("hsic", "status"), ("hsic", "y")])
def test_z_stays_and_the_regression_ranks(test, trait, mode):
    x, pheno = few_cases()
    pheno["y"] = pheno["status"] + np.random.default_rng(0).exponential(0.3, len(x))
    options = AS_GIVEN | {"pheno": pheno, "trait": trait, "covariates": "age", "mode": mode}
    pairs = plm_cluster.epistasis(x, test=test, **options).pairs
    plain = plm_cluster.epistasis(x, test=test, plain=True, **options).pairs
    both = pairs.merge(plain, on=KEYS, suffixes=("", "_plain"))
    assert len(both) > 50
    np.testing.assert_allclose(both[["stat", "p_nominal"]], both[["stat_plain", "p_plain"]], 1e-9)
    np.testing.assert_allclose(both["p_regression"], both["p_regression_plain"], 1e-6)
    assert pairs["p"].is_monotonic_increasing and (pairs["p"] >= pairs["p_regression"] * (1 - 1e-9)).all()
    if trait == "y":
        linear = plm_cluster.epistasis(x, test="linear", **options).pairs
        same = [*KEYS, "p", "neg_log10_p", "beta"]
        pd.testing.assert_frame_equal(pairs[same], linear[same])


@pytest.mark.parametrize("test", ["hsic", "correlation"])
@pytest.mark.slow
def test_few_cases_and_rare_alleles_give_no_false_hit(test):
    random = np.random.default_rng(0)
    x = random.binomial(2, np.geomspace(0.01, 0.3, 120), (1000, 120)).astype(float)
    pheno = pd.DataFrame((random.random((1000, 3)) < 0.1) * 1.0).add_prefix("status")
    options = AS_GIVEN | {"pheno": pheno, "trait": "all", "test": test, "top": 1}
    bonferroni = 0.05 / (120 * 119 / 2)
    assert (plm_cluster.epistasis(x, plain=True, **options).pairs["p"] < bonferroni).tolist() == [True] * 3
    assert (plm_cluster.epistasis(x, **options).pairs["p"] > bonferroni).tolist() == [True] * 3


def test_two_markers_that_tag_one_locus_are_no_hit_of_the_odds_ratio():
    """The locus has its allele only where both of the first two markers have theirs."""
    random = np.random.default_rng(0)
    alleles = random.random((2, 3000, 8)) < 0.5
    alleles[..., 2] = alleles[..., 0] & alleles[..., 1]
    x = alleles.sum(axis=0).astype(float)
    pheno = pd.DataFrame({"status": (random.logistic(size=3000) < 2.5 * x[:, 2] - 1.2) * 1.0})
    options = {"pheno": pheno, "test": "odds-ratio", "kinship": "none", "quiet": True}
    plain = plm_cluster.epistasis(x, plain=True, **options).pairs
    pairs = plm_cluster.epistasis(x, **options).pairs
    assert plain["p"][0] < 1e-6 and pairs["p"][0] > 0.05 / len(pairs)
    both = pairs.merge(plain, on=KEYS, suffixes=("", "_plain"))
    np.testing.assert_allclose(both[["stat", "p_nominal"]], both[["stat_plain", "p_plain"]], 1e-9)


@pytest.mark.usefixtures("rough_figures")
def test_the_default_test_follows_the_trait(capsys, tmp_path):
    x, pheno = few_cases()
    pheno = pd.DataFrame({"ill": np.where(pheno["status"], "case", "control"), "age": pheno["age"]})
    both = plm_cluster.epistasis(x, pheno=pheno, trait="ill,age", top=5, out=tmp_path / "both")
    assert "Two values, and so the logistic test: " in capsys.readouterr().out
    assert both.run["choices"]["test"] == {"ill": "logistic"}
    for trait, test in (("ill", "logistic"), ("age", "linear")):
        alone = plm_cluster.epistasis(x, pheno=pheno, trait=trait, test=test, top=5, quiet=True).pairs
        rows = both.pairs[both.pairs["trait"] == trait].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows[alone.columns], alone, check_dtype=False)
    page = plm_cluster.report(tmp_path / "both", quiet=True).read_text()
    assert "logistic regression" in page and "an F test" in page


def test_the_default_test_of_a_plain_run_is_linear():
    x, pheno = few_cases()
    result = plm_cluster.epistasis(x, pheno=pheno, trait="status", top=5, quiet=True, plain=True)
    assert result.run["options"]["test"] == "linear" and result.pairs["df_resid"].count() == 5


@pytest.mark.parametrize("options", [{"test": "linear"}, {"test": "genotype-interaction"}, {"plain": True}])
def test_a_test_for_numbers_reads_a_status_in_words(options):
    x, pheno = few_cases(m=6)
    pheno["ill"] = np.where(pheno["status"], "case", "control")
    pheno["arm"] = np.where(pheno["status"], "A", "B")
    in_words, in_numbers = (
        plm_cluster.epistasis(x, pheno=pheno, **AS_GIVEN | options | {"trait": trait}).pairs.drop(columns="trait")
        for trait in ("ill", "status")
    )
    pd.testing.assert_frame_equal(in_words, in_numbers)
    with pytest.raises(plm_cluster.InputError, match="Write them as 0 and 1, or give --test logistic"):
        plm_cluster.epistasis(x, pheno=pheno, **AS_GIVEN | options | {"trait": "arm"})


def families(m=14, n=400, effect=1.0):
    """Families of fifty differ in their frequencies and in their risk. The first two markers have main effects."""
    random = np.random.default_rng(5)
    family = np.arange(n) // 50
    x = random.binomial(2, random.beta(1.5, 1.5, (n // 50, m))[family]).astype(float)
    age = random.normal(size=n)
    of_markers = effect * (0.7 * x[:, 0] - 0.7 * x[:, 1] + (x[:, 2] - 1) * (x[:, 3] - 1))
    log_odds = 1.8 * random.normal(size=n // 50)[family] + 0.4 * age + of_markers - 0.7
    pheno = pd.DataFrame({"status": (random.logistic(size=n) < log_odds) * 1.0, "age": age})
    return x, pheno, (family == family[:, None]) * 1.0


@pytest.mark.parametrize("test", ["logistic", "boost"])
def test_related_samples_are_refitted_nearly_as_pql_does(test, mode):
    """The naive fit estimates all the genetic effects again for each pair. Those and the markers' effects are large."""
    x, pheno, kinship = families(m=4, n=300)
    y = pheno["status"].to_numpy()
    options = AS_GIVEN | {"kinship": kinship, "covariates": "age", "test": test, "mode": mode}
    result = plm_cluster.epistasis(x, pheno=pheno, **options)
    record = result.run["traits"]["status"]
    assert record["model"] == "logistic-mixed" and record["vg"] > 0.3
    fixed = fixed_effects(pheno, ["age"])
    assert len(result.pairs) == 6
    for row in result.pairs.itertuples():
        a = x[:, row.index1 - 1]
        b = x[:, row.index2 - 1]
        if test == "logistic":
            smaller = np.column_stack([fixed, a, b])
            larger = np.column_stack([fixed, a, b, a * b])
        else:
            smaller, larger = (naive_pairs.design(len(y), fixed.T, terms) for terms in ((a, b), [3 * a + b]))
            smaller = naive_pairs.basis(smaller)
            larger = naive_pairs.basis(larger)
        without, full = (naive_logistic.Pql(columns, y, kinship, record["vg"]) for columns in (smaller, larger))
        ratio = row.lrt if test == "logistic" else row.stat
        assert ratio == pytest.approx(without.deviance - full.deviance, rel=0.1, abs=0.1)
        if test == "logistic":
            assert (row.beta, row.se) == pytest.approx((full.beta[-1], full.se[-1]), rel=0.1, abs=0.02)


@pytest.mark.parametrize("test", ["logistic", "boost", "correlation", "hsic"])
@pytest.mark.slow
def test_relatives_give_no_false_hit(test, mode):
    x, pheno, kinship = families(m=30, n=600, effect=0)
    x[::31, ::3] = np.nan
    options = AS_GIVEN | {"pheno": pheno, "test": test, "top": 5, "mode": mode}
    bonferroni = 0.05 / (30 * 29 / 2)
    assert plm_cluster.epistasis(x, **options).pairs["p"][0] < bonferroni
    assert plm_cluster.epistasis(x, **options | {"kinship": kinship}).pairs["p"][0] > bonferroni


@pytest.mark.parametrize("test", ["logistic", "boost"])
def test_steps_and_permutations_in_related_samples(test):
    x, pheno, kinship = families(m=8, effect=1.5)
    options = AS_GIVEN | {"kinship": kinship, "test": test, "pair_steps": 2, "permutations": 19}
    result = plm_cluster.epistasis(x, pheno=pheno, **options)
    first, second = result.pair_steps[KEYS].to_numpy().tolist()
    assert first == [3, 4] != second
    assert result.pairs["p_adjusted"][0] == 0.05
    assert 1 < result.permutations["neg_log10_p"].median() < 2.2, "the best of 28 tests"


@pytest.mark.parametrize(("test", "is_related"), [("auto", True), ("boost", False), ("hsic", False)])
@pytest.mark.slow
def test_parts_equal_the_whole_run(test, is_related, tmp_path):
    x, pheno, kinship = families(effect=1.5)
    pheno.rename_axis("id").to_csv(tmp_path / "pheno.csv")
    store = plm_cluster.convert(pd.DataFrame(x), out=tmp_path / "calls.h5", quiet=True)
    pd.DataFrame(kinship).to_csv(tmp_path / "kinship.tsv", sep="\t")
    options = {"pheno": tmp_path / "pheno.csv", "trait": "status", "test": test, "permutations": 2, "quiet": True}
    options["kinship"] = tmp_path / "kinship.tsv" if is_related else "none"
    plm_cluster.epistasis(store, out=tmp_path / "whole", **options)
    for part in range(1, 6):
        plm_cluster.epistasis(store, out=tmp_path / "parts", part=f"{part}/5", **options)
    plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_same_tables(tmp_path / "parts", tmp_path / "whole")
