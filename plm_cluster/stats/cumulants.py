"""The cumulant function k(u) = ln E exp(u U) of one random term U, with its first two derivatives, in NumPy.

Each function of `tilts` u gives the three as a tuple of arrays. The back ends have kernels for the same.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

Cumulants = tuple[np.ndarray, np.ndarray, np.ndarray]

_PIECES_A_SIDE = 64
_KNEE = 16.0  # over the largest value; k bends within tilts of a few times 1 / that value
_RUNS_A_SIDE = 80


class CumulantTable(NamedTuple):
    """k in pieces of fifth degree, which are even in u / (knee + |u|). The first and the last are straight lines."""

    pieces: Any  # (pieces, 7): the tilt u0 at which each is expanded, and its coefficients of (u - u0)^0 to ^5
    knee: float


def tabulated(values: np.ndarray) -> CumulantTable:
    """For a U that is drawn from some centred values. At the pieces' ends, k and both derivatives are met."""
    atoms, shares = _atoms(values)
    knee = _KNEE / float(np.abs(atoms).max())
    places = np.arange(1 - _PIECES_A_SIDE, _PIECES_A_SIDE) / _PIECES_A_SIDE
    nodes = knee * places / (1 - np.abs(places))
    k, slope, curvature = of_atoms(nodes, atoms, shares)

    # What the parabola from each piece's left end misses at its right end decides the three higher coefficients.
    width = np.diff(nodes)
    k_missed = np.diff(k) - width * (slope[:-1] + width * curvature[:-1] / 2)
    slope_missed = width * (np.diff(slope) - width * curvature[:-1])
    curvature_missed = width**2 * np.diff(curvature)
    pieces = np.zeros((2 * _PIECES_A_SIDE, 7))
    pieces[0, :3] = nodes[0], k[0], slope[0]
    pieces[1:, 0] = nodes
    pieces[1:, 1] = k
    pieces[1:, 2] = slope
    pieces[1:-1, 3] = curvature[:-1] / 2
    pieces[1:-1, 4] = (10 * k_missed - 4 * slope_missed + curvature_missed / 2) / width**3
    pieces[1:-1, 5] = (-15 * k_missed + 7 * slope_missed - curvature_missed) / width**4
    pieces[1:-1, 6] = (6 * k_missed - 3 * slope_missed + curvature_missed / 2) / width**5
    return CumulantTable(pieces, knee)


def of_table(tilts: np.ndarray, table: CumulantTable) -> Cumulants:
    n_pieces = len(table.pieces)
    places = (1 + tilts / (table.knee + np.abs(tilts))) * (n_pieces / 2)
    numbers = np.minimum(places.astype(np.intp), n_pieces - 1)
    start, c0, c1, c2, c3, c4, c5 = (column.take(numbers) for column in table.pieces.T)
    u = tilts - start
    k = c0 + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))))
    slope = c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5)))
    curvature = 2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5))
    return k, slope, curvature


def of_status(tilts: np.ndarray, mu: np.ndarray) -> Cumulants:
    """For U = y - mu, where y is 1 with the chance mu and otherwise 0: k = ln(1 - mu + mu exp(u)) - mu u."""
    decay = np.exp(-np.abs(tilts))  # both terms are divided by the larger exponential, so that neither overflows
    of_case = np.where(tilts > 0, mu, mu * decay)
    of_control = np.where(tilts > 0, (1 - mu) * decay, 1 - mu)
    total = of_case + of_control
    k = np.log(total) + np.maximum(tilts, 0) - mu * tilts
    return k, of_case / total - mu, of_case * of_control / total**2


def of_atoms(tilts: np.ndarray, atoms: np.ndarray, shares: np.ndarray) -> Cumulants:
    """For a U that takes each of some `atoms` with the chance in `shares`. All three arrays have one axis."""
    peaks = np.maximum(tilts * atoms.min(), tilts * atoms.max())
    exponents = np.multiply.outer(tilts, atoms)
    exponents -= peaks[:, None]
    weights = np.exp(np.maximum(exponents, -200, out=exponents), out=exponents)  # underflow is slow
    total, first, second = np.array([shares, shares * atoms, shares * atoms**2]) @ weights.T
    slope = first / total
    return peaks + np.log(total), slope, np.maximum(second / total - slope**2, 0)


def _atoms(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few hundred values with their shares, which stand for any number of them.

    The sorted values are cut into runs, and each run becomes its mean less and plus its standard deviation. The runs
    grow from both ends to the middle, so the extreme values, which decide the tail, are kept exactly.
    """
    ordered = np.sort(values)
    edges = _run_edges(len(values))
    sizes = np.diff(edges)
    means = np.add.reduceat(ordered, edges[:-1]) / sizes
    spreads = np.sqrt(np.add.reduceat((ordered - np.repeat(means, sizes)) ** 2, edges[:-1]) / sizes)
    return np.concatenate([means - spreads, means + spreads]), np.tile(sizes / (2 * len(values)), 2)


@lru_cache(16)
def _run_edges(n: int) -> np.ndarray:
    from_end = np.rint(np.geomspace(1, max(n // 2, 1), _RUNS_A_SIDE)).astype(int)
    return np.unique(np.concatenate([[0, n], from_end, n - from_end]))
