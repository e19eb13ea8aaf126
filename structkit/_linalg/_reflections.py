"""Orthogonal matrices as products of blocked Householder reflections."""

import numpy as np

from .._backend import _array, _blas
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import run, spans


class Reflections:
    """An orthogonal matrix ``Q``, which starts as the identity."""

    def __init__(self) -> None:
        #: The first row that each reflection touches, and its ``V'`` and ``T`` in ``I - V T V'``.
        self.blocks: list[tuple[int, np.ndarray, np.ndarray]] = []

    def clear(self, A: np.ndarray, top: int, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """Add the reflection that makes ``A[top:, columns]`` a triangle, write that triangle, and return V and T."""
        panel = np.array(A[top:, columns], order="F")
        rank = min(panel.shape)
        T = np.zeros((rank, rank), order="F")
        _blas.householder_inplace(panel, T, np.empty(panel.shape[1] ** 2))
        A[top : top + rank, columns] = np.triu(panel[:rank])
        V = panel[:, :rank]
        V[:rank] = np.tril(V[:rank], -1) + np.eye(rank)
        self.blocks.append((top, V.T, T))
        return V, T

    def rotate(self, B: np.ndarray) -> np.ndarray:
        """``Q' B``."""
        return _reflected(B, [(top, Vt, T.T) for top, Vt, T in self.blocks], np.empty(B.shape))

    def unrotate(self, C: np.ndarray) -> np.ndarray:
        """``Q C``."""
        return _reflected(C, self.blocks[::-1], np.empty(C.shape))


def _reflected(B: np.ndarray, blocks: list[tuple[int, np.ndarray, np.ndarray]], out: np.ndarray) -> np.ndarray:
    def apply(group: slice) -> None:
        part = _array.copied(B[:, group])
        for top, Vt, T in blocks:
            _array.add_product_inplace(part[top:], Vt.T, _array.product(T, _array.product(Vt, part[top:])), -1.0)
        out[:, group] = part

    run(apply, spans(B.shape[1], 72 if B.shape[1] < 600 else 144))
    return out


def thin_qr(A: Array) -> tuple[Array, Array]:
    """``A = Q R`` for a tall ``A``, where ``Q`` has as many columns as ``A``. Unlike LAPACK's, it hears Ctrl-C."""
    if _array.on_device(A):
        return _array.namespace(A).linalg.qr(A)
    A, Q = _array.copied(A), Reflections()
    for columns in spans(A.shape[1], tiling(A).band):
        V, T = Q.clear(A, columns.start, columns)
        rest = A[columns.start :, columns.stop :]
        _reflected(rest, [(0, V.T, T.T)], rest)
    return Q.unrotate(np.eye(*A.shape)), np.triu(A[: A.shape[1]])
