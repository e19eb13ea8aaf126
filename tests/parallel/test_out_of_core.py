import pickle
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from placements import assert_serial, data
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDRegressor

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian
from structkit.operators import ConditionalCovariance, Covariance
from structkit.parallel import _mapped
from structkit.regressors import KernelRidge, LinearRidge, NystromRidge, OperatorKernelRidge
from structkit.regressors._ridge import _primal
from structkit.spaces import Multiclass, Multilabel, Objects, Product


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(_mapped, "LARGE_ENTRIES", 1)
    monkeypatch.setattr(_mapped, "_PIECE_ROWS", 70)
    names = (tmp_path / f"{number}.npy" for number in range(1000))

    def put(array):
        np.save(name := next(names), array)
        return np.load(name, mmap_mode="r")

    return put


def test_mapped_arrays_give_the_serial_result(mapped):
    assert_serial(mapped)


def test_mapped_arrays_are_read_in_bounded_memory(mapped, monkeypatch, rng):
    monkeypatch.setattr(_mapped, "_PIECE_ROWS", 2000)
    X = mapped(rng.integers(0, 9, (200_000, 16), dtype=np.uint8))
    Y = mapped(X[:, :8] > 4)
    model = StructuredPredictor(Multilabel(), NystromRidge(n_centers=20, random_state=0)).fit(np.array(X[:99]), Y[:99])
    tracemalloc.start()
    score = model.fit(X, Y).score(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * Y.size / 3
    assert len(pickle.dumps(model)) < 10**5
    assert_allclose(-score, np.mean(model.predict(X) != Y))
    with pytest.raises(IncompatibleError, match="does not keep"):
        model.weights(X[:2])


@pytest.mark.parametrize("regressor", [None, KernelRidge(), NystromRidge(n_centers=30, random_state=0)])
def test_models_that_need_all_outputs_still_take_mapped_arrays(mapped, regressor):
    X, T, _, w = data()
    model = StructuredPredictor(Objects(), regressor)
    assert_array_equal(clone(model).fit(mapped(X), mapped(T), w).predict(mapped(X)), model.fit(X, T, w).predict(X))


def test_outputs_in_parts_or_without_a_finite_encoding_on_mapped_inputs(mapped):
    X, T, classes, _ = data()
    model, parts = StructuredPredictor(Product([Multiclass(), Multilabel()]), LinearRidge()), (classes, T > 0)
    assert_allclose(clone(model).fit(mapped(X), parts).score(mapped(X), parts), model.fit(X, parts).score(X, parts))
    search = StructuredPredictorCV(Objects(), LinearRidge(), {"regressor__reg": [0.1, 1.0]})
    assert_allclose(clone(search).fit(mapped(X), T).best_score_, search.fit(X, T).best_score_)


def test_a_bad_row_on_disk_is_located(mapped):
    X, T, _, _ = data()
    X[150, 1] = np.nan
    with pytest.raises(ValueError, match="starts at row 140: X has NaN or infinity in row 10"):
        LinearRidge().fit(mapped(X), T)


@pytest.mark.parametrize(
    "regressor",
    [
        LinearRidge(),
        LinearRidge(reg=0.1, fit_intercept=False, filter="cutoff"),
        NystromRidge(Gaussian(0.3), centers=np.arange(20)),
        NystromRidge(Gaussian(0.3), centers=np.arange(20), operator=ConditionalCovariance()),
    ],
)
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_chunks_equal_one_fit(rng, regressor, store):
    X, T, w = data()[0] % 100, data()[1], rng.uniform(size=300) * np.arange(1, 301)
    model = clone(regressor)
    for rows in (slice(40), slice(40, 41), slice(41, 300)):
        model.partial_fit(store(X[rows]), store(T[rows]), w[rows])
    expected = clone(regressor).fit(X, T, w).predict(X)
    assert_allclose(model.predict(X), expected, atol=1e-8)
    assert_allclose(
        clone(regressor).fit(X[:99], T[:99], w[:99]).partial_fit(X[99:], T[99:], w[99:]).predict(X), expected
    )
    for chunk, message in [((X[:, :2], T), "2 features"), ((X, T[:, :2]), "2 columns"), ((X * np.nan, T), "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
    assert_allclose(model.predict(X), expected, atol=1e-8)


def test_a_predictor_takes_chunks():
    X, T, classes, _ = data()
    model = StructuredPredictor(Multiclass(labels=list("abcdz")), LinearRidge())
    expected = clone(model).fit(X, classes).predict_embedding(X)
    model.partial_fit(X[:100], classes[:100]).partial_fit(X[100:], classes[100:])
    assert_allclose(model.predict_embedding(X), expected, atol=1e-9)
    with pytest.raises(ValueError, match="row 180"):
        clone(model).set_params(space__labels=list("abcd")).partial_fit(X[:99], classes[:99]).partial_fit(
            X[100:], classes[100:]
        )
    assert not hasattr(StructuredPredictor(Multilabel(), KernelRidge()), "partial_fit")
    foreign = StructuredPredictor(Multilabel(), SGDRegressor(random_state=0))
    assert foreign.partial_fit(T, T > 0).partial_fit(T, T > 0).score(T, T > 0) > -0.2


@pytest.mark.parametrize(
    "regressor",
    [
        NystromRidge(n_centers=20, solver="cg", random_state=0),
        LinearRidge(solver="cg"),
        OperatorKernelRidge([(None, Covariance()), Gaussian(2.0)]),
    ],
)
def test_a_resumed_fit_equals_an_uninterrupted_one(tmp_path, regressor):
    (X, T, _, _), path = data(), tmp_path / "state"
    whole, model = clone(regressor).fit(X, T), clone(regressor).set_params(checkpoint=path)
    with pytest.warns(ConvergenceWarning):
        clone(model).set_params(max_iter=2).fit(X, T)
    for other in (lambda: clone(model).fit(X, -T), lambda: clone(model).set_params(reg=1.0).fit(X, T)):
        with pytest.raises(ValueError, match="other data, parameters"):
            other()
    assert_array_equal(model.fit(X, T).predict(X), whole.predict(X))
    assert (model.n_iter_, list(tmp_path.iterdir())) == (whole.n_iter_, [])
    path.write_text("a user's notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        model.fit(X, T)
    assert path.read_text() == "a user's notes"


LONG_FIT = """
import sys, numpy as np
from structkit.regressors import OperatorKernelRidge
X = np.random.default_rng(0).normal(size=(1200, 6))
model = OperatorKernelRidge((None, np.diag(np.arange(6.0))), reg=1e-5, checkpoint=sys.argv[1] or None).fit(X, np.sin(X))
np.save(sys.argv[2], model.dual_coef_)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_fit_resumes(tmp_path, ending):
    state, command = tmp_path / "state", [sys.executable, "-c", LONG_FIT]
    with subprocess.Popen([*command, state, tmp_path / "resumed"], stderr=subprocess.DEVNULL) as process:
        while not state.exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(ending)
        assert process.wait(60) == -ending
    assert state.exists()
    subprocess.run([*command, state, tmp_path / "resumed"], check=True)
    X = np.random.default_rng(0).normal(size=(1200, 6))
    whole = OperatorKernelRidge((None, np.diag(np.arange(6.0))), reg=1e-5).fit(X, np.sin(X))
    assert_array_equal(np.load(tmp_path / "resumed.npy"), whole.dual_coef_)


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "change", [{"regressor__kernel__gamma": 3.0}, {"regressor__fit_intercept": False}, {"space__loss": "f1"}]
)
def test_a_change_that_a_further_chunk_cannot_follow_is_refused(rng, start, change):
    X, Y = rng.normal(size=(60, 3)), rng.random((60, 4)) < 0.5
    model = StructuredPredictor(Multilabel(), NystromRidge(Gaussian(0.5), n_centers=9, random_state=0))
    before = getattr(model, start)(X, Y).predict_embedding(X)
    with pytest.raises(IncompatibleError, match="further chunk"):
        model.set_params(**change).partial_fit(X, Y)
    assert_array_equal(model.predict_embedding(X), before)


def test_swapping_in_a_blank_kernel_ridge_between_chunks_is_refused(rng):
    X, Y = rng.normal(size=(60, 3)), rng.random((60, 4)) < 0.5
    model = StructuredPredictor(Multilabel(), LinearRidge()).partial_fit(X, Y)
    with pytest.raises(IncompatibleError, match="further chunk"):
        model.set_params(regressor=KernelRidge()).partial_fit(X, Y)


def test_a_regressor_refuses_new_centres_after_fit(rng):
    X = rng.normal(size=(700, 3))
    model = NystromRidge(centers=X[:500].copy()).fit(X, X)
    model.centers[250] += 1
    with pytest.raises(IncompatibleError, match="Only reg"):
        model.partial_fit(X, X)


def test_a_predictor_follows_a_new_penalty_between_chunks(rng):
    X, Y = rng.normal(size=(60, 3)), rng.random((60, 4)) < 0.5
    model = StructuredPredictor(Multilabel(), LinearRidge(reg=1e-3)).partial_fit(X[:30], Y[:30])
    model.set_params(regressor__reg=2.0).partial_fit(X[30:], Y[30:])
    assert_allclose(model.predict_embedding(X), clone(model).fit(X, Y).predict_embedding(X), atol=1e-10)


def test_chunks_keep_wide_targets_sparse(rng, monkeypatch):
    monkeypatch.setattr(_primal, "MOST_COEFFICIENTS", 10)
    X, T = rng.normal(size=(4000, 3)), sparse.random_array((4000, 20_000), density=1e-4, format="csr", rng=rng)
    model = LinearRidge(reg=0.1).partial_fit(X[:9], T[:9])
    tracemalloc.start()
    model.partial_fit(X[9:], T[9:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(T.shape) / 20
    assert_allclose(model.predict(X[:5]), LinearRidge(reg=0.1).fit(X, T).predict(X[:5]), atol=1e-12)


def test_early_chunks_may_mix_dense_and_sparse(rng):
    X, T = rng.normal(size=(90, 3)), rng.random((90, 4)).round()
    mixed, plain = (NystromRidge(n_centers=9, random_state=0) for _ in range(2))
    for rows, store in zip(np.split(np.arange(90), 3), [np.asarray, sparse.csr_array, np.asarray], strict=True):
        mixed.partial_fit(store(X[rows]), store(T[rows])), plain.partial_fit(X[rows], T[rows])
    assert_allclose(mixed.predict(X), plain.predict(X), atol=1e-8)


class CountingKernel:
    def __init__(self):
        self.calls = 0

    def __call__(self, X, Z):
        self.calls += 1
        return X @ Z.T

    def __repr__(self):
        return f"CountingKernel({self.calls})"


def test_chunks_accept_parameters_whose_copies_print_differently(rng):
    labels, X = {0, 1, 2, 8, 16, 24, 32}, rng.normal(size=(30, 3))
    model = StructuredPredictor(Multiclass(labels=labels), NystromRidge(CountingKernel(), random_state=0))
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, rng.choice(sorted(labels), 30))))
    assert model.regressor_.n_samples_fit_ == 60


def test_a_change_deep_within_a_space_is_refused(rng):
    X, Y = rng.normal(size=(30, 3)), rng.integers(3, size=(30, 2))
    model = StructuredPredictor(Product([Multiclass(labels=list(range(400))), Multiclass()])).partial_fit(X, Y)
    model.set_params(regressor__reg=5.0).partial_fit(X, Y)
    assert model.regressor_.reg_ == 5
    model.space.spaces[0].labels[200] = -1
    with pytest.raises(IncompatibleError, match="further chunk"):
        model.partial_fit(X, Y)
