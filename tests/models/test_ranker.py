"""Ranking the documents of queries."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, ndcg_score
from sklearn.neighbors import KNeighborsRegressor

from structkit import QueryRanker, load, save
from structkit._models.ranker import _estimator, _kernels
from structkit._models.ranker._queries import Judged, Queries
from structkit.kernels import Laplacian
from structkit.kernels._features import Nystrom
from structkit.regressors import Neighbors
from structkit.spaces import NDCG, Relevance


def documents(rng, queries=60):
    """Grades rise with the first feature, and are highest near 0 of the second. The third only shifts whole queries."""
    groups = rng.permutation(np.repeat(np.arange(queries), rng.integers(1, 12, queries)))
    X = np.column_stack([rng.normal(size=(len(groups), 2)), rng.normal(size=queries)[groups]])
    return X, np.digitize(X[:, 0] - np.abs(X[:, 1]) + X[:, 2], [-2, -1, 0, 1]), groups


@pytest.mark.parametrize("loss", [NDCG(3, gain="exponential"), "average_precision", "pairwise"], ids=str)
@pytest.mark.parametrize("regressor", [None, Neighbors(), Ridge()], ids=str)
def test_it_learns_to_rank(rng, loss, regressor):
    model, (X, y, groups) = QueryRanker(loss, regressor).fit(*documents(rng)), documents(rng)
    blind = Queries(groups, len(y)).losses(Relevance(loss).make_loss(), y * 1.0, rng.random(len(y))).mean()
    assert -model.score(X, y, groups) < (0.2 if regressor is None else 0.6) * blind
    assert bool(model.best_params_) == (regressor is not None)


def test_ranks_and_scores_equal_those_of_each_query_alone(rng):
    model, (X, y, groups) = QueryRanker(NDCG(3)).fit(*documents(rng)), documents(rng)
    scores, ranks = model.decision_function(X), model.predict(X, groups)
    each = [groups == query for query in range(60)]
    for rows in each:
        assert_array_equal(ranks[rows], stats.rankdata(-scores[rows], "ordinal"))
    assert_array_equal(model.predict(X[each[0]]), ranks[each[0]])
    judged = [rows for rows in each if y[rows].any() and rows.sum() > 1]
    assert_allclose(model.score(X, y, groups), sum(ndcg_score([y[r]], [scores[r]], k=3) - 1 for r in judged) / 60)
    expected = sum(average_precision_score(y[rows] > 0, scores[rows]) - 1 for rows in judged) / 60
    assert_allclose(model.set_params(loss="average_precision").score(X, y, groups), expected)


@pytest.mark.parametrize("name", ["ndcg", "pairwise"])
def test_sorting_the_mean_targets_minimises_the_mean_loss(rng, name):
    grades, loss = rng.integers(0, 4, size=(6, 5)) * 1.0, Relevance(name).make_loss()
    data = Judged(None, grades.ravel(), np.arange(6).repeat(5), loss)
    scores = (data.weights * data.targets[:, 0]).reshape(6, 5).sum(axis=0)
    least = min(Relevance(name).evaluate(grades, [ranks] * 6).sum() for ranks in permutations(range(1, 6)))
    assert_allclose(data.queries.losses(loss, data.grades, np.tile(scores, 6)).sum(), least)


def test_held_out_scores_equal_those_of_refits(rng):
    X, y, groups = documents(rng)
    data = Judged(X, y * 1.0, groups, Relevance("ndcg").make_loss())
    data = data.take(np.flatnonzero(data.weights))
    features, folds = Nystrom.on_rows(Laplacian().fit(data.X), data.X, np.arange(40)), data.folds(3)
    scores, _, shifts = _kernels._held_out_scores(features, list(map(data.take, folds)))
    F = data.queries.centred(features(data.X))
    for test, found in zip(folds, scores, strict=True):
        train = np.delete(np.arange(len(F)), test)
        for shift, own in zip(shifts, found.T, strict=True):
            ridge = Ridge(shift * data.weights[train].sum() / data.weights.sum(), fit_intercept=False)
            assert_allclose(
                own, ridge.fit(F[train], data.targets[train, 0], data.weights[train]).predict(F[test]), 1e-5
            )


@pytest.mark.parametrize("regressor", [None, Neighbors()], ids=str)
def test_copies_of_a_query_do_not_flatter_the_score(rng, regressor):
    X, y, groups = rng.normal(size=(300, 8)), rng.integers(3, size=300), np.arange(300) // 6
    twice = QueryRanker("ndcg", regressor).fit(np.vstack([X, X]), np.tile(y, 2), np.r_[groups, groups + 50])
    loss = Relevance("ndcg").make_loss()
    chance = np.mean([Queries(groups, 300).losses(loss, y * 1.0, scores) for scores in rng.random((20, 300))])
    assert -twice.best_score_ > 0.5 * chance


def test_forms_of_input_blocks_and_files(rng, tmp_path, monkeypatch):
    X, y, groups = documents(rng)
    expected = QueryRanker().fit(X, y, groups).decision_function(X)
    frame, names = pd.DataFrame(X * [1, 1e4, 1], columns=list("abc")), pd.Series(groups).map("q{:02}".format)
    save(QueryRanker().fit(frame, pd.Series(y), names), tmp_path / "model")
    assert_allclose(load(tmp_path / "model").decision_function(frame), expected, atol=1e-4)
    raw = frame.assign(kind=np.where(X[:, 0] > 0, "high", "low"), c=frame["c"].mask(groups == 3))
    assert QueryRanker().fit(raw, y, groups).score(raw, y, groups) > -0.02
    assert np.corrcoef(QueryRanker().fit(sparse.csr_array(X), y, groups).decision_function(X), expected)[0, 1] > 0.95
    monkeypatch.setattr(_estimator, "_TUNING_ROWS", 100)
    assert QueryRanker().fit(X, y, groups).score(X, y, groups) > -0.02


def test_bad_input_is_refused(rng):
    X, y, groups = documents(rng)
    for arguments, message in [
        ((X, y), "needs groups"),
        ((X, y, np.bincount(groups)), "not sizes"),
        ((X, y[1:], groups), "one grade per document"),
        ((X, np.where(np.arange(len(y)) == 7, -1, y), groups), "y row 7 has a negative"),
        ((X, 0 * y, groups), "fewer than 2 queries"),
        ((X, y, np.where(np.arange(len(y)) == 3, np.nan, groups)), "groups row 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            QueryRanker().fit(*arguments)
    with pytest.raises(ValueError, match="2 features"):
        QueryRanker().fit(X, y, groups).predict(X[:, :2])


def test_a_regressor_without_weights_learns_the_shares_themselves():
    X, grades, groups = np.arange(6.0)[:, None], np.array([0, 1, 3, 0, 0, 1]), np.arange(6) // 3
    model = QueryRanker("pairwise", KNeighborsRegressor(1), cv=2).fit(X, grades, groups)
    data = Judged(X, grades.astype(float), groups, Relevance("pairwise").make_loss())
    assert_allclose(model.decision_function(X), data.targets[:, 0] * data.weights / data.weights.mean())


def test_a_feature_that_was_constant_in_training_may_change(rng):
    X, grades, groups = documents(rng)
    then, now = (np.c_[X, np.full(len(X), day)] for day in (100.0, 200.0))
    ranker = QueryRanker().fit(then, grades, groups=groups)
    assert_allclose(ranker.decision_function(now), ranker.decision_function(then))


def test_numbered_columns_are_matched_by_name(rng):
    X, grades, groups = documents(rng)
    ranker = QueryRanker().fit(frame := pd.DataFrame(X), grades, groups=groups)
    assert_allclose(ranker.decision_function(frame[[2, 1, 0]]), ranker.decision_function(frame))


def test_words_are_ranked_as_well_as_by_linear_ridge(rng):
    X, groups = sparse.random_array((2400, 1500), density=0.01, rng=rng, format="csr").sign(), np.arange(1600) // 20
    worth = X @ (rng.normal(size=1500) * (rng.random(1500) < 0.2))
    y = np.digitize(worth / worth.std(), [0.5, 1.2, 2])
    ours = QueryRanker(NDCG(10)).fit(X[:1600], y[:1600], groups).decision_function(X[1600:])
    plain = Ridge().fit(X[:1600], y[:1600]).predict(X[1600:])
    ours, plain = (ndcg_score(y[1600:].reshape(-1, 20), own.reshape(-1, 20), k=10) for own in (ours, plain))
    assert ours > plain - 0.04
