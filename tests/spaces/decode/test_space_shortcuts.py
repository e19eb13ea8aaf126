"""The short cuts that the spaces take on common data give what the long way gives."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.stats import rankdata

from structkit import spaces
from structkit._data._labels import Alphabet
from structkit.spaces._decode._kbest import smallest
from structkit.spaces._orders import _permutations
from structkit.spaces._orders._item_tables import are_permutations


def tables(m, rng):
    """Permutations, whole and half ratings, values too large or too fine to count, and gaps."""
    whole = rng.integers(6, size=(4, m)).astype(float)
    gaps = np.where(rng.random((4, m)) < 0.3, np.nan, whole)
    edge = np.where(whole > 3, m + 3.5, whole), np.where(whole > 3, m + 4.0, whole)
    return [rng.random((4, m)).argsort() + 1.0, whole, whole / 2, whole / 3, whole - 2, whole * 1e12, *edge, gaps]


@pytest.mark.parametrize("m", [1, 2, 7, 48, 49, 130])
def test_places_match_rankdata(m):
    table = np.vstack(tables(m, np.random.default_rng(m)))
    first, last = (rankdata(np.nan_to_num(table, nan=np.inf), method, axis=1) for method in ("min", "max"))
    assert_array_equal(_permutations.tied_spans(table), [first, last])
    assert_array_equal(_permutations.midranks(table), (first + last) / 2)


@pytest.mark.parametrize("m", [1, 5, 64, 65])
def test_pair_losses_match_a_loop_over_pairs(m):
    rng = np.random.default_rng(m)
    Y = np.vstack(tables(m, rng))
    Z = rankdata(rng.integers(m, size=Y.shape), axis=1)
    first, second = np.array([*combinations(range(m), 2)], dtype=int).reshape(-1, 2).T
    margins, later = np.nan_to_num(Y[:, first] - Y[:, second]), np.sign(Z[:, first] - Z[:, second])
    for space, gains in ((spaces.Rankings(), -np.sign(margins)), (spaces.Relevance(), margins)):
        total = np.abs(gains).sum(axis=1)
        expected = (total + (gains * later).sum(axis=1)) / 2 / np.maximum(total, 1e-300)
        assert_allclose(space.evaluate(Y, Z), expected, atol=1e-12)


@pytest.mark.parametrize("row", [[1, 1, 3], [0, 1, 2], [1, 2, 4], [1, 2, 3.5], [1, 2, np.nan], [1, 2, 1e300]])
def test_only_permutations_pass_as_such(row):
    assert are_permutations(np.array([[3, 1, 2], [1, 2, 3.0]]))
    assert not are_permutations(np.array([[3, 1, 2], row]))


@pytest.mark.parametrize(("m", "k"), [(1, 1), (2, 2), (4, 24), (5, 50), (30, 1), (30, 7)])
def test_compiled_swaps_list_what_the_heap_lists(m, k, monkeypatch):
    rng = np.random.default_rng(m)
    scores = np.vstack([rng.normal(size=(5, m)), rng.integers(3, size=(5, m))])
    worths = -np.arange(m), (np.arange(m) < 3) / np.log2(np.arange(2, m + 2))
    compiled = [_permutations.kbest_sorted(scores, worth, k) for worth in worths]
    monkeypatch.setattr(_permutations, "SHORT_LIST", 0)
    assert_array_equal(compiled, [_permutations.kbest_sorted(scores, worth, k) for worth in worths])


@pytest.mark.parametrize("width", [2, 16, 90])
@pytest.mark.parametrize("k", [2, 8, 9])
@pytest.mark.parametrize("worst", [9.0, np.inf])
def test_smallest_is_a_stable_sort(width, k, worst):
    values = np.random.default_rng(k).integers(4, size=(3, 5, width)).astype(float)
    values[0, 0, 1:] = worst
    before = values.copy()
    assert_array_equal(smallest(values, k), values.argsort(kind="stable")[..., :k])
    assert_array_equal(values, before)


@pytest.mark.parametrize("offset", [0, -3, 2**62])
def test_many_integer_labels_get_their_codes(offset):
    labels, values = [7, 2, 11], np.random.default_rng(0).integers(14, size=(300, 3))
    expected = [[labels.index(value) if value in labels else -1 for value in row] for row in values]
    assert_array_equal(Alphabet(np.array(labels) + offset).codes(values + offset), expected)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("space", "make"),
    [
        (spaces.Reals(), lambda rng: rng.normal(size=(600, 300))),
        (spaces.Circle(), lambda rng: rng.random(600)),
        (spaces.Circle(), lambda rng: rng.random(600).round(2)),
        (spaces.Multiclass(), lambda rng: rng.permutation(600)),
        (spaces.Sequences(), lambda rng: rng.integers(7, size=(600, 50))),
    ],
)
def test_aggregate_decodes_the_weighted_targets(space, make, form):
    rng = np.random.default_rng(0)
    Y, weights = make(rng), rng.random((100, 600)) - 0.2
    given = form(weights.copy())
    found = space.aggregate(Y, given)
    assert_array_equal(sparse.csr_array(given).toarray(), weights)
    assert_allclose(found, space.decode(weights @ space.fit_encode(Y)), atol=1e-12)


def test_text_is_as_far_apart_as_its_symbols():
    first, second = ["", "a\0b", "\U0001f600x\ud83d", "kitten" * 20], ["", "ab\0", "\ude00x\U0001f600", "sitting" * 20]
    expected = spaces.Strings().evaluate(list(map(list, first)), list(map(list, second)))
    assert_array_equal(expected, [0, 2, 2, 60])
    assert_array_equal(spaces.Strings().evaluate(first, second), expected)
    assert_array_equal(spaces.Strings().evaluate(first, list(map(list, second))), expected)


def test_a_table_of_parts_is_scored_like_its_tuples():
    space = spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()], [1, 2, 3])
    Y, Z = np.random.default_rng(0).integers(3, size=(2, 9, 3)).astype(float)
    assert_array_equal(space.evaluate(Y, Z), space.evaluate(*(list(map(tuple, part)) for part in (Y, Z))))
    Z[4, 2] = np.nan
    with pytest.raises(ValueError, match=r"part 2.*Y_pred.*row 4"):
        space.evaluate(Y, Z)


def test_many_matrices_are_scored_in_blocks():
    roots = np.random.default_rng(0).normal(size=(2, 90, 20, 21))
    Y, Z = roots @ roots.mT
    expected = [(np.log(linalg.eigvalsh(y, z)) ** 2).sum() for y, z in zip(Y, Z, strict=True)]
    assert_allclose(spaces.SPD().evaluate(Y, Z), expected, rtol=1e-8)
    singles = [spaces.SPD("log_euclidean").evaluate(y[None], z[None])[0] for y, z in zip(Y, Z, strict=True)]
    assert_allclose(spaces.SPD("log_euclidean").evaluate(Y, Z), singles)


@pytest.mark.parametrize("space", [spaces.Reals(), spaces.Simplex(), spaces.Rankings("footrule"), spaces.Relevance()])
def test_large_batches_are_scored_in_blocks_and_refused_by_their_own_row(space):
    Y, Z = np.random.default_rng(0).random((2, 10_800, 100)).argsort() + 1.0
    if isinstance(space, spaces.Simplex):
        Y, Z = Y / 5050, Z / 5050
    assert_allclose(space.evaluate(Y, Z), np.hstack([*map(space.evaluate, np.split(Y, 3), np.split(Z, 3))]))
    Y[9900, 5] = np.inf
    with pytest.raises(ValueError, match=r"Y_true.*row 9900"):
        space.evaluate(Y, Z)
