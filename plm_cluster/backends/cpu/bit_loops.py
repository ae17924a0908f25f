"""The two inner loops of a pair scan, written as portable vector instructions, since numba's own are twice as slow."""

import itertools
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

WORD_LANES = 64  # float32 values that `add_rows` keeps in registers
MOST_QUADS = 31  # of four words, so that a count fits in a byte


def _flat(context: Any, builder: Any, array_type: Any, array: Any, at: Any, element: Any) -> Any:
    """A pointer to `element`, at a flat place in an array."""
    return builder.bitcast(
        builder.gep(context.make_array(array_type)(context, builder, array).data, [at]), element.as_pointer()
    )


@intrinsic
def shared_bits(_context: Any, a: Any, rows: Any, b: Any, columns: Any, n_quads: Any) -> Any:
    """For each of a tuple of rows and each of columns, the bits that `a` and `b` share from those flat words on.

    Operands are cut into half bytes once, and AVX2 counts those with a single lookup.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        octets, wide = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(32), 32)
        count = cgutils.get_or_insert_function(builder.module, ir.FunctionType(octets, [octets]), "llvm.ctpop.v32i8")
        add_up = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.IntType(32), [wide]), "llvm.vector.reduce.add.v32i32"
        )
        starts = [
            [
                _flat(context, builder, signature.args[k], args[k], at, octets)
                for at in cgutils.unpack_tuple(builder, args[k + 1])
            ]
            for k in (0, 2)
        ]
        totals = [cgutils.alloca_once_value(builder, octets(None)) for _ in range(len(rows) * len(columns))]
        with cgutils.for_range(builder, args[4]) as loop:

            def halves(start: Any) -> tuple[Any, Any]:
                whole = builder.load(builder.gep(start, [loop.index]), align=8)
                return builder.and_(whole, octets([15] * 32)), builder.lshr(whole, octets([4] * 32))

            for total, (x, y) in zip(totals, itertools.product(*(map(halves, side) for side in starts)), strict=True):
                low, high = (builder.call(count, [builder.and_(*pair)]) for pair in zip(x, y, strict=True))
                builder.store(builder.add(builder.load(total), builder.add(low, high)), total)
        sums = [builder.call(add_up, [builder.zext(builder.load(total), wide)]) for total in totals]
        return context.make_tuple(builder, signature.return_type, sums)

    return numba.types.UniTuple(numba.int32, len(rows) * len(columns))(a, rows, b, columns, numba.int64), generate


@intrinsic
def add_rows(
    _context: Any,
    out: Any,
    at: Any,
    rows: Any,
    first: Any,
    members: Any,
    second: Any,
    third: Any,
    values: Any,
    own: Any,
) -> Any:
    """For each bit i of `members`, which has one at least: out[at:] += rows[first + i WORD_LANES:] values[own + c].

    All are flat float32 arrays, taken WORD_LANES at a time. c is 1 if `second` has the bit, 2 if `third` has, or 0.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i64, i32, vector = ir.IntType(64), ir.IntType(32), ir.VectorType(ir.FloatType(), WORD_LANES)
        target, table, factors = (
            _flat(context, builder, signature.args[k], args[k], args[k + 1], element)
            for k, element in ((0, vector), (2, vector), (7, ir.FloatType()))
        )
        start, before = builder.load(target, align=4), builder.block
        loop, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        left, total = builder.phi(i64), builder.phi(vector)
        bit = builder.cttz(left, ir.IntType(1)(1))
        is_second, is_third = (builder.and_(builder.lshr(args[k], bit), i64(1)) for k in (5, 6))
        factor = builder.load(builder.gep(factors, [builder.add(is_second, builder.shl(is_third, i64(1)))]))
        alone = builder.insert_element(vector(ir.Undefined), factor, i32(0))
        spread = builder.shuffle_vector(alone, alone, ir.VectorType(i32, WORD_LANES)(None))
        term = builder.fmul(builder.load(builder.gep(table, [bit]), align=4), spread, flags=["contract"])
        new_total = builder.fadd(total, term, flags=["contract"])
        new_left = builder.and_(left, builder.sub(left, i64(1)))
        for phi, first_value, next_value in ((left, args[4], new_left), (total, start, new_total)):
            phi.add_incoming(first_value, before)
            phi.add_incoming(next_value, loop)
        builder.cbranch(builder.icmp_unsigned("!=", new_left, i64(0)), loop, after)
        builder.position_at_end(after)
        builder.store(new_total, target, align=4)

    word, index = numba.uint64, numba.int64
    return numba.void(out, index, rows, index, word, word, word, values, index), generate
