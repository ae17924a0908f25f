"""The exact test of Hardy-Weinberg proportions (Wigginton, Cutler and Abecasis 2005).

Of n samples with r copies of the rarer allele, h are heterozygous, a = (r - h) / 2 have two such copies, and
b = n - h - a have none. Under random mating

    P(h) = 2^h n! r! (2n - r)! / (h! a! b! (2n)!)

and the two-sided p is the sum of P over all the h that are no likelier than the one that was seen. P has a single
peak, so those lie in two tails. Each tail is summed outwards as a multiple of P(h), and so a tiny p keeps its digits.
"""

import math

import numpy as np

from ..native import Kernel
from ..threads import map_in_order

_ROUNDING = 1e-14  # of ln (2n)!; two ln P that differ by less count as equal
_NEGLIGIBLE = 1e-13  # of a tail's sum
_PIECE = 1 << 14  # markers


def hardy_weinberg_scores(classes: np.ndarray, threads: int = 1) -> np.ndarray:
    """Each marker's -log10 p, from the sizes of its three genotype classes (3 x markers)."""
    sizes = np.ascontiguousarray(classes.T, np.int32)
    log_factorials = _log_factorials(2 * int(sizes.sum(axis=1).max(initial=0)))
    scores = np.empty(len(sizes))

    def fill(start: int) -> None:
        piece = slice(start, start + _PIECE)
        _fill_scores(sizes[piece], log_factorials, scores[piece])

    list(map_in_order(fill, range(0, len(sizes), _PIECE), threads))
    return scores


def _log_factorials(most: int) -> np.ndarray:
    return np.fromiter(map(math.lgamma, range(1, most + 2)), np.float64)


@Kernel
def _fill_scores(sizes: np.ndarray, log_factorials: np.ndarray, out: np.ndarray) -> None:
    for marker in range(len(sizes)):
        seen = np.int64(sizes[marker, 1])
        n = seen + sizes[marker, 0] + sizes[marker, 2]
        rare = seen + 2 * min(sizes[marker, 0], sizes[marker, 2])
        log_seen = _log_chance(seen, rare, n, log_factorials)
        log_tied = log_seen + _ROUNDING * log_factorials[2 * n]
        peak = _likeliest(rare, n)
        if log_tied >= _log_chance(peak, rare, n, log_factorials):
            out[marker] = 0.0
            continue
        step = 2 if seen > peak else -2
        total = _tail(seen, step, rare, n)
        other = _first_as_unlikely(log_tied, peak, -step, rare, n, log_factorials)
        if 0 <= other <= rare:
            total += math.exp(_log_chance(other, rare, n, log_factorials) - log_seen) * _tail(other, -step, rare, n)
        out[marker] = max(-(log_seen + math.log(total)) / math.log(10), 0.0)


@Kernel
def _log_chance(h: int, rare: int, n: int, log_factorials: np.ndarray) -> float:
    """ln P(h)."""
    a = (rare - h) // 2
    of_alleles = log_factorials[n] + log_factorials[rare] + log_factorials[2 * n - rare] - log_factorials[2 * n]
    return h * math.log(2) + of_alleles - log_factorials[h] - log_factorials[a] - log_factorials[n - h - a]


@Kernel
def _likeliest(rare: int, n: int) -> int:
    """P(h + 2) > P(h) as long as h < (r (2n - r) - 2) / (2n + 3). Every h has the parity of r."""
    h = -(-(rare * (2 * n - rare) - 2) // (2 * n + 3))
    return max(h + (h + rare) % 2, rare % 2)


@Kernel
def _first_as_unlikely(most: float, peak: int, step: int, rare: int, n: int, log_factorials: np.ndarray) -> int:
    """Going from the peak by `step`, the first h with ln P(h) ≤ `most`. If there is none, it lies outside 0..r."""
    n_steps_likelier = 0
    n_steps_unlikely = (rare - peak if step > 0 else peak) // 2 + 1
    while n_steps_unlikely - n_steps_likelier > 1:
        middle = (n_steps_likelier + n_steps_unlikely) // 2
        if _log_chance(peak + middle * step, rare, n, log_factorials) <= most:
            n_steps_unlikely = middle
        else:
            n_steps_likelier = middle
    return peak + n_steps_unlikely * step


@Kernel
def _tail(first: int, step: int, rare: int, n: int) -> float:
    """The sum of P from `first` outwards, over P(first). Beyond the last h, a term is 0."""
    h = float(first)
    a = (rare - h) / 2
    b = n - h - a
    term = 1.0
    total = 1.0
    while term > _NEGLIGIBLE * total:
        if step > 0:
            term *= 4 * a * b / ((h + 1) * (h + 2))
        else:
            term *= h * (h - 1) / (4 * (a + 1) * (b + 1))
        total += term
        h += step
        a -= step / 2
        b -= step / 2
    return total
