"""Orthogonal reduction of a band matrix to a tridiagonal one, in O(n**2 * width) flops and short steps."""

import numpy as np

from .. import _jit
from .._backend import _array
from ..parallel import even_block, progress, run, spans

# Entries that one batch of sweeps goes through.
_STEP_ENTRIES = 2**26
# Columns that are reflected together stay in the second-level cache.
_CACHED_ENTRIES = 2**16
# From this many columns, it pays to join reflections into matrix products.
_MANY_COLUMNS, _SWEEPS_PER_BLOCK = 200, 32


class Tridiagonal:
    """``band matrix = Q T Q'``, where ``T`` is ``scale`` times the matrix with ``diagonal`` and ``beside`` it."""

    def __init__(self, band: np.ndarray) -> None:
        self.n, self.width = n, width = band.shape[0], band.shape[1] - 1
        self.scale = float(abs(band).max()) or 1.0
        rows = np.zeros((n, 3 * width))
        rows[:, width : 2 * width + 1] = band / self.scale
        for offset in range(1, min(width, n)):
            rows[:-offset, 2 * width + offset] = rows[offset:, 2 * width - offset]
        self.reflections = np.empty(n * (n - 1) // 2)
        batches = spans(n - 1, _STEP_ENTRIES // (n * width) + 1)
        for sweeps in progress(batches, len(batches), "Decomposing"):
            _jit.tridiagonal.chase_inplace(rows, self.reflections, sweeps.start, sweeps.stop)
        self.diagonal, self.beside = rows[:, 2 * width].copy(), rows[1:, 2 * width - 1].copy()

    def rotate(self, B: np.ndarray) -> np.ndarray:
        """``Q' B``."""
        return self._reflect(B, 1)

    def unrotate(self, C: np.ndarray) -> np.ndarray:
        """``Q C``."""
        return self._reflect(C, -1)

    def _reflect(self, B: np.ndarray, step: int) -> np.ndarray:
        if B.shape[1] >= _MANY_COLUMNS:
            C = np.zeros((self.n + self.width + _SWEEPS_PER_BLOCK, B.shape[1]))
            C[: self.n] = B
            for group in spans(self.n - 1, _SWEEPS_PER_BLOCK)[::step]:
                self._reflect_by_blocks_inplace(C, group, step)
            return C[: self.n]
        columns, sweeps = np.array(B.T, order="C"), range(self.n - 1)[::step]

        def reflect(group: slice) -> None:
            order = sweeps.start, sweeps.stop, sweeps.step
            _jit.tridiagonal.reflect_inplace(columns[group], self.reflections, self.width, *order)

        run(reflect, spans(len(columns), even_block(len(columns), _CACHED_ENTRIES // self.n + 1)))
        return columns.T

    def _reflect_by_blocks_inplace(self, C: np.ndarray, sweeps: slice, step: int) -> None:
        """Apply a few sweeps. Their k-th reflections, each a row below the last, make one block ``I - V T V'``."""
        n, width, size = self.n, self.width, sweeps.stop - sweeps.start
        tops = range(sweeps.start + 1, n, width)
        Vt = np.zeros((len(tops), size, width + size))
        for row, sweep in enumerate(range(sweeps.start, sweeps.stop)):
            first, whole = sweep * (2 * n - sweep - 1) // 2, np.zeros((len(tops), width))
            whole.reshape(-1)[: n - sweep - 1] = self.reflections[first : first + n - sweep - 1]
            Vt[:, row, row : row + width] = whole
        T = np.linalg.inv(np.triu(Vt @ Vt.mT, 1) + np.eye(size))
        weighted = (T.mT if step == 1 else T) @ Vt

        def apply(columns: slice) -> None:
            for k in range(len(tops))[::-step]:
                part = C[tops[k] : tops[k] + width + size, columns]
                _array.add_product_inplace(part, Vt[k].T, _array.product(weighted[k], part), -1.0)

        run(apply, spans(C.shape[1], even_block(C.shape[1], 480)))
