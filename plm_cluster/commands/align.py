"""`align`: index the reference, and write its matches with the queries or the places of markers."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..alignment.flanks import read_flanks
from ..alignment.gpu import GpuSeeds, page_samples
from ..alignment.index import MOST_SAMPLES, is_index, open_reference
from ..alignment.listing import Layout
from ..alignment.placing import MAP, UNPLACED, place, tables
from ..alignment.repeats import Repeats
from ..alignment.seeds import CpuSeeds
from ..alignment.sequences import blocks, is_empty, looks_like_protein
from ..alignment.stream import Counts, Search, batches, in_order
from ..engine.machine import Machine
from ..engine.reader import spans
from ..errors import InputError, OutputClosed, count, quoted, some
from ..files import checksum, reading, synced
from ..hardware import peak_memory
from ..methods.left_out import reasons_text
from ..options import AlignOptions
from ..options.base import flag, paths_in
from ..run.command import Command, Results
from ..run.destination import Destination
from ..run.identity import Inputs
from ..run.job import Job
from ..run.parts_folder import OUTPUT, PartsFolder
from ..run.split import Part
from ..study.checksums import plain_inputs
from ..tsv import table_text

MATCHES = "matches.txt"
_KINDS = "mumreference", "mum", "maxmatch"
_OF_MATCHES = *_KINDS, "reverse", "forward_positions", "reference_names", "query_lengths", "substrings", "max_matches"
_MARKERS = 20_000  # that a thread places at once


class AlignCommand(Command[tuple[dict[str, pd.DataFrame], dict[str, Any]]]):
    """Each part takes a stretch of the queries."""

    name = "align"
    files = MATCHES, MAP, UNPLACED

    @classmethod
    def check(cls, options: AlignOptions) -> None:
        check_options(options)

    @classmethod
    def open_inputs(cls, job: Job) -> Inputs:
        return job.comm.on_root(lambda: plain_inputs(job.options, job.out is not None))

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job = job
        self._study = _Study(job, job.options, job.machine, job.resources)

    def compute(self) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        options = self._job.options
        if options.queries is None:
            self._study.seeds()
            return {}, {}
        return self._study.markers() if options.markers else self._study.matches()

    def ranks(self) -> list[dict[str, Any]]:
        return self._study.ranks()

    def finish(self, found: tuple[dict[str, pd.DataFrame], dict[str, Any]]) -> Results:
        tables, facts = found
        written = {name: table for name, table in tables.items() if name != MATCHES}
        return Results(written, facts, {"threads": self._job.threads}, tables)


COMMAND = AlignCommand


def check_options(options: AlignOptions) -> None:
    for names in _KINDS, ("both", "reverse"):
        if len(given := [flag(name) for name in names if getattr(options, name)]) > 1:
            raise InputError(f"{given[0]} and {given[1]} exclude each other. Choose one.")
    if options.forward_positions and not (options.both or options.reverse or options.markers):
        raise InputError("-c is for reverse matches, so it needs -b or -r.")
    if options.save_index and options.part:
        raise InputError("Parts cannot save an index. Make it first, with no QUERIES, and give it as REFERENCE.")
    if options.queries is None and options.save_index is None:
        raise InputError("QUERIES is missing. Give sequences to match, or --save-index alone to make an index.")
    if options.markers and (given := [flag(name) for name in _OF_MATCHES if getattr(options, name)]):
        raise InputError(
            f"--markers looks at all the matches of both strands and writes a map, so it cannot take {given[0]}."
        )
    if (
        options.queries is not None
        and len(paths_in(options.queries)) != 1
        and options.markers == bool(paths_in(options.queries))
    ):
        raise InputError("--markers takes one file or table of flanking sequences, and matching takes files.")
    if (path := options.save_index) and not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is no folder that can be written to. Choose another --save-index.")
    if path:
        _index_destination(path).check(options.input_paths(), options.overwrite)


def _index_destination(path: Path) -> Destination:
    return Destination([path], "an index", is_index, "--save-index")


class _Study:
    """Its methods are collective. `matches` and `markers` give the tables and the facts for the record."""

    def __init__(self, job: Job, options: AlignOptions, machine: Machine, stack: ExitStack) -> None:
        self._job, self._options, self._machine, self._stack = job, options, machine, stack
        self._seeds: CpuSeeds | None = None
        self._n_queries = [0] * job.comm.size

    def seeds(self) -> CpuSeeds:
        job, options, machine, log = self._job, self._options, self._machine, self._job.log
        index, room = open_reference(options.reference, machine.host_room, machine.threads, log), machine.device_room
        log.say(f"Reference: {count(index.n_bases, 'base')} in {count(len(index.reference.names), 'sequence')}.")
        name, times = Counter(map(index.reference.name, range(len(index.reference.names)))).most_common(1)[0]
        if times > 1:
            text = (
                f"{options.reference} has {times:,} sequences named {quoted(name)}, as a name ends at the first space."
            )
            if options.markers:
                raise InputError(f"{text} Give each its own.")
            log.warn(text)
        if index.k and not index.serves(options.min_length):
            log.say(f"{options.reference} was saved for -l {index.k + index.step - 1}, so its table is made anew.")
        with job.computing():
            most = partial(page_samples, room, index) if room is not None else lambda _: MOST_SAMPLES
            index.build(options.min_length, most, machine.host_room, machine.backend.spread)
        if (path := options.save_index) and job.comm.is_root:
            with _index_destination(path).staged(options.input_paths(), options.overwrite) as (partial_path,):
                index.save(partial_path)
            log.say(f"The index is in {path}.")
        job.clock.enter("start")
        if room is None or machine.share.device is None:
            self._seeds, where = (
                CpuSeeds(index, options.min_length),
                f"{count(machine.threads, 'thread')}: {machine.why_cpu}",
            )
        else:
            self._seeds = seeds = GpuSeeds(index, options.min_length, machine.share.device, room)
            n_paged = len(index.pages) - seeds.n_resident
            where = f"{seeds.device}" + f", with {n_paged:,} of {len(index.pages):,} pages passing through it" * bool(
                n_paged
            )
        log.say(f"Rank 0 matches on {where}.")
        return self._stack.enter_context(closing(self._seeds))

    def ranks(self) -> list[dict[str, Any]]:
        seeds, machine, comm = self._seeds, self._machine, self._job.comm
        n_queries, on_gpu = comm.broadcast(self._n_queries)[comm.rank], isinstance(seeds, GpuSeeds)
        entry: dict[str, Any] = {
            "host": machine.share.host,
            "mode": "gpu" if on_gpu else "cpu",
            "device": seeds and seeds.device,
        }
        entry |= {"queries": n_queries, "pages": seeds and len(seeds.index.pages), "threads": machine.threads}
        return comm.allgather(
            entry
            | {
                "host_bytes": peak_memory(),
                "device_bytes": seeds.peak_memory() if isinstance(seeds, GpuSeeds) else None,
            }
        )

    def matches(self) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        job, options, counts, found = self._job, self._options, Counts(), {}
        outputs = self._of_parts(counts) if job.is_merge else self._found(counts)
        if options.out is None and not self._job.is_for_shell:
            frames = list(outputs)
            found[MATCHES] = job.comm.on_root(lambda: pd.concat(frames, ignore_index=True))
        elif options.out is None:
            _to_stdout(outputs)
        elif job.part and job.comm.is_root:
            written = PartsFolder(options.out).write_output(job.part, outputs)
            job.checkpoint().sub("align").keep(vars(counts) | {"part": str(job.part), "checksum": written})
        else:
            path = None if job.part else job.stage(MATCHES)
            _to_file(outputs, path if job.comm.is_root else None)
        counts = job.comm.broadcast(counts)
        job.log.say(f"Matches: {counts.matches:,}. Queries: {counts.queries:,}.")
        if counts.n_capped:
            job.log.warn(
                f"--max-matches {options.max_matches} cut short the matches of {counts.n_capped:,} of the queries, "
                f"such as {some(counts.capped[:5])}."
            )
        return found, {
            "n_queries": counts.queries,
            "n_matches": counts.matches,
            "n_capped": counts.n_capped,
            "capped": counts.capped,
        }

    def _found(self, counts: Counts) -> Iterator[Any]:
        """The root's outputs. It adds to `counts`."""
        job, options, comm, paths = self._job, self._options, self._job.comm, paths_in(self._options.queries)
        if (empty := [*filter(is_empty, paths)]) and len(empty) < len(paths):
            job.log.warn(f"These files have no sequences: {some(path.name for path in empty)}.")
            paths = [path for path in paths if path not in empty]
        for path in paths:  # before the long work
            if looks_like_protein(next(blocks(path, 10_000))):
                job.log.warn(f"{path} looks like protein, and only A, C, G and T can match.")
        seeds = self.seeds()
        widths = np.diff(seeds.index.reference.names)
        width = int(widths.max()) if options.reference_names or len(widths) > 1 else -1
        layout = Layout(width, options.forward_positions, options.query_lengths, options.substrings)
        kind = next((name for name in _KINDS if getattr(options, name)), _KINDS[0])
        strands = "+-" if options.both else "-" if options.reverse else "+"
        repeats = (
            None if options.maxmatch else Repeats(seeds.index, options.min_length, self._machine.host_room, job.log)
        )
        search = Search(
            seeds,
            kind,
            strands,
            options.max_matches,
            repeats,
            layout,
            options.out is None and not self._job.is_for_shell,
        )
        # Batches are larger where pages pass through a GPU for each, and then fewer are under way.
        n_bytes = round(comm.max(seeds.window)) // 2
        threads = max(1, min(self._machine.threads, 2 * self._machine.threads * CpuSeeds.window // n_bytes))
        with job.computing(), job.log.progress("Matching", None, "queries") as done:
            for rank, output in in_order(search.outputs, batches(paths, job.part, comm.size, n_bytes), threads, comm):
                if isinstance(output, Counts):
                    counts.add(output)
                    self._n_queries[rank] += output.queries
                    done(output.queries)
                elif output is not None:
                    yield output

    def _of_parts(self, counts: Counts) -> Iterator[bytes]:
        assert self._options.out
        parts_folder = PartsFolder(self._options.out)
        for entry in self._job.checkpoint().sub("align").pieces():
            path = parts_folder.path_of(part := Part.parse(entry.pop("part")), OUTPUT)
            if not path.exists() or checksum(path) != entry.pop("checksum"):
                raise InputError(
                    f"{path} is missing or damaged. Delete it and {path.with_suffix('.part')}, "
                    f"and run part {part} again."
                )
            counts.add(Counts(**entry))
            with reading(path), path.open("rb") as file:
                yield from iter(partial(file.read, 1 << 24), b"")

    def markers(self) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
        job, comm = self._job, self._job.comm
        parts = list(job.checkpoint().sub("align").pieces()) if job.is_merge else self._placed()
        found = comm.on_root(lambda: pd.concat(parts, ignore_index=True))
        if job.part:
            job.checkpoint().sub("align").keep(found)
        left_out, result = (
            {reason: int(n) for reason, n in found["reason"].value_counts().sort_index().items()},
            tables(found),
        )
        job.log.say(
            f"Placed: {len(found) - sum(left_out.values()):,} of {count(len(found), 'marker')}. "
            f"Not placed: {reasons_text(left_out)}."
        )
        if self._options.out is None and self._job.is_for_shell and comm.is_root:
            _to_stdout(iter([table_text(result[MAP]).encode()]))
        return result, {"n_markers": len(found), "markers_left_out": left_out}

    def _placed(self) -> list[pd.DataFrame]:
        job, comm = self._job, self._job.comm
        flanks, seeds = read_flanks(self._options.queries, job.log), self.seeds()
        flanks = flanks[(job.part or Part(1, 1)).share(len(flanks))]
        mine, parts = comm.share(len(flanks)), [place(seeds, [])]
        self._n_queries = comm.allgather(len(mine))
        with (
            job.computing(),
            ThreadPoolExecutor(self._machine.threads) as pool,
            job.log.progress("Placing", len(mine), "markers") as done,
        ):
            for own in pool.map(
                lambda span: place(seeds, flanks[slice(*span)]), spans(mine.start, mine.stop, _MARKERS)
            ):
                parts.append(own)
                done(len(own))
        return [own for rank in comm.gather(parts) for own in rank]


def _to_stdout(texts: Iterator[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(texts)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputClosed from None


def _to_file(texts: Iterator[bytes], path: Path | None) -> None:
    """Other ranks than the root have no path, and no texts."""
    if path is None:
        list(texts)
        return
    with synced(path) as file:
        file.writelines(texts)
