"""Files that a command writes under a name that the user chose: a store, exported genotypes, a sequence index."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..files import partial_name, writing
from ..lock import FileLock
from .ownership import is_there


@dataclass(frozen=True)
class Destination:
    """One file, or a set that belongs together. The first path is the one that the user gave, with `option`."""

    paths: Sequence[Path]
    kind: str  # what they hold, as in "a whole store"
    is_ours: Callable[[Path], bool]  # whether the file at one of the paths shows that plm wrote it
    option: str = "--out"

    def check(self, inputs: Collection[Path], overwrite: bool) -> None:
        """Refuse if anything would be lost unasked."""
        resolved_inputs = {path.resolve() for path in inputs}
        remedy = f"Choose another {self.option}"
        with writing(self.paths[0], self.option):
            for path in filter(is_there, self.paths):
                if path.resolve() in resolved_inputs:
                    raise InputError(f"{path} is one of the inputs. {remedy}.")
                if not self.is_ours(path):
                    raise InputError(
                        f"{path} exists and is not {self.kind} from plm, so it is never replaced. "
                        f"{remedy}, or move it away."
                    )
                if not overwrite:
                    raise InputError(f"{path} exists. {remedy}, or add --overwrite.")

    @contextmanager
    def staged(self, inputs: Collection[Path], overwrite: bool) -> Iterator[list[Path]]:
        """Give a temporary name for each path. They get the real names if the block succeeds.

        Of two jobs that write one destination at the same time, at most one succeeds.
        """
        first = self.paths[0]
        before = self._state()
        self.check(inputs, overwrite)
        lock = FileLock(first, self.option)
        partials = [partial_name(path) for path in self.paths]
        try:
            with writing(first, self.option):
                first.parent.mkdir(parents=True, exist_ok=True)
                lock.take()
            self._check_unchanged(before)
            yield partials
            with writing(first, self.option):
                lock.check()
                self._check_unchanged(before)
                if len(self.paths) > 1:
                    first.unlink(missing_ok=True)  # so that a kill cannot leave a set of old and new files
                for partial, path in reversed(list(zip(partials, self.paths, strict=True))):
                    partial.replace(path)
        finally:
            for partial in filter(is_there, partials):
                partial.unlink()
            lock.release()

    def _state(self) -> list[tuple[int, int, int] | None]:
        """What tells the files that are there now from any that take their place."""
        stats = [path.lstat() if is_there(path) else None for path in self.paths]
        return [stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]

    def _check_unchanged(self, before: list[tuple[int, int, int] | None]) -> None:
        if self._state() != before:
            raise InputError(
                f"Another job wrote {self.paths[0]} while this one was running, and its file was left as it is. "
                f"Choose another {self.option}."
            )
