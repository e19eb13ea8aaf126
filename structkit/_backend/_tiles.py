"""The seam's steps on the tiles of a symmetric matrix: a fused pass on the host, and an array expression elsewhere."""

from .. import _jit
from .._base import Array
from . import _array

# Up to this many vectors, reading a tile takes longer than multiplying it.
_FEW_VECTORS = 8


def _is_compiled(like: Array) -> bool:
    return not (_array.on_device(like) or _jit.fallback.IS_INTERPRETED)


def add_both_ways_inplace(out: Array, tile: Array, V: Array, rows: slice, columns: slice) -> None:
    """Add the products of the rows of ``V`` with a tile below the diagonal, and with its mirror image."""
    if len(V) <= _FEW_VECTORS and len(tile) % 4 == 0 and _is_compiled(tile):
        _jit.passes.both_ways_inplace(out, tile, V, rows.start, columns.start)
    else:
        _array.add_product_inplace(out[:, columns], V[:, rows], tile)
        out[:, rows] += product(tile, V[:, columns].T).T


def product(A: Array, B: Array) -> Array:
    """``A @ B``, in the precision that both have."""
    if _array.on_device(A):
        return A @ B
    out = _array.empty((A.shape[0], B.shape[1]), A, A.dtype.name)
    _array.add_product_inplace(out, A, B, add=False)
    return out


def least_gaps(tile: Array, down: Array, across: Array, units: Array) -> Array:
    """For each column ``j``, the least ``(1 - down[i] * tile[i, j] * across[j]) * units[i]``."""
    if not _is_compiled(tile):
        return _array.namespace(tile).min((1 - down[:, None] * tile * across) * units[:, None], axis=0)
    out = _array.empty((tile.shape[1],), tile, tile.dtype.name)
    _jit.passes.least_gaps_inplace(out, tile, down, across, units)
    return out
