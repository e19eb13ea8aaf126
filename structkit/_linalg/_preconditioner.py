"""An approximate inverse of a kernel matrix plus a shift, which needs no low rank.

The matrix is ``F F' + S``, where ``F`` holds Nystrom features and so the smooth part. ``S`` ties each row mostly to
near ones, so ``S^-1`` is near ``G' G`` for a sparse ``G``, in which each group of rows is conditioned on a few hundred
earlier neighbours (Vecchia, 1988; Zhao, Xu, Huang, Chow and Xi, 2024). Groups make all the work products of dense
blocks. With ``H = G F``, Woodbury's identity gives the inverse as ``G' (I - H (I + H' H)^-1 H') G``.
"""

import numpy as np

from .._backend import _array
from .._backend._tiles import add_both_ways_inplace, aligned
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import Shares, run, spans
from ._cholesky import Cholesky, NotPositiveDefiniteError
from ._gram import Gram, Strips
from ._symmetric import Symmetric, multiply

_GROUPS_PER_TASK = 4
# In units of rounding: what is added to the landmarks' diagonal, and to that of H' H, to keep the inverse positive.
_LANDMARK_SLACK, _WOODBURY_SLACK = 1e3, 4


class Preconditioner:
    """``(gram + shift * I)^-1``, roughly, from the `Strips` of ``gram``. It acts on rows of vectors."""

    def __init__(self, gram: Gram, strips: Shares, landmarks: np.ndarray, shift: float, dtype: str) -> None:
        eps, among = float(np.finfo(dtype).eps), gram.block(landmarks, landmarks)
        diagonal = _array.namespace(among).linalg.diagonal
        root = _factored(among, _LANDMARK_SLACK * eps * diagonal(among) + 1e-6 * shift, diagonal(among))
        root = _array.copied(root, dtype)
        self.factors = strips.map(lambda own: _Factor(own, landmarks, root, shift))
        (inner,) = self.factors.sum(lambda factor: (factor.cross_products(),))
        _array.add_diagonal_inplace(inner, _WOODBURY_SLACK * eps * diagonal(inner))
        self.whitener = Cholesky(Symmetric.stored(inner), 1.0).inverse_factor()

    def __call__(self, R: Array) -> Array:
        none = _array.zeros((len(R), len(self.whitener)), R)
        (along,) = self.factors.sum(lambda factor: (factor.apply(R, none, on_features=True),))
        smooth = multiply(self.whitener.T, multiply(self.whitener, along.T)).T
        return self.factors.sum(lambda factor: (factor.apply(R, smooth, on_features=False),))[0]


class _Factor:
    """For each of one process's groups: its rows of ``G`` beside those of ``H``, and the columns that they are in."""

    def __init__(self, strips: Strips, landmarks: np.ndarray, root: Array, shift: float) -> None:
        gram, self.dtype, self.like, m = strips.gram, strips.dtype, root, len(landmarks)
        features = _array.empty((gram.n, m), root, self.dtype)
        members = [np.r_[near, rows] for rows, near in strips.groups]

        def find_features(rows: np.ndarray) -> None:
            block = gram.block(rows, landmarks, self.dtype)
            _array.triangular_solve_inplace(block, root, from_right=True, transpose=True)
            features[rows] = block

        def factor(group: int) -> tuple[Array, Array]:
            rows, size = members[group], len(members[group]) - len(strips.groups[group][1])
            own, rest = features[rows], _array.empty((len(rows), len(rows)), root, self.dtype)
            for span in spans(len(rows), tiling(root).block // 2):
                lower = gram.block(rows[span], rows[: span.stop], self.dtype)
                _array.add_product_inplace(lower, own[span], own[: span.stop].T, -1.0)
                rest[span, : span.stop], rest[span, span.stop :] = lower, 0
            columns = aligned((len(rows), size), root, self.dtype, 0)
            _array.add_diagonal_inplace(columns[-size:], 1.0)
            heights = gram.root[rows] ** 2 * gram.diagonal[rows]
            _array.triangular_solve_inplace(columns, _factored(rest, shift, heights), transpose=True)
            joined = aligned((size, len(rows) + m), root, self.dtype, None)
            joined[:, : len(rows)] = columns.T
            _array.add_product_inplace(joined[:, len(rows) :], joined[:, : len(rows)], own, add=False)
            return _array.to_device_of(np.r_[rows, gram.n : gram.n + m], root), joined

        needed = np.unique(np.concatenate(members))
        run(find_features, [needed[span] for span in spans(len(needed), tiling(root).rows)])
        self.groups = run(factor, range(len(members)), label="Preconditioner")

    def __sizeof__(self) -> int:
        return sum(part.nbytes for group in self.groups for part in group)

    def cross_products(self) -> Array:
        """These groups' part of ``H' H``, on and below the diagonal."""
        m = len(self.like)
        total = _array.zeros((m, m), self.like)

        def fill(rows: slice) -> None:
            part = _array.empty((rows.stop - rows.start, rows.stop), total, self.dtype)
            for _, factor in self.groups:
                _array.add_product_inplace(part, factor[:, -m:][:, rows].T, factor[:, -m:][:, : rows.stop], add=False)
                total[rows, : rows.stop] += part

        run(fill, spans(m, tiling(total).block // 2)[::-1])
        return total

    def apply(self, R: Array, smooth: Array, on_features: bool) -> Array:
        """With ``y = G R - H smooth``, these groups' part of ``H' y`` if ``on_features``, else of ``G' y``."""
        xp, n, m = _array.namespace(R), R.shape[1], smooth.shape[1]
        # With a sample in each row, gathering and scattering copy whole runs.
        both = _array.copied(xp.concat([R, -smooth], axis=1).T, self.dtype)
        total = _array.zeros((m if on_features else n, len(R)), R)

        def whiten(rows: Array, factor: Array) -> tuple[Array, Array]:
            given, out = (aligned((len(R), len(rows)), R, self.dtype, start) for start in (both[rows].T, 0))
            white = aligned((len(R), len(factor)), R, self.dtype, 0)
            add_both_ways_inplace(white, out, factor, given, white)
            return (slice(m), out[:, -m:].T) if on_features else (rows[:-m], out[:, :-m].T)

        def add(results: list[tuple[Array, Array]]) -> None:
            for rows, values in results:
                total[rows] += values

        tasks = spans(len(self.groups), _GROUPS_PER_TASK)
        run(lambda span: [whiten(*group) for group in self.groups[span]], tasks, consume=add)
        return _array.copied(total.T)


def _factored(lower: Array, shift: Array, sizes: Array) -> Array:
    """The Cholesky factor of a block plus the shift, and plus as much of ``sizes`` as its rounding errors demand."""
    xp = _array.namespace(lower)
    for slack in (0.0, 1e2, 1e4):
        factor = xp.asarray(lower, copy=True)
        _array.add_diagonal_inplace(factor, xp.astype(shift + slack * xp.finfo(lower.dtype).eps * sizes, lower.dtype))
        if _array.cholesky_inplace(factor):
            return factor
    raise NotPositiveDefiniteError
