"""Defaults on data that is valid but awkward."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV, TooLargeError
from structkit._backend import _memory
from structkit._data._validation import all_finite
from structkit.kernels import CurlFree, Gaussian, Laplacian, Linear, Matern
from structkit.operators import Covariance
from structkit.regressors import (
    Forest,
    FourierRidge,
    KernelRidge,
    LinearRidge,
    Neighbors,
    NystromRidge,
    OperatorKernelRidge,
    _base,
)
from structkit.regressors._ridge import _feature_ridge, _primal
from structkit.spaces import Multiclass, Multilabel, Pinball, Reals


@pytest.fixture
def xor(rng):
    X = rng.normal(size=(1500, 3))
    return X, X[:, 0] * X[:, 1] > 0


@pytest.mark.parametrize("solver", ["primal", "cg", "dual"])
def test_a_feature_in_large_units_does_not_drown_the_others(rng, solver):
    X = rng.normal(size=(300, 4)) * [1, 1, 1, 1e4 if solver == "dual" else 1e9]
    assert LinearRidge(solver=solver).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.999


def test_iterated_least_squares_does_not_stop_at_its_largest_feature(rng):
    X = rng.normal(size=(300, 20))
    y, X = X.sum(axis=1), sparse.csr_array(X * np.append(1e7, np.ones(19)))
    assert LinearRidge(reg=0, solver="cg").fit(X, y).score(X, y) > 1 - 1e-9


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_the_linear_kernel_ignores_an_offset_under_an_operator(problem, store):
    X, T = problem[0] * (problem[0] > 0), problem[1]
    expected, moved = LinearRidge(reg=0.1, operator=Covariance()).fit(X, T).predict(X), store(X + 1e6 * np.eye(4)[0])
    assert_allclose(KernelRidge(Linear(), reg=0.1, operator=Covariance()).fit(moved, T).predict(moved), expected)


def test_classes_declares_the_labels_of_later_chunks(xor):
    X, y = xor
    model = StructuredPredictor(Multiclass(), LinearRidge()).partial_fit(X[y], y[y], classes=[True, False])
    assert list(model.partial_fit(X[~y], y[~y]).classes_) == [False, True]
    with pytest.raises(ValueError, match="differs"):
        model.partial_fit(X, y, classes=[0, 1, 2])


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1.0), (0.0, 1e-9)])
def test_a_forest_splits_targets_of_any_size(xor, offset, scale):
    X, y = xor[0][:300], xor[0][:300, 0] * scale + offset
    assert Forest(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.8


def test_huge_collinear_features(rng):
    x = rng.normal(size=(100, 1))
    assert LinearRidge(reg=1e-3).fit(1e8 * np.hstack([x, x]), x).score(1e8 * np.hstack([x, x]), x) > 1 - 1e-9


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian(), Matern(), Gaussian(normalize="features")])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_one_outlier_does_not_set_the_width(xor, kernel, store):
    X, y = xor
    X[0, 0] = X[3, 2] = -99_999
    model = StructuredPredictor(Multiclass(), KernelRidge(kernel)).fit(store(X[:500]), y[:500])
    assert model.score(X[500:], y[500:]) > -0.1


@pytest.mark.parametrize("regressor", [None, FourierRidge(n_components=100, random_state=0)])
def test_small_first_chunks_do_not_settle_the_features(xor, regressor):
    X, y = xor
    model = StructuredPredictor(Multiclass(labels=[False, True]), regressor)
    for rows in np.split(np.arange(1200), [1, 2, 10, 30, 45, 200, 500, 700, 1100]):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X[1200:], y[1200:]) > -0.08
    assert model.regressor_._early_rows is None


def test_only_the_penalty_may_change_between_chunks(xor):
    model = LinearRidge().partial_fit(*xor).set_params(reg=0.5).partial_fit(*xor)
    assert_allclose(model.coef_, LinearRidge(reg=0.5).fit(*xor).coef_)
    with pytest.raises(IncompatibleError, match="Only reg"):
        model.set_params(fit_intercept=False).partial_fit(*xor)


@pytest.mark.parametrize("intercept", [True, False])
def test_very_wide_targets_take_no_coefficients(problem, rng, monkeypatch, intercept):
    (X, _, Q), T, w = problem, sparse.random_array((50, 70), density=0.1, format="csr", rng=rng), rng.uniform(size=50)
    model = NystromRidge(n_centers=10, fit_intercept=intercept, random_state=0)
    expected = clone(model).fit(X, T, w).predict(Q), model.leave_one_out(X, T, [3, 9], w)(0.01)
    monkeypatch.setattr(_primal, "MOST_COEFFICIENTS", 200)
    assert model.fit(X, T, w).solution_.coefficients is None
    assert_allclose(model.predict(Q), expected[0], atol=1e-10)
    assert_allclose(model.leave_one_out(X, T, [3, 9], w)(0.01), expected[1], atol=1e-10)


def test_large_inputs_are_neither_held_nor_aliased(problem, monkeypatch):
    monkeypatch.setattr(_base, "_COPIED_BYTES", 100)
    with pytest.raises(IncompatibleError, match="does not keep"):
        LinearRidge().fit(*problem[:2]).weights(problem[2])


def test_falkon_on_ill_conditioned_features(rng, monkeypatch):
    X = rng.normal(size=(5000, 2))
    T, options = np.sin(2 * X) + rng.normal(size=X.shape) / 5, {"n_centers": 150, "reg": 1e-7, "random_state": 0}
    expected = NystromRidge(solver="direct", **options).fit(X, T).predict(X)
    assert abs(NystromRidge(solver="cg", **options).fit(X, T).predict(X) - expected).std() < 1e-6
    monkeypatch.setattr(_feature_ridge, "_FALKON_PASSES", 0)
    impatient = NystromRidge(**options).fit(X, T)
    assert (impatient.solver_, impatient.converged_) == ("direct", True)
    assert_allclose(impatient.predict(X), expected)


def test_folds_may_be_masks_or_have_no_weight(xor):
    X, y, first = xor[0][:300], xor[1][:300], np.arange(300) < 200
    by_mask = StructuredPredictorCV(Multiclass(), cv=[(first, ~first)]).fit(X, y)
    by_number = StructuredPredictorCV(Multiclass(), cv=[(range(200), list(range(200, 300)))]).fit(X, y)
    assert by_mask.best_score_ == by_number.best_score_ < 0
    cv = [(first, ~first), (range(200, 250), range(250, 300))]
    assert StructuredPredictorCV(Multiclass(), cv=cv).fit(X, y, ~first).best_score_ > -0.5
    for options, message in [({"cv": [([0, 1], [300])]}, "row numbers below 300"), ({"param_grid": []}, "empty")]:
        with pytest.raises(ValueError, match=message):
            StructuredPredictorCV(Multiclass(), **options).fit(X, y)


def test_an_interpolating_model_is_scored_on_folds(rng):
    X = rng.normal(size=(20, 40))
    assert StructuredPredictorCV(Reals(), LinearRidge(reg=0)).fit(X, X[:, 0]).best_score_ < -0.1


def test_a_fixed_number_of_neighbours_is_scored_on_all_rows(rng):
    X = rng.normal(size=(2000, 1))
    assert list(StructuredPredictorCV(Reals(), Neighbors(1300)).fit(X, X).cv_results_["n_samples"]) == [2000]


def test_a_grid_is_scored_on_all_rows_or_refused_whatever_memory_is_free(xor, monkeypatch):
    search = StructuredPredictorCV(Multiclass(), param_grid={"regressor__reg": [1e-4, 10.0]})
    monkeypatch.setattr(_memory, "available_bytes", lambda: 2e8)
    assert list(search.fit(*xor).cv_results_["n_samples"]) == [1500, 1500]
    monkeypatch.setattr(_memory, "available_bytes", lambda: 1e8)
    with pytest.raises(TooLargeError, match="NystromRidge"):
        search.fit(*xor)


def test_the_block_systems_penalty_is_tuned(rng):
    X = rng.normal(size=(60, 2))
    search = StructuredPredictorCV(Reals(), OperatorKernelRidge(CurlFree())).fit(X, X + rng.normal(size=X.shape))
    assert search.best_params_["regressor__reg"] > 1e-3


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "g"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_the_scan_finds_a_value_that_is_not_finite_anywhere(dtype, bad):
    limits = np.finfo(dtype)
    clean = np.resize(np.array([limits.max, limits.min, limits.smallest_subnormal, -0.0], dtype), (7, 19))
    for position in [None, *np.ndindex(clean.shape)]:
        values = clean.copy()
        if position is not None:
            values[position] = bad
        for view in (values, values.T, values[::2], values[:0], values.ravel()[1:]):
            assert all_finite(view) == np.isfinite(view).all()


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("share", [1.0, 0.7])
def test_the_units_of_an_amount_among_indicators_do_not_matter(rng, hold, share):
    level, amount = rng.integers(70, size=600), rng.exponential(size=600) * (rng.random(600) < share)
    X, y = hold(np.c_[np.eye(70)[level], 1e4 * amount]), np.sin(level) + amount
    assert -StructuredPredictorCV(Reals()).fit(X[:350], y[:350]).score(X[350:], y[350:]) < 0.1 * y.var()


def test_a_huge_mark_does_not_erase_its_column(rng):
    X = rng.normal(size=(700, 3))
    y, is_marked = np.sin(2 * X[:, 0]) + X[:, 1], rng.random(700) < 0.1
    X[is_marked, 0] = 999_999
    errors = StructuredPredictorCV(Reals()).fit(X[:400], y[:400]).predict(X[400:]) - y[400:]
    assert np.mean(errors[~is_marked[400:]] ** 2) < 0.05


@pytest.mark.parametrize("kind", [StructuredPredictor, StructuredPredictorCV])
@pytest.mark.parametrize("side", [-1, 1])
def test_one_gross_outlier_is_never_the_predicted_quantile(rng, kind, side):
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + 0.3 * rng.normal(size=200)
    y[7] = side * 1e4
    predicted = kind(Reals(Pinball(0.5 + 0.45 * side))).fit(X, y).predict(X)
    assert abs(predicted).max() < 10
    assert np.corrcoef(predicted, X[:, 0])[0, 1] > 0.5


def test_a_small_target_keeps_its_accuracy_under_the_absolute_loss(rng):
    X = rng.normal(size=(500, 4))
    Y = np.c_[1000 * (np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=500)), X[:, 1]]
    predicted = StructuredPredictorCV(Reals("absolute")).fit(X[:300], Y[:300]).predict(X[300:])
    assert abs(predicted - Y[300:])[:, 1].mean() < 0.1


def test_a_list_keeps_short_of_an_outlier_as_the_prediction_does(rng):
    X = np.r_[[[3.5, 3.5]], rng.normal(size=(199, 2))]
    model = StructuredPredictor(Reals("absolute")).fit(X, np.r_[1e6, X[1:, 0]])
    assert_allclose(model.predict_topk(X[:1], 2)[0][:, 0], model.predict(X[:1]))


def test_a_heavy_row_is_no_outlier(rng):
    X, weights = rng.normal(size=(200, 2)), np.r_[1000, np.ones(199)]
    assert_allclose(StructuredPredictor(Reals("absolute")).fit(X, np.r_[500, X[1:, 0]], weights).predict(X[:1]), 500)


def test_noisy_estimates_of_uneven_classes_are_as_good_as_their_frequencies(rng):
    X, y = rng.normal(size=(3000, 8)), rng.choice(4, 3000, p=[0.88, 0.06, 0.03, 0.03])
    P = StructuredPredictor(Multiclass()).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
    rates = np.bincount(y[:1000]) / 1000
    assert -np.log(P[np.arange(2000), y[1000:]]).mean() < -1.03 * np.log(rates[y[1000:]]).mean()


def test_rare_labels_on_many_rows_also_try_a_gaussian(rng):
    X = rng.normal(size=(1100, 4))
    tried = StructuredPredictorCV(Multilabel()).fit(X, X[:, :2] + rng.normal(size=(1100, 2)) > 2.8).cv_results_
    assert any(isinstance(kernel, Gaussian) for kernel in tried["param_regressor__kernel"])
