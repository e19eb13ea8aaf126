"""A missing cell of the outputs costs that cell, and not its row."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import FunctionTransformer

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV, load, save
from structkit._models._by_pattern import ByPattern
from structkit.kernels import Gaussian, Precomputed
from structkit.regressors import Forest, KernelRidge, LinearRidge, Neighbors, Transformed
from structkit.spaces import Huber, Multiclass, Multilabel, Ordinal, Pinball, Product, Reals, Sequences, Strings

RIDGE = KernelRidge(Gaussian(0.3), reg=1e-2)
REGRESSORS = [RIDGE, LinearRidge(reg=0.1), Neighbors(5), Ridge(), Transformed(FunctionTransformer(), RIDGE)]


@pytest.fixture
def data(rng):
    X = rng.normal(size=(60, 3))
    Y = X + 0.3 * rng.normal(size=X.shape)
    return X, Y, rng.random(X.shape) < 0.3, rng.normal(size=(15, 3))


def holed(Y, gaps):
    return np.where(gaps, np.nan if Y.dtype.kind == "f" else None, Y)


def alone(space, regressor, X, y, known, queries, weights=None):
    weights = None if weights is None else weights[known]
    return StructuredPredictor(space, regressor).fit(X[known], y[known], weights).predict(queries)


@pytest.mark.parametrize("regressor", REGRESSORS, ids=lambda regressor: type(regressor).__name__)
@pytest.mark.parametrize("loss", ["squared", "absolute", Huber(0.5), Pinball([0.27, 0.83])], ids=repr)
def test_reals_equal_a_model_per_target(data, regressor, loss):
    X, Y, gaps, queries = data
    Y = (Y / 2).round(1)  # few enough values for any grid
    found = StructuredPredictor(Reals(loss), regressor).fit(X, holed(Y, gaps)).predict(queries)
    for j in range(3):
        assert_allclose(found[:, j], alone(Reals(loss), regressor, X, Y[:, j], ~gaps[:, j], queries), atol=1e-5)


@pytest.mark.parametrize("regressor", REGRESSORS[:4], ids=lambda regressor: type(regressor).__name__)
def test_sequences_equal_a_model_per_position(data, regressor):
    X, Y, gaps, queries = data
    Y = np.array(["a", "b"])[(Y > 0) * 1]
    for held in (holed(Y, gaps), holed(Y, gaps).tolist(), pd.DataFrame(holed(Y, gaps))):
        found = np.asarray(StructuredPredictor(Sequences(), regressor).fit(X, held).predict(queries))
        for j in range(3):
            assert_array_equal(found[:, j], alone(Multiclass(), regressor, X, Y[:, j], ~gaps[:, j], queries))


@pytest.mark.parametrize("regressor", [*REGRESSORS, LogisticRegression()], ids=lambda model: type(model).__name__)
def test_labels_equal_a_model_per_label(data, regressor):
    X, Y, gaps, queries = data
    table = holed((Y > 0) * 1.0, gaps)
    frame = pd.DataFrame(table, columns=list("abc")).astype("boolean")
    expected = np.hstack([alone(Multilabel(), regressor, X, Y[:, [j]] > 0, ~gaps[:, j], queries) for j in range(3)])
    for held in (table, holed(Y > 0, gaps).tolist(), frame, pl.from_pandas(frame)):
        assert_array_equal(
            np.asarray(StructuredPredictor(Multilabel(), regressor).fit(X, held).predict(queries)), expected
        )
    found = StructuredPredictor(Multilabel(labels=list("cab")), regressor).fit(X, frame).predict(queries)
    assert found.dtypes.equals(frame.dtypes)
    assert_array_equal(found.to_numpy(bool), expected)


@pytest.mark.parametrize("loss", ["hamming", "f1", "jaccard", "exact", "micro_f1", "macro_f1"])
def test_every_named_loss_on_labels_takes_gaps(rng, loss, tmp_path):
    X = rng.normal(size=(300, 3))
    held = holed((X > 0) * 1.0, rng.random(X.shape) < 0.3)
    model = StructuredPredictorCV(Multilabel(loss)).fit(X[:150], held[:150])
    assert np.mean(model.predict(X[150:]) != (X[150:] > 0)) < 0.1
    assert np.abs(model.predict_proba(X[150:]) - (X[150:] > 0)).mean() < 0.15
    zeroed = np.nan_to_num(held), model.predict(X) * ~np.isnan(held)
    assert_allclose(model.score(X, held), -Multilabel(loss).evaluate(*zeroed).mean())
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_ragged_sequences(data):
    X = data[0]
    Y = [["a", "b", "c"] if x > 0 else ["b", "a"] for x in X[:, 0]]
    held = [
        [None if gap else label for label, gap in zip(y, row, strict=False)] for y, row in zip(Y, data[2], strict=True)
    ]
    model = StructuredPredictorCV(Sequences()).fit(X, held)
    assert model.predict([[2.0, 0, 0], [-2.0, 0, 0]]).tolist() == [["a", "b", "c"], ["b", "a"]]


@pytest.mark.parametrize("library", [pd, pl])
def test_parts_equal_a_model_per_part(data, library, rng):
    X, Y, gaps, queries = data
    columns = {"price": Y[:, 0], "grade": Y[:, 1].round().astype(int), "word": np.where(Y[:, 2] > 0, "cat", "cart")}
    spaces, weights = {"word": Strings(), "price": Reals("absolute"), "grade": Ordinal()}, rng.random(60)
    frame = library.DataFrame(
        {k: np.where(gap, None, v).tolist() for (k, v), gap in zip(columns.items(), gaps.T, strict=True)}
    )
    found = StructuredPredictor(Product(spaces), RIDGE).fit(X, frame, weights).predict(queries)
    assert list(found.columns) == list(columns)
    for (key, y), gap in zip(columns.items(), gaps.T, strict=True):
        assert found[key].to_list() == alone(spaces[key], RIDGE, X, y, ~gap, queries, weights).tolist()


def test_missing_dates_and_a_precomputed_kernel(data):
    X, Y, gaps, queries = data
    days = pd.DataFrame(holed(Y, gaps)).apply(pd.to_datetime, unit="D")
    kernel = Gaussian(0.3)
    found = StructuredPredictor(Reals(), KernelRidge(Precomputed(), reg=1e-2)).fit(kernel(X), days)
    expected = StructuredPredictor(Reals(), RIDGE).fit(X, holed(Y, gaps)).predict(queries)
    assert_allclose((found.predict(kernel(queries, X)) - pd.Timestamp(0)) / pd.Timedelta(days=1), expected, atol=1e-4)


def test_a_missing_cell_costs_nothing():
    nan = np.nan
    assert_array_equal(Reals().evaluate([[1, nan], [nan, nan]], [[3, 5], [1, 1]]), [4, 0])
    assert_array_equal(Reals("absolute").evaluate([None, 2.0], [7, 5]), [0, 3])
    assert_allclose(Reals(Pinball([0.1, 0.9])).evaluate([[1, nan]], [[[0, 2], [5, 6]]]), [0.1])
    assert_array_equal(Sequences().evaluate([["a", None], [None, None]], [["b", "b"], ["a", "a"]]), [0.5, 0])
    assert_array_equal(Sequences([[1, 3], [3, 1]]).evaluate([[0, None]], [[1, 0]]), [1.5])
    assert_array_equal(Product([Multiclass(), Reals()]).evaluate([(None, 1), ("a", nan)], [("a", 3), ("b", 1)]), [4, 1])
    with pytest.raises(ValueError, match="Y_pred has NaN"):
        Reals().evaluate([1.0], [nan])


def test_leave_one_out_equals_refits(data):
    X, Y, gaps, _ = data
    G = ByPattern(Neighbors()).leave_one_out(X, holed(Y, gaps), np.arange(0, 60, 7), None)(3)
    for estimate, row in zip(G, range(0, 60, 7), strict=True):
        for j in np.flatnonzero(~gaps[row]):
            others = ~gaps[:, j] & (np.arange(60) != row)
            assert_allclose(estimate[j], Neighbors(3).fit(X[others], Y[others, j]).predict(X[[row]])[0])


@pytest.mark.parametrize(
    ("regressor", "cv"),
    [(None, None), (None, 3), (Neighbors(), None), (Ridge(), None), (Forest(ExtraTreesRegressor(5)), 2)],
)
def test_a_search_learns_from_every_cell(data, regressor, cv, tmp_path):
    X, Y, gaps, queries = data
    gaps[np.arange(60), np.arange(60) % 3] = True  # no row is whole
    model = StructuredPredictorCV(Reals("absolute"), regressor, cv=cv).fit(X, holed(Y, gaps))
    assert -model.score(queries, queries) < 0.85 * np.abs(queries).sum(axis=1).mean()
    assert np.isfinite(model.predict_topk(queries, 3)[0]).all()
    if not isinstance(regressor, Ridge):
        save(model, tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict(queries), model.predict(queries))


def test_refusals_name_the_cause(data):
    X, Y, _, _ = data
    frame = pd.DataFrame(Y, columns=list("abc"))
    frame.loc[4, "b"] = np.nan
    with pytest.raises(IncompatibleError, match=r"row 4, column 'b', and the loss .* needs whole outputs"):
        StructuredPredictor(Reals(lambda y, z: ((y - z) ** 4).sum())).fit(X, frame)
    with pytest.raises(ValueError, match="column 'c' is missing in every row"):
        StructuredPredictor(Reals()).fit(X, frame.assign(c=np.nan))
    with pytest.raises(IncompatibleError, match="partial_fit"):
        StructuredPredictor(Reals()).partial_fit(X, frame)
    with pytest.raises(ValueError, match="row 4, and aggregate"):
        Reals().aggregate(frame, np.ones((1, 60)))
    with pytest.raises(IncompatibleError, match="weights"):
        StructuredPredictor(Reals()).fit(X, frame).weights(X)


def test_named_groups(rng, tmp_path):
    X = rng.normal(size=(80, 3))
    frame = pd.DataFrame({"pool": X[:, 0] > 0, "price": X[:, 1], "garage": X[:, 2] > 0})
    frame["grade"] = pd.cut(X[:, 1], [-9, -0.5, 0.5, 9], labels=["poor", "fair", "good"])
    spaces = {"price": Reals("absolute"), "grade": Ordinal(), ("pool", "garage"): Multilabel("f1")}
    model = StructuredPredictor(Product(spaces, {"price": 2.0}), RIDGE).fit(X, frame)
    found, total = model.predict(X), 0
    assert found.dtypes.equals(frame.dtypes)
    for key, space in spaces.items():
        columns = list(key) if isinstance(key, tuple) else key
        own = StructuredPredictor(space, RIDGE).fit(X, frame[columns])
        assert_array_equal(found[columns], own.predict(X))
        total += own.evaluate(X, frame[columns]) * (2 if key == "price" else 1)
    assert_allclose(model.evaluate(X, frame.iloc[:, ::-1]), total)
    assert_allclose(model.space.evaluate(frame, found.iloc[:, ::-1]), total)
    assert model.predict_topk(X[:2], 3)[0][1].iloc[0].tolist() == found.iloc[1].tolist()
    assert model.predict(X[:4], candidates=frame[:1]).equals(frame.iloc[[0] * 4].reset_index(drop=True))
    search = StructuredPredictorCV(Product(spaces), cv=2).fit(X, frame)
    save(search, tmp_path / "model")
    assert load(tmp_path / "model").predict(X).equals(search.predict(X))
    with pytest.raises(ValueError, match="garage"):
        model.fit(X, frame.drop(columns="garage"))
    with pytest.raises(ValueError, match="no other names"):
        Product({"price": Reals(), ("price", "pool"): Reals()}).fit(frame)
    table = StructuredPredictor(Product({"a": Reals(), ("b", "c"): Reals()}), RIDGE).fit(X, X).predict(X)
    assert_allclose(table, RIDGE.fit(X, X).predict(X), atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_gaps_do_not_blur_the_learnt_kernel(rng, loss):
    X = rng.normal(size=(500, 4))
    y, known = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=500), rng.random(200) > 0.3
    search = StructuredPredictorCV(Reals(loss))
    with_gaps = search.fit(X[:200], holed(y[:200], ~known)).score(X[200:], y[200:])
    assert with_gaps > 1.5 * search.fit(X[:200][known], y[:200][known]).score(X[200:], y[200:])
