"""Register-blocked products, distances and triangular solves. Reach them through `fallback.register_kernel`.

One loop nest serves all sums. It packs the right operand into panels and keeps a block of the result in registers.
Solves run at nearly the rate of a product, where OpenBLAS's reach less than half of it on blocks.
"""

from typing import Any

import numpy as np

from ._compile import helper, kernel
from ._registers import HAS_AVX512, ROWS, VECTOR_BYTES, VECTORS, at, block, both_ways, new_panels, pack, substitute
from .distances import PRODUCT

__all__ = ["HAS_AVX512", "ROWS", "accumulate_inplace", "both_ways_inplace", "solve_lower_inplace"]

# A packed slab of _DEPTH x _SLAB_BYTES stays in the second-level cache.
_DEPTH = 256
_SLAB_BYTES = 1920
_STRIP_ROWS = 240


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


@kernel("T[:, :], T[:, :], const T[:, ::1], const T[:, :], const T[:, :]")
def both_ways_inplace(
    short_out: np.ndarray, long_out: np.ndarray, tile: np.ndarray, long_in: np.ndarray, short_in: np.ndarray
) -> None:
    """Add ``long_in @ tile.T`` to ``short_out``, and then ``short_in @ tile`` to ``long_out``, in one reading of it.

    All rows must be contiguous, and the tile's sides multiples of 8 and 16.
    """
    steps, groups = tile.strides[0] // VECTOR_BYTES, -(-len(long_in) // VECTORS)
    for i in range(0, len(tile), ROWS):
        for group in range(groups):
            v = group * VECTORS
            outs = (at(short_out, v, i), short_out.strides[0], at(long_out, v, 0), long_out.strides[0])
            ins = (at(long_in, v, 0), long_in.strides[0], at(short_in, v, i), short_in.strides[0])
            # The next rows come from main memory at an even pace.
            ahead = at(tile, i + ROWS, 0) + group * ROWS * tile.strides[0] // groups
            places = (at(tile, i, 0), tile.strides[0], *outs, *ins, steps, ahead, -(-VECTOR_BYTES // groups))
            both_ways(min(VECTORS, len(long_in) - v), places, tile.dtype.type(1))


@kernel("T[:, :], const T[:, :], intp")
def solve_lower_inplace(B: np.ndarray, L: np.ndarray, bandwidth: int) -> None:
    """Overwrite ``B`` with ``L^-1 B``. Views with swapped or reversed axes give the other triangular solves.

    Beyond its bandwidth, ``L`` is read for up to `ROWS` more diagonals, which must be zero.
    """
    n, one = len(L), B.dtype.type(1)
    panel = new_panels(1, n + ROWS, B)[0]
    width = panel.shape[1]
    for j in range(0, B.shape[1], width):
        columns = B[:, j : j + width]
        count = columns.shape[1]
        panel[n:] = 0
        if count < width:
            panel[:] = 0
        pack(panel, columns.T)
        for i in range(0, n, ROWS):
            rows, target, first = min(ROWS, n - i), at(panel, i, 0), max(i - bandwidth, 0)
            left = (at(L, i, first), L.strides[0], L.strides[1], rows)
            places = (target, panel.strides[0], *left, at(panel, first, 0), i - first)
            block(PRODUCT, -(-count * VECTORS // width), places, -one, True)
            substitute((target, at(L, i, i), L.strides[0], L.strides[1], rows), one)
        if B.strides[1] == B.itemsize:
            pack(columns, panel[:n, :count].T)
        else:
            pack(columns.T, panel[:n, :count])
