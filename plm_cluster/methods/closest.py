"""Each sample's closest other sample, by the share of alleles that are identical by state.

Over the s markers that two samples both have, with calls that differ by d = 0, 1 or 2,

    ibs = 1 - Σ d / 2s

A sample is three rows of bits, with a bit for each marker: whether it is called, has a call of at least 1, and has a
call of 2. Then d is the number of the last two bits that differ, and one word compares 64 markers.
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
    """The host memory for the samples' bits, which are held twice while the ranks join them."""
    return 2 * 3 * n_samples * min(n_markers + _IN_WORD, n_affordable(n_samples)) // 8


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

    share = comm.share(len(bits))
    found = [np.empty((0, 3), np.int64)]
    pieces = spans(share.start, share.stop, _AT_ONCE)
    for piece in map_in_order(lambda span: _closest(bits, *span, least_shared), pieces, threads):
        found.append(piece)
        done(len(piece))
    sample, differences, n_shared = np.concatenate(comm.allgather(np.concatenate(found))).T
    return Closest(sample, np.where(sample < 0, np.nan, 1 - differences / np.maximum(2 * n_shared, 1)))


def _word_of_each(calls: RowSource, analysed: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Samples x 3 words, for up to 64 markers."""
    codes = np.full((int(analysed.sum()), _IN_WORD), CALLS.missing, np.uint8)
    codes[:, : len(indices)] = read_codes(calls, indices).T[analysed]
    flags = codes != CALLS.missing, codes >= 1, codes == 2
    return np.column_stack([np.packbits(flag).view(np.uint64) for flag in flags])


@partial(Kernel, sources=("backends/cpu/jit.py",))
def _closest(bits: np.ndarray, start: int, stop: int, least_shared: int) -> np.ndarray:
    """For each of the samples `start..stop`: its closest, their Σ d and their s. `bits` is samples x 3 x words."""
    best = np.zeros((stop - start, 3), np.int64)
    best[:, 0] = -1
    for other in range(len(bits)):
        for sample in range(start, stop):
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
