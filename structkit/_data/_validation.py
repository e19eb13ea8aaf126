"""Numeric input as users hold it, turned into clean arrays or refused by name and row."""

import math
from collections.abc import Sized
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._base import Array
from ._frames import column_of, frame_library, to_numbers


def all_finite(values: np.ndarray) -> bool:
    """Whether an array of numbers holds no NaN or infinity. It makes no temporary as large as the array."""
    if values.dtype.kind != "f" or not values.size:
        return True
    # One pass settles it, unless the sum overflows.
    return math.isfinite(np.einsum(values, range(values.ndim), ())) or -np.inf < values.min() <= values.max() < np.inf


def check_matrix(values: Any, name: str, dtypes: tuple[Any, ...] = (np.float64,), ndim: int = 2) -> Array:
    """Finite numbers as an array, or as a CSR array with sorted, distinct entries. May share memory.

    Any dtype outside ``dtypes`` becomes the first of them. ``ndim=0`` admits vectors as well as matrices.
    """
    table = _convert(values, name, dtypes, ndim, keeps_sparse_frames=True)
    if not all_finite(stored := table.data if sparse.issparse(table) else table):
        row, *column = np.argwhere(~np.isfinite(stored))[0].tolist()
        if sparse.issparse(table):
            row, column = int(np.searchsorted(table.indptr, row, "right")) - 1, [int(table.indices[row])]
        # A column of vectors has been spread over several.
        named = values if getattr(values, "shape", None) == table.shape else None
        where = f"row {row}" + "".join(f", {column_of(named, position)}" for position in column)
        raise ValueError(
            f"{name} has NaN or infinity in {where}. Drop the row or fill the value in, "
            "for example with sklearn.impute.SimpleImputer."
        )
    return table


def _convert(values: Any, name: str, dtypes: tuple[Any, ...], ndim: int, keeps_sparse_frames: bool = False) -> Array:
    if values is None:
        raise ValueError(f"This estimator requires y to be passed, but the target y is None ({name}).")
    values = to_numbers(values, name)
    if frame_library(values) and not keeps_sparse_frames:
        values = np.asarray(values)
    # A search checks thousands of clean arrays, and check_array takes longer over each than its decoding.
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and values.ndim in (ndim or 1, 2) and values.size:
        return values if values.dtype in dtypes else values.astype(dtypes[0])
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        values = check_array(
            values, accept_sparse="csr", dtype=list(dtypes), ensure_all_finite=False, ensure_2d=ndim == 2
        )
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be a table of numbers{_ragged_row(values)}. {error}") from None
    if not sparse.issparse(values):
        return np.asarray(values)
    values = sparse.csr_array(values)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values


def _ragged_row(values: Any) -> str:
    if isinstance(values, list | tuple):
        lengths = [len(row) if isinstance(row, list | tuple) else np.size(row) for row in values]
        for row, length in enumerate(lengths):
            if length != lengths[0]:
                return f", but row {row} has {length} values and row 0 has {lengths[0]}"
    return ""


def check_sample_weight(sample_weight: Any, n: int, all_zero: bool = False) -> Array:
    """``n`` finite weights, none negative, or None. Only a shard's may be ``all_zero``."""
    if sample_weight is None:
        return None
    weights = np.full(n, sample_weight) if np.isscalar(sample_weight) else np.asarray(sample_weight)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} rows. Give one per row.")
    weights = np.array(check_matrix(weights, "sample_weight", ndim=0))
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}. Use 0 to drop a row.")
    if not (all_zero or weights.any()):
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    return weights


def count_rows(X: Any, y: Any) -> int:
    """The number of training samples in ``X``. Refuses an empty ``X`` and a missing ``y``."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    shape = getattr(X, "shape", None) or ((len(X),) if isinstance(X, Sized) else np.asarray(X).shape)
    if not shape or shape[0] == 0:
        raise ValueError("X has no rows (0 sample(s)). Give a list or an array with one sample per row.")
    return shape[0]
