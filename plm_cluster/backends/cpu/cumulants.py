"""The cumulants of sums over dense rows, for saddlepoint tails. `stats/algebra.py` defines them."""

import math

import numpy as np

from .jit import kernel


@kernel(reorder=True)
def tabled(
    rows: np.ndarray,
    tests: np.ndarray,
    tilts: np.ndarray,
    pieces: np.ndarray,
    knee: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    n_pieces = len(pieces)
    for test in range(start, stop):
        row = rows[tests[test]]
        k = 0.0
        slope = 0.0
        curvature = 0.0
        for sample in range(len(row)):
            z = row[sample]
            tilt = tilts[test] * z
            piece = np.uint64(min(int((1 + tilt / (knee + abs(tilt))) * (n_pieces / 2)), n_pieces - 1))
            u = tilt - pieces[piece, 0]
            c1 = pieces[piece, 2]
            c2 = pieces[piece, 3]
            c3 = pieces[piece, 4]
            c4 = pieces[piece, 5]
            c5 = pieces[piece, 6]
            k += pieces[piece, 1] + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))))
            slope += z * (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5))))
            curvature += z * z * (2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5)))
        out[test, 0] = k
        out[test, 1] = slope
        out[test, 2] = curvature


@kernel
def of_status(
    rows: np.ndarray, tests: np.ndarray, tilts: np.ndarray, mus: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for test in range(start, stop):
        row = rows[tests[test]]
        mu_of_row = mus[tests[test] if len(mus) > 1 else 0]
        k = 0.0
        slope = 0.0
        curvature = 0.0
        product = 1.0  # of the totals, so that one logarithm serves many samples
        for sample in range(len(row)):
            z = row[sample]
            mu = mu_of_row[sample]
            tilt = tilts[test] * z
            decay = math.exp(-abs(tilt))
            of_case = mu if tilt > 0 else mu * decay
            of_control = (1 - mu) * decay if tilt > 0 else 1 - mu
            total = of_case + of_control
            product *= total
            if product < 1e-30:
                k += math.log(product)
                product = 1.0
            k += max(tilt, 0.0) - mu * tilt
            inverse = 1 / total
            slope += z * (of_case * inverse - mu)
            curvature += z * z * of_case * of_control * inverse * inverse
        out[test, 0] = k + math.log(product)
        out[test, 1] = slope
        out[test, 2] = curvature
