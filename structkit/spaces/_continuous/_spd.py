"""Symmetric positive definite matrices."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from ..._base import Array
from .._decode._answers import Decoded
from .._decode._partial_tables import FLOOR_ROUNDING, PrunedColumns
from . import _spectra
from ._base import ContinuousSpace, NumericLoss, check_arrays, evenly, refuse_rows
from ._descent import descend
from ._means import MeanLoss
from ._weights import normalised

__all__ = ["SPD"]

# An eigenvalue of a correlation matrix below this, times the dimension, may be a rounded zero.
_SINGULAR = 4 * np.finfo(np.float64).eps
_SINGULAR_IN_FLOAT32 = 2 * float(np.finfo(np.float32).eps)
_ASYMMETRY_TOLERANCE = 1e-4
# Logarithms of eigenvalues beyond this would overflow when multiplied.
_LARGEST_LOG = 300.0
# Eigenvectors carry rounding errors, whose squares drown an eigenvalue this far below the largest, in logarithms.
_WIDEST_LOGS = 60.0
# Bounds on the loss trust eigenvalues down to this share of the largest.
_WELL_CONDITIONED = 1e-7
# A table of losses below this much work takes a millisecond or two.
_CHEAP_TABLE = 200_000


class LogEuclidean(MeanLoss):
    """``||log(Y) - log(Z)||**2`` in the Frobenius norm."""

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return max(32, _spectra.block_size(self.shape_[0]))

    def fit(self, Y: Array) -> Self:
        # Logarithms are costly and have no huge outliers, so a few of them give a good enough centre and spread.
        return super().fit(Y[evenly(len(Y), 64)])

    def coordinates(self, Y: Array) -> np.ndarray:
        entries, _, scales = _triangle(Y.shape[1])
        return _spectra.by_blocks(
            lambda part: _spectra.logarithms(part).reshape(len(part), -1).take(entries, 1) * scales, Y
        )

    def decode(self, G: np.ndarray) -> Decoded:
        _, places, scales = _triangle(self.shape_[0])
        return Decoded(*_exponentials(*_spectra.decomposed((self.means(G) / scales).take(places, 1))))


class AffineInvariant(NumericLoss):
    """``||log(Z^(-1/2) Y Z^(-1/2))||**2`` in the Frobenius norm.

    A descent's point is a whitener ``W``, with ``W Z W' = I``. Steps are symmetric matrices in the whitened frame,
    which the update of ``W`` carries along by parallel transport. The descent measures each variable in units of its
    typical deviation, so that nothing depends on the units given.
    """

    can_draft = True

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        u, d, _ = self.anchors_.shape
        return min(max(int(100_000 / (u * d**2.5)), 1), 64)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return _spectra.by_blocks(_spectra.squared_distances, Y_true, Y_pred)

    @cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The unit of each entry, and in those units the anchors' Cholesky factors and logarithms."""
        deviations = np.exp(np.log(_spectra.deviations(self.anchors_)).mean(axis=0))
        anchors = self.anchors_ / (units := np.outer(deviations, deviations))
        factors = np.ascontiguousarray(np.linalg.cholesky(anchors))
        return units, factors, _spectra.by_blocks(_spectra.logarithms, anchors)

    def _avoids_table(self, q: int, c: int) -> bool:
        u, d, _ = self.anchors_.shape
        return min(u, c) > 16 and u * c * d**2.5 > _CHEAP_TABLE

    def _contenders(self, Z: Array) -> PrunedColumns:
        return PrunedColumns(self, Z, self._risk_floors(Z))

    def _risk_floors(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        """The curvature is nowhere positive, so the distance of the logarithms in any frame is too short.

        And ``tr(Y / Z) + tr(Z / Y)`` sums twice the hyperbolic cosines of the ``d`` numbers whose squares make the
        loss. By Jensen's inequality, its mean under the negative weights bounds their terms from the other side.
        """
        Y, d = self.anchors_, Z.shape[1]
        deviations = _spectra.deviations(Y)
        units = np.exp(np.log(deviations).mean(axis=0))
        sizes = ((deviations / units) ** 2).sum(axis=1)
        whitener = np.linalg.inv(np.linalg.cholesky((Y / sizes[:, None, None]).mean(axis=0)) / units[:, None]) / units
        true = _spectra.by_blocks(partial(_bound_parts, whitener), Y)
        listed = true if np.array_equal(Y, Z) else _spectra.by_blocks(partial(_bound_parts, whitener), Z)
        (logs, sizes, ups, downs), (own_logs, own_sizes, own_ups, own_downs) = map(_split_parts, (true, listed))

        def distances(weights: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
            squares, own = (weights @ np.vecdot(A, A))[:, None], weights.sum(axis=1)[:, None] * np.vecdot(B, B)
            return squares + own - 2 * (weights @ A) @ B.T

        def floors(G: np.ndarray) -> np.ndarray:
            negative = (-G).clip(0)
            mass = np.maximum(negative.sum(axis=1, keepdims=True), 1e-300)
            cosines = ((negative @ ups) @ own_downs.T + (negative @ downs) @ own_ups.T) / (2 * d * mass)
            below, above = distances(G.clip(0), logs, own_logs), mass * d * np.arccosh(np.maximum(cosines, 1)) ** 2
            magnitudes = np.abs(G)
            rounding = below + above + distances(magnitudes, sizes, own_sizes) + magnitudes.sum(axis=1, keepdims=True)
            return below - above + distances(G, sizes, own_sizes) - FLOOR_ROUNDING * rounding

        return floors

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G, (units, factors, logs) = normalised(G), self._standardised
        logs, vectors = _spectra.decomposed(np.tensordot(G, logs, 1))
        start = (vectors * np.exp(-0.5 * _bounded(logs, _widest_safe(logs)))[:, None]).mT
        objective = partial(_objective, _spectra.WhitenedLogs(factors, G, resumes=not draft))
        # A draft whose first step promises little takes it unchecked, and so looks at the anchors only once.
        found = descend(objective, _move, start, 0.5, tolerance=1e-3 if draft else 1e-13, draft=draft)
        _, singular, vectors = np.linalg.svd(found.points)
        outputs, whole = _exponentials(-2 * np.log(singular.clip(1e-300)), vectors.mT)
        return Decoded(outputs * units, whole & found.converged & (G.min(axis=1) >= 0), found.converged)


class SPD(ContinuousSpace):
    """Symmetric positive definite matrices, shape (n, d, d), under a squared geodesic distance.

    Asymmetry up to 1e-4 in the correlations is corrected as rounding. A matrix is refused, with its row, if its
    correlations have an eigenvalue below ``9e-16 * d``, or ``2.4e-7 * sqrt(d)`` in float32.

    Parameters
    ----------
    loss : {"affine", "log_euclidean"}, default="affine"
        ``"affine"`` is ``||log(Z^(-1/2) Y Z^(-1/2))||**2``. It descends from a log-Euclidean mean at
        ``O(u * d**3)`` a step for ``u`` distinct training outputs, and is exact when no weight is negative. The
        variables may be in any units. It rules out candidates as `Sphere` does.
        ``"log_euclidean"`` is ``||log(Y) - log(Z)||**2``. It is exact, costs ``O(d**3)`` a query and suits every
        regressor. It raises an eigenvalue below 1e-26 of the largest to that share, and then marks the answer as not
        exact. Both need weights with a positive sum.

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
        # Each entry is judged beside the deviations of its two variables, so that their units do not count.
        if (matrices != matrices.mT).any():
            units = _spectra.deviations(matrices)
            slack = np.einsum("ni,nj->nij", _ASYMMETRY_TOLERANCE * units, units)
            skewed = (matrices - matrices.mT > slack).any(axis=(1, 2))
            refuse_rows(skewed, name, lambda row: "is not symmetric. Use (Y + Y.mT) / 2.")
            matrices = np.add(matrices / 2, matrices.mT / 2, order="C")
        d, is_single = matrices.shape[1], getattr(next(iter(Y)), "dtype", None) == np.float32
        refuse_rows(
            _spectra.are_singular(matrices, _SINGULAR_IN_FLOAT32 * d**0.5 if is_single else _SINGULAR * d),
            name,
            lambda row: (
                f"is singular or not positive definite, as far as float{32 if is_single else 64} can tell. "
                "Drop a variable that is constant or follows from the others, or add a small share of the diagonal."
            ),
        )
        return matrices


@cache
def _triangle(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of a symmetric matrix that count, where each entry stands among them, and their scales.

    Under the scales they keep the matrix's Frobenius norm.
    """
    (rows, columns), places = np.triu_indices(d), np.empty((d, d), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows * d + columns, places, np.where(rows == columns, 1.0, np.sqrt(2))


def _bound_parts(whitener: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """For whitened matrices scaled to determinant 1, rows of: the logarithm, the matrix, its inverse, and the scale.

    The scale is a coordinate of its own in the loss. A matrix whose least eigenvalue has lost many digits gets NaN,
    which leaves every candidate in the running.
    """
    d = len(whitener)
    entries, _, scales = _triangle(d)
    values, vectors = _spectra.decomposed(whitener @ matrices @ whitener.T, are_definite=True)
    is_accurate = values.min(axis=1, keepdims=True) > _WELL_CONDITIONED * values.max(axis=1, keepdims=True)
    logs = np.log(np.where(is_accurate, values, np.nan))
    sizes = logs.mean(axis=1, keepdims=True)
    logs -= sizes
    parts = (_spectra.composed(part, vectors) for part in (logs, np.exp(logs), np.exp(-logs)))
    return np.hstack([*(part.reshape(-1, d * d).take(entries, 1) * scales for part in parts), sizes * math.sqrt(d)])


def _split_parts(parts: np.ndarray) -> tuple[np.ndarray, ...]:
    logs, ups, downs = np.hsplit(parts[:, :-1], 3)
    return logs, parts[:, -1:], ups, downs


def _objective(whitened: _spectra.WhitenedLogs, rows: np.ndarray, W: np.ndarray) -> tuple[Array, Array, Array]:
    logs, sums = whitened(rows, W)
    return sums[0], -2 * logs, sums[1] + 1e-6


def _move(W: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = _spectra.decomposed(steps.reshape(W.shape))
    return _spectra.composed(np.exp(-0.5 * values), vectors) @ W, steps


def _widest_safe(logs: np.ndarray) -> float:
    """The range of the eigenvalues' logarithms within which a matrix is definite in float64, whatever its vectors."""
    return -math.log(4 * logs.shape[1] * _SINGULAR)


def _bounded(logs: np.ndarray, widest: float) -> np.ndarray:
    logs = logs.clip(-_LARGEST_LOG, _LARGEST_LOG)
    return np.maximum(logs, logs.max(axis=1, keepdims=True) - widest)


def _exponentials(logs: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, Any]:
    """Matrices from the logarithms of their eigenvalues, and whether each is definite in float64 without help."""
    bounded, whole = logs, True
    if np.abs(logs).max() > _widest_safe(logs) / 2:
        # A wide range that comes from the variables' units does no harm.
        bounded = _bounded(logs, _WIDEST_LOGS)
        lost = _spectra.are_singular(_spectra.composed(np.exp(bounded), vectors), 4 * logs.shape[1] * _SINGULAR)
        bounded[lost] = _bounded(logs[lost], _widest_safe(logs))
        whole = (bounded == logs).all(axis=1)
    matrices = _spectra.composed(np.exp(bounded), vectors)
    return (matrices + matrices.mT) / 2, whole
