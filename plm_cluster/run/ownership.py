"""Which files of a result folder are ours to delete or replace.

A name proves nothing, since a user may save a file under any name at any time. A file is ours only while its contents
have a stamp that we recorded for that name: in `run.json` once a run has finished, and in the journal before that.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..files import checksum, reading, writing
from ..store import Store
from ..store.reader import SIGNATURE

ANY_CONTENTS = "any"  # stands for the stamp in records that have only the names of their files


def stamp_of(path: Path, name: str) -> str:
    """The checksum of a file that has, or will get, this name. A store has its own, to which its size is added."""
    if not name.endswith(".h5"):
        return checksum(path)
    with Store(path) as store:
        return f"{store.checksum}-{path.stat().st_size}"


def has_stamp(path: Path, stamps: Collection[str]) -> bool:
    """Whether the file is one of those that were recorded."""
    if not stamps or path.is_symlink() or not path.is_file():
        return False
    if ANY_CONTENTS in stamps:
        return True
    try:
        return stamp_of(path, path.name) in stamps
    except InputError:
        return any(_is_damaged_store(path, int(stamp.partition("-")[2] or -1)) for stamp in stamps)


def _is_damaged_store(path: Path, recorded_size: int) -> bool:
    """A recorded store stays ours when it no longer opens, if it has kept its size or has only been cut short."""
    size = path.stat().st_size
    with reading(path), path.open("rb") as file:
        begins_as_store = SIGNATURE.startswith(file.read(len(SIGNATURE)))
    return size == recorded_size or (size < recorded_size and begins_as_store)


def is_there(path: Path) -> bool:
    """Unlike `Path.exists`, this is true of a link whose target is gone."""
    return os.path.lexists(path)


class Journal:
    """The stamps of files that no `run.json` lists. A stamp is entered before its file gets its name.

    Each entry is an empty file, `.written/NAME.STAMP`, so that parts on several hosts can add theirs without a lock.
    """

    def __init__(self, out: Path) -> None:
        self._folder = out / ".written"

    def stamps(self) -> dict[str, set[str]]:
        """By the names of the files, without their folders."""
        stamps: dict[str, set[str]] = {}
        for entry in self._entries():
            name, _, stamp = entry.name.rpartition(".")
            stamps.setdefault(name, set()).add(stamp)
        return stamps

    def has(self, name: str, stamp: str) -> bool:
        return (self._folder / f"{name}.{stamp}").exists()

    def enter(self, stamps: Mapping[str, str]) -> None:
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            for name, stamp in stamps.items():
                (self._folder / f"{name}.{stamp}").touch()

    def clear(self) -> None:
        with suppress(OSError):  # entries that stay do no harm
            for entry in self._entries():
                entry.unlink()
            self._folder.rmdir()

    def _entries(self) -> list[Path]:
        with reading(self._folder):
            return [path for path in self._folder.glob("*.*.*") if not path.stat().st_size]
