"""The seam's steps on the tiles of a symmetric matrix: a fused pass on the host, and an array expression elsewhere."""

import numpy as np

from .. import _jit
from .._base import Array
from . import _array


def aligned(shape: tuple[int, int], like: Array, dtype: str, values: Array = None) -> Array:
    """An array, filled with any ``values``, whose rows start on cache lines. Others take twice as many reads."""
    if _array.on_device(like):
        out = _array.empty(shape, like, dtype)
    else:
        stride = -(-shape[1] // 16) * 16
        storage = np.empty(shape[0] * stride + 16, dtype)
        skip = -storage.ctypes.data % 64 // storage.itemsize
        out = storage[skip : skip + shape[0] * stride].reshape(shape[0], stride)[:, : shape[1]]
    if values is not None:
        out[...] = values
    return out


def add_both_ways_inplace(short_out: Array, long_out: Array, tile: Array, long_in: Array, short_in: Array) -> None:
    """Add ``long_in @ tile.T`` to ``short_out``, and then ``short_in @ tile`` to ``long_out``. Rows are contiguous."""
    fused = None
    if not (_array.on_device(tile) or tile.shape[0] % 8 or tile.shape[1] % 16):
        fused = _jit.fallback.register_kernel("both_ways_inplace", tile.dtype)
    if fused is None:
        _array.add_product_inplace(short_out, long_in, tile.T)
        _array.add_product_inplace(long_out, short_in, tile)
    else:
        fused(short_out, long_out, tile, long_in, short_in)


def product(A: Array, B: Array) -> Array:
    """``A @ B``, in the precision that both have."""
    if _array.on_device(A):
        return A @ B
    out = _array.empty((A.shape[0], B.shape[1]), A, A.dtype.name)
    _array.add_product_inplace(out, A, B, add=False)
    return out


def least_gaps(tile: Array, down: Array, across: Array, units: Array) -> Array:
    """For each column ``j``, the least ``(1 - down[i] * tile[i, j] * across[j]) * units[i]``."""
    if _array.on_device(tile) or _jit.fallback.IS_INTERPRETED:
        return _array.namespace(tile).min((1 - down[:, None] * tile * across) * units[:, None], axis=0)
    out = _array.empty((tile.shape[1],), tile, tile.dtype.name)
    _jit.search.least_gaps_inplace(out, tile, down, across, units)
    return out
