"""Columns of text as bytes, with no Python object for a cell, and the lines that such columns make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .native import Kernel

_TAB = ord("\t")
_LINE_FEED = ord("\n")


class Texts(NamedTuple):
    """Cell i is the UTF-8 in `data[starts[i] : stops[i]]`. For several columns, the bounds are rows x columns."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Texts":
        """No string may have a line feed."""
        lines = bytearray(b"\n").join([*(string.encode(errors="surrogatepass") for string in strings), b""])
        return cls.of_lines(np.frombuffer(lines, np.uint8))

    @classmethod
    def of_lines(cls, data: np.ndarray) -> "Texts":
        """From bytes in which a line feed ends each cell."""
        stops = np.flatnonzero(data == _LINE_FEED)
        starts = np.zeros_like(stops)
        np.add(stops[:-1], 1, out=starts[1:])
        return cls(data, starts, stops)

    def take(self, rows: np.ndarray | slice) -> "Texts":
        return Texts(self.data, self.starts[rows], self.stops[rows])

    def strings(self) -> list[str]:
        data = self.data.data
        bounds = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [str(data[start:stop], "utf-8", "surrogatepass") for start, stop in bounds]

    def replaced(self, is_replaced: np.ndarray, others: "Texts") -> "Texts":
        """With other text in some cells. `others` has one cell for each of those, or one for all."""
        if not is_replaced.any():
            return self
        starts = self.starts.copy()
        stops = self.stops.copy()
        starts[is_replaced] = others.starts + len(self.data)
        stops[is_replaced] = others.stops + len(self.data)
        return Texts(np.concatenate([self.data, others.data]), starts, stops)


def lines_of(columns: Sequence[Texts]) -> memoryview:
    """A line for each row, with tabs between its cells."""
    n_rows = len(columns[0].starts)
    if not n_rows:
        return memoryview(b"")
    blocks = [(data, starts.reshape(n_rows, -1), stops.reshape(n_rows, -1)) for data, starts, stops in columns]
    lengths = np.zeros(n_rows, np.int64)
    for _, starts, stops in blocks:
        _add_lengths(starts, stops, lengths)
    ends = lengths.cumsum()
    lines = np.empty(ends[-1], np.uint8)
    places = ends - lengths
    for data, starts, stops in blocks:
        _add_cells(data, starts, stops, lines, places)
    lines[ends - 1] = _LINE_FEED
    return lines.data


@Kernel
def _add_lengths(starts: np.ndarray, stops: np.ndarray, lengths: np.ndarray) -> None:
    """Add to each row's length that of its cells, each with a tab."""
    for row in range(len(starts)):
        for column in range(starts.shape[1]):
            lengths[row] += stops[row, column] - starts[row, column] + 1


@Kernel
def _add_cells(data: np.ndarray, starts: np.ndarray, stops: np.ndarray, lines: np.ndarray, places: np.ndarray) -> None:
    """Copy each row's cells, each with a tab, to the row's place in `lines`, and move that place past them."""
    for row in range(len(starts)):
        place = places[row]
        for column in range(starts.shape[1]):
            for at in range(starts[row, column], stops[row, column]):
                lines[np.uint64(place)] = data[np.uint64(at)]  # an unsigned index is not checked for a minus sign
                place += 1
            lines[place] = _TAB
            place += 1
        places[row] = place
