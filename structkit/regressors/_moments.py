"""Features of the training rows, streamed block by block and never held together."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from .. import _array
from .._base import Array
from .._features import FeatureMap
from .._linalg import cross_products, mirrored, multiply
from .._scaling import scaled_rows
from .._tiling import tiling
from ..parallel import Rows

# Rows that estimate the mean and size of the features before the first pass.
_PILOT_ROWS = 256
# The relative error in the solution that whitening after the sums may cause.
_WHITENING_ERROR = 1e-7


class _SomeColumns:
    """A wide matrix that is zero outside a few columns. Sums of them never add the zeros."""

    def __init__(self, values: np.ndarray, columns: Any, width: int) -> None:
        self.values, self.columns, self.width = values, columns, width

    def __iadd__(self, other: Self) -> Self:
        self.values, self.columns = self.full(), slice(None)
        self.values[:, other.columns] += other.values
        return self

    def full(self) -> np.ndarray:
        if isinstance(self.columns, slice):
            return self.values
        values = np.zeros((self.values.shape[0], self.width))
        values[:, self.columns] = self.values
        return values


class Design:
    """The matrix ``F`` of the training rows' features, centred if there is an intercept, and their weights ``W``.

    Each method is one sum over blocks of rows.
    """

    def __init__(self, features: FeatureMap, X: Array, weights: Array, centred: bool) -> None:
        self.features, self.X, self.weights, self.centred = features, X, weights, centred
        self.n, self.m = X.shape[0], features.width
        self.like = _array.empty((0,), X)
        #: The mean of the features, once a pass has found it; zero if not centred.
        self.mean: Array = None if centred else _array.zeros((self.m,), X)

    def moments(self, T: Array, target_mean: Array, reg: float, *, gram: bool) -> tuple[Array, Array]:
        """``F'WF``, or only its diagonal, and ``F'W(T - target_mean)``. Accurate for penalties down to ``reg``."""
        features = self.features
        pilot = features.raw(self.X[:: max(1, self.n // _PILOT_ROWS)])
        # Sums about a rough mean lose no digits when they are centred afterwards.
        origin = pilot.mean(axis=0) * self.centred if not sparse.issparse(pilot) else None
        self.rounding = self._magnified_rounding(pilot - origin) if gram and features.whitener is not None else 0.0
        early = not self.is_accurate(reg)
        if early:
            self.rounding = 0.0

        def block_sums(X: Array, targets: Array, weights: Array) -> tuple[Any, ...]:
            F = features.raw(X)
            if origin is not None and self.centred:
                F -= origin
            root = _array.zeros((X.shape[0],), X) + (1.0 if weights is None else weights**0.5)
            F = scaled_rows(features.whitened(F) if early else F, None if weights is None else root)
            if not gram:
                squares = (F * F).sum(axis=0)
            else:
                squares = (F.T @ F).toarray(order="C") if sparse.issparse(F) else cross_products(F)
            return squares, root @ F, _cross(F, targets, root, target_mean)

        squares, total, cross = Rows(self.X, T, self.weights).sum(block_sums, self._block(gram), "Fitting")
        if sparse.issparse(T):
            cross = cross.full()
            cross -= np.outer(total, target_mean)
        shift = total / self.n * self.centred
        if gram:
            mirrored(squares)
            _array.add_product_inplace(squares, shift[:, None], shift[None], -self.n)
        else:
            squares -= self.n * shift**2
        if features.whitener is not None and not early:
            shift, cross = shift @ features.whitener, multiply(features.whitener.T, cross)
            squares = self._whitened(self._whitened(squares).T) if gram else None
        self.mean = shift if origin is None else shift + features.whitened(origin[None])[0]
        return squares, cross

    def is_accurate(self, reg: float) -> bool:
        """Whether the last `moments` serve a penalty this small."""
        return self.rounding <= _WHITENING_ERROR * reg

    def gram_times(self, V: Array) -> Array:
        """``F'WF V``."""
        folded, constant = self.features.folded(V), self.mean @ V

        def block_sums(X: Array, weights: Array) -> tuple[Array, Array]:
            F = self.features.raw(X)
            fitted = _array.product(F, folded)
            fitted -= constant
            fitted = scaled_rows(fitted, weights)
            return _array.product(F.T, fitted), fitted.sum(axis=0)

        raw, total = Rows(self.X, self.weights).sum(block_sums, self._block(gram=False))
        whitener = self.features.whitener
        out = raw if whitener is None else multiply(whitener.T, raw)
        out -= self.mean[:, None] * total
        return out

    def times(self, V: Array, X: Array = None) -> Array:
        """``F V``, for the training rows or for other samples."""
        return self.features.times(self.X if X is None else X, self.features.folded(V)) - self.mean @ V

    def rows(self, X: Array) -> Array:
        """The centred features of some samples, dense."""
        return Rows(X).map(lambda part: _array.as_float64(self.features(part)) - self.mean, tiling(X).rows)

    def _block(self, gram: bool) -> int:
        rows = tiling(self.X).rows
        if sparse.issparse(self.features.raw(self.X[:1])):
            return max(rows, self.m, -(-self.n // 2) if self.n < 2**17 else 2**16)
        # A block's square of sums is written and added once, so that block must be tall beside it.
        return max(min(8 * rows, 2**23 // self.m + 8) if gram else rows, 2**17 // self.m, rows)

    def _whitened(self, raw: Array) -> Array:
        return Rows(raw).map(self.features.whitened, tiling(raw).rows)

    def _magnified_rounding(self, pilot: Array) -> float:
        """The error of ``F'WF / n`` if the raw features are summed first and whitened afterwards."""
        whitener = self.features.whitener
        magnified = float((pilot * pilot).mean(axis=0) @ (whitener * whitener).sum(axis=1))
        return float(np.finfo(float).eps) * magnified


def _cross(F: Array, T: Array, root: Array, target_mean: Array) -> Any:
    """One block's ``F' diag(root) T``; dense targets are centred first."""
    if not sparse.issparse(T):
        return _array.product(F.T, root[:, None] * (T - target_mean))
    columns, positions = np.unique(T.indices, return_inverse=True)
    narrow = sparse.csr_array((T.data, positions, T.indptr), shape=(T.shape[0], len(columns)))
    return _SomeColumns(_array.product(scaled_rows(narrow, root).T, F).T, columns, T.shape[1])
