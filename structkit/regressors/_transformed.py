"""A regressor behind a transformer of its inputs."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import has_fit_parameter

from .._backend import _array
from .._backend._batches import dense, take_rows
from .._base import Array, IncompatibleError, has_parameters
from .._data._axis import Axis, nested
from .._data._frames import column_names, in_memory
from .._data._inputs import check_weights
from .._data._validation import count_rows
from ._base import Regressor, checked_targets, shards_for
from ._foreign import axes_of
from ._smoother import Smoother

# Transformers from these packages ignore the targets unless their tags say otherwise. Those of others may not say.
_TAGGED = (
    "structkit.",
    *(f"sklearn.{name}" for name in ("compose", "decomposition", "feature_extraction", "impute", "pipeline")),
    *(f"sklearn.{name}" for name in ("kernel_approximation", "preprocessing", "random_projection")),
)


class Transformed(Smoother):
    """Transform the inputs, then regress. Unlike a pipeline, it is a smoother whenever its regressor is one.

    So it serves every loss, has `weights`, and is tuned as its regressor would be.

    Parameters
    ----------
    transformer : scikit-learn transformer
        It takes ``X`` as it was given. It also gets the targets (in a predictor, the table of encoded outputs), unless
        all its parts are known to need none, as scikit-learn's scalers and text vectorisers are. If it gets them, a
        search scores on folds, and refits it in each.
    regressor : estimator
    n_jobs : int, optional

    Attributes
    ----------
    transformer_, regressor_
        The fitted copies.

    Examples
    --------
    >>> from sklearn.preprocessing import OneHotEncoder
    >>> from structkit.regressors import Neighbors
    >>> Transformed(OneHotEncoder(), Neighbors(1)).fit([["red"], ["blue"]], [1.0, 2.0]).weights([["blue"]])
    array([[0., 1.]])
    """

    takes_rows = False

    def __init__(self, transformer: Any, regressor: Any, *, n_jobs: int | None = None) -> None:
        self.transformer = transformer
        self.regressor = regressor
        self.n_jobs = n_jobs

    @property
    def path_parameter(self) -> str | None:  # type: ignore[override]
        name = getattr(self.regressor, "path_parameter", None)
        return name and f"regressor__{name}"

    @property
    def shares_weights(self) -> bool:
        return isinstance(self.regressor, Smoother) and self.regressor.shares_weights

    @property
    def has_leave_one_out(self) -> bool:
        return getattr(self.regressor, "has_leave_one_out", False) and not _sees_targets(self.transformer)

    @property
    def weighs_as_copies(self) -> bool:
        return getattr(self.regressor, "weighs_as_copies", False)

    @property
    def can_subsample(self) -> bool:
        return getattr(self.regressor, "can_subsample", True)

    def tuning_rows(self, X: Array) -> int:
        if not isinstance(self.regressor, Regressor):
            return 40_000
        is_table = len(getattr(X, "shape", ())) == 2
        return self.regressor.tuning_rows(X if is_table else np.empty((0, 10**6)))  # texts become wide rows

    def variants(self, X: Any, best: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        if not isinstance(self.regressor_, Regressor):
            return super().variants(X, best)
        best = best and {key.removeprefix("regressor__"): value for key, value in best.items()}
        found = self.regressor_.variants(self.transformer_.transform(X), best)
        return [{f"regressor__{key}": value for key, value in variant.items()} for variant in found]

    def axes(self, n_rows: int) -> list[Axis]:
        return nested("regressor", axes_of(self.regressor, lambda: self.regressor_, n_rows))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the transformer, then the regressor to its output. A failed fit leaves the model as it was."""
        twin, regressor, options = self._unfitted_twin(), clone(self.regressor), {}
        with self._job(X):
            features, T = twin._fit_transformer(X, y, sample_weight)
            if not isinstance(regressor, Regressor):
                T = _plain(T)
                if T.ndim == 2 and not get_tags(regressor).target_tags.multi_output:
                    regressor = MultiOutputRegressor(regressor)
            if sample_weight is not None:
                options["sample_weight"] = sample_weight
            twin.regressor_ = regressor.fit(features, T, **options)
        return self._adopt(twin)

    def check_samples(self, X: Any) -> Array:
        return indexable(X)[0]

    def check_queries(self, X: Any) -> Array:
        self._require_fitted("regressor_")
        features = self.transformer_.transform(X)
        return self.regressor_.check_queries(features) if isinstance(self.regressor_, Regressor) else features

    def estimate(self, queries: Array) -> Array:
        if isinstance(self.regressor_, Regressor):
            return self.regressor_.estimate(queries)
        return _array.as_float64(np.asarray(self.regressor_.predict(queries))).reshape(queries.shape[0], -1)

    def leave_one_out(self, X: Any, T: Any, rows: Any = None, sample_weight: Any = None) -> Callable[[Any], Array]:
        """The regressor's leave-one-out. The transformer, which sees no targets, stays as it is on all rows."""
        self._require_leave_one_out()
        features, T = self._unfitted_twin()._fit_transformer(X, T, sample_weight)
        return self.regressor.leave_one_out(features, T, rows, sample_weight)

    def validation_path(self, X: Any, T: Any, queries: Any, sample_weight: Any = None) -> Callable[[Any], Array]:
        twin = self._unfitted_twin()
        features, T = twin._fit_transformer(X, T, sample_weight)
        return self.regressor.validation_path(features, T, twin.transformer_.transform(queries), sample_weight)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the transformer saw."""
        return self.transformer_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if ``X`` had any."""
        return self.transformer_.feature_names_in_

    def _weights(self, queries: Array) -> Array:
        if not isinstance(self.regressor_, Smoother):
            raise IncompatibleError(f"{self.regressor!r} is not a linear smoother, so it has no weights.")
        return self.regressor_._weights(queries)

    def _fit_transformer(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array]:
        """The training rows as the regressor takes them, and the checked targets."""
        if not (hasattr(self.transformer, "fit_transform") and has_parameters(self.transformer)):
            raise ValueError(f"transformer must be one such as StandardScaler(); got {self.transformer!r}.")
        n, T = count_rows(shards_for(X, self), y := in_memory(y)), checked_targets(_array.to_host(y))
        if T.shape[0] != n:
            raise ValueError(f"X has {n} rows, but y has {T.shape[0]}. Give one target per row.")
        self.n_samples_fit_, self._vector_target, self._sample_shape = n, T.ndim == 1, ()
        self._target_names = column_names(y)
        weights, transformer = check_weights(sample_weight, X, n).values, clone(self.transformer)
        self.transformer_, targets = transformer, _plain(T) if _sees_targets(transformer) else None
        if weights is not None and has_fit_parameter(transformer, "sample_weight"):
            return transformer.fit_transform(X, targets, sample_weight=weights), T
        if weights is not None and targets is not None and not weights.all():
            live = np.flatnonzero(weights)  # the target of a row of weight 0 must have no effect
            return transformer.fit(take_rows(X, live), targets[live]).transform(X), T
        return transformer.fit_transform(X, targets), T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.transformer, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.transformer).input_tags
        return tags


def _plain(T: Array) -> np.ndarray:
    """Targets as other libraries take them."""
    T = dense(T)
    return T[:, 0] if T.shape[1:] == (1,) else T


def _sees_targets(transformer: Any) -> bool:
    """Whether any part may use the targets."""
    parts = [transformer, *filter(has_parameters, transformer.get_params().values())]
    return any(not type(part).__module__.startswith(_TAGGED) or get_tags(part).target_tags.required for part in parts)
