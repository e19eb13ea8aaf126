"""Sums of weights, weighted means, and the squared distances that a mean minimises."""

import numpy as np

from ._compile import helper, kernel
from ._row_sums import Vector, row_sums
from .profile import _exp

# A sum of weights below this share of their magnitudes may be a rounded zero.
_CANCELLED = 1e-14
_WIDE = 32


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
        divisor = total if by_total else size or 1.0
        totals[row], signed[row] = 1.0 if by_total else total / divisor, negative > 0
        # Where only the scale matters, the faster reciprocal will do, unless it overflows.
        scale = 1 / divisor
        divides = by_total or scale == np.inf
        for i in range(weights.shape[1]):
            out[row, i] = weights[row, i] / divisor if divides else weights[row, i] * scale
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


@helper
def _widen(low: np.ndarray, high: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        value = values[i]
        low[i], high[i] = value if value < low[i] else low[i], value if value > high[i] else high[i]


@kernel("const T[:, ::1], T[::1]")
def frame(rows: np.ndarray, centre: np.ndarray) -> float:
    """Find the point of the rows' range that is nearest to 0, and return their largest gap from it."""
    d, entries = len(centre), rows.reshape(-1)
    # Several narrow rows are read as one, to fill the vectors.
    width = d * -(-_WIDE // d)
    low, high = np.empty(width), np.empty(width)
    for i in range(width):
        low[i] = high[i] = entries[i % d]
    for start in range(0, len(entries), width):
        _widen(low, high, entries[start : start + width])
    for start in range(d, width, d):
        _widen(low, high, low[start : start + d])
        _widen(low, high, high[start : start + d])
    spread = 0.0
    for i in range(d):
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
        if d == 1:  # a vector of one costs several times as much
            out[row, 0], norm = rows[row, 0], ((rows[row, 0] - centre[0]) * scale) ** 2
        else:
            for i in range(d):
                out[row, i] = rows[row, i]
            norm = _scaled_gap((rows[row], centre), (scale,))[0]
        out[row, d] = norm * (faintness * spread)
        out[row, out.shape[1] - 1] = 1.0


@kernel("const T[:, ::1], const T[::1], T, T[:, ::1]")
def coefficients(Z: np.ndarray, centre: np.ndarray, per_norm: float, out: np.ndarray) -> None:
    """Rows whose product with the encoding of ``y``, once its coordinates are centred, is ``||y - z||**2``."""
    d = len(centre)
    for row in range(len(Z)):
        for i in range(d):
            out[row, i] = 2 * (centre[i] - Z[row, i])
        out[row, d] = per_norm
        out[row, d + 1] = _squared_gap((Z[row], centre), ())[0]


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
