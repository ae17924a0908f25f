"""An outline of all the single-marker tests, of bounded size: the best of each window, and an evenly spaced sample.

Windows are counted over all the ranks' markers, so that an outline does not depend on how those are shared.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.gains import Gains
from ..engine.marker_tests import MarkerTests
from ..engine.nested import NestedGains

WINDOWS = 1 << 15
SAMPLED = 1 << 14  # markers, at most
Outline = dict[str, Any]  # `index`, `best` and `sample`; the values are F with `df` left, or if that is 0, -log10 p


class Spacing(NamedTuple):
    n_markers: int
    first: int  # the place of this rank's first marker among them

    @property
    def width(self) -> int:
        return -(-self.n_markers // WINDOWS)

    @property
    def stride(self) -> int:
        return -(-self.n_markers // SAMPLED)

    def bests(self, positions: np.ndarray, values: np.ndarray, indices: np.ndarray) -> dict[str, np.ndarray]:
        """This rank's part of an outline, from some of its markers. `indices` are those of its whole slice."""
        windows, values = (positions.astype(np.int64) + self.first) // self.width, values.astype(np.float32)
        rows = _first_best(windows, values, positions)
        return {"window": windows[rows], "index": indices[positions[rows]], "best": values[rows]}


def _first_best(windows: np.ndarray, values: np.ndarray, order: np.ndarray) -> np.ndarray:
    np.maximum.at(best := np.zeros(WINDOWS, values.dtype), windows, values)
    rows = np.flatnonzero((values == best[windows]) & (values > 0))
    rows = rows[np.argsort(order[rows], kind="stable")]
    return rows[np.diff(windows[rows], prepend=-1) > 0]


def joined(parts: Sequence[dict[str, np.ndarray]], sample: np.ndarray, df: int) -> Outline:
    windows, indices, best = (np.concatenate([own[name] for own in parts]) for name in ("window", "index", "best"))
    rows = _first_best(windows, best, indices)
    return {"index": indices[rows], "best": best[rows], "sample": sample.astype(np.float32), "df": df}


def outline_of(gains: Gains | NestedGains, spacing: Spacing, comm: Comm) -> Outline | None:
    """Collective. On the root, that of a model before its first step."""
    phase = -spacing.first % spacing.stride
    if isinstance(gains, Gains):
        tests, df = MarkerTests(gains), gains.model.df_resid - 1
        (positions, values), sample = (
            tests.window_bests(spacing.width, spacing.first),
            tests.sample(phase, spacing.stride),
        )
    else:
        values, df = gains.scores()[0], 0
        positions, sample = np.arange(len(values)), values[phase :: spacing.stride]
    parts = comm.gather((spacing.bests(positions, values, gains.markers.indices), sample[sample >= 0]))
    return joined([own for own, _ in parts], np.concatenate([own for _, own in parts]), df) if parts else None
