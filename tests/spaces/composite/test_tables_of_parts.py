"""A product's outputs given as one table, with a column for each part."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from structkit import spaces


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
