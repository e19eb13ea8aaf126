"""What reaches the models inside `ConformalPredictor` and `Experts`, and what those modules may know of them."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import structkit
from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV
from structkit.ensemble import WMWP, Experts
from structkit.regressors import Neighbors
from structkit.spaces import Multilabel, Reals

RANDOM, GROUPS = np.random.default_rng(0), np.arange(160) // 2
X, Y = RANDOM.normal(size=(80, 3))[GROUPS], RANDOM.integers(0, 2, (80, 4))[GROUPS]
NEAR = X + 1e-3 * RANDOM.normal(size=X.shape)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_a_search_in_a_pipeline(routing):
    search = StructuredPredictorCV(Multilabel())
    piped = make_pipeline("passthrough", make_pipeline(search))
    foreign = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routing):
        bare, nested = (ConformalPredictor(model).fit(NEAR, Y, GROUPS).estimator_ for model in (search, piped))
        experts = Experts([piped, foreign], cv=2)
        P = experts.fit_transform(NEAR, Y, GROUPS)
    assert nested[-1][-1].best_score_ == bare.best_score_ < -0.3
    assert experts.estimators_[0][-1][-1].best_score_ < -0.3
    assert np.mean(P[:, 1] != Y) > 0.3


def test_calibration_never_scores_a_copy_of_a_training_row():
    model = ConformalPredictor(StructuredPredictor(Reals(), Neighbors(1)), calibration_size=41).fit(X, X[:, 0] ** 2)
    assert len(model.calibration_losses_) == 42
    assert model.calibration_losses_.min() > 1e-12


def test_clones_keep_requests_and_pipelines_score():
    weights = np.arange(160) % 3
    with config_context(enable_metadata_routing=True):
        experts = Experts([KNeighborsClassifier(1)], cv=GroupKFold(2)).set_fit_request(groups=True)
        conformal = ConformalPredictor(StructuredPredictor(Multilabel(), Neighbors(9))).set_fit_request(groups=True)
        for steps in ([experts, WMWP()], [conformal]):
            steps[-1].set_score_request(sample_weight=True)
            model = clone(make_pipeline(*steps)).fit(X, Y, groups=GROUPS)
            losses = (model.predict(-X) != Y).mean(axis=1)
            assert_allclose(model.score(-X, Y), -losses.mean())
            assert_allclose(model.score(-X, Y, sample_weight=weights), -np.average(losses, weights=weights))


def test_the_table_of_experts_stays_an_array_under_set_output():
    model = make_pipeline(Experts([KNeighborsClassifier()]), WMWP())
    assert_array_equal(clone(model).set_output(transform="pandas").fit(X, Y).predict(X), model.fit(X, Y).predict(X))


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("conformal", r"spaces(?!\._(decode|space|loss)\b)"), ("search", r"kernels(?!\._base\b)")],
)
def test_no_concrete_part_is_imported(folder, forbidden):
    paths = (Path(structkit.__file__).parent / "_models" / folder).glob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert [line for line in imports if re.search(forbidden, line)] == []
