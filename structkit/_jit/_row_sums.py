"""Vector sums along one row. LLVM's own vector loops start at 32 entries, and most outputs are narrower."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ._ir import call, lanes_below, masked_load, splat

_LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), _LANES)


class Vector:
    """Eight float64 values while code is being generated. Arithmetic on them emits instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _combine(self, instruction: str, other: "Vector") -> "Vector":
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, other.value, flags=["contract"]))

    def _apply(self, name: str) -> "Vector":
        return Vector(self.builder, call(self.builder, f"{name}.v{_LANES}f64", _VECTOR, self.value))

    __add__: Any = partialmethod(_combine, "fadd")
    __sub__: Any = partialmethod(_combine, "fsub")
    __mul__: Any = partialmethod(_combine, "fmul")
    __abs__: Any = partialmethod(_apply, "fabs")
    sqrt: Any = partialmethod(_apply, "sqrt")

    def squared(self) -> "Vector":
        """Each value times itself."""
        return self * self


def row_sums(count: int) -> Callable[[Callable[..., tuple[Vector, ...]]], Any]:
    """Turn a formula for ``count`` terms into ``sums(rows, scalars)``, which kernels call for the terms' sums.

    ``rows`` is a tuple of contiguous float vectors of one length. The formula gets their entries and then the
    scalars, all as float64. Its terms must be 0 where the entries are, since zeros pad the last vector.
    """

    def decorate(formula: Callable[..., tuple[Vector, ...]]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
            rows = [context.make_array(kind)(context, builder, row) for kind, row in parts]
            scalars = [
                Vector(builder, splat(builder, value, _LANES)) for value in cgutils.unpack_tuple(builder, values[1])
            ]
            sums = [cgutils.alloca_once(builder, _VECTOR) for _ in range(count)]
            for slot in sums:
                builder.store(_VECTOR(None), slot)

            def add_terms(start: Any, mask: Any) -> None:
                entries = [_load(builder, builder.gep(row.data, [start]), mask) for row in rows]
                for slot, term in zip(sums, formula(*entries, *scalars), strict=True):
                    builder.store((Vector(builder, builder.load(slot)) + term).value, slot)

            length = rows[0].nitems
            index = length.type
            whole = builder.and_(length, index(-_LANES))
            with cgutils.for_range_slice(builder, index(0), whole, index(_LANES)) as (start, _):
                add_terms(start, None)
            with builder.if_then(builder.icmp_signed("<", whole, length)):
                add_terms(whole, lanes_below(builder, builder.sub(length, whole), _LANES))
            return context.make_tuple(builder, signature.return_type, [_total(builder, slot) for slot in sums])

        def sums(_: Any, rows: Any, scalars: Any) -> Any:
            if all(row.ndim == 1 and row.layout == "C" for row in rows) and set(scalars) <= {types.float64}:
                return types.UniTuple(types.float64, count)(rows, scalars), generate
            return None

        return intrinsic(sums)

    return decorate


@row_sums(1)
def dot(y: Vector, z: Vector) -> tuple[Vector, ...]:
    """``dot((y, z), ())[0]`` is the inner product."""
    return (y * z,)


@row_sums(1)
def magnitude(y: Vector) -> tuple[Vector, ...]:
    """``magnitude((y,), ())[0]`` is the sum of the absolute values."""
    return (abs(y),)


def _load(builder: Any, pointer: Any, mask: Any) -> Vector:
    kind = ir.VectorType(pointer.type.pointee, _LANES)
    pointer = builder.bitcast(pointer, kind.as_pointer())
    value = builder.load(pointer, align=1) if mask is None else masked_load(builder, pointer, mask)
    return Vector(builder, value if kind == _VECTOR else builder.fpext(value, _VECTOR))


def _total(builder: Any, slot: Any) -> Any:
    start, name = ir.DoubleType()(-0.0), f"vector.reduce.fadd.v{_LANES}f64"
    return call(builder, name, start.type, start, builder.load(slot), fastmath=("reassoc",))
