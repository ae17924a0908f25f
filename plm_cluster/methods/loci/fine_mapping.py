"""Fine-map a batch of regions together.

A step of SuSiE is some arithmetic on the host, with a number for each marker, and then one product X'PX b on the back
end. The regions take their steps in turn. So a GPU multiplies for one region while the host works on the next, and the
products of the whole batch come back in one transfer. No region's arithmetic depends on the others.
"""

import itertools
from collections.abc import Collection, Sequence

import numpy as np

from ...models.adjusting import Adjusted, Adjuster
from ...stats.algebra import Algebra, Array
from ...stats.susie import CredibleSet, Sums, Susie


class FineMapping:
    """Of one region's m columns. A column that the model explains takes no part, and the others are standardized."""

    def __init__(self, adjusted: Adjusted, adjuster: Adjuster, n_samples: int) -> None:
        self._adjusted = adjusted
        self._squares = adjusted.squares()
        self._tested = np.flatnonzero(self._squares)
        self._deviations = np.sqrt(adjusted.centred_ss[self._tested] / (n_samples - 1))
        sums = Sums(
            squares=self._squares[self._tested] / self._deviations**2,
            with_trait=adjusted.with_trait[self._tested] / self._deviations,
            trait_squares=adjuster.rss,
            n=adjuster.df + 1,  # as if there were only an intercept
        )
        self._fit = Susie(sums)
        self._steps = self._fit.steps()

    def advance(self, product: np.ndarray | None) -> Array | None:
        """Take the product that was last asked for, and ask the back end for the next. None when the fit is done."""
        if not len(self._tested):
            return None
        try:
            if product is None:
                effects = next(self._steps)
            else:
                effects = self._steps.send(product[self._tested] / self._deviations)
        except StopIteration:
            return None
        coefficients = np.zeros(len(self._squares))
        coefficients[self._tested] = effects / self._deviations
        return self._adjusted.times(coefficients)

    def inclusion_probabilities(self, counts_all: bool) -> np.ndarray:
        pips = np.zeros(len(self._squares))
        pips[self._tested] = self._fit.inclusion_probabilities(counts_all)
        return pips

    def credible_sets(self, takes_all: bool) -> list[CredibleSet]:
        """Their markers are places among the m."""
        sets = self._fit.credible_sets(self._correlations, takes_all)
        return [found._replace(markers=self._tested[found.markers]) for found in sets]

    def _correlations(self, places: np.ndarray) -> np.ndarray:
        columns = self._tested[places]
        lengths = np.sqrt(self._squares[columns])
        return self._adjusted.among(columns) / np.outer(lengths, lengths)


def fit_together(batch: Sequence[FineMapping], algebra: Algebra) -> None:
    products: dict[FineMapping, np.ndarray | None] = dict.fromkeys(batch)
    while products:
        asked = {region: region.advance(product) for region, product in products.items()}
        asked = {region: product for region, product in asked.items() if product is not None}
        products = dict(zip(asked, _fetched(asked.values(), algebra), strict=True))


def _fetched(columns: Collection[Array], algebra: Algebra) -> list[np.ndarray]:
    """Arrays of the shape (m, 1) come to the host in one transfer, and get the shape (m,)."""
    if not columns:
        return []
    edges = [0, *itertools.accumulate(len(column) for column in columns)]
    joined = algebra.empty(edges[-1], 1)
    for column, (start, stop) in zip(columns, itertools.pairwise(edges), strict=True):
        algebra.copy(column, joined[start:stop])
    return np.split(algebra.to_host(joined).ravel(), edges[1:-1])
