"""Functions of a symmetric matrix B that is known only by its products with rows of n values.

All the methods take a batch of rows, which share each product. They are written on an `Algebra`, and so run on the host
or on a GPU.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import PlmError
from .algebra import Algebra, Array, copy_of

Times = Callable[[Array], Array]  # gives rows @ B, as a new array
MOST_STEPS = 5000
_SLACK = 1e-3  # by which rounding may move an eigenvalue out of its bounds


def not_converged() -> PlmError:
    return PlmError(
        f"The mixed model's solver did not converge in {MOST_STEPS:,} steps. That happens when the markers explain "
        "nearly all of a trait. Fit its largest loci with --condition, or give --kinship none."
    )


class Resolvent(NamedTuple):
    """For a row x and some targets t: x'(I + ratio B)⁻¹t = Σ weight / (1 + ratio node), at any ratio."""

    nodes: np.ndarray  # (steps,)
    weights: np.ndarray  # (targets + 1, steps); the last target is x itself

    def at(self, ratios: np.ndarray) -> np.ndarray:
        """Ratios x (targets + 1)."""
        return 1 / (1 + np.outer(ratios, self.nodes)) @ self.weights.T


class Lanczos:
    """Each row's Krylov sequence v, for which B is tridiagonal: B v[j] = b[j-1] v[j-1] + a[j] v[j] + b[j] v[j+1].

    One sequence solves (I + ratio B) u = x for every ratio, as conjugate gradients would in as many steps. Only its
    last two vectors are kept. `confine` takes out of rows, in place, whatever the sequence must stay orthogonal to.
    """

    def __init__(
        self,
        times: Times,
        algebra: Algebra,
        rows: Array,
        confine: Callable[[Array], object],
        targets: Array | None = None,
    ) -> None:
        """The `rows` are overwritten."""
        self._times = times
        self._algebra = algebra
        self._confine = confine
        self._targets = targets
        self._previous = algebra.zeros(*rows.shape)
        self._current = rows
        self.lengths = self._normalised(rows)
        self._alphas: list[np.ndarray] = []  # each has an entry for each row
        self._betas: list[np.ndarray] = []
        self._overlaps: list[np.ndarray] = []  # each is rows x targets
        self._aim(0.0)

    def step(self) -> None:
        if len(self._alphas) == MOST_STEPS:
            raise not_converged()
        algebra = self._algebra
        if self._targets is not None:
            self._overlaps.append(algebra.to_host(algebra.products(self._current, self._targets)))
        following = self._times(self._current)
        if self._betas:
            algebra.blend(following, 1.0, self._previous, -self._betas[-1])
        alpha = algebra.to_host(algebra.paired_products(following, self._current))
        algebra.blend(following, 1.0, self._current, -alpha)
        beta = self._normalised(following)
        self._previous = self._current
        self._current = following
        self._alphas.append(alpha)
        self._betas.append(beta)
        self._follow(alpha, beta)

    def converge(self, ratio: float, tolerance: float) -> bool:
        """Go on until no residual at the ratio is over the share `tolerance` of its row. Say if that took steps."""
        n_before = len(self._alphas)
        self._aim(ratio)
        while not self._alphas or not (self._residuals <= tolerance * self.lengths).all():
            self.step()
        return len(self._alphas) > n_before

    def resolvents(self) -> list[Resolvent]:
        """For each row. The nodes are the eigenvalues of its tridiagonal matrix, which make this Gauss's quadrature."""
        from scipy import linalg  # which is slow to import

        alphas = np.array(self._alphas)
        betas = np.array(self._betas)
        overlaps = np.array(self._overlaps) if self._overlaps else np.empty((*alphas.shape, 0))
        resolvents = []
        for row, length in enumerate(self.lengths):
            nodes, vectors = linalg.eigh_tridiagonal(alphas[:, row], betas[:-1, row])
            of_row = length * vectors[0]
            of_targets = overlaps[:, row].T @ vectors
            resolvents.append(Resolvent(nodes.clip(min=0), np.vstack([of_targets, of_row]) * of_row))
        return resolvents

    def _normalised(self, rows: Array) -> np.ndarray:
        """Confine the rows, scale them to a length of 1, and give the lengths that they had."""
        algebra = self._algebra
        self._confine(rows)
        lengths = np.sqrt(algebra.to_host(algebra.paired_products(rows, rows)))
        algebra.blend(rows, _shares(1.0, lengths), rows, 0.0)
        return lengths

    def _aim(self, ratio: float) -> None:
        """From now on, follow each row's residual |x - (I + ratio B) u| at this ratio."""
        self._ratio = ratio
        self._residuals = self.lengths
        self._eliminated = np.zeros(len(self.lengths))
        for alpha, beta in zip(self._alphas, self._betas, strict=True):
            self._follow(alpha, beta)

    def _follow(self, alpha: np.ndarray, beta: np.ndarray) -> None:
        """One more row of the elimination of I + ratio T, for the tridiagonal T."""
        pivots = 1 + self._ratio * alpha - self._eliminated
        coupling = self._ratio * beta
        self._residuals = self._residuals * coupling / pivots
        self._eliminated = coupling**2 / pivots


class ConjugateGradients:
    """Solves B u = x for each row x. `precondition` multiplies by the inverse of a matrix M that B is nowhere under.

    With the residual r = x - B u, `forms` has (x + r)'u, which rises towards x'B⁻¹x. `gaps` has r'M⁻¹r, which bounds
    what that still lacks. Steps may use rough products. Both numbers are then rough too, until the next `restart`.
    """

    def __init__(self, precondition: Times, algebra: Algebra, rows: Array) -> None:
        self.forms = np.zeros(len(rows))
        self.gaps = np.zeros(len(rows))
        self._precondition = precondition
        self._algebra = algebra
        self._rows = rows
        self.solutions = algebra.zeros(*rows.shape)
        self._directions = algebra.zeros(*rows.shape)
        self._residuals = copy_of(algebra, rows)
        self._n_steps = 0
        self._turn(np.ones(len(rows), bool), is_afresh=True)

    def step(self, times: Times, is_taken: np.ndarray) -> None:
        """For the flagged rows. One that is left out can go on only after a `restart`."""
        self._n_steps += 1
        if self._n_steps > MOST_STEPS:
            raise not_converged()
        algebra = self._algebra
        images = self._of_some(times, self._directions, is_taken)
        lengths = _shares(self.gaps, self._paired(images, self._directions))
        algebra.blend(self.solutions, 1.0, self._directions, lengths)
        algebra.blend(self._residuals, 1.0, images, -lengths)
        del images
        self.forms = self.forms + lengths * self.gaps
        self._turn(is_taken, is_afresh=False)

    def restart(self, times: Times, is_taken: np.ndarray) -> None:
        """Find the residuals of the flagged rows from their solutions. The other rows end here."""
        self._residuals = self._of_some(times, self.solutions, is_taken)
        self._algebra.blend(self._residuals, -1.0, self._rows, 1.0)
        forms = self._paired(self._rows, self.solutions) + self._paired(self._residuals, self.solutions)
        self.forms = np.where(is_taken, forms, self.forms)
        self._turn(is_taken, is_afresh=True)

    def _turn(self, is_taken: np.ndarray, is_afresh: bool) -> None:
        """Find the gaps, and the directions of the next step."""
        slopes = self._of_some(self._precondition, self._residuals, is_taken)
        gaps = self._paired(slopes, self._residuals)
        self._algebra.blend(self._directions, 0.0 if is_afresh else _shares(gaps, self.gaps), slopes, 1.0)
        self.gaps = np.where(is_taken, gaps, self.gaps)

    def _of_some(self, times: Times, rows: Array, is_taken: np.ndarray) -> Array:
        """The products of the flagged rows, and zeros for the others."""
        if is_taken.all():
            return times(rows)
        algebra = self._algebra
        places = np.flatnonzero(is_taken).tolist()
        some = algebra.empty(len(places), rows.shape[1])
        for row, place in enumerate(places):
            algebra.copy(rows[place], some[row])
        some = times(some)
        products = algebra.zeros(*rows.shape)
        for row, place in enumerate(places):
            algebra.copy(some[row], products[place])
        return products

    def _paired(self, left: Array, right: Array) -> np.ndarray:
        return self._algebra.to_host(self._algebra.paired_products(left, right))


def _shares(parts: np.ndarray | float, wholes: np.ndarray) -> np.ndarray:
    """A share of nothing is 0."""
    return np.divide(parts, wholes, out=np.zeros(len(wholes)), where=wholes > 0)


def inverse_root(
    times: Times, algebra: Algebra, rows: Array, largest: float, tolerance: float, metric: Times | None = None
) -> Array:
    """rows @ A^(-1/2), if `times` multiplies by A, whose eigenvalues lie between 1 and 1 + `largest`.

    It is a series of Chebyshev's polynomials, and so the same linear map for every row. Along each eigenvector it is
    off by at most the share `tolerance`. A may also be symmetric only in the inner product x' metric(y). The `rows` are
    overwritten.
    """
    middle = 1 + largest / 2
    radius = largest / 2 + _SLACK

    def mapped(some: Array, factor: float) -> Array:
        """By so many times the matrix whose eigenvalues are A's, moved to lie between -1 and 1."""
        product = times(some)
        algebra.blend(product, factor / radius, some, -factor * middle / radius)
        return product

    def squares(some: Array) -> np.ndarray:
        return algebra.to_host(algebra.paired_products(some, metric(some) if metric else some))

    first, *others = _series(middle, radius, tolerance).tolist()
    most_squares = 4 * squares(rows)
    total = algebra.zeros(*rows.shape)
    algebra.blend(total, 0.0, rows, first)
    previous = None
    current = rows
    for coefficient in others:
        if previous is None:
            following = mapped(current, 1)
        else:
            following = mapped(current, 2)
            algebra.blend(following, 1.0, previous, -1.0)
        algebra.blend(total, 1.0, following, coefficient)
        previous = current
        current = following
    if not (squares(current) <= most_squares).all():  # the polynomials grow only along an eigenvalue out of bounds
        raise not_converged()
    return total


def _series(middle: float, radius: float, tolerance: float) -> np.ndarray:
    """The coefficients of 1 / √(middle + radius t), for t from -1 to 1."""
    allowed = tolerance / math.sqrt(middle + radius)
    decay = math.acosh(middle / radius)  # of the logarithm, from one coefficient to the next
    n_nodes = 2 + math.ceil(math.log(1000 / allowed) / decay)
    angles = np.pi * np.arange(2 * n_nodes) / n_nodes
    values = 1 / np.sqrt(middle + radius * np.cos(angles))
    coefficients = np.fft.rfft(values).real[:n_nodes] / n_nodes
    coefficients[0] /= 2
    tails = np.abs(coefficients[::-1]).cumsum()[::-1]
    n_terms = np.count_nonzero(tails > allowed)
    if n_terms > MOST_STEPS:
        raise not_converged()
    return coefficients[:n_terms]
