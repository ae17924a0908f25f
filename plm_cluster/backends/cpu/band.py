"""A symmetric matrix as a band, by blocks of Householder's reflections. Nearly all the work is in matrix products."""

import numpy as np
from scipy.linalg import blas, lapack

WIDTH = 96


def banded(matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """See `Algebra.banded`.

    Each step takes the panel below the next block of the diagonal, and makes it triangular with Q = I - V T V'. What is
    left of the matrix, A, becomes Q'A Q = A - V W' - W V', where W = A V T - V T'V'A V T / 2.
    """
    n = len(matrix)
    width = min(WIDTH, n - 1)
    band = np.zeros((width + 1, n), order="F")  # as LAPACK takes it
    turned = rows.T.copy()
    rest = matrix.T  # only its lower half counts
    spaces = np.empty((2, (n - width) ** 2))  # for what is left, by turns: BLAS needs it in one piece
    for step, start in enumerate(range(0, n, width)):
        columns = np.zeros((2 * width + 1, min(width, len(rest))))  # of the band: the block, and the triangle below it
        columns[: columns.shape[1]] = rest[:width, :width]
        if len(rest) > width:
            n_reflections = min(width, len(rest) - width)
            factored, t, _ = lapack.dgeqrt(n_reflections, rest[width:, :width])
            columns[width : width + n_reflections] = np.triu(factored[:n_reflections])
            v = np.tril(factored[:, :n_reflections], -1)
            np.fill_diagonal(v, 1)
            t = np.triu(t)
            left = spaces[step % 2, : len(v) ** 2].reshape(len(v), len(v)).T
            left[:] = rest[width:, width:]
            w = blas.dsymm(1.0, left, v @ t, lower=True)
            w -= v @ (t.T @ (v.T @ w)) / 2
            rest = blas.dsyr2k(-1.0, v, w, 1.0, left, lower=True, overwrite_c=True)
            turned[start + width :] -= v @ (t.T @ (v.T @ turned[start + width :]))
        for place, column in enumerate(columns.T):
            band[:, start + place] = column[place : place + width + 1]
    return band, turned.T
