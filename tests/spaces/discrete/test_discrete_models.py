"""The discrete spaces behind a predictor."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.datasets import make_multilabel
from structkit.operators import Covariance, Fixed
from structkit.regressors import KernelRidge
from structkit.spaces import Multiclass, Multilabel, Ordinal, Product, Restricted, Sequences, Tabulated

X, ROWS = make_multilabel(90, 3, 4, noise=0.05, density=0.4)
SETS = [set(np.array(list("abcd"))[row == 1].tolist()) for row in ROWS]
GRADES = ROWS[:, :2].sum(axis=1)
WORDS = np.array(["low", "medium", "high"])[GRADES]
CASES = [
    (Multiclass(), WORDS),
    (Multiclass("simplex"), WORDS),
    (Multiclass([[0, 1, 2], [3, 0, 1], [1, 1, 0]]), WORDS),
    (Ordinal(), pd.Series(pd.Categorical(WORDS, ["low", "medium", "high"], ordered=True))),
    (Multilabel(), sparse.csr_matrix(ROWS)),
    (Multilabel("f1"), SETS),
    (Multilabel("f1"), pd.DataFrame(ROWS, columns=list("dcba"))),
    (Multilabel(Tabulated("jaccard", np.unique(ROWS, axis=0))), ROWS),
    (Sequences(), ROWS),
    (Sequences(), ["".join(sorted(labels)) for labels in SETS]),
    (Restricted(Multilabel("f1"), SETS[:40]), SETS),
    (Product([Multilabel("f1"), Ordinal()]), list(zip(SETS, GRADES, strict=True))),
]


@pytest.mark.parametrize(("space", "Y"), CASES)
@pytest.mark.parametrize(
    "regressor", [None, KernelRidge(operator=Covariance()), DecisionTreeRegressor(random_state=0)], ids=repr
)
def test_every_regressor_beats_the_best_constant(space, Y, regressor):
    model = pickle.loads(pickle.dumps(StructuredPredictor(space, regressor).fit(X, Y)))
    constant = space.aggregate(Y, np.full((90, 90), 1 / 90))
    assert -model.score(X, Y) < 0.7 * space.evaluate(Y, constant).mean()
    assert_allclose(model.predict_topk(X, 2)[1][:, 0], model.predict_risk(X, model.predict(X)).diagonal(), atol=1e-9)


@pytest.mark.parametrize(("space", "Y"), [*CASES, (Multilabel("exact"), SETS), (Multilabel("jaccard"), ROWS)])
def test_tuning_beats_the_best_constant(space, Y):
    model = StructuredPredictorCV(space, param_grid={"regressor__reg": [1e-3, 1e3]}).fit(X, Y)
    assert model.best_params_ == {"regressor__reg": 1e-3}
    assert -model.score(X, Y) < 0.7 * space.evaluate(Y, space.aggregate(Y, np.full((90, 90), 1 / 90))).mean()


def test_sets_work_in_scikit_learns_splitters():
    found = cross_val_predict(StructuredPredictor(Multilabel("f1")), X, SETS, cv=3)
    rows = cross_val_predict(StructuredPredictor(Multilabel("f1")), X, ROWS, cv=3)
    assert_allclose(Multilabel("exact", labels=list("abcd")).evaluate(rows, found), 0)


def test_a_fixed_operator_has_one_row_per_label():
    plain, fixed = (
        KernelRidge(reg=0.01, fit_intercept=False, operator=operator) for operator in (None, Fixed(np.eye(4)))
    )
    estimates = [StructuredPredictor(Multilabel(), part).fit(X, ROWS).predict_embedding(X) for part in (plain, fixed)]
    assert_allclose(estimates[0][:, :4], estimates[1][:, :4], atol=1e-6)


def test_a_product_fits_on_one_batch_per_space():
    labels, grades = StructuredPredictor(Product([Multilabel(), Ordinal()])).fit(X, (ROWS, GRADES)).predict(X)
    assert_allclose(labels, StructuredPredictor(Multilabel()).fit(X, ROWS).predict(X))
    assert_allclose(grades, StructuredPredictor(Ordinal()).fit(X, GRADES).predict(X))


def test_lists_of_ids_are_tuned_like_sets():
    X, Y = make_multilabel(60)
    ids = [np.flatnonzero(row).tolist() for row in Y]
    scores = [StructuredPredictorCV(Multilabel("f1")).fit(X, rows).best_score_ for rows in (ids, list(map(set, ids)))]
    assert scores[0] == scores[1]
