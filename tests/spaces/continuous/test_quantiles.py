"""Several quantiles, and the finite encoding of losses that add up over coordinates."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsRegressor

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV, load, save
from structkit.regressors import KernelRidge, LinearRidge, Neighbors
from structkit.spaces import Cauchy, Huber, Multiclass, Ordinal, Pinball, Product, Reals
from structkit.testing import check_loss

LEVELS = [0.1, 0.5, 0.9]


def signed(rng, q, n, total=1.0):
    weights = rng.normal(size=(q, n)) / np.sqrt(n)
    return weights + (total - weights.sum(axis=1, keepdims=True)) / n


def noisy(rng, n):
    X = rng.normal(size=(n, 2))
    return X, np.exp(X[:, 0] + 0.4 * rng.normal(size=n))


@pytest.mark.parametrize(("bounds", "total"), [(None, 1.0), ((-0.3, 0.8), 1.0), ((-0.3, 0.8), 0.2)])
def test_quantiles_equal_enumeration(rng, bounds, total):
    y, weights, space = rng.normal(size=7), signed(rng, 30, 7, total), Reals(Pinball(LEVELS), bounds=bounds)
    found, info = space.aggregate(y, weights, return_info=True)
    every = np.array(list(product(y if bounds is None else np.r_[y.clip(*bounds), bounds], repeat=3)))

    def risks(Z):
        gaps = y[:, None, None] - Z
        return weights @ np.maximum(LEVELS * gaps, (np.array(LEVELS) - 1) * gaps).mean(axis=2)

    assert_allclose(risks(found).diagonal(), risks(every).min(axis=1), atol=1e-12)
    assert info.exact.all()
    assert (np.diff(found) >= 0).all()


def test_quantiles_never_cross_and_keep_their_order(rng):
    y = rng.normal(size=9)
    found = Reals(Pinball([0.9, 0.1, 0.5]), bounds=(-3, 3)).aggregate(y, signed(rng, 50, 9, -1.0))
    assert (np.diff(found[:, [1, 2, 0]]) >= 0).all()


@pytest.mark.parametrize("shape", [(20,), (20, 1), (20, 2)])
def test_quantiles_obey_the_laws(rng, shape):
    check_loss(Reals(Pinball(LEVELS)), rng.normal(size=shape))


def test_quantiles_in_a_search_and_a_frame(rng):
    X, y = noisy(rng, 900)
    model = StructuredPredictorCV(Reals(Pinball(LEVELS))).fit(X[:300], pd.DataFrame({"y": y[:300]}))
    assert_allclose((y[300:, None] < model.predict(X[300:])).mean(axis=0), LEVELS, atol=0.08)
    assert model.predict_topk(X[:2], 4)[0].shape == (2, 4, 3)
    days = np.datetime64("2020-01-01") + np.arange(300)
    assert StructuredPredictor(Reals(Pinball(LEVELS))).fit(X[:300], days).predict(X[:2]).dtype == days.dtype
    with pytest.raises(ValueError, match="quantile must be"):
        Reals(Pinball([0.5, 1.5])).fit(y)
    with pytest.raises(IncompatibleError, match="no constraint"):
        Reals(Pinball(LEVELS), constraint=[1.0]).fit(y)


@pytest.mark.parametrize("loss", ["absolute", Pinball(0.8), Pinball(LEVELS), Huber(0.3), Cauchy(0.5)], ids=repr)
@pytest.mark.parametrize("bounds", [None, (-0.5, 0.5)])
def test_a_grid_of_all_values_is_exact(rng, loss, bounds):
    Y, weights, space = rng.normal(size=(25, 2)), signed(rng, 20, 25), Reals(loss, bounds=bounds)
    G, expected = weights @ space.fit_encode(Y, explicit=True), space.aggregate(Y, weights)
    assert_allclose(space.decode(G), expected, atol=1e-7)
    assert_allclose(space.risk(G, expected), weights @ space.make_loss().pairwise(Y, expected), atol=1e-9)


def test_a_coarse_grid_is_exact_at_its_knots_and_minimises_its_own_risk(rng):
    y, weights, space = rng.lognormal(size=400), signed(rng, 20, 400), Reals(Pinball(0.7))
    G, knots = weights @ space.fit_encode(y, explicit=True), space.loss_.knots_[0]
    assert G.shape[1] == len(knots) <= 32
    assert_allclose(space.risk(G, knots), weights @ Pinball(0.7).pairwise(y, knots), atol=1e-9)
    found, info = space.decode(G, return_info=True)
    assert_allclose(space.risk(G, found).diagonal(), space.risk(G, y).min(axis=1), atol=1e-9)
    assert not info.exact.any()


def test_many_values_lose_no_accuracy_and_need_no_factor(rng, tmp_path):
    X, y = noisy(rng, 2000)
    y[::3] = 0
    model = StructuredPredictor(Reals("absolute")).fit(X[:1500], y[:1500])
    exact = model.space_.aggregate(y[:1500], model.weights(X[1500:]))
    assert -model.score(X[1500:], y[1500:]) < 1.01 * np.abs(exact - y[1500:]).mean()
    rows = list(zip(y[:1500], (y[:1500] > 1).astype(int), X[:1500, 1] > 0, strict=True))
    model = StructuredPredictor(Product([Reals("absolute"), Ordinal(), Multiclass()])).fit(X[:1500], rows)
    save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 1500 * 800
    assert load(tmp_path / "model").predict(X[:5]).tolist() == model.predict(X[:5]).tolist()


@pytest.mark.parametrize(("regressor", "n"), [(KernelRidge(), 1000), (Neighbors(), 1500), (LinearRidge(), 1500)])
def test_small_fits_neighbours_and_streams_keep_every_value(rng, regressor, n):
    assert StructuredPredictor(Reals("absolute"), regressor).fit(*noisy(rng, n)).space_.loss_.anchored


def test_a_foreign_regressor_gives_the_median_of_its_weights(rng):
    X, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    ours, theirs = (StructuredPredictor(Reals("absolute"), r).fit(X, y) for r in (Neighbors(5), KNeighborsRegressor(5)))
    assert_array_equal(theirs.predict(X + 0.1), ours.predict(X + 0.1))
    with pytest.raises(ValueError, match="row 1 is outside the range"):
        theirs.space_.encode([y[0], 99.0])
