"""The container in which the user gave the outputs, so that predictions come back in one like it."""

import sys
from importlib import import_module
from typing import Any

import numpy as np


def frame_library(values: Any) -> str | None:
    """``"pandas"`` or ``"polars"`` if ``values`` is a data frame of that library."""
    if type(values) is not np.ndarray:
        for library in ("pandas", "polars"):
            if library in sys.modules and isinstance(values, sys.modules[library].DataFrame):
                return library
    return None


class FrameForm:
    """The library and column names of a data frame."""

    def __init__(self, frame: Any) -> None:
        self.library = str(frame_library(frame))
        self.columns = list(frame.columns)

    def build(self, table: np.ndarray) -> Any:
        """A frame with these columns."""
        if self.library == "pandas":
            return import_module("pandas").DataFrame(table, columns=self.columns)
        rows = table.tolist() if table.dtype == object else table
        return import_module("polars").DataFrame(rows, schema=self.columns, orient="row")


def in_column_order(values: Any, columns: list[Any] | None, name: str) -> Any:
    """A frame with its columns in the given order. Anything else, or any frame if there is no order, as it is."""
    if columns is None or not frame_library(values) or list(values.columns) == columns:
        return values
    if odd := set(values.columns) ^ set(columns):
        raise ValueError(f"The columns of {name} differ from those expected, in {sorted(odd, key=str)[:10]}.")
    return values[columns]


def column_names(values: Any) -> list[Any] | None:
    """The columns of a data frame, or None for anything else."""
    return list(values.columns) if frame_library(values) else None


def columns_of(form: FrameForm | None) -> list[Any] | None:
    """The column names, if there is a frame."""
    return None if form is None else form.columns
