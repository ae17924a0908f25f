"""`cor.tsv`, and the strongest correlations in the log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..errors import count
from ..log import Log
from ..methods.correlations import Correlations
from ..tsv import table_text

COR = "cor.tsv"
_SHOWN_PAIRS = 10
_PIECE_ROWS = 1 << 17


class CorrelationTable:
    """A row for each pair. It may have millions, so they are made only when they are asked for.

    `labels` has a row for each trait or marker, and their names in its first column.
    """

    def __init__(self, correlations: Correlations, labels: pd.DataFrame) -> None:
        self._labels = labels
        self._first, self._second = np.triu_indices(len(labels), 1)
        self._n = correlations.n[self._first, self._second]
        self._r = correlations.r[self._first, self._second]

    def whole(self) -> pd.DataFrame:
        return self._rows(slice(None))

    def texts(self) -> Iterator[str]:
        """The file, in pieces. The first has the header, even if there is no pair."""
        for start in range(0, max(len(self._r), 1), _PIECE_ROWS):
            yield table_text(self._rows(slice(start, start + _PIECE_ROWS)), start == 0)

    def report(self, log: Log) -> None:
        sizes = pd.Series(np.abs(self._r).round(9))  # so that rounding error does not decide the order of ties
        strongest = self._rows(sizes.nlargest(_SHOWN_PAIRS).index.to_numpy())
        kind = self._labels.columns[0]
        header = [f"{kind}1", f"{kind}2", "n", "r"]
        rows = [[first, second, n, f"{r:.4f}"] for first, second, n, r in strongest[header].to_numpy(object)]
        log.say(f"\nThe strongest of {count(len(self._r), 'correlation')}:")
        log.table(header, rows)

    def _rows(self, pairs: slice | np.ndarray) -> pd.DataFrame:
        first = self._labels.take(self._first[pairs]).reset_index(drop=True)
        second = self._labels.take(self._second[pairs]).reset_index(drop=True)
        table = pd.concat([first.add_suffix("1"), second.add_suffix("2")], axis=1)
        table["n"] = self._n[pairs]
        table["r"] = self._r[pairs]
        if "marker" in self._labels:
            table["r2"] = self._r[pairs] ** 2
        return table
