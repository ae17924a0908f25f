"""Share the queries among parts, ranks and threads in batches, and give what they find to the root in file order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..comm import Comm
from ..files import reading
from ..run.split import Part
from .listing import ListingStyle, match_table, match_texts
from .matches import Matcher, Queries
from .repeats import Repeats
from .seeds import CpuSeeds
from .sequences import BLOCK_BYTES, SequenceBlock, blocks, joined, parsed, unpacked_size

NAMED_CAPS = 1000
_AHEAD_BYTES = 1 << 25  # A batch makes so much output before its turn, and the rest as that is delivered.


@dataclass
class MatchCounts:
    """What a search has found. A part's checkpoint keeps these fields under their names."""

    queries: int = 0
    matches: int = 0
    n_capped: int = 0
    capped: list[str] = field(default_factory=list)  # the names of the first few capped queries

    def add(self, other: "MatchCounts") -> None:
        self.queries += other.queries
        self.matches += other.matches
        self.n_capped += other.n_capped
        self.capped += other.capped[: NAMED_CAPS - len(self.capped)]


class MatchSearch(NamedTuple):
    """What to look for, as `Matcher` takes it, and how to write the matches."""

    seeds: CpuSeeds
    kind: str
    strands: str
    cap: int | None
    repeats: Repeats | None
    layout: ListingStyle
    is_table: bool

    def outputs(self, block: SequenceBlock) -> Iterator[Any]:
        """Yield a batch's matches as bytes or as tables, and last of all its `MatchCounts`."""
        reference = self.seeds.index.reference
        queries = Queries.of(parsed(block, is_query=True), self.strands)
        matcher = Matcher(self.seeds, queries, self.kind, self.cap, self.repeats)
        n_matches = 0
        start = 0
        for stop, matches in matcher.pieces():
            if self.is_table:
                yield match_table(queries, matches, reference, self.layout)
            else:
                yield from match_texts(queries, start, stop, matches, reference, self.layout)
            n_matches += len(matches)
            start = stop
        capped_names = [queries.records.name(record) for record in matcher.capped[:NAMED_CAPS]]
        yield MatchCounts(len(queries.records.names), n_matches, len(matcher.capped), capped_names)


def batches(paths: Sequence[Path], part: Part | None, n_workers: int, max_bytes: int) -> Iterator[SequenceBlock]:
    """The queries in batches, each of consecutive blocks of one file.

    A part has the blocks that begin in its share of the files' bytes. Its blocks are cut by the files and the number of
    parts alone, so that all the parts agree on them.
    """
    with reading(paths[0]):
        file_sizes = [unpacked_size(path) if part else path.stat().st_size for path in paths]
    n_shares = part.of if part else n_workers
    block_bytes = int(np.clip(sum(file_sizes) // 16 // n_shares, 256, BLOCK_BYTES))
    blocks_per_batch = max(max_bytes // BLOCK_BYTES, 1)
    file_start = 0
    for path, file_size in zip(paths, file_sizes, strict=True):
        unread = blocks(path, block_bytes)
        if part:
            share = part.share(sum(file_sizes))
            unread = _beginning_within(unread, share.start - file_start, share.stop - file_start)
        while batch := list(itertools.islice(unread, blocks_per_batch)):
            yield joined(batch)
        file_start += file_size


def _beginning_within(file_blocks: Iterator[SequenceBlock], start: int, stop: int) -> Iterator[SequenceBlock]:
    for block in file_blocks:
        if block.offset >= stop:
            return
        if block.offset >= start:
            yield block


def in_order(
    work: Callable[[SequenceBlock], Iterator[Any]], all_batches: Iterator[SequenceBlock], threads: int, comm: Comm
) -> Iterator[tuple[int, Any]]:
    """Deal the batches to the ranks in turn, and yield each output of `work`, in order, with the rank that made it.

    This is collective. Only the root gets the outputs, and the other ranks get None in place of each.
    """
    total_threads = sum(comm.allgather(threads))
    # Each batch under way has its rank here, and on that rank also its future outputs.
    waiting: deque[tuple[int, Future[Iterator[Any]] | None]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, batch in enumerate(all_batches):
            owner = number % comm.size
            future = pool.submit(_work_ahead, work, batch) if owner == comm.rank else None
            waiting.append((owner, future))
            if len(waiting) > total_threads:
                yield from _deliver(*waiting.popleft(), comm)
        while waiting:
            yield from _deliver(*waiting.popleft(), comm)


def _work_ahead(work: Callable[[SequenceBlock], Iterator[Any]], batch: SequenceBlock) -> Iterator[Any]:
    """Make a batch's first outputs now, and return an iterator over all of its outputs."""
    outputs = work(batch)
    ready = []
    n_bytes = 0
    for output in outputs:
        ready.append(output)
        if isinstance(output, bytes):
            n_bytes += len(output)
        if n_bytes >= _AHEAD_BYTES:
            break
    return itertools.chain(ready, outputs)


def _deliver(owner: int, future: Future[Iterator[Any]] | None, comm: Comm) -> Iterator[tuple[int, Any]]:
    """Send one batch's outputs from its rank to the root, one at a time. This is collective."""
    outputs = future.result() if future else iter(())
    while True:
        output = next(outputs, None)
        has_more = comm.max(output is not None)
        if not has_more:
            return
        gathered = comm.gather(output)
        yield owner, gathered[owner] if comm.is_root else None
