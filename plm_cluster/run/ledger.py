"""What a run has done so far, as entries that the root keeps and saves. A checkpoint and a finished part are both that.

A command asks a `Checkpoint` for its entry before a piece of work, and gives it one afterwards. So the same code starts
a run, continues it, and merges it from its parts. An entry's key is a path of names, such as ("height", "steps"). Keys
and entries are a stored format.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .. import stopping
from ..comm import Comm
from . import saved
from .checkpoint_writer import CheckpointWriter
from .parts_folder import CHECKPOINT
from .saved import Key, Saved

_LARGE_ENTRY = 1 << 16  # bytes


def percent(done: float) -> str:
    """How far a run that is not finished has come."""
    return f"{min(int(100 * done), 99)}%"


def _encoded(value: Any, is_finished: bool) -> saved.Encoded:
    """A finished trait's tables are held until the end in any case, and seldom written twice, so no copy is kept."""
    encoded = saved.encode(value)
    if is_finished and len(encoded) > _LARGE_ENTRY:
        return saved.Deferred(partial(saved.encode, value), len(encoded))
    return encoded


class Ledger:
    """Making one is collective. Only the root has a `writer`, and `sources`: its own earlier files, or the parts."""

    def __init__(self, comm: Comm, writer: CheckpointWriter | None = None, sources: Sequence[Saved] = ()) -> None:
        self.comm = comm
        self.writer = writer
        self.done = 0.0  # the share of the job's work
        self.doing = ""  # the first name in the key of the last entry
        self.choices: dict[str, Any] = {}  # see `choices.chosen_once`
        self._entries: dict[Key, Any] = {}  # a value is encoded to bytes when it is first saved
        self._keys_within: dict[Key, set[Key]] = {}
        self._unfinished: set[Key] = set()  # the keys whose entries will be replaced
        self._parts_with: dict[Key, list[Saved]] = {}  # in a merge, whose entries are read only when they are asked for
        for source in sources:
            if writer:
                for key in source.places:
                    self._put(key, writer.taken_up(source, key))
                self.done = source.header["done"]
                self.doing = source.header["doing"]
            else:
                for key in source.places:
                    self._parts_with.setdefault(key, []).append(source)
        self.known = comm.broadcast({*self._entries, *self._parts_with})  # the keys that earlier jobs left
        self.has_saved_work = bool(self._entries)
        self._saved_at = self._asked_at = time.monotonic()
        self._is_saved = True
        self._is_due = False

    def values(self, key: Key) -> Iterator[Any]:
        """On the root, the entry from each source that has it."""
        if key in self._entries:
            yield saved.decode(bytes(self._entries[key]))
        for part in self._parts_with.get(key, ()):
            yield saved.decode(part.raw(key))

    def keep(self, key: Key, value: Any, done: float, is_last: bool) -> None:
        """An entry replaces those whose keys begin with its own. The ledger is then saved, if that is due."""
        if self.writer is None:
            return
        self._is_saved = False
        self._unfinished.add(key)
        self._put(key, value)
        if is_last:
            self._unfinished.discard(key)
        # A signal may come at any line here, so the entries within this one go only once it is in.
        for inner_key in self._keys_within.pop(key, ()):
            self._entries.pop(inner_key, None)
        self.done = max(self.done, done)
        self.doing = key[0]
        if self.is_due():
            self.save()

    def is_due(self) -> bool:
        """Whether the next chance to save would be too late, if it is as far off as the last one was."""
        now = time.monotonic()
        next_chance = now + (now - self._asked_at)
        self._asked_at = now
        if self.writer and next_chance >= self._saved_at + self.writer.interval:
            self._is_due = True
        return self._is_due

    def save(self, kind: str = CHECKPOINT, **facts: Any) -> None:
        """`facts` go in the file's header."""
        if self.writer is None:
            return
        finished = {key for key in self._entries if len(key) == 1} - self._unfinished  # a trait's key is just its name
        for key, value in self._entries.items():
            if not isinstance(value, saved.Encoded):
                self._entries[key] = _encoded(value, key in finished)
        progress = {"done": self.done, "doing": self.doing, "choices": self.choices}
        self.writer.save(kind, progress | facts, self._entries, finished)
        self.has_saved_work = bool(self._entries)
        self._saved_at = self._asked_at = time.monotonic()
        self._is_saved = True
        self._is_due = False

    def save_changes(self) -> None:
        if not self._is_saved:
            self.save()

    def _put(self, key: Key, value: Any) -> None:
        self._entries[key] = value
        for length in range(1, len(key)):
            self._keys_within.setdefault(key[:length], set()).add(key)


@dataclass(frozen=True)
class Checkpoint:
    """The place in the ledger of one piece of work. That piece is `width` of the job, from `start` on."""

    ledger: Ledger
    key: Key = ()
    start: float = 0.0
    width: float = 1.0

    def sub(self, name: str, place: int = 0, of: int = 1) -> "Checkpoint":
        """The checkpoint of a smaller piece: the one at `place` among so many equal ones."""
        return Checkpoint(self.ledger, (*self.key, name), self.start + self.width * place / of, self.width / of)

    def stretch(self, start: float, width: float) -> "Checkpoint":
        """The same place in the ledger, for another stretch of work, measured in widths of this one."""
        return Checkpoint(self.ledger, self.key, self.start + self.width * start, self.width * width)

    @property
    def is_known(self) -> bool:
        """Whether an earlier job left an entry."""
        return self.key in self.ledger.known

    def recall(self) -> Any:
        """Collective. The entry that an earlier job left, or None."""
        if not self.is_known:
            return None
        return self.ledger.comm.on_root(lambda: next(self.ledger.values(self.key)))

    def pieces(self) -> Iterator[Any]:
        """On the root, that entry or, in a merge, the entry of every part that has one."""
        return self.ledger.values(self.key)

    def neighbours(self) -> Iterator[Any]:
        """On the root of a part, the entry as some other parts that have finished have it."""
        return self.ledger.writer.neighbours(self.key) if self.ledger.writer else iter(())

    def pause(self, keep: Callable[[], object]) -> None:
        """Collective. Long work calls this often. It calls `keep` if an entry is due, and stops if a signal came."""
        comm = self.ledger.comm
        is_stopped = comm.max(stopping.is_asked())
        if is_stopped or comm.max(self.ledger.is_due()):
            keep()
        if is_stopped:
            raise stopping.Stopped

    def keep(self, value: Any, done: float = 1.0) -> None:
        """Enter the root's value, which must not be changed afterwards. `done` is the share of this piece's work."""
        self.ledger.keep(self.key, value, self.start + self.width * done, done == 1)
