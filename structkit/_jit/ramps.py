"""Columns warped by sums of ramps, and the gradients that learn the ramps' slopes."""

import numpy as np

from ._compile import kernel, reduction

_RAMPS = "const T[:, ::1], const intp[::1], const T[::1], const T[::1]"


@kernel(f"T[:, ::1], {_RAMPS}, const T[::1]")
def warp_inplace(
    out: np.ndarray, X: np.ndarray, columns: np.ndarray, lows: np.ndarray, highs: np.ndarray, slopes: np.ndarray
) -> None:
    """Add ``slopes[k] * (clip(x, lows[k], highs[k]) - lows[k])`` for each ``x`` in row ``columns[k]``."""
    for k in range(len(columns)):
        target, x, low, high, slope = out[columns[k]], X[columns[k]], lows[k], highs[k], slopes[k]
        for i in range(len(x)):
            target[i] += slope * (min(max(x[i], low), high) - low)


@reduction
def _along_ramp(pull: np.ndarray, x: np.ndarray, low: float, high: float) -> float:
    total = 0.0
    for i in range(len(x)):
        total += pull[i] * (min(max(x[i], low), high) - low)
    return total


@kernel(f"T[::1], {_RAMPS}, const T[:, ::1]")
def slope_gradient_inplace(
    out: np.ndarray, X: np.ndarray, columns: np.ndarray, lows: np.ndarray, highs: np.ndarray, pull: np.ndarray
) -> None:
    """Set the gradient in the slopes, from the gradient ``pull`` in what `warp_inplace` makes."""
    for k in range(len(columns)):
        out[k] = _along_ramp(pull[columns[k]], X[columns[k]], lows[k], highs[k])


@reduction
def _signed_sum(weights: np.ndarray, values: np.ndarray, pivot: np.float32) -> np.float32:
    total = zero = np.float32(0)
    for k in range(len(values)):
        total += (weights[k] if pivot > values[k] else zero) - (weights[k] if pivot < values[k] else zero)
    return total


@kernel("T[:, ::1], const float32[:, ::1], const float32[:, ::1]")
def signed_sums_inplace(out: np.ndarray, Z: np.ndarray, weights: np.ndarray) -> None:
    """Set ``out[j, i] = sum_k weights[i, k] * sign(Z[j, i] - Z[j, k])``: half the gradient of weighted L1 distances."""
    for i in range(Z.shape[1]):
        for j in range(Z.shape[0]):
            out[j, i] = _signed_sum(weights[i], Z[j], Z[j, i])
