"""Orthogonal reduction to a band matrix: one decomposition that then solves cheaply for any penalty.

It takes 4/3 n^3 flops, all in matrix products. An eigendecomposition takes several times as long.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import linalg

from .. import _jit
from .._backend import _array
from ..parallel import progress, run, spans
from ._cholesky import NotPositiveDefiniteError
from ._reflections import Reflections
from ._symmetric import Symmetric


class BandForm(Reflections):
    """``matrix = Q B Q'`` with ``B`` banded."""

    def __init__(self, matrix: Symmetric) -> None:
        super().__init__()
        n, band = matrix.n, matrix.sizes.band
        # Once the matrix outgrows the caches, fewer passes over it are worth slower solves.
        self.width = band if n < 60 * band else 3 * band // 2
        self._block = matrix.sizes.block
        # A row stride that is a power of two would map a whole column to one cache set.
        A = matrix.fill_lower(np.empty((n, n // 16 * 16 + 24))[:, :n])
        tops = range(self.width, n - 1, self.width)
        for top in progress(tops, len(tops), "Decomposing"):
            self._eliminate(A, top)
        #: ``band[i, width - k]`` is ``B[i, i - k]``.
        self.band = np.zeros((n, self.width + 1))
        for offset in range(min(self.width + 1, n)):
            self.band[offset:, self.width - offset] = A.diagonal(-offset)

    def _eliminate(self, A: np.ndarray, top: int) -> None:
        """Zero one panel below the band, and apply the same reflection to both sides of the rest."""
        V, T = self.clear(A, top, slice(top - self.width, top))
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

    def solve(self, C: np.ndarray, shift: float) -> np.ndarray:
        """``(B + shift * I)^-1 C``."""
        solve_lower = _jit.fallback.register_kernel("solve_lower_inplace", self.band.dtype)
        if solve_lower is None:
            return self._solve_by_lapack(C, 1.0, shift)
        n, width, factor = len(C), self.width, np.zeros(self.band.shape)
        _require(_jit.banded.factor_inplace(factor, self.band, shift))
        # The triangular solve takes a square, so this view shears the band, and the zeros before it, into one.
        padded = np.hstack([np.zeros((n, _jit.product.ROWS)), factor[:, :-1], 1 / factor[:, -1:]])
        L = as_strided(padded[0, -1:], (n, n), (padded.strides[0] - 8, 8), writeable=False)
        out = np.empty(C.shape)

        def substitute(group: slice) -> None:
            part = _array.copied(C[:, group])
            solve_lower(part, L, width)
            solve_lower(part[::-1], L.T[::-1, ::-1], width)
            out[:, group] = part

        run(substitute, spans(C.shape[1], 24 if n > 500 else 96))
        return out

    def shrink(self, C: np.ndarray, scales: np.ndarray, shift: float) -> np.ndarray:
        """``(scales[j] * B + shift * I)^-1 C[:, j]`` for each column ``j``."""
        if _jit.fallback.IS_INTERPRETED:
            return np.hstack([self._solve_by_lapack(C[:, [j]], scale, shift) for j, scale in enumerate(scales)])

        def solve_columns(group: slice) -> np.ndarray:
            columns = np.array(C[:, group].T, order="C")
            _require(_jit.banded.shrink_inplace(columns, self.band, scales[group], shift))
            return columns

        return np.vstack(run(solve_columns, spans(C.shape[1], 8))).T

    def _solve_by_lapack(self, C: np.ndarray, scale: float, shift: float) -> np.ndarray:
        band = scale * self.band
        band[:, -1] += shift
        factor, failure = linalg.lapack.dpbtrf(band.T)
        _require(not failure and np.isfinite(factor).all())
        return np.ascontiguousarray(linalg.cho_solve_banded((factor, False), _array.copied(C), check_finite=False))


def _require(positive_definite: bool) -> None:
    if not positive_definite:
        raise NotPositiveDefiniteError
