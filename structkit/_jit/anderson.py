"""Anderson's acceleration of fixed-point iterations, one per row, and the shift that keeps Sinkhorn's in range."""

import math

import numpy as np

from ._compile import helper, kernel
from .descent import add, inner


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


@helper
def _mix(out: np.ndarray, latest: np.ndarray, history: np.ndarray, gram: np.ndarray, error: float) -> None:
    """The mixture of the last images whose residuals nearly cancel."""
    kept = len(history)
    system, mixture, trace = np.empty((kept, kept)), np.empty(kept), 0.0
    for k in range(kept):
        mixture[k], trace = inner(history[k, 1], latest[1]), trace + gram[k, k]
    for k in range(kept):
        for i in range(kept):
            system[k, i] = gram[k, i]
        # The ridge grows with the residual, which bounds the extrapolation where the map is a mere shift.
        system[k, k] += 1e-8 * (error + trace)
    _solve_inplace(system, mixture)
    for i in range(len(out)):
        out[i] = latest[0, i]
    for k in range(kept):
        add(out, -mixture[k], history[k, 0])


@helper
def _replace(old: np.ndarray, new: np.ndarray, change: np.ndarray) -> None:
    for i in range(len(old)):
        change[i], old[i] = new[i] - old[i], new[i]


@kernel("T[:, :, ::1], T[:, :, :, ::1], T[:, :, ::1], intp[::1], T[::1], const intp[::1], T[:, ::1], const T[:, ::1]")
def advance_inplace(
    latest: np.ndarray,
    history: np.ndarray,
    gram: np.ndarray,
    counts: np.ndarray,
    errors: np.ndarray,
    rows: np.ndarray,
    images: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Take over the new image and residual of each of ``rows``, and replace the image by the next state to try.

    ``latest`` holds an image and its residual, and ``errors`` the residual's squared length. ``history`` is a ring
    of their changes, of which ``counts`` were stored, and ``gram`` has the products of the residuals' changes.
    """
    memory = history.shape[1]
    for j, row in enumerate(rows):
        error, slot = inner(residuals[j], residuals[j]), counts[row] % memory
        if counts[row] and not error <= 2 * errors[row]:  # the mixture did badly
            counts[row] = 0
        else:
            _replace(latest[row, 0], images[j], history[row, slot, 0])
            _replace(latest[row, 1], residuals[j], history[row, slot, 1])
            counts[row], errors[row] = counts[row] + 1, error
        kept = min(counts[row], memory)
        for k in range(kept):
            gram[row, slot, k] = gram[row, k, slot] = inner(history[row, k, 1], history[row, slot, 1])
        _mix(images[j], latest[row], history[row, :kept], gram[row], errors[row])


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
