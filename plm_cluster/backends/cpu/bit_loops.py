"""The inner loops of a pair scan: add up the rows that a word's bits name, in registers, as portable vector code."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..tiles import PADDING

LANES = PADDING  # visitors that are taken together
_I64, _I32 = ir.IntType(64), ir.IntType(32)


def _flat(context: Any, builder: Any, signature: Any, args: Any, place: int, element: Any) -> Any:
    """A pointer to `element`, from the array and the flat index that are the arguments at `place`."""
    data = context.make_array(signature.args[place])(context, builder, args[place]).data
    return builder.bitcast(builder.gep(data, [args[place + 1]]), element.as_pointer())


def _over_bits(builder: Any, word: Any, start: Any, add: Callable[[Any, Any], Any]) -> Any:
    """`start`, after `add(total, bit)` for each bit of a word."""
    left, total = cgutils.alloca_once_value(builder, word), cgutils.alloca_once_value(builder, start)
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    bits = builder.load(left)
    builder.cbranch(builder.icmp_unsigned("!=", bits, _I64(0)), body, after)
    builder.position_at_end(body)
    builder.store(add(builder.load(total), builder.cttz(bits, ir.IntType(1)(1))), total)
    builder.store(builder.and_(bits, builder.sub(bits, _I64(1))), left)
    builder.branch(test)
    builder.position_at_end(after)
    return builder.load(total)


@intrinsic
def add_rows(
    _context: Any, out: Any, at: Any, rows: Any, first: Any, values: Any, own: Any, word: Any, second: Any, third: Any
) -> Any:
    """For each bit i of `word`: out[at:] += rows[first + i LANES:] values[own + c], on LANES float32 values.

    c is 1 if `second` has the bit, 2 if `third` has, and otherwise 0.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)
        target, table = (_flat(context, builder, signature, args, place, vector) for place in (0, 2))
        factors = _flat(context, builder, signature, args, 4, ir.FloatType())

        def add(total: Any, bit: Any) -> Any:
            is_second, is_third = (builder.and_(builder.lshr(mask, bit), _I64(1)) for mask in args[7:])
            factor = builder.load(builder.gep(factors, [builder.add(is_second, builder.shl(is_third, _I64(1)))]))
            alone = builder.insert_element(vector(ir.Undefined), factor, _I32(0))
            spread = builder.shuffle_vector(alone, alone, ir.VectorType(_I32, LANES)(None))
            term = builder.fmul(builder.load(builder.gep(table, [bit]), align=4), spread, flags=["contract"])
            return builder.fadd(total, term, flags=["contract"])

        builder.store(_over_bits(builder, args[6], builder.load(target, align=4), add), target, align=4)

    index, bits = numba.int64, numba.uint64
    return numba.void(out, index, rows, index, values, index, bits, bits, bits), generate


@intrinsic
def count_rows(_context: Any, out: Any, at: Any, rows: Any, first: Any, word: Any, planes: Any) -> Any:
    """The same with no factor, from bytes of 0 or 1 into uint16, on LANES values for each of the tuple `planes`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        narrow, wide = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16))
        target, table = (_flat(context, builder, signature, args, *given) for given in ((0, wide), (2, narrow)))

        def add(totals: Any, bit: Any) -> Any:
            row = builder.gep(table, [builder.mul(bit, _I64(len(planes)))])
            for p in range(len(planes)):
                term = builder.load(builder.gep(row, [_I64(p)]), align=1)
                totals = builder.insert_value(totals, builder.add(builder.extract_value(totals, p), term), p)
            return totals

        totals = _over_bits(builder, args[4], ir.ArrayType(narrow, len(planes))(None), add)
        for p in range(len(planes)):
            own, more = builder.gep(target, [_I64(p)]), builder.zext(builder.extract_value(totals, p), wide)
            builder.store(builder.add(builder.load(own, align=2), more), own, align=2)

    return numba.void(out, numba.int64, rows, numba.int64, numba.uint64, planes), generate
