"""`align` with queries: list their matches. These are written as they are found, since memory may not hold them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from ..alignment.listing import ListingStyle
from ..alignment.repeats import Repeats
from ..alignment.seeds import CpuSeeds
from ..alignment.sequences import blocks, is_empty, looks_like_protein
from ..alignment.stream import MatchCounts, MatchSearch, batches, in_order
from ..errors import InputError, some
from ..files import checksum, reading, synced
from ..options.base import paths_in
from ..run.command import Results
from ..run.parts_folder import OUTPUT
from ..run.split import Part
from .align_task import AlignTask, write_to_stdout

MATCHES = "matches.txt"
KINDS = ("mumreference", "mum", "maxmatch")  # The first is the default.
_COPIED_BYTES = 1 << 24  # of a part's output at once


class _MatchesEntry(TypedDict):
    """A finished part: its `MatchCounts`, and what tells the file that holds its matches. Parts store these fields."""

    queries: int
    matches: int
    n_capped: int
    capped: list[str]
    part: str
    checksum: str


class Matched(NamedTuple):
    counts: MatchCounts
    table: pd.DataFrame | None = None  # of the matches, if they were not written


class QueryMatching(AlignTask[Matched]):
    """Only the root gets the outputs, but every rank must go through them, since making them is collective."""

    def compute(self) -> Matched:
        job = self.job
        counts = MatchCounts()
        outputs = self._search(counts)
        table = None
        if self._gives_table():
            tables = list(outputs)
            table = job.comm.on_root(lambda: pd.concat(tables, ignore_index=True))
        elif job.out is None:
            write_to_stdout(outputs)
        elif job.part:
            self._write_part(job.part, outputs, counts)
        else:
            self._write_matches(outputs)
        return Matched(self._reported(counts), table)

    def merge(self) -> Matched:
        counts = MatchCounts()
        self._write_matches(self._outputs_of_parts(counts))
        return Matched(self._reported(counts))

    def finish(self, found: Matched) -> Results:
        counts = found.counts
        facts = {
            "n_queries": counts.queries,
            "n_matches": counts.matches,
            "n_capped": counts.n_capped,
            "capped": counts.capped,
        }
        returned = {} if found.table is None else {MATCHES: found.table}
        return Results({}, facts, {"threads": self.job.threads}, returned)

    def _gives_table(self) -> bool:
        """Whether the matches go to a Python caller as a table, and not to a file or standard output as text."""
        return self.job.out is None and not self.job.is_for_shell

    def _search(self, counts: MatchCounts) -> Iterator[Any]:
        """Yield the matches, as tables or as bytes, and add to `counts` on the way."""
        job = self.job
        comm = job.comm
        paths = self._checked_paths()
        seeds = self.open_seeds()
        search = self._search_of(seeds)
        # Batches are larger where pages pass through a GPU for each, and then fewer are under way.
        batch_bytes = round(comm.max(seeds.window)) // 2
        bytes_under_way = 2 * job.machine.threads * CpuSeeds.window
        threads = max(1, min(job.machine.threads, bytes_under_way // batch_bytes))
        with job.computing(), job.log.progress("Matching", None, "queries") as done:
            all_batches = batches(paths, job.part, comm.size, batch_bytes)
            for rank, output in in_order(search.outputs, all_batches, threads, comm):
                if isinstance(output, MatchCounts):
                    counts.add(output)
                    self.queries_of_ranks[rank] += output.queries
                    done(output.queries)
                elif output is not None:
                    yield output

    def _checked_paths(self) -> list[Path]:
        """Look at the start of each file of queries, before the long work. If all are empty, that is an error."""
        paths = paths_in(self.options.queries)
        empty = [path for path in paths if is_empty(path)]
        if 0 < len(empty) < len(paths):
            self.job.log.warn(f"These files have no sequences: {some(path.name for path in empty)}.")
            paths = [path for path in paths if path not in empty]
        for path in paths:
            if looks_like_protein(next(blocks(path, 10_000))):
                self.job.log.warn(f"{path} looks like protein, and only A, C, G and T can match.")
        return paths

    def _search_of(self, seeds: CpuSeeds) -> MatchSearch:
        options = self.options
        name_widths = np.diff(seeds.index.reference.names)
        shows_names = options.reference_names or len(name_widths) > 1
        name_width = int(name_widths.max()) if shows_names else -1
        layout = ListingStyle(name_width, options.forward_positions, options.query_lengths, options.substrings)
        kind = next((name for name in KINDS if getattr(options, name)), KINDS[0])
        strands = "+"
        if options.both:
            strands = "+-"
        elif options.reverse:
            strands = "-"
        repeats = None
        if not options.maxmatch:
            repeats = Repeats(seeds.index, options.min_length, self.job.machine.host_room, self.job.log)
        return MatchSearch(seeds, kind, strands, options.max_matches, repeats, layout, self._gives_table())

    def _write_matches(self, texts: Iterator[bytes]) -> None:
        path = self.job.stage(MATCHES)
        if not self.job.comm.is_root:
            list(texts)
            return
        with synced(path) as file:
            file.writelines(texts)

    def _write_part(self, part: Part, texts: Iterator[bytes], counts: MatchCounts) -> None:
        """The `counts` are complete once the texts have been written."""
        parts_folder = self.job.parts_folder
        if not parts_folder:  # Only the root has one.
            list(texts)
            return
        written = parts_folder.write_output(part, texts)
        entry = _MatchesEntry(
            queries=counts.queries,
            matches=counts.matches,
            n_capped=counts.n_capped,
            capped=counts.capped,
            part=str(part),
            checksum=written,
        )
        self.checkpoint().keep(entry)

    def _outputs_of_parts(self, counts: MatchCounts) -> Iterator[bytes]:
        """On the root, yield the parts' matches in order, and add to `counts` on the way."""
        entry: _MatchesEntry
        for entry in self.checkpoint().pieces():
            assert self.job.parts_folder
            part = Part.parse(entry["part"])
            path = self.job.parts_folder.path_of(part, OUTPUT)
            if not path.exists() or checksum(path) != entry["checksum"]:
                raise InputError(
                    f"{path} is missing or damaged. Delete it and {path.with_suffix('.part')}, "
                    f"and run part {part} again."
                )
            counts.add(MatchCounts(entry["queries"], entry["matches"], entry["n_capped"], entry["capped"]))
            with reading(path), path.open("rb") as file:
                while text := file.read(_COPIED_BYTES):
                    yield text

    def _reported(self, counts: MatchCounts) -> MatchCounts:
        """Give the root's counts to every rank, and say them in the log, as a part does too."""
        counts = self.job.comm.broadcast(counts)
        log = self.job.log
        log.say(f"Matches: {counts.matches:,}. Queries: {counts.queries:,}.")
        if counts.n_capped:
            log.warn(
                f"--max-matches {self.options.max_matches} cut short the matches of {counts.n_capped:,} of the "
                f"queries, such as {some(counts.capped[:5])}."
            )
        return counts
