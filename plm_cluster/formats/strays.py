"""Find a "stray": a row or a column of numbers that stands among genotypes, and is too unlike them to be genotypes.

`roles.find_labels` sets such a column aside if the first rows make it plain. This module sees every value, and refuses
a table in which a stray remains.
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
_FEWEST = 8  # it takes this many rows, and this many columns, to show what is usual


class _ValueSpan(NamedTuple):
    """The values of one row or column."""

    low: float
    high: float
    mean: float
    name: str


def _is_too_high(span: _ValueSpan, usual: float) -> bool:
    """Whether a row or column reaches too far above `usual`, which is the highest dosage of most.

    Where alleles are rare, a polyploid's highest dosages are in a few markers, but those markers are low on average.
    """
    if span.high > 3 * usual:
        return True
    allowance = 0.99 if usual == 2 else 2
    return span.high > usual + allowance and span.mean > 0.75 * usual


class _Extremes:
    """The rows, or the columns, that reach highest and lowest, and those that are mostly fractions."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._n_seen = 0
        self._highest: list[_ValueSpan] = []
        self._lowest: list[_ValueSpan] = []
        self._fractional: list[str] = []

    def add(self, names: Sequence[str], summary: "_ValueSummary") -> None:
        is_empty = summary.n_values == 0
        lows = np.where(is_empty, 0, summary.low)
        highs = np.where(is_empty, 0, summary.high)
        means = summary.total / np.maximum(summary.n_values, 1)
        # A marker whose missing calls were filled with its mean has only one fraction, and so does not count.
        has_several_fractions = summary.lowest_fraction < summary.highest_fraction
        is_fractional = (2 * summary.n_fractions > summary.n_values) & has_several_fractions
        n_kept = _MOST_STRAYS + 1
        self._n_seen += len(names)
        highest = np.argsort(-highs, kind="stable")[:n_kept]
        lowest = np.argsort(lows, kind="stable")[:n_kept]
        extreme = np.union1d(highest, lowest)
        spans = [
            _ValueSpan(float(lows[place]), float(highs[place]), float(means[place]), names[place]) for place in extreme
        ]
        self._highest = heapq.nlargest(n_kept, self._highest + spans, key=lambda span: span.high)
        self._lowest = heapq.nsmallest(n_kept, self._lowest + spans, key=lambda span: span.low)
        room = n_kept - len(self._fractional)
        self._fractional += [names[place] for place in np.flatnonzero(is_fractional)[:room]]

    def stray(self, calls_in: str | None) -> tuple[int, str] | None:
        """How many of the rows or columns stand out, and a message about the first. None if there is no stray."""
        n_allowed = min(_MOST_STRAYS, self._n_seen // 4)
        low, high = dosage_range(self._lowest[n_allowed].low, self._highest[n_allowed].high)
        outside = [span for span in self._highest if _is_too_high(span, high)]
        outside += [span for span in self._lowest if span.low <= low - 1 and high - span.low > 3]
        if outside:
            first = outside[0]
            extreme = first.high if first.high > high else first.low
            mark_hint = "" if extreme % 1 else f" Add --missing-call={extreme:g} if it is missing."
            return len(set(outside)), (
                f"the {self._kind} {quoted(first.name)} runs from {first.low:g} to {first.high:g}, "
                f"and most others lie within {low:g} to {high:g}. {_REMEDY}{mark_hint}"
            )
        if calls_in == self._kind and 0 < len(self._fractional) <= n_allowed // 2:
            cause = f"the {self._kind} {quoted(self._fractional[0])} holds fractions, and most others hold calls."
            return len(self._fractional), f"{cause} {_REMEDY}"
        return None


class _ValueSummary(NamedTuple):
    """A summary of each row, or of each column so far. A "fraction" is a value that lies near no call."""

    low: np.ndarray
    high: np.ndarray
    lowest_fraction: np.ndarray
    highest_fraction: np.ndarray
    n_fractions: np.ndarray
    n_values: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, fractions: np.ndarray, axis: int) -> "_ValueSummary":
        return cls(
            np.fmin.reduce(values, axis, initial=np.inf),
            np.fmax.reduce(values, axis, initial=-np.inf),
            np.fmin.reduce(fractions, axis, initial=np.inf),
            np.fmax.reduce(fractions, axis, initial=-np.inf),
            np.count_nonzero(~np.isnan(fractions), axis),
            np.count_nonzero(~np.isnan(values), axis),
            np.asarray(np.nansum(values, axis, np.float64)),
        )

    def joined(self, other: "_ValueSummary") -> "_ValueSummary":
        return _ValueSummary(
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            lowest_fraction=np.minimum(self.lowest_fraction, other.lowest_fraction),
            highest_fraction=np.maximum(self.highest_fraction, other.highest_fraction),
            n_fractions=self.n_fractions + other.n_fractions,
            n_values=self.n_values + other.n_values,
            total=self.total + other.total,
        )


class Strays:
    """Sees all of a table's values, and then refuses any stray. `kinds` are a message's words for a row and a column.

    `calls_in` is the kind that holds one marker's calls. If it is given, a marker of fractions among markers of calls
    is a stray too.
    """

    def __init__(self, name: str, column_names: Sequence[str], kinds: tuple[str, str], calls_in: str | None) -> None:
        self._name = name
        self._column_names = column_names
        row_kind, self._column_kind = kinds
        self._calls_in = calls_in
        self._rows = _Extremes(row_kind)
        self._n_rows = 0
        self._columns: _ValueSummary | None = None

    def see(self, row_names: Sequence[str], values: np.ndarray) -> None:
        """Take note of some more rows, which have NaN for each missing call."""
        is_near_call = (np.abs(values - np.rint(values)) < _NEAR_CALL) | (values == 0.5)
        fractions = np.where(is_near_call, np.nan, values)
        self._rows.add(row_names, _ValueSummary.of(values, fractions, axis=1))
        self._n_rows += len(values)
        columns = _ValueSummary.of(values, fractions, axis=0)
        self._columns = self._columns.joined(columns) if self._columns else columns

    def refuse(self) -> None:
        """Raise an error if there is a stray. If both rows and columns stand out, the fewer are blamed."""
        if not self._columns or min(self._n_rows, len(self._column_names)) < _FEWEST:
            return
        columns = _Extremes(self._column_kind)
        columns.add(self._column_names, self._columns)
        are_mostly_calls = self._columns.n_fractions.sum() < 0.15 * self._columns.n_values.sum()
        calls_in = self._calls_in if are_mostly_calls else None
        findings = [finding for finding in (columns.stray(calls_in), self._rows.stray(calls_in)) if finding]
        if findings:
            _, message = min(findings, key=lambda finding: finding[0])
            raise InputError(f"{self._name}: {message}")
