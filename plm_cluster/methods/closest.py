"""Each sample's closest other sample, by the share of alleles that are identical by state.

Over the s markers that two samples both have, with calls that differ by d = 0, 1 or 2,

    ibs = 1 - Σ d / 2s

A sample is three rows of bits, with a bit for each marker: whether it is called, has a call of at least 1, and has a
call of 2. Then d is the number of the last two bits that differ, and one word compares 64 markers.

Beyond `MOST_ALL_PAIRS` samples, they are sorted by each word of calls in turn, and each is compared only with those
that then lie near it. A duplicate begins many words as its twin does, so it is still found.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends.cpu.jit import popcount
from ..comm import Comm
from ..engine.reader import RowSource, read_codes, spans
from ..genotypes import CALLS
from ..native import Kernel
from ..threads import map_in_order
from .genotype_counts import COMMON, minor_frequency

MOST_ALL_PAIRS = 50_000
_NEIGHBOURS = 256  # on each side, in each order
_COMPARISONS = 1 << 37  # of two samples at a marker, that are affordable
_FEWEST_MARKERS = 1 << 10
_MOST_MARKERS = 1 << 16
_LEAST_SHARED = 50  # markers, or a quarter of them all; with fewer, two samples may agree by chance
_IN_WORD = 64
_AT_ONCE = 32  # samples whose bits stay in the cache while all the others pass


class Closest(NamedTuple):
    sample: np.ndarray  # a place among the analysed samples, or -1 if none shares enough calls
    ibs: np.ndarray


def n_affordable(n_samples: int) -> int:
    """How many markers are compared, at most."""
    return min(max(_COMPARISONS // n_samples**2, _FEWEST_MARKERS), _MOST_MARKERS)


def bits_bytes(n_samples: int, n_markers: int) -> int:
    """The host memory for the samples' bits, which are copied as the ranks join them, and as they are sorted."""
    return 3 * 3 * n_samples * min(n_markers + _IN_WORD, n_affordable(n_samples)) // 8


def compared_markers(classes: np.ndarray, n_samples: int) -> np.ndarray:
    """All the markers' places, if they are affordable. Otherwise those of common markers, evenly spread."""
    n_wanted = n_affordable(n_samples)
    if classes.shape[1] <= n_wanted:
        return np.arange(classes.shape[1])
    frequencies = np.nan_to_num(minor_frequency(classes))
    least = min(COMMON, np.partition(frequencies, -n_wanted)[-n_wanted])
    common = np.flatnonzero(frequencies >= least)
    return common[np.arange(n_wanted) * len(common) // n_wanted]


def typical_ibs(classes: np.ndarray) -> float:
    """That of two samples drawn at random, from the classes of the compared markers."""
    n0, n1, n2 = classes.astype(np.float64)
    n_pairs = (n0 + n1 + n2) ** 2
    return float(1 - (n1 * (n0 + n2) + 2 * n0 * n2).sum() / max(n_pairs.sum(), 1))


def closest_samples(
    calls: RowSource, indices: np.ndarray, analysed: np.ndarray, comm: Comm, threads: int, done: Callable[[int], object]
) -> Closest:
    """Collective. The ranks share the reading of the markers, and then the samples. Of ties, the first sample wins."""
    words = comm.share(-(-len(indices) // _IN_WORD))
    of_words = [indices[word * _IN_WORD : (word + 1) * _IN_WORD] for word in words]
    mine = list(map_in_order(partial(_word_of_each, calls, analysed), of_words, threads))
    bits = np.stack([word for of_rank in comm.allgather(mine) for word in of_rank], axis=2)
    least_shared = max(min(_LEAST_SHARED, len(indices) // 4), 1)

    del mine
    n_samples, _, n_words = bits.shape
    share = comm.share(n_samples)
    is_thorough = n_samples <= MOST_ALL_PAIRS
    n_orders = 1 if is_thorough else n_words
    closest = Closest(np.full(n_samples, -1), np.full(n_samples, np.nan))
    for number in range(n_orders):
        order = np.arange(n_samples) if is_thorough else np.argsort(bits[:, 1, number], kind="stable")
        compare = partial(_closest_in, bits[order], n_samples if is_thorough else _NEIGHBOURS, least_shared)
        found = [np.empty((0, 3), np.int64)]
        for piece in map_in_order(compare, spans(share.start, share.stop, _AT_ONCE), threads):
            found.append(piece)
            done((len(piece) + number) // n_orders)  # which adds up to the piece, over all the orders
        _keep_closer(closest, order, np.concatenate(comm.allgather(np.concatenate(found))))
    return closest


def _closest_in(bits: np.ndarray, reach: int, least_shared: int, span: tuple[int, int]) -> np.ndarray:
    return _closest(bits, reach, least_shared, *span)


def _keep_closer(closest: Closest, order: np.ndarray, found: np.ndarray) -> None:
    """`found` is what `_closest` gives for the samples in that order."""
    other, differences, n_shared = found.T
    ibs = 1 - differences / np.maximum(2 * n_shared, 1)
    is_closer = (other >= 0) & ~(ibs <= closest.ibs[order])
    closest.sample[order[is_closer]] = order[other[is_closer]]
    closest.ibs[order[is_closer]] = ibs[is_closer]


def _word_of_each(calls: RowSource, analysed: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Samples x 3 words, for up to 64 markers."""
    codes = np.full((int(analysed.sum()), _IN_WORD), CALLS.missing, np.uint8)
    codes[:, : len(indices)] = read_codes(calls, indices).T[analysed]
    flags = codes != CALLS.missing, codes >= 1, codes == 2
    return np.column_stack([np.packbits(flag).view(np.uint64) for flag in flags])


@Kernel
def _closest(bits: np.ndarray, reach: int, least_shared: int, start: int, stop: int) -> np.ndarray:
    """For each of the samples `start..stop`: its closest within `reach` places, their Σ d and their s.

    `bits` is samples x 3 x words.
    """
    best = np.zeros((stop - start, 3), np.int64)
    best[:, 0] = -1
    for other in range(max(start - reach, 0), min(stop + reach, len(bits))):
        for sample in range(max(start, other - reach), min(stop, other + reach + 1)):
            n_shared = 0
            differences = 0
            for word in range(bits.shape[2]):
                is_shared = bits[sample, 0, word] & bits[other, 0, word]
                n_shared += popcount(is_shared)
                differences += popcount(is_shared & (bits[sample, 1, word] ^ bits[other, 1, word]))
                differences += popcount(is_shared & (bits[sample, 2, word] ^ bits[other, 2, word]))
            row = sample - start
            is_closer = best[row, 0] < 0 or differences * best[row, 2] < best[row, 1] * n_shared
            if is_closer and other != sample and n_shared >= least_shared:
                best[row, 0] = other
                best[row, 1] = differences
                best[row, 2] = n_shared
    return best
