"""Cost matrices: checking them, and finding the labels of their rows."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from ..._backend._batches import dense
from ..._data._frames import column_names, columns_in, frame_library, in_memory, to_numpy
from ..._data._labels import Alphabet


def is_cost_table(loss: Any) -> bool:
    """Whether a ``loss`` argument is given as numbers."""
    return type(loss) is not str and (isinstance(loss, list | tuple) or hasattr(loss, "shape"))


def check_costs(costs: Any, dimensions: tuple[int, ...]) -> np.ndarray:
    """Finite costs in a new array. From two dimensions on, the last two are (true, predicted)."""
    costs = _by_name(costs)[0]
    try:
        table = np.array(dense(costs), dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"The costs must be a table of numbers. {error}") from None
    if table.ndim not in dimensions or table.size == 0 or (table.ndim > 1 and table.shape[-1] != table.shape[-2]):
        raise ValueError(f"A cost matrix must be square, indexed [true, predicted]; got shape {table.shape}.")
    if not np.isfinite(table).all():
        where = np.argwhere(~np.isfinite(table))[0].tolist()
        raise ValueError(f"The cost at {where} is NaN or infinite. Use a large finite cost instead.")
    return table


def known_alphabet(space: Any) -> Alphabet | None:
    """A space's declared labels, else its fitted ones, which name the rows of a cost matrix."""
    if space.labels is not None:
        return Alphabet.declared(space.labels)
    return getattr(getattr(space, "loss_", None), "alphabet_", None)


def cost_alphabet(costs: Any, known: Alphabet | None, *labels: np.ndarray) -> Alphabet:
    """The labels of a cost matrix: its column names, else the ``known`` ones, else those that occur, sorted."""
    alphabet, (table, names) = known or Alphabet.found_in(*labels), _by_name(costs)
    size = np.shape(table)[-1]
    if names not in (None, list(range(size)), [f"column_{column}" for column in range(size)]):
        if alphabet.labels.dtype.kind in "biuf":
            with suppress(ValueError):  # most libraries allow only text as a name
                names = [json.loads(str(name).lower()) for name in names or ()]
        named = Alphabet.declared(names)
        if len(unknown := alphabet.labels[named.codes(alphabet.labels) < 0]):
            raise ValueError(
                f"The cost matrix has no column for the label {unknown.item(0)!r}. Name its columns by the labels, or "
                "give an array in the order of labels=."
            )
        return named
    if len(alphabet) == size:
        return alphabet
    # With a 0 among them, integers can only be row numbers. Without it, they might count from 1.
    values = alphabet.labels
    if known is None and values.dtype.kind in "iuf" and 0 in values and np.isin(values, np.arange(size)).all():
        return Alphabet(np.arange(size).astype(values.dtype))
    raise ValueError(
        f"The cost matrix has {size} rows, but there are {len(alphabet)} labels. "
        "Declare the label of each row with labels=."
    )


def _by_name(costs: Any) -> tuple[Any, list[Any] | None]:
    """Costs with any frame's rows in the order of its columns, and the names of those.

    An index, or a first column, may name the rows. A list of frames takes the order of the first.
    """
    if isinstance(costs, list | tuple) and any(map(frame_library, costs)):
        tables, orders = zip(*map(_by_name, costs), strict=True)
        places = [np.ix_(*[_places(order or [], orders[0] or [])] * 2) for order in orders]
        return [table[place] for table, place in zip(tables, places, strict=True)], orders[0]
    if (names := column_names(costs := in_memory(costs))) is None:
        return costs, None
    columns, rows = list(map(to_numpy, columns_in(costs))), list(getattr(costs, "index", names))
    if len(names) == len(costs) + 1:
        rows, names = columns.pop(0).tolist(), names[1:]
    elif rows == list(range(len(rows))) and set(rows) != set(names):
        rows = names
    table = np.column_stack(columns)
    return table[_places(rows, names)] if len(table) == len(names) else table, names


def _places(found: list[Any], wanted: list[Any]) -> list[int]:
    """Where each wanted name is. A name matches its own text."""
    place = {str(name): position for position, name in enumerate(found)}
    if len(place) < len(found) or place.keys() != set(map(str, wanted)) or not place:
        raise ValueError(f"The costs name {found[:10]} here and {wanted[:10]} there. Use the same labels, or an array.")
    return [place[str(name)] for name in wanted]
