"""The table from which both back ends form Σ w x² of projected markers.

Within a family, x = p + d h, where p is the first parent's call, d is the second's less that, and h is a line's share
of the second parent's genome. A marker lies the fraction t of the way from a point with the shares L to one with the
shares R, so h = u L + t R with u = 1 - t. The family then adds

    p² Σw + 2 p d (u ΣwL + t ΣwR) + d² (u² ΣwL² + 2 t u ΣwLR + t² ΣwR²).
"""

from collections.abc import Callable

import numpy as np

from ..projection import Projected

Spread = Callable[[Callable[[int, int], None], int, int], None]


def square_table(coding: Projected, columns: np.ndarray, spread: Spread) -> np.ndarray:
    """Columns x 3 x (1 + points + 1) x families, from weight columns (columns x samples).

    Each column has the layout of `Projected.moment_table`, with its weights in place of the counts. The three layers
    hold ΣwL, ΣwL² and ΣwLR for each point L and the next one R. The first row of the first layer holds Σw.
    """
    n_points = coding.shares.shape[1]
    n_families = len(coding.parents)
    table = np.zeros((len(columns), 3, n_points + 2, n_families))

    def fill(start: int, stop: int) -> None:
        for family in range(start, stop):
            lines = np.flatnonzero(coding.families == family)
            weights = columns[:, lines]
            shares = coding.shares[lines].astype(np.float64, copy=False)
            table[:, 0, 0, family] = weights.sum(axis=1)
            table[:, 0, 1:-1, family] = weights @ shares
            table[:, 1, 1:-1, family] = weights @ (shares * shares)
            table[:, 2, 1:-2, family] = weights @ (shares[:, :-1] * shares[:, 1:])

    spread(fill, n_families, 4)
    return table
