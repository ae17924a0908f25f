"""The mixed model with no matrix, against the factored one and against dense algebra."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import plm_cluster
from plm_cluster import InputError, PlmError
from plm_cluster.comm import Comm
from plm_cluster.engine.kinship_products import KinshipPlan
from plm_cluster.engine.machine import Machine
from plm_cluster.genotypes import CALLS
from plm_cluster.methods.permutations import PERMUTING
from plm_cluster.models.iterative import IterativeModel
from plm_cluster.reporting.method_text import kinship_sentences
from plm_cluster.reporting.runs import FinishedRun

from .helpers import read_store, read_table
from .naive_models import imputed, kinship
from .test_parts import in_parts
from .test_restart import scattered, stop_until_done


def related_study(folder, **more):
    """Sibships in subpopulations. The trait `y` has large loci and lacks some samples, and `noise` is not heritable."""
    sim = plm_cluster.simulate(
        design="related", markers=600, samples=200, qtl=0, missing=0.02, quiet=True, out=folder / "sim", **more
    )
    x = imputed(read_store(sim / "genotypes.h5")[0])
    rng = np.random.default_rng(1)
    common = x.loc[:, x.std() > 0.55]
    pheno = read_table(sim / "pheno.tsv").set_index(x.index)[["population"]]
    pheno["age"] = rng.normal(size=len(x))
    pheno["y"] = common.iloc[:, [5, 70, 140]] @ [1.4, -1.2, 1.0] + x @ rng.normal(0, 0.08, 600) + pheno["age"]
    pheno["y"] = (pheno["y"] + rng.normal(size=len(x))).mask(rng.random(len(x)) < 0.05)
    centred = (x - x.mean()).to_numpy()
    noise = rng.normal(size=len(x))
    pheno["noise"] = np.linalg.solve(np.eye(len(x)) + centred @ centred.T / 600, noise)
    pheno["copy"] = common.iloc[:, 5]
    pheno.to_csv(folder / "pheno.tsv", sep="\t", index_label="id", na_rep="NA")
    return {"genotypes": sim / "genotypes.h5", "pheno": folder / "pheno.tsv", "trait": "y", "quiet": True}


def assert_close(table, other, rtol=1e-6):
    pd.testing.assert_frame_equal(table, other, rtol=rtol, atol=1e-8)


def assert_close_folders(folder, other):
    names = {path.name for path in folder.glob("*.tsv")}
    assert names and names == {path.name for path in other.glob("*.tsv")}
    for name in names:
        assert_close(read_table(folder / name), read_table(other / name))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return related_study(tmp_path_factory.mktemp("related"))


@pytest.fixture
def no_matrix(monkeypatch):
    monkeypatch.setenv("PLM_NO_MATRIX", "1")


@pytest.fixture
def both(mode, monkeypatch):
    """Runs a command with a matrix and without. REML's probes are the rows of the identity, so its trace is exact."""

    def run(command, **options):
        given = options if command == "fit" else options | {"mode": mode}
        factored = getattr(plm_cluster, command)(**given)
        with monkeypatch.context() as patch:
            patch.setenv("PLM_NO_MATRIX", "1")
            patch.setattr("plm_cluster.stats.probed_reml.random_signs", lambda _stream, _numbers, n: np.eye(n))
            patch.setattr("plm_cluster.models.mixed.MixedModel.estimated", None)
            return factored, getattr(plm_cluster, command)(**given)

    return run


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "age", "condition": "m3", "factors": "population", "loco": True, "chrom": "1,2,3,4"},
        {"plain": True, "loco": True, "chrom": "1", "max_p": 1e-4},
    ],
)
def test_a_scan_has_the_factored_model_s_hits(study, both, options):
    factored, iterative = both("scan", **study, **options)
    ours = iterative.scan
    theirs = factored.scan
    assert ours["marker"].tolist() == theirs["marker"].tolist()
    is_hit = ours["p"] < 1e-4
    assert is_hit.any() and (ours["exact"][is_hit] == 1).all()
    assert_close(ours[is_hit].drop(columns=["exact", "p"]), theirs[is_hit].drop(columns="p"))
    assert is_hit[theirs["p"] < 2e-5].all()  # nearer the cut, only variances of its own may have brought one under it
    variances = ["vg", "ve", "heritability"]
    assert_close(iterative.thresholds[variances], factored.thresholds[variances])

    is_estimate = theirs["p"] > 1e-3
    if "max_p" not in options:
        assert is_estimate.any()
        errors = np.log(ours["F"] / theirs["F"])[is_estimate]
        assert (ours["exact"][is_estimate] == 0).all()
        assert abs(errors.mean()) < 0.03 and errors.std() < 0.11 and errors.abs().max() < 0.4


def test_every_small_p_is_exact_however_its_estimate_errs(study, both, monkeypatch):
    """A high cut puts many markers near it."""
    monkeypatch.setattr("plm_cluster.engine.probed_tests.EXACT_P", 0.2)
    factored, iterative = both("scan", **study, plain=True, loco=True, chrom="1,2,3,4")
    is_exact = iterative.scan["exact"] == 1
    assert is_exact[(factored.scan["p"] < 0.2) | (iterative.scan["p"] < 0.2)].all()
    assert 30 < is_exact.sum() < 120
    np.testing.assert_allclose(iterative.scan["F"][is_exact], factored.scan["F"][is_exact], rtol=1e-6)


def test_dosages(tmp_path, both):
    factored, iterative = both("scan", **related_study(tmp_path, dosages=True), max_p=1e-5)
    assert len(factored.scan)
    assert_close(iterative.scan[["marker", "beta", "se", "F"]], factored.scan[["marker", "beta", "se", "F"]])


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 4, "enter": 1, "covariates": "age", "support": True, "residuals": True},
        {"steps": 6, "enter": 0.05, "exit": 0.003, "condition": "m3"},
        {"steps": 2, "enter": 1, "trait": "noise"},
    ],
)
def test_forward_takes_the_factored_model_s_steps(study, both, options):
    factored, iterative = both("forward", **study | options)
    assert len(factored.steps) >= 2
    for name in ("steps", "model", "residuals"):
        ours, theirs = (getattr(result, name).drop(columns="p", errors="ignore") for result in (iterative, factored))
        assert_close(ours, theirs)


def test_resample_and_fit_give_the_factored_model_s_tables(study, both):
    factored, iterative = both("resample", **study, replicates=2, bootstrap=True, steps=3, enter=1e-3, exit=1e-3)
    assert len(factored.replicates) > 2
    ours, theirs = (result.replicates.drop(columns="p") for result in (iterative, factored))
    # Probes only estimate the SDs of the draws that calibrate p.
    np.testing.assert_allclose(ours.pop("neg_log10_p"), theirs.pop("neg_log10_p"), atol=0.03)
    assert_close(ours, theirs)
    factored, iterative = both("fit", **study, covariates="age", marker_terms="m3,m200")
    assert_close(iterative.model, factored.model, rtol=1e-5)
    assert_close(iterative.fitted, factored.fitted)


@pytest.mark.slow
def test_a_marker_that_is_the_trait(study, both):
    for command, table in (("scan", "scan"), ("forward", "steps")):
        factored, iterative = both(command, **study | {"trait": "copy"})
        best = [getattr(result, table).nlargest(1, "F") for result in (factored, iterative)]
        assert best[0]["marker"].item() == best[1]["marker"].item()
        assert best[1]["F"].item() > 1e12


def test_probes_find_the_heritability(study, no_matrix, monkeypatch):
    iterative = plm_cluster.scan(**study, mode="cpu")
    monkeypatch.delenv("PLM_NO_MATRIX")
    factored = plm_cluster.scan(**study, mode="cpu")
    assert 0 < abs(iterative.thresholds["heritability"][0] - factored.thresholds["heritability"][0]) < 0.02


def test_a_permutation_is_a_draw_from_the_fitted_model(study, no_matrix, mode, monkeypatch):
    """Each draw's best marker, by dense generalised least squares."""
    whitenings = []
    null_fit = IterativeModel.null_fit

    def noted(model):
        if model.covariance:
            whitenings.append(model.covariance.whitened(np.eye(len(model.design.values))).T)
        return null_fit(model)

    monkeypatch.setattr(IterativeModel, "null_fit", noted)
    result = plm_cluster.scan(**study, permutations=20, seed=5, mode=mode)
    pheno = read_table(study["pheno"]).set_index("id")
    x = read_store(study["genotypes"])[0][pheno["y"].notna()]
    n = len(x)
    whitening = whitenings[0]
    covariance = np.eye(n) + result.thresholds.eval("vg / ve")[0] * kinship(x).to_numpy()
    np.testing.assert_allclose(whitening @ covariance @ whitening.T, np.eye(n) - 1 / n, atol=1e-7)

    markers = whitening @ imputed(x).loc[:, x.std() > 0].to_numpy()
    draws = np.array([np.random.default_rng([5, PERMUTING, number]).standard_normal(n) for number in range(1, 21)])
    r2 = (np.corrcoef(draws, markers.T)[:20, 20:] ** 2).max(axis=1)
    expected = -np.log10(stats.f.sf(r2 / (1 - r2) * (n - 2), 1, n - 2))
    np.testing.assert_allclose(result.permutations["neg_log10_p"], expected, rtol=1e-3)


def test_components(study, both):
    factored, iterative = both("kinship", genotypes=study["genotypes"], min_maf=0.1, components=5, quiet=True)
    assert iterative.kinship.empty and "only the principal components" in iterative.run["warnings"][0]
    assert_close(iterative.components, factored.components)
    assert_close(iterative.eigenvalues, factored.eigenvalues)
    for key in ("markers_used", "markers_left_out"):
        assert iterative.run[key] == factored.run[key]


def test_only_traits_past_the_limit_iterate(study, monkeypatch, tmp_path):
    monkeypatch.setattr("plm_cluster.study.choice.MAX_MIXED_SAMPLES", 199)
    result = plm_cluster.scan(**study | {"trait": "y,noise"}, mode="cpu", out=tmp_path / "run")
    assert result.scan.groupby("trait")["exact"].min().to_dict() == {"y": 1, "noise": 0}
    assert result.run["choices"]["no_matrix"] == ["noise"]
    assert "For 1 trait the kinship was never formed" in kinship_sentences(FinishedRun(tmp_path / "run"))


def test_what_it_cannot_do_is_refused(study, monkeypatch, tmp_path):
    monkeypatch.setattr("plm_cluster.study.choice.MAX_MIXED_SAMPLES", 100)
    monkeypatch.setattr("plm_cluster.commands.components.MAX_SQUARE", 100)
    with pytest.raises(InputError, match="limit for a mixed model of pairs is 100"):
        plm_cluster.epistasis(**study)
    with pytest.raises(InputError, match="Leave --permute-within out"):
        plm_cluster.scan(**study, permutations=20, permute_within="population")
    with pytest.raises(InputError, match="To keep the kinship's markers"):
        plm_cluster.scan(**study, mode="cpu", host_memory="2M")
    for options in ({"components": 0}, {"loco": True}):
        with pytest.raises(InputError, match="Beyond that only --components"):
            plm_cluster.kinship(study["genotypes"], quiet=True, out=tmp_path / "kinship", **options)
    monkeypatch.setattr("plm_cluster.stats.krylov.MOST_STEPS", 5)
    with pytest.raises(PlmError, match="did not converge"):
        plm_cluster.scan(**study)


def test_the_memory_that_is_set_aside():
    """For 50,000 markers of 400,000 samples, which take 5 GB."""

    def planned(device_room, mode="auto"):
        machine = Machine(Comm(), "cpu", host_memory=10**11)
        machine.device_room = device_room
        plan = KinshipPlan.set_aside(machine, mode, SimpleNamespace(coding=CALLS, n_samples=400_000), 50_000, 512)
        return plan, device_room - machine.device_room, 10**11 - machine.host_room

    plan, on_device, on_host = planned(80 * 10**9)
    assert plan == (True, 50_000) and 5e9 < on_device < 9e9 and on_host < 2e9
    plan, on_device, on_host = planned(8 * 10**9)
    assert plan.uses_device and 0 < plan.on_device < 50_000 and on_device <= 6e9 and on_device + on_host > 9e9
    plan, on_device, on_host = planned(10**9)
    assert plan == (False, 0) and on_device == 0 and on_host > 8e9
    with pytest.raises(InputError, match="--mode gpu does not fit"):
        planned(8 * 10**9, "gpu")


def test_a_dry_run_counts_the_kinship_s_memory(study, no_matrix):
    def host_bytes(kinship):
        return plm_cluster.scan(**study, kinship=kinship, mode="cpu", dry_run=True).run["ranks"][0]["host_bytes"]

    assert host_bytes("auto") > host_bytes("none") + 8 * 200 * 256  # the probes alone


RUNS = {
    "scan": {"trait": "y,noise", "permutations": 20},
    "forward": {"trait": "y,noise", "steps": 3, "enter": 1},
    "resample": {"replicates": 2, "steps": 2, "enter": 1},
    "kinship": {"pheno": None, "trait": None},
}


@pytest.mark.slow
@pytest.mark.parametrize("command", RUNS)
def test_stops_parts_and_hardware_change_nothing(command, study, no_matrix, mode, tmp_path, monkeypatch):
    run = getattr(plm_cluster, command)
    options = {name: value for name, value in (study | RUNS[command]).items() if value is not None}
    run(**options, mode="cpu", threads=1, out=tmp_path / "whole")
    options["mode"] = mode

    in_parts(command, options, 2, tmp_path / "parts")
    with monkeypatch.context() as patch:
        patch.setattr("plm_cluster.study.resident.ResidentMarkers", None)  # a merge solves nothing
        plm_cluster.merge(tmp_path / "parts", quiet=True)
    assert_close_folders(tmp_path / "parts", tmp_path / "whole")

    set_aside = KinshipPlan.set_aside

    def a_third_on_the_device(*arguments):
        plan = set_aside(*arguments)
        return plan._replace(on_device=plan.on_device // 3)

    monkeypatch.setattr(KinshipPlan, "set_aside", a_third_on_the_device)
    monkeypatch.setattr("plm_cluster.engine.machine.plan_slice", scattered)
    monkeypatch.setattr("plm_cluster.engine.kinship_products._MOST_WIDTH", 24)
    stop_until_done(monkeypatch, run, **options, out=tmp_path / "stopped")
    assert_close_folders(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("genotypes", "pheno", "trait"),
    [
        ("mice/mouse_hs1940.bed", "mice/pheno.tsv", "pheno1"),
        ("nam/nam25_genotypes.tsv.gz", "nam/nam25_pheno.tsv", "days_to_tassel"),
    ],
    ids=["mice", "nam"],
)
def test_real_populations_have_the_factored_model_s_hits(data, genotypes, pheno, trait, monkeypatch):
    options = {"genotypes": data / genotypes, "pheno": data / pheno, "trait": trait, "quiet": True}
    factored = plm_cluster.scan(**options)
    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    iterative = plm_cluster.scan(**options)
    assert iterative.thresholds["heritability"][0] == pytest.approx(factored.thresholds["heritability"][0], abs=0.01)
    ours = iterative.scan
    theirs = factored.scan
    is_hit = theirs["p"] < factored.thresholds["bonferroni_p"][0]
    assert is_hit.any() and is_hit.equals(ours["p"] < iterative.thresholds["bonferroni_p"][0])
    assert (ours["exact"][is_hit] == 1).all()
    np.testing.assert_allclose(ours["neg_log10_p"][is_hit], theirs["neg_log10_p"][is_hit], rtol=0.02)
