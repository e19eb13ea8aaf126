"""Rankings side by side."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import check_count
from .._data._frames import column_names, in_memory
from ..spaces._orders._item_tables import read_ranks
from ..spaces._orders._permutations import sorted_ranks
from ._axes import PLAIN_TEXT, axes_or_new, check_names, name_ticks, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RANKINGS = 12
# The part of the way between two columns that each keeps clear for its names.
_CLEAR = 0.3


def plot_rankings(rankings: Any, *, item_names: Any = None, top: int = 15, ax: "Axes | None" = None) -> "Axes":
    """Rankings as columns of items, best first, with a line from each item to its place in the next column.

    Between two full rankings, lines cross once for each pair that is reversed. Tied items share a grey box, and an
    item whose rank is NaN is left out.

    Parameters
    ----------
    rankings : dict of (m,) ranks, or table of shape (k, m)
        Up to 12 rankings, each as the rank of every item: smaller is better. A dict's keys or a pandas frame's
        index name them. In a dict, a ranking may be a batch of one, as ``predict`` gives for one query. Series,
        frames and dicts ``{item: rank}`` are matched by the names of their items.
    item_names : sequence of length m, optional
        By default those names, a frame's columns, or numbers.
    top : int, default=15
        The number of places to show.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> ax = plot_rankings({"True": [2, 1], "Predicted": [1, 2]}, item_names=["tea", "coffee"])
    >>> [text.get_text() for text in ax.texts]
    ['coffee', 'tea', 'tea', 'coffee']
    """
    ranks, titles, found_names = _read(in_memory(rankings))
    k, m = ranks.shape
    if k > _MOST_RANKINGS:
        raise ValueError(f"rankings has {k:,} rows, but at most {_MOST_RANKINGS} fit in a figure. Pass a few.")
    names = list(map(shortened, check_names(found_names if item_names is None else item_names, m, "item_names")))
    top = min(check_count(top, "top"), m)
    places = np.where(np.isnan(ranks), np.nan, sorted_ranks(ranks))
    listed = [np.argsort(row)[: np.count_nonzero(row <= top)] for row in places]
    items = list(dict.fromkeys(np.concatenate(listed).tolist()))
    colours = {item: f"C{number}" for number, item in enumerate(items)}

    longest = max((len(names[item]) for item in items), default=0)
    ax = axes_or_new(ax, (0.8 + k * max(1.4, 0.15 * longest), min(0.8 + 0.3 * top, 16)))
    for column, order in enumerate(listed):
        for place, item in enumerate(order, 1):
            ax.text(column, place, names[item], color=colours[item], ha="center", va="center", **PLAIN_TEXT)
        _box_ties(ax, column, ranks[column])
    for column, (left, right) in enumerate(pairwise(places)):
        for item in items:
            if np.minimum(left[item], right[item]) <= top:
                ax.plot([column + _CLEAR, column + 1 - _CLEAR], [left[item], right[item]], color=colours[item])
    name_ticks(ax.xaxis, check_names(titles, k, "rankings"))
    ax.set(xlim=(-0.5, k - 0.5), ylim=(top + 0.5, 0.5), yticks=range(1, top + 1), ylabel="Place")
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    return ax


def _read(rankings: Any) -> tuple[np.ndarray, Any, Any]:
    """A table of ranks, with the names of its rows and columns if it has any."""
    if not isinstance(rankings, Mapping):
        titles = rankings.index if hasattr(rankings, "reindex") else None
        return read_ranks(rankings, "rankings"), titles, column_names(rankings)
    rows, items = [], None
    for title, row in rankings.items():
        names, ranks = _read_one(in_memory(row), f"rankings[{title!r}]")
        items = names if items is None else items
        if names is not None and items is not None and names != items:
            by_name = dict(zip(names, ranks, strict=True))
            if len(names) != len(by_name) or by_name.keys() != set(items):
                raise ValueError(f"rankings[{title!r}] has other items than those before it. Name the same in all.")
            ranks = [by_name[item] for item in items]
        rows.append(ranks)
    return read_ranks(rows, "rankings"), list(rankings), items


def _read_one(row: Any, name: str) -> tuple[list[Any] | None, list[Any]]:
    """The items' names, if it has any, and the ranks of one ranking or of a batch of one."""
    if isinstance(row, Mapping):
        return list(row), list(row.values())
    names = column_names(row) or (list(row.index) if hasattr(row, "reindex") else None)
    ranks = np.asanyarray(row.to_numpy(np.float64, na_value=np.nan) if hasattr(row, "reindex") else row)
    if ranks.ndim == 0 or ranks.size != ranks.shape[-1]:
        raise ValueError(f"{name} has shape {ranks.shape}, but must be one ranking. Give the rank of each item.")
    return names, ranks.ravel().tolist()


def _box_ties(ax: "Axes", column: int, ranks: np.ndarray) -> None:
    counts = np.unique(ranks[~np.isnan(ranks)], return_counts=True)[1]
    tied, before = counts > 1, np.cumsum(counts) - counts
    ax.bar(column, counts[tied] - 0.2, 2 * _CLEAR, before[tied] + 0.6, color="0.92", zorder=0)
