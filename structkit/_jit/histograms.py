"""Checking histograms, making them from scores, and the Hellinger loss."""

import numpy as np

from ._compile import helper, kernel
from ._row_sums import Vector, row_sums

# A share such as 1 - 0.9 - 0.1.
_ROUNDED_ZERO = -1e-14


@row_sums(2)
def _share_sums(y: Vector) -> tuple[Vector, ...]:
    return y, abs(y) - y


@kernel("T[:, ::1], T")
def correct_inplace(shares: np.ndarray, tolerance: float) -> int:
    """Correct rounding in each row, up to the first that is no histogram. Return that row, or -1."""
    for row in range(len(shares)):
        total, negative = _share_sums((shares[row],), ())
        if negative:
            for i in range(shares.shape[1]):
                if shares[row, i] < _ROUNDED_ZERO:
                    return row
                shares[row, i] = max(shares[row, i], 0.0)
            total += negative / 2
        if not abs(total - 1) <= tolerance:
            return row
        for i in range(shares.shape[1]):
            shares[row, i] /= total
    return -1


@row_sums(2)
def _totals(y: Vector, z: Vector) -> tuple[Vector, ...]:
    return y, z


@row_sums(1)
def _root_gap(y: Vector, z: Vector, a: Vector, b: Vector) -> tuple[Vector, ...]:
    return (((a * y).sqrt() - (b * z).sqrt()).squared(),)


@kernel("const T[:, ::1], const T[:, ::1], float64, float64[::1]")
def hellinger(Y: np.ndarray, Z: np.ndarray, tolerance: float, out: np.ndarray) -> bool:
    """The Hellinger loss of paired rows, each divided by its sum, and whether all are histograms."""
    valid = True
    for row in range(len(Y)):
        first, second = _totals((Y[row], Z[row]), ())
        out[row] = _root_gap((Y[row], Z[row]), (second, first))[0] / (first * second)
        # The root of a negative share is NaN.
        valid &= (abs(first - 1) <= tolerance) & (abs(second - 1) <= tolerance) & (out[row] < np.inf)
    return valid


@kernel("const T[:, ::1], T[:, ::1]")
def encode_roots(Y: np.ndarray, out: np.ndarray) -> None:
    """The roots of the shares, and a 1."""
    for row in range(len(Y)):
        for i in range(Y.shape[1]):
            out[row, i] = np.sqrt(Y[row, i])
        out[row, Y.shape[1]] = 1.0


@row_sums(2)
def _powers(y: Vector) -> tuple[Vector, ...]:
    return y, y * y


@helper
def _divide(values: np.ndarray, divisor: float) -> None:
    for i in range(len(values)):
        values[i] /= divisor


@kernel("const T[:, ::1], bool, T[:, ::1]")
def positive_shares(G: np.ndarray, squares: bool, out: np.ndarray) -> None:
    """Shares in proportion to the positive scores that begin each row, or to their ``squares``.

    Where no score is positive, the greatest takes all.
    """
    m = out.shape[1]
    for row in range(len(G)):
        shares = out[row]
        for i in range(m):
            shares[i] = G[row, i] if G[row, i] > 0 else 0.0
        total, power = _powers((shares,), ())
        if not 1e-200 < power < 1e200:
            top = 0
            for i in range(m):
                top = i if G[row, i] > G[row, top] else top
            shares[top] = shares[top] or 1.0
            _divide(shares, shares[top])
            total, power = _powers((shares,), ())
        if squares:
            for i in range(m):
                shares[i] *= shares[i]
        _divide(shares, power if squares else total)
