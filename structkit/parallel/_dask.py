"""Dask arrays. Every task is pure, so the scheduler can redo the work of a lost worker."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

from .._base import IncompatibleError
from ._mapped import MappedRows
from ._shards import Shards, add_fields, added, located, require_rows
from ._threads import threads


class DaskRows(Shards):
    """One delayed block per chunk of rows. ``homes`` are the workers that hold each chunk, if it was persisted."""

    def __init__(self, blocks: list[Any], sizes: list[int], homes: list[Any] | None = None) -> None:
        self.blocks, self.sizes, self.homes = blocks, sizes, homes or [None] * len(blocks)

    @classmethod
    def of(cls, array: Any) -> Self:
        """Cut a Dask array by its own chunks of rows."""
        array = _with_known_sizes(array).rechunk(dict.fromkeys(range(1, array.ndim), -1))
        blocks, client = list(array.to_delayed().ravel()), _current_client()
        held = {} if client is None else client.who_has(client.futures_of(array))
        return cls(blocks, list(array.chunks[0]), [held.get(block.key) for block in blocks])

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

    def align(self, values: Any, name: str) -> Self:
        if isinstance(values, DaskRows):
            return values  # type: ignore[return-value]
        if isinstance(values, da.Array):
            values = _with_known_sizes(values)
            require_rows(len(values), len(self), name)
            if values.chunks[0] == tuple(self.sizes):
                return self.of(values)
            return type(self)([self.of(values[a:b].rechunk(-1)).blocks[0] for a, b in self._spans()], self.sizes)
        pieces = MappedRows(int, self.sizes).align(values, name)
        return type(self)([dask.delayed(pieces.piece(i), traverse=False) for i in range(len(self.sizes))], self.sizes)

    def deliver(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> Any:
        first = function(self.head, *(None if other is None else other.head for other in others))
        if not hasattr(first, "dtype"):
            raise IncompatibleError("Only array results can be lazy. Call this on a block, with X.map_blocks.")
        results, tail = self.apply(function, *others), first.shape[1:]
        chunks = [
            da.from_delayed(block, (size, *tail), first.dtype, meta=first[:0])
            for block, size in zip(results.blocks, self.sizes, strict=True)
            if size
        ]
        return da.concatenate(chunks)

    def _spans(self) -> Any:
        return zip(self.bounds, self.bounds[1:], strict=False)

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


def _with_known_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _current_client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None
