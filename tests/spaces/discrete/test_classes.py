import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive_discrete import assert_equals_enumeration, signed_weights
from numpy.testing import assert_allclose, assert_array_equal

from structkit.spaces import Multiclass, Ordinal

WORDS = ["low", "medium", "high", "top"]
COSTS = np.random.default_rng(0).normal(size=(4, 4))


def cost(true, predicted):
    return COSTS[WORDS.index(true), WORDS.index(predicted)]


@pytest.mark.parametrize(
    ("kind", "loss", "labels", "naive"),
    [
        (Multiclass, "zero_one", [1, "1", (2, 3), 2.5], lambda y, z: y != z),
        (Multiclass, "simplex", WORDS, lambda y, z: y != z),
        (Multiclass, COSTS, WORDS, cost),
        (Multiclass, cost, WORDS, cost),
        (Ordinal, COSTS.tolist(), WORDS, cost),
        (Ordinal, "absolute", WORDS, lambda y, z: abs(WORDS.index(y) - WORDS.index(z))),
        (Ordinal, "absolute", [30, 7, 0.5, -1], lambda y, z: abs(y - z)),
        (Ordinal, "squared", [10**9 + step for step in (0, 1, 3, 4)], lambda y, z: (y - z) ** 2),
        (Ordinal, "absolute", (np.arange(150.0) ** 1.5).tolist(), lambda y, z: abs(y - z)),
        (Ordinal, "squared", (np.arange(150) / 64).tolist(), lambda y, z: (y - z) ** 2),
    ],
)
def test_equals_enumeration(kind, loss, labels, naive):
    rng = np.random.default_rng(1)
    Y = [labels[code] for code in rng.integers(1, len(labels), 20)]
    assert_equals_enumeration(kind(loss, labels=labels), naive, Y, labels, signed_weights(rng, 30, 20))


def test_a_cost_matrix_is_indexed_true_then_predicted():
    space = Multiclass([[0, 1], [5, 0]])
    assert space.aggregate([0, 1], [[0.7, 0.3]]) == 1
    assert_array_equal(space.evaluate([0, 1], [1, 0]), [1, 5])


def test_a_cost_matrix_never_guesses_its_labels():
    space = Multiclass(COSTS)
    assert space.evaluate([0], [2]) == COSTS[0, 2]
    with pytest.raises(ValueError, match="labels="):
        space.evaluate([1], [2])
    assert space.fit([1, 2, 3, 4]).evaluate([1], [2]) == COSTS[0, 1]


@pytest.mark.parametrize(
    "costs", [pd.DataFrame({"z": [5, 0], "a": [0, 1]}, index=["a", "z"]), pl.DataFrame({"z": [0, 5], "a": [1, 0]})]
)
def test_a_frame_of_costs_is_read_by_its_names(costs):
    assert_array_equal(Multiclass(costs).evaluate(["z", "a"], ["a", "z"]), [1, 5])
    assert Multiclass(costs, labels=["a", "z"]).aggregate(["z", "a"], [[0.7, 0.3]]) == "a"


@pytest.mark.parametrize("size", [1, 2, 5])
def test_simplex_codes_are_equidistant_and_decode_like_zero_one(size):
    Y = np.arange(size)
    codes = Multiclass("simplex").fit_encode(Y)[:, :-1]
    if size > 1:
        assert_allclose(codes @ codes.T, np.where(np.eye(size), 1, -1 / (size - 1)), atol=1e-12)
    weights = np.random.default_rng(0).normal(size=(20, size))
    assert_array_equal(Multiclass("simplex").aggregate(Y, weights), weights.argmax(axis=1))


@pytest.mark.parametrize(
    "Y",
    [
        np.array([3, 1, 2], np.uint8),
        np.array([True, False]),
        np.array(["2020-01-02", "2020-01-01"], "datetime64[D]"),
        [(1, 2), (0, 1)],
        [2**70, 1],
        [2**63, -1, 2**63 + 1],
        pd.Series(["b", "a"], index=[5, 0]),
        pd.Series(["b", "a"], dtype="category"),
        pl.Series(["b", "a"]),
    ],
)
def test_labels_come_back_as_they_came(Y):
    space = Multiclass()
    assert list(space.decode(space.fit_encode(Y))) == list(Y)
    assert list(space.classes_) == sorted(Y)
    assert space.estimator_type == "classifier"


def test_a_single_column_is_one_label_per_row():
    assert_array_equal(Ordinal().aggregate(pd.DataFrame({"grade": [2, 1]}), np.eye(2))["grade"], [2, 1])


def test_unsigned_grades_do_not_wrap_around():
    assert Ordinal().evaluate(np.array([1], np.uint8), np.array([3], np.uint8)) == 2


@pytest.mark.parametrize(
    "Y",
    [
        pd.Series(pd.Categorical(["top", "low", "medium"], WORDS, ordered=True)),
        pl.Series(["top", "low", "medium"], dtype=pl.Enum(WORDS)),
    ],
)
def test_ordered_categories_give_the_order(Y):
    assert_array_equal(Ordinal().evaluate(Y, ["low"] * 3), [3, 0, 1])
    assert Ordinal("squared").aggregate(Y, [[0.5, 0, 0.5]]) == "high"
    assert Ordinal().fit(Y).evaluate(["high"], ["low"]) == 2


def test_many_classes_are_encoded_sparsely():
    assert Multiclass().fit_encode(np.arange(50_000)).nnz == 50_000


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Ordinal(labels=[1, 2, 3]), [1, 2, 4], "Y row 2 has 4"),
        (Ordinal(labels=WORDS), ["low", "huge"], "Y row 1 has 'huge'"),
        (Ordinal(), [1, "low"], "Y row 1 has 'low'.*order"),
        (Ordinal(labels=set(WORDS)), ["low"], "no order"),
        (Ordinal(), [1.0, np.inf], "Y row 1 has inf"),
        (Multiclass(), ["a", np.nan], "Y row 1 has nan"),
        (Multiclass(), pd.Series(["a", pd.NA], dtype="string"), "Y row 1 has <NA>"),
        (Multiclass(), [[0, 1], [1, 0]], "Y row 0 has"),
        (Multiclass(), np.eye(2), "one label per row"),
        (Multiclass(), "ab", "must be a list"),
        (Multiclass(labels=[1, 1]), [1], "only once"),
        (Multiclass(np.ones((2, 3))), [0, 1], "square"),
        (Multiclass([[0, np.nan], [1, 0]]), [0, 1], r"\[0, 1\] is NaN"),
        (Multiclass(COSTS), ["a", "b"], "4 rows, but there are 2 labels"),
        (Multiclass("hamming"), [0], "'zero_one', 'simplex'"),
    ],
)
def test_bad_input_is_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


@pytest.mark.parametrize(("grades", "scale"), [([-1e200, 0.0, 1.0], 1.0), ([0, 10, 20], 1e307)])
def test_risks_of_grades_that_overflow_are_refused(grades, scale):
    with pytest.raises(ValueError, match=r"overflow.*grades"):
        Ordinal("squared").aggregate(grades, scale * np.array([[1.0, 3.0, 1.0]]))


@pytest.mark.parametrize("large", [1e17, -(2**70)])
def test_a_grade_too_large_for_the_others_is_named(large):
    with pytest.raises(ValueError, match=r"Y row 1 has .* too large"):
        Ordinal().fit([0, large, 1])


def test_no_grades_have_no_losses():
    assert Ordinal().evaluate(np.array([], str), np.array([], str)).shape == (0,)


@pytest.mark.parametrize(("loss", "power"), [("absolute", 1), ("squared", 2)])
@pytest.mark.parametrize("values", [[3.0], [-1e9, 1, 2, 2.5, 1e9], 1e9 + np.arange(300)])
def test_grade_risks_keep_their_digits(loss, power, values):
    rng = np.random.default_rng(0)
    values = np.array(values)
    G = np.vstack([np.eye(len(values)), rng.random((3, len(values)))])
    space = Ordinal(loss).fit(values)
    risks = space.loss_.class_risks(G)
    assert_array_equal(space.decode(G), values[risks.argmin(axis=1)])
    assert_allclose(risks, G @ np.abs(values[:, None] - values) ** power, rtol=1e-12)


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("first", [np.int64(2**60), np.int64(-(2**63)), np.uint64(2**64 - 400)])
def test_large_integer_grades_stay_apart(first, count):
    y = first + np.arange(count, dtype=first.dtype)
    assert Ordinal("squared").evaluate(y[:1], y[2:3]) == 4
    assert_array_equal(Ordinal().aggregate(y, np.eye(count)), y)


@pytest.mark.parametrize("labels", [[99, 1, 2], [1.0, 99.0, 2.0]])
def test_numbers_declared_out_of_order_are_refused(labels):
    with pytest.raises(ValueError, match="differ by their value"):
        Ordinal(labels=labels).fit([1, 2])
    with pytest.raises(ValueError, match="differ by their value"):
        Ordinal().evaluate(pd.Categorical([1], labels, ordered=True), [2])
    assert Ordinal(labels=sorted(labels, reverse=True)).aggregate([99, 1, 2], [[1, 1, 1]]) == 2


@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")
@pytest.mark.parametrize("loss", ["zero_one", "simplex", 1 - np.eye(2)])
def test_weights_whose_sum_overflows_are_refused(loss):
    with pytest.raises(ValueError, match="overflow"):
        Multiclass(loss).aggregate(list("aabbb"), [[1e308] * 5])


@pytest.mark.parametrize(
    "space",
    [Ordinal(labels=[3, 2, 1]), Multiclass(pd.DataFrame(1 - np.eye(3), [2, 3, 1], [2, 3, 1]), labels=[1, 2, 3])],
)
def test_a_fitted_space_decides_in_the_order_of_its_classes(space):
    assert_array_equal(space.decide(np.eye(3)), space.labels)
    assert_array_equal(space.fit([1, 2, 3]).decide(np.eye(3)), space.classes_)
