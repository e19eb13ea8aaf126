"""From estimators to the table of their predictions."""

from collections.abc import Mapping
from copy import copy
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.utils import TransformerTags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._backend._batches import dense, object_array, take_rows
from .._backend._memory import require_memory
from .._base import Component, check_count
from .._data._copies import find_copies, without_copies
from .._data._frames import column_names, in_column_order, in_memory, to_numpy
from .._data._labels import narrowest
from .._data._settings import seeded
from .._saving import saves
from ._labels import common_type
from ._table import NamedTable, is_sequence


@saves("estimators_", "names_", "_positions")
class Experts(Component):
    """Turn estimators into the table ``P`` of their predictions, as the step before an ensemble in a `Pipeline`.

    `fit_transform` predicts each row with copies that were trained without it, so that the ensemble learns how the
    experts do on new data. `transform` uses copies trained on all rows.

    Parameters
    ----------
    estimators : list of (name, estimator), list of estimators, or dict
        Anything with ``fit`` and ``predict``, or a plain function of ``X``. Names give the keys of a grid search,
        such as ``experts__forest__max_depth``. Wrap a classifier of single tokens in `PerPosition`. An object
        without ``get_params`` is copied with all it holds, so its ``fit`` must start afresh.
    cv : int or splitter, default=5
        Shuffled folds that keep ``groups`` whole, or else the copies of a row; or a scikit-learn splitter whose test
        sets hold each row once.
    prefit : bool or list of names, optional
        The estimators to use as they are, also in clones. They must have been trained on other rows. A fitted
        estimator is refused until this says what to do with it; functions and `FrozenEstimator` are always used as
        they are.
    random_state : int, RandomState or None, default=0
        The seed of the folds, if ``cv`` is an integer. Each expert that has no seed draws its own from it.

    Attributes
    ----------
    estimators_ : list
    names_ : list of str

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from structkit.datasets import make_multilabel
    >>> from structkit.ensemble import Experts
    >>> X, Y = make_multilabel(60, n_labels=4)
    >>> Experts([KNeighborsClassifier(), DecisionTreeClassifier()]).fit_transform(X, Y).shape
    (60, 2, 4)
    """

    # The columns of the training outputs, to which the experts' frames are matched.
    _positions: list[Any] | None = None

    def __init__(self, estimators: Any, *, cv: Any = 5, prefit: Any = None, random_state: Any = 0) -> None:
        self.estimators = estimators
        self.cv = cv
        self.prefit = prefit
        self.random_state = random_state

    def _named(self) -> dict[str, Any]:
        listed = list(self.estimators.items()) if isinstance(self.estimators, Mapping) else self.estimators
        if not isinstance(listed, list | tuple) or not listed:
            raise ValueError(f"estimators must be a list of at least one estimator; got {self.estimators!r}.")
        named: dict[str, Any] = {}
        for index, entry in enumerate(listed):
            if isinstance(entry, list | tuple):
                name, estimator = entry
            else:
                name, estimator = getattr(entry, "__name__", type(entry).__name__).lower().strip("_<>"), entry
                name = f"{name}-{index}" if name in named else name
            if not isinstance(name, str) or "__" in name or name in named or name in super().get_params(deep=False):
                raise ValueError(f"The name {name!r} must be a string without '__', used once, and no parameter's.")
            if isinstance(estimator, type) or not (hasattr(estimator, "predict") or callable(estimator)):
                raise ValueError(f"The expert {name!r} must be an object with a predict method, or a function.")
            named[name] = estimator
        return named

    def _named_if_valid(self) -> dict[str, Any]:
        # By scikit-learn's convention, only fit refuses a bad parameter.
        try:
            return self._named()
        except ValueError:
            return {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and with ``deep`` each expert and its parameters under its name."""
        params = super().get_params(deep=deep)
        for name, estimator in self._named_if_valid().items() if deep else ():
            nested = estimator.get_params() if hasattr(estimator, "get_params") else {}
            params |= {name: estimator, **{f"{name}__{key}": value for key, value in nested.items()}}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace an expert by its name, or reach into one."""
        self.estimators = params.pop("estimators", self.estimators)
        named = self._named_if_valid()
        if replaced := {name: params.pop(name) for name in named if name in params}:
            self.estimators = list((named | replaced).items())
        self.prefit = params.pop("prefit", self.prefit)
        for name, estimator in self._named_if_valid().items():
            if self._is_prefit(name, estimator) and any(key.startswith(f"{name}__") for key in params):
                raise ValueError(f"The expert {name!r} is used as it is, so its parameters cannot be tuned.")
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # Fitted experts stay fitted: to be used, or to be refused by name rather than silently trained again.
        def copied(name: str, estimator: Any) -> Any:
            is_kept = self._is_prefit(name, estimator) or (self.prefit is None and is_fitted(estimator))
            return estimator if is_kept else clone(estimator, safe=False)

        return clone_with(self, "estimators", [(name, copied(name, one)) for name, one in self._named().items()])

    def set_output(self, *, transform: Any = None) -> Self:
        """Accept a pipeline's choice of container. The table has up to three axes, so it stays an array."""
        return self

    def _is_prefit(self, name: str, estimator: Any) -> bool:
        listed = name in self.prefit if isinstance(self.prefit, list | tuple | set) else bool(self.prefit)
        return listed or isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "fit")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = all(map(_is_pairwise, experts := self._named().values()))
        own = [get_tags(one).input_tags if hasattr(one, "__sklearn_tags__") else None for one in experts]
        for name in ("sparse", "allow_nan"):
            setattr(tags.input_tags, name, all(getattr(one, name, False) for one in own))
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of features, if any expert counted them."""
        return self._of_any_expert("n_features_in_")

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features, if any expert kept them."""
        return self._of_any_expert("feature_names_in_")

    def _of_any_expert(self, attribute: str) -> Any:
        fitted = self.estimators_
        return getattr(next((one for one in fitted if hasattr(one, attribute)), fitted[0]), attribute)

    def _checked(self, Y: Any) -> dict[str, Any]:
        named = self._named()
        if sparse.issparse(Y):
            require_memory(
                16 * len(named) * prod(Y.shape),
                f"A table of {len(named)} experts' predictions for labels of shape {Y.shape}",
                "It is dense: use fewer rows or labels.",
            )
        is_listed = isinstance(self.prefit, list | tuple | set) and set(self.prefit) <= set(named)
        if not (is_listed or self.prefit is None or isinstance(self.prefit, bool | np.bool_)):
            raise ValueError(f"prefit must be True, False or a list of names from {list(named)}; got {self.prefit!r}.")
        for name, estimator in named.items():
            if self.prefit is None and not self._is_prefit(name, estimator) and is_fitted(estimator):
                raise ValueError(
                    f"The expert {name!r} is already fitted. If it was trained on other rows, use it as it is with "
                    f"prefit=True or prefit=[{name!r}]. To train copies of it on these rows, give prefit=False."
                )
        seeds = check_random_state(self.random_state).randint(2**31, size=len(named)).tolist()
        return {
            name: estimator if self._is_prefit(name, estimator) else seeded(estimator, seed)
            for (name, estimator), seed in zip(named.items(), seeds, strict=True)
        }

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train a copy of each expert on all rows. ``groups`` reach those that take them, also inside a pipeline."""
        named, (X, y, groups) = self._checked(y), map(in_memory, (X, y, groups))
        self.estimators_ = [
            estimator if self._is_prefit(name, estimator) else trained_copy(estimator, X, y, groups)
            for name, estimator in named.items()
        ]
        self.names_, self._positions = list(named), column_names(y)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """`fit`, and return the out-of-fold table. No group is both trained on and predicted."""
        named, cv, (X, y, groups) = self._checked(y), self.cv, indexable(*map(in_memory, (X, y, groups)))
        trained = [name for name, estimator in named.items() if not self._is_prefit(name, estimator)]
        if trained and y is None:
            raise ValueError(f"Y is needed to train the expert {trained[0]!r}. If it is fitted, give prefit=True.")
        units, origins = groups, None
        if np.isscalar(cv):
            count = check_count(cv, "cv", low=2)
            origins = find_copies(X, y, None, any(map(_is_pairwise, named.values()))) if trained else None
            if groups is None and origins is not None:
                units, count = origins, min(count, len(np.unique(origins)))
            cv = (KFold if units is None else GroupKFold)(count, shuffle=True, random_state=self.random_state)
        # One list of folds serves all experts, whatever the splitter's seed.
        splits = (cv.split(X, y, units) if hasattr(cv, "split") else cv) if trained else []
        folds = [(without_copies(train, test, origins), test) for train, test in splits]
        predictions = {
            name: _out_of_fold(estimator, X, y, groups, folds) if name in trained else _predicted(estimator, X)
            for name, estimator in named.items()
        }
        table = _named_table(predictions, X, column_names(y))
        self.fit(X, y, groups)
        return table

    def transform(self, X: Any) -> np.ndarray:
        """The experts' predictions: (n, p, l), (n, p) for single labels, or a 1-D object array of p sequences each."""
        self._require_fitted("estimators_")
        X, pairs = in_memory(X), zip(self.names_, self.estimators_, strict=True)
        return _named_table({name: _predicted(estimator, X) for name, estimator in pairs}, X, self._positions)


def clone_with(estimator: Component, name: str, value: Any) -> Any:
    """scikit-learn's clone, which keeps routing requests, with one parameter that is given and not cloned."""
    shell = copy(estimator)
    setattr(shell, name, None)
    twin = Component.__sklearn_clone__(shell)
    setattr(twin, name, value)
    return twin


def fit_in_groups(estimator: Any, X: Any, Y: Any, groups: Any) -> Any:
    """Fit an estimator, and give ``groups`` to each part of it that takes them."""

    def keys(part: Any) -> list[str]:
        if isinstance(part, Pipeline):
            return [f"{name}__{key}" for name, step in part.steps for key in keys(step)]
        splits_by_them = get_routing_for_object(getattr(part, "cv", None)).consumes("split", ["groups"])
        return ["groups"] if has_fit_parameter(part, "groups") or (hasattr(part, "refit") and splits_by_them) else []

    options = {} if groups is None else dict.fromkeys(keys(estimator), groups)
    with config_context(enable_metadata_routing=False):  # the groups are ours to route, not the user's
        estimator.fit(X, Y, **options)
    return estimator


def trained_copy(estimator: Any, X: Any, Y: Any, groups: Any = None) -> Any:
    """A fitted copy. Few estimators but ours take sparse labels."""
    return fit_in_groups(clone(estimator, safe=False), X, Y if isinstance(estimator, Component) else dense(Y), groups)


def _out_of_fold(estimator: Any, X: Any, Y: Any, groups: Any, folds: list[Any]) -> np.ndarray:
    """Each row's prediction by a copy that was trained without it."""
    tested, parts = np.concatenate([test for _, test in folds]), []
    if not np.array_equal(np.sort(tested), np.arange(Y.shape[0] if sparse.issparse(Y) else len(Y))):
        raise ValueError("The test sets of cv must hold each row once. Use a splitter that partitions the rows.")
    for train, test in folds:
        seen = (X if sparse.issparse(X) else np.asarray(X))[:, train] if _is_pairwise(estimator) else X
        fitted = trained_copy(estimator, *(take_rows(data, train) for data in (seen, Y, groups)))
        predicted = _predicted(fitted, take_rows(seen, test))
        predicted = to_numpy(in_column_order(predicted, column_names(Y), "an expert's predictions"))
        parts.append(object_array(predicted) if _is_ragged(Y) else predicted)
    return np.concatenate(parts, dtype=common_type(*parts))[np.argsort(tested)]


def _predicted(estimator: Any, X: Any) -> Any:
    predicted = dense(in_memory(getattr(estimator, "predict", estimator)(X)))
    if not isinstance(predicted, list | tuple):
        return predicted
    return object_array(predicted) if any(map(is_sequence, predicted)) else narrowest(list(predicted))


def _named_table(predictions: dict[str, Any], X: Any, positions: list[Any] | None) -> np.ndarray:
    """The table, with frames matched by column name: to the training outputs, or else to each other."""
    positions = positions or next(filter(None, map(column_names, predictions.values())), None)
    positions = positions if len(positions or ()) > 1 else None
    table: Any = _table(
        {name: to_numpy(in_column_order(Z, positions, f"expert {name!r}")) for name, Z in predictions.items()}
    )
    if positions or hasattr(X, "iloc"):
        table = table.view(NamedTable)
        table.positions, table.queries = positions, X
    return table


def _table(predictions: dict[str, np.ndarray]) -> np.ndarray:
    if any(array.shape[1:] == (1,) for array in predictions.values()):
        # Given one column of labels, some estimators predict a column and others a flat array.
        predictions = {
            name: array[:, None] if array.ndim == 1 and not _is_ragged(array) else array
            for name, array in predictions.items()
        }
    (first_name, first), arrays = next(iter(predictions.items())), list(predictions.values())
    for name, array in predictions.items():
        if len(array) != len(first):
            raise ValueError(f"The expert {name!r} gives {len(array)} rows, but {first_name!r} gives {len(first)}.")
    if all(array.shape == first.shape and not (array.ndim == 1 and _is_ragged(array)) for array in arrays):
        return np.stack(arrays, axis=1, dtype=common_type(*arrays))
    rows = object_array(map(list, zip(*arrays, strict=True)))
    for row, runs in enumerate(rows):
        sizes = {name: len(run) for name, run in zip(predictions, runs, strict=True) if is_sequence(run)}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The experts give row {row} different lengths, {sizes}. They must label each position.")
    return rows


def _is_ragged(Y: Any) -> bool:
    """Whether outputs are sequences that are not held as one table."""
    Y = to_numpy(Y) if hasattr(Y, "__array__") else Y
    return len(getattr(Y, "shape", ())) < 2 and is_sequence(next(iter(Y), None))


def _is_pairwise(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise


def is_fitted(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline):
        return is_fitted(estimator[-1])
    if hasattr(estimator, "__sklearn_is_fitted__"):
        return estimator.__sklearn_is_fitted__()
    # sklearn-crfsuite sets such an attribute to None before it is fitted.
    state = getattr(estimator, "__dict__", {})
    return any(name[-1] == "_" and name[0] != "_" and value is not None for name, value in state.items())
