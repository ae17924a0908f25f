"""The tests of cases and controls beyond their best pairs: the status, permutations, steps, separation and refusals."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import plm_cluster
from plm_cluster import InputError
from plm_cluster.stats import logistic
from plm_cluster.stats.least_squares import LinearFit

from . import naive_cases, naive_pairs
from .helpers import assert_refused, plm, read_table
from .naive_cases import assert_same_rows
from .test_cases_against_naive import analysed, brute_force, scan, study
from .test_epistasis import permuted_within

SMALL = {"m": 12}


def from_file(tmp_path, of_controls, of_cases, missing="NA", header="id\tstatus", change=None, **options):
    """A status as it is typed. Where a value is a list, its spellings take turns."""
    x, pheno = study("outbred", **SMALL)
    cells = [
        missing if np.isnan(status) else np.resize(of_cases if status else of_controls, len(x))[row]
        for row, status in enumerate(pheno["status"])
    ]
    lines = [f"{row}\t{(change or {}).get(row, cell)}" for row, cell in enumerate(cells)]
    (tmp_path / "pheno.tsv").write_text("\n".join([header, *lines]))
    return plm_cluster.epistasis(
        x, pheno=tmp_path / "pheno.tsv", **{"test": "odds-ratio", "top": 2, "plain": True} | options
    )


@pytest.mark.parametrize(
    ("control", "case", "options"),
    [
        ("0", "1", {}),
        (["1", "1.0"], ["2", " 2,0"], {"test": "hsic"}),
        ("1", "2", {"header": "IID\tstatus", "missing": "-9"}),
        ("1", "2", {"missing": "0", "missing_value": 0}),
        ("1", "0", {"case": "0.0"}),
        ("1", "0", {"case": False}),
        (["control", "Control "], ["case", "CASE"], {"missing": "-"}),
        ("healthy", "AD", {"test": "hsic", "missing": ""}),
        ("FALSE", "TRUE", {}),
        ("-", "+", {"missing": "na"}),
        ("U", "A", {}),
        ("1", "2", {"header": "IID\tstatus", "missing": "0", "change": {0: "-9"}, "missing_value": 0}),
        ("none", "blight", {}),
        ("susceptible", "resistant", {"case": "Resistant"}),
    ],
)
def test_codings_of_the_status(control, case, options, tmp_path, capsys):
    result = from_file(tmp_path, control, case, **options)
    assert_same_rows(result.pairs, brute_force("outbred", options.get("test", "odds-ratio"), **SMALL)[:2])
    record = result.run["traits"]["status"]
    assert (record["n_cases"], record["case"].lower()) == (43, np.ravel(case)[0].lower())
    assert f'"{record["case"]}" is a case (43 samples)' in capsys.readouterr().out
    assert not any("sorts last" in warning for warning in result.run["warnings"])


def test_a_guess_at_the_case_is_pointed_out(tmp_path):
    result = from_file(tmp_path, "A", "B")
    assert '"B" is taken as the case because it sorts last' in result.run["warnings"][0]


@pytest.mark.parametrize(
    ("control", "case", "options", "message"),
    [
        ("control", "case", {"change": {9: "csae"}}, 'line 11: status of 9 is "csae". status has 3 values'),
        ("0", "1", {"change": {9: "l"}}, 'line 11: status of 9 is "l"'),
        ("none", "severe", {"change": {9: "missing"}}, "status has 3 values"),
        ("1", "2", {"missing": "0"}, "as in PLINK, add --missing-value=0"),
        ("0", "1", {"missing": "-9"}, "--missing-value=-9"),
        ("control", "NA", {}, 'is "control" in all 173 samples, so it lacks either cases or controls'),
        ("0", "1", {"case": "2"}, '--case is "2", but the values of status are "0"'),
        ("0", "1", {"test": "hsic", "change": {9: "1 cm"}}, "which is not a number"),
    ],
)
def test_a_status_that_is_refused(control, case, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, control, case, **options)


@pytest.mark.parametrize("test", ["odds-ratio", "hsic"])
def test_a_status_in_words_is_not_passed_over(test):
    x, pheno = analysed("outbred", **SMALL)
    columns = {"status": np.where(pheno["status"], "case", "control"), "sex": pheno["batch"] % 2 + 1}
    pheno = pd.DataFrame(columns | {"site": np.where(pheno["family"] > 1, "north", "south")}).reset_index(drop=True)
    with pytest.raises(InputError, match="Say which column"):
        plm_cluster.epistasis(x, pheno=pheno[["status", "sex"]], test=test, quiet=True)
    result = plm_cluster.epistasis(x, pheno=pheno, trait="all", test=test, top=1, quiet=True)
    assert list(result.run["traits"]) == ["status", "sex"]


def test_a_third_value_may_be_removed(tmp_path):
    result = from_file(tmp_path, "control", "case", change={9: "unknown"}, remove=["9"])
    assert result.run["traits"]["status"]["n"] == 215


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        ("boost", {"trait": "y"}, "For a quantitative trait use --test linear"),
        ("mdr", {"covariates": "age"}, "cannot take --covariates"),
        ("odds-ratio", {"factors": "family"}, "cannot take --factors"),
        ("correlation", {"pair_steps": 2}, "cannot take --pair-steps"),
        ("mdr", {"max_p": 0.01}, "gives no p"),
        ("mdr", {"folds": 44}, "has 43 cases, and each of 44 folds needs one"),
        ("boost", {"permutations": 5, "permute_within": "arm"}, "No level of --permute-within has both"),
        ("boost", {"folds": 5}, "--folds is for --test mdr"),
        ("linear", {"case": 1}, "--case is for a test of cases and controls"),
        ("logistic", {"covariates": "y"}, "The covariates tell every case of status from every control"),
        ("logistic", {"factors": "age"}, "216 fixed effects"),
    ],
)
def test_refusals(test, options, message):
    with pytest.raises(InputError, match=message):
        scan("outbred", test, "cpu", SMALL, **options)


@pytest.mark.parametrize("test", ["boost", "logistic", "mdr"])
def test_each_permutation_equals_its_own_scan(test, mode):
    x, pheno = analysed("missing", **SMALL)
    status = pheno["status"].to_numpy()
    strata = pheno["batch"].to_numpy()
    result = scan("missing", test, mode, SMALL, permutations=19, permute_within="batch", seed=4)
    score = "stat" if test == "mdr" else "neg_log10_p"
    for number in (1, 19):
        permuted = permuted_within(status, strata, seed=4, number=number)
        best = naive_cases.pairs(test, x, permuted, np.ones((len(x), 1)))[score][0]
        assert result.permutations[score][number - 1] == pytest.approx(best, rel=1e-6)
    null = result.permutations[score].to_numpy()
    assert result.pairs["p_adjusted"].tolist() == [(1 + (null >= value).sum()) / 20 for value in result.pairs[score]]


@pytest.mark.parametrize("test", ["boost", "logistic"])
def test_pair_steps_equal_naive_selection(test, mode):
    x, pheno = analysed("balanced", **SMALL)
    fixed = np.ones((len(x), 1))
    steps = scan("balanced", test, mode, SMALL, pair_steps=2).pair_steps
    for step in range(2):
        expected = naive_cases.pairs(test, x, pheno["status"].to_numpy(), fixed)[:1]
        assert_same_rows(steps[step : step + 1], expected)
        a = x[:, expected["index1"][0] - 1]
        b = x[:, expected["index2"][0] - 1]
        if test == "logistic":
            fixed = naive_pairs.design(len(x), [a, b, a * b])
        else:
            fixed = naive_pairs.design(len(x), (), [3 * a + b])


@pytest.mark.parametrize("test", ["boost", "hsic"])
def test_no_pair_is_selected_twice(test):
    assert len(scan("balanced", test, "cpu", SMALL, extract=["1", "2"], pair_steps=3).pair_steps) == 1


def test_a_pair_with_no_cases_is_aliased():
    x, pheno = analysed("balanced", **SMALL)
    x = np.where(pheno[["status"]], np.nan, x[:, :2])
    result = plm_cluster.epistasis(x, pheno=pheno["status"].to_numpy(), test="logistic", quiet=True)
    (record,) = result.run["traits"].values()
    assert (record["pairs_left_out"]["aliased"], record["pairs_left_out"]["separated"]) == (1, 0)


def test_a_narrow_separation_is_followed_to_its_limit():
    """The covariate and one marker tell the cases from the controls, but only just, so the cells add nothing."""
    random = np.random.default_rng(0)
    a, b = random.binomial(2, 0.5, (2, 120))
    edge = random.normal(size=120) * np.resize([1, 1e-3], 120)
    model = LinearFit(status := (edge > 0).astype(float), np.zeros(120, int))
    model.add(model.project((edge - 2.0 * a)[None]))
    (ratio,), _ = logistic.cells_ratio(
        logistic.fitted_covariates([model], status)[0].rows((3 * a + b)[None].astype(np.uint8))
    )
    assert ratio < 1e-7


@pytest.mark.parametrize("test", ["boost", "logistic"])
def test_a_family_of_controls_alone_changes_nothing(test):
    x, pheno = analysed("balanced", **SMALL)
    pheno = pheno.assign(status=pheno["status"] * (pheno["family"] != 2)).reset_index(drop=True)
    options = {"pheno": pheno, "trait": "status", "factors": "family", "test": test, "quiet": True}
    everyone = plm_cluster.epistasis(x, **options).pairs
    others = plm_cluster.epistasis(x, remove=pheno.index[pheno["family"] == 2], **options).pairs
    both = everyone.merge(others, on=["index1", "index2"])
    assert len(both) > 40
    np.testing.assert_allclose(both["stat_x"], both["stat_y"], atol=1e-8)


@settings(max_examples=80)
@given(st.lists(st.sampled_from([0, 0, 1, 2, 9, 150, 4000]), min_size=18, max_size=18))
def test_extreme_tables_are_fitted_to_their_limit(counts):
    """Proportional fitting gives an upper bound that falls to the limit, if slowly where no estimate is finite."""
    table = np.reshape(counts, (2, 3, 3))
    fit = np.ones((2, 3, 3))
    for axis in [0, 1, 2] * 400:
        fit *= table.sum(axis, keepdims=True) / np.maximum(fit.sum(axis, keepdims=True), 1e-300)
    bound = 2 * special.rel_entr(table, fit).sum()
    (ratio,), _ = logistic.cells_ratio(logistic.CellCounts.of(table))
    assert ratio <= bound + 1e-8
    is_converged = np.allclose(fit.sum(0), table.sum(0), rtol=1e-9, atol=0)
    assert ratio >= bound - (1e-7 if is_converged else 0.02 * bound + 0.005 * table.max())


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    options = {"markers": 900, "samples": 1500, "qtl": 2, "pairs": 1, "heritability": 0.5, "missing": 0.01}
    return plm_cluster.simulate(
        design="panel", binary=True, **options, quiet=True, out=tmp_path_factory.mktemp("cases")
    )


@pytest.mark.parametrize("test", ["boost", "mdr"])
def test_placement_changes_nothing(planted, test, mode):
    given = {"pheno": planted / "pheno.tsv", "trait": "trait", "test": test, "top": 20, "quiet": True}
    if mode == "cpu":  # a GPU needs all the markers to overflow
        given["min_maf"] = 0.3
    whole = plm_cluster.epistasis(planted / "genotypes.h5", mode="cpu", **given)
    caps = {"host_memory": "150K", "device_memory": "100K", "mode": "cpu" if mode == "cpu" else "auto"}
    capped = plm_cluster.epistasis(planted / "genotypes.h5", **caps, **given)
    (rank,) = capped.run["ranks"]
    assert rank["markers_in_store"] and rank["mode"] == ("cpu" if mode == "cpu" else "hybrid")
    for table in ("pairs", "loci", "folds"):
        pd.testing.assert_frame_equal(getattr(capped, table), getattr(whole, table), rtol=1e-11)
    assert capped.run["traits"] == whole.run["traits"]


@pytest.mark.slow
def test_an_approximate_screen_says_so(planted, tmp_path):
    pheno = read_table(planted / "pheno.tsv").assign(age=np.random.default_rng(0).normal(size=1500))
    pheno.to_csv(tmp_path / "pheno.csv", index=False)
    command = ["epistasis", planted / "genotypes.h5", "--pheno", tmp_path / "pheno.csv", "--covariates", "age"]
    done = plm(*command, "--test", "boost", "--top", 3, "--candidates", 50, "--min-maf", 0.1, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert "The screen takes the model as one offset for each cell. It kept 50 pairs for exact tests" in done.stdout
    best = read_table(tmp_path / "out/pairs.tsv").iloc[0]
    truth = read_table(planted / "truth.tsv").iloc[-1]
    assert {best["marker1"], best["marker2"]} == {truth["marker"], truth["marker2"]}
    assert_refused(plm(*command, "--test", "mdr", "-o", tmp_path / "other"), "Use --test logistic or boost")


def test_in_a_plain_run_separation_is_flagged_and_is_no_hit(tmp_path):
    random = np.random.default_rng(1)
    x = random.binomial(1, 0.3, (400, 5)).astype(float)
    pheno = pd.DataFrame({"ill": (random.random(400) < 0.3) | (x[:, 1] * x[:, 3] > 0), "age": random.normal(size=400)})
    for covariates in ((), "age"):
        options = {"trait": "ill", "covariates": covariates, "test": "logistic", "quiet": True, "overwrite": True}
        result = plm_cluster.epistasis(x, pheno=pheno, out=tmp_path, plain=True, **options)
        (row,) = read_table(tmp_path / "separated.tsv").itertuples()
        assert (row.index1, row.index2, row.mean_11) == (2, 4, 1) and row.p_lrt < 1e-6
        assert len(result.pairs) == result.run["pairs_tested"] == 9 and result.pairs["p"].min() > 1e-3
        assert "no finite estimate" in json.loads((tmp_path / "run.json").read_text())["warnings"][0]
