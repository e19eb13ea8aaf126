"""The estimates of `aggregate`: a user's weights times the targets, checked in the same pass where possible."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._backend._batches import dense
from ..._base import Array
from ..._data._validation import all_finite, check_matrix
from ..._decoders import weighted
from ..._finite import is_finite
from ...parallel import Rows, run, spans
from ._times import LARGE_PRODUCT, times

# The sparse product wins if rows have fewer entries than this share of their width, less a fixed number.
_SPARSE_SHARE, _SPARSE_OVERHEAD = 1 / 3, 1.5
# Transposing a weight costs as much as this many sparse multiply-adds, and so many are worth a task of their own.
_TRANSPOSING_COST, _WORK_PER_TASK = 4, 2**21
# This many queries repay a change in the form of the targets.
_QUERIES_TO_CONVERT = 64
# With fewer queries in a block, or so many columns that a block has few, most of a tile would be wasted.
_FEW_QUERIES, _WIDEST = 4, 2**20


class OwnColumns(NamedTuple):
    """The targets of an anchored loss when no output repeats: an identity matrix, which need not be built."""

    shape: tuple[int, int]


def weighted_sums(weights: Any, T: Array) -> tuple[Callable[[slice], np.ndarray], int]:
    """A function from a span of the rows of ``weights`` to their product with the targets, and the number of rows."""
    is_dense = type(weights) is type(T) is np.ndarray and weights.shape[1:] == T.shape[:1]
    if is_dense and weights.size * T.shape[1] < LARGE_PRODUCT:
        return (check_matrix(weights, "weights") @ T).__getitem__, len(weights)
    is_plain = type(weights) is np.ndarray and weights.dtype == np.float64 and weights.ndim == 2
    if not (is_plain and weights.size):
        weights = check_matrix(weights, "weights")
    if weights.shape[1] != T.shape[0]:
        raise ValueError(
            f"weights has {weights.shape[1]} columns, but Y has {T.shape[0]} rows. "
            "Give one row of weights per query and one column per output."
        )
    product = _product(weights, T)

    def estimate(span: slice) -> np.ndarray:
        G, weights_are_finite = product(weights[span])
        if not weights_are_finite:
            check_matrix(weights, "weights")
        return G

    return estimate, weights.shape[0]


def _product(weights: Array, T: Array) -> Callable[[Array], tuple[np.ndarray, bool]]:
    """A function from rows of weights to their product with ``T``, and whether it shows them to be finite."""
    n, r = T.shape
    if type(T) is OwnColumns:
        return lambda rows: _with_flag(dense(rows))
    if sparse.issparse(weights):
        return lambda rows: _with_flag(Rows(rows).map(lambda block: dense(block @ T), 256))
    most_per_row, may_convert = _SPARSE_SHARE * r - _SPARSE_OVERHEAD, len(weights) >= _QUERIES_TO_CONVERT
    if not sparse.issparse(T):
        targets = (
            weighted.from_dense(np.ascontiguousarray(T, np.float64), most_per_row)
            if may_convert and most_per_row > 1
            else None
        )
        return _dense_product(T) if targets is None else _sparse_product(targets, r)
    if may_convert and T.nnz > n * most_per_row:
        return _dense_product(T.toarray())
    if len(weights) < _FEW_QUERIES or r > _WIDEST:
        return lambda rows: (np.ascontiguousarray(rows @ T), all_finite(rows))
    T = T.tocsr()
    return _sparse_product(weighted.from_csr(T.indptr, T.indices, T.data.astype(np.float64, copy=False), r), r)


def _with_flag(G: np.ndarray) -> tuple[np.ndarray, bool]:
    G = np.ascontiguousarray(G, np.float64)
    return G, is_finite(G)


def _dense_product(T: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, bool]]:
    def product(weights: np.ndarray) -> tuple[np.ndarray, bool]:
        with np.errstate(invalid="ignore"):
            G = times(weights, T)
        # Even times zero, NaN and infinity leave no sum of their row finite.
        return G, G.size > 0 and is_finite(G[:, 0].copy())

    return product


def _sparse_product(targets: weighted.Targets, r: int) -> Callable[[np.ndarray], tuple[np.ndarray, bool]]:
    def product(weights: np.ndarray) -> tuple[np.ndarray, bool]:
        q, n = weights.shape
        G, tile = np.empty((q, r)), weighted.QUERIES_PER_TILE
        block = tile * (1 + _WORK_PER_TASK // (tile * (_TRANSPOSING_COST * (n + r) + targets.count)))
        flags = run(lambda span: targets.weigh_inplace(np.ascontiguousarray(weights[span]), G[span]), spans(q, block))
        return G, all(flags)

    return product
