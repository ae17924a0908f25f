"""All that `qc` counts: each marker's genotypes and each sample's, in one pass, and each sample's closest other."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from ..engine.census import MarkerCounter, SampleCounter, SampleSums, blocks_of, streamed
from ..engine.plan import Plan, Workspace
from ..engine.rounded import as_calls
from ..engine.slice import Slice
from ..log import Log
from ..methods.closest import Closest, bits_bytes, closest_samples, compared_markers, typical_ibs
from ..methods.genotype_counts import Proportions, expected_heterozygosity, minor_copies, ratio
from ..methods.left_out import Tally, tallied
from .call_filters import DiploidCounter
from .chromosomes import Chromosomes, Inheritance
from .markers import limits_of
from .samples import ChosenSamples
from .study import Study

_MARKER_BYTES = 200  # of host memory, for each marker of the study


class _Columns(NamedTuple):
    """The weights with which a marker counts in a sample's sums, or else those sums."""

    any_sex: np.ndarray  # 1 unless only one sex has the marker
    varying: np.ndarray  # 1 for an autosomal marker that varies
    expected: np.ndarray  # its 2pq
    sex_linked: np.ndarray  # 1 for a marker on X or Z that varies


@dataclass(frozen=True)
class MarkerCounts:
    """The markers are along the last axis of each array."""

    index: np.ndarray
    inheritance: np.ndarray
    classes: np.ndarray
    minor_codes: np.ndarray  # the rarer allele's sum of codes, which for dosages the classes do not give
    het: np.ndarray  # this and the next are among the samples that have two copies
    hwe_scores: np.ndarray

    @classmethod
    def joined(cls, parts: list["MarkerCounts"]) -> "MarkerCounts":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts], axis=-1) for field in fields(cls)))

    def take(self, is_taken: np.ndarray) -> "MarkerCounts":
        return MarkerCounts(*(getattr(self, field.name).compress(is_taken, axis=-1) for field in fields(self)))

    @property
    def n_called(self) -> np.ndarray:
        return self.classes.sum(axis=0)

    @property
    def proportions(self) -> Proportions:
        return Proportions(self.het, self.hwe_scores)


class SampleShares(NamedTuple):
    """Of each analysed sample."""

    missing: np.ndarray
    het: np.ndarray  # among its calls at the autosomal markers that vary
    inbreeding: np.ndarray  # 1 - its heterozygotes there / the Σ 2pq of those calls
    sex_linked_het: np.ndarray


class Census(NamedTuple):
    markers: MarkerCounts
    samples: SampleShares
    closest: Closest
    n_compared: int  # markers, to find the closest
    typical_ibs: float
    tally: Tally  # of the markers that the filters left out, and that count in none of the above


class _CountsOfRank(NamedTuple):
    counts: MarkerCounts
    reasons: np.ndarray  # for leaving each of its markers out, or -1
    sums: SampleSums


class CensusTaker:
    """Its methods are collective."""

    def __init__(self, study: Study[ChosenSamples]) -> None:
        self._study = study
        self._job = study.job
        self._analysed = study.samples.analysed
        self._calls = as_calls(study.store)
        self.chromosomes = Chromosomes.of(study.store, study.map, study.job.comm)
        self.plan: Plan | None = None

    def take(self, check_some_are_left: Callable[[dict[str, int]], None]) -> Census:
        job = self._job
        comm = job.comm
        markers = self._slice()
        with job.computing():
            with job.log.progress("Counting", len(markers), "markers") as done:
                mine = self._count(markers, done)
            is_left_out = mine.reasons >= 0
            tally = tallied(comm, markers.indices[is_left_out], mine.reasons[is_left_out])
            check_some_are_left(tally["left_out"])
            counts = MarkerCounts.joined(comm.allgather(mine.counts.take(~is_left_out)))
            n_counted = int(np.count_nonzero(counts.inheritance != Inheritance.ONE_SEX))
            heterozygous, called = map(self._of_all_ranks, mine.sums)
            shares = _shares(heterozygous, called, n_counted)

            n_samples = len(shares.missing)
            compared = compared_markers(counts.classes, n_samples)
            with job.log.progress("Comparing", len(comm.share(n_samples)), "samples") as done:
                closest = closest_samples(self._calls, counts.index[compared], self._analysed, comm, job.threads, done)
        return Census(counts, shares, closest, len(compared), typical_ibs(counts.classes[:, compared]), tally)

    def _slice(self) -> Slice:
        """One pass gains nothing by keeping markers in memory."""
        job = self._job
        chosen = self._study.chosen
        host_bytes = _MARKER_BYTES * chosen.total + bits_bytes(int(self._analysed.sum()), chosen.total)
        work = Workspace(host_bytes=host_bytes, held="the counts", remedy="one --chrom at a time")
        job.clock.enter("start")
        plan = job.machine.plan(len(chosen.mine), self._calls, Log(speaks=False), lambda *_: work).in_store_only()
        markers = job.machine.allocate(self._calls, chosen.mine, plan, job.log, lambda *_: work, lambda *_: None)
        self.plan = markers.plan
        job.log.say(f"The calls are counted on {markers.backend.device or f'the CPU: {job.machine.why_cpu}'}.")
        job.machine.say_need(job.log, markers.plan)
        return markers

    def _count(self, markers: Slice, done: Callable[[int], object]) -> _CountsOfRank:
        backend = markers.backend
        coding = self._study.store.coding
        indices = markers.indices
        n_analysed = int(self._analysed.sum())
        limits = limits_of(self._job.options)
        inheritance = self.chromosomes.inheritance[indices]
        are_calls = self._calls is self._study.store
        totals = np.empty(len(indices), np.int64) if are_calls else self._sums_of_dosages(indices)
        classes = np.empty((3, len(indices)), np.int32)
        diploid_classes = np.empty_like(classes)
        reasons = np.empty(len(indices), np.int8)
        by_marker = DiploidCounter(backend, self._analysed, self.chromosomes)
        by_sample = SampleCounter(backend, len(_Columns._fields), markers.n_samples)

        for block, rows in blocks_of(markers, done):
            of_block = by_marker.of_everyone.classes(rows)
            n_called = of_block.sum(axis=0)
            classes[:, block] = of_block
            diploid_classes[:, block] = by_marker.classes(rows, inheritance[block], of_block)
            if are_calls:
                totals[block] = of_block[1] + 2 * of_block[2]
            reasons[block] = limits.reasons(n_analysed, coding, n_called, totals[block])
            weights = np.array(_weights(of_block, inheritance[block])) * (reasons[block] < 0)
            by_sample.add(rows, weights, has_missing=bool((n_called < n_analysed).any()))

        proportions = Proportions.of(diploid_classes, coding.ploidy == 2, self._job.threads)
        minor_codes = np.minimum(totals, classes.sum(axis=0) * coding.top - totals)
        counts = MarkerCounts(indices, inheritance, classes, minor_codes, *proportions)
        return _CountsOfRank(counts, reasons, by_sample.sums())

    def _sums_of_dosages(self, indices: np.ndarray) -> np.ndarray:
        """Dosages take a pass of their own, so that their frequencies are those of the analyses."""
        store = self._study.store
        totals = np.empty(len(indices), np.int64)
        progress = self._job.log.progress("Summing dosages", len(indices), "markers")
        with closing(self._job.machine.open_cpu()) as cpu, progress as done:
            counter = MarkerCounter(cpu, store.coding, self._analysed)
            for block, rows in blocks_of(streamed(cpu, store, indices), done):
                _, totals[block], _ = counter.moments(rows)
        return totals

    def _of_all_ranks(self, sums: np.ndarray) -> _Columns:
        comm = self._job.comm
        total = np.ascontiguousarray(sums[:, self._analysed])
        comm.add_up(total)
        comm.hand_out(total)
        return _Columns(*total)


def _weights(classes: np.ndarray, inheritance: np.ndarray) -> _Columns:
    varies = minor_copies(classes) > 0
    is_autosomal = inheritance == Inheritance.AUTOSOMAL
    return _Columns(
        any_sex=inheritance != Inheritance.ONE_SEX,
        varying=varies & is_autosomal,
        expected=expected_heterozygosity(classes) * is_autosomal,
        sex_linked=varies & (inheritance == Inheritance.SEX_LINKED),
    )


def _shares(heterozygous: _Columns, called: _Columns, n_markers: int) -> SampleShares:
    return SampleShares(
        missing=(n_markers - called.any_sex) / max(n_markers, 1),
        het=ratio(heterozygous.varying, called.varying),
        inbreeding=1 - ratio(heterozygous.varying, called.expected * (called.varying > 0)),
        sex_linked_het=ratio(heterozygous.sex_linked, called.sex_linked),
    )
