"""The sequential step of a blocked pivoted Cholesky factorisation."""

import math

import numpy as np

from ._compile import kernel


@kernel("T[:, ::1], const T[::1], bool[::1]")
def accept_pivots_inplace(residual: np.ndarray, thresholds: np.ndarray, accepted: np.ndarray) -> None:
    """Eliminate each proposed pivot, in order, whose residual is still above its threshold.

    The accepted rows and columns of ``residual`` then hold their Cholesky factor in the upper triangle.
    """
    size = len(thresholds)
    for i in range(size):
        accepted[i] = residual[i, i] > thresholds[i]
        if accepted[i]:
            pivot = residual[i, i:]
            pivot /= math.sqrt(pivot[0])
            for j in range(1, size - i):
                row, rest, factor = residual[i + j, i + j :], pivot[j:], pivot[j]
                for k in range(len(row)):
                    row[k] -= factor * rest[k]
