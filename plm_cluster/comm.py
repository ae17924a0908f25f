"""The only MPI calls: a maximum, a sum, a broadcast and a gather, none of which can be left waiting for a failed rank.

Every collective begins with the same small reduction, which also carries an error flag. A rank that fails joins that
reduction with the flag set. The other ranks learn of the failure at their next collective, whichever it is, and all
raise the same error. A signal stops the ranks in the same way.
"""

import itertools
import math
import os
import pickle
import socket
import sys
import time
import traceback
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from . import stopping
from .errors import InputError, MissingPath, OutOfMemory, PlmError, out_of_memory
from .launcher import Launch, is_wheel

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T")
_SharedError = PlmError | stopping.Stopped  # the errors that are raised on every rank
MOST_AT_ONCE = 1 << 27  # bytes. Before MPI 4 a count has 31 bits, and a sum takes as much memory again.
_BUILT_ON_MPICH = {"Intel(R) MPI": "Intel MPI", "CRAY MPICH": "Cray MPICH"}  # which mpi4py's wheel may call MPICH
STOPPED = 75  # the exit status after a signal


class Comm:
    """The collectives for one rank alone, which needs no MPI library. `MpiComm` gives them for several ranks."""

    rank = 0
    size = 1
    seconds = 0.0  # the time spent in collectives

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def max(self, value: float) -> float:
        """The highest of the ranks' values, on every rank."""
        return value

    def broadcast(self, value: T | None, owner: int = 0) -> T:
        """The value of the rank `owner`, on every rank."""
        return value  # type: ignore[return-value]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on the root; an empty list elsewhere."""
        return [value]

    def allgather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def joined(self, records: "np.ndarray") -> "np.ndarray":
        """Every rank's records in turn, on every rank, until the next call. They travel as they lie in memory."""
        return records

    def from_best(
        self,
        value: float,
        least_tie: Callable[[float], float],
        describe: Callable[[float, "np.ndarray"], object],
        record: "np.dtype",
    ) -> "np.ndarray":
        """A maximum finds the ranks whose value reaches the cut, `least_tie(highest)`, and each broadcasts a record.

        Those ranks call `describe(cut, out)` to fill an array of one record. This takes two calls of MPI.
        """
        import numpy as np

        cut = least_tie(value)
        records = np.empty(int(value >= cut), record)
        if len(records):
            describe(cut, records)
        return records

    def add_up(self, array: Any) -> None:
        """Add the other ranks' NumPy arrays to the root's."""

    def hand_out(self, array: Any) -> None:
        """Overwrite the other ranks' NumPy arrays with the root's."""

    def min(self, value: float) -> int:
        """The lowest of the ranks' values, which must be whole numbers, on every rank."""
        return round(-self.max(-value))

    def barrier(self) -> None:
        self.max(0.0)

    def on_root(self, work: Callable[[], T]) -> T:
        """Do `work` once, and give its result to every rank."""
        return self.broadcast(work() if self.is_root else None)

    def share(self, total: int) -> range:
        """This rank's part of `total` things in a row."""
        return range(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def share_of(self, rows: "np.ndarray") -> "np.ndarray":
        """A view of this rank's `share` of an array's rows."""
        share = self.share(len(rows))
        return rows[share.start : share.stop]

    @contextmanager
    def job(self) -> Iterator[None]:
        """Wrap collective work. A `PlmError` on one rank is raised on all ranks, and any other error ends them all."""
        with stopping.stops(stopping.When.AT_ONCE):
            try:
                yield
            except MemoryError as error:
                raise (error if isinstance(error, OutOfMemory) else out_of_memory(error)) from None


class MpiComm(Comm):
    """The collectives over an mpi4py communicator."""

    def __init__(self, mpi_comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        if not isinstance(mpi_comm, MPI.Intracomm) or mpi_comm == MPI.COMM_NULL:
            raise InputError("comm must be an mpi4py communicator that this process is part of.")
        self._mpi = MPI
        self._comm = mpi_comm
        self._objects = pkl5.Intracomm(mpi_comm)  # mpi4py's plain pickles stop at 2 GiB
        self.rank = mpi_comm.Get_rank()
        self.size = mpi_comm.Get_size()
        self._joined = bytearray()
        self._shared_error: _SharedError | None = None  # the last error that every rank has been told of

    def max(self, value: float) -> float:
        with self._collective(value) as values:
            return max(values)

    def broadcast(self, value: T | None, owner: int = 0) -> T:
        with self._collective():
            return self._objects.bcast(value, root=owner)

    def gather(self, value: T) -> list[T]:
        with self._collective():
            return self._objects.gather(value, root=0) or []

    def allgather(self, value: T) -> list[T]:
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._collective(len(pickled)) as sizes:
            n_bytes = [int(size) for size in sizes]
            joined = memoryview(bytearray(sum(n_bytes)))
            return [pickle.loads(of_rank) for of_rank in self._join(memoryview(pickled), n_bytes, joined)]

    def joined(self, records: "np.ndarray") -> "np.ndarray":
        import numpy as np

        with self._collective(records.nbytes) as sizes:
            n_bytes = [int(size) for size in sizes]
            if len(self._joined) < sum(n_bytes):  # new memory would cost more than the message does
                self._joined = bytearray(sum(n_bytes) * 5 // 4)
            joined = np.frombuffer(self._joined, np.uint8, sum(n_bytes))
            self._join(records.view(np.uint8).data, n_bytes, joined.data)
            return joined.view(records.dtype)

    def from_best(
        self,
        value: float,
        least_tie: Callable[[float], float],
        describe: Callable[[float, "np.ndarray"], object],
        record: "np.dtype",
    ) -> "np.ndarray":
        import numpy as np

        with self._collective(value) as values:
            cut = least_tie(max(values))
            owners = [rank for rank, of_rank in enumerate(values) if of_rank >= cut]
            messages = np.zeros(len(owners), [("record", record), ("is_filled", np.int64)])
            error = None
            if self.rank in owners:
                place = owners.index(self.rank)
                try:
                    describe(cut, messages["record"][place : place + 1])
                    messages["is_filled"][place] = True
                except PlmError as raised:  # the others are already waiting for the message
                    error = raised
            if len(owners) == 1:
                self._comm.Bcast(messages.view(np.uint8), root=owners[0])
            elif owners:
                n_bytes = [messages.itemsize if of_rank >= cut else 0 for of_rank in values]
                self._comm.Allgatherv(self._mpi.IN_PLACE, (messages.view(np.uint8), n_bytes))
            if not messages["is_filled"].all():
                self._reduce(0.0, error)
            return messages["record"]

    def add_up(self, array: Any) -> None:
        with self._collective():
            for piece in _pieces(array):
                if self.is_root:
                    self._comm.Reduce(self._mpi.IN_PLACE, piece, root=0)
                else:
                    self._comm.Reduce(piece, None, root=0)

    def hand_out(self, array: Any) -> None:
        with self._collective():
            for piece in _pieces(array):
                self._comm.Bcast(piece, root=0)

    @contextmanager
    def job(self) -> Iterator[None]:
        with stopping.stops(stopping.When.AT_CHECKS), self._sharing_errors():
            yield
            self.barrier()

    def _join(self, of_rank: memoryview, n_bytes: list[int], out: memoryview) -> list[memoryview]:
        """Fill `out` with every rank's bytes in turn, and give each rank's part of it."""
        edges = itertools.accumulate(n_bytes, initial=0)
        by_rank = [out[start:stop] for start, stop in itertools.pairwise(edges)]
        if len(out) <= MOST_AT_ONCE:
            self._comm.Allgatherv(of_rank, (out, n_bytes))
            return by_rank
        by_rank[self.rank][:] = of_rank
        for owner, of_owner in enumerate(by_rank):
            for start in range(0, len(of_owner), MOST_AT_ONCE):
                self._comm.Bcast(of_owner[start : start + MOST_AT_ONCE], root=owner)
        return by_rank

    @contextmanager
    def _sharing_errors(self) -> Iterator[None]:
        """Tell the other ranks of an expected error on this one. After any other error, abort them all."""
        try:
            yield
        except (PlmError, stopping.Stopped) as error:
            if error is not self._shared_error:
                self._reduce(0.0, error)
            raise
        except BaseException as error:
            message = out_of_memory(error) if isinstance(error, MemoryError) else None
            if self.size == 1:
                if message:
                    raise message from None
                raise
            stopped = isinstance(error, KeyboardInterrupt)
            if not stopped:
                print(f"Rank {self.rank} failed:\n{message or traceback.format_exc()}", file=sys.stderr, flush=True)
            time.sleep(0.2)  # the launcher needs time to pass the text on, and stopped ranks to remove partial files
            self._comm.Abort(STOPPED if stopped else 1)

    @contextmanager
    def _collective(self, value: float = 0.0) -> Iterator[Sequence[float]]:
        """Begin a collective with the reduction that carries the error flag. Yield every rank's `value`."""
        stopping.check()
        began = time.perf_counter()
        yield self._reduce(value, None)
        self.seconds += time.perf_counter() - began

    def _reduce(self, value: float, error: _SharedError | None) -> Sequence[float]:
        """Every rank's value, by a maximum in which each has a place. If any brings an error, all raise the first."""
        reduced = array("d", [-math.inf]) * (self.size + 1)
        reduced[self.rank] = value
        reduced[-1] = error is not None
        _wait_for(self._comm.Iallreduce(self._mpi.IN_PLACE, reduced, self._mpi.MAX))
        has_any_failed = reduced.pop()
        if has_any_failed:
            self._shared_error = self._first_error(error)
            raise self._shared_error from None
        return reduced

    def _first_error(self, error: _SharedError | None) -> _SharedError:
        """The error of the lowest rank that has one. Every rank must call this."""
        reports = self._comm.allgather((socket.gethostname(), error))
        root_host, _ = reports[0]
        host, first = next((host, reported) for host, reported in reports if reported is not None)
        if isinstance(first, MissingPath) and host != root_host:
            return InputError(f"On the host {host}, {first} It must be on a file system that every host sees.")
        return first


def _pieces(array: "np.ndarray") -> list["np.ndarray"]:
    """Views of an array, in the order of its memory, none of which is too long for one call of MPI."""
    assert array.flags.forc
    values = array.ravel(order="K")
    size = MOST_AT_ONCE // array.itemsize
    return [values[start : start + size] for start in range(0, len(values), size)]


def _wait_for(request: Any) -> None:
    """Poll an MPI request until it is done. A blocking wait would spin on a core that a working rank may need."""
    began = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - began
        if waited > 0.002:
            time.sleep(min(waited / 50, 0.01))
        else:
            os.sched_yield()


def connect(comm: Any = None) -> Comm:
    """The communicator for a call: the caller's own, or that of all the ranks that a launcher started."""
    if comm is not None:
        return MpiComm(comm)
    launch = Launch.detect()
    if launch is None:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():  # the caller has started MPI
            return MpiComm(mpi.COMM_WORLD)
        return Comm()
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
    mpi = _load_library()
    vendor, version = mpi.get_vendor()
    description = mpi.Get_library_version()
    vendor = next((name for sign, name in _BUILT_ON_MPICH.items() if sign in description), vendor)
    name = f"{vendor} {'.'.join(map(str, version))}"
    return f"{name} (the mpich wheel)" if is_wheel(vendor, version) else name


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
