"""The protocol of a structure."""

import heapq
from collections.abc import Iterator, Mapping
from copy import copy
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from .._backend._memory import require_memory
from .._base import Component
from .._data._axis import Axis
from .._data._frames import as_list, is_missing
from .._data._labels import join_rows, row_finder, split_rows
from .._saving import saves
from ._features import Features, as_examples
from ._parts import Examples, Parts, Table, clamped, finite, firsts, local_shares, runs, with_cells

# The most rows, and costs, of a block of examples whose features are made at once.
_BLOCK_ROWS, _BLOCK_COSTS = 2**14, 2**22


class Listed(NamedTuple):
    """The best picks (k, slots), their costs (q, k), infinite where no more exist, and whether they are proven."""

    picks: np.ndarray
    costs: np.ndarray
    exact: np.ndarray


@saves("features_", "settings_")
class Structure(Component):
    """Base class of outputs that take their shape from the input.

    An example has some slots, and an output picks one option for each. A scorer gives every option of every slot a
    cost, from its features. A subclass writes `best`, which says what combinations are valid. `parts`, `encode`,
    `output`, `marginals` and `evaluate` are optional.

    Those six see one example. The methods with an underscore see a batch, and the built-in structures override them.

    Examples
    --------
    >>> class OneOf(Structure):
    ...     "Exactly one slot takes option 1."
    ...     def best(self, costs):
    ...         return np.eye(len(costs), dtype=int)[np.argmin(costs[:, 1] - costs[:, 0])]
    """

    features_: Features
    #: What the search chose. ``joint`` says that the scorer is trained on whole outputs, not part by part.
    settings_: Mapping[str, Any] = {}
    #: Whether the loss of many examples is a ratio of sums, such as F1, and not a mean.
    _is_pooled = False

    def parts(self, x: Any) -> Any:
        """The features of one input, shape (slots, options, d). By default the input itself."""
        return x

    def best(self, costs: np.ndarray) -> Any:
        """The valid picks, shape (slots,), of least total cost under finite ``costs`` of shape (slots, options)."""
        raise NotImplementedError(f"{type(self).__name__} must define best(costs).")

    def encode(self, y: Any, shape: tuple[int, int]) -> Any:
        """The picks of an output, with None for one that is unknown. By default the output itself."""
        return y

    def output(self, picks: np.ndarray, shape: tuple[int, int]) -> Any:
        """The inverse of `encode`."""
        return picks.tolist()

    def marginals(self, costs: np.ndarray) -> np.ndarray:
        """Each option's probability when a valid output's is proportional to ``exp(-cost)``. Costs may be infinite.

        By default each slot is taken alone, which serves for training.
        """
        return local_shares(costs, Parts(np.array(costs.shape[:1]), np.array(costs.shape[1:]), [])).reshape(costs.shape)

    def evaluate(self, true: np.ndarray, predicted: np.ndarray) -> float:
        """The loss between two outputs' picks. By default the share of the known picks that differ."""
        return float(((true != predicted) & (true >= 0)).sum() / max((true >= 0).sum(), 1))

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        """Learn the form of the inputs and outputs, and read them."""
        self.features_ = Features()
        parts = self._read(X)
        return parts, self._picks(Y, parts, "Y")

    def _prepared(self, examples: Examples, seed: int) -> Examples:
        """Learn whatever else reading needs from the examples that count, and complete their parts."""
        return examples

    def _read(self, X: Any) -> Parts:
        return self._read_cells([self.parts(x) for x in as_examples(X)], "(slots, options, d)")

    def _read_cells(self, inputs: list[Any], form: str, fewest: int = 1) -> Parts:
        """Read a 3-D array of features for each example, whose slots have at least the ``fewest`` options."""
        arrays = []
        for row, x in enumerate(inputs):
            try:
                array = np.asarray(x)
            except ValueError:
                raise ValueError(f"X[{row}] has rows of several lengths. Give an array of shape {form}.") from None
            if array.shape != (0,) and (array.ndim != 3 or (len(array) and array.shape[1] < fewest)):
                raise ValueError(f"X[{row}] has features of shape {array.shape}. Give an array of shape {form}.")
            arrays.append(array if array.ndim == 3 else np.empty((0, 0, 1)))
        slots, options = np.array([array.shape[:2] for array in arrays], np.int64).T.copy()
        return Parts(slots, options, [self.features_.read([x.reshape(-1, x.shape[2]) for x in arrays])])

    def _picks(self, Y: Any, parts: Parts, name: str) -> np.ndarray:
        """Read valid outputs, or refuse one by its row."""
        rows = as_outputs(Y, name, len(parts.slots))
        shapes = zip(parts.slots.tolist(), parts.options.tolist(), strict=True)
        picks = whole_numbers(list(map(self.encode, rows, shapes)), parts, name)
        self._require_valid(picks, parts, name)
        return picks

    def _require_valid(self, picks: np.ndarray, parts: Parts, name: str) -> None:
        cells = parts.slots * parts.options
        free = clamped([Table(np.zeros((cells.sum(), 1)), cells)], parts, picks)
        if (invalid := np.isinf(self._topk(free, parts, 1).costs[:, 0])).any():
            raise ValueError(f"{name} row {invalid.argmax()} is no valid output of {type(self).__name__}. Correct it.")

    def _outputs(self, picks: np.ndarray, parts: Parts) -> np.ndarray:
        shapes = zip(parts.slots.tolist(), parts.options.tolist(), strict=True)
        return object_array(map(self.output, Table(picks, parts.slots).split(), shapes))

    def _knowing(self, Y: Any) -> Self:
        """A structure that can read and judge these true outputs, also if they hold what it could never predict."""
        return self

    def _errors(self, true: np.ndarray, predicted: np.ndarray, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
        """The numerator and the denominator of each example's loss."""
        if type(self).evaluate is not Structure.evaluate:
            pairs = (Table(picks, parts.slots).split() for picks in (true, predicted))
            return np.array(list(map(self.evaluate, *pairs)), float), np.ones(len(parts.slots))
        return Table((true != predicted) & (true >= 0), parts.slots).totals(), Table(true >= 0, parts.slots).totals()

    def _features(self, parts: Parts) -> list[Table]:
        """A table of feature rows for each kind of part. The first kind's costs, row after row, are the cells'."""
        return parts.tables[:1]

    def _widths(self) -> list[int]:
        """How many costs a part of each kind has. If several, an output takes exactly one."""
        return [1]

    def _taken(self, picks: np.ndarray, parts: Parts) -> list[Table]:
        """Where an output's costs are in each kind's flattened table, or -1 where that is unknown."""
        return [Table(np.where(picks < 0, -1, parts.first_cells() + picks), parts.slots)]

    def _rows(self, parts: Parts) -> np.ndarray:
        """How many parts of the first kind each example has."""
        return parts.slots * parts.options // self._widths()[0]

    def _blocks(self, parts: Parts) -> list[slice]:
        return runs(self._rows(parts), min(_BLOCK_ROWS, _BLOCK_COSTS // max(self._widths()) + 1))

    def _pieces(self, examples: Examples, slots: int) -> Examples:
        """The same examples, cut to about this many slots if they can be cut."""
        return examples

    def _axes(self, loss: float) -> list[Axis]:
        """The settings that a search may move, given those that it has chosen so far and their held-out loss."""
        return []

    def _configured(self, settings: Mapping[str, Any], training: Examples) -> Self:
        """A copy with these further settings."""
        twin = copy(self)
        twin.settings_ = {**self.settings_, **settings}
        return twin

    def _decode(self, costs: list[Table], parts: Parts) -> tuple[np.ndarray, Any]:
        """The cheapest picks, and whether each example's are proven so. They take infinite costs only if they must."""
        found: list = [self.best(own.copy()) if len(own) else [] for own in parts.by_example(finite(costs, parts))]
        return whole_numbers(found, parts, f"{type(self).__name__}.best for X"), True

    def _shares(self, costs: list[Table], parts: Parts, temperature: float | None = None) -> list[np.ndarray]:
        """The marginals, in the shape of each table of costs. Training gives no temperature: rough ones do."""
        found: list[Any] = [
            self.marginals(own) if len(own) else own for own in parts.by_example(costs[0].rows / (temperature or 1))
        ]
        return [np.concatenate(found, axis=None).reshape(costs[0].rows.shape)]

    def _predict(self, costs: list[Table], parts: Parts) -> Listed:
        """The one output to give. Its cost is infinite if there is none."""
        return self._topk(costs, parts, 1)

    def _topk(self, costs: list[Table], parts: Parts, k: int) -> Listed:
        picks, exact = self._decode(costs, parts)
        taken = zip(costs, self._taken(picks, parts), strict=True)
        totals: Any = sum(Table(table.rows.ravel()[at.rows], at.counts).totals() for table, at in taken)
        k = int(min(k, np.exp(min(40, (parts.slots * np.log(parts.options.clip(1))).max())) + 0.5))
        require_memory(32.0 * k * (len(picks) + len(totals)), f"Listing the {k:,} best outputs", "Lower k.")
        listed = Listed(np.tile(picks, (k, 1)), np.full((len(totals), k), np.inf), np.full(len(totals), exact))
        listed.costs[:, 0], starts = totals, firsts(parts.slots)
        for row in np.flatnonzero(np.isfinite(totals)) if k > 1 else ():
            own, span = slice(row, row + 1), slice(starts[row], starts[row] + parts.slots[row])
            others = self._runners_up([table.take(own) for table in costs], parts.take(own), picks[span])
            for rank, (cost, found, is_exact) in zip(range(1, k), others, strict=False):
                listed.picks[rank, span], listed.costs[row, rank] = found, cost
                listed.exact[row] &= is_exact
        return listed

    def _runners_up(self, costs: list[Table], parts: Parts, picks: np.ndarray) -> Iterator[tuple[float, Any, bool]]:
        """One example's other outputs, cheapest first, by Lawler's partition.

        A part of the partition keeps a listed output's picks before some slot, and bars its pick there.
        """
        heap: list[Any] = []
        cells, kept, numbers, exact = parts.by_example(costs[0].rows)[0], 0, count(), True
        size = sum(table.rows.size for table in costs)

        def narrowed(cells: np.ndarray, picks: np.ndarray, slot: int) -> np.ndarray:
            is_picked, place = picks[:, None] == np.arange(cells.shape[1]), np.arange(len(picks))[:, None]
            return np.where(np.where(is_picked, place == slot, place < slot), np.inf, cells)

        while True:
            slots = np.arange(kept, len(picks))
            for some in np.array_split(slots, len(slots) * size // _BLOCK_COSTS + 1) if len(slots) else ():
                copies, rivals = np.zeros_like(some), np.array([narrowed(cells, picks, slot) for slot in some])
                found = self._topk(with_cells([table.take(copies) for table in costs], rivals), parts.take(copies), 1)
                exact &= bool(found.exact.all())
                for slot, cost, own in zip(some, found.costs[:, 0], found.picks.reshape(len(some), -1), strict=True):
                    heapq.heappush(heap, (cost, next(numbers), own, cells, picks, slot))
            if not heap or heap[0][0] == np.inf:
                return
            cost, _, own, cells, picks, kept = heapq.heappop(heap)
            cells, picks = narrowed(cells, picks, kept), own
            yield cost, picks, exact


def as_outputs(Y: Any, name: str, n: int | None = None) -> list[Any]:
    """A user's outputs as a list, with one for each of ``n`` inputs."""
    if isinstance(Y, str | Mapping) or not hasattr(Y, "__len__") or sparse.issparse(Y):
        raise ValueError(f"{name} must be a list with one output per row; got {type(Y).__name__}.")
    if n not in (None, len(Y)):
        raise ValueError(f"X has {n} sequences or other examples, but {name} has {len(Y)}. Give one output for each.")
    return as_list(np.asarray(Y) if hasattr(Y, "columns") else Y)


def entries(rows: list[Any], name: str, expected: np.ndarray | None = None) -> tuple[list[Any], np.ndarray]:
    """The entries of all outputs in one list, and how many each has."""
    for position, row in enumerate(rows):
        if not isinstance(row, list | tuple | str) and len(getattr(row, "shape", ())) != 1:
            raise ValueError(f"{name} row {position} is {row!r}, not a sequence. Give one entry per position.")
    items, lengths = join_rows([row.tolist() if isinstance(row, np.ndarray) else row for row in rows])
    if expected is not None and (odd := lengths != expected).any():
        at = odd.argmax()
        raise ValueError(f"{name} row {at} has {lengths[at]} labels, but X[{at}] has {expected[at]} positions.")
    return items, lengths


def whole_numbers(rows: list[Any], parts: Parts, name: str, low: int = 0) -> np.ndarray:
    """One of its options for each slot, counted from ``low``, as picks. None and NaN are unknown."""
    items, options = entries(rows, name, parts.slots)[0], np.repeat(parts.options, parts.slots)
    is_number = {kind: issubclass(kind, int | float | np.number | np.bool_) for kind in set(map(type, items))}
    numbers = [item if is_number[type(item)] else np.nan if is_missing(item) else np.inf for item in items]
    picks = np.array(numbers, float) - low
    if (bad := ~np.isnan(picks) & (picks != picks.clip(0, options - 1).round())).any():
        at = int(bad.argmax())
        raise ValueError(
            f"{name} row {row_finder(parts.slots)(at)} has {items[at]!r}. Give whole numbers from {low} to "
            f"{options[at] - 1 + low}, or None for one that is unknown."
        )
    return np.nan_to_num(picks, nan=-1).astype(np.int64)


def as_lists(values: np.ndarray, parts: Parts) -> np.ndarray:
    """A value per slot, as an object array with a list per example."""
    return split_rows(values.tolist(), parts.slots, list)
