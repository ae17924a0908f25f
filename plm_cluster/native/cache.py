"""The files that keep machine code. A file's name stands for all that the code depends on, so none is ever stale."""

import os
import pickle
import secrets
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..version import __version__

_PACKAGE = Path(__file__).parents[1]
_FOLDER_VARIABLE = "NUMBA_CACHE_DIR"
_SETTINGS_WITHOUT_EFFECT = _FOLDER_VARIABLE, "NUMBA_NUM_THREADS"  # on the code
_CHECKSUM_BYTES = 8
# This folder's files decide how all code is compiled and kept. They are read now, before they can be replaced.
_OWN_SOURCES = [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in sorted(_PACKAGE.glob("native/*.py"))]


class MachineCode(NamedTuple):
    """One function, compiled for one set of arguments' types."""

    object_file: bytes
    symbol: str  # the function's name in that file
    helpers: list[str]  # the C functions of numba that it calls
    result: Any  # an example of what it gives


def file_name(function: str, fingerprint: str) -> str:
    """The name for a function's code, given the `fingerprint` of the function and of its arguments' types."""
    key = repr((fingerprint, _OWN_SOURCES, _platform()))
    return f"{function}-{xxhash.xxh3_64_hexdigest(key.encode())}.kernel"


def read(name: str) -> MachineCode | None:
    """The code in the first folder that has it undamaged."""
    for folder in _folders():
        with suppress(OSError):
            contents = (folder / name).read_bytes()
            pickled = contents[_CHECKSUM_BYTES:]
            if xxhash.xxh3_64_digest(pickled) == contents[:_CHECKSUM_BYTES]:
                return pickle.loads(pickled)
    return None


def write(name: str, code: MachineCode) -> None:
    """Keep the code in the first folder that takes it, if any does. Many processes may do so at once."""
    pickled = pickle.dumps(code)
    for folder in _folders():
        partial = folder / f"{name}.{secrets.token_hex(4)}.partial"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(xxhash.xxh3_64_digest(pickled) + pickled)
            partial.replace(folder / name)
            return
        except OSError:
            with suppress(OSError):
                partial.unlink()


@cache
def numba_folder() -> Path:
    spec = find_spec("numba")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _folders() -> list[Path]:
    if chosen := os.environ.get(_FOLDER_VARIABLE):
        return [Path(chosen)]
    of_user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111, as Path may raise
    return [_PACKAGE / "__pycache__", Path(of_user, "plm-cluster")]


@cache
def _platform() -> tuple[Any, ...]:
    """The processor, the versions of all that makes the code, and the user's settings for numba."""
    import llvmlite.binding

    processor = llvmlite.binding.get_process_triple(), llvmlite.binding.get_host_cpu_name()
    features = sorted(llvmlite.binding.get_host_cpu_features().items())
    numba_version = (numba_folder() / "_version.py").read_text()
    versions = __version__, sys.version_info[:2], np.__version__, llvmlite.__version__, numba_version
    variables = [name for name in os.environ if name.startswith("NUMBA_") and name not in _SETTINGS_WITHOUT_EFFECT]
    settings = [(name, os.environ[name]) for name in sorted(variables)]
    return processor, features, versions, settings
