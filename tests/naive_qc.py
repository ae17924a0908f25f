"""Quality control, one marker and one sample at a time."""

from fractions import Fraction
from math import factorial, log10

import numpy as np


def hwe_score(n0, n1, n2):
    """-log10 p, in exact arithmetic."""
    n = n0 + n1 + n2
    rare = n1 + 2 * min(n0, n2)
    ways = {
        h: Fraction(2**h * factorial(n), factorial(h) * factorial((rare - h) // 2) * factorial(n - (rare + h) // 2))
        for h in range(rare % 2, rare + 1, 2)
    }
    p = sum(n_ways for n_ways in ways.values() if n_ways <= ways[n1]) / sum(ways.values())
    return log10(p.denominator) - log10(p.numerator)


def classes(calls):
    """Markers x 3, from a data frame of samples x markers."""
    return np.column_stack([(calls == code).sum() for code in range(3)])


def hwe_scores(calls):
    return np.array([hwe_score(*sizes) for sizes in classes(calls).tolist()])


def minor_copies(calls):
    return np.minimum(calls.sum(), (2 - calls).sum())


def het(calls, axis=0):
    return (calls == 1).sum(axis=axis) / calls.count(axis=axis)


def ibs(calls):
    """Samples x samples, with NaN for a sample and itself."""
    values = calls.to_numpy()
    shares = np.array([1 - np.nanmean(np.abs(values - row), axis=1) / 2 for row in values])
    np.fill_diagonal(shares, np.nan)
    return shares
