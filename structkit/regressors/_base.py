"""What all regressors share: scikit-learn's interface, input checks and the leave-one-out protocol."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from .. import _array
from .._base import Array, Component, IncompatibleError
from .._batches import object_array
from .._inputs import check_features
from .._memory import require_memory
from .._validation import check_matrix, check_sample_weight
from ..kernels import Gaussian, Kernel, as_kernel
from ..parallel import threads

# Larger training inputs are referred to, not copied.
_COPIED_BYTES = 2**27


class Regressor(MultiOutputMixin, RegressorMixin, Component):
    """Base class of structkit's regressors. Subclasses compute on checked batches, in `_fit` and `estimate`."""

    n_jobs: int | None
    #: Whether torch and CuPy inputs are computed where they live. Otherwise they are copied to the host.
    _runs_on_devices: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit targets ``y`` of shape (n,) or (n, r), dense or sparse. A failed fit leaves the model as it was."""
        twin = self._unfitted_twin()
        with threads(self.n_jobs):
            twin._fit(*twin._check_training(X, y, sample_weight))
        return self._adopt(twin)

    def predict(self, X: Any) -> Array:
        """The estimates, in float64: shape (q, r), or (q,) if ``y`` was a vector."""
        queries = self.check_queries(X)
        with threads(self.n_jobs):
            G = self.estimate(queries)
        return _array.placed(G[:, 0] if self._vector_target else G, X)

    def estimate(self, queries: Array) -> Array:
        """The (q, r) estimates for a batch from `check_queries`."""
        raise NotImplementedError

    def check_samples(self, X: Any) -> Array:
        """Training inputs as a batch. Needs no fit."""
        return self._unfitted_twin()._check_inputs(X)

    def check_queries(self, X: Any) -> Array:
        """New inputs as a batch that matches the training inputs."""
        self._require_fitted("_sample_shape")
        if type(X) is not np.ndarray or hasattr(self, "feature_names_in_"):
            self._check_names(X, reset=False)
        X = self._check_inputs(X)
        if X.shape[1:] != self._sample_shape and self._sample_shape:
            raise ValueError(
                f"X has {_describe(X.shape[1:])} features, but {type(self).__name__} is expecting "
                f"{_describe(self._sample_shape)} features as input."
            )
        if not self._sample_shape and X.ndim > 1:  # ragged training samples, and queries of one length
            X = object_array(X.tolist())
        return _array.placed(X, self._home)

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        """Fit checked inputs and targets. ``weights`` is None, or has mean 1."""
        raise NotImplementedError

    def _check_inputs(self, X: Any) -> Array:
        return check_features(X)

    def _check_names(self, X: Any, reset: bool) -> None:
        validate_data(self, X, "no_validation", reset=reset, skip_check_array=True, ensure_2d=False)

    def _check_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        self._check_names(X, reset=True)
        X = self._check_inputs(X if self._runs_on_devices else _array.to_host(X))
        stays = _array.on_device(y) and _array.on_device(X) and y.ndim == 2
        T = check_features(y, "y") if stays else check_matrix(_array.to_host(y), "y", (np.float64, np.float32), ndim=0)
        if T.shape[0] != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {T.shape[0]}. Give one target per row.")
        self._sample_shape, self._vector_target = tuple(X.shape[1:]), T.ndim == 1
        self._home = _array.empty((0,), X) if _array.on_device(X) else None
        if X.ndim == 2:
            self.n_features_in_ = X.shape[1]
        weights = check_sample_weight(_array.to_host(sample_weight), X.shape[0])
        if weights is not None:
            weights /= weights.max()
            weights /= weights.mean()
        return X, _array.placed(T.reshape(-1, 1) if T.ndim == 1 else T, X), _array.placed(weights, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Smoother(Regressor):
    """A regressor whose estimate is a weighted sum of the training targets, ``alpha(x) @ T``."""

    #: The parameter that `loo_path` varies, if there is one.
    path_parameter: ClassVar[str | None] = None

    @property
    def shares_weights(self) -> bool:
        """Whether the same weights serve any targets, as a loss with no finite encoding needs."""
        return True

    @property
    def has_leave_one_out(self) -> bool:
        """Whether leave-one-out estimates are exact and need no refits."""
        return False

    @property
    def follows_path(self) -> bool:
        """Whether `path_parameter` has any effect with the other parameters as they are."""
        return True

    @property
    def can_subsample(self) -> bool:
        """Whether the parameters mean the same on a subset of the rows."""
        return True

    def tuning_rows(self, X: Array) -> int:
        """About how many rows like ``X`` one `leave_one_out` handles in a second or two."""
        return 6000

    def weights(self, X: Any) -> Array:
        """``alpha(x)`` for each query, shape (q, n). Ridge weights are signed."""
        queries = self.check_queries(X)
        q, n = queries.shape[0], self.n_samples_fit_
        if not _array.on_device(queries):
            require_memory(24 * q * n, f"Weights of {q:,} queries on {n:,} rows", "Pass fewer queries at a time.")
        with threads(self.n_jobs):
            return _array.placed(self._weights(queries), X)

    def leave_one_out(self, X: Any, T: Any, rows: Any = None, sample_weight: Any = None) -> Callable[[Any], Array]:
        """A function from a value of `path_parameter` to the estimates at ``rows``, each made without that row.

        The kernel's width, any centres and ``n * reg`` stay as they are on all rows. ``self`` is not changed.
        """
        if not self.has_leave_one_out:
            raise IncompatibleError(f"{self!r} has no exact leave-one-out. Use cross-validation with folds.")
        twin = self._unfitted_twin()
        with threads(self.n_jobs):
            X, T, weights = twin._check_training(X, T, sample_weight)
            rows = np.arange(X.shape[0]) if rows is None else np.arange(X.shape[0])[rows]
            if X.shape[0] < 2 or (weights is not None and (weights > 0).sum() < 2):
                raise ValueError("Leave-one-out needs at least 2 rows of positive weight; got 1 sample.")
            if weights is not None and not weights[rows].all():
                raise ValueError("rows includes a row of weight zero, which has nothing to leave out. Drop it.")
            return partial(self._on_host, twin._leave_one_out(X, T, weights, rows))

    def validation_path(self, X: Any, T: Any, queries: Any, sample_weight: Any = None) -> Callable[[Any], Array]:
        """Like `leave_one_out`, for the estimates at new ``queries``. The fits share what work they can."""
        twin = self._unfitted_twin()
        with threads(self.n_jobs):
            checked = twin._check_training(X, T, sample_weight)
            return partial(self._on_host, twin._validation_path(*checked, twin.check_queries(queries)))

    def loo_path(self, X: Any, T: Any, values: Iterable[Any], rows: Any = None, sample_weight: Any = None) -> Iterator:
        """Yield the (len(rows), r) leave-one-out estimates for each value of `path_parameter`."""
        return map(self.leave_one_out(X, T, rows, sample_weight), values)

    def _check_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        checked = super()._check_training(X, y, sample_weight)
        self.n_samples_fit_ = checked[0].shape[0]
        return checked

    def _on_host(self, estimate: Callable[[Any], Array], value: Any) -> np.ndarray:
        with threads(self.n_jobs):
            return _array.to_host(estimate(value))

    def _validation_path(self, X: Array, T: Array, weights: Array, queries: Array) -> Callable[[Any], Array]:
        def estimate(value: Any) -> Array:
            if self.path_parameter is not None:
                setattr(self, self.path_parameter, value)
            self._fit(X, T, weights)
            return self.estimate(queries)

        return estimate

    def _weights(self, queries: Array) -> Array:
        raise NotImplementedError

    def _leave_one_out(self, X: Array, T: Array, weights: Array, rows: np.ndarray) -> Callable[[Any], Array]:
        raise NotImplementedError


class KernelMixin(Regressor):
    """For regressors with a ``kernel`` parameter: the kernel decides what a valid input is."""

    kernel: Any
    _default_parts: ClassVar = {"kernel": Gaussian}

    def _check_inputs(self, X: Any) -> Array:
        if "kernel_" not in self.__dict__:
            self.kernel_: Kernel = Gaussian() if self.kernel is None else as_kernel(self.kernel)
        return self.kernel_.check(X)

    def _kernel_scale(self, X: Array, weights: Array) -> float:
        """The mean of ``k(x, x)``."""
        diagonal = self.kernel_.diagonal(X)
        return float((diagonal if weights is None else weights * diagonal).mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self.kernel, "pairwise", False)
        return tags


def kept(batch: Array) -> Array:
    """A batch for the fitted model to hold: its own copy, unless that would be large."""
    if _array.on_device(batch):
        size = batch.nbytes
        return _array.namespace(batch).asarray(batch, copy=size <= _COPIED_BYTES or None)
    size = (batch.data if sparse.issparse(batch) else batch).nbytes
    return batch.copy() if size <= _COPIED_BYTES else batch


def _describe(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "no"
