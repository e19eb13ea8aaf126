"""Local averages. Their weights are never negative."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_non_negative

from ... import _jit
from ..._backend import _array
from ..._backend._batches import dense
from ..._backend._tiling import tiling
from ..._base import Array, check_count
from ..._data._scaling import scaled_rows
from ..._saving import require_indices, require_shape, saves
from ...kernels import RadialKernel
from ...parallel import Rows, spans
from .._base import KernelMixin, own_copy
from .._smoother import Smoother
from ._nearest import NearestRows

# A local average needs a narrower kernel than ridge, which can undo a kernel's smoothing.
_NARROWER = 10.0
_TILE_ENTRIES = 2**18
_NO_ROWS = np.empty(0, np.intp)


@saves("targets_")
class LocalAverage(Smoother):
    """Base class of smoothers that compute each query's weights, then average the training targets."""

    def estimate(self, queries: Array) -> Array:
        block, r = self._block(queries), self.targets_.shape[1]
        return Rows(queries).fill(lambda rows: _array.product(self._alpha(rows), self.targets_), block, r, "Predicting")

    def _weights(self, queries: Array) -> Array:
        return Rows(queries).fill(lambda rows: dense(self._alpha(rows)), self._block(queries), self.n_samples_fit_)

    def _keep_targets(self, T: Array) -> None:
        self.targets_ = own_copy(T if sparse.issparse(T) else _array.as_float64(T))

    def _alpha(self, queries: Array) -> Array:
        """The (q, n) weights, dense or sparse."""
        raise NotImplementedError

    def _block(self, queries: Array) -> int:
        raise NotImplementedError


@saves("rows_", "n_neighbors_", "sample_weight_", "search_")
class Neighbors(LocalAverage):
    """The mean target of the nearest training rows. Sample weights weigh that mean; rows of weight 0 are dropped.

    Parameters
    ----------
    n_neighbors : int, optional
        By default 5, or all rows if there are fewer.
    metric : str or callable, default="euclidean"
        Any metric of scikit-learn's ``NearestNeighbors``, including "precomputed" distances.
    n_jobs : int, optional

    Examples
    --------
    >>> Neighbors(2).fit([[0.0], [1.0], [9.0]], [0.0, 2.0, 7.0]).weights([[0.2]])
    array([[0.5, 0.5, 0. ]])
    """

    path_parameter = "n_neighbors"

    def __init__(self, n_neighbors: int | None = None, *, metric: Any = "euclidean", n_jobs: int | None = None) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.n_jobs = n_jobs

    @property
    def has_leave_one_out(self) -> bool:
        return True

    @property
    def can_subsample(self) -> bool:
        return self.n_neighbors is None

    def tuning_rows(self, X: Array) -> int:
        return 200_000

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        self.rows_ = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        self.n_neighbors_ = self._checked_count(self.n_neighbors, len(self.rows_))
        self.sample_weight_ = weights
        self.search_ = NearestRows(X if len(self.rows_) == X.shape[0] else X[self.rows_], self.metric)
        if self.metric == "precomputed":
            check_non_negative(X, "Neighbors")
            if X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed distances must be a square matrix; got shape {X.shape}.")
        self._keep_targets(T)

    def _check_loaded(self) -> None:
        if "rows_" in vars(self):
            require_indices(self.rows_, self.n_samples_fit_)
            self._checked_count(self.n_neighbors_, len(self.rows_))

    def _checked_count(self, k: int | None, available: int) -> int:
        if k is not None and check_count(k, "n_neighbors") > available:
            raise ValueError(
                f"n_neighbors={k} is more than the {available} rows to choose from (n_samples={available})."
            )
        return min(5, available) if k is None else k

    def _nearest(self, queries: Array, k: int) -> np.ndarray:
        if self.search_.points is None and len(self.rows_) < queries.shape[1]:
            queries = queries[:, self.rows_]
        return self.rows_[self.search_(queries, k)]

    def _averaging(self, nearest: np.ndarray) -> Array:
        q, k = nearest.shape
        shares = np.ones((q, k)) if self.sample_weight_ is None else self.sample_weight_[nearest]
        parts = (scaled_rows(shares, 1 / shares.sum(axis=1)).ravel(), nearest.ravel(), np.arange(q + 1) * k)
        return sparse.csr_array(parts, shape=(q, self.n_samples_fit_))

    def _alpha(self, queries: Array) -> Array:
        return self._averaging(self._nearest(queries, self.n_neighbors_))

    def estimate(self, queries: Array) -> Array:
        alpha, rows = self._alpha(queries), 2**21 // (self.n_neighbors_ * self.targets_.shape[1]) + 1
        return Rows(alpha).fill(lambda part: _array.product(part, self.targets_), rows, self.targets_.shape[1])

    def _block(self, queries: Array) -> int:
        return queries.shape[0]  # the search has its own blocks and threads

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        self.n_neighbors = None
        self._fit(X, T, weights)
        found = np.empty((len(rows), 0), np.intp)

        def estimate(n_neighbors: int | None) -> Array:
            nonlocal found
            k = self._checked_count(n_neighbors, len(self.rows_) - 1)
            if k > found.shape[1]:
                nearest = self._nearest(X[rows], min(max(2 * k, 32) + 1, len(self.rows_)))
                own_row_last = np.argsort(nearest == rows[:, None], axis=1, kind="stable")
                found = np.take_along_axis(nearest, own_row_last[:, :-1], axis=1)
            return _array.product(self._averaging(found[:, :k]), self.targets_)

        return estimate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


@saves("references_", "sample_weight_")
class NadarayaWatson(KernelMixin, LocalAverage):
    """The kernel-weighted mean target: ``alpha_i(x) = k(x, x_i) / sum_j k(x, x_j)``, in ``O(n)`` a query.

    It works from logarithms, so a query far from all data gets its nearest row's target.

    Parameters
    ----------
    kernel : Kernel or callable, default=Gaussian()
        With no negative values. A default ``gamma`` is ten times the one that ridge would use.
    n_jobs : int, optional

    Examples
    --------
    >>> NadarayaWatson().fit([[0.0], [1.0]], [0.0, 2.0]).predict([[0.5], [1e6]])
    array([1., 2.])
    """

    def __init__(self, kernel: Any = None, *, n_jobs: int | None = None) -> None:
        self.kernel = kernel
        self.n_jobs = n_jobs

    @property
    def has_leave_one_out(self) -> bool:
        return True

    @property
    def weighs_as_copies(self) -> bool:
        return True

    def tuning_rows(self, X: Array) -> int:
        return 100_000

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        kernel = self.kernel_.fit(X, weights)
        if isinstance(kernel, RadialKernel) and kernel.gamma is None:
            kernel.gamma_ *= _NARROWER
        self.references_ = own_copy(kernel.references(kernel.transform(X)))
        self.sample_weight_ = np.ones(X.shape[0]) if weights is None else weights
        self._keep_targets(T)

    def _check_loaded(self) -> None:
        if "references_" in vars(self):
            require_shape(self.sample_weight_, self.references_.shape[0])

    def _alpha(self, queries: Array, own_rows: np.ndarray = _NO_ROWS) -> Array:
        queries, n = self.kernel_.transform(queries), len(self.sample_weight_)
        if queries.shape[0] * n <= _TILE_ENTRIES:
            alpha = np.ascontiguousarray(self.kernel_.log_tile(queries, self.references_))
        else:
            alpha = np.empty((queries.shape[0], n))
            for columns in spans(n, _TILE_ENTRIES // queries.shape[0] + 1):
                alpha[:, columns] = self.kernel_.log_tile(queries, self.references_[columns])
        _jit.profile.softmax_inplace(alpha, self.sample_weight_, own_rows.astype(np.intp))
        return alpha

    def _block(self, queries: Array) -> int:
        return min(tiling(queries).rows, max(24, 2**18 // self.n_samples_fit_))

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        self._fit(X, T, weights)
        G = Rows(X[rows], rows).map(lambda *part: _array.product(self._alpha(*part), self.targets_), self._block(X))
        return lambda _: G
