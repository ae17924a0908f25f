"""Each model against R's answers for a small simulated study. Those, and the script that made them, are in r/."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plm_cluster

from .helpers import ROOT, read_table

FOLDER = ROOT / "tests/r"
PHENO = FOLDER / "pheno.tsv"
QUANTITY = {"pheno": PHENO, "trait": "y", "factors": "family", "covariates": "age", "plain": True, "quiet": True}
STATUS = {"pheno": PHENO, "trait": "status", "covariates": "age", "plain": True, "quiet": True}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    out = tmp_path_factory.mktemp("r") / "genotypes.h5"
    return plm_cluster.convert(FOLDER / "genotypes.tsv", map=FOLDER / "map.tsv", out=out, quiet=True)


def assert_as_in_r(table, name, rtol=1e-8, atol=0.0):
    """The same rows in the same order, in each of the columns that R's table has."""
    expected = read_table(FOLDER / f"{name}.tsv")
    numbers = list(expected.select_dtypes("number"))
    names = [column for column in expected if column not in numbers]
    assert table[names].to_numpy().tolist() == expected[names].to_numpy().tolist()
    assert_allclose(table[numbers].astype(float), expected[numbers], rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("scan", {}),
        ("dominance", {"coding": "dominance"}),
        ("genotypic", {"coding": "genotypic"}),
        ("by_sex", {"interact": "sex"}),
    ],
)
def test_scans_equal_lm(store, mode, name, options):
    assert_as_in_r(plm_cluster.scan(store, mode=mode, **QUANTITY | options).scan, name)


@pytest.mark.parametrize(("name", "options"), [("forward", {}), ("nested", {"nest": "family"})])
def test_forward_regression_equals_lm(store, mode, name, options):
    assert_as_in_r(plm_cluster.forward(store, steps=4, enter=1, mode=mode, **QUANTITY | options).steps, name)


def test_a_status_equals_glm(store, mode):
    assert_as_in_r(plm_cluster.scan(store, model="logistic", mode=mode, **STATUS).scan, "logistic_scan", 1e-6)
    fitted = plm_cluster.fit(store, model="logistic", marker_terms="m7,m22", **STATUS)
    assert_as_in_r(fitted.model, "logistic_fit", 1e-6)


def test_pairs_equal_lm_and_glm(store, mode):
    assert_as_in_r(plm_cluster.epistasis(store, top=20, mode=mode, **QUANTITY).pairs, "pairs")
    pairs = plm_cluster.epistasis(store, top=20, test="logistic", mode=mode, **STATUS).pairs
    assert_as_in_r(pairs, "logistic_pairs", 1e-5)


def test_the_mixed_model_equals_rrblup(store, mode):
    """rrBLUP's search for the variances has about four digits."""
    kinship = plm_cluster.kinship(store, components=0, mode=mode, quiet=True).kinship
    found = plm_cluster.scan(store, kinship=kinship, mode=mode, **QUANTITY | {"factors": None})
    assert_as_in_r(found.scan, "mixed_scan", 1e-3, 1e-5)
    variances = read_table(FOLDER / "gblup_variances.tsv").query("fold == 0")
    assert_allclose(found.thresholds[["vg", "ve"]], variances[["vg", "ve"]], rtol=1e-4)


def test_gblup_equals_rrblup(store, mode):
    found = plm_cluster.predict(store, fold_by="fold", mode=mode, **QUANTITY | {"factors": None})
    assert_as_in_r(found.predictions, "gblup", 0, 1e-4)
    assert_as_in_r(found.effects, "gblup_effects", 0, 1e-4)
    whole = pd.DataFrame([found.run["traits"]["y"]]).assign(fold=0)
    assert_as_in_r(pd.concat([whole, found.folds]), "gblup_variances", 1e-4)


def test_fine_mapping_equals_susier(store, tmp_path):
    plm_cluster.scan(store, pheno=PHENO, trait="y", plain=True, mode="cpu", quiet=True, out=tmp_path)
    found = plm_cluster.loci(tmp_path, whole_chromosome=True, quiet=True)
    first_of_set = found.credible.set_index("marker").groupby(["locus", "set"])["index"].transform("min")
    markers = found.regions.sort_values("index")
    assert len(first_of_set)
    assert_as_in_r(markers.assign(first_of_set=markers["marker"].map(first_of_set).fillna(0)), "susie", 0, 1e-3)


def test_a_trial_equals_lme4_and_lm():
    options = {"pheno": FOLDER / "trial.tsv", "factors": "site:block", "quiet": True}
    found = plm_cluster.means(**options)
    ordinary = plm_cluster.means(environment="none", **options).lines
    lines = found.lines.assign(ordinary_blue=ordinary["blue"], ordinary_se=ordinary["se"])
    assert_as_in_r(lines.sort_values("id"), "trial_lines", 0, 1e-5)
    assert_as_in_r(found.variances, "trial_variances", 1e-5)
