"""A kernel matrix as the iterative solver reads it: by strips of tiles, which are kept or computed again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import _array, _tiles
from .._backend._batches import row_cutter, rows_of
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import run, spans

# A row's scale of distance is that to this neighbour within its group, which a few copies of it do not fool.
_SCALE_NEIGHBOUR = 8
# A pass is split into at most this many partial sums, however many threads there are.
_PARTIAL_SUMS = 64


class Gram(NamedTuple):
    """``S K S``, where ``K`` is ``tile(samples, samples)`` and ``S`` has ``root`` on its diagonal."""

    tile: Callable[[Array, Array], Array]
    samples: Array
    root: Array
    #: That of ``K``.
    diagonal: Array
    #: The time of one entry, in multiply-adds.
    cost: float
    #: The samples as `Single`, if ``tile`` can work in that precision.
    singles: Array = None

    @property
    def n(self) -> int:
        return len(self.root)

    def take(self, rows: np.ndarray) -> "Gram":
        """The matrix of these rows, in this order."""
        samples, root, diagonal = (rows_of(part, rows) for part in (self.samples, self.root, self.diagonal))
        return Gram(self.tile, samples, root, diagonal, self.cost, None if self.singles is None else self.singles[rows])

    def reader(self, dtype: str) -> Callable[[Any, Any], Array]:
        """A function from rows and columns, each a span or row numbers, to a new block of ``K``."""
        samples = self.singles if dtype == "float32" and self.singles is not None else self.samples
        cut = row_cutter(samples)

        def read(*sides: Any) -> Array:
            tile = self.tile(*(cut(side) if isinstance(side, slice) else samples[side] for side in sides))
            if _array.on_device(tile):
                return tile
            with np.errstate(over="ignore"):  # the solver tries a few tiles before it trusts float32
                return np.ascontiguousarray(tile, dtype)

        return read

    def block(self, rows: Any, columns: Any, dtype: str = "float64") -> Array:
        """A new block of ``S K S``."""
        block = self.reader(dtype)(rows, columns)
        block *= _array.copied(self.root[rows, None], dtype)
        block *= _array.copied(self.root[columns], dtype)
        return block


class Strips:
    """One process's strips of the lower triangle, in one precision, and the earlier rows that each is nearest to.

    The share ``kept`` of each strip stays in memory. A tile that is computed again has the same bits, so memory
    changes only the time.
    """

    def __init__(self, gram: Gram, strips: list[slice], dtype: str, kept: float, k: int, shift: float) -> None:
        self.gram, self.strips, self.dtype, self.width = gram, strips, dtype, 3 * tiling(gram.root).columns
        # Correlations are the entries times these on both sides.
        scales = _array.copied(gram.root * (gram.root**2 * gram.diagonal + shift) ** -0.5, dtype)
        found = run(lambda rows: self._build(rows, kept, k, scales), strips, label="Kernel matrix")
        self.kept = {rows.start: tiles for rows, (tiles, _) in zip(strips, found, strict=True)}
        self.groups = [(rows, near) for rows, (_, near) in zip(strips, found, strict=True)]

    def __sizeof__(self) -> int:
        # Dask then leaves the strips where they are, and sends its tasks to them.
        return sum(tile.nbytes for tiles in self.kept.values() for tile in tiles) + 2**20

    def times(self, V: Array, dtype: str) -> Array:
        """These strips' part of ``V @ K`` in float64, from tiles and sums in ``dtype``."""
        V, read, total = _tiles.aligned(V.shape, V, dtype, V), self.gram.reader(dtype), _array.zeros(V.shape, V)

        def partial_sum(strips: list[slice]) -> Array:
            part = _tiles.aligned((len(V), strips[0].stop), V, dtype, 0)
            for rows in strips:
                kept = iter(self.kept[rows.start] if dtype == self.dtype else ())
                for columns in self._columns(rows):
                    tile = next(kept, None)
                    tile = read(rows, columns) if tile is None else tile
                    # A tile on the diagonal is its own mirror image.
                    mirrored = _array.copied(V[:, rows], dtype) if columns == rows else part[:, columns]
                    _tiles.add_both_ways_inplace(part[:, rows], mirrored, tile, V[:, columns], V[:, rows])
            return part

        def add(part: Array) -> None:
            total[:, : part.shape[1]] += part

        size = max(4, -(-len(self.strips) // _PARTIAL_SUMS))
        run(partial_sum, [self.strips[span] for span in spans(len(self.strips), size)], consume=add)
        return total

    def _columns(self, rows: slice) -> list[slice]:
        return [rows, *spans(rows.start, self.width)]

    def _build(self, rows: slice, kept: float, k: int, scales: Array) -> tuple[list[Array], np.ndarray]:
        """The tiles to keep, and the ``k`` earlier rows that are nearest to a row here, each on its own scale."""
        read, height, tiles = self.gram.reader(self.dtype), rows.stop - rows.start, []
        # One allocation a strip is large enough for the system to back it with huge pages.
        room, gaps = _tiles.aligned((1, height * int(kept * rows.stop)), scales, self.dtype)[0], np.empty(rows.start)
        for columns in self._columns(rows):
            tile, size = read(rows, columns), height * (columns.stop - columns.start)
            if columns == rows:
                within = np.sort(_array.to_host(1 - scales[rows, None] * tile * scales[rows]), axis=1)
                units = 1 / np.maximum(within[:, min(_SCALE_NEIGHBOUR, height - 1)], np.finfo(self.dtype).eps)
                units = _array.to_device_of(units, tile)
            else:
                gaps[columns] = _array.to_host(_tiles.least_gaps(tile, scales[rows], scales[columns], units))
            if size <= len(room):
                tiles.append(room[:size].reshape(tile.shape))
                tiles[-1][...] = tile
            room = room[size:]
        return tiles, np.sort(np.argpartition(gaps, k)[:k]) if len(gaps) > k else np.arange(len(gaps))
