"""Features of the training rows, streamed block by block and never held together."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import with_column
from ..._backend._tiling import tiling
from ..._base import Array
from ..._data._scaling import row_weights, scaled_rows
from ..._linalg import cross_products, mirrored, multiply
from ...kernels._features import FeatureMap
from ...parallel import Rows

# Rows that estimate the mean and size of the features before a pass.
_PILOT_ROWS = 256
# The relative error in the solution that whitening after the sums may cause.
_WHITENING_ERROR = 1e-7


class Moments(NamedTuple):
    """The weighted means and covariances of features ``F`` and targets ``T``: all that ridge needs of the rows."""

    feature_mean: Array
    target_mean: Array
    #: The features' covariance (m, m), or only its diagonal.
    gram: Array
    cross: Array
    #: The targets' covariance, if an operator needs it.
    second: Array
    #: The smallest penalty for which ``gram`` is accurate enough.
    least_reg: float

    def mixed(self, other: "Moments", share: float) -> "Moments":
        """The moments of both sets of rows, where ``other`` has this share of their weight."""
        f, t = other.feature_mean - self.feature_mean, other.target_mean - self.target_mean

        def pooled(mine: Array, theirs: Array, left: Array, right: Array) -> Array:
            if mine is None:
                return None
            return (1 - share) * mine + share * theirs + (share * (1 - share) * left)[:, None] * right

        return Moments(
            self.feature_mean + share * f,
            self.target_mean + share * t,
            pooled(self.gram, other.gram, f, f),
            pooled(self.cross, other.cross, f, t),
            pooled(self.second, other.second, t, t),
            max(self.least_reg, other.least_reg),
        )

    def projected(self, P: Array) -> "Moments":
        """The moments of the features ``F @ P``."""
        gram = multiply(P.T, multiply(self.gram, P))
        return self._replace(feature_mean=self.feature_mean @ P, gram=gram, cross=multiply(P.T, self.cross))

    def recoded(self, A: Array) -> "Moments":
        """The moments of the targets ``[T, 1] @ A``."""
        second = None if self.second is None else recoded(recoded(self.second, A, 0.0).T, A, 0.0)
        mean = recoded(self.target_mean[None], A)[0]
        return self._replace(target_mean=mean, cross=recoded(self.cross, A, 0.0), second=second)

    def about(self, centre_features: bool, centre_targets: bool) -> "Moments":
        """The same moments about zero on each side that is not centred. That side's mean becomes zero."""
        f, t = self.feature_mean * (not centre_features), self.target_mean * (not centre_targets)
        gram = self.gram if centre_features else self.gram + (f * f if self.gram.ndim == 1 else f[:, None] * f)
        cross = self.cross if centre_features or centre_targets else self.cross + f[:, None] * t
        second = None if self.second is None else self.second + t[:, None] * t
        return Moments(self.feature_mean - f, self.target_mean - t, gram, cross, second, self.least_reg)


def recoded(T: Array, A: Array, constant: float = 1.0) -> Array:
    """``[T, constant] @ A``, for a sparse ``A``."""
    return _array.to_device_of(with_column(_array.to_host(T), constant) @ A, T)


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


def find_moments(features: FeatureMap, data: Rows, reg: float, *, gram: bool = True, second: bool = False) -> Moments:
    """One pass over rows of inputs, targets and weights. The result is accurate for penalties down to ``reg``."""
    pilot, pilot_targets = Rows(*data.arrays[:2]).take(slice(0, None, max(1, len(data) // _PILOT_ROWS)))
    pilot = features.raw(pilot)
    # Sums about a rough mean lose no digits when they are centred afterwards.
    origin, target_origin = (
        None if sparse.issparse(A) else _array.as_float64(A).mean(axis=0) for A in (pilot, pilot_targets)
    )
    least_reg = 0.0
    if gram and features.whitener is not None:
        if (least_reg := _least_reg(pilot, features.whitener)) <= reg:
            origin = None  # accurate enough as they are, which saves a pass over each block
        else:
            least_reg = _least_reg(pilot - origin, features.whitener)
    early = reg < least_reg

    def block_sums(X: Array, T: Array, weights: Array) -> tuple[Any, ...]:
        F, root = features.raw(X), row_weights(X, weights) ** 0.5
        if origin is not None:
            F -= origin
        scale = None if weights is None else root
        F = scaled_rows(features.whitened(F) if early else F, scale)
        T = scaled_rows(T.astype(np.float64) if target_origin is None else T - target_origin, scale)
        squares = _own_products(F) if gram else (F * F).sum(axis=0)
        return root @ root, root @ T, squares, *_cross(F, T, root), _own_products(T) if second else 0.0

    weight, *sums = data.sum(block_sums, _block_rows(features, pilot, gram), "Fitting")
    sums[3] = sums[3].full() if target_origin is None else sums[3]
    for position in range(len(sums)):
        sums[position] /= weight
    t, squares, f, cross, targets = sums
    _array.add_product_inplace(cross, f[:, None], t[None], -1.0)
    squares = _centred(squares, f) if gram else squares - f * f
    if features.whitener is not None and not early:
        f, cross = f @ features.whitener, multiply(features.whitener.T, cross)
        for _ in range(2 * gram):
            squares = Rows(squares.T).map(features.whitened, tiling(squares).rows)
    return Moments(
        f if origin is None else f + features.whitened(origin[None])[0],
        t if target_origin is None else t + target_origin,
        squares,
        cross,
        _centred(targets, t) if second else None,
        0.0 if early else least_reg,
    )


def gram_times(features: FeatureMap, X: Array, weights: Array, mean: Array, V: Array) -> Array:
    """The features' second moment about ``mean``, times ``V``, in one pass."""
    folded, constant = features.folded(V), mean @ V
    raw_features = features.without_whitener()

    def block_sums(block: Array, w: Array) -> tuple[Array, ...]:
        F = raw_features.raw(block)
        fitted = _array.product(F, folded)
        fitted -= constant
        fitted = scaled_rows(fitted, w)
        return row_weights(block, w).sum(), _array.product(F.T, fitted), fitted.sum(axis=0)

    weight, raw, total = Rows(X, weights).sum(block_sums, _block_rows(features, features.raw(X[:1]), gram=False))
    out = raw if features.whitener is None else multiply(features.whitener.T, raw)
    out -= mean[:, None] * total
    out /= weight
    return out


def _block_rows(features: FeatureMap, pilot: Array, gram: bool) -> int:
    rows, m = tiling(pilot).rows, features.width
    if sparse.issparse(pilot):
        return max(m, 2**14)
    if _array.on_device(pilot):
        return max(rows, rows * tiling(pilot).columns // m)
    # A block's square of sums is written and added once, so that block must be tall beside it.
    return max(min(16 * rows, 2**23 // m + 8) if gram else rows, 2**17 // m, rows)


def _least_reg(pilot: Array, whitener: Array) -> float:
    """Below this penalty, rounding in sums of raw features would spoil the solution once they are whitened."""
    magnified = float((pilot * pilot).mean(axis=0) @ (whitener * whitener).sum(axis=1))
    return float(np.finfo(float).eps) * magnified / _WHITENING_ERROR


def _own_products(A: Array) -> Array:
    return (A.T @ A).toarray(order="C") if sparse.issparse(A) else cross_products(A)


def _centred(lower: Array, mean: Array) -> Array:
    _array.add_product_inplace(mirrored(lower), mean[:, None], mean[None], -1.0)
    return lower


def _cross(F: Array, T: Array, root: Array) -> tuple[Array, Any]:
    """``F' root`` and ``F' T``."""
    if not sparse.issparse(T):
        both = _array.product(F.T, _array.namespace(T).concat([root[:, None], T], axis=1))
        return _array.copied(both[:, 0]), _array.copied(both[:, 1:])
    columns, positions = np.unique(T.indices, return_inverse=True)
    narrow = sparse.csr_array((T.data, positions, T.indptr), shape=(T.shape[0], len(columns)))
    return root @ F, _SomeColumns(_array.product(narrow.T, F).T, columns, T.shape[1])
