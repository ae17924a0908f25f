"""The file of a checkpoint or a part: a line with its header, a line for each entry, and the checksum of those.

An entry is a key, a tab and a value. All three are JSON, in which arrays and tables have a form of their own.
"""

import binascii
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from ..errors import InputError
from ..files import reading, synced
from ..version import __version__
from .migration import is_outdated, migrated

FORMAT_VERSION = 1
Key = tuple[str, ...]
_START = b'{"format_version":'
_END = re.compile(rb"\n[0-9a-f]{16}")
_END_BYTES = 17


class Damaged(InputError):
    """A file that is not as it was written."""


class Deferred:
    """Stands for the `n_bytes` that encode a value, which `fetch` makes or reads whenever they are wanted."""

    def __init__(self, fetch: Callable[[], bytes], n_bytes: int) -> None:
        self._fetch = fetch
        self._n_bytes = n_bytes

    def __len__(self) -> int:
        return self._n_bytes

    def __bytes__(self) -> bytes:
        return self._fetch()


Encoded = bytes | Deferred


def write(path: Path, header: Mapping[str, Any], entries: Iterable[tuple[Key, Encoded]]) -> None:
    header_line = encode({"format_version": FORMAT_VERSION, "version": __version__, **header}), b"\n"
    entry_lines = (piece for key, value in entries for piece in (encode(key), b"\t", bytes(value), b"\n"))
    digest = xxhash.xxh3_64()
    with synced(path) as file:
        for piece in itertools.chain(header_line, entry_lines):
            digest.update(piece)
            file.write(piece)
        file.write(digest.hexdigest().encode())


def read_header(path: Path) -> dict[str, Any]:
    """The first line alone, which may be damaged: only `Saved` checks the checksum."""
    with reading(path), path.open("rb") as file:
        line = file.readline()
    try:
        header = json.loads(line)
        version = int(header["format_version"])
        is_complete = isinstance(header["options"], dict) and isinstance(header["checksums"], dict)
    except (ValueError, KeyError, TypeError):
        raise _damaged(path) from None
    if version > FORMAT_VERSION:
        if (version ^ FORMAT_VERSION).bit_count() == 1:  # a flipped bit would look the same
            _checked_places(path)
        raise InputError(f"{path} was written by a newer plm-cluster. Upgrade to go on with it.")
    if not is_complete:
        raise _damaged(path)
    return header


def is_ours(path: Path) -> bool:
    """Whether plm wrote the file, even if it is now damaged: it still begins or ends as ours do.

    A crash can leave zeros in place of a file's contents, so those count as nothing.
    """
    with reading(path), path.open("rb") as file:
        start = file.read(len(_START)).rstrip(b"\0")
        file.seek(max(0, path.stat().st_size - _END_BYTES))
        return _START.startswith(start) or bool(_END.fullmatch(file.read()))


def _damaged(path: Path) -> Damaged:
    return Damaged(f"{path} is damaged or cut short.")


def _checked_places(path: Path) -> dict[bytes, tuple[int, int]]:
    """The offset and the size of each entry's value, by its encoded key, if the file has the right checksum."""
    digest = xxhash.xxh3_64()
    places = {}
    offset = 0
    line = b""
    with reading(path), path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                digest.update(line)
                if offset:
                    start = line.find(b"\t") + 1
                    places[line[:start]] = offset + start, len(line) - start - 1
            offset += len(line)
    if line != digest.hexdigest().encode():
        raise _damaged(path)
    return places


class Saved:
    """A file that has been found whole. Its values are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = read_header(path)
        # Where each value lies in the file. One that had to be migrated is held as it is.
        self.places: dict[Key, tuple[int, int] | bytes] = {
            tuple(json.loads(key)): place for key, place in _checked_places(path).items()
        }
        for key in [key for key in self.places if is_outdated(self.header, key)]:
            entry = decode(self.raw(key))
            del self.places[key]
            self.places |= {new_key: encode(value) for new_key, value in migrated(key, entry)}

    def raw(self, key: Key) -> bytes:
        """An entry's value, not yet decoded."""
        place = self.places[key]
        if isinstance(place, bytes):
            return place
        start, size = place
        with reading(self.path), self.path.open("rb") as file:
            file.seek(start)
            return file.read(size)

    def deferred(self, key: Key) -> Encoded:
        """The same, read only when it is wanted. So the file must stay as it is."""
        place = self.places[key]
        return place if isinstance(place, bytes) else Deferred(partial(self.raw, key), place[1])


class PlainTable:
    """Columns of numbers that are saved as a data frame is, and recalled as one. It takes far less time to make."""

    def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
        self.columns = columns

    def items(self) -> Iterable[tuple[str, np.ndarray]]:
        return self.columns.items()


def encode(value: Any) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def decode(raw: bytes) -> Any:
    return json.loads(raw, object_hook=_rich)


def _plain(value: Any) -> Any:
    """What JSON can hold of a table, an array or one of NumPy's numbers. `_rich` undoes it."""
    if isinstance(value, pd.DataFrame | PlainTable):
        return {"$table": [[name, str(column.dtype), _cells(column)] for name, column in value.items()]}
    if isinstance(value, np.ndarray):
        text = binascii.b2a_base64(value.tobytes(), newline=False).decode()
        return {"$array": value.dtype.str, "shape": value.shape, "bytes": text}
    return value.item()


def _cells(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return column.to_numpy(object, na_value=None).tolist()


def _rich(plain: dict[str, Any]) -> Any:
    if "$table" in plain:
        return pd.DataFrame({name: pd.array(cells, kind) for name, kind, cells in plain["$table"]})
    if "$array" in plain:
        content = bytearray(binascii.a2b_base64(plain.pop("bytes")))  # the text is large, and is freed at once
        return np.frombuffer(content, plain["$array"]).reshape(plain["shape"])
    return plain
