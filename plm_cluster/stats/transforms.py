"""Other scales for a trait, and the skewness that speaks for one."""

import numpy as np
from scipy import special


def rank_normal(values: np.ndarray) -> np.ndarray:
    """The normal quantile of (rank - 1/2) / n, for each of n values. Ties share their mean rank."""
    _, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    below = sizes.cumsum() - sizes
    return special.ndtri((below + sizes / 2) / len(values))[places]


def skewness(values: np.ndarray) -> float:
    """The mean cube of the standardised values, which must differ."""
    centred = values - values.mean()
    centred /= np.abs(centred).max()
    squares = centred * centred
    return float(squares @ centred / len(values) / squares.mean() ** 1.5)
