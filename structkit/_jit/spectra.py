"""Eigenvalues of many small definite matrices at once, by Jacobi's method with one matrix in each vector lane."""

import math

import numpy as np

from ._compile import helper, kernel, reduction

# Matrices side by side, and those that one step of a vector loop takes.
_LANES, _STEP = 64, 16
_SWEEPS = 30
# A sweep leaves cosines of about its largest cosine times its largest rotation. It is the last if the squares of
# both are below the first number. Below the second, a squared cosine is rounding.
_NEARLY_ORTHOGONAL, _ORTHOGONAL = 1e-14, 1e-31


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
    # Copies of the first matrix fill the last vector, which would otherwise be worked entry by entry.
    count, lanes = lanes, -(-lanes // _STEP) * _STEP
    for lane in range(count, lanes):
        for c in range(d):
            for r in range(d):
                A[c, r, lane] = A[c, r, 0]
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
                    g = g if g * g > d * _ORTHOGONAL * a * b else 0.0
                    half = 0.5 * (b - a)
                    tangent = g / math.copysign(abs(half) + math.sqrt(half * half + g * g) + 1e-300, half)
                    skewed += (g * g > _NEARLY_ORTHOGONAL * a * b) | (tangent * tangent > _NEARLY_ORTHOGONAL)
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


@helper
def _scale_to_unit_trace(A: np.ndarray, traces: np.ndarray, scratch: np.ndarray, lanes: int) -> None:
    """Divide each ``A A'`` by its trace, since the rotations take fourth powers."""
    _squared_lengths(A, scratch, lanes)
    for lane in range(lanes):
        traces[lane] = 0.0
        for c in range(len(A)):
            traces[lane] += scratch[c, lane]
        scratch[0, lane] = 1 / math.sqrt(traces[lane])
    for c in range(len(A)):
        for r in range(len(A)):
            for lane in range(lanes):
                A[c, r, lane] *= scratch[0, lane]


@reduction
def _triple(a: np.ndarray, b: np.ndarray, c: np.ndarray, lanes: int) -> float:
    total = 0.0
    for lane in range(lanes):
        total += a[lane] * b[lane] * c[lane]
    return total


@kernel(
    "const T[:, :, ::1], const T[:, :, ::1], const T[:, ::1], const intp[::1], T[:, :, :, ::1], const bool[::1], "
    "T[:, ::1], T[:, :, ::1]"
)
def whitened_logs(
    whiteners: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    turned: np.ndarray,
    resumes: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add ``sum_i w_i log(W F_i F_i' W')`` to ``out`` for each whitener ``W``, with ``w`` from ``weights[rows]``.

    The rows of ``sums`` gain the sums of ``w`` and of ``|w|`` times the logarithms' squared norms. Unless it is empty,
    ``turned[rows]`` gets each ``W F_i`` with its columns turned orthogonal. Where ``resumes``, it holds the ``F_i``.
    """
    d = factors.shape[1]
    A, column = np.empty((d, d, _LANES)), np.empty((d, _LANES))
    lengths, scales, traces = np.empty((d, _LANES)), np.empty(_LANES), np.empty(_LANES)
    chosen = np.empty(len(factors), np.intp)
    for j, row in enumerate(rows):
        count, own = 0, turned[row] if resumes[j] else factors
        for i in range(len(factors)):
            chosen[count] = i
            count += weights[row, i] != 0
        for first in range(0, count, _LANES):
            lanes = min(_LANES, count - first)
            for c in range(d):
                for lane in range(lanes):
                    for r in range(d):
                        column[r, lane] = own[chosen[first + lane], r, c]
                for r in range(d):
                    for lane in range(lanes):
                        A[c, r, lane] = 0.0
                    for k in range(d):
                        entry = whiteners[j, r, k]
                        for lane in range(lanes):
                            A[c, r, lane] += entry * column[k, lane]
            _scale_to_unit_trace(A, traces, column, lanes)
            _orthogonalise(A, lengths, lanes)
            for lane in range(lanes if len(turned) else 0):
                kept, scale = turned[row, chosen[first + lane]], math.sqrt(traces[lane])
                for r in range(d):
                    for c in range(d):
                        kept[r, c] = A[c, r, lane] * scale
            for c in range(d):
                for lane in range(lanes):
                    w, log = weights[row, chosen[first + lane]], math.log(lengths[c, lane] * traces[lane])
                    sums[0, j] += w * log * log
                    sums[1, j] += abs(w) * log * log
                    scales[lane] = w * log / lengths[c, lane]
                for r in range(d):
                    for k in range(r + 1):
                        out[j, r, k] += _triple(scales, A[c, r], A[c, k], lanes)
        for r in range(d):
            for k in range(r):
                out[j, k, r] = out[j, r, k]


@helper
def _load(A: np.ndarray, matrices: np.ndarray, traces: np.ndarray) -> None:
    """Lay the lower triangles side by side. Each is divided by its trace, since the rotations take fourth powers."""
    for lane in range(len(matrices)):
        trace = 0.0
        for r in range(len(A)):
            trace += abs(matrices[lane, r, r])
        traces[lane] = min(max(trace, 1e-300), 1e300)
        _place(A, lane, matrices[lane], 1 / traces[lane])


@helper
def _place(A: np.ndarray, lane: int, matrix: np.ndarray, scale: float) -> None:
    for r in range(len(A)):
        for c in range(r + 1):
            A[c, r, lane] = matrix[r, c] * scale


@helper
def _subtract(target: np.ndarray, first: np.ndarray, second: np.ndarray, lanes: int) -> None:
    for lane in range(lanes):
        target[lane] -= first[lane] * second[lane]


@helper
def _factor(A: np.ndarray, lanes: int) -> None:
    """Cholesky's factor of each lower triangle. Where there is none, the last entry is not positive."""
    inverse = np.empty(_LANES)
    for c in range(len(A)):
        for k in range(c):
            for r in range(c, len(A)):
                _subtract(A[c, r], A[k, r], A[k, c], lanes)
        for lane in range(lanes):
            inverse[lane] = 1 / math.sqrt(A[c, c, lane])
        for r in range(len(A)):
            for lane in range(lanes):
                A[c, r, lane] = A[c, r, lane] * inverse[lane] if r >= c else 0.0


@helper
def _solve(A: np.ndarray, lower: np.ndarray, lanes: int) -> None:
    """Multiply each lower triangular ``A`` from the left by the inverse of ``lower``."""
    for c in range(len(A)):
        for r in range(c, len(A)):
            for k in range(c, r):
                _subtract(A[c, r], lower[k, r], A[c, k], lanes)
            for lane in range(lanes):
                A[c, r, lane] /= lower[r, r, lane]


@kernel("const T[:, :, ::1], T, T")
def stay_definite(matrices: np.ndarray, of_trace: float, of_diagonal: float) -> bool:
    """Whether all are definite once each diagonal entry has lost these shares of the trace and of itself."""
    d = matrices.shape[1]
    A, traces = np.empty((d, d, _LANES)), np.empty(_LANES)
    for first in range(0, len(matrices), _LANES):
        lanes = min(_LANES, len(matrices) - first)
        _load(A, matrices[first : first + lanes], traces)
        for r in range(d):
            for lane in range(lanes):
                A[r, r, lane] -= of_trace + of_diagonal * A[r, r, lane]
        _factor(A, lanes)
        for lane in range(lanes):
            if not A[d - 1, d - 1, lane] > 0:
                return False
    return True


@kernel("const T[:, :, ::1], const T[:, :, ::1], T[::1]")
def squared_distances(Y: np.ndarray, Z: np.ndarray, out: np.ndarray) -> None:
    """The affine-invariant loss of paired definite matrices."""
    d = Y.shape[1]
    A, lower, lengths = np.empty((d, d, _LANES)), np.empty((d, d, _LANES)), np.empty((d, _LANES))
    traces, other_traces = np.empty(_LANES), np.empty(_LANES)
    for first in range(0, len(Y), _LANES):
        lanes = min(_LANES, len(Y) - first)
        _load(A, Y[first : first + lanes], traces)
        _load(lower, Z[first : first + lanes], other_traces)
        _factor(A, lanes)
        _factor(lower, lanes)
        _solve(A, lower, lanes)
        _orthogonalise(A, lengths, lanes)
        for lane in range(lanes):
            shift, total = math.log(traces[lane]) - math.log(other_traces[lane]), 0.0
            for c in range(d):
                total += (math.log(lengths[c, lane]) + shift) ** 2
            out[first + lane] = total


@helper
def _store_vectors(vectors: np.ndarray, A: np.ndarray, lengths: np.ndarray, lane: int) -> None:
    for c in range(len(A)):
        scale = 1 / math.sqrt(lengths[c, lane])
        for r in range(len(A)):
            vectors[r, c] = A[c, r, lane] * scale


@kernel("const T[:, :, ::1], bool, T[:, ::1], T[:, :, ::1]")
def decompose(matrices: np.ndarray, are_definite: bool, values: np.ndarray, vectors: np.ndarray) -> None:
    """The eigenvalues and eigenvectors of symmetric matrices. Those that may not be definite are shifted."""
    d, shift = matrices.shape[1], 0.0 if are_definite else 1.1
    A, lengths, scales = np.empty((d, d, _LANES)), np.empty((d, _LANES)), np.empty(_LANES)
    for first in range(0, len(matrices), _LANES):
        lanes = min(_LANES, len(matrices) - first)
        if are_definite:
            _load(A, matrices[first : first + lanes], scales)
        for lane in range(0 if are_definite else lanes):
            # No eigenvalue is larger than the largest sum of a row's magnitudes.
            scales[lane] = 1e-300
            for r in range(d):
                total = 0.0
                for c in range(d):
                    total += abs(matrices[first + lane, r, c])
                scales[lane] = max(scales[lane], total)
            _place(A, lane, matrices[first + lane], 1 / scales[lane])
            for r in range(d):
                A[r, r, lane] += shift
        _factor(A, lanes)
        _orthogonalise(A, lengths, lanes)
        for lane in range(lanes):
            _store_vectors(vectors[first + lane], A, lengths, lane)
            for c in range(d):
                values[first + lane, c] = (lengths[c, lane] - shift) * scales[lane]
