"""The splits of fitted decision trees, as plain arrays."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from .. import _jit
from .._base import Array
from .._batches import dense
from ..parallel import Rows

#: The estimators whose ``apply`` is known to be a plain walk down their trees.
READABLE = (
    DecisionTreeRegressor,
    ExtraTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)


class Trees:
    """The splits of all trees in one table, with the leaves numbered across trees.

    A row of ``splits`` is a position in ``features``, then the left and the right child. A child, or an entry of
    ``roots``, is a later row or ``~leaf``.
    """

    def __init__(self, forest: Any) -> None:
        roots, splits, thresholds = [], [], []
        n_splits = self.n_leaves = 0
        for estimator in np.ravel(getattr(forest, "estimators_", [forest])):
            tree = estimator.tree_
            inner = tree.children_left >= 0
            names = np.where(inner, n_splits + np.cumsum(inner) - 1, ~(self.n_leaves + np.cumsum(~inner) - 1))
            roots.append(names[0])
            splits.append(np.column_stack([tree.feature, names[tree.children_left], names[tree.children_right]])[inner])
            thresholds.append(tree.threshold[inner])
            n_splits, self.n_leaves = n_splits + int(inner.sum()), self.n_leaves + int((~inner).sum())
        self.roots, self.splits = np.array(roots, np.int32), np.concatenate(splits).astype(np.int32)
        self.features, self.splits[:, 0] = np.unique(self.splits[:, 0], return_inverse=True)
        # Trees compare float32 inputs with float64 thresholds. Rounding those down keeps every decision.
        exact = np.concatenate(thresholds)
        rounded = exact.astype(np.float32)
        self.thresholds = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)

    def check(self) -> None:
        """Raise a ValueError unless every walk stays within the arrays and ends in a leaf."""
        n, children = len(self.splits), self.splits[:, 1:]
        ends = np.concatenate([self.roots, children.ravel()])
        if not (
            (self.roots.ndim, self.features.ndim, self.splits.shape, self.thresholds.shape) == (1, 1, (n, 3), (n,))
            and self.roots.dtype == self.splits.dtype == np.int32
            and ((self.splits[:, 0] >= 0) & (self.splits[:, 0] < len(self.features))).all()
            and ((children < 0) | (children > np.arange(n)[:, None])).all()
            and ((ends >= -self.n_leaves) & (ends < n)).all()
        ):
            raise ValueError("the nodes of a forest do not form trees")

    def apply(self, X: Array) -> np.ndarray:
        """The leaf of each row in each tree, shape (q, trees)."""

        def walk(rows: Array) -> np.ndarray:
            with np.errstate(over="ignore"):
                table = np.ascontiguousarray(dense(rows), dtype=np.float32)
            leaves = np.empty((len(table), len(self.roots)), np.int64)
            _jit.search.find_leaves_inplace(leaves, table, self.roots, self.splits, self.thresholds)
            return leaves

        block = int(np.clip(2**22 // max(len(self.features), 1), 8, 1024))
        if sparse.issparse(X):  # picking columns costs their number, so it is done once
            return Rows(X[:, self.features]).map(walk, block)
        return Rows(X).map(lambda rows: walk(rows[:, self.features]), block)
