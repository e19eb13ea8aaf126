"""Weights from the leaves of a scikit-learn forest."""

from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.utils import check_random_state

from ..._backend import _array
from ..._backend._batches import dense
from ..._base import Array, IncompatibleError
from ..._data._axis import Axis, nested
from ..._data._scaling import offsets, shifted
from ..._data._validation import check_matrix
from ..._saving import saves
from ...parallel import Rows, thread_count
from .._foreign import FOREST_AXES, axes_of
from ._averages import LocalAverage
from ._trees import Trees, grown_trees, is_readable

# Trees are grown on at most this many random combinations of the targets' columns.
GUIDE_WIDTH = 64
# The most entries of a table of the leaves' mean targets.
_LEAF_MEANS = 2**22
# A mean this many median deviations from the median would cost float32 two of its seven digits.
_FAR_MEAN = 100


def _default_forest() -> Any:
    return sklearn.ensemble.ExtraTreesRegressor(min_samples_leaf=2)


@saves("offset_", "trees_", "members_", "feature_importances_")
class Forest(LocalAverage):
    """The mean, over a forest's trees, of the mean target in the query's leaf (Meinshausen, 2006).

    Every training row in a leaf counts, so without bootstrapping this equals the forest's own prediction.

    Parameters
    ----------
    estimator : scikit-learn forest, default=ExtraTreesRegressor(min_samples_leaf=2)
        Any multi-output regressor whose ``apply`` gives leaves. Targets wider than 64 columns are projected at
        random for growing it.
    random_state : int or RandomState, optional
        Seeds the projection, and the forest unless it has a seed of its own.
    n_jobs : int, optional

    Attributes
    ----------
    feature_importances_ : ndarray of shape (d,)
        Those of the forest. Of scikit-learn's own forests, only these and the splits are kept.

    Examples
    --------
    >>> X = np.arange(40.0)[:, None]
    >>> Forest(random_state=0).fit(X, X[:, 0] > 19).predict([[5.0], [35.0]]).round()
    array([0., 1.])
    """

    _default_parts: ClassVar = {"estimator": _default_forest}

    def __init__(self, estimator: Any = None, *, random_state: Any = None, n_jobs: int | None = None) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, guide: Any = None) -> Self:
        """Fit targets ``y``. The trees split on ``guide``, shape (n, k), if it is given.

        One-hot targets do not say which outputs are alike, so the predictor passes their losses as a guide.
        """
        twin = self._unfitted_twin()
        twin._guide = guide
        return self._adopt(super(Forest, twin).fit(X, y, sample_weight))

    def axes(self, n_rows: int) -> list[Axis]:
        if self.estimator is not None:
            return nested("estimator", axes_of(self.estimator, lambda: None, n_rows))
        leaves, features = FOREST_AXES
        return nested("estimator", [leaves._replace(start=(1, 0, 2)), features])

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        forest, random = self._fresh_part("estimator"), check_random_state(self.random_state)
        if not hasattr(forest, "apply"):
            raise IncompatibleError(f"{forest!r} has no leaves. Use a forest, or pass it as the regressor itself.")
        defaults = {"random_state": random.randint(2**31), "n_jobs": thread_count()}
        if unset := {key: value for key, value in defaults.items() if getattr(forest, key, 0) is None}:
            forest.set_params(**unset)
        guide = self.__dict__.pop("_guide", None)
        guide = T if guide is None else check_matrix(guide, "guide")
        if guide.shape[1] > GUIDE_WIDTH:
            guide = guide @ random.normal(size=(guide.shape[1], GUIDE_WIDTH))
        guide = _splittable(dense(guide))
        self.offset_ = _centres(X, weights)
        points = self._points(X)
        forest.fit(points, guide[:, 0] if guide.shape[1] == 1 else guide, weights)
        self.trees_ = Trees(forest) if is_readable(forest) else _OwnLeaves(forest, points)
        if is_readable(forest):
            # The forest's own property would start a pool of workers.
            gains = np.sum([tree.compute_feature_importances() for tree in grown_trees(forest)], axis=0)
            self.feature_importances_ = gains / (gains.sum() or 1.0)
        elif hasattr(type(forest), "feature_importances_"):
            self.feature_importances_ = forest.feature_importances_
        leaves = self.trees_.apply(points)
        members = self._membership(leaves).T.tocsr()
        if weights is not None:
            members.data = weights[members.indices]
        totals = np.repeat(members.sum(axis=1), np.diff(members.indptr))
        members.data /= np.where(totals > 0, totals, 1.0) * leaves.shape[1]
        self.members_ = members
        self._keep_targets(T)

    def estimate(self, queries: Array) -> Array:
        leaves, T = self._membership(self._leaves(queries)), self.targets_
        if 4 * leaves.shape[0] >= T.shape[0] and leaves.shape[1] * T.shape[1] <= _LEAF_MEANS:
            return _array.product(leaves, _array.product(self.members_, T))  # many queries share each leaf's mean
        return Rows(leaves).fill(lambda rows: _array.product(rows @ self.members_, T), 512, T.shape[1], "Predicting")

    def _alpha(self, queries: Array) -> Array:
        return self._membership(self._leaves(queries)) @ self.members_

    def _block(self, queries: Array) -> int:
        return queries.shape[0]  # the forest has its own threads

    def _points(self, X: Array) -> Array:
        X = shifted(X, self.offset_)
        if not sparse.issparse(X):
            return X
        return sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)

    def _leaves(self, X: Array) -> np.ndarray:
        return self.trees_.apply(self._points(X))

    def _membership(self, leaves: np.ndarray) -> Array:
        q, trees = leaves.shape
        parts = (np.ones(leaves.size), leaves.ravel(), np.arange(q + 1) * trees)
        return sparse.csr_array(parts, shape=(q, self.trees_.n_leaves))


def _centres(X: Array, weights: Array) -> np.ndarray:
    """What to subtract from each feature. Trees compare in float32, which merges values that lie far from zero.

    It is the mean, unless outliers or a code for "unknown" have drawn that far from the median of the distinct values.
    """
    centres = offsets(X, weights)
    columns = np.flatnonzero(centres)
    sample = np.sort(_array.as_float64(X[:: -(-X.shape[0] // 255)][:, columns]), axis=0)
    sample[1:][sample[1:] == sample[:-1]] = np.nan
    middle = np.nanmedian(sample, axis=0)
    is_far = abs(centres[columns] - middle) > _FAR_MEAN * np.nanmedian(abs(sample - middle), axis=0)
    centres[columns[is_far]] = middle[is_far]
    return centres


def _splittable(guide: np.ndarray) -> np.ndarray:
    """Trees find variances from raw squares and compare them with a fixed tolerance, so rescale extreme targets."""
    mean, spread = guide.mean(axis=0, dtype=np.float64), guide.std(axis=0, dtype=np.float64).max()
    is_tame = 1e-3 < spread < 1e100 and abs(mean).max() < 1e3 * spread
    return guide if is_tame else (guide - mean) / (spread or 1.0)


class _OwnLeaves:
    """`Trees` for a forest that cannot be read, and so finds its leaves itself."""

    def __init__(self, forest: Any, X: Array) -> None:
        self.forest, self.first = forest, 0
        counts = self.apply(X).max(axis=0) + 1
        self.first, self.n_leaves = np.cumsum(counts) - counts, int(counts.sum())

    def apply(self, X: Array) -> np.ndarray:
        return self.forest.apply(X).reshape(X.shape[0], -1).astype(np.intp) + self.first
