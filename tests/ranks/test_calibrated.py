"""Calibrated p, and the markers that it passes over, are those of one rank."""

import pandas as pd
import pytest

import plm_cluster

from ..test_calibrated import with_outlier

pytestmark = pytest.mark.mpi(min_size=2)
TABLES = {"forward": ("steps", "model", "permutations"), "scan": ("scan", "thresholds", "permutations")}


@pytest.mark.parametrize(
    ("command", "options", "switch"),
    [
        ("scan", {}, "PLM_SEARCH=plain"),
        ("forward", {}, "PLM_SEARCH=few-pass"),
        ("forward", {"nest": "family"}, "PLM_SEARCH=plain"),
        ("forward", {"kinship": "auto", "exit": 1e-3, "permutations": 0}, "PLM_NO_MATRIX=1"),
    ],
)
def test_ranks_change_no_calibrated_p(command, options, switch, mode, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setenv(*switch.split("="))
    genotypes, pheno = with_outlier()
    given = {"pheno": pheno, "trait": "y", "factors": "family", "kinship": "none", "permutations": 19} | options
    together, alone = (
        getattr(plm_cluster, command)(genotypes, comm=comm, mode=mode, quiet=True, **given)
        for comm in (MPI.COMM_WORLD, MPI.COMM_SELF)
    )
    for name in TABLES[command]:
        pd.testing.assert_frame_equal(getattr(together, name), getattr(alone, name), rtol=1e-6)
    first = getattr(alone, TABLES[command][0])
    assert (first["p"] > first["p_nominal"]).any() or first["n_passed_over"].any()
