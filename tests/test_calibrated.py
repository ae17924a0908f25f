"""Calibrated p of markers, against a naive version that refits everything and solves every tail."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster
from plm_cluster.comm import Comm
from plm_cluster.methods.permutations import orders_of
from plm_cluster.models import tail_calibration as calibration
from plm_cluster.models.search import Offer, elect_passing
from plm_cluster.reporting.runs import FinishedRun
from plm_cluster.run.plot_data import MANHATTAN, QQ
from plm_cluster.stats.distributions import f_neg_log10_ps, f_of_scores
from plm_cluster.stats.least_squares import LinearFit
from plm_cluster.stats.outlier_axes import OutlierAxes
from plm_cluster.stats.saddlepoint import ResidualTail, calibrated, normal_scores
from plm_cluster.stats.spectrum import Covariance, Spectrum

from .apart import Apart
from .helpers import assert_same_run, stop_at

N = 300
GIVEN = {"trait": "y", "factors": "family", "covariates": "age", "kinship": "none", "quiet": True}


@pytest.fixture(scope="module")
def skewed():
    """Rare alleles with missing calls and twins, and a lognormal trait with three loci among the common markers."""
    rng = np.random.default_rng(3)
    genotypes = rng.binomial(2, np.geomspace(0.004, 0.5, 400), (N, 400)).astype(float)
    family = rng.integers(4, size=N)
    age = rng.normal(size=N)
    y = rng.lognormal(sigma=1.2, size=N) + genotypes[:, [370, 380, 390]] @ [1.8, 1.4, 1.2] + family + age
    genotypes[rng.random(genotypes.shape) < 0.02] = np.nan
    genotypes[:, 395] = 2 - genotypes[:, 380]
    return genotypes, pd.DataFrame({"y": y, "family": family, "age": age})


def with_outlier():
    """Related samples with one locus, and an outlier that three markers of two carriers have."""
    rng = np.random.default_rng(0)
    family = np.arange(200) % 4
    frequencies = rng.beta(2, 2, (20, 600))[np.arange(200) % 20]
    genotypes = rng.binomial(2, frequencies).astype(float)
    genotypes[:, [0, 250, 599]] = np.eye(200)[:, [0, 0, 0]] + np.eye(200)[:, [4, 8, 12]]
    y = rng.normal(size=200) + 1.3 * genotypes[:, 300]
    y[0] += 25
    return genotypes, pd.DataFrame({"y": y, "family": family})


class Naive:
    def __init__(self, genotypes, pheno, markers=()):
        self.imputed = np.where(np.isnan(genotypes), np.nanmean(genotypes, axis=0), genotypes)
        design = np.column_stack([pd.get_dummies(pheno["family"]), pheno["age"], self.imputed[:, list(markers)]])
        self.hat = design.astype(float) @ np.linalg.pinv(design.astype(float))
        self.df = N - design.shape[1] - 1
        self.residual = pheno["y"].to_numpy() - self.hat @ pheno["y"].to_numpy()
        self.tail = ResidualTail(self.residual, self.hat.diagonal())

    def scores(self, residual=None):
        """Each marker's nominal and calibrated -log10 p, or 0 if it has no test."""
        residual = self.residual if residual is None else residual
        rests = (self.imputed - self.hat @ self.imputed).T.copy()
        lengths = np.linalg.norm(rests, axis=1, keepdims=True)
        z = np.where(lengths > 1e-6, rests / np.maximum(lengths, 1e-6), 0)
        t = z @ residual
        nominal = -np.log10(stats.f.sf(t**2 / (residual @ residual - t**2) * self.df, 1, self.df))
        t *= np.linalg.norm(self.residual) / np.linalg.norm(residual)
        scores = nominal.copy()
        rows = nominal > 2
        normal = normal_scores(t[rows] / self.tail.sd)
        scores[rows] = calibrated(nominal[rows], normal, self.tail.scores(z[rows], t[rows]))
        return nominal, scores


@pytest.mark.sanitized
def test_a_scan_equals_the_naive_one(skewed, mode):
    genotypes, pheno = skewed
    result = plm_cluster.scan(genotypes, pheno=pheno, mode=mode, **GIVEN)
    rows = result.scan
    nominal, scores = (of_all[rows["index"] - 1] for of_all in Naive(*skewed).scores())
    np.testing.assert_allclose(rows["neg_log10_p_nominal"], nominal, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(rows["neg_log10_p"], scores, rtol=1e-6, atol=1e-9)
    thresholds = result.thresholds.iloc[0]
    assert thresholds["n_bonferroni"] == (rows["p"] <= thresholds["bonferroni_p"]).sum()
    assert thresholds["n_fdr"] == (stats.false_discovery_control(rows["p"]) <= 0.05).sum()
    n_nominal = (rows["p_nominal"] <= thresholds["bonferroni_p"]).sum()
    assert result.run["traits"]["y"]["n_bonferroni_nominal"] == n_nominal > thresholds["n_bonferroni"]


def test_plain_has_the_nominal_p_and_no_other_change(skewed):
    genotypes, pheno = skewed
    default = plm_cluster.scan(genotypes, pheno=pheno, **GIVEN).scan
    nominal = default.drop(columns=["p", "neg_log10_p"]).rename(columns=lambda name: name.removesuffix("_nominal"))
    pd.testing.assert_frame_equal(plm_cluster.scan(genotypes, pheno=pheno, plain=True, **GIVEN).scan, nominal)


@pytest.mark.parametrize("n_listed", [200, 1])
@pytest.mark.parametrize("command", [plm_cluster.scan, plm_cluster.forward])
def test_a_permutation_has_its_least_calibrated_p(skewed, mode, monkeypatch, command, n_listed):
    monkeypatch.setattr(calibration, "_LISTED_BY_CHANCE", n_listed)
    genotypes, pheno = skewed
    found = command(genotypes, pheno=pheno, permutations=19, seed=5, mode=mode, **GIVEN).permutations
    naive = Naive(*skewed)
    shuffled = naive.residual[orders_of(5, range(1, 20), np.zeros(N, int))]
    expected = [naive.scores(row - naive.hat @ row)[1].max() for row in shuffled]
    np.testing.assert_allclose(found["neg_log10_p"], expected, rtol=1e-6)


@pytest.mark.parametrize("search", ["plain", "few-pass"])
def test_forward_takes_the_largest_f_among_the_markers_that_pass(skewed, mode, monkeypatch, search):
    monkeypatch.setenv("PLM_SEARCH", search)
    genotypes, pheno = skewed
    result = plm_cluster.forward(genotypes, pheno=pheno, enter=1e-3, mode=mode, **GIVEN)
    inside = []
    for step in result.steps.itertuples():
        nominal, scores = Naive(genotypes, pheno, inside).scores()
        best = np.where(scores >= 3, nominal.round(8), 0).argmax()
        assert (step.index - 1, step.n_twins) == (best, best == 380)
        assert (step.neg_log10_p_nominal, step.neg_log10_p) == pytest.approx((nominal[best], scores[best]), rel=1e-6)
        assert step.n_passed_over == (nominal > nominal[best] + 1e-6).sum()
        inside.append(best)
    assert result.steps["n_passed_over"].any() and {370, 380, 390} <= set(inside)
    assert Naive(genotypes, pheno, inside).scores()[1].max() < 3

    given_others = [Naive(genotypes, pheno, set(inside) - {index}).scores()[1][index] for index in inside]
    np.testing.assert_allclose(result.model["neg_log10_p"][-len(inside) :], given_others, rtol=1e-6)


@pytest.mark.parametrize("skew", [0, 0.25, 0.5])
def test_steps_that_are_cleared_by_a_few_numbers_have_the_p_of_a_full_check(mode, monkeypatch, skew):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, np.geomspace(0.02, 0.5, 300), (2000, 300)).astype(float)
    errors = rng.lognormal(sigma=skew, size=2000) / skew if skew else rng.normal(size=2000)
    y = errors + genotypes[:, ::25] @ (0.15 / genotypes[:, ::25].std(axis=0))
    given = {"pheno": y, "steps": 15, "enter": 1, "mode": mode, "quiet": True}
    checked = []
    direction_of = calibration.TailCalibration._direction_of
    monkeypatch.setattr(
        calibration.TailCalibration, "_direction_of", lambda *own: checked.append(1) or direction_of(*own)
    )
    quick = plm_cluster.forward(genotypes, **given)
    n_checked = len(checked)
    monkeypatch.setattr(calibration, "_STEADY_SAMPLES", 10**9)
    full = plm_cluster.forward(genotypes, **given)
    pd.testing.assert_frame_equal(quick.steps, full.steps, rtol=1e-9)
    pd.testing.assert_frame_equal(quick.model, full.model, rtol=1e-9)
    if skew:
        assert (full.steps["p"] > full.steps["p_nominal"]).any()
    else:
        n_checked_in_full = len(checked) - n_checked
        assert n_checked < n_checked_in_full / 2


def test_guesses_that_fit_the_trait_perfectly_clear_no_step(mode, monkeypatch):
    monkeypatch.setenv("PLM_SEARCH", "few-pass")
    genotypes = np.random.default_rng(0).binomial(2, 0.4, (1200, 30)).astype(float)
    result = plm_cluster.forward(genotypes, pheno=genotypes[:, :3] @ [3, 2, 1], mode=mode, quiet=True)
    assert result.steps["index"].tolist() == [1, 2, 3]


def test_a_marker_leaves_by_its_calibrated_p(skewed):
    genotypes, pheno = skewed
    steps = plm_cluster.forward(genotypes, pheno=pheno, enter=0.05, exit=1e-3, steps=12, **GIVEN).steps
    drops = steps[steps["action"] == "drop"]
    assert (drops["p"] > 1e-3).all() and (drops["p_nominal"] < 1e-3).any()


@pytest.mark.parametrize(
    ("options", "no_matrix"),
    [({}, 0), ({"criterion": "ebic"}, 0), ({"nest": "family"}, 0), ({"kinship": "auto"}, 0), ({"kinship": "auto"}, 1)],
)
def test_no_model_selects_the_carriers_of_an_outlier(mode, monkeypatch, options, no_matrix):
    monkeypatch.setenv("PLM_NO_MATRIX", str(no_matrix))
    genotypes, pheno = with_outlier()
    given = {"trait": "y", "factors": "family", "kinship": "none", "mode": mode, "quiet": True} | options
    result = plm_cluster.forward(genotypes, pheno=pheno, **given)
    assert result.run["traits"]["y"]["model"] == ("mixed" if "kinship" in options else "linear")
    assert result.steps["index"].tolist() == [301]
    assert result.steps["n_passed_over"].tolist() == [3]


@pytest.mark.parametrize("command", [plm_cluster.scan, plm_cluster.forward])
def test_a_cap_and_an_interruption_change_nothing(skewed, mode, command, tmp_path, monkeypatch):
    genotypes, pheno = skewed
    store = plm_cluster.convert(genotypes, out=tmp_path / "g.h5", quiet=True)
    given = {"pheno": pheno, "permutations": 19, **GIVEN}
    whole = command(store, mode=mode, out=tmp_path / "whole", **given)
    capped = {"mode": "cpu" if mode == "cpu" else "auto", "host_memory": "25K", "device_memory": "25K", **given}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 1 if command is plm_cluster.forward else 0)
        command(store, out=tmp_path / "run", checkpoint_interval=0, **capped)
    continued = command(store, out=tmp_path / "run", **capped)
    assert continued.run["ranks"][0]["markers_in_store"] > 0
    assert whole.run["ranks"][0]["markers_in_store"] == 0
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_mixed_model_has_the_same_calibrated_p_with_no_matrix(monkeypatch):
    genotypes, pheno = with_outlier()
    scans = []
    for no_matrix in "01":
        monkeypatch.setenv("PLM_NO_MATRIX", no_matrix)
        scans.append(plm_cluster.scan(genotypes, pheno=pheno, trait="y", quiet=True).scan.iloc[[0, 250, 599]])
    assert (scans[0]["neg_log10_p_nominal"] > 15).all() and (scans[0]["p"] > 1e-4).all()
    np.testing.assert_allclose(scans[1]["neg_log10_p"], scans[0]["neg_log10_p"], atol=0.1)


@pytest.mark.parametrize(
    ("has_relatives", "no_matrix", "coding"),
    [(True, "0", "additive"), (False, "0", "additive"), (False, "1", "additive"), (False, "0", "genotypic")],
)
def test_an_outliers_private_allele_is_no_hit_in_a_mixed_model(mode, has_relatives, no_matrix, coding, monkeypatch):
    """Refitting the variances lifts such a marker's F, and the residuals of close relatives overshadow a stranger's."""
    monkeypatch.setenv("PLM_NO_MATRIX", no_matrix)
    rng = np.random.default_rng(0)
    common = rng.binomial(2, rng.beta(2, 2, (40, 600))[np.arange(200) % 40])
    if not has_relatives:
        common[40:] = np.where(rng.random((160, 600)) < 0.1, common[40:], common[np.arange(160) % 8 + 10])
    genotypes = np.column_stack([np.eye(200)[:, :6], common])
    polygenes = common @ rng.normal(size=(600, 6))
    traits = polygenes / polygenes.std(axis=0) + 0.3 * rng.normal(size=(200, 6)) + 7 * np.eye(200)[:, :6]
    pheno = pd.DataFrame(traits).add_prefix("y")
    result = plm_cluster.scan(genotypes, pheno=pheno, trait="all", coding=coding, mode=mode, quiet=True)
    assert {record["model"] for record in result.run["traits"].values()} == {"mixed"}
    private = result.scan[result.scan["trait"] == "y" + (result.scan["index"] - 1).astype(str)]
    assert len(private) == 6 and (private["p_nominal"] < 1e-5).all()
    assert private["p"].between(0.05 / 200, 2 / 200).all()


def test_a_family_of_large_variance_gives_no_nested_marker():
    rng = np.random.default_rng(0)
    family = np.arange(600) % 6
    genotypes = rng.integers(2, size=(600, 300)) * 2.0
    pheno = pd.DataFrame({"y": rng.normal(size=600) * np.where(family, 1, 4), "family": family})
    given = {"pheno": pheno, "trait": "y", "nest": "family", "quiet": True}
    assert len(plm_cluster.forward(genotypes, plain=True, **given).steps) > 1
    assert plm_cluster.forward(genotypes, **given).steps.empty
    pheno["y"] += genotypes[:, 7]
    assert plm_cluster.forward(genotypes, **given).steps["index"].tolist() == [8]


@pytest.mark.parametrize("search", ["plain", "few-pass"])
def test_a_family_of_large_variance_gives_no_single_slope(mode, monkeypatch, search):
    monkeypatch.setenv("PLM_SEARCH", search)
    rng = np.random.default_rng(0)
    family = np.arange(1200) % 4
    genotypes = 2.0 * rng.integers(2, size=(1200, 400)) * (family[:, None] == np.arange(400) % 4)
    pheno = pd.DataFrame({"y": rng.normal(size=1200) * np.where(family, 1, 4) + genotypes[:, 7], "family": family})
    given = {"pheno": pheno, "trait": "y", "factors": "family", "mode": mode, "quiet": True}
    assert len(plm_cluster.forward(genotypes, plain=True, **given).steps) > 2
    selected = plm_cluster.forward(genotypes, **given)
    assert selected.steps["index"].tolist() == [8]
    rows = plm_cluster.scan(genotypes, **given).scan
    assert rows.query("p < 0.05 / 400")["index"].tolist() == [8]
    assert rows["p"][7] == pytest.approx(selected.steps["p"][0], rel=1e-6, abs=0)


@pytest.mark.parametrize("command", ["scan", "forward"])
def test_the_figures_show_calibrated_p(skewed, command, tmp_path, monkeypatch):
    monkeypatch.setattr("plm_cluster.methods.outline.WINDOWS", 20)
    monkeypatch.setattr("plm_cluster.methods.outline.SAMPLED", 200)
    genotypes, pheno = skewed
    getattr(plm_cluster, command)(genotypes, pheno=pheno, out=tmp_path, **GIVEN)
    plots = FinishedRun(tmp_path).plots("y")
    nominal, scores = Naive(*skewed).scores()
    assert (nominal.reshape(20, 20).max(axis=1) > scores.reshape(20, 20).max(axis=1) + 0.5).any()
    np.testing.assert_allclose(plots[MANHATTAN]["neg_log10_p"], scores.reshape(20, 20).max(axis=1), atol=2e-3)
    assert len(plots[QQ])
    assert np.isclose(plots[QQ]["neg_log10_p"].to_numpy()[:, None], scores, atol=2e-3).any(axis=1).all()


def test_resampling_selects_by_the_calibrated_p(skewed):
    genotypes, pheno = skewed
    given = {"pheno": pheno, "replicates": 4, **GIVEN}
    included = plm_cluster.resample(genotypes, **given).replicates
    by_nominal_p = plm_cluster.resample(genotypes, plain=True, **given).rmip
    planted = {371, 381, 391}
    assert len(included) and set(included["index"]) <= planted
    assert planted < set(by_nominal_p["index"])
    assert (included["p"] >= included["p_nominal"]).all()


@pytest.mark.parametrize("df", [30, 5000, 10**6, np.inf])
def test_the_f_of_a_score_has_that_score(df):
    scores = np.array([0.01, 2, 50, 99, 101, 200, 2000 if df > 30 else 150])
    np.testing.assert_allclose(f_neg_log10_ps(f_of_scores(scores, df), 1, df), scores, rtol=1e-9)


@pytest.mark.parametrize(("passes", "index", "n_passed_over"), [([0, 1, 0, 1], 13, 2), ([0, 0, 0, 0], 12, 0)])
def test_the_best_marker_that_passes_is_elected(passes, index, n_passed_over):
    values = np.array([8.0, 3.0, 9.0, 5.0])

    def offer(place):
        return Offer(values[place], 0, 0, 0, df=1, is_perfect=False, column=np.zeros(1))

    winner = elect_passing(values, np.array(passes, bool), np.arange(10, 14), Comm(), offer).winner
    assert (winner.index, winner.n_passed_over) == (index, n_passed_over)


def test_an_outlier_gets_an_axis_of_its_own():
    rng = np.random.default_rng(0)
    markers = rng.normal(size=(100, 60))
    trait = rng.normal(size=100) + 40 * np.eye(100)[3] - 35 * np.eye(100)[8]
    fit = LinearFit(trait, np.zeros(100, np.intp), Covariance(Spectrum.of(markers @ markers.T), 0.5))
    apart = Apart()
    axes = OutlierAxes(fit, fit.residual, apart)
    rests = fit.project(np.vstack([np.eye(100)[[3, 8]], markers.T[:2]])).rest
    turned = apart.to_host(axes.turned(apart.to_backend(rests)))
    np.testing.assert_allclose(turned @ turned.T, rests @ rests.T, atol=1e-12)
    np.testing.assert_allclose(turned @ axes.residual, rests @ fit.residual, atol=1e-12)
    np.testing.assert_allclose(np.delete(turned[:2], [3, 8], axis=1), 0, atol=1e-12)
    assert axes.residual[3] > fit.residual[3] > 0 > fit.residual[8] > axes.residual[8]


def test_the_diagonal_of_a_precision_matrix(monkeypatch):
    monkeypatch.setattr("plm_cluster.stats.spectrum._SQUARED_AT_ONCE", 100)
    markers = np.random.default_rng(0).normal(size=(30, 12))
    markers -= markers.mean(axis=0)
    covariance = Covariance(Spectrum.of(markers @ markers.T).moved_to(Apart()), 0.7)
    expected = np.linalg.inv(np.eye(30) + 0.7 * markers @ markers.T).diagonal()
    np.testing.assert_allclose(covariance.precisions(), expected)
