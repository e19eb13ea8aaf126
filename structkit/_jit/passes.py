"""What the iterative solver does with each tile, in one reading of it."""

import numpy as np

from ._compile import kernel, reduction


@reduction
def _four_rows(out: np.ndarray, tile: np.ndarray, i: int, down: np.ndarray, across: np.ndarray) -> tuple:
    """Add ``down[i : i + 4] @ tile[i : i + 4]`` to ``out``, and return ``tile[i : i + 4] @ across``."""
    a = b = c = d = tile.dtype.type(0)
    p, q, r, s = down[i], down[i + 1], down[i + 2], down[i + 3]
    first, second, third, fourth = tile[i], tile[i + 1], tile[i + 2], tile[i + 3]
    for j in range(len(out)):
        w, x, y, z, value = first[j], second[j], third[j], fourth[j], across[j]
        a, b, c, d = a + w * value, b + x * value, c + y * value, d + z * value
        out[j] += p * w + q * x + r * y + s * z
    return a, b, c, d


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1], intp, intp")
def both_ways_inplace(out: np.ndarray, tile: np.ndarray, V: np.ndarray, top: int, left: int) -> None:
    """Add the products of a few vectors, the rows of ``V``, with a tile and with its mirror image.

    The tile starts at row ``top`` and column ``left``, and its height is a multiple of four.
    """
    right = left + tile.shape[1]
    for i in range(0, len(tile), 4):
        for v in range(len(V)):
            sums = _four_rows(out[v, left:right], tile, i, V[v, top:], V[v, left:right])
            for offset in range(4):
                out[v, top + i + offset] += sums[offset]


@kernel("T[::1], const T[:, ::1], const T[::1], const T[::1], const T[::1]")
def least_gaps_inplace(out: np.ndarray, tile: np.ndarray, down: np.ndarray, across: np.ndarray, units: np.ndarray) -> None:
    """Set ``out[j]`` to the least ``(1 - down[i] * tile[i, j] * across[j]) * units[i]``."""
    out[:] = np.inf
    for i in range(len(tile)):
        row, unit, slope = tile[i], units[i], down[i] * units[i]
        for j in range(len(out)):
            gap = unit - slope * row[j] * across[j]
            out[j] = gap if gap < out[j] else out[j]
