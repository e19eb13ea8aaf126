"""Learning to rank the documents of a query, from one row per document."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import validate_data

from .._backend._batches import take_rows
from .._base import Array, Component, check_count
from .._data._frames import in_memory
from .._data._labels import Alphabet, label_array
from .._data._settings import seeded
from .._data._table import Table, as_table
from .._data._validation import check_matrix, count_rows
from .._saving import saves
from ..kernels import Gaussian, Laplacian
from ..kernels._features import Nystrom
from ..parallel import threads
from ..regressors import LinearRidge, axes_of
from ..spaces import Relevance
from ..spaces._orders._rating_losses import RatingLoss
from ._pairing import fit_targets
from .search._automatic import descend
from .search._scoring import Score

# Documents that settings are compared on, and that the last fit holds at once.
_TUNING_ROWS = 20_000
# The default scorer has a centre for so many documents, within these limits.
_ROWS_PER_CENTRE, _CENTRES = 20, (300, 1000)
# Kernel widths as multiples of the default gamma, widest first, and penalties as multiples of the features' variance.
_WIDTHS = 0.1 * 4.0 ** np.arange(5)
_PENALTIES = 10.0 ** np.arange(-0.5, -7, -0.5)

# Standard errors by which a kernel or a penalty must trail the best, to be left out of the mean.
_CLEARLY = 2.5


class Queries:
    """Documents by query. ``ids`` numbers each document's query, from 0."""

    def __init__(self, groups: Any, n: int) -> None:
        labels = np.zeros(n, int) if groups is None else label_array(groups, "groups")
        if len(labels) != n:
            raise ValueError(f"groups has {len(labels)} entries, but X has {n} rows. Give each row's query, not sizes.")
        self.ids = Alphabet.found_in(labels).codes(labels)
        self.order, self.sizes = self.ids.argsort(kind="stable"), np.bincount(self.ids)
        self.starts = np.append(0, self.sizes.cumsum())
        self.places = np.arange(n) - self.starts[self.ids[self.order]]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """Each document's place in its query, from 1. Ties go to the first row."""
        ranks = np.empty(len(scores), np.int64)
        ranks[np.lexsort((-scores, self.ids))] = self.places + 1
        return ranks

    def table(self, values: np.ndarray) -> Array:
        """One sparse row per query, in which zeros are stored."""
        return sparse.csr_array((values[self.order], self.places, self.starts), (len(self.sizes), self.sizes.max()))

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Values, or rows of them, less the mean of their query."""
        means = sparse.csr_array((1 / self.sizes[self.ids[self.order]], self.order, self.starts)) @ values
        return values - means[self.ids]

    def losses(self, loss: Any, grades: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss of each query."""
        return loss(self.table(grades), self.table(self.ranks(scores)).toarray())


class _Judged:
    """Training documents, with the targets and weights whose product is each one's share of its query's loss."""

    def __init__(self, X: Any, grades: np.ndarray, ids: np.ndarray, loss: Any) -> None:
        self.X, self.grades, self.queries, self.loss = X, grades, Queries(ids, len(ids)), loss
        shares, starts = np.empty(len(ids)), self.queries.starts[:-1]
        shares[self.queries.order] = ordered = loss.shares(self.queries.table(grades))
        self.weights = (np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts))[self.queries.ids]
        self.targets = self.queries.centred(shares)[:, None] / np.where(self.weights, self.weights, 1)[:, None]

    def take(self, rows: np.ndarray) -> "_Judged":
        return _Judged(take_rows(self.X, rows), self.grades[rows], self.queries.ids[rows], self.loss)

    def held_out(self, cv: int, fit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The losses, shape (settings, queries), of the scores (settings, documents) of ``fit(train, test)``."""
        folds = self.queries.ids % min(cv, len(self.queries.sizes))
        found = [fit(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)]
        scores = np.hstack(found)[:, folds.argsort(kind="stable").argsort()]
        return np.array([self.queries.losses(self.loss, self.grades, own) for own in scores])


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
        ridge models that see only the differences between the documents of a query.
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
        The fitted copy of a given regressor.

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
        data = _Judged(twin._read_training(X), grades, random.permutation(ids.max() + 1)[ids], loss)
        if len(np.unique(ids[data.weights > 0])) < 2:
            raise ValueError(f"Under {loss!r}, fewer than 2 queries prefer any of their documents. {loss._remedy}")
        data = data.take(np.flatnonzero(data.weights))
        chunks = data.queries.starts[:-1] // _TUNING_ROWS
        chunks[: self.cv] = 0
        blocks = [np.flatnonzero(chunks[data.queries.ids] == chunk) for chunk in np.unique(chunks)]
        with threads(self.n_jobs):
            twin.regressor_, twin.members_, twin.best_params_ = None, [], {}
            if self.regressor is None:
                twin._fit_kernels(data, blocks, random)
            else:
                twin._fit_regressor(seeded(self.regressor, seed), data, data.take(blocks[0]))
        return self._adopt(twin)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each document, shape (q,). Within a query, larger is better."""
        self._require_fitted("members_")
        with threads(self.n_jobs):
            validate_data(self, X := in_memory(X), reset=False, skip_check_array=True, ensure_2d=False)
            X = X if self.table_ is None else self.table_.features(X)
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

    def _fit_kernels(self, data: _Judged, blocks: list[np.ndarray], random: np.random.RandomState) -> None:
        """Ridge on Nystrom features that are centred within each query, for the best width of two kernels."""
        sample, found = data.take(blocks[0]), []
        n = len(sample.grades)
        centres = np.sort(random.permutation(n)[: np.clip(n // _ROWS_PER_CENTRE, *_CENTRES)])
        for family in (Gaussian, Laplacian):
            gamma = family(normalize="features").fit(sample.X).gamma_
            tried: list[tuple[np.ndarray, Nystrom, float]] = []
            while len(tried) < len(_WIDTHS) and (len(tried) < 2 or _is_behind(tried[-2][0], tried[-1][0])):
                kernel = family(gamma * _WIDTHS[len(tried)], normalize="features").fit(sample.X)
                tried.append(self._try_penalties(Nystrom.on_rows(kernel, sample.X, centres), sample))
            found.append(tried[-1] if _is_behind(tried[-2][0], tried[-1][0]) else tried[-2])
        best = min((losses for losses, *_ in found), key=np.mean)
        self.best_score_ = -float(best.mean())
        for losses, features, reg in found:
            if not _is_behind(losses, best, _CLEARLY):
                ridge = LinearRidge(reg=reg * n / len(data.grades), fit_intercept=False, solver="primal")
                for part in map(data.take, blocks):
                    ridge.partial_fit(part.queries.centred(features(part.X)), part.targets, part.weights)
                self.members_.append((features.without_whitener(), features.folded(ridge.coef_.T)))

    def _try_penalties(self, features: Nystrom, sample: _Judged) -> tuple[np.ndarray, Nystrom, float]:
        """The best losses, and the middle of the penalties that do about as well: a ranking's loss is noisy."""
        F = sample.queries.centred(features(sample.X))
        ridge, regs = LinearRidge(fit_intercept=False, solver="primal"), _PENALTIES * (F.var(axis=0).sum() or 1.0)

        def fit(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            path = ridge.validation_path(F[train], sample.targets[train], F[test], sample.weights[train])
            return np.hstack(list(map(path, regs))).T

        best = min(losses := sample.held_out(self.cv, fit), key=np.mean)
        return (
            best,
            features,
            float(np.exp(np.log(regs[[not _is_behind(own, best, _CLEARLY) for own in losses]]).mean())),
        )

    def _fit_regressor(self, regressor: Any, data: _Judged, sample: _Judged) -> None:
        """Walk each of the regressor's axes in turn."""

        def fitted(params: Any, on: _Judged, rows: Any) -> Any:
            model, weights = clone(regressor).set_params(**dict(params)), on.weights[rows]
            return fit_targets(model, take_rows(on.X, rows), on.targets[rows], weights / weights.mean(), False)

        @cache
        def score(params: Any) -> Score:
            def fit(train: np.ndarray, test: np.ndarray) -> np.ndarray:
                return np.reshape(fitted(params, sample, train).predict(take_rows(sample.X, test)), (1, -1))

            return Score(float(sample.held_out(self.cv, fit).mean()), 0.0)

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


def _is_behind(losses: np.ndarray, others: np.ndarray, errors: float = 1.0) -> bool:
    """Whether the losses of the same queries are higher by more than so many standard errors."""
    gaps = losses - others
    return bool(gaps.mean() > errors * gaps.std() / np.sqrt(len(gaps)))
