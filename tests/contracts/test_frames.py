"""Every space, through every frame library, with shuffled rows and reordered columns, answers as on plain arrays."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from structkit import ConformalPredictor, QueryRanker, StructuredPredictor, StructuredPredictorCV, load, plot, save
from structkit import ensemble as e
from structkit import spaces as s
from structkit._data._frames import to_numbers
from structkit.kernels import Gaussian
from structkit.regressors import LinearRidge, NystromRidge
from structkit.testing import check_loss, check_regressor
from structkit.theory import comparison_constant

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
    (partial(assert_allclose, rtol=1e-6) if expected.dtype.kind == "f" else assert_array_equal)(found, expected)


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
    assert_allclose(model.evaluate(inputs[1], later), losses, atol=1e-7)
    assert_allclose(model.space_.evaluate(later, predicted), losses, atol=1e-7)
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
    expected = StructuredPredictor(s.Reals()).fit(days[:, None], waits.astype(float))
    assert_allclose(model.predict(queries) / np.timedelta64(1, "s"), expected.predict(days[:, None]), atol=1e-3)
    assert model.score(queries, hold(waits.astype("m8[ms]"))) == pytest.approx(model.score(queries, waits))
    waits[3] = np.timedelta64("NaT")
    with pytest.raises(ValueError, match="NaN or infinity in row 3"):
        LinearRidge().fit(np.column_stack([waits, waits]), X)


@pytest.mark.parametrize(
    "hold", [list, np.ma.array, lambda v: [[day] for day in v[:, 0]], lambda v: v.astype("M8[s]").astype(object)]
)
def test_rows_of_dates_count_in_seconds(hold):
    days = (np.datetime64("2021-01-01", "ns") + np.arange(N).astype("m8[D]"))[:, None]
    model = LinearRidge(reg=1e-9).fit(hold(days), np.arange(N))
    assert_allclose(model.predict(days.astype("M8[s]").astype(float)), np.arange(N), atol=1e-3)


def test_a_number_beside_a_duration_stays_a_number():
    assert_array_equal(s.Reals().check([[np.timedelta64(1, "h"), 2]]), [[3600, 2]])


def test_months_are_dates_but_no_durations():
    months = np.datetime64("2021-01") + BITS[:, 0]
    assert_array_equal(s.Reals().aggregate(months, np.eye(N)), months)
    with pytest.raises(ValueError, match="Y counts months or years"):
        s.Reals().fit(months - months[0])


@pytest.mark.parametrize(
    ("space", "column"),
    [
        (s.Reals(), pa.array(BITS[:, 0], pa.timestamp("ms", "Asia/Tokyo"))),
        (s.Reals(), pa.array(BITS[:, 0].astype("M8[D]"))),
        (s.Multiclass(), pa.array(BITS[:, 0].astype("int8")).cast(pa.decimal128(5, 2))),
        (s.Ordinal(), pa.DictionaryArray.from_arrays(RANKS[:, 0] - 1, ["S", "M", "L"], ordered=True)),
        (s.Multilabel(), pa.array([list(word[0]) for word in WORDS])),
    ],
)
def test_arrow_types_within_pandas_are_kept(space, column):
    Y = pd.DataFrame({"y": pd.arrays.ArrowExtensionArray(column)})
    pd.testing.assert_frame_equal(space.aggregate(Y, np.eye(N)), Y)


def test_a_null_among_arrows_categories_is_missing():
    column = pa.chunked_array([pa.array(["a", None, "b"]).dictionary_encode()])
    for Y in (column, pa.table({"y": column})):
        with pytest.raises(ValueError, match="row 1 has None"):
            s.Multiclass().fit(Y)


@pytest.mark.parametrize("kind", [pa.Table, pa.RecordBatch])
def test_arrow_outputs_are_matched_by_name_without_pandas_row_numbers(kind):
    given, later = (kind.from_pandas(framed(X, "pandas", order, ROWS)) for order in ("abc", "cab"))
    model, expected = (StructuredPredictor(s.Reals()).fit(X, Y) for Y in (given, X[ROWS]))
    assert model.predict(X).column_names == list("abc")
    assert model.score(X, later) == pytest.approx(expected.score(X, X[ROWS]))


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_an_error_names_the_column(library):
    gaps = np.where(np.arange(N * 3).reshape(N, 3) == 16, np.nan, X)
    with pytest.raises(ValueError, match="row 5, column 'b'"):
        s.Sphere().fit(framed(gaps, library))
    with pytest.raises(ValueError, match="row 5, column 'b'"):
        s.Sequences(np.not_equal).fit(framed(gaps, library))
    with pytest.raises(ValueError, match="row 0, column 'a'"):
        s.Multilabel().fit(framed(GRADES + 9, library))
    with pytest.raises(ValueError, match=r"column 'town' has 'bc+' in row 0"):
        s.Reals().fit(LIBRARIES[library](pd.DataFrame({"x": X[:, 0], "town": WORDS})))
    with pytest.raises(ValueError, match="column 'b'"):
        s.Product([s.Reals(), s.Circle(), s.Reals()]).fit(framed(np.where(np.isnan(gaps), np.inf, X), library))


@pytest.mark.parametrize("hold", [pd.Series, lambda v: pl.Series(v.tolist()), lambda v: pa.array(v.tolist())])
def test_a_column_of_vectors_is_a_table(hold):
    def column(table):
        return hold(list(table)) if hold is pd.Series else hold(table)

    expected = StructuredPredictor(s.Rankings()).fit(X, RANKS).predict(X)
    assert_array_equal(StructuredPredictor(s.Rankings()).fit(column(X), column(RANKS)).predict(X), expected)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize("space", [s.Reals(), s.Product({"x": s.Reals(), "v": s.Reals()})])
def test_a_column_of_vectors_beside_another_comes_back_as_one(library, space, tmp_path):
    Y = LIBRARIES[library](pd.DataFrame({"v": X[:, :2].tolist(), "x": X[:, 2]}))
    model, plain = StructuredPredictor(space).fit(X, Y), StructuredPredictor(s.Reals()).fit(X, X)
    save(model, tmp_path / "model")
    found = load(tmp_path / "model").predict(X)
    assert type(found) is type(Y)
    assert_allclose(np.c_[np.stack(np.asarray(found["v"])), np.asarray(found["x"])], plain.predict(X), atol=1e-6)
    assert model.score(X, Y) == pytest.approx(plain.score(X, X))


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


ROWS = np.random.default_rng(1).permutation(N)
TRAIN, TEST = ROWS[:50], ROWS[50:]
ENSEMBLES = [e.WMWP(), e.WeightedMajority(), e.PerturbedLeader(), e.ESPBoost()]
ENSEMBLES.append(e.GraphWMWP([(k, k + 1, j, k) for k in range(3) for j in range(2)]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("ensemble", ENSEMBLES, ids=lambda ensemble: type(ensemble).__name__)
def test_ensembles_answer_on_frames_as_on_arrays(ensemble, library):
    experts = e.Experts([StructuredPredictor(s.Multilabel(), LinearRidge()), KNeighborsClassifier(1)], cv=2)
    pipeline, Y = make_pipeline(experts, ensemble), BITS.astype("int8")
    queries, later = framed(X, library, rows=TEST), framed(Y, library, "cab", TEST)
    training = framed(X, library, rows=TRAIN), framed(Y, library, rows=TRAIN)
    model, expected = clone(pipeline).fit(*training), clone(pipeline).fit(X[TRAIN], Y[TRAIN])

    predicted = model.predict(queries)
    assert type(predicted) is type(framed(X, library.replace("dask", "pandas")))
    assert_array_equal(plain(predicted), expected.predict(X[TEST]))
    if library in ("pandas", "dask"):
        assert predicted.index.tolist() == TEST.tolist()
        assert set(predicted.dtypes) == {Y.dtype}
    assert model.score(queries, later) == expected.score(X[TEST], Y[TEST])
    if hasattr(ensemble, "partial_fit"):
        model[1].partial_fit(model[0].transform(queries), later)
        assert_allclose(model[1].weights_, expected[1].partial_fit(expected[0].transform(X[TEST]), Y[TEST]).weights_)

    model, expected = (ConformalPredictor(pipeline, 0.8).fit(*data) for data in (training, (X[TRAIN], Y[TRAIN])))
    assert_array_equal(model.covers(queries, later), expected.covers(X[TEST], Y[TEST]))
    for found, members in zip(model.predict_set(queries, later), expected.predict_set(X[TEST], Y[TEST]), strict=True):
        assert_array_equal(plain(found), members)


@pytest.mark.parametrize("library", LIBRARIES)
def test_experts_are_matched_by_name(library):
    fitted = [StructuredPredictor(s.Multilabel()).fit(X, framed(BITS, library, order)) for order in ("bca", "cab")]
    experts = e.Experts(fitted, prefit=True)
    assert_array_equal(experts.fit_transform(X, framed(BITS, library)), np.stack([BITS] * 2, axis=1))
    P = experts.fit(X).transform(X)
    assert_array_equal(plain(e.WMWP().fit(P, framed(BITS, library)).predict(P)), BITS)
    with pytest.raises(ValueError, match=r"columns of expert .*'A'"):
        experts.fit_transform(X, pd.DataFrame(BITS, columns=list("Abc")))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("Y", [BITS[:, 0], BITS], ids=["labels", "lists"])
def test_a_frame_of_experts_is_matched_by_name(Y, library):
    P = np.stack([1 - Y, Y, 0 * Y], axis=1)
    frame = pd.DataFrame({name: P[:, column].tolist() for column, name in enumerate("abc")}).assign(y=Y.tolist())
    with dd.dask.config.set({"dataframe.convert-string": False}):
        first, truth, queries = (LIBRARIES[library](frame.iloc[ROWS][list(names)]) for names in ("abc", "y", "cab"))
    predicted = e.WMWP().fit(first, truth).predict(queries)
    assert_array_equal(plain(predicted), Y[ROWS])
    assert library not in ("pandas", "dask") or predicted.index.tolist() == ROWS.tolist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("task", TASKS)
def test_conformal_answers_on_frames_as_on_arrays(task, library):
    space, Y = TASKS[task]
    conformal = ConformalPredictor(StructuredPredictor(space), 0.7)
    model = clone(conformal).fit(framed(X, library, rows=TRAIN), framed(Y, library, rows=TRAIN))
    expected = conformal.fit(X[TRAIN], Y[TRAIN])
    assert_allclose(model.calibration_losses_, expected.calibration_losses_, atol=1e-7)
    rows = TEST[:6]
    queries, later = framed(X, library, rows=rows), framed(Y, library, "cab", rows)
    assert_array_equal(model.covers(queries, later), expected.covers(X[rows], Y[rows]))
    found, sets = model.predict_set(queries, later), expected.predict_set(X[rows], Y[rows])
    assert list(map(len, found)) == list(map(len, sets))
    assert model.calibrate(queries, later).radius_ == pytest.approx(expected.calibrate(X[rows], Y[rows]).radius_)


def test_calibration_follows_declared_labels():
    given = [(s.Multilabel(labels=list("cab")), framed(BITS, "pandas")), (s.Multilabel(), BITS)]
    found, expected = (ConformalPredictor(StructuredPredictor(space)).fit(X, Y) for space, Y in given)
    assert_allclose(found.calibration_losses_, expected.calibration_losses_)
    assert_array_equal(found.covers(X, framed(BITS, "pandas", "bca")), expected.covers(X, BITS))


def test_calibration_is_not_rounded_to_the_training_types():
    Y = TASKS["sphere"][1].astype("float32")
    found, expected = (
        ConformalPredictor(StructuredPredictor(s.Sphere())).fit(X, given) for given in (pd.DataFrame(Y), Y)
    )
    assert_allclose(found.calibration_risks_, expected.calibration_risks_, rtol=1e-12)
    assert_allclose(found.calibration_losses_, expected.calibration_losses_, rtol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("labels", [np.array(["a", "b", "c"]), np.arange(3)])
def test_costs_are_matched_by_name_or_refused(labels, library):
    costs, names = np.array([[0, 1, 9], [2, 0, 3], [7, 5, 0.0]]), labels.astype(str)
    true, predicted = labels[RANKS[:, 0] - 1], labels[RANKS[:, 1] - 1]
    frame, P = pd.DataFrame(costs, names, names), np.column_stack([predicted, true])
    for given in (frame.iloc[[2, 0, 1], [2, 0, 1]], frame.iloc[[1, 0, 2], [2, 0, 1]].reset_index()):
        given = LIBRARIES[library](given)
        assert_array_equal(*(s.Multiclass(loss).evaluate(true, predicted) for loss in (given, costs)))
        assert_allclose(*(e.WMWP(loss=loss).fit(P, true).expert_losses_ for loss in (given, costs)))
    with pytest.raises(ValueError, match="no column for the label"):
        s.Multiclass(LIBRARIES[library](pd.DataFrame(costs, columns=list("xyz")))).fit(true)
    with pytest.raises(ValueError, match="Use the same labels"):
        s.Multiclass(frame.set_axis(list("xyz"))).fit(true)
    lists = ([frame, frame.iloc[::-1, ::-1]], [costs, costs])
    assert_array_equal(*(s.Sequences(loss).evaluate(P, P[::-1]) for loss in lists))


@pytest.mark.parametrize("library", LIBRARIES)
def test_public_functions_take_frames(library):
    orderings = np.array(list("abc"))[RANKS.argsort(axis=1)]
    column = LIBRARIES["arrow" if library == "dask" else library](pd.DataFrame({"y": orderings.tolist()}))
    for given in (framed(orderings, library), column):
        assert_array_equal(s.orderings_to_ranks(given), RANKS)
    assert_array_equal(s.ranks_to_orderings(framed(RANKS, library, "cab"), "abc"), orderings)

    space, candidates = s.Reals().fit(framed(X, library)), framed(X, library, "cab", slice(9))
    assert comparison_constant(space, candidates) == pytest.approx(comparison_constant(s.Reals().fit(X), X[:9]))
    check_loss(s.Rankings(), framed(RANKS, library, rows=slice(9)), framed(RANKS, library, "cab", slice(9)))
    check_regressor(LinearRidge(), framed(X, library))

    ax = plot.plot_output_covariance(framed(X, library, "cab"), given=framed(X, library), ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == list("cab")
    rankings = {order: framed(RANKS, library, order, slice(1)) for order in ("abc", "cab")}
    for given, count in ((rankings, 2), (rankings["cab"], 1)):
        texts = plot.plot_rankings(given, ax=Figure().subplots()).texts
        assert [text.get_text() for text in texts] == orderings[0].tolist() * count
    model, query = StructuredPredictor(s.Reals()).fit(framed(X, library.replace("dask", "pandas")), X), slice(1)
    ax = plot.plot_example_weights(
        model, framed(X, library, rows=query), names=framed(WORDS, library), ax=Figure().subplots()
    )
    assert ax.get_yticklabels()[0].get_text() in WORDS


def test_a_space_that_counts_time_in_its_own_unit_predicts_those_numbers():
    class Milliseconds(s.Space):
        def check(self, Y, name="Y"):
            return np.asarray(Y).astype(float)

    Y = pd.DataFrame({"wait": np.full(N, 1500, "timedelta64[ms]")})
    model = StructuredPredictor(Milliseconds(lambda true, predicted: abs(true - predicted).sum())).fit(X, Y)
    assert model.predict(X[:1])["wait"].tolist() == [1500.0]


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_regressors_and_kernels_match_frames_by_name(library):
    given, later = framed(X, library), framed(X, library, "cab")
    model = LinearRidge().partial_fit(X, given).partial_fit(X, later)
    assert model.score(X, later) == pytest.approx(LinearRidge().partial_fit(X, X).partial_fit(X, X).score(X, X))
    assert_allclose(Gaussian()(given, later), Gaussian()(X))
    found = NystromRidge(centers=later[:9]).fit(given, BITS).predict(given)
    assert_allclose(found, NystromRidge(centers=X[:9]).fit(X, BITS).predict(X))


@pytest.mark.parametrize(
    "hold",
    [pd.DataFrame, pa.RecordBatch.from_pandas, lambda f: pl.from_pandas(f).lazy(), lambda f: f.rename(columns=ord)],
)
def test_reordered_features_are_refused(hold):
    given, later = (hold(framed(X, "pandas", order)) for order in ("abc", "cab"))
    with pytest.raises(ValueError, match=r"same order|Order them alike"):
        StructuredPredictor(s.Reals()).fit(given, X).predict(later)


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_ranker_refuses_reordered_features(library):
    ranker = QueryRanker().fit(framed(X, library), BITS[:, 0], np.arange(N) // 8)
    with pytest.raises(ValueError, match="same order"):
        ranker.predict(framed(X, library, "cab"))


def test_dates_are_the_same_labels_as_objects():
    days = BITS[:, 0].astype("M8[D]")
    model = StructuredPredictor(s.Multiclass()).fit(X, days.astype("M8[ns]"))
    assert model.score(X, days.tolist()) == model.score(X, days) > -0.1


def test_labelled_bounds_and_weights_are_never_read_by_position():
    Y = pd.DataFrame(X, columns=list("abc"))
    low = pd.Series({"c": 5.0, "a": -9.0, "b": -9.0})
    with pytest.raises(ValueError, match="bounds names"):
        s.Reals(bounds=(low, None)).fit(Y)
    assert StructuredPredictor(s.Reals(bounds=(low[Y.columns], None))).fit(X, Y).predict(X)["c"].min() == 5
    space = s.Product({name: s.Reals() for name in "abc"}, pd.Series({"c": 2.0, "a": 0.0, "b": 0.0}))
    assert_allclose(space.evaluate(Y, 0 * Y), 2 * Y["c"] ** 2)


@pytest.mark.parametrize("kinds", [("bool", "bool"), ("int8", "int8"), ("bool", "float32"), ("uint8", "int64")])
@pytest.mark.parametrize("library", ["numpy", "numpy_nullable", "pyarrow", "polars", "table"])
@pytest.mark.parametrize("has_gap", [False, True])
def test_frames_of_numbers_read_at_once_as_they_do_by_column(kinds, library, has_gap):
    table = pa.table({"a": pa.array([1, None if has_gap else 0, 1]).cast(kinds[0]), "b": np.arange(3).astype(kinds[1])})
    frame = table if library == "table" else pl.from_arrow(table) if library == "polars" else table.to_pandas()
    if library in ("numpy_nullable", "pyarrow"):
        frame = frame.convert_dtypes(dtype_backend=library)
    expected = np.column_stack([[1, np.nan if has_gap else 0, 1], np.arange(3).astype(kinds[1])])
    np.testing.assert_array_equal(to_numbers(frame, "X"), expected)
