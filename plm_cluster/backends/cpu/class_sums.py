"""Sums of a group of visitors' values over each owned marker's bit planes, which seldom hold half of the samples.

The visitors are the lanes of vectors. The rows of one word of samples stay in the first cache, and the totals of a few
columns in the second.
"""

from typing import Any

import numpy as np

from ...native import Intrinsic
from ..tiles import PADDING, Window
from .jit import kernel

LANES = PADDING
_COLUMNS = 128


@kernel
def class_sums(
    values: np.ndarray,
    flags: np.ndarray,
    words: np.ndarray,
    slots: tuple[int, int],
    columns: np.ndarray,
    window: Window,
) -> tuple[np.ndarray, np.ndarray]:
    """Over fewer than 65,536 slots, for some of a window's columns and each of their bit planes: the sums of `values`
    (float32, slots x LANES) and of `flags` (0 or 1, slots x any planes x LANES). `words` is words x planes x markers.
    """
    start, stop = slots
    n_bit_planes = words.shape[1]
    n_flags = flags.shape[1]
    all_bits = np.uint64(2**64 - 1)
    sums = np.zeros((window.right - window.left, n_bit_planes, LANES), np.float32)
    counts = np.zeros((window.right - window.left, n_bit_planes, n_flags, LANES), np.uint16)
    for first in range(0, len(columns), _COLUMNS):
        for word in range(start // 64, (stop + 63) // 64):
            before = np.uint64(max(start - 64 * word, 0))
            after = np.uint64(max(64 * word + 64 - stop, 0))
            inside = all_bits << before & all_bits >> after
            for q in range(n_bit_planes):
                plane = words[word, q]
                for j in columns[first : first + _COLUMNS]:
                    members = plane[np.uint64(j)] & inside
                    at = (j - window.left) * n_bit_planes + q
                    if members == 0:
                        continue
                    if n_flags == 0:
                        _add_rows(sums, counts, at, values, flags, 64 * word, members, ())
                    elif n_flags == 2:
                        _add_rows(sums, counts, at, values, flags, 64 * word, members, (0, 1))
                    else:
                        _add_rows(sums, counts, at, values, flags, 64 * word, members, (0, 1, 2))
    return sums, counts


@Intrinsic
def _add_rows(
    _context: Any, sums: Any, counts: Any, at: Any, values: Any, flags: Any, first: Any, members: Any, planes: Any
) -> Any:
    """For each bit i of `members`, which has one at least: sums[at] += values[first + i], and so for each of a tuple of
    planes of flags. The totals stay in registers, which numba cannot be told in any other way.
    """
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i64 = ir.IntType(64)
        n_planes = len(planes)
        real, narrow, wide = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(8), ir.IntType(16)))

        def row(array: int, vector: Any, place: Any, n_vectors: int = 1, plane: int = 0) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            start = builder.bitcast(data, vector.as_pointer())
            return builder.gep(start, [builder.add(builder.mul(place, i64(n_vectors)), i64(plane))])

        left = cgutils.alloca_once_value(builder, args[6])
        total = cgutils.alloca_once(builder, real)
        tallies = [cgutils.alloca_once_value(builder, narrow(None)) for _ in range(n_planes)]
        builder.store(builder.load(row(0, real, args[2]), align=4), total)
        values_at = row(3, real, args[5])
        flags_at = [row(4, narrow, args[5], n_planes, plane) for plane in range(n_planes)]
        loop = builder.append_basic_block()
        after = builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        bits = builder.load(left)
        bit = builder.cttz(bits, ir.IntType(1)(1))
        builder.store(builder.fadd(builder.load(total), builder.load(builder.gep(values_at, [bit]), align=4)), total)
        for tally, start in zip(tallies, flags_at, strict=True):
            more = builder.load(builder.gep(start, [builder.mul(bit, i64(n_planes))]), align=1)
            builder.store(builder.add(builder.load(tally), more), tally)
        rest = builder.and_(bits, builder.sub(bits, i64(1)))
        builder.store(rest, left)
        builder.cbranch(builder.icmp_unsigned("!=", rest, i64(0)), loop, after)
        builder.position_at_end(after)
        builder.store(builder.load(total), row(0, real, args[2]), align=4)
        for plane, tally in enumerate(tallies):
            out = row(1, wide, args[2], n_planes, plane)
            builder.store(
                builder.add(builder.load(out, align=2), builder.zext(builder.load(tally), wide)), out, align=2
            )

    return numba.void(sums, counts, numba.int64, values, flags, numba.int64, numba.uint64, planes), generate
