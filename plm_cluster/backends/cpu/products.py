"""Products of a group of visitors with the own markers' classes, over only the samples outside the commonest class.

Those are usually under half. `rows` has the visitors' values for each slot, and `words` is the own side's bits: words x
markers x 3 bit planes. The rows of one word stay in the first cache, and the totals of a few columns in the second.
"""

import numpy as np

from ..tiles import Window
from .bit_loops import LANES, add_rows, count_rows
from .jit import kernel

COUNTED_WORDS = 1000  # the most for which a count fits in 16 bits
_COLUMNS = 128


@kernel
def sparse_product(
    rows: np.ndarray, words: np.ndarray, values: np.ndarray, slots: tuple[int, int], columns: np.ndarray, window: Window
) -> np.ndarray:
    """Columns x visitors. `values` has each own marker's in its three bit planes."""
    none, all_bits = np.uint64(0), np.uint64(2**64 - 1)
    used = [all_bits if values[:, p].any() else none for p in range(3)]
    (start, stop), out = slots, np.zeros((window.right - window.left, LANES), np.float32)
    for first in range(0, len(columns), _COLUMNS):
        for word in range(start // 64, (stop + 63) // 64):
            before, after = np.uint64(max(start - 64 * word, 0)), np.uint64(max(64 * word + 64 - stop, 0))
            inside = all_bits << before & all_bits >> after
            use1, use2, use3 = used[0] & inside, used[1] & inside, used[2] & inside
            for j in columns[first : first + _COLUMNS]:
                second, third = words[word, j, 1] & use2, words[word, j, 2] & use3
                members = words[word, j, 0] & use1 | second | third
                add_rows(out, (j - window.left) * LANES, rows, 64 * word * LANES, values, 3 * j, members, second, third)
    return out


@kernel
def count_shared(rows: np.ndarray, words: np.ndarray, columns: np.ndarray, window: Window) -> np.ndarray:
    """Columns x own bit planes x the visitors' bit planes x visitors."""
    n_planes = rows.shape[1]
    out, width = np.zeros((window.right - window.left, n_planes, n_planes, LANES), np.uint16), n_planes * LANES
    for first in range(0, len(columns), _COLUMNS):
        for word in range(len(words)):
            for q in range(n_planes):
                for j in columns[first : first + _COLUMNS]:
                    at, members = ((j - window.left) * n_planes + q) * width, words[word, j, q]
                    if members and n_planes == 2:
                        count_rows(out, at, rows, 64 * word * width, members, (0, 1))
                    elif members:
                        count_rows(out, at, rows, 64 * word * width, members, (0, 1, 2))
    return out
