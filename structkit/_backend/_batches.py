"""Batches of samples. A batch is an array, a CSR matrix or a 1-D object array, one sample per row."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from .._base import Array


def object_array(items: Iterable[Any]) -> np.ndarray:
    """A 1-D array of the items, which NumPy would otherwise unpack or refuse as ragged."""
    return np.fromiter(items, dtype=object)


def dense(batch: Array) -> Array:
    """The batch itself, or its dense form if it is sparse."""
    return batch.toarray() if sparse.issparse(batch) else batch


def rows_of(batch: Array, rows: Any) -> Array:
    """``batch[rows]``. SciPy cuts a span from a CSR array entry by entry, which takes longer than multiplying it."""
    if type(batch) is not sparse.csr_array or type(rows) is not slice or rows.step is not None:
        return batch[rows]
    start, stop, _ = rows.indices(batch.shape[0])
    starts = batch.indptr[start : max(start, stop) + 1]
    entries, shape = slice(starts[0], starts[-1]), (len(starts) - 1, batch.shape[1])
    return sparse.csr_array((batch.data[entries], batch.indices[entries], starts - starts[0]), shape)


def take_rows(data: Any, rows: slice | np.ndarray) -> Any:
    """These rows of data as users hold it, in the same form: a list, frame, array, sparse matrix, shards or None."""
    if sparse.issparse(data):
        return rows_of(data.tocsr(), rows)
    if hasattr(data, "ndim") and not hasattr(data, "iloc"):
        return data[rows]
    if isinstance(data, list | tuple):
        return data[rows] if isinstance(rows, slice) else [data[row] for row in np.asarray(rows).tolist()]
    return None if data is None else _safe_indexing(indexable(data)[0], rows)


def row_cutter(batch: Array) -> Callable[[slice], Array]:
    """A function from a span to those rows. Cutting a sparse table is slow, so each of its cuts is kept."""
    if not sparse.issparse(batch):
        return batch.__getitem__
    cuts = {(0, batch.shape[0]): batch}

    def cut(span: slice) -> Array:
        if (span.start, span.stop) not in cuts:
            cuts[span.start, span.stop] = rows_of(batch, span)
        return cuts[span.start, span.stop]

    return cut


def stack(batches: Sequence[Any]) -> Any:
    """Join batches by rows. Tuples of batches are joined field by field."""
    first = batches[0]
    if len(batches) == 1 or first is None:
        return first
    if isinstance(first, tuple):
        fields = [stack(field) for field in zip(*batches, strict=True)]
        return getattr(type(first), "_make", tuple)(fields)
    if any(map(sparse.issparse, batches)):
        return sparse.vstack([b if sparse.issparse(b) else sparse.csr_array(b) for b in batches], format="csr")
    if isinstance(first, np.ndarray):
        return np.concatenate(batches)
    from array_api_compat import array_namespace

    return array_namespace(first).concat(batches)


def with_column(table: Array, value: float) -> Array:
    """A dense or CSR table with one more column, which is constant."""
    column = np.full((table.shape[0], 1), value)
    return sparse.hstack([table, sparse.csr_array(column)], "csr") if sparse.issparse(table) else np.c_[table, column]


def distinct(batch: Array) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct sample, in order, and each row's position in that list."""
    n = batch.shape[0]
    firsts: dict[Hashable, int] = {}
    own_first = np.fromiter(map(firsts.setdefault, row_keys(batch), range(n)), np.intp, n)
    rows, positions = np.fromiter(firsts.values(), np.intp, len(firsts)), np.empty(n, np.intp)
    positions[rows] = np.arange(len(rows))
    return rows, positions[own_first]


def row_keys(batch: Array) -> list[Hashable]:
    """One hashable key per row. Equal samples have equal keys, also across batches of one form."""
    if sparse.issparse(batch):
        columns, values = batch.indices.astype(np.int64), batch.data.astype(np.float64)
        spans = map(slice, batch.indptr[:-1], batch.indptr[1:])
        return [columns[span].tobytes() + values[span].tobytes() for span in spans]
    if batch.dtype.kind == "f":
        # Adding zero turns -0.0 into 0.0; bytes make NaN equal to itself.
        return _row_bytes(np.add(batch, 0.0, dtype=np.float64))
    if batch.dtype.kind in "biu" and batch.ndim > 1:
        exact = np.float64 if batch.dtype.itemsize < 8 or abs(batch).max(initial=0) < 2**53 else batch.dtype
        return _row_bytes(batch.astype(exact))
    items = batch.tolist()
    return items if _are_scalars(items) else list(map(_frozen, items))


def _are_scalars(items: Iterable[Any]) -> bool:
    return set(map(type, items)) <= {str, int, float}


def _row_bytes(batch: np.ndarray) -> list[Hashable]:
    if batch.size == 0:
        return [b""] * len(batch)
    rows = np.ascontiguousarray(batch).reshape(len(batch), -1)
    return rows.view(f"V{rows[0].nbytes}").ravel().tolist()


def _frozen(item: Any) -> Hashable:
    if isinstance(item, np.ndarray):
        return item.shape, _frozen(item.ravel().tolist())
    if isinstance(item, list | tuple):
        return tuple(item) if _are_scalars(item) else tuple(map(_frozen, item))
    if isinstance(item, Set):
        return frozenset(item)
    if isinstance(item, Mapping):
        return Mapping, frozenset((key, _frozen(value)) for key, value in item.items())
    try:
        hash(item)
    except TypeError:
        return id, id(item)
    return item


def weighted_stand_ins(weights: np.ndarray) -> np.ndarray:
    """Each row's own number or, if its weight is 0, that of the heaviest row."""
    return np.where(np.asarray(weights) > 0, np.arange(len(weights)), np.argmax(weights))
