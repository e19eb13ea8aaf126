import pickle

import naive_strings as naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_val_predict

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit._data._strings import holds_strings
from structkit.kernels import Substrings
from structkit.regressors import KernelRidge, NadarayaWatson, NystromRidge, SketchedRidge
from structkit.spaces import Multiclass, Product, Strings
from structkit.spaces._text import _median_search
from structkit.testing import check_loss


def random_strings(rng, n, alphabet, shortest, longest):
    return ["".join(rng.choice(list(alphabet), size)) for size in rng.integers(shortest, longest + 1, n)]


def signed_weights(rng, q, n):
    weights = rng.normal(size=(q, n)) / np.sqrt(n)
    return weights + (1 - weights.sum(axis=1, keepdims=True)) / n


def risks_of(Y, weights, Z):
    return np.einsum("qi,iq->q", weights, naive.table(Y, Z))


@pytest.fixture
def no_listing(monkeypatch):
    monkeypatch.setattr(_median_search, "_LISTED", 1)


@pytest.fixture
def spelling(rng):
    """Words, and the sounds that a few rules give them."""
    words = list(dict.fromkeys(random_strings(rng, 330, "abcdeh", 4, 7)))
    return words, [list(word.replace("ch", "X").replace("h", "").replace("e", "iy").upper()) for word in words]


@pytest.mark.parametrize("longest", [5, 70, 140])
def test_distances_equal_the_recurrence(rng, longest):
    Y, Z = (["", *random_strings(rng, n, "abc", 0, longest)] for n in (7 if longest > 5 else 70, 5))
    Y, Z = [*Y, "a" * 64, "ab" * 64], [*Z, "é😀a"]
    space, expected = Strings(), naive.table(Y, Z)
    np.testing.assert_array_equal(space.evaluate(np.repeat(Y, len(Z)), Z * len(Y)), expected.ravel())
    np.testing.assert_array_equal(space.risk(space.fit_encode(Y), Z), expected)
    np.testing.assert_array_equal(space.make_loss().pairwise(space.check(Y), space.check(Z)), expected)


def test_distances_beyond_sixteen_bits():
    space = Strings()
    assert space.risk(space.fit_encode(["ab"]), ["c" * 40_000]) == 40_000


@pytest.mark.parametrize("z", ["", "a", "abcabca", "abcabcab", "dbcaabcabccabbacd"])
def test_every_single_edit_has_its_true_risk(rng, z):
    Y = list(dict.fromkeys(["", "d", *random_strings(rng, 40, "abcd", 1, 12)]))
    weights = signed_weights(rng, 1, len(Y))[0] * (rng.random(len(Y)) < 0.8)
    (found,) = Strings().fit(Y).loss_.best_edits(weights[None], [tuple(z)], 1000)
    edits = naive.single_edits(z, "abcd")
    assert sorted(map("".join, found)) == edits
    np.testing.assert_allclose([found[tuple(edit)] for edit in edits], weights @ naive.table(Y, edits), atol=1e-12)


@pytest.mark.parametrize("alphabet", ["ab", "abcde"])
@pytest.mark.parametrize("noise", [0.05, 0.5])
def test_the_band_loses_no_edit_of_a_long_string(rng, alphabet, noise):
    truth, changes = rng.choice(list(alphabet), 45), ["", "", *alphabet, "ab"]
    z, *Y = ("".join(np.where(rng.random(45) < noise, rng.choice(changes, 45), truth)) for _ in range(40))
    for anchors in (Y[:1], [Y[0][:30], Y[1][9:]], list(dict.fromkeys(Y))):
        space, weights = Strings(labels=alphabet), signed_weights(rng, 1, len(anchors))
        (found,) = space.fit(anchors).loss_.best_edits(weights, [tuple(z)], 1000)
        assert sorted(map("".join, found)) == naive.single_edits(z, alphabet)
        np.testing.assert_allclose(list(found.values()), space.risk(weights, list(found))[0], atol=1e-11)


def test_more_tokens_than_sixteen_bits_count():
    Y = [(0, 1, 2**15), (2**15, 1, 2**16), (2**16, 2**15 + 1, 2**16), (2**16, 1, 0)]
    space = Strings(labels=range(2**16 + 1))
    np.testing.assert_array_equal(space.risk(space.fit_encode(Y), Y), naive.table(Y, Y))
    assert space.aggregate(Y, [[1, 1, 1, 1]])[0] == (2**16, 1, 2**16)


@pytest.mark.parametrize(("alphabet", "longest"), [("ab", 4), ("abc", 3)])
def test_small_cases_equal_enumeration(rng, alphabet, longest):
    Y, weights = (
        [alphabet[0] * longest, alphabet, *random_strings(rng, 6, alphabet, 0, longest)],
        signed_weights(rng, 40, 8),
    )
    every = naive.all_strings(alphabet, 2 * longest)
    risks = np.sort(weights @ naive.table(Y, every), axis=1)
    found, info = Strings().aggregate(Y, weights, return_info=True)
    np.testing.assert_allclose(risks_of(Y, weights, found), risks[:, 0], atol=1e-12)
    assert info.exact.all()
    space = Strings()
    np.testing.assert_allclose(space.topk(weights @ space.fit_encode(Y), 7)[1], risks[:, :7], atol=1e-12)


@pytest.mark.parametrize("listed", [1, 130])
def test_a_claim_of_exactness_is_true(rng, monkeypatch, listed):
    monkeypatch.setattr(_median_search, "_LISTED", listed)
    Y = ["abca", "bb", "cab", "a", "ccba"]
    weights = np.vstack([signed_weights(rng, 60, 5) * 3 - 0.4, np.eye(5) - 0.05])
    found, info = Strings(max_length=6).aggregate(Y, weights, return_info=True)
    best = (weights @ naive.table(Y, naive.all_strings("abc", 6))).min(axis=1)
    assert 5 <= info.exact.sum() < len(weights)
    np.testing.assert_allclose(risks_of(Y, weights, found)[info.exact], best[info.exact], atol=1e-12)


@pytest.mark.parametrize(("n", "longest", "q"), [(45, 7, 6), (3, 36, 2)])
def test_descent_ends_at_a_local_optimum_below_its_start(rng, no_listing, n, longest, q):
    Y, weights = random_strings(rng, n, "abc", longest // 2, longest), signed_weights(rng, q, n)
    found = Strings().aggregate(Y, weights)
    risks = risks_of(Y, weights, found)
    assert (risks <= (weights @ naive.table(Y, Y)).min(axis=1) + 1e-12).all()
    for row, z, risk in zip(weights, found, risks, strict=True):
        edits = [edit for edit in naive.single_edits(z, "abc") if len(edit) <= 2 * max(map(len, Y))]
        assert (row @ naive.table(Y, edits)).min() >= risk - 1e-9


def test_a_long_string_is_recovered_from_noisy_copies(rng):
    truth = rng.choice(list("ACGT"), 400)
    copies = ["".join(np.where(rng.random(400) < 0.05, rng.choice(["", "A", "CG"], 400), truth)) for _ in range(15)]
    assert "".join(truth) not in copies
    assert Strings().aggregate(copies, np.ones((1, 15)))[0] == "".join(truth)


@pytest.mark.parametrize("compared", [4096, 5])
def test_a_held_out_row_does_not_start_from_its_own_output(rng, monkeypatch, compared):
    monkeypatch.setattr(_median_search, "_COMPARED", compared)
    Y = list(dict.fromkeys(random_strings(rng, 30, "abcdef", 5, 8)))
    space = Strings()
    G = space.fit_encode(Y).toarray()
    assert ["".join(z) for z in space.decoder_._starts(G, 3, None)[0][:, 0]] == Y
    starts = space.decoder_._starts(G, 8, np.arange(len(Y)))[0]
    assert not any(tuple(y) in list(row) for y, row in zip(Y, starts, strict=True))


@pytest.mark.parametrize("compared", [4096, 5])
@pytest.mark.parametrize("k", [1, 4, 150])
def test_topk_is_distinct_sorted_and_led_by_the_prediction(rng, monkeypatch, compared, k):
    monkeypatch.setattr(_median_search, "_COMPARED", compared)
    Y, weights, space = random_strings(rng, 20, "abcdefg", 3, 7), signed_weights(rng, 4, 20), Strings()
    G = weights @ space.fit_encode(Y)
    listed, risks = space.topk(G, k)
    assert (np.diff(risks) >= 0).all()
    for row, outputs, claimed, own in zip(weights, listed, risks, space.decode(G), strict=True):
        assert len(set(outputs)) == k
        assert outputs[0] == own or claimed[0] < risks_of(Y, row[None], [own])[0] - 1e-9
        np.testing.assert_allclose(claimed, row @ naive.table(Y, outputs), atol=1e-9)


def test_the_twenty_best_of_seven():
    space = Strings(max_length=2)
    listed, _ = space.topk(space.fit_encode(["ab"]), 20)
    assert sorted(listed[0]) == sorted(naive.all_strings("ab", 2))


@pytest.mark.parametrize("alphabet", ["ab", "abcdefgh"])
def test_the_loss_obeys_the_laws(rng, alphabet):
    check_loss(Strings(), random_strings(rng, 15, alphabet, 0, 6))


def test_weights_with_no_positive_sum_need_a_longest_length():
    with pytest.raises(ValueError, match="query 1 sum to -1, which is zero or less"):
        Strings().aggregate(["ab", "b"], [[1, 1], [1, -2]])
    assert len(Strings(max_length=40).aggregate(["abcdef", "b"], [[1, -2]])[0]) <= 40
    assert Strings(max_length=30).evaluate(["b"], Strings(max_length=30).aggregate(["abcdef", "b"], [[0, -1]])) == 30


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (list, "cut"),
        (np.array, "cut"),
        (pd.Series, "cut"),
        (pl.Series, "cut"),
        (lambda Y: [y.encode() for y in Y], b"cut"),
        (lambda Y: list(map(tuple, Y)), ("c", "u", "t")),
        (lambda Y: np.array(list(map(list, Y))), ["c", "u", "t"]),
        (lambda Y: pl.Series(list(map(list, Y))), ["c", "u", "t"]),
        (lambda Y: [np.array(list(map(ord, y))) for y in Y], [99, 117, 116]),
        (lambda Y: [[(c, 1) if c == "u" else c for c in y] for y in Y], ["c", ("u", 1), "t"]),
    ],
)
def test_outputs_come_back_in_their_own_form(convert, expected):
    found = Strings().aggregate(convert(["cat", "hut", "cup"]), [[1, 1, 1]])
    assert found.shape == (1,)
    assert found[0] == expected


def test_as_part_of_a_product():
    found = Product([Strings(), Multiclass()]).aggregate([("cat", 1), ("hut", 1), ("cup", 2)], [[1, 1, 1]])
    assert tuple(found[0]) == ("cut", 1)


def test_only_empty_strings():
    assert Strings().aggregate(["", ""], [[1, 1]]).tolist() == [""]
    assert Strings(max_length=3).aggregate([[]], [[1]]).tolist() == [[]]


def test_a_function_gets_the_strings_themselves():
    space = Strings(lambda true, predicted: true.lower() != predicted.lower())
    assert space.aggregate(["Ab", "aB", "c"], [[0.3, 0.3, 0.4]]).tolist() == ["Ab"]


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Strings(), "abc", "one string or token list per row"),
        (Strings(), ["a", None], "row 1 is None"),
        (Strings(), pd.Series(["a", np.nan]), "row 1 is nan"),
        (Strings(), [["a"], ["b", np.nan]], "row 1 has nan"),
        (Strings(), [["a"], [["b"]]], r"row 1 has \['b'\]"),
        (Strings(), np.array([["ab"], ["c"]]), "one column"),
        (Strings(), ["a", "b" * 2001], "row 1 has 2,001 symbols"),
        (Strings(labels="ab"), ["a", "bc"], "row 1 has 'c'"),
        (Strings(labels=["a", "bc"]), ["a"], "single characters"),
        (Strings(max_length=2), ["a", "abc"], "max_length must be from 3"),
        (Strings(lambda y, z: 0, max_length=2), ["a"], "drop it"),
    ],
)
def test_bad_outputs_are_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


def test_a_refit_forgets_the_old_search():
    space = Strings()
    assert space.decode(space.fit_encode(["first"])) == "first"
    assert space.decode(space.fit_encode(["second"])) == "second"


@pytest.mark.parametrize(("max_length", "decay"), [(1, 1.0), (3, 0.5), (20, 1.0)])
def test_the_kernel_equals_counting(rng, max_length, decay):
    X, Z = ["", "aaaa", *random_strings(rng, 8, "abc", 1, 9)], ["", "xyz", "abca"]
    expected = [[naive.substring_kernel(x, z, max_length, 0.7, decay) for z in Z] for x in X]
    kernel = Substrings(max_length, 0.7, decay=decay)
    np.testing.assert_allclose(kernel(X, Z), expected, atol=1e-12)
    np.testing.assert_allclose(kernel(list(map(list, X)), np.array(Z)), expected, atol=1e-12)
    np.testing.assert_allclose((2 * kernel + kernel)(X, Z), 3 * np.array(expected), atol=1e-12)


def test_the_kernel_sees_equal_tokens_as_equal():
    values = Substrings()([[1, 2, -1]], [np.array([1.0, 2.0, -1.0]), [np.int8(1), 2, -1], [1, 2, -2], ["1", "2", "-1"]])
    assert (values[0] > 1 - 1e-12).tolist() == [True, True, False, False]


def test_holds_strings():
    assert all(map(holds_strings, (["a"], np.array(["a"]), pd.Series(["a"]), [[], ["a", "1"]], [b"a"])))
    assert not any(map(holds_strings, ([], [[1.0]], [["1.5", "2"]], np.ones((2, 2)), pd.DataFrame({"a": [1]}), None)))


@pytest.mark.parametrize("regressor", [KernelRidge, NystromRidge, SketchedRidge, NadarayaWatson])
def test_new_outputs_beat_the_training_ones(spelling, regressor):
    X, Y = spelling
    model = StructuredPredictor(Strings(), regressor(Substrings())).fit(X[50:], Y[50:])
    predicted = model.predict(X[:50])
    assert (
        model.space.evaluate(Y[:50], predicted).mean()
        < model.space.evaluate(Y[:50], model.predict(X[:50], Y[50:])).mean()
    )
    assert pickle.loads(pickle.dumps(model)).predict(X[:50]).tolist() == predicted.tolist()


def test_tuning_and_cross_validation(spelling):
    X, Y = spelling[0][:60], spelling[1][:60]
    model = StructuredPredictorCV(Strings(), KernelRidge(Substrings())).fit(X, Y)
    assert "regressor__kernel__gamma" in model.best_params_
    # A row that could propose its own output would score far better than this.
    assert model.best_score_ < -1
    assert cross_val_predict(model.best_estimator_, X, np.fromiter(Y, object), cv=2).shape == (60,)


@pytest.mark.parametrize("longest", [0, 5, 70])
@pytest.mark.parametrize("form", [str, list])
def test_pairs_of_strings_equal_the_recurrence(rng, longest, form):
    Y, Z = (random_strings(rng, 12, alphabet, 0, longest) for alphabet in ("a\uffff\U00010061", "abc"))
    expected = [naive.table([y], [z])[0, 0] for y, z in zip(Y, Z, strict=True)]
    np.testing.assert_array_equal(Strings().evaluate(list(map(form, Y)), list(map(form, Z))), expected)
