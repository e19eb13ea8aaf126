import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from structkit.kernels import Warped
from structkit.kernels._learning import _LEAST_NOISE, Learner


def naive(kernel, X):
    ramps = X[:, kernel.features].clip(*kernel.bounds)
    U, V = ((ramps * slopes) @ np.eye(X.shape[1])[kernel.features] for slopes in kernel.slopes)
    r = cdist(V, V)
    return kernel.share * np.exp(-cdist(U, U, "cityblock")) + (1 - kernel.share) * (1 + r) * np.exp(-r)


def test_values(rng):
    lows, X = rng.normal(size=6), rng.normal(size=(30, 4))
    kernel = Warped(np.array([0, 0, 3, 3, 3, 1]), np.array([lows, lows + 1]), rng.random((2, 6)), 0.3)
    assert_allclose(kernel(X), naive(kernel, X))
    with pytest.raises(ValueError, match="features below 3"):
        kernel(X[:, :3])


def test_the_gradient_is_that_of_the_likelihood(rng):
    n = 25
    X, T = np.c_[rng.normal(size=(n, 2)), np.eye(3)[np.arange(n) % 3]], rng.normal(size=(n, 2))
    weights, groups = rng.uniform(1, 2, n), np.arange(n) // 3
    learner = Learner(X, T, np.array([0, 1, 2, 2, 2]), weights, groups)

    def objective(state):
        K = naive(learner.result(state)[0], X) + np.exp(state[-1]) * ((groups[:, None] == groups) + 0.1 * np.eye(n))
        K += np.diag(np.exp(state[-2]) * weights.mean() / weights + _LEAST_NOISE)
        contrasts = np.linalg.svd(np.ones((1, n)))[2][1:]
        K, rest = contrasts @ K @ contrasts.T, contrasts @ T
        return (np.linalg.slogdet(K)[1] + (n - 1) * np.log(np.vdot(rest, np.linalg.solve(K, rest)))) / (2 * n)

    state = learner.start + 0.3 * rng.normal(size=len(learner.start))
    expected = [(objective(state + step) - objective(state - step)) / 2e-5 for step in 1e-5 * np.eye(len(state))]
    assert_allclose(learner.gradient(state, np.arange(n)), expected, atol=1e-6)
