"""The compiled loops behind the discrete spaces, each against its plain NumPy or Python twin."""

from itertools import product

import naive_strings
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit._data._labels import Alphabet, sorted_distinct
from structkit.spaces import FBeta, Multiclass, Multilabel, Objects, Ordinal, Sequences, Strings
from structkit.spaces._decode._kbest import best_sums
from structkit.spaces._discrete._indicators import indicator_targets, listed_ones, with_last
from structkit.spaces._discrete._label_matrix import overlaps

DTYPES = [
    "?",
    "i1",
    "u2",
    ">i4",
    "i8",
    ">i8",
    "u8",
    "f2",
    "f4",
    "f8",
    "g",
    "c16",
    "U1",
    "U5",
    ">U4",
    "S9",
    "M8[D]",
    "m8[s]",
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [1, 40, 3000])
def test_labels_are_numbered_as_by_a_dictionary(rng, dtype, count):
    values = rng.integers(count, size=(500, 6)).astype(dtype)[:, ::2]
    labels = np.unique(values[:200])
    assert_array_equal(sorted_distinct(values[:200].ravel()), labels, strict=True)
    labels = rng.permutation(labels)
    known = {label: code for code, label in enumerate(labels.tolist())}
    assert Alphabet(labels).codes(values).tolist() == [[known.get(v, -1) for v in row] for row in values.tolist()]


@pytest.mark.parametrize(
    ("labels", "values", "codes"),
    [
        ([0.0, 1.0], [-0.0, 1.0, 0.5], [0, 1, -1]),
        ([2, 1], [1.0, 1.5, 2.0], [1, -1, 0]),
        ([1, 0], [False, True], [1, 0]),
        ([1, 2], ["1", "2"], [-1, -1]),
        (["ab", "abc", ""], ["abcd", "", "abc", "a"], [-1, 2, 1, -1]),
        (np.array([2**63 - 1, -1]), np.array([2**63 - 1, 2**63 - 2, 2**64 - 1], np.uint64), [0, -1, -1]),
        (np.array(["2020-01-02"], "M8[D]"), np.array(["2020-01-02T00", "2020-01-02T01"], "M8[h]"), [0, -1]),
    ],
)
def test_labels_of_other_dtypes_match_by_value(labels, values, codes):
    assert Alphabet(np.array(labels)).codes(np.array(values)).tolist() == codes


def test_zero_and_minus_zero_are_one_class():
    assert len(Multiclass().fit(np.array([0.0, -0.0, 1.0])).classes_) == 2


@pytest.mark.parametrize("m", [1, 7, 8, 9, 300])
@pytest.mark.parametrize("forms", list(product([np.asarray, sparse.csr_array], repeat=2)))
def test_overlaps_are_row_sums(rng, m, forms):
    first, second = (rng.random((2, 9, m)) < np.linspace(0, 1, 9)[:, None]).astype(np.int8)
    assert_array_equal(overlaps(forms[0](first), forms[1](second)), np.sum([first & second, first, second], axis=2))


def test_columns_far_apart_do_not_overlap(rng):
    columns = (2**14 * np.array([0, 1, 2, 3, 2**20])[:, None] + [0, 1, 2**14 - 1]).ravel()
    first, second = rng.random((2, 200, len(columns))) < 0.4
    wide = [
        sparse.csr_array((M.data, columns[M.indices], M.indptr), shape=(200, 2**35))
        for M in map(sparse.csr_array, (first, second))
    ]
    assert_allclose(Multilabel("f1").evaluate(*wide), Multilabel("f1").evaluate(first, second))


def test_a_set_loss_in_another_space_refuses_other_numbers():
    with pytest.raises(ValueError, match=r"Y_true row 0.*only 0 and 1"):
        Objects(FBeta()).evaluate(np.array([[1, 5]]), np.array([[1, 0]]))


@pytest.mark.parametrize("m", [3, 17, 400])
def test_indicator_targets_hold_the_listed_ones(rng, m):
    ones, flagged = rng.random((30, m)) < 0.1, rng.random(30) < 0.5
    T = indicator_targets(*with_last(*with_last(*listed_ones(ones), np.where(flagged, m, -1)), m + 1), m + 2)
    assert sparse.issparse(T) == (m == 400)
    assert_array_equal(sparse.csr_array(T).toarray(), np.column_stack([ones, flagged, np.ones(30)]))


@pytest.mark.parametrize("k", [1, 2, 7, 500])
@pytest.mark.parametrize("worst", [3.0, np.inf])
def test_best_sums_equal_enumeration(rng, k, worst):
    costs = [rng.integers(4, size=(6, options)).astype(float) for options in (1, 4, 2, 1, 5, 3)]
    costs[1][:, 2:] = costs[2][:, 1:] = worst
    every = np.sort([list(map(sum, product(*rows))) for rows in zip(*costs, strict=True)])
    options, totals = best_sums(costs, k)
    assert_array_equal(totals, every[:, :k])
    assert_array_equal(sum(np.take_along_axis(cost, options[:, :, at], 1) for at, cost in enumerate(costs)), totals)
    assert_array_equal(options[:, 0].T, [cost.argmin(axis=1) for cost in costs])
    assert all(len(np.unique(listed, axis=0)) == len(listed) for listed in options)


@pytest.mark.parametrize("m", [1, 8, 21])
def test_hamming_lists_the_sets_of_least_risk(rng, m):
    space = Multilabel().fit(np.eye(m, dtype=int))
    G = rng.normal(size=(5, m + 1))
    listed, risks = space.topk(G, 2)
    flips = np.abs(2 * G[:, :-1] - G[:, -1:]).min(axis=1) / m
    assert_array_equal(listed[:, 0], 2 * G[:, :-1] > G[:, -1:])
    assert_allclose(risks[:, 1] - risks[:, 0], flips)
    assert_allclose(risks, [space.risk(row[None], sets)[0] for row, sets in zip(G, listed, strict=True)])


@pytest.mark.parametrize(("loss", "power"), [("absolute", 1), ("squared", 2)])
@pytest.mark.parametrize("values", [[3.0], [-1e9, 1, 2, 2.5, 1e9], 1e9 + np.arange(200)])
def test_grade_risks_keep_their_digits(rng, loss, power, values):
    values = np.array(values)
    G = np.vstack([np.eye(len(values)), rng.random((3, len(values)))])
    space = Ordinal(loss).fit(values)
    risks = space.loss_.class_risks(G)
    assert_array_equal(space.decode(G), values[risks.argmin(axis=1)])
    assert_allclose(risks, G @ np.abs(values[:, None] - values) ** power, rtol=1e-12)


@pytest.mark.parametrize("length", [1, 8, 13, 300, 20_000])
def test_shares_of_positions_that_differ(rng, length):
    Y, Z = rng.integers(3, size=(2, length, 20)).swapaxes(1, 2)
    assert_array_equal(Sequences().evaluate(Y, Z), (Y != Z).mean(axis=1))


@pytest.mark.parametrize("longest", [0, 5, 64, 65, 140])
@pytest.mark.parametrize(("form", "symbols"), [(str, "ab\u7fff"), (str, "a\uffff\U00010061"), (list, "abc")])
def test_pairs_of_strings_of_any_length(rng, longest, form, symbols):
    """Blocks of even lengths go side by side, and others by bit vectors."""

    def draw(length):
        return "".join(rng.choice(list(symbols), length))

    Y = [draw(longest - rng.integers(longest // 2 + 1)) for _ in range(33)] + [draw(longest), "", "a", "ab"]
    Z = [y[: len(y) // 3] + draw(len(y) // 2) + y[len(y) - len(y) // 6 :] for y in Y[:33]] + [
        draw(longest),
        "ab",
        "",
        "c",
    ]
    expected = [naive_strings.table([y], [z])[0, 0] for y, z in zip(Y, Z, strict=True)]
    assert_array_equal(Strings().evaluate(list(map(form, Y)), list(map(form, Z))), expected)


def test_many_pairs_of_strings_in_a_strided_read_only_array():
    Y = np.array(["kitten", None, "", None, "flaw", None] * 2000, dtype=object)[::2]
    Y.flags.writeable = False
    assert_array_equal(Strings().evaluate(Y, ["sitting", "ab", "lawn"] * 2000), [3, 2, 2] * 2000)
