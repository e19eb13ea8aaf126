"""Training data that can be cut by rows, and samples of the rows that stand for all of them."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from ..._backend import _array
from ..._backend._batches import take_rows
from ..._base import Array
from ...parallel import Shards, sample_rows


class Data(NamedTuple):
    """Training data that can be cut by rows. ``pairwise`` says that the columns of ``X`` are samples too."""

    X: Any
    Y: Any
    #: In this process, also when the rest is in shards.
    weights: np.ndarray | None
    #: A number for each row that its copies share, if any row has a copy.
    origins: np.ndarray | None = None
    pairwise: bool = False
    #: The rows' numbers in what the user gave, unless they are all of them.
    numbers: Any = None

    def take(self, rows: np.ndarray, among: np.ndarray | None = None) -> "Data":
        """These rows, in this process; for a pairwise ``X``, against the training rows ``among``."""
        X, Y, weights, origins = (take_rows(part, rows) for part in self[:4])
        if self.pairwise:
            columns = rows if among is None else among
            X = X[:, columns] if _array.on_device(X) else _safe_indexing(X, columns, axis=1)
        return Data(X, Y, weights, origins, self.pairwise, self.numbered(rows))

    def numbered(self, rows: np.ndarray) -> np.ndarray:
        """The user's numbers of these rows."""
        return rows if self.numbers is None else self.numbers[rows]

    def subset(self, rows: np.ndarray) -> "Data":
        """These rows, left in their shards if they are in any."""
        if not isinstance(self.X, Shards):
            return self.take(rows)
        rows = np.unique(rows)
        return Data(self.X.subset(rows), self.Y.subset(rows), take_rows(self.weights, rows))

    @property
    def fit_weights(self) -> Array:
        """The weights, cut like ``X``."""
        weights = self.weights
        if weights is None or not isinstance(self.X, Shards):
            return weights
        return self.X.derive(lambda first, block: weights[first : first + block.shape[0]], (), self.X.sizes)


class Sample(NamedTuple):
    """Rows of positive weight, in such an order that any first few are a fair sample.

    Weighted rows are ordered by their weight over a uniform draw (priority sampling; Duffield, Lund and Thorup, 2007).
    So rare, heavy rows come first and stand for themselves, and a light row also stands for those that were not drawn.
    """

    rows: np.ndarray
    weights: np.ndarray | None = None
    #: Those of ``rows``, and then the next.
    priorities: Any = None

    def first(self, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The first rows, sorted, and the weights with which they stand for all."""
        order = np.argsort(self.rows[:count])
        weights = None if self.weights is None else np.maximum(self.weights[order], self.priorities[len(order)])
        return self.rows[order], weights


def draw(n: int, weights: np.ndarray | None, count: int, random: np.random.RandomState) -> Sample:
    """A sample of up to ``count`` of ``n`` rows."""
    if weights is None:
        return Sample(sample_rows(n, None, count, random))
    priorities = weights / (1 - random.random_sample(n))
    order = np.argsort(-priorities)[: count + 1]
    rows = order[: min(count, np.count_nonzero(weights))]
    return Sample(rows, weights[rows], np.append(priorities[order], 0.0))
