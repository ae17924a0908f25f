"""Products of visitors' planes with an own plane of calls, which add up only the samples outside its commonest class.

That is under half of them, and needs no plane on the own side but its bits.
"""

import numpy as np

from ..tiles import Window
from .bit_loops import WORD_LANES, add_rows
from .jit import kernel


@kernel
def sparse_product(
    rows: np.ndarray,
    words: np.ndarray,
    values: np.ndarray,
    slots: tuple[int, int],
    columns: np.ndarray,
    window: Window,
) -> np.ndarray:
    """For some of a window's columns, the sum over some slots of rows[slot] times the value of its bit plane there.

    `rows` is slots x WORD_LANES visitors, `words` is words x own markers x 3 bit planes, and `values` is own markers
    x 3. A bit plane whose value is 0 for every marker is skipped. The rows of one word stay in the first cache.
    """
    none, all_bits = np.uint64(0), np.uint64(2**64 - 1)
    used = [all_bits if values[:, p].any() else none for p in range(3)]
    (start, stop), out = slots, np.zeros((window.right - window.left, WORD_LANES), np.float32)
    for word in range(start // 64, (stop + 63) // 64):
        inside = all_bits << np.uint64(max(start - 64 * word, 0)) & all_bits >> np.uint64(max(64 * word + 64 - stop, 0))
        use1, use2, use3 = used[0] & inside, used[1] & inside, used[2] & inside
        for j in columns:
            second, third = words[word, j, 1] & use2, words[word, j, 2] & use3
            members = words[word, j, 0] & use1 | second | third
            if members:
                at = (j - window.left) * WORD_LANES
                add_rows(out, at, rows, 64 * word * WORD_LANES, members, second, third, values, 3 * j)
    return out
