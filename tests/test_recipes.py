"""The architecture page's recipes for a model and for a command work."""

import sys
import types
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster import options
from plm_cluster.api.calling import call
from plm_cluster.commands import merge
from plm_cluster.models.linear import LeastSquares
from plm_cluster.study import traits

from .helpers import read_table
from .test_docs import blocks


@pytest.fixture
def store(sim):
    return sim / "genotypes.h5"


@pytest.fixture
def pheno(sim):
    table = read_table(sim / "pheno.tsv")
    values = np.random.default_rng(1).normal(size=(len(table), 2))
    return pd.DataFrame(np.exp(values), index=table.iloc[:, 0], columns=["a", "b"])


class Logarithms(LeastSquares):
    def estimated(self, without=None):
        return replace(self, design=replace(self.design, values=np.log(self.design.values)))


class LogarithmsOnlyInTheFit(LeastSquares):
    def null_fit(self):
        return replace(self.design, values=np.log(self.design.values)).fit()


@pytest.mark.parametrize(
    ("command", "table", "more"),
    [
        ("scan", "scan", {}),
        ("forward", "steps", {"steps": 3, "enter": 1}),
        ("resample", "replicates", {"steps": 2, "enter": 1, "replicates": 3}),
    ],
)
def test_every_command_runs_a_new_model(command, table, more, store, pheno, monkeypatch):
    def run(values):
        result = getattr(plm_cluster, command)(store, pheno=values, trait="all", plain=True, quiet=True, **more)
        return getattr(result, table)

    expected = run(np.log(pheno))
    monkeypatch.setattr(traits, "LeastSquares", Logarithms)
    assert len(expected)
    pd.testing.assert_frame_equal(run(pheno), expected)


def test_a_scan_notices_a_model_that_fits_other_values_than_its_designs(store, pheno, monkeypatch):
    monkeypatch.setattr(traits, "LeastSquares", LogarithmsOnlyInTheFit)
    with pytest.raises(AssertionError, match=r"design\.values"):
        plm_cluster.scan(store, pheno=pheno, trait="all", plain=True, quiet=True)


def test_the_pages_command_has_dry_runs_parts_and_a_record(store, pheno, tmp_path, monkeypatch):
    module = types.ModuleType("plm_cluster.commands.best")
    exec(blocks("docs/architecture.md", "python")[0], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for table in options.RUNS, options.COMMANDS, merge.SPLIT:  # the last two are made from the first, on import
        monkeypatch.setitem(table, "best", options.AnalysisOptions)
    pheno.to_csv(tmp_path / "pheno.csv")
    given = {"genotypes": store, "pheno": tmp_path / "pheno.csv", "trait": "all", "plain": True, "quiet": True}
    whole = tmp_path / "whole"
    split = tmp_path / "split"

    call("best", given | {"out": whole, "dry_run": True})
    assert not whole.exists()
    call("best", given | {"out": whole})
    call("best", given | {"out": whole, "overwrite": True})
    for part in "1/2", "2/2":
        call("best", given | {"out": split, "part": part})
    call("merge", {"folder": split, "quiet": True})

    expected = plm_cluster.scan(**given).scan.groupby("trait", observed=True)["neg_log10_p"].max()
    np.testing.assert_allclose(read_table(whole / "best.tsv")["neg_log10_p"], expected, rtol=1e-6)
    assert (split / "best.tsv").read_text() == (whole / "best.tsv").read_text()
    assert "Warning" not in (whole / "run.log").read_text()
