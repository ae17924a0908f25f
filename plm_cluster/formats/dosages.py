"""From the numbers in a table or an array to the smallest coding that holds them."""

import math

import numpy as np

from ..errors import InputError, quoted
from ..genotypes import Coding, dosage_coding
from . import text

LARGEST = 100  # no dosage is further from zero


class Survey:
    """Sees every value once, and then chooses the coding. `missing_call` is the user's mark, if one was given."""

    def __init__(self, name: str, missing_call: str | None) -> None:
        self._name, self._given = name, missing_call is not None
        self.mark = missing_call
        own = text.number(missing_call or "")
        self._marks = np.array([] if own is None else [own] if self._given else text.SENTINELS, np.float32)
        self._marked: set[float] = set()
        self._low, self._high = math.inf, -math.inf
        self._halves: set[float] | None = set()  # the values, while all are multiples of 0.5
        self._second_low, self._second_high = math.inf, -math.inf  # the next values in from those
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
        lows = sorted({self._low, self._second_low, *distinct[:2].tolist()})
        highs = sorted({self._high, self._second_high, *distinct[-2:].tolist()}, reverse=True)
        self._low, self._second_low, *_ = *lows, math.inf
        self._high, self._second_high, *_ = *highs, -math.inf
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
        low, high = min(0.0, math.floor(self._low)), max(math.ceil(self._high), 1.0)
        # Imputed dosages may overshoot a little. To round 2.01 up to 3 would spoil every allele frequency.
        if self._halves is None and self._high - min(0, self._low) < 3 <= high - low:
            low, high = min(0, math.floor(self._low * 100) / 100), math.ceil(self._high * 100) / 100
        notes = [f"{self._name}: {value:g} is taken as a missing call." for value in sorted(self._marked)]
        if self._halves is not None:
            for scale in (1.0, 0.5):
                if high - low <= 2 * scale and all(value % scale == 0 for value in self._halves):
                    return Coding(2, scale, float(low), float(high)), notes
        coding = dosage_coding(low, high)
        if self._finest > (decimals := round(-math.log10(coding.scale))):
            notes.append(f"{self._name}: dosages are rounded to {decimals} decimals.")
        return coding, notes

    def _refuse_likely_marks(self) -> None:
        """Other programs write a missing call as -1, 3, 5 or 9: one whole number outside the range of the rest."""
        if self._given or self._low in (self._high, -self._high):
            return
        ends = (self._low, self._second_low, self._high), (self._high, self._low, self._second_high)
        for odd, low, high in ends:
            spoils = abs(odd) > 2 or (odd < 0 <= low and high > 1)
            if spoils and odd % 1 == 0 and low >= -1 and high <= min(2, low + 2):
                raise InputError(
                    f"{self._name} holds {odd:g} beside calls of {low:g} to {high:g}, which may be a dosage or mark a "
                    f"missing call. Add --missing-call={odd:g} if it is missing, "
                    "or --missing-call=NA if it is a dosage."
                )


def not_a_dosage(where: str, sample: str, marker: str, cell: object) -> InputError:
    return InputError(
        f"{where}: the genotype of {sample} at {marker} is {quoted(cell)}, which is not a dosage. Write a number from "
        f"-{LARGEST} to {LARGEST} or NA, or name your own mark for a missing call with --missing-call. "
        "Names come first, and every later column holds genotypes; calls in letters need the HapMap format."
    )
