"""Arrays that are kept for later. They stay in memory while they are few, and otherwise go to a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .files import writing

_IN_MEMORY = 1 << 24  # bytes


class Kept(NamedTuple):
    """Where an array of one dimension is."""

    offset: int
    size: int
    dtype: np.dtype[Any]

    def part(self, start: int, stop: int) -> "Kept":
        return Kept(self.offset + start * self.dtype.itemsize, stop - start, self.dtype)


class Scratch:
    """The file has no name, so nothing is left behind however a run ends. Several threads may use it."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._n_bytes = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, array: np.ndarray) -> Kept:
        with self._lock, writing(Path(tempfile.gettempdir()), "TMPDIR"):
            kept = Kept(self._n_bytes, len(array), array.dtype)
            self._file.seek(kept.offset)
            self._file.write(array.tobytes())
            self._file.flush()  # so that a full disk shows here
            self._n_bytes += array.nbytes
        return kept

    def read(self, kept: Kept) -> np.ndarray:
        """A copy, which the caller may change."""
        array = np.empty(kept.size, kept.dtype)
        with self._lock:
            self._file.seek(kept.offset)
            self._file.readinto(array.data)
        return array


class KeptColumns(Mapping[str, np.ndarray]):
    """A table's columns in a `Scratch`. Each is read anew whenever it is asked for."""

    def __init__(self, scratch: Scratch, columns: Mapping[str, np.ndarray]) -> None:
        self._scratch = scratch
        self._kept = {name: scratch.keep(column) for name, column in columns.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._scratch.read(self._kept[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)
