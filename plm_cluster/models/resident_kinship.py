"""The kinship of the model with no matrix: markers that stay in memory, and their products among a trait's samples."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from ..comm import Comm
from ..engine.kinship_products import KinshipProducts, MarkerMoments, ResidentMarkers, mean_weights
from ..engine.products import marker_scales
from ..stats.leading import Leading
from ..stats.pql import GeneticEffect
from ..stats.probed_covariance import ProbedCovariance
from .design import Design
from .relatedness import none_varies


class KinshipAmong:
    """K among some samples. The root finds its leading eigenvectors when they are first needed."""

    def __init__(
        self, markers: ResidentMarkers, counts: np.ndarray, moments: MarkerMoments, weights: np.ndarray, trace: float
    ) -> None:
        self.products = KinshipProducts(markers, counts, moments, weights)
        self.mean_diagonal = trace / self.products.n
        self._leading = cache(partial(Leading.of, self.products))
        self._last_probes: dict[float, np.ndarray] = {}
        self._markers = markers
        self._of_markers = moments, weights, trace

    def covariance(self, ratio: float) -> ProbedCovariance:
        """I + ratio K."""
        return ProbedCovariance(self.products, self._leading, ratio, self._last_probes, first_ratio=ratio)

    def effect(self) -> GeneticEffect:
        """For a logistic model."""
        return GeneticEffect(self.products, self._leading, None, self.mean_diagonal)

    def drawn(self, counts: np.ndarray) -> Self:
        """The same K with each of the store's samples so many times, and centred again."""
        self._last_probes.clear()  # the draw needs their memory for its own
        return type(self)(self._markers, counts, *self._of_markers)


class ResidentKinship:
    """`read` gives this rank's share of the markers, and is called only by a job that needs them.

    `by_chromosome` has the indices of the markers of each chromosome that may be left out.
    """

    def __init__(
        self,
        comm: Comm,
        read: Callable[[], ResidentMarkers],
        by_chromosome: Mapping[str, np.ndarray],
        is_standardised: bool,
    ) -> None:
        self.comm = comm
        self._read = read
        self._by_chromosome = by_chromosome
        self._is_standardised = is_standardised
        self._last: dict[tuple[str | None, bytes], KinshipAmong] = {}

    def among(self, design: Design, without: str | None) -> KinshipAmong:
        """Collective. Traits with the same samples share it."""
        key = without, design.analysed.tobytes()
        if key not in self._last:
            self._last.clear()  # first, since its eigenvectors are large
            self._last[key] = self._made(design, without)
        return self._last[key]

    @cached_property
    def _markers(self) -> ResidentMarkers:
        return self._read()

    def _made(self, design: Design, without: str | None) -> KinshipAmong:
        markers = self._markers
        moments = markers.moments(design.analysed)
        is_used = moments.means >= 0
        if without:
            is_used &= ~np.isin(markers.indices, self._by_chromosome[without])
        scales = marker_scales(markers.coding, moments.means, is_used, self._is_standardised)
        weights, trace = mean_weights(self.comm, moments, scales**2)
        if not trace:
            raise none_varies(len(design.values), without)
        return KinshipAmong(markers, design.analysed, moments, weights, trace)
