"""The libraries that read some formats, and that need not be installed until one of those is met."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, PlmError
from ..files import reading


def require(module: str, path: Path) -> Any:
    """Import the module that reads `path`. A file that cannot be opened is reported before a module that is missing."""
    with reading(path):
        path.open("rb").close()
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.replace("_", "-")
        raise InputError(
            f"{path} needs the reader {package}, which cannot be imported ({error}). Install it with "
            f"`pip install {package}`, or all the readers with `pip install '.[formats]'` in plm-cluster's folder."
        ) from None


@contextmanager
def understood(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's failure to read a file into a message. Some libraries raise a bare Exception."""
    try:
        yield
    except PlmError:
        raise
    except Exception as error:
        cause = str(error)
        if error.args and isinstance(error.args[0], bytes):
            cause = error.args[0].decode(errors="replace")
        if cause.startswith("Cell limit exceeded"):
            raise InputError(
                f"{path} has a sheet that spans more than 100,000,000 cells, which is the limit. "
                "Delete any stray cell far from the table, or save the sheet as text."
            ) from None
        raise InputError(
            f"{path} is damaged, cut short or no {kind} file ({' '.join(cause.split()).rstrip('.')}). Copy it again."
        ) from None
