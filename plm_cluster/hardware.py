"""Which GPU, how many cores and how much memory each rank takes, given what the ranks on its host can see."""

import os
import resource
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import psutil

from .comm import Comm

_THREAD_ADDRESSES = 100 << 20  # the bytes of address space for a thread's stack and its arena of malloc


@dataclass(frozen=True)
class Seat:
    """What one rank can see."""

    host: str
    cores: frozenset[int]
    devices: tuple[str, ...]  # the identities of the GPUs that it can use, with the best first
    memory: int  # bytes that the job may still use on this host
    core_quota: float | None = None  # a container's limit on CPU time, in cores
    addresses: int | None = None  # bytes that this process may still map, if `ulimit` limits them

    @classmethod
    def here(cls, devices: Sequence[str]) -> "Seat":
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        memory = min([psutil.virtual_memory().available, *cgroup_memory_room(), *slurm_memory_limits()])
        core_quota = min(cgroup_core_limits(), default=None)
        return cls(
            socket.gethostname(), frozenset(cores), tuple(devices), memory, core_quota, min(ulimit_room(), default=None)
        )


@dataclass(frozen=True)
class Share:
    """What one rank takes."""

    host: str
    threads: int
    memory: int
    device: int | None  # its place among the seat's devices
    device_sharers: int  # the ranks on that GPU, this one included


def assign(seats: Sequence[Seat], rank: int, given_threads: int | None = None) -> Share:
    """Divide a host among its ranks.

    Each rank takes the least used of its GPUs, and those with the fewest choose first. GPUs are told apart by identity,
    because a scheduler that gives each rank its own GPU calls every one of them device 0. A core is split among the
    ranks that may run on it.
    """
    my_seat = seats[rank]
    neighbours = {other: seat for other, seat in enumerate(seats) if seat.host == my_seat.host}

    ranks_on_gpu: Counter[str] = Counter()
    gpu_of_rank = {}
    for other in sorted(neighbours, key=lambda other: len(seats[other].devices)):
        if devices := seats[other].devices:
            least_used = min(devices, key=lambda gpu: ranks_on_gpu[gpu])
            gpu_of_rank[other] = least_used
            ranks_on_gpu[least_used] += 1
    device = gpu_of_rank.get(rank)

    ranks_on_core = Counter(core for seat in neighbours.values() for core in seat.cores)
    cores = float(sum(Fraction(1, ranks_on_core[core]) for core in my_seat.cores))
    if my_seat.core_quota is not None:
        cores = min(cores, my_seat.core_quota / len(neighbours))
    threads = given_threads or max(1, int(cores))
    memory = min(seat.memory for seat in neighbours.values()) // len(neighbours)
    if my_seat.addresses is not None:
        threads = max(1, min(threads, my_seat.addresses // 4 // _THREAD_ADDRESSES))
        memory = max(0, min(memory, my_seat.addresses - threads * _THREAD_ADDRESSES))

    return Share(
        host=my_seat.host,
        threads=threads,
        memory=memory,
        device=None if device is None else my_seat.devices.index(device),
        device_sharers=0 if device is None else ranks_on_gpu[device],
    )


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    status = Path("/proc/self/status")
    # On Linux, getrusage would include the peak of the process that started this one.
    if status.exists():
        words = status.read_text().partition("VmHWM:")[2].split()
        if words:
            return 1024 * int(words[0])
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def ulimit_room() -> list[int]:
    """The bytes that are left under `ulimit -v` and `ulimit -d`."""
    used = psutil.Process().memory_info()
    used_by_kind = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", 0)}
    limits = {kind: resource.getrlimit(kind)[0] for kind in used_by_kind}
    return [limit - used_by_kind[kind] for kind, limit in limits.items() if limit != resource.RLIM_INFINITY]


def cgroup_memory_room(root: Path = Path("/")) -> list[int]:
    """The bytes that are left under each limit that schedulers and containers have put on this process.

    A group's use includes its cached files, which give way when memory is needed.
    """
    rooms = []
    for controller, limit_file, use_file, prefix in (
        ("", "memory.max", "memory.current", ""),
        ("", "memory.high", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ):
        # A sandbox may show a limit and nothing else.
        rooms += [int(limit) for (limit,) in _cgroup_values(root, controller, limit_file) if limit.isdecimal()]
        for limit, use, *words in _cgroup_values(root, controller, limit_file, use_file, "memory.stat"):
            statistics = dict(zip(words[::2], words[1::2], strict=True))
            cached = sum(int(statistics.get(f"{prefix}{name}", 0)) for name in ("active_file", "inactive_file"))
            if limit.isdecimal():
                rooms.append(max(int(limit) - int(use) + cached, 0))
    return rooms


def slurm_memory_limits(environ: Mapping[str, str] = os.environ) -> list[int]:
    """The memory that a Slurm job was given on this node, which not every site enforces with a cgroup."""
    numbers = {name: int(value) for name, value in environ.items() if name.startswith("SLURM_") and value.isdecimal()}
    per_cpu = numbers.get("SLURM_MEM_PER_CPU", 0) * numbers.get("SLURM_CPUS_ON_NODE", 0)
    return [megabytes << 20 for megabytes in (numbers.get("SLURM_MEM_PER_NODE"), per_cpu) if megabytes]


def cgroup_core_limits(root: Path = Path("/")) -> list[float]:
    """The limits on CPU time, in cores."""
    found = [
        *_cgroup_values(root, "", "cpu.max"),
        *_cgroup_values(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return [int(quota) / int(period) for quota, period in found if quota.isdecimal()]


def _cgroup_values(root: Path, controller: str, *names: str) -> Iterator[list[str]]:
    """The words in some files of this process's control group, and of each group above it.

    In version 2 of control groups, the controller's name is empty.
    """
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                paths = [root / "sys/fs/cgroup" / controller / folder / name for name in names]
                if all(os.access(path, os.R_OK) for path in paths):
                    yield [word for path in paths for word in path.read_text().split()]


def threads_of(given: int | None, comm: Comm) -> int:
    """Collective. The number of threads that this rank uses for work that needs no back end."""
    seats = comm.allgather(Seat.here(()))
    return assign(seats, comm.rank, given).threads
