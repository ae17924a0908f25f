"""Scans, selections and fits of a status: against R, against naive fits, and on traits with nothing to find."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import plm_cluster
from plm_cluster import InputError
from plm_cluster.results import LOG

from . import naive_logistic as naive
from .helpers import read_table, screen_toy_problems
from .naive_models import double_centred, imputed, kinship, population

EFFECTS = {"factors": "family", "covariates": "age", "trait": "sick", "quiet": True}


@pytest.fixture(scope="module")
def study():
    """Genotypes with missing calls, and a status that a few samples lack. Its background makes relatives alike."""
    x, pheno, places = population(4, n=150, m=60)
    rng = np.random.default_rng(2)
    centred = imputed(x) - imputed(x).mean()
    log_odds = 1.8 * centred["m7"] + centred @ rng.normal(0, 0.35, 60) + 0.5 * pheno["age"] - 1
    pheno["sick"] = (1.0 * (rng.random(150) < special.expit(log_odds))).mask(np.arange(150) % 30 == 0)
    return x, pheno, places


class Dense:
    """The same study as matrices."""

    def __init__(self, x, pheno, relationship=None):
        pheno = pheno.dropna(subset="sick")
        self.x = imputed(x.loc[pheno.index])
        self.x = self.x.loc[:, self.x.std() > 0]
        self.y = pheno["sick"].to_numpy()
        families = pd.get_dummies(pheno["family"], drop_first=True)
        self.fixed = np.column_stack([np.ones(len(pheno)), families, pheno["age"]]).astype(float)
        self.kinship = np.zeros((len(pheno), len(pheno)))
        if relationship is not None:
            self.kinship = double_centred(relationship.loc[pheno.index, pheno.index])

    def design(self, markers=()):
        return np.column_stack([self.fixed, self.x[list(markers)]])

    def fit(self, markers=(), ratio=0.0):
        return naive.Pql(self.design(markers), self.y, self.kinship, ratio)


def exercise(data, pheno="casecontrol/pheno.tsv"):
    genotypes = data / "casecontrol/exercise.bed"
    return {"genotypes": genotypes, "pheno": data / pheno, "trait": "case", "factors": "stratum", "quiet": True}


@pytest.mark.parametrize(
    ("name", "pheno"),
    [("logistic_scan", "casecontrol/pheno.tsv"), ("logistic_scan_few_cases", "models/logistic_few_cases.pheno.tsv")],
)
def test_a_scan_matches_glm_spatest_and_logistf(data, name, pheno, mode):
    expected = read_table(data / f"models/{name}.tsv").set_index("marker")
    result = plm_cluster.scan(**exercise(data, pheno), mode=mode)
    assert result.run["traits"]["case"]["model"] == "logistic"
    found = result.scan.set_index("marker").loc[expected.index]
    np.testing.assert_allclose(found["F"], expected["score"], rtol=1e-8)
    np.testing.assert_allclose(found["p_nominal"], expected["p_score"], rtol=1e-6)
    small = expected["p_score"] < 0.01
    assert small.sum() >= 8
    np.testing.assert_allclose(found["p"], expected["p_spa"].where(small, expected["p_score"]), rtol=1e-3)
    np.testing.assert_allclose(found[small][["beta", "se"]], expected[small][["firth_beta", "firth_se_fisher"]], 1e-8)

    plain = plm_cluster.scan(**exercise(data, pheno), model="logistic", plain=True, mode=mode).scan
    plain = plain.set_index("marker").loc[expected.index]
    np.testing.assert_allclose(plain["p"], expected["p_score"], rtol=1e-6)
    finite = small & expected["beta"].notna()
    assert finite.any()
    np.testing.assert_allclose(plain[finite][["beta", "se"]], expected[finite][["beta", "se"]], rtol=1e-8)


def test_forward_and_fit_match_glm(data, mode):
    steps, coef = (read_table(data / f"models/logistic_forward.{name}.tsv") for name in ("steps", "coef"))
    result = plm_cluster.forward(**exercise(data), steps=5, enter=1, mode=mode)
    assert result.steps["marker"].tolist() == steps["marker"].tolist()
    np.testing.assert_allclose(result.steps[["F", "rss"]], steps[["lrt", "deviance"]], rtol=1e-8)
    np.testing.assert_allclose(result.steps["p_nominal"], steps["p"], rtol=1e-6)
    best_in_scan = read_table(data / "models/logistic_scan.tsv").iloc[0]
    assert result.steps["p"][0] == pytest.approx(best_in_scan["p_spa"], rel=1e-3, abs=0)
    np.testing.assert_allclose(result.model[["beta", "se"]], coef[["beta", "se"]], rtol=1e-8)

    fitted = plm_cluster.fit(**exercise(data), marker_terms=steps["marker"].tolist())
    np.testing.assert_allclose(fitted.model[["beta", "se"]], coef[["beta", "se"]], rtol=1e-8)
    np.testing.assert_allclose(fitted.anova["sum_sq"][1:], [*steps["lrt"], steps["deviance"].iloc[-1]], rtol=1e-8)
    np.testing.assert_allclose(fitted.anova["p"][1:-1], result.steps["p"], rtol=1e-6)
    assert fitted.fitted["fitted"].between(0, 1).all() and abs(fitted.fitted["residual"].sum()) < 1e-8


def test_the_best_marker_among_few_cases_is_rs_by_likelihood_ratio(data):
    expected = read_table(data / "models/logistic_scan_few_cases.tsv")
    few = exercise(data, "models/logistic_few_cases.pheno.tsv")
    separated = expected[expected["beta"].isna()]
    assert len(separated)
    for row in separated.head(2).itertuples():
        result = plm_cluster.forward(**few, extract=[row.marker], enter=1)
        assert result.steps["F"][0] == pytest.approx(row.lrt, rel=1e-6)
        assert result.model[["beta", "se"]].iloc[-1].tolist() == pytest.approx([row.firth_beta, row.firth_se_fisher])
    assert plm_cluster.forward(**few, steps=1, enter=1).steps["F"][0] == pytest.approx(expected["lrt"][0], rel=1e-8)


@pytest.mark.parametrize("as_dosages", [False, True])
def test_a_scan_is_the_naive_one(study, as_dosages, mode):
    x, pheno, _ = study
    if as_dosages:
        x = 1.9 * x + np.random.default_rng(0).uniform(0, 0.2, x.shape)
    found = plm_cluster.scan(x, pheno=pheno, condition="m30", mode=mode, **EFFECTS).scan.set_index("marker")
    dense = Dense(x, pheno)
    tolerance = 1e-3 if as_dosages else 1e-8  # a dosage is stored in 16 bits
    assert "m30" not in found.index
    expected = dense.fit(["m30"]).chi_squares(dense.x[found.index].to_numpy())
    np.testing.assert_allclose(found["F"], expected, rtol=tolerance, atol=tolerance / 100)
    checked = found[found["p_nominal"] < 0.01]
    assert len(checked) > 1 and (checked["p"] != checked["p_nominal"]).all()
    for marker, row in checked.iterrows():
        beta, se = naive.firth(dense.design(["m30", marker]), dense.y)
        assert (row["beta"], row["se"]) == pytest.approx((beta[-1], se[-1]), rel=tolerance)


def test_selection_is_the_naive_one(study, mode):
    x, pheno, _ = study
    x = x.assign(twin=2 - x["m7"])
    result = plm_cluster.forward(x, pheno=pheno, criterion="bic", mode=mode, **EFFECTS)
    dense = Dense(x.drop(columns="twin"), pheno)
    inside = []
    for step in [*result.steps.itertuples(), None]:
        before = naive.glm(dense.design(inside), dense.y)[2]
        after = dense.x.drop(columns=inside).apply(lambda one: naive.glm(np.c_[dense.design(inside), one], dense.y)[2])
        falls = before - after
        if step:
            inside.append(falls.idxmax())
            assert (step.marker, step.F) == (inside[-1], pytest.approx(falls.max(), rel=1e-8))
            assert step.bic == pytest.approx(before - falls.max() + (4 + len(inside)) * np.log(len(dense.y)))
    assert len(inside) > 1 and falls.max() < np.log(len(dense.y))
    assert result.steps.set_index("marker").loc["m7", "twins"] == "twin"


def test_a_marker_that_others_replace_is_dropped(mode):
    rng = np.random.default_rng(0)
    a, b = rng.binomial(1, 0.5, (2, 1500))
    x = pd.DataFrame({"a": a, "b": b, "both": np.where(rng.random(1500) < 0.75, a + b, 1)}).rename(str)
    pheno = pd.DataFrame({"sick": 1 * (rng.random(1500) < special.expit(2 * (a + b) - 2))}).rename(str)
    steps = plm_cluster.forward(x, pheno=pheno, enter=0.01, exit=0.02, mode=mode, quiet=True).steps
    assert steps["action"].tolist() == ["add", "add", "add", "drop"]
    assert steps["marker"].tolist()[::3] == ["both", "both"]
    assert steps["rss"][3] == pytest.approx(naive.glm(np.c_[np.ones(1500), a, b], pheno["sick"].to_numpy())[2])


@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_replicate_is_the_selection_among_its_samples(study, bootstrap, mode):
    x, pheno, _ = study
    options = EFFECTS | {"steps": 2, "enter": 1, "mode": mode}
    result = plm_cluster.resample(x, pheno=pheno, replicates=2, bootstrap=bootstrap, **options)
    ids = result.draws["id"].repeat(result.draws["replicate2"])
    alone = plm_cluster.forward(_copies(x, ids), pheno=_copies(pheno, ids), **options)
    replicate = result.replicates[result.replicates["replicate"] == 2]
    assert replicate["marker"].tolist() == alone.steps["marker"].tolist()
    same = ["F", "p_nominal" if bootstrap else "p"]  # a bootstrap's p allows for its repeated samples
    np.testing.assert_allclose(replicate[same], alone.steps[same], rtol=1e-7)
    np.testing.assert_allclose(replicate["beta"], alone.model["beta"][-2:], rtol=1e-7)


def _copies(table, ids):
    return table.loc[ids].set_axis([f"copy{number}" for number in range(len(ids))])


def test_separation_is_a_result(study, mode):
    """One family has no case, one marker is in cases alone, one in that family alone, and one is the status itself."""
    x, pheno, _ = study
    pheno = pheno.assign(sick=pheno["sick"].fillna(0) * (pheno["family"] != "F0"))
    in_cases = pheno["sick"] * (pheno["sick"].cumsum() <= 12)
    x = x.assign(in_cases=in_cases, settled=x["m1"].fillna(0) * (pheno["family"] == "F0"))
    dense = Dense(x, pheno)
    found = plm_cluster.scan(x, pheno=pheno, mode=mode, **EFFECTS).scan.set_index("marker")
    beta, se = naive.firth(dense.design(["in_cases"]), dense.y)
    assert found.loc["in_cases", ["beta", "se"]].tolist() == pytest.approx([beta[-1], se[-1]], rel=1e-7)
    assert found.loc["in_cases", "p"] < 1e-3 and "settled" not in found.index
    others = plm_cluster.scan(x, pheno=pheno[pheno["family"] != "F0"], mode=mode, **EFFECTS).scan.set_index("marker")
    assert others.loc["in_cases", ["F", "p"]].tolist() == pytest.approx(found.loc["in_cases", ["F", "p"]].tolist())

    result = plm_cluster.forward(x.assign(all=pheno["sick"]), pheno=pheno, mode=mode, **EFFECTS)
    assert result.steps["marker"].tolist() == ["all"] and "perfectly" in result.run["traits"]["sick"]["stop"]
    assert np.isfinite(result.model[["beta", "se"]]).all(axis=None) and result.model["beta"].iloc[-1] > 5
    with pytest.raises(InputError, match="leave nothing of sick"):
        plm_cluster.scan(x.assign(all=pheno["sick"]), pheno=pheno, condition="all", mode=mode, **EFFECTS)


def test_a_narrow_gap_between_cases_and_controls_is_separation():
    dose = np.append(np.linspace(-1, -1e-5, 20), np.linspace(1e-5, 1, 20))
    pheno = pd.DataFrame({"sick": 1 * (dose > 0), "dose": dose}).rename("s{}".format)
    model = plm_cluster.fit(pheno=pheno, trait="sick", covariates="dose", quiet=True).model
    expected = naive.firth(np.c_[np.ones(40), dose], pheno["sick"].to_numpy())
    np.testing.assert_allclose(model[["beta", "se"]].T, expected, rtol=1e-6, atol=1e-8)


def test_many_fixed_effects_are_held_while_a_marker_is_fitted(study, monkeypatch):
    x, pheno, _ = study
    options = EFFECTS | {"pheno": pheno}
    scan = plm_cluster.scan(x, **options).scan
    steps = plm_cluster.forward(x, steps=2, enter=1, **options).steps
    monkeypatch.setattr("plm_cluster.stats.column_tests.MOST_REFITTED", 3)
    held = plm_cluster.scan(x, **options).scan
    assert (held["beta"] != scan["beta"]).any() and held["p"].equals(scan["p"])
    np.testing.assert_allclose(held[["beta", "se"]], scan[["beta", "se"]], rtol=0.1)
    pd.testing.assert_frame_equal(plm_cluster.forward(x, steps=2, enter=1, **options).steps, steps)


def test_matched_pairs_get_the_conditional_score_test():
    """It is Σd squared over Σd², for each pair's difference d. The textbook's score test is twice that."""
    rng = np.random.default_rng(0)
    sick = np.arange(200) % 2
    x = pd.DataFrame(rng.binomial(2, 0.3, (200, 30))).rename("s{}".format).add_prefix("m")
    x["m0"] = rng.binomial(2, 0.3 + 0.2 * sick)
    options = {"pheno": x[[]].assign(sick=sick, pair=np.arange(200) // 2), "factors": "pair", "quiet": True}
    differences = x.to_numpy()[1::2] - x.to_numpy()[::2]
    conditional = differences.sum(axis=0) ** 2 / (differences**2).sum(axis=0)
    found = plm_cluster.scan(x, **options).scan
    np.testing.assert_allclose(found["F"], 2 * conditional, atol=1e-9)
    np.testing.assert_allclose(stats.chi2.isf(found["p"], 1), conditional, rtol=0.15, atol=1e-9)
    estimate = naive.glm(differences[:, :1].astype(float), np.ones(100))[0][0]
    assert found["beta"][0] == pytest.approx(estimate, rel=0.15)
    selected = plm_cluster.forward(x, criterion="bic", **options)
    assert selected.steps["marker"].tolist() == ["m0"] and selected.steps["p"][0] == pytest.approx(found["p"][0])
    for model in selected.model, plm_cluster.fit(x, marker_terms="m0", **options).model:
        assert model[["beta", "p"]].iloc[-1].tolist() == pytest.approx([estimate, found["p"][0]], rel=1e-6)


def few_cases(seed, n=1500, m=1500):
    """Rare alleles, and 2% cases."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.binomial(2, np.geomspace(0.0005, 0.05, m), (n, m))).rename(str).add_prefix("m")
    return x, pd.DataFrame(1 * (rng.random((n, 12)) < 0.02)).rename(str).add_prefix("t")


def test_few_cases_and_rare_alleles_give_no_false_hits():
    x, pheno = few_cases(0)
    result = plm_cluster.scan(x, pheno=pheno, trait="all", max_p=0.01, quiet=True)
    records = result.run["traits"].values()
    assert sum(record["n_bonferroni"] > 0 for record in records) <= 2
    assert sum(record["n_bonferroni_nominal"] > 0 for record in records) >= 10


def test_a_common_locus_is_found_behind_many_rare_alleles_in_cases(mode):
    """Each case has an allele of its own, whose score is larger than that of the locus."""
    rng = np.random.default_rng(0)
    locus = rng.binomial(2, 0.3, 5000)
    sick = 1 * (rng.random(5000) < special.expit(0.9 * locus - 4.7))
    is_drawn = np.flatnonzero(sick) == np.arange(5000)[:, None]
    x = pd.DataFrame(1 * is_drawn).add_prefix("own").assign(locus=locus).rename(str)
    options = {"pheno": pd.DataFrame({"sick": sick, "age": rng.normal(size=5000)}).rename(str), "covariates": "age"}
    scan = plm_cluster.scan(x, mode=mode, quiet=True, **options).scan
    assert (scan["F"] > scan["F"].iloc[-1]).sum() > 64
    assert plm_cluster.forward(x, mode=mode, quiet=True, **options).steps["marker"].tolist() == ["locus"]


def test_a_permutation_is_a_draw_from_the_fit(study, mode):
    x, pheno, _ = study
    options = EFFECTS | {"pheno": pheno, "permutations": 19, "seed": 5, "mode": mode}
    found = plm_cluster.scan(x, model="logistic", plain=True, **options).permutations["neg_log10_p"]
    dense = Dense(x, pheno)
    fit = dense.fit()
    markers = dense.x.to_numpy()
    for number, score in enumerate(found, 1):
        drawn = np.random.default_rng([5, 0, number]).random(len(dense.y)) < fit.mu
        scores = markers.T @ fit.p @ ((drawn - fit.mu) / (fit.mu * (1 - fit.mu)))
        best = (scores**2 / np.einsum("ij,ij->j", markers, fit.p @ markers)).max()
        assert 10**-score == pytest.approx(stats.chi2.sf(best, 1), rel=1e-7)
    calibrated = plm_cluster.scan(x, **options).permutations["neg_log10_p"]
    assert (calibrated != found).any() and np.allclose(calibrated, found, rtol=0.15)
    np.testing.assert_allclose(plm_cluster.forward(x, **options).permutations["neg_log10_p"], calibrated, rtol=1e-9)


def test_words_are_read_and_the_model_can_be_chosen(study, tmp_path):
    x, pheno, _ = study
    expected = plm_cluster.scan(x, pheno=pheno, out=tmp_path, **EFFECTS).scan
    assert "--model linear" in (tmp_path / LOG).read_text()
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["logistic"] == ["sick"]
    in_words = pheno[["family", "age"]].assign(sick=pheno["sick"].map({1: "affected", 0: "healthy"}))
    found = plm_cluster.scan(x, pheno=in_words, **EFFECTS | {"trait": None}).scan
    pd.testing.assert_frame_equal(found, expected)
    turned = plm_cluster.scan(x, pheno=in_words, case="healthy", **EFFECTS).scan
    np.testing.assert_allclose(turned[["beta", "p"]] * [-1, 1], expected[["beta", "p"]], rtol=1e-7)

    tens = pheno.assign(sick=10 * pheno["sick"])
    for options in ({"model": "linear"}, {"plain": True}):
        linear = plm_cluster.scan(x, pheno=in_words, **EFFECTS, **options)
        assert linear.run["traits"]["sick"]["model"] == "linear"
        as_written = plm_cluster.scan(x, pheno=tens, **EFFECTS, **options).scan
        np.testing.assert_allclose(as_written["beta"], 10 * linear.scan["beta"])
    with_words = pheno[["y"]].assign(sex=np.where(pheno["age"] > 0, "F", "M"))
    assert list(plm_cluster.fit(pheno=with_words, quiet=True).run["traits"]) == ["y"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residuals": True}, "cannot go with --residuals.*--model linear"),
        ({"nest": "family"}, "cannot go with --nest.*--model linear"),
        ({"permutations": 19, "permute_within": "family"}, "cannot go with --permute-within.*--model linear"),
        ({"trait": "y", "model": "logistic"}, "cases and controls need two.*leave out --model"),
        ({"case": "ill"}, "the values of sick are"),
    ],
)
def test_what_has_no_logistic_meaning_is_refused(study, options, message):
    x, pheno, places = study
    with pytest.raises(InputError, match=message):
        plm_cluster.forward(x, pheno=pheno, map=places, **EFFECTS | options)


def test_a_mixed_scan_is_the_naive_one(study, mode, monkeypatch):
    x, pheno, _ = study
    options = EFFECTS | {"pheno": pheno, "kinship": kinship(x), "mode": mode}
    result = plm_cluster.scan(x, **options)
    dense = Dense(x, pheno, kinship(x))
    fit = dense.fit(ratio=None)
    record = result.run["traits"]["sick"]
    assert record["model"] == "logistic-mixed" and fit.ratio > 1 and record["vg"] == pytest.approx(fit.ratio, rel=1e-6)
    found = result.scan.set_index("marker")
    np.testing.assert_allclose(found["F"], fit.chi_squares(dense.x[found.index].to_numpy()), rtol=1e-6, atol=1e-9)
    with_marker = dense.fit(["m7"], fit.ratio)
    assert found.loc["m7", "p_nominal"] < 0.01
    assert found.loc["m7", ["beta", "se"]].tolist() == pytest.approx([with_marker.beta[-1], with_marker.se[-1]], 0.1)

    screen_toy_problems(monkeypatch)
    screened = plm_cluster.scan(x, **options).scan.set_index("marker")
    is_exact = screened["exact"] == 1
    assert not is_exact.all() and is_exact[found["p_nominal"] < 0.01].all()
    np.testing.assert_allclose(screened[is_exact][["F", "p", "beta"]], found[is_exact][["F", "p", "beta"]], rtol=1e-6)
    np.testing.assert_allclose(screened["F"], found["F"], rtol=0.15)


def test_a_rare_allele_in_a_few_related_cases_is_no_hit(study):
    """Its score is the most that its carriers can give. p must stay near the chance that all are cases."""
    x, pheno, _ = study
    fit = Dense(x, pheno, kinship(x)).fit(ratio=None)
    cases = pheno["sick"].dropna().index[fit.y == 1]
    carriers = cases[np.argsort(fit.mu[fit.y == 1])[:3]]
    with_rare = x.assign(rare=2.0 * x.index.isin(carriers))
    found = plm_cluster.scan(with_rare, pheno=pheno, kinship=kinship(x), extract=["rare"], **EFFECTS).scan.iloc[0]
    chance = np.sort(fit.mu[fit.y == 1])[:3].prod()
    assert found["p_nominal"] < chance / 10 < found["p"] < chance


def test_mixed_selection_and_fit_refit_the_genetic_variance(study, mode):
    x, pheno, _ = study
    options = EFFECTS | {"pheno": pheno, "kinship": kinship(x)}
    result = plm_cluster.forward(x, steps=2, enter=1, mode=mode, **options)
    dense = Dense(x, pheno, kinship(x))
    fit = dense.fit(ratio=None)
    inside = []
    for step in result.steps.itertuples():
        inside.append(step.marker)
        np.testing.assert_allclose(step.F, fit.deviance - dense.fit(inside, fit.ratio).deviance, rtol=1e-6)
        fit = dense.fit(inside, ratio=None)
        assert step.vg == pytest.approx(fit.ratio, rel=1e-6)
    assert inside[0] == "m7"
    for model in (result.model, plm_cluster.fit(x, marker_terms=inside, **options).model):
        np.testing.assert_allclose(model[["beta", "se"]], np.c_[fit.beta, fit.se], rtol=1e-5)
