import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from placements import data, streams_and_shards
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import SGDRegressor

from structkit import IncompatibleError, StructuredPredictor, load, save
from structkit._backend._batches import take_rows
from structkit.datasets import make_ratings
from structkit.kernels import Gaussian
from structkit.operators import Covariance
from structkit.regressors import LinearRidge, NystromRidge, SketchedRidge
from structkit.spaces import (
    Multiclass,
    Multilabel,
    Ordinal,
    Pinball,
    Product,
    Rankings,
    Reals,
    Relevance,
    Simplex,
    Sphere,
    Strings,
)


def streamed(model, X, Y, stops, w=None):
    model = clone(model)
    for rows in map(slice, [0, *stops], [*stops, X.shape[0]]):
        model.partial_fit(X[rows], take_rows(Y, rows), take_rows(w, rows))
    return model


@pytest.mark.parametrize("regressor", [LinearRidge(reg=0.1), LinearRidge(reg=0.1, operator=Covariance())])
@pytest.mark.parametrize(("space", "Y"), streams_and_shards())
def test_an_encoding_grows_to_that_of_one_fit(space, Y, regressor):
    X, w = data()[0] % 100, np.linspace(1, 2, 300)
    model = StructuredPredictor(space, regressor)
    if clone(space).fit(Y).loss_.anchored:  # which no operator can take
        model.set_params(regressor=NystromRidge(Gaussian(0.3), centers=np.arange(20)))
    stops = [290] if isinstance(getattr(space, "loss", None), np.ndarray) else [40, 41, 100, 150, 190, 250]
    found, expected = streamed(model, X, Y, stops, w), model.fit(X, Y, w)
    assert_allclose(found.predict_embedding(X), expected.predict_embedding(X), atol=1e-8)
    assert type(found.predict(X)) is type(expected.predict(X))


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_encoding_grows_one_small_chunk_at_a_time(seed):
    rng = np.random.default_rng(seed)
    X, sets = rng.normal(size=(400, 3)), [set(rng.zipf(1.3, rng.integers(5)) % 300) for _ in range(400)]
    model = StructuredPredictor(Multilabel("f1"), LinearRidge(reg=0.1))
    found = streamed(model, X, sets, list(range(10, 400, 13)))
    assert found.space_.n_columns_ > 256
    assert_allclose(found.predict_embedding(X), model.fit(X, sets).predict_embedding(X), atol=1e-10)


def test_rows_that_are_held_for_the_centres_follow_the_encoding(tmp_path):
    X, _, classes, _ = data()
    model = StructuredPredictor(Multiclass(), NystromRidge(random_state=0))
    save(stream := streamed(model, X[:150], classes[:150], [50, 70]), tmp_path / "model", keep_training=True)
    save(stream, tmp_path / "lean")
    with pytest.raises(ValueError, match=r"row 130 has 'z'.*keep_training=True"):
        load(tmp_path / "lean").partial_fit(X[150:], classes[150:])
    found = load(tmp_path / "model").partial_fit(X[150:], classes[150:])
    assert_allclose(found.predict_embedding(X), model.fit(X, classes).predict_embedding(X), atol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("space", [Multilabel("f1"), Rankings("spearman")])
def test_later_frames_are_matched_by_name(space, library):
    frame = getattr(pytest.importorskip(library), "table" if library == "pyarrow" else "DataFrame")
    X, T, _, _ = data()
    Y = pd.DataFrame(T > 0 if isinstance(space, Multilabel) else T.argsort(axis=1) + 1, columns=list("abcd"))
    model = StructuredPredictor(space, LinearRidge(reg=0.1))
    for rows, order in [(slice(5), "abcd"), (slice(5, 99), "dcba"), (slice(99, None), "badc")]:
        model.partial_fit(X[rows], frame({name: Y[name].to_numpy()[rows] for name in order}))
    assert_allclose(model.predict_embedding(X), clone(model).fit(X, Y).predict_embedding(X), atol=1e-8)


def test_outputs_in_parts_keep_their_form():
    X, T, classes, _ = data()
    model = StructuredPredictor(Product([Multiclass(), Reals()]), LinearRidge(reg=0.1))
    for rows in (slice(99), slice(99, None)):
        model.partial_fit(X[rows], (classes[rows], T[rows]))
    found, expected = model.predict(X), clone(model).fit(X, (classes, T)).predict(X)
    assert_array_equal(found[0], expected[0])
    assert_allclose(found[1], expected[1], atol=1e-8)


@pytest.mark.parametrize("store", [np.asarray, lambda R: sparse.csr_array(np.nan_to_num(R))])
def test_an_item_that_comes_late_is_learnt(store):
    X, R = make_ratings(600, n_items=10, density=0.5, random_state=0)
    R[:, 9] = np.where(np.isnan(R[:, 9]) | (np.arange(600) < 200), np.nan, 9)
    model = streamed(StructuredPredictor(Relevance(), LinearRidge()), X, store(R), [200, 400])
    assert model.predict(X)[:, 9].mean() < 1.5
    assert model.score(X, store(R)) > clone(model).fit(X, store(R)).score(X, store(R)) - 0.02


def test_a_foreign_regressor_refuses_new_labels_and_loses_nothing():
    _, T, classes, _ = data()
    model = StructuredPredictor(Multiclass(), SGDRegressor(random_state=0)).partial_fit(T[:99], classes[:99])
    before = model.predict_embedding(T)
    with pytest.raises(IncompatibleError, match="declare"):
        model.partial_fit(T, classes)
    assert_array_equal(model.predict_embedding(T), before)


def test_classes_keep_the_order_of_grades(rng):
    grades = ["low", "mid", "high"]
    model = StructuredPredictor(Ordinal()).partial_fit(rng.normal(size=(3, 2)), grades, classes=grades)
    assert model.classes_.tolist() == grades


@pytest.mark.parametrize("rows", [1000, 20])
@pytest.mark.parametrize("regressor", [NystromRidge(n_centers=60), SketchedRidge(n_components=60)])
def test_a_sorted_stream_is_learnt_like_a_shuffled_one(rng, regressor, rows):
    classes = np.repeat(np.arange(4), 1000)
    X = rng.normal(size=(4000, 2)) + 8 * classes[:, None]
    T, model = np.sin(X[:, 0]) + classes, clone(regressor).set_params(random_state=0)
    model.set_params(kernel=Gaussian(0.1))
    assert streamed(model, X, T, list(range(1000, 4000, rows))).score(X, T) > model.fit(X, T).score(X, T) - 0.01


def test_a_fair_stream_keeps_its_centres(rng):
    X = rng.normal(size=(4000, 8))
    model = NystromRidge(n_centers=100, random_state=0).partial_fit(X[:1000], X[:1000])
    centres = model.solution_.features.centres
    for chunk in np.split(X[1000:], 10):
        model.partial_fit(chunk, chunk)
    assert_array_equal(model.solution_.features.centres, centres)


@pytest.mark.parametrize("model", [LinearRidge(reg=0.1), StructuredPredictor(Reals(), LinearRidge(reg=0.1))])
def test_concurrent_chunks_lose_no_rows(rng, model):
    X, T, model = rng.normal(size=(4000, 5)), rng.normal(size=(4000, 2)), clone(model)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, np.split(X, 40), np.split(T, 40)))
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), clone(model).fit(X, T).predict(X), atol=1e-10)


def test_a_chunk_may_hold_an_unseen_output_of_weight_zero():
    X, words = np.random.default_rng(0).normal(size=(6, 2)), list("abcabc")
    found, expected = (
        StructuredPredictor(Strings(), LinearRidge()).partial_fit(X, words).partial_fit(*chunk).predict_risk(X, words)
        for chunk in [(X, list("abcdez"), [1, 1, 1, 1, 1, 0]), (X[:5], list("abcde"))]
    )
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("gamma", [None, 20.0])
def test_a_default_width_grows_with_a_sorted_stream(rng, gamma):
    X, model = np.linspace(0, 30, 30_000)[:, None], NystromRidge(Gaussian(gamma), n_centers=60, random_state=0)
    for rows in np.split(X, 30):
        model.partial_fit(rows, np.sin(rows[:, 0] / 5) + rng.normal(size=1000) / 10)
    if gamma is None:
        assert np.mean((model.predict(X) - np.sin(X[:, 0] / 5)) ** 2) < 1e-3
    else:
        assert model.kernel_.gamma_ == gamma


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("units", [(1, 1, 1), (9000, 1, 1), (1, 9000, 1)])
def test_the_default_learns_a_stream_in_any_units(rng, units, is_sorted):
    Z, queries = rng.uniform(0, 4, (2, 2000, 3))
    Z = Z[np.argsort(Z[:, 0])] if is_sorted else Z

    def truth(Z):
        return np.sin(Z[:, 0]) + Z[:, 1] * np.cos(Z[:, 2])

    model = StructuredPredictor(Reals())
    for chunk in np.split(Z, 2):
        model.partial_fit(chunk * units, truth(chunk))
    assert -model.score(queries * units, truth(queries)) < 0.01  # a column that drowns the others gives 2.8
    assert (model.regressor_.kernel_.scale_ is None) == (max(units) == 1)


@pytest.mark.parametrize("model", [NystromRidge(n_centers=30), SketchedRidge(n_components=10, density=0.005)])
def test_a_stream_of_strings_may_drift(rng, model):
    old, new = (list(map("".join, rng.choice(list(letters), (n, 3)))) for letters, n in (("ab", 1000), ("yz", 300)))
    model = clone(model).set_params(random_state=0).partial_fit(old, np.zeros(1000)).partial_fit(new, np.ones(300))
    assert model.predict(old).mean() < 0.2 < 0.6 < model.predict(new).mean()


@pytest.mark.parametrize(("space", "order"), [(Sphere(), 2), (Simplex("fisher"), 1)], ids=repr)
def test_outputs_that_are_normalised_on_reading_can_be_streamed(rng, space, order):
    Y = np.exp(X := rng.normal(size=(200, 3)))
    Y /= np.linalg.norm(Y, order, axis=1)[:, None]
    model = StructuredPredictor(space, LinearRidge(reg=1e-3))
    assert_allclose(streamed(model, X, Y, [50, 100, 150]).predict(X[:9]), model.fit(X, Y).predict(X[:9]), atol=1e-6)


def test_a_chunk_of_quantile_targets_is_matched_by_name(rng):
    Y = pd.DataFrame((X := rng.normal(size=(200, 2))) * [1, 100], columns=["a", "b"])
    first = StructuredPredictor(Reals(Pinball([0.1, 0.9])), LinearRidge()).partial_fit(X[:100], Y[:100])
    found = (deepcopy(first).partial_fit(X[100:], Y[100:][names]).predict(X) for names in (["a", "b"], ["b", "a"]))
    assert_allclose(*found)


def test_a_feature_that_starts_constant_is_scaled_once_it_varies(rng):
    X = np.c_[rng.normal(size=(2400, 2)), np.arange(2400) > 1500]
    y, X = np.sin(X[:, 0]) + X[:, 1] + 2 * X[:, 2], X * [1, 1, 1e4]
    assert -streamed(StructuredPredictor(Reals()), X, y, [1200, 1800]).score(X, y) < 0.01


@pytest.mark.parametrize("model", [LinearRidge(), StructuredPredictor(Reals())], ids=repr)
def test_a_later_chunk_of_weight_zero_changes_nothing(rng, model):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    found = streamed(model, X, y, [40], 1.0 * (np.arange(60) < 40)).predict(X)
    assert_allclose(found, streamed(model, X[:40], y[:40], []).predict(X))
