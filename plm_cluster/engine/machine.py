"""Give each rank its back end, plan where its slice will live, and put it there."""

import itertools
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..backends import find_gpus, open_backend
from ..backends.base import Backend, DeviceFull, Filters, pitch
from ..comm import Comm
from ..errors import InputError, count
from ..genotypes import Coding
from ..hardware import Seat, assign, peak_memory
from ..log import Log, size_text
from ..projection import Projected
from ..stats.model import Model
from ..stats.summary import fit_terms
from ..switches import Switches
from .gains import Gains
from .plan import Plan, Work, plan_slice, room_for_states
from .reader import Rows, Shape
from .slice import Held, Slice
from .sweep import Helper

# What a rank uses beside its plan: the interpreter and libraries, the model, the weights and the shortlist.
_HOST_SPARE, _DEVICE_SPARE = 900_000_000, 150_000_000


def threads_of(given: int | None, comm: Comm) -> int:
    """Collective. This rank's, for work that needs no back end."""
    share = assign(comm.allgather(Seat.here(())), comm.rank)
    return given or share.threads


class Machine:
    """One rank's share of its host. Making it and its public methods are collective."""

    def __init__(
        self,
        comm: Comm,
        mode: str,
        threads: int | None = None,
        host_memory: int | None = None,
        device_memory: int | None = None,
    ) -> None:
        self._comm, self._mode = comm, mode
        self.switches = Switches.from_environment()
        gpus = None if mode == "cpu" else find_gpus()
        self.share = share = assign(comm.allgather(Seat.here(gpus.identities if gpus else ())), comm.rank)
        self.threads = threads or share.threads
        self.why_cpu = "--mode cpu" if gpus is None else gpus.why_none or "no GPU is visible"
        self.helper: Helper | None = None
        try:
            self.backend: Backend = open_backend(share.device, self.threads, self.switches)
        except DeviceFull:
            self.backend, self.why_cpu = (
                open_backend(None, self.threads, self.switches),
                "other processes have filled the GPU",
            )
        if mode in ("gpu", "hybrid") and self.backend.device is None:
            raise InputError(
                f"--mode {mode} needs a GPU, and rank {comm.rank} on {share.host} has none: {self.why_cpu}. "
                "Use --mode auto, or see `plm doctor`."
            )
        self.host_room = host_memory or max(int(0.9 * share.memory) - _HOST_SPARE, share.memory // 4)
        comm.barrier()  # so that each sees the memory that the others' start has taken
        self.device_room = self._free_share()
        if self.device_room is not None and device_memory:
            self.device_room = min(self.device_room, device_memory)
        comm.barrier()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()
        if self.helper:
            self.helper.cpu.close()

    def plan(self, n_markers: int, source: Shape, log: Log, work: Work | None = None, n_models: int = 1) -> Plan:
        """Decide where this rank's markers will live, and say it for all the ranks.

        All get the same number of states: one for each of `n_models`, or as many as there is room for.
        """
        plan = self._plan(n_markers, source, work)
        if n_models > 1:
            most = min(n_models, room_for_states(plan, self.host_room, self.device_room))
            plan = self._plan(n_markers, source, work, self._comm.min(most))
        self._announce(plan, log)
        return plan

    def allocate(self, source: Rows, indices: np.ndarray, plan: Plan, log: Log, work: Work | None = None) -> Slice:
        """Take the memory and compile the kernels. If the device has filled up meanwhile, make a smaller plan."""
        first = plan
        while True:
            if plan.mode == "cpu" and self.backend.device:
                self.backend.close()
                self.backend, self.device_room, self.why_cpu = (
                    open_backend(None, self.threads, self.switches),
                    None,
                    plan.why,
                )
            try:
                _rehearse(self.backend, source.coding)
                markers = Slice(self.backend, source, indices, plan)
                break
            except DeviceFull:
                pass  # outside this clause, the half-made slice has been freed
            self.backend.release()
            self.device_room = min(self._free_share() or 0, plan.device_bytes * 3 // 4)
            plan = self._plan(len(indices), source, work, plan.n_states)
        if self._comm.max(plan is not first):
            log.warn("Another process took memory on a GPU, so there is a new plan.")
            self._announce(plan, log)
        return markers

    def call_helper(self, markers: Slice) -> None:
        """Let the CPU take part in passes, if a GPU's slice has markers in host memory."""
        if markers.plan.mode == "hybrid" and markers.plan.on_host and not self.helper:
            self.helper = Helper(open_backend(None, self.threads, self.switches))
            _rehearse(self.helper.cpu, markers.coding)

    def release(self) -> None:
        """Give back the memory of slices that are gone."""
        self.backend.release()

    def planned(self, plan: Plan) -> list[dict[str, Any]]:
        """Each rank's entry in the record of a dry run."""
        return self._entries(plan, plan.host_bytes + _HOST_SPARE, plan.device_bytes + _DEVICE_SPARE, {})

    def usage(self, plan: Plan | None, **facts: int) -> list[dict[str, Any]]:
        """Each rank's entry in the record of a finished run. It has no plan if it found nothing left to do."""
        plan = plan or Plan(self.backend.mode, "", 0, 0, 0, 0, 0, 0, 0)
        return self._entries(plan, peak_memory(), self.backend.peak_memory(), facts)

    def _entries(
        self, plan: Plan, host_bytes: int, device_bytes: int | None, facts: dict[str, int]
    ) -> list[dict[str, Any]]:
        summed = self.helper.summed if self.helper else None
        return self._comm.allgather(
            {
                "host": self.share.host,
                "mode": plan.mode,
                "device": None if plan.mode == "cpu" else self.backend.device,
                "markers": plan.on_device + plan.on_host + plan.in_store,
                "markers_on_device": plan.on_device,
                "markers_on_host": plan.on_host,
                "markers_in_store": plan.in_store,
                **facts,
                "cpu_share": summed["cpu"] / summed.total() if summed else None,
                "threads": self.threads,
                "host_bytes": host_bytes,
                "device_bytes": None if plan.mode == "cpu" else device_bytes,
            }
        )

    def _free_share(self) -> int | None:
        free = self.backend.free_memory()
        return None if free is None else max(free // self.share.device_sharers * 49 // 50 - _DEVICE_SPARE, 0)

    def _plan(self, n_markers: int, source: Shape, work: Work | None, n_states: int = 1) -> Plan:
        rooms = self.host_room, self.device_room
        return plan_slice(n_markers, source.coding, source.n_samples, self._mode, self.threads, *rooms, work, n_states)

    def _announce(self, plan: Plan, log: Log) -> None:
        """One line for each run of ranks that are alike."""
        hardware = count(self.threads, "thread") if plan.mode == "cpu" else self.backend.device
        everyone = enumerate(self._comm.allgather((plan, hardware, plan.why or self.why_cpu)))
        for _, group in itertools.groupby(everyone, lambda item: (item[1][0].mode, item[1][1])):
            ranks, facts = zip(*group, strict=True)
            plans, (_, hardware, why) = [own[0] for own in facts], facts[0]
            homes = {
                "on the GPU": "on_device",
                "in host memory": "on_host",
                "read from the store on each pass": "in_store",
            }
            counts = {home: sum(getattr(own, field) for own in plans) for home, field in homes.items()}
            where = ", ".join(f"{count(n, 'marker')} {home}" for home, n in counts.items() if n) or "no markers"
            memory = f"{size_text(max(own.host_bytes for own in plans) + _HOST_SPARE)} of host memory"
            if plans[0].mode != "cpu":
                memory += f" and {size_text(max(own.device_bytes for own in plans) + _DEVICE_SPARE)} on the GPU"
            who = f"Rank {ranks[0]}" if len(ranks) == 1 else f"Ranks {ranks[0]} to {ranks[-1]}"
            line = f"{who}, {plans[0].mode} mode ({hardware}): {where}; up to about {memory} a rank. Why: {why}."
            if line not in log.lines:  # an earlier trait may have had the same plan
                log.say(line)


def _rehearse(backend: Backend, coding: Coding) -> None:
    """Use every kernel on a toy problem, so that compiling is done before the genotypes are read."""
    codes = np.array([[0, 1, 2, 0, 1, coding.missing], [1, 0, 0, 2, 1, 1], [2, 0, 0, 0, 1, 1]])
    if isinstance(coding, Projected):
        coding = replace(
            coding, shares=codes.T % 3 / 2, families=np.zeros(6, int), parents=np.array([[0, 1]], np.int32)
        )
        packed = coding.rows(np.arange(3.0), np.array([[0, 2]] * 3))
        codes = coding.unpack(packed, 6)
    else:
        packed = coding.pack(codes)
    rows = np.zeros((3, pitch(coding, 6)), np.uint8)
    rows[:, : packed.shape[1]] = packed
    model, markers = (
        Model(np.arange(6.0), np.arange(6) % 2),
        Slice.of_rows(backend, Held(coding, 6, np.arange(3), rows)),
    )
    gains = Gains.alone(markers, model, np.ones(6, bool), Filters(6, coding.top, 1.0, 0.0))
    column, short = model.project(coding.impute(codes[:1])), gains.shortlist(2)
    short.project_out(column)
    short.model.add(column)
    short.contenders()
    gains.check(short.model, [1.0, 1.0])()
    gains.left_out()
    fit_terms(short.model, [1, 1, 1])
