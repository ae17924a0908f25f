"""What the commands that leave a result share: the log, the clock, the folder and the record."""

import datetime
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .. import stopping
from ..analysis.left_out import gathered, say_left_out, write_left_out
from ..comm import Comm
from ..errors import count
from ..files import synced
from ..hardware import peak_memory
from ..lock import WHOLE, Lock
from ..log import Clock, Log, size_text
from ..options import Common
from ..options.base import flag
from ..options.kinds import FILES, LIST, names_text
from ..results import LEFT_OUT, LOG, run_record
from ..store import Store
from ..tsv import table_text
from ..version import __version__
from ..work.folder import ResultFolder

DRY_RUN = "This was a dry run, so nothing was computed or written."


class Job:
    def __init__(self, command: str, options: Common, comm: Comm, started: float, name: str = WHOLE) -> None:
        self.command, self.options, self.comm, self._name = command, options, comm, name
        self.log, self.clock = Log(comm.is_root, options.quiet), Clock(started)
        self.placed: list[str] = []  # files that are written before the end
        self.earlier: dict[str, float] = defaultdict(float)  # the seconds of the jobs whose work this one takes up
        self._folder: ResultFolder | None = None

    @property
    def lock(self) -> Lock | None:
        return self._folder.lock if self._folder else None

    @contextmanager
    def running(self, out: Path | None, names: Collection[str], dry: bool = False) -> Iterator[None]:
        """Collective. `names` are the files that the run may write in `out`; a dry run only checks that it could."""
        if out is not None and self.comm.is_root:
            folder = ResultFolder(out, self.command, names, self._name, self.options.input_paths())
            if dry:
                folder.check(self.options.overwrite)
            else:
                self._folder = folder
        try:
            if self._folder:
                self._folder.begin(self.options.overwrite)
            self.comm.barrier()
            self.log.say(f"plm-cluster {__version__}, {count(self.comm.size, 'rank')}: {self._command_line()}")
            # We divide the work among threads ourselves. One BLAS thread also rounds alike on any number of cores.
            with threadpool_limits(1, "blas"):
                yield
        finally:
            if self._folder:
                self._folder.close()

    def stage(self, name: str) -> Path:
        """Collective. A path for a large file, which gets its name in the folder when the run finishes."""
        self.placed.append(name)
        return self.comm.broadcast(self._folder.stage(name) if self._folder else None)

    def place_early(self, name: str) -> Path:
        """Collective. Keep a staged file for a later start, if the folder allows that, and say where it is now."""
        return self.comm.broadcast(self._folder.place_early(name) if self._folder else None)

    def write_text(self, name: str, pieces: Iterable[str]) -> None:
        """Collective. Write a large file of the folder from the root's pieces, if there is a folder."""
        if getattr(self.options, "out", None) is None:
            return
        path = self.stage(name)
        if self.comm.is_root:
            with synced(path, is_text=True) as file:
                file.writelines(pieces)

    def write_left_out(
        self,
        store: Store,
        samples: Mapping[str, np.ndarray],
        not_genotyped: Sequence[str],
        unchosen: np.ndarray,
        markers: Mapping[str, np.ndarray],
        unlisted: Sequence[str] = (),
    ) -> None:
        """Collective. The keys are as `analysis.left_out` has them."""
        if getattr(self.options, "out", None) is None:
            return
        path, none = self.stage(LEFT_OUT), gathered(self.comm, np.empty(0, np.int64))
        if self.comm.is_root:
            markers = {trait: markers.get(trait, none) for trait in samples}
            say_left_out(write_left_out(path, store, samples, not_genotyped, unchosen, markers), unlisted, self.log)

    def check_folder(self, checksums: Callable[[], Mapping[str, str]]) -> None:
        """Refuse the folder of another unfinished run, if this kind of job leaves any."""

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Collective. Time in collectives counts as communication, and the wait for the slowest reader as reading."""
        self.comm.barrier()
        self.clock.enter("compute")
        before = self.comm.seconds
        yield
        self.clock.enter("write")
        self.clock.move(self.comm.seconds - before, "compute", "communicate")

    def finish(
        self, tables: Mapping[str, pd.DataFrame], facts: Mapping[str, Any], resolved: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Collective. Write the folder, if there is one, and give the record.

        `resolved` holds the values that options took where the run chose them.
        """
        if getattr(self.options, "out", None):
            stopping.go_to_end()
        texts = {name: table_text(table) for name, table in tables.items()} if self._folder else {}
        seconds, usage, ranks = self.usage(() if "parts" in facts else facts.get("ranks", ()))
        facts = {**facts, "ranks": ranks} if ranks else facts
        earlier = f" Earlier jobs took {self.earlier['total']:.1f} s." if self.earlier else ""
        where = f" The results are in {self._folder.path}." if self._folder else ""
        last_line = f"Done in {usage}.{earlier}{where}"

        def write() -> dict[str, Any]:
            record = run_record(self.command, [*self.placed, *texts, LOG] if self._folder else []) | {
                "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                "options": self.options.record() | dict(resolved),
                **facts,
                "seconds": self.with_earlier(seconds),
                "warnings": self.log.warnings,
            }
            return self._folder.finish(texts | {LOG: self.log.text(last_line)}, record) if self._folder else record

        record = self.comm.on_root(write)
        self.log.say(last_line)
        return record

    def usage(self, ranks: Sequence[dict[str, Any]] = ()) -> tuple[dict[str, float], str, list[dict[str, Any]]]:
        """Collective. The seconds of the rank that computed longest, a phrase with those and the memory, and the
        ranks' entries with their own seconds.
        """
        usage = self.comm.allgather((self.clock.seconds(), peak_memory()))
        seconds = max((seconds for seconds, _ in usage), key=lambda seconds: seconds["compute"])
        phases = ", ".join(f"{phase} {value:.2f}" for phase, value in seconds.items() if phase != "total" and value)
        memory = size_text(max(peak for _, peak in usage))
        timed = [
            entry | {"seconds": {phase: round(value, 6) for phase, value in own.items()}}
            for entry, (own, _) in zip(ranks, usage, strict=False)
        ]
        return seconds, f"{seconds['total']:.1f} s ({phases}), with up to {memory} of memory a rank", timed

    def with_earlier(self, seconds: Mapping[str, float]) -> dict[str, float]:
        return {phase: round(value + self.earlier.get(phase, 0), 6) for phase, value in seconds.items()}

    def _command_line(self) -> str:
        """A command that repeats the run."""
        words = ["plm", self.command]
        for name, option in sorted(self.options.declared().items(), key=lambda own: not own[1].positional):
            value = getattr(self.options, name)
            if hasattr(value, "shape"):
                value = f"<{type(value).__name__}>"
            elif value == option.default:
                continue
            elif isinstance(value, tuple) and option.positional:
                words += map(str, value)
                continue
            elif isinstance(value, tuple):
                value = "<list>" if option.kind in (FILES, LIST) else names_text(value)
            words += [str(value)] if option.positional else [flag(name)] if value is True else [flag(name), str(value)]
        return shlex.join(words)
