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
from ..work.split import Part
from .listing import Layout, table, texts
from .matches import Matcher, Queries
from .repeats import Repeats
from .seeds import CpuSeeds
from .sequences import BLOCK_BYTES, Block, blocks, joined, parsed, unpacked_size

NAMED_CAPS = 1000
_AHEAD_BYTES = 1 << 25  # of a batch's output that are made before its turn


@dataclass
class Counts:
    queries: int = 0
    matches: int = 0
    n_capped: int = 0
    capped: list[str] = field(default_factory=list)  # the first few

    def add(self, other: "Counts") -> None:
        self.queries, self.matches = self.queries + other.queries, self.matches + other.matches
        self.n_capped += other.n_capped
        self.capped += other.capped[: NAMED_CAPS - len(self.capped)]


class Search(NamedTuple):
    seeds: CpuSeeds
    kind: str
    strands: str
    cap: int | None
    repeats: Repeats | None
    layout: Layout
    is_table: bool

    def outputs(self, block: Block) -> Iterator[Any]:
        """Bytes or tables, and last the counts."""
        queries, reference = Queries.of(parsed(block, True), self.strands), self.seeds.index.reference
        matcher = Matcher(self.seeds, queries, self.kind, self.cap, self.repeats)
        first, counts = 0, Counts(len(queries.records.names))
        for stop, matches in matcher.pieces():
            if self.is_table:
                yield table(queries, matches, reference, self.layout)
            else:
                yield from texts(queries, first, stop, matches, reference, self.layout)
            first, counts.matches = stop, counts.matches + len(matches)
        counts.n_capped, counts.capped = len(matcher.capped), [*map(queries.records.name, matcher.capped[:NAMED_CAPS])]
        yield counts


def batches(paths: Sequence[Path], part: Part | None, n_workers: int, most_bytes: int) -> Iterator[Block]:
    """A part has the blocks that begin in its stretch of the files. Its blocks depend on nothing but those and N."""
    before = 0
    with reading(paths[0]):
        sizes = [unpacked_size(path) if part else path.stat().st_size for path in paths]
    size = int(np.clip(sum(sizes) // 16 // (part.of if part else n_workers), 256, BLOCK_BYTES))
    mine = (part or Part(1, 1)).share(sum(sizes))
    for path, own_size in zip(paths, sizes, strict=True):
        rest = blocks(path, size)
        if part:
            rest = itertools.takewhile(lambda block: before + block.offset < mine.stop, rest)  # noqa: B023 (used up below)
            rest = itertools.dropwhile(lambda block: before + block.offset < mine.start, rest)  # noqa: B023
        while some := list(itertools.islice(rest, max(most_bytes // BLOCK_BYTES, 1))):
            yield joined(some)
        before += own_size


def in_order(
    work: Callable[[Block], Iterator[Any]], given: Iterator[Block], threads: int, comm: Comm
) -> Iterator[tuple[int, Any]]:
    """Collective. Each output with the rank that made it; on other ranks than the root, None in its place."""
    waiting, most = deque[tuple[int, Future[Iterator[Any]] | None]](), sum(comm.allgather(threads))

    def begin(block: Block) -> Iterator[Any]:
        rest, made, n_bytes = work(block), [], 0
        while n_bytes < _AHEAD_BYTES and (output := next(rest, None)) is not None:
            made.append(output)
            n_bytes += len(output) if isinstance(output, bytes) else 0
        return itertools.chain(made, rest)

    def deliver(most_waiting: int) -> Iterator[tuple[int, Any]]:
        while len(waiting) > most_waiting:
            owner, future = waiting.popleft()
            outputs = future.result() if future else iter(())
            while comm.max((output := next(outputs, None)) is not None):
                yield owner, (comm.gather(output) or [None] * comm.size)[owner]

    with ThreadPoolExecutor(threads) as pool:
        for block, owner in zip(given, itertools.cycle(range(comm.size)), strict=False):
            waiting.append((owner, pool.submit(begin, block) if owner == comm.rank else None))
            yield from deliver(most)
        yield from deliver(0)
