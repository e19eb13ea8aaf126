"""Sums along one row, for kernels to call."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, overload_method

from ._compile import helper


class Vector(np.ndarray):
    """What a formula of `row_sums` works on: one entry when it is compiled, and a whole row when it is not."""

    def squared(self) -> Any:
        """Each value times itself."""
        return self * self

    def sqrt(self) -> Any:
        """The root of each value."""
        return np.sqrt(self)


overload_method(types.Float, "squared")(lambda self: lambda self: self * self)
overload_method(types.Float, "sqrt")(lambda self: lambda self: np.sqrt(self))


def row_sums(count: int) -> Callable[[Callable[..., tuple[Any, ...]]], Any]:
    """Turn a formula for up to three terms into ``sums(rows, scalars)``, which returns the sum of each term.

    ``rows`` is a tuple of up to three vectors of one length. The formula gets their entries and then the scalars.
    """

    def decorate(formula: Callable[..., tuple[Any, ...]]) -> Any:
        terms = helper(formula)

        def sums(rows: Any, scalars: Any) -> Any:
            vectors = (np.asarray(row, np.float64).view(Vector) for row in rows)
            return tuple(np.asarray(term).sum() for term in formula(*vectors, *scalars))

        @overload(sums, jit_options={"fastmath": {"reassoc"}, "forceinline": True}, strict=False)
        def compiled(rows: Any, scalars: Any) -> Any:
            used = len(rows)

            def loop(rows: Any, scalars: Any) -> Any:
                (x, y, z), a, b, c = (rows + rows + rows)[:3], 0.0, 0.0, 0.0
                for k in range(len(x)):
                    entries = np.float64(x[k]), np.float64(y[k]), np.float64(z[k])
                    values = terms(*(entries[:used] + scalars)) + (0.0, 0.0)  # noqa: RUF005
                    a, b, c = a + values[0], b + values[1], c + values[2]
                return (a, b, c)[:count]

            return loop

        return sums

    return decorate


@row_sums(1)
def dot(y: Vector, z: Vector) -> tuple[Any, ...]:
    """``dot((y, z), ())[0]`` is the inner product."""
    return (y * z,)


@row_sums(1)
def magnitude(y: Vector) -> tuple[Any, ...]:
    """``magnitude((y,), ())[0]`` is the sum of the absolute values."""
    return (abs(y),)
