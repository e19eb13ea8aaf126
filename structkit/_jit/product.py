"""Register-blocked sums over paired rows: products, squared distances and L1 distances.

One loop nest serves all three. It packs the right operand into panels and keeps a block of the result in registers.
"""

from typing import Any

import numpy as np

from ._compile import helper, kernel
from ._registers import HAS_AVX512, PRODUCT, ROWS, SQUARED, VECTOR_BYTES, VECTORS, at, block, new_panels, pack, row_sum

__all__ = ["HAS_AVX512", "accumulate_inplace", "pair_by_pair_inplace", "products_to_distances_inplace"]

# A packed slab of _DEPTH x _SLAB_BYTES stays in the second-level cache.
_DEPTH = 256
_SLAB_BYTES = 1920
_STRIP_ROWS = 240
# Norms and products lose four digits of a squared distance this small beside the squared norms.
CANCELLATION = 1e-4


@helper
def _sweep(out: Any, A: Any, panels: Any, edge: Any, term: int, scale: Any, add: bool) -> None:
    """Every register block of ``out``, for the columns that ``panels`` holds."""
    width = panels.shape[2]
    lanes = width // VECTORS
    for i in range(0, out.shape[0], ROWS):
        rows = min(ROWS, out.shape[0] - i)
        for j in range(0, out.shape[1], width):
            columns = min(width, out.shape[1] - j)
            direct = rows == ROWS and columns % lanes == 0 and out.strides[1] == out.itemsize
            target = (at(out, i, j), out.strides[0]) if direct else (at(edge, 0, 0), edge.strides[0])
            panel = np.intp(panels.ctypes.data) + j // width * panels.strides[0]
            places = (target[0], target[1], at(A, i, 0), A.strides[0], A.strides[1], rows, panel, A.shape[1])
            block(term, (columns + lanes - 1) // lanes, places, scale, add and direct)
            if not direct:
                corner = out[i:, j:]
                for row in range(rows):
                    for column in range(columns):
                        corner[row, column] = corner[row, column] + edge[row, column] if add else edge[row, column]


@kernel("T[:, :], const T[:, :], const T[:, :], intp, T, bool")
def accumulate_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray, term: int, scale: float, add: bool) -> None:
    """Set or add ``out[i, j] = scale * sum_k term(A[i, k], B[j, k])``. Needs at least one column in ``A``."""
    width = VECTORS * VECTOR_BYTES // out.itemsize
    slabs = -(-out.shape[1] * out.itemsize // _SLAB_BYTES)
    slab = -(-out.shape[1] // (max(slabs, 1) * width)) * width
    depth = -(-A.shape[1] // -(-A.shape[1] // _DEPTH))
    panels = new_panels(slab // width, depth, out)
    edge = np.empty((ROWS, width), out.dtype)
    gathers = A.strides[1] != A.itemsize
    strip = np.empty((depth if gathers else 0, _STRIP_ROWS + 8), out.dtype)
    for k in range(0, A.shape[1], depth):
        for j in range(0, out.shape[1], max(slab, 1)):
            right = B[j : j + slab, k : k + depth]
            for first in range(0, right.shape[0], width):
                pack(panels[first // width], right[first : first + width])
            for i in range(0, out.shape[0], _STRIP_ROWS):
                left = A[i : i + _STRIP_ROWS, k : k + depth]
                if gathers:
                    pack(strip, left)
                    left = strip.T[: left.shape[0], : left.shape[1]]
                _sweep(out[i : i + _STRIP_ROWS, j : j + slab], left, panels, edge, term, scale, add or k > 0)
    # Only addresses reach the blocks, so these must be kept alive by hand.
    edge[0, 0] = panels.size and panels[0, 0, 0]


@helper
def _pair(A: np.ndarray, i: int, B: np.ndarray, j: int, term: int) -> float:
    return row_sum(term, at(A, i, 0), at(B, j, 0), A.shape[1])


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1], intp")
def pair_by_pair_inplace(out: np.ndarray, A: np.ndarray, B: np.ndarray, term: int) -> None:
    """`accumulate_inplace` without packing, for a few rows on either side."""
    for first in range(0, B.shape[0], 64):
        for i in range(A.shape[0]):
            row, others, step = at(A, i, 0), at(B, 0, 0), B.strides[0]
            for j in range(first, min(first + 64, B.shape[0])):
                out[i, np.uintp(j)] = row_sum(term, row, others + j * step, A.shape[1])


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
