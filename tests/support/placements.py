"""One battery of fits, to be run with the rows in every kind of place."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian, Laplacian, Polynomial
from structkit.operators import ConditionalCovariance, Penalties
from structkit.regressors import FourierRidge, KernelRidge, LinearRidge, LocalRidge, NystromRidge, SketchedRidge
from structkit.spaces import Multiclass, Multilabel, Ordinal, Product, Rankings, Reals, Relevance, Sequences, Strings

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


def streams_and_shards():
    """Spaces, with outputs for `data` whose first rows lack labels, sizes or gaps that later ones have."""
    _, T, classes, _ = data()
    row = np.arange(300)[:, None]
    labels = (T > 0) & (row > [0, 60, 120, 200])
    labels[:170, 1] = labels[:170, 0]  # two labels that come apart only later
    sets = [{"wxyz"[j] for j in np.flatnonzero(marks)} if i >= 30 else set() for i, marks in enumerate(labels)]
    words = ["".join("dcba"[j] for j in np.argsort(t)[: 1 + i // 80]) for i, t in enumerate(T)]
    ranks = np.where((row > 200) & (T > 0.8), np.nan, T.argsort(axis=1) + 1)
    grades = (T[:, 0] * row[:, 0] / 50).round()
    return [
        (Multiclass(), classes),
        (Multiclass("simplex"), list(classes)),
        (Multiclass(1 - np.eye(5)), pd.Series(classes)),
        (Ordinal(), grades),
        (Ordinal("squared"), grades),
        (Multilabel(), sets),
        (Multilabel("f1"), sets),
        (Multilabel("f1"), sparse.csr_array(labels)),
        (Multilabel("f1"), pd.DataFrame(labels, columns=list("wxyz"))),
        (Sequences(), words),
        (Multilabel("jaccard"), sets),
        (Strings(), words),
        (Rankings("spearman"), ranks),
        (Rankings("kendall"), ranks),
        (Relevance("ndcg"), np.where(labels, 3, np.nan)),
        (Reals(), T),
        (Product([Multiclass(), Multilabel("f1")]), list(zip(classes, sets, strict=True))),
    ]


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


def assert_exact_fits_are_serial(put, folder):
    """On 1000 rows, which are several strips. A checkpoint makes so few iterate."""
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(1000, 4)), rng.integers(3, size=1000)
    T = np.sin(X[:, :2]) + rng.normal(size=(1000, 2)) / 5
    model, serial = KernelRidge(Laplacian(), checkpoint=Path(folder) / "fit"), KernelRidge(Laplacian()).fit(X, T, w)
    np.testing.assert_allclose(model.fit(put(X), put(T), put(w)).predict(X), serial.predict(X), atol=1e-6)
    assert model.solver_ == "cg"
    np.testing.assert_allclose(model.weights(X[:2]), serial.weights(X[:2]), atol=1e-6)
    local = LocalRidge(Laplacian(), cell_size=400)
    np.testing.assert_allclose(local.fit(put(X), put(T), put(w)).predict(X), local.fit(X, T, w).predict(X), atol=1e-6)
    each = KernelRidge(operator=Penalties([0.1, 10]))
    np.testing.assert_allclose(each.fit(put(X), put(T)).predict(X), each.fit(X, T).predict(X), atol=1e-6)
    search = StructuredPredictorCV(Reals(), KernelRidge(), {"regressor__reg": [1e-5, 1e-2]})
    scores = [search.fit(place(X), place(T)).cv_results_["mean_test_score"] for place in (put, np.asarray)]
    np.testing.assert_allclose(*scores, atol=1e-6)


def assert_serial(put):
    for found, expected in zip(battery(put), battery(np.asarray), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
