"""Batches of examples that differ in size.

An example has *slots*, such as tokens, and each slot *picks* one of its *options*, such as labels or heads. A slot and
an option make a *cell*. The picks of a batch lie in one vector, with -1 where a pick is unknown.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._backend._batches import rows_of
from .._base import Array

#: Some examples: their numbers, or a span of them.
Chosen = np.ndarray | slice


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``range(start, start + length)`` for each pair, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - firsts(lengths), lengths)


def firsts(counts: np.ndarray) -> np.ndarray:
    """Where each of these runs begins, when they lie in turn."""
    return counts.cumsum() - counts


def runs(sizes: np.ndarray, total: float) -> list[slice]:
    """Consecutive items, in spans whose sizes add up to about ``total``."""
    cuts = np.flatnonzero(np.diff(firsts(sizes) // total)) + 1
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)])]


class Table(NamedTuple):
    """The rows of all examples in turn, dense or CSR, and how many each example has."""

    rows: Array
    counts: np.ndarray

    def take(self, chosen: Chosen) -> "Table":
        """The rows of these examples."""
        counts = self.counts[chosen]
        if isinstance(chosen, slice):
            first = int(self.counts[: chosen.start].sum())
            return Table(rows_of(self.rows, slice(first, first + int(counts.sum()))), counts)
        return Table(self.rows[ranges(firsts(self.counts)[chosen], counts)], counts)

    def totals(self) -> np.ndarray:
        """Each example's sum, where a row is one number."""
        return np.bincount(np.repeat(np.arange(len(self.counts)), self.counts), self.rows, len(self.counts))

    def split(self) -> list[Array]:
        """Each example's rows."""
        return [self.rows[first:stop] for first, stop in pairwise([0, *self.counts.cumsum().tolist()])]


class Parts(NamedTuple):
    """Checked inputs: each example's numbers of slots and of options, and what its features are made from."""

    slots: np.ndarray
    options: np.ndarray
    tables: list[Table]

    def take(self, chosen: Chosen) -> "Parts":
        """These examples."""
        return Parts(self.slots[chosen], self.options[chosen], [table.take(chosen) for table in self.tables])

    def first_cells(self) -> np.ndarray:
        """Where each slot's cells begin."""
        return firsts(np.repeat(self.options, self.slots))

    def by_example(self, cells: np.ndarray) -> list[np.ndarray]:
        """A number per cell, as one (slots, options) array per example."""
        own = Table(cells.ravel(), self.slots * self.options).split()
        return [values.reshape(shape) for values, *shape in zip(own, self.slots, self.options, strict=True)]

    def by_slot(self, combine: np.ufunc, cells: np.ndarray) -> np.ndarray:
        """For each cell, the sum, minimum or the like of its slot."""
        return np.repeat(combine.reduceat(cells.ravel(), self.first_cells()), np.repeat(self.options, self.slots))


class Examples(NamedTuple):
    """Training examples: their inputs, their picks, and a weight and a group for each."""

    parts: Parts
    picks: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def take(self, chosen: Chosen) -> "Examples":
        """These examples."""
        picks = Table(self.picks, self.parts.slots).take(chosen).rows
        return Examples(self.parts.take(chosen), picks, self.weights[chosen], self.groups[chosen])


def with_cells(costs: list[Table], cells: np.ndarray) -> list[Table]:
    """The same costs, but for new ones of the cells."""
    return [costs[0]._replace(rows=cells.reshape(costs[0].rows.shape)), *costs[1:]]


def clamped(costs: list[Table], parts: Parts, picks: np.ndarray) -> list[Table]:
    """The costs, made infinite for every other option of a slot whose pick is known."""
    options = np.repeat(parts.options, parts.slots)
    wanted, option = np.repeat(picks, options), ranges(np.zeros_like(options), options)
    return with_cells(costs, np.where((wanted < 0) | (wanted == option), costs[0].rows.ravel(), np.inf))


def finite(costs: list[Table], parts: Parts) -> np.ndarray:
    """The cells' costs, with infinity replaced by more than any output without such a cell costs."""
    cells = costs[0].rows.ravel()
    if not (barred := np.isinf(cells)).any():
        return cells
    sizes = (Table(abs(np.nan_to_num(rows, posinf=0)).sum(axis=1), counts).totals() for rows, counts in costs)
    return np.where(barred, np.repeat(2 * sum(sizes) + 1, parts.slots * parts.options), cells)


def local_shares(cells: np.ndarray, parts: Parts) -> np.ndarray:
    """Each cell's probability, if slots picked independently."""
    weights = np.exp(parts.by_slot(np.minimum, cells) - cells.ravel())
    return weights / parts.by_slot(np.add, weights)
