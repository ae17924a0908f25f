"""From the numbers in a table or an array to the smallest coding that holds them."""

import math

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import MAX_DOSAGE_CODE, Coding
from . import text

LARGEST = 100  # no dosage is further from zero
_NEVER_DOSAGES = (-9, -99, -999, -9999)


class Survey:
    """Sees every value once, and then chooses the coding. `missing_call` is the user's mark, if one was given."""

    def __init__(self, name: str, missing_call: str | None) -> None:
        self._name, self._given = name, missing_call is not None
        self.mark = missing_call
        own = text.number(missing_call or "")
        self._marks = np.array([] if own is None else [own] if self._given else _NEVER_DOSAGES, np.float32)
        self._marked: set[float] = set()
        self._low, self._high = math.inf, -math.inf
        self._halves: set[float] | None = set()  # the values, while all are multiples of 0.5
        self._finest = 0  # decimals needed, up to 5

    def clean(self, values: np.ndarray) -> np.ndarray:
        """Values as float32, with NaN for the marks of a missing call."""
        values = np.array(values, np.float32)
        values[np.isin(values, self._marks)] = np.nan
        return values

    def see(self, values: np.ndarray) -> int | None:
        """Take note of some values. Give the flat place of one that cannot be a dosage, if there is any."""
        distinct = np.unique(values)
        marked = np.isin(distinct, self._marks)
        self._marked.update(distinct[marked].tolist())
        distinct = distinct[~marked & ~np.isnan(distinct)].astype(np.float64)
        if len(wild := distinct[np.abs(distinct) > LARGEST]):
            return int(np.argmax(values == wild[0]))
        self._low, self._high = distinct.min(initial=self._low), distinct.max(initial=self._high)
        if self._halves is not None:
            self._halves = None if (distinct * 2 % 1).any() else self._halves.union(distinct.tolist())
        while self._finest < 5 and (np.round(distinct, self._finest).astype(np.float32) != distinct).any():
            self._finest += 1
        return None

    def coding(self) -> tuple[Coding, list[str]]:
        """The coding, and what the log should say of it."""
        if self._low > self._high:
            raise InputError(f"{self._name} holds no genotypes: every call is missing.")
        self._refuse_likely_marks()
        low = min(0, math.floor(self._low))
        high = max(math.ceil(self._high), 1)
        notes = [f"{self._name}: {value:g} is taken as a missing call." for value in sorted(self._marked)]
        if self._halves is not None:
            for scale in (1.0, 0.5):
                if high - low <= 2 * scale and all(value % scale == 0 for value in self._halves):
                    return Coding(2, scale, float(low), float(high)), notes
        decimals = next(d for d in (4, 3, 2) if (high - low) * 10**d <= MAX_DOSAGE_CODE)
        if self._finest > decimals:
            notes.append(f"{self._name}: dosages are rounded to {decimals} decimals.")
        return Coding(16, 10.0**-decimals, float(low), float(high)), notes

    def _refuse_likely_marks(self) -> None:
        """Other programs write a missing call as -1, 3, 5 or 9 beside 0, 1 and 2."""
        if self._given or self._halves is None or 2 not in self._halves:
            return
        others = self._halves - {0, 1, 2}
        if len(others) == 1 and (odd := others.pop()) in (-1, 3, 5, 9, 99):
            raise InputError(
                f"{self._name} holds {odd:g} beside calls of 0 to 2, which may be a dosage or mark a missing call. "
                f"Add --missing-call={odd:g} if it is missing, or --missing-call=NA if it is a dosage."
            )


def not_a_dosage(where: str, sample: str, marker: str, cell: object) -> InputError:
    return InputError(
        f"{where}: the genotype of {sample} at {marker} is {quoted(cell)}, which is not a dosage. Write a number from "
        f"-{LARGEST} to {LARGEST} or NA, or name your own mark for a missing call with --missing-call."
    )
