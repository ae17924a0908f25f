"""An analysis as a job that can be stopped, continued, split into parts, and merged."""

import itertools
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import stopping
from ..analysis.design import Design, Designs
from ..analysis.markers import Chosen
from ..analysis.plots import Plots
from ..comm import Comm
from ..engine.machine import Machine
from ..errors import InputError, PlmError, count
from ..options import SplitOptions
from ..store import Store, is_store
from ..work.home import Home
from ..work.identity import Identity
from ..work.ledger import Ledger, Page, percent
from ..work.plots import PLOTS, write_plots
from ..work.saved import Saved
from ..work.shelf import DONE, Shelf, job_name
from ..work.split import Duty, Part
from .job import Job


class Finished(NamedTuple):
    """One trait's share of the result. The tables are the root's."""

    tables: dict[str, pd.DataFrame]
    record: dict[str, Any] | None  # None if there was nothing to test
    passes: int = 0
    left_out_keys: np.ndarray | None = None  # of markers, packed; None in saved work that has only their counts


Team = list[tuple[Design, Duty, Page]]


class ResumableJob(Job):
    """Its public methods are collective, but for the last."""

    options: SplitOptions

    def __init__(self, command: str, options: SplitOptions, comm: Comm, started: float, is_merge: bool) -> None:
        self.part, self.is_merge = Part.parse(options.part), is_merge
        super().__init__(command, options, comm, started, job_name(self.part))
        if self.part and options.out is None:
            raise InputError("--part needs --out, the folder that all the parts share.")
        genotypes = getattr(options, "genotypes", None)
        if self.part and genotypes is not None and (hasattr(genotypes, "shape") or not is_store(genotypes)):
            raise InputError("--part needs a store, or each part would convert the genotypes. Run `plm convert` first.")
        self._shelf = Shelf(options.out) if options.out and comm.is_root else None
        self._ledger = Ledger(comm)
        self._parts: list[Saved] = []
        self._older: list[Saved] = []  # the saved work of release 0.1.0 that this job takes up
        self.is_done = False  # whether this part was finished before

    def machine(self) -> Machine:
        """A merge never scans, so it takes no GPU."""
        options, mode = self.options, "cpu" if self.is_merge else self.options.mode
        return Machine(self.comm, mode, options.threads, options.host_memory, options.device_memory)

    def check_folder(self, checksums: Callable[[], Mapping[str, str]]) -> None:
        """Refuse the folder of another unfinished run, ahead of `keeping`."""
        if self._shelf and self._shelf.files():
            self._shelf.in_the_way(Identity(self.command, self.options, checksums()), self.part)
        self.comm.barrier()

    @contextmanager
    def keeping(self, checksums: Mapping[str, str]) -> Iterator[None]:
        """Take up what earlier jobs did, and save what this one does, however it ends."""
        identity, home, sources = Identity(self.command, self.options, checksums), None, []
        if self._shelf and self.is_merge:
            self._parts = sources = _parts_of(self._shelf, identity)
            self.log.say(f"Merging {count(len(sources), 'part')}.")
        elif self._shelf and self.lock:
            home = Home(self._shelf, self.part, identity, self.lock, self._seconds_so_far, self.log)
            self.is_done = home.is_done()
            sources = [] if self.is_done else home.earlier()
        self._older = [source for source in sources if source.header["version"] == "0.1.0" and source.places]
        for source in sources if self.is_merge else sources[-1:]:
            for phase, seconds in source.header["seconds"].items():
                self.earlier[phase] += seconds
        self.is_done = self.comm.broadcast(self.is_done)
        self._ledger = ledger = Ledger(self.comm, home, sources)
        try:
            if ledger.known and home:
                self.log.say(f"Continuing from the checkpoint of {sources[-1].header['saved']}, {_how_far(ledger)}.")
            elif not self.is_done:
                ledger.save()  # so that other jobs see whose folder it is
            yield
        except BaseException as error:
            if home and self.lock and self.lock.is_held:
                self._leave(home, error)
            raise

    def warn_of_idle_parts(self, n_units: int, why: str) -> None:
        if self.part and self.part.of > n_units:
            self.log.warn(f"{why}, so only {n_units:,} of the {self.part.of:,} parts can have anything to do.")

    def each_trait(
        self, designs: Designs, duties: Sequence[Duty], work: Callable[[Design, Duty, Page], Finished | None]
    ) -> dict[str, Finished]:
        """`work` gives None for a trait of which other parts have a share."""
        return self.each_team(designs, duties, 1, lambda team: [work(*team[0])])

    def each_team(
        self, designs: Designs, duties: Sequence[Duty], size: int, work: Callable[[Team], Iterable[Finished | None]]
    ) -> dict[str, Finished]:
        """The same for up to `size` traits at once. `work` reports on each just before it gives it."""
        self._check_older_work()
        mine = [own for own in zip(designs.traits, duties, strict=True) if own[1].units and not self.is_done]
        finished, place = {}, 0
        for is_kept, run in itertools.groupby(mine, lambda own: (own[0],) in self._ledger.known):
            while traits := list(itertools.islice(run, 1 if is_kept else size)):
                stretch, place = (place / len(mine), len(traits) / len(mine)), place + len(traits)
                pages = {trait: Page(self._ledger, (trait,), *stretch) for trait, _ in traits}
                if kept := pages[trait := traits[0][0]].recall():
                    self.log.repeat(kept["lines"], kept["warnings"])
                    finished[trait] = Finished(
                        kept["tables"], kept["record"], kept["passes"], kept.get("left_out_keys")
                    )
                    continue
                team = [(designs[trait], duty, pages[trait]) for trait, duty in traits]
                for (trait, page), own in zip(pages.items(), work(team), strict=True):
                    if own:
                        lines, warnings = self.log.report()
                        page.keep(own._asdict() | {"lines": lines, "warnings": warnings})
                        finished[trait] = own
        return finished

    def page(self) -> Page:
        """For a run that has no traits."""
        self._check_older_work()
        return Page(self._ledger).sub(self.command)

    def name_left_out(
        self,
        store: Store,
        samples: Mapping[str, np.ndarray],
        not_genotyped: Sequence[str],
        chosen: Chosen,
        done: Mapping[str, Finished],
    ) -> None:
        """`samples` has each trait's keys."""
        known = {trait: own.left_out_keys for trait, own in done.items() if own.left_out_keys is not None}
        unlisted = [trait for trait, own in done.items() if own.record and trait not in known]
        self.write_left_out(store, samples, not_genotyped, chosen.left_out_keys, known, unlisted)

    def keep_plots(self, plots: Plots, done: Mapping[str, Finished]) -> None:
        if self.options.out:
            path = self.stage(PLOTS)
            if self.comm.is_root:
                write_plots(path, plots.genome(), {trait: own.tables for trait, own in done.items()})

    def finish_part(self, ranks: list[dict[str, Any]]) -> dict[str, Any]:
        """In place of `finish`."""
        stopping.go_to_end()
        seconds, usage, ranks = self.usage(ranks)
        facts = {"part": str(self.part), "ranks": ranks, "seconds": self.with_earlier(seconds)}

        def write() -> int:
            assert self._shelf and self._ledger.home
            if not self.is_done:
                self._ledger.save(DONE, **facts, done=1.0)
            self._ledger.home.clear()
            return sum(file.kind == DONE for file in self._shelf.files())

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
        return super().finish(tables, facts, resolved)

    def _check_older_work(self) -> None:
        """Release 0.1.0 left out samples whose IDs were rewritten, so its work is then of other samples."""
        if self._older and self.log.has_joined_rewritten_ids:
            raise InputError(
                f"{self._older[0].path} came from plm-cluster 0.1.0, which left out the "
                "samples whose IDs were rewritten. Finish the run with 0.1.0, or repeat it with another --out."
            )

    def _seconds_so_far(self) -> dict[str, float]:
        return self.with_earlier(self.clock.seconds())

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
                home.clear()


def _parts_of(shelf: Shelf, identity: Identity) -> list[Saved]:
    n_parts = shelf.n_parts() or 1
    if foreign := shelf.foreign(identity, n_parts, shelf.files()):
        raise InputError(
            f"{next(iter(foreign)).path} cannot be merged: {next(iter(foreign.values()))}. "
            "Give the inputs that the parts had, or run them again."
        )
    return shelf.all_parts(n_parts)


def _how_far(ledger: Ledger) -> str:
    return f"with {percent(ledger.done)} done"
