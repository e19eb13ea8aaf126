"""Regressors whose estimates are weighted sums of the training targets."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .._backend import _array
from .._backend._memory import require_memory
from .._base import Array, IncompatibleError
from ..parallel import sample_rows, threads_for
from ._base import Regressor, shards_for


class Smoother(Regressor):
    """A regressor whose estimate is a weighted sum of the training targets, ``alpha(x) @ T``."""

    @property
    def shares_weights(self) -> bool:
        """Whether the same weights serve any targets, as a loss with no finite encoding needs."""
        return True

    @property
    def weighs_as_copies(self) -> bool:
        """Whether a row of weight 2 gives the same fit as two copies of the row."""
        return False

    def weights(self, X: Any) -> Array:
        """``alpha(x)`` for each query, shape (q, n). Ridge weights are signed.

        A ridge regressor keeps its factor for the next call, if that takes at most 256 MB.
        """
        queries = self.check_queries(X)
        q, n = queries.shape[0], self.n_samples_fit_
        if not _array.on_device(queries):
            require_memory(24 * q * n, f"Weights of {q:,} queries on {n:,} rows", "Pass fewer queries at a time.")
        with threads_for(queries, self.n_jobs):
            return _array.to_device_of(self._weights(queries), X)

    def leave_one_out(self, X: Any, T: Any, rows: Any = None, sample_weight: Any = None) -> Callable[[Any], Array]:
        """A function from a value of `path_parameter` to the estimates at ``rows``, each made without that row.

        The kernel's width, any centres and ``n * reg`` stay as they are on all rows. ``self`` is not changed.
        """
        self._require_leave_one_out()
        twin, X = self._unfitted_twin(), shards_for(X, self)
        with self._job(X):
            X, T, weights = twin._check_training(X, T, sample_weight)
            n = X.shape[0]
            rows = np.arange(n) if rows is None else np.asarray(rows)
            if rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n:
                raise ValueError(f"rows must be a vector of row numbers from 0 to {n - 1}.")
            if (n if weights is None else len(sample_rows(n, weights, 2, np.random.RandomState(0)))) < 2:
                raise ValueError("Leave-one-out needs at least 2 rows of positive weight; got 1 sample.")
            if weights is not None and not weights[rows].all():
                raise ValueError("rows includes a row of weight zero, which has nothing to leave out. Drop it.")
            return partial(twin._on_host, twin._leave_one_out(X, T, weights, rows))

    def loo_path(self, X: Any, T: Any, values: Iterable[Any], rows: Any = None, sample_weight: Any = None) -> Iterator:
        """Yield the (len(rows), r) leave-one-out estimates for each value of `path_parameter`."""
        return map(self.leave_one_out(X, T, rows, sample_weight), values)

    def _require_leave_one_out(self) -> None:
        if not self.has_leave_one_out:
            raise IncompatibleError(f"{self!r} has no exact leave-one-out. Use cross-validation with folds.")

    def _weights(self, queries: Array) -> Array:
        raise NotImplementedError

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        raise NotImplementedError
