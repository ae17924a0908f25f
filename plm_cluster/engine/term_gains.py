"""Every marker's matrix S = X'V⁻¹X - X'W'QQ'WX, for its k columns X, a fit's basis Q and its whitening W.

Without a covariance, W and V are the identity. With V = I + δK, and d = X'u for each eigenvector u of K,

    X'V⁻¹X = X'X - Σ (1 - v) dd',    v = 1 / (1 + δλ).

A screen takes only the leading eigenvectors. If the others all get the least of their v, S can only fall, and so the
joint gain c'S⁻¹c can only rise. A mean of their v gives an estimate. The host keeps S, as k x k x markers.

With environments, the same holds of BX, where B makes each line's residuals uncorrelated.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..backends.base import FILTERS_ONLY
from ..stats.environments import EnvironmentCovariance
from ..stats.least_squares import LinearFit
from ..stats.marker_terms import MarkerTerms
from ..stats.spectrum import Covariance
from ..stats.term_fits import Inverted, inverted
from .reader import spans
from .stretches import Named, each_stretch, in_stretches
from .sweep import Member
from .term_sums import LevelSums, sums_of

RESIDUALS_AT_ONCE = 8
# As shares of a column's size. A pivot under the first is rounding error, and one under the second has lost digits.
_ROUNDING = 1e-11
_IMPRECISE = 1e-5
_NEVER = 1e200  # the limit of a marker that the filters leave out
_CACHED_VALUES = 1 << 16  # of S, that are worked on at once
_GRAIN = 1024  # the fewest markers that are worth a thread


def bytes_per_marker(width: int, may_screen: bool) -> int:
    """The host memory of the matrices, their inverses, the sums of some residuals, and one residual's tests."""
    n_matrices = 7 if may_screen else 4
    return 8 * (n_matrices * width**2 + (RESIDUALS_AT_ONCE + 8) * width + 24)


class TermGains:
    """Making them asks for the member's first pass. Their other passes are made at once, and are shared with no other.

    A screen has `n_leading` eigenvectors. With None, every S is exact.
    """

    def __init__(self, member: Member, fit: LinearFit, terms: MarkerTerms, n_leading: int | None = None) -> None:
        self.member = member
        self.terms = terms
        self.n_leading = n_leading
        self._sums = sums_of(terms, member)
        self._backend = member.markers.backend
        self._stretch = max(_CACHED_VALUES // len(terms.names) ** 2, 1)
        member.ask(fit.residual[None], lambda *_: None)
        self.restart(fit)

    def restart(self, fit: LinearFit) -> None:
        """Go on with any other model of the same samples."""
        self.fit = fit
        self._s: np.ndarray | None = None
        self._shortfall: np.ndarray | None = None  # in a screen, the estimate of S less its bound
        self._n_applied = 0  # the rows of the model's basis that S has seen
        self._inverses: tuple[Inverted, Inverted] | None = None

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        """Go on with a model that has lost some columns. `restored` is that model with those columns added again."""
        s = self._current()
        for start, stop in spans(smaller.n_vectors, restored.n_vectors, self._sums.n_at_once):
            for block, d in self._sums.products(restored.as_weights(restored.vectors[start:stop])):
                self._subtract_products(s[..., block], d, -np.ones(len(d)))
        self.fit = smaller
        self._n_applied = smaller.rank
        self._inverses = None

    @cached_property
    def filter_reasons(self) -> np.ndarray:
        """Each marker's place among the reasons to leave it out, or -1 if it passes the filters."""
        self.member.settle()
        return self._backend.reasons(self.member.state, FILTERS_ONLY)

    def inverses(self) -> tuple[Inverted, Inverted]:
        """Of the estimate of S, and of its bound. They are one unless there is a screen."""
        s = self._current()
        if not self._inverses:
            bound = self._inverted(s)
            self._inverses = (bound if self._shortfall is None else self._inverted(s + self._shortfall)), bound
        return self._inverses

    def are_doubtful(self) -> np.ndarray:
        """A flag for each marker whose test only a refit can tell."""
        _, bound = self.inverses()
        reasons = self.filter_reasons

        def flags(part: slice) -> Named:
            pivots = bound.pivots[:, part]
            sizes = self._sums.sizes[:, part]
            is_small = (np.abs(pivots) > _ROUNDING * sizes) & (pivots < _IMPRECISE * sizes)
            return {"is_doubtful": is_small.any(axis=0) & (reasons[part] < 0)}

        return in_stretches(self._backend, flags, len(reasons))["is_doubtful"]

    def products(self, residuals: np.ndarray) -> np.ndarray:
        """The c = X'W'r of a few residuals, as residuals x k x markers. The same passes bring S up to date."""
        fit = self.fit
        if self._s is None:
            self._s = self._without_fit()
        c = np.empty((len(residuals), self._sums.width, len(self.member.markers)))
        n_groups = len(fit.group_sizes)
        if n_groups == 1 and self._sums.sum_to_zero:
            self._n_applied = max(self._n_applied, 1)
        if self._n_applied < fit.rank:
            self._inverses = None
        # The rows are numbered as the basis's are: the groups and the vectors, and after those the residuals.
        others = np.vstack([fit.vectors, residuals])
        for start, stop in spans(self._n_applied, n_groups + len(others), self._sums.n_at_once):
            groups = np.arange(start, min(stop, n_groups))[:, None]
            of_groups = (fit.groups == groups) / np.sqrt(fit.group_sizes[groups])
            rows = np.vstack([of_groups, others[max(start - n_groups, 0) : max(stop - n_groups, 0)]])
            n_of_basis = np.clip(fit.rank - start, 0, len(rows))
            of_residuals = slice(max(start - fit.rank, 0), max(stop - fit.rank, 0))
            for block, d in self._sums.products(fit.as_weights(rows)):
                self._subtract_products(self._s[..., block], d[:n_of_basis], np.ones(n_of_basis))
                c[of_residuals, :, block] = d[n_of_basis:]
        self._n_applied = fit.rank
        return c

    def _current(self) -> np.ndarray:
        """S, once it has seen all that has entered the model."""
        self.products(np.empty((0, self.fit.n)))
        assert self._s is not None
        return self._s

    def _without_fit(self) -> np.ndarray:
        """X'V⁻¹X, or its bound."""
        fit = self.fit
        self.member.settle()
        covariance = fit.covariance
        if isinstance(covariance, EnvironmentCovariance):
            assert isinstance(self._sums, LevelSums)
            s = self._sums.squares_within_lines(covariance.line_precision)
            if covariance.kinship:
                self._allow_for_kinship(s, covariance.kinship, covariance.within_lines)
        else:
            s = self._sums.squares()
            if isinstance(covariance, Covariance) and covariance.ratio:
                self._allow_for_kinship(s, covariance, lambda vectors: vectors)
        return s

    def _allow_for_kinship(
        self, s: np.ndarray, covariance: Covariance, as_weights: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """From X'X to X'V⁻¹X, or to its bound."""
        spectrum = covariance.spectrum
        v = 1 / (1 + covariance.ratio * spectrum.values)
        n_others = 0 if self.n_leading is None else max(len(v) - self.n_leading, 0)
        least_v = v[n_others - 1] if n_others else 1.0
        unseen = s.copy() if n_others else None
        s *= least_v
        for start, stop in spans(n_others, len(v), self._sums.n_at_once):
            vectors = spectrum.algebra.to_host(spectrum.vectors[start:stop])
            for block, d in self._sums.products(as_weights(vectors)):
                self._subtract_products(s[..., block], d, least_v - v[start:stop])
                if unseen is not None:
                    self._subtract_products(unseen[..., block], d, np.ones(len(d)))
        if unseen is not None:
            self._shortfall = self._estimated_shortfall(unseen, spectrum.values[:n_others], v[:n_others])

    def _estimated_shortfall(self, unseen: np.ndarray, values: np.ndarray, v: np.ndarray) -> np.ndarray:
        """From the part of X'X that is not along the leading eigenvectors, and the others' eigenvalues and v.

        The kinship is made of dosages, so a dosage's squares along an eigenvector go by its eigenvalue. The rest of a
        marker's columns is spread evenly over all directions, even those with no eigenvalue.
        """
        assert self.n_leading
        of_dosage = v @ values / values.sum()
        of_rest = 1 - (1 - v).sum() / (self.fit.n - self.n_leading)
        with_dosage = np.tensordot(self.terms.dosage, unseen, axes=1)
        squares = np.maximum(self.terms.dosage @ with_dosage, 1e-100)
        return (of_rest - v[-1]) * unseen + (of_dosage - of_rest) / squares * with_dosage[:, None] * with_dosage

    def _subtract_products(self, s: np.ndarray, d: np.ndarray, factors: np.ndarray) -> None:
        """S -= Σ factor dd', for sums d of the shape rows x k x markers."""

        def subtract(part: slice) -> None:
            some = d[..., part]
            s[..., part] -= np.einsum("vjm,vkm->jkm", some * factors[:, None, None], some)

        each_stretch(self._backend, subtract, s.shape[-1], self._stretch, _GRAIN)

    def _inverted(self, s: np.ndarray) -> Inverted:
        n_markers = s.shape[-1]
        reasons = self.filter_reasons
        whole = Inverted(np.empty(s.shape), np.empty(n_markers, np.intp), np.empty(n_markers), np.empty(s.shape[1:]))

        def invert(part: slice) -> None:
            limits = np.where(reasons[part] < 0, _ROUNDING * self._sums.sizes[:, part], _NEVER)
            for array, of_part in zip(whole, inverted(s[..., part], limits, self.terms.given), strict=True):
                array[..., part] = of_part

        each_stretch(self._backend, invert, n_markers, self._stretch, _GRAIN)
        return whole
