import pickle
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive_discrete import assert_equals_enumeration, position_costs, sequences, signed_weights
from numpy.testing import assert_allclose, assert_array_equal

from structkit import StructuredPredictorCV
from structkit.spaces import FBeta, Sequences
from structkit.spaces._decode._kbest import best_sums


@pytest.mark.parametrize("lengths", [[3], [1, 2, 3, 4], [0, 3], [2, 4]])
@pytest.mark.parametrize("form", ["hamming", "weights", "matrix", "matrices"])
def test_equals_enumeration(lengths, form):
    rng = np.random.default_rng(sum(lengths))
    longest = max(lengths)
    # Label 1 is never seen, so it can win only where all votes are negative.
    Y = [rng.choice([0, 2], length).tolist() for length in lengths * 4]
    weights, matrices = rng.random(longest), rng.normal(size=(longest, 3, 3))
    loss, tables = {
        "hamming": ("hamming", [1 - np.eye(3)] * longest),
        "weights": (weights, weights[:, None, None] * (1 - np.eye(3))),
        "matrix": (matrices[0], [matrices[0]] * longest),
        "matrices": (matrices, matrices),
    }[form]
    assert_equals_enumeration(
        Sequences(loss, labels=[0, 1, 2]),
        lambda true, predicted: position_costs(true, predicted, tables),
        Y,
        sequences([0, 1, 2], range(min(lengths), longest + 1)),
        signed_weights(rng, 30, len(Y)),
    )


def test_twenty_best_when_only_eight_exist():
    Y = [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    weights = signed_weights(np.random.default_rng(0), 6, 3)
    assert_equals_enumeration(
        Sequences(), lambda y, z: np.mean(np.not_equal(y, z)), Y, sequences([0, 1], [3]), weights, k=20
    )


@pytest.mark.parametrize(
    "Y",
    [
        ["ab", "c", ""],
        ["ab", "cd"],
        [("N", "V"), ("N",)],
        [[1, "1", (2, 3)], [frozenset("a")]],
        [np.array([1, 2]), np.array([3])],
    ],
)
def test_ragged_rows_come_back_as_they_came(Y):
    found = Sequences().aggregate(Y, np.eye(len(Y)))
    assert found.shape == (len(Y),)
    assert [(type(row), list(row)) for row in found] == [(type(row), list(row)) for row in Y]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, bool, "U3", object])
def test_tables_keep_their_dtype(dtype):
    Y = np.array([[1, 0, 1], [0, 0, 1]]).astype(dtype).T
    Y.flags.writeable = False
    assert_array_equal(Sequences().aggregate(Y, np.eye(3)), Y, strict=True)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_come_back_and_are_matched_by_column_name(library):
    Y = library.DataFrame({"first": ["a", "b"], "second": ["c", "a"]})
    found = Sequences().aggregate(Y, np.eye(2))
    assert found.equals(Y)
    assert_allclose(Sequences().evaluate(Y, found[["second", "first"]]), 0)


def test_numbers_and_text_are_different_labels():
    assert_allclose(Sequences().evaluate([[1, 2]], [["1", 2]]), 0.5)


def test_a_large_alphabet_costs_only_the_labels_seen():
    Y = np.arange(4000).reshape(200, 20)
    space = Sequences()
    T = space.fit_encode(Y)
    assert T.shape[1] <= Y.size + 21
    assert_array_equal(pickle.loads(pickle.dumps(space)).decode(T), Y)


def test_refit_forgets_the_old_labels_and_a_failed_one_changes_nothing():
    space = Sequences().fit([["a", "b"]])
    T = space.fit_encode([[1, 2]])
    with pytest.raises(ValueError, match="empty"):
        space.fit([[], []])
    assert_array_equal(space.decode(T), [[1, 2]])


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Sequences(), [[1, 2], [3, np.inf]], "Y row 1 has inf"),
        (Sequences(), [["a", None], ["b", None]], "Y column 1 is missing in every row"),
        (Sequences(), [["a"], ["b", ["c"]]], r"Y row 1 has \['c'\]"),
        (Sequences(np.not_equal), np.ma.masked_equal([[1, 2], [3, 4]], 4), "row 1, column 1, and the loss"),
        (Sequences(), [[1], 2], "Y row 1 is 2"),
        (Sequences(), [], "no rows"),
        (Sequences(labels="ab"), ["ab", "", "ac"], "Y row 2 has 'c'"),
        (Sequences(FBeta()), [[1, 5]], "only 0 and 1"),
        (Sequences([1, 2]), [[1, 2, 3]], "cover 2 positions"),
        (Sequences([1, 2, 3]), [[1, 2]], "cover 3 positions"),
        (Sequences([1, -2]), [[1, 2]], "position 1 is negative"),
        (Sequences(np.ones((3, 3))), [[1, 2]], "labels="),
    ],
)
def test_bad_outputs_are_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


def test_candidates_must_have_the_length_of_a_table():
    with pytest.raises(ValueError, match="candidates row 1 has 1 labels"):
        Sequences().aggregate([[1, 2]], [[1.0]], candidates=[[1, 2], [1]])


@pytest.mark.parametrize("size", [1, 5, 31, 32, 33, 40, 71])
@pytest.mark.parametrize("q", [1, 2, 51])
def test_the_first_of_the_largest_votes_wins(size, q):
    space = Sequences().fit(np.tile(np.arange(size)[:, None], 3))
    G = np.random.default_rng(size).integers(-size // 2, 2, (q, 3 * size + 1)).astype(float)
    assert_array_equal(space.decode(G), G[:, :-1].reshape(q, 3, size).argmax(axis=2))


def test_tuning_keeps_sequences_ragged_in_a_fold_of_one_length():
    X, Y = np.arange(9.0)[:, None], [[0, 1]] * 8 + [[1, 0, 1]]
    search = StructuredPredictorCV(Sequences([1.0, 2.0, 3.0]), param_grid={"regressor__reg": [1e-3]}, cv=3)
    assert search.fit(X, Y).predict(X).tolist() == Y


@pytest.mark.parametrize("costs", ["hamming", np.linspace(0, 2, 40), [[0, 1, 3], [2, 0, 1], [1, 4, 0]]])
def test_lengths_far_apart_equal_trying_every_length(costs):
    rng = np.random.default_rng(0)
    Y = [rng.integers(3, size=length).tolist() for length in [0, 3, 3, 17, 17, 17, 18, 40, 40]]
    space = Sequences(costs).fit(Y)
    G = rng.normal(0.3, 0.5, (12, len(Y))) @ space.encode(Y)
    least = np.empty((len(G), 41))
    for length in range(41):
        # The risk adds up over positions, so each can be improved on its own.
        changes = [[0] * at + [label] + [0] * (length - at - 1) for at in range(length) for label in range(3)]
        risks = space.risk(G, [[0] * length, *changes])
        least[:, length] = risks[:, 0] + (risks[:, 1:] - risks[:, :1]).reshape(len(G), length, 3).min(axis=2).sum(
            axis=1
        )
    assert_allclose(space.risk(G, space.decode(G)).diagonal(), least.min(axis=1), atol=1e-12)
    assert_allclose(space.topk(G, 3)[1][:, 0], least.min(axis=1), atol=1e-12)


def test_one_very_long_sequence_is_decoded():
    Y = [[1, 2, 3], [2] * 100_000]
    space = Sequences().fit(Y)
    assert space.decode(np.eye(2) @ space.encode(Y)).tolist() == Y


@pytest.mark.parametrize("k", [1, 2, 7, 500])
@pytest.mark.parametrize("worst", [3.0, np.inf])
def test_best_sums_equal_enumeration(k, worst):
    rng = np.random.default_rng(0)
    costs = [rng.integers(4, size=(6, options)).astype(float) for options in (1, 4, 2, 1, 5, 3)]
    costs[1][:, 2:] = costs[2][:, 1:] = worst
    every = np.sort([list(map(sum, product(*rows))) for rows in zip(*costs, strict=True)])
    options, totals = best_sums(costs, k)
    assert_array_equal(totals, every[:, :k])
    assert_array_equal(sum(np.take_along_axis(cost, options[:, :, at], 1) for at, cost in enumerate(costs)), totals)
    assert_array_equal(options[:, 0].T, [cost.argmin(axis=1) for cost in costs])
    assert all(len(np.unique(listed, axis=0)) == len(listed) for listed in options)
