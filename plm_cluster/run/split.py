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
        """This part's stretch of so many things in a row."""
        return slice(total * (self.number - 1) // self.of, total * self.number // self.of)

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class Stretch(NamedTuple):
    """From one share of some things in a row to another. The shares are exact, so that neighbours meet."""

    start: Fraction = Fraction(0)
    stop: Fraction = Fraction(1)

    def cut(self, place: int, of: int) -> "Stretch":
        """The piece at `place` among so many equal ones."""
        width = (self.stop - self.start) / of
        return Stretch(self.start + place * width, self.start + (place + 1) * width)


ALL = Stretch()


class PartShare(NamedTuple):
    """What a part does of one trait: a stretch along each of some units, within one strip across all of them."""

    units: dict[int, Stretch]  # by their numbers
    strip: Stretch
    is_whole: bool  # whether that is all of the trait

    @property
    def is_first(self) -> bool:
        """This is true for just one part of each trait."""
        return 0 in self.units and self.units[0].start == self.strip.start == 0


def shares_of(part: Part | None, n_units: Sequence[int], aspect: float | None) -> list[PartShare]:
    """A part's share of each trait, given the traits' numbers of units.

    All the units stand in a row, which is cut evenly. If `aspect` is None, a unit cannot be divided. Otherwise each is
    a rectangle of pairs, so many times wider than it is long. A part prepares the markers along both sides of its
    piece. So where parts outnumber units, the row is first cut lengthwise into strips, which keeps the pieces near to
    square.
    """
    number, n_parts = part or Part(1, 1)
    total = sum(n_units)
    for_square_pieces = round(math.sqrt(n_parts * (aspect or 0) / total))
    n_strips = max(1, min(for_square_pieces, n_parts // len(n_units)))
    # This part's strip is shared by the parts after `first`, up to `last`.
    edges = [n_parts * strip // n_strips for strip in range(n_strips + 1)]
    first, last = next((first, last) for first, last in itertools.pairwise(edges) if number <= last)
    strip = Stretch(Fraction(first, n_parts), Fraction(last, n_parts))
    start, stop = Stretch(stop=Fraction(total)).cut(number - 1 - first, last - first)
    if aspect is None:
        start = Fraction(math.ceil(start))
        stop = Fraction(math.ceil(stop))

    shares = []
    for trait_start, trait_stop in itertools.pairwise([0, *itertools.accumulate(n_units)]):
        units = {
            unit - trait_start: Stretch(max(start - unit, ALL.start), min(stop - unit, ALL.stop))
            for unit in range(max(trait_start, math.floor(start)), min(trait_stop, math.ceil(stop)))
        }
        is_whole = strip == ALL and start <= trait_start and trait_stop <= stop
        shares.append(PartShare(units, strip, is_whole))
    return shares
