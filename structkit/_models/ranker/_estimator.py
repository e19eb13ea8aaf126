"""The estimator that ranks documents, from one row per document."""

from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import validate_data

from ..._backend._batches import take_rows
from ..._base import Component, check_count
from ..._data._frames import in_column_order, in_memory
from ..._data._settings import seeded
from ..._data._table import Table, as_table
from ..._data._validation import check_matrix, count_rows
from ..._saving import saves
from ...kernels import Gaussian
from ...parallel import threads
from ...regressors import LinearRidge, axes_of
from ...spaces import Relevance
from ...spaces._orders._rating_losses import RatingLoss
from ...structures._features import is_wide
from .._pairing import fit_targets, takes_weights
from ..search._scoring import Score
from ..search._walk import descend
from ._kernels import fit_kernels
from ._queries import Judged, Queries

# Documents that settings are compared on, and that the last fit holds at once.
_TUNING_ROWS = 20_000


@saves("regressor_", "members_", "best_score_", "best_params_", "table_", "n_features_in_", "feature_names_in_")
class QueryRanker(Component):
    """Rank the documents of each query by a score, which is tuned on the loss of held-out queries.

    The score estimates a document's share of its query's loss, less the query's mean. For NDCG and the pairwise loss,
    sorting by that share minimises the expected loss.

    Parameters
    ----------
    loss : {"ndcg", "average_precision", "pairwise"}, NDCG or AveragePrecision, default="ndcg"
    regressor : estimator, optional
        Any regressor, which is tuned along what it leaves at its defaults. By default the score is a mean of kernel
        ridge models that see only the differences between the documents of a query. Hundreds of rare features, such as
        words, get `LinearRidge`.
    cv : int, default=5
        The number of folds of whole queries.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional

    Attributes
    ----------
    best_score_ : float
        Minus the least held-out loss, over the queries whose grades differ.
    best_params_ : dict
    regressor_ : estimator or None
        The fitted regressor, unless the kernels ran.

    Examples
    --------
    >>> X, grades = [[0.1], [0.9], [0.5], [0.3], [0.7], [0.2]], [0, 2, 1, 0, 1, 0]
    >>> QueryRanker().fit(X, grades, groups=list("aaabbb")).predict([[0.3], [0.8], [0.4]], groups=[7, 7, 8])
    array([2, 1, 1])
    """

    def __init__(
        self,
        loss: Any = "ndcg",
        regressor: Any = None,
        *,
        cv: int = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.loss = loss
        self.regressor = regressor
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from each document's grade ``y``, larger is better, and its query's id. Rows may be in any order."""
        if groups is None:
            raise ValueError("QueryRanker needs groups, with the id of each row's query.")
        n, random, twin = count_rows(X := in_memory(X), y), check_random_state(self.random_state), self._unfitted_twin()
        check_count(self.cv, "cv", low=2)
        loss, grades = self._read_grades(y, n)
        ids, seed = Queries(groups, n).ids, random.randint(2**31)
        data = Judged(twin._read_training(X), grades, random.permutation(ids.max() + 1)[ids], loss)
        if len(np.unique(ids[data.weights > 0])) < 2:
            raise ValueError(f"Under {loss!r}, fewer than 2 queries prefer any of their documents. {loss._remedy}")
        data = data.take(np.flatnonzero(data.weights))
        chunks = data.queries.starts[:-1] // _TUNING_ROWS
        chunks[: self.cv] = 0
        blocks = [np.flatnonzero(chunks[data.queries.ids] == chunk) for chunk in np.unique(chunks)]
        with threads(self.n_jobs):
            twin.regressor_, twin.members_, twin.best_params_ = None, [], {}
            regressor = LinearRidge() if self.regressor is None and is_wide(data.X) else self.regressor
            if regressor is None:
                twin.members_, least = fit_kernels(data.take(blocks[0]), map(data.take, blocks[1:]), self.cv, random)
                twin.best_score_ = -least
            else:
                twin._fit_regressor(seeded(regressor, seed), data, data.take(blocks[0]))
        return self._adopt(twin)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each document, shape (q,). Within a query, larger is better."""
        self._require_fitted("members_")
        with threads(self.n_jobs):
            validate_data(self, X := in_memory(X), reset=False, skip_check_array=True, ensure_2d=False)
            X = X if self.table_ is None else self.table_.features(in_column_order(X, self.table_.names, "X"))
            if self.regressor_ is not None:
                return np.ravel(self.regressor_.predict(X))
            X = self.members_[0][0].kernel.check(X)
            if X.shape[1] != (width := self.members_[0][0].centres.shape[1]):
                raise ValueError(f"X has {X.shape[1]} features, but QueryRanker is expecting {width}.")
            return np.mean([features.times(X, slopes)[:, 0] for features, slopes in self.members_], axis=0)

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Each document's rank within its query, from 1, shape (q,). Without ``groups``, all are of one query."""
        scores = self.decision_function(X)
        return Queries(groups, len(scores)).ranks(scores)

    def score(self, X: Any, y: Any, groups: Any = None) -> float:
        """Minus the mean loss of the queries. One that prefers no document costs 0."""
        scores = self.decision_function(X)
        return -float(Queries(groups, len(scores)).losses(*self._read_grades(y, len(scores)), scores).mean())

    def _read_training(self, X: Any) -> Any:
        validate_data(self, X, skip_check_array=True, ensure_2d=False)
        if len(getattr(X, "shape", ())) == 2:
            self.n_features_in_ = X.shape[1]
        raw = as_table(X) if self.regressor is None or getattr(self.regressor, "takes_rows", False) else None
        self.table_ = None if raw is None else Table(raw, None)
        X = X if self.table_ is None else self.table_.features(raw)
        return Gaussian().check(X) if self.regressor is None else indexable(X)[0]

    def _read_grades(self, y: Any, n: int) -> tuple[Any, np.ndarray]:
        if not isinstance(loss := Relevance(self.loss).make_loss(), RatingLoss):
            raise ValueError(
                f"loss must be 'ndcg', 'average_precision', 'pairwise' or one like NDCG(10); got {loss!r}."
            )
        if (grades := check_matrix(y, "y", ndim=0)).shape not in ((n,), (n, 1)):
            raise ValueError(f"y has shape {grades.shape}, but X has {n} rows. Give one grade per document.")
        return loss, loss.check(grades.reshape(n, 1), "y")[:, 0]

    def _fit_regressor(self, regressor: Any, data: Judged, sample: Judged) -> None:
        """Walk each of the regressor's axes in turn."""
        folds, rows = sample.folds(self.cv), np.arange(len(sample.grades))

        def fitted(params: Any, on: Judged, rows: Any) -> Any:
            model, weights = clone(regressor).set_params(**dict(params)), on.weights[rows]
            X, T, weights = take_rows(on.X, rows), on.targets[rows], weights / weights.mean()
            if not takes_weights(model):  # the mean of the product orders documents as the weighted mean does
                T, weights = T * weights[:, None], None
            return fit_targets(model, X, T, weights, False)

        @cache
        def score(params: Any) -> Score:
            scores = (fitted(params, sample, np.delete(rows, own)).predict(take_rows(sample.X, own)) for own in folds)
            return Score(float(sample.losses(folds, [np.reshape(own, (-1, 1)) for own in scores]).mean()), 0.0)

        for axis in axes_of(regressor, lambda: fitted((), sample, slice(2000)), len(sample.grades) // 2):

            def along(position: float, axis: Any = axis) -> Score:
                return score((*self.best_params_.items(), (axis.key, axis.value(position))))

            self.best_params_[axis.key] = axis.value(descend(along, axis.start, axis.steps[:1], axis.limits)[1])
        self.best_score_ = -score(tuple(self.best_params_.items())).loss
        self.regressor_ = fitted(self.best_params_.items(), data, slice(None))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
