import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from naive_ridge import feature_weights, gaussian, refit_without_each, ridge_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from structkit import IncompatibleError
from structkit._backend import _memory
from structkit.filters import CutOff, Filter, IteratedRidge, Landweber, NuMethod
from structkit.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial, Precomputed
from structkit.operators import Covariance
from structkit.regressors import (
    Forest,
    FourierRidge,
    KernelRidge,
    LinearRidge,
    LocalRidge,
    NadarayaWatson,
    Neighbors,
    NystromRidge,
    OperatorKernelRidge,
    SketchedRidge,
    SparseRidge,
    Transformed,
    default_regressor,
)
from structkit.regressors._ridge import _remembered

SMOOTHERS = [
    KernelRidge(),
    KernelRidge(filter="landweber"),
    KernelRidge(rank_tol=1e-2),
    LinearRidge(),
    LinearRidge(solver="dual"),
    LinearRidge(solver="cg", tol=1e-12),
    LinearRidge(reg=0),
    LocalRidge(cell_size=20),
    NystromRidge(n_centers=20, random_state=0),
    NystromRidge(n_centers=20, centers="pivoted", solver="cg", tol=1e-12, random_state=0),
    NystromRidge(n_centers=20, filter="iterated", random_state=0),
    FourierRidge(n_components=30, random_state=0),
    SketchedRidge(n_components=15, random_state=0),
    Neighbors(),
    NadarayaWatson(),
    Forest(ExtraTreesRegressor(5, min_samples_leaf=3), random_state=0),
]


def expected_failures(regressor):
    if isinstance(getattr(regressor, "kernel", None), Precomputed):
        reason = "the check passes an indefinite matrix, which is refused"
        return dict.fromkeys(["check_positive_only_tag_during_fit", "check_estimators_dtypes"], reason)
    reason = "a weight scales a row's say, but does not repeat it among neighbours or in a tree"
    kinds = ("dense", "sparse") if isinstance(regressor, Forest | Neighbors) else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [
        KernelRidge(),
        KernelRidge(Precomputed()),
        KernelRidge(operator=Covariance()),
        LinearRidge(),
        NystromRidge(),
        FourierRidge(n_components=150),
        SketchedRidge(),
        OperatorKernelRidge(tol=1e-12),
        Neighbors(),
        NadarayaWatson(),
        Forest(ExtraTreesRegressor(4)),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("regressor", SMOOTHERS, ids=repr)
@pytest.mark.parametrize("weighted", [True, False])
def test_estimates_are_weighted_sums_of_the_targets(problem, rng, small_tiles, regressor, weighted):
    X, T, Q = problem
    w = rng.integers(0, 3, 50) if weighted else None
    model = clone(regressor).fit(X, T, w)
    alpha = model.weights(Q)
    assert_allclose(alpha @ T, model.predict(Q), atol=1e-8)
    assert_allclose(alpha.sum(axis=1), 1)
    if weighted:
        assert not alpha[:, w == 0].any()
    if not isinstance(regressor, Forest):  # whose leaves depend on the targets
        assert_allclose(clone(regressor).fit(X, sparse.eye_array(50, 70), w).predict(Q)[:, :50], alpha, atol=1e-8)


@pytest.mark.parametrize("regressor", SMOOTHERS, ids=repr)
def test_the_form_of_the_data_changes_nothing(rng, regressor):
    X, T = rng.integers(0, 999, (60, 12)) * (rng.uniform(size=(60, 12)) < 0.4), rng.integers(0, 9, (40, 2))
    X[:, 0] = rng.permutation(60) * 7 + 1
    expected = clone(regressor).fit(1.0 * X[:40], 1.0 * T).predict(1.0 * X[40:])
    read_only = np.asfortranarray(X, dtype=np.float32)
    read_only.flags.writeable = False
    forms = [X.tolist(), pd.DataFrame(X).add_prefix("f"), read_only, X.astype(np.uint16), X + 1e8 * np.eye(12)[0]]
    if not isinstance(regressor, Forest):  # whose splitter draws differently on sparse data
        forms.append(sparse.csc_matrix(X))
    for table in forms:
        assert_allclose(clone(regressor).fit(table[:40], T.tolist()).predict(table[40:]), expected, atol=1e-6)


LEAVE_ONE_OUT = {
    "kernel": lambda reg, **options: KernelRidge(Gaussian(0.3), reg=reg, **options),
    "primal": lambda reg, **options: LinearRidge(reg=reg, **options),
    "nystrom": lambda reg, **options: NystromRidge(Gaussian(0.3), centers=np.eye(8, 4, -2), reg=reg, **options),
}


@pytest.mark.parametrize("kind", LEAVE_ONE_OUT)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("wide", [True, False])
def test_ridge_leave_one_out_equals_refits(problem, rng, small_tiles, kind, intercept, weighted, wide):
    X, T = problem[0][:25], rng.normal(size=(25, 30)) if wide else problem[1][:25]
    w, rows = rng.uniform(0.2, 3, 25) if weighted else None, [20, 3, 4, 11]
    regs = [1e-4, 0.3] + [0.0] * (kind == "primal")
    path = LEAVE_ONE_OUT[kind](None, fit_intercept=intercept).loo_path(X, sparse.csr_array(T), regs, rows, w)
    for reg, found in zip(regs, path, strict=True):
        make = lambda share, reg=reg: LEAVE_ONE_OUT[kind](reg / share, fit_intercept=intercept)  # noqa: E731
        assert_allclose(found, refit_without_each(make, X, T, w)[rows], atol=1e-8)


@pytest.mark.parametrize(
    "regressor",
    [
        FourierRidge(n_components=12, random_state=0),
        SketchedRidge(n_components=9, random_state=0),
        KernelRidge(rank_tol=0.1),
    ],
)
def test_leave_one_out_holds_the_features_fixed(problem, rng, regressor):
    X, T, w = problem[0][:25], problem[1][:25], rng.uniform(0.2, 3, 25)
    F = clone(regressor).fit(X, T, w).solution_.features(X)
    expected = refit_without_each(lambda share: LinearRidge(reg=0.01 / share), F, T, w)
    assert_allclose(regressor.leave_one_out(X, T, None, w)(0.01), expected, atol=1e-8)


def test_wide_linear_leave_one_out_equals_refits(rng):
    X, T = rng.normal(size=(15, 40)), rng.normal(size=(15, 2))
    expected = refit_without_each(lambda share: LinearRidge(reg=0.5 / share), X, T)
    assert_allclose(LinearRidge().leave_one_out(X, T)(0.5), expected, atol=1e-10)


@pytest.mark.parametrize("weighted", [True, False])
def test_local_leave_one_out_equals_refits(problem, rng, weighted):
    X, T, w = problem[0], problem[1], rng.uniform(0.2, 3, 50) if weighted else None
    for k, found in zip([1, 45, 4], Neighbors().loo_path(X, T, [1, 45, 4], sample_weight=w), strict=True):
        assert_allclose(found, refit_without_each(lambda _, k=k: Neighbors(k), X, T, w))
    for gamma in (0.5, 1e4):
        model = NadarayaWatson(Gaussian(gamma))
        assert_allclose(model.leave_one_out(X, T, None, w)(None), refit_without_each(lambda _, m=model: m, X, T, w))


@pytest.mark.parametrize("regressor", [KernelRidge(filter="nu"), KernelRidge(operator=Covariance()), Forest()])
def test_no_shortcut_is_offered_where_none_is_exact(problem, regressor):
    with pytest.raises(IncompatibleError, match="folds"):
        regressor.leave_one_out(*problem[:2])


@pytest.mark.parametrize("regressor", [*SMOOTHERS[:3], SMOOTHERS[7], KernelRidge(operator=Covariance())], ids=repr)
def test_a_validation_path_equals_separate_fits(problem, regressor):
    X, T, Q = problem
    path = regressor.validation_path(X, T, Q)
    for reg in (0.1, 1e-9, 1e-3):
        assert_allclose(path(reg), clone(regressor).set_params(reg=reg).fit(X, T).predict(Q), atol=1e-6)


@pytest.mark.parametrize("solver", ["primal", "dual", "cg"])
@pytest.mark.parametrize("d", [6, 80])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_linear_ridge_is_scikit_learns(rng, small_tiles, solver, d, store, intercept):
    X, T, w = (
        rng.normal(size=(40, d)) * (rng.uniform(size=(40, d)) < 0.3),
        rng.normal(size=(40, 2)),
        rng.uniform(size=40),
    )
    tolerance = {"tol": 1e-12} if solver == "cg" else {}
    ours = LinearRidge(reg=0.05, solver=solver, fit_intercept=intercept, **tolerance).fit(store(X), T, w)
    theirs = Ridge(0.05 * w.sum(), fit_intercept=intercept).fit(X, T, w)
    assert ours.solver_ == solver
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-9)
    assert_allclose(ours.predict(store(X[:9])), theirs.predict(X[:9]), atol=1e-9)


@pytest.mark.parametrize("shape", ["tall", "wide", "collinear", "mixed units"])
def test_least_squares_has_the_least_norm(rng, shape):
    X, y = rng.normal(size=(30, 50 if shape == "wide" else 5)), rng.normal(size=30)
    if shape == "collinear":
        X[:, 1], X[:, 4] = 3 * X[:, 0], 7
    elif shape == "mixed units":
        X *= [1e-5, 1, 1, 1, 1e5]
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    assert_allclose(LinearRidge(reg=0).fit(X, y).coef_, expected, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("centers", ["uniform", "pivoted"])
@pytest.mark.parametrize("reg", [1e-2, 1e-8])
@pytest.mark.parametrize("d", [1, 4])
def test_nystrom_on_every_row_is_the_exact_fit(problem, small_tiles, centers, reg, d):
    X, T, Q = problem[0][:, :d].copy(), problem[1], problem[2][:, :d] / 2
    X[40:] = X[:10]
    found = NystromRidge(centers=centers, reg=reg, random_state=0).fit(X, T).predict(Q)
    assert_allclose(found, KernelRidge(reg=reg).fit(X, T).predict(Q), atol=1e-5)


def test_nystrom_is_ridge_on_whitened_kernel_columns(problem, small_tiles):
    X, T, Q = problem
    whitener = np.linalg.inv(np.linalg.cholesky(gaussian(X[:10], X[:10], 0.3))).T
    expected = feature_weights(*(gaussian(rows, X[:10], 0.3) @ whitener for rows in (X, Q)), 1e-3) @ T
    for centers in (X[:10], X[:10].tolist(), np.arange(10)):
        assert_allclose(NystromRidge(Gaussian(0.3), centers=centers, reg=1e-3).fit(X, T).predict(Q), expected)


@pytest.mark.parametrize("centers", ["uniform", "pivoted"])
def test_nystrom_takes_a_precomputed_kernel(rng, centers):
    X, T, Q = rng.normal(size=(60, 3)), rng.normal(size=(60, 2)), rng.normal(size=(9, 3))
    options = {"n_centers": 10, "centers": centers, "random_state": 3}
    found = NystromRidge(Precomputed(), **options).fit(gaussian(X, X, 0.3), T).predict(gaussian(Q, X, 0.3))
    assert_allclose(found, NystromRidge(Gaussian(0.3), **options).fit(X, T).predict(Q))


def test_pivoted_centres_find_a_small_cluster(rng):
    X = rng.normal(size=(100, 2)) / 100
    X[:2] += 5
    for seed in range(5):
        model = NystromRidge(Gaussian(1.0), n_centers=10, centers="pivoted", random_state=seed).fit(X, X[:, 0])
        assert_allclose(model.predict(X[:1]), 5, atol=0.1)


def test_falkon_equals_the_direct_solve_or_says_so(rng):
    X = rng.normal(size=(3000, 5))
    T, options = np.sin(X[:, :2]), {"n_centers": 100, "random_state": 0}
    falkon = NystromRidge(solver="cg", **options).fit(X, T)
    assert falkon.converged_
    assert 1 < falkon.n_iter_ < 40
    assert_allclose(falkon.predict(X), NystromRidge(solver="direct", **options).fit(X, T).predict(X), atol=1e-6)
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        assert not NystromRidge(solver="cg", max_iter=2, **options).fit(X, T).converged_


@pytest.mark.parametrize("kernel", [Gaussian(0.2), Laplacian(0.2), Matern(0.5, 0.5), Matern(2.5, 0.5)])
def test_fourier_features_approximate_their_kernel(problem, kernel):
    X, T, _ = problem
    F = FourierRidge(kernel, n_components=1500, random_state=0).fit(X, T).solution_.features(X)
    assert abs(F @ F.T - kernel(X)).mean() < 0.03


def test_a_full_dense_sketch_is_the_exact_fit(problem):
    X, T, Q = problem
    found = SketchedRidge(Gaussian(1.0), density=1, random_state=0).fit(X, T).predict(Q)
    assert_allclose(found, KernelRidge(Gaussian(1.0)).fit(X, T).predict(Q), atol=1e-6)


def iterate(name, K, T, shift):
    """Each filter as the iteration that defines it."""
    n, step = len(K), 1 / np.linalg.eigvalsh(K)[-1]
    C = before = np.zeros(T.shape)
    if name == "cutoff":
        return np.linalg.pinv(K, rcond=shift * step, hermitian=True) @ T
    for i in range(
        1, {"iterated": 3, "landweber": int(1 / (step * shift)) + 1, "nu": int((step * shift) ** -0.5) + 1}[name] + 1
    ):
        if name == "iterated":
            C = np.linalg.solve(K + shift * np.eye(n), T + shift * C)
        elif name == "landweber":
            C = C + step * (T - K @ C)
        else:
            momentum = (i - 1) * (2 * i - 3) / ((i + 1) * (2 * i + 3)) * (2 * i + 1) / (2 * i - 1)
            before, C = (
                C,
                C + momentum * (C - before) + 4 * i * (2 * i + 1) / ((i + 1) * (2 * i + 3)) * step * (T - K @ C),
            )
    return C


@pytest.mark.parametrize("name", ["iterated", "landweber", "nu", "cutoff"])
@pytest.mark.parametrize("kind", [KernelRidge, NystromRidge])
def test_filters_equal_their_iterations(problem, name, kind):
    X, T, Q = problem
    X[40:] = X[:10]
    C = iterate(name, gaussian(X, X, 0.3), T - T.mean(axis=0), 50 * 1e-3)
    found = kind(Gaussian(0.3), reg=1e-3, filter=name).fit(X, T).predict(Q)
    assert_allclose(found, gaussian(Q, X, 0.3) @ C + T.mean(axis=0), atol=1e-8)


def test_filters_at_their_limits():
    values = np.array([0.0, 1e-20, 2.0])
    assert_allclose(IteratedRidge(1)(values, 0.5), 1 / (values + 0.5))
    assert_allclose(IteratedRidge(4)(values, 0.5)[:2], 8)
    assert_allclose(Landweber(7)(values, 1.0), [3.5, 3.5, 0.5])
    assert_allclose(NuMethod(2.0, n_iter=400)(np.array([0.5, 2.0]), 1.0), [2, 0.5], rtol=1e-6)
    assert_allclose(CutOff()(values, 0.5), [0, 0, 0.5])


def test_local_averages_equal_their_definitions(problem):
    X, T, Q = problem
    assert_allclose(Neighbors(7).fit(X, T).predict(Q), KNeighborsRegressor(7).fit(X, T).predict(Q))
    for kernel in (Gaussian(0.7), Laplacian(0.7), Matern(1.5, 0.7), Matern(0.9, 0.7), Polynomial(2, 1.0)):
        K = kernel(Q, X)
        assert_allclose(NadarayaWatson(kernel).fit(X, T).weights(Q), K / K.sum(axis=1, keepdims=True), atol=1e-14)
    forest = ExtraTreesRegressor(8, min_samples_leaf=3, random_state=0)
    assert_allclose(Forest(forest).fit(X, T).predict(Q), forest.fit(X - X.mean(0), T).predict(Q - X.mean(0)))


@pytest.mark.parametrize(
    "regressor",
    [
        KernelRidge(operator=Covariance(), filter="nu"),
        KernelRidge(filter=Landweber(5), reg=0.1),
        LinearRidge(solver="primal", tol=1e-3),
        LinearRidge(solver="dual", reg=0),
        NystromRidge(solver="direct", max_iter=5),
        NystromRidge(solver="cg", filter="nu"),
        NystromRidge(centers=np.eye(4), n_centers=9),
        FourierRidge(Polynomial()),
        NadarayaWatson(Linear()),
        Forest(Ridge()),
    ],
    ids=repr,
)
def test_an_option_that_cannot_be_used_is_refused(problem, regressor):
    with pytest.raises(IncompatibleError):
        regressor.fit(*problem[:2]).predict(problem[2])


def test_the_default_depends_on_the_rows_and_not_on_free_memory(monkeypatch):
    monkeypatch.setattr(_memory, "available_bytes", lambda: 10**8)
    exact = [(20_000, False, 10**6), (100_000, False, 26), (100_000, True, 26, 100)]
    local, rest = [(10**6, True, 26, 16), (100_000, False, 500)], [(30_000, False, 30_000), (10**6, True, 1, 1000)]
    for kind, cases in [(KernelRidge, exact), (LocalRidge, local), (NystromRidge, rest)]:
        assert {type(default_regressor(*case)) for case in cases} == {kind}


def test_the_linear_kernel_is_linear_ridge(problem):
    X, T, Q = problem
    expected = ridge_weights(X @ X.T, Q @ X.T, 0.01) @ T
    for model in (KernelRidge(Linear(), reg=0.01), LinearRidge(reg=0.01)):
        assert_allclose(model.fit(X, T).predict(Q), expected)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model", [KernelRidge(), LinearRidge(), *(FourierRidge(n_components=m, random_state=0) for m in (20, 90))]
)
def test_what_weights_remembers_changes_nothing_and_dies_with_the_fit(problem, rng, monkeypatch, model, store):
    X, T, Q = problem
    model, sample_weight = clone(model), rng.integers(3, size=len(X))
    pickled, held = pickle.dumps(model.fit(store(X), T, sample_weight)), len(_remembered._VALUES)
    first = model.weights(Q)
    assert_array_equal(model.weights(Q), first)
    assert model.solution_ in _remembered._VALUES
    assert len(pickle.dumps(model)) == len(pickled)
    assert_allclose(model.fit(store(X[::-1]), T[::-1]).weights(Q) @ T[::-1], model.predict(Q), atol=1e-8)
    del model
    gc.collect()
    assert len(_remembered._VALUES) <= held
    monkeypatch.setattr(_remembered, "_MOST_BYTES", 0)
    assert_allclose(pickle.loads(pickled).weights(Q), first, atol=1e-8)


@pytest.mark.parametrize(("offset", "code", "count"), [(0, 999_999_999, 4), (0, 999_999_999, 120), (1e9, -1, 20)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_code_for_unknown_merges_no_values_in_a_forest(rng, offset, code, count, store):
    X, Q = rng.uniform(size=(2, 200, 1))
    y, truth = np.sin(6 * X[:, 0]), np.sin(6 * Q[:, 0])
    X += offset
    X[:count] = code
    assert Forest(ExtraTreesRegressor(5), random_state=0).fit(store(X), y).score(store(Q + offset), truth) > 0.9


LOW_RANK = [
    NystromRidge(random_state=0),
    NystromRidge(centers="pivoted", random_state=0),
    SketchedRidge(random_state=0),
    KernelRidge(rank_tol=1e-12),
]


@pytest.mark.parametrize("regressor", LOW_RANK, ids=repr)
@pytest.mark.parametrize("kernel", [cdist, lambda X, Z: 1 + cdist(X, Z), lambda X, Z: np.tanh(X @ Z.T)])
def test_low_rank_fits_refuse_an_indefinite_kernel(problem, regressor, kernel):
    with pytest.raises(ValueError, match="not positive semidefinite"):
        clone(regressor).set_params(kernel=kernel).fit(*problem[:2])


@pytest.mark.parametrize("regressor", LOW_RANK, ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("gamma", [1e-3, 1.0])
def test_low_rank_fits_take_a_rounded_kernel(rng, regressor, dtype, gamma):
    X = rng.normal(size=(150, 2))
    K = gaussian(X, X, gamma).astype(dtype).astype(float)
    assert np.isfinite(clone(regressor).set_params(kernel=Precomputed()).fit(K, X).predict(K)).all()


@pytest.mark.parametrize("normalize", ["features", "rows"])
@pytest.mark.parametrize("regressor", [*SMOOTHERS, OperatorKernelRidge()], ids=repr)
def test_a_model_shares_no_part_of_a_sparse_table(problem, regressor, normalize):
    X, T, Q = problem
    X, model = sparse.csr_array(X * (X > -0.5)), clone(regressor)
    if "kernel" in model.get_params():
        model.set_params(kernel=Gaussian(normalize=normalize))
    before = model.fit(X, T).predict(Q)
    X.data[::2] = 0
    X.eliminate_zeros()
    assert_array_equal(model.predict(Q), before)


@pytest.mark.parametrize("first", [0.0, np.nan])
def test_a_score_matches_columns_by_name(problem, first):
    X, Y = problem[0], pd.DataFrame(problem[1], columns=list("abc"))
    given = Y.copy()
    given.iloc[0, 0] = first
    model = (KernelRidge() if np.isnan(first) else Transformed(StandardScaler(), KernelRidge())).fit(X, given)
    assert model.score(X, Y[list("cab")]) == model.score(X, Y)


def test_sparse_ridge_keeps_the_coefficients_of_small_targets(rng):
    X = sparse.csr_array(1.0 * (rng.uniform(size=(200, 20)) < 0.2))
    T, units = 1.0 * (X @ rng.normal(size=(20, 4)) > 0), [1, 1e-4, 1e-12, 0]
    assert_allclose(SparseRidge().fit(X, T * units).predict(X), SparseRidge().fit(X, T).predict(X) * units, rtol=1e-3)


@pytest.mark.parametrize("kind", [KernelRidge, LinearRidge])
def test_a_filter_that_is_not_finite_is_named(problem, kind):
    class Inverse(Filter):
        def __call__(self, values, shift):
            return 1 / np.where(values > 1e-9, values, np.nan)

    with pytest.raises(ValueError, match=r"filter Inverse.* NaN"):
        kind(filter=Inverse()).fit(problem[0][:, [0, 0]], problem[1])


def test_strings_have_no_fourier_features():
    with pytest.raises(IncompatibleError, match="no Fourier features"):
        FourierRidge().fit(["one", "two"], [1.0, 2.0])
