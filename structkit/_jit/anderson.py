"""Anderson's acceleration of fixed-point iterations, one per row, and the shift that keeps Sinkhorn's in range."""

import math

import numpy as np

from ._compile import helper, kernel
from ._row_sums import dot


@helper
def _solve_inplace(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Gaussian elimination, which needs no pivoting on a definite matrix."""
    size = len(vector)
    for k in range(size):
        for i in range(k + 1, size):
            factor = matrix[i, k] / matrix[k, k]
            vector[i] -= factor * vector[k]
            for j in range(k + 1, size):
                matrix[i, j] -= factor * matrix[k, j]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            vector[k] -= matrix[k, j] * vector[j]
        vector[k] /= matrix[k, k]


@kernel(
    "const T[:, :, ::1], const T[:, :, :, ::1], const T[:, :, ::1], const intp[::1], "
    "const T[::1], const intp[::1], T[:, ::1]"
)
def extrapolate(
    latest: np.ndarray,
    history: np.ndarray,
    gram: np.ndarray,
    counts: np.ndarray,
    errors: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """The mixture of each row's last images whose residuals nearly cancel.

    ``latest`` holds an image and its residual, and ``errors`` the residual's squared length. ``history`` is a ring
    of their changes, of which ``counts`` were stored, and ``gram`` has the products of the residuals' changes.
    """
    memory = history.shape[1]
    system, mixture = np.empty((memory, memory)), np.empty(memory)
    for j, row in enumerate(rows):
        kept, trace = min(counts[row], memory), 0.0
        for k in range(kept):
            mixture[k], trace = dot((history[row, k, 1], latest[row, 1]), ())[0], trace + gram[row, k, k]
        for k in range(kept):
            for i in range(kept):
                system[k, i] = gram[row, k, i]
            # The ridge grows with the residual, which bounds the extrapolation where the map is a mere shift.
            system[k, k] += 1e-8 * (errors[row] + trace)
        _solve_inplace(system, mixture[:kept])
        state = out[j]
        for i in range(len(state)):
            state[i] = latest[row, 0, i]
        for k in range(kept):
            share, change = mixture[k], history[row, k, 0]
            for i in range(len(state)):
                state[i] -= share * change[i]


@kernel(
    "T[:, :, ::1], T[:, :, :, ::1], T[:, :, ::1], intp[::1], T[::1], const intp[::1], const T[:, ::1], const T[:, ::1]"
)
def record_inplace(
    latest: np.ndarray,
    history: np.ndarray,
    gram: np.ndarray,
    counts: np.ndarray,
    errors: np.ndarray,
    rows: np.ndarray,
    images: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Take over each row's new image and residual. If a mixture did badly, forget the history instead."""
    for j, row in enumerate(rows):
        error = dot((residuals[j], residuals[j]), ())[0]
        if counts[row] and not error <= 2 * errors[row]:
            counts[row] = 0
            continue
        slot = counts[row] % history.shape[1]
        _replace(latest[row, 0], images[j], history[row, slot, 0])
        _replace(latest[row, 1], residuals[j], history[row, slot, 1])
        counts[row], errors[row] = counts[row] + 1, error
        for k in range(min(counts[row], history.shape[1])):
            gram[row, slot, k] = gram[row, k, slot] = dot((history[row, k, 1], history[row, slot, 1]), ())[0]


@helper
def _replace(old: np.ndarray, new: np.ndarray, change: np.ndarray) -> None:
    for i in range(len(old)):
        change[i], old[i] = new[i] - old[i], new[i]


@kernel("T[:, ::1], T, T[:, ::1]")
def shift_inplace(exponents: np.ndarray, floor: float, tops: np.ndarray) -> None:
    """Subtract each row's greatest entry, down to ``floor``."""
    for row in range(len(exponents)):
        line, top = exponents[row], -math.inf
        for i in range(len(line)):
            top = line[i] if line[i] > top else top
        for i in range(len(line)):
            line[i] = floor if line[i] - top < floor else line[i] - top
        tops[row, 0] = top
