"""The pass before a trait's scans, which finds the markers that vary and pass the filters.

Knowing them beforehand lets the ranks and the parts share the pairs of just those markers evenly.
"""

import itertools
import zlib
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from ...backends.base import FILTERS, FILTERS_ONLY
from ...engine.reader import RowSource
from ...engine.sweep import Sweeper
from ...log import Log
from ...methods.left_out import MARKER_REASONS, gathered, keys_of, keys_of_untested
from ...models.design import Design
from ...run.job import Job
from ...run.ledger import Checkpoint
from ...stats.least_squares import LinearFit
from ...study.markers import Chosen, is_listed, limits_of
from ...study.pairs import PairMarkers

_FILTER_REASONS = (*FILTERS, "constant")


class SurveyEntry(TypedDict):
    """A `MarkerSurvey` as a part stores it."""

    has_missing: bool
    left_out: dict[str, int]
    left_out_keys: NotRequired[np.ndarray | None]
    kept: np.ndarray  # a bit for each marker of the store, compressed


class MarkerSurvey(NamedTuple):
    kept: np.ndarray  # the indices of the markers to pair, of all the ranks
    has_missing: bool  # whether any call is missing
    left_out: dict[str, int]  # the other markers, counted by reason
    left_out_keys: np.ndarray | None  # packed; None in saved work that has only their counts

    def entry(self, n_markers: int) -> SurveyEntry:
        is_kept = np.zeros(n_markers, bool)
        is_kept[self.kept] = True
        compressed = zlib.compress(np.packbits(is_kept).tobytes(), 1)
        return SurveyEntry(
            has_missing=self.has_missing,
            left_out=self.left_out,
            left_out_keys=self.left_out_keys,
            kept=np.frombuffer(compressed, np.uint8),
        )

    @staticmethod
    def of(entry: SurveyEntry) -> "MarkerSurvey":
        is_kept = np.unpackbits(np.frombuffer(zlib.decompress(entry["kept"].data), np.uint8))
        kept = np.flatnonzero(is_kept).astype(np.int32)
        return MarkerSurvey(kept, entry["has_missing"], entry["left_out"], entry.get("left_out_keys"))


@dataclass(frozen=True)
class Surveyor:
    """Its methods are collective, and leave the machine's memory free."""

    job: Job
    source: RowSource
    chosen: Chosen
    markers: PairMarkers

    def survey(self, design: Design, fit: LinearFit, checkpoint: Checkpoint) -> MarkerSurvey:
        """A survey reads all the markers, so a part takes that of a finished part if it can."""
        if not self.job.part:
            return self._read_markers(design, fit)
        entry = self.job.comm.on_root(lambda: next(itertools.chain(checkpoint.pieces(), checkpoint.neighbours()), None))
        if entry is None:
            entry = self._read_markers(design, fit).entry(len(self.markers.places))
        checkpoint.keep(entry, done=0)
        self.job.machine.release()
        return MarkerSurvey.of(entry)

    def _read_markers(self, design: Design, fit: LinearFit) -> MarkerSurvey:
        job = self.job
        job.clock.enter("start")
        job.machine.release()
        is_in_a_set = self.markers.are_in_a_set(self.chosen.mine)
        in_a_set = self.chosen.mine[is_in_a_set]
        in_neither = self.chosen.mine[~is_in_a_set]
        reasons, my_counts = self._filtered(in_a_set, design, fit)
        job.machine.release()

        is_kept = reasons < 0
        kept = np.concatenate(job.comm.allgather(in_a_set[is_kept]))
        of_ranks = job.comm.allgather({"in_neither_set": len(in_neither)} | my_counts)

        def total(name: str) -> int:
            return sum(counts.get(name, 0) for counts in of_ranks)

        left_out = {reason: total(reason) for reason in ("in_neither_set", *_FILTER_REASONS)}
        keys = [keys_of_untested(in_a_set[~is_kept], reasons[~is_kept])]
        if is_listed(left_out["in_neither_set"], "--set1 and --set2", job.log):
            keys.append(keys_of(in_neither, MARKER_REASONS.index("in_neither_set")))
        packed_keys = gathered(job.comm, np.concatenate(keys))
        return MarkerSurvey(kept, bool(total("with_missing")), self.chosen.left_out | left_out, packed_keys)

    def _filtered(self, indices: np.ndarray, design: Design, fit: LinearFit) -> tuple[np.ndarray, dict[str, int]]:
        """One pass over some markers: the number of the reason for leaving each out, or -1, and the pass's counts."""
        job = self.job
        plan = job.machine.plan(len(indices), self.source, Log(speaks=False))
        markers = job.machine.allocate(self.source, indices, plan.in_store_only(), job.log)
        job.clock.enter("read")
        markers.load(lambda _: None)
        filters = limits_of(job.options).filters(fit.n, self.source.coding)
        member = Sweeper(markers, None, job.log).member(design.analysed, filters)
        member.ask(fit.residual[None], lambda *_: None)  # the sums are not needed, but asking for them makes the pass
        member.sweeper.flush()
        counts = dict(member.tally)
        return markers.backend.reasons(member.state, FILTERS_ONLY), counts
