"""Conversion between orderings, which list items best first, and rank vectors, which give each item's place."""

from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from ..._backend._batches import object_array
from ..._base import check_choice
from ..._data._frames import column_names, in_column_order, in_memory, is_missing, to_numpy
from ._item_tables import read_ranks

__all__ = ["orderings_to_ranks", "ranks_to_orderings"]


def orderings_to_ranks(orderings: Any, labels: Iterable[Hashable] | None = None, *, unlisted: str = "missing") -> Any:
    """Turn lists of items, best first, into the rank vectors that `Rankings` takes.

    Parameters
    ----------
    orderings : table or sequence of n sequences
        Each lists items, best first, and may leave some out. A set stands for items that tie. None and NaN are
        padding, and are skipped.
    labels : sequence of m items, optional
        The item of each column. By default all items that appear, sorted.
    unlisted : {"missing", "last"}, default="missing"
        Items that an ordering leaves out get NaN or, as in top-k lists, tie for the next rank.

    Returns
    -------
    ndarray of shape (n, m)
        Ranks from 1: integers, or floats if any is NaN. Tied items share the first of their places.

    Examples
    --------
    >>> from structkit.spaces import orderings_to_ranks
    >>> orderings_to_ranks([["b", "c", "a"], ["c"], [{"a", "c"}, "b"]], unlisted="last")
    array([[3, 1, 2],
           [2, 2, 1],
           [1, 3, 1]])
    """
    check_choice(unlisted, "unlisted", ("missing", "last"))
    orderings = in_memory(orderings)
    rows = to_numpy(orderings).tolist() if hasattr(orderings, "__array__") else orderings
    places = [_places(ordering, row) for row, ordering in enumerate(rows)]
    seen: set[Any] = set().union(*places)
    try:
        columns = _columns(sorted(seen) if labels is None else labels)
    except TypeError as error:
        raise ValueError(f"The items must be hashable, and sortable unless you give labels: {error}.") from None
    ranks = np.full((len(places), len(columns)), np.nan)
    for row, listed in enumerate(places):
        if unknown := [item for item in listed if item not in columns]:
            raise ValueError(f"orderings row {row} has {unknown[0]!r}, which is not in labels. Add it to labels.")
        if unlisted == "last":
            ranks[row] = len(listed) + 1
        ranks[row, [columns[item] for item in listed]] = list(listed.values())
    return ranks if np.isnan(ranks).any() else ranks.astype(np.int64)


def ranks_to_orderings(ranks: Any, labels: Iterable[Hashable] | None = None) -> np.ndarray:
    """Turn rank vectors, such as predictions, into lists of items, best first.

    Parameters
    ----------
    ranks : table of shape (n, m)
        The rank of each item; smaller is better.
    labels : sequence of m items, optional
        The item of each column. By default its index, from 0. A frame that names these items is matched by name.

    Returns
    -------
    ndarray
        Shape (n, m) if there are no ties and no NaN. Otherwise n lists, in which tied items form a frozenset and
        those with NaN are left out.

    Examples
    --------
    >>> from structkit.spaces import ranks_to_orderings
    >>> ranks_to_orderings([[3, 1, 2]], ["a", "b", "c"]).tolist()
    [['b', 'c', 'a']]
    """
    ranks, items = in_memory(ranks), None if labels is None else list(_columns(labels))
    is_named = set(column_names(ranks) or ()) == set(items or ())
    ranks = read_ranks(in_column_order(ranks, items if is_named else None, "ranks"), "ranks")
    items = list(range(ranks.shape[1])) if items is None else items
    if len(items) != ranks.shape[1]:
        raise ValueError(f"labels has {len(items)} items, but ranks has {ranks.shape[1]} columns. Give one per column.")
    order = ranks.argsort(axis=1)
    if (np.diff(np.take_along_axis(ranks, order, 1)) > 0).all() and not np.isnan(ranks).any():
        is_uniform = len(set(map(type, items))) == 1 and np.isscalar(items[0])
        return (np.array(items) if is_uniform else object_array(items))[order]
    return object_array(_ordering(row, items) for row in ranks.tolist())


def _places(ordering: Any, row: int) -> dict[Hashable, int]:
    if isinstance(ordering, str | bytes | Set | Mapping) or not isinstance(ordering, Iterable):
        raise ValueError(
            f"orderings row {row} is {ordering!r}, but must be a list of items, best first. "
            "Split a string, as in 'b>a>c'.split('>'), and put a single ordering in a list."
        )
    places: dict[Hashable, int] = {}
    for entry in ordering:
        place = len(places) + 1
        for item in entry if isinstance(entry, Set) else [entry]:
            if not isinstance(item, Hashable):
                raise ValueError(f"orderings row {row} has the unhashable item {item!r}. Put tied items in a set.")
            if item in places:
                raise ValueError(f"orderings row {row} repeats the item {item!r}. List each item at most once.")
            if not is_missing(item):
                places[item] = place
    return places


def _columns(labels: Iterable[Hashable]) -> dict[Hashable, int]:
    if isinstance(labels, set | frozenset):
        raise ValueError("labels is a set, which gives the columns no order. Give a list.")
    columns: dict[Hashable, int] = {}
    for column, label in enumerate(labels):
        if columns.setdefault(label, column) != column:
            raise ValueError(f"labels repeats {label!r}. Name each column once.")
    return columns


def _ordering(ranks: list[float], items: list[Hashable]) -> list[Hashable]:
    groups: dict[float, list[Hashable]] = {}
    for rank, item in zip(ranks, items, strict=True):
        if rank == rank:
            groups.setdefault(rank, []).append(item)
    return [group[0] if len(group) == 1 else frozenset(group) for _, group in sorted(groups.items())]
