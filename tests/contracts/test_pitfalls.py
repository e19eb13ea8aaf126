"""Inputs on which similar libraries fail, tried on every space or regressor that they could affect."""

import model_zoo as zoo
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from structkit import StructuredPredictor, StructuredPredictorCV, spaces
from structkit._backend._batches import take_rows
from structkit.regressors import KernelRidge
from structkit.spaces import SPD, Manifold, Rankings, Reals, Relevance, Smooth, orderings_to_ranks

every_space = pytest.mark.parametrize(("space", "Y"), zoo.every_space())
# A polynomial kernel and an angle depend on the origin by definition.
SHIFT_FREE = {name: model for name, model in zoo.regressors() if name not in ("kernel_algebra", "cosine_neighbors")}
SHIFT_FREE["search"] = StructuredPredictorCV(Reals())


@pytest.mark.parametrize("name", SHIFT_FREE)
@pytest.mark.parametrize(("offset", "dtype"), [(1e8, np.float64), (1e4, np.float32)])
def test_an_offset_like_a_timestamp_changes_nothing(rng, name, offset, dtype):
    X, T = rng.integers(-2000, 2000, (40, 2)) / 1024, rng.normal(size=(30, 2))
    T += np.sin(X[:30]) * 3
    plain, moved = (
        clone(SHIFT_FREE[name]).fit(inputs[:30], T).predict(inputs[30:])
        for inputs in (X.astype(dtype), (X + np.array([offset, 0])).astype(dtype))
    )
    assert_allclose(moved, plain, atol=1e-4)


@every_space
def test_a_far_query_gets_the_constant_of_least_risk(space, Y):
    # The inputs are equally far from each other, so the intercept weighs all rows alike.
    model = StructuredPredictor(space).fit(np.eye(zoo.N), Y)
    mean = np.asarray(model.space_.encode(Y).mean(axis=0)).reshape(1, -1)
    found = model.predict(np.full((1, zoo.N), 1e6))
    assert_allclose(model.space_.risk(mean, found), model.space_.risk(mean, model.space_.decode(mean)), atol=1e-4)


@every_space
def test_the_best_are_distinct_and_sorted_in_any_order_of_candidates(rng, space, Y):
    X = rng.normal(size=(zoo.N, 2))
    model = StructuredPredictor(space, KernelRidge(reg=0.01)).fit(X, Y)
    candidates = model.space_.by_rows(model.predict(X))
    backwards = take_rows(candidates, np.arange(zoo.N)[::-1])
    risks, table = model.predict_topk(X[:2], 20, candidates)[1], model.predict_risk(X[:2], candidates)
    assert_allclose(model.predict_topk(X[:2], 20, backwards)[1], risks, atol=1e-9)
    assert_allclose(risks[:, 0], table.min(axis=1), atol=1e-9)
    assert (np.diff(risks) >= -1e-9).all()
    assert risks.shape[1] == len({repr(zoo.plain(take_rows(candidates, np.array([row])))) for row in range(zoo.N)})


@every_space
@pytest.mark.parametrize("total", [0, -1])
def test_weights_with_no_positive_sum_give_a_valid_output_or_say_so(space, Y, total):
    try:
        found, refusal = space.aggregate(Y, np.r_[1.0, total - 1, np.zeros(zoo.N - 2)][None]), None
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        has_no_region = isinstance(space, Reals) and space.bounds is space.constraint is None
        # A smooth loss is searched within the training outputs' box.
        assert not isinstance(space, SPD | Manifold)
        assert not has_no_region or isinstance(space.loss, Smooth)
        assert np.isfinite(space.evaluate(take_rows(Y, np.arange(1)), found)).all()
    else:
        assert "sum" in refusal


# Rankings and ratings read NaN as a gap, which their own tests cover.
WITHOUT_GAPS = [
    case
    for case in zoo.every_space()
    if isinstance(case.values[1], np.ndarray) and not isinstance(case.values[0], Rankings | Relevance)
]


@pytest.mark.parametrize(("space", "Y"), WITHOUT_GAPS)
def test_nan_in_an_output_is_refused_by_its_row(space, Y):
    Y = Y.astype(float)
    # Where NaN is a missing cell, infinity is still a fault.
    Y[5:6].flat[0] = (
        np.inf if isinstance(space, spaces.Reals | spaces.Sequences | spaces.Multilabel | spaces.Restricted) else np.nan
    )
    with pytest.raises(ValueError, match=r"row 5\b"):
        clone(space).fit(Y)


@pytest.mark.parametrize("loss", Rankings.named_losses)
def test_the_first_two_of_five_are_learnt_from_orderings(loss):
    X, orderings = np.arange(20.0)[:, None] % 2, [[3, 0], [1, 4]] * 10
    for unlisted in ("missing", "last"):
        ranks = orderings_to_ranks(orderings, range(5), unlisted=unlisted)
        found = StructuredPredictor(Rankings(loss)).fit(X, ranks).predict(X[:2])
        assert_array_equal(np.sort(found), [[1, 2, 3, 4, 5]] * 2)
        assert found[0, 3] < found[0, 0]
        assert found[1, 1] < found[1, 4]
        assert unlisted == "missing" or found.argsort()[:, :2].tolist() == orderings[:2]
