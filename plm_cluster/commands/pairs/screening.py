"""The best pairs of a scan, before their exact tests: from the ranks, through any restarts, or from a run's parts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from ... import stopping
from ...backends.tiles import OUTCOMES
from ...comm import Comm
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import PairScan, Scanner
from ...engine.pairs.space import Patch, coalesced
from ...engine.pairs.statistic import Statistic
from ...errors import fault
from ...log import Log
from ...methods.pairs.leaders import Screened
from ...run.ledger import Checkpoint

PIECE = "piece"  # names the entry of a scan of which other parts have the rest


class ScreenEntry(TypedDict):
    """How far a scan has come, and what it has found. Checkpoints store these fields."""

    left: Sequence[Sequence[int]]  # the patches that are still to be scanned
    outcomes: dict[str, int]  # how many pairs so far had each of OUTCOMES
    cuts: list[float]  # for each trait, the score under which no pair can be among the best
    lists: list[dict[str, np.ndarray]]  # for each trait, the fields of its best `Pairs`, in any order


class _RankProgress(NamedTuple):
    """One rank's share of a `ScreenEntry`."""

    left: list[Patch]
    outcomes: np.ndarray
    cuts: list[float]
    lists: list[Pairs]


class Screening(ABC):
    """A way to come by the pairs that pass a screen."""

    n_pairs_seen = 0  # by this rank, in its last scan

    @abstractmethod
    def screen(
        self, statistic: Statistic, lists: Sequence[BestPairs], number: int, checkpoint: Checkpoint, doing: str
    ) -> Screened:
        """Collective. `checkpoint` is that of the stage, and `doing` names the stage for the user."""


class LiveScreening(Screening):
    """The ranks scan the pairs. They show their progress, and save it when that is due."""

    def __init__(self, scanner: Scanner, log: Log) -> None:
        self.space = scanner.space
        self._scanner = scanner
        self._comm = scanner.comm
        self._log = log

    def screen(
        self, statistic: Statistic, lists: Sequence[BestPairs], number: int, checkpoint: Checkpoint, doing: str
    ) -> Screened:
        entry = self.scan(statistic, lists, self.space.patch(), checkpoint.sub(f"scan {number}"), doing)
        return self._comm.on_root(lambda: _joined([entry] if entry else [], lists))

    def scan(
        self, statistic: Statistic, lists: Sequence[BestPairs], patch: Patch, checkpoint: Checkpoint, doing: str
    ) -> ScreenEntry | None:
        """Collective. Scan a patch from its checkpoint on, to its end or to a signal. The root gets the last entry."""
        self.n_pairs_seen = 0
        earlier: ScreenEntry | None = checkpoint.recall()
        patches = [patch]
        if earlier:
            if not earlier["left"]:
                return earlier
            patches = [Patch(*edges) for edges in earlier["left"]]
            self._restore(lists, earlier)
        if patch != self.space.patch():
            self._take_cuts_of_other_parts(lists, checkpoint)
        scan = PairScan(self._scanner, statistic, lists, patches)

        def keep(area_left: int) -> ScreenEntry | None:
            entry = self._entry(scan, lists, earlier)
            checkpoint.keep(entry, done=1 - area_left / max(patch.area, 1))
            return entry

        pairs_per_area = self.space.n_pairs / self.space.patch().area
        n_left = round(pairs_per_area * sum(to_scan.area for to_scan in patches))
        with (
            self._log.progress(doing, n_left, "pairs") as done,
            stopping.stops(stopping.When.LATER),
            closing(scan.rounds()) as rounds,
        ):
            for area_left in rounds:
                n_left_before = n_left
                n_left = round(pairs_per_area * area_left)
                done(n_left_before - n_left)
                checkpoint.pause(partial(keep, area_left))
            last_entry = keep(0)
        stopping.check()
        return last_entry

    def _restore(self, lists: Sequence[BestPairs], earlier: ScreenEntry) -> None:
        """Every rank takes the saved cuts. Only the root takes the saved pairs, so that none is held twice."""
        for best, cut, fields in zip(lists, earlier["cuts"], earlier["lists"], strict=True):
            best.cut = cut
            if self._comm.is_root:
                best.add(Pairs(**fields))

    def _take_cuts_of_other_parts(self, lists: Sequence[BestPairs], checkpoint: Checkpoint) -> None:
        """No pair under another part's cut can be among the best of all."""
        for cuts in self._comm.on_root(lambda: [entry["cuts"] for entry in checkpoint.neighbours()]):
            for best, cut in zip(lists, cuts, strict=True):
                best.cut = max(best.cut, cut)

    def _entry(self, scan: PairScan, lists: Sequence[BestPairs], earlier: ScreenEntry | None) -> ScreenEntry | None:
        """Collective. On the root, the progress of all the ranks and of any earlier job."""
        my_outcomes = scan.settle()
        self.n_pairs_seen = int(my_outcomes.sum())
        mine = _RankProgress(scan.left, my_outcomes, [best.cut for best in lists], [best.held() for best in lists])
        ranks = self._comm.gather(mine)
        if not ranks:
            return None

        totals = np.sum([rank.outcomes for rank in ranks], axis=0)
        outcomes = dict(zip(OUTCOMES, totals.tolist(), strict=True))
        if earlier:
            outcomes = _added(outcomes, earlier["outcomes"])
        saved_lists = []
        for trait, best in enumerate(lists):
            pairs = Pairs.joined([rank.lists[trait] for rank in ranks])
            # Sorting a long list takes longer than saving it, so it is trimmed only if it is over a quarter too long.
            if 4 * len(pairs.score) > 5 * best.most:
                pairs = pairs.best(best.most)
            saved_lists.append(pairs._asdict())
        return ScreenEntry(
            left=coalesced([patch for rank in ranks for patch in rank.left]),
            outcomes=outcomes,
            cuts=np.max([rank.cuts for rank in ranks], axis=0).tolist(),
            lists=saved_lists,
        )


class MergedScreening(Screening):
    """The root joins the pieces that the parts scanned. Their lists are long enough for every attempt."""

    def __init__(self, n_pairs: int, comm: Comm) -> None:
        self._n_pairs = n_pairs
        self._comm = comm

    def screen(
        self, statistic: Statistic, lists: Sequence[BestPairs], number: int, checkpoint: Checkpoint, doing: str
    ) -> Screened:
        screened = self._comm.on_root(lambda: _joined(checkpoint.sub(PIECE).pieces(), lists))
        n_covered = sum(screened.outcomes.values())
        if n_covered != self._n_pairs:
            raise fault(f"The parts cover {n_covered:,} of the {self._n_pairs:,} pairs for {doing}")
        return screened


def _joined(entries: Iterable[ScreenEntry], lists: Sequence[BestPairs]) -> Screened:
    """The best pairs of some finished scans, as many for each trait as its list may hold."""
    best_so_far = [Pairs.joined([]) for _ in lists]
    outcomes = dict.fromkeys(OUTCOMES, 0)
    for entry in entries:
        for trait, (best, fields) in enumerate(zip(lists, entry["lists"], strict=True)):
            best_so_far[trait] = Pairs.joined([best_so_far[trait], Pairs(**fields)]).best(best.most)
        outcomes = _added(outcomes, entry["outcomes"])
    return Screened(best_so_far, outcomes)


def _added(outcomes: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    return {name: n + more[name] for name, n in outcomes.items()}
