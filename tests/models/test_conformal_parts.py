"""Conformal guarantees for each class, each real output and the labels of a set."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from structkit import ConformalPredictor, IncompatibleError, StructuredPredictor
from structkit.regressors import LinearRidge
from structkit.spaces import Multiclass, Multilabel, Product, Reals

REPEATS = 40


def model_of(space, X, Y):
    return StructuredPredictor(space, LinearRidge()).fit(X[:400], Y[:400])


def splits(n):
    """Fresh calibration and test rows, after those of training."""
    return (np.split(400 + np.random.default_rng(seed).permutation(n - 400), [300, 800])[:2] for seed in range(REPEATS))


def assert_reaches(rates, level, slack):
    mean, error = np.mean(rates, axis=0), np.std(rates, axis=0) / REPEATS**0.5
    assert (mean > level - 3 * error).all()
    assert np.min(mean) < level + slack


def test_every_class_is_covered():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 20_000, p=[0.6, 0.33, 0.06, 0.01])
    X = rng.normal(size=(20_000, 4)) + np.eye(4)[y]
    model, rates = model_of(Multiclass(), X, y), []
    for held, test in splits(20_000):
        conformal = ConformalPredictor(model, by="class", prefit=True).fit(X[held], y[held])
        covered = conformal.covers(X[test], y[test])
        rates.append([covered[y[test] == label].mean() for label in range(3)])
    assert_reaches(rates, 0.9, 0.04)
    sets = conformal.predict_set(X[test])
    assert [true in own for true, own in zip(y[test], sets, strict=True)] == covered.tolist()
    assert all(3 in own for own in sets)  # too rare to be ruled out
    overall = ConformalPredictor(model, prefit=True).fit(X[held], y[held]).covers(X[test], y[test])
    assert overall[y[test] == 2].mean() < 0.7


@pytest.mark.parametrize("adaptive", [False, True])
def test_each_interval_covers_in_its_own_units(adaptive):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 2))
    Y = (X + rng.normal(size=X.shape)) * [1, 1000]
    model, rates = model_of(Reals(), X, Y), []
    for held, test in splits(9000):
        bounds = (
            ConformalPredictor(model, prefit=True, adaptive=adaptive).fit(X[held], Y[held]).predict_interval(X[test])
        )
        rates.append(((bounds[..., 0] <= Y[test]) & (Y[test] <= bounds[..., 1])).mean(axis=0))
    assert_reaches(rates, 0.9, 0.02)
    np.testing.assert_allclose(np.diff(bounds).mean(axis=0).ravel(), [3.3, 3300], rtol=0.25)
    assert ConformalPredictor(model_of(Reals(), X, Y[:, 0]), prefit=False).fit(X, Y[:, 0]).predict_interval(
        X[:3]
    ).shape == (3, 2)


@pytest.mark.parametrize("by", [None, "class"])
def test_label_sets_reach_their_recall(by):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 3))
    Y = (rng.random((9000, 5)) < expit(X @ rng.normal(size=(3, 5)) - 1)).astype(int)
    model, rates = model_of(Multilabel("micro_f1"), X, Y), []
    for held, test in splits(9000):
        conformal = ConformalPredictor(model, by=by, prefit=True).fit(X[held], Y[held])
        hits, true = conformal.predict_labels(X[test], recall=0.8) * Y[test], Y[test]
        some = true.any(axis=1)
        rates.append(hits.sum(axis=0) / true.sum(axis=0) if by else (hits[some].sum(1) / true[some].sum(1)).mean())
    assert_reaches(rates, 0.8, 0.03)
    with pytest.raises(IncompatibleError, match="no row has a radius"):
        conformal.predict_radius(X)


def test_a_product_has_intervals_for_its_real_parts():
    X = np.random.default_rng(0).normal(size=(300, 3))
    Y, space = X**3, Product([Reals(), Multiclass(), Reals()])
    both = ConformalPredictor(StructuredPredictor(space, LinearRidge())).fit(X, (Y[:, :2], Y[:, 0] > 0, Y[:, 2]))
    alone = ConformalPredictor(StructuredPredictor(Reals(), LinearRidge())).fit(X, Y)
    np.testing.assert_allclose(both.predict_interval(X), alone.predict_interval(X))


def test_label_sets_keep_their_form_and_other_spaces_are_refused():
    X = np.arange(80.0)[:, None] % 2
    Y, space = pd.DataFrame({"b": X[:, 0], "a": 1 - X[:, 0]}).astype(int), Multilabel(labels=["a", "b"])
    conformal = ConformalPredictor(StructuredPredictor(space)).fit(X, Y)
    pd.testing.assert_frame_equal(conformal.predict_labels(X), Y)
    with pytest.raises(ValueError, match="at least 99 calibration rows"):
        conformal.predict_labels(X, recall=0.99)
    with pytest.raises(IncompatibleError, match="Reals"):
        conformal.predict_interval(X)
    with pytest.raises(IncompatibleError, match='by="class" needs'):
        ConformalPredictor(StructuredPredictor(Reals()), by="class").fit(X, X)
