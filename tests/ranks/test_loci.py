"""`loci`, on every rank of a real mpiexec."""

import pytest

import plm_cluster
from plm_cluster.comm import connect

from ..naive_models import kinship
from ..test_iterative import assert_close_folders
from ..test_loci import NEAR, small_study

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.mark.parametrize("relatives", ["none", "matrix", "markers"])
def test_loci_are_those_of_one_rank(relatives, mode, mpi_tmp_path, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setenv("PLM_NO_MATRIX", str(int(relatives == "markers")))
    monkeypatch.setattr("plm_cluster.study.choice.judge", lambda *_: [])
    x, _, _, options = connect().on_root(lambda: small_study(mpi_tmp_path))
    given = {"kinship": kinship(x)} if relatives == "matrix" else {}
    plm_cluster.scan(**options, **given, trait="z,sick", loco=relatives == "markers", out=mpi_tmp_path / "scan")
    given |= {"run": mpi_tmp_path / "scan", "max_p": 0.01, "top": 2, "mode": mode, **NEAR}
    found = plm_cluster.loci(**given, out=mpi_tmp_path / "shared")
    connect().on_root(lambda: plm_cluster.loci(**given, comm=MPI.COMM_SELF, out=mpi_tmp_path / "alone").run)
    assert set(found.loci["trait"]) == {"z", "sick"} and len(found.loci) > 2
    assert_close_folders(mpi_tmp_path / "shared", mpi_tmp_path / "alone")
