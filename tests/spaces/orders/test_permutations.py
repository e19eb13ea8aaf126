"""Ranks within rows, assignments and lists of the best, beside NumPy, SciPy and enumeration."""

from itertools import permutations

import naive_rankings as naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata

from structkit._decoders import assignment
from structkit.spaces._orders._permutations import (
    are_permutations,
    kbest_assignments,
    kbest_by_swaps,
    kbest_sorted,
    sorted_ranks,
    tied_spans,
)


@pytest.mark.parametrize("m", [1, 2, 9, 256, 1025])
@pytest.mark.parametrize("largest_first", [False, True])
def test_sorted_ranks_are_those_of_a_stable_sort(m, largest_first):
    rng = np.random.default_rng(m)
    steps = rng.integers(-40, 40, size=(4, m))
    odd = rng.choice([0.0, -0.0, 5e-324, -5e-324, -np.inf, np.inf, 1.7e308, np.nan, -np.nan], size=(4, m))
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


def test_assignments_are_best_among_the_largest_floats():
    costs = np.random.default_rng(0).uniform(-1.99, 1.99, size=(200, 5, 5))
    assert_array_equal(assignment.best_places(costs * 2.0**1023), assignment.best_places(costs))


@pytest.mark.parametrize("m", [1, 2, 7, 130])
def test_tied_spans_are_those_of_rankdata(m):
    rng = np.random.default_rng(m)
    for table in (rng.random((4, m)).argsort() + 1, rng.choice([-1.5, -0.0, 0, 1, 1 + 2**-52, np.nan], (9, m))):
        expected = [rankdata(np.nan_to_num(table, nan=np.inf), method, axis=1) for method in ("min", "max")]
        assert_array_equal(tied_spans(table), expected)


@pytest.mark.parametrize("row", [[1, 1, 3], [0, 1, 2], [1, 2, 4], [1, 2, 3.5], [1, 2, np.nan], [1, 2, 1e300]])
def test_only_permutations_pass_as_such(row):
    assert are_permutations(np.array([[3, 1, 2], [1, 2, 3]]))
    assert not are_permutations(np.array([[3, 1, 2], row]))


@pytest.mark.parametrize(("m", "k"), [(1, 1), (2, 2), (4, 24), (6, 7), (7, 3000)])
def test_swaps_list_the_best_of_all_rankings(m, k):
    rng = np.random.default_rng(m)
    scores = np.vstack([rng.normal(size=(3, m)), rng.integers(3, size=(3, m))])
    worth = (np.arange(m) < 4) / np.log2(np.arange(2, m + 2))
    listed = kbest_sorted(scores, worth, k)
    by_function = kbest_by_swaps(listed[:, 0].copy(), lambda j, order: np.diff(scores[j, order]) * np.diff(worth), k)
    assert_array_equal(by_function, listed)
    for row, own in zip(scores, listed, strict=True):
        assert len(np.unique(own, axis=0)) == k
        assert_allclose(worth[own - 1] @ row, np.sort(worth[naive.all_rankings(m) - 1] @ row)[::-1][:k], atol=1e-12)


def test_swaps_whose_costs_overflow_are_refused():
    with pytest.raises(ValueError, match="overflow"):
        kbest_sorted(np.array([[1e308, -1e308]]), np.array([1.0, 0]), 2)
