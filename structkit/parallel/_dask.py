"""Dask arrays and frames. Every task is pure, so the scheduler can redo the work of a lost worker."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from .._backend._batches import take_rows
from .._base import IncompatibleError
from ._mapped import MappedRows
from ._shards import Shards, add_fields, added, joined, located, require_rows
from ._threads import threads


class DaskRows(Shards):
    """One delayed block per chunk of rows. ``homes`` are the workers that hold each chunk, if it was persisted."""

    def __init__(self, blocks: list[Any], sizes: list[int], homes: list[Any] | None = None) -> None:
        self.blocks, self.sizes, self.homes = blocks, sizes, homes or [None] * len(blocks)

    @classmethod
    def of(cls, rows: Any) -> Self:
        """Cut a Dask array, frame or series by its own chunks of rows. A frame's blocks stay frames."""
        if isinstance(rows, da.Array):
            rows = rows.copy().compute_chunk_sizes() if np.isnan(rows.shape).any() else rows
            rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
            blocks, sizes = list(rows.to_delayed().ravel()), rows.chunks[0]
        else:
            blocks = rows.to_delayed()
            sizes = dask.compute(*map(dask.delayed(len), blocks))
        client = _current_client()
        held = {} if client is None else client.who_has(client.futures_of(rows))
        return cls(blocks, list(sizes), [held.get(block.key) for block in blocks])

    def derive(self, function: Callable[..., Any], others: tuple[Any, ...], sizes: list[int]) -> Self:
        # As a task of its own, a function and the arrays that it holds travel to each worker once.
        shared = dask.delayed(_Holder(function), traverse=False)

        def task(i: int, first_row: int) -> Any:
            # Left to itself, the scheduler moves many chunks to the worker that has the function.
            where = {"workers": list(self.homes[i]), "allow_other_workers": True} if self.homes[i] else {}
            with dask.annotate(**where):
                blocks = (None if shards is None else shards.blocks[i] for shards in (self, *others))
                return dask.delayed(_call)(shared, first_row, *blocks)

        tasks = [task(i, first_row) if sizes[i] else None for i, first_row in enumerate(self.bounds[:-1])]
        return type(self)(tasks, sizes, self.homes)

    def collect(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        return list(dask.compute(*self._tasks(function, others)))

    def total(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        tasks = self._tasks(partial(located, function), others)
        client = _current_client()
        if client is None:
            step = 4 * dask.system.CPU_COUNT
            return added(terms for first in range(0, len(tasks), step) for terms in dask.compute(*tasks[first:][:step]))
        from distributed import as_completed

        # Each worker adds up its own terms, so that one sum per worker crosses the network, however many chunks.
        sums: dict[Any, Any] = {}
        for future in as_completed(client.compute(tasks)):
            if future.status != "finished" and (error := future.exception()) is not None:
                raise error
            place = next(iter(client.who_has([future]).get(future.key, ())), None)
            where = {} if place is None else {"workers": [place], "allow_other_workers": True}
            sums[place] = client.submit(_add, sums[place], future, priority=1, **where) if place in sums else future
        return added(map(copy.deepcopy, client.gather(list(sums.values()))))

    @property
    def processes(self) -> int:
        client = _current_client()
        return dask.system.CPU_COUNT if client is None else max(1, sum(client.nthreads().values()))

    def persisted(self) -> Self:
        return type(self)(list(dask.persist(*self.blocks)), self.sizes)

    def align(self, values: Any, name: str) -> Self:
        if not isinstance(values, DaskRows) and not dask.is_dask_collection(values):
            pieces = map(MappedRows(int, self.sizes).align(values, name).piece, range(len(self.sizes)))
            return type(self)([dask.delayed(piece, traverse=False) for piece in pieces], self.sizes)
        other: Any = values if isinstance(values, DaskRows) else self.of(values)
        require_rows(len(other), len(self), name)
        if other.sizes == self.sizes:
            return other
        return type(self)([other._span(a, b) if a < b else None for a, b in pairwise(self.bounds)], self.sizes)

    def deliver(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> Any:
        first = function(self.head, *(None if other is None else other.head for other in others))
        results = self.apply(function, *others)
        if hasattr(first, "iloc"):
            from dask.dataframe import from_delayed

            if not hasattr(self.head, "iloc"):  # the queries have no index, so rows are numbered across the chunks
                results = results.derive(_numbered, (), self.sizes)
            with dask.config.set({"dataframe.convert-string": False}):
                return from_delayed([b for b in results.blocks if b is not None], first.iloc[:0], verify_meta=False)
        if not isinstance(first, np.ndarray) and not sparse.issparse(first):
            raise IncompatibleError("Only arrays and pandas frames can be lazy. Call this with X.map_blocks.")
        chunks = [
            da.from_delayed(block, (size, *first.shape[1:]), first.dtype, meta=first[:0])
            for block, size in zip(results.blocks, self.sizes, strict=True)
            if size
        ]
        return da.concatenate(chunks)

    def _span(self, start: int, stop: int) -> Any:
        """These rows as one delayed block."""
        pieces = [
            dask.delayed(take_rows)(block, slice(max(start - a, 0), stop - a))
            for block, (a, b) in zip(self.blocks, pairwise(self.bounds), strict=True)
            if max(a, start) < min(b, stop)
        ]
        return dask.delayed(joined)(pieces)

    def _tasks(self, function: Callable[..., Any], others: tuple[Any, ...]) -> list[Any]:
        return [task for task in self.derive(function, others, self.sizes).blocks if task is not None]


class _Holder:
    """Keeps Dask from taking a function for a task to run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(holder: _Holder, first_row: int, *blocks: Any) -> Any:
    with threads(1):  # the worker's own threads run the other chunks
        return holder.function(first_row, *blocks)


def _add(first: Any, second: Any) -> list[Any]:
    totals = list(copy.deepcopy(first))
    add_fields(totals, second)
    return totals


def _numbered(first_row: int, frame: Any) -> Any:
    return frame.set_axis(range(first_row, first_row + len(frame)))


def _current_client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None
