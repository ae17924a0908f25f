"""An analysis as a job that can be stopped, continued, split into parts, and merged."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pandas as pd

from .. import stopping
from ..analysis.design import Design
from ..comm import Comm
from ..engine.machine import Machine
from ..errors import InputError, PlmError, count
from ..options import AnalysisOptions
from ..store import is_store
from ..work.identity import Identity
from ..work.ledger import Home, Ledger, Page, percent
from ..work.saved import Damaged, Saved
from ..work.shelf import DONE, Shelf, job_name
from ..work.split import Duty, Part
from .job import Job


class Finished(NamedTuple):
    """One trait's share of the result. The tables are the root's."""

    tables: dict[str, pd.DataFrame]
    record: dict[str, Any] | None  # None if there was nothing to test
    passes: int = 0


class ResumableJob(Job):
    """Its public methods are collective."""

    options: AnalysisOptions

    def __init__(self, command: str, options: AnalysisOptions, comm: Comm, started: float, is_merge: bool) -> None:
        self.part, self.is_merge = Part.parse(options.part), is_merge
        super().__init__(command, options, comm, started, job_name(self.part))
        if self.part and options.out is None:
            raise InputError("--part needs --out, the folder that all the parts share.")
        if self.part and (hasattr(options.genotypes, "shape") or not is_store(options.genotypes)):
            raise InputError("--part needs a store, or each part would convert the genotypes. Run `plm convert` first.")
        self._shelf = Shelf(options.out) if options.out and comm.is_root and not options.dry_run else None
        self._ledger = Ledger(comm)
        self._parts: list[Saved] = []
        self.is_done = False  # whether this part was finished before

    def machine(self) -> Machine:
        """A merge never scans, so it takes no GPU."""
        options, mode = self.options, "cpu" if self.is_merge else self.options.mode
        return Machine(self.comm, mode, options.threads, options.host_memory, options.device_memory)

    @contextmanager
    def keeping(self, checksums: Mapping[str, str]) -> Iterator[None]:
        """Take up what earlier jobs did, and save what this one does, however it ends."""
        identity = Identity(self.command, self.options, checksums)
        home, sources = self._open(self._shelf, identity) if self._shelf else (None, [])
        for source in sources:
            for phase, seconds in source.header["seconds"].items():
                self.earlier[phase] += seconds
        self._ledger = ledger = Ledger(self.comm, home, sources)
        try:
            if ledger.known and home:
                self.log.say(f"Continuing from the checkpoint of {sources[0].header['saved']}, {_how_far(ledger)}.")
            elif home:
                ledger.save()  # so that other jobs see whose folder it is
            self.is_done = self.comm.broadcast(self.is_done)
            yield
        except BaseException as error:
            if home and self.lock and self.lock.is_held:
                self._leave(home, error)
            raise

    def warn_of_idle_parts(self, n_units: int, why: str) -> None:
        if self.part and self.part.of > n_units:
            self.log.warn(f"{why}, so only {n_units:,} of the {self.part.of:,} parts can have anything to do.")

    def each_trait(
        self, designs: Iterable[Design], duties: Sequence[Duty], work: Callable[[Design, Duty, Page], Finished | None]
    ) -> dict[str, Finished]:
        """`work` gives None for a trait of which other parts have a share."""
        finished, place, n_mine = {}, 0, sum(bool(duty.units) for duty in duties)
        for design, duty in zip(designs, duties, strict=True):
            if not duty.units or self.is_done:
                continue
            page, place = Page(self._ledger).sub(design.trait, place, n_mine), place + 1
            if kept := page.recall():
                self.log.repeat(kept["lines"], kept["warnings"])
                finished[design.trait] = Finished(kept["tables"], kept["record"], kept["passes"])
            elif own := work(design, duty, page):
                lines, warnings = self.log.report()
                page.keep(own._asdict() | {"lines": lines, "warnings": warnings})
                finished[design.trait] = own
        return finished

    def finish_part(self, ranks: list[dict[str, Any]]) -> dict[str, Any]:
        """In place of `finish`."""
        stopping.go_to_end()
        seconds, usage = self.usage()
        facts = {"part": str(self.part), "ranks": ranks, "seconds": self.with_earlier(seconds)}

        def write() -> int:
            assert self._shelf and self.part
            if not self.is_done:
                self._ledger.save(DONE, **facts, done=1.0)
            files = self._shelf.files(partial=True)
            self._shelf.remove(file for file in files if file.part == self.part and file.kind != DONE)
            return sum(file.kind == DONE and not file.is_partial for file in files)

        n_done, merge = self.comm.on_root(write), f"`plm merge {shlex.quote(str(self.options.out))}`"
        assert self.part
        self.log.say(f"Part {self.part} was done before." if self.is_done else f"Part {self.part} is done in {usage}.")
        self.log.say(f"That makes {n_done:,} of {self.part.of:,}. Once all are done, {merge} joins them.")
        return facts

    def finish(
        self, tables: Mapping[str, pd.DataFrame], facts: Mapping[str, Any], resolved: Mapping[str, Any]
    ) -> dict[str, Any]:
        if self._parts:
            headers = list(enumerate((part.header for part in self._parts), 1))
            facts = {
                **facts,
                "ranks": [rank | {"part": number} for number, header in headers for rank in header["ranks"]],
                "parts": [{"part": number, "seconds": header["seconds"]} for number, header in headers],
            }
        record = super().finish(tables, facts, resolved)
        if self._shelf:
            with suppress(PlmError):  # the result is whole
                self._shelf.remove(self._shelf.files(partial=True), and_folder=True)
        return record

    def _open(self, shelf: Shelf, identity: Identity) -> tuple[Home | None, list[Saved]]:
        if self.is_merge:
            self._parts = _parts_of(shelf, identity)
            self.log.say(f"Merging {count(len(self._parts), 'part')}.")
            return None, self._parts
        if discarded := shelf.in_the_way(identity, self.part, self.options.overwrite):
            self.log.warn(f"--overwrite discards the unfinished work of another run in {shelf.folder}.")
        shelf.remove([*discarded, *(file for file in shelf.files(True) if file.is_partial and file.part == self.part)])
        if self.part and shelf.path(self.part, DONE).exists():
            try:
                self.is_done = bool(shelf.part(self.part))
                return None, []
            except Damaged as error:
                self.log.warn(f"{error} The part is done again.")
        latest, faults = shelf.checkpoint(self.part)
        if faults:
            self.log.warn(f"{' '.join(faults)} The run {'goes on from the one before' if latest else 'starts again'}.")
            shelf.remove(
                file for file in shelf.files() if file.part == self.part and file.path != getattr(latest, "path", None)
            )

        def header() -> dict[str, Any]:
            return identity.header() | {"seconds": self.with_earlier(self.clock.seconds())}

        assert self.lock
        home = Home(shelf, self.part, self.options.checkpoint_interval, header, self.lock.check)
        return home, [latest] if latest else []

    def _leave(self, home: Home, error: BaseException) -> None:
        """The other ranks may have gone, so this must raise nothing new."""
        ledger, how_far = self._ledger, ""
        try:
            ledger.save_changes()
            how_far = f", {_how_far(ledger)}"
        except PlmError as failure:
            if not isinstance(error, PlmError):
                error.add_note(str(failure))
        if ledger.has_saved_work:
            error.add_note(f"The same command continues from the last checkpoint{how_far}.")
        elif isinstance(error, PlmError):
            with suppress(PlmError):
                own = [file for file in home.shelf.files() if file.part == self.part and file.kind != DONE]
                home.shelf.remove(own, and_folder=True)


def _parts_of(shelf: Shelf, identity: Identity) -> list[Saved]:
    n_parts = shelf.n_parts() or 1
    if foreign := shelf.foreign(identity, n_parts, shelf.files()):
        raise InputError(f"{next(iter(foreign)).path} cannot be merged: {next(iter(foreign.values()))}.")
    return shelf.all_parts(n_parts)


def _how_far(ledger: Ledger) -> str:
    return f"with {percent(ledger.done)} done"
