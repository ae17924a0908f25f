"""The test of a selected marker once a neighbour is in the final model too, which support intervals are made from."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import LinearFit, aliasing_limits, unexplained
from ..stats.summary import unique_directions

_COLUMNS = 64  # projected at once

# From a marker's place among the selected ones, and some neighbours: its -log10 p beside each, as those are wanted.
# A neighbour that adds nothing to the other terms is no evidence either way, and gives NaN.
ScoresBeside = Callable[[int, np.ndarray], Iterator[float]]


class LeastSquaresBeside:
    """`columns` gives what some markers add to the fit. Its last `n_selected` terms have the same width."""

    def __init__(
        self, fit: LinearFit, columns: Callable[[np.ndarray], np.ndarray], widths: Sequence[int], n_selected: int
    ) -> None:
        self._fit = fit
        self._columns = columns
        self._width = widths[-1]
        self._directions = unique_directions(fit, widths, len(widths) - n_selected)

    def __call__(self, place: int, neighbours: np.ndarray) -> Iterator[float]:
        """The marker's directions (df x rank) span what it adds to the fit's other terms.

        With them, the fit without the marker is the residual and those few coordinates, so no model is fitted again.
        """
        fit = self._fit
        width = self._width
        directions = self._directions[place]
        residual_without_marker = np.append(directions @ fit.effects, fit.residual)
        batch_size = max(1, _COLUMNS // width)
        for start in range(0, len(neighbours), batch_size):
            batch, order = np.unique(neighbours[start : start + batch_size], return_inverse=True)
            columns = self._columns(batch)
            split = fit.project(columns)
            limits = aliasing_limits(columns)
            rest_without_marker = np.hstack([split.coordinates @ directions.T, split.rest])
            for in_batch in order.tolist():
                rows = slice(in_batch * width, (in_batch + 1) * width)
                rss_alone, rank_alone = unexplained(residual_without_marker, rest_without_marker[rows], limits[rows])
                rss_both, rank_beside = unexplained(fit.residual, split.rest[rows], limits[rows])
                df = len(directions) + rank_beside - rank_alone
                df_resid = fit.df_resid - rank_beside
                if rank_alone and df > 0 and df_resid > 0:
                    f = max(rss_alone - rss_both, 0) / df / max(rss_both, fit.rss_floor) * df_resid
                    yield f_neg_log10_p(f, df, df_resid)
                else:
                    yield math.nan
