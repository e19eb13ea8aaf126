import numpy as np
import pytest
from naive_ridge import block_predictions, covariance, gaussian, kadri_weights, kronecker_predictions
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from structkit import IncompatibleError, StructuredPredictor
from structkit._linalg import pivoted_cholesky
from structkit.kernels import CurlFree, DivergenceFree, Gaussian, Linear, Polynomial
from structkit.operators import ConditionalCovariance, Covariance, Fixed
from structkit.regressors import KernelRidge, LinearRidge, NystromRidge, OperatorKernelRidge
from structkit.regressors._ridge import _dual, _operator_kernel, _primal
from structkit.spaces import Multilabel, Objects, OutputKernel

SINGULAR = np.array([[2.0, -1, 1], [-1, 1, 0], [1, 0, 1]])
OPERATORS = [Covariance(), ConditionalCovariance(0.01), Fixed(SINGULAR)]
FULL_RANK = {
    "exact": lambda **options: KernelRidge(Gaussian(0.3), **options),
    "pivoted": lambda **options: KernelRidge(Gaussian(0.3), rank_tol=0, **options),
    "nystrom": lambda **options: NystromRidge(Gaussian(0.3), **options),
    "falkon": lambda **options: NystromRidge(Gaussian(0.3), solver="cg", tol=1e-11, **options),
}


def expected_predictions(K, K_query, T, operator, reg, intercept):
    mean = T.mean(axis=0) * intercept
    A = SINGULAR if isinstance(operator, Fixed) else covariance(K, T - mean, getattr(operator, "eps", None))
    return kronecker_predictions(K, K_query, T - mean, A, reg) + mean


@pytest.fixture(params=["band", "eigenbasis"])
def either_form(request, monkeypatch, small_tiles):
    for module in (_dual, _primal):
        monkeypatch.setattr(module, "wants_eigenbasis", lambda *_: request.param == "eigenbasis")


@pytest.mark.parametrize("route", FULL_RANK)
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("intercept", [True, False])
def test_equals_the_kronecker_system(problem, rng, either_form, route, operator, intercept):
    X, T, Q = problem
    counts = rng.integers(0, 3, len(X))
    model = FULL_RANK[route](reg=1e-2, operator=operator, fit_intercept=intercept).fit(X, T, counts)
    repeated = X.repeat(counts, axis=0)
    K, K_query = gaussian(repeated, repeated, 0.3), gaussian(Q, repeated, 0.3)
    expected = expected_predictions(K, K_query, T.repeat(counts, axis=0), operator, 1e-2, intercept)
    assert_allclose(model.predict(Q), expected, atol=1e-8)
    if isinstance(operator, Fixed):
        with pytest.raises(IncompatibleError, match="no weights"):
            model.weights(Q)
    else:
        assert_allclose(model.weights(Q) @ T, expected, atol=1e-7)


@pytest.mark.parametrize("solver", ["primal", "dual", "cg"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_linear_ridge_takes_operators(problem, solver, operator):
    X, T, Q = problem
    X0, Q0 = X - X.mean(axis=0), Q - X.mean(axis=0)
    found = LinearRidge(reg=0.1, operator=operator, solver=solver).fit(X + 100, T).predict(Q + 100)
    assert_allclose(found, expected_predictions(X0 @ X0.T, Q0 @ X0.T, T, operator, 0.1, True), atol=1e-5)


@pytest.mark.parametrize("route", ["exact", "pivoted"])
@pytest.mark.parametrize("eps", [None, 0.02])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kernel", [Gaussian(0.4), Polynomial(2, 1.0), Linear()])
def test_output_kernels_equal_kadris_system(problem, rng, either_form, route, eps, intercept, kernel):
    X, Y, Q = problem[0][:14], problem[1][:14], problem[2]
    Y[5], X[7] = Y[2], X[3]
    operator = Covariance() if eps is None else ConditionalCovariance(eps)
    regressor = FULL_RANK[route](reg=1e-2, operator=operator, fit_intercept=intercept)
    model = StructuredPredictor(Objects(OutputKernel(kernel)), regressor).fit(X, Y)
    H = np.eye(14) - intercept / 14
    beta = kadri_weights(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), H @ kernel(Y) @ H, 1e-2, eps) @ H + intercept / 14
    assert_allclose(model.weights(Q), beta, atol=1e-7)
    Z = Y + rng.normal(size=Y.shape) / 3
    scores = kernel(Z).diagonal() - 2 * beta @ kernel(Y, Z)
    risks = model.predict_risk(Q, Z)
    assert_allclose(risks - risks[:, :1], scores - scores[:, :1], atol=1e-6)
    assert_allclose(model.predict(Q, Z), Z[scores.argmin(axis=1)])


@pytest.mark.parametrize("operator", OPERATORS[:2])
def test_more_outputs_than_rows(problem, rng, operator):
    X, T, Q = problem[0][:8], rng.normal(size=(8, 20)), problem[2]
    model = KernelRidge(Gaussian(0.3), reg=1e-2, operator=operator).fit(X, T)
    expected = expected_predictions(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), T, operator, 1e-2, True)
    assert_allclose(model.predict(Q), expected)
    assert_allclose(model.weights(Q) @ T, expected)


def test_a_fixed_operator_acts_on_the_labels_alone(problem):
    X, T, Q = problem
    model = StructuredPredictor(Multilabel(), KernelRidge(Gaussian(0.3), reg=0.01, operator=Fixed(SINGULAR)))
    Y = 1.0 * (T > 2)
    expected = expected_predictions(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), Y, Fixed(SINGULAR), 0.01, True)
    assert_allclose(model.fit(X, Y).predict(Q), expected > 0.5)


@pytest.mark.parametrize(
    ("matrix", "message"), [(np.eye(2), "3 columns"), (np.tri(3), "not symmetric"), (-np.eye(3), "semidefinite")]
)
def test_a_bad_fixed_matrix_is_refused(problem, matrix, message):
    with pytest.raises(ValueError, match=message):
        KernelRidge(operator=Fixed(matrix)).fit(*problem[:2])


def test_constant_targets_have_a_zero_operator(problem):
    X, _, Q = problem
    assert_allclose(KernelRidge(operator=Covariance()).fit(X, np.full((50, 2), 3.0)).predict(Q), 3)


@pytest.mark.parametrize("tolerance", [0.3, 1e-2, 1e-6])
@pytest.mark.parametrize("random", [None, np.random.RandomState(0)])
def test_the_rank_is_the_least_that_meets_the_tolerance(rng, tolerance, random):
    X = rng.normal(size=(400, 2))
    K = gaussian(X, X, 1.0)
    pivots, F = pivoted_cholesky(K.diagonal(), lambda i, j: K[i].take(j, 1), tolerance=tolerance, random=random)
    assert 400 - (F**2).sum() <= tolerance * 400 < 400 - (F[:, :-1] ** 2).sum()
    assert_allclose(F[pivots] @ F.T, K[pivots], atol=1e-9)
    assert not np.triu(F[pivots], 1).any()


def test_low_rank_approaches_the_exact_fit(rng):
    X = rng.normal(size=(600, 2))
    T, options = np.sin(X), {"operator": ConditionalCovariance(), "reg": 1e-5}
    exact, low = KernelRidge(**options).fit(X, T), KernelRidge(rank_tol=1e-9, **options).fit(X, T)
    assert low.rank_ < 200
    assert_allclose(low.predict(X), exact.predict(X), atol=1e-4)


def curl_free(x, z):
    u = x - z
    return np.exp(-u @ u / 2) * (np.eye(len(u)) - np.outer(u, u))


def divergence_free(x, z):
    return np.trace(curl_free(x, z)) * np.eye(len(x)) - curl_free(x, z)


def two_terms(x, z):
    return np.exp(-((x - z) ** 2).sum()) * SINGULAR + (x @ z) * np.eye(3)


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (CurlFree(0.5), curl_free),
        (DivergenceFree(0.5), divergence_free),
        ([(Gaussian(1.0), SINGULAR), Linear()], two_terms),
        ([(Gaussian(1.0), Fixed(SINGULAR)), (lambda x, z: x @ z, np.eye(3))], two_terms),
        (two_terms, two_terms),
    ],
)
def test_matrix_valued_kernels_equal_the_block_system(problem, rng, small_tiles, kernel, function):
    X, T, Q = problem[0][:20, :3], problem[1][:20], problem[2][:, :3]
    counts = rng.integers(0, 3, 20)
    model = OperatorKernelRidge(kernel, reg=1e-2).fit(X, T, counts)
    X, T = X.repeat(counts, axis=0), T.repeat(counts, axis=0)
    blocks = [np.block([[function(x, z) for z in X] for x in rows]) for rows in (X, Q)]
    assert model.converged_
    assert_allclose(model.predict(Q), block_predictions(*blocks, T - T.mean(0), 1e-2) + T.mean(0), atol=1e-6)


@pytest.mark.parametrize("operator", OPERATORS)
def test_one_separable_term_is_kernel_ridge(problem, operator):
    X, T, Q = problem
    expected = KernelRidge(Gaussian(), reg=1e-2, operator=operator).fit(X, T).predict(Q)
    assert_allclose(OperatorKernelRidge((Gaussian(), operator), reg=1e-2).fit(X, T).predict(Q), expected, atol=1e-6)


def test_fitted_fields_have_no_curl_or_no_divergence(problem):
    X, T, step = problem[0][:, :3], problem[1], 1e-5 * np.eye(3)

    def jacobian(kernel):
        field = OperatorKernelRidge(kernel).fit(X, T).predict
        return (field(step) - field(-step)) / 2e-5

    gradient, rotation = jacobian(CurlFree()), jacobian(DivergenceFree())
    assert abs(gradient - gradient.T).max() < 1e-6 < abs(gradient.trace())
    assert abs(rotation.trace()) < 1e-6 < abs(rotation - rotation.T).max()


def test_the_block_solver_says_when_it_stops_early(problem):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not OperatorKernelRidge((None, Covariance()), max_iter=2).fit(*problem[:2]).converged_


@pytest.mark.parametrize("weighted", [False, True])
def test_stored_matrices_save_passes_and_change_nothing(problem, rng, monkeypatch, weighted):
    X, T, Q = problem
    weights = rng.integers(0, 3, len(X)) if weighted else None
    model = OperatorKernelRidge([(Gaussian(0.2), Covariance()), Gaussian(1.0)], reg=1e-4)
    stored, passes = model.fit(X, T, weights).predict(Q), model.n_iter_
    monkeypatch.setattr(_operator_kernel, "_STORED_BYTES", 0)
    assert_allclose(model.fit(X, T, weights).predict(Q), stored, atol=1e-6)
    assert 3 * passes < model.n_iter_
