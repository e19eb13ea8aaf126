"""The splits of fitted decision trees, as plain arrays."""

from typing import Any

import numpy as np
import sklearn  # whose forests are imported on first use
from scipy import sparse

from ... import _jit
from ..._backend._batches import dense
from ..._base import Array
from ..._saving import saves
from ...parallel import Rows, even_block


def is_readable(forest: Any) -> bool:
    """Whether the estimator's ``apply`` is known to be a plain walk down its trees."""
    tree, ensemble = sklearn.tree, sklearn.ensemble
    forests = ensemble.ExtraTreesRegressor, ensemble.GradientBoostingRegressor, ensemble.RandomForestRegressor
    return type(forest) in (tree.DecisionTreeRegressor, tree.ExtraTreeRegressor, *forests)


def grown_trees(forest: Any) -> list[Any]:
    """The tree structures of a fitted estimator that `is_readable`."""
    estimators = getattr(forest, "estimators_", [forest])
    return [estimator.tree_ for estimator in (estimators if isinstance(estimators, list) else estimators.flat)]


@saves("features", "thresholds", "n_leaves", "roots", "splits")
class Trees:
    """The splits of all trees in one table, with the leaves numbered across trees.

    A row of ``splits`` is a position in ``features``, then the left and the right child. A child, or an entry of
    ``roots``, is a later row or ``~leaf``.
    """

    def __init__(self, forest: Any) -> None:
        trees = grown_trees(forest)
        feature, left, right, threshold = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("feature", "children_left", "children_right", "threshold")
        )
        sizes = [tree.node_count for tree in trees]
        starts, is_split = np.cumsum(sizes) - sizes, left >= 0
        # Each node's row among the splits, or its number among the leaves.
        names = np.cumsum(is_split, dtype=np.int32) - 1
        leaves, inner = np.flatnonzero(~is_split), np.flatnonzero(is_split)
        names[leaves], self.n_leaves = ~np.arange(len(leaves)), len(leaves)
        first, feature = np.repeat(starts, sizes)[inner], feature[inner]
        self.features = np.unique(feature)
        columns = np.searchsorted(self.features, feature), names[first + left[inner]], names[first + right[inner]]
        self.roots, self.splits = names[starts], np.stack(columns, axis=1, dtype=np.int32)
        # Trees compare float32 inputs with float64 thresholds. Rounding those down keeps every decision.
        exact = threshold[inner]
        rounded = exact.astype(np.float32)
        self.thresholds = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)

    def _check_loaded(self) -> None:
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

        block = min(max(2**22 // max(len(self.features), 1), 8), max(256, even_block(X.shape[0], 1024)))
        if sparse.issparse(X):  # picking columns costs their number, so it is done once
            return Rows(X[:, self.features]).map(walk, block)
        return Rows(X).map(lambda rows: walk(rows[:, self.features]), block)
