"""The logistic models, on every rank of a real mpiexec."""

import pytest

import plm_cluster
from plm_cluster.comm import connect

from ..helpers import assert_same_tables
from ..test_iterative import assert_close_folders
from ..test_logistic_runs import status_study

pytestmark = pytest.mark.mpi(min_size=2)
FEW = ["m3", "m300"]  # so that a rank has no marker


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    from mpi4py import MPI

    return connect().on_root(lambda: status_study(tmp_path_factory.mktemp("status"), comm=MPI.COMM_SELF))


@pytest.mark.parametrize(
    ("relatives", "command", "options"),
    [
        ("none", "scan", {"permutations": 19}),
        ("none", "forward", {"steps": 3, "enter": 1, "exit": 0.5, "support": True}),
        ("none", "forward", {"enter": 1, "extract": FEW}),
        ("none", "resample", {"replicates": 2, "steps": 2}),
        ("matrix", "scan", {"permutations": 19}),
        ("matrix", "forward", {"steps": 1, "exit": 0.5, "support": True}),
        ("markers", "scan", {"extract": FEW, "permutations": 19}),
        ("markers", "fit", {"marker_terms": "m3"}),
    ],
)
def test_a_status_gives_the_tables_of_one_rank(relatives, command, options, study, mode, mpi_tmp_path, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setenv("PLM_NO_MATRIX", str(int(relatives == "markers")))
    given = study | options | {"kinship": "none" if relatives == "none" else "auto"}
    if command != "fit":
        given["mode"] = mode
    run = getattr(plm_cluster, command)
    run(**given, out=mpi_tmp_path / "shared")
    connect().on_root(lambda: run(**given, comm=MPI.COMM_SELF, out=mpi_tmp_path / "alone").run)
    assert_same = assert_same_tables if relatives == "none" else assert_close_folders
    assert_same(mpi_tmp_path / "shared", mpi_tmp_path / "alone")
