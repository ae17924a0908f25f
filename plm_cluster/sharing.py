"""Give a large result of the root's to every rank, with one copy of its arrays on each host.

The copy is a temporary file, which the ranks of a host map into memory. It has no name by the time that it is filled,
so nothing is left behind however a run ends, and its memory is freed with the last array that uses it.
"""

import itertools
import mmap
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from .comm import Comm
from .files import reading, writing

T = TypeVar("T")
_PIECE_BYTES = 1 << 25  # that are sent at once


def shared_from_root(comm: Comm, work: Callable[[], T]) -> T:
    """Collective. As `Comm.on_root`, for a result that has arrays, which no rank will change."""
    hosts = comm.allgather(socket.gethostname())
    if len(set(hosts)) == comm.size:
        return comm.on_root(work)

    arrays: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(work() if comm.is_root else None, 5, buffer_callback=arrays.append)
    outline, sizes = comm.broadcast((outline, [array.raw().nbytes for array in arrays]))
    starts = [0, *itertools.accumulate(size + mmap.PAGESIZE - size % mmap.PAGESIZE for size in sizes)]
    writer = hosts.index(hosts[comm.rank])  # the first rank of this host
    with _file_of_host(comm, writer) as file:
        with writing(Path(tempfile.gettempdir()), "TMPDIR"):
            for number, size in enumerate(sizes):
                for at in range(0, size, _PIECE_BYTES):
                    piece = comm.broadcast(bytes(arrays[number].raw()[at : at + _PIECE_BYTES]) if arrays else None)
                    if comm.rank == writer:
                        file.seek(starts[number] + at)
                        file.write(piece)
            if comm.rank == writer:
                file.truncate(starts[-1])
        comm.barrier()
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(outline, buffers=[memory[at : at + size] for at, size in zip(starts, sizes, strict=False)])


@contextmanager
def _file_of_host(comm: Comm, maker: int) -> Iterator[BinaryIO]:
    """Collective. An empty file with no name, which the rank `maker` opens for itself and the others of its host."""
    with ExitStack() as opened:
        with ExitStack() as named:
            name = ""
            if comm.rank == maker:
                with writing(Path(tempfile.gettempdir()), "TMPDIR"):
                    name = named.enter_context(tempfile.NamedTemporaryFile(prefix="plm-")).name
            path = Path(comm.allgather(name)[maker])
            with reading(path):
                file = opened.enter_context(path.open("r+b"))
            comm.barrier()
        yield file
