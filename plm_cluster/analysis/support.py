"""A marker's support interval, by TASSEL's rule: it ends at the first neighbour beside which the marker is still
needed.
"""

from collections.abc import Sequence

import numpy as np

from ..stats.distributions import f_neg_log10_p
from ..stats.model import Model, aliasing_limits, unexplained
from ..stats.summary import own_directions
from .bases import Base
from .places import Places

_LEVEL = 0.05
_COLUMNS = 64  # projected at once


class Support:
    """`candidates` are the markers that may be neighbours, in rising order."""

    def __init__(self, base: Base, model: Model, inside: Sequence[int], places: Places, candidates: np.ndarray) -> None:
        self._base, self._model, self._inside, self._places = base, model, inside, places
        self._candidates = candidates[places.pos[candidates] > 0]
        widths = base.widths(len(inside))
        self._own = own_directions(model, widths, len(widths) - len(inside))

    def ends(self, place: int) -> tuple[int, int] | None:
        """The markers at the ends for one of those in the model; None if it has no position."""
        (_, chrom, pos), index = self._places, self._inside[place]
        if chrom[index] < 0 or pos[index] <= 0:
            return None
        row = self._candidates[chrom[self._candidates] == chrom[index]]
        row = row[np.argsort(pos[row], kind="stable")]
        at = int(np.argmax(row == index))
        return self._walk(row[:at][::-1], index, self._own[place]), self._walk(row[at + 1 :], index, self._own[place])

    def _walk(self, neighbours: np.ndarray, index: int, own: np.ndarray) -> int:
        """`own` spans what the marker adds to the other terms, so no model is fitted again."""
        model, width = self._model, len(self._base.levels)
        target, size = np.append(own @ model.effects, model.residual), max(1, _COLUMNS // width)
        for start in range(0, len(neighbours), size):
            batch, order = np.unique(neighbours[start : start + size], return_inverse=True)
            columns = self._base.columns(model, batch)
            split, limits = model.project(columns), aliasing_limits(columns)
            beside_others = np.hstack([split.coordinates @ own.T, split.rest])
            for place in order.tolist():
                rows = slice(place * width, (place + 1) * width)
                without, rank_without = unexplained(target, beside_others[rows], limits[rows])
                both, rank = unexplained(model.residual, split.rest[rows], limits[rows])
                df, df_resid = len(own) + rank - rank_without, model.df_resid - rank
                # A neighbour that adds nothing to the other terms is no evidence either way.
                if rank_without and df > 0 and df_resid > 0:
                    f = max(without - both, 0) / df / max(both, model.rss_floor) * df_resid
                    if 10 ** -f_neg_log10_p(f, df, df_resid) <= _LEVEL:
                        return int(batch[place])
        return int(neighbours[-1]) if len(neighbours) else index
