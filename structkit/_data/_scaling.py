"""The centre and spread of features, and shifting and scaling them, for tables of every storage and place."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._batches import dense
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import Rows, is_sparse

_SAMPLE_ROWS = 200
_MOST_CLIPPED_COLUMNS = 2**22
_TEXT_WIDTH = 64
_UNLIKE_RANGES = 20


def _same(X: Array) -> Array:
    return X


def row_weights(X: Array, weights: Array) -> Array:
    """The weights of a block, as ones if they are None."""
    return _array.zeros((X.shape[0],), X) + 1.0 if weights is None else _array.to_device_of(weights, X)


def weighted_sum(weights: Array, table: Array) -> Array:
    """``weights @ table`` in float64. The table may be sparse."""
    return weights @ (table if sparse.issparse(table) else _array.as_float64(table))


def weighted_means(terms: Callable[[Array, Array], tuple[Array, ...]], X: Array, weights: Array) -> list[Array]:
    """The weighted sums that ``terms(block, its weights)`` returns, added up and divided by the total weight."""

    def sums(block: Array, w: Array) -> tuple[Array, ...]:
        w = row_weights(block, w)
        with np.errstate(over="ignore", invalid="ignore"):
            return w.sum(), *terms(block, w)

    width = X.shape[1] if X.ndim == 2 else 1
    total, *fields = Rows(X, weights).sum(sums, 2**18 if is_sparse(X) else max(tiling(X).rows, 2**17 // width))
    return [field / total for field in fields]


def _means(X: Array, weights: Array, transform: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Each feature's mean; and for a sparse table the weighted share of rows that lack it, exactly 0 if none does."""
    # Measuring from one sample gives a constant feature its exact value, whatever its size.
    origin = _array.as_float64(transform(X[:1]))[0]
    if not is_sparse(X):
        return origin + weighted_means(lambda block, w: (w @ (transform(block) - origin),), X, weights)[0], None

    def terms(block: Array, w: np.ndarray) -> tuple[Array, Array]:
        block, d = transform(block), len(origin)
        columns, entry_weights = block.indices, np.repeat(w, np.diff(block.indptr))
        is_full = np.bincount(columns, minlength=d) == len(w)
        absent = np.where(is_full, 0.0, w.sum() - np.bincount(columns, entry_weights, d)).clip(0)
        return np.bincount(columns, entry_weights * (block.data - origin[columns]), d) - absent * origin, absent

    mean, absent = weighted_means(terms, X, weights)
    return origin + mean, absent


def means(X: Array, weights: Array, transform: Callable[[Array], Array] = _same) -> Array:
    """Each feature's weighted mean, shape (d,)."""
    return _means(X, weights, transform)[0]


def offsets(X: Array, weights: Array, transform: Callable[[Array], Array] = _same) -> Array:
    """`means`, but with 0 for the columns of a sparse table that centring would fill in."""
    mean, absent = _means(X, weights, transform)
    return mean if absent is None else np.where(absent > 0, 0.0, mean)


def deviations(
    X: Array, weights: Array, power: int, *, centred: bool = True, transform: Callable[[Array], Array] = _same
) -> Array:
    """The mean of ``|x_k - mean_k| ** power`` for each feature ``k``, less some that a sparse table never stores."""
    if sparse.issparse(X) and X.shape[1] > X.nnz:
        # Hashed features can number billions; only the stored ones may take memory.
        X = transform(X)
        columns = np.unique(X.indices, return_inverse=True)[1]
        X, transform = sparse.csr_array((X.data, columns, X.indptr), (X.shape[0], columns.max(initial=0) + 1)), _same
    return _deviations(X, weights, power, centred, transform)


def _deviations(X: Array, weights: Array, power: int, centred: bool, transform: Callable[[Array], Array]) -> Array:
    mean, absent = _means(X, weights, transform) if centred else (_array.zeros((X.shape[1],), X), None)

    def terms(block: Array, w: Array) -> tuple[Array]:
        block = transform(block)
        if not sparse.issparse(block):
            return (w @ abs(block - mean) ** power,)
        gaps = abs(block.data - mean[block.indices]) ** power
        return (1.0 * np.bincount(block.indices, np.repeat(w, np.diff(block.indptr)) * gaps, len(mean)),)

    stored = weighted_means(terms, X, weights)[0]
    with np.errstate(over="ignore", invalid="ignore"):
        return stored if absent is None else stored + absent * abs(mean) ** power


def variances(X: Array, weights: Array) -> Array:
    """Each feature's variance, shape (d,)."""
    return _deviations(X, weights, 2, True, _same)


def outlier_clipper(X: Array, transform: Callable[[Array], Array] = _same) -> Callable[[Array], Array]:
    """``transform``, then clipping values far outside a sample's range, so that no outlier can set a scale.

    The range leaves out 2% at each end, and clipping starts five of its widths away, so clean data is untouched. So
    is a feature that mostly has one value, whose range says little.
    """
    sample = _array.to_host(transform(X[:: max(1, X.shape[0] // _SAMPLE_ROWS)]))
    n, d = sample.shape
    trim = -(-n // 50)
    columns: Array = slice(None)
    if n < 20 or d > _MOST_CLIPPED_COLUMNS:
        return transform
    if sparse.issparse(sample):  # the other columns are mostly zero
        columns = np.flatnonzero(np.bincount(sample.indices, minlength=d) >= n // 4)
        if not len(columns):
            return transform
        sample = sample[:, columns].toarray()
    low, first, third, high = np.sort(sample, axis=0)[[trim, n // 4, -1 - n // 4, -1 - trim]].astype(np.float64)
    reach = np.where(third > first, 5 * (high - low), np.inf)
    bounds = np.full((2, d), [[-np.inf], [np.inf]])
    bounds[:, columns] = low - reach, high + reach

    def clipped(block: Array) -> Array:
        block = transform(block)
        if sparse.issparse(block):
            return sparse.csr_array(
                (block.data.clip(*bounds[:, block.indices]), block.indices, block.indptr), block.shape
            )
        xp, (least, most) = _array.namespace(block), _array.to_device_of(bounds, block)
        return xp.minimum(xp.maximum(block, least), most)

    return clipped


def inverse_deviations(X: Array, weights: Array, constant: float = 1.0) -> np.ndarray:
    """1 over each feature's standard deviation without outliers, and ``constant`` for a feature that has none."""
    clipped = outlier_clipper(X)
    spread, mean = _array.to_host(_deviations(X, weights, 2, True, clipped)), _array.to_host(means(X, weights, clipped))
    varies = spread > 1e-26 * mean**2
    return np.where(varies, np.where(varies, spread, 1.0) ** -0.5, constant)


def varying_features(X: Array, weights: Array) -> np.ndarray | None:
    """1 for each feature that varies and 0 for the others; None for word counts, whose unused columns are harmless."""
    return None if is_like_text(X, weights) else np.sign(inverse_deviations(X, weights, 0.0))


def is_like_text(X: Array, weights: Array = None) -> bool:
    """Whether a table is wide and mostly zero, with no column that every row has, nor an amount among indicators."""
    if X.shape[1] < _TEXT_WIDTH or X.shape[1] > _MOST_CLIPPED_COLUMNS:
        return X.shape[1] >= _TEXT_WIDTH

    def terms(block: Array, w: Array) -> tuple[Array, Array]:
        return weighted_sum(w, block != 0), weighted_sum(w, block == 1)

    shares, ones = map(_array.to_host, weighted_means(terms, X, weights))
    is_amount = ones < shares - 1e-9
    is_measured = shares.max() >= 0.95 or (is_amount.mean() < 0.1 and (shares[is_amount] > 0.2).any())
    return bool(shares.mean() < 0.1 and (not is_measured or X.shape[1] > 1000))


def inverse_units(X: Array, weights: Array, constant: float = 0.0) -> np.ndarray | None:
    """1 over a size of each feature that follows its units; None if the features evidently share theirs.

    The size is the standard deviation, except that a rare indicator counts as if a tenth of the rows had it. A
    constant feature has no size by which to judge a later change, and gets ``constant``.
    """

    def off_unit_length(block: Array, w: Array) -> tuple[Array]:
        return (weighted_sum(w, abs((block * block).sum(axis=1) - 1.0)),)

    if is_like_text(X, weights) or (X.shape[1] >= 16 and weighted_means(off_unit_length, X, weights)[0] < 1e-3):
        return None
    scale, clipped = inverse_deviations(X, weights, constant), outlier_clipper(X)
    fourth = _deviations(X, weights, 4, True, lambda block: scaled_columns(clipped(block), scale))
    return scale / np.sqrt(np.maximum(_array.to_host(fourth) / 12, 1.0))


def inverse_stream_units(X: Array, weights: Array) -> np.ndarray | None:
    """`inverse_units` for the first rows of a stream, or None unless the features' ranges are far apart.

    A sorted stream starts in a corner of its data, where like features spread unequally. The feature that it is sorted
    by has hardly begun to spread, so its magnitude stands for its size.
    """
    if (scale := inverse_units(X, weights, constant=1.0)) is None:
        return None
    sample = dense(_array.to_host(X[:: max(1, X.shape[0] // _SAMPLE_ROWS)])).astype(np.float64)
    steps, ranges = np.diff(sample, axis=0), np.ptp(sample, axis=0)
    is_sorted = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & (ranges > 0)
    telling = ranges[(ranges > 0) & ~is_sorted]
    if not len(telling) or ranges.max() <= _UNLIKE_RANGES * np.quantile(telling, 0.25, method="lower"):
        return None
    scale[is_sorted] = 1 / abs(sample[:, is_sorted]).max(axis=0)
    return scale


def scaled_columns(X: Array, scale: np.ndarray) -> Array:
    """``X * scale``, sparse if ``X`` is."""
    if sparse.issparse(X):
        return sparse.csr_array((X.data * scale[X.indices], X.indices, X.indptr), shape=X.shape)
    return X * _array.to_device_of(scale, X)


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
