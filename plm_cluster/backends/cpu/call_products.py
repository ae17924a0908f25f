"""Products between samples, of calls that are counted as -1, 0 and 1. They are whole numbers, found by popcounts.

A marker adds nothing to the product of two samples unless both are homozygous. It then adds 1 if they have the same
allele, and -1 if they do not.
"""

import numpy as np

from .jit import kernel, popcount
from .sums import ONE
from .transposed import IN_WORD

TILE = 128  # samples, whose flags stay in the cache while all the later samples meet them
IN_FLAGS = 64  # markers in a word of flags


@kernel
def flag_by_sample(words: np.ndarray, homozygous: np.ndarray, is_two: np.ndarray, start: int, stop: int) -> None:
    """Set the rows `start..stop` of two arrays of zeros, in which a word has one sample's flags for 64 markers."""
    for marker in range(IN_FLAGS * start, min(IN_FLAGS * stop, len(words))):
        row = marker // IN_FLAGS
        bit = np.uint64(marker % IN_FLAGS)
        for place, word in enumerate(words[marker]):
            for field in range(IN_WORD):
                code = word >> np.uint64(2 * field)
                homozygous[row, IN_WORD * place + field] |= (~code & ONE) << bit
                is_two[row, IN_WORD * place + field] |= (code >> ONE & ONE) << bit


@kernel
def add_products(
    homozygous: np.ndarray, is_two: np.ndarray, total: np.ndarray, n_shares: int, start: int, stop: int
) -> None:
    """Add to the lower half of `total`, and a little beyond. Its rows are dealt out in turn to `n_shares` shares."""
    n_words, n_samples = homozygous.shape
    tile = np.zeros((n_words, 2, TILE), np.uint64)
    products = np.empty(TILE, np.int64)
    for left in range(0, n_samples, TILE):
        width = min(TILE, n_samples - left)
        for word in range(n_words):
            for other in range(width):
                tile[word, 0, other] = homozygous[word, left + other]
                tile[word, 1, other] = is_two[word, left + other]
        for sample in range(left, n_samples):
            if not start <= sample % n_shares < stop:
                continue
            products[:] = 0
            for word in range(n_words):
                its_homozygous = homozygous[word, sample]
                its_twos = is_two[word, sample]
                for other in range(TILE):
                    both = its_homozygous & tile[word, 0, other]
                    opposite = both & (its_twos ^ tile[word, 1, other])
                    products[other] += popcount(both) - 2 * popcount(opposite)
            for other in range(width):
                total[sample, left + other] += products[other]
