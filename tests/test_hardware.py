"""Ranks on made-up hosts, and made-up launchers."""

import resource
from types import SimpleNamespace

import numpy as np
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.comm import library_name
from plm_cluster.hardware import Seat, assign, cgroup_core_limits, cgroup_memory_room, slurm_memory_limits
from plm_cluster.launcher import Launch

from .helpers import plm


def seat(host="a", cores=range(16), devices="", memory=64, quota=None):
    return Seat(host, frozenset(cores), tuple(devices), memory, quota)


def shares(seats, *fields):
    return [tuple(getattr(assign(seats, rank), field) for field in fields) for rank in range(len(seats))]


def test_ranks_take_gpus_in_their_order_on_the_host():
    seats = [seat(host, devices="wx") for host in "ababa"]
    assert shares(seats, "device", "device_sharers") == [(0, 2), (0, 1), (1, 1), (1, 1), (0, 2)]
    assert shares(seats, "threads", "memory") == [(5, 21), (8, 32), (5, 21), (8, 32), (5, 21)]


def test_a_scheduler_that_shows_each_rank_its_own_gpu():
    assert shares([seat(devices=gpu) for gpu in "wxx"], "device", "device_sharers") == [(0, 1), (0, 2), (0, 2)]


def test_a_rank_with_a_choice_leaves_a_gpu_to_one_with_none():
    assert shares([seat(devices="wx"), seat(devices="w")], "device", "device_sharers") == [(1, 1), (0, 1)]


def test_device_lists_in_other_orders_and_ranks_without_any():
    seats = [seat(devices="wx"), seat(devices=""), seat(devices="xw"), seat(devices="xwy")]
    assert shares(seats, "device", "device_sharers") == [(0, 1), (None, 0), (0, 1), (2, 1)]


@pytest.mark.parametrize(
    ("seats", "threads"),
    [
        ([seat(cores=range(8)), seat(cores=range(8, 12))], [8, 4]),  # bound by the launcher
        ([seat(cores=range(8))] * 2 + [seat(cores=range(8, 16))], [4, 4, 8]),  # bound to sockets
        ([seat(cores=range(2))] * 3, [1, 1, 1]),
        ([seat(cores=range(12))] * 3, [4, 4, 4]),
        ([seat(quota=4.0)] * 2, [2, 2]),
    ],
)
def test_cores_are_not_oversubscribed(seats, threads):
    assert shares(seats, "threads") == [(n,) for n in threads]


@pytest.mark.parametrize(
    "files",
    [
        {
            "/": "0::/slurm/job/task",
            "slurm/job/memory.max": "20000",
            "slurm/job/memory.high": "9000",
            "slurm/job/memory.current": "1700",
            "slurm/job/memory.stat": "anon 900\nshmem 100\nactive_file 300\ninactive_file 400",
            "slurm/job/task/memory.current": "10",
            "slurm/job/task/memory.stat": "anon 10",
            "slurm/job/task/memory.max": "max",
            "cpu.max": "250 100",
        },
        {
            "/": "3:cpu,cpuacct:/job\n2:memory:/job",
            "memory/job/memory.limit_in_bytes": "9000",
            "memory/job/memory.usage_in_bytes": "1700",
            "memory/job/memory.stat": "active_file 1\ntotal_active_file 300\ntotal_inactive_file 400",
            "cpu/job/cpu.cfs_quota_us": "250",
            "cpu/job/cpu.cfs_period_us": "100",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits(tmp_path, files):
    for name, text in files.items():
        path = tmp_path / ("proc/self/cgroup" if name == "/" else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert (min(cgroup_memory_room(tmp_path)), cgroup_core_limits(tmp_path)) == (8000, [2.5])


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),  # a lone process in a batch script
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, None),
        ({"PMI_SIZE": "4", "PMI_RANK": "3", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, (4, 3)),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1", "PMIX_RANK": "1"}, (2, 1)),
        ({"PMIX_RANK": "5"}, (None, 5)),
        ({"PMI_PORT": "host:4000", "PMI_ID": "2"}, (None, 2)),
    ],
)
def test_launchers_are_recognised(environ, expected):
    launch = Launch.detect(environ)
    assert (launch and (launch.size, launch.rank)) == expected


def test_a_limit_on_addresses_bounds_the_threads_and_the_memory():
    limited = Seat("a", frozenset(range(64)), (), memory=2**40, addresses=2000 << 20)
    assert shares([limited], "threads", "memory") == [(5, 1500 << 20)]
    assert [assign([limited], 0, given).threads for given in (2, 32)] == [2, 5]


@pytest.mark.slow
def test_a_run_fits_under_ulimit(tmp_path):
    """Its genotypes alone would take what is left."""
    plm_cluster.simulate(markers=400_000, samples=5000, qtl=2, quiet=True, out=tmp_path)
    inputs = [tmp_path / "genotypes.h5", "--pheno", tmp_path / "pheno.tsv", "--factors", "family"]
    words = ["forward", *inputs, "--steps", 2, "--mode", "cpu", "-o", tmp_path / "run"]
    assert plm(*words).returncode == 0  # this compiles the kernels
    done = plm(*words, "--overwrite", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1000 << 20,) * 2))
    assert done.returncode == 0, done.stderr
    assert "read from the store on each pass" in done.stdout


def test_a_ulimit_that_is_too_low_is_refused(monkeypatch):
    monkeypatch.setattr("plm_cluster.engine.seating.ulimit_room", lambda: [400_000_000])
    with pytest.raises(plm_cluster.PlmError, match="Raise it by 200 MB"):
        plm_cluster.forward(np.eye(9), pheno=np.arange(9), mode="cpu", quiet=True)


def test_running_out_of_memory_gives_a_message(monkeypatch):
    monkeypatch.setattr("plm_cluster.engine.machine.Slice", lambda *_: np.empty(1 << 60, np.uint8))
    with pytest.raises(plm_cluster.PlmError, match=r"ran out of memory \(Unable to allocate 1.00 EiB.*--host-memory"):
        plm_cluster.forward(np.eye(9), pheno=np.arange(9), mode="cpu", quiet=True)


@pytest.mark.parametrize(
    ("description", "name"),
    [("Intel(R) MPI Library 2021.19 for Linux* OS", "Intel MPI"), ("MPI VERSION : CRAY MPICH version 8", "Cray MPICH")],
)
def test_libraries_built_on_mpich_have_their_own_names(monkeypatch, description, name):
    library = SimpleNamespace(get_vendor=lambda: ("MPICH", (3, 4)), Get_library_version=lambda: description)
    monkeypatch.setattr("plm_cluster.comm._load_library", lambda: library)
    assert library_name() == f"{name} 3.4"


def test_slurm_memory():
    assert slurm_memory_limits({"SLURM_MEM_PER_NODE": "2048"}) == [2 << 30]
    assert slurm_memory_limits({"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "6"}) == [3 << 30]
    assert slurm_memory_limits({"SLURM_MEM_PER_NODE": "0", "SLURM_JOB_NAME": "x"}) == []  # 0 asks for all of it


def test_a_library_that_would_abort_is_refused_before_it_starts():
    mpirun = Launch.detect({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"})
    pmix = Launch.detect({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "PMIX_RANK": "0"})
    mpirun.check_library("Open MPI", False)
    pmix.check_library("MPICH", False)  # a site may have built it with PMIx
    for launch in (mpirun, pmix):
        with pytest.raises(InputError, match="pip uninstall mpich"):
            launch.check_library("MPICH", True)
