"""Products of a sparse table and a dense one. SciPy's loops are scalar on rows of a few columns."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ._compile import kernel
from ._ir import lanes_below, masked_load, masked_store, splat
from ._registers import at

_LANES = 8
# Wide rows are taken this many vectors at a time.
_VECTORS = 4
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)


def _emit_row(builder: Any, scatter: bool, vectors: int, indices: Any, values: Any, places: list[Any]) -> None:
    start, stop, own, table, stride, width = places
    index, masks = start.type, [lanes_below(builder, width, _LANES, v * _LANES) for v in range(vectors)]

    def pointer(row: Any, v: int) -> Any:
        return builder.inttoptr(builder.add(row, index(8 * _LANES * v)), _VECTOR.as_pointer())

    def load(row: Any, v: int) -> Any:
        return masked_load(builder, pointer(row, v), masks[v])

    def store(value: Any, row: Any, v: int) -> None:
        masked_store(builder, value, pointer(row, v), masks[v])

    held = [cgutils.alloca_once_value(builder, load(own, v) if scatter else _VECTOR(None)) for v in range(vectors)]
    with cgutils.for_range_slice(builder, start, stop, index(1)) as (entry, _):
        column = builder.sext(builder.load(builder.gep(indices, [entry])), index)
        value = splat(builder, builder.load(builder.gep(values, [entry])), _LANES)
        row = builder.add(table, builder.mul(column, stride))
        for v, slot in enumerate(held):
            scaled, other = (builder.load(slot), load(row, v))[:: 1 if scatter else -1]
            total = builder.fadd(builder.fmul(value, scaled, flags=["contract"]), other, flags=["contract"])
            if scatter:
                store(total, row, v)
            else:
                builder.store(total, slot)
    for v, slot in enumerate([] if scatter else held):
        store(builder.load(slot), own, v)


@intrinsic
def _row(_: Any, scatter: Any, indices: Any, values: Any, places: Any) -> Any:
    """One sparse row against a few columns. ``places`` holds what `_emit_row` unpacks."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (1, 2)]
        places = cgutils.unpack_tuple(builder, arguments[3])
        is_wide = builder.icmp_signed(">", places[-1], places[-1].type(_LANES))
        for scatters, wide in np.ndindex(2, 2):
            flags = [builder.icmp_unsigned("==", f, f.type(n)) for f, n in ((arguments[0], scatters), (is_wide, wide))]
            with builder.if_then(builder.and_(*flags)):
                _emit_row(builder, bool(scatters), _VECTORS if wide else 1, data[0], data[1], places)

    return types.void(types.boolean, indices, values, types.UniTuple(types.intp, 6)), generate


@kernel("const T[::1], const T[::1], const float64[::1], const float64[:, ::1], float64[:, ::1], bool")
def times_inplace(
    starts: np.ndarray, indices: np.ndarray, values: np.ndarray, B: np.ndarray, out: np.ndarray, transpose: bool
) -> None:
    """Set ``out = A @ B`` for a CSR table ``A``, or with ``transpose`` add ``A.T @ B`` to ``out``."""
    own, table = (at(B, 0, 0), at(out, 0, 0)) if transpose else (at(out, 0, 0), at(B, 0, 0))
    width, stride = B.shape[1], 8 * B.shape[1]
    for i in range(len(starts) - 1):
        for j in range(0, width, _VECTORS * _LANES):
            entries = np.intp(starts[i]), np.intp(starts[i + 1])
            _row(transpose, indices, values, (*entries, own + i * stride + 8 * j, table + 8 * j, stride, width - j))
