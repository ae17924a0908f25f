"""How CPU kernels are compiled, and the few machine operations that numba has no name for.

Those import numba in their bodies, which run only when a kernel is compiled.

Kernels copy arrays in loops. numba takes seconds to compile `a[:] = b`, most of them for its error message.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...native import Intrinsic, Kernel

# Entries from one table to the next, by the lanes of an entry. Two lanes serve every byte. With more, missing calls are
# cleared, so that a byte is at most 170. Odd lengths spread eight tables over the cache's sets.
PAIR_TABLE = 277
WIDE_TABLE = 171
BIT_LANES = 8  # words in a cache line


def kernel(function: Callable[..., Any] | None = None, reorder: bool = False, inline: bool = False) -> Any:
    """Compile on first use, to run without Python's lock. `reorder` lets sums be taken in vector lanes."""
    if function is None:
        return partial(kernel, reorder=reorder, inline=inline)
    fastmath = {"contract", "reassoc"} if reorder else {"contract"}
    return Kernel(function, fastmath=fastmath, forceinline=inline)


@Intrinsic
def popcount(_context: Any, word: Any) -> Any:
    import numba

    return numba.int64(numba.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@Intrinsic
def trailing_zeros(_context: Any, word: Any) -> Any:
    import numba
    from llvmlite import ir

    return numba.int64(numba.uint64), lambda _c, builder, _s, args: builder.cttz(args[0], ir.IntType(1)(1))


@Intrinsic
def prefetch(_context: Any, array: Any, at: Any) -> Any:
    """Begin to fetch the cache line of an array's flat element, which may lie past its end."""
    import numba
    from llvmlite import ir

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
        byte = ir.IntType(8).as_pointer()
        i32 = ir.IntType(32)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, i32, i32, i32])
        )
        builder.call(function, [builder.bitcast(address, byte), i32(0), i32(2), i32(1)])  # to read, into L2, as data

    return numba.void(array, numba.int64), generate


@Intrinsic
def shared_bits(
    _context: Any, x: Any, x_at: Any, y: Any, y_at: Any, stride: Any, n_words: Any, out: Any, at: Any
) -> Any:
    """out[at + v] = the bits that x[x_at + v] shares with y[y_at], for BIT_LANES values of v. That is summed over
    `n_words`, a positive multiple of 4, which lie `stride` apart in both. The arrays are taken as flat.

    Carry-save adders leave one popcount for four words (Harley and Seal).
    """
    import numba
    from llvmlite import ir
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i64 = ir.IntType(64)
        vector = ir.VectorType(ir.IntType(64), BIT_LANES)
        xs, ys, outs = (
            builder.gep(context.make_array(signature.args[k])(context, builder, args[k]).data, [args[k + 1]])
            for k in (0, 2, 6)
        )
        ctpop = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.ctpop.v{BIT_LANES}i64"
        )
        ones, twos, fours = (cgutils.alloca_once_value(builder, vector(None)) for _ in range(3))

        def both(word: Any) -> Any:
            place = [builder.mul(word, args[4])]
            first = ir.VectorType(ir.IntType(32), BIT_LANES)(None)
            y_word = builder.insert_element(vector(None), builder.load(builder.gep(ys, place)), i64(0))
            lanes = builder.load(builder.bitcast(builder.gep(xs, place), vector.as_pointer()), align=8)
            return builder.and_(lanes, builder.shuffle_vector(y_word, y_word, first))

        def carry(total: Any, a: Any, b: Any) -> Any:
            before = builder.load(total)
            either = builder.xor(a, b)
            builder.store(builder.xor(before, either), total)
            return builder.or_(builder.and_(a, b), builder.and_(before, either))

        with cgutils.for_range_slice(builder, i64(0), args[5], i64(4)) as (word, _):
            low, high = (carry(ones, *(both(builder.add(word, i64(k))) for k in two)) for two in ((0, 1), (2, 3)))
            builder.store(builder.add(builder.load(fours), builder.call(ctpop, [carry(twos, low, high)])), fours)
        total = builder.load(fours)
        for lower in (twos, ones):
            total = builder.add(builder.add(total, total), builder.call(ctpop, [builder.load(lower)]))
        counts = ir.VectorType(ir.IntType(32), BIT_LANES)
        builder.store(builder.trunc(total, counts), builder.bitcast(outs, counts.as_pointer()), align=4)

    whole = numba.int64
    return numba.void(x, whole, y, whole, whole, whole, out, whole), generate


def _vectors(context: Any, builder: Any, array_type: Any, array: Any, lanes: int) -> Any:
    """An array as a pointer to vectors of `lanes` values."""
    from llvmlite import ir

    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(data, ir.VectorType(context.get_data_type(array_type.dtype), lanes).as_pointer())


def _add(builder: Any, a: Any, b: Any) -> Any:
    from llvmlite import ir

    return builder.add(a, b) if isinstance(a.type.element, ir.IntType) else builder.fadd(a, b)


@Intrinsic
def add_vectors(_context: Any, out: Any, at: Any, first: Any, i: Any, second: Any, j: Any, lanes: Any) -> Any:
    """out[at] = first[i] + second[j], where each array is taken as a run of vectors of `len(lanes)` values."""
    import numba

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, a, b = (
            builder.gep(_vectors(context, builder, signature.args[k], args[k], len(lanes)), [args[k + 1]])
            for k in (0, 2, 4)
        )
        builder.store(_add(builder, builder.load(a, align=8), builder.load(b, align=8)), to, align=8)

    return numba.void(out, numba.int64, first, numba.int64, second, numba.int64, lanes), generate


@Intrinsic
def sum_rows(
    _context: Any, out: Any, at: Any, table: Any, column: Any, width: Any, rows: Any, n_rows: Any, lanes: Any
) -> Any:
    """out[at] = Σ table[row * width + column] over the first `n_rows` of `rows`, on vectors of `len(lanes)` values.

    The sum stays in a register, where `add_vectors` would wait for each one to be stored and loaded again.
    """
    import numba
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to = builder.gep(_vectors(context, builder, signature.args[0], args[0], len(lanes)), [args[1]])
        entries = builder.gep(_vectors(context, builder, signature.args[2], args[2], len(lanes)), [args[3]])
        listed = context.make_array(signature.args[5])(context, builder, args[5]).data
        total = cgutils.alloca_once_value(builder, to.type.pointee(None))
        with cgutils.for_range(builder, args[6]) as loop:
            row = builder.load(builder.gep(listed, [loop.index]))
            entry = builder.load(builder.gep(entries, [builder.mul(row, args[4])]), align=8)
            builder.store(_add(builder, builder.load(total), entry), total)
        builder.store(builder.load(total), to, align=8)

    whole = numba.int64
    return numba.void(out, whole, table, whole, whole, rows, whole, lanes), generate


@Intrinsic
def add_lookups(_context: Any, totals: Any, at: Any, tables: Any, words: Any, word: Any, lanes: Any) -> Any:
    """totals[at] += Σ entry (byte b of words[word]) of table b, on vectors of `len(lanes)` values."""
    import numba
    from llvmlite import ir

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i64 = ir.IntType(64)
        entries = _vectors(context, builder, signature.args[2], args[2], len(lanes))
        words = context.make_array(signature.args[3])(context, builder, args[3]).data
        table_length = PAIR_TABLE if len(lanes) == 2 else WIDE_TABLE
        # Loads limit this loop. So the word is loaded once, and the tables share one base, which stays in a register.
        calls = builder.load(builder.gep(words, [args[4]]))
        terms = []
        for b in range(8):
            byte = builder.and_(builder.lshr(calls, i64(8 * b)), i64(255))
            entry = builder.gep(entries, [builder.add(byte, i64(b * table_length))])
            terms.append(builder.load(entry, align=8))
        while len(terms) > 1:
            terms = [_add(builder, a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
        total = builder.gep(_vectors(context, builder, signature.args[0], args[0], len(lanes)), [args[1]])
        builder.store(_add(builder, builder.load(total, align=8), terms[0]), total, align=8)

    return numba.void(totals, numba.int64, tables, words, numba.int64, lanes), generate
