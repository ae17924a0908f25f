"""--min-cell drops a pair only if its cells of so many samples leave no interaction to test."""

import numpy as np
import pandas as pd
import pytest

import plm_cluster
from plm_cluster.backends.tiles import Screen

from . import naive_pairs
from .helpers import read_store


@pytest.mark.parametrize(("screen", "test"), [(Screen.LINEAR, "linear"), (Screen.INTERACTION, "genotype-interaction")])
def test_the_sets_of_cells_that_leave_no_interaction(screen, test):
    counts = np.arange(512)[:, None] >> np.arange(9) & 1
    assert screen.bare_cells().tolist() == [not naive_pairs.has_interaction(cells, 1, test) for cells in counts]


@pytest.mark.parametrize("test", ["linear", "genotype-interaction"])
@pytest.mark.slow
def test_residual_heterozygotes_cost_no_planted_pair(data, test, mode, tmp_path):
    """Each pair of the maize panel has four large cells of homozygotes, and most have a small cell too."""
    store = plm_cluster.convert(data / "maize/mdp_genotype.hmp.txt.gz", out=tmp_path / "maize.h5", quiet=True)
    calls = read_store(store)[0]
    calls = calls.loc[:, calls.mean().between(0.7, 1.3)].iloc[:, ::12]
    x = naive_pairs.imputed(calls.to_numpy())
    x -= x.mean(axis=0)
    n_pairs = 8
    planted = [(pair, n_pairs + 10 + pair) for pair in range(n_pairs)]
    noise = np.random.default_rng(0).normal(size=(n_pairs, len(x)))
    pheno = pd.DataFrame({f"y{i}": x[:, i] * x[:, j] + noise[i] for i, j in planted}, calls.index)
    options = {"test": test, "min_cell": 5, "top": 1, "plain": True, "mode": mode, "quiet": True}
    best = plm_cluster.epistasis(calls, pheno=pheno, trait="all", **options).pairs
    assert list(zip(best["index1"] - 1, best["index2"] - 1, strict=True)) == planted
    assert (best["min_cell"] < 5).sum() > n_pairs / 2
