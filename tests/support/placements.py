"""One battery of fits, to be run with the rows in every kind of place."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian, Laplacian, Polynomial
from structkit.operators import ConditionalCovariance
from structkit.regressors import FourierRidge, LinearRidge, NystromRidge, SketchedRidge
from structkit.spaces import Multiclass, Multilabel, Rankings

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
# Uneven, with empty shards at the start and inside.
SIZES = (0, 170, 0, 23, 107)


def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)) + 1e6 * np.eye(4)[3]
    T = np.sin(X[:, :3] @ rng.normal(size=(3, 4))) + rng.normal(size=(300, 4)) / 5
    classes = np.array(list("abcd"))[T.argmax(axis=1)]
    X[280:, 0], classes[280:] = 6, "z"  # a label that only the last shard holds
    return X, T, classes, rng.integers(0, 3, 300) * (np.arange(300) // 100 != 1)


def battery(put):
    """Estimates of models fitted on ``put(array)``."""
    X, T, classes, w = data()
    nystrom, grid = NystromRidge(n_centers=30, random_state=0), {"regressor__reg": [1e-5, 1e-2]}
    for regressor in [
        nystrom,
        NystromRidge(Laplacian(normalize="features"), n_centers=20, centers="pivoted", solver="cg", random_state=0),
        NystromRidge(
            Gaussian() + 1e-24 * Polynomial(2, 1.0), n_centers=20, operator=ConditionalCovariance(), random_state=0
        ),
        FourierRidge(n_components=40, fit_intercept=False, random_state=0),
        SketchedRidge(n_components=10, random_state=0),
        LinearRidge(),
    ]:
        yield regressor.fit(put(X), put(T), put(w)).predict(X)
    yield LinearRidge().fit(put(X), put(T[:, 0])).predict(X)
    for space, Y in [(Multiclass(), classes), (Multilabel("f1"), 1 * (T > 0)), (Rankings(), T.argsort(axis=1) + 1)]:
        model = StructuredPredictor(space, nystrom).fit(put(X), put(Y))
        yield model.predict_risk(X, Y[-30:])
        yield np.array(model.score(put(X), put(Y), put(w)))
    for options in [{"param_grid": grid}, {"param_grid": grid, "cv": 2}, {}]:
        regressor = NystromRidge(Gaussian(), n_centers=30, random_state=0)
        search = StructuredPredictorCV(Multiclass(), regressor, **options).fit(put(X), put(classes), put(w))
        yield search.cv_results_["mean_test_score"]
        yield search.predict_embedding(X)


def assert_serial(put):
    for found, expected in zip(battery(put), battery(np.asarray), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
