"""Witnesses: a few outputs that stand for many, which are in shards or in chunks that have gone by."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._backend._batches import dense, distinct, take_rows, with_column
from .._base import Array
from ..parallel import Shards, joined, located
from ..spaces import Space
from ..spaces._decode._decoder import Refined
from ..spaces._orders._item_tables import with_gaps

# The widest encoding whose columns may mix as it grows. Wider ones can only gain, lose and reorder columns.
_MIXED_COLUMNS = 256
# Witnesses per column, for finding how they mix.
_ROWS_PER_COLUMN = 8


def stream_witnesses(space: Space, chunk: Any) -> Any:
    """Witnesses of a fitted space's training outputs, in the user's form, to be `joined` with a further chunk."""
    batch = space._training.distinct
    few = batch[_witness_rows(space, batch, space.loss_.encode(batch))]
    if getattr(space, "holds_ratings", False) and sparse.issparse(few):  # whose absent entries are not zeros
        if sparse.issparse(chunk):
            return few
        few = with_gaps(few)
    return space.form_.build(space.restore(few))


def shard_witnesses(space: Space, Y: Shards, explicit: bool) -> Any:
    """Outputs on which a space learns the encoding that it would learn on all, or None if it needs them all."""

    def chosen(block: Any) -> Any:
        local = clone(space)
        batch = local.check(block)
        try:
            T = local.fit_encode(block, explicit=explicit)
        except ValueError:  # this shard lacks what others may have, such as a class of a cost matrix
            return take_rows(block, distinct(batch)[0])
        if local.loss_.anchored:
            return None
        few = take_rows(block, _witness_rows(local, batch, T, count))
        return few if are_equal(T, local.fit(few, explicit=explicit).encode(block)) else None

    count = len(Y.sizes)  # the function travels to the shards, so it must not hold them
    parts = Y.collect(lambda first_row, block: located(chosen, first_row, block))
    return None if any(part is None for part in parts) else joined(parts)


def _witness_rows(space: Space, batch: Array, T: Array, parts: int = 1) -> np.ndarray:
    """Rows that show every label and range of the encoding ``T``, and on which no two of its columns look alike."""
    if any(isinstance(part, Refined) for part in getattr(space.decoder_, "parts", [space.decoder_])):
        # It chooses among the training outputs, so none can stand for another.
        return distinct(batch)[0]
    rows = _first_entries(T) if sparse.issparse(T) else np.union1d(T.argmax(axis=0), T.argmin(axis=0))
    if T.shape[1] <= _MIXED_COLUMNS:
        different = distinct(T)[0]
        rows = np.union1d(rows, different[:: 1 + parts * len(different) // (_ROWS_PER_COLUMN * (T.shape[1] + 8))])
    rows, T = np.union1d(rows, [0]), with_column(T, 1.0)
    while True:
        first, group = distinct(_columns(T[rows]))
        alike = np.flatnonzero(first[group] != np.arange(T.shape[1]))
        if not len(more := _first_entries(T[:, alike] - T[:, first[group[alike]]])):
            return rows
        rows = np.union1d(rows, more)


def recoding(old: Array, new: Array) -> sparse.csr_array | None:
    """The matrix that takes the witnesses' ``old`` targets, and a 1, to their ``new`` ones.

    A new column that repeats an old one is that column. Any other is fitted by least squares, or else there is no map.
    """
    old, r = with_column(old, 1.0), old.shape[1] + 1
    first, group = distinct(sparse.vstack([_columns(old), _columns(new)], format="csr"))
    source = first[group[r:]]
    known = np.flatnonzero(source < r)
    A = sparse.csr_array((np.ones(len(known)), (source[known], known)), shape=(r, new.shape[1]))
    if not len(mixed := np.flatnonzero((source >= r) & (abs(new).sum(axis=0) > 0))):
        return A
    if r > _MIXED_COLUMNS + 1:
        return None
    A = A.tolil()
    A[:, mixed] = np.linalg.lstsq(dense(old), dense(new[:, mixed]), rcond=1e-10)[0]
    return A.tocsr()


def are_equal(first: Array, second: Array) -> bool:
    """Whether two tables of targets differ only by rounding."""
    return first.shape == second.shape and abs(first - second).max() <= 1e-9 * abs(first).max()


def _columns(T: Array) -> sparse.csr_array:
    """The columns as rows that are stored alike if they are equal."""
    columns = sparse.csr_array(T.T).sorted_indices()
    columns.eliminate_zeros()
    return columns


def _first_entries(T: Array) -> np.ndarray:
    """The first row at which each column is not zero."""
    columns = _columns(T)
    return columns.indices[columns.indptr[:-1][np.diff(columns.indptr) > 0]]
