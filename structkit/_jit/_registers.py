"""The innermost steps of products and triangular solves, on a block of vector registers.

LLVM's vectoriser finds no such block in plain loops, so the steps are written as IR. They work on *panels*: packed
copies of a few columns, whose rows are as wide as the block. No other file uses LLVM or Numba's internals.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from ._compile import helper
from .distances import PRODUCT, SQUARED

_FEATURES = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
VECTOR_BYTES = 64 if HAS_AVX512 else 32 if "+avx" in _FEATURES else 16
# A block of ROWS x VECTORS accumulators and its operands fill the 32 or 16 vector registers.
ROWS = 8 if HAS_AVX512 or "+neon" in _FEATURES else 4
VECTORS = 3


def _bytes(scalar: Any) -> int:
    return 8 if isinstance(scalar, ir.DoubleType) else 4


def _vector(scalar: Any) -> Any:
    return ir.VectorType(scalar, VECTOR_BYTES // _bytes(scalar))


def _address(builder: Any, base: Any, count: Any, stride: Any) -> Any:
    return builder.gep(base, [builder.mul(count, stride)], source_etype=ir.IntType(8))


def _vector_at(builder: Any, vector: Any, base: Any, position: int) -> Any:
    return builder.gep(builder.bitcast(base, vector.as_pointer()), [ir.IntType(32)(position)])


def _splat(builder: Any, value: Any) -> Any:
    """A vector with ``value`` in every lane."""
    vector = _vector(value.type)
    first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))


def _call(builder: Any, name: str, *operands: Any) -> Any:
    """An LLVM function of vectors, all of one type."""
    kind = operands[0].type
    name = f"llvm.{name}.v{kind.count}f{8 * _bytes(kind.element)}"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _prefetch(builder: Any, pointer: Any, nearness: int = 3) -> None:
    """Start loading a line into the first cache (3) or the second (2). A bad address is harmless."""
    operands = [builder.bitcast(pointer, cgutils.voidptr_t), *map(ir.IntType(32), (0, nearness, 1))]
    signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), operands)


def _add_term(builder: Any, term: int, a: Any, b: Any, total: Any) -> Any:
    if term == PRODUCT:
        return _call(builder, "fmuladd", a, b, total)
    gap = builder.fsub(a, b)
    if term == SQUARED:
        return _call(builder, "fmuladd", gap, gap, total)
    return builder.fadd(total, _call(builder, "fabs", gap))


def _rows_within(builder: Any, rows: Any) -> list[Any]:
    """The row numbers of a block. Those past the edge read the first row again; the caller discards their sums."""
    index = rows.type
    return [builder.select(builder.icmp_signed("<", index(i), rows), index(i), index(0)) for i in range(ROWS)]


def _emit_block(builder: Any, term: int, vectors: int, arguments: list[Any]) -> None:
    out, out_stride, left, row_stride, step_stride, rows, panel, depth, scale, add = arguments
    scalar, vector, index = scale.type, _vector(scale.type), depth.type
    size, address, vector_at = _bytes(scalar), partial(_address, builder), partial(_vector_at, builder, vector)

    out, left, panel = (builder.inttoptr(value, cgutils.voidptr_t) for value in (out, left, panel))
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in range(ROWS)]
    starts = [address(left, row, row_stride) for row in _rows_within(builder, rows)]
    # The target and the next rows of the left operand come from main memory while this block computes.
    for i, v in np.ndindex(ROWS, vectors):
        _prefetch(builder, vector_at(address(out, index(i), out_stride), v))
    with cgutils.for_range(builder, depth) as loop:
        next_row = builder.add(builder.and_(loop.index, index(ROWS - 1)), index(ROWS))
        _prefetch(builder, address(address(left, next_row, row_stride), loop.index, step_stride))
        step = address(panel, loop.index, index(VECTORS * VECTOR_BYTES))
        right = [builder.load(vector_at(step, v), align=size) for v in range(vectors)]
        for start, row_sums in zip(starts, sums, strict=True):
            entry = builder.bitcast(address(start, loop.index, step_stride), scalar.as_pointer())
            a = _splat(builder, builder.load(entry))
            for b, slot in zip(right, row_sums, strict=True):
                builder.store(_add_term(builder, term, a, b, builder.load(slot)), slot)
    with builder.if_else(add) as branches:
        for branch, keep in zip(branches, (True, False), strict=True):
            with branch:
                for i, v in np.ndindex(ROWS, vectors):
                    target = vector_at(address(out, index(i), out_stride), v)
                    old = builder.load(target, align=size) if keep else vector(None)
                    new = _add_term(builder, PRODUCT, builder.load(sums[i][v]), _splat(builder, scale), old)
                    builder.store(new, target, align=size)


@intrinsic
def block(_: Any, term: Any, vectors: Any, places: Any, scale: Any, add: Any) -> Any:
    """One register block. ``places`` holds addresses, byte strides and sizes, as `_emit_block` names them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [*cgutils.unpack_tuple(builder, values[2]), *values[3:]]
        index = values[0].type
        for kind, count in np.ndindex(3, VECTORS):
            matches = [builder.icmp_signed("==", values[i], index(n)) for i, n in enumerate((kind, count + 1))]
            with builder.if_then(builder.and_(*matches)):
                _emit_block(builder, kind, count + 1, arguments)

    return types.void(types.intp, types.intp, types.UniTuple(types.intp, 8), scale, types.boolean), generate


def _emit_both_ways(builder: Any, scalar: Any, count: int, arguments: list[Any]) -> None:
    vector, index, size = _vector(scalar), arguments[0].type, _bytes(scalar)
    steps, ahead, pace = arguments[10:]

    def rows_from(position: int, number: int) -> list[Any]:
        base = builder.inttoptr(arguments[position], cgutils.voidptr_t)
        return [_address(builder, base, index(row), arguments[position + 1]) for row in range(number)]

    def item(kind: Any, row: Any, position: Any) -> Any:
        return builder.gep(builder.bitcast(row, kind.as_pointer()), [position])

    def load(rows: list[Any], step: Any) -> list[Any]:
        return [builder.load(item(vector, row, step), align=size) for row in rows]

    def read_ahead(step: Any) -> None:
        first = builder.mul(step, index(ROWS // 2))
        for line in range(ROWS // 2):
            place = builder.add(ahead, builder.mul(builder.add(first, index(line)), pace))
            _prefetch(builder, builder.inttoptr(place, cgutils.voidptr_t), 2)

    tile, (short_out, long_out, long_in, short_in) = rows_from(0, ROWS), (rows_from(k, count) for k in (2, 4, 6, 8))
    sums = {pair: cgutils.alloca_once_value(builder, vector(None)) for pair in np.ndindex(ROWS, count)}
    with cgutils.for_range(builder, steps) as loop:
        read_ahead(loop.index)
        left, right = load(tile, loop.index), load(long_in, loop.index)
        for (i, v), slot in sums.items():
            builder.store(_add_term(builder, PRODUCT, left[i], right[v], builder.load(slot)), slot)
    name, signature = f"llvm.vector.reduce.fadd.v{vector.count}f{8 * size}", ir.FunctionType(scalar, [scalar, vector])
    add_lanes = cgutils.get_or_insert_function(builder.module, signature, name)
    for (i, v), slot in sums.items():
        target = item(scalar, short_out[v], index(i))
        builder.store(
            builder.call(add_lanes, [builder.load(target), builder.load(slot)], fastmath=("reassoc",)), target
        )
    weights = {(i, v): _splat(builder, builder.load(item(scalar, short_in[v], index(i)))) for i, v in sums}
    with cgutils.for_range(builder, steps) as loop:
        read_ahead(builder.add(loop.index, steps))
        left, totals = load(tile, loop.index), load(long_out, loop.index)
        for (i, v), weight in weights.items():
            totals[v] = _add_term(builder, PRODUCT, left[i], weight, totals[v])
        for row, total in zip(long_out, totals, strict=True):
            builder.store(total, item(vector, row, loop.index), align=size)


@intrinsic
def both_ways(_: Any, count: Any, places: Any, one: Any) -> Any:
    """`ROWS` rows of a tile times ``count`` vectors, and then as many others times those rows, with no packing.

    ``places`` holds an address and a row stride for the tile and for each operand of `both_ways_inplace`; the number of
    registers that a row fills; and an address to start loading from, with the bytes between loads.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for n in range(1, VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", values[0], values[0].type(n))):
                _emit_both_ways(builder, values[2].type, n, cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.intp, types.UniTuple(types.intp, 13), one), generate


@intrinsic
def substitute(_: Any, places: Any, one: Any) -> Any:
    """Solve a block of rows of a panel with a small lower triangle. ``one`` is 1 in their dtype.

    ``places`` holds the block's address, the triangle's address and byte strides, and its number of rows.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        panel, triangle, down, across, rows = cgutils.unpack_tuple(builder, values[0])
        one, index = values[1], rows.type
        panel, triangle = (builder.inttoptr(value, cgutils.voidptr_t) for value in (panel, triangle))
        safe = _rows_within(builder, rows)

        def entry(i: int, j: int) -> Any:
            place = _address(builder, _address(builder, triangle, safe[i], down), safe[j], across)
            return builder.load(builder.bitcast(place, one.type.as_pointer()))

        solved: list[list[Any]] = []
        for i in range(ROWS):
            row = _address(builder, panel, index(i), index(VECTORS * VECTOR_BYTES))
            slots = [_vector_at(builder, _vector(one.type), row, v) for v in range(VECTORS)]
            sums = [builder.load(slot, align=_bytes(one.type)) for slot in slots]
            for j, earlier in enumerate(solved):
                weight = _splat(builder, builder.fneg(entry(i, j)))
                sums = [_add_term(builder, PRODUCT, weight, *pair) for pair in zip(earlier, sums, strict=True)]
            inverse = _splat(builder, builder.fdiv(one, entry(i, i)))
            solved.append([builder.fmul(total, inverse) for total in sums])
            for total, slot in zip(solved[-1], slots, strict=True):
                builder.store(total, slot, align=_bytes(one.type))

    return types.void(types.UniTuple(types.intp, 5), one), generate


@helper
def new_panels(count: int, depth: int, like: np.ndarray) -> np.ndarray:
    """Zeros of shape (count, depth, panel width). A panel that starts on a cache line takes half as many reads."""
    width = VECTORS * VECTOR_BYTES // like.itemsize
    storage = np.zeros((count * depth + 1) * width, like.dtype)
    skip = -np.intp(storage.ctypes.data) % VECTOR_BYTES // like.itemsize
    return storage[skip : skip + count * depth * width].reshape(count, depth, width)


@helper
def at(array: np.ndarray, row: int, column: int) -> Any:
    return np.intp(array.ctypes.data) + row * array.strides[0] + column * array.strides[1]


@intrinsic
def _copy(_: Any, target: Any, source: Any, size: Any, ahead: Any) -> Any:
    """Copy ``size`` bytes, and start loading those that lie ``ahead`` bytes further on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        size, ahead = values[2:]
        whole, line = builder.and_(size, size.type(-64)), ir.VectorType(ir.IntType(32), 16)
        for kind, start, stop, step in ((line, size.type(0), whole, 64), (ir.IntType(32), whole, size, 4)):
            with cgutils.for_range_slice(builder, start, stop, size.type(step)) as (k, _):
                old, new = (builder.bitcast(builder.gep(base, [k]), kind.as_pointer()) for base in (source, target))
                _prefetch(builder, builder.gep(source, [builder.add(k, ahead)]))
                builder.store(builder.load(old, align=4), new, align=4)

    return types.void(*[types.intp] * 4), generate


@helper
def pack(packed: np.ndarray, source: np.ndarray) -> None:
    """Write ``source.T`` into the first columns of ``packed``, reading along the source's short stride."""
    count, depth = source.shape
    if source.strides[0] == source.itemsize:
        for k in range(depth):
            _copy(at(packed, k, 0), at(source, 0, k), count * source.itemsize, 8 * source.strides[1])
    else:
        for j in range(0, count - 3, 4):
            for k in range(depth):
                for offset in range(4):
                    packed[k, np.uintp(j + offset)] = source[np.uintp(j + offset), k]
        for j in range(count - count % 4, count):
            for k in range(depth):
                packed[k, np.uintp(j)] = source[np.uintp(j), k]
