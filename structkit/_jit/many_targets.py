"""Linear ridge on sparse rows for many targets at once, and each query's largest estimates."""

import numpy as np

from ._compile import kernel
from .search import sift

#: Targets that share one pass over the rows. Their coefficients for a feature fill four cache lines.
LANES = 64


@kernel(
    "float32[:, ::1], float32[:, ::1], const int64[::1], const int32[::1], const float32[::1], "
    "const int32[::1], float32"
)
def descend_inplace(
    residuals: np.ndarray,
    W: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    shift: float,
) -> None:
    """Coordinate descent on ``(X X' + shift I) A = B``, row by row in this order, keeping ``W = X' A``.

    ``residuals`` holds ``B - shift * A``, and so starts as ``B`` when ``W`` starts at zero.
    """
    steps = np.empty(LANES, np.float32)
    for row in order:
        own, diagonal = residuals[row], shift
        for lane in range(LANES):
            steps[lane] = own[lane]
        for entry in range(indptr[row], indptr[row + 1]):
            value, weights = values[entry], W[indices[entry]]
            diagonal += value * value
            for lane in range(LANES):
                steps[lane] -= value * weights[lane]
        inverse = np.float32(1) / diagonal
        for lane in range(LANES):
            steps[lane] *= inverse
            own[lane] -= shift * steps[lane]
        for entry in range(indptr[row], indptr[row + 1]):
            value, weights = values[entry], W[indices[entry]]
            for lane in range(LANES):
                weights[lane] += value * steps[lane]


@kernel(
    "float64[:, ::1], int64[:, ::1], const int64[::1], const int32[::1], const float32[::1], "
    "const int64[::1], const int32[::1], const float32[::1], int64"
)
def largest_products(
    best: np.ndarray,
    columns: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    width: int,
) -> None:
    """Each row's largest entries in the product of two CSR arrays, in no order, and their columns.

    Only the columns that a row touches are read. The first few of the ``width`` stand for the zeros.
    """
    k = best.shape[1]
    sums, marks, touched = np.zeros(width), np.full(width, -1), np.empty(width + 1, np.int64)
    for row in range(len(best)):
        count = min(2 * k, width)
        for column in range(count):
            touched[column], marks[column] = column, row
        for entry in range(indptr[row], indptr[row + 1]):
            value, feature = np.float64(values[entry]), indices[entry]
            for place in range(starts[feature], starts[feature + 1]):
                column = touched[count] = targets[place]
                count += marks[column] != row
                marks[column] = row
                sums[column] += value * weights[place]
        heap, members = best[row], columns[row]
        for place in range(k):
            heap[place], members[place] = np.inf, width
        for column in touched[:count]:
            if -sums[column] <= heap[0] and (-sums[column] < heap[0] or column < members[0]):
                sift(heap, members, k, -sums[column], column)
            sums[column] = 0.0
        for place in range(k):
            heap[place] = -heap[place]
