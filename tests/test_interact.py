"""--interact with a factor of the samples, such as sex or family, against R and against whole fits."""

import numpy as np
import pandas as pd
import pytest
import scipy
from packaging.version import Version
from scipy import stats

import plm_cluster
from plm_cluster.stats.term_fits import FTests, TermFits, by_welch

from .crosses import as_bed, cross
from .helpers import read_table
from .naive_models import double_centred, kinship, population
from .naive_terms import Twin, level_columns, restricted_deviance
from .test_coding import with_kinship

TERMS = {"trait": "y", "interact": "family", "covariates": "age", "quiet": True}


def study(seed=0, **sizes):
    """With a locus that acts in one family. Many markers do not vary in some family."""
    x, pheno, _ = population(seed, **sizes)
    pheno["y"] += 2 * x["m7"].fillna(1) * (pheno["family"] == "F1")
    x.iloc[:, 20:] = x.iloc[:, 20:].fillna(0)
    x["m3"] = x["m3"].fillna(0) * (pheno["family"] == "F2")
    pheno["pen"] = np.arange(len(x)) % 5
    return x, pheno


def twin_of(x, pheno, covariance=None, factors=("family",)):
    fixed = np.column_stack([*(pd.get_dummies(pheno[name]) for name in factors), pheno["age"]])
    columns = {name: level_columns(calls, pheno["family"]) for name, calls in x.items()}
    return Twin(pheno["y"], fixed, columns, np.ones(pheno["family"].nunique()), covariance)


def assert_same_scan(result, twin, others=(), rtol=1e-8):
    scan = result.scan
    expected = twin.scan(others)
    assert scan["marker"].tolist() == expected.index.tolist()
    assert scan["df"].tolist() == expected["df"].tolist()
    np.testing.assert_allclose(scan[["F", "p_nominal"]], expected[["F", "p"]], rtol=rtol, atol=1e-11)
    joint = twin.scan(others, is_joint=True).loc[expected.index]
    np.testing.assert_allclose(scan[["F_joint", "p_joint_nominal"]], joint[["F", "p"]], rtol=rtol)
    slopes = result.slopes
    is_fitted = slopes["beta"].notna().to_numpy()
    assert is_fitted.sum() == joint["df"].sum()
    for name in "beta", "se":
        np.testing.assert_allclose(slopes[name][is_fitted], np.hstack(expected[name])[is_fitted], rtol=rtol)


def test_marker_by_sex_against_r(data, mode):
    given = {"pheno": data / "mice/pheno.tsv", "trait": "pheno1", "interact": "sex", "mode": mode, "quiet": True}
    result = plm_cluster.scan(data / "mice/mouse_hs1940.bed", plain=True, **given)
    expected = read_table(data / "models/marker_by_sex_pheno1.tsv").set_index("marker")
    scan = result.scan.set_index("marker")
    assert len(scan) == 10_957
    np.testing.assert_allclose(scan["p"].nsmallest(30), expected["p"], rtol=1e-6)
    same = ["beta", "se", "F", "p", "F_joint", "p_joint"]
    np.testing.assert_allclose(scan.loc[expected.index, same], expected[same], rtol=1e-8)
    of_first_sex = result.slopes.query("level == '1'").set_index("marker")["beta"]
    np.testing.assert_allclose(of_first_sex[expected.index], expected["beta_g"], rtol=1e-8)


@pytest.mark.parametrize("scale", [1, 0.77], ids=["calls", "dosages"])
def test_a_scan_beside_a_larger_factor_and_a_marker(mode, scale, tmp_path):
    x, pheno = study()
    x = (x * scale).round(2)
    result = plm_cluster.scan(x, pheno=pheno, factors="pen", condition=["m30"], mode=mode, out=tmp_path, **TERMS)
    assert set(result.scan["df"]) == {1, 2} and "m3" not in set(result.scan["marker"])
    assert_same_scan(result, twin_of(x, pheno, factors=("family", "pen")), ["m30"])
    for name in "scan", "slopes":
        written = read_table(tmp_path / f"{name}.tsv")
        assert list(written) == list(getattr(result, name))
        numbers = written.dropna(axis=1, how="all").select_dtypes("number")
        np.testing.assert_allclose(numbers, getattr(result, name)[list(numbers)], rtol=1e-10)


def test_sex_may_come_from_the_genotypes_file(tmp_path):
    calls, places, is_male = cross()
    sexes = np.where(is_male, 1, 2) * (np.arange(len(calls)) >= 3)
    bed = as_bed(tmp_path / "f2.bed", calls, places, sexes)
    pheno = pd.DataFrame({"y": np.random.default_rng(0).normal(size=len(calls))}, calls.index)
    options = {"trait": "y", "interact": "sex", "kinship": "none", "quiet": True}
    found = plm_cluster.scan(bed, pheno=pheno, **options)
    expected = plm_cluster.scan(bed, pheno=pheno.assign(sex=np.array([None, "male", "female"])[sexes]), **options)
    assert found.run["traits"]["y"]["samples_left_out"]["missing_factor"] == 3
    pd.testing.assert_frame_equal(found.slopes, expected.slopes)


def test_selection_with_drops(mode):
    x, pheno = study(1)
    rule = {"enter": 0.5, "exit": 0.02}
    result = plm_cluster.forward(x, pheno=pheno, steps=5, plain=True, mode=mode, **rule, **TERMS)
    twin = twin_of(x, pheno)
    steps, inside = twin.forward(5, **rule)
    assert "drop" in set(result.steps["action"])
    pd.testing.assert_frame_equal(result.steps[list(steps)], steps, check_dtype=False, rtol=1e-8)
    assert inside
    for marker in inside:
        rows = result.model[result.model["term"] == marker]
        expected = twin.test(marker, [other for other in inside if other != marker])
        assert rows["level"].tolist() == ["F0", "F1", "F2"]
        assert (rows["F"].iloc[0], rows["df"].iloc[0]) == pytest.approx((expected["F"], expected["df"]), rel=1e-8)
        assert rows["beta"].fillna(0).to_numpy() == pytest.approx(expected["beta"], abs=1e-8)


def test_a_plain_mixed_model(mode):
    x, pheno = study(2)
    result = plm_cluster.scan(x, pheno=pheno, kinship=kinship(x), plain=True, mode=mode, **TERMS)
    record = result.run["traits"]["y"]
    assert record["heritability"] > 0.2
    expected = twin_of(x, pheno, with_kinship(x, record)).scan()
    np.testing.assert_allclose(result.scan[["F", "p"]], expected[["F", "p"]], rtol=1e-7)


def test_polygenes_that_differ_between_the_levels_get_a_variance(mode):
    x, pheno = study(2, n=150)
    effects = np.random.default_rng(0).normal(0, 0.3, (40, 3))
    pheno["y"] += (x.fillna(1) @ effects * pd.get_dummies(pheno["family"]).to_numpy()).sum(axis=1)
    result = plm_cluster.scan(x, pheno=pheno, kinship=kinship(x), mode=mode, **TERMS)
    record = result.run["traits"]["y"]
    shared = double_centred(kinship(x))
    within = shared * (pheno[["family"]].to_numpy() == pheno["family"].to_numpy())

    def covariance(variances):
        return variances[0] * shared + variances[1] * within + variances[2] * np.eye(150)

    share = record["within_levels"]
    found = np.array([record["vg"] * (1 - share), record["vg"] * share, record["ve"]])
    twin = twin_of(x, pheno, covariance(found))
    assert_same_scan(result, twin, rtol=1e-7)
    changes = 1 + 0.01 * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    assert np.argmin([restricted_deviance(twin.y, twin.fixed, covariance(found * change)) for change in changes]) == 0


def test_a_small_level_of_large_variance_gives_no_hit(mode):
    x, pheno, _ = population(0, n=400, m=400, n_families=1)
    is_small = np.arange(400) < 50
    pheno = pheno.assign(y=np.random.default_rng(0).normal(size=400) * (1 + 4 * is_small), family=is_small * 1)
    result = plm_cluster.scan(x, pheno=pheno, kinship="none", mode=mode, **TERMS)
    record = result.run["traits"]["y"]
    assert record["n_bonferroni"] == 0 < record["n_bonferroni_nominal"]
    assert result.scan["p_joint_nominal"].min() < 1e-7 and result.scan["p_joint"].min() > 1e-4


@pytest.mark.skipif(Version(scipy.__version__) < Version("1.16"), reason="this SciPy has no Welch's ANOVA")
def test_welchs_test_of_means_is_that_of_slopes_whose_column_is_constant():
    rng = np.random.default_rng(0)
    groups = [rng.normal(mean, sd, n) for mean, sd, n in ((0, 1, 40), (1, 3, 12), (0.5, 2, 25))]
    sizes = np.array([len(group) for group in groups])
    means = np.array([[group.mean()] for group in groups])
    variances = np.array([group.var(ddof=1) for group in groups])
    tests = FTests(np.ones(1), np.array([2]), np.ones(1), np.array([74]))
    fits = TermFits(means, np.diag(1 / sizes)[..., None], tests, tests)
    (factor,), (df,) = by_welch(fits, variances, sizes - 1, is_joint=False)
    squares = sizes * (means[:, 0] - np.average(means[:, 0], weights=sizes)) ** 2
    f = squares.sum() / 2 / np.average(variances, weights=squares) * factor
    assert stats.f.sf(f, 2, df) == pytest.approx(stats.f_oneway(*groups, equal_var=False).pvalue, rel=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coding": "dominance"}, "cannot go with --coding dominance"),
        ({"nest": "pen"}, "--nest cannot go with --interact"),
        ({"interact": "age"}, "leave it out of --covariates"),
        ({"interact": "tray"}, "tray has 40 levels, and the limit for --interact is 32"),
        ({"interact": "famly"}, 'Did you mean "family"'),
        ({"keep": [f"s{number}" for number in range(20)]}, "family has 1 level, and --interact needs two"),
    ],
)
def test_refusals(options, message):
    x, pheno = study()
    with pytest.raises(plm_cluster.InputError, match=message):
        plm_cluster.forward(x, pheno=pheno.assign(tray=np.arange(90) % 40), **TERMS | options)
