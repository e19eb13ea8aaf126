"""Kernel ridge by passes over the kernel matrix, against plain float64 solves."""

import pickle

import numpy as np
import pytest
from naive_ridge import gaussian, ridge_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit import IncompatibleError, TooLargeError
from structkit._backend import _memory, _tiling
from structkit._linalg import NotPositiveDefiniteError, _gram, _iterative, _system
from structkit.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial, Precomputed, Substrings, Warped
from structkit.operators import ConditionalCovariance, Covariance, Fixed
from structkit.regressors import KernelRidge

pytestmark = pytest.mark.solver


def relative_error(found, expected):
    return (np.abs(found - expected).max(axis=0) / np.abs(expected).max(axis=0)).max()


@pytest.fixture
def iterating(monkeypatch):
    """Iterations are always the cheaper, and a few hundred rows have many groups and tiles."""
    monkeypatch.setattr(_tiling, "HOST", _tiling.Tiling(rows=48, columns=24, block=48, strip=24, band=8))
    monkeypatch.setattr(_system, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(_system, "iteration_costs", lambda *_: (0.0, 1.0))


@pytest.fixture
def data(rng):
    X = rng.normal(size=(410, 4))
    return X, np.sin(X @ rng.normal(size=(4, 3))) + rng.normal(size=(410, 3)) / 10 + 2, rng.normal(size=(23, 4))


def factored(model, *arguments):
    """A copy of the model, fitted without iterations."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_system, "_FEWEST_ROWS", np.inf)
        fitted = KernelRidge(**model.get_params(deep=False)).fit(*arguments)
    assert fitted.solver_ != "cg"
    return fitted


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("width", [1, 12, 70])
def test_equals_a_plain_solve(data, rng, iterating, either_product, intercept, weighted, width):
    X, _, Q = data
    T = np.sin(X @ rng.normal(size=(4, width))) * 10.0 ** rng.integers(-30, 30, width)
    w = rng.integers(0, 4, len(X)).astype(float) if weighted else None
    model = KernelRidge(Gaussian(0.3), reg=1e-4, fit_intercept=intercept).fit(X, T, w)
    alpha = ridge_weights(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), 1e-4, intercept, w)
    assert model.solver_ == "cg"
    assert 0 < model.n_iter_ < 40
    assert relative_error(model.predict(Q), alpha @ T) < 1e-6
    assert_allclose(pickle.loads(pickle.dumps(model)).weights(Q), alpha, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "form"),
    [
        (Laplacian(), np.asarray),
        (Matern(0.5), lambda X: X + 1e8),
        (Matern(2.5, normalize="features"), lambda X: X.astype(np.float32)),
        (Gaussian(), lambda X: sparse.csr_array(X * (X > 1))),
        (Linear(), np.asarray),
        (Polynomial() * Gaussian() + 2, np.asarray),
        (lambda A, B: gaussian(A, B, 0.3), np.asarray),
        (Precomputed(), lambda X: gaussian(X, X[:400], 0.3)),
        (Substrings(), lambda X: [f"{abs(row[0]):.5f}" for row in X]),
    ],
)
def test_serves_every_kernel(data, iterating, kernel, form):
    X, T = form(data[0]), data[1][:400]
    model = KernelRidge(kernel).fit(X[:400], T)
    assert model.solver_ == "cg"
    assert relative_error(model.predict(X[400:]), factored(model, X[:400], T).predict(X[400:])) < 1e-6


HARD = {
    "plain": lambda X, rng: (X, 1, None),
    "duplicates": lambda X, rng: (X[rng.integers(60, size=len(X))], 1, None),
    "identical": lambda X, rng: (0 * X, 1, None),
    "tight clusters": lambda X, rng: (X[rng.integers(8, size=len(X))] + 1e-4 * X, 1, None),
    "far clusters": lambda X, rng: (X + 1e7 * rng.integers(2, size=(len(X), 1)), 1, None),
    "narrow": lambda X, rng: (X, 300, None),
    "wide": lambda X, rng: (X, 1e-3, None),
    "extreme weights": lambda X, rng: (X, 1, 10.0 ** rng.uniform(-8, 8, len(X))),
    "one heavy row": lambda X, rng: (X, 1, np.r_[1e9, np.ones(len(X) - 1)]),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("kernel", [Gaussian, Laplacian])
@pytest.mark.parametrize("reg", [1e-10, 1e-6, 1e-2])
def test_hard_cases_agree_with_cholesky(data, rng, iterating, case, kernel, reg):
    X, scale, w = HARD[case](data[0], rng)
    T, Q = data[1], np.vstack([X[:20], X[20:40] + 0.05 * data[2][:20]])
    model = KernelRidge(kernel(0.3 * scale), reg=reg).fit(X, T, w)
    assert model.solver_ == "cg"
    assert relative_error(model.predict(Q), factored(model, X, T, w).predict(Q)) < 1e-6


def test_constant_and_repeated_targets(data, iterating):
    X, T, Q = data
    T = np.c_[T[:, 0], T[:, 0], 1 - T[:, 0], np.zeros(len(X)), np.full(len(X), 3.0)]
    model = KernelRidge().fit(X, T)
    assert model.solver_ == "cg"
    assert_allclose(model.predict(Q), factored(model, X, T).predict(Q), atol=1e-6)


@pytest.mark.parametrize("operator", [Covariance(), ConditionalCovariance(), Fixed(np.diag([1e3, 1e-3, 0]))])
def test_operators(data, iterating, operator):
    X, T, Q = data
    model = KernelRidge(operator=operator).fit(X, T, np.arange(len(X)))
    expected = factored(model, X, T, np.arange(len(X)))
    assert model.solver_ == "cg"
    assert relative_error(model.predict(Q), expected.predict(Q)) < 1e-6
    if operator.linear:
        assert_allclose(model.weights(Q), expected.weights(Q), atol=1e-6)


@pytest.mark.parametrize("reg", [1e-4, 1e-9])
def test_memory_and_threads_change_no_bit(data, iterating, monkeypatch, reg):
    X, T, Q = data
    held, build = [], _gram.Strips.__init__
    monkeypatch.setattr(
        _gram.Strips, "__init__", lambda own, *rest: (build(own, *rest), held.append(own.__sizeof__()))[0]
    )
    answers = []
    for room, n_jobs in [(1e9, 1), (1.4e6 if reg < 1e-6 else 0.9e6, 3), (0, 2)]:
        monkeypatch.setattr(_iterative, "available_bytes", lambda room=room: room)
        answers.append(KernelRidge(Laplacian(), reg=reg, n_jobs=n_jobs).fit(X, T).predict(Q))
    assert held[0] > held[1] > held[2]
    assert_array_equal(answers[0], answers[1])
    assert_array_equal(answers[0], answers[2])


def test_float32_that_misleads_is_caught(data, iterating, monkeypatch):
    monkeypatch.setattr(_iterative, "_ROUGHNESS", np.inf)
    X, T, Q = data
    model = KernelRidge(Gaussian(0.05), reg=1e-10).fit(X, T)
    assert model.solver_ == "cg"
    assert relative_error(model.predict(Q), factored(model, X, T).predict(Q)) < 1e-6


@pytest.mark.parametrize("operator", [None, Covariance()])
def test_a_stall_falls_back_or_is_an_error(data, iterating, monkeypatch, operator):
    monkeypatch.setattr(_system, "MOST_STEPS", 2)
    X, T, Q = data
    model = KernelRidge(operator=operator).fit(X, T)
    assert (model.solver_ != "cg", model.n_iter_) == (True, 0)
    assert_array_equal(model.predict(Q), factored(model, X, T).predict(Q))
    monkeypatch.setattr(_system, "fits_in_memory", lambda _: False)
    with pytest.raises(ValueError, match=r"did not converge.*after 3 steps.*Raise reg"):
        model.fit(X, T)


def test_a_solve_that_is_nearly_done_is_not_thrown_away(data, iterating, monkeypatch):
    X, T, Q = data
    unhurried = KernelRidge(Laplacian(), reg=1e-6).fit(X, T)
    monkeypatch.setattr(_system, "MOST_STEPS", unhurried.n_iter_ - 2)
    model = KernelRidge(Laplacian(), reg=1e-6).fit(X, T)
    assert model.solver_ == "cg"
    assert_array_equal(model.predict(Q), unhurried.predict(Q))


def test_an_indefinite_kernel_is_refused(data, iterating):
    X, T, _ = data
    with pytest.raises(NotPositiveDefiniteError):
        KernelRidge(lambda A, B: np.cos(3 * gaussian(A, B, 0.3) - 3)).fit(X, T)


def test_the_choice_follows_cost_and_memory(monkeypatch):
    def iterates(n, width):
        system = _system.RidgeSystem(_system.Symmetric(n, None, np.empty(0), 50), lambda: None, _iterative.Iterating())
        return system.solve(np.broadcast_to(0.0, (n, width)), 1.0)[1] == "cg"

    monkeypatch.setattr(_system, "solve_ridge", lambda *_: (None, "mixed"))
    monkeypatch.setattr(_system.RidgeSystem, "attempt", lambda *_: 0)
    monkeypatch.setattr(_system, "IterativeSolver", lambda *_: object())
    monkeypatch.setattr(_memory, "available_bytes", lambda: 2e10)
    assert [iterates(*size) for size in [(2000, 2), (14_000, 21), (14_000, 1000), (10**5, 1000)]] == [0, 1, 0, 1]


def test_too_many_rows_are_refused(data, iterating, monkeypatch):
    monkeypatch.setattr(_memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(_memory, "available_bytes", lambda: 1e5)
    with pytest.raises(TooLargeError, match=r"410 rows.*LocalRidge"):
        KernelRidge().fit(*data[:2])


def test_a_validation_path_is_loose_and_shares_its_tiles(data, iterating, monkeypatch):
    X, T, Q = data
    expected = [KernelRidge(reg=reg).fit(X, T) for reg in (1e-2, 1e-3, 1e-4)]
    passes, times = [], _gram.Strips.times
    monkeypatch.setattr(_gram.Strips, "times", lambda own, *rest: (passes.append(own), times(own, *rest))[1])
    path = KernelRidge().validation_path(X, T, Q)
    for model in expected:
        assert relative_error(path(model.reg), model.predict(Q)) < 5e-3
    assert len(set(map(id, passes))) == 1
    assert len(passes) < 0.7 * sum(model.n_iter_ for model in expected)


def test_a_checkpoint_resumes(data, iterating, tmp_path, monkeypatch):
    X, T, Q = data
    model, times = KernelRidge(Laplacian(), checkpoint=tmp_path / "fit"), _gram.Strips.times
    expected, whole, passes = model.fit(X, T).predict(Q), model.n_iter_, []

    def interrupted(*arguments):
        passes.append(None)
        if len(passes) == whole - 2:
            raise KeyboardInterrupt
        return times(*arguments)

    monkeypatch.setattr(_gram.Strips, "times", interrupted)
    monkeypatch.setattr(_iterative.Checkpoint, "is_due", True)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, T)
    with pytest.raises(ValueError, match="other data or parameters"):
        model.fit(X, T[::-1])
    assert relative_error(model.fit(X, T).predict(Q), expected) < 1e-6
    assert model.n_iter_ <= whole / 2
    assert not list(tmp_path.iterdir())
    with pytest.raises(IncompatibleError, match="drop checkpoint"):
        model.fit(X, sparse.eye_array(len(X)))
    with pytest.raises(IncompatibleError, match="drop checkpoint"):
        model.set_params(filter="nu").fit(X, T)


@pytest.mark.parametrize("operator", [None, Covariance()])
def test_runs_on_torch_tensors(data, iterating, monkeypatch, operator):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(_tiling, "DEVICE", _tiling.Tiling(rows=64, columns=40, block=64, strip=8, band=0))
    (X, T, Q), w = data, np.arange(410.0)
    model = KernelRidge(Matern(0.5), operator=operator).fit(torch.asarray(X), torch.asarray(T), w)
    assert model.solver_ == "cg"
    assert relative_error(model.predict(torch.asarray(Q)).numpy(), factored(model, X, T, w).predict(Q)) < 1e-6


def test_a_nugget_allows_float32_passes_over_copies_and_near_copies(iterating, data, monkeypatch):
    X, T, Q = data
    X[:50], X[50:100] = X[100:150], X[150:200] + 1e-9
    kernel = Warped(np.arange(4), [[-5.0] * 4, [5.0] * 4], np.full((2, 4), 0.3), nugget=0.5)
    precisions, strips_in = set(), _iterative.IterativeSolver._strips_in
    monkeypatch.setattr(
        _iterative.IterativeSolver, "_strips_in", lambda *given: precisions.add(given[1]) or strips_in(*given)
    )
    model = KernelRidge(kernel, reg=1e-3).fit(X, T)
    assert (model.solver_, precisions) == ("cg", {"float32"})
    assert relative_error(model.predict(Q), factored(model, X, T).predict(Q)) < 1e-6
