"""Give each rank a GPU that it can open, or else the CPU and the reason."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..backends import Gpus, find_gpus, open_backend
from ..backends.base import Backend, DeviceRefused
from ..comm import Comm
from ..errors import PlmError, ranges_text
from ..gpu_start import VISIBLE_DEVICES, mig_slices
from ..hardware import Seat, Share, assign, ulimit_room
from ..log import Log, size_text
from ..switches import Switches

_LIBRARY_BYTES = 600_000_000  # of address space, for those that are loaded later and their buffers
_SIGNS_OF_GPUS = VISIBLE_DEVICES, "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"
_NO_GPUS = "", "-1", "NoDevFiles"  # the ways in which users and schedulers hide them all


class Seated(NamedTuple):
    """What a rank has taken."""

    share: Share  # its `device` is CUDA's number
    backend: Backend
    gpus: Gpus


class Placing(NamedTuple):
    """What a rank tells the others of its GPU."""

    rank: int
    host: str
    has_gpu: bool
    was_given_gpu: bool  # by the scheduler or the user
    why_cpu: str  # empty if it has a GPU or wants none
    passed_over: str


def take_seat(comm: Comm, wants_gpu: bool, threads: int | None, switches: Switches) -> Seated:
    """Collective. Only an attempt shows that a GPU is busy, so a rank that is refused tries its next best."""
    _check_ulimit()
    _take_one_mig_slice(comm, mig_slices() if wants_gpu else [])
    gpus = find_gpus() if wants_gpu else Gpus(why_none_visible="--mode cpu")
    choices = gpus.usable
    backend = None
    while True:
        seats = comm.allgather(Seat.here([gpu.identity for gpu in choices]))
        share = assign(seats, comm.rank, threads)
        chosen = None if share.device is None else choices[share.device]
        if backend is None:
            try:
                backend = open_backend(chosen.number if chosen else None, share.threads, switches)
                choices = [chosen] if chosen else []
            except DeviceRefused as refusal:
                assert chosen
                gpus = gpus.without(chosen, str(refusal))
                choices = gpus.usable
        if not comm.max(backend is None):
            assert backend
            return Seated(replace(share, device=chosen.number if chosen else None), backend, gpus)


def _check_ulimit() -> None:
    """A library that cannot map its memory may abort, or try for ever."""
    room = min(ulimit_room(), default=_LIBRARY_BYTES)
    if room < _LIBRARY_BYTES:
        lack = size_text(_LIBRARY_BYTES - room)
        raise PlmError(f"`ulimit` leaves too little memory for plm's libraries. Raise it by {lack} or more.")


def _take_one_mig_slice(comm: Comm, slices: Sequence[str]) -> None:
    """Before driver R570, CUDA shows a process only the first slice of its list, which all the ranks would share."""
    if comm.size > 1:
        place = assign(comm.allgather(Seat.here(slices)), comm.rank).device
        if place is not None:
            os.environ[VISIBLE_DEVICES] = slices[place]


def was_given_gpu() -> bool:
    """Whether the scheduler or the user has named a GPU for this process, and not hidden it again."""
    if os.environ.get(VISIBLE_DEVICES) in _NO_GPUS:
        return False
    return any(name in os.environ for name in _SIGNS_OF_GPUS)


def report_placings(placings: Sequence[Placing], log: Log) -> None:
    """Say which GPUs were passed over, and warn of ranks that are on the CPU where a user would not expect it."""
    is_any_on_gpu = any(placing.has_gpu for placing in placings)
    notes: dict[tuple[str, str], list[int]] = defaultdict(list)
    surprises: dict[tuple[str, str], list[int]] = defaultdict(list)
    for placing in placings:
        if placing.has_gpu and placing.passed_over:
            notes[placing.host, placing.passed_over].append(placing.rank)
        if placing.why_cpu and (is_any_on_gpu or placing.was_given_gpu):
            surprises[placing.host, placing.why_cpu].append(placing.rank)

    for (host, passed_over), ranks in notes.items():
        log.say_once(f"For {_ranks_text(ranks)} on {host}, {passed_over}.")
    contrast = "other ranks have a GPU and will wait" if is_any_on_gpu else "the job was given a GPU"
    for (host, why), ranks in surprises.items():
        warning = f"The CPU does the work of {_ranks_text(ranks)} on {host}, though {contrast}: {why}."
        if warning not in log.warnings:
            log.warn(warning)


def _ranks_text(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {ranges_text(ranks)}"
