"""Leave-one-out cuts slow searches short. Its scores must stay near those of the full search."""

import numpy as np
import pytest
from naive_continuous import unit
from scipy import optimize, special

from structkit.regressors import KernelRidge
from structkit.spaces import SPD, Huber, Manifold, Reals, Simplex, Smooth, Sphere, Wasserstein

BINS = np.linspace(0, 1, 4)


def matrices(Y):
    return np.eye(4) / 5 + Y[:, None] * Y[:, :, None]


def histograms(Y):
    return special.softmax(2 * Y, axis=1)


@pytest.mark.parametrize(
    ("space", "outputs", "tolerance"),
    [
        (Sphere(), unit, 0.01),
        (SPD(), matrices, 0.01),
        (Simplex("fisher"), histograms, 0.01),
        (Simplex(Wasserstein((BINS[:, None] - BINS) ** 2)), histograms, 0.03),
        (Manifold(lambda Z, V: Z * np.exp(V), lambda Z, Y: np.log(Y / Z)), np.exp, 0.01),
        (Reals(Smooth(lambda y, z: np.log(np.cosh(y - z)).sum(axis=1))), np.copy, 0.03),
        (Reals(lambda y, z: np.log(np.cosh(y - z)).sum()), lambda Y: Y[:, :2], 0.1),
        (Reals(Huber(0.3), constraint=lambda z: z / np.linalg.norm(z)), np.copy, 0.05),  # one misses a basin
        (Reals(constraint=optimize.NonlinearConstraint(lambda z: z @ z, 1, 1)), np.copy, 0.01),
    ],
)
def test_a_draft_scores_like_the_full_search(rng, space, outputs, tolerance):
    X = rng.normal(size=(140, 2))
    Y = outputs(np.sin(X @ rng.normal(size=(2, 4))) + rng.normal(size=(140, 4)) / 4)
    G = KernelRidge(reg=1e-4).fit(X[:110], X[:110]).weights(X[110:]) @ space.fit_encode(Y[:110])
    draft, full = space.decode(G, held_out=np.arange(30), draft=True), space.decode(G)
    assert space.evaluate(Y[110:], draft).mean() == pytest.approx(space.evaluate(Y[110:], full).mean(), rel=tolerance)


def test_few_rows_are_decoded_in_full(rng):
    space = SPD().fit(matrices(rng.normal(size=(30, 4))))
    G = rng.dirichlet(np.ones(30), 3)
    np.testing.assert_array_equal(space.decode(G, held_out=np.arange(3), draft=True), space.decode(G))


def test_a_draft_calls_a_function_of_single_outputs_only_once_per_pair(rng):
    calls = []
    space = Reals(lambda y, z: calls.append(0) or ((y - z) ** 2).sum()).fit(rng.normal(size=(110, 2)))
    space.decode(rng.dirichlet(np.ones(110), 3), held_out=np.arange(3), draft=True)
    calls.clear()
    space.decode(rng.dirichlet(np.ones(110), 3), held_out=np.arange(3), draft=True)
    assert not calls
