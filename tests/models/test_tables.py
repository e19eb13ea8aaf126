"""Any table as X: what each kind of column becomes, in every library, and after saving."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV, load, save
from structkit._data._table import Table
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge, LinearRidge, Neighbors
from structkit.spaces import Multiclass, Reals

N = 150


@pytest.fixture
def messy(rng):
    """A frame with every kind of column, and an output that depends on most of them."""
    size, town, days = rng.normal(80, 20, N), rng.integers(3, size=N), rng.integers(0, 900, N)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(N) < 0.1, np.nan, size),
            "town": np.array(["Oslo", "Lima", None], object)[town],
            "lift": rng.random(N) < 0.5,
            "sold": np.datetime64("2020-01-01", "us") + days.astype("m8[D]"),
            "photo": list(rng.normal(size=(N, 3))),
            "id": [f"flat-{row}" for row in range(N)],
        }
    )
    return frame, size / 20 + 2 * town + frame["lift"].to_numpy() + days / 300


def features(train, queries=None, weights=None):
    return Table(train, weights).features(train if queries is None else queries)


def column(values, **options):
    return pd.DataFrame({"x": pd.Series(values, **options)})


def test_each_kind_of_column():
    assert_array_equal(features(column([1.0, np.nan, 3.0])), [[1, 0], [2, 1], [3, 0]])
    assert_array_equal(features(column([True, None, False], dtype="boolean")), [[1, 0], [0.5, 1], [0, 0]])
    assert_array_equal(features(column(list("abbaac")), column(["b", "new", None])), [[0, 1], [0, 0], [0, 0]])
    assert_array_equal(features(column([7, 9, 9, 7], dtype="category"), column([9.0])), [[0, 1]])
    sizes = pd.CategoricalDtype(["S", "M", "L"], ordered=True)
    assert_array_equal(features(column(["L", "S"], dtype=sizes), column(["M", "L", "XL"])), [[1], [2], [1]])
    assert_array_equal(features(column([[1, 2], None, [3, 6]])), [[1, 2, 0], [2, 4, 1], [3, 6, 0]])
    assert_array_equal(features(column([["a", "b"], ["b"], [], ["a", "b"]]))[:3], [[1, 1], [1, 0], [0, 0]])
    assert_array_equal(features(column(pd.to_timedelta([1, 2], "min"))), [[60], [120]])


def test_numbers_and_dates_that_were_read_as_text():
    assert_array_equal(features(column([*map(str, range(11)), "?"]))[-2:], [[10, 0], [5, 1]])
    days = column(pd.date_range("2001-01-01", periods=20))
    assert_array_equal(features(days.astype(str)), features(days))
    assert_array_equal(features(days)[:, 1], np.arange(20) % 7)


@pytest.mark.parametrize("form", ["${:.2f}", "{:,.2f}", "{:.2f} €", "$ {:,.2f}", "{:.2f}%"])
def test_amounts_as_text_are_their_numbers(form):
    amounts = np.round(3.0 ** np.arange(14) + 0.25, 2)
    assert_array_equal(features(column([form.format(amount) for amount in amounts]))[:, 0], amounts)


@pytest.mark.parametrize(("odd", "cause"), [("1,200", "'1,200'"), ("1.200,50 €", "comma"), ("€5", r"\$ and €")])
def test_ambiguous_amounts_are_refused(odd, cause):
    with pytest.raises(ValueError, match=f"amounts as text.*{cause}.*Convert"):
        features(column([*(f"${amount}" for amount in range(12)), odd]))


@pytest.mark.parametrize(("usual", "odd"), [("{}.50", "({}.50)"), ("{}", "1.{}k"), ("20{}-05-01", "1/5/20{}")])
def test_many_values_in_another_format_are_not_taken_for_gaps(usual, odd):
    values = [*map(usual.format, range(10, 40)), *map(odd.format, range(10, 14))]
    assert features(column(values[:-1]))[:, -1].sum() == 3
    with pytest.raises(ValueError, match=r"4 of them in another format.*Convert"):
        features(column(values))


@pytest.mark.parametrize("start", [[], [None], [[]] * 101, [["red", None]]])
@pytest.mark.parametrize("form", [pa.table, pl.DataFrame, lambda data: pa.table(data).to_pandas()])
def test_tags_are_words_however_their_column_starts(start, form):
    tags = start + [["red", "big"], ["blue"], ["red"]] * 3
    assert_array_equal(features(form({"tags": tags}))[-3:], [[1, 1, 0], [0, 0, 1], [1, 0, 0]])


def test_a_few_signs_are_categories():
    assert features(column(["$", "$$", "$$$"] * 2)).shape == (6, 3)
    assert features(column(["1,2", "1,3"] * 2)).shape == (4, 2)


def test_zones_marks_periods_and_times_of_day_are_dates_too():
    times = pd.date_range("2001-03-01", periods=40, freq="31h", tz="UTC")
    expected = features(column(times))
    for same in (times.strftime("%Y-%m-%dT%H:%M:%SZ"), times.tz_convert("Europe/Oslo").astype(str)):
        assert_allclose(features(column(same)), expected)
    assert_allclose(features(column(times.tz_localize(None).to_period("h"))), expected)
    assert_allclose(features(column(times.time))[:, 0], times.hour / 24)
    marked = column([*times.astype(str), "?", "0000-00-00", ""])
    assert_allclose(features(marked), features(column([*times, pd.NaT, pd.NaT, pd.NaT])))
    with pytest.raises(ValueError, match="'1 May' in row 0"):
        Table(marked, None).features(column(["1 May"]))


def test_a_sparse_column_beside_text_is_read_as_its_dense_form():
    frame = pd.DataFrame({"count": np.arange(20.0) % 3, "town": ["Oslo", "Lima"] * 10})
    stored, y = frame.astype({"count": pd.SparseDtype(float, 0)}), np.arange(20) % 6
    assert_array_equal(*(StructuredPredictor(Reals()).fit(X, y).predict(X) for X in (stored, frame)))


def test_very_many_levels_take_few_features_and_stay_apart():
    codes = features(column([f"level {number // 6}" for number in range(6000)], dtype="category"))
    assert codes.shape[1] <= 80
    assert len(np.unique(codes, axis=0)) == len(np.unique(codes[::6], axis=0)) == 1000


def test_free_text_is_read_by_its_words(rng):
    good = rng.random(300) < 0.5
    notes = column([f"Order {row} was {'Good' if flag else 'bad'}, they said" for row, flag in enumerate(good)])
    model = StructuredPredictor(Multiclass()).fit(notes, good)
    assert model.predict(column(["they said order 7000 was good", "Order 9000 was bad, they said"])).tolist() == [1, 0]


@pytest.mark.parametrize("kind", [StructuredPredictor, StructuredPredictorCV])
def test_every_library_and_a_saved_file_give_one_answer(messy, kind, tmp_path):
    frame, y = messy
    model = kind(Reals()).fit(frame[:100], y[:100])
    expected = model.predict(frame[100:])
    assert np.mean((expected - y[100:]) ** 2) < (0.1 if kind is StructuredPredictorCV else 0.5) * y.var()
    assert (model.n_features_in_, list(model.feature_names_in_)) == (6, list(frame))
    for convert in (pl.from_pandas, pa.Table.from_pandas, lambda table: table.to_numpy(object)):
        assert_allclose(model.predict(convert(frame[100:])), expected)
        assert_allclose(clone(model).fit(convert(frame[:100]), y[:100]).predict(convert(frame[100:])), expected)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(frame[100:][frame.columns[::-1]]), expected)
    assert_allclose(model.predict(frame[100:101]), expected[:1])
    assert_allclose(model.weights(frame[100:]) @ y[:100], expected, atol=1e-6)


@pytest.mark.parametrize("regressor", [KernelRidge(Gaussian(0.1)), LinearRidge(), Neighbors()], ids=repr)
def test_a_given_regressor_gets_the_numbers_as_they_are(messy, regressor):
    frame, y = messy
    table = features(frame)
    assert_array_equal(table[:, 0][frame["size"].notna()], frame["size"].dropna())
    found = StructuredPredictor(Reals(), regressor).fit(frame, y).predict(frame)
    assert_allclose(found, clone(regressor).fit(table, y).predict(table))


def test_grids_folds_and_conformal_sets_take_a_raw_table(messy):
    assert StructuredPredictorCV(Reals(), param_grid={"regressor__reg": [0.1, 1]}).fit(*messy).best_score_ < 0
    assert StructuredPredictorCV(Reals(), cv=3).fit(*messy).best_score_ > -0.2 * messy[1].var()
    ConformalPredictor(StructuredPredictor(Multiclass())).fit(messy[0], messy[1] > 7).predict(messy[0])
    with pytest.raises(ValueError, match=r"Oslo|Lima"):
        StructuredPredictor(Reals(), Ridge()).fit(messy[0][["town"]].fillna("Oslo"), messy[1])


@pytest.mark.parametrize("hold", [np.asarray, lambda X: pd.DataFrame(X, columns=["a", "b"]), pl.from_numpy])
def test_a_gap_that_training_lacked_gets_the_mean(rng, hold):
    X = rng.normal(size=(40, 2))
    model = StructuredPredictor(Reals()).fit(hold(X), X.sum(axis=1))
    assert_allclose(*(model.predict(hold(np.array([[1.0, value]]))) for value in (np.nan, X[:, 1].mean())))


@pytest.mark.parametrize("kind", [StructuredPredictor, StructuredPredictorCV])
def test_a_row_of_weight_zero_leaves_no_trace(messy, kind, tmp_path):
    frame, y = messy
    weights, other = 1.0 * (np.arange(N) > 2), frame.copy()
    other.loc[:2, ["size", "town"]] = 1234.5678, "Secret"
    model = kind(Reals()).fit(other, y + 99 * (weights == 0), weights)
    assert_allclose(model.predict(frame), kind(Reals()).fit(frame, y, weights).predict(frame))
    save(model, tmp_path / "model")
    assert not any(trace in (tmp_path / "model").read_bytes() for trace in (b"Secret", np.float64(1234.5678).tobytes()))


def test_bad_cells_are_refused_by_column_and_row(messy):
    frame, y = messy
    model = StructuredPredictor(Reals()).fit(frame, y)
    for name, value, message in [
        ("size", np.inf, "row 0, column 'size'"),
        ("size", "big", "column 'size' has 'big' in row 0"),
        ("sold", "soon", "column 'sold' has 'soon' in row 0"),
        ("photo", [[1.0]], "column 'photo' has 1 numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(frame[:1].assign(**{name: value}))
    with pytest.raises(ValueError, match=r"differ.*town"):
        model.predict(frame.drop(columns="town"))


def test_the_untuned_default_ignores_units_but_not_word_counts(rng):
    X = np.c_[rng.normal(size=(80, 3)), rng.random(80) < 0.05]
    plain, scaled = (StructuredPredictor(Reals()).fit(Z, X[:, 0]).predict(Z) for Z in (X, X * [1e-6, 1, 1e9, 50] + 3))
    assert_allclose(plain, scaled, atol=1e-6)
    counts, vectors = sparse.csr_array(rng.poisson(0.03, (80, 200))), rng.normal(size=(80, 20)) * np.arange(20)
    for Z in (counts, counts.toarray(), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)):
        assert_allclose(
            StructuredPredictor(Reals()).fit(Z, X[:, 0]).predict(Z), KernelRidge().fit(Z, X[:, 0]).predict(Z)
        )


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_importances_and_explanations_point_at_the_columns_that_matter(messy, loss):
    frame, y = messy
    model = StructuredPredictorCV(Reals(loss)).fit(frame, y)
    shares, moves = model.feature_importances_, model.explain(frame[:5])
    assert shares.sum() == pytest.approx(1)
    assert (shares.argmax(), shares[4] < 0.02, moves.shape) == (1, True, (5, 6))
    assert not moves[:, 5].any()
    assert_allclose(model.explain(frame[2:3]), moves[2:3], atol=1e-9)


def test_a_linear_model_is_explained_by_its_terms(rng):
    X = rng.normal(size=(50, 2))
    model = StructuredPredictor(Reals(), LinearRidge(reg=0)).fit(X, X @ [3, -1])
    assert_allclose(model.explain(X), abs((X - X.mean(axis=0)) * [3, -1]))
    assert not hasattr(model, "feature_importances_")


def test_lists_of_numbers_are_plain_numbers(rng):
    X = rng.normal(size=(30, 3))
    model = StructuredPredictor(Reals()).fit(X.tolist(), X[:, 0])
    assert model.pair_.table.readers is None
    assert_array_equal(model.predict(X.tolist()), clone(model).fit(X, X[:, 0]).predict(X))


def test_units_matter_only_once_the_kernel_is_set(rng):
    X, y = rng.normal(size=(40, 2)) * [9000, 1], rng.normal(size=40)
    for more, kernel in (({}, Gaussian(normalize="units")), ({"regressor__kernel__gamma": 1e-8}, Gaussian(1e-8))):
        params = {"regressor__reg": 1e-3, **more}
        expected = StructuredPredictor(Reals(), KernelRidge(kernel, reg=1e-3)).fit(X, y).predict(X)
        search = StructuredPredictorCV(Reals(), param_grid={key: [value] for key, value in params.items()})
        for model in (search, StructuredPredictor(Reals()).set_params(**params)):
            assert_allclose(model.fit(X, y).predict(X), expected)


def test_the_default_still_takes_strings_once_its_penalty_is_set():
    X, y = ["abab", "baba", "cdcd", "dcdc"], [0, 0, 1, 1]
    assert_array_equal(StructuredPredictor(Multiclass()).set_params(regressor__reg=1e-3).fit(X, y).predict(X), y)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("base", [None, Ridge()])
def test_each_regressor_of_a_grid_is_scored_on_the_inputs_of_its_refit(rng, base, step):
    X = pd.DataFrame({"size": rng.normal(size=30), "town": rng.choice(["Oslo", "Lima"], 30)})
    y, encoder = X["size"] + (X["town"] == "Oslo"), make_column_transformer((OneHotEncoder(), ["town"]))
    regressors = [make_pipeline(encoder, Ridge()), LinearRidge()][::step]
    search = StructuredPredictorCV(Reals(), base, {"regressor": regressors}, cv=2).fit(X, y)
    alone = [StructuredPredictorCV(Reals(), own, {}, cv=2).fit(X, y).best_score_ for own in regressors]
    assert_allclose(search.cv_results_["mean_test_score"], alone)


@pytest.mark.parametrize("dtype", [object, "string", "float64", "datetime64[s]"])
@pytest.mark.parametrize("later", ["Ex", 1e6, pd.Timestamp("2020-01-01"), ["a", "b"]], ids=repr)
def test_a_column_that_was_empty_in_training_is_ignored(rng, tmp_path, dtype, later):
    X, queries = (pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]) for n in (40, 6))
    y = X["a"] * X["b"]
    save(StructuredPredictor(Reals()).fit(X.assign(pool=pd.Series([None] * 40, dtype=dtype)), y), tmp_path / "model")
    found = load(tmp_path / "model").predict(queries.assign(pool=[later] * 6))
    assert_allclose(found, StructuredPredictor(Reals()).fit(X, y).predict(queries), atol=1e-9)


@pytest.mark.parametrize("kind", [StructuredPredictor, StructuredPredictorCV])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("unit", [1, 1000])
def test_a_column_that_was_constant_in_training_may_change(rng, kind, hold, unit):
    X = np.c_[rng.normal(size=(80, 2)) * [1, unit], np.full(80, 1.6e9)]
    model = kind(Reals()).fit(hold(X[:60]), X[:60, 0] + X[:60, 1] / unit)
    assert_allclose(model.predict(hold(X[60:] + np.array([0, 0, 86_400]))), model.predict(hold(X[60:])), atol=1e-9)


def test_a_search_on_twenty_rows_does_not_follow_the_largest_column(rng):
    X = np.c_[rng.normal(size=(500, 4)), 1e4 * rng.lognormal(size=500)]
    y = X[:, :4].sum(axis=1) / 4 + np.log(X[:, 4])
    scores = [
        StructuredPredictorCV(Reals()).fit(X[rows], y[rows]).score(X, y) for rows in np.arange(160).reshape(8, 20)
    ]
    assert -min(scores) < y.var()


@pytest.mark.parametrize("mark", ["?", "", " NA", "null"])
@pytest.mark.parametrize("column", [np.arange(20.0), pd.date_range("2020", periods=20).astype(str)], ids=["x", "date"])
def test_a_usual_mark_is_a_gap_even_if_training_had_none(column, mark):
    model = StructuredPredictor(Reals()).fit(pd.DataFrame({"c": column}), np.arange(20.0) ** 2)
    assert_allclose(*(model.predict(pd.DataFrame({"c": [column[3], gap]})) for gap in (mark, None)))


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "02", "X"],
        ["1.0", "2.50", "other"],
        ["TRUE", "FALSE", "unknown"],
        ["", "a", "b"],
        list(pd.date_range("2020", periods=3)),
        [f"{code:05}" for code in range(60)],
    ],
    ids=lambda levels: str(levels[0]),
)
@pytest.mark.parametrize("ordered", [False, True])
def test_levels_are_known_after_a_reader_has_parsed_them(levels, ordered):
    X = pd.DataFrame({"c": pd.Categorical(levels * 3, levels, ordered), "k": 1})
    table, some = Table(X, None), X[: max(2, len(levels) - 1)]
    assert_array_equal(table.features(pd.read_csv(io.StringIO(some.to_csv(index=False)))), table.features(some))


def test_levels_that_parse_alike_stay_apart():
    table = Table(X := pd.DataFrame({"c": pd.Categorical(["1.1", "1.10"] * 2)}), None)
    assert_array_equal(table.features(X[:2]), np.eye(2))


def test_lists_of_whole_numbers_that_differ_in_length_are_tags():
    X = pd.DataFrame({"tags": [[7], [7, 9], [9]] * 2})
    assert_array_equal(Table(X, None).features(X[:3]), [[1, 0], [1, 1], [0, 1]])


@pytest.mark.parametrize("queries", [pd.DataFrame({"v": [np.nan] * 5}), pl.DataFrame({"v": [None] * 5})])
def test_queries_may_lack_every_vector(rng, queries):
    vectors = rng.normal(size=(9, 3))
    assert_allclose(Table(pd.DataFrame({"v": list(vectors)}), None).features(queries), [vectors.mean(axis=0)] * 5)


def test_plain_numbers_are_not_taken_for_dates():
    X = pd.DataFrame({"month": pd.period_range("2020", periods=9, freq="M")})
    with pytest.raises(ValueError, match="'month' holds plain numbers where dates belong"):
        Table(X, None).features(pa.Table.from_pandas(X))


@pytest.mark.parametrize("names", [[400.5, 401.0], pd.MultiIndex.from_product([["a"], ["max", "min"]])], ids=str)
def test_columns_whose_names_are_no_text_are_not_read_by_position(rng, names):
    X = pd.DataFrame(rng.normal(size=(20, 2)), columns=names)
    with pytest.raises(ValueError, match="Order them alike"):
        StructuredPredictor(Reals()).fit(X, X.iloc[:, 0]).predict(X.iloc[:, ::-1])


def test_a_dask_frame_with_text_is_read_as_it_is_in_memory(rng):
    X = pd.DataFrame({"x": rng.normal(size=40), "town": rng.choice(["Oslo", "Lima"], 40)})
    y, lazy = X["x"] + (X["town"] == "Oslo"), pytest.importorskip("dask.dataframe").from_pandas(X, 2)
    found = StructuredPredictor(Reals()).fit(lazy, y).predict(lazy)
    assert_allclose(np.asarray(found), StructuredPredictor(Reals()).fit(X, y).predict(X))


def test_one_short_vector_of_whole_numbers_is_refused_by_its_row():
    with pytest.raises(ValueError, match="'v' row 19 has shape"):
        Table(pd.DataFrame({"v": [[row, 2] for row in range(19)] + [[]]}), None)
