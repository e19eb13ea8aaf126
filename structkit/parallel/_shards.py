"""Rows that are not all in this process's memory."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

import narwhals as nw
import numpy as np
from scipy import sparse

from .._backend._batches import object_array, stack, take_rows
from .._base import Array


class Shards:
    """A batch cut by rows into shards, which live on disk, on a cluster's workers or on MPI ranks.

    A backend defines `derive`, `collect`, `total`, `align` and `deliver`. Their functions take one block of this
    batch and of each of ``others``, which are cut alike or None. No function ever sees an empty shard.
    """

    #: The number of rows in each shard.
    sizes: list[int]
    #: Whether the rows are on other processes, so that an estimator that needs them all must refuse.
    is_remote = True

    def derive(self, function: Callable[..., Any], others: tuple[Any, ...], sizes: list[int]) -> Self:
        """The shards ``function(first_row, *blocks)``, which have these sizes. May be lazy."""
        raise NotImplementedError

    def collect(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        """``function(first_row, *blocks)`` for each shard, in order, in this process."""
        raise NotImplementedError

    def total(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        """The sum over the shards, field by field, of ``function(*blocks)``."""
        raise NotImplementedError

    def align(self, values: Any, name: str) -> Self:
        """A user's outputs or weights, cut like this batch."""
        raise NotImplementedError

    def deliver(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> Any:
        """``function(*blocks)`` for all rows, in the form in which this backend's users expect results."""
        raise NotImplementedError

    @property
    def processes(self) -> int:
        """How many shards can be worked on at once."""
        return len(self.sizes)

    def persisted(self) -> Self:
        """These shards, computed once and held where they are."""
        return self

    def broadcast(self, value: Any) -> Any:
        """A value, such as a seed, made the same in every process that runs the fit."""
        return value

    @contextmanager
    def guard(self) -> Iterator[int | None]:
        """Enclose a fit, so that all its processes fail together. Yields a thread count, or None."""
        yield None

    def apply(self, function: Callable[..., Any], *others: Any) -> Self:
        """The shards ``function(*blocks)``, row for row."""
        return self.derive(partial(located, function), others, self.sizes)

    def subset(self, rows: np.ndarray) -> Self:
        """These rows, which are sorted, left where they are."""
        sizes = np.diff(np.searchsorted(rows, self.bounds)).tolist()
        return self.derive(partial(_rows_within, rows), (), sizes)

    @property
    def bounds(self) -> list[int]:
        """The first row of each shard, and then the number of rows."""
        return np.cumsum([0, *self.sizes]).tolist()

    @cached_property
    def head(self) -> Array:
        """The first row, as a batch: it shows the width, dtype and storage of all."""
        return self[np.zeros(1, np.intp)]

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(self.sizes), *getattr(self.head, "shape", ())[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return sum(self.sizes)

    def __getitem__(self, rows: Any) -> Array:
        """Bring these rows into this process."""
        if isinstance(rows, slice) and rows == slice(1):
            return self.head
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        wanted, positions = np.unique(rows, return_inverse=True)
        parts = self.subset(wanted).collect(lambda _, block: block)
        return take_rows(joined(parts), positions)


def located(function: Callable[..., Any], first_row: int, *blocks: Any) -> Any:
    """Call ``function`` on a shard. Its errors count rows from the shard's start, so say where that is."""
    try:
        return function(*blocks)
    except ValueError as error:
        if first_row:
            error.args = (f"In the shard that starts at row {first_row}: {error}",)
        raise


def row_count(values: Any) -> int:
    """The length of an array, a sparse matrix, a frame or a list."""
    return values.shape[0] if sparse.issparse(values) else len(values)


def _rows_within(rows: np.ndarray, first_row: int, block: Any) -> Any:
    start, stop = np.searchsorted(rows, [first_row, first_row + row_count(block)])
    return take_rows(block, rows[start:stop] - first_row)


def joined(parts: list[Any]) -> Any:
    """Join data as users hold it by rows. Frames are matched by name, and a mix of forms takes the most general."""
    if all(isinstance(part, tuple) and not isinstance(part[0], tuple) and np.iterable(part[0]) for part in parts):
        return tuple(joined(list(field)) for field in zip(*parts, strict=True))  # one batch for each part of a product
    libraries = {type(part).__module__.partition(".")[0] for part in parts}
    if libraries == {"pandas"}:
        return __import__("pandas").concat(parts)
    tables = [nw.from_native(part, eager_only=True, pass_through=True) for part in parts]
    if frames := [table for table in tables if isinstance(table, nw.DataFrame)]:
        return nw.concat([_as_frame(table, frames[0]) for table in tables], how="diagonal").to_native()
    if any(map(sparse.issparse, parts)):
        return stack(parts)
    if libraries == {"polars"}:
        return __import__("polars").concat(parts)
    arrays = [np.asarray(part) for part in parts if hasattr(part, "__array__")]
    if len(arrays) == len(parts) and len({(array.dtype.kind in "US", array.shape[1:]) for array in arrays}) == 1:
        return stack(arrays)
    rows = [row for part in parts for row in (np.asarray(part).tolist() if hasattr(part, "__array__") else part)]
    return object_array(rows) if any(array.dtype == object and array.ndim == 1 for array in arrays) else rows


def _as_frame(table: Any, like: Any) -> Any:
    is_frame = isinstance(table, nw.DataFrame)
    if is_frame and table.implementation == like.implementation:
        return table
    columns = [column.to_numpy() for column in table.iter_columns()] if is_frame else np.asarray(table).T
    names = table.columns if is_frame else like.columns
    return nw.from_dict(dict(zip(names, columns, strict=True)), backend=like.implementation)


def added(terms: Iterable[Any]) -> list[Any]:
    """The sum, field by field, of sequences of new arrays. The first is overwritten."""
    totals: list[Any] = []
    for fields in terms:
        add_fields(totals, fields)
    return totals


def add_fields(totals: list[Any], fields: Any) -> None:
    """One step of `added`."""
    if not totals:
        totals.extend(fields)
        return
    for position, field in enumerate(fields):
        totals[position] += field


def require_rows(found: int, expected: int, name: str) -> None:
    """Refuse outputs or weights that do not match the inputs."""
    if found != expected:
        raise ValueError(f"X has {expected} rows, but {name} has {found}. Give one per row.")
