"""A row of floats as one value in the processor's vector registers, so that a kernel reads like its formula.

A table reaches a kernel as a list of records, one for each row. Its width is then part of its type, and
numba compiles the kernel once for each width.
"""

import operator
from functools import cache

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Row(types.Type):
    def __init__(self, width):
        self.width = width
        super().__init__(f"Row({width})")


@register_model(Row)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager, row):
        super().__init__(manager, row, ir.VectorType(_FLOAT, row.width))


@cache
def _record(kind, width):
    return np.dtype([("row", kind, (width,))])


def rows_of(table):
    """A matrix of float32 or int16 as a list of its rows, in the same memory."""
    return table.view(_record(table.dtype, table.shape[1]))[:, 0]


def _width(table):
    return table.dtype.typeof("row").shape[0]


def _pointer(context, builder, kinds, values, element):
    table = context.make_array(kinds[0])(context, builder, values[0])
    index = context.cast(builder, values[1], kinds[1], types.intp)
    place = cgutils.get_item_pointer(context, builder, kinds[0], table, [index])
    return builder.bitcast(place, ir.VectorType(element, _width(kinds[0])).as_pointer())


def _spread(context, builder, kind, value, width):
    """A number in every lane. A row stays as it is."""
    if isinstance(kind, Row):
        return value
    lanes = ir.VectorType(_FLOAT, width)(ir.Undefined)
    first = builder.insert_element(lanes, context.cast(builder, value, kind, types.float32), _INT(0))
    return builder.shuffle_vector(first, lanes, ir.VectorType(_INT, width)(None))


def _llvm(builder, name, *values):
    signature = ir.FunctionType(values[0].type, [value.type for value in values])
    name = f"llvm.{name}.v{values[0].type.count}f32"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values)


@intrinsic
def get(typing, table, index):
    whole = table.dtype.typeof("row").dtype == types.int16

    def emit(context, builder, signature, values):
        element = ir.IntType(16) if whole else _FLOAT
        row = builder.load(
            _pointer(context, builder, signature.args, values, element), align=2 if whole else 4
        )
        return builder.sitofp(row, ir.VectorType(_FLOAT, _width(table))) if whole else row

    return Row(_width(table))(table, index), emit


@intrinsic
def put(typing, table, index, row):
    def emit(context, builder, signature, values):
        builder.store(values[2], _pointer(context, builder, signature.args, values, _FLOAT), align=4)

    return (types.void(table, index, row), emit) if row == Row(_width(table)) else None


@intrinsic
def prefetch(typing, table, index):
    """Start to bring a row from memory, as it will be wanted soon."""

    def emit(context, builder, signature, values):
        start = builder.bitcast(_pointer(context, builder, signature.args, values, _FLOAT), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 4 * _width(table), 64):
            builder.call(fetch, [builder.gep(start, [_INT(line)]), _INT(0), _INT(3), _INT(1)])

    return types.void(table, index), emit


@intrinsic
def transpose(typing, table, first, step, out, start, stride):
    """Write the square of rows `first + k · step` of a table, flipped, to the rows `start + k · stride`."""
    width = _width(table)

    def emit(context, builder, signature, values):
        def row(array, begin, gap, k):
            place = builder.add(begin, builder.mul(gap, gap.type(k)))
            return _pointer(context, builder, (table, types.intp), (array, place), _FLOAT)

        rows, lanes = [builder.load(row(*values[:3], k), align=4) for k in range(width)], range(width)
        for bit in (1 << n for n in range(width.bit_length() - 1)):  # swap it between row and lane
            for k in (k for k in lanes if not k & bit):
                masks = ([(j & ~bit | half) + width * bool(j & bit) for j in lanes] for half in (0, bit))
                pair = [
                    builder.shuffle_vector(rows[k], rows[k | bit], ir.VectorType(_INT, width)(m))
                    for m in masks
                ]
                rows[k], rows[k | bit] = pair
        for k in lanes:
            builder.store(rows[k], row(*values[3:], k), align=4)

    return types.void(table, types.intp, types.intp, table, types.intp, types.intp), emit


@intrinsic
def zeros(typing, table):
    return Row(_width(table))(table), lambda *_: ir.VectorType(_FLOAT, _width(table))(None)


@intrinsic
def total(typing, row):
    """By halves, so the width is a power of two. Left to LLVM, the order differs once a kernel is cached."""

    def emit(context, builder, signature, values):
        lanes = values[0]
        while count := lanes.type.count // 2:
            halves = (ir.VectorType(_INT, count)(list(range(start, start + count))) for start in (0, count))
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
        return builder.extract_element(lanes, _INT(0))

    return types.float32(row), emit


@intrinsic
def power_of_two(typing, row):
    """2ⁿ for whole numbers n from −126 to 127, by writing them into the floats' exponents."""

    def emit(context, builder, signature, values):
        integers = ir.VectorType(_INT, row.width)
        biased = builder.add(builder.fptosi(values[0], integers), integers([127] * row.width))
        return builder.bitcast(builder.shl(biased, integers([23] * row.width)), values[0].type)

    return row(row), emit


def _lane_by_lane(operation):
    """An operation on a row and a row or a number, in either order."""

    @intrinsic
    def apply(typing, left, right):
        row = left if isinstance(left, Row) else right

        def emit(context, builder, signature, values):
            sides = zip(signature.args, values, strict=True)
            return operation(builder, *(_spread(context, builder, *side, row.width) for side in sides))

        return row(left, right), emit

    return apply


def _larger(builder, a, b):
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _as_operator(symbol, instruction):
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    @overload(symbol, jit_options={"forceinline": True})
    def on_rows(left, right):
        if isinstance(left, Row) or isinstance(right, Row):
            return lambda left, right: apply(left, right)


_as_operator(operator.add, "fadd")
_as_operator(operator.sub, "fsub")
_as_operator(operator.mul, "fmul")
_as_operator(operator.truediv, "fdiv")
maximum = _lane_by_lane(_larger)
with_sign = _lane_by_lane(lambda builder, a, b: _llvm(builder, "copysign", a, b))
above = _lane_by_lane(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))
"""1 in each lane where the first is the greater, and 0 elsewhere."""
rounded_product = _lane_by_lane(lambda builder, a, b: _llvm(builder, "rint", builder.fmul(a, b)))
