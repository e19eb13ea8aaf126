"""Probabilities, measures over all rows, and decisions from other people's models."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, f1_score, log_loss
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import LinearSVC

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit.io import load, save
from structkit.regressors import LinearRidge, SparseRidge
from structkit.spaces import (
    FBeta,
    Multiclass,
    Multilabel,
    Ordinal,
    PrecisionAtK,
    Product,
    Reals,
    Restricted,
    Sequences,
    Tabulated,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(2400, 4))
TRUE_SETS = expit(X @ rng.normal(size=(4, 6)) * 1.5 - np.arange(6))
TRUE_CLASSES = softmax(X @ rng.normal(size=(4, 4)) * 1.5, axis=1)
SETS = (rng.random(TRUE_SETS.shape) < TRUE_SETS).astype(int)
CLASSES = (rng.random((2400, 1)) > TRUE_CLASSES.cumsum(axis=1)).sum(axis=1)
GRADES = np.rint(X[:, 0] + 1.2 * rng.normal(size=2400)).clip(-3, 3).astype(int)
OLD, NEW = slice(0, 600), slice(600, None)
BOTH = pytest.mark.parametrize("kind", [StructuredPredictor, StructuredPredictorCV])


def fitted(space, Y, regressor=None, kind=StructuredPredictor):
    return kind(space, LinearRidge() if regressor is None else regressor).fit(X[OLD], Y[OLD])


@BOTH
@pytest.mark.parametrize("loss", ["hamming", "f1", "exact", "jaccard", "micro_f1", PrecisionAtK(2)], ids=str)
def test_label_probabilities_are_near_the_true_ones(kind, loss):
    model = fitted(Multilabel(loss), SETS, kind=kind)
    P = model.predict_proba(X[NEW])
    assert log_loss(SETS[NEW].ravel(), P.ravel()) < 1.1 * log_loss(SETS[NEW].ravel(), TRUE_SETS[NEW].ravel())
    np.testing.assert_allclose(expit(model.decision_function(X[NEW])), P, atol=1e-9)


@BOTH
@pytest.mark.parametrize(
    "space",
    [
        Multiclass(),
        Multiclass("simplex"),
        Multiclass(1 - np.eye(4)),
        Multiclass(Tabulated("zero_one", [0, 1, 2, 3])),
        Restricted(Multiclass(), [0, 1, 2, 3]),
    ],
    ids=["zero_one", "simplex", "costs", "tabulated", "restricted"],
)
def test_class_probabilities_are_near_the_true_ones_and_agree_with_predictions(kind, space):
    model = fitted(space, CLASSES, kind=kind)
    P = model.predict_proba(X[NEW])
    assert log_loss(CLASSES[NEW], P) < 1.15 * log_loss(CLASSES[NEW], TRUE_CLASSES[NEW])
    np.testing.assert_array_equal(P.argmax(axis=1), model.predict(X[NEW]))
    np.testing.assert_array_equal(P.argmax(axis=1), model.decision_function(X[NEW]).argmax(axis=1))


@BOTH
def test_a_sequence_has_probabilities_at_each_position(kind):
    words = np.array(["abc"[: 2 + bit[0]].replace("a", "ab"[bit[1]]) for bit in SETS], object)
    model = fitted(Sequences(), words, kind=kind)
    P = model.predict_proba(X[NEW])
    assert P.shape == (1800, 3, 3)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert np.abs(P[:, 2, 2] - TRUE_SETS[NEW, 0]).mean() < 0.06
    assert np.abs(P[:, 0, 1] - TRUE_SETS[NEW, 1]).mean() < 0.06


def test_folds_that_lack_a_class_and_foreign_regressors_calibrate_too():
    y = np.where(np.arange(2400) == 5, -1, CLASSES)
    for kind in (StructuredPredictor, StructuredPredictorCV):
        P = fitted(Multiclass(), y, Ridge(), kind).predict_proba(X[NEW])
        assert log_loss(y[NEW], P, labels=range(-1, 4)) < 1.2 * log_loss(y[NEW], TRUE_CLASSES[NEW])


def test_a_calibration_that_was_put_off_survives_and_holds_no_rows(tmp_path):
    expected = fitted(Multilabel(), SETS).predict_proba(X[NEW])
    data = pickle.dumps(fitted(Multilabel(), SETS))
    assert X[7].tobytes() not in pickle.dumps(pickle.loads(data).space_)
    save(fitted(Multilabel(), SETS), tmp_path / "model")
    model = StructuredPredictor(Multilabel(), LinearRidge()).fit(own := X[OLD].copy(), SETS[OLD])
    own[:] = 0
    for twin in (pickle.loads(data), load(tmp_path / "model"), model):
        np.testing.assert_allclose(twin.predict_proba(X[NEW]), expected)


def test_a_stream_is_calibrated_on_fresh_rows():
    model = StructuredPredictor(Multilabel(), LinearRidge()).partial_fit(X[:300], SETS[:300])
    before = log_loss(SETS[NEW].ravel(), model.predict_proba(X[NEW]).ravel())
    model.calibrate(X[300:600], SETS[300:600])
    assert log_loss(SETS[NEW].ravel(), model.predict_proba(X[NEW]).ravel()) < 0.9 * before
    with pytest.raises(ValueError, match="rows"):
        model.calibrate(X[:9], SETS[:8])


def test_scikit_learn_can_use_the_probabilities():
    sets, binary = StructuredPredictor(Multilabel(), LinearRidge()), StructuredPredictor(Multiclass(), LinearRidge())
    assert not hasattr(StructuredPredictor(Reals()), "predict_proba")
    for scoring in ("roc_auc", "average_precision"):
        assert cross_val_score(sets, X[OLD], SETS[OLD], scoring=scoring, cv=2, error_score="raise").min() > 0.5
    assert cross_val_predict(sets, X[OLD], SETS[OLD], method="predict_proba", cv=2).shape == (600, 6)
    assert cross_val_score(binary, X[OLD], CLASSES[OLD], scoring="roc_auc_ovr", cv=2).min() > 0.8
    for meta in (CalibratedClassifierCV(binary, cv=2), TunedThresholdClassifierCV(binary, cv=2)):
        assert meta.fit(X[OLD], SETS[OLD, 0]).score(X[NEW], SETS[NEW, 0]) > 0.75


NOISY = SETS * (rng.random(SETS.shape) < 0.5)
MEASURES = [
    (Multilabel("micro_f1"), Multilabel(), NOISY, partial(f1_score, average="micro", zero_division=0)),
    (Multilabel("macro_f1"), Multilabel(), SETS, partial(f1_score, average="macro", zero_division=0)),
    (Ordinal("kappa"), Ordinal("squared"), GRADES, partial(cohen_kappa_score, weights="quadratic")),
]


@BOTH
@pytest.mark.parametrize(("space", "plain", "Y", "measure"), MEASURES, ids=["micro", "macro", "kappa"])
def test_a_measure_is_scored_exactly_and_gains_from_its_costs(kind, space, plain, Y, measure):
    model, weights = fitted(space, Y, kind=kind), np.arange(1800) % 5
    Z = model.predict(X[NEW])
    assert 1 + model.score(X[NEW], Y[NEW]) == pytest.approx(measure(Y[NEW], Z))
    assert 1 + model.score(X[NEW], Y[NEW], weights) == pytest.approx(measure(Y[NEW], Z, sample_weight=weights))
    assert measure(Y[NEW], Z) > measure(Y[NEW], fitted(plain, Y).predict(X[NEW])) + 0.02
    np.testing.assert_array_equal(model.predict(X[NEW][:1]), Z[:1])
    options = np.unique(Y) if Y.ndim == 1 else np.array(list(product((0, 1), repeat=6)))
    risks = model.predict_risk(X[NEW][:50], options)
    np.testing.assert_array_equal(options[risks.argmin(axis=1)], Z[:50])
    np.testing.assert_allclose(model.predict_topk(X[NEW][:50], 3)[1], np.sort(risks)[:, :3], atol=1e-10)


def test_measures_work_on_sets_and_as_parts_of_a_product():
    sets = [{"abcdef"[j] for j in np.flatnonzero(row)} for row in SETS]
    alone = [fitted(Multilabel("macro_f1"), SETS), fitted(Ordinal("kappa"), GRADES)]
    rows, weights = list(zip(sets, GRADES.tolist(), strict=True)), np.arange(1800) % 5
    both = fitted(Product([Multilabel("macro_f1"), Ordinal("kappa")]), rows)
    expected = alone[0].score(X[NEW], SETS[NEW], weights) + alone[1].score(X[NEW], GRADES[NEW], weights)
    assert both.score(X[NEW], rows[NEW], weights) == pytest.approx(expected)
    with pytest.raises(IncompatibleError, match="chunks"):
        StructuredPredictor(Ordinal("kappa")).partial_fit(X, GRADES)
    with pytest.raises(IncompatibleError, match="chunks"):
        alone[1].partial_fit(X, GRADES)


@pytest.mark.parametrize("loss", ["hamming", "f1", FBeta(2.0), "jaccard", "exact", PrecisionAtK(2)], ids=str)
@pytest.mark.parametrize("allow_empty", [True, False])
def test_decisions_equal_enumeration_under_independence(loss, allow_empty):
    P, sets = np.random.default_rng(0).random((200, 5)) ** 3, np.array(list(product((0, 1), repeat=5)))
    chances = np.where(sets, P[:, None], 1 - P[:, None]).prod(axis=2)
    risks = chances @ Multilabel(loss).evaluate(sets.repeat(32, axis=0), np.tile(sets, (32, 1))).reshape(32, 32)
    if isinstance(loss, PrecisionAtK):
        risks[:, sets.sum(axis=1) != 2] = np.inf
    elif loss != "hamming" and not allow_empty:
        risks[:, 0] = np.inf
    Z = Multilabel(loss).decide(P, allow_empty=allow_empty)
    np.testing.assert_allclose(risks[np.arange(200), Z @ 2 ** np.arange(5)[::-1]], risks.min(axis=1), atol=1e-12)


def test_decisions_keep_a_frame_and_refuse_other_numbers():
    P = pd.DataFrame({"b": [0.9, 0.1], "a": [0.2, 0.3]}, index=[5, 6])
    pd.testing.assert_frame_equal(Multilabel("f1").decide(P), pd.DataFrame({"b": [1, 0], "a": [0, 1]}, index=[5, 6]))
    assert Multiclass([[0, 1], [9, 0]], labels=["a", "b"]).decide(P).tolist() == ["b", "b"]
    assert Ordinal().decide([[0.4, 0.2, 0.4]]).tolist() == [1]
    micro = partial(f1_score, SETS, average="micro")
    best = max(micro(cut < TRUE_SETS) for cut in np.linspace(0.1, 0.6, 11))
    assert micro(Multilabel("micro_f1").decide(TRUE_SETS)) > best - 0.005
    with pytest.raises(ValueError, match="row 1, column 'a', is 2"):
        Multilabel().decide(P.replace(0.3, 2))
    with pytest.raises(ValueError, match="3 classes"):
        Multiclass(labels=[1, 2, 3]).decide(P.to_numpy())


def test_a_classifier_gets_one_model_per_label():
    Y = np.column_stack([SETS, np.zeros(2400, int)])
    model = fitted(Multilabel("f1"), Y, LogisticRegression())
    P = OneVsRestClassifier(LogisticRegression()).fit(X[OLD], SETS[OLD]).predict_proba(X[NEW])
    assert len(model.regressor_.estimators_) == 7
    np.testing.assert_allclose(model.predict_proba(X[NEW])[:, :6], P)
    np.testing.assert_array_equal(model.predict(X[NEW])[:, :6], Multilabel("f1").decide(P, allow_empty=True))
    options = np.unique(model.predict(X[NEW]), axis=0)
    np.testing.assert_array_equal(options[model.predict_risk(X[NEW], options).argmin(axis=1)], model.predict(X[NEW]))
    assert fitted(Multilabel("micro_f1"), Y, LogisticRegression(), StructuredPredictorCV).score(X[NEW], Y[NEW]) > -0.4


@pytest.mark.parametrize(
    "own",
    [RandomForestClassifier(5), MultiOutputClassifier(LogisticRegression()), OneVsRestClassifier(LogisticRegression())],
)
def test_a_frozen_classifier_is_used_as_it_is(own):
    P = own.fit(X[NEW], SETS[NEW]).predict_proba(X[:50])
    model = fitted(Multilabel("f1"), SETS, FrozenEstimator(own))
    np.testing.assert_array_equal(model.predict(X[:50]), Multilabel("f1").decide(P, allow_empty=True))


@BOTH
def test_a_frozen_classifier_keeps_its_order_of_labels_and_its_seed(kind):
    Y = pd.DataFrame(SETS[:, :3], columns=list("abc"))
    own = OneVsRestClassifier(LogisticRegression()).fit(X[NEW], Y[NEW])
    model = fitted(Multilabel(labels=list("bca")), Y, FrozenEstimator(own), kind)
    np.testing.assert_array_equal(model.predict(X[:50]), own.predict(X[:50]))
    assert own.estimator.random_state is None


def test_a_classifier_of_classes_is_matched_by_name():
    y, costs = np.array(list("dcba"))[CLASSES], np.arange(16).reshape(4, 4) * (1 - np.eye(4))
    own, space = LogisticRegression(class_weight={"a": 2}).fit(X[OLD], y[OLD]), Multiclass(costs, labels=list("bdac"))
    P = pd.DataFrame(own.predict_proba(X[NEW]), columns=own.classes_)
    for classifier in (own, FrozenEstimator(own)):
        model = fitted(space, y, classifier)
        np.testing.assert_allclose(model.predict_proba(X[NEW]), P[list("bdac")])
        np.testing.assert_array_equal(model.predict(X[NEW]), space.decide(P))
    with pytest.raises(IncompatibleError, match="without predict_proba"):
        fitted(space, y, LinearSVC())
    with pytest.raises(IncompatibleError, match="outputs are real"):
        fitted(Reals(), X[:, 0], LogisticRegression())


def texts(n, labels):
    """Rows that have two labels, a word for each, and some other words."""
    random = np.random.default_rng(0)
    own, rows = random.integers(0, labels, (n, 2)), np.arange(n).repeat(2)
    Y = (sparse.csr_array((np.ones(2 * n), (rows, own.ravel())), (n, labels)) > 0).astype(np.int8)
    return sparse.hstack([Y, sparse.random_array((n, 200), density=0.02, rng=random)], "csr"), Y


def test_sparse_ridge_is_near_exact_ridge_and_of_bounded_size():
    (A, Y), weights = texts(400, 70), np.arange(400) % 3.0
    model = SparseRidge(0.5).fit(A, Y, weights)
    features, held_out = np.column_stack([A.toarray() / model.scale_, np.full(400, 0.02**0.5)]), np.array([1, 2, 4])

    def exact(weights):
        return Ridge(0.5, fit_intercept=False).fit(features, Y.toarray(), weights).predict(features)

    np.testing.assert_allclose(model.predict(A), exact(weights / weights.mean()), atol=0.03)
    without = exact(weights / weights.mean() * ~np.isin(np.arange(400), held_out))[held_out]
    np.testing.assert_allclose(SparseRidge().leave_one_out(A, Y, held_out, weights)(0.5), without, atol=0.03)
    assert SparseRidge(max_coefficients=100).fit(A, Y).coef_.nnz <= 100
    values, columns = model.shortlists(model.check_queries(A), 5)
    np.testing.assert_allclose(np.sort(values), np.sort(G := model.predict(A))[:, -5:], atol=1e-6)
    np.testing.assert_allclose(values, np.take_along_axis(G, columns, 1), atol=1e-6)


def test_a_sample_of_the_rows_without_a_label_stands_for_them_all(monkeypatch):
    A, Y = texts(4000, 2000)
    exact = SparseRidge().fit(A, Y).predict(A[:200])
    monkeypatch.setattr("structkit.regressors._ridge._sparse_ridge._SAMPLED_ROWS", 500)
    sampled = SparseRidge().fit(A, Y).predict(A[:200])
    assert not np.array_equal(sampled, exact)
    best, true = exact.argmax(axis=1)[:, None], Y[:200].toarray() > 0
    assert (sampled.argsort(axis=1)[:, -2:] == best).any(axis=1).mean() > 0.95
    assert sampled[true].mean() == pytest.approx(exact[true].mean(), rel=0.1)


def test_a_search_takes_probabilities_from_a_setting_with_much_less_squared_error(monkeypatch):
    monkeypatch.setattr(Multilabel, "evaluate", lambda self, Y, Z: Z.mean(axis=1))  # best if nothing is predicted
    model = fitted(Multilabel(), SETS[:, 2:], kind=StructuredPredictorCV)
    assert not model.predict(X[NEW]).any()
    assert model.pair_.for_probabilities.regressor.reg_ < model.regressor_.reg_
    assert np.abs(model.predict_proba(X[NEW]) - TRUE_SETS[NEW, 2:]).mean() < 0.04


@pytest.mark.parametrize("loss", ["hamming", "f1", "micro_f1", PrecisionAtK(2)], ids=str)
def test_many_labels_choose_sparse_ridge_and_decode_from_shortlists(loss, monkeypatch):
    monkeypatch.setattr("structkit._models._pairing._MANY_CELLS", 10**6)
    monkeypatch.setattr("structkit._models._calibration._FEWEST_ROWS", 400)
    A, Y = texts(8100, 1000)
    model = StructuredPredictor(Multilabel(loss)).fit(A[100:], Y[100:])
    assert isinstance(model.regressor_, SparseRidge)
    everything = model.space_.decode(model.predict_embedding(A[:100]))
    monkeypatch.delattr(SparseRidge, "estimate")
    assert (model.predict(A[:100]) != everything).nnz == 0
    assert everything.multiply(Y[:100]).sum() > 150
