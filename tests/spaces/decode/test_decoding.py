"""The steps that all spaces share, beside plain NumPy: weighted sums, selection and merged lists."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from structkit import spaces
from structkit.spaces._decode._kbest import smallest


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("space", [spaces.Multiclass(), spaces.Reals("absolute"), spaces.Ordinal()], ids=repr)
def test_aggregate_decodes_the_weighted_targets(rng, space, form):
    y, W = rng.integers(6, size=40), rng.random((9, 40)) - 0.2
    assert_array_equal(space.aggregate(y, form(W)), space.decode(W @ space.fit_encode(y)))
    W[7, 3] = np.nan
    with pytest.raises(ValueError, match="weights has NaN or infinity in row 7"):
        space.aggregate(y, form(W))


@pytest.mark.parametrize("width", [1, 5, 47, 300])
@pytest.mark.parametrize("k", [1, 3, 12, 17])
def test_selection_is_a_stable_sort(rng, width, k):
    values = np.vstack([rng.normal(size=(9, width)), rng.integers(3, size=(9, width)), -np.arange(width)])
    for odd in (0, np.inf, -np.inf):
        values[rng.random(values.shape) < np.linspace(0, 1, len(values))[:, None]] = odd
        assert_array_equal(smallest(values, k), values.argsort(kind="stable")[:, :k])


def test_sparse_lists_are_ordinary_tables():
    rng = np.random.default_rng(0)
    Y, W = rng.random((30, 6)) < 0.4, rng.random((5, 30)) - 0.3
    space, plain = spaces.Multilabel(), spaces.Multilabel()
    listed = space.topk(W @ space.fit_encode(sparse.csr_array(Y)), 3)[0]
    for table, expected in zip(listed, plain.topk(W @ plain.fit_encode(Y), 3)[0], strict=True):
        table.check_format()
        assert_array_equal(table.toarray(), expected)


def test_a_fitted_space_keeps_its_own_copy_of_the_outputs():
    Y = np.array([[0.0, 1], [2, 3]])
    space = spaces.Objects(lambda true, predicted: abs(true - predicted).sum()).fit(Y)
    Y[:] = 9
    assert_array_equal(space.decode([[0.2, 0.8]]), [[2, 3]])
