"""The named groups of columns of a `Product`: from a table to one tuple of parts per row, and back."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from ..._backend._batches import object_array
from ..._data._frames import frame_library, in_column_order
from ._product_loss import rows_of


class Groups:
    """The columns that the keys of ``spaces`` name: one, or a tuple of them."""

    def __init__(self, spaces: Mapping[Any, Any]) -> None:
        self.keys = list(spaces)
        self.columns = [_columns(key, space) for key, space in spaces.items()]
        self.names = list(chain.from_iterable(self.columns))
        if len(set(self.names)) < len(self.names) or not all(self.columns):
            raise ValueError(f"Each key of a Product must name columns that no other names; got {self.keys}.")

    def joined(self, Y: Any, name: str) -> Any:
        """A table with these columns as one tuple of parts per row. Rows of parts stay as they are."""
        if isinstance(Y, Mapping):
            raise ValueError(f"{name} must be a data frame with the columns {self.names}; got a dict. Convert it.")
        if frame_library(Y) or getattr(Y, "ndim", 1) == 2:
            if (width := Y.shape[1]) != len(self.names) and not frame_library(Y):
                raise ValueError(f"{name} has {width} columns. Give {self.names}, in that order or in a data frame.")
            Y = rows_of(in_column_order(Y, self.names, name))
        elif len(self.names) == len(self.keys) or not isinstance(Y, list) or set(map(_width, Y)) != {len(self.names)}:
            return Y
        cuts, stops = [], np.cumsum(list(map(len, self.columns))).tolist()
        for key, start, stop in zip(self.keys, [0, *stops], stops, strict=False):
            cuts.append(slice(start, stop) if isinstance(key, tuple) else start)
        return object_array(tuple(row[cut] for cut in cuts) for row in Y)

    def spread(self, Z: np.ndarray) -> np.ndarray:
        """Undo `joined`: a table of objects."""
        are_wide = [isinstance(key, tuple) for key in self.keys]
        cells = (
            cell
            for row in Z
            for part, is_wide, columns in zip(row, are_wide, self.columns, strict=True)
            for cell in (part if is_wide and len(part) == len(columns) else [part])
        )
        return object_array(cells).reshape(len(Z), -1)


def _columns(key: Any, space: Any) -> list[Any]:
    """A space whose labels are the columns reads them in its own order."""
    if not isinstance(key, tuple):
        return [key]
    labels = getattr(space, "labels", None)
    return list(labels if isinstance(labels, list | tuple | np.ndarray) and set(labels) == set(key) else key)


def _width(row: Any) -> int | None:
    return len(row) if isinstance(row, list | tuple) else None
