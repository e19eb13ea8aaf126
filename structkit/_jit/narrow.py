"""A float32 table times a few float64 columns, widened in registers."""

import numpy as np

from ._compile import kernel
from ._row_sums import Vector, row_sums


@row_sums(8)
def _products(a: Vector, b: Vector, *columns: Vector) -> tuple[Vector, ...]:
    return tuple(row * column for row in (a, b) for column in columns)


@kernel("const T[:, ::1], const float64[:, ::1], float64[:, ::1]")
def add_products_inplace(A: np.ndarray, B: np.ndarray, out: np.ndarray) -> None:
    """``out += A @ B.T``, two rows of ``A`` and four of ``B`` at a time."""
    n, r = out.shape
    for i in range(0, n, 2):
        for j in range(0, r, 4):
            columns = B[j], B[min(j + 1, r - 1)], B[min(j + 2, r - 1)], B[min(j + 3, r - 1)]
            sums = _products((A[i], A[min(i + 1, n - 1)], *columns), ())
            for row in range(min(2, n - i)):
                for column in range(min(4, r - j)):
                    out[i + row, j + column] += sums[4 * row + column]
