"""The eigenbasis of a tridiagonal matrix, as a tree of factors that are never multiplied out.

Finding the factors and applying them to a column both take O(n**2) flops, in steps short enough for Ctrl-C.
"""

import numpy as np
from scipy import linalg

from .. import _jit
from .._backend import _blas
from .._base import Array
from ..parallel import run, spans
from ._symmetric import multiply

# Up to this size, LAPACK finds the eigenvectors of a part directly.
_LEAF = 128
_ROOTS_PER_TASK = 64


class Eigenvectors:
    """An orthogonal matrix ``U`` that is held whole, on any device."""

    def __init__(self, values: Array, vectors: Array) -> None:
        self.values, self.vectors = values, vectors

    def rotate(self, B: np.ndarray) -> np.ndarray:
        """``U' B``."""
        return multiply(self.vectors.T, B)

    def unrotate(self, C: np.ndarray) -> np.ndarray:
        """``U C``."""
        return multiply(self.vectors, C)

    @property
    def ends(self) -> np.ndarray:
        """The first and the last row of ``U``, as two columns."""
        return self.vectors[[0, -1]].T


class Divided:
    """Cuppen's divide and conquer: a tridiagonal matrix is two halves plus a matrix of rank one.

    It offers what `Eigenvectors` does, except ``vectors``.
    """

    values: np.ndarray
    ends: np.ndarray

    def __init__(self, diagonal: np.ndarray, beside: np.ndarray) -> None:
        self.half = half = len(diagonal) // 2
        link, diagonal = beside[half - 1], diagonal.copy()
        diagonal[half - 1 : half + 1] -= abs(link)
        self.upper = eigenbasis(diagonal[:half], beside[: half - 1])
        self.lower = eigenbasis(diagonal[half:], beside[half:])
        poles, ends = np.concatenate([self.upper.values, self.lower.values]), np.zeros((len(diagonal), 2))
        ends[:half, 0], ends[half:, 1] = self.upper.ends[:, 0], self.lower.ends[:, 1]
        z = np.concatenate([self.upper.ends[:, 1], np.copysign(1, link) * self.lower.ends[:, 0]]) / np.sqrt(2)

        self.pole_order = np.argsort(poles, kind="stable")
        poles, z = poles[self.pole_order], z[self.pole_order]
        pairs, turns = np.empty((len(z), 2), np.intp), np.empty((len(z), 2))
        count = _jit.tridiagonal.deflate_inplace(poles, z, 2 * abs(link), pairs, turns)
        self.pairs, self.turns, self.coupled = pairs[:count], turns[:count], np.flatnonzero(z)
        self.update = _rank_one_update(poles[self.coupled], z[self.coupled], 2 * abs(link))
        poles[self.coupled] = self.update.values
        self.value_order = np.argsort(poles, kind="stable")
        self.values, self.ends = poles[self.value_order], self._merged(ends)

    def rotate(self, B: np.ndarray) -> np.ndarray:
        """``U' B``."""
        return self._merged(np.vstack([self.upper.rotate(B[: self.half]), self.lower.rotate(B[self.half :])]))

    def unrotate(self, C: np.ndarray) -> np.ndarray:
        """``U C``."""
        C = np.ascontiguousarray(C[np.argsort(self.value_order)])
        C[self.coupled] = self.update.unrotate(C[self.coupled])
        _jit.tridiagonal.turn_inplace(C, self.pairs[::-1], self.turns[::-1], -1.0)
        C = C[np.argsort(self.pole_order)]
        C[: self.half], C[self.half :] = self.upper.unrotate(C[: self.half]), self.lower.unrotate(C[self.half :])
        return C

    def _merged(self, C: np.ndarray) -> np.ndarray:
        """From the halves' eigenbases to that of the whole."""
        C = np.ascontiguousarray(C[self.pole_order])
        _jit.tridiagonal.turn_inplace(C, self.pairs, self.turns, 1.0)
        C[self.coupled] = self.update.rotate(C[self.coupled])
        return C[self.value_order]


def eigenbasis(diagonal: np.ndarray, beside: np.ndarray) -> Eigenvectors | Divided:
    """The ascending eigenvalues and the eigenvectors of a tridiagonal matrix of norm about 1."""
    if len(diagonal) > _LEAF:
        return Divided(diagonal, beside)
    return Eigenvectors(*linalg.eigh(np.diag(diagonal) + np.diag(beside, -1), driver="evd", check_finite=False))


def _rank_one_update(poles: np.ndarray, z: np.ndarray, rho: float) -> Eigenvectors:
    """The eigenbasis of ``diag(poles) + rho z z'``."""
    k = len(poles)
    if k < 3:
        return Eigenvectors(*np.linalg.eigh(np.diag(poles) + rho * np.outer(z, z)))
    roots, rows, tasks = np.empty(k), np.empty((k, k)), spans(k, _ROOTS_PER_TASK)

    def find(span: slice) -> np.ndarray:
        if not _blas.secular_roots_inplace(rows[span], roots[span], poles, z, rho, span.start):
            raise np.linalg.LinAlgError("An eigenvalue did not converge.")
        gaps = poles - poles[span, None]
        np.fill_diagonal(gaps[:, span], 1.0)
        return np.divide(rows[span], gaps, out=gaps).prod(axis=0)

    # Gu and Eisenstat: with the z for which the rounded roots are exact, the vectors come out orthogonal.
    exact = np.copysign(np.sqrt(-np.prod(run(find, tasks), axis=0)), z)

    def normalise(span: slice) -> None:
        part = np.divide(exact, rows[span], out=rows[span])
        part /= np.sqrt(np.einsum("ij,ij->i", part, part))[:, None]

    run(normalise, tasks)
    return Eigenvectors(roots, rows.T)
