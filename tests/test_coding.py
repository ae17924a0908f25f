"""--coding dominance and genotypic, against R and against whole fits."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.methods.permutations import orders_of

from .helpers import read_table, screen_toy_problems
from .naive_models import double_centred, kinship, population
from .naive_terms import Twin, dominance_columns

CODINGS = "dominance", "genotypic"
TERMS = {"trait": "y", "factors": "family", "covariates": "age", "quiet": True}


def study(seed=0, **sizes):
    """With an overdominant locus, and markers that have two classes, one homozygote, or no call."""
    x, pheno, _ = population(seed, **sizes)
    pheno["y"] += 1.5 * (x["m7"] == 1)
    x["m1"] = x["m1"].clip(upper=1)
    x["m2"] = 2 * x["m2"].clip(upper=1)
    x["m3"] = x["m1"].mask(x.index == "s5", 2)
    x["m4"] = np.nan
    x["m8"] = 2 - x["m7"]
    return x, pheno


def twin_of(x, pheno, coding, ploidy=2, covariance=None, trait="y"):
    pheno = pheno.dropna(subset=trait)
    fixed = np.column_stack([pd.get_dummies(pheno["family"]), pheno["age"]])
    columns = {name: dominance_columns(calls, ploidy) for name, calls in x.loc[pheno.index].items()}
    return Twin(pheno[trait], fixed, columns, np.array([1, 0]) if coding == "dominance" else None, covariance)


def assert_same_scan(scan, expected, rtol=1e-8):
    assert scan["marker"].tolist() == expected.index.tolist()
    assert scan["df"].tolist() == expected["df"].tolist()
    np.testing.assert_allclose(scan[["F", "p_nominal"]], expected[["F", "p"]], rtol=rtol, atol=1e-11)
    has_both = scan["beta_dominance"].notna().to_numpy() & scan["beta"].notna().to_numpy()
    assert has_both.mean() > 0.8
    for name in "beta", "se":
        ours = scan[[name, f"{name}_dominance"]][has_both]
        np.testing.assert_allclose(ours, np.vstack(expected[name])[has_both], rtol=rtol)


def with_kinship(x, record):
    return np.eye(len(x)) + record["vg"] / record["ve"] * double_centred(kinship(x))


@pytest.mark.parametrize(("coding", "name", "test"), [("dominance", "1df", "_dom"), ("genotypic", "2df", "2")])
def test_against_r(data, mode, coding, name, test):
    mice = data / "mice"
    given = {"pheno": mice / "pheno.tsv", "trait": "pheno1", "coding": coding, "mode": mode, "quiet": True}
    scan = plm_cluster.scan(mice / "mouse_hs1940.bed", plain=True, **given).scan.set_index("marker")
    expected = read_table(data / f"models/dominance_{name}_pheno1.tsv").set_index("marker")
    assert scan["beta_dominance"].count() == 10_294
    assert scan["p"].nsmallest(30).to_numpy() == pytest.approx(expected[f"p{test}"].to_numpy(), rel=1e-6, abs=0)
    ours = scan.loc[expected.index, ["beta", "se", "beta_dominance", "se_dominance", "F"]]
    np.testing.assert_allclose(ours, expected[["a", "a_se", "d", "d_se", f"F{test}"]], rtol=1e-8)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_scan_of_two_traits_given_a_marker(mode, coding):
    x, pheno = study()
    options = TERMS | {"trait": "y,z", "coding": coding, "condition": ["m20"], "mode": mode}
    result = plm_cluster.scan(x, pheno=pheno, **options)
    assert set(result.scan["trait"]) == {"y", "z"}
    for trait, scan in result.scan.groupby("trait"):
        assert_same_scan(scan, twin_of(x, pheno, coding, trait=trait).scan(["m20"]))
        record = result.run["traits"][trait]
        assert record["markers_tested"] == len(scan) == 40 - sum(record["markers_left_out"].values())
    few = plm_cluster.scan(x, pheno=pheno, max_p=0.02, **options).scan
    assert 0 < len(few) < len(result.scan)
    pd.testing.assert_frame_equal(few, result.scan.query("p <= 0.02").reset_index(drop=True))


@pytest.mark.parametrize("ploidy", [1, 2, 4])
def test_dosages_and_polyploids(mode, ploidy):
    """A ploidy of 1 stands for calls that are written as 0, 0.5 and 1."""
    x, pheno = study(1)
    x = x / 2 * ploidy
    if ploidy > 1:
        x.iloc[:, 10:] = (x.iloc[:, 10:] + np.random.default_rng(0).normal(0, 0.3, (90, 30))).clip(0, ploidy).round(2)
    scan = plm_cluster.scan(x, pheno=pheno, coding="dominance", mode=mode, **TERMS).scan
    assert_same_scan(scan, twin_of(x, pheno, "dominance", ploidy).scan())


@pytest.mark.parametrize("coding", CODINGS)
def test_selection_with_drops(mode, coding):
    x, pheno = study(3)
    x["m30"] = x["m7"].where(np.arange(90) % 2 == 0, x["m25"])  # which stands in for two loci until both are in
    pheno["y"] += 3 * (x["m7"] == 1) + 4 * (x["m25"] == 1) * (np.arange(90) % 2)
    rule = {"enter": 0.2, "exit": 0.05}
    result = plm_cluster.forward(x, pheno=pheno, coding=coding, steps=6, plain=True, mode=mode, **rule, **TERMS)
    twin = twin_of(x, pheno, coding)
    steps, inside = twin.forward(6, **rule)
    assert "drop" in set(result.steps["action"])
    pd.testing.assert_frame_equal(result.steps[list(steps)], steps, check_dtype=False, rtol=1e-8)
    model = result.model.set_index("term").loc[inside]
    assert len(model)
    for marker, row in model.iterrows():
        expected = twin.test(marker, [other for other in inside if other != marker])
        ours = row[["F", "df", "beta", "beta_dominance", "se", "se_dominance"]].tolist()
        assert ours == pytest.approx([expected["F"], expected["df"], *expected["beta"], *expected["se"]], rel=1e-8)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_mixed_model_and_its_screen(mode, coding, monkeypatch):
    x, pheno = study(2)
    options = TERMS | {"pheno": pheno, "coding": coding, "kinship": kinship(x), "mode": mode}
    result = plm_cluster.scan(x, **options)
    record = result.run["traits"]["y"]
    assert record["heritability"] > 0.2
    assert_same_scan(result.scan, twin_of(x, pheno, coding, covariance=with_kinship(x, record)).scan(), rtol=1e-7)
    steps = plm_cluster.forward(x, steps=3, enter=1, **options).steps
    second = twin_of(x, pheno, coding, covariance=with_kinship(x, steps.iloc[0])).scan([steps["marker"][0]])
    assert steps["p_nominal"][1] == pytest.approx(second["p"].min(), rel=1e-7, abs=0)

    screen_toy_problems(monkeypatch)
    screened = plm_cluster.scan(x, **options).scan
    is_exact = screened.pop("exact") == 1
    is_small = result.scan["p_nominal"] < 0.01
    assert is_small.any() and is_exact[is_small].all() and not is_exact.all()
    pd.testing.assert_frame_equal(screened[is_exact], result.scan[is_exact], rtol=1e-8)
    assert np.median(screened["F"] / result.scan["F"]) == pytest.approx(1, abs=0.3)
    pd.testing.assert_frame_equal(plm_cluster.forward(x, steps=3, enter=1, **options).steps, steps, rtol=1e-8)


@pytest.mark.parametrize("command", [plm_cluster.scan, plm_cluster.forward])
def test_permutations(mode, command):
    x, pheno = study()
    found = command(x, pheno=pheno, coding="genotypic", permutations=19, plain=True, mode=mode, **TERMS).permutations
    twin = twin_of(x, pheno, "genotypic")
    residual = twin.y - twin.fixed @ twin.fit()[2]
    for number, order in enumerate(orders_of(0, range(1, 4), np.zeros(90, int))):
        twin.y = residual[order]
        assert found["p"][number] == pytest.approx(twin.scan()["p"].min(), rel=1e-8)


def test_one_outlying_homozygote_is_no_hit(mode):
    x, pheno = study(n=200)
    pheno.loc["s5", "y"] += 25
    options = TERMS | {"pheno": pheno, "coding": "dominance", "mode": mode}
    rare = plm_cluster.scan(x, **options).scan.set_index("marker").loc["m3"]
    assert rare["p_nominal"] < 1e-20 and rare["p"] > 1e-4
    assert plm_cluster.forward(x, plain=True, **options).steps["marker"][0] == "m3"
    assert "m3" not in plm_cluster.forward(x, enter=1e-4, **options).steps["marker"].tolist()
    forced = plm_cluster.forward(x, steps=1, enter=1, **options)
    assert forced.steps["p"][0] == pytest.approx(rare["p"]) == forced.model["p"].iloc[-1]


@pytest.mark.parametrize("command", [plm_cluster.scan, plm_cluster.forward])
@pytest.mark.parametrize(("n_heterozygotes", "is_warned"), [(0, False), (1, True), (5, False)])
def test_dominance_in_a_few_samples_is_warned_of(command, n_heterozygotes, is_warned):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(2 * rng.integers(0, 2, (200, 20)), [f"s{i}" for i in range(200)]).add_prefix("m")
    x.iloc[:n_heterozygotes, 3] = 1
    trait = (x["m3"] + rng.normal(size=200)).rename("y")
    for coding in ("genotypic", "additive"):
        warnings = command(x, pheno=trait, coding=coding, kinship="none", quiet=True).run["warnings"]
        has_warning = any('fewer than 5 samples at "m3"' in warning for warning in warnings)
        assert has_warning == (is_warned and coding == "genotypic")


def test_inbred_lines_with_missing_calls_show_no_dominance(mode):
    x, pheno = study(missing=0.1)
    x = 2 * x.clip(upper=1)
    result = plm_cluster.scan(x, pheno=pheno, coding="dominance", mode=mode, **TERMS)
    assert result.scan.empty
    assert "Inbred lines" in result.run["warnings"][0]
    additive, genotypic = (plm_cluster.scan(x, pheno=pheno, coding=c, **TERMS).scan for c in ("additive", "genotypic"))
    same = ["marker", "beta", "se", "F", "p_nominal"]
    pd.testing.assert_frame_equal(genotypic[same], additive[same], rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nest": "family"}, "--nest cannot go with --coding dominance"),
        ({"criterion": "bic"}, "judges all of a marker's coefficients"),
        ({"trait": "status"}, "Add --model linear"),
    ],
)
def test_refusals(options, message):
    x, pheno = study()
    pheno["status"] = (pheno["y"] > pheno["y"].median()).astype(int)
    with pytest.raises(plm_cluster.InputError, match=message):
        plm_cluster.forward(x, pheno=pheno, coding="dominance", **TERMS | options)
