"""Give each rank its back end, plan where its slice will live, and put it there."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..backends import open_backend
from ..backends.base import Backend, DeviceFull
from ..comm import Comm
from ..errors import InputError, count
from ..hardware import peak_memory
from ..log import Log, size_text
from ..switches import Switches
from .hybrid import Helper
from .plan import Plan, Work, plan_slice, room_for_states
from .reader import RowSource, StoreShape
from .rehearsal import Rehearsal, rehearse_survey
from .seating import Placing, report_placings, take_seat, was_given_gpu
from .slice import Slice

# The bytes that a rank uses beside its plan: the interpreter and libraries, the model, the weights and the shortlist.
_HOST_SPARE = 900_000_000
_DEVICE_SPARE = 150_000_000
_MOST_SET_ASIDE = 0.75  # of the room on a GPU


class Machine:
    """One rank's share of its host. Making it and its public methods are collective.

    `host_room` and `device_room` are the bytes that a plan may use; the second is None without a GPU.
    """

    def __init__(
        self,
        comm: Comm,
        mode: str,
        threads: int | None = None,
        host_memory: int | None = None,
        device_memory: int | None = None,
    ) -> None:
        self._comm = comm
        self._mode = mode
        self.switches = Switches.from_environment()
        self.helper: Helper | None = None
        self._slice_device_bytes = 0
        self._host_aside = 0
        self._device_aside = 0
        self._host_before_slice = 0  # the most that was held at once, by inputs that are gone when a slice is loaded
        self._lent: Backend | None = None  # by `backend_for`; it stays open even if the slice leaves the GPU

        seated = take_seat(comm, mode != "cpu", threads, self.switches)
        self.share = seated.share
        self.backend = seated.backend
        self.threads = self.share.threads
        self.why_cpu = seated.gpus.why_none
        self.passed_over = seated.gpus.passed_over
        if mode in ("gpu", "hybrid") and self.backend.device is None:
            raise InputError(
                f"--mode {mode} needs a GPU, and rank {comm.rank} on {self.share.host} has none: {self.why_cpu}. "
                "Use --mode auto, or see `plm doctor`."
            )

        self.host_room = host_memory or max(int(0.9 * self.share.memory) - _HOST_SPARE, self.share.memory // 4)
        comm.barrier()  # so that each rank sees the memory that the other ranks' start has taken
        self.device_room = self._free_device_bytes()
        if self.device_room is not None and device_memory:
            self.device_room = min(self.device_room, device_memory)
        comm.barrier()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()
        if self._lent and self._lent is not self.backend:
            self._lent.close()
        if self.helper:
            self.helper.cpu.close()

    @property
    def spare_device_bytes(self) -> int | None:
        """What the last slice leaves of `device_room`."""
        return None if self.device_room is None else max(self.device_room - self._slice_device_bytes, 0)

    def open_cpu(self) -> Backend:
        """A new back end for the CPU, which the caller must close. This is not collective."""
        return open_backend(None, self.threads, self.switches)

    def set_aside(self, host_bytes: int, device_bytes: int) -> None:
        """Keep memory from later plans, which then report it as part of what the rank needs. This is not collective."""
        self.host_room -= host_bytes
        self._host_aside += host_bytes
        if self.device_room is not None:
            self.device_room -= device_bytes
            self._device_aside += device_bytes

    def make_room(self, what: str, host_bytes: int, remedy: str) -> None:
        """Refuse an input that takes more than the host's room, or else let the plans report it. Not collective.

        This serves for an input that is dropped before a slice is loaded.
        """
        if host_bytes > self.host_room:
            raise InputError(
                f"{what} needs at least {size_text(host_bytes)} of host memory, and "
                f"{size_text(max(self.host_room, 0))} may be used. "
                f"Use a larger --host-memory or fewer ranks on a host, or {remedy}."
            )
        self._host_before_slice = max(self._host_before_slice, self._host_aside + host_bytes)

    def keep_room(self, what: str, host_bytes: int, remedy: str) -> None:
        """As `make_room`, for what stays until the job ends."""
        self.make_room(what, host_bytes, remedy)
        self.set_aside(host_bytes, 0)

    def say_need(self, log: Log, plan: Plan | None = None) -> None:
        """For a command that keeps no slice in memory: log all that it has made room for. This is not collective."""
        n_bytes = self._with_aside(plan or Plan(self.backend.mode)).host_bytes + _HOST_SPARE
        log.say_once(f"A rank needs up to about {size_text(n_bytes)} of host memory.")

    def backend_for(self, n_bytes: int) -> Backend:
        """The back end for arrays that stay beside any slice: the GPU if it can spare so much, or else the CPU.

        A job calls this at most once, before its first plan. It is not collective.
        """
        self._lent = self.backend
        if self.device_room is None:
            return self._lent
        if n_bytes <= _MOST_SET_ASIDE * self.device_room:
            self.set_aside(0, n_bytes)
        else:
            self._lent = self.open_cpu()
        return self._lent

    def report(self, log: Log, plan: Plan | None = None) -> None:
        """Log the GPUs that were passed over, and the ranks that are on the CPU against expectation."""
        has_gpu = plan.mode != "cpu" if plan else self.backend.device is not None
        why_cpu = ""
        if not has_gpu and self._mode != "cpu":
            why_cpu = plan.why if plan and self.backend.device else self.why_cpu
        placing = Placing(self._comm.rank, self.share.host, has_gpu, was_given_gpu(), why_cpu, self.passed_over)
        report_placings(self._comm.allgather(placing), log)

    def plan(self, n_markers: int, source: StoreShape, log: Log, work: Work | None = None, n_models: int = 1) -> Plan:
        """Decide where this rank's markers will live, and log the plans of all the ranks.

        All the ranks get the same number of states: one for each of `n_models`, or as many as there is room for.
        """
        plan = self._plan(n_markers, source, work)
        if n_models > 1:
            n_states = min(n_models, room_for_states(plan, source.n_samples, self.host_room, self.device_room))
            plan = self._plan(n_markers, source, work, self._comm.min(n_states))
        self._announce(plan, log)
        return plan

    def allocate(
        self,
        source: RowSource,
        indices: np.ndarray,
        plan: Plan,
        log: Log,
        work: Work | None = None,
        rehearse: Rehearsal = rehearse_survey,
    ) -> Slice:
        """Take the memory, and compile the kernels that `rehearse` uses.

        If the device has filled up meanwhile, make a smaller plan.
        """
        first_plan = plan
        while True:
            if plan.mode == "cpu" and self.backend.device:
                self._leave_gpu(plan.why)
            try:
                rehearse(self.backend, source.coding)
                markers = Slice(self.backend, source, indices, plan)
                break
            except DeviceFull:
                pass  # outside this clause, the half-made slice has been freed
            self.backend.release()
            self.device_room = min(self._free_device_bytes() or 0, plan.device_bytes * 3 // 4)
            plan = self._plan(len(indices), source, work, plan.n_states)
        if self._comm.max(plan is not first_plan):
            log.warn("Another process took memory on a GPU, so there is a new plan.")
            self._announce(plan, log)
        self._slice_device_bytes = plan.device_bytes
        return markers

    def call_helper(self, markers: Slice, rehearse: Rehearsal) -> None:
        """Let the CPU take part in passes, if a GPU's slice has markers in host memory."""
        if markers.plan.mode == "hybrid" and markers.plan.on_host and not self.helper:
            self.helper = Helper(self.open_cpu())
            rehearse(self.helper.cpu, markers.coding)

    def release(self) -> None:
        """Give back the memory of slices that are gone."""
        self.backend.release()

    def planned(self, plan: Plan) -> list[dict[str, Any]]:
        """Each rank's entry in the record of a dry run."""
        plan = self._with_aside(plan)
        return self._entries(plan, plan.host_bytes + _HOST_SPARE, plan.device_bytes + _DEVICE_SPARE, {})

    def usage(self, plan: Plan | None, **facts: int) -> list[dict[str, Any]]:
        """Each rank's entry in the record of a finished run. A run that found nothing left to do has no plan."""
        plan = plan or Plan(self.backend.mode)
        return self._entries(plan, peak_memory(), self.backend.peak_memory(), facts)

    def _entries(
        self, plan: Plan, host_bytes: int, device_bytes: int | None, facts: dict[str, int]
    ) -> list[dict[str, Any]]:
        uses_gpu = plan.mode != "cpu"
        entry = {
            "host": self.share.host,
            "mode": plan.mode,
            "device": self.backend.device if uses_gpu else None,
            "markers": plan.n_markers,
            "markers_on_device": plan.on_device,
            "markers_on_host": plan.on_host,
            "markers_in_store": plan.in_store,
            **facts,
            "cpu_share": self.helper.cpu_share if self.helper else None,
            "threads": self.threads,
            "host_bytes": host_bytes,
            "device_bytes": device_bytes if uses_gpu else None,
        }
        return self._comm.allgather(entry)

    def _with_aside(self, plan: Plan) -> Plan:
        host_bytes = max(plan.host_bytes + self._host_aside, self._host_before_slice)
        return replace(plan, host_bytes=host_bytes, device_bytes=plan.device_bytes + self._device_aside)

    def _leave_gpu(self, why: str) -> None:
        if self.backend is not self._lent:
            self.backend.close()
        self.backend = self.open_cpu()
        self.device_room = None
        self.why_cpu = why

    def _free_device_bytes(self) -> int | None:
        """This rank's part of the memory that is free on its GPU, less a margin."""
        free = self.backend.free_memory()
        if free is None:
            return None
        return max(free // self.share.device_sharers * 49 // 50 - _DEVICE_SPARE, 0)

    def _plan(self, n_markers: int, source: StoreShape, work: Work | None, n_states: int = 1) -> Plan:
        return plan_slice(
            n_markers,
            source.coding,
            source.n_samples,
            self._mode,
            self.threads,
            self.host_room,
            self.device_room,
            work,
            n_states,
        )

    def _announce(self, plan: Plan, log: Log) -> None:
        """Log one line for each run of ranks that have the same mode and hardware."""
        plan = self._with_aside(plan)
        hardware = count(self.threads, "thread") if plan.mode == "cpu" else self.backend.device
        everyone = self._comm.allgather(_RankPlan(self._comm.rank, plan, hardware, plan.why or self.why_cpu))
        for _, alike in itertools.groupby(everyone, lambda rank: (rank.plan.mode, rank.hardware)):
            log.say_once(_plan_text(list(alike)))
        self.report(log, plan)


class _RankPlan(NamedTuple):
    rank: int
    plan: Plan
    hardware: str | None
    why: str


def _plan_text(ranks: Sequence[_RankPlan]) -> str:
    first = ranks[0]
    plans = [rank.plan for rank in ranks]
    who = f"Rank {first.rank}" if len(ranks) == 1 else f"Ranks {first.rank} to {ranks[-1].rank}"

    markers_by_place = {
        "on the GPU": sum(plan.on_device for plan in plans),
        "in host memory": sum(plan.on_host for plan in plans),
        "read from the store on each pass": sum(plan.in_store for plan in plans),
    }
    where = ", ".join(f"{count(n, 'marker')} {place}" for place, n in markers_by_place.items() if n) or "no markers"

    memory = f"{size_text(max(plan.host_bytes for plan in plans) + _HOST_SPARE)} of host memory"
    if first.plan.mode != "cpu":
        memory += f" and {size_text(max(plan.device_bytes for plan in plans) + _DEVICE_SPARE)} on the GPU"
    return f"{who}, {first.plan.mode} mode ({first.hardware}): {where}; up to about {memory} a rank. Why: {first.why}."
