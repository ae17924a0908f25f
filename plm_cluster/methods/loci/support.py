"""The support interval of each marker that a selection has in its final fit.

`intervals.py` gives the usual rule. By TASSEL's, an interval ends on each side at the first neighbour that cannot
replace the marker: with both in the final model, the marker keeps p ≤ 0.05.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...models.base import TraitModel
from ...models.search import Fit
from .genome import Genome
from .intervals import Interval, Intervals

_LEVEL = 0.05

Support = Callable[[int], Interval | None]  # from a marker's place among those inside the fit


def covering_support(model: TraitModel, fit: Fit, inside: Sequence[int], intervals: Intervals) -> Support:
    tested = intervals.genotypes.as_in(model, fit)
    backend = intervals.genotypes.backend
    return lambda place: intervals.around(inside[place], tested, model.adjuster(fit, inside, [inside[place]], backend))


def tassels_support(model: TraitModel, fit: Fit, inside: Sequence[int], genome: Genome) -> Support:
    scores_beside = model.scores_beside(fit, inside)
    positions = genome.places.pos

    def walk(place: int, neighbours: np.ndarray) -> int:
        """The first of the neighbours that cannot replace the marker, or else the last."""
        for neighbour, score in zip(neighbours.tolist(), scores_beside(place, neighbours), strict=True):
            if 10**-score <= _LEVEL:
                return neighbour
        return int(neighbours[-1]) if len(neighbours) else inside[place]

    def support(place: int) -> Interval | None:
        if genome.position(inside[place]) is None:
            return None
        placed = genome.chromosome_of(inside[place]).placed
        at = int(np.argmax(placed == inside[place]))
        first = walk(place, placed[:at][::-1])
        last = walk(place, placed[at + 1 :])
        return Interval(int(positions[first]), int(positions[last]), first, last)

    return support
