"""From the numbers in a table or an array to the smallest coding that holds them, if they are all dosages."""

import math
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import Coding, dosage_coding
from . import text

LARGEST = 100  # no dosage is further from zero
_USUAL_MARKS = (-1, 9, 99)  # other programs write these for a missing call
_OVERSHOOT = 0.25  # imputed dosages may lie this far outside their range


def says_no_mark(missing_call: str | None) -> bool:
    """`--missing-call=NA` says that every number is a dosage."""
    return missing_call is not None and missing_call.upper() == "NA"


def _numeric_marks(missing_call: str | None) -> list[float]:
    """The numbers that stand for a missing call: -9 and the like, and the user's mark if that is a number."""
    if says_no_mark(missing_call):
        return []
    given = text.number(missing_call or "")
    return [*text.SENTINELS, math.nan if given is None else given]


class Survey:
    """Sees every value once, and then chooses the coding. `missing_call` is the user's mark, if one was given."""

    def __init__(self, name: str, missing_call: str | None) -> None:
        self._name = name
        self.mark = missing_call
        self._marks = np.array(_numeric_marks(missing_call), np.float32)
        self._marks_seen: set[float] = set()
        self._lowest: list[float] = []  # the two lowest distinct values, in rising order
        self._highest: list[float] = []  # the two highest, also in rising order
        self._halves: set[float] | None = set()  # the distinct values, or None once one is no multiple of 0.5
        self._n_decimals = 0  # how many the values need, up to 5

    def clean(self, values: np.ndarray) -> np.ndarray:
        """Values as float32, with NaN for the marks of a missing call."""
        values = np.array(values, np.float32)
        values[np.isin(values, self._marks)] = np.nan
        return values

    def see(self, values: np.ndarray) -> int | None:
        """Take note of some values. Give the flat place of the first that cannot be a dosage, if there is any."""
        distinct = np.unique(values)
        is_mark = np.isin(distinct, self._marks)
        self._marks_seen.update(distinct[is_mark].tolist())
        distinct = distinct[~is_mark & ~np.isnan(distinct)].astype(np.float64)
        too_large = distinct[np.abs(distinct) > LARGEST]
        if len(too_large):
            return int(np.argmax(np.isin(values, too_large)))
        self._lowest = sorted({*self._lowest, *distinct[:2].tolist()})[:2]
        self._highest = sorted({*self._highest, *distinct[-2:].tolist()})[-2:]
        if self._halves is not None:
            are_halves = not (distinct * 2 % 1).any()
            self._halves = self._halves.union(distinct.tolist()) if are_halves else None
        while self._n_decimals < 5 and (np.round(distinct, self._n_decimals).astype(np.float32) != distinct).any():
            self._n_decimals += 1
        return None

    def coding(self) -> tuple[Coding, list[str]]:
        """The coding, and what the log should say of it."""
        if not self._lowest:
            raise InputError(f"{self._name} holds no genotypes: every call is missing.")
        self._refuse_likely_marks()
        notes = [f"{self._name}: {value:g} is taken as a missing call." for value in sorted(self._marks_seen)]
        if self._halves == {1, 2, 3}:
            notes.append(f"{self._name}: 1, 2 and 3 are taken as a diploid's three calls.")
            return Coding(2, 1.0, 1.0, 3.0), notes
        low, high = self._range()
        if self._halves is not None:
            for scale in (1.0, 0.5):
                if high - low <= 2 * scale and all(value % scale == 0 for value in self._halves):
                    return Coding(2, scale, float(low), float(high)), notes
        coding = dosage_coding(low, high)
        n_decimals_kept = round(-math.log10(coding.scale))
        if self._n_decimals > n_decimals_kept:
            notes.append(f"{self._name}: dosages are rounded to {n_decimals_kept} decimals.")
        return coding, notes

    def _range(self) -> tuple[float, float]:
        """The lowest and highest dosage of the coding. They are whole numbers, as a rule, and span at least 0 to 1."""
        least = self._lowest[0]
        most = self._highest[-1]
        low = min(0.0, math.floor(least))
        high = max(math.ceil(most), 1.0)
        # Imputed dosages may overshoot a little. To round 2.01 up to 3 would spoil every allele frequency.
        if self._halves is None and most - min(0, least) < 3 <= high - low:
            low = min(0, math.floor(least * 100) / 100)
            high = math.ceil(most * 100) / 100
        return low, high

    def _refuse_likely_marks(self) -> None:
        """Other programs write a missing call as -1, 3, 9 or 99: one whole number that is cut off from the rest."""
        least = self._lowest[0]
        most = self._highest[-1]
        if says_no_mark(self.mark) or least in (most, -most):
            return
        second_least = self._lowest[1]
        second_most = self._highest[0]
        # Each extreme is set against the range of the other values.
        for extreme, low, high in ((most, least, second_most), (least, second_least, most)):
            if extreme % 1 or not self._is_cut_off(extreme, low, high):
                continue
            cause = f"{self._name} holds {extreme:g} beside calls of {low:g} to {high:g}"
            if self.mark is None:
                raise InputError(
                    f"{cause}, which may be a dosage or mark a missing call. Add --missing-call={extreme:g} if it is "
                    "missing, or --missing-call=NA if it is a dosage."
                )
            if extreme in _USUAL_MARKS:
                raise InputError(f"{cause}, and --missing-call is {self.mark}. Write one mark for every missing call.")

    def _is_cut_off(self, extreme: float, low: float, high: float) -> bool:
        """Whether the lowest or highest value stands apart from the others, which run from `low` to `high`."""
        if extreme < low:
            is_below_dosages = low >= -_OVERSHOOT and high > 1
            return extreme < 0 and (is_below_dosages or (extreme < -2 and low - extreme >= 2))
        if extreme <= 2:
            return False
        if self._halves in ({1, 2, 3}, {0, 2, 4}):
            return False
        others_are_diploid = high <= 2 and high - low <= 2
        if others_are_diploid:
            return True
        if self._halves is None:
            return extreme - high >= 1
        if extreme % 2:  # the ploidy plus 1 is a usual mark
            return True
        others = sorted(self._halves)[:-1]
        return extreme - high >= 2 * _least_step(others)


def _least_step(values: Sequence[float]) -> float:
    """The smallest gap between some sorted values, but at least 1."""
    return max(1.0, float(np.diff(values).min(initial=LARGEST))) if len(values) > 1 else 1.0


def not_a_dosage(where: str, sample: str, marker: str, cell: object) -> InputError:
    return InputError(
        f"{where}: the genotype of {sample} at {marker} is {quoted(cell)}, which is not a dosage. Write a number from "
        f"-{LARGEST} to {LARGEST} or NA, or name your own mark for a missing call with --missing-call. "
        "A table's calls are all numbers or all letters. Delete any row or column that is not a genotype."
    )
