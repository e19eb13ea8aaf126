"""Cost matrices: checking them, and finding the labels of their rows."""

from typing import Any

import numpy as np

from ..._backend._batches import dense
from ..._data._frames import frame_library
from ..._data._labels import Alphabet


def is_cost_table(loss: Any) -> bool:
    """Whether a ``loss`` argument is given as numbers."""
    return type(loss) is not str and (isinstance(loss, list | tuple) or hasattr(loss, "shape"))


def check_costs(costs: Any, dimensions: tuple[int, ...]) -> np.ndarray:
    """Finite costs in a new array. From two dimensions on, the last two are (true, predicted)."""
    if frame_library(costs) == "pandas" and set(costs.index) == set(costs.columns):
        costs = costs.loc[costs.columns]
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
    alphabet, size = known or Alphabet.found_in(*labels), np.shape(costs)[-1]
    if frame_library(costs) and list(costs.columns) != list(range(size)):
        named = Alphabet.declared(list(costs.columns))
        if (named.codes(alphabet.labels) >= 0).all():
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
