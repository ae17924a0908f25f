"""The mixed model: y = Xb + x beta + g + e, where g has the covariance vg K and e has ve I.

The two variances are estimated by REML. Given those, what remains is generalised least squares, which is least squares
on columns that are whitened as they enter the fit. For pairs, g has a second component: see `stats/two_kinships.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Self, TypeVar

import numpy as np

from ..comm import Comm
from ..engine.marker_tests import MarkerTests
from ..engine.mixed_gains import MixedGains
from ..engine.mixed_tests import REFITTED_P, MixedTests
from ..engine.sweep import Sweeper
from ..engine.whitened_squares import BACKEND_BYTES, HOST_BYTES
from ..stats.least_squares import LinearFit
from ..stats.reml import Components, RestrictedLikelihood
from ..stats.spectrum import Covariance
from ..stats.two_kinships import TwoKinships
from .base import OutlinePoints, Scores, Variances
from .linear import SlopeScores
from .related import RelatedModel
from .relatedness import Relatedness
from .search import Lookahead, Search
from .slope_search import PlainSearch

T = TypeVar("T")
MOST_UNSCREENED = 1e12  # markers x samples x eigenvectors, up to which every marker meets every eigenvector
LEADING = 256  # eigenvectors that every marker meets in a screen
_DRAWN_VALUES = 1 << 24  # in the eigenvectors of the draws that advance together


@dataclass(frozen=True)
class MixedModel(RelatedModel):
    relatedness: Relatedness
    covariance: Covariance | None = field(default=None, kw_only=True)
    always_screens: bool = field(default=False, kw_only=True)
    may_fit_square: bool = field(default=False, kw_only=True)  # K∘K, for pairs

    def estimated_for_pairs(self, known: Variances | None = None) -> Self:
        """The two components' sum is decomposed, and then serves as K does."""
        model = self.estimated()
        if not self.may_fit_square:
            return model.refitted([], known)
        assert model.covariance
        kinships = cache(partial(TwoKinships.of, model.covariance.spectrum))  # only the root makes them

        def by_reml() -> Variances:
            assert model.variances
            if not kinships().has_square:
                return model.variances
            vg, vgg, ve, heritability, share = kinships().components(
                model._fit_for_reml(), model.variances["heritability"]
            )
            return Variances(vg=vg, ve=ve, heritability=heritability, vgg=vgg, epistatic_share=share)

        variances = known or self.relatedness.comm.on_root(by_reml)
        if not variances.get("vgg"):
            return model.refitted([], variances)
        ratios = np.array([variances["vg"], variances["vgg"]]) / variances["ve"]
        spectrum = self.relatedness.from_root(lambda: kinships().spectrum(ratios))
        return replace(model, covariance=Covariance(spectrum, 1.0), variances=variances)

    def drawn(self, counts: np.ndarray) -> Self:
        """Only its best markers are ever reported, so a screen always pays."""
        assert self.covariance
        spectrum = self.covariance.spectrum.among(np.repeat(np.arange(len(counts)), counts))
        return replace(
            super().drawn(counts), covariance=self.covariance._replace(spectrum=spectrum), always_screens=True
        )

    def scores(self, fit: LinearFit, sweeper: Sweeper) -> Scores:
        gains = self._gains(fit, sweeper)
        n_leading = self._n_leading(gains)
        gains.squares.ask_for_all(n_leading)
        return _MixedScores(MixedTests(gains, self.relatedness.comm, n_leading), self.relatedness.comm)

    def marker_tests(self, fit: LinearFit, sweeper: Sweeper) -> MarkerTests:
        gains = self._gains(fit, sweeper)
        ordinary_fit = self._fit_for_reml if self.refits_variances else None
        return MixedTests(gains, self.relatedness.comm, self._n_leading(gains), ordinary_fit)

    def bytes_per_marker(self) -> int:
        return HOST_BYTES

    def backend_bytes_per_marker(self) -> int:
        return BACKEND_BYTES

    def most_draws(self) -> int:
        return min(max(_DRAWN_VALUES // len(self.design.values) ** 2, 1), super().most_draws())

    def _gains(self, fit: LinearFit, sweeper: Sweeper) -> MixedGains:
        return MixedGains(sweeper.member(self.design.analysed, self.filters), fit)

    def _with_kinship(self, without: str | None) -> Self:
        return replace(self, covariance=Covariance(self.relatedness.spectrum(self.design, without), 0.0))

    def _on_root(self, work: Callable[[], T]) -> T:
        return self.relatedness.comm.on_root(work)

    def _components(self, fit: LinearFit) -> Components:
        assert self.covariance
        return RestrictedLikelihood(fit, self.covariance.spectrum).components()

    def _covariance_at(self, ratio: float) -> Covariance:
        assert self.covariance
        return self.covariance._replace(ratio=ratio)

    def _fit_for_reml(self, markers: Sequence[int] = ()) -> LinearFit:
        """With the identity for a covariance, so that every fixed effect is one of its vectors."""
        return replace(self, covariance=self._covariance_at(0.0)).fit(markers)

    def _n_leading(self, gains: MixedGains) -> int:
        """Collective. How many eigenvectors every marker meets. That does not depend on the ranks or the hardware."""
        n_vectors, n_samples = gains.spectrum.vectors.shape
        n_markers = sum(self.relatedness.comm.allgather(len(gains.markers)))
        return LEADING if self.always_screens or is_screened(n_markers, n_samples, n_vectors) else n_vectors


def is_screened(n_markers: int, n_samples: int, n_vectors: int) -> bool:
    return n_markers * n_samples * n_vectors > MOST_UNSCREENED


class _MixedScores(SlopeScores):
    """Guessed steps would need every marker's exact score, so each step has a pass of its own."""

    _tests: MixedTests

    def __init__(self, tests: MixedTests, comm: Comm) -> None:
        super().__init__(tests)
        self._comm = comm

    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        """Collective. Its peaks are exact."""
        finish = self._tests.gains.ask_for_exact(self._tests.least_gain(REFITTED_P), self._comm)
        finish()
        return super().outline_points(window, stride, first)

    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        return PlainSearch(self._tests.gains, comm)
