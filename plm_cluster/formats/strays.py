"""Find a row or a column of numbers that stands among genotypes, and is too unlike the rest to be one of them.

`roles.find_labels` sets such a column aside if the first rows make it plain. This sees every value, and refuses.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError, quoted
from .roles import dosage_range

_MOST_STRAYS = 20  # where more stand out, or more than a quarter of all, they are the genotypes' own range
_NEAR_CALL = 0.15  # most imputed dosages lie this close to a whole number, and most values of a trait do not
_REMEDY = (
    "If it is a trait or a part of a map, it is not a genotype: take it out of this table. "
    "If it holds dosages too, add --missing-call=NA."
)
_FEWEST = 8  # rows and columns that can show what is usual


class _Span(NamedTuple):
    low: float
    high: float
    mean: float
    name: str


def _is_too_high(span: _Span, usual: float) -> bool:
    """Where alleles are rare, a polyploid's highest dosages are in a few markers, but those are low on average."""
    if span.high > 3 * usual:
        return True
    return span.high > usual + (0.99 if usual == 2 else 2) and span.mean > 0.75 * usual


class _Side:
    """The rows, or the columns: those that reach highest and lowest, and those that are mostly fractions."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._size = 0
        self._highest: list[_Span] = []
        self._lowest: list[_Span] = []
        self._fractional: list[str] = []

    def add(self, names: Sequence[str], summary: "_Summary") -> None:
        is_empty = summary.n_values == 0
        lows = np.where(is_empty, 0, summary.low)
        highs = np.where(is_empty, 0, summary.high)
        means = summary.total / np.maximum(summary.n_values, 1)
        # A marker whose missing calls were filled with its mean has only one fraction, and so does not count.
        is_fractional = (2 * summary.n_fractions > summary.n_values) & (
            summary.lowest_fraction < summary.highest_fraction
        )
        kept = _MOST_STRAYS + 1
        self._size += len(names)
        extreme = np.union1d(np.argsort(-highs, kind="stable")[:kept], np.argsort(lows, kind="stable")[:kept])
        spans = [_Span(float(lows[place]), float(highs[place]), float(means[place]), names[place]) for place in extreme]
        self._highest = heapq.nlargest(kept, self._highest + spans, key=lambda span: span.high)
        self._lowest = heapq.nsmallest(kept, self._lowest + spans, key=lambda span: span.low)
        self._fractional += [names[place] for place in np.flatnonzero(is_fractional)[: kept - len(self._fractional)]]

    def stray(self, calls_in: str | None) -> tuple[int, str] | None:
        """How many stand out, and a message on the first of them."""
        n_allowed = min(_MOST_STRAYS, self._size // 4)
        low, high = dosage_range(self._lowest[n_allowed].low, self._highest[n_allowed].high)
        outside = [span for span in self._highest if _is_too_high(span, high)]
        outside += [span for span in self._lowest if span.low <= low - 1 and high - span.low > 3]
        if outside:
            first = outside[0]
            odd = first.high if first.high > high else first.low
            as_mark = "" if odd % 1 else f" Add --missing-call={odd:g} if it is missing."
            return len(set(outside)), (
                f"the {self._kind} {quoted(first.name)} runs from {first.low:g} to {first.high:g}, "
                f"and most others lie within {low:g} to {high:g}. {_REMEDY}{as_mark}"
            )
        if calls_in == self._kind and 0 < len(self._fractional) <= n_allowed // 2:
            cause = f"the {self._kind} {quoted(self._fractional[0])} holds fractions, and most others hold calls."
            return len(self._fractional), f"{cause} {_REMEDY}"
        return None


class _Summary(NamedTuple):
    """Of each row, or of each column so far."""

    low: np.ndarray
    high: np.ndarray
    lowest_fraction: np.ndarray
    highest_fraction: np.ndarray
    n_fractions: np.ndarray
    n_values: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, fractions: np.ndarray, axis: int) -> "_Summary":
        return cls(
            np.fmin.reduce(values, axis, initial=np.inf),
            np.fmax.reduce(values, axis, initial=-np.inf),
            np.fmin.reduce(fractions, axis, initial=np.inf),
            np.fmax.reduce(fractions, axis, initial=-np.inf),
            np.count_nonzero(~np.isnan(fractions), axis),
            np.count_nonzero(~np.isnan(values), axis),
            np.asarray(np.nansum(values, axis, np.float64)),
        )

    def joined(self, other: "_Summary") -> "_Summary":
        ways = np.minimum, np.maximum, np.minimum, np.maximum, np.add, np.add, np.add
        return _Summary(*(way(ours, theirs) for way, ours, theirs in zip(ways, self, other, strict=True)))


class Strays:
    """`kinds` are the words for a row and for a column in a message.

    `calls_in` is the kind that holds a marker's calls, if one of fractions among those is to count as a stray.
    """

    def __init__(self, name: str, column_names: Sequence[str], kinds: tuple[str, str], calls_in: str | None) -> None:
        self._name = name
        self._column_names = column_names
        self._column_kind = kinds[1]
        self._calls_in = calls_in
        self._rows = _Side(kinds[0])
        self._n_rows = 0
        self._columns: _Summary | None = None

    def see(self, row_names: Sequence[str], values: np.ndarray) -> None:
        """Some more rows, with NaN for each missing call."""
        fractions = np.where((np.abs(values - np.rint(values)) < _NEAR_CALL) | (values == 0.5), np.nan, values)
        self._rows.add(row_names, _Summary.of(values, fractions, axis=1))
        self._n_rows += len(values)
        columns = _Summary.of(values, fractions, axis=0)
        self._columns = self._columns.joined(columns) if self._columns else columns

    def refuse(self) -> None:
        if not self._columns or min(self._n_rows, len(self._column_names)) < _FEWEST:
            return
        columns = _Side(self._column_kind)
        columns.add(self._column_names, self._columns)
        are_mostly_calls = self._columns.n_fractions.sum() < 0.15 * self._columns.n_values.sum()
        calls_in = self._calls_in if are_mostly_calls else None
        found = columns.stray(calls_in), self._rows.stray(calls_in)
        if any(found):
            _, message = min(filter(None, found), key=lambda own: own[0])
            raise InputError(f"{self._name}: {message}")
