"""The compiled loops on ranks and ratings, beside NumPy and SciPy."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from structkit import spaces
from structkit._decoders import assignment
from structkit.spaces._orders._item_tables import are_permutations
from structkit.spaces._orders._permutations import kbest_assignments, sorted_ranks


@pytest.mark.parametrize("m", [1, 2, 9, 24, 25, 300, 1025])
@pytest.mark.parametrize("largest_first", [False, True])
def test_sorted_ranks_are_those_of_a_stable_sort(m, largest_first):
    rng = np.random.default_rng(m)
    steps = rng.integers(-40, 40, size=(4, m))
    odd = rng.choice([0.0, -0.0, 5e-324, -5e-324, -np.inf, 1.7e308, np.nan, -np.nan], size=(4, m))
    keys = np.vstack([rng.normal(size=(4, m)), steps, 1 + steps * 2.0**-52, steps * 2.0**-52 - 1, odd])
    keys = -keys if largest_first else keys
    expected = (-keys if largest_first else keys).argsort(kind="stable").argsort() + 1
    for table in (keys, np.asfortranarray(keys), np.hstack([keys, keys])[:, :m]):
        assert_array_equal(sorted_ranks(table, largest_first), expected)


@pytest.mark.parametrize("m", [1, 2, 7, 8, 9, 41])
def test_assignments_cost_what_scipys_do(m):
    rng = np.random.default_rng(m)
    barred = np.where(rng.random((9, m, m)) < 0.4 * (1 - np.eye(m)), np.inf, rng.normal(size=(9, m, m)))
    smooth = np.abs(rng.normal(m / 2, m / 4, size=(9, m, 1)) - np.arange(m))
    costs = np.vstack([rng.normal(size=(9, m, m)) * 1e3, rng.integers(3, size=(9, m, m)), smooth, barred])
    for table, ranks in zip(costs, assignment.best_places(costs), strict=True):
        assert sorted(ranks) == list(range(1, m + 1))
        assert table[np.arange(m), ranks - 1].sum() == pytest.approx(table[linear_sum_assignment(table)].sum())
    assert_array_equal(assignment.best_places(np.zeros((1, m, m))), [np.arange(m) + 1])


@pytest.mark.parametrize(("m", "k"), [(1, 1), (2, 2), (4, 24), (6, 3), (6, 200)])
def test_listed_assignments_are_the_cheapest_of_all(m, k):
    rng = np.random.default_rng(m)
    costs = np.vstack([rng.normal(size=(5, m, m)), rng.integers(2, size=(5, m, m)), np.zeros((1, m, m))])
    every, items = np.array(list(permutations(range(m)))), np.arange(m)
    for table, listed in zip(costs, kbest_assignments(costs, k), strict=True):
        assert len(np.unique(listed, axis=0)) == k
        assert (np.sort(listed) == items + 1).all()
        assert_allclose(table[items, listed - 1].sum(axis=1), np.sort(table[items, every].sum(axis=1))[:k], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8, np.float64])
@pytest.mark.parametrize("m", [11, 64, 65])
def test_one_wrong_rank_among_many_is_seen(dtype, m):
    ranks = (np.random.default_rng(0).random((900, m)).argsort() + 1).astype(dtype)
    assert are_permutations(ranks)
    for row in (0, 372, 373, 899):
        for wrong in (ranks[row, 0], 0, m + 1, ranks[row, -1] + 64):
            spoilt = ranks.copy()
            spoilt[row, -1] = wrong
            assert not are_permutations(spoilt)


@pytest.mark.parametrize("loss", spaces.Rankings.named_losses)
@pytest.mark.parametrize("m", [1, 2, 13, 64, 65])
def test_permutations_are_scored_like_lists(loss, m):
    Y, Z = np.random.default_rng(m).random((2, 20, m)).argsort() + 1
    space = spaces.Rankings(loss)
    assert_allclose(space.evaluate(Y, Z), space.evaluate(Y.tolist(), Z.tolist()), atol=1e-14)


@pytest.mark.parametrize("m", [1, 7, 13, 64, 65, 200])
@pytest.mark.parametrize("levels", [1, 5, 12, 13, 10**6])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rating_losses_and_encodings_follow_their_formulas(m, levels, form):
    rng = np.random.default_rng(m)
    Y, Z = 0.3 + rng.integers(levels, size=(9, m)) / 7, rng.random((9, m)).argsort() + 1
    discounts = 1 / np.log2(np.arange(2, m + 2))
    gaps, later = Y[:, :, None] - Y[:, None], Z[:, :, None] > Z[:, None]
    pairwise = (np.maximum(gaps, 0) * later).sum(axis=(1, 2)) / np.maximum(np.abs(gaps).sum(axis=(1, 2)) / 2, 1e-300)
    ndcg = 1 - (Y * discounts[Z - 1]).sum(axis=1) / (np.sort(Y) @ discounts[::-1])
    for loss, given, expected in (("pairwise", Y, pairwise), ("pairwise", Y - 1, pairwise), ("ndcg", Y, ndcg)):
        space = spaces.Relevance(loss)
        assert_allclose(space.evaluate(form(given), Z), expected, atol=1e-12)
        assert_allclose(space.risk(space.fit_encode(form(given)), Z).diagonal(), expected, atol=1e-12)


def test_tied_predictions_of_full_ratings_count_half():
    Z = rankdata([[1, 1, 2]], "min", axis=1)
    assert_allclose(spaces.Relevance().evaluate(np.array([[3.0, 1, 0]]), Z), [1 / 6])


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
@pytest.mark.parametrize("last", [spaces.Reals(), spaces.Ordinal("squared"), spaces.Circle()])
@pytest.mark.parametrize("q", [3, 3000])
def test_a_table_of_parts_is_aggregated_like_its_tuples(dtype, last, q):
    rng = np.random.default_rng(0)
    space = spaces.Product([spaces.Multiclass(), spaces.Ordinal(), last])
    Y, weights = rng.integers(4, size=(20, 3)).astype(dtype), rng.random((q, 20))
    expected = np.array(space.aggregate(list(map(tuple, Y)), weights).tolist())
    found = space.aggregate(Y, weights)
    assert found.dtype == expected.dtype
    assert_allclose(found, expected)


def test_a_long_table_of_parts_is_scored_in_blocks_unless_a_part_needs_all_rows():
    Y, Z = np.random.default_rng(0).integers(2, size=(2, 40_000, 2))
    Y[:20_000, 0] = Z[:20_000, 0] = 1
    gaps = np.abs(Y - Z)
    assert_allclose(spaces.Product([spaces.Multiclass(), spaces.Reals()], [2, 1]).evaluate(Y, Z), gaps @ [2, 1])
    costs = spaces.Multiclass([[0, 3], [3, 0]])
    assert_allclose(spaces.Product([costs, spaces.Reals()]).evaluate(Y, Z), gaps @ [3, 1])


def test_a_table_of_parts_is_listed_like_its_tuples():
    rng = np.random.default_rng(0)
    Y, weights = rng.integers(4, size=(20, 3)) * 1.0, rng.random((6, 20))
    table, tuples = (spaces.Product([spaces.Multiclass(), spaces.Ordinal(), spaces.Reals()]) for _ in range(2))
    listed, risks = table.topk(weights @ table.fit_encode(Y), 5)
    expected = tuples.topk(weights @ tuples.fit_encode(list(map(tuple, Y))), 5)
    assert_allclose(listed, expected[0])
    assert_allclose(risks, expected[1])


def test_assignments_are_best_among_the_largest_floats():
    costs = np.random.default_rng(0).uniform(-1.99, 1.99, size=(200, 5, 5))
    assert_array_equal(assignment.best_places(costs * 2.0**1023), assignment.best_places(costs))


@pytest.mark.parametrize("name", spaces.Rankings.named_losses)
def test_rank_losses_do_not_take_all_integers_for_permutations(name):
    loss, true, predicted = spaces.Rankings(name).make_loss(), np.array([[1, 2, 2, 4]]), np.array([[1, 3, 2, 4]])
    assert_allclose(loss(true, predicted), loss(true * 1.0, predicted * 1.0))
    assert_allclose(loss(true, true[:, ::-1]), loss(true * 1.0, true[:, ::-1] * 1.0))
