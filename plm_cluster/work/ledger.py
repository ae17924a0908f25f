"""What a run has done so far, as entries that the root keeps and saves. A checkpoint and a finished part are both that.

A method asks its page for an entry before a piece of work, and gives it one afterwards. So the same code starts a run,
continues it, and merges it from its parts.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import stopping
from ..comm import Comm
from . import saved
from .home import Home
from .saved import Key, Saved
from .shelf import CHECKPOINT


def percent(done: float) -> str:
    """Of a run that is not finished."""
    return f"{min(int(100 * done), 99)}%"


class Ledger:
    """Making one is collective. Only the root has a home, and sources: what it saved there, or else the parts."""

    def __init__(self, comm: Comm, home: Home | None = None, sources: Sequence[Saved] = ()) -> None:
        self.comm, self.home = comm, home
        self._entries: dict[Key, Any] = {}  # bytes, once they have been saved
        self._within: dict[Key, set[Key]] = {}
        self._sources: dict[Key, list[Saved]] = {}
        self.done, self.doing = 0.0, ""
        for source in sources:
            if home:  # which is going to replace the file
                for key, value in zip(source.places, source.raw(source.places), strict=True):
                    self._put(key, value)
                self.done, self.doing = source.header["done"], source.header["doing"]
            else:
                for key in source.places:
                    self._sources.setdefault(key, []).append(source)
        self.known = comm.broadcast({*self._entries, *self._sources})
        self._saved_at = self._looked_at = time.monotonic()
        self._is_saved, self._is_due = True, False
        self.has_saved_work = bool(self._entries)

    def values(self, key: Key) -> Iterator[Any]:
        """The root's, one for each source that has the entry."""
        if key in self._entries:
            yield saved.decode(self._entries[key])
        for source in self._sources.get(key, ()):
            yield saved.decode(*source.raw([key]))

    def keep(self, key: Key, value: Any, done: float) -> None:
        if self.home is None:
            return
        self._is_saved = False
        self._put(key, value)
        # A signal may come at any line here, so the entries within this one go only once it is in.
        for other in self._within.pop(key, ()):
            self._entries.pop(other, None)
        self.done, self.doing = max(self.done, done), key[0]
        if self.is_due():
            self.save()

    def _put(self, key: Key, value: Any) -> None:
        self._entries[key] = value
        for length in range(1, len(key)):
            self._within.setdefault(key[:length], set()).add(key)

    def is_due(self) -> bool:
        """Whether the next chance to save would be too late, if it is as far off as the last one was."""
        now, last = time.monotonic(), self._looked_at
        self._looked_at = now
        self._is_due |= self.home is not None and now + (now - last) >= self._saved_at + self.home.interval
        return self._is_due

    def save(self, kind: str = CHECKPOINT, **facts: Any) -> None:
        if self.home is None:
            return
        for key, value in self._entries.items():
            self._entries[key] = value if isinstance(value, bytes) else saved.encode(value)
        self.home.save(kind, {"done": self.done, "doing": self.doing} | facts, self._entries)
        self._saved_at = self._looked_at = time.monotonic()
        self._is_saved, self._is_due, self.has_saved_work = True, False, bool(self._entries)

    def save_changes(self) -> None:
        if not self._is_saved:
            self.save()


@dataclass(frozen=True)
class Page:
    """The place of one piece of work in a ledger, and its stretch of the whole for telling how far that has come."""

    ledger: Ledger
    key: Key = ()
    start: float = 0.0
    width: float = 1.0

    def sub(self, name: str, place: int = 0, of: int = 1) -> "Page":
        return Page(self.ledger, (*self.key, name), self.start + self.width * place / of, self.width / of)

    def stretch(self, start: float, width: float) -> "Page":
        """The same place, for a share of its work."""
        return Page(self.ledger, self.key, self.start + self.width * start, self.width * width)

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
        """On the root, the same; in a merge, that of every part which has one."""
        return self.ledger.values(self.key)

    def neighbours(self) -> Iterator[Any]:
        """On the root of a part, the entry of some others that have finished."""
        return self.ledger.home.neighbours(self.key) if self.ledger.home else iter(())

    def pause(self, keep: Callable[[], object]) -> None:
        """Collective. In long work, give it the chance to keep an entry if one is due, and stop if that was asked."""
        comm = self.ledger.comm
        if (is_stopped := comm.max(stopping.is_asked())) or comm.max(self.ledger.is_due()):
            keep()
        if is_stopped:
            raise stopping.Stopped

    def keep(self, value: Any, done: float = 1.0) -> None:
        """The root's value replaces this entry and those within it. It must not be changed afterwards."""
        self.ledger.keep(self.key, value, self.start + self.width * done)
