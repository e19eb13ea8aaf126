"""Memory-mapped arrays, read one piece at a time."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from .._backend._batches import take_rows
from ._progress import progress
from ._shards import Shards, added, joined, require_rows, row_count

# Smaller mapped arrays, such as those that joblib hands to its workers, are treated like any other array.
LARGE_ENTRIES = 2**24
_PIECE_ENTRIES = 2**22
_PIECE_ROWS = 2**17


class MappedRows(Shards):
    """Shards that are computed on demand, one after the other: ``piece(i)`` is shard ``i``."""

    is_remote = False

    def __init__(self, piece: Callable[[int], Any], sizes: list[int], array: Any = None) -> None:
        self.piece, self.sizes, self.array = piece, sizes, array

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        """Cut a mapped array."""
        n, rows = len(array), int(np.clip(_PIECE_ENTRIES // array[0].size, 1, _PIECE_ROWS))
        return cls(
            lambda i: np.asarray(array[i * rows : (i + 1) * rows]), [min(rows, n - i) for i in range(0, n, rows)], array
        )

    def derive(self, function: Callable[..., Any], others: tuple[Any, ...], sizes: list[int]) -> Self:
        bounds = self.bounds
        return type(self)(lambda i: function(bounds[i], *self._blocks(i, others)), sizes)

    def collect(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        bounds = self.bounds
        return [function(bounds[i], *self._blocks(i, others)) for i in self._filled()]

    def total(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> list[Any]:
        return added(function(*self._blocks(i, others)) for i in self._filled())

    def align(self, values: Any, name: str) -> Self:
        require_rows(row_count(values), len(self), name)
        if isinstance(values, MappedRows) and values.sizes == self.sizes:
            return values  # type: ignore[return-value]
        values, bounds = np.asarray(values) if isinstance(values, np.memmap) else values, self.bounds
        return type(self)(lambda i: take_rows(values, slice(bounds[i], bounds[i + 1])), self.sizes)

    def deliver(self, function: Callable[..., Any], others: tuple[Any, ...] = ()) -> Any:
        return joined(self.apply(function, *others).collect(lambda _, block: block))

    def _filled(self) -> Iterator[int]:
        filled = np.flatnonzero(self.sizes).tolist()
        return iter(progress(filled, len(filled), "Reading"))

    def _blocks(self, i: int, others: tuple[Any, ...]) -> list[Any]:
        return [None if shards is None else shards.piece(i) for shards in (self, *others)]
