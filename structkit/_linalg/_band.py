"""Orthogonal reduction to a band matrix: one decomposition that then solves cheaply for any penalty.

It takes 4/3 n^3 flops, all in matrix products. An eigendecomposition takes several times as long.
"""

import numpy as np

from .. import _array, _blas, _jit
from ..parallel import progress, run, spans
from ._cholesky import NotPositiveDefiniteError
from ._symmetric import Symmetric


class BandForm:
    """``matrix = Q B Q'`` with ``B`` banded and ``Q`` a product of blocked Householder reflections."""

    def __init__(self, matrix: Symmetric) -> None:
        n, band = matrix.n, matrix.sizes.band
        # Once the matrix outgrows the caches, fewer passes over it are worth slower solves.
        self.width = band if n < 60 * band else 3 * band // 2
        self._block = matrix.sizes.block
        # A row stride that is a power of two would map a whole column to one cache set.
        A = matrix.fill_lower(np.empty((n, n // 16 * 16 + 24))[:, :n])
        #: The first row that each reflection touches, and its ``V'`` and ``T`` in ``I - V T V'``.
        self.reflections: list[tuple[int, np.ndarray, np.ndarray]] = []
        tops = range(self.width, n - 1, self.width)
        for top in progress(tops, len(tops), "Decomposing"):
            self._eliminate(A, top)
        #: ``band[i, width - k]`` is ``B[i, i - k]``.
        self.band = np.zeros((n, self.width + 1))
        for offset in range(min(self.width + 1, n)):
            self.band[offset:, self.width - offset] = A.diagonal(-offset)

    def _eliminate(self, A: np.ndarray, top: int) -> None:
        """Zero one panel below the band, and apply the same reflection to both sides of the rest."""
        panel = np.array(A[top:, top - self.width : top], order="F")
        rank = min(panel.shape)
        T = np.zeros((rank, rank), order="F")
        _blas.householder_inplace(panel, T, np.empty(self.width**2))
        A[top : top + rank, top - self.width : top] = np.triu(panel[:rank])
        V = panel[:, :rank]
        V[:rank] = np.tril(V[:rank], -1) + np.eye(rank)
        self.reflections.append((top, V.T, T))

        rest = A[top:, top:]
        # The strips keep their place as `rest` shrinks, so that each diagonal square stays whole.
        strips = [slice(max(s.start - top, 0), s.stop - top) for s in spans(len(A), self._block) if s.stop > top]
        V, VT = np.ascontiguousarray(V), _array.product(V, T)
        W = np.empty(V.shape)

        def symmetric_product(rows: slice) -> np.ndarray:
            _array.add_product_inplace(W[rows], rest[rows, : rows.stop], VT[: rows.stop], add=False)
            _array.add_product_inplace(W[rows], rest[rows.stop :, rows].T, VT[rows.stop :])
            return _array.product(VT[rows].T, W[rows])

        _array.add_product_inplace(W, V, np.sum(run(symmetric_product, strips), axis=0), -0.5)
        left, right = np.hstack([V, W]), np.vstack([W.T, V.T])

        def update(rows: slice) -> None:
            _array.add_product_inplace(rest[rows, : rows.stop], left[rows], right[:, : rows.stop], -1.0)

        run(update, strips[::-1])

    def rotate(self, B: np.ndarray) -> np.ndarray:
        """``Q' B``."""
        return self._reflect(B, transpose=True)

    def unrotate(self, C: np.ndarray) -> np.ndarray:
        """``Q C``."""
        return self._reflect(C, transpose=False)

    def _reflect(self, B: np.ndarray, transpose: bool) -> np.ndarray:
        out = np.empty(B.shape)

        def apply(group: slice) -> None:
            part = _array.copied(B[:, group])
            for top, Vt, T in self.reflections if transpose else self.reflections[::-1]:
                inner = _array.product(T.T if transpose else T, _array.product(Vt, part[top:]))
                _array.add_product_inplace(part[top:], Vt.T, inner, -1.0)
            out[:, group] = part

        run(apply, spans(B.shape[1], 72 if B.shape[1] < 600 else 144))
        return out

    def solve(self, C: np.ndarray, shift: float) -> np.ndarray:
        """``(B + shift * I)^-1 C``."""
        factor = np.empty(self.band.shape)
        _require(_jit.banded.factor_inplace(factor, self.band, shift))
        out = np.empty(C.shape)
        run(lambda group: _jit.banded.solve_inplace(out, factor, C, group.start, group.stop), spans(C.shape[1], 64))
        return out

    def shrink(self, C: np.ndarray, scales: np.ndarray, shift: float) -> np.ndarray:
        """``(scales[j] * B + shift * I)^-1 C[:, j]`` for each column ``j``."""

        def solve_columns(group: slice) -> np.ndarray:
            columns = np.array(C[:, group].T, order="C")
            _require(_jit.banded.shrink_inplace(columns, self.band, scales[group], shift))
            return columns

        return np.vstack(run(solve_columns, spans(C.shape[1], 8))).T


def _require(positive_definite: bool) -> None:
    if not positive_definite:
        raise NotPositiveDefiniteError
