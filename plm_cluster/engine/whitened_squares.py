"""Each marker's t = x'V⁻¹x in a mixed model with V = I + δK: a lower bound for every marker, and exact values for some.

Let z be the centred marker's coordinates along K's eigenvectors, λ the eigenvalues, and v = 1 / (1 + δλ). Then
t = Σ z² v, which takes samples² operations for each marker. Two bounds spare most of those.

- **The leading eigenvectors.** If the others are all given the largest of their eigenvalues, t can only fall. They then
  count only by their sum of z², which is the marker's centred squares less that of the leading ones.
- **Other ratios.** 1 / t is concave in δ, and so lies under its tangent. With a = Σ z² v² and b = Σ z² λ v² at δ₀,
  and t₀ = a + δ₀ b, every δ has t ≥ t₀² / (a + δ b). So new variances need no new product with the eigenvectors.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends.base import Array, State
from ..stats.algebra import moved
from ..stats.spectrum import Covariance, Spectrum
from .dense import centred_batches
from .gains import Advance
from .reader import spans
from .sweep import Member

HOST_BYTES = 128  # for each marker and model: its tangent, its bounds, and the arrays of a search
BACKEND_BYTES = 24  # for each marker and model: its three sums during a pass
_SUM_ERROR = 1e-11  # allowed in a, as a share of the centred squares
_BOUND_ERROR = 1e-6  # allowed in a bound, as a share of it
_LEAST_GAP = 1e-6  # between eigenvalues, as a share of the largest, for their vectors to be told apart


class _SquaresRequest(NamedTuple):
    owner: "WhitenedSquares"
    weights: np.ndarray  # (sums, eigenvectors): the f of each sum, for the last eigenvectors
    positions: np.ndarray | None  # rising; None for all the markers
    use: Callable[[np.ndarray], object]  # is given the sums, as sums x markers


class _SharedSums:
    """Σ f z² in units of one code, for the models of a team that have the same samples and so the same z.

    Requests wait until one of the models needs its answer. Each z is then found once for all of them.
    """

    def __init__(self, member: Member, spectrum: Spectrum) -> None:
        self._member = member
        self._spectrum = spectrum
        self.requests: list[_SquaresRequest] = []

    @classmethod
    def of(cls, member: Member, spectrum: Spectrum) -> "_SharedSums":
        return member.sweeper.shared.setdefault(id(spectrum), cls(member, spectrum))

    def settle(self) -> None:
        requests = self.requests
        self.requests = []
        of_all = [request for request in requests if request.positions is None]
        for n_vectors in {request.weights.shape[1] for request in of_all}:
            self._sum_all([request for request in of_all if request.weights.shape[1] == n_vectors], n_vectors)
        if of_some := [request for request in requests if request.positions is not None]:
            self._sum_some(of_some)

    def _sum_all(self, requests: list[_SquaresRequest], n_vectors: int) -> None:
        """The eigenvectors are the weight columns of passes over the packed markers."""
        member = self._member
        spectrum = self._spectrum
        backend = member.markers.backend
        weights = np.vstack([request.weights for request in requests])
        totals = backend.zeros(len(weights), len(member.markers))

        def add_squares(advances: list[Advance], start: int, state: State, sums: Array) -> None:
            for row, advance in enumerate(advances):
                advance(start, state._replace(s=totals[row, start : start + len(state.s)]), sums)

        first = len(spectrum.values) - n_vectors
        for start, stop in spans(0, n_vectors, member.width):
            factors = np.zeros((len(weights), 3, stop - start))
            factors[:, 0] = -weights[:, start:stop]
            columns = moved(spectrum.vectors[first + start : first + stop], spectrum.algebra, backend)
            member.ask(columns, partial(add_squares, [Advance(backend, of_sum) for of_sum in factors]))
        member.settle()
        for request, rows in zip(requests, _rows_of(requests), strict=True):
            request.use(backend.to_host(totals[rows]))

    def _sum_some(self, requests: list[_SquaresRequest]) -> None:
        """The markers are unpacked, and multiplied with all the eigenvectors."""
        markers = self._member.markers
        spectrum = self._spectrum
        weights = np.vstack([request.weights for request in requests]) / markers.coding.scale**2
        wanted = [np.asarray(request.positions) for request in requests]
        positions = np.unique(np.concatenate(wanted))
        found = [[np.empty((0, len(request.weights)))] for request in requests]
        for part, centred in centred_batches(self._member, positions):
            coordinates = spectrum.coordinates(centred, markers.backend)
            spectrum.algebra.multiply(coordinates, coordinates)
            sums = spectrum.weighted_sums(coordinates, weights)
            for of_request, its_positions, columns in zip(found, wanted, _rows_of(requests), strict=True):
                of_request.append(sums[np.isin(positions[part], its_positions, assume_unique=True), columns])
        for request, of_request in zip(requests, found, strict=True):
            request.use(np.concatenate(of_request).T)


def _rows_of(requests: list[_SquaresRequest]) -> Iterator[slice]:
    """Each request's place among the weights of them all."""
    start = 0
    for request in requests:
        yield slice(start, start + len(request.weights))
        start += len(request.weights)


class WhitenedSquares:
    """The t of one slice for one model. The arrays are on the host, and hold only after `settle`."""

    def __init__(self, member: Member, covariance: Covariance) -> None:
        n_markers = len(member.markers)
        self.values = np.zeros(n_markers)  # t where it is exact, and otherwise its bound
        self.is_exact = np.zeros(n_markers, bool)
        self.css = np.zeros(n_markers)  # the centred squares, or 0 for a marker that is left out
        self.unseen = np.zeros(n_markers)  # the part of those that is not along the leading eigenvectors
        self._tangents = np.zeros((2, n_markers))  # 1 / t is at most the first plus δ times the second
        self._member = member
        self._ratio = covariance.ratio
        self._eigenvalues = covariance.spectrum.values
        self._sums = _SharedSums.of(member, covariance.spectrum)

    def settle(self) -> None:
        """Other models' requests go on waiting for company, unless this one has any."""
        self._member.settle()
        if any(request.owner is self for request in self._sums.requests):
            self._sums.settle()

    def ask_for_all(self, most_vectors: int) -> None:
        """Ask for every marker's bound from at most so many leading eigenvectors. With all of those it is exact."""
        n_others = self._n_others(most_vectors)
        cut = self._eigenvalues[n_others - 1] if n_others else 0.0
        at_cut = self._tangent_weights(np.array([cut]))
        leading = self._eigenvalues[n_others:]
        weights = np.vstack([self._tangent_weights(leading) - at_cut, np.ones(len(leading))])

        def use(sums: np.ndarray) -> None:
            member = self._member
            self.css = member.markers.backend.to_host(member.state.css)
            self.unseen = self.css - sums[2]
            kept = np.flatnonzero(self.css)
            self._keep(kept, (sums[:2] + at_cut * self.css)[:, kept])
            self.is_exact[:] = not (n_others and self._ratio)

        self._sums.requests.append(_SquaresRequest(self, weights, None, use))

    def ask_for_exact(self, positions: np.ndarray) -> None:
        """Ask for the t of the markers at some rising positions, none of which is left out."""
        positions = positions[~self.is_exact[positions]]
        at_zero = self._tangent_weights(np.zeros(1))

        def use(sums: np.ndarray) -> None:
            self._keep(positions, sums + at_zero * self.css[positions])
            self.is_exact[positions] = True

        if len(positions):
            weights = self._tangent_weights(self._eigenvalues) - at_zero
            self._sums.requests.append(_SquaresRequest(self, weights, positions, use))

    def change_ratio(self, ratio: float) -> None:
        """Every t becomes a bound again, unless the ratio is as it was."""
        self.settle()
        if ratio == self._ratio:
            return
        self._ratio = ratio
        self.is_exact[:] = not ratio
        if ratio:
            intercepts, slopes = self._tangents
            np.divide(1 - _BOUND_ERROR, intercepts + ratio * slopes, out=self.values, where=self.css > 0)
        else:
            self.values[:] = self.css

    def _n_others(self, most_vectors: int) -> int:
        """How many eigenvectors are not leading. Those of equal eigenvalues stay together, as rounding chooses them."""
        eigenvalues = self._eigenvalues
        n_others = len(eigenvalues) - most_vectors
        if n_others <= 0:
            return 0
        is_gap = np.diff(eigenvalues[n_others - 1 :]) > _LEAST_GAP * eigenvalues[-1]
        return n_others + int(np.append(is_gap, True).argmax())

    def _tangent_weights(self, eigenvalues: np.ndarray) -> np.ndarray:
        """The weights of z² in a and in b, as 2 x eigenvalues."""
        v = 1 / (1 + self._ratio * eigenvalues)
        return np.array([v**2, eigenvalues * v**2])

    def _keep(self, positions: np.ndarray, sums: np.ndarray) -> None:
        a, b = sums
        t = a + self._ratio * b
        self.values[positions] = t
        self._tangents[0, positions] = (a + _SUM_ERROR * self.css[positions]) / t**2
        self._tangents[1, positions] = b / t**2
