"""CuPy's folder of compiled kernels. If it cannot be made, read or written, kernels are compiled and not kept."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
_FOLDER_VARIABLE = "CUPY_CACHE_DIR"
_BYPASS_VARIABLE = "CUPY_CACHE_IN_MEMORY"


def cache_folder() -> Path | None:
    """None if the cache is not in use."""
    return None if os.environ.get(_BYPASS_VARIABLE) == "1" else _named_folder()


def _named_folder() -> Path:
    default = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111 (never raises)
    return Path(os.environ.get(_FOLDER_VARIABLE, default))


def prepare_cache() -> None:
    """Call this before CuPy is imported, which fails unless its folder exists or can be made."""
    try:
        _named_folder().mkdir(parents=True, exist_ok=True)
    except OSError:
        os.environ[_BYPASS_VARIABLE] = "1"
        os.environ[_FOLDER_VARIABLE] = os.sep


def compiling(work: Callable[..., T], *arguments: object) -> T:
    """Call a function for which CuPy may compile a kernel."""
    try:
        return work(*arguments)
    except OSError:
        os.environ[_BYPASS_VARIABLE] = "1"
        return work(*arguments)
