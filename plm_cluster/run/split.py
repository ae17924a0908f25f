"""Which units of a run each part does. Stored parts rely on this, so it changes only with their format."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple


class Part(NamedTuple):
    number: int  # from 1
    of: int

    @staticmethod
    def parse(text: str | None) -> "Part | None":
        return Part(*map(int, text.split("/"))) if text else None

    def share(self, total: int) -> slice:
        """Of so many things in a row."""
        return slice(total * (self.number - 1) // self.of, total * self.number // self.of)

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class Stretch(NamedTuple):
    """From one share of some things in a row to another. They are exact, so that neighbours meet."""

    start: Fraction = Fraction(0)
    stop: Fraction = Fraction(1)

    def cut(self, place: int, of: int) -> "Stretch":
        width = (self.stop - self.start) / of
        return Stretch(self.start + place * width, self.start + (place + 1) * width)


ALL = Stretch()


class PartShare(NamedTuple):
    """What a part does of one trait: a stretch of each of some units, within one strip across all of them."""

    units: dict[int, Stretch]
    strip: Stretch
    is_whole: bool

    @property
    def is_first(self) -> bool:
        """True for one part of each trait."""
        return 0 in self.units and self.units[0].start == self.strip.start == 0


def shares_of(part: Part | None, n_units: Sequence[int], aspect: float | None) -> list[PartShare]:
    """One for each trait, given their numbers of units.

    The units stand in a row, which is cut evenly. If `aspect` is None they cannot be divided. Otherwise each is a
    rectangle, so many times wider than it is long. A part prepares the markers along both sides of its piece, so
    where parts outnumber units they are first cut into strips, which keeps the pieces near to square.
    """
    (number, n_parts), total = part or Part(1, 1), sum(n_units)
    n_strips = max(1, min(round(math.sqrt(n_parts * (aspect or 0) / total)), n_parts // len(n_units)))
    edges = [n_parts * strip // n_strips for strip in range(n_strips + 1)]
    first, last = next(pair for pair in itertools.pairwise(edges) if number <= pair[1])
    strip = Stretch(Fraction(first, n_parts), Fraction(last, n_parts))
    start, stop = Stretch(stop=Fraction(total)).cut(number - 1 - first, last - first)
    if aspect is None:
        start, stop = Fraction(math.ceil(start)), Fraction(math.ceil(stop))
    found = []
    for offset, end in itertools.pairwise([0, *itertools.accumulate(n_units)]):
        units = {
            unit - offset: Stretch(max(start - unit, ALL.start), min(stop - unit, ALL.stop))
            for unit in range(max(offset, math.floor(start)), min(end, math.ceil(stop)))
        }
        found.append(PartShare(units, strip, strip == ALL and start <= offset and end <= stop))
    return found
