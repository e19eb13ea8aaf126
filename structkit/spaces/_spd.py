"""Symmetric positive definite matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from .. import _jit
from .._base import Array
from ..parallel import Rows
from ._continuous import ContinuousSpace, check_arrays, normalised, refuse_rows
from ._descent import descend
from ._loss import Decoded, Loss
from ._means import MeanLoss

__all__ = ["SPD"]

# An eigenvalue below this share of the largest, times the dimension, may be a rounded zero.
_SINGULAR = 4 * np.finfo(np.float64).eps
_SINGULAR_IN_FLOAT32 = 2 * float(np.finfo(np.float32).eps)
_ASYMMETRY_TOLERANCE = 1e-4
# Logarithms of eigenvalues beyond this would overflow when multiplied.
_LARGEST_LOG = 300.0
_LARGEST_FOR_JACOBI = 40
# A least eigenvalue above this share of the trace needs no closer look.
_CLEARLY_DEFINITE = 1e-10
_BLOCK_ENTRIES = 2**15


class LogEuclidean(MeanLoss):
    """``||log(Y) - log(Z)||**2`` in the Frobenius norm."""

    decode_block = 256

    def coordinates(self, Y: Array) -> np.ndarray:
        rows, columns, scales = _triangle(Y.shape[1])
        return _apply(np.log, Y)[:, rows, columns] * scales

    def decode(self, G: np.ndarray) -> Decoded:
        rows, columns, scales = _triangle(self.shape_[0])
        logs = np.empty((len(G), *self.shape_))
        logs[:, rows, columns] = logs[:, columns, rows] = self.means(G) / scales
        return Decoded(*_representable(*np.linalg.eigh(logs)))


class AffineInvariant(Loss):
    """``||log(Z^(-1/2) Y Z^(-1/2))||**2`` in the Frobenius norm.

    A descent's point is a whitener ``W``, with ``W Z W' = I``. Steps are symmetric matrices in the whitened frame,
    which the update of ``W`` carries along by parallel transport.
    """

    can_draft = True

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        u, d, _ = self.anchors_.shape
        return int(np.clip(100_000 / (u * d**2.5), 1, 64))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return _by_blocks(_squared_distances, Y_true, Y_pred)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self.factors_, self.logs_ = _factors(self.anchors_), _apply(np.log, self.anchors_)
        return self

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G = normalised(G)
        logs, vectors = np.linalg.eigh(np.tensordot(G, self.logs_, 1))
        start = (vectors * np.exp(-0.5 * _bounded(logs))[:, None]).mT
        found = descend(partial(self._objective, G), _move, np.ascontiguousarray(start), 0.5, draft=draft)
        _, singular, vectors = np.linalg.svd(found.points)
        outputs, whole = _representable(-2 * np.log(singular.clip(1e-300)), vectors.mT)
        return Decoded(outputs, whole & found.converged & (G.min(axis=1) >= 0), found.converged)

    def _objective(self, G: np.ndarray, rows: np.ndarray, W: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sums, logs = np.zeros((2, len(W))), np.zeros(W.shape)
        add_logs = _jit.geodesics.whitened_logs if W.shape[1] <= _LARGEST_FOR_JACOBI else _whitened_logs
        add_logs(np.ascontiguousarray(W), self.factors_, G, rows, sums, logs)
        return sums[0], -2 * logs, sums[1] + 1e-6


class SPD(ContinuousSpace):
    """Symmetric positive definite matrices, shape (n, d, d), under a squared geodesic distance.

    Parameters
    ----------
    loss : {"affine", "log_euclidean"}, default="affine"
        ``"affine"`` is ``||log(Z^(-1/2) Y Z^(-1/2))||**2``. It descends from the log-Euclidean mean at
        ``O(u * d**3)`` a step for ``u`` distinct training outputs, and is exact when no weight is negative.
        ``"log_euclidean"`` is ``||log(Y) - log(Z)||**2``. It is exact, costs ``O(d**3)`` a query and suits every
        regressor. Both need weights with a positive sum.

    Examples
    --------
    >>> SPD().aggregate([np.diag([1.0, 4.0]), np.diag([9.0, 1.0])], [[0.5, 0.5]]).round(6) + 0
    array([[[3., 0.],
            [0., 2.]]])
    """

    named_losses: ClassVar = {"affine": AffineInvariant, "log_euclidean": LogEuclidean}

    def __init__(self, loss: Any = "affine") -> None:
        self.loss = loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        matrices = check_arrays(Y, name)
        if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2]:
            raise ValueError(f"{name} must hold one square matrix per row, shape (n, d, d); got {matrices.shape}.")
        refuse_rows(
            np.abs(matrices - matrices.mT).max(axis=(1, 2)) > _ASYMMETRY_TOLERANCE * np.abs(matrices).max(axis=(1, 2)),
            name,
            lambda row: "is not symmetric. Use (Y + Y.mT) / 2.",
        )
        matrices = (matrices + matrices.mT) / 2
        if not _are_clearly_definite(matrices):
            values = np.linalg.eigvalsh(matrices)
            refuse_rows(
                values[:, 0] <= matrices.shape[1] * _SINGULAR * values[:, -1],
                name,
                lambda row: (
                    f"is singular or not positive definite: its eigenvalues run from {values[row, 0]:.3g} to "
                    f"{values[row, -1]:.3g}. Add a small multiple of the identity, or put the variables on one scale."
                ),
            )
        if getattr(next(iter(Y)), "dtype", None) == np.float32:
            # Rounding moves each entry by a share of its own size, so the variables' scales do not count.
            scales = np.sqrt(matrices.diagonal(axis1=1, axis2=2))
            least = np.linalg.eigvalsh(matrices / scales[:, None] / scales[:, :, None])[:, 0]
            refuse_rows(
                least <= _SINGULAR_IN_FLOAT32 * matrices.shape[1] ** 0.5,
                name,
                lambda row: "is singular as far as float32 can tell. Add a small multiple of the identity.",
            )
        return matrices


def _are_clearly_definite(matrices: np.ndarray) -> bool:
    """Whether all stay definite when lowered by far more than rounding. It costs a fraction of the eigenvalues."""
    lowered = matrices.copy()
    diagonals = np.einsum("nii->ni", lowered)
    diagonals -= (_CLEARLY_DEFINITE * np.abs(diagonals)).sum(axis=1, keepdims=True)
    try:
        return bool(np.isfinite(np.linalg.cholesky(lowered)[:, -1, -1]).all())
    except np.linalg.LinAlgError:
        return False


def _by_blocks(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    """A function of batches of matrices, on the pool if there is a few milliseconds' work."""
    block = max(1, _BLOCK_ENTRIES // matrices[0][0].size)
    return function(*matrices) if len(matrices[0]) <= block else Rows(*matrices).map(function, block)


def _squared_distances(Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
    ratios = np.linalg.solve(_factors(Z), _factors(Y))
    scales = np.abs(ratios).max(axis=(1, 2))
    ratios /= scales[:, None, None]
    values = np.linalg.eigvalsh(ratios @ ratios.mT)
    coarse = values[:, 0] < 1e-4 * values[:, -1]  # squaring has cost too many digits
    singular = np.sqrt(values.clip(0))
    singular[coarse] = np.linalg.svd(ratios[coarse], compute_uv=False)
    return 4 * (np.log(singular * scales[:, None]) ** 2).sum(axis=1)


def _triangle(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of a symmetric matrix that count, and the scales under which they keep its Frobenius norm."""
    rows, columns = np.triu_indices(d)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


def _apply(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    def apply(block: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(block)
        return (vectors * function(values)[:, None]) @ vectors.mT

    return _by_blocks(apply, matrices)


def _factors(matrices: np.ndarray) -> np.ndarray:
    """``F`` with ``F F'`` equal to each matrix. Cholesky's stay accurate when the variables' scales differ widely."""
    return np.ascontiguousarray(np.linalg.cholesky(matrices))


def _whitened_logs(
    whiteners: np.ndarray, factors: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """The compiled ``whitened_logs`` by LAPACK, which is faster on large matrices."""
    for j, (whitener, row) in enumerate(zip(whiteners, weights[rows], strict=True)):
        if not np.isfinite(whitener @ whitener.T).all():
            sums[:, j] = np.nan
            continue
        for i in np.flatnonzero(row):
            whitened = whitener @ factors[i]
            values, vectors = np.linalg.eigh(whitened @ whitened.T)
            if values[0] < 1e-4 * values[-1]:  # squaring has cost too many digits
                vectors, singular, _ = np.linalg.svd(whitened)
                values = singular**2
            logs = np.log(values)
            sums[:, j] += logs @ logs * np.array([row[i], abs(row[i])])
            out[j] += (vectors * (row[i] * logs)) @ vectors.T


def _move(W: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _apply(lambda values: np.exp(-0.5 * values), steps.reshape(W.shape)) @ W, steps


def _bounded(logs: np.ndarray) -> np.ndarray:
    logs = logs.clip(-_LARGEST_LOG, _LARGEST_LOG)
    return np.maximum(logs, logs.max(axis=1, keepdims=True) + np.log(4 * logs.shape[1] * _SINGULAR))


def _representable(logs: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matrices from the logarithms of their eigenvalues, and whether each is definite in float64 without help."""
    bounded = _bounded(logs)
    matrices = (vectors * np.exp(bounded)[:, None]) @ vectors.mT
    return (matrices + matrices.mT) / 2, (bounded == logs).all(axis=1)
