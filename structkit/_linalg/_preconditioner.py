"""An approximate inverse of a kernel matrix plus a shift, which needs no low rank.

Landmarks are eliminated exactly, which removes the smooth part. What is left, their Schur complement, ties each row
mostly to near ones, so its inverse has a nearly sparse Cholesky factor: each group of rows is conditioned on a few
hundred earlier neighbours. This is the factorised Nystrom preconditioner of Zhao, Xu, Huang, Chow and Xi (2024), on
groups in place of single rows, which makes all its work products of dense blocks.
"""

import numpy as np

from .._backend import _array
from .._backend._tiles import add_both_ways_inplace, aligned, product
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import Shares, run, spans
from ._cholesky import NotPositiveDefiniteError
from ._gram import Strips

_GROUPS_PER_TASK = 4


class Preconditioner:
    """``(matrix + shift * I)^-1``, roughly, for the matrix whose `Strips` these are. It acts on rows of vectors."""

    def __init__(self, strips: Shares, landmarks: Array, shift: float, dtype: str) -> None:
        root = _factored(landmarks, shift)
        # Products with the inverse are faster than solves, and any invertible matrix gives a valid preconditioner.
        self.whitener = whitener = _array.zeros(root.shape, root)
        _array.add_diagonal_inplace(whitener, 1.0)
        _array.triangular_solve_inplace(whitener, root)
        root = _array.copied(root, dtype)
        self.factors = strips.map(lambda own: _Factor(own, root, shift))

    def __call__(self, R: Array) -> Array:
        m = len(self.whitener)
        smooth = product(R[:, :m], self.whitener.T)
        out, explained = self.factors.sum(lambda factor: factor.apply(R, smooth))
        out[:, :m] = product(smooth - explained, self.whitener)
        return out


class _Factor:
    """For each of one process's groups: its rows of the sparse factor beside their features, and what they multiply."""

    def __init__(self, strips: Strips, root: Array, shift: float) -> None:
        gram, self.dtype, m = strips.gram, strips.dtype, strips.m
        features = _array.empty((gram.n, m), root, self.dtype)
        members = [np.r_[near, rows] for rows, near in strips.groups]

        def find_features(rows: np.ndarray) -> None:
            block = gram.block(rows, slice(0, m), self.dtype)
            _array.triangular_solve_inplace(block, root, from_right=True, transpose=True)
            features[rows] = block

        def factor(group: int) -> tuple[Array, Array]:
            rows, size = members[group], len(members[group]) - len(strips.groups[group][1])
            own, schur = features[rows], _array.empty((len(rows), len(rows)), root, self.dtype)
            for span in spans(len(rows), tiling(root).block // 2):
                lower = gram.block(rows[span], rows[: span.stop], self.dtype)
                _array.add_product_inplace(lower, own[span], own[: span.stop].T, -1.0)
                schur[span, : span.stop], schur[span, span.stop :] = lower, 0
            columns = _array.namespace(own).zeros_like(schur[:, :size])
            _array.add_diagonal_inplace(columns[-size:], 1.0)
            floor = gram.root[rows] ** 2 * gram.diagonal[rows]
            _array.triangular_solve_inplace(columns, _factored(schur, shift, floor), transpose=True)
            joined = aligned((size, len(rows) + m), root, self.dtype)
            joined[:, : len(rows)] = columns.T
            _array.add_product_inplace(joined[:, len(rows) :], joined[:, : len(rows)], own, add=False)
            return _array.to_device_of(np.r_[rows, gram.n : gram.n + m], root), joined

        needed = np.unique(np.concatenate([np.empty(0, np.intp), *members]))
        run(find_features, [needed[span] for span in spans(len(needed), tiling(root).rows)])
        self.groups = run(factor, range(len(members)), label="Preconditioner")

    def __sizeof__(self) -> int:
        return sum(part.nbytes for group in self.groups for part in group)

    def apply(self, R: Array, smooth: Array) -> tuple[Array, Array]:
        """These groups' part of the result off the landmarks, and of its features."""
        xp, n = _array.namespace(R), R.shape[1]
        # With a sample in each row, gathering and scattering copy whole runs.
        both = _array.copied(xp.concat([R, -smooth], axis=1).T, self.dtype)
        total = xp.zeros_like(both)

        def partial_sum(span: slice) -> list[tuple[Array, Array]]:
            results = []
            for rows, factor in self.groups[span]:
                given, out = (aligned((len(R), len(rows)), R, self.dtype, start) for start in (both[rows].T, 0))
                white = aligned((len(R), len(factor)), R, self.dtype, 0)
                add_both_ways_inplace(white, out, factor, given, white)
                results.append((rows, out.T))
            return results

        def add(results: list[tuple[Array, Array]]) -> None:
            for rows, values in results:
                total[rows] += values

        run(partial_sum, spans(len(self.groups), _GROUPS_PER_TASK), consume=add)
        return _array.copied(total[:n].T), _array.copied(total[n:].T)


def _factored(lower: Array, shift: float, sizes: Array = None) -> Array:
    """The Cholesky factor of a block plus the shift, and plus as much of ``sizes`` as its rounding errors demand."""
    xp = _array.namespace(lower)
    sizes = xp.linalg.diagonal(lower) if sizes is None else sizes
    for slack in (0.0, 1e2, 1e4):
        factor = xp.asarray(lower, copy=True)
        extra = xp.astype(shift + slack * xp.finfo(lower.dtype).eps * sizes, lower.dtype)
        _array.add_diagonal_inplace(factor, extra)
        if _array.cholesky_inplace(factor):
            return factor
    raise NotPositiveDefiniteError
