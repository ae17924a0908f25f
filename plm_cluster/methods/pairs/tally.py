"""The best pairs of a scan, before their exact tests: from the ranks, through any restarts, or from a run's parts."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import stopping
from ...backends.tiles import OUTCOMES
from ...comm import Comm
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import Scan, Scanner
from ...engine.pairs.space import Patch, coalesced
from ...engine.pairs.statistic import Statistic
from ...errors import fault
from ...log import Log
from ...run.ledger import Checkpoint

PIECE = "piece"  # the entry of a scan of which other parts have the rest


class Tally(NamedTuple):
    """Every rank has the same."""

    lists: list[Pairs]  # for each trait, in order
    outcomes: dict[str, int]


class Scanning:
    """Its methods are collective."""

    def __init__(self, scanner: Scanner, log: Log) -> None:
        self.scanner, self.comm, self._log = scanner, scanner.comm, log
        self.own_pairs = 0  # that this rank looked at in its last scan

    def tally(
        self, statistic: Statistic, lists: Sequence[BestPairs], page: Checkpoint, attempt: int, doing: str
    ) -> Tally:
        entry = self.scan(statistic, lists, self.scanner.space.patch(), page.sub(f"scan {attempt}"), doing)
        return self.comm.on_root(lambda: _tally([entry], [best.most for best in lists]))

    def scan(self, statistic: Statistic, lists: Sequence[BestPairs], patch: Patch, page: Checkpoint, doing: str) -> Any:
        """Go on with a patch from where the page says, to its end or to a signal. The root gets the last entry."""
        space, before = self.scanner.space, page.recall()
        self.own_pairs = 0
        if before and not before["left"]:
            return before
        patches = [Patch(*own) for own in before["left"]] if before else [patch]
        for best, cut, pairs in zip(lists, before["cuts"], before["lists"], strict=True) if before else ():
            best.cut = cut
            if self.comm.is_root:
                best.add(Pairs(**pairs))
        if patch != space.patch():  # no pair under another part's cut can be among the best of all
            for cuts in self.comm.on_root(lambda: [other["cuts"] for other in page.neighbours()]):
                for best, cut in zip(lists, cuts, strict=True):
                    best.cut = max(best.cut, cut)
        scan, density = Scan(self.scanner, statistic, lists, patches), space.n_pairs / space.patch().area

        def keep(area: int) -> Any:
            outcomes = scan.settle()
            self.own_pairs = int(outcomes.sum())
            parts = self.comm.gather(
                (scan.left, outcomes, [best.cut for best in lists], [best.held() for best in lists])
            )
            entry = _entry(parts, before, [best.most for best in lists]) if parts else None
            page.keep(entry, 1 - area / max(patch.area, 1))
            return entry

        area = sum(own.area for own in patches)
        with (
            self._log.progress(doing, round(density * area), "pairs") as done,
            stopping.stops(stopping.When.LATER),
            closing(scan.rounds()) as rounds,
        ):
            for left in rounds:
                done(round(density * area) - round(density * left))
                area = left
                page.pause(partial(keep, area))
            entry = keep(0)
        stopping.check()
        return entry


class Merging:
    """The same from the pieces that the parts scanned, which go deep enough for every attempt."""

    own_pairs = 0

    def __init__(self, comm: Comm, n_pairs: int) -> None:
        self.comm, self._n_pairs = comm, n_pairs

    def tally(
        self, statistic: Statistic, lists: Sequence[BestPairs], page: Checkpoint, attempt: int, doing: str
    ) -> Tally:
        tally = self.comm.on_root(lambda: _tally(page.sub(PIECE).pieces(), [best.most for best in lists]))
        if (n_seen := sum(tally.outcomes.values())) != self._n_pairs:
            raise fault(f"The parts cover {n_seen:,} of the {self._n_pairs:,} pairs for {doing}")
        return tally


def _entry(parts: Sequence[Any], before: Any, mosts: Sequence[int]) -> dict[str, Any]:
    left, outcomes, cuts, held = zip(*parts, strict=True)
    counts = dict(zip(OUTCOMES, np.sum(outcomes, axis=0).tolist(), strict=True))
    lists = [Pairs.joined(own) for own in zip(*held, strict=True)]
    return {
        "left": coalesced([patch for own in left for patch in own]),
        "outcomes": {name: n + (before["outcomes"][name] if before else 0) for name, n in counts.items()},
        "cuts": np.max(cuts, axis=0).tolist(),
        "lists": [  # sorting a long list would take longer than saving it
            (pairs.best(most) if 4 * len(pairs.score) > 5 * most else pairs)._asdict()
            for pairs, most in zip(lists, mosts, strict=True)
        ],
    }


def _tally(entries: Iterable[Any], mosts: Sequence[int]) -> Tally:
    lists, outcomes = [Pairs.joined([]) for _ in mosts], dict.fromkeys(OUTCOMES, 0)
    for entry in entries:
        both = zip(lists, entry["lists"], mosts, strict=True)
        lists = [Pairs.joined([so_far, Pairs(**pairs)]).best(most) for so_far, pairs, most in both]
        outcomes = {name: n + entry["outcomes"][name] for name, n in outcomes.items()}
    return Tally(lists, outcomes)
