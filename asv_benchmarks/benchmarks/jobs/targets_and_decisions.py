"""Quantiles, missing targets, queries and decisions."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge

from structkit import QueryRanker, StructuredPredictor
from structkit.problems import Assignment
from structkit.spaces import NDCG, Decisions, Pinball, Reals, Relevance

from ..job import Case, Job

LEVELS, QUERIES, LIST = [0.1, 0.5, 0.9], 500, 20


def _smooth(n, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6))
    return rng, X, np.sin(X @ rng.normal(size=(6, width)) / 2) + 0.3 * rng.normal(size=(n, width))


def quantiles(n):
    _, X, Y = _smooth(n + QUERIES, 1)
    y, space = np.exp(Y[:, 0]), Reals(Pinball(LEVELS))

    def boosted():
        models = [HistGradientBoostingRegressor(loss="quantile", quantile=level) for level in LEVELS]
        return np.column_stack([model.fit(X[:n], y[:n]).predict(X[n:]) for model in models])

    return Case(
        lambda: StructuredPredictor(space).fit(X[:n], y[:n]).predict(X[n:]),
        lambda: {"HistGradientBoosting": boosted},
        lambda Z: space.evaluate(y[n:], Z).mean(),
    )


def missing_targets(n):
    rng, X, Y = _smooth(n + QUERIES, 4)
    known = rng.random((n, 4)) > 0.3

    def each_alone():
        ridge = KernelRidge(0.7e-4 * n, kernel="rbf")
        return np.column_stack(
            [ridge.fit(X[:n][rows], y[rows]).predict(X[n:]) for rows, y in zip(known.T, Y[:n].T, strict=True)]
        )

    return Case(
        lambda: StructuredPredictor(Reals()).fit(X[:n], np.where(known, Y[:n], np.nan)).predict(X[n:]),
        lambda: {"scikit-learn": each_alone},
        lambda Z: np.mean((Z - Y[n:]) ** 2),
    )


def queries(n):
    n = max(n // LIST, 5) * LIST
    _, X, Y = _smooth(n + QUERIES * LIST, 1)
    grades, groups = np.digitize(Y[:, 0], [0.3, 0.9]), np.arange(len(X)) // LIST

    def peers():
        from lightgbm import LGBMRanker

        model = LGBMRanker(n_estimators=300, learning_rate=0.03, verbose=-1)
        return {"LambdaMART": lambda: model.fit(X[:n], grades[:n], group=[LIST] * (n // LIST)).predict(X[n:])}

    def loss(scores):
        ranks = (-scores.reshape(-1, LIST)).argsort().argsort() + 1
        return Relevance(NDCG(10)).evaluate(grades[n:].reshape(-1, LIST), ranks).mean()

    return Case(lambda: QueryRanker(NDCG(10)).fit(X[:n], grades[:n], groups[:n]).decision_function(X[n:]), peers, loss)


def assignments(n):
    _, X, Y = _smooth(n + QUERIES, 64)
    costs, space = np.exp(Y), Decisions(Assignment(8))

    def two_stages():
        return Assignment(8).solve(KernelRidge(1e-4 * n, kernel="rbf").fit(X[:n], costs[:n]).predict(X[n:]))

    return Case(
        lambda: StructuredPredictor(space).fit(X[:n], costs[:n]).predict(X[n:]),
        lambda: {"scikit-learn, then SciPy": two_stages},
        lambda Z: space.evaluate(costs[n:], Z).mean(),
    )


JOBS = [
    Job("Three quantiles", "6 features, 500 queries", 500, quantiles),
    Job("Missing targets", "4 targets with 30% missing, 500 queries", 500, missing_targets),
    Job("QueryRanker", "lists of 20 documents, 500 queries", 2000, queries),
    Job("Decisions", "assignments of 8, 500 queries", 500, assignments),
]
