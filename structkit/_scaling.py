"""The centre and spread of features, and shifting and scaling them, for dense, sparse and device tables."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from . import _array
from ._base import Array
from ._tiling import tiling
from .parallel import Rows


def _shares(X: Array, sample_weight: Array) -> Array:
    weights = _array.placed(np.ones(X.shape[0]) if sample_weight is None else sample_weight, X)
    return weights / weights.sum()


def _block(X: Array) -> int:
    return max(tiling(X).rows, 2**17 // X.shape[1])


def _same(X: Array) -> Array:
    return X


def offsets(X: Array, sample_weight: Array, transform: Callable[[Array], Array] = _same) -> Array:
    """Each feature's mean, shape (d,). A sparse table gets 0 for columns that centring would fill in."""
    shares = _shares(X, sample_weight)
    if sparse.issparse(X):
        return np.where(np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0], shares @ transform(X), 0.0)
    # Measuring from one sample gives a constant feature its exact value, whatever its size.
    origin = _array.as_float64(transform(X[:1]))[0]
    return origin + Rows(X, shares).sum(lambda part, w: (w @ (transform(part) - origin),), _block(X))[0]


def deviations(
    X: Array, sample_weight: Array, power: int, *, centred: bool = True, transform: Callable[[Array], Array] = _same
) -> Array:
    """The mean of ``|x_k - mean_k| ** power`` for each feature ``k``; if sparse, for each stored feature."""
    shares = _shares(X, sample_weight)
    if sparse.issparse(X):
        return _sparse_deviations(transform(X), shares, power, centred)
    mean = offsets(X, sample_weight, transform) if centred else _array.zeros((X.shape[1],), X)

    def deviation(part: Array, w: Array) -> tuple[Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return (w @ abs(transform(part) - mean) ** power,)

    return Rows(X, shares).sum(deviation, _block(X))[0]


def _sparse_deviations(X: Array, shares: np.ndarray, power: int, centred: bool) -> np.ndarray:
    # Hashed features can number billions; only the stored ones may take memory.
    columns = X.indices if X.shape[1] <= X.nnz else np.unique(X.indices, return_inverse=True)[1]
    counts, weights = np.bincount(columns), np.repeat(shares, np.diff(X.indptr))
    mean = np.bincount(columns, weights * X.data) * centred
    absent = np.where(counts == X.shape[0], 0.0, 1 - np.bincount(columns, weights)).clip(0)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = np.bincount(columns, weights * abs(X.data - mean[columns]) ** power)
        return (stored + absent * abs(mean) ** power)[counts > 0]


def inverse_deviations(X: Array, sample_weight: Array) -> np.ndarray:
    """1 over each feature's standard deviation, and 1 for a feature that is constant up to rounding."""
    variances = _array.to_host(deviations(X, sample_weight, 2))
    varies = variances > 1e-26 * _array.to_host(deviations(X, sample_weight, 2, centred=False))
    scale = np.ones(X.shape[1])
    scale[np.unique(X.indices) if sparse.issparse(X) else slice(None)] = np.where(varies, variances, 1.0) ** -0.5
    return scale


def scaled_columns(X: Array, scale: np.ndarray) -> Array:
    """``X * scale``, sparse if ``X`` is."""
    if sparse.issparse(X):
        return sparse.csr_array((X.data * scale[X.indices], X.indices, X.indptr), shape=X.shape)
    return X * _array.placed(scale, X)


def scaled_rows(X: Array, scale: Array) -> Array:
    """``scale[:, None] * X``, sparse if ``X`` is. A ``scale`` of None leaves ``X`` as it is."""
    if scale is None:
        return X
    if sparse.issparse(X):
        return sparse.csr_array((X.data * np.repeat(scale, np.diff(X.indptr)), X.indices, X.indptr), shape=X.shape)
    return scale[:, None] * X


def unit_rows(X: Array) -> Array:
    """Each row divided by its length; a zero row stays zero."""
    X = X.astype(np.float64, copy=False) if sparse.issparse(X) else _array.as_float64(X)
    squares = (X * X).sum(axis=1)
    return scaled_rows(X, (squares + (squares == 0)) ** -0.5)


def shifted(X: Array, offset: Array) -> Array:
    """``X - offset``. A sparse table stays sparse in the columns whose offset is 0."""
    if not sparse.issparse(X):
        return X - offset
    if not offset.any():
        return X.astype(np.float64, copy=False)
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(offset[None])
