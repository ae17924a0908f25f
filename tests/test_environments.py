"""--interact with a factor that varies within lines, against dense matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import plm_cluster
from plm_cluster.models.environments import EnvironmentModel
from plm_cluster.stats import environment_reml
from plm_cluster.stats.environment_reml import EnvironmentLikelihood
from plm_cluster.stats.environments import Layout

from .apart import Apart
from .helpers import screen_toy_problems
from .naive_models import double_centred, kinship, population
from .naive_terms import Twin, environment_covariance, level_columns, restricted_deviance
from .test_interact import assert_same_scan

TERMS = {"trait": "y", "interact": "site", "factors": "family", "covariates": "age", "quiet": True}


def trial(seed=0, n=70, n_sites=3, lost=0.15):
    """Sites that differ in variance, a locus that acts at one of them, and a row for each plot that was not lost."""
    rng = np.random.default_rng(seed)
    x, lines, _ = population(seed, n=n, n_families=2)
    calls = x.fillna(1).to_numpy()
    values = lines[["y"]].to_numpy() + calls @ rng.normal(0, 0.15, (40, n_sites))
    values += rng.normal(size=(n, n_sites)) * np.linspace(0.5, 2, n_sites) + 10 * np.arange(n_sites)
    values[:, 0] += 2.5 * calls[:, 7]
    plots = lines[["family", "age"]].iloc[np.arange(n).repeat(n_sites)].reset_index(names="id")
    plots = plots.assign(site=np.tile([f"E{site}" for site in range(n_sites)], n), y=values.ravel())
    return x, plots[(rng.random(len(plots)) > lost) | (plots["site"] == "E0")].reset_index(drop=True)


def twin_of(x, plots, covariances=None):
    sites = pd.get_dummies(plots["site"]).to_numpy(float)
    of_lines = np.column_stack([pd.get_dummies(plots["family"]), plots["age"]])
    fixed = (of_lines[:, :, None] * sites[:, None]).reshape(len(plots), -1).astype(float)
    columns = {name: level_columns(calls, plots["site"]) for name, calls in x.loc[plots["id"]].items()}
    covariance = None
    if covariances:
        relationship = double_centred(kinship(x))
        lines = x.index.get_indexer(plots["id"])
        covariance = environment_covariance(lines, sites.argmax(axis=1), *covariances, relationship)
    return Twin(plots["y"], fixed, columns, np.ones(sites.shape[1]), covariance, holds_variance=True)


@pytest.fixture
def estimates(monkeypatch):
    """The covariances of each model that a run has fitted."""
    found = []
    refitted = EnvironmentModel.refitted

    def noted(*arguments):
        model = refitted(*arguments)
        found.append(model.covariances)
        return model

    monkeypatch.setattr(EnvironmentModel, "refitted", noted)
    return found


@pytest.mark.parametrize("is_related", [False, True])
def test_a_scan_and_two_steps(mode, is_related, estimates, monkeypatch):
    x, plots = trial()
    options = TERMS | {"pheno": plots, "kinship": kinship(x) if is_related else "none", "mode": mode}
    result = plm_cluster.scan(x, **options)
    assert set(result.scan["n"]) == {70}
    assert result.run["traits"]["y"]["environments"]["n"] == plots["site"].value_counts().sort_index().tolist()
    assert_same_scan(result, twin_of(x, plots, estimates.pop()), rtol=1e-7)

    selected = plm_cluster.forward(x, steps=2, enter=1, **options)
    assert selected.steps["marker"][0] == "m7"
    second = twin_of(x, plots, estimates[1]).scan(["m7"])
    assert selected.steps["p_nominal"][1] == pytest.approx(second["p"].min(), rel=1e-7, abs=0)
    final = twin_of(x, plots, estimates[2]).test("m7", [selected.steps["marker"][1]])
    assert selected.model.query("term == 'm7'")["beta"].tolist() == pytest.approx(final["beta"], rel=1e-7)
    expected = twin_of(x, plots, estimates[2])
    coefficients = expected.fit(*(expected.columns[marker] for marker in selected.steps["marker"]))[2]
    assert selected.model["beta"][0] == pytest.approx(coefficients[0], rel=1e-7)  # the first family at the first site

    if is_related:
        screen_toy_problems(monkeypatch)
        screened = plm_cluster.scan(x, **options).scan
        is_exact = screened.pop("exact") == 1
        is_small = result.scan["p_nominal"] < 0.01
        assert is_small.any() and is_exact[is_small].all() and not is_exact.all()
        pd.testing.assert_frame_equal(screened[is_exact], result.scan[is_exact], rtol=1e-7)


def test_two_complete_sites_give_the_test_of_their_difference(mode):
    """With the covariance held at its null estimate, the chi-square is (n - p) r² of that difference."""
    x, plots = trial(n_sites=2, lost=0)
    x = x.fillna(1)
    scan = plm_cluster.scan(x, pheno=plots, plain=True, mode=mode, trait="y", interact="site", quiet=True).scan
    by_site = plots.pivot(index="id", columns="site", values="y").loc[x.index]
    fits = [stats.linregress(x[marker], by_site["E1"] - by_site["E0"]) for marker in scan["marker"]]
    np.testing.assert_allclose(scan["beta"], [fit.slope for fit in fits], rtol=1e-8)
    chi_squares = 138 * scan["F"] / (137 + scan["F"])
    np.testing.assert_allclose(chi_squares, [69 * fit.rvalue**2 for fit in fits], rtol=1e-4)


@pytest.mark.parametrize("is_related", [False, True])
def test_reml_reaches_the_least_deviance(is_related, monkeypatch):
    monkeypatch.setattr(environment_reml, "_PRIOR_LINES", 0)
    monkeypatch.setattr(environment_reml, "_FLOOR", 0)
    x, plots = trial(1, n=50, n_sites=2)
    twin = twin_of(x, plots)
    fixed = np.linalg.qr(twin.fixed).Q.T
    layout = Layout(plots.pivot(index="id", columns="site", values="y").loc[x.index].notna().to_numpy())
    relationship = kinship(x).to_numpy() if is_related else None
    residual = twin.y - twin.y @ fixed.T @ fixed
    found = EnvironmentLikelihood(layout, fixed, residual, relationship, Apart()).covariances()

    def deviance(*matrices):
        covariance = environment_covariance(layout.lines, layout.environments, *matrices, kinship=relationship)
        return restricted_deviance(twin.y, twin.fixed, covariance)

    def of_roots(entries):
        return deviance(*(root @ root.T for root in entries.reshape(-1, 2, 2) * np.tri(2)))

    lowest = optimize.minimize(of_roots, np.tile([1.0, 0, 0, 1], 1 + is_related)).fun
    assert deviance(*found[: 1 + is_related]) == pytest.approx(lowest, abs=1e-4)


def test_few_checks_that_alone_join_the_sites_leave_the_covariance_regular(estimates):
    x, plots = trial(n=120, n_sites=6, lost=0)
    number = plots["id"].str[1:].astype(int)
    is_kept = (number < 2) | (plots["site"] == "E" + (number % 6).astype(str))
    plm_cluster.scan(x, pheno=plots[is_kept], trait="y", interact="site", average_repeats=True, quiet=True)
    residual = estimates[0].residual
    sds = np.sqrt(residual.diagonal())
    assert np.linalg.eigvalsh(residual / np.outer(sds, sds))[0] > 0.02


def test_blocks_within_sites_and_ranks_within_sites():
    x, plots = trial(lost=0)
    noise = np.random.default_rng(0).normal(size=len(plots))
    blocks = pd.concat([plots.assign(block=b, y=plots["y"] + sign * (noise + 3)) for b, sign in (("a", 1), ("b", -1))])
    expected = plm_cluster.scan(x, pheno=plots, **TERMS).scan
    found = plm_cluster.scan(x, pheno=blocks, **TERMS | {"factors": "family,site:block"}).scan
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
    stretched = plots.assign(y=np.exp(plots["y"] / 5))
    ranked = [plm_cluster.scan(x, pheno=table, transform="rank", **TERMS).scan for table in (plots, stretched)]
    pd.testing.assert_frame_equal(*ranked, rtol=1e-6)
    options = TERMS | {"factors": "family,site:block", "transform": "log"}
    logged = plm_cluster.scan(x, pheno=blocks.assign(y=np.exp(blocks["y"])), **options).scan
    pd.testing.assert_frame_equal(logged, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda plots: plots, {"permute_within": "family", "permutations": 19}, "draws from the fitted model"),
        (lambda plots: plots[(plots["site"] != "E2") | (plots.index < 20)], {}, 'In "E2" of site, y has . lines'),
        (lambda plots: plots.assign(y=plots["age"] ** 2), {}, "one value of y in all levels of site"),
        (lambda plots: plots.assign(y=plots["y"].mask(plots["site"] == "E1", 3)), {}, "nothing of y to explain in E1"),
    ],
)
def test_refusals(change, options, message):
    x, plots = trial()
    with pytest.raises(plm_cluster.InputError, match=message):
        plm_cluster.scan(x, pheno=change(plots), **TERMS | options)


@pytest.mark.parametrize(("n", "is_said"), [(30, True), (60, False)])
def test_the_log_says_when_the_values_are_few_for_the_covariances(n, is_said, capsys):
    x, plots = trial(n=n, n_sites=2, lost=0)
    plm_cluster.scan(x, pheno=plots, kinship=kinship(x), **TERMS | {"quiet": False})
    assert ("the p are safe but too large" in capsys.readouterr().out) == is_said
