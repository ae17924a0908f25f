"""The files that the root of one job reads and writes: its checkpoint, its finished traits, and its part."""

import datetime
import math
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..errors import InputError
from ..files import replacing, writing
from ..lock import Lock
from ..log import Log
from . import saved
from .identity import Identity
from .parts_folder import CHECKPOINT, DONE, OUTPUT, PREVIOUS, TRAITS, PartsFolder
from .saved import Damaged, Key, Saved
from .split import Part

_TRAITS_BYTES = 1 << 23  # finished traits that a checkpoint may hold, and so write again and again
_NEIGHBOURS = 2


class CheckpointWriter:
    """Making one refuses another run's folder. With --overwrite, that run's files stay until there is work to save."""

    def __init__(
        self,
        parts_folder: PartsFolder,
        part: Part | None,
        identity: Identity,
        lock: Lock,
        seconds: Callable[[], dict[str, float]],
        log: Log,
    ) -> None:
        self._parts_folder, self._part, self._identity, self._lock, self._seconds = (
            parts_folder,
            part,
            identity,
            lock,
            seconds,
        )
        self.interval, self._log = getattr(identity.options, "checkpoint_interval", math.inf), log
        parts_folder.check_ours(file.path for file in parts_folder.files() if file.part == part)
        self._foreign = {file.path for file in parts_folder.in_the_way(identity, part)}
        if self._foreign:
            log.warn(f"--overwrite replaces the unfinished work of another run in {parts_folder.folder}.")
        parts_folder.remove(file for file in parts_folder.files(partial=True) if file.is_partial and file.part == part)
        self._filed: set[Key] = set()  # the entries that are in files of traits
        self._neighbours: list[Saved] | None = None

    def is_done(self) -> bool:
        if self._part and (path := self._parts_folder.path(self._part, DONE)).exists() and path not in self._foreign:
            try:
                return bool(self._parts_folder.part(self._part))
            except Damaged as error:
                self._log.warn(f"{error} The part is done again.")
        return False

    def earlier(self) -> list[Saved]:
        """What earlier jobs saved, the latest last."""
        found = []
        for file in self._parts_folder.files():
            if file.part == self._part and file.kind.startswith(TRAITS) and file.path not in self._foreign:
                try:
                    found.append(Saved(file.path))
                    self._filed.update(found[-1].places)
                except Damaged as error:
                    self._log.warn(f"{error} Its traits are done again.")
                    self._parts_folder.remove([file])
        latest, faults = self._parts_folder.checkpoint(self._part)
        if latest and latest.path not in self._foreign:
            found.append(latest)
        if faults:
            self._log.warn(
                f"{' '.join(faults.values())} The run goes on {'from the one before' if latest else 'without it'}."
            )
            self._parts_folder.remove(file for file in self._parts_folder.files() if file.path in faults)
        return sorted(found, key=lambda own: own.header["seconds"]["total"])

    def neighbours(self, key: Key) -> Iterator[Any]:
        """An entry as the parts have it that were last to finish before this job first asked."""
        if self._neighbours is None:
            self._neighbours = []
            with suppress(OSError, InputError):  # they only save time
                files = [file for file in self._parts_folder.files() if file.kind == DONE and file.part != self._part]
                files = sorted(files, key=lambda file: file.path.stat().st_mtime)[-_NEIGHBOURS:]
                others = [Saved(file.path) for file in files]
                self._neighbours = [own for own in others if not self._identity.difference(own.header)]
        for other in self._neighbours:
            if key in other.places:
                with suppress(InputError):
                    yield saved.decode(*other.raw([key]))

    def save(self, kind: str, facts: Mapping[str, Any], entries: Mapping[Key, bytes]) -> None:
        self._lock.check()
        if self._foreign:
            if not entries and kind == CHECKPOINT:
                return
            self._parts_folder.remove(self._parts_folder.in_the_way(self._identity, self._part))
            self._foreign = set()
        if kind == CHECKPOINT:
            traits: dict[Key, bytes] = {
                key: own for key, own in entries.items() if len(key) == 1 and key not in self._filed
            }
            if sum(map(len, traits.values())) > _TRAITS_BYTES:
                self._write(f"{TRAITS}-{secrets.token_hex(4)}", facts, traits)
                self._filed.update(traits)
            entries = {key: value for key, value in entries.items() if key not in self._filed}
        self._write(kind, facts, entries)

    def clear(self) -> None:
        """Remove all but a finished part."""
        own = [
            file
            for file in self._parts_folder.files(partial=True)
            if file.part == self._part and file.kind not in (DONE, OUTPUT)
        ]
        self._parts_folder.remove((file for file in own if file.path not in self._foreign), and_folder=True)

    def _write(self, kind: str, facts: Mapping[str, Any], entries: Mapping[Key, bytes]) -> None:
        """The checkpoint before this one stays, for a file system that loses the end of a file in a crash."""
        path, now = self._parts_folder.path(self._part, kind), datetime.datetime.now(datetime.UTC)
        header = self._identity.header() | {"seconds": self._seconds(), "saved": now.isoformat(timespec="seconds")}
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        with replacing(path) as partial:
            saved.write(partial, header | dict(facts), entries.items())
            self._lock.check()
            previous = self._parts_folder.path(self._part, PREVIOUS)
            self._parts_folder.check_ours([path, previous])
            if kind == CHECKPOINT:
                with suppress(FileNotFoundError):
                    path.replace(previous)
