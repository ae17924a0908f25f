"""The only MPI calls: a maximum, a sum, a broadcast and a gather, none of which can be left waiting for a failed rank.

Every collective begins with the same small reduction, which also carries a flag. A rank that fails joins that
reduction with the flag set, so the others learn of it wherever they are, and all raise the same error. A signal
stops them in the same way.
"""

import os
import socket
import sys
import time
import traceback
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from . import stopping
from .errors import InputError, MissingPath, PlmError
from .launcher import Launch, is_wheel

T = TypeVar("T")
_Agreed = PlmError | stopping.Stopped
STOPPED = 75  # the exit status after a signal


class Comm:
    """One rank alone, which needs no MPI library."""

    rank = 0
    size = 1
    seconds = 0.0  # spent in collectives

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def max(self, value: float) -> float:
        return value

    def broadcast(self, value: T | None, owner: int = 0) -> T:
        return value  # type: ignore[return-value]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on the root; an empty list elsewhere."""
        return [value]

    def allgather(self, value: T) -> list[T]:
        return [value]

    def add_up(self, array: Any) -> None:
        """Add the other ranks' NumPy arrays to the root's."""

    def min(self, value: float) -> int:
        """Of whole numbers."""
        return round(-self.max(-value))

    def barrier(self) -> None:
        self.max(0.0)

    def on_root(self, work: Callable[[], T]) -> T:
        """Do `work` once, and give its result to every rank."""
        return self.broadcast(work() if self.is_root else None)

    def share(self, total: int) -> range:
        """This rank's part of `total` things in a row."""
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    @contextmanager
    def job(self) -> Iterator[None]:
        """Wrap collective work. A `PlmError` on one rank is raised on all; anything else ends them all."""
        with stopping.stops(stopping.When.AT_ONCE):
            yield


class MpiComm(Comm):
    def __init__(self, mpi_comm: Any) -> None:
        from mpi4py import MPI

        if not isinstance(mpi_comm, MPI.Intracomm) or mpi_comm == MPI.COMM_NULL:
            raise InputError("comm must be an mpi4py communicator that this process is part of.")
        self._mpi, self._comm = MPI, mpi_comm
        self.rank, self.size = mpi_comm.Get_rank(), mpi_comm.Get_size()
        self._agreed: _Agreed | None = None

    def max(self, value: float) -> float:
        return self._collective(lambda: None, value)[0]

    def broadcast(self, value: T | None, owner: int = 0) -> T:
        return self._collective(lambda: self._comm.bcast(value, root=owner))[1]

    def gather(self, value: T) -> list[T]:
        return self._collective(lambda: self._comm.gather(value, root=0))[1] or []

    def allgather(self, value: T) -> list[T]:
        return self._collective(lambda: self._comm.allgather(value))[1]

    def add_up(self, array: Any) -> None:
        given, total = (self._mpi.IN_PLACE, array) if self.is_root else (array, None)
        self._collective(lambda: self._comm.Reduce(given, total, root=0))

    @contextmanager
    def job(self) -> Iterator[None]:
        with stopping.stops(stopping.When.AT_CHECKS), self._agreeing():
            yield
            self.barrier()

    @contextmanager
    def _agreeing(self) -> Iterator[None]:
        try:
            yield
        except (PlmError, stopping.Stopped) as error:
            if error is not self._agreed:
                self._reduce(0.0, error)
            raise
        except BaseException as error:
            if self.size == 1:
                raise
            stopped = isinstance(error, KeyboardInterrupt)
            if not stopped:
                print(f"Rank {self.rank} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            time.sleep(0.2)  # for the launcher to pass the text on, and for stopped ranks to remove partial files
            self._comm.Abort(STOPPED if stopped else 1)

    def _collective(self, exchange: Callable[[], Any], value: float = 0.0) -> tuple[float, Any]:
        stopping.check()
        began = time.perf_counter()
        results = self._reduce(value, None), exchange()
        self.seconds += time.perf_counter() - began
        return results

    def _reduce(self, value: float, error: _Agreed | None) -> float:
        reduced = array("d", [value, error is not None])
        request = self._comm.Iallreduce(self._mpi.IN_PLACE, reduced, self._mpi.MAX)
        began = time.perf_counter()
        while not request.Test():
            # A blocking wait would spin on a core that a working rank may need.
            waited = time.perf_counter() - began
            if waited > 0.002:
                time.sleep(min(waited / 50, 0.01))
            else:
                os.sched_yield()
        if reduced[1]:
            every = self._comm.allgather((socket.gethostname(), error))
            host, first = next(other for other in every if other[1] is not None)
            if isinstance(first, MissingPath) and host != every[0][0]:
                first = InputError(f"On the host {host}, {first} It must be on a file system that every host sees.")
            self._agreed = first
            raise self._agreed from None
        return reduced[0]


def connect(comm: Any = None) -> Comm:
    """The communicator for a call: the caller's own, or that of all the ranks that a launcher started."""
    if comm is not None:
        return MpiComm(comm)
    launch = Launch.detect()
    if launch is None:
        mpi = sys.modules.get("mpi4py.MPI")
        return MpiComm(mpi.COMM_WORLD) if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else Comm()
    mpi = _load_library()
    vendor, version = mpi.get_vendor()
    from_wheel = is_wheel(vendor, version)
    if not mpi.Is_initialized():
        launch.check_library(vendor, from_wheel)
        mpi.Init_thread(mpi.THREAD_FUNNELED)
    launch.check_size(mpi.COMM_WORLD.Get_size(), vendor, from_wheel)
    return MpiComm(mpi.COMM_WORLD)


def library_name() -> str:
    """The MPI library that a launched run would load."""
    vendor, version = _load_library().get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}{' (the mpich wheel)' if is_wheel(vendor, version) else ''}"


def _load_library() -> Any:
    """Load MPI without starting it, so that it can be checked against the launcher first."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise InputError(
            "No MPI library could be loaded. On a cluster, load the site's MPI module; elsewhere, `pip install mpich`."
        ) from None
    return MPI
