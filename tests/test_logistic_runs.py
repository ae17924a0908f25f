"""A status's results whatever the kinship's solver, the store, the parts, the stops and the memory are."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from .helpers import assert_same_tables, read_table
from .test_iterative import assert_close, assert_close_folders, related_study
from .test_parts import in_parts
from .test_project import crosses, expanded
from .test_restart import scattered, stop_until_done


def status_study(folder, **more):
    """The related study, with two statuses. `sick` has the large loci, and `ill` is in words."""
    options = related_study(folder, **more)
    pheno = read_table(options["pheno"])
    pheno["sick"] = (pheno["y"] > pheno["y"].median()).astype(float).mask(pheno["y"].isna())
    pheno["ill"] = np.where(pheno["noise"] > 0.5, "yes", "no")
    pheno.to_csv(options["pheno"], sep="\t", index=False, na_rep="NA")
    return options | {"trait": "sick", "covariates": "age"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return status_study(tmp_path_factory.mktemp("status"))


@pytest.mark.parametrize(
    ("command", "options", "tables"),
    [
        ("scan", {"permutations": 19}, ["permutations"]),
        pytest.param("scan", {"loco": True, "chrom": "1,2"}, [], marks=pytest.mark.slow),
        pytest.param("forward", {"steps": 2, "enter": 1, "support": True}, ["steps", "model"], marks=pytest.mark.slow),
        pytest.param("resample", {"replicates": 2, "steps": 1, "enter": 1}, ["replicates"], marks=pytest.mark.slow),
    ],
)
def test_with_no_matrix_it_is_the_factored_model(command, options, tables, study, mode, monkeypatch):
    """REML's probes are the rows of the identity, scaled so that its trace is exact."""
    run = getattr(plm_cluster, command)
    factored = run(**study, **options, mode=mode)
    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    monkeypatch.setattr("plm_cluster.stats.pql.random_signs", lambda _stream, _numbers, n: np.eye(n) * n**0.5)
    monkeypatch.setattr("plm_cluster.stats.pql.FactoredCovariance", None)
    iterative = run(**study, **options, mode=mode)
    assert iterative.run["traits"]["sick"]["model"] == "logistic-mixed"
    for table in tables:
        assert_close(getattr(iterative, table), getattr(factored, table))
    if command == "scan":
        ours = iterative.scan
        theirs = factored.scan
        is_exact = ours.pop("exact") == 1
        assert (theirs["p_nominal"] < 1e-4).any() and is_exact[theirs["p_nominal"] < 1e-4].all()
        assert_close(ours[is_exact], theirs[is_exact])
        np.testing.assert_allclose(ours["F"], theirs["F"], rtol=0.25)


def test_a_projected_store_gives_the_tests_of_its_dosages(mode, tmp_path):
    given = crosses()
    store = plm_cluster.project(**given, out=tmp_path / "g.h5", quiet=True)
    x = expanded(given)
    liability = 2 * x.fillna(1).iloc[:, 3] + np.random.default_rng(1).normal(size=len(x))
    pheno = given["lines"].assign(sick=1 * (liability > liability.median()))
    options = {"pheno": pheno, "trait": "sick", "factors": "family", "mode": mode, "quiet": True}
    ours, theirs = (plm_cluster.scan(genotypes, **options).scan.set_index("marker") for genotypes in (store, x))
    assert ours["p_nominal"].min() < 0.01
    pd.testing.assert_frame_equal(*(one[["beta", "se", "F", "p"]] for one in (ours, theirs)), rtol=1e-6, atol=1e-9)


def test_a_support_interval_ends_where_the_likelihood_ratio_keeps_the_marker(study):
    options = study | {"kinship": "none"}
    (row,) = plm_cluster.forward(**options, steps=1, support=True, plain=True, model="logistic").model[-1:].itertuples()

    def p_beside(number):
        return plm_cluster.fit(**options, marker_terms=[f"m{number}", row.term]).model["p_nominal"].iloc[-1]

    for end, outwards in ((row.support_marker1, -1), (row.support_marker2, 1)):
        *within, last = map(p_beside, range(row.index + outwards, int(end[1:]) + outwards, outwards))
        assert last <= 0.05 and not any(p <= 0.05 for p in within)


RUNS = {
    "scan": {"trait": "sick,ill,y", "permutations": 20},
    "forward": {"trait": "sick,ill", "steps": 3, "enter": 1, "exit": 0.5},
    "resample": {"replicates": 2, "steps": 2, "enter": 1, "bootstrap": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("kinship", ["auto", "none"])
@pytest.mark.parametrize("command", RUNS)
def test_stops_parts_and_hardware_change_nothing(command, kinship, study, mode, tmp_path, monkeypatch):
    run = getattr(plm_cluster, command)
    options = study | RUNS[command] | {"kinship": kinship}
    run(**options, mode="cpu", threads=1, out=tmp_path / "whole")
    options["mode"] = mode
    in_parts(command, options, 2, tmp_path / "parts")
    plm_cluster.merge(tmp_path / "parts", quiet=True)

    monkeypatch.setattr("plm_cluster.engine.machine.plan_slice", scattered)
    monkeypatch.setattr("plm_cluster.engine.status_refits.MOST_ROWS", 3)
    stop_until_done(monkeypatch, run, **options, out=tmp_path / "stopped")
    for name in ("parts", "stopped"):
        (assert_same_tables if kinship == "none" else assert_close_folders)(tmp_path / name, tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_the_report_speaks_of_the_logistic_model(study, tmp_path):
    options = study | {"trait": "sick,y", "extract": [f"m{number}" for number in range(1, 40)]}
    for command in "scan", "forward", "fit":
        given = study if command == "fit" else options | {"kinship": "none"}
        getattr(plm_cluster, command)(**given, out=tmp_path / command)
    plm_cluster.report(tmp_path, quiet=True)
    text = (tmp_path / "report.html").read_text()
    assert text.count("Of the traits, 1 had two values, and so a logistic model") == 2
    for phrase in "Least squares took an F test", "analysis of deviance", "in a penalised quasi-likelihood":
        assert phrase in text
