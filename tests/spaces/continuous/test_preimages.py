import pickle

import numpy as np
import pandas as pd
import pytest
from naive_continuous import signed_weights
from scipy import optimize

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian, Laplacian, Linear, Matern, Polynomial
from structkit.operators import ConditionalCovariance, Covariance
from structkit.regressors import KernelRidge
from structkit.spaces import Objects, OutputKernel
from structkit.spaces._continuous._descent import differences

SMOOTH = [
    Gaussian(0.3),
    Gaussian(0.3, normalize="features"),
    Matern(1.5, 0.5),
    Matern(2.5, 0.5),
    Matern(1.8, 0.5),
    Polynomial(2, 0.5),
    Linear() + 2 * Gaussian(0.3, normalize="features"),
    Polynomial(2, 0.5) * Gaussian(0.1),
    lambda y, z: 1 / (1 + ((y - z) ** 2).sum()) + y @ z,
]


@pytest.mark.parametrize("kernel", [*SMOOTH, Laplacian(0.5), Matern(0.5, 0.5), Gaussian(1, normalize="rows")])
def test_gradients_match_differences(rng, kernel):
    Y, Z, beta = rng.normal(size=(6, 3)), rng.normal(size=(4, 3)), rng.normal(size=(4, 6))
    space = Objects(OutputKernel(kernel), preimage=True).fit(Y)
    search, fitted = space.decoder_.preimages, space.loss_.kernel_
    found = search._own_slopes(fitted, Z) - 2 * search._slopes(fitted, Z, fitted.transform(Y), beta)
    expected = differences(lambda points: space.risk(beta, points).diagonal(), Z, search.box, np.full(3, 1e-5))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("kernel", SMOOTH)
def test_matches_a_general_optimiser_within_bounds(rng, kernel):
    Y, weights = rng.uniform(-1, 1, size=(6, 2)), signed_weights(rng, 3, 6, 0.4)
    space = Objects(OutputKernel(kernel), preimage=True, bounds=(-1, [0.2, 1])).fit(Y)
    found, info = space.decode(weights, return_info=True)
    assert info.converged.all()
    assert not info.exact.any()
    assert found.min() >= -1
    assert found[:, 0].max() <= 0.2
    for row, z in zip(weights[:, None], found, strict=True):
        best = optimize.minimize(lambda p, row=row: space.risk(row, [p])[0, 0], [0, 0], bounds=[(-1, 0.2), (-1, 1)])
        assert space.risk(row, [z])[0, 0] <= best.fun + 1e-7
    assert space.topk(weights, 3)[0][:, :, 0].max() <= 0.2


@pytest.mark.parametrize("kernel", [Laplacian(0.5), Matern(0.5, 0.5)])
def test_a_kink_at_a_heavy_output_is_a_minimum(rng, kernel):
    Y = rng.normal(size=(4, 3))
    found, info = Objects(OutputKernel(kernel), preimage=True).aggregate(Y, [[0.8, 0.2, 0.1, -0.1]], return_info=True)
    np.testing.assert_array_equal(found, Y[:1])
    assert info.converged.all()


@pytest.mark.parametrize("operator", [None, Covariance(), ConditionalCovariance(1e-2)])
def test_a_linear_kernel_gives_ridge(problem, operator):
    X, Y, queries = problem
    regressor = KernelRidge(reg=1e-2, operator=operator, fit_intercept=False)
    model = StructuredPredictor(Objects(OutputKernel(Linear()), preimage=True), regressor).fit(X, Y)
    np.testing.assert_allclose(model.predict(queries), regressor.fit(X, Y).predict(queries), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "operator"),
    [
        ({}, None),
        ({}, Covariance()),
        ({}, ConditionalCovariance()),
        ({"n_components": 20}, None),
        ({"n_components": 20, "sketch": "sparse", "random_state": 0}, None),
    ],
)
def test_stationary_and_better_than_every_candidate(problem, options, operator):
    X, Y, queries = problem
    space = Objects(OutputKernel(Gaussian(0.5), **options), preimage=True)
    model = StructuredPredictor(space, KernelRidge(reg=1e-3, operator=operator)).fit(X, Y)
    found = pickle.loads(pickle.dumps(model)).predict(queries)

    def risks(points):
        return model.predict_risk(queries, points).diagonal()

    assert (risks(found) < model.predict_risk(queries, Y).min(axis=1)).all()
    np.testing.assert_allclose(
        differences(risks, found, model.space_.decoder_.preimages.box, np.full(3, 1e-4)), 0, atol=1e-4
    )


def test_any_shape_scale_and_offset(rng):
    Y, weights = rng.integers(0, 256, size=(8, 2, 3)), rng.dirichlet(np.ones(8), 3)
    space = Objects(preimage=True)
    found = space.aggregate(Y.astype(np.uint8), weights)
    assert found.shape == (3, 2, 3)
    np.testing.assert_allclose(space.aggregate(Y * 1e-9, weights) * 1e9, found, atol=1e-2)
    np.testing.assert_allclose(space.aggregate(Y + 1e8, weights) - 1e8, found, atol=1e-2)
    assert space.aggregate([1, 2], [[1, 1]]).shape == (1,)
    np.testing.assert_array_equal(space.aggregate(Y, weights, candidates=Y[:1]), Y[[0, 0, 0]])


def test_tuning_does_not_see_the_held_out_output(rng):
    X, noise = rng.normal(size=(40, 2)), rng.normal(size=(40, 30))
    model = StructuredPredictorCV(Objects(OutputKernel(Gaussian(5.0)), preimage=True), KernelRidge(Gaussian(1.0)))
    assert model.fit(X, noise).best_score_ == pytest.approx(-2)


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Objects(bounds=(0, 1)), [[0.0]], "preimage=True"),
        (Objects(lambda y, z: 0, preimage=True), [[0.0]], "needs an OutputKernel"),
        (Objects(preimage=True), ["ab", "cd"], "numbers"),
        (Objects(preimage="yes"), [[0.0]], "preimage must be"),
    ],
)
def test_refusals(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


@pytest.mark.parametrize("preimage", [False, True])
def test_frames_match_by_name_and_scalars_by_value(problem, preimage):
    X, Y, _ = problem
    space, frame = Objects(preimage=preimage), pd.DataFrame(Y, columns=list("abc"))
    np.testing.assert_allclose(space.evaluate(frame, frame[list("cab")]), 0, atol=1e-12)
    np.testing.assert_allclose(space.evaluate(Y[:, 0], Y[:, :1]), 0, atol=1e-12)
    model = StructuredPredictor(space).fit(X, frame)
    np.testing.assert_array_equal(model.predict(X, frame[list("cab")]), model.predict(X, Y))
