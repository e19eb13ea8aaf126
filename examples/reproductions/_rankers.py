"""Learning-to-rank baselines: linear scores ``features @ w``, fitted with four surrogates of the pairwise loss.

Each minimises ``mean over lists of surrogate + reg * |w|^2 / 2``. A pair of items weighs its rating difference over
the sum of those in its list, as in the loss that is reported.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

#: From the scores of all items to a value and its gradient.
Surrogate = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Lists:
    """The rated items of a table with NaN, in row order, and the surrogates as functions of their scores.

    The hinge and logistic losses see a random sample of ``most_pairs`` pairs from each list that has more.
    """

    def __init__(self, ratings: np.ndarray, most_pairs: int = 300) -> None:
        random, lists = np.random.default_rng(0), [row[~np.isnan(row)] for row in ratings]
        sizes = np.array([len(row) for row in lists])
        pairs, weights, gains, ideal = [], [], [], []
        for start, row in zip(np.cumsum(sizes) - sizes, lists, strict=True):
            better, worse = np.nonzero(row[:, None] > row)
            gaps = row[better] - row[worse]
            kept = random.permutation(len(gaps))[:most_pairs]
            pairs.append(start + np.column_stack([better, worse])[kept])
            weights.append(gaps[kept] / gaps[kept].sum())
            # The weights of the pairs that an item should win, less those that it should lose.
            gains.append((len(row) * row - row.sum()) / (gaps.sum() or np.inf))
            ideal.append(rankdata(row) - (len(row) + 1) / 2)
        self.n, self.owner, self.size = len(lists), np.repeat(np.arange(len(lists)), sizes), np.repeat(sizes, sizes)
        self.gains, self.ideal, self.weights = map(np.concatenate, (gains, ideal, weights))
        self.places = np.concatenate([np.arange(size) - (size - 1) / 2 for size in sizes])
        self.is_graded = np.bincount(self.owner, self.gains != 0)[self.owner] > 0
        n_pairs = len(self.weights)
        parts = np.tile([1.0, -1.0], n_pairs), np.concatenate(pairs).ravel(), 2 * np.arange(n_pairs + 1)
        self.margins = sparse.csr_array(parts, shape=(n_pairs, len(self.owner)))

    def linear(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the margins, plus half the mean squared score, which keeps that bounded."""
        return scores @ (scores / (2 * self.size) - self.gains), scores / self.size - self.gains

    def hinge(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """``max(0, 1 - margin)``."""
        shortfalls = (1 - self.margins @ scores).clip(0)
        return self.weights @ shortfalls, -(self.weights * (shortfalls > 0)) @ self.margins

    def logistic(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """``log(1 + exp(-margin))``."""
        margins = self.margins @ scores
        return self.weights @ np.logaddexp(0, -margins), -(self.weights * expit(-margins)) @ self.margins

    def structured_svm(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The most that any ranking's loss exceeds the lead of the true ranking's score over its own.

        A ranking's score is its mean margin over all pairs; tied ratings share their places. That and the loss are
        both linear in the items' places, so the worst ranking is found exactly by sorting.
        """
        scale = 4 * self.is_graded / (self.size * (self.size - 1)).clip(1)
        worst = np.empty(len(scores))
        worst[np.lexsort([scale * scores - self.gains / self.size, self.owner])] = self.places
        moves = worst - self.ideal
        return moves @ (scale * scores - self.gains / self.size), scale * moves

    def fit(self, surrogate: Surrogate, features: np.ndarray, reg: float, start: np.ndarray) -> np.ndarray:
        """The weights of the ``features``, which have a row per rated item. Two surrogates have kinks, but so many
        and so small that L-BFGS gets close to their optimum."""

        def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = surrogate(features @ w)
            return value / self.n + reg * w @ w / 2, gradient @ features / self.n + reg * w

        return minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7, "maxls": 50}).x
