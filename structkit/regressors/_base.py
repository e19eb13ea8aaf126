"""What all regressors share: scikit-learn's interface, input checks and what a search asks of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from .._backend import _array
from .._backend._batches import object_array, weighted_stand_ins
from .._backend._memory import require_memory
from .._base import Array, Component, IncompatibleError
from .._data._axis import Axis, nested
from .._data._frames import column_names, in_column_order, in_memory, to_numbers
from .._data._inputs import check_features, check_weights
from .._data._scaling import row_weights, weighted_means
from .._data._strings import holds_strings
from .._data._validation import check_matrix, count_rows
from .._saving import saves
from ..kernels import Gaussian, Kernel, RadialKernel, Substrings, as_kernel
from ..kernels._choices import first_choices, rivals_of
from ..kernels._learning import Learner
from ..parallel import Rows, Shards, as_shards, job, threads_for

_COPIED_BYTES = 2**27


@saves(
    "n_samples_fit_",
    "total_weight_",
    "_sample_shape",
    "_vector_target",
    "_n_targets",
    "n_features_in_",
    "feature_names_in_",
    "_numbered_features",
    "_target_names",
)
class Regressor(MultiOutputMixin, RegressorMixin, Component):
    """Base class of structkit's regressors. Subclasses compute on checked batches, in `_fit` and `estimate`."""

    n_jobs: int | None
    #: An empty array on the device that it was fitted on, if any.
    _home: Array = None
    _n_targets = 1
    #: The columns of training frames: of ``X`` if they are numbers, which scikit-learn ignores, and of ``y``.
    _numbered_features: list[int] | None = None
    _target_names: list[Any] | None = None
    #: Whether torch and CuPy inputs are computed where they live. Otherwise they are copied to the host.
    _runs_on_devices: ClassVar[bool] = False

    #: Whether it can fit rows that are on disk or on other processes.
    takes_shards: ClassVar[bool] = False
    #: Whether a fit holds the training inputs.
    keeps_rows: ClassVar[bool] = False
    #: The parameter that a search varies cheaply, if there is one.
    path_parameter: ClassVar[str | None] = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit targets ``y`` of shape (n,) or (n, r), dense or sparse. A failed fit leaves the model as it was."""
        twin, X = self._unfitted_twin(), shards_for(X, self)
        with self._job(X):
            twin._fit(*twin._check_training(X, y, sample_weight))
        return self._adopt(twin)

    def predict(self, X: Any) -> Array:
        """The estimates, in float64: shape (q, r), or (q,) if ``y`` was a vector. Lazy for a Dask array."""
        self._require_fitted("_sample_shape")
        # A fit replaces all fields at once, so this is one model, as it is now. `copy` would use a user's pickling.
        model = object.__new__(type(self))
        model.__dict__.update(vars(self))
        if (shards := as_shards(X)) is not None:
            return shards.deliver(model.predict)
        queries = model.check_queries(X)
        if not _array.on_device(queries):
            q = queries.shape[0]
            require_memory(8 * q * model._n_targets, f"The result for {q:,} queries", "Pass fewer at a time", size=q)
        with threads_for(queries, model.n_jobs):
            G = model.estimate(queries)
        return _array.to_device_of(G[:, 0] if model._vector_target else G, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination. A frame ``y`` is matched to the training one by column name."""
        y = y if _array.on_device(y) else to_numbers(in_column_order(y, self._target_names, "y"), "y")
        return super().score(X, y, sample_weight)

    def estimate(self, queries: Array) -> Array:
        """The (q, r) estimates for a batch from `check_queries`."""
        raise NotImplementedError

    def check_samples(self, X: Any) -> Array:
        """Training inputs as a batch. Needs no fit."""
        check = self._unfitted_twin()._check_inputs
        return X.apply(check) if isinstance(X, Shards) else check(X)

    def check_queries(self, X: Any) -> Array:
        """New inputs as a batch that matches the training inputs."""
        self._require_fitted("_sample_shape")
        self._check_names(X, reset=False)
        X = self._check_inputs(X)
        if X.shape[1:] != self._sample_shape and self._sample_shape:
            raise ValueError(
                f"X has {_describe(X.shape[1:])} features, but {type(self).__name__} is expecting "
                f"{_describe(self._sample_shape)} features as input."
            )
        if not self._sample_shape and X.ndim > 1:  # ragged training samples, and queries of one length
            X = object_array(X.tolist())
        return _array.to_device_of(X, self._home)

    @property
    def takes_rows(self) -> bool:
        """Whether samples must be rows of numbers, so that a predictor should encode a table's other columns."""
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
        """About how many rows like ``X`` a search can score a kernel on in a second or two."""
        return 6000

    def variants(self, X: Any, best: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Parameters for a search to compare, each along its own `axes`. It asks again with the ``best`` of them.

        ``self`` was fitted to the few rows ``X``.
        """
        return [{}] if best is None else []

    def axes(self, n_rows: int) -> list[Axis]:
        """What a search may move in fits on ``n_rows`` rows. ``self`` was fitted to a few, to find the defaults."""
        name = self.path_parameter
        if name is None or getattr(self, name) is not None or not self.follows_path:
            return []
        steps = (1.0, 0.5, 0.25)
        if name == "reg":
            default, start = vars(self)["reg_"], (-2.0, -1.0, 0.0, 1.0, 2.0)
            return [Axis(name, lambda power: default * 10.0**power, (-6, 9), "path", start, steps, per_row=True)]
        most = np.log2(max(1, n_rows // 2))  # any other path counts rows
        return [Axis(name, lambda power: int(2.0**power), (0, most), "path", (0, 1, 2, 3, 4, 5), steps)]

    def validation_path(self, X: Any, T: Any, queries: Any, sample_weight: Any = None) -> Callable[[Any], Array]:
        """A function from a value of `path_parameter` to the estimates at ``queries``. The fits share what they can."""
        twin, X = self._unfitted_twin(), shards_for(X, self)
        with self._job(X):
            checked = twin._check_training(X, T, sample_weight)
            return partial(twin._on_host, twin._validation_path(*checked, twin.check_queries(queries)))

    def _job(self, X: Any) -> AbstractContextManager[Any]:
        is_local = self._runs_on_devices and not isinstance(X, Shards)
        return threads_for(X, self.n_jobs) if is_local else job(X, self.n_jobs)

    def _on_host(self, estimate: Callable[[Any], Array], value: Any) -> np.ndarray:
        with threads_for(self._home, self.n_jobs):
            return _array.to_host(estimate(value))

    def _validation_path(self, X: Array, T: Array, weights: Array, queries: Array) -> Callable[[Any], Array]:
        def estimate(value: Any) -> Array:
            if self.path_parameter is not None:
                setattr(self, self.path_parameter, value)
            self._fit(X, T, weights)
            return self.estimate(queries)

        return estimate

    def _fit(self, X: Array, T: Array, weights: Array) -> None:
        """Fit checked inputs and targets. ``weights`` is None, or has mean 1."""
        raise NotImplementedError

    def _check_inputs(self, X: Any) -> Array:
        return check_features(X)

    def _check_names(self, X: Any, reset: bool) -> None:
        # scikit-learn takes longer to find that an array has no names than a query takes.
        if type(X) is not np.ndarray or hasattr(self, "feature_names_in_"):
            validate_data(self, X := in_memory(X), "no_validation", reset=reset, skip_check_array=True, ensure_2d=False)
            if (names := column_names(X)) and reset and not all(isinstance(name, str) for name in names):
                self._numbered_features = names
            elif names and (known := self._numbered_features) and names != known and set(names) == set(known):
                raise ValueError(f"X has the columns {names[:10]}, but training had {known[:10]}. Order them alike.")

    def _check_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
        if isinstance(X, Shards):
            X, T = self._check_shards(X, y)
        else:
            self._check_names(X, reset=True)
            y = in_memory(y)
            X = self._check_inputs(X if self._runs_on_devices else _array.to_host(X))
            T = _array.to_device_of(checked_targets(y if _array.on_device(X) else _array.to_host(y)), X)
        self._target_names = column_names(y)
        n = self.n_samples_fit_ = X.shape[0]
        if T.shape[0] != n:
            raise ValueError(f"X has {n} rows, but y has {T.shape[0]}. Give one target per row.")
        self._sample_shape, self._vector_target = tuple(X.shape[1:]), T.ndim == 1
        self._n_targets = T.shape[-1] if T.ndim > 1 else 1
        self._home = _array.empty((0,), X) if _array.on_device(X) else None
        if X.ndim == 2:
            self.n_features_in_ = X.shape[1]
        weights, total, _ = check_weights(sample_weight, X, n)
        self.total_weight_ = float(total)
        if isinstance(weights, np.ndarray) and not weights.all():
            # A copy of a weighted row stands in for each row of weight 0, so that no model holds one.
            rows = weighted_stand_ins(weights)
            # Row numbers among the parameters, and the columns of a precomputed matrix, refer to the rows as given.
            X, T = X[rows] if self.can_subsample and not get_tags(self).input_tags.pairwise else X, T[rows]
        if weights is not None:
            weights = Rows(weights).map(lambda w: w / total * n, n)
        return X, Rows(T).map(lambda t: t.reshape(-1, 1), n) if T.ndim == 1 else T, _array.to_device_of(weights, X)

    def _check_shards(self, X: Shards, y: Any) -> tuple[Shards, Shards]:
        count_rows(X, y)
        if self.__sklearn_tags__().input_tags.pairwise:
            raise IncompatibleError("A precomputed kernel cannot be cut into shards. Pass the samples and a kernel.")
        self._check_names(X.head, reset=True)
        self._check_inputs(X.head)
        checker, names = self._unfitted_twin(), _names(X.head)

        def check(block: Any) -> Array:
            if _names(block) != names:
                raise ValueError(f"X has the columns {_names(block)}, but row 0 has {names}. Order them alike.")
            return checker._check_inputs(block)

        return _checked_alike(X, check, "X"), _checked_alike(X.align(y, "y"), checked_targets, "y")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@saves("kernel_")
class KernelMixin(Regressor):
    """For regressors with a ``kernel`` parameter: the kernel decides what a valid input is."""

    kernel: Any
    _default_parts: ClassVar = {"kernel": Gaussian}
    #: What a search may use to learn a kernel from the outputs.
    kernel_learner: ClassVar = Learner

    @property
    def takes_rows(self) -> bool:
        return self.kernel is None or getattr(self.kernel, "takes_rows", False)

    def variants(self, X: Any, best: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        if self.kernel is not None:
            return super().variants(X, best)
        return [{"kernel": kernel} for kernel in (first_choices(X) if best is None else rivals_of(best["kernel"]))]

    def axes(self, n_rows: int) -> list[Axis]:
        # A key can reach only into a kernel that was given, or into the Gaussian that None stands for.
        is_reachable = self.kernel is not None or isinstance(self.kernel_, Gaussian)
        return nested("kernel", self.kernel_.axes() if is_reachable else []) + super().axes(n_rows)

    def _check_inputs(self, X: Any) -> Array:
        if "kernel_" not in self.__dict__:
            default = Substrings if self.kernel is None and holds_strings(X) else Gaussian
            self.kernel_: Kernel = default() if self.kernel is None else as_kernel(self.kernel)
        return self.kernel_.check(X)

    def _kernel_scale(self, X: Array, weights: Array) -> float:
        """The mean of ``k(x, x)``."""
        kernel = self.kernel_
        if isinstance(kernel, RadialKernel):
            return 1.0
        if kernel.pairwise:
            return float(row_weights(X, weights) @ kernel.diagonal(X)) / X.shape[0]
        return float(weighted_means(lambda rows, w: (w @ kernel.diagonal(kernel.transform(rows)),), X, weights)[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self.kernel, "pairwise", False)
        return tags


def shards_for(X: Any, regressor: Any) -> Any:
    """Training inputs as shards if ``regressor`` is to read them that way. Refuses shards that it cannot take."""
    takes_shards = getattr(regressor, "takes_shards", False)
    shards = as_shards(X, mapped=takes_shards)
    if shards is not None and not takes_shards:
        raise IncompatibleError(
            f"{type(regressor).__name__} trains on one node and needs all rows in its memory. For Dask arrays and "
            "MPIRows use NystromRidge, FourierRidge, SketchedRidge or LinearRidge, or else KernelRidge or LocalRidge, "
            "which gather the rows."
        )
    return in_memory(X) if shards is None else shards


def own_copy(batch: Array) -> Array:
    """A copy for the fitted model to hold, which the caller cannot change."""
    return _array.namespace(batch).asarray(batch, copy=True) if _array.on_device(batch) else batch.copy()


def own_copy_if_small(batch: Array) -> Array:
    """Like `own_copy`, for what only ``weights`` needs: None if the batch is too large to be worth holding."""
    return own_copy(batch) if (batch.data if sparse.issparse(batch) else batch).nbytes <= _COPIED_BYTES else None


def _names(X: Any) -> list[Any] | None:
    return column_names(in_memory(X))


def _checked_alike(shards: Shards, check: Callable[[Any], Array], name: str) -> Shards:
    def form(batch: Array) -> str:
        return f"{'sparse' if sparse.issparse(batch) else 'dense'} rows of shape {batch.shape[1:]}"

    first = form(check(shards.head))

    def checked(block: Any) -> Array:
        if form(block := check(block)) != first:
            raise ValueError(f"{name} has {form(block)}, but starts with {first}. Give every shard the same form.")
        return block

    return shards.apply(checked)


def checked_targets(y: Any) -> Array:
    """A vector or a table of finite numbers."""
    if _array.on_device(y) and y.ndim == 2:
        return check_features(y, "y")
    return check_matrix(_array.to_host(y), "y", (np.float64, np.float32), ndim=0)


def _describe(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "no"
