"""Register-blocked sums over paired rows: products, squared distances and L1 distances.

One loop nest serves all three. It packs the right operand into panels and keeps a block of the result in
vector registers. LLVM's vectoriser finds no such block in plain loops, so the innermost step is written as IR.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_host_cpu_features
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from ._compile import helper, kernel

PRODUCT, SQUARED, ABSOLUTE = range(3)

_FEATURES = get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
_VECTOR_BYTES = 64 if HAS_AVX512 else 32 if "+avx" in _FEATURES else 16
# A block of _ROWS x _VECTORS accumulators and its operands fill the 32 or 16 vector registers.
_ROWS = 8 if HAS_AVX512 or "+neon" in _FEATURES else 4
_VECTORS = 3
# A packed slab of _DEPTH x _SLAB_BYTES stays in the second-level cache.
_DEPTH = 256
_SLAB_BYTES = 1920
_STRIP_ROWS = 240
# Norms and products lose four digits of a squared distance this small beside the squared norms.
CANCELLATION = 1e-4


def _bytes(scalar: Any) -> int:
    return 8 if isinstance(scalar, ir.DoubleType) else 4


def _vector(scalar: Any) -> Any:
    return ir.VectorType(scalar, _VECTOR_BYTES // _bytes(scalar))


def _call(builder: Any, name: str, *operands: Any) -> Any:
    """An LLVM function of scalars or vectors, all of one type."""
    kind = operands[0].type
    suffix = f"v{kind.count}f{8 * _bytes(kind.element)}" if isinstance(kind, ir.VectorType) else f"f{8 * _bytes(kind)}"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), operands)


def _prefetch(builder: Any, pointer: Any) -> None:
    """Start loading a cache line. A bad address is harmless."""
    flag = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), flag(0), flag(3), flag(1)])


def _add_term(builder: Any, term: int, a: Any, b: Any, total: Any) -> Any:
    if term == PRODUCT:
        return _call(builder, "fmuladd", a, b, total)
    gap = builder.fsub(a, b)
    return (
        _call(builder, "fmuladd", gap, gap, total)
        if term == SQUARED
        else builder.fadd(total, _call(builder, "fabs", gap))
    )


def _emit_block(builder: Any, term: int, vectors: int, arguments: list[Any]) -> None:
    out, out_stride, left, row_stride, step_stride, rows, panel, depth, scale, add = arguments
    scalar, vector, index = scale.type, _vector(scale.type), depth.type
    size, lanes = _bytes(scalar), vector.count

    def address(base: Any, count: Any, stride: Any) -> Any:
        return builder.gep(base, [builder.mul(count, stride)], source_etype=ir.IntType(8))

    def vector_at(base: Any, position: int) -> Any:
        return builder.bitcast(address(base, index(position), index(_VECTOR_BYTES)), vector.as_pointer())

    def splat(value: Any) -> Any:
        first = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

    out, left, panel = (builder.inttoptr(value, cgutils.voidptr_t) for value in (out, left, panel))
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in range(vectors)] for _ in range(_ROWS)]
    # Rows past the edge read the first row again; the caller discards their sums.
    safe_rows = [builder.select(builder.icmp_signed("<", index(i), rows), index(i), index(0)) for i in range(_ROWS)]
    starts = [address(left, row, row_stride) for row in safe_rows]
    # The target and the next rows of the left operand come from main memory while this block computes.
    for i, v in np.ndindex(_ROWS, vectors):
        _prefetch(builder, vector_at(address(out, index(i), out_stride), v))
    with cgutils.for_range(builder, depth) as loop:
        next_row = builder.add(builder.and_(loop.index, index(_ROWS - 1)), index(_ROWS))
        _prefetch(builder, address(address(left, next_row, row_stride), loop.index, step_stride))
        step = address(panel, loop.index, index(_VECTORS * _VECTOR_BYTES))
        right = [builder.load(vector_at(step, v), align=size) for v in range(vectors)]
        for start, row_sums in zip(starts, sums, strict=True):
            a = splat(builder.load(builder.bitcast(address(start, loop.index, step_stride), scalar.as_pointer())))
            for b, slot in zip(right, row_sums, strict=True):
                builder.store(_add_term(builder, term, a, b, builder.load(slot)), slot)
    with builder.if_else(add) as branches:
        for branch, keep in zip(branches, (True, False), strict=True):
            with branch:
                for i, v in np.ndindex(_ROWS, vectors):
                    target = vector_at(address(out, index(i), out_stride), v)
                    old = builder.load(target, align=size) if keep else vector(None)
                    new = _add_term(builder, PRODUCT, builder.load(sums[i][v]), splat(scale), old)
                    builder.store(new, target, align=size)


@intrinsic
def _block(_: Any, term: Any, vectors: Any, places: Any, scale: Any, add: Any) -> Any:
    """One register block. ``places`` holds addresses, byte strides and sizes, as `_emit_block` names them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = [*cgutils.unpack_tuple(builder, values[2]), *values[3:]]
        index = values[0].type
        for kind, count in np.ndindex(3, _VECTORS):
            matches = [builder.icmp_signed("==", values[i], index(n)) for i, n in enumerate((kind, count + 1))]
            with builder.if_then(builder.and_(*matches)):
                _emit_block(builder, kind, count + 1, arguments)

    return types.void(types.intp, types.intp, types.UniTuple(types.intp, 8), scale, types.boolean), generate


@helper
def _at(array: np.ndarray, row: int, column: int) -> Any:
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
def _pack(packed: np.ndarray, source: np.ndarray) -> None:
    """Write ``source.T`` into the first columns of ``packed``, reading along the source's short stride."""
    count, depth = source.shape
    if source.strides[0] == source.itemsize:
        for k in range(depth):
            _copy(_at(packed, k, 0), _at(source, 0, k), count * source.itemsize, 8 * source.strides[1])
    else:
        for j in range(0, count - 3, 4):
            for k in range(depth):
                for offset in range(4):
                    packed[k, np.uintp(j + offset)] = source[np.uintp(j + offset), k]
        for j in range(count - count % 4, count):
            for k in range(depth):
                packed[k, np.uintp(j)] = source[np.uintp(j), k]


@helper
def _sweep(out: Any, A: Any, panels: Any, edge: Any, term: int, scale: Any, add: bool) -> None:
    """Every register block of ``out``, for the columns that ``panels`` holds."""
    width = panels.shape[2]
    lanes = width // _VECTORS
    for i in range(0, out.shape[0], _ROWS):
        rows = min(_ROWS, out.shape[0] - i)
        for j in range(0, out.shape[1], width):
            columns = min(width, out.shape[1] - j)
            direct = rows == _ROWS and columns % lanes == 0 and out.strides[1] == out.itemsize
            target = (_at(out, i, j), out.strides[0]) if direct else (_at(edge, 0, 0), edge.strides[0])
            panel = np.intp(panels.ctypes.data) + j // width * panels.strides[0]
            places = (target[0], target[1], _at(A, i, 0), A.strides[0], A.strides[1], rows, panel, A.shape[1])
            _block(term, (columns + lanes - 1) // lanes, places, scale, add and direct)
            if not direct:
                corner = out[i:, j:]
                for row in range(rows):
                    for column in range(columns):
                        corner[row, column] = corner[row, column] + edge[row, column] if add else edge[row, column]


@kernel("T[:, :], const T[:, :], const T[:, :], intp, T, bool")
def accumulate_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray, term: int, scale: float, add: bool) -> None:
    """Set or add ``out[i, j] = scale * sum_k term(A[i, k], B[j, k])``. Needs at least one column in ``A``."""
    width = _VECTORS * _VECTOR_BYTES // out.itemsize
    slabs = -(-out.shape[1] * out.itemsize // _SLAB_BYTES)
    slab = -(-out.shape[1] // (max(slabs, 1) * width)) * width
    depth = -(-A.shape[1] // -(-A.shape[1] // _DEPTH))
    # A panel that starts on a cache line is read with half as many accesses.
    storage = np.zeros(depth * slab + width, out.dtype)
    skip = -np.intp(storage.ctypes.data) % _VECTOR_BYTES // out.itemsize
    panels = storage[skip : skip + depth * slab].reshape(slab // width, depth, width)
    edge = np.empty((_ROWS, width), out.dtype)
    gathers = A.strides[1] != A.itemsize
    strip = np.empty((depth if gathers else 0, _STRIP_ROWS + 8), out.dtype)
    for k in range(0, A.shape[1], depth):
        for j in range(0, out.shape[1], max(slab, 1)):
            right = B[j : j + slab, k : k + depth]
            for first in range(0, right.shape[0], width):
                _pack(panels[first // width], right[first : first + width])
            for i in range(0, out.shape[0], _STRIP_ROWS):
                left = A[i : i + _STRIP_ROWS, k : k + depth]
                if gathers:
                    _pack(strip, left)
                    left = strip.T[: left.shape[0], : left.shape[1]]
                _sweep(out[i : i + _STRIP_ROWS, j : j + slab], left, panels, edge, term, scale, add or k > 0)
    # Only addresses reach the blocks, so these must be kept alive by hand.
    edge[0, 0] = storage[0]


@intrinsic
def _row_sum(_: Any, term: Any, first: Any, second: Any, count: Any) -> Any:
    """The sum of a term over two float64 rows. LLVM's own vector loop needs 32 entries before it starts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code, count, scalar, lanes = values[0], values[3], ir.DoubleType(), _VECTOR_BYTES // 8
        rows = [builder.inttoptr(value, scalar.as_pointer()) for value in values[1:3]]
        whole = builder.and_(count, count.type(-lanes))
        vector_sum, total = (cgutils.alloca_once_value(builder, kind(None)) for kind in (_vector(scalar), scalar))
        for term in range(3):
            with builder.if_then(builder.icmp_signed("==", code, code.type(term))):
                for slot, bounds in (
                    (vector_sum, (count.type(0), whole, count.type(lanes))),
                    (total, (whole, count, count.type(1))),
                ):
                    with cgutils.for_range_slice(builder, *bounds) as (k, _):
                        a, b = (
                            builder.load(builder.bitcast(builder.gep(row, [k]), slot.type), align=8) for row in rows
                        )
                        builder.store(_add_term(builder, term, a, b, builder.load(slot)), slot)
        kind = ir.FunctionType(scalar, [scalar, _vector(scalar)])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{lanes}f64")
        return builder.call(reduce, [builder.load(total), builder.load(vector_sum)], fastmath=("reassoc",))

    return types.float64(types.intp, types.intp, types.intp, types.intp), generate


@helper
def _pair(A: np.ndarray, i: int, B: np.ndarray, j: int, term: int) -> float:
    return _row_sum(term, _at(A, i, 0), _at(B, j, 0), A.shape[1])


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1], intp")
def pair_by_pair_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray, term: int) -> None:
    """`accumulate_inplace` without packing, for a few rows on either side."""
    for first in range(0, B.shape[0], 64):
        for i in range(A.shape[0]):
            row, others, step = _at(A, i, 0), _at(B, 0, 0), B.strides[0]
            for j in range(first, min(first + 64, B.shape[0])):
                out[i, np.uintp(j)] = _row_sum(term, row, others + j * step, A.shape[1])


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1]")
def products_to_distances_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray) -> bool:
    """Turn products into squared distances, and redo each that cancels. Give up (False) if many do."""
    norms = np.empty(B.shape[0])
    for j in range(B.shape[0]):
        norms[j] = _pair(B, j, B, j, PRODUCT)
    allowance = out.size // 16 + A.shape[0]
    for i in range(A.shape[0]):
        norm = _pair(A, i, A, i, PRODUCT)
        sound = 0
        for j in range(B.shape[0]):
            out[i, j] = norm + norms[j] - 2 * out[i, j]
            sound += out[i, j] > CANCELLATION * (norm + norms[j])
        if sound < B.shape[0]:
            allowance -= B.shape[0] - sound
            if allowance < 0:
                return False
            for j in range(B.shape[0]):
                if not out[i, j] > CANCELLATION * (norm + norms[j]):
                    out[i, j] = _pair(A, i, B, j, SQUARED)
    return True
