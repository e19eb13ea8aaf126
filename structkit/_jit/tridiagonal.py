"""From a band matrix to a tridiagonal one by chasing bulges, and the deflation step of divide and conquer.

A reflection is ``I - v v'`` with ``v'v`` 2 or 0. Sweep ``j`` clears column ``j``. Its reflections cover the rows below
``j``, ``width`` at a time, and are stored end to end after those of the earlier sweeps.
"""

import math

import numpy as np

from ._compile import helper, kernel
from .descent import inner


@helper
def _subtract(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for k in range(len(source)):
        target[k] -= scale * source[k]


@helper
def _sweep_start(n: int, sweep: int) -> int:
    """Where a sweep's entry for row 0 would be stored."""
    return sweep * (2 * n - sweep - 1) // 2 - sweep - 1


@helper
def _reflect_onto_axis(v: np.ndarray) -> None:
    """Replace a vector by the reflection that maps it onto the first axis."""
    length = math.sqrt(inner(v, v))
    if length < 1e-100:  # beside a matrix of norm 1
        v[:] = 0.0
        return
    scale = 1 / math.sqrt(length * (length + abs(v[0])))
    v[0] += math.copysign(length, v[0])
    for k in range(len(v)):
        v[k] *= scale


@kernel("T[:, ::1], T[::1], intp, intp")
def chase_inplace(rows: np.ndarray, reflections: np.ndarray, first: int, stop: int) -> None:
    """Run these sweeps on a matrix of norm about 1, whose entry ``(i, j)`` is ``rows[i, 2 * width + j - i]``.

    Above the diagonal, only the entries within a sweep's diagonal blocks are kept up to date.
    """
    n, width = len(rows), rows.shape[1] // 3
    flat, stride, sums = rows.reshape(-1)[2 * width :], 3 * width - 1, np.empty(width)
    for sweep in range(first, stop):
        stored = _sweep_start(n, sweep)
        for top in range(sweep + 1, n, width):
            size, left = min(width, n - top), max(top - width, sweep)
            v, corner, count = reflections[stored + top : stored + top + size], top * stride + left, top - left
            # The last reflection makes a bulge in the block left of the diagonal, whose first column this one clears.
            for i in range(size):
                row = flat[corner + i * stride : corner + i * stride + count]
                if top > sweep + 1:
                    last = reflections[stored + left : stored + top]
                    _subtract(row, inner(row, last), last)
                v[i] = row[0]
            _reflect_onto_axis(v)
            w = sums[:count]
            w[:] = 0.0
            for i in range(size):
                _subtract(w, -v[i], flat[corner + i * stride : corner + i * stride + count])
            for i in range(size):
                _subtract(flat[corner + i * stride : corner + i * stride + count], v[i], w)
            _reflect_both_sides(flat[top * stride + top :], stride, v, sums[:size])


@helper
def _reflect_both_sides(square: np.ndarray, stride: int, v: np.ndarray, w: np.ndarray) -> None:
    size = len(v)
    for i in range(size):
        square[i * stride + size - 1] = square[(size - 1) * stride + i]  # the one row that has joined this block
        w[i] = inner(square[i * stride : i * stride + size], v)
    _subtract(w, inner(v, w) / 2, v)
    for i in range(size):
        row, a, b = square[i * stride : i * stride + size], v[i], w[i]
        for k in range(size):
            row[k] -= a * w[k] + b * v[k]


@kernel("T[:, ::1], const T[::1], intp, intp, intp, intp")
def reflect_inplace(C: np.ndarray, reflections: np.ndarray, width: int, first: int, stop: int, step: int) -> None:
    """Apply the sweeps ``range(first, stop, step)`` to each row of ``C``."""
    n = C.shape[1]
    for sweep in range(first, stop, step):
        stored = _sweep_start(n, sweep)
        for row in range(len(C)):
            for top in range(sweep + 1, n, width):
                v, part = reflections[stored + top : stored + min(top + width, n)], C[row, top : top + width]
                _subtract(part, inner(v, part), v)


@kernel("T[::1], T[::1], T, intp[:, ::1], T[:, ::1]")
def deflate_inplace(poles: np.ndarray, z: np.ndarray, rho: float, pairs: np.ndarray, turns: np.ndarray) -> int:
    """Zero what is negligible of ``z`` in ``diag(poles) + rho z z'``, whose poles ascend and whose norm is about 1.

    Two close poles are rotated so that one has no part in ``z``. Return how many such ``pairs`` were recorded, each
    with its cosine and sine in ``turns``.
    """
    tolerance, count, last = 4 * np.finfo(np.float64).eps, 0, -1
    for j in range(len(z)):
        if rho * abs(z[j]) <= tolerance:
            z[j] = 0.0
            continue
        if last >= 0:
            length = math.hypot(z[last], z[j])
            cosine, sine, gap = z[j] / length, -z[last] / length, poles[j] - poles[last]
            if abs(gap * cosine * sine) <= tolerance:
                z[last], z[j] = 0.0, length
                poles[last], poles[j] = poles[last] + gap * sine**2, poles[j] - gap * sine**2
                pairs[count, 0], pairs[count, 1], turns[count, 0], turns[count, 1] = last, j, cosine, sine
                count += 1
        last = j
    return count


@kernel("T[:, ::1], const intp[:, :], const T[:, :], T")
def turn_inplace(C: np.ndarray, pairs: np.ndarray, turns: np.ndarray, direction: float) -> None:
    """Rotate pairs of rows as `deflate_inplace` recorded, or with ``direction`` -1 the other way."""
    for step in range(len(pairs)):
        a, b, cosine, sine = C[pairs[step, 0]], C[pairs[step, 1]], turns[step, 0], direction * turns[step, 1]
        for k in range(len(a)):
            a[k], b[k] = cosine * a[k] + sine * b[k], cosine * b[k] - sine * a[k]
