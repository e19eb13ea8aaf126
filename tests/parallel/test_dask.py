import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from placements import SIZES, assert_exact_fits_are_serial, assert_serial, data, streams_and_shards
from sklearn.base import clone

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit.parallel import as_shards
from structkit.regressors import KernelRidge, LinearRidge, Neighbors, NystromRidge
from structkit.spaces import Multiclass, Multilabel, Objects, Reals, Relevance

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


def put(array):
    return da.from_array(array, (SIZES, *(3,) * (array.ndim - 1)))


@pytest.fixture(scope="module")
def cluster():
    environment = dict(os.environ)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as started:
        # Starting a cluster sets OMP_NUM_THREADS in this process too.
        os.environ.clear()
        os.environ.update(environment)
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, timeout=60) as connected:
        yield connected


def test_a_cluster_gives_the_serial_result(client):
    assert_serial(put)


def test_workers_share_the_passes_of_an_exact_fit(client, tmp_path):
    assert_exact_fits_are_serial(lambda array: da.from_array(array, 350), tmp_path)


def test_prediction_is_lazy_and_needs_no_client():
    X, _, classes, w = data()
    model = StructuredPredictor(Multiclass()).fit(put(X), da.from_array(classes, 64), w)
    assert isinstance(model.regressor_, KernelRidge)
    broken = X.copy()
    broken[299] = np.nan
    lazy = model.predict(put(broken))
    assert_array_equal(lazy[:170].compute(), model.predict(X[:170]))
    with pytest.raises(ValueError, match="starts at row 193"):
        lazy.compute()
    assert_array_equal(model.evaluate(put(X), classes).compute(), model.evaluate(X, classes))
    unknown = put(X)[put(w) > 0]
    assert_allclose(model.regressor_.predict(unknown).compute(), model.regressor_.predict(X[w > 0]))


def test_a_killed_worker_does_not_change_the_result(client, tmp_path):
    X, T, _, _ = data()
    token = tmp_path / "first"
    token.touch()

    def kernel(A, B):
        # The pass over the rows, unlike the small calls around it, runs on a worker.
        if len(A) == 107 and token.exists():
            token.unlink()
            os._exit(1)
        return np.exp(-((A[:, None] - B) ** 2).sum(axis=2))

    model = NystromRidge(kernel, n_centers=20, reg=1e-3, random_state=0)
    found = model.fit(put(X), put(T)).predict(X)
    assert not token.exists()
    assert_allclose(found, model.fit(X, T).predict(X), atol=1e-9)


def test_a_bad_output_is_located(client):
    X, T, _, _ = data()
    Y = 1 * (T > 0)
    Y[180, 0] = 2
    with pytest.raises(ValueError, match=r"starts at row 170: .*row 10"):
        StructuredPredictor(Multilabel()).fit(put(X), put(Y))


def test_what_trains_on_one_node_says_so():
    X, T, _, w = data()
    with pytest.raises(IncompatibleError, match="one node"):
        StructuredPredictor(Multilabel(), Neighbors()).fit(put(X), put(T > 0))
    with pytest.raises(ValueError, match="X has 300 rows, but y has 299"):
        LinearRidge().fit(put(X), w[1:])


def test_work_goes_to_the_worker_that_holds_a_chunk(client, rng):
    worker = next(iter(client.scheduler_info()["workers"]))
    X = rng.normal(size=(300, 4))
    persisted = client.persist(da.from_array(X, (50, 4)), workers=[worker], allow_other_workers=True)
    distributed.wait(persisted)
    homes = client.who_has(client.futures_of(persisted))
    rows = as_shards(persisted).apply(abs)
    for chunk, task in enumerate(rows.blocks):
        assert task.dask.layers[task.key].annotations["workers"] == list(homes[persisted.name, chunk, 0])
    lazy = LinearRidge().fit(persisted, X[:, 0]).predict(persisted)
    assert_allclose(lazy.compute(), LinearRidge().fit(X, X[:, 0]).predict(X), atol=1e-9)


@pytest.mark.parametrize(("space", "Y"), streams_and_shards())
def test_what_fits_in_memory_fits_on_shards(space, Y):
    X, _, _, w = data()
    model = StructuredPredictor(space, LinearRidge())
    found, expected = clone(model).fit(put(X), Y, w), model.fit(X, Y, w)
    assert_allclose(found.predict_embedding(X), expected.predict_embedding(X), atol=1e-6)
    assert_allclose(found.score(put(X), Y), expected.score(X, Y))


def test_spaces_that_need_all_outputs_gather_them():
    X, T, _, w = data()
    for space, Y in [(Objects(), T), (Relevance(), np.where(T > -0.5, T, np.nan))]:
        model = StructuredPredictor(space, LinearRidge())
        assert_array_equal(clone(model).fit(put(X), put(Y), w).predict(X), model.fit(X, Y, w).predict(X))
    search = StructuredPredictorCV(Objects(), LinearRidge(), {"regressor__reg": [0.1, 1.0]})
    assert_allclose(clone(search).fit(put(X), put(T)).best_score_, search.fit(X, T).best_score_)


def test_a_lazy_result_comes_from_the_model_as_it_was():
    X, T, _, _ = data()
    model = StructuredPredictor(Reals(), LinearRidge()).fit(X, T)
    calls = [model.predict, model.predict_embedding, lambda X: model.evaluate(X, T)]
    lazy, expected = [call(put(X)) for call in calls], [call(X) for call in calls]
    model.partial_fit(X, -T)
    for found, wanted in zip(lazy, expected, strict=True):
        assert_allclose(found.compute(), wanted, atol=1e-9)


def test_frames_are_read_by_name_and_predicted_lazily():
    X, T, _, w = data()
    X, Y = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(T > 0, columns=list("pqrs"))
    table, labels = dd.from_pandas(X, 3), dd.from_pandas(Y, 4)
    model = StructuredPredictor(Multilabel(), LinearRidge())
    expected = clone(model).fit(X, Y, w).predict(X)
    model.fit(table, labels, dd.from_pandas(pd.Series(w), 2))
    pd.testing.assert_frame_equal(model.predict(table).compute(), expected)
    assert_allclose(model.score(table, labels[list("srqp")]), model.score(X, Y))
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("dcba")])
    pd.testing.assert_frame_equal(model.fit(X.to_numpy(), labels, w).predict(put(X.to_numpy())).compute(), expected)


def test_a_regressor_alone_answers_as_it_was_and_refuses_what_cannot_fit():
    X, T, _, _ = data()
    model = LinearRidge().fit(X, T)
    lazy, expected = model.predict(put(X)), model.predict(X)
    model.fit(X, np.tile(T, 5000))
    assert_allclose(lazy.compute(), expected, atol=1e-9)
    with pytest.raises(MemoryError, match="10,000,000 queries"):
        model.predict(np.broadcast_to(X[0], (10**7, 4)))
