"""Every space, through every frame library, with shuffled rows and reordered columns, answers as on plain arrays."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV, load, save
from structkit import spaces as s
from structkit.regressors import LinearRidge

N = 80
X = np.random.default_rng(0).normal(size=(N, 3))
BITS, RANKS, GRADES = (X > 0) * 1, X.argsort(axis=1).argsort(axis=1) + 1, (X * 1.5).round().astype(int)
WORDS = np.array(["ab"[a] + "cd"[b] * (1 + c) for a, b, c in BITS], dtype=object)
MATRICES = np.eye(3) + X[:, None] * X[:, :, None]
TASKS = {
    "classes": (s.Multiclass(), BITS[:, 0]),
    "grades": (s.Ordinal(), GRADES[:, 0].clip(-1, 1)),
    "label sets": (s.Multilabel("f1"), BITS),
    "sequences": (s.Sequences([1, 1, 20]), BITS),
    "strings": (s.Strings(), WORDS),
    "rankings": (s.Rankings(), RANKS),
    "ratings": (s.Relevance(), GRADES + 9),
    "reals": (s.Reals(), X * [1, 10, 100]),
    "circle": (s.Circle(), X[:, 0] % 6),
    "sphere": (s.Sphere(), X / np.linalg.norm(X, axis=1, keepdims=True)),
    "simplex": (s.Simplex(), special.softmax(X, axis=1)),
    "matrices": (s.SPD("log_euclidean"), MATRICES),
    "manifold": (s.Manifold(np.add, lambda Z, Y: Y - Z), X),
    "objects": (s.Objects(), X),
    "product": (s.Product([s.Multiclass(), s.Ordinal(), s.Ordinal("squared")]), GRADES.clip(-1, 1)),
    "restricted": (s.Restricted(s.Multilabel(), BITS[:9]), BITS),
    "tabulated": (s.Reals(s.Tabulated("absolute", X[:9])), X),
}
ANCHORED = {"strings", "circle", "sphere", "manifold"}
LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "arrow": lambda frame: pa.table(frame.to_dict("list")),
    "dask": lambda frame: dd.from_pandas(frame, 2, sort=False),
}


def framed(values, library, order="abc", rows=slice(None)):
    if values.ndim == 2:
        frame = pd.DataFrame(values, columns=list("abc"))[list(order)]
    else:
        frame = pd.DataFrame({"y": values.tolist()})
    with dd.dask.config.set({"dataframe.convert-string": False}):
        return LIBRARIES[library](frame.iloc[rows])


def plain(frame):
    frame = frame.to_pandas() if hasattr(frame, "to_pandas") else frame
    if frame.shape[1] > 1:
        return frame[list("abc")].to_numpy()
    return np.array([np.array(list(cell)) if np.ndim(cell) else cell for cell in frame["y"]])


def assert_same(found, expected):
    (assert_allclose if expected.dtype.kind == "f" else assert_array_equal)(found, expected)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("task", TASKS)
def test_frames_answer_as_arrays(task, library):
    (space, Y), rows = TASKS[task], np.random.default_rng(1).permutation(N)
    train, test = rows[:40], rows[40:]
    # Inputs on Dask train in shards, which not every space can.
    inputs = {name: framed(X, library.replace("dask", "pandas"), rows=part) for name, part in enumerate((train, test))}
    given, later = framed(Y, library, "bca", train), framed(Y, library, "cab", test)
    columns = [1, 2, 0] if Y.ndim == 2 else ...
    if task in ("restricted", "tabulated", "sequences", "product"):  # their arguments follow the training order
        given, columns = framed(Y, library, "abc", train), ...
    Y = Y[:, columns] if Y.ndim == 2 else Y
    expected = StructuredPredictor(space).fit(X[train], Y[train])
    model = StructuredPredictor(space).fit(inputs[0], given)

    predicted = model.predict(inputs[1])
    assert type(predicted) is type(framed(X, library.replace("dask", "pandas")))
    found = plain(predicted)
    assert_same(found[:, columns] if Y.ndim == 2 else found, expected.predict(X[test]))
    if library in ("pandas", "dask"):
        assert predicted.index.tolist() == test.tolist()
    losses = expected.evaluate(X[test], Y[test])
    assert_allclose(model.evaluate(inputs[1], later), losses, atol=1e-9)
    assert_allclose(model.space_.evaluate(later, predicted), losses, atol=1e-9)
    assert model.score(inputs[1], later) == pytest.approx(-losses.mean())
    assert_allclose(model.predict_topk(inputs[1], 2)[1], expected.predict_topk(X[test], 2)[1], atol=1e-7)

    radii = [
        ConformalPredictor(fitted, prefit=True).fit(*data).radius_
        for fitted, data in ((model, (inputs[1], later)), (expected, (X[test], Y[test])))
    ]
    assert radii[0] == pytest.approx(radii[1])
    if task not in ANCHORED | {"objects"}:
        streams = [
            StructuredPredictor(space, LinearRidge()).partial_fit(*first).partial_fit(*second).predict_embedding(query)
            for first, second, query in (
                ((inputs[0], given), (inputs[1], later), inputs[1]),
                ((X[train], Y[train]), (X[test], Y[test]), X[test]),
            )
        ]
        assert_allclose(*streams, atol=1e-8)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("task", ["label sets", "sequences", "rankings", "reals", "simplex", "product"])
def test_other_column_names_are_refused_by_name(task, library):
    space, Y = TASKS[task]
    model = StructuredPredictor(space).fit(X, framed(Y, library))
    with pytest.raises(ValueError, match=r"columns of Y_true differ .*'A'"):
        model.score(X, LIBRARIES[library](pd.DataFrame(Y, columns=list("Abc"))))


def typed_frame():
    return pd.DataFrame(
        {
            "grade": GRADES[:, 0].astype("int8"),
            "count": pd.array(GRADES[:, 1], "Int32"),
            "amount": X[:, 1].astype("float32"),
            "size": pd.cut(X[:, 2], 3, labels=["S", "M", "L"]),
            "town": pd.array(WORDS, "string"),
            "open": X[:, 0] > 0,
            "wait": pd.to_timedelta(GRADES[:, 0] * 60, unit="s").as_unit("ms"),
            "due": (pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(GRADES[:, 1], "D")).as_unit("ns"),
        }
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("estimator", [StructuredPredictor, StructuredPredictorCV])
def test_predictions_keep_the_training_types_also_through_a_file(convert, estimator, tmp_path):
    Y = convert(typed_frame())
    if convert is pl.from_pandas:
        Y = Y.cast({"size": pl.Enum(["S", "M", "L"])})
    parts = [s.Ordinal(), s.Multiclass(), s.Reals(), s.Ordinal(), s.Multiclass(), s.Multiclass()]
    model = estimator(
        s.Product([*parts, s.Reals("absolute"), s.Reals("absolute")], [1] * 6 + [1e-2, 1e-5]), LinearRidge()
    )
    save(model.fit(X, Y), tmp_path / "model")
    predicted = load(tmp_path / "model").predict(X)
    assert (predicted.dtypes.equals(Y.dtypes)) if convert is pd.DataFrame else predicted.schema == Y.schema
    predicted, truth = predicted if convert is pd.DataFrame else predicted.to_pandas(), typed_frame()
    assert predicted["size"].cat.categories.tolist() == ["S", "M", "L"]
    assert (predicted["due"] - truth["due"]).abs().median() <= pd.Timedelta(1, "D")
    assert (predicted["wait"] - truth["wait"]).abs().median() <= pd.Timedelta(60, "s")


def test_real_predictions_are_not_rounded_to_a_whole_training_type():
    Y = pd.DataFrame(GRADES, columns=list("abc"))
    expected = StructuredPredictor(s.Reals()).fit(X, GRADES).predict(X)
    assert_array_equal(StructuredPredictor(s.Reals()).fit(X, Y).predict(X), expected)


@pytest.mark.parametrize(
    "hold", [np.asarray, pd.Series, pl.Series, pa.array, list, lambda v: v.astype(object).tolist()]
)
def test_times_mean_the_same_in_any_unit(hold):
    waits = (np.arange(N) * 60).astype("m8[s]")
    days = np.datetime64("2021-01-01", "s") + waits * 1440
    queries = pd.DataFrame({"day": days})
    model = StructuredPredictor(s.Reals()).fit(queries.astype("M8[ns]"), hold(waits.astype("m8[us]")))
    expected = StructuredPredictor(s.Reals()).fit(days.astype(float)[:, None], waits.astype(float))
    assert_allclose(
        model.predict(queries) / np.timedelta64(1, "s"), expected.predict(days.astype(float)[:, None]), atol=1e-3
    )
    assert model.score(queries, hold(waits.astype("m8[ms]"))) == pytest.approx(model.score(queries, waits))
    waits[3] = np.timedelta64("NaT")
    with pytest.raises(ValueError, match="NaN or infinity in row 3"):
        StructuredPredictor(s.Sphere()).fit(np.column_stack([waits, waits]), TASKS["sphere"][1])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_an_error_names_the_column(library):
    gaps = np.where(np.arange(N * 3).reshape(N, 3) == 16, np.nan, X)
    with pytest.raises(ValueError, match="row 5, column 'b'"):
        s.Sphere().fit(framed(gaps, library))
    with pytest.raises(ValueError, match="row 5, column 'b'"):
        s.Sequences().fit(framed(gaps, library))
    with pytest.raises(ValueError, match="row 0, column 'a'"):
        s.Multilabel().fit(framed(GRADES + 9, library))
    with pytest.raises(ValueError, match=r"column 'town' has 'bc+' in row 0"):
        s.Reals().fit(LIBRARIES[library](pd.DataFrame({"x": X[:, 0], "town": WORDS})))
    with pytest.raises(ValueError, match="column 'b'"):
        s.Product([s.Reals(), s.Circle(), s.Reals()]).fit(framed(gaps, library))


@pytest.mark.parametrize("hold", [pd.Series, lambda v: pl.Series(v.tolist()), lambda v: pa.array(v.tolist())])
def test_a_column_of_vectors_is_a_table(hold):
    def column(table):
        return hold(list(table)) if hold is pd.Series else hold(table)

    expected = StructuredPredictor(s.Rankings()).fit(X, RANKS).predict(X)
    assert_array_equal(StructuredPredictor(s.Rankings()).fit(column(X), column(RANKS)).predict(X), expected)


@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_a_sparse_frame_means_what_its_dense_form_does(fill):
    ratings = pd.DataFrame([[fill, 1.0, 5.0], [2.0, fill, fill]])
    stored = ratings.astype(pd.SparseDtype(float, fill))
    assert_array_equal(*(s.Relevance().evaluate(Y, [[1, 2, 3], [3, 2, 1]]) for Y in (stored, ratings)))


def test_declared_labels_order_the_encoding_and_not_the_predicted_frame():
    Y = pd.DataFrame(BITS, columns=list("abc"))
    for space, given in [(s.Multilabel(labels=list("cab")), Y), (s.Product([s.Multilabel(labels=list("cab"))]), (Y,))]:
        predicted = StructuredPredictor(space).fit(X, given).predict(X)
        found = predicted[0] if isinstance(predicted, tuple) else predicted
        assert found.equals(StructuredPredictor(s.Multilabel()).fit(X, Y).predict(X))
