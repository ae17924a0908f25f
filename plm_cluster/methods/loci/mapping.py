"""Map each locus, given the others: its interval, the tests of the markers around it, and its credible sets."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...models.adjusting import Adjuster
from ...models.base import TraitModel
from ...stats.susie import CredibleSet
from .fine_mapping import FineMapping, fit_together
from .genome import Chromosome, Genome
from .genotypes import Genotypes, Tested, bytes_for_columns
from .intervals import MOST_SOLVED, STRETCH, Interval, Intervals, interval_on

_MOST_MARKERS = 5000  # of a region
_MOST_VALUES = 1 << 26  # in a region's columns
_MOST_IN_BATCH = 16  # loci. By then the GPU seldom keeps the host waiting.
_MARGIN = 0.25  # of the interval's width, on each side
_LEAST_BESIDE = 10  # markers on each side
_UNPLACED = 2000  # markers with no position that are tried, on each side in the file
_UNPLACED_R2 = 0.2


class Locus(NamedTuple):
    """What a run found. Its markers are given by their indices."""

    lead: int
    score: float  # the run's -log10 p
    hits: list[int]  # the lead is one
    signals: list[int]  # the markers that the model fits, each of which has an interval of its own
    partner: int | None = None  # the marker that it interacts with, if it is one side of a pair
    as_classes: bool = False  # whether that pair's test was of genotype classes, and not of dosages
    replicates: frozenset[int] = frozenset()  # the resampled models that have any of its hits


class MappedLocus(NamedTuple):
    """The arrays have an entry for each marker of the region, in the order of the file."""

    interval: Interval | None
    markers: np.ndarray
    scores: np.ndarray  # nominal -log10 p given the other loci, or NaN
    r2: np.ndarray  # with the lead
    pips: np.ndarray | None  # None if a marker has several coefficients
    sets: list[CredibleSet]
    reach: int  # the least that an interval extends from its peak, in base pairs
    n_passed_over: int  # the weakest markers of a region that had too many


def most_in_region(model: TraitModel) -> int:
    """It depends on the samples alone, and not on the memory at hand."""
    return min(MOST_SOLVED if model.solves_by_iterating else _MOST_MARKERS, _MOST_VALUES // len(model.design.values))


def bytes_for_region(model: TraitModel, genome: Genome) -> int:
    """The most memory for mapping one locus."""
    return bytes_for_columns(model, max(most_in_region(model), STRETCH), genome.most_on_chromosome)


def loci_in_batch(model: TraitModel, genome: Genome, spare_bytes: int) -> int:
    """With so much memory beyond `bytes_for_region`. Each other locus keeps at most two copies of its columns."""
    n_markers = min(most_in_region(model), genome.most_on_chromosome)
    return min(1 + spare_bytes // (2 * 8 * max(n_markers, 1) * len(model.design.values)), _MOST_IN_BATCH)


class _Unfinished(NamedTuple):
    """A locus that still lacks its credible sets."""

    mapped: MappedLocus
    fine_mapping: FineMapping | None  # None if a marker has several coefficients


class LocusMapper:
    """For the `loci` of an estimated model. Making one is collective, and so are its methods if the model's fits are.

    With `is_alone`, a locus is fine-mapped without the others. With `is_whole`, its region is its whole chromosome.
    """

    def __init__(
        self,
        model: TraitModel,
        loci: Sequence[Locus],
        genome: Genome,
        genotypes: Genotypes,
        is_alone: bool,
        is_whole: bool,
    ) -> None:
        self._fitted = list(dict.fromkeys(marker for locus in loci for marker in locus.signals))
        self._model = model.refitted(self._fitted) if model.refits_variances else model
        self._fit = self._model.fit(self._fitted)
        self._genome = genome
        self._genotypes = genotypes
        self._intervals = Intervals(genome, genotypes, model.solves_by_iterating)
        self._most_markers = most_in_region(model)
        self._is_alone = is_alone
        self._is_whole = is_whole
        self._without = lru_cache(1)(partial(self._model.adjuster, self._fit, self._fitted, algebra=genotypes.backend))

    def intervals(self, batch: Sequence[Locus]) -> list[Interval | None]:
        return [self._interval(locus) for locus in batch]

    def map(self, batch: Sequence[Locus], known: Mapping[int, Interval | None]) -> list[MappedLocus]:
        """`known` has any intervals that have been found with the same loci, by their leads."""
        unfinished = [self._begun(locus, known) for locus in batch]
        fit_together([locus.fine_mapping for locus in unfinished if locus.fine_mapping], self._genotypes.backend)
        return [self._finished(*locus) for locus in unfinished]

    def _interval(self, locus: Locus) -> Interval | None:
        """That of the first signal that has one, which the others' may widen by at most its own width on each side.

        A weak signal's interval can be most of a chromosome, which would hide what is known of the lead's place.
        """
        tested = self._tested(locus)
        intervals = []
        for signal in locus.signals:  # of which the lead is the first
            adjuster = self._without((signal,) if locus.partner is None else ())
            if interval := self._intervals.around(signal, tested, adjuster):
                intervals.append(interval)
        if not intervals:
            return None
        first = intervals[0]
        width = first.end - first.start
        start = max(min(interval.start for interval in intervals), first.start - width)
        end = min(max(interval.end for interval in intervals), first.end + width)
        ends = [start, end, *self._positions(locus.signals)]
        return interval_on(self._genome.chromosome_of(locus.lead), min(ends), max(ends))

    def _begun(self, locus: Locus, known: Mapping[int, Interval | None]) -> _Unfinished:
        chromosome = self._genome.chromosome_of(locus.lead)
        tested = self._tested(locus)
        if self._is_whole and len(chromosome.placed) + len(chromosome.unplaced) <= self._most_markers:
            self._genotypes.keep(chromosome.markers())  # which serves for the interval too
        interval = known[locus.lead] if locus.lead in known else self._interval(locus)

        dropped = tuple(self._fitted if self._is_alone else locus.signals)
        adjuster = self._without(dropped if locus.partner is None else ())  # a pair keeps its sides' main effects
        region = self._region(locus, chromosome, interval)
        markers = self._strongest(region, locus.lead, tested, adjuster)
        self._genotypes.keep(markers)
        fine_mapping = None
        if tested.width == 1:
            adjusted = adjuster(tested.columns(markers))
            scores = adjuster.scores(adjusted.gains(tested.width))
            fine_mapping = FineMapping(adjusted, adjuster, self._genotypes.n_samples)
        else:
            batches = self._genotypes.batches(len(markers), tested.width)
            scores = np.concatenate(
                [adjuster.scores(adjuster.gains(tested.columns(markers[batch]), tested.width)) for batch in batches]
            )
        r2 = self._genotypes.r2_with(locus.lead, markers)
        n_passed_over = len(region) - len(markers)
        mapped = MappedLocus(interval, markers, scores, r2, None, [], self._intervals.reach, n_passed_over)
        return _Unfinished(mapped, fine_mapping)

    def _finished(self, mapped: MappedLocus, fine_mapping: FineMapping | None) -> MappedLocus:
        """The interval is widened to hold the credible sets."""
        if fine_mapping is None:
            return mapped
        pips = fine_mapping.inclusion_probabilities(counts_all=self._is_alone)
        sets = fine_mapping.credible_sets(takes_all=self._is_alone)
        interval = mapped.interval
        if interval:
            in_sets = [marker for found in sets for marker in mapped.markers[found.markers].tolist()]
            ends = [interval.start, interval.end, *self._positions(in_sets)]
            interval = interval_on(self._genome.chromosome_of(interval.first_marker), min(ends), max(ends))
        return mapped._replace(interval=interval, pips=pips, sets=sets)

    def _tested(self, locus: Locus) -> Tested:
        if locus.partner is None:
            return self._genotypes.as_in(self._model, self._fit)
        return self._genotypes.interacting_with(locus.partner, locus.as_classes)

    def _positions(self, markers: Sequence[int]) -> list[int]:
        return [position for marker in markers if (position := self._genome.position(marker))]

    def _region(self, locus: Locus, chromosome: Chromosome, interval: Interval | None) -> np.ndarray:
        """The hits, the markers in the interval and a little beyond, and those with no position that are linked."""
        if self._is_whole:
            return chromosome.markers()
        placed = chromosome.placed[:0]
        if interval:
            margin = _MARGIN * (interval.end - interval.start)
            edges = [interval.start - margin, interval.end + margin, *self._positions(locus.hits)]
            inside = chromosome.between(min(edges), max(edges))
            placed = chromosome.placed[max(inside.start - _LEAST_BESIDE, 0) : inside.stop + _LEAST_BESIDE]
        in_file = int(np.searchsorted(chromosome.unplaced, locus.lead))
        unplaced = chromosome.unplaced[max(in_file - _UNPLACED, 0) : in_file + _UNPLACED]
        linked = unplaced[self._genotypes.r2_with(locus.lead, unplaced) >= _UNPLACED_R2]
        return np.unique(np.concatenate([locus.hits, placed, linked]))

    def _strongest(self, markers: np.ndarray, lead: int, tested: Tested, adjuster: Adjuster) -> np.ndarray:
        """As many as a region may have, by (x'Py)² / x'x, which needs no whitening."""
        if len(markers) <= self._most_markers:
            return markers
        backend = self._genotypes.backend
        weights = backend.to_backend(adjuster.weights()[None].copy())
        strengths = np.empty(len(markers), np.float32)  # so that twins tie
        for batch in self._genotypes.batches(len(markers), tested.width):
            columns = tested.columns(markers[batch])
            sums = backend.to_host(backend.products(columns, weights)).ravel()
            squares = backend.to_host(backend.paired_products(columns, columns))
            strengths[batch] = (sums**2 / squares.clip(1e-8)).reshape(-1, tested.width).sum(axis=1)
        strengths[markers == lead] = np.inf
        return np.sort(markers[np.argsort(-strengths, kind="stable")[: self._most_markers]])
