"""Ridge solves on a symmetric band matrix. ``band[i, width - k]`` holds entry ``(i, i - k)``."""

import math

import numpy as np

from ._compile import helper, kernel, reduction


@reduction
def _dot(a: np.ndarray, start_a: int, b: np.ndarray, start_b: int, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[np.uintp(start_a + k)] * b[np.uintp(start_b + k)]
    return total


@helper
def _factor(factor: np.ndarray, band: np.ndarray, scale: float, shift: float) -> bool:
    """The Cholesky factor of ``scale * band + shift * I``, with its diagonal inverted."""
    n, stride = band.shape
    width, flat = stride - 1, factor.reshape(-1)
    for i in range(n):
        reach = min(i, width)
        first = width - reach
        for k in range(reach):
            j = i - reach + k
            overlap = _dot(flat, i * stride + first, flat, j * stride + width - k, k)
            factor[i, first + k] = (scale * band[i, first + k] - overlap) * factor[j, width]
        pivot = scale * band[i, width] + shift - _dot(flat, i * stride + first, flat, i * stride + first, reach)
        if not 0 < pivot < np.inf:
            return False
        factor[i, width] = 1 / math.sqrt(pivot)
    return True


@kernel("T[:, ::1], const T[:, ::1], T")
def factor_inplace(factor: np.ndarray, band: np.ndarray, shift: float) -> bool:
    """Factor ``band + shift * I``, with the diagonal inverted. Return whether it is positive definite."""
    return _factor(factor, band, 1.0, shift)


@kernel("T[:, ::1], const T[:, ::1], const T[:], T")
def shrink_inplace(columns: np.ndarray, band: np.ndarray, scales: np.ndarray, shift: float) -> bool:
    """Solve ``(scales[j] * band + shift * I) x = columns[j]`` for each ``j``: the ridge solves of an operator."""
    n, stride = band.shape
    width, factor = stride - 1, np.empty(band.shape)
    flat = factor.reshape(-1)
    for j in range(len(scales)):
        if not _factor(factor, band, scales[j], shift):
            return False
        x = columns[j]
        for i in range(n):
            reach = min(i, width)
            x[i] = (x[i] - _dot(flat, i * stride + width - reach, x, i - reach, reach)) * factor[i, width]
        for i in range(n - 1, -1, -1):
            reach = min(i, width)
            value = x[i] * factor[i, width]
            x[i] = value
            for k in range(reach):
                x[np.uintp(i - reach + k)] -= value * flat[np.uintp(i * stride + width - reach + k)]
    return True
