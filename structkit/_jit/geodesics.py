"""Weighted sums of squared geodesic distances, and their gradients, on the sphere and on SPD matrices."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from ._compile import helper, kernel, reduction

# Numba's arccos does not vectorise. This is arcsin(h) / h as a polynomial in 4 h^2 - 1, for h^2 up to 1/2.
_TAYLOR = Polynomial([math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(56)])
_ARCSINE = chebyshev.cheb2poly(_TAYLOR.convert(domain=[0, 0.5], kind=Chebyshev).coef[:20])
# Two short chains are unrolled, and run side by side. One long one is left as a loop.
_ODD, _EVEN = map(tuple, _ARCSINE[::-1].reshape(-1, 2).T.tolist())
# Nearer to -1 than this, a cosine no longer tells on which side of the antipode a point lies.
_ANTIPODAL = 1e-14 - 1
# Matrices that are rotated side by side, one in each vector lane.
_LANES = 64
_SWEEPS = 30
# Jacobi's method converges quadratically, so a sweep whose squared cosines are all below this is the last.
_ORTHOGONAL = 1e-13


@reduction
def _weighted(weights: np.ndarray, terms: np.ndarray) -> tuple[float, float]:
    """The weighted sum of some non-negative terms, and the same with the weights' signs dropped."""
    total = size = 0.0
    for i in range(len(weights)):
        total += weights[i] * terms[i]
        size += abs(weights[i]) * terms[i]
    return total, size


@kernel("T[:, ::1], const T[:, ::1], const intp[::1], T[:, ::1]")
def arcs_inplace(cosines: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Turn each ``cos(t)`` into ``w * t / sin(t)``, or 0 at an antipode, with ``w`` from ``weights[rows]``.

    The rows of ``sums`` get the sums of ``w * t**2``, of ``|w| * t**2`` and of the antipodes' ``w``.
    """
    u = cosines.shape[1]
    squares, opposite = np.empty(u), np.empty(u)
    for j, row in enumerate(rows):
        line, w = cosines[j], weights[row]
        for i in range(u):
            c = line[i]
            near = min(abs(c), 1.0)
            t, odd, even = 1 - 2 * near, 0.0, 0.0
            for coefficient in _ODD:
                odd = odd * (t * t) + coefficient
            for coefficient in _EVEN:
                even = even * (t * t) + coefficient
            ratio = even + t * odd
            chord = math.sqrt(2 - 2 * near)
            angle = chord * ratio if c >= 0 else math.pi - chord * ratio
            stretch = (ratio if c >= 0 else angle) / (math.sqrt(0.5 + 0.5 * near) * (1.0 if c >= 0 else chord))
            squares[i] = math.pi**2 if c < _ANTIPODAL else angle * angle
            opposite[i] = 1.0 if c < _ANTIPODAL else 0.0
            line[i] = 0.0 if c < _ANTIPODAL else w[i] * stretch
        sums[0, j], sums[1, j] = _weighted(w, squares)
        sums[2, j] = _weighted(w, opposite)[0]


@helper
def _squared_lengths(A: np.ndarray, lengths: np.ndarray, lanes: int) -> None:
    for column in range(len(A)):
        for lane in range(lanes):
            lengths[column, lane] = 0.0
        for r in range(len(A)):
            for lane in range(lanes):
                lengths[column, lane] += A[column, r, lane] ** 2


@helper
def _orthogonalise(A: np.ndarray, lengths: np.ndarray, lanes: int) -> None:
    """One-sided Jacobi on ``A[column, row, lane]``. The squared ``lengths`` end as the eigenvalues of ``A A'``.

    Working on a factor keeps small eigenvalues accurate, where forming ``A A'`` would square the condition number.
    """
    d = len(A)
    inner, cosine, sine = np.empty(_LANES), np.empty(_LANES), np.empty(_LANES)
    _squared_lengths(A, lengths, lanes)
    for _ in range(_SWEEPS):
        skewed = 0
        for p in range(d):
            for k in range(p):
                left, right, left_length, right_length = A[k], A[p], lengths[k], lengths[p]
                for lane in range(lanes):
                    inner[lane] = left[0, lane] * right[0, lane]
                for r in range(1, d):
                    for lane in range(lanes):
                        inner[lane] += left[r, lane] * right[r, lane]
                for lane in range(lanes):
                    a, b, g = left_length[lane], right_length[lane], inner[lane]
                    skewed += g * g > _ORTHOGONAL * a * b
                    half = 0.5 * (b - a)
                    tangent = g / math.copysign(abs(half) + math.sqrt(half * half + g * g) + 1e-300, half)
                    cosine[lane] = 1 / math.sqrt(1 + tangent * tangent)
                    sine[lane] = cosine[lane] * tangent
                    left_length[lane], right_length[lane] = a - tangent * g, b + tangent * g
                for r in range(d):
                    x, y = left[r], right[r]
                    for lane in range(lanes):
                        a, b = x[lane], y[lane]
                        x[lane] = cosine[lane] * a - sine[lane] * b
                        y[lane] = sine[lane] * a + cosine[lane] * b
        _squared_lengths(A, lengths, lanes)
        if not skewed:
            return


@reduction
def _triple(a: np.ndarray, b: np.ndarray, c: np.ndarray, lanes: int) -> float:
    total = 0.0
    for lane in range(lanes):
        total += a[lane] * b[lane] * c[lane]
    return total


@kernel("const T[:, :, ::1], const T[:, :, ::1], const T[:, ::1], const intp[::1], T[:, ::1], T[:, :, ::1]")
def whitened_logs(
    whiteners: np.ndarray, factors: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Add ``sum_i w_i log(W F_i F_i' W')`` to ``out`` for each whitener ``W``, with ``w`` from ``weights[rows]``.

    The rows of ``sums`` gain the sums of ``w`` and of ``|w|`` times the logarithms' squared norms.
    """
    d = factors.shape[1]
    A, column = np.empty((d, d, _LANES)), np.empty((d, _LANES))
    lengths, scales = np.empty((d, _LANES)), np.empty(_LANES)
    chosen = np.empty(len(factors), np.intp)
    for j, row in enumerate(rows):
        count = 0
        for i in range(len(factors)):
            chosen[count] = i
            count += weights[row, i] != 0
        for first in range(0, count, _LANES):
            lanes = min(_LANES, count - first)
            for c in range(d):
                for lane in range(lanes):
                    for r in range(d):
                        column[r, lane] = factors[chosen[first + lane], r, c]
                for r in range(d):
                    for lane in range(lanes):
                        A[c, r, lane] = 0.0
                    for k in range(d):
                        entry = whiteners[j, r, k]
                        for lane in range(lanes):
                            A[c, r, lane] += entry * column[k, lane]
            _orthogonalise(A, lengths, lanes)
            for c in range(d):
                for lane in range(lanes):
                    w, log = weights[row, chosen[first + lane]], math.log(lengths[c, lane])
                    sums[0, j] += w * log * log
                    sums[1, j] += abs(w) * log * log
                    scales[lane] = w * log / lengths[c, lane]
                for r in range(d):
                    for k in range(r + 1):
                        out[j, r, k] += _triple(scales, A[c, r], A[c, k], lanes)
        for r in range(d):
            for k in range(r):
                out[j, k, r] = out[j, r, k]
