"""The LLVM instructions that Numba's intrinsics here are built from."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils


def call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    """Call the intrinsic ``llvm.<name>``."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), operands, **options)


def suffix(kind: Any) -> str:
    """How an intrinsic's name spells a float type, or a vector of one."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return "f64" if isinstance(kind, ir.DoubleType) else "f32"


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with ``value`` in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def lanes_below(builder: Any, count: Any, lanes: int, first: int = 0) -> Any:
    """The mask of the lanes, numbered from ``first``, that are below ``count``."""
    positions = ir.VectorType(count.type, lanes)(list(range(first, first + lanes)))
    return builder.icmp_signed("<", positions, splat(builder, count, lanes))


def masked_load(builder: Any, pointer: Any, mask: Any) -> Any:
    """The vector at ``pointer``, with zeros in the lanes that are not read."""
    kind = pointer.type.pointee
    return call(builder, f"masked.load.{suffix(kind)}.p0", kind, pointer, ir.IntType(32)(1), mask, kind(None))


def masked_store(builder: Any, value: Any, pointer: Any, mask: Any) -> None:
    """Write some lanes of a vector."""
    call(builder, f"masked.store.{suffix(value.type)}.p0", ir.VoidType(), value, pointer, ir.IntType(32)(1), mask)
