"""Support intervals, by TASSEL's rule.

On each side, an interval ends at the first neighbour that cannot replace the marker: with both in the final model, the
marker keeps p ≤ 0.05.
"""

from collections.abc import Sequence

import numpy as np

from ..genotypes import Places
from ..models.base import TraitModel
from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import LinearFit, aliasing_limits, unexplained
from ..stats.summary import unique_directions

_LEVEL = 0.05
_COLUMNS = 64  # projected at once


class SupportIntervals:
    """For the markers `inside` a final fit. `candidates` are the markers that may be neighbours, in rising order."""

    def __init__(
        self, model: TraitModel, fit: LinearFit, inside: Sequence[int], places: Places, candidates: np.ndarray
    ) -> None:
        self._model = model
        self._fit = fit
        self._inside = inside
        self._places = places
        self._candidates = candidates[places.pos[candidates] > 0]
        widths = model.widths(len(inside))
        self._directions = unique_directions(fit, widths, len(widths) - len(inside))

    def ends(self, place: int) -> tuple[int, int] | None:
        """The markers at the two ends, for the marker at a place in `inside`. None if that has no position."""
        _, chrom, pos = self._places
        index = self._inside[place]
        if chrom[index] < 0 or pos[index] <= 0:
            return None
        on_chromosome = self._candidates[chrom[self._candidates] == chrom[index]]
        by_position = on_chromosome[np.argsort(pos[on_chromosome], kind="stable")]
        at = int(np.argmax(by_position == index))
        directions = self._directions[place]
        start = self._walk(by_position[:at][::-1], index, directions)
        end = self._walk(by_position[at + 1 :], index, directions)
        return start, end

    def _walk(self, neighbours: np.ndarray, index: int, directions: np.ndarray) -> int:
        """The first of the neighbours that cannot replace the marker, or else the last.

        `directions` (df x rank) span what the marker adds to the fit's other terms. With them, the fit without the
        marker is the residual and those few coordinates, so no model is fitted again.
        """
        fit = self._fit
        width = len(self._model.levels)
        residual_without_marker = np.append(directions @ fit.effects, fit.residual)
        batch_size = max(1, _COLUMNS // width)
        for start in range(0, len(neighbours), batch_size):
            batch, order = np.unique(neighbours[start : start + batch_size], return_inverse=True)
            columns = self._model.columns(fit, batch)
            split = fit.project(columns)
            limits = aliasing_limits(columns)
            rest_without_marker = np.hstack([split.coordinates @ directions.T, split.rest])
            for place in order.tolist():
                rows = slice(place * width, (place + 1) * width)
                rss_alone, rank_alone = unexplained(residual_without_marker, rest_without_marker[rows], limits[rows])
                rss_both, rank_beside = unexplained(fit.residual, split.rest[rows], limits[rows])
                df = len(directions) + rank_beside - rank_alone
                df_resid = fit.df_resid - rank_beside
                # A neighbour that adds nothing to the other terms is no evidence either way.
                if rank_alone and df > 0 and df_resid > 0:
                    f = max(rss_alone - rss_both, 0) / df / max(rss_both, fit.rss_floor) * df_resid
                    if 10 ** -f_neg_log10_p(f, df, df_resid) <= _LEVEL:
                        return int(batch[place])
        return int(neighbours[-1]) if len(neighbours) else index
