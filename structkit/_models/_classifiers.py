"""A classifier in the regressor's place. Its probabilities are the estimates of the labels' shares."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import _num_samples

from .._backend._batches import dense, take_rows
from .._base import Array, IncompatibleError
from .._data._labels import Alphabet
from ..spaces import Multilabel, Product, Restricted, Space
from ._calibration import label_space


def from_marginals(space: Space, calibrated: bool = False) -> Space:
    """A space, or a copy whose label sets are encoded by a column per label, whatever their loss."""
    if isinstance(space, Restricted):
        return Restricted(from_marginals(space.space, calibrated), space.allowed)
    if isinstance(space, Product):
        parts = [from_marginals(part, calibrated) for part in space.make_loss().spaces]
        return clone(space).set_params(spaces=space._like(parts))
    return space.from_marginals(calibrated) if isinstance(space, Multilabel) else space


class ClassifierEstimates(BaseEstimator):
    """Estimates the encoding of a fitted space by a classifier: one for classes, else a copy for each 0/1 column.

    A frozen classifier, or one that only takes several outputs, gives all the columns at once.

    Attributes
    ----------
    estimators_ : list
        The fitted classifiers. A column that never varies has its value in place of one.
    """

    def __init__(self, classifier: Any, space: Any) -> None:
        self.classifier = classifier
        self.space = space

    def fit(self, X: Any, T: Array, **options: Any) -> Self:
        """Fit to the encoded outputs. The options are those of the classifier's ``fit``."""
        classifier, self.width_ = self.classifier, T.shape[1]
        self.is_whole_ = isinstance(classifier, FrozenEstimator) or not get_tags(classifier).target_tags.single_output
        if self._classes is not None:
            # It sees the classes by their own names, which its class weights may use.
            labels: Any = label_space(self.space)
            y = labels.classes_[labels.marginals(_with_total(dense(T), self.space)).argmax(axis=1)]
            self.estimators_ = [clone(classifier).fit(X, y, **options)]
            self._classes.require(np.asarray(self.estimators_[0].classes_), "The classifier's classes_")
        elif not np.isin(np.nan_to_num(T.data if sparse.issparse(T) else T), (0, 1)).all():
            raise IncompatibleError(f"{classifier!r} is a classifier, but encoded outputs are real. Use a regressor.")
        elif self.is_whole_:
            self.estimators_ = [clone(classifier).fit(X, dense(T), **options)]
        else:
            columns = T.T.tocsr() if sparse.issparse(T) else T.T
            self.estimators_ = [self._fit_column(X, dense(column), options) for column in columns]
        return self

    def _fit_column(self, X: Any, y: np.ndarray, options: dict[str, Any]) -> Any:
        if len(known := np.flatnonzero(~np.isnan(y))) < len(y):
            X, y, options = take_rows(X, known), y[known], {key: value[known] for key, value in options.items()}
        return clone(self.classifier).fit(X, y.astype(int), **options) if y.std() else y[0]

    def predict(self, X: Any) -> np.ndarray:
        """The estimates, shape (q, r)."""
        if self._classes is not None:
            model = self.estimators_[0]
            return (model.predict_proba(X) @ self.space.encode(model.classes_))[:, : self.width_]
        if not self.is_whole_:
            q = _num_samples(X)
            return np.column_stack(
                [np.full(q, e) if np.isscalar(e) else e.predict_proba(X)[:, 1] for e in self.estimators_]
            )
        P = self.estimators_[0].predict_proba(X)
        if isinstance(P, list):  # a table for each label, with a column for each value that it took
            P = np.column_stack([part @ values for part, values in zip(P, self.estimators_[0].classes_, strict=True)])
        if P.shape[1] != self.width_:
            raise ValueError(f"The classifier gives {P.shape[1]} probabilities, but there are {self.width_} labels.")
        space = label_space(self.space)
        if isinstance(self.classifier, FrozenEstimator) and space is not None and space.form_.shown is not None:
            return P[:, space.alphabet_.codes(space.classes_).argsort()]  # it learnt the frame in the user's order
        return P

    def __getattr__(self, name: str) -> Any:
        if name not in ("n_features_in_", "feature_names_in_"):
            raise AttributeError(name)
        return getattr(next((model for model in self.estimators_ if not np.isscalar(model)), None), name)

    @property
    def _classes(self) -> Alphabet | None:
        return Alphabet(self.space.classes_) if self.space.estimator_type == "classifier" else None


def _with_total(T: np.ndarray, space: Any) -> np.ndarray:
    return np.pad(T, ((0, 0), (0, space.n_columns_ - T.shape[1])), constant_values=1)
