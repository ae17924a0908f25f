"""Long arrays are worked on in stretches, which changes nothing."""

import numpy as np
import pytest

import plm_cluster
from plm_cluster.engine.stretches import in_stretches, rising_order
from plm_cluster.methods import outline

from .helpers import assert_same_run
from .naive_models import population


@pytest.mark.parametrize("n_positions", [0, 5, 900])
def test_the_rising_order_is_the_argsort(n_positions):
    positions = np.random.default_rng(0).permutation(1000)[:n_positions]
    assert rising_order(positions, 1000).tolist() == np.argsort(positions).tolist()


def test_each_window_keeps_the_first_of_its_best(monkeypatch):
    monkeypatch.setattr(outline, "WINDOWS", 30)
    monkeypatch.setattr(outline, "_AT_ONCE", 64)
    rng = np.random.default_rng(0)
    values = rng.integers(6, size=300).astype(float)
    positions = rng.permutation(300)
    found = outline.Spacing(300, first=0).bests(positions, values[positions], np.arange(300))
    by_window = values.reshape(30, 10)
    assert found.indices.tolist() == (by_window.argmax(axis=1) + np.arange(0, 300, 10)).tolist()
    assert found.values.tolist() == by_window.max(axis=1).tolist()


@pytest.mark.parametrize("trait", ["skewed", "status"])
def test_a_scan_in_short_stretches(trait, mode, tmp_path, monkeypatch):
    x, pheno, _ = population(0)
    pheno["skewed"] = np.exp(pheno["y"] / pheno["y"].std())
    pheno["status"] = (pheno["y"] > pheno["y"].median()).astype(int)
    options = {"pheno": pheno, "trait": trait, "covariates": "age", "kinship": "none", "mode": mode, "quiet": True}
    whole = plm_cluster.scan(x, out=tmp_path / "whole", **options).scan
    assert (whole["p"] != whole["p_nominal"]).any()
    monkeypatch.setattr(in_stretches, "__defaults__", (7,))
    plm_cluster.scan(x, out=tmp_path / "run", **options)
    assert_same_run(tmp_path / "run", tmp_path / "whole")
