import pickle

import numpy as np
import pandas as pd
import pytest
from naive_ridge import gaussian, ridge_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC

from structkit import IncompatibleError, StructuredPredictor, TooLargeError
from structkit._backend import _memory
from structkit.kernels import Gaussian, Linear, Polynomial, Precomputed
from structkit.regressors import Forest, KernelRidge, LocalRidge, NystromRidge, _default
from structkit.spaces import Multiclass, Multilabel, Objects, OutputKernel, Rankings, Reals, Sequences


@pytest.fixture
def labelled(problem):
    X, T, Q = problem
    return X, (T > 2).astype(int), Q


def ridge(**options):
    return KernelRidge(Gaussian(0.3), reg=1e-3, **options)


def asymmetric(true, predicted):
    return 3 * len(true - predicted) + len(predicted - true)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_function_is_enough(labelled, rng, intercept):
    X, Y, Q = labelled
    sets, w = [frozenset(np.flatnonzero(row).tolist()) for row in Y], rng.uniform(size=50)
    model = StructuredPredictor(Objects(asymmetric), ridge(fit_intercept=intercept)).fit(X, sets, w)
    alpha = ridge_weights(gaussian(X, X, 0.3), gaussian(Q, X, 0.3), 1e-3, intercept, w)
    risks = alpha @ np.array([[asymmetric(true, predicted) for predicted in sets] for true in sets])
    assert_allclose(model.weights(Q), alpha, atol=1e-9)
    assert_allclose(model.predict_risk(Q, sets), risks, atol=1e-8)
    predicted, info = model.predict(Q, return_info=True)
    assert list(predicted) == [sets[best] for best in risks.argmin(axis=1)]
    assert info.exact.all()
    assert list(model.aggregate(sets, alpha)) == list(predicted)
    assert_allclose(model.evaluate(Q, sets[:23]), list(map(asymmetric, sets, predicted)))


def test_candidates_shared_or_per_query(labelled):
    X, Y, Q = labelled
    model = StructuredPredictor(Multilabel(), ridge()).fit(X, Y)
    Z = np.eye(3, dtype=int)
    risks = model.predict_risk(Q, Z)
    assert_allclose(risks, model.weights(Q) @ (Y[:, None] != Z).mean(axis=2), atol=1e-9)
    assert_array_equal(model.predict(Q, Z), Z[risks.argmin(axis=1)])
    own = [Z[j % 2 :][:2] for j in range(23)]
    expected = [listed[risks[j, j % 2 :][:2].argmin()] for j, listed in enumerate(own)]
    assert_array_equal(model.predict(Q, candidates_per_query=own), expected)
    assert_allclose(model.predict_embedding(Q)[:, :3], model.weights(Q) @ Y, atol=1e-9)


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2, 1.0)])
def test_the_norm_of_a_candidate_counts(problem, kernel):
    X, Y, Q = problem
    model = StructuredPredictor(Objects(OutputKernel(kernel)), ridge(fit_intercept=False)).fit(X, Y)
    best = (kernel(Y).diagonal() - 2 * model.weights(Q) @ kernel(Y)).argmin(axis=1)
    assert_array_equal(model.predict(Q), Y[best])
    assert_array_equal(model.predict(Q, Y[::-1]), Y[best])


@pytest.mark.parametrize("sketch", ["pivoted", "uniform", "sparse"])
def test_a_full_output_sketch_changes_nothing(problem, sketch):
    X, Y, Q = problem
    whole = StructuredPredictor(Objects(OutputKernel(Gaussian(2.0))), ridge()).fit(X, Y)
    loss = OutputKernel(Gaussian(2.0), n_components=50, sketch=sketch, random_state=0)
    sketched = StructuredPredictor(Objects(loss), ridge()).fit(X, Y)
    assert_allclose(sketched.predict_risk(Q, Y), whole.predict_risk(Q, Y), atol=1e-6)
    assert sketched.set_params(space__loss__n_components=7).fit(X, Y).predict_embedding(Q).shape == (23, 7)


def test_an_output_of_weight_zero_is_not_proposed():
    X, Y = [[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0]
    model = StructuredPredictor(Objects(lambda a, b: (a - b) ** 2)).fit(X, Y, [1, 0, 1])
    assert 1.0 not in model.predict([[1.0]])


def test_a_far_query_gets_the_best_constant_output(problem):
    Y = np.arange(75.0, 125.0)
    model = StructuredPredictor(Objects(lambda a, b: abs(a - b)), KernelRidge(Gaussian(1e3))).fit(problem[0], Y)
    assert model.predict([[1e6] * 4])[0] in (99, 100)


def test_in_scikit_learns_tools(labelled):
    X, Y, Q = labelled
    pipeline = make_pipeline(StandardScaler(), StructuredPredictor(Multilabel()))
    search = GridSearchCV(pipeline, {"structuredpredictor__regressor__kernel__gamma": [1e5, 0.2]}).fit(X, Y)
    assert list(search.best_params_.values()) == [0.2]
    assert pipeline[-1].regressor is None
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(Q), clone(search).fit(X, Y).predict(Q))
    precomputed = StructuredPredictor(Multilabel(), KernelRidge(Precomputed(), reg=1e-3))
    expected = cross_val_score(StructuredPredictor(Multilabel(), ridge()), X, Y)
    assert_allclose(cross_val_score(precomputed, gaussian(X, X, 0.3), Y), expected)


def test_ragged_outputs_in_cross_validation(labelled):
    X, Y, _ = labelled
    words = [["a", "b", "c"][: 1 + row.sum() % 3] for row in Y]
    assert cross_val_predict(StructuredPredictor(Sequences()), X, np.fromiter(words, object)).shape == (50,)


def test_only_class_spaces_make_a_classifier(labelled):
    X, Y, _ = labelled
    model = StructuredPredictor(Multiclass()).fit(X, np.array(["no", "yes"])[Y[:, 0]])
    assert is_classifier(model)
    assert list(model.classes_) == ["no", "yes"]
    assert not is_classifier(StructuredPredictor(Multilabel()))


def test_feature_names_are_kept_and_checked(labelled):
    frame = pd.DataFrame(labelled[0], columns=list("abcd"))
    model = StructuredPredictor(Multilabel()).fit(frame, labelled[1])
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize("regressor", [Ridge(), SVR(), make_pipeline(StandardScaler(), KNeighborsRegressor())])
def test_any_regressor_serves_an_explicit_loss(labelled, regressor):
    X, Y, Q = labelled
    expected = np.column_stack([clone(regressor).fit(X, y).predict(Q) for y in Y.T]) > 0.5
    model = StructuredPredictor(Multilabel(), regressor).fit(X, sparse.csr_array(Y))
    assert_array_equal(model.predict(Q).toarray(), expected)
    with pytest.raises(IncompatibleError, match="no weights"):
        model.weights(Q)
    with pytest.raises(IncompatibleError, match="Tabulated"):
        StructuredPredictor(Objects(asymmetric), regressor).fit(X, [{1}] * 50)


def test_a_forest_learns_which_distinct_outputs_are_alike(rng):
    X = rng.uniform(size=(400, 12))
    model = StructuredPredictor(Objects(lambda a, b: abs(a - b)), Forest(random_state=0)).fit(X[:300], X[:300, 0])
    assert model.score(X[300:], X[300:, 0]) > -0.04


def test_the_fitted_default_says_which_it_is(labelled, monkeypatch):
    model = StructuredPredictor(Multilabel())
    assert isinstance(model.fit(*labelled[:2]).regressor_, KernelRidge)
    monkeypatch.setattr(_default, "EXACT_ROWS", 49)
    monkeypatch.setattr(_default, "_ITERATED_ROWS", 49)
    assert isinstance(model.fit(*labelled[:2]).regressor_, LocalRidge)
    monkeypatch.setattr(_default, "_LOCAL_COLUMNS", 1)
    assert isinstance(model.fit(*labelled[:2]).regressor_, NystromRidge)


def test_very_wide_sparse_labels_stay_sparse(rng):
    X = rng.normal(size=(200, 3))
    Y = sparse.csr_array((np.ones(600), (np.arange(600) // 3, rng.choice(10**6, 600, replace=False))), (200, 10**6))
    model = StructuredPredictor(Multilabel(), KernelRidge(Gaussian(1e3))).fit(X, Y)
    assert model.predict_embedding(X).shape[1] < 1000
    assert (model.predict(X) != Y).nnz < 12


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X, Y: (X[:49], Y), "X has 49 rows, but Y has 50"),
        ({}, lambda X, Y: ([], []), "no rows"),
        ({}, lambda X, Y: (X, None), "requires y"),
        ({}, lambda X, Y: (X[:, 0], Y), "Reshape"),
        ({}, lambda X, Y: (X, Y + (np.arange(50) == 8)[:, None] * 2), "row 8"),
        ({}, lambda X, Y: (X, np.where((np.arange(50) == 8)[:, None], np.inf, Y)), "row 8"),
        ({}, lambda X, Y: (X, Y, np.ones(3)), "sample_weight"),
        ({"space": "hamming"}, None, "structkit.spaces"),
        ({"space": Rankings("f1")}, None, "kendall"),
        ({"regressor": KernelRidge}, None, "regressor must be an object"),
        ({"regressor": LinearSVC()}, None, "classifier without predict_proba"),
        ({"regressor": KNeighborsRegressor()}, lambda X, Y: (X, Y, np.ones(50)), "takes no sample_weight"),
    ],
)
def test_bad_input_is_named_and_the_model_survives(labelled, options, change, message):
    X, Y, Q = labelled
    model = StructuredPredictor(Multilabel())
    with pytest.raises(NotFittedError):
        model.predict(Q)
    before = model.fit(X, Y).predict(Q)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(*(change(X, Y) if change else (X, Y)))
    assert_array_equal(model.predict(Q), before)
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(Q[:, :3])


@pytest.mark.parametrize("method", ["predict", "predict_topk", "predict_risk", "predict_embedding", "score"])
def test_a_call_that_overlaps_a_refit_uses_the_model_as_it_was(rng, method):
    X = rng.normal(size=(60, 2))
    old, new = np.where(X[:, 0] > 0, "m", "p"), np.where(X[:, 1] > 0, "a", "m")
    model = StructuredPredictor(Multiclass()).fit(X, old)
    arguments = {"predict_topk": [2], "predict_risk": [["m"]], "score": [old]}.get(method, [])

    class Refitting:
        def __array__(self, dtype=None, copy=None):
            model.fit(X, new)
            return X

    expected = getattr(model, method)(X, *arguments)
    np.testing.assert_equal(getattr(model, method)(Refitting(), *arguments), expected)


@pytest.mark.parametrize("regressor", [None, Ridge()])
def test_a_result_that_cannot_fit_is_refused(rng, monkeypatch, regressor):
    X, Y, Q = rng.normal(size=(20, 1)), rng.normal(size=(20, 1000)), np.zeros((50_000, 1))
    wide, narrow = (StructuredPredictor(Reals(), regressor).fit(X, y) for y in (Y, X))
    labels = StructuredPredictor(Multilabel(), regressor).fit(X, Y[:, :30] > 0)
    monkeypatch.setattr(_memory, "available_bytes", lambda: 10**8)
    for call in [wide.predict, wide.predict_embedding, lambda Q: narrow.predict_risk(Q, Q)]:
        with pytest.raises(TooLargeError, match="50,000 queries"):
            call(Q)
    with pytest.raises(TooLargeError, match="50,000 queries"):
        labels.predict_topk(Q, 100)
    two = StructuredPredictor(Multiclass(), regressor).fit(X, X[:, 0] > 0)
    assert two.predict_topk(Q[:5000], 10**6)[1].shape == (5000, 2)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("last", [Ridge(), SVR()])
def test_weights_reach_the_last_step_of_a_pipeline(problem, rng, last, routing):
    X, T, Q = problem
    w, scaler = rng.uniform(size=len(X)), StandardScaler().fit(X)
    expected = [clone(last).fit(scaler.transform(X), t, w).predict(scaler.transform(Q)) for t in T.T]
    with config_context(enable_metadata_routing=routing):
        model = StructuredPredictor(Reals(), make_pipeline(StandardScaler(), make_pipeline(last))).fit(X, T, w)
    assert_allclose(model.predict(Q), np.transpose(expected), atol=1e-9)
