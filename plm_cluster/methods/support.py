"""Support intervals, by TASSEL's rule.

On each side, an interval ends at the first neighbour that cannot replace the marker: with both in the final model, the
marker keeps p ≤ 0.05.
"""

from collections.abc import Sequence

import numpy as np

from ..genotypes import Places
from ..models.base import TraitModel
from ..models.search import Fit

_LEVEL = 0.05


class SupportIntervals:
    """For the markers `inside` a final fit. `candidates` are the markers that may be neighbours, in rising order."""

    def __init__(
        self, model: TraitModel, fit: Fit, inside: Sequence[int], places: Places, candidates: np.ndarray
    ) -> None:
        self._inside = inside
        self._places = places
        self._candidates = candidates[places.pos[candidates] > 0]
        self._scores_beside = model.scores_beside(fit, inside)

    def ends(self, place: int) -> tuple[int, int] | None:
        """The markers at the two ends, for the marker at a place in `inside`. None if that has no position."""
        _, chrom, pos = self._places
        index = self._inside[place]
        if chrom[index] < 0 or pos[index] <= 0:
            return None
        on_chromosome = self._candidates[chrom[self._candidates] == chrom[index]]
        by_position = on_chromosome[np.argsort(pos[on_chromosome], kind="stable")]
        at = int(np.argmax(by_position == index))
        start = self._walk(place, by_position[:at][::-1])
        end = self._walk(place, by_position[at + 1 :])
        return start, end

    def _walk(self, place: int, neighbours: np.ndarray) -> int:
        """The first of the neighbours that cannot replace the marker, or else the last."""
        for neighbour, score in zip(neighbours.tolist(), self._scores_beside(place, neighbours), strict=True):
            if 10**-score <= _LEVEL:
                return neighbour
        return int(neighbours[-1]) if len(neighbours) else self._inside[place]
