"""Ranks on made-up hosts, and made-up launchers."""

import pytest

from plm_cluster import InputError
from plm_cluster.hardware import Seat, assign, cgroup_core_limits, cgroup_memory_limits, slurm_memory_limits
from plm_cluster.launcher import Launch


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
            "slurm/job/memory.max": "8000",
            "slurm/job/task/memory.max": "max",
            "cpu.max": "250 100",
        },
        {
            "/": "3:cpu,cpuacct:/job\n2:memory:/job",
            "memory/job/memory.limit_in_bytes": "8000",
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
    assert (cgroup_memory_limits(tmp_path), cgroup_core_limits(tmp_path)) == ([8000], [2.5])


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),  # a lone process in a batch script
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, None),
        ({"PMI_SIZE": "4", "PMI_RANK": "3", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}, (4, 3)),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1", "PMIX_RANK": "1"}, (2, 1)),
        ({"PMIX_RANK": "5"}, (None, 5)),
    ],
)
def test_launchers_are_recognised(environ, expected):
    launch = Launch.detect(environ)
    assert (launch and (launch.size, launch.rank)) == expected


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
