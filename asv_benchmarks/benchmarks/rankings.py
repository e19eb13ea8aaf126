"""Decoding rankings, and completing sparse ratings."""

import numpy as np

from structkit.datasets import make_rankings, make_ratings
from structkit.spaces import Rankings, Relevance


def _signed_weights(q, n):
    return np.random.default_rng(0).normal(1, 8, size=(q, n)) / n


class SmallRankings:
    params = ["kendall", "footrule"]
    param_names = ["loss"]

    def setup(self, loss):
        self.space = Rankings(loss)
        self.G = _signed_weights(1000, 200) @ self.space.fit_encode(make_rankings(200, 5, 12)[1])

    def time_decode(self, loss):
        self.space.decode(self.G)

    def time_topk(self, loss):
        self.space.topk(self.G[:100], 5)


class LargeRanking:
    def setup(self):
        self.Y = make_ratings(600, 5, 1682, density=0.05, sparse_output=True)[1]
        self.weights = _signed_weights(1, 600)

    def time_literal_pairwise(self):
        Relevance().aggregate(self.Y, self.weights)

    def peakmem_literal_pairwise(self):
        Relevance().aggregate(self.Y, self.weights)


class SparseRatings:
    params = ["pairwise", "average_precision"]
    param_names = ["loss"]

    def setup(self, loss):
        self.Y = make_ratings(500, 5, 200, density=0.1, sparse_output=True)[1]
        self.space = Relevance(loss)
        self.T = self.space.fit_encode(self.Y)
        self.G = _signed_weights(100, 500) @ self.T

    def time_decode(self, loss):
        self.space.decode(self.G)


class CompletedRatings:
    def setup(self):
        self.Y = make_ratings(500, 5, 200, density=0.2, sparse_output=True)[1]

    def time_fit(self):
        Relevance().fit(self.Y)

    def track_hidden_pairwise_loss(self):
        Y = make_ratings(500, 5, 200, density=1)[1]
        shown = np.random.default_rng(0).random(Y.shape) < 0.2
        space = Relevance()
        ranks = space.decode(space.fit_encode(np.where(shown, Y, np.nan)))
        return space.evaluate(np.where(shown, np.nan, Y), ranks).mean()
