"""The array code that runs on GPUs. Without one it runs on torch's CPU tensors."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit._backend import _array
from structkit._linalg import _refine
from structkit.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial, Precomputed
from structkit.operators import ConditionalCovariance, Covariance, Fixed
from structkit.regressors import FourierRidge, KernelRidge, LinearRidge, Neighbors, NystromRidge, SketchedRidge
from structkit.spaces import Multilabel, Objects


@pytest.fixture(params=["torch", "cupy"])
def put(request, small_tiles):
    if find_spec(request.param) is None:
        pytest.skip(f"needs {request.param}")
    library = import_module(request.param)
    if request.param == "cupy":
        return library.asarray
    return lambda array: library.tensor(array, device="cuda" if library.cuda.is_available() else "cpu")


def assert_on_device_and_close(found, expected, **tolerance):
    assert _array.on_device(found)
    assert_allclose(_array.to_host(found), expected, **{"atol": 1e-7, **tolerance})


@pytest.mark.parametrize(
    "kernel",
    [
        Gaussian(),
        Gaussian(50.0),
        Gaussian(normalize="features"),
        Laplacian(normalize="rows"),
        Matern(0.5),
        Matern(0.7),
        2 * Linear() + Polynomial() * Matern(2.5),
        lambda X, Z: X @ Z.T,
    ],
    ids=lambda kernel: getattr(kernel, "__name__", None) or repr(kernel),
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kernels(put, problem, kernel, dtype):
    X, T, Q = (part.astype(dtype) for part in problem)
    X[40:] = X[:10]
    expected = KernelRidge(kernel, reg=1e-2).fit(X, T).predict(Q)
    found = KernelRidge(kernel, reg=1e-2).fit(put(X), put(T)).predict(put(Q))
    assert_on_device_and_close(found, expected, atol=1e-7 if dtype == np.float64 else 1e-5)


REGRESSORS = [
    KernelRidge(),
    KernelRidge(fit_intercept=False),
    KernelRidge(operator=Covariance()),
    KernelRidge(operator=ConditionalCovariance(), rank_tol=0),
    KernelRidge(operator=Fixed(np.eye(3) + 1)),
    KernelRidge(filter="landweber"),
    NystromRidge(n_centers=20, random_state=0),
    NystromRidge(n_centers=20, centers="pivoted", solver="cg", tol=1e-10, operator=Covariance(), random_state=0),
    FourierRidge(n_components=30, random_state=0),
    SketchedRidge(n_components=10, random_state=0),
    LinearRidge(reg=0),
    LinearRidge(solver="dual"),
    Neighbors(),
]


@pytest.mark.parametrize("regressor", REGRESSORS, ids=repr)
def test_regressors(put, problem, rng, regressor):
    (X, T, Q), w = problem, rng.uniform(size=50)
    X[:, 0], Q[:, 0] = X[:, 0] + 1e6, Q[:, 0] + 1e6
    host, device = clone(regressor).fit(X, T, w), clone(regressor).fit(put(X), T, put(w))
    assert_on_device_and_close(device.predict(put(Q)), host.predict(Q))
    assert_allclose(device.predict(Q), host.predict(Q), atol=1e-7)
    if not isinstance(getattr(regressor, "operator", None), Fixed):
        assert_on_device_and_close(device.weights(put(Q)), host.weights(Q))
    if regressor.has_leave_one_out:
        value = 3 if isinstance(regressor, Neighbors) else 1e-3
        found, expected = (regressor.leave_one_out(rows, T, [4, 2], w)(value) for rows in (put(X), X))
        assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(("reg", "solver"), [(1e-2, "mixed"), (1e-9, "float64")])
def test_mixed_precision(put, problem, monkeypatch, reg, solver):
    X, T, Q = problem
    X[40:] = X[:10]
    expected = KernelRidge(reg=reg).fit(X, T).predict(Q)
    monkeypatch.setattr(_refine, "mixed_precision_pays", lambda *_: True)
    monkeypatch.setattr(_array, "_TENSOR_CORE_SIDE", 4)
    model = KernelRidge(reg=reg).fit(put(X), put(T))
    assert model.solver_ == solver
    assert_on_device_and_close(model.predict(put(Q)), expected, atol=1e-6)


def test_a_precomputed_kernel(put, problem):
    K, y = Gaussian()(problem[0]), problem[1][:, 0]
    found = KernelRidge(Precomputed()).fit(put(K), put(y)).predict(put(K[:5]))
    assert_on_device_and_close(found, KernelRidge(Precomputed()).fit(K, y).predict(K[:5]))


@pytest.mark.parametrize("space", [Multilabel("f1"), Objects()])
def test_predictors(put, problem, space):
    X, Y, Q = problem[0], 1 * (problem[1] > 2), problem[2]
    for model in (StructuredPredictor(space), StructuredPredictorCV(space, KernelRidge(Gaussian(0.2)))):
        assert_array_equal(clone(model).fit(put(X), put(Y)).predict(put(Q)), model.fit(X, Y).predict(Q))


def test_bad_input_is_named(put, problem):
    X, T, _ = problem
    with pytest.raises(ValueError, match="positive definite"):
        KernelRidge(Precomputed()).fit(put(-np.eye(50)), T)
    X[7, 0] = np.nan
    with pytest.raises(ValueError, match="X has NaN or infinity in row 7"):
        KernelRidge().fit(put(X), T)


@pytest.mark.parametrize("model", [KernelRidge(n_jobs=2), FourierRidge(n_components=300, random_state=0, n_jobs=2)])
def test_torchs_modes_hold_throughout_a_call(rng, small_tiles, model):
    torch = pytest.importorskip("torch")
    X, Q = rng.normal(size=(200, 3)), rng.normal(size=(3000, 3))
    predictor = StructuredPredictor(Multilabel(), model)
    expected = clone(model).fit(X, X).predict(Q), predictor.fit(X, X > 0).predict_embedding(Q)
    with torch.inference_mode():
        assert_on_device_and_close(clone(model).fit(torch.tensor(X), X).predict(torch.tensor(Q)), expected[0])
        assert_allclose(
            predictor.fit(torch.tensor(X), X > 0).predict_embedding(torch.tensor(Q)), expected[1], atol=1e-7
        )
