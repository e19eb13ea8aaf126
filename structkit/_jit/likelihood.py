"""A linear scorer's two steps on rows of a CSR table: the parts' costs, and AdaGrad on the likelihood.

Indices are unsigned, which spares Numba the check for negative ones.
"""

import math

import numpy as np

from ._compile import kernel, reduction

# A part whose errors have a smaller squared length teaches nothing that is worth the time.
_SETTLED = 1e-4


@reduction
def _squared_length(values: np.ndarray, row: int) -> np.float32:
    total = np.float32(0)
    for column in range(values.shape[1]):
        total += values[row, column] * values[row, column]
    return total


@kernel("const float32[:, ::1], const uint32[::1], const uint32[::1], const float32[::1], float64[:, ::1]")
def product(weights: np.ndarray, starts: np.ndarray, features: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """``out = X @ weights``."""
    width = weights.shape[1]
    total = np.empty(width, np.float32)
    for row in range(len(out)):
        first, stop = np.uint64(starts[row]), np.uint64(starts[row + 1])
        if width == 1:
            single = np.float32(0)
            for entry in range(first, stop):
                single += values[entry] * weights[features[entry], 0]
            out[row, 0] = single
            continue
        total[:] = 0
        # Rows are short, so starting a loop costs as much as running it. Each takes four features.
        rest = first + ((stop - first) & np.uint64(3))
        for entry in range(rest, stop, np.uint64(4)):
            f, v = features[entry:], values[entry:]
            f0, f1, f2, f3, v0, v1, v2, v3 = f[0], f[1], f[2], f[3], v[0], v[1], v[2], v[3]
            for column in range(width):
                first_two = v0 * weights[f0, column] + v1 * weights[f1, column]
                total[column] += first_two + (v2 * weights[f2, column] + v3 * weights[f3, column])
        for entry in range(first, rest):
            feature, value = features[entry], values[entry]
            for column in range(width):
                total[column] += value * weights[feature, column]
        for column in range(width):
            out[row, column] = total[column]


@kernel(
    "float32[:, ::1], float32[:, ::1], float32[::1], int32[::1], uint32[::1], float32[:, ::1], "
    "const uint32[::1], const uint32[::1], const float32[::1], const float32[:, ::1], float32, float32"
)
def step_inplace(
    weights: np.ndarray,
    lags: np.ndarray,
    squares: np.ndarray,
    places: np.ndarray,
    touched: np.ndarray,
    gradient: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    errors: np.ndarray,
    rate: float,
    time: float,
) -> None:
    """Move ``weights`` along ``X.T @ errors``, each feature by ``rate`` over the root of its summed ``squares``.

    ``lags`` takes each change times ``time``, which gives the mean weights later. The gradient is summed in
    ``places``, ``touched`` and ``gradient``, which begin and end as -1, anything and 0.
    """
    width, count = weights.shape[1], 0
    for row in range(len(errors)):
        if _squared_length(errors, row) < _SETTLED:
            continue
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature, value = features[entry], values[entry]
            if places[feature] < 0:
                places[feature], touched[count] = count, feature
                count += 1
            place = np.uint32(places[feature])
            for column in range(width):
                gradient[place, column] += value * errors[row, column]
    for place in range(count):  # type: ignore[assignment]
        feature = touched[place]
        places[feature] = -1
        squares[feature] += _squared_length(gradient, place)
        stride = rate / np.float32(math.sqrt(squares[feature]))
        for column in range(width):
            change = stride * gradient[place, column]
            weights[feature, column] += change
            lags[feature, column] += time * change
            gradient[place, column] = 0
