"""Rankings and Relevance inside the predictor and inside other spaces."""

import naive_rankings as naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit.datasets import make_rankings, make_ratings
from structkit.regressors import Forest, Neighbors
from structkit.spaces import NDCG, AveragePrecision, Product, Rankings, Relevance, Restricted, Tabulated

SPACES = [
    *map(Rankings, Rankings.named_losses),
    *map(Relevance, ["pairwise", "ndcg", AveragePrecision(3), NDCG(unrated="ignored")]),
    Relevance(completion=None),
]


def data(space, n=150, m=5):
    return make_rankings(n, 3, m) if isinstance(space, Rankings) else make_ratings(n, 3, m, density=0.8)


@pytest.mark.parametrize("regressor", [None, Neighbors(5), Ridge()], ids=repr)
@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_models_beat_the_best_constant(space, regressor):
    X, Y = data(space)
    model = StructuredPredictor(space, regressor).fit(X[:100], Y[:100])
    constant = space.aggregate(Y[:100], np.ones((50, 100)))
    assert -model.score(X[100:], Y[100:]) < space.evaluate(Y[100:], constant).mean()
    assert (model.predict_topk(X[100:], 3)[0][:, 0] == model.predict(X[100:])).all()


@pytest.mark.parametrize("regressor", [None, Forest(random_state=0)], ids=["ridge", "forest"])
@pytest.mark.parametrize("space", [Rankings(), Rankings("footrule"), Relevance(completion=None)], ids=repr)
def test_anchored_predictions_minimise_the_weighted_loss(space, regressor):
    X, Y = data(space, 40, 95)
    model = StructuredPredictor(space, regressor).fit(X[:37], Y[:37])
    assert model.space_.loss_.anchored
    found, aggregated = model.predict(X[37:]), space.aggregate(Y[:37], model.weights(X[37:]))
    assert np.diag(model.predict_risk(X[37:], found)) == pytest.approx(np.diag(model.predict_risk(X[37:], aggregated)))


@pytest.mark.parametrize("sparse_output", [False, True])
def test_search_on_ratings_with_gaps(sparse_output):
    X, Y = make_ratings(160, 3, 12, sparse_output=sparse_output)
    model = StructuredPredictorCV(Relevance()).fit(X[:110], Y[:110])
    constant = Relevance().aggregate(Y[:110], np.ones((50, 110)))
    assert -model.score(X[110:], Y[110:]) < 0.5 * Relevance().evaluate(Y[110:], constant).mean()


def test_cross_validation_on_ratings_with_gaps():
    X, Y = make_ratings(150, 3, 12)
    assert cross_validate(StructuredPredictor(Relevance()), X, Y, cv=3)["test_score"].min() > -0.3


@pytest.mark.parametrize(("kind", "loss"), [(Rankings, "kendall"), (Relevance, "pairwise"), (Relevance, "ndcg")])
def test_lists_of_allowed_rankings(kind, loss):
    Y, allowed = data(kind(), 20)[1], naive.all_rankings(5)[::7]
    weights = np.random.default_rng(0).normal(size=(6, 20))
    best = allowed[naive.weighted_losses(getattr(naive, loss), Y, weights, allowed).argmin(axis=1)]
    for space in (kind(Tabulated(loss, allowed)), Restricted(kind(loss), allowed)):
        found = space.aggregate(Y, weights)
        assert found.dtype == np.int64
        assert (found == best).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", [Rankings, Relevance])
def test_frames_are_matched_by_column_name(kind, frame):
    (X, Y), shuffled = data(kind(), 30), list("caebd")

    def named(table):
        return frame(dict(zip("abcde", table.T, strict=True)))

    model = StructuredPredictor(kind()).fit(X, named(Y))
    predicted = model.predict(X)
    assert list(predicted.columns) == list("abcde")
    Z = predicted.to_numpy()
    assert model.score(X, named(Y)[shuffled]) == model.score(X, Y)
    assert (kind().evaluate(named(Y), named(Z)[shuffled]) == kind().evaluate(Y, Z)).all()
    assert (model.predict_risk(X, named(Z)[shuffled]) == model.predict_risk(X, Z)).all()
    assert (model.space_.encode(named(Y)[shuffled]) == model.space_.encode(Y)).all()


def test_product_aggregates_each_part():
    parts, weights = [Rankings(), Relevance()], np.random.default_rng(0).normal(size=(6, 20))
    outputs = [data(space, 20)[1] for space in parts]
    found = Product(parts).aggregate(tuple(outputs), weights)
    for space, Y, part in zip(parts, outputs, found, strict=True):
        assert (part == space.aggregate(Y, weights)).all()


def test_a_loss_on_ratings_is_refused_for_ranks():
    with pytest.raises(IncompatibleError, match="Use Relevance"):
        Rankings(NDCG()).fit([[1, 2]])
