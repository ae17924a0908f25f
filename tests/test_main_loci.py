"""Pairs given the main loci, given the markers near them, and given the better pairs of loci."""

import json

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.commands.pairs import main_loci
from plm_cluster.commands.pairs.stages import SavedStage
from plm_cluster.methods.pairs import crowding, search

from . import naive_pairs
from .calibration.pairs import mosaics
from .helpers import assert_same_run, keep_candidates, read_table, stop_at

N_MARKERS = 60


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three chromosomes. The first has an additive locus, and the others have a real pair between them."""
    random = np.random.default_rng(4)
    x = np.hstack([mosaics(random, N_MARKERS // 3) for _ in range(3)])
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    y = standard[:, 10] + 0.3 * standard[:, 30] * standard[:, 50] + random.normal(size=len(x))
    names = [f"m{number}" for number in range(N_MARKERS)]
    places = pd.DataFrame({"chrom": np.arange(N_MARKERS) // 20 + 1, "pos": 10**6 * (1 + np.arange(N_MARKERS))}, names)
    path = tmp_path_factory.mktemp("study") / "g.h5"
    store = plm_cluster.convert(pd.DataFrame(x, columns=names), map=places, out=path, quiet=True)
    return {"genotypes": store, "pheno": y, "top": 40, "quiet": True}, x


def test_the_main_loci_are_those_of_forward_and_the_pairs_are_tested_given_them(study, mode, tmp_path):
    given, x = study
    result = plm_cluster.epistasis(**given, mode=mode, out=tmp_path)
    loci = plm_cluster.forward(given["genotypes"], pheno=given["pheno"], mode=mode, quiet=True).steps["index"].tolist()
    assert 11 in loci and result.run["traits"]["trait"]["conditioned_on"] == loci
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["condition"] == {"trait": loci}
    retested = result.loci.dropna(subset="p_given")
    assert len(retested) and (retested["p_given"] >= retested["p"]).all()
    assert "Main loci: forward selection" in (tmp_path / "run.log").read_text()

    expected = naive_pairs.linear(x, given["pheno"], naive_pairs.design(len(x), x[:, np.array(loci) - 1].T))
    both = result.pairs.merge(expected, on=["index1", "index2"])
    assert len(both) == 40 and (both["df_resid_x"] == both["df_resid_y"]).all()
    np.testing.assert_allclose(both["stat_x"], both["stat_y"], rtol=1e-8)
    np.testing.assert_allclose(both["neg_log10_p_nominal"], both["neg_log10_p_y"], rtol=1e-8)


@pytest.mark.parametrize("options", [{"condition": "none"}, {"plain": True}])
def test_without_them_an_additive_locus_makes_false_pairs(study, options):
    given, _ = study
    by_default = plm_cluster.epistasis(**given, chrom=1)
    without = plm_cluster.epistasis(**given, chrom=1, **options)
    assert by_default.pairs["p"][0] > 1e-4 and without.pairs["p"][0] < 1e-12
    assert not without.run["traits"]["trait"]["conditioned_on"] and "condition" not in without.run.get("choices", {})


def test_genotype_full_keeps_the_main_effects(study):
    result = plm_cluster.epistasis(**study[0], test="genotype-full")
    assert not result.run["traits"]["trait"]["conditioned_on"] and result.pairs["p"][0] < 1e-50


def test_the_local_steps_find_a_locus_that_was_left_out_of_the_tests(study, mode, monkeypatch):
    """Its false pairs fill the first list of candidates, and the real pair must still be found."""
    given, _ = study
    given = given | {"top": 1, "condition": ["m59"], "exclude": ["m10"], "mode": mode}
    textbook = plm_cluster.epistasis(**given | {"top": 8}, plain=True).pairs
    assert set(textbook["chrom2"]) == {"1"}
    keep_candidates(monkeypatch, 8)
    best = plm_cluster.epistasis(**given).pairs.iloc[0]
    assert (best["marker1"], best["marker2"]) == ("m30", "m50")


@pytest.mark.usefixtures("rough_figures")
def test_only_the_real_pair_of_loci_is_counted(study, mode, tmp_path):
    given, x = study
    result = plm_cluster.epistasis(**given, window=0, mode=mode, out=tmp_path)
    loci = read_table(tmp_path / "loci.tsv")
    record = result.run["traits"]["trait"]
    alone = loci[loci["p"] <= record["bonferroni_p"]]
    assert len(alone) > 2 and loci.query("passes == 1")[["marker1", "marker2"]].values.tolist() == [["m30", "m50"]]
    assert loci["p_conditional"].count() == len(alone)

    columns = [*x[:, np.array(record["conditioned_on"]) - 1].T, x[:, 30], x[:, 50], x[:, 30] * x[:, 50]]
    expected = naive_pairs.linear(x, given["pheno"], naive_pairs.design(len(x), columns))
    both = alone.merge(expected, on=["index1", "index2"]).query("neg_log10_p_y < 2")
    assert len(both) > 1
    np.testing.assert_allclose(both["neg_log10_p_conditional"], both["neg_log10_p_y"], rtol=1e-7)
    assert f"threshold: 1. Another {len(alone) - 1} did so alone" in (tmp_path / "run.log").read_text()
    assert "1 pair of loci passes" in plm_cluster.report(tmp_path, quiet=True).read_text()


def f2(random, n_markers, n=500):
    """One chromosome of 120 cM."""
    switches = random.random((2 * n, n_markers)) < np.append(0.5, np.full(n_markers - 1, 1.2 / n_markers))
    return (switches.cumsum(axis=1) % 2).reshape(n, 2, n_markers).sum(axis=1).astype(float)


def best_of(x, y, spacing=1_500_000, chromosomes=1, **options):
    names = [f"m{number}" for number in range(x.shape[1])]
    places = pd.DataFrame({"chrom": chromosomes, "pos": spacing * (1 + np.arange(len(names)))}, names)
    given = {"map": places, "pheno": y, "kinship": "none", "top": 1, "quiet": True} | options
    return plm_cluster.epistasis(pd.DataFrame(x, columns=names), **given)


def test_the_dominance_of_one_locus_is_no_pair(mode):
    random = np.random.default_rng(1)
    x = f2(random, 60)
    y = 2.0 * (x[:, 31] > 0) + random.normal(size=len(x))
    best = best_of(x[:, ::2], y, spacing=3_000_000, mode=mode, top=435).pairs
    assert best["p_nominal"].min() < 1e-15 and best["p"].min() > 0.05 / 435


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_missing_calls_make_no_pair(fraction, mode):
    """Each marker has a near twin. With a fraction among the calls, they are dosages."""
    random = np.random.default_rng(2)
    x = 2.0 * (random.random((600, 4)) < 0.2).repeat(2, axis=1)
    x = np.where(random.random(x.shape) < 0.01, 2 - x, x)
    y = 4 * x[:, 2] + random.normal(size=len(x))
    x[random.random(x.shape) < 0.15] = np.nan
    x[0, 0] = fraction
    result = best_of(x, y, mode=mode, top=28)
    assert result.pairs["p_nominal"].min() < 1e-5 and result.pairs["p"].min() > 1e-3
    assert not result.run["warnings"]


@pytest.mark.usefixtures("rough_figures")
def test_a_pair_within_one_locus_is_not_counted(tmp_path):
    random = np.random.default_rng(3)
    x = random.binomial(2, 0.4, (500, 6)).astype(float)
    y = (x[:, 2] - 0.8) * (x[:, 3] - 0.8) + random.normal(size=len(x))
    assert best_of(x, y, spacing=3_000_000).loci[["passes", "one_locus"]].values.tolist() == [[1, 0]]
    assert best_of(x, y, out=tmp_path).loci[["passes", "one_locus"]].values.tolist() == [[0, 1]]
    assert "Not counted: 1 pair within one locus" in (tmp_path / "run.log").read_text()
    assert "Only pairs within one locus pass" in plm_cluster.report(tmp_path, quiet=True).read_text()


@pytest.mark.parametrize("n_candidates", [1000, 30])
def test_a_strong_pair_of_loci_leaves_room_for_a_weaker_one(n_candidates, mode, monkeypatch):
    """Each of four loci has ten nearly equal markers. So the strong one has 100 pairs, which may fill the screen."""
    keep_candidates(monkeypatch, n_candidates)
    random = np.random.default_rng(4)
    loci = random.binomial(2, 0.5, (600, 4)) - 1.0
    y = 1.5 * loci[:, 0] * loci[:, 1] + 0.8 * loci[:, 2] * loci[:, 3] + random.normal(size=len(loci))
    x = np.where(random.random((600, 40)) < 0.02, 1, 1 + loci.repeat(10, axis=1))
    result = best_of(x, y, spacing=1000, chromosomes=np.arange(40) // 10 + 1, top=20, mode=mode)
    assert len(result.pairs) == 20 and result.pairs["neg_log10_p"].is_monotonic_decreasing
    assert result.loci[["chrom1", "chrom2", "n_pairs", "passes"]].values.tolist() == [
        ["1", "2", 19, 1],
        ["3", "4", 1, 1],
    ]


@pytest.fixture
def crowded(monkeypatch, tmp_path):
    """A store and a trait. Each of two pairs of loci has 1,600 pairs, and a sample of them is taken."""
    monkeypatch.setattr(search, "_LEAST_CROWDED", 0)
    monkeypatch.setattr(crowding, "_PAIRS_PER_SAMPLED", 4)
    random = np.random.default_rng(4)
    loci = random.binomial(2, 0.5, (600, 4)) - 1.0
    y = 1.5 * loci[:, 0] * loci[:, 1] + 0.8 * loci[:, 2] * loci[:, 3] + random.normal(size=len(loci))
    x = np.where(random.random((600, 160)) < 0.02, 1, 1 + loci.repeat(40, axis=1))
    names = [f"m{number}" for number in range(160)]
    places = pd.DataFrame({"chrom": np.arange(160) // 40 + 1, "pos": np.arange(1, 161)}, names)
    return plm_cluster.convert(pd.DataFrame(x, columns=names), map=places, out=tmp_path / "g.h5", quiet=True), y


@pytest.mark.parametrize("n_candidates", [48, 300])
def test_a_crowd_of_pairs_is_foreseen_and_needs_one_scan(crowded, n_candidates, mode, monkeypatch, tmp_path):
    """The pairs of the strong pair of loci outnumber 48 candidates after any rescan."""
    keep_candidates(monkeypatch, n_candidates)
    attempts = []
    screen = SavedStage.screen
    monkeypatch.setattr(SavedStage, "screen", lambda *given: attempts.append(given[-1]) or screen(*given))
    store, y = crowded
    given = {"pheno": y, "kinship": "none", "top": 10, "mode": mode, "quiet": True}

    whole = plm_cluster.epistasis(store, **given)
    assert whole.loci[["chrom1", "chrom2", "passes"]].values.tolist() == [["1", "2", 1], ["3", "4", 1]]
    assert attempts == [1]

    # Parts begin with no cut, and their merge has only the crowd that the first one stored.
    for part in ("2/2", "1/2"):
        plm_cluster.epistasis(store, **given, part=part, out=tmp_path / "parts")
    pd.testing.assert_frame_equal(plm_cluster.merge(tmp_path / "parts", pheno=y, quiet=True).pairs, whole.pairs)

    # A cut that too few pairs reach costs another scan, and changes nothing.
    attempts.clear()
    monkeypatch.setattr(search, "likely_cut", lambda *_: whole.pairs["neg_log10_p"].iloc[4])
    pd.testing.assert_frame_equal(plm_cluster.epistasis(store, **given).pairs, whole.pairs)
    assert attempts == [1, 2]


def may_have_missed(result):
    return any("Raise --candidates" in warning for warning in result.run["warnings"])


def test_a_crowd_that_is_larger_than_its_sample_said_hides_no_pair_of_loci(crowded, monkeypatch):
    keep_candidates(monkeypatch, 48)
    monkeypatch.setattr(search, "sampled_crowd", lambda *given: crowding.sampled_crowd(*given)._replace(size=1000))
    store, y = crowded
    result = plm_cluster.epistasis(store, pheno=y, kinship="none", top=10, quiet=True)
    assert result.loci[["chrom1", "chrom2", "passes"]].values.tolist() == [["1", "2", 1], ["3", "4", 1]]
    assert not may_have_missed(result)


def test_a_list_is_long_enough_once_its_scores_have_fallen_well_under_the_best():
    """Around two interacting loci the scores fall fast, so fewer candidates than thrice the rows can do."""
    random = np.random.default_rng(5)
    x = np.hstack([f2(random, 20, 800), f2(random, 20, 800)])
    y = x[:, 10] * x[:, 30] + random.normal(size=len(x))
    given = {"chromosomes": np.arange(40) // 20 + 1, "spacing": 6_000_000, "top": 9}
    of_all = best_of(x, y, **given)
    assert of_all.run["traits"]["trait"]["conditioned_on"]

    enough = best_of(x, y, candidates=26, **given)
    pd.testing.assert_frame_equal(enough.pairs, of_all.pairs)
    assert not may_have_missed(enough)
    assert may_have_missed(best_of(x, y, candidates=10, **given))


def test_the_retest_is_calibrated():
    """The first marker changes the variance, so the F test of its pair is too small with any covariate."""
    random = np.random.default_rng(5)
    x = random.binomial(2, 0.2, (800, 8)).astype(float)
    y = 3 * (x[:, 0] - 0.4) * (x[:, 7] - 0.4) + 3 ** x[:, 0] * random.normal(size=len(x))
    lead = best_of(x, y, condition="none").loci.iloc[0]
    given = [lead["given_marker1"], lead["given_marker2"]]
    alone = best_of(x, y, condition=given, extract=["m0", "m7"]).pairs.iloc[0]
    assert lead["stat_given"] == pytest.approx(alone["stat"])
    assert lead["neg_log10_p_given"] == pytest.approx(min(alone["neg_log10_p"], lead["neg_log10_p"]), rel=0.02)
    assert lead["neg_log10_p_given"] < 0.8 * alone["neg_log10_p_nominal"]


@pytest.mark.parametrize("effect", [0.6, -0.6])
def test_the_retest_of_hsic_has_the_p_of_the_regression_and_its_own_z(effect):
    random = np.random.default_rng(5)
    x = random.binomial(2, 0.4, (500, 8)).astype(float)
    y = effect * (x[:, 0] - 0.8) * (x[:, 7] - 0.8) + random.normal(size=len(x))
    linear, hsic = (best_of(x, y, test=test).loci.iloc[0] for test in ("linear", "hsic"))
    assert hsic["neg_log10_p_given"] == pytest.approx(linear["neg_log10_p_given"])
    assert hsic["stat_given"] == pytest.approx(np.sign(effect) * linear["stat_given"] ** 0.5, rel=0.2)


def test_a_status_has_the_logistic_test_of_the_nearest_calls_and_a_quantity_keeps_its_dosages(mode):
    random = np.random.default_rng(6)
    x = np.abs(random.binomial(2, 0.4, (300, 6)) - random.uniform(0, 0.4, (300, 6)).round(2))
    pheno = pd.DataFrame({"status": random.integers(2, size=300), "height": random.normal(size=300)})
    given = {"pheno": pheno, "mode": mode, "quiet": True}
    both = plm_cluster.epistasis(x, trait="all", **given).pairs.groupby("trait")["p"]
    status = plm_cluster.epistasis(x.round(), trait="status", test="logistic", **given)
    height = plm_cluster.epistasis(x, trait="height", test="linear", **given)
    np.testing.assert_allclose(both.get_group("status"), status.pairs["p"])
    np.testing.assert_allclose(both.get_group("height"), height.pairs["p"])
    with pytest.raises(InputError, match=r"three genotype classes.*--test linear"):
        plm_cluster.epistasis(2 * x, trait="status", **given)


def test_the_inflation_factor_of_odds_ratio_allows_for_the_main_loci():
    random = np.random.default_rng(7)
    x = f2(random, 30, n=1500)
    status = 1.0 * (random.logistic(size=len(x)) < 2.5 * x[:, 15] - 4)
    by_tables, by_regression = (
        best_of(x, status, test=test).run["traits"]["trait"] for test in ("odds-ratio", "logistic")
    )
    assert by_tables["conditioned_on"]
    assert by_tables["inflation"] is not None
    assert by_tables["inflation"] == by_regression["inflation"]


def test_permutations_keep_the_main_loci(study):
    given = study[0] | {"permutations": 19, "top": 1}
    result = plm_cluster.epistasis(**given)
    names = [f"m{index - 1}" for index in result.run["traits"]["trait"]["conditioned_on"]]
    named = plm_cluster.epistasis(**given, condition=names)
    assert "m10" in names and len(result.permutations) == 19
    pd.testing.assert_frame_equal(result.permutations, named.permutations, rtol=1e-9)
    assert result.loci["passes"].tolist() == [1]


def test_parts_select_the_main_loci_once(study, tmp_path, monkeypatch):
    given = study[0] | {"mode": "cpu", "permutations": 2}
    plm_cluster.epistasis(**given, out=tmp_path / "whole")
    plm_cluster.epistasis(**given, part="2/2", out=tmp_path / "parts")
    monkeypatch.delattr(main_loci, "Selection")
    plm_cluster.epistasis(**given, part="1/2", out=tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", pheno=given["pheno"], quiet=True)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_a_restart_takes_the_saved_main_loci(study, tmp_path, monkeypatch):
    given = study[0] | {"mode": "cpu"}
    plm_cluster.epistasis(**given, out=tmp_path / "whole")
    with monkeypatch.context() as patch:
        stop_at(patch, 1)
        with pytest.raises(KeyboardInterrupt):
            plm_cluster.epistasis(**given, out=tmp_path / "stopped")
    monkeypatch.delattr(main_loci, "Selection")
    plm_cluster.epistasis(**given, out=tmp_path / "stopped")
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_parts_with_other_main_loci_are_not_merged(study, tmp_path, monkeypatch):
    given = study[0] | {"mode": "cpu", "out": tmp_path}
    plm_cluster.epistasis(**given, part="1/2")
    with monkeypatch.context() as patch:
        patch.setattr(main_loci, "_saved_loci", lambda *_: {"markers": [3], "enter": 0.001, "explain_all": False})
        plm_cluster.epistasis(**given, part="2/2")
    with pytest.raises(InputError, match="chose different main loci"):
        plm_cluster.merge(tmp_path, pheno=given["pheno"], quiet=True)


def test_main_loci_that_explain_the_whole_trait_are_named(study):
    given, x = study
    with pytest.raises(InputError, match="2 markers explain all of trait"):
        plm_cluster.epistasis(**given | {"pheno": x[:, 5] + 2 * x[:, 45]})


def test_a_few_pairs_have_no_inflation_factor(study, tmp_path):
    result = plm_cluster.epistasis(**study[0], extract=["m30", "m50"], out=tmp_path)
    assert result.run["traits"]["trait"]["inflation"] is None and not result.run["warnings"]
    assert "Inflation" not in (tmp_path / "run.log").read_text()
