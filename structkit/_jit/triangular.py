"""Triangular solves at nearly the rate of a product. OpenBLAS's reach less than half of it on blocks."""

import numpy as np

from ._compile import kernel
from ._registers import PRODUCT, ROWS, VECTORS, at, block, new_panels, pack, substitute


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
