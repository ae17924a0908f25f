"""The files that the root of one job reads and writes: its checkpoints, its finished traits, and its part."""

import datetime
import math
import secrets
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..files import replacing, writing
from ..lock import Lock
from ..log import Log
from ..scratch import Scratch
from . import saved
from .identity import Identity
from .parts_folder import CHECKPOINT, DONE, OUTPUT, PREVIOUS, TRAITS, PartsFolder, WorkFile
from .saved import Damaged, Key, Saved
from .split import Part

_TRAITS_BYTES = 1 << 23  # of finished traits that a checkpoint may hold, and so write again and again
_NEIGHBOURS = 2


class CheckpointWriter:
    """Making one refuses another run's folder. With --overwrite, that run's files stay until there is work to save.

    `seconds` gives the time that the job and those before it have taken, by phase.
    """

    def __init__(
        self,
        folder: PartsFolder,
        part: Part | None,
        identity: Identity,
        lock: Lock,
        seconds: Callable[[], dict[str, float]],
        log: Log,
    ) -> None:
        self.interval: float = getattr(identity.options, "checkpoint_interval", math.inf)
        self._folder = folder
        self._part = part
        self._identity = identity
        self._lock = lock
        self._seconds = seconds
        self._log = log
        folder.check_ours(file.path for file in folder.files() if file.part == part)
        self._of_other_run = {file.path for file in folder.in_the_way(identity, part)}
        if self._of_other_run:
            log.warn(f"--overwrite replaces the unfinished work of another run in {folder.path}.")
        folder.remove(file for file in self._own_files() if file.is_partial)
        self._in_trait_files: set[Key] = set()
        self._scratch = Scratch()

    def is_done(self) -> bool:
        """Whether this job's part was finished before."""
        if not self._part:
            return False
        path = self._folder.path_of(self._part, DONE)
        if not path.exists() or path in self._of_other_run:
            return False
        try:
            self._folder.part(self._part)
        except Damaged as error:
            self._log.warn(f"{error} The part is done again.")
            return False
        return True

    def earlier(self) -> list[Saved]:
        """What earlier jobs of this part saved, with the latest last. Damaged files are removed."""
        found = []
        for file in self._own_files():
            if file.kind.startswith(TRAITS) and not file.is_partial:
                try:
                    found.append(Saved(file.path))
                    self._in_trait_files.update(found[-1].places)
                except Damaged as error:
                    self._log.warn(f"{error} Its traits are done again.")
                    self._folder.remove([file])
        latest, faults = self._folder.checkpoint(self._part)
        if latest and latest.path not in self._of_other_run:
            found.append(latest)
        if faults:
            how = "from the one before" if latest else "without it"
            self._log.warn(f"{' '.join(faults.values())} The run goes on {how}.")
            self._folder.remove(file for file in self._folder.files() if file.path in faults)
        return sorted(found, key=lambda file: file.header["seconds"]["total"])

    def taken_up(self, source: Saved, key: Key) -> saved.Encoded:
        """An entry of an earlier job, which is not held in memory. A checkpoint's are copied, as it is replaced."""
        if source.path.suffix.startswith(f".{TRAITS}"):
            return source.deferred(key)
        kept = self._scratch.keep(np.frombuffer(source.raw(key), np.uint8))
        return saved.Deferred(lambda: self._scratch.read(kept).tobytes(), kept.size)

    @cached_property
    def finished_neighbours(self) -> list[Saved]:
        """The last few other parts that had finished when this job first asked."""
        with suppress(OSError, InputError):  # they only save time
            finished = [file.path for file in self._folder.files() if file.kind == DONE and file.part != self._part]
            latest = map(Saved, sorted(finished, key=lambda path: path.stat().st_mtime)[-_NEIGHBOURS:])
            return [part for part in latest if not self._identity.difference(part.header)]
        return []

    def neighbours(self, key: Key) -> Iterator[Any]:
        """An entry as those parts have it."""
        for part in self.finished_neighbours:
            if key in part.places:
                with suppress(InputError):
                    yield saved.decode(part.raw(key))

    def save(
        self, kind: str, facts: Mapping[str, Any], entries: Mapping[Key, saved.Encoded], finished: Set[Key]
    ) -> None:
        """Write a checkpoint or the finished part, with `facts` in its header. `finished` has whole traits' keys."""
        self._lock.check()
        if self._of_other_run:
            if not entries and kind == CHECKPOINT:
                return
            self._folder.remove(self._folder.in_the_way(self._identity, self._part))
            self._of_other_run = set()
        if kind == CHECKPOINT:
            self._in_trait_files &= finished  # an entry that was taken up from an earlier job may have gone on
            self._set_traits_aside(facts, {key: value for key, value in entries.items() if key in finished})
            entries = {key: value for key, value in entries.items() if key not in self._in_trait_files}
        self._write(kind, facts, entries)

    def clear(self) -> None:
        """Remove all this job's files but its finished part."""
        unfinished = [file for file in self._own_files() if file.kind not in (DONE, OUTPUT)]
        self._folder.remove(unfinished, and_folder=True)

    def _own_files(self) -> list[WorkFile]:
        of_part = (file for file in self._folder.all_files() if file.part == self._part)
        return [file for file in of_part if file.path not in self._of_other_run]

    def _set_traits_aside(self, facts: Mapping[str, Any], finished: Mapping[Key, saved.Encoded]) -> None:
        """Once finished traits are many, they go in a file of their own."""
        traits = {key: value for key, value in finished.items() if key not in self._in_trait_files}
        if sum(map(len, traits.values())) > _TRAITS_BYTES:
            self._write(f"{TRAITS}-{secrets.token_hex(4)}", facts, traits)
            self._in_trait_files.update(traits)

    def _write(self, kind: str, facts: Mapping[str, Any], entries: Mapping[Key, saved.Encoded]) -> None:
        """The checkpoint before this one stays, for a file system that loses the end of a file in a crash."""
        path = self._folder.path_of(self._part, kind)
        previous = self._folder.path_of(self._part, PREVIOUS)
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        header = {**self._identity.header(), "seconds": self._seconds(), "saved": now, **facts}
        with writing(path):
            path.parent.mkdir(exist_ok=True)
        with replacing(path) as partial:
            saved.write(partial, header, entries.items())
            self._lock.check()
            self._folder.check_ours([path, previous])
            if kind == CHECKPOINT:
                with suppress(FileNotFoundError):
                    path.replace(previous)
