"""--coding and --interact, on every rank of a real mpiexec."""

import pytest

import plm_cluster
from plm_cluster.comm import connect

from ..test_iterative import assert_close_folders
from ..test_terms_runs import options_of, write_study

pytestmark = pytest.mark.mpi(min_size=2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    from mpi4py import MPI

    return connect().on_root(lambda: write_study(tmp_path_factory.mktemp("terms"), comm=MPI.COMM_SELF))


@pytest.mark.parametrize(
    ("case", "command", "more"),
    [
        ("dominance", "scan", {}),
        ("dominance", "forward", {"extract": ["m7"]}),  # so that a rank has no marker
        ("families, related", "forward", {}),
        ("sites", "scan", {"extract": ["m7"]}),
        ("sites, related", "forward", {}),
    ],
)
def test_the_tables_are_those_of_one_rank(study, case, command, more, mode, mpi_tmp_path):
    from mpi4py import MPI

    given = options_of(study, case, command) | more | {"mode": mode}
    run = getattr(plm_cluster, command)
    run(**given, out=mpi_tmp_path / "shared")
    connect().on_root(lambda: run(**given, comm=MPI.COMM_SELF, out=mpi_tmp_path / "alone").run)
    assert_close_folders(mpi_tmp_path / "shared", mpi_tmp_path / "alone")
