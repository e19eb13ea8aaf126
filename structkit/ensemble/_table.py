"""Experts' predictions and true outputs as users hold them, read block by block."""

from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from .._backend._batches import dense, object_array
from .._data._frames import in_memory, is_missing
from .._data._labels import as_array, narrowest, split_rows
from ._labels import encode

_BLOCK_ENTRIES = 2**20


class NamedTable(np.ndarray):
    """The array from `Experts`, with what it cannot say of the frames behind it. Arrays made from it know neither."""

    #: The names of the positions, and the inputs, whose index the predictions take.
    positions: list[Any] | None = None
    queries: Any = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


@dataclass
class Table:
    """Labels of ``p`` experts. Flattened, each row is ``p`` runs of ``lengths[row]`` labels; a *cell* is one position.

    ``labels`` is (n, p, l) or flat. ``form`` says what the user gave: one label per row (``"single"``), a 3-D
    ``"array"``, or sequences that are nested in ``"lists"`` or in an object array.
    """

    labels: np.ndarray
    lengths: np.ndarray
    p: int
    form: str

    def __post_init__(self) -> None:
        self.starts = np.concatenate([[0], np.cumsum(self.lengths)])
        self.width = int(self.lengths.max())

    def __len__(self) -> int:
        return len(self.lengths)

    def blocks(self, start: int = 0, stop: int | None = None) -> list[slice]:
        """Spans of rows that are small enough for the cache."""
        stop = len(self) if stop is None else stop
        goals = np.arange(self.starts[start], self.starts[stop], max(1, _BLOCK_ENTRIES // self.p))
        edges = sorted({start, stop, *np.searchsorted(self.starts, goals[1:]).tolist()})
        return [slice(*pair) for pair in pairwise(edges)]

    def cells(self, rows: slice) -> slice:
        return slice(int(self.starts[rows.start]), int(self.starts[rows.stop]))

    def flat(self, rows: slice) -> np.ndarray:
        if self.labels.ndim == 3:
            return np.ascontiguousarray(self.labels[rows]).reshape(-1)
        cells = self.cells(rows)
        return self.labels[self.p * cells.start : self.p * cells.stop]

    def places(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of a block, its row in the block and its position."""
        row = np.repeat(np.arange(rows.stop - rows.start), self.lengths[rows])
        return row, np.arange(len(row)) - (self.starts[rows] - self.starts[rows.start])[row]

    def indices(self, rows: slice) -> np.ndarray:
        """For each cell of a block and each expert, the index of its label in `flat`, shape (cells, p)."""
        row, position = self.places(rows)
        first = self.p * (np.arange(len(row)) - position) + position
        return first[:, None] + self.lengths[rows][row, None] * np.arange(self.p)

    def outputs(self, labels: np.ndarray, ragged: bool) -> np.ndarray:
        """One label per cell, as an array of outputs."""
        if ragged:
            return split_rows(labels.tolist(), self.lengths, list)
        labels = narrowest(labels.tolist()) if labels.dtype == object else labels
        return labels if self.form == "single" else labels.reshape(len(self), self.width)


def is_sequence(value: Any) -> bool:
    """Whether a value is a run of labels. A string is one label."""
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0


def read_predictions(P: Any) -> Table:
    """Read an array (n, p, l) or (n, p), or for each row p sequences of one length."""
    rows = as_rows(P, "P")
    if isinstance(rows, np.ndarray) and not _holds_sequences(rows):
        if rows.ndim not in (2, 3) or rows.size == 0:
            raise ValueError(f"P must have shape (rows, experts, positions), with none empty; got {rows.shape}.")
        labels = np.atleast_3d(rows)
        form = "array" if rows.ndim == 3 else "single"
        return Table(labels, np.full(len(rows), labels.shape[2], dtype=np.int64), rows.shape[1], form)

    for row, experts in enumerate(rows):
        if not is_sequence(experts) or len(experts) == 0:
            raise ValueError(f"P row {row} is {experts!r}, but must hold one prediction for each expert.")
        if len(experts) != len(rows[0]):
            raise ValueError(
                f"P row {row} has {len(experts)} experts, but row 0 has {len(rows[0])}. "
                "Give None for an expert that abstains."
            )
    runs = [
        run for experts in rows for run in (experts if isinstance(experts, list | tuple) else as_array(experts, "P"))
    ]
    p = len(rows[0])
    if not any(map(is_sequence, runs)):
        return Table(_joined([runs]), np.ones(len(rows), dtype=np.int64), p, "single")
    sizes = np.array([len(run) if is_sequence(run) else -1 for run in runs], dtype=np.int64).reshape(-1, p)
    lengths = sizes[np.arange(len(sizes)), (sizes >= 0).argmax(axis=1)]
    for row, expert in np.argwhere((sizes != lengths[:, None]) | (sizes < 0)).tolist():
        run = runs[row * p + expert]
        if is_sequence(run):
            raise ValueError(
                f"P row {row}: expert {expert} has {len(run)} labels, but expert {(sizes[row] >= 0).argmax()} has "
                f"{lengths[row]}. Pad with None where an expert abstains."
            )
        if lengths[row] < 0 or not is_missing(run):
            raise ValueError(f"P row {row}: expert {expert} has {run!r}, not a list with a label for each position.")
        runs[row * p + expert] = [None] * lengths[row]
    return Table(_joined(runs), lengths, p, "lists")


def read_truth(Y: Any, table: Table) -> Table:
    """Read the true outputs of the rows of ``table``, as a table of one expert."""
    if Y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    rows = as_rows(Y, "Y")
    if len(rows) != len(table):
        hint = " Stack the experts along axis 1, not 0." * (len(rows) == table.p)
        raise ValueError(f"Y has {len(rows)} rows, but P has {len(table)}. Give one output per row.{hint}")
    if isinstance(rows, np.ndarray) and not _holds_sequences(rows):
        if rows.ndim > 2:
            raise ValueError(f"Y must have shape (rows, positions); got {rows.shape}.")
        labels = rows.reshape(len(rows), 1, rows.size // len(rows))
        lengths = np.full(len(rows), labels.shape[2], dtype=np.int64)
    else:
        runs = [run if is_sequence(run) else [run] for run in rows]
        labels, lengths = _joined(runs), np.array(list(map(len, runs)), dtype=np.int64)
    if (odd := lengths != table.lengths).any():
        row = int(odd.argmax())
        hint = " A string is one label: use list(text) for its letters." * isinstance(rows[row], str)
        raise ValueError(
            f"Y row {row} has {lengths[row]} labels, but the experts give {table.lengths[row]} for that row. "
            f"Give one true label per position.{hint}"
        )
    truth = Table(labels, lengths, 1, table.form)
    if labels.dtype.kind not in "biuSU" and (absent := encode(labels.ravel(), None).abstained()).any():
        row = int(np.searchsorted(truth.starts, absent.argmax(), "right")) - 1
        raise ValueError(f"Y row {row} has a missing label. Only experts may abstain: fill it in or drop the row.")
    return truth


def as_rows(values: Any, name: str) -> Any:
    """A list or tuple as it is, and any other table as an array."""
    if not isinstance(values := dense(in_memory(values)), list | tuple):
        values = np.atleast_1d(as_array(values if hasattr(values, "__len__") else np.asarray(values), name))
    if len(values) == 0:
        raise ValueError(f"{name} has no rows. Give at least one.")
    return values


def _holds_sequences(array: np.ndarray) -> bool:
    if array.dtype != object or array.ndim > 2:
        return False
    return is_sequence(next((value for value in array.flat if not is_missing(value)), None))


def _joined(runs: list[Any]) -> np.ndarray:
    if all(type(run) is np.ndarray and run.ndim == 1 for run in runs) and len({run.dtype.kind for run in runs}) == 1:
        return np.concatenate(runs)
    labels = list(chain.from_iterable(run if isinstance(run, list | tuple) else as_array(run, "P") for run in runs))
    array = narrowest(labels)
    # An abstention by NaN must not turn the other experts' integers into floats.
    return object_array(labels) if array.dtype.kind == "f" and int in set(map(type, labels)) else array
