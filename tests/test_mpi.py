"""Real launches. They start from this serial process, because a rank's child cannot start MPI."""

import os
import re
import signal
import subprocess

import pytest

from .helpers import ROOT, assert_refused, launch, plm, python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_collective_tests(mode, ranks):
    if mode == "cpu" and (ranks == 4) != ("PLM_TEST_MPIEXEC" in os.environ):
        pytest.skip("`make test-slow` runs two and three ranks, and `make test-openmpi` four")
    portable = os.environ["PLM_PORTABLE_KERNELS"] == "1"
    which = "not gpu" if mode == "cpu" else "gpu-portable" if portable else "gpu and not portable"
    which += "" if ranks == 3 else " and (equals_r or twins or modes or failure or bad_input)"  # to save time
    # `-m mpi4py` and -x end all ranks when one fails an assertion ahead of a collective.
    arguments = [
        "-m",
        "mpi4py",
        "-m",
        "pytest",
        "-xq",
        "--with-mpi",
        "-p",
        "no:cacheprovider",
        "tests/ranks",
        "-k",
        which,
    ]
    done = python(*arguments, ranks=ranks, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"\d+ passed", done.stdout)) == ranks


def forward(sim, out):
    return ["forward", sim / "genotypes.h5", "--pheno", sim / "pheno.tsv", "--plain", "--mode", "cpu", "-o", out]


def test_bad_input_is_reported_once(sim, tmp_path):
    assert_refused(plm(*forward(sim, tmp_path / "run"), "--trait", "triat", ranks=3), 'Did you mean "trait"?')
    assert_refused(plm(*forward(sim, tmp_path / "run"), "--stpes", "3", ranks=3), "--steps")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [("1 / 0", "ZeroDivisionError"), ("sys.exit(0)", "SystemExit"), ("os.kill(os.getpid(), 9)", "")],
)
def test_one_rank_failing_ends_them_all(sim, tmp_path, fault, message):
    script = (
        "import os, sys; from mpi4py import MPI; from plm_cluster import cli\n"
        "from plm_cluster.engine import gains\n"
        "real = gains.Gains.contenders\n"
        f"if MPI.COMM_WORLD.rank == 1: gains.Gains.contenders = lambda own: real(own) if own.fit.n < 9 else {fault}\n"
        "cli.main()"
    )
    done = python("-c", script, *forward(sim, tmp_path), ranks=3)
    assert done.returncode not in (0, 2, 255), done.stderr  # mpiexec gives 255 at its time limit
    assert message in done.stderr
    assert not (tmp_path / "run.json").exists()


def test_a_warning_signal_stops_all_the_ranks(sim, tmp_path):
    """The launcher passes it on. The last rank does not begin its scan until it has come."""
    script = (
        "import time; from mpi4py import MPI; from plm_cluster import cli, stopping\n"
        "from plm_cluster.commands.pairs.screening import LiveScreening\n"
        "def slow(*given, scan=LiveScreening.scan):\n"
        "    if MPI.COMM_WORLD.rank == 1:\n"
        "        print('scanning', flush=True)\n"
        "        while not stopping.is_asked(): time.sleep(0.01)\n"
        "    return scan(*given)\n"
        "LiveScreening.scan = slow; cli.main()"
    )
    words = [
        "epistasis",
        sim / "genotypes.h5",
        "--pheno",
        sim / "pheno.tsv",
        "--mode",
        "cpu",
        "--quiet",
        "-o",
        tmp_path,
    ]
    with subprocess.Popen(
        **launch("-c", script, *words, ranks=2), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as job:
        assert job.stdout.readline() == "scanning\n"
        job.send_signal(signal.SIGUSR1)
        errors = job.communicate(timeout=60)[1]
    assert (job.returncode, errors.count("Stopped by a signal. The same command continues")) == (75, 1), errors
    assert sorted(path.name for path in tmp_path.iterdir()) == [".unfinished", "parts"]


def test_separate_copies_are_refused(sim, tmp_path):
    """What a rank sees under plain srun: the launcher started four, and MPI knows of one."""
    done = plm(*forward(sim, tmp_path / "run"), env={"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"})
    assert_refused(done, "started 4 ranks", "repeat the whole job", "srun --mpi=")
    assert not (tmp_path / "run").exists()


def test_no_library_is_needed_without_a_launcher(sim, tmp_path):
    nowhere = {"MPI4PY_LIBMPI": str(tmp_path / "libmpi.so")}
    assert plm(*forward(sim, tmp_path / "run"), env=nowhere).returncode == 0
    assert "only one rank can run" in plm("doctor", env=nowhere).stdout
    assert_refused(plm("doctor", env=nowhere | {"PMI_SIZE": "2", "PMI_RANK": "0"}), "pip install mpich")


def test_doctor_lists_every_rank(mode):
    done = plm("doctor", ranks=2)
    assert "Ranks: 2" in done.stdout
    rows = done.stdout.splitlines()[-2:]
    assert [row.split()[0] for row in rows] == ["0", "1"]
    assert mode == "cpu" or all("none" not in row for row in rows)
