"""Completing sparse ratings by a low-rank model, so that the regressor sees less noise and no gaps."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._memory import require_memory
from ..._base import Array, Component, check_count, check_number
from ..._saving import require_indices, require_shape, saves
from ...parallel import Rows, threads
from ._item_tables import append_columns, entry_rows, kept_entries, per_entry, row_totals, with_data, without_gaps
from ._order_loss import reciprocal, require_items
from ._rating_encodings import SortedUtilities, informative

__all__ = ["Completion"]

_ROUNDS = 20
_BLOCK = 512
# Variances stay above this share of that of the ratings, so that data without noise cannot make them vanish.
_LEAST_VARIANCE = 1e-4
# With fewer ratings than this, a row cannot tell the model which part of them is noise.
_ENOUGH_RATINGS = 16


@saves("columns_", "scale_", "residual_", "noise_", "row_variance_", "items_", "item_covariances_")
class Completion(Component):
    """The stage of `Relevance` that fills the gaps in training ratings, before the regressor sees them.

    It fits ``rating = row level + item level + row factors @ item factors + noise`` by variational Bayes, which
    learns from the data how far to shrink each part. A rarely rated item shrinks towards those rated about as
    often. A row becomes the model's estimate for every item, plus a share of its own residuals. One of the 20
    rounds costs O(ratings * rank^2 + (n + m) * rank^3).

    In ``partial_fit`` it is learnt again when a chunk brings a new item, and earlier rows are carried over by least
    squares. With more than about 240 items such a chunk is refused.

    Parameters
    ----------
    rank : int, default=16
        The most factors. Those that the data do not support shrink to zero.
    residual : float, optional
        The weight of the residuals. Raise it if the inputs predict ratings much better than other ratings do.
        By default it is near 0 for long rows that rate a small share p of the items, at least 1 once p is a half,
        and up to ``1 / p`` for rows of under 16 ratings, which are too short for the model.

    Attributes
    ----------
    columns_ : ndarray of shape (m,)
        The row of ``items_`` for each item. Items that nobody rated share the last.
    items_ : ndarray of shape (rated items + 1, 1 + rank)
        The level and the factors of each item.
    residual_ : float
        The weight of the residuals.

    Examples
    --------
    >>> from structkit.spaces import Completion, Relevance
    >>> Relevance("pairwise", completion=Completion(rank=4)).completion.rank
    4
    """

    def __init__(self, rank: int = 16, *, residual: float | None = None) -> None:
        self.rank = rank
        self.residual = residual

    def check(self) -> None:
        """Refuse bad parameters."""
        check_count(self.rank, "rank")
        if self.residual is not None:
            check_number(self.residual, "residual")

    def fit(self, ratings: sparse.csr_array, sample_weight: np.ndarray | None = None) -> Self:
        """Learn the items from CSR ratings, of which at least one row with weight is not all zero."""
        weights = informative(ratings) * (1 if sample_weight is None else sample_weight)
        ratings, weights = ratings[np.flatnonzero(weights)], weights[weights > 0] / weights[weights > 0].mean()
        rated = np.unique(ratings.indices)
        self.columns_ = np.full(ratings.shape[1], len(rated))
        self.columns_[rated] = np.arange(len(rated))
        rank = min(self.rank, len(rated))
        require_memory(80 * len(rated) * (rank + 1) ** 2, "Completing the ratings", "Use a lower Completion(rank).")
        centred = self._centred(ratings, len(rated))[0]
        self.scale_ = float(np.sqrt(np.average(centred.data**2, weights=per_entry(centred, weights)))) or 1.0
        with threads():
            self._fit_factors(with_data(centred, centred.data / self.scale_), weights, rank)
        per_row = np.average(np.diff(ratings.indptr), weights=weights)
        density, shortage = per_row / len(rated), _ENOUGH_RATINGS / per_row
        automatic = max(min(1, 2 * density) ** 2, min(1 / density, shortage, shortage**2))
        self.residual_ = float(automatic if self.residual is None else self.residual)
        return self

    def _check_loaded(self) -> None:
        if "columns_" in vars(self):
            require_indices(self.columns_, len(self.items_))

    def encode(self, ratings: sparse.csr_array) -> Array:
        """Each row's weighted residuals, level and factors, and last 1; all 0 for a row of zeros."""
        centred, levels = self._centred(ratings, len(self.items_) - 1)
        scaled, present = with_data(centred, centred.data / self.scale_), informative(ratings)
        moments = _moments(self.items_[:-1], self.item_covariances_)
        rows = Rows(scaled).map(lambda block: self._row_posterior(block, moments)[0], _BLOCK)
        codes = np.column_stack([rows, np.ones(len(rows))]) * self.scale_
        fitted, entries = np.zeros(centred.nnz), entry_rows(centred)
        for code, loading in zip(codes.T, self._basis(), strict=True):
            fitted += code[entries] * loading[centred.indices]
        residuals = with_data(centred, self.residual_ * (centred.data - fitted) * present[entries])
        codes[:, 0] += levels
        return append_columns(residuals, codes[:, :-1] * present[:, None], present)

    def expand(self, G: np.ndarray) -> np.ndarray:
        """The completed ratings, shape (q, m), of rows of the encoding or of estimates of them."""
        rated = len(self.items_) - 1
        completed = G[:, rated:] @ self._basis(self.scale_)
        completed[:, :rated] += G[:, :rated]
        return completed.take(self.columns_, axis=1)

    def pull_back(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `expand`: ``expand(G) @ values.T`` equals ``G @ pull_back(values).T``."""
        m = len(self.columns_)
        merged = values @ sparse.csr_array((np.ones(m), self.columns_, np.arange(m + 1)), shape=(m, len(self.items_)))
        return np.hstack([merged[:, :-1], merged @ self._basis(self.scale_).T])

    def _basis(self, scale: float = 1.0) -> np.ndarray:
        """What a row's level, its factors and the constant add to each item."""
        return np.vstack([np.ones(len(self.items_)), self.items_[:, 1:].T, scale * self.items_[:, 0]])

    def _centred(self, ratings: sparse.csr_array, rated: int) -> tuple[sparse.csr_array, np.ndarray]:
        """The ratings of the known items, less their row's mean, and those means."""
        known = kept_entries(ratings, self.columns_[ratings.indices] < rated)
        means = row_totals(known, known.data) * reciprocal(np.diff(known.indptr))
        parts = known.data - per_entry(known, means), self.columns_[known.indices], known.indptr
        return sparse.csr_array(parts, shape=(known.shape[0], rated)), means

    def _fit_factors(self, ratings: sparse.csr_array, weights: np.ndarray, rank: int) -> None:
        m, entry_weights = ratings.shape[1], per_entry(ratings, weights)
        counts = np.bincount(ratings.indices, entry_weights, m)
        squares = entry_weights @ ratings.data**2
        # Prior means are linear in popularity. Items that nobody rated get that of the rarest, in the last row.
        popularity = np.log1p(np.append(counts, counts.min()))
        trend = np.column_stack([np.ones(m + 1), popularity - popularity[:-1].mean()])
        items, covariances = _first_items(ratings, weights, counts, rank), np.zeros((m, rank + 1, rank + 1))
        prior_mean, prior_variance = np.zeros((m + 1, rank + 1)), np.append(0.2, np.full(rank, 0.2 / rank))
        self.noise_, self.row_variance_ = 0.8, np.append(0.2, np.ones(rank))
        for _ in range(_ROUNDS):
            statistics = partial(self._item_statistics, moments=_moments(items, covariances))
            second, linear, levels, row_squares = Rows(ratings, weights).sum(statistics, max(_BLOCK, m // 4))
            self.row_variance_ = np.maximum(row_squares / weights.sum(), _LEAST_VARIANCE)
            solve = partial(_posterior, noise=self.noise_, variance=prior_variance)
            items, covariances = Rows(second, linear, prior_mean[:-1]).map(solve, _BLOCK)
            explained = 2 * np.vdot(items, linear) - np.vdot(second, covariances + _outer(items))
            self.noise_ = max(float(squares + levels - explained) / counts.sum(), _LEAST_VARIANCE)
            # The penalty keeps the slope at 0 when all items are rated about equally often.
            prior_mean = trend @ (trend[:-1].T @ items / ((trend[:-1] ** 2).sum(axis=0) + 1)[:, None])
            spread = (items - prior_mean[:-1]) ** 2 + np.einsum("jaa->ja", covariances)
            prior_variance = np.maximum(spread.mean(axis=0), _LEAST_VARIANCE)
        self.items_, self.item_covariances_ = np.vstack([items, prior_mean[-1]]), covariances

    def _row_posterior(self, ratings: sparse.csr_array, moments: tuple[np.ndarray, ...]) -> Any:
        return _posterior(*_normal_equations(ratings, 1.0, moments), 0.0, self.noise_, self.row_variance_)

    def _item_statistics(self, ratings: sparse.csr_array, weights: np.ndarray, moments: tuple[np.ndarray, ...]) -> Any:
        """What a block of rows adds to the items' normal equations, to the squared error and to the row variances."""
        rows, covariances = self._row_posterior(ratings, moments)
        squares = rows**2 + np.einsum("iaa->ia", covariances)
        levels = np.diff(ratings.indptr) * squares[:, 0] - 2 * rows[:, 0] * row_totals(ratings, ratings.data)
        second, linear = _normal_equations(ratings.T, per_entry(ratings, weights), _moments(rows, covariances))
        return second, linear, weights @ levels, weights @ squares


class CompletedUtilities(SortedUtilities):
    """Sorting by estimates of completed utilities. The risk is that against the completed ratings."""

    def __init__(self, loss: Any, completion: Completion) -> None:
        self.loss = loss
        self.completion = completion

    def encode(self, Y: Array) -> Array:
        """The completed utilities, in the compact form of `Completion.encode`."""
        require_items(Y, self.n_items_, "Y")
        return self.completion.encode(self.loss.utilities(without_gaps(Y)))

    def _check_loaded(self) -> None:
        require_shape(self.completion.columns_, self.n_items_)

    def _utilities(self, G: np.ndarray) -> np.ndarray:
        return self.completion.expand(G)

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        costs = self.completion.pull_back(-self.loss.worth(self.n_items_)[Z - 1])
        costs[:, -1] += self.loss.offset
        return costs


def _first_items(ratings: sparse.csr_array, weights: np.ndarray, counts: np.ndarray, rank: int) -> np.ndarray:
    """Shrunk item means, and the leading directions of what they leave."""
    levels = weights @ ratings / (counts + 1)
    left = with_data(ratings, ratings.data - levels[ratings.indices])
    directions = np.random.default_rng(0).normal(size=(len(counts), rank))
    for _ in range(4):
        directions = np.linalg.qr(left.T @ (left @ directions * weights[:, None]) + 1e-6 * directions)[0]
    return np.column_stack([levels, directions * np.sqrt(0.2 * len(counts) / rank)])


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None]


def _moments(means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For one side's level c and x = (1, factors): E[x], E[c x] and E[x x'] as flat rows."""
    second = covariances + _outer(means)
    features, cross = means.copy(), second[:, 0].copy()
    features[:, 0], cross[:, 0] = 1, means[:, 0]
    second[:, 0] = second[:, :, 0] = features
    return features, cross, second.reshape(len(means), -1)


def _normal_equations(ratings: Array, weights: Any, moments: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each row of ``ratings`` (CSR or CSC), the regression of its entries on the other side's moments."""
    features, cross, second = moments
    pattern, weighted = ratings.copy(), ratings.copy()
    pattern.data[:] = weights
    weighted.data *= weights
    size = features.shape[1]
    return (pattern @ second).reshape(-1, size, size), weighted @ features - pattern @ cross


def _posterior(second: np.ndarray, linear: np.ndarray, mean: Any, noise: float, variance: np.ndarray) -> Any:
    covariances = np.linalg.inv(second / noise + np.diag(1 / variance))
    return np.einsum("iab,ib->ia", covariances, linear / noise + mean / variance), covariances
