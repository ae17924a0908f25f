"""The mixed model with no matrix, on every rank of a real mpiexec."""

import pytest

import plm_cluster
from plm_cluster.comm import connect

from ..test_iterative import assert_close_folders, related_study

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    from mpi4py import MPI

    return connect().on_root(lambda: related_study(tmp_path_factory.mktemp("related"), comm=MPI.COMM_SELF))


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("scan", {"covariates": "age", "permutations": 19}),
        ("scan", {"loco": True, "extract": ["m3", "m300"], "permutations": 19}),  # a rank has no marker
        ("forward", {"steps": 2, "support": True, "residuals": True, "exit": 1e-3}),
        ("forward", {"steps": 3, "enter": 1, "extract": ["m3", "m300"]}),
        ("resample", {"replicates": 1, "steps": 2}),
        ("fit", {"marker_terms": "m3"}),
        ("kinship", {"components": 3}),
    ],
)
def test_it_gives_the_tables_of_one_rank(command, options, study, mode, mpi_tmp_path, monkeypatch):
    from mpi4py import MPI

    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    given = {"genotypes": study["genotypes"], "quiet": True} if command == "kinship" else study
    given = given | options | ({} if command == "fit" else {"mode": mode})
    run = getattr(plm_cluster, command)
    run(**given, out=mpi_tmp_path / "shared")
    connect().on_root(lambda: run(**given, comm=MPI.COMM_SELF, out=mpi_tmp_path / "alone").run)
    assert_close_folders(mpi_tmp_path / "shared", mpi_tmp_path / "alone")


def test_a_solver_s_error_reaches_every_rank(study, monkeypatch):
    monkeypatch.setenv("PLM_NO_MATRIX", "1")
    monkeypatch.setattr("plm_cluster.stats.krylov.MOST_STEPS", 5)
    with pytest.raises(plm_cluster.PlmError, match="did not converge"):
        plm_cluster.scan(**study)
