"""With --coding and --interact, parts, restarts and the markers' homes change no answer, and other commands follow."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster

from .helpers import assert_same_run
from .naive_models import population
from .test_environments import trial
from .test_parts import in_parts
from .test_project import crosses, expanded
from .test_restart import scattered, stop_until_done

CASES = {
    "dominance": {"pheno": "lines", "coding": "dominance", "factors": "family"},
    "genotypic, related": {"pheno": "lines", "coding": "genotypic", "kinship": "kinship"},
    "families, related": {"pheno": "lines", "interact": "family", "kinship": "kinship"},
    "sites": {"pheno": "plots", "interact": "site", "factors": "family"},
    "sites, related": {"pheno": "plots", "interact": "site", "kinship": "kinship"},
}
COMMANDS = {
    "scan": {"permutations": 19},
    "forward": {"steps": 2, "enter": 1, "exit": 0.9, "support": True},
}


def write_study(folder, **settings):
    x, plots = trial()
    plots["z"] = plots["y"] ** 2 / 10
    plots.to_csv(folder / "plots", sep="\t", index=False)
    plots.query("site == 'E0'").to_csv(folder / "lines", sep="\t", index=False)
    store = plm_cluster.convert(x, map=population(0)[2], out=folder / "g.h5", quiet=True, **settings)
    plm_cluster.kinship(store, loco=True, out=folder / "kinship", quiet=True, **settings)
    return folder


def options_of(folder, case, command):
    paths = {name: folder / value for name, value in CASES[case].items() if name in ("pheno", "kinship")}
    return CASES[case] | paths | COMMANDS[command] | {"genotypes": folder / "g.h5", "trait": "y,z", "quiet": True}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("terms"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_parts_and_restarts_on_scattered_markers(study, case, command, mode, tmp_path, monkeypatch):
    options = options_of(study, case, command) | {"mode": mode}
    run = getattr(plm_cluster, command)
    run(**options, out=tmp_path / "whole")
    monkeypatch.setattr("plm_cluster.engine.machine.plan_slice", scattered)
    if command == "scan":
        in_parts(command, options, 3, tmp_path / "run")
        plm_cluster.merge(tmp_path / "run", quiet=True)
    else:
        stop_until_done(monkeypatch, run, **options, out=tmp_path / "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize(("case", "command"), [("dominance", "forward"), ("sites, related", "scan")])
@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_the_report_and_the_loci(study, case, command, tmp_path):
    options = options_of(study, case, command) | {"trait": "y"} | ({"loco": True} if command == "scan" else {})
    getattr(plm_cluster, command)(**options, out=tmp_path / "run")
    plm_cluster.report(tmp_path / "run", quiet=True)
    page = (tmp_path / "run/report.html").read_text()
    assert ("tested for dominance" if case == "dominance" else "p of the interaction") in page
    assert len(plm_cluster.loci(tmp_path / "run", quiet=True).loci)


@pytest.mark.slow
def test_a_projected_store_has_interactions_and_no_dominance(tmp_path, mode):
    given = crosses()
    store = plm_cluster.project(**given, out=tmp_path / "projected.h5", quiet=True)
    pheno = given["lines"].assign(y=np.random.default_rng(0).normal(size=72))
    options = {"pheno": pheno, "trait": "y", "mode": mode, "quiet": True}
    found, expected = (plm_cluster.scan(x, interact="family", **options).scan for x in (store, expanded(given)))
    same = ["marker", "df", "F", "F_joint"]
    assert len(found) > 20
    pd.testing.assert_frame_equal(found[same], expected[same], rtol=1e-5)
    with pytest.raises(plm_cluster.InputError, match="inbred lines"):
        plm_cluster.scan(store, coding="dominance", **options)
