"""Intervals that cover the causal place, even where no marker was typed there.

Each marker of the chromosome is tested in the lead's place, given the other loci. The interval holds every marker that
is in LD with the lead beyond chance and whose -log10 p is within 3 + 5% of the peak, and the next marker on each side.
That alone is too short among SNPs, where the best marker may lie far from the cause, with unrelated ones between. So it
also reaches as far from the peak as a marker's best proxy lies from it in these samples.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...models.adjusting import Adjuster
from .genome import Chromosome, Genome, evenly
from .genotypes import Genotypes, Tested

DROP = 3.0
DROP_OF_PEAK = 0.05
_LINKED_CHI_SQUARE = 10  # n r², which about one unlinked marker in 600 reaches
_LINKED_R2 = 0.01, 0.2  # the range of the r² that this asks for
PROXY_R2 = 0.3
REACH_PERCENTILE = 92.5
_TIE = 1e-7
_NEAREST = 512  # markers on each side that are all tested
_AT_EACH_STRIDE = 128  # beyond those, so many are tested before the stride doubles
MOST_SOLVED = 256  # markers of a profile, for a model that iterates for each
STRETCH = 512  # neighbouring markers, among which proxies are looked for
_MOST_STRETCHES = 20
_MOST_IN_STRETCHES = 1 << 25  # values in the columns of all of them
_LEAST_MAF = 0.05  # a rarer marker has proxies anywhere, by chance


class Interval(NamedTuple):
    start: int
    end: int
    first_marker: int  # the outermost markers within it
    last_marker: int


class Intervals:
    """`is_dear` says that each column costs the model a solver's iterations."""

    def __init__(self, genome: Genome, genotypes: Genotypes, is_dear: bool) -> None:
        self._genome = genome
        self.genotypes = genotypes
        self._is_dear = is_dear

    def around(self, lead: int, tested: Tested, adjuster: Adjuster) -> Interval | None:
        """The `adjuster` is of the model without the lead. None if neither that nor a proxy of it has a position."""
        chromosome = self._genome.chromosome_of(lead)
        anchor = self._anchor(lead, chromosome)
        if anchor is None:
            return None
        looked_at = _thinning_outward(anchor, len(chromosome.placed))
        r2 = self._r2_with(lead, chromosome.placed[looked_at])
        is_informative = (r2 > 0) | (looked_at == anchor)  # a marker that does not vary ends no interval
        looked_at = looked_at[is_informative]
        scores = self._profile(chromosome.placed[looked_at], r2[is_informative], tested, adjuster)
        scores[looked_at == anchor] = scores[looked_at == anchor].clip(0)
        peak = scores.max()
        within = np.flatnonzero((scores >= peak - DROP - DROP_OF_PEAK * peak) | (looked_at == anchor))
        positions = chromosome.positions[looked_at]
        peaks = positions[(scores >= peak * (1 - _TIE)) | (looked_at == anchor)]
        start = min(positions[max(within[0] - 1, 0)], peaks[0] - self.reach)
        end = max(positions[min(within[-1] + 1, len(positions) - 1)], peaks[-1] + self.reach)
        return interval_on(chromosome, max(int(start), 1), int(end))

    @cached_property
    def reach(self) -> int:
        """The distance within which nearly every common marker has its best proxy, from stretches of the genome."""
        sizes = self._genome.sizes
        most_markers = _MOST_IN_STRETCHES // self.genotypes.n_samples
        length = min(STRETCH, most_markers)
        distances = [np.empty(0)]
        for number in np.argsort(-sizes, kind="stable")[: min(_MOST_STRETCHES, most_markers // length)].tolist():
            first = max((sizes[number] - length) // 2, 0)
            stretch = self._genome.chromosome(number).placed[first : first + length]
            distances.append(self._distances_to_proxies(np.sort(stretch)))
        known = np.concatenate(distances)
        return round(np.percentile(known, REACH_PERCENTILE)) if len(known) else 0

    def _distances_to_proxies(self, markers: np.ndarray) -> np.ndarray:
        """For the common markers that have a proxy among them. A marker's twin is none."""
        genotypes = self.genotypes
        if len(markers):
            markers = markers[np.abs(genotypes.frequencies(markers) - 0.5).round(10) <= 0.5 - _LEAST_MAF]
        if not len(markers):
            return np.empty(0)
        directions = genotypes.directions(markers)
        r2 = (genotypes.backend.to_host(genotypes.backend.products(directions, directions)) ** 2).round(8)
        r2[r2 == 1] = 0
        positions = self._genome.places.pos[markers].astype(np.int64)
        return np.abs(positions[r2.argmax(axis=1)] - positions)[r2.max(axis=1) >= PROXY_R2]

    def _anchor(self, lead: int, chromosome: Chromosome) -> int | None:
        """The place among the placed markers of the lead or, if that is not one, of its best proxy."""
        if (places := np.flatnonzero(chromosome.placed == lead)).size:
            return int(places[0])
        looked_at = evenly(np.arange(len(chromosome.placed)), 4 * _NEAREST)
        r2 = self._r2_with(lead, chromosome.placed[looked_at])
        if r2.max(initial=0) < PROXY_R2:
            return None
        return int(looked_at[r2.argmax()])

    def _r2_with(self, lead: int, markers: np.ndarray) -> np.ndarray:
        rising, places = np.unique(markers, return_inverse=True)
        return self.genotypes.r2_with(lead, rising)[places]

    def _profile(self, markers: np.ndarray, r2: np.ndarray, tested: Tested, adjuster: Adjuster) -> np.ndarray:
        """Each marker's -log10 p, or minus infinity if it is not linked to the lead or has no test."""
        linked = np.flatnonzero(r2 >= least_linked_r2(self.genotypes.n_samples))
        if self._is_dear:
            linked = linked[np.argsort(-r2[linked], kind="stable")[:MOST_SOLVED]]
        linked = linked[np.argsort(markers[linked])]
        scores = np.full(len(markers), -np.inf)
        for batch in self.genotypes.batches(len(linked), tested.width):
            places = linked[batch]
            scores[places] = adjuster.scores(adjuster.gains(tested.columns(markers[places]), tested.width))
        return np.where(np.isnan(scores), -np.inf, scores)


def least_linked_r2(n_samples: int) -> float:
    """The r² from which two markers are in LD beyond chance."""
    return float(np.clip(_LINKED_CHI_SQUARE / n_samples, *_LINKED_R2))


def interval_on(chromosome: Chromosome, start: int, end: int) -> Interval:
    """There must be a marker between those positions."""
    markers = chromosome.placed[chromosome.between(start, end)]
    return Interval(start, end, int(markers[0]), int(markers[-1]))


def _thinning_outward(centre: int, n_markers: int) -> np.ndarray:
    """Rising places from 0 to the last: all those near the centre, and ever fewer beyond."""
    strides = np.repeat(2 ** np.arange(1, n_markers.bit_length() + 1), _AT_EACH_STRIDE)
    distances = np.concatenate([np.arange(_NEAREST + 1), _NEAREST + strides.cumsum()])
    return np.unique(np.concatenate([centre - distances, centre + distances]).clip(0, n_markers - 1))
