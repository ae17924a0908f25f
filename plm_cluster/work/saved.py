"""The file of a checkpoint or a part: a line with its header, a line for each entry, and the checksum of those.

An entry is a key, a tab and a value. All three are JSON, in which arrays and tables have a form of their own.
"""

import base64
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from ..errors import InputError
from ..files import reading, synced
from ..version import __version__

FORMAT_VERSION = 1
Key = tuple[str, ...]


class Damaged(InputError):
    """A file that is not as it was written."""


def write(path: Path, header: Mapping[str, Any], entries: Iterable[tuple[Key, bytes]]) -> None:
    first = encode({"format_version": FORMAT_VERSION, "version": __version__, **header}), b"\n"
    rest = (piece for key, value in entries for piece in (encode(key), b"\t", value, b"\n"))
    digest = xxhash.xxh3_64()
    with synced(path) as file:
        for piece in itertools.chain(first, rest):
            digest.update(piece)
            file.write(piece)
        file.write(digest.hexdigest().encode())


def read_header(path: Path) -> dict[str, Any]:
    """Without the checksum's word for it."""
    with reading(path), path.open("rb") as file:
        line = file.readline()
    try:
        header = json.loads(line)
        is_newer, _ = header["format_version"] > FORMAT_VERSION, [header[key] for key in ("options", "checksums")]
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{path} is damaged or cut short.") from None
    if is_newer:
        raise InputError(f"{path} was written by a newer plm-cluster. Upgrade to go on with it.")
    return header


class Saved:
    """A file that has been found whole. Its values are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path, self.header = path, read_header(path)
        digest, places, offset, line = xxhash.xxh3_64(), {}, 0, b""
        with reading(path), path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    digest.update(line)
                    if offset:
                        start = line.find(b"\t") + 1
                        places[line[:start]] = offset + start, len(line) - start - 1
                offset += len(line)
        if line != digest.hexdigest().encode():
            raise Damaged(f"{path} is damaged or cut short.")
        self.places: dict[Key, tuple[int, int]] = {tuple(json.loads(key)): place for key, place in places.items()}

    def raw(self, keys: Iterable[Key]) -> list[bytes]:
        with reading(self.path), self.path.open("rb") as file:
            return [(file.seek(start), file.read(size))[1] for start, size in map(self.places.__getitem__, keys)]


def encode(value: Any) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def decode(raw: bytes) -> Any:
    return json.loads(raw, object_hook=_rich)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {"$table": [[name, str(column.dtype), _cells(column)] for name, column in value.items()]}
    if isinstance(value, np.ndarray):
        return {"$array": value.dtype.str, "shape": value.shape, "bytes": base64.b64encode(value.tobytes()).decode()}
    return value.item()


def _cells(column: pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(object, na_value=None).tolist()


def _rich(plain: dict[str, Any]) -> Any:
    if "$table" in plain:
        return pd.DataFrame({name: pd.array(cells, kind) for name, kind, cells in plain["$table"]})
    if "$array" in plain:
        return np.frombuffer(bytearray(base64.b64decode(plain["bytes"])), plain["$array"]).reshape(plain["shape"])
    return plain
