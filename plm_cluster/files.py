"""Reading and writing files so that a failure gives a plain message and leaves nothing half written."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import xxhash

from .errors import InputError, MissingPath, PlmError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's refusal to read `path` into a message."""
    try:
        yield
    except OSError as error:
        raise _refusal(error, f"{path} cannot be read", "Check the path") from None


@contextmanager
def writing(path: Path, setting: str = "--out") -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message. `setting` is the option that chose the path."""
    try:
        yield
    except OSError as error:
        path = final_name(path)
        if error.errno in NO_ROOM:
            raise PlmError(
                f"There is no room on the disk for {path} ({os.strerror(error.errno)}). "
                f"Free some space, or choose another place with {setting}."
            ) from None
        raise _refusal(error, f"{path} cannot be written", f"Choose another {setting}") from None


def _refusal(error: OSError, what: str, fix: str) -> InputError:
    kind = MissingPath if error.errno == errno.ENOENT else InputError
    return kind(f"{what}: {error.strerror or error}. {fix}.")


def partial_name(path: Path) -> Path:
    """A name beside `path` for work in progress, which no other job will pick."""
    return path.with_name(f"{final_name(path).name}.{secrets.token_hex(4)}.partial")


def final_name(path: Path) -> Path:
    """The name that a path from `partial_name` stands in for. Any other path is returned as it is."""
    return path.with_suffix("").with_suffix("") if path.suffix == ".partial" else path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` only if the block succeeds."""
    partial = partial_name(path)
    with writing(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def synced(path: Path, is_text: bool = False) -> Iterator[IO[Any]]:
    """Open a file to write, which is on the disk when the block ends."""
    how: dict[str, Any] = {"mode": "w", "encoding": "utf-8", "newline": ""} if is_text else {"mode": "wb"}
    with writing(path), path.open(**how) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_at(descriptor: int, data: memoryview, offset: int) -> None:
    """Write all of `data`: one call may take only a part, as when the disk fills."""
    unwritten = data.cast("B")
    while unwritten:
        n_bytes = os.pwrite(descriptor, unwritten, offset)
        unwritten = unwritten[n_bytes:]
        offset += n_bytes


def look_afresh(path: Path) -> None:
    """Call this before opening a file that another host has just made, renamed or replaced.

    An NFS client remembers for up to a minute what a name was, or that there was none. Opening a folder makes it ask.
    """
    for folder in reversed(path.absolute().parents):
        with suppress(OSError):  # a folder need not be readable
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def forget_cached(path: Path) -> None:
    """Drop this host's copy of a file, so that the next reads go to its disk or server."""
    with reading(path), path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def checksum(path: Path) -> str:
    """The XXH3 hash of a file's bytes."""
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
