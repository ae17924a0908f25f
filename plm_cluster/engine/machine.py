"""Give each rank its back end, and put its slice there."""

import itertools
from typing import Any, Self

import numpy as np

from ..backends import find_gpus, open_backend
from ..backends.base import Backend
from ..comm import Comm
from ..errors import InputError, PlmError, count
from ..genotypes import Coding
from ..hardware import Seat, assign, peak_memory
from ..log import Log, size_text
from ..stats.model import Model
from ..stats.summary import fit_terms
from ..store import Store
from .gains import Gains
from .slice import Slice, resident_bytes


class Machine:
    """One rank's share of its host. Making it, and every method but `load`, is collective."""

    def __init__(self, comm: Comm, mode: str, threads: int | None) -> None:
        self._comm, self._mode = comm, mode
        gpus = None if mode == "cpu" else find_gpus()
        self.share = assign(comm.allgather(Seat.here(gpus.identities if gpus else ())), comm.rank)
        self.threads = threads or self.share.threads
        self.why_cpu = "--mode cpu" if gpus is None else gpus.why_none or "no GPU is visible"
        if mode == "gpu" and self.share.device is None:
            raise InputError(
                f"--mode gpu needs a GPU, and rank {comm.rank} on {self.share.host} has none: {self.why_cpu}."
            )
        self.backend: Backend = open_backend(self.share.device, self.threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    def device_memory(self) -> int | None:
        """This rank's share of its GPU's free memory, asked when all have started and none has loaded."""
        self._comm.barrier()
        free = self.backend.free_memory()
        self._comm.barrier()
        return None if free is None else free // self.share.device_sharers

    def prepare(self, store: Store, n_markers: int, log: Log) -> None:
        """Check that the slice fits, say where it will live, and compile the kernels."""
        free, needed = self.device_memory(), resident_bytes(self.backend, store.coding, store.n_samples, n_markers)
        if free is not None and needed > free:
            self.why_cpu = f"its slice needs {size_text(needed)} and its share of the GPU is {size_text(free)}"
            if self._mode == "gpu":
                raise InputError(f"--mode gpu does not fit on rank {self._comm.rank}: {self.why_cpu}. Use more GPUs.")
            self.backend.close()
            self.backend = open_backend(None, self.threads)
        if self.backend.device is None and needed > self.share.memory:
            raise PlmError(
                f"The slice of rank {self._comm.rank} needs {size_text(needed)}, and its share of the memory of "
                f"{self.share.host} is {size_text(self.share.memory)}. Use more nodes, or fewer markers."
            )
        mine = self.backend.device or f"the CPU with {count(self.threads, 'thread')} ({self.why_cpu})"
        for where, group in itertools.groupby(enumerate(self._comm.allgather((mine, n_markers))), lambda it: it[1][0]):
            ranks, sizes = zip(*((rank, size) for rank, (_, size) in group), strict=True)
            who = f"Rank {ranks[0]}" if len(ranks) == 1 else f"Ranks {ranks[0]} to {ranks[-1]}"
            log.say(f"{who}: {count(sum(sizes), 'marker')} on {where}.")
        _rehearse(self.backend, store.coding)

    def load(self, store: Store, indices: np.ndarray, log: Log) -> Slice:
        with log.progress("Reading genotypes", len(indices), "markers") as done:

            def read(some: np.ndarray, out: np.ndarray) -> None:
                store.read(some, out)
                done(len(some))

            return Slice(self.backend, store.coding, store.n_samples, indices, read)

    def usage(self, markers: Slice) -> list[dict[str, Any]]:
        """What each rank ran on, for the record."""
        backend = self.backend
        return self._comm.allgather(
            {
                "host": self.share.host,
                "mode": backend.mode,
                "device": backend.device,
                "markers": len(markers),
                "threads": self.threads,
                "host_bytes": peak_memory(),
                "device_bytes": backend.peak_memory(),
            }
        )


def _rehearse(backend: Backend, coding: Coding) -> None:
    """Take one step on a toy problem, so that compiling is done before the genotypes are read."""
    rows = coding.pack(np.array([[0, 1, 2, 0, 1, coding.missing], [1, 0, 0, 2, 1, 1]]))

    def read(indices: np.ndarray, out: np.ndarray) -> None:
        out[:, : rows.shape[1]] = rows[indices]

    model = Model(np.arange(6.0), np.arange(6) % 2)
    gains = Gains(Slice(backend, coding, 6, np.arange(2), read), model, np.ones(6, bool), 1.0, 0.0)
    codes, _ = next(gains.codes(np.arange(2)))
    column = model.project(coding.impute(codes))[0]
    gains.project_out(column)
    model.add(column)
    gains.contenders()
    fit_terms(model, [1, 1, 1])
