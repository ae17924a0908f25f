"""The markers of a study in the order of the map."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...genotypes import Places


class Chromosome(NamedTuple):
    placed: np.ndarray  # the indices of its markers that have positions, in the order of those
    positions: np.ndarray
    unplaced: np.ndarray  # the others, in rising order

    def markers(self) -> np.ndarray:
        """All of them, in rising order."""
        return np.sort(np.append(self.placed, self.unplaced))

    def between(self, start: float, end: float) -> slice:
        """Of the placed markers, with both ends included."""
        return slice(int(np.searchsorted(self.positions, start)), int(np.searchsorted(self.positions, end, "right")))


class Genome:
    """Of the `chosen` markers, which are in rising order. Those with no chromosome count as unplaced on one, -1."""

    def __init__(self, places: Places, chosen: np.ndarray) -> None:
        self.places = places
        self._chosen = chosen
        self._chrom_of_chosen = places.chrom[chosen]
        self._chromosomes: dict[int, Chromosome] = {}

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of placed markers on each chromosome."""
        _, chrom, pos = self.places
        numbers = chrom[self._chosen[pos[self._chosen] > 0]]
        return np.bincount(numbers[numbers >= 0])

    @cached_property
    def most_on_chromosome(self) -> int:
        """The markers of the chromosome that has the most, with or without positions."""
        return int(np.bincount(self._chrom_of_chosen + 1).max(initial=0))

    def position(self, marker: int) -> int | None:
        _, chrom, pos = self.places
        return int(pos[marker]) if chrom[marker] >= 0 and pos[marker] > 0 else None

    def chromosome_of(self, marker: int) -> Chromosome:
        return self.chromosome(int(self.places.chrom[marker]))

    def chromosome(self, number: int) -> Chromosome:
        if number not in self._chromosomes:
            pos = self.places.pos
            markers = self._chosen[self._chrom_of_chosen == number]
            is_placed = (pos[markers] > 0) & (number >= 0)
            placed = markers[is_placed]
            placed = placed[np.argsort(pos[placed], kind="stable")]
            self._chromosomes[number] = Chromosome(placed, pos[placed].astype(np.int64), markers[~is_placed])
        return self._chromosomes[number]


def evenly(values: np.ndarray, most: int) -> np.ndarray:
    """All the values, or so many that are evenly spaced."""
    n_taken = min(len(values), most)
    return values[np.arange(n_taken) * len(values) // max(n_taken, 1)]
