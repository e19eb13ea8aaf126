"""The loss of each expert at each position."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from .._base import check_number
from .._data._labels import Alphabet, narrowest
from .._decoders import vote
from ..spaces._discrete._costs import check_costs, cost_alphabet
from ._labels import encode, encode_pair
from ._table import Table, is_sequence

ABSTAINED, WRONG = 1, 2


class PositionLoss:
    """A ``loss`` argument, read for one call. Losses are divided by ``scale``, so that they lie in [0, 1].

    Either a wrong label loses its position's cost, or each position has a function of two labels (*graded*).
    """

    def __init__(self, loss: Any, alphabet: np.ndarray | None, abstain: Any) -> None:
        self.abstain = abstain
        self.functions: list[Callable[[Any, Any], float]] = []
        self.per_position = is_sequence(loss)
        if is_matrix(loss):
            tables = check_costs(loss, (2, 3))
            if tables.min() < 0:
                raise ValueError("The costs in loss must not be negative. Add a constant to them.")
            if alphabet is None:
                raise ValueError("loss has become a cost matrix since the ensemble was fitted. Call fit again.")
            index = {label: code for code, label in enumerate(alphabet.tolist())}
            self.per_position, self.scale = tables.ndim == 3, max(1.0, float(tables.max()))
            self.functions = [partial(_look_up, table, index) for table in tables.reshape(-1, *tables.shape[-2:])]
            self._costs = np.ones(len(self.functions))
            return
        parts = list(loss) if self.per_position else [loss]
        costs = [_cost(part) for part in parts]
        if not any(costs) or (not self.per_position and isinstance(loss, Real)):
            raise ValueError(f"loss must be 'hamming', a function, or costs of which one is above 0; got {loss!r}.")
        self.scale = max(1.0, *costs)
        self._costs = np.array([1.0 if callable(part) else _cost(part) / self.scale for part in parts])
        if any(map(callable, parts)):
            pairs = zip(parts, costs, strict=True)
            self.functions = [part if callable(part) else partial(_mismatch, cost) for part, cost in pairs]

    def check(self, table: Table) -> None:
        """Refuse rows that do not suit a loss given position by position."""
        given = len(self._costs)
        if self.per_position and (table.width > given or (table.width < given and table.form in ("array", "single"))):
            raise ValueError(
                f"P row {table.lengths.argmax()} has {table.width} positions, but loss has {given}. "
                "Give one cost, matrix or function per position."
            )

    def worst(self, width: int) -> np.ndarray:
        """The most that each of the first ``width`` positions can lose."""
        return np.resize(self._costs, width)

    def entries(self, table: Table, truth: Table, rows: slice) -> np.ndarray:
        """For each label in a block, its mark (0, `ABSTAINED` or `WRONG`), or if graded its loss or NaN."""
        labels, true = table.flat(rows), truth.flat(rows)
        coded, true_codes = encode_pair(labels, true, self.abstain)
        if (silent := coded._replace(codes=true_codes).abstained()).any():
            row = rows.start + truth.places(rows)[0][silent.argmax()]
            raise ValueError(f"Y row {row} has the label {self.abstain!r}, which is the mark given as abstain.")
        if not self.functions:
            return vote.mark(*coded, true_codes, table.lengths[rows], table.p)

        # Call a function once for each distinct pair of labels.
        indices, (row, position) = table.indices(rows), table.places(rows)
        which = position * self.per_position
        keys = np.empty((*indices.shape, 3), dtype=np.uint64)
        keys[..., 0], keys[..., 1], keys[..., 2] = coded.codes[indices], true_codes[:, None], which[:, None]
        first = vote.first_equal(keys.reshape(-1, 3).view(np.uint32))
        values = np.full(len(first), np.nan)
        for entry in np.flatnonzero((first == np.arange(len(first))) & ~coded.abstained()[indices.ravel()]).tolist():
            cell = entry // table.p
            pair = true.item(cell), labels.item(indices.item(entry))
            values[entry] = value = self.functions[which[cell]](*pair)
            if not 0 <= value <= self.scale:
                raise ValueError(
                    f"loss gives {value} for the labels {pair} in row {rows.start + row[cell]}, but must lie in "
                    f"[0, {self.scale:g}]. Divide it by its largest value."
                )
        graded = np.empty(len(labels))
        graded[indices.ravel()] = values[first] / self.scale
        return graded

    def by_cell(self, table: Table, truth: Table, rows: slice) -> np.ndarray:
        """The losses in a block, shape (cells, p), with NaN for an abstention."""
        entries = self.entries(table, truth, rows)[table.indices(rows)]
        if self.functions:
            return entries
        costs = self.worst(table.width)[table.places(rows)[1], None]
        return np.where(entries == ABSTAINED, np.nan, (entries == WRONG) * costs)

    def by_row(self, table: Table, truth: Table, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Each expert's summed loss and number of answers in each row of a block, both (rows, p)."""
        lengths = table.lengths[rows]
        if not self.functions and (lengths == table.width).all():
            marks = self.entries(table, truth, rows).reshape(len(lengths), table.p, table.width)
            silent = marks == ABSTAINED
            answers = table.width - (silent.sum(axis=2) if silent.any() else np.zeros(marks.shape[:2]))
            return np.einsum("ijk,k->ij", marks >> 1, self.worst(table.width)), answers
        losses = self.by_cell(table, truth, rows)
        sums, answers = np.zeros((2, len(lengths), table.p))
        filled = lengths > 0
        starts = (np.cumsum(lengths) - lengths)[filled]
        sums[filled] = np.add.reduceat(np.nan_to_num(losses), starts)
        answers[filled] = np.add.reduceat(~np.isnan(losses), starts, dtype=np.float64)
        return sums, answers


def is_matrix(loss: Any) -> bool:
    """Whether a loss is one or more cost matrices."""
    return any(map(is_sequence, loss)) if isinstance(loss, list | tuple) else len(getattr(loss, "shape", ())) > 1


def matrix_labels(loss: Any, labels: Any, table: Table, truth: Table, abstain: Any) -> np.ndarray | None:
    """The label of each row of the cost matrices: a frame's column names, ``labels``, or those that occur, sorted."""
    if not is_matrix(loss):
        if labels is not None:
            raise ValueError("labels orders the rows of a cost matrix, but loss is not one. Leave labels out.")
        return None
    check_costs(loss, (2, 3))
    if labels is not None:
        return cost_alphabet(loss, Alphabet.declared(labels)).labels
    blocks = (block for source in (truth, table) for block in map(source.flat, source.blocks()))
    found = [Alphabet.found_in(block[~encode(block, abstain).abstained()]).labels.tolist() for block in blocks]
    return cost_alphabet(loss, None, narrowest(list(set().union(*found)))).labels


def _cost(part: Any) -> float:
    if callable(part) or (isinstance(part, str) and part == "hamming"):
        return 1.0
    if not isinstance(part, Real):
        raise ValueError(f"loss must be 'hamming', costs, a function(true, predicted) or a list of them; got {part!r}.")
    return check_number(part, "A position's cost in loss")


def _mismatch(cost: float, true: Any, predicted: Any) -> float:
    return cost * (true != predicted)


def _look_up(table: np.ndarray, index: dict[Any, int], true: Any, predicted: Any) -> float:
    if unknown := [label for label in (true, predicted) if label not in index]:
        raise ValueError(f"The label {unknown[0]!r} has no row in the cost matrix. Declare all labels with labels=.")
    return table[index[true], index[predicted]]
