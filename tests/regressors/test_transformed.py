import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit.regressors import KernelRidge, LinearRidge, Neighbors, Transformed
from structkit.spaces import Multiclass, Objects, Reals
from structkit.testing import check_regressor


@pytest.mark.parametrize("regressor", [KernelRidge(), Neighbors(), SVR()], ids=repr)
def test_it_is_a_regressor(regressor):
    check_regressor(Transformed(StandardScaler(), regressor))


def test_a_raw_table_serves_a_loss_that_needs_weights(rng):
    X = pd.DataFrame({"size": rng.normal(size=60), "colour": rng.choice(["red", "blue"], 60)})
    y, w = X["size"].to_numpy() + (X["colour"] == "red").to_numpy(), rng.uniform(1, 2, 60)
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    space, table = Objects(lambda true, predicted: abs(true - predicted)), columns.fit_transform(X)
    ours = StructuredPredictorCV(space, Transformed(columns, KernelRidge())).fit(X, y, w)
    plain = StructuredPredictorCV(space, KernelRidge()).fit(table, y, w)
    assert_allclose(ours.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
    assert_allclose(ours.weights(X[:5]), plain.weights(table[:5]), atol=1e-6)
    assert list(ours.feature_names_in_) == ["size", "colour"]


def test_a_list_of_texts():
    texts, y = [f"{mood} item{number}" for number in range(10) for mood in ("good", "bad")], [1, 0] * 10
    search = StructuredPredictorCV(Multiclass(), Transformed(TfidfVectorizer(), LinearRidge())).fit(texts, y)
    assert list(search.predict(["bad thing", "good"])) == [0, 1]


@pytest.mark.parametrize("wrap", [lambda step: step, make_pipeline])
def test_a_transformer_that_saw_a_target_never_scores_it(rng, wrap):
    X, y = rng.normal(size=(60, 2000)), rng.normal(size=60)
    regressor = Transformed(wrap(SelectKBest(lambda X, T: f_regression(X, T[:, 0]), k=20)), LinearRidge())
    assert -StructuredPredictorCV(Reals(), regressor).fit(X, y).best_score_ > 0.8 * y.var()
    with pytest.raises(IncompatibleError, match="leave-one-out"):
        regressor.leave_one_out(X, y)


def test_a_row_of_no_weight_does_not_reach_the_transformer(rng):
    X, y, w = rng.normal(size=(30, 50)), rng.normal(size=30), np.arange(30) % 2
    regressor = Transformed(SelectKBest(f_regression, k=3), LinearRidge())
    assert_allclose(regressor.fit(X, y, w).predict(X), regressor.fit(X[1::2], y[1::2]).predict(X))


def test_it_has_weights_only_if_its_regressor_has(problem):
    X, T, Q = problem
    with pytest.raises(IncompatibleError, match="no weights"):
        StructuredPredictor(Reals(), Transformed(StandardScaler(), SVR())).fit(X, T).weights(Q)
