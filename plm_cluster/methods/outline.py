"""An outline of all the single-marker tests, of bounded size: the best of each window, and an evenly spaced sample.

Manhattan and QQ plots are drawn from it. Windows are counted over all the ranks' markers, so that an outline does not
depend on how those are shared.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from ..comm import Comm
from ..engine.reader import spans
from ..models.base import OutlinePoints, Scores
from ..models.calibration import Calibration
from ..stats.calibration import nominal_scores
from ..stats.distributions import f_of_scores, least_f
from ..stats.least_squares import PERFECT
from ..stats.saddlepoint import CHECKED_P

WINDOWS = 1 << 15
SAMPLED = 1 << 14  # markers, at most
_BY_CHANCE = 100  # markers
_AT_ONCE = 1 << 16  # values, so that those of a large slice take no new pages


class Outline(TypedDict):
    """Its values are F with `df` left or, if that is 0, -log10 p. Checkpoints store it."""

    index: np.ndarray  # of the best marker of each window
    best: np.ndarray  # those markers' values
    sample: np.ndarray
    df: float


class WindowBests(NamedTuple):
    """One rank's part of an outline."""

    windows: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class Spacing(NamedTuple):
    n_markers: int  # of all the ranks
    first: int  # the place among them of this rank's first marker

    @property
    def window(self) -> int:
        return -(-self.n_markers // WINDOWS)

    @property
    def stride(self) -> int:
        return -(-self.n_markers // SAMPLED)

    def bests(self, positions: np.ndarray, values: np.ndarray, indices: np.ndarray) -> WindowBests:
        """From the values at some positions of this rank's slice. `indices` are those of the whole slice."""

        def bests_of(rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
            windows = (positions[rows].astype(np.int64) + self.first) // self.window
            return windows, _first_best(windows, values[rows].astype(np.float32), positions[rows])

        rows = np.arange(min(len(positions), _AT_ONCE))
        if len(positions) > _AT_ONCE:
            stretches = spans(0, len(positions), _AT_ONCE)
            rows = np.concatenate([start + bests_of(slice(start, stop))[1] for start, stop in stretches])
        windows, places = bests_of(rows)
        rows = rows[places]
        return WindowBests(windows[places], indices[positions[rows]], values[rows].astype(np.float32))


def outline_of(scores: Scores, calibration: Calibration, df_resid: int, spacing: Spacing, comm: Comm) -> Outline | None:
    """Collective. On the root, the outline of a selection's scores before its first step."""
    points = scores.outline_points(spacing.window, spacing.stride, spacing.first)
    if not calibration.is_slight():
        points = _calibrated(points, scores, calibration, df_resid, spacing)
    bests = spacing.bests(points.positions, points.values, scores.member.markers.indices)
    of_ranks = comm.gather((bests, points.sample[points.sample >= 0]))
    if not of_ranks:
        return None
    all_bests, samples = zip(*of_ranks, strict=True)
    return joined_outline(all_bests, np.concatenate(samples), points.df)


def _calibrated(
    points: OutlinePoints, scores: Scores, calibration: Calibration, df_resid: int, spacing: Spacing
) -> OutlinePoints:
    """A window whose best marker is lowered may have another best, so all its checked markers become points."""
    listed = scores.listed(CHECKED_P)
    lowered_of = calibration.of_listed(scores.member)
    windows, sampled = _places(listed["position"], spacing)
    is_point = np.zeros(len(scores.member.markers), bool)
    is_point[points.positions] = True
    # Of many markers, those that chance alone would put in the plot's dense band keep their nominal p.
    least = least_f(min(_BY_CHANCE / spacing.n_markers, CHECKED_P), df_resid - 1)
    is_high = (listed["share"] >= least / (least + df_resid - 1)) & ~listed["is_rough"]
    is_sampled = (sampled >= 0) & ~listed["is_rough"]
    is_shown = is_sampled | (is_high & is_point[listed["position"]])
    lowered = np.full(len(listed), np.nan)
    lowered[is_shown] = lowered_of(listed[is_shown])
    is_changed = np.zeros(WINDOWS, bool)
    is_changed[windows[~np.isnan(lowered)]] = True
    rows = np.flatnonzero(is_changed[windows] & (is_high | is_sampled))
    if not len(rows):
        return points
    hidden = rows[~is_shown[rows]]
    lowered[hidden] = lowered_of(listed[hidden])

    listed = listed[rows]
    lowered = lowered[rows]
    is_lowered = ~np.isnan(lowered)
    shares = listed["share"]
    if points.df:
        values = shares / np.maximum(1 - shares, PERFECT) * points.df
        values[is_lowered] = f_of_scores(lowered[is_lowered], points.df)
    else:
        values = np.fmin(nominal_scores(shares, listed["df"], df_resid), lowered)

    sample = points.sample.copy()
    is_replaced = is_lowered & (sampled[rows] >= 0)
    sample[sampled[rows[is_replaced]]] = values[is_replaced]
    is_point[listed["position"]] = False
    is_kept = is_point[points.positions]
    positions = np.concatenate([points.positions[is_kept], listed["position"]])
    return OutlinePoints(positions, np.concatenate([points.values[is_kept], values]), sample, points.df)


def _places(positions: np.ndarray, spacing: Spacing) -> tuple[np.ndarray, np.ndarray]:
    """Each marker's window, and its place in this rank's sample, or -1."""
    places, offsets = np.divmod(positions - -spacing.first % spacing.stride, spacing.stride)
    return (positions + spacing.first) // spacing.window, np.where(offsets == 0, places, -1)


def joined_outline(of_ranks: Sequence[WindowBests], sample: np.ndarray, df: float) -> Outline:
    """A window may lie across two ranks, so its best is chosen again."""
    windows, indices, values = map(np.concatenate, zip(*of_ranks, strict=True))
    rows = _first_best(windows, values, indices)
    return Outline(index=indices[rows], best=values[rows], sample=sample.astype(np.float32), df=df)


def _first_best(windows: np.ndarray, values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The row of each window's largest positive value. Of ties, the first by `order` is taken."""
    if (windows[1:] > windows[:-1]).all():  # each has one value
        return np.flatnonzero(values > 0)
    largest = np.zeros(WINDOWS, values.dtype)
    np.maximum.at(largest, windows, values)
    rows = np.flatnonzero((values == largest[windows]) & (values > 0))
    rows = rows[np.argsort(order[rows], kind="stable")]
    return rows[np.diff(windows[rows], prepend=-1) > 0]
