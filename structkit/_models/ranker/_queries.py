"""Documents grouped by query, and the losses of held-out queries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend._batches import take_rows
from ..._base import Array
from ..._data._copies import find_copies
from ..._data._labels import Alphabet, label_array


class Queries:
    """Documents by query. ``ids`` numbers each document's query, from 0."""

    def __init__(self, groups: Any, n: int) -> None:
        labels = np.zeros(n, int) if groups is None else label_array(groups, "groups")
        if len(labels) != n:
            raise ValueError(f"groups has {len(labels)} entries, but X has {n} rows. Give each row's query, not sizes.")
        self.ids = Alphabet.found_in(labels).codes(labels)
        self.order, self.sizes = self.ids.argsort(kind="stable"), np.bincount(self.ids)
        self.starts = np.append(0, self.sizes.cumsum())
        self.places = np.arange(n) - self.starts[self.ids[self.order]]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """Each document's place in its query, from 1. Ties go to the first row."""
        ranks = np.empty(len(scores), np.int64)
        ranks[np.lexsort((-scores, self.ids))] = self.places + 1
        return ranks

    def table(self, values: np.ndarray) -> Array:
        """One sparse row per query, in which zeros are stored."""
        return sparse.csr_array((values[self.order], self.places, self.starts), (len(self.sizes), self.sizes.max()))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Values, or rows of them, less the mean of their query."""
        means = sparse.csr_array((1 / self.sizes[self.ids[self.order]], self.order, self.starts)) @ values
        return values - means[self.ids]

    def losses(self, loss: Any, grades: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss of each query."""
        return loss(self.table(grades), self.table(self.ranks(scores)).toarray())


class Judged:
    """Training documents, with the targets and weights whose product is each one's share of its query's loss."""

    def __init__(self, X: Any, grades: np.ndarray, ids: np.ndarray, loss: Any) -> None:
        self.X, self.grades, self.queries, self.loss = X, grades, Queries(ids, len(ids)), loss
        shares, starts = np.empty(len(ids)), self.queries.starts[:-1]
        shares[self.queries.order] = ordered = loss.shares(self.queries.table(grades))
        self.weights = (np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts))[self.queries.ids]
        self.targets = self.queries.centred(shares)[:, None] / np.where(self.weights, self.weights, 1)[:, None]

    def take(self, rows: np.ndarray) -> "Judged":
        """These documents, which are whole queries."""
        return Judged(take_rows(self.X, rows), self.grades[rows], self.queries.ids[rows], self.loss)

    def folds(self, count: int) -> list[np.ndarray]:
        """The documents of each fold. Copies of a query share one, unless all queries are the same."""
        queries, units = self.queries, np.arange(len(self.queries.sizes))
        if (origins := find_copies(self.X, self.grades[:, None], None, False)) is not None:
            marks = np.random.default_rng(0).integers(2**63, size=len(origins))[origins]
            kinds = np.unique(np.add.reduceat(marks[queries.order], queries.starts[:-1]), return_inverse=True)[1]
            units = kinds if 0 < kinds.max() < units.max() else units
        count = min(count, units.max() + 1)
        return [np.flatnonzero(units[queries.ids] % count == fold) for fold in range(count)]

    def losses(self, folds: list[np.ndarray], scores: Sequence[np.ndarray]) -> np.ndarray:
        """The losses, shape (settings, queries), of each fold's scores of shape (documents, settings)."""
        by_setting = np.vstack(scores)[np.concatenate(folds).argsort()].T
        return np.array([self.queries.losses(self.loss, self.grades, own) for own in by_setting])
