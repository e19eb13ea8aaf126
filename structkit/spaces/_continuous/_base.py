"""What the continuous spaces share: numeric outputs, bounds, and the report of a search that did not converge."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import optimize

from ..._backend._batches import dense
from ..._base import Array
from ..._data._frames import column_numbers, frame_library, to_numbers, to_numpy
from ..._data._validation import check_matrix
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Decoder, Direct, Queries, in_blocks
from .._loss import Loss
from .._space import Space
from ._descent import Box

# A draft is only worth its error beyond this many training rows, or entries in an output.
_DRAFT_ROWS = _DRAFT_ENTRIES = 100
# Drafts are quick, so a block holds at least so many.
_DRAFT_BLOCK = 32


class UnboundedRiskError(ValueError):
    """The weights of a query leave its risk without a minimum."""


class ShapedSpace(Space):
    """A space whose candidates and predictions must have the shape of the true outputs."""

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        true = self.check(Y_true, "Y_true")
        return true, self._check_like(true, Y_pred, "Y_pred")

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        return self._check_like(self._training.batch, Z, name)

    def _check_like(self, model: Array, Z: Any, name: str) -> Array:
        """``Z`` as a batch in the shape of ``model``."""
        return shaped_like(model, self.check(Z, name), name)


class ContinuousSpace(ShapedSpace):
    """A space whose outputs are float arrays of one shape."""

    _holds_any_reals = False

    def encode(self, Y: Any) -> Array:
        self._require_fitted("loss_")
        return self.loss_.encode(shaped_like(self._training.batch, self.check(self.form_.aligned(Y, "Y")), "Y"))


class NumericLoss(Loss):
    """A loss on float arrays, whose `decode` may descend, and whose best candidates may be found without a table."""

    #: Whether ``decode(G, draft=True)`` cuts the search short.
    can_draft = False

    def fit(self, Y: Array) -> Self:
        self.__dict__ = self.__getstate__()  # without the caches of an earlier fit
        return super().fit(Y)

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return NumericDecoder(self, training)

    def _avoids_table(self, q: int, c: int) -> bool:
        """Whether `_contenders` is cheaper than `scorer`, for so many queries and candidates."""
        return False

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        """``G, k -> risks``, shape (q, c), that are right for each query's ``k`` best and no lower elsewhere."""
        raise NotImplementedError


class PrunedSearch(CandidateSearch):
    """A search that takes a `NumericLoss`'s way around the table of losses, where that is cheaper."""

    def _shortcut(self, G: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray] | None:
        if not self.loss._avoids_table(len(G), self.candidates.shape[0]):
            return super()._shortcut(G)
        if "contenders" not in self._scorers:
            self._scorers["contenders"] = self.loss._contenders(self.candidates)
        return self._scorers["contenders"]


class NumericDecoder(Direct):
    """Runs the ``decode`` of a `NumericLoss`, or of a ``solver`` that minimises its risk over a subset."""

    warns = True

    def __init__(self, loss: NumericLoss, training: TrainingOutputs, solver: Any = None) -> None:
        super().__init__(loss, training)
        self.solver = solver or loss

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        is_large = len(self.training.rows) > _DRAFT_ROWS or math.prod(self.training.batch.shape[1:]) > _DRAFT_ENTRIES
        if queries.draft and self.solver.can_draft and is_large:
            return in_blocks(partial(self.solver.decode, draft=True), max(self.loss.decode_block, _DRAFT_BLOCK), G)
        return in_blocks(self.solver.decode, self.loss.decode_block, G)

    def search(self, Z: Array) -> CandidateSearch:
        return PrunedSearch(self.loss, Z)


def shaped_like(model: Array, batch: Array, name: str) -> Array:
    """``batch`` with outputs in the shape of ``model``'s. Only single numbers may come in another shape."""
    if batch.shape[1:] == model.shape[1:]:
        return batch
    if not math.prod(batch.shape[1:]) == math.prod(model.shape[1:]) == 1:
        raise ValueError(f"Each output in {name} must have shape {model.shape[1:]}; got {batch.shape[1:]}.")
    return dense(batch).reshape(-1, *model.shape[1:])


def check_table(Y: Any, name: str, ndim: int = 2) -> np.ndarray:
    """Finite numbers as a new float64 array, one output per row. ``ndim=0`` admits a vector."""
    dtypes = (np.float64, np.float32) if type(Y) is np.ndarray else (np.float64,)
    return np.array(dense(check_matrix(Y, name, dtypes, ndim)), dtype=np.float64, order="C")


def check_arrays(Y: Any, name: str) -> np.ndarray:
    """Like `check_table`, for outputs that are arrays of any one shape."""
    if frame_library(Y):
        return check_table(Y, name) if (nested := to_numpy(Y)).ndim == 2 else check_arrays(nested, name)
    Y = to_numbers(Y, name)
    if not isinstance(Y, list | tuple) and (getattr(Y, "ndim", 0) != 1 or not hasattr(Y, "__len__")):
        Y = np.ma.filled(Y.astype(np.float64), np.nan) if isinstance(Y, np.ma.MaskedArray) else np.asarray(dense(Y))
    else:
        shapes = [np.shape(output) for output in Y]
        if len(set(shapes)) > 1:
            row = next(row for row, shape in enumerate(shapes) if shape != shapes[0])
            raise ValueError(f"{name} row {row} has shape {shapes[row]} and row 0 has {shapes[0]}. Give one shape.")
        Y = np.array(list(Y))
    if Y.ndim == 0 or Y.size == 0:
        raise ValueError(f"{name} has no rows. Give one array of numbers per row.")
    return check_table(Y.reshape(len(Y), -1), name).reshape(Y.shape)


def refuse_rows(bad: np.ndarray, name: str, problem: Callable[[int], str]) -> None:
    """Raise a ValueError for the first row that is ``bad``, with the message ``problem(row)``."""
    if bad.any():
        row = int(np.argmax(bad))
        raise ValueError(f"{name} row {row} {problem(row)}")


def column_label(columns: list[Any] | None, position: int) -> str:
    """A column by its name, if it has one."""
    return f"column {position}" if columns is None else f"column {columns[position]!r}"


def stray_column(parts: np.ndarray, columns: list[Any] | None) -> str:
    """A hint for a row whose ``parts`` should add up to 1, if they would without exactly one of them."""
    strays = np.flatnonzero(np.abs(parts.sum() - parts - 1) < 2e-3)
    return f" It would be valid without {column_label(columns, strays[0])}." if len(strays) == 1 else ""


def squared_lengths(rows: np.ndarray) -> np.ndarray:
    """The sum of the squares of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def require_named_alike(bounds: Any, names: list[Any] | None) -> None:
    """Refuse a side of ``bounds`` whose labels show that it is not in the order of the outputs' columns."""
    for side in bounds if isinstance(bounds, list | tuple) and names else ():
        if hasattr(side, "iloc") and (labels := list(side.index)) not in (names, list(range(len(labels)))):
            raise ValueError(f"bounds names {labels}, but Y has the columns {names}. Pass bound[Y.columns].")


def check_bounds(bounds: Any, shape: tuple[int, ...]) -> Box:
    """``(low, high)`` for outputs of this shape, flattened. Each side is None, a number or an array."""
    if bounds is None:
        high = np.full(math.prod(shape), np.inf)
        return Box(-high, high)
    if isinstance(bounds, optimize.Bounds):
        bounds = bounds.lb, bounds.ub
    shape = shape or (1,)
    try:
        low, high = bounds
        box = Box(_side(low, -np.inf, shape), _side(high, np.inf, shape))
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high), each None, a number or an array of shape {shape}; got {bounds!r}."
        ) from None
    if not (valid := (box.low <= box.high) & (box.low < np.inf) & (box.high > -np.inf)).all():
        column = np.argmin(valid)
        raise ValueError(
            f"bounds leave no value for coordinate {column}: low is {box.low[column]} and high is {box.high[column]}. "
            "Give (all the lows, all the highs)."
        )
    return box


def _side(values: Any, missing: float, shape: tuple[int, ...]) -> np.ndarray:
    # As objects, the times of an array would become counts of their own unit.
    cells = np.asarray(values, None if hasattr(values, "dtype") else object)
    numbers = np.where([cell is None for cell in cells.flat], missing, column_numbers(cells.ravel(), "bounds"))
    return np.broadcast_to(numbers.reshape(cells.shape), shape).astype(np.float64).ravel()


def evenly(n: int, count: int) -> np.ndarray:
    """At most ``count`` positions, spread over ``range(n)``."""
    return np.arange(min(n, count)) * n // min(n, count)


def unless_one(sizes: np.ndarray) -> np.ndarray:
    """Sizes to divide rows by, with 1 where only rounding differs, so that a checked row stays as it is."""
    return np.where(abs(sizes - 1) < 1e-13, 1.0, sizes)
