import pickle
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive_discrete import assert_equals_enumeration, f_beta, signed_weights, subsets
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from structkit._base import IncompatibleError
from structkit.spaces import Multiclass, Multilabel, Ordinal, Product, Restricted, Sequences, Tabulated

SETS = [{"a"}, {"a", "b"}, set(), {"c"}, {"b", "c"}, {"a"}]
ROWS = list(zip(SETS, [1, 5, 2, 2, 1, 5], "xyyxxy", strict=True))
WEIGHTS = signed_weights(np.random.default_rng(0), 20, 6)
ALLOWED = [{"b"}, {"a", "b", "c"}, {"a", "c"}]


def mixed():
    return Product([Multilabel("f1"), Ordinal(), Multiclass()], weights=[3.0, 0.5, 1.0])


def mixed_loss(true, predicted):
    return 3 * f_beta(true[0], predicted[0]) + 0.5 * abs(true[1] - predicted[1]) + (true[2] != predicted[2])


@pytest.mark.parametrize("k", [1, 7, 100])
def test_product_equals_enumeration(k):
    assert_equals_enumeration(mixed(), mixed_loss, ROWS, list(product(subsets("abc"), [1, 2, 5], "xy")), WEIGHTS, k)


def test_products_nest():
    space = Product([Product([Ordinal(), Multiclass()]), Multiclass()])
    Y = [((1, "a"), "x"), ((3, "b"), "y"), ((4, "a"), "x")]
    assert space.aggregate(Y, [[0.3, 0.4, 0.3]]).tolist() == [((3, "a"), "x")]


def test_product_takes_one_batch_per_space():
    labels = np.array([[1, 0], [0, 1], [1, 1]])
    Y = (sparse.csr_array(labels), pd.DataFrame(labels, columns=["u", "v"]), labels, np.array([4, 2, 3]))
    space = Product([Multilabel(), Multilabel("f1"), Sequences(), Ordinal()])
    found = space.aggregate(Y, np.eye(3))
    assert_array_equal(found[0].toarray(), labels)
    assert found[1].equals(Y[1])
    assert_array_equal(found[2], labels, strict=True)
    assert_array_equal(found[3], Y[3], strict=True)
    assert_allclose(space.evaluate(Y, (found[0], found[1][["v", "u"]], *found[2:])), 0)
    assert_allclose(space.evaluate(space.by_rows(Y)[::-1], space.by_rows(found)[::-1]), 0)


@pytest.mark.parametrize("library", [pd, pl])
def test_product_takes_one_column_per_space(library):
    Y = library.DataFrame({"colour": ["red", "white", "red"], "grade": [3, 5, 6]})
    space = Product([Multiclass(), Ordinal()])
    found = space.aggregate(Y, np.eye(3))
    assert type(found) is type(Y)
    assert [list(found[name]) for name in found.columns] == [list(Y[name]) for name in Y.columns]
    assert_allclose(space.evaluate(Y, found[["grade", "colour"]]), 0)


def test_product_gives_a_table_for_a_table():
    Y = np.array([[0, 3], [1, 5]])
    assert_array_equal(Product([Multiclass(), Ordinal()]).aggregate(Y, np.eye(2)), Y, strict=True)


def test_product_keeps_a_held_out_row_from_proposing_its_own_part():
    space = Product([Sequences(lambda y, z: abs(y[0] - z[0])), Multiclass()])
    G = space.fit_encode([([0], "a"), ([1], "a"), ([5], "a")]).toarray()
    found, info = space.decode(G, held_out=np.arange(3), return_info=True)
    assert [row[0][0] for row in found] == [1, 0, 1]
    assert not info.exact.any()


def test_product_needs_finite_coordinates_from_every_part():
    mixed().fit(ROWS, explicit=True)
    with pytest.raises(IncompatibleError, match="part 0"):
        Product([Multilabel("exact"), Ordinal(), Multiclass()]).fit(ROWS, explicit=True)


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (mixed(), [*ROWS, ({"a"}, 1)], "Y row 6 is"),
        (mixed(), [*ROWS, ({"a"}, np.inf, "x")], "part 1 .* Y row 6 has inf"),
        (mixed(), (SETS, [1, 2], ["x"]), r"\[6, 2, 1\] rows"),
        (mixed().set_params(weights=[1, 1]), ROWS, "weights must hold 3"),
        (mixed().set_params(weights=[1, -1, 1]), ROWS, "none negative"),
        (Product([Multiclass]), [(1,)], "space objects"),
        (Restricted(Multilabel(), []), SETS, "allowed is empty"),
        (Restricted(Multilabel(), [[0, 1], [0, 2]]), [[0, 1]], "allowed row 1 has 2"),
        (Multilabel(Tabulated("f1", [[0, 1], [0, 2]])), [[0, 1]], "candidates row 1 has 2"),
        (Ordinal(Tabulated(lambda y, z: np.inf if y == 2 else 0, [1])), [1, 1, 2], "infinite for Y row 2"),
    ],
)
def test_bad_input_is_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


@pytest.mark.parametrize(
    "space",
    [
        Restricted(Multilabel("f1"), ALLOWED * 2),
        Restricted(Multilabel(f_beta), ALLOWED),
        Multilabel(Tabulated("f1", ALLOWED * 2)),
        Multilabel(Tabulated(f_beta, ALLOWED)),
    ],
)
def test_a_list_of_outputs_equals_enumeration_and_admits_no_others(space):
    space = clone(space)
    assert_equals_enumeration(space, f_beta, SETS, ALLOWED, WEIGHTS)
    G = WEIGHTS @ space.encode(SETS)
    assert_array_equal(pickle.loads(pickle.dumps(space)).decode(G), space.decode(G))
    with pytest.raises(ValueError, match="candidates row 1 is not among"):
        space.decode(G, candidates=[{"b"}, {"a"}])


def test_a_restriction_ties_the_parts_of_a_product():
    allowed = [({"a"}, 5, "x"), ({"b"}, 1, "y"), (set(), 2, "y")]
    assert_equals_enumeration(Restricted(mixed(), allowed), mixed_loss, ROWS, allowed, WEIGHTS)


def test_a_restriction_forwards_classes_and_leaves_its_space_unfitted():
    space = Restricted(Ordinal(), [2, 4]).fit([1, 2, 5])
    assert space.estimator_type == "classifier"
    assert_array_equal(space.classes_, [1, 2, 5])
    assert not hasattr(space.space, "loss_")
    assert_array_equal(space.decode(np.eye(3)), [2, 2, 4])


def test_tabulated_is_explicit_and_matches_frames_by_column_name():
    Y = pd.DataFrame([[1, 0], [0, 1]], columns=["a", "b"])
    space = Multilabel(Tabulated("jaccard", Y[["b", "a"]]))
    assert_array_equal(space.fit_encode(Y, explicit=True), 1 - np.eye(2))


def test_labels_settled_on_all_rows_serve_any_subset():
    costs = np.arange(9.0).reshape(3, 3)
    space = Product([Multiclass(costs), Sequences(costs), Restricted(Multilabel(), [{"a"}, {"b"}])])
    Y = [("p", "ab", {"a"}), ("q", "cb", {"b"}), ("r", "cc", {"c", "d"})]
    settled = space.with_labels_of(Y)
    assert settled.evaluate(Y[:1], Y[1:2]) == space.evaluate(Y, np.roll(space.check(Y), -1))[0] == 1 + 3 + 0.5
    assert settled.aggregate(Y[1:2], [[1.0]]).tolist() == [("p", "aa", {"b"})]
    assert space.spaces[0].labels is None


@pytest.mark.parametrize("library", ["pandas", "polars", "batches"])
@pytest.mark.parametrize("loss", ["absolute", [[0, 1, 2], [1, 0, 1], [2, 1, 0]]])
def test_a_product_keeps_the_order_of_a_categorical_part(library, loss):
    grades, kinds = ["low", "medium", "high"], ["x", "x", "y"]
    if library == "polars":
        Y = pl.DataFrame({"kind": kinds, "grade": pl.Series(grades, dtype=pl.Enum(grades))})
    else:
        Y = pd.DataFrame({"kind": kinds, "grade": pd.Categorical(grades, grades, ordered=True)})
    Y = (Y["kind"], Y["grade"]) if library == "batches" else Y
    space, predicted = Product([Multiclass(), Ordinal(loss)]), [("x", "high")] * 3
    for judge in (space, clone(space).fit(Y), space.with_labels_of(Y)):
        assert_allclose(judge.evaluate(Y, predicted), [2, 1, 1])
    assert_allclose(space.evaluate(Y, space.aggregate(Y, np.ones((3, 3)))), [1, 0, 2])


def test_a_table_of_long_floats_keeps_its_labels():
    Y = np.array([[1, 2], [1, 2], [4, 5]], np.longdouble) / 3
    assert_array_equal(Product([Multiclass(), Multiclass()]).aggregate(Y, [[1, 1, 1]]), Y[:1])


@pytest.mark.parametrize(
    ("space", "true", "predicted"),
    [
        (Ordinal("kappa"), [0, 1, 2], [0, 2, 2]),
        (Multilabel("micro_f1"), [{"a"}, {"b"}, {"a", "b"}], [{"a"}, {"a"}, {"b"}]),
        (Product([Ordinal("kappa")]), [(0,), (1,), (2,)], [(0,), (2,), (2,)]),
    ],
)
def test_a_missing_part_is_left_out_of_a_measure(space, true, predicted):
    for guess in predicted:
        found = Product([space, Multiclass()]).evaluate(
            [(y, 0) for y in [*true, None]], [(z, 0) for z in [*predicted, guess]]
        )
        assert_allclose(found, [*space.evaluate(true, predicted), 0])
