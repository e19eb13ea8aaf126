"""Products and distances between rows, in plain loops. Sparse ones take time proportional to the rows' overlap."""

import numpy as np

from ._compile import helper, kernel, reduction

PRODUCT, SQUARED, ABSOLUTE = range(3)
# Norms and products lose four digits of a squared distance this small beside the squared norms.
CANCELLATION = 1e-4
_CSR = "const int64[::1], const int64[::1], const T[::1]"


@helper
def _size(value: float, term: int) -> float:
    return value * value if term == SQUARED else abs(value)


@reduction
def _pair(A: np.ndarray, i: int, B: np.ndarray, j: int, term: int) -> float:
    total = 0.0
    for k in range(A.shape[1]):
        total += A[i, k] * B[j, k] if term == PRODUCT else _size(A[i, k] - B[j, k], term)
    return total


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1], intp")
def pair_by_pair_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray, term: int) -> None:
    """Set ``out[i, j] = sum_k term(A[i, k], B[j, k])``."""
    for first in range(0, len(B), 64):
        for i in range(len(A)):
            for j in range(first, min(first + 64, len(B))):
                out[i, np.uintp(j)] = _pair(A, i, B, np.uintp(j), term)


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1]")
def products_to_distances_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray) -> bool:
    """Turn products into squared distances, and redo each that cancels. Give up (False) if many do."""
    norms = np.empty(B.shape[0])
    for j in range(B.shape[0]):
        norms[j] = _pair(B, j, B, j, PRODUCT)
    allowance = out.size // 16 + A.shape[0]
    for i in range(A.shape[0]):
        norm = _pair(A, i, A, i, PRODUCT)
        sound = 0
        for j in range(B.shape[0]):
            out[i, j] = norm + norms[j] - 2 * out[i, j]
            sound += out[i, j] > CANCELLATION * (norm + norms[j])
        if sound < B.shape[0]:
            allowance -= B.shape[0] - sound
            if allowance < 0:
                return False
            for j in range(B.shape[0]):
                if not out[i, j] > CANCELLATION * (norm + norms[j]):
                    out[i, j] = _pair(A, i, B, j, SQUARED)
    return True


@helper
def _norms(starts: np.ndarray, values: np.ndarray, term: int) -> np.ndarray:
    norms = np.zeros(len(starts) - 1)
    for row in range(len(norms)):
        for entry in range(starts[row], starts[row + 1]):
            norms[row] += _size(values[entry], term)
    return norms


@helper
def _merged(columns_a: np.ndarray, a: np.ndarray, columns_b: np.ndarray, b: np.ndarray, term: int) -> float:
    """The distance between two sparse rows, entry by entry."""
    total, i, j = 0.0, 0, 0
    while i < len(a) or j < len(b):
        in_a = j == len(b) or (i < len(a) and columns_a[i] <= columns_b[j])
        in_b = i == len(a) or (j < len(b) and columns_b[j] <= columns_a[i])
        total += _size((a[i] if in_a else 0.0) - (b[j] if in_b else 0.0), term)
        i += in_a
        j += in_b
    return total


@kernel(f"T[:, ::1], {_CSR}, {_CSR}, intp")
def sparse_pairs_inplace(
    out: np.ndarray,
    starts_a: np.ndarray,
    columns_a: np.ndarray,
    a: np.ndarray,
    starts_b: np.ndarray,
    columns_b: np.ndarray,
    b: np.ndarray,
    term: int,
) -> None:
    """Set ``out[i, j] = sum_k term(A[i, k], B[j, k])``. ``B`` is indexed, so it should be the smaller."""
    # Buckets by the column's low bits keep the index as small as B, however many columns there are.
    mask = 63
    while mask < len(b):
        mask = 2 * mask + 1
    ends = np.zeros(mask + 3, np.uintp)
    for column in columns_b:
        ends[(column & mask) + 2] += 1
    for bucket in range(1, len(ends)):
        ends[bucket] += ends[bucket - 1]
    rows, columns, values = np.empty(len(b), np.uint32), np.empty(len(b), np.int64), np.empty(len(b))
    for j in range(out.shape[1]):
        for entry in range(starts_b[j], starts_b[j + 1]):
            bucket = (columns_b[entry] & mask) + 1
            slot = ends[bucket]
            rows[slot], columns[slot], values[slot] = j, columns_b[entry], b[entry]
            ends[bucket] += 1

    norms_a, norms_b = _norms(starts_a, a, term), _norms(starts_b, b, term)
    for i in range(out.shape[0]):
        shared = out[i]
        for j in range(len(shared)):
            shared[j] = 0.0
        for entry in range(starts_a[i], starts_a[i + 1]):
            column, value = columns_a[entry], a[entry]
            for slot in range(ends[column & mask], ends[(column & mask) + 1]):
                if columns[slot] == column:
                    other = values[slot]
                    if term <= SQUARED:
                        shared[rows[slot]] += value * other
                    else:
                        shared[rows[slot]] += (abs(value) + abs(other) - abs(value - other)) / 2
        if term != PRODUCT:
            mine, norm, sound = slice(starts_a[i], starts_a[i + 1]), norms_a[i], 0
            for j in range(len(shared)):  # apart from the rare repairs, this loop vectorises
                shared[j] = norm + norms_b[j] - 2 * shared[j]
                sound += shared[j] > CANCELLATION * (norm + norms_b[j])
            for j in range(len(shared) if sound < len(shared) else 0):
                if not shared[j] > CANCELLATION * (norm + norms_b[j]):
                    theirs = slice(starts_b[j], starts_b[j + 1])
                    shared[j] = _merged(columns_a[mine], a[mine], columns_b[theirs], b[theirs], term)
