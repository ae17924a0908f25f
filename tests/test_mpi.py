"""Real launches. They start from this serial process, because a rank's child cannot start MPI."""

import os
import re
import signal
import subprocess

import pytest

from plm_cluster.backends import find_gpus
from plm_cluster.options.job import JobOptions
from plm_cluster.schedulers.base import ANY_LIBRARY
from plm_cluster.schedulers.pbs import Pbs

from .helpers import ROOT, assert_refused, launch, plm, python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_the_collective_tests(mode, ranks, tmp_path, monkeypatch):
    if mode == "cpu" and (ranks == 4) != ("PLM_TEST_MPIEXEC" in os.environ):
        pytest.skip("`make test-slow` runs two and three ranks, and `make test-openmpi` four")
    portable = os.environ["PLM_PORTABLE_KERNELS"] == "1"
    which = "not gpu" if mode == "cpu" else "gpu-portable" if portable else "gpu and not portable"
    which += "" if ranks == 3 else " and (equals_r or twins or modes or failure or bad_input)"  # to save time
    # `-m mpi4py` and -x end all ranks when one fails an assertion ahead of a collective.
    pytest_run = "-m", "mpi4py", "-m", "pytest", "-xq", "--with-mpi", "-p", "no:cacheprovider", "-k", which
    # A pytest that ends deletes older temporary folders, such as rank 0's, which a slower rank may still be reading.
    monkeypatch.setenv("PYTEST_DEBUG_TEMPROOT", str(tmp_path))
    pytest_run += "-o", "tmp_path_retention_count=100"
    # All of them in one launch could pass its time limit.
    largest = "tests/ranks/test_collective.py"
    for files in [[largest], ["tests/ranks", "--ignore", largest]] if ranks == 3 else [["tests/ranks"]]:
        done = python(*pytest_run, *files, ranks=ranks, cwd=ROOT)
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
    [
        ("1 / 0", "ZeroDivisionError"),
        ("bytes(1 << 60)", "ran out of memory"),
        ("sys.exit(0)", "SystemExit"),
        ("os.kill(os.getpid(), 9)", ""),
    ],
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
    assert ["none" in row for row in rows] == [not find_gpus().usable] * 2


def test_the_check_of_a_site(mode, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if mode == "cpu" else {}
    done = plm("doctor", "--check", "-o", tmp_path, ranks=2, env=hidden)
    assert done.returncode == 0, done.stderr
    assert re.search(r"A collective takes \d+ µs", done.stdout) and re.search(r"check it at [\d.]+ .B/s", done.stdout)
    assert f"`plm forward` on 2 {mode.upper()} ranks gives the 10 rows" in done.stdout
    assert done.stdout.count("of one CPU rank") == 3
    assert list(tmp_path.iterdir()) == []


def test_the_check_finds_a_rank_that_sums_wrongly(tmp_path):
    script = (
        "from mpi4py import MPI; from plm_cluster import cli\n"
        "from plm_cluster.backends.cpu.backend import CpuBackend as Cpu\n"
        "if MPI.COMM_WORLD.rank == 1: Cpu.sums = lambda *given, sums=Cpu.sums, **named: 1.001 * sums(*given, **named)\n"
        "cli.main()"
    )
    done = python("-c", script, "doctor", "--check", "-o", tmp_path, ranks=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(done, "`plm scan` on 2 CPU ranks differs from one CPU rank", status=1)
    assert list(tmp_path.iterdir()) == []


def test_messages_past_two_gibibytes():
    if "PLM_TEST_MPIEXEC" not in os.environ:
        pytest.skip("`make test-openmpi` runs this, since Open MPI counts in 31 bits")
    script = (
        "import numpy as np; from plm_cluster.comm import connect\n"
        "comm = connect(); n = 2**31 + 9\n"
        "own = np.zeros(n if comm.rank else 0, np.uint8); own[-1:] = 7\n"
        "assert comm.broadcast(own, owner=1)[n - 1] == 7\n"
        "assert [part[-1:].tolist() for part in comm.gather(own)] == ([] if comm.rank else [[], [7]])\n"
        "assert comm.allgather(own)[1][n - 1] == 7\n"
        "whole = np.zeros(n, np.uint8); whole[-1] = 3\n"
        "comm.add_up(whole); comm.hand_out(whole); print(whole[-1])"
    )
    done = python("-c", script, ranks=2)
    assert done.stdout.count("6") == 2, done.stderr


def test_mpiexec_with_a_port_starts_one_job():
    if "PLM_TEST_MPIEXEC" in os.environ:
        pytest.skip("this is a flag of MPICH")
    started = launch("-m", "plm_cluster", "doctor", ranks=2)
    started["args"].insert(1, "-pmi-port")
    done = subprocess.run(**started, capture_output=True, timeout=200)
    assert re.findall(r"Ranks: \d", done.stdout) == ["Ranks: 2"], done.stderr


def test_each_node_keeps_its_own_gpus_under_mpich(tmp_path):
    """The launcher of a PBS job, with a second node whose processes get their GPU as from PBS's hook."""
    if "PLM_TEST_MPIEXEC" in os.environ:
        pytest.skip("this is about MPICH")
    remote = tmp_path / "rsh"
    remote.write_text('#!/bin/bash\nshift\nexec env -i PATH="$PATH" CUDA_VISIBLE_DEVICES=second bash -c "$*"\n')
    remote.chmod(0o755)
    launcher = Pbs().launchers(JobOptions.of({"scheduler": "pbs", "time": "1h", "nodes": 2}))[ANY_LIBRARY]
    hosts = f"-launcher rsh -launcher-exec {remote} -localhost 127.0.0.1 -hosts localhost,127.0.0.2"
    command = f"{launcher} {hosts} sh -c 'echo $PMI_RANK $CUDA_VISIBLE_DEVICES $FROM_SETUP'"
    environment = launch(env={"CUDA_VISIBLE_DEVICES": "first", "FROM_SETUP": "kept"})["env"]
    done = subprocess.run(["bash", "-c", command], env=environment, capture_output=True, text=True, timeout=200)
    assert sorted(done.stdout.splitlines()) == ["0 first kept", "1 second kept"], done.stderr
