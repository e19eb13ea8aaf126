"""Losses whose minimiser is a weighted mean, of coordinates or of the roots of histograms, and sums of weights."""

import numpy as np

from ._compile import helper, kernel
from ._row_sums import Vector, row_sums
from .profile import _exp

# A sum of weights below this share of their magnitudes may be a rounded zero.
_CANCELLED = 1e-14
# A share such as 1 - 0.9 - 0.1.
_ROUNDED_ZERO = -1e-14


@row_sums(3)
def _weight_sums(w: Vector) -> tuple[Vector, ...]:
    return w, abs(w), abs(w) - w


@kernel("const T[:, ::1], bool, T[:, ::1], T[::1], bool[::1]")
def rescale(weights: np.ndarray, by_total: bool, out: np.ndarray, totals: np.ndarray, signed: np.ndarray) -> int:
    """Divide each row by its sum, or by that of its magnitudes. Return the first whose sum is not positive, or -1.

    ``totals`` are the new sums, and ``signed`` marks the rows with a negative weight.
    """
    first = -1
    for row in range(len(weights) - 1, -1, -1):
        total, size, negative = _weight_sums((weights[row],), ())
        if not total > _CANCELLED * size:
            first = row
        divisor = total if by_total else size if size > 0 else 1.0
        totals[row], signed[row] = total / divisor, negative > 0
        for i in range(weights.shape[1]):
            out[row, i] = weights[row, i] / divisor
    return first


@row_sums(1)
def _squared_gap(y: Vector, z: Vector) -> tuple[Vector, ...]:
    return ((y - z).squared(),)


@helper
def _fill_squared_distances(Y: np.ndarray, Z: np.ndarray, out: np.ndarray) -> bool:
    finite = True
    for row in range(len(Y)):
        out[row] = _squared_gap((Y[row], Z[row]), ())[0]
        finite &= out[row] < np.inf
    return finite


@kernel("const T[:, ::1], const T[:, ::1], float64[::1]")
def squared_distances(Y: np.ndarray, Z: np.ndarray, out: np.ndarray) -> bool:
    """``||y - z||**2`` for paired rows, and whether all are finite."""
    return _fill_squared_distances(Y, Z, out)


@kernel("const T[:, ::1], const T[:, ::1], float64, float64[::1]")
def gaussian_distances(Y: np.ndarray, Z: np.ndarray, gamma: float, out: np.ndarray) -> bool:
    """`squared_distances` in the feature space of a Gaussian kernel."""
    finite = _fill_squared_distances(Y, Z, out)
    for row in range(len(out)):
        out[row] = 2 - 2 * _exp(-gamma * out[row])
    return finite


@kernel("const T[:, ::1], T[::1]")
def frame(rows: np.ndarray, centre: np.ndarray) -> float:
    """Find the point of the rows' range that is nearest to 0, and return their largest gap from it."""
    low, high = rows[0].copy(), rows[0].copy()
    for row in range(len(rows)):
        for i in range(len(centre)):
            value = rows[row, i]
            low[i], high[i] = value if value < low[i] else low[i], value if value > high[i] else high[i]
    spread = 0.0
    for i in range(len(centre)):
        centre[i] = min(max(0.0, low[i]), high[i])
        spread = max(spread, high[i] - centre[i], centre[i] - low[i])
    return spread


@row_sums(1)
def _scaled_gap(y: Vector, centre: Vector, scale: Vector) -> tuple[Vector, ...]:
    return (((y - centre) * scale).squared(),)


@kernel("const T[:, ::1], const T[::1], T, T, T[:, ::1]")
def encode(rows: np.ndarray, centre: np.ndarray, spread: float, faintness: float, out: np.ndarray) -> None:
    """The coordinates; if there is room, ``faintness * ||y - centre||**2 / spread``; and a 1."""
    d, scale = len(centre), min(1 / spread, 1e308)
    for row in range(len(rows)):
        for i in range(d):
            out[row, i] = rows[row, i]
        out[row, d] = _scaled_gap((rows[row], centre), (scale,))[0] * (faintness * spread)
        out[row, out.shape[1] - 1] = 1.0


@row_sums(1)
def _own_term(z: Vector, centre: Vector) -> tuple[Vector, ...]:
    return ((z - centre) * (z + centre),)


@kernel("const T[:, ::1], const T[::1], T, T[:, ::1]")
def coefficients(Z: np.ndarray, centre: np.ndarray, per_norm: float, out: np.ndarray) -> None:
    """The rows whose product with an encoded ``y`` is ``||y - z||**2``, less its squared norm if it has none."""
    d = len(centre)
    for row in range(len(Z)):
        for i in range(d):
            out[row, i] = 2 * (centre[i] - Z[row, i])
        out[row, d] = per_norm
        out[row, out.shape[1] - 1] = _own_term((Z[row], centre), ())[0]


@kernel("const T[:, ::1], const T[::1], T, T[:, ::1]")
def divide_sums(G: np.ndarray, centre: np.ndarray, spread: float, out: np.ndarray) -> int:
    """The means behind estimates of `encode`. Return the first row whose sum of weights is not positive, or -1."""
    for row in range(len(G)):
        total = G[row, G.shape[1] - 1]
        # The coordinates give a lower bound on the magnitudes of the weights, against which a rounded zero shows.
        if not total > _CANCELLED * 1e6:
            for i in range(len(centre)):
                if not total > _CANCELLED * abs(G[row, i] - total * centre[i]) / spread:
                    return row
        for i in range(len(centre)):
            out[row, i] = G[row, i] / total
    return -1


@row_sums(2)
def _share_sums(y: Vector) -> tuple[Vector, ...]:
    return y, abs(y) - y


@kernel("T[:, ::1], T")
def histograms_inplace(shares: np.ndarray, tolerance: float) -> int:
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
