"""Input samples as users hold them, on the host or on a device, turned into batches."""

from collections.abc import Iterable, Mapping, Set
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._batches import object_array
from .._base import Array
from ..parallel import Shards
from ._frames import to_numpy
from ._validation import check_matrix, check_sample_weight, count_rows

_FLOATS = (np.float64, np.float32)


def check_features(X: Any, name: str = "X") -> Array:
    """A table of finite numbers. Floats keep their precision and their memory; tiles widen them as needed."""
    if not _array.on_device(X):
        return check_matrix(X, name, _FLOATS)
    xp = _array.namespace(X)
    X = X.detach() if hasattr(X, "detach") else X
    if X.ndim != 2 or 0 in X.shape or xp.isdtype(X.dtype, "complex floating") or not xp.isfinite(X).all():
        check_matrix(_array.to_host(X), name)  # raises the same error as on the host
    return X if X.dtype in (xp.float64, xp.float32) else _array.as_float64(X)


def check_objects(X: Any, name: str = "X") -> Array:
    """Samples of any type: an array if they are numbers of one shape, else a 1-D object array."""
    if sparse.issparse(X) or _array.on_device(X):
        return check_features(X, name)
    if hasattr(X, "__array__"):
        batch = to_numpy(X)
    elif isinstance(X, Iterable) and not isinstance(X, str | bytes | Set | Mapping):
        batch = object_array(X)
        shapes = {_numeric_shape(sample) for sample in batch}
        if len(shapes) == 1 and None not in shapes:
            batch = np.array(batch.tolist())
    else:
        batch = np.empty(())
    if batch.ndim == 0:
        raise ValueError(f"{name} must be a list or an array with one sample per row; got {type(X).__name__}.")
    if len(batch) == 0:
        raise ValueError(f"{name} has no rows. Give at least one sample.")
    if batch.dtype.kind == "f":
        check_matrix(batch.reshape(len(batch), -1), name, _FLOATS)
    return batch.astype(object) if batch.dtype.kind in "US" else batch


def _numeric_shape(sample: Any) -> tuple[int, ...] | None:
    if isinstance(sample, np.ndarray | np.generic):
        return sample.shape if sample.dtype.kind in "biuf" else None
    if isinstance(sample, list) and sample and all(isinstance(value, Number) for value in sample):
        return (len(sample),)
    return () if isinstance(sample, int | float) else None


class Weights(NamedTuple):
    """Checked sample weights, or None for all ones; their sum; and how many are above zero."""

    values: Array
    total: float
    n_positive: int


def check_weights(sample_weight: Any, X: Array, n: int) -> Weights:
    """The weights of ``n`` rows, cut like ``X`` if that is shards."""
    if not isinstance(X, Shards):
        values = check_sample_weight(_array.to_host(sample_weight), n)
        if values is not None and not 1e-200 < values.max() < 1e200:  # whose sums and shares would not be finite
            values = values / values.max()
        return Weights(None, n, n) if values is None else Weights(values, values.sum(), int((values > 0).sum()))
    if sample_weight is None:
        return Weights(None, n, n)
    values = X.align(sample_weight, "sample_weight").apply(lambda w: check_sample_weight(w, len(w), all_zero=True))
    total, n_positive = values.total(lambda w: (w.sum(), np.count_nonzero(w)))
    check_sample_weight([total], 1)
    return Weights(values, total, n_positive)


def weighs_nothing(sample_weight: Any, X: Any, y: Any) -> bool:
    """Whether a chunk in memory has only rows of weight 0, so that it changes no model."""
    if sample_weight is None or isinstance(X, Shards):
        return False
    return not check_sample_weight(_array.to_host(sample_weight), count_rows(X, y), all_zero=True).any()
