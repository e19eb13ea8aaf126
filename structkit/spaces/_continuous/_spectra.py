"""Batches of symmetric matrices: many small ones side by side in compiled code, and the others by LAPACK."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ... import _jit
from ...parallel import Rows

# LAPACK is faster on larger matrices. In a descent it gets them one at a time, and so wins later.
_LARGEST_FOR_LANES, _LARGEST_IN_DESCENT = 28, 40
# Below this side, keeping the rotations costs what it saves.
_SMALLEST_RESUMED = 10
_BLOCK_ENTRIES, _LANES = 2**13, 64


def block_size(d: int) -> int:
    """How many matrices of side ``d`` are worth a task."""
    return (
        _LANES * max(1, _BLOCK_ENTRIES // (_LANES * d * d))
        if d <= _LARGEST_FOR_LANES
        else max(2, 4 * _BLOCK_ENTRIES // d**2)
    )


def by_blocks(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    """A function of batches of matrices, on the pool if there is more than one block."""
    n, d, _ = matrices[0].shape
    return function(*matrices) if n <= block_size(d) else Rows(*matrices).map(function, block_size(d))


def _suit_lanes(matrices: np.ndarray) -> bool:
    """The larger the matrices, the fuller the lanes must be."""
    n, d, _ = matrices.shape
    return d <= _LARGEST_FOR_LANES and 25 * n >= d * d


def decomposed(matrices: np.ndarray, are_definite: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues in any order, and eigenvectors as columns."""
    if not _suit_lanes(matrices):
        values, vectors = np.linalg.eigh(matrices)
        # Where the variables' units differ widely, LAPACK loses the small eigenvalues and Jacobi's method does not.
        if not are_definite or (values[:, 0] > 1e-8 * values[:, -1]).all():
            return values, vectors
    values, vectors = np.empty(matrices.shape[:2]), np.empty(matrices.shape)
    _jit.spectra.decompose(np.ascontiguousarray(matrices), are_definite, values, vectors)
    return values, vectors


def composed(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The symmetric matrices with these eigenvalues and eigenvectors."""
    return (vectors * values[:, None]) @ np.ascontiguousarray(vectors.mT)


def logarithms(matrices: np.ndarray) -> np.ndarray:
    """The matrix logarithms of definite matrices."""
    values, vectors = decomposed(matrices, are_definite=True)
    return composed(np.log(values), vectors)


def deviations(matrices: np.ndarray) -> np.ndarray:
    """The roots of the diagonals' magnitudes, shape (n, d), with 1 in place of 0."""
    roots = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    return np.where(roots > 0, roots, 1.0)


def are_singular(matrices: np.ndarray, margin: float) -> np.ndarray:
    """Which matrices have an eigenvalue below ``margin`` once each variable has variance 1."""
    if _suit_lanes(matrices) and _jit.spectra.stay_definite(matrices, 0.0, margin):
        return np.zeros(len(matrices), dtype=bool)
    units = deviations(matrices)
    lowered = matrices / (units[:, None] * units[:, :, None])
    np.einsum("nii->ni", lowered)[...] -= margin
    try:
        return ~np.isfinite(np.linalg.cholesky(lowered)[:, -1, -1])
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(lowered)[:, 0] <= 0


def squared_distances(Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """The affine-invariant loss of paired definite matrices."""
    if _suit_lanes(Y):
        out = np.empty(len(Y))
        _jit.spectra.squared_distances(np.ascontiguousarray(Y), np.ascontiguousarray(Z), out)
        return out
    units = deviations(Z)[:, :, None]
    ratios = np.linalg.solve(np.linalg.cholesky(Z) / units, np.linalg.cholesky(Y) / units)
    scales = np.abs(ratios).max(axis=(1, 2))
    ratios /= scales[:, None, None]
    values = np.linalg.eigvalsh(ratios @ ratios.mT)
    singular, coarse = np.sqrt(values.clip(0)), _are_coarse(values)
    singular[coarse] = np.linalg.svd(ratios[coarse], compute_uv=False)
    return 4 * (np.log(singular * scales[:, None]) ** 2).sum(axis=1)


class WhitenedLogs:
    """``sum_i w_i log(W F_i F_i' W')`` along the descents of some queries, each with a row of ``weights``.

    After a short step, the rotations that the last whitener needed are nearly right. With ``resumes`` they are kept.
    """

    def __init__(self, factors: np.ndarray, weights: np.ndarray, resumes: bool = False) -> None:
        self.factors, self.weights, d = factors, weights, factors.shape[1]
        resumes = resumes and _SMALLEST_RESUMED <= d <= _LARGEST_IN_DESCENT
        self.turned = np.empty((len(weights) if resumes else 0, *factors.shape))
        self.inverses = np.full((len(self.turned), d, d), np.nan)

    def __call__(self, rows: np.ndarray, whiteners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum for each of ``rows``, and those of ``w`` and ``|w|`` times the logarithms' squared norms, (2, q)."""
        out, sums, are_near = np.zeros(whiteners.shape), np.zeros((2, len(rows))), np.zeros(len(rows), bool)
        if (d := self.factors.shape[1]) > _LARGEST_IN_DESCENT:
            return _by_lapack(whiteners, self.factors, self.weights[rows], out, sums)
        applied = np.ascontiguousarray(whiteners)
        if len(self.turned):
            steps = whiteners @ self.inverses[rows]
            are_near = np.linalg.norm(steps - np.eye(d), axis=(1, 2)) < 0.5
            applied = np.where(are_near[:, None, None], steps, applied)
        _jit.spectra.whitened_logs(applied, self.factors, self.weights, rows, self.turned, are_near, sums, out)
        if len(self.turned):
            self.inverses[rows] = np.nan
            with suppress(np.linalg.LinAlgError):
                self.inverses[rows] = np.linalg.inv(whiteners)
        return out, sums


def _by_lapack(
    whiteners: np.ndarray, factors: np.ndarray, weights: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    for j, (whitener, row) in enumerate(zip(whiteners, weights, strict=True)):
        if not np.isfinite(whitener @ whitener.T).all():
            sums[:, j] = np.nan
            continue
        for i in np.flatnonzero(row):
            whitened = whitener @ factors[i]
            values, vectors = np.linalg.eigh(whitened @ whitened.T)
            if _are_coarse(values):
                vectors, singular, _ = np.linalg.svd(whitened)
                values = singular**2
            logs = np.log(values)
            sums[:, j] += logs @ logs * np.array([row[i], abs(row[i])])
            out[j] += (vectors * (row[i] * logs)) @ vectors.T
    return out, sums


def _are_coarse(values: np.ndarray) -> np.ndarray:
    """Whether these ascending eigenvalues of ``F F'`` have lost too many digits to the squaring."""
    return values[..., 0] < 1e-4 * values[..., -1]
