"""A symmetric matrix that is computed on demand, and products on the pool."""

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import even_block, run, spans

# A symmetric product is split into this many partial sums, however many threads there are.
_PARTIAL_SUMS = 16
# The multiply-adds and the rows from which a product is worth sharing between threads.
_SHARED_WORK, _SHARED_ROWS = 2**22, 96


class Symmetric:
    """An (n, n) symmetric matrix, given by a function that returns any block of it as a new array.

    ``like`` is any array on the same device. ``cost`` is the time of one entry, in multiply-adds.
    """

    def __init__(self, n: int, block: Callable[[slice, slice], Array], like: Any, cost: float = np.inf) -> None:
        self.n = n
        self.block = block
        self.like = like
        self.cost = cost
        self.sizes = tiling(like)

    @classmethod
    def stored(cls, matrix: Array) -> Self:
        """Wrap an array."""
        return cls(matrix.shape[0], lambda rows, columns: _array.copied(matrix[rows, columns]), matrix)

    def fill(self, out: Array, rows: slice, columns: slice) -> None:
        """Write one block into ``out``, tile by tile."""
        for down in spans(rows.stop, self.sizes.rows, rows.start):
            for across in spans(columns.stop, self.sizes.columns, columns.start):
                top, left = down.start - rows.start, across.start - columns.start
                tile = self.block(down, across)
                with np.errstate(over="ignore"):  # a float32 target; the factorisation then fails and says so
                    out[top : top + tile.shape[0], left : left + tile.shape[1]] = tile

    def fill_lower(self, out: Array) -> Array:
        """Write the blocks on and below the diagonal into an (n, n) array, and return it."""
        strips = spans(self.n, self.sizes.block)[::-1]
        run(lambda rows: self.fill(out[rows], rows, slice(0, rows.stop)), strips)
        return out

    def times(self, B: Array) -> Array:
        """The product with ``B``. Each tile is computed once and used for its mirror image too."""
        strips = spans(self.n, self.sizes.rows)[::-1]

        def partial_sum(share: list[slice]) -> Array:
            part = _array.zeros((share[0].stop, B.shape[1]), B)
            for rows in share:
                for columns in spans(rows.start, self.sizes.columns):
                    tile = self.block(rows, columns)
                    _array.add_product_inplace(part[rows], tile, B[columns])
                    _array.add_product_inplace(part[columns], tile.T, B[rows])
                _array.add_product_inplace(part[rows], self.block(rows, rows), B[rows])
            return part

        total = _array.zeros(B.shape, B)

        def add(part: Array) -> None:
            total[: part.shape[0]] += part

        size = -(-len(strips) // _PARTIAL_SUMS) if self.n * B.shape[1] > 2**18 else 1
        run(partial_sum, [strips[first : first + size] for first in range(0, len(strips), size)], consume=add)
        return total


def multiply(A: Array, B: Array, constant: Array = None) -> Array:
    """``A @ B``, plus any constant row, by strips on the pool. NumPy's ``A @ A.T`` can crash on wide results."""
    if not (type(A) is type(B) is np.ndarray) and (sparse.issparse(A) or sparse.issparse(B) or _array.on_device(A)):
        out = _array.as_float64(A) @ B if _array.on_device(A) else _array.product(A, B)
        return out if constant is None else operator.iadd(out, constant)
    out = np.empty((A.shape[0], B.shape[1]))

    def strip(rows: slice) -> None:
        if constant is not None:
            out[rows] = constant
        _array.add_product_inplace(out[rows], A[rows].astype(np.float64, copy=False), B, add=constant is not None)

    work = A.shape[1] * (B.shape[1] + 16) + 16 * B.shape[1]
    if len(A) * work < _SHARED_WORK or len(A) < _SHARED_ROWS:
        strip(slice(None))
    else:
        run(strip, spans(len(A), even_block(len(A), max(tiling(A).rows, _SHARED_WORK // work))))
    return out


def cross_products(F: Array) -> Array:
    """``F.T @ F`` on and below the diagonal blocks, and 0 above them. `mirrored` completes it."""
    m = F.shape[1]
    out = _array.zeros((m, m), F)
    for span in spans(m, tiling(F).block):
        _array.add_product_inplace(out[span.stop :, span], F[:, span.stop :].T, F[:, span], add=False)
        # Narrower strips within the diagonal block skip most of its upper half.
        for strip in spans(span.stop, tiling(F).strip, span.start):
            below = slice(strip.start, span.stop)
            _array.add_product_inplace(out[below, strip], F[:, below].T, F[:, strip], add=False)
    return out


def mirrored(lower: Array) -> Array:
    """Copy the blocks below the diagonal to their mirror image, in place."""
    for span in spans(lower.shape[0], tiling(lower).block):
        lower[: span.start, span] = lower[span, : span.start].T
        for strip in spans(span.stop, tiling(lower).strip, span.start):
            lower[span.start : strip.start, strip] = lower[strip, span.start : strip.start].T
    return lower
