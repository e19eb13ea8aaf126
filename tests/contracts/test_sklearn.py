"""scikit-learn's checks on every estimator but the regressors, which test_regressors.py covers."""

import pytest
from sklearn.utils import estimator_checks

import structkit
from structkit import ConformalPredictor, SequenceTagger, StructuredPredictor, StructuredPredictorCV, ensemble
from structkit.spaces import Multiclass, Ordinal, Reals

GRID = {"regressor__reg": [1e-3, 1e-2]}
ON_TABLES = [
    StructuredPredictor(Multiclass()),
    StructuredPredictor(Ordinal()),
    StructuredPredictor(Reals()),
    StructuredPredictorCV(Multiclass(), param_grid=GRID),
    StructuredPredictorCV(Reals(), param_grid=GRID),
    ConformalPredictor(StructuredPredictor(Reals()), coverage=0.5),
    ensemble.WMWP(),
    ensemble.WeightedMajority(),
    ensemble.PerturbedLeader(),
    ensemble.ESPBoost(),
    ensemble.GraphWMWP([(0, 1, 0, 0)]),
    ensemble.Experts([StructuredPredictor(Multiclass())], cv=2),
]
ON_SEQUENCES = [
    SequenceTagger(),
    structkit.PartPredictor(structkit.structures.Chain()),
    structkit.QueryRanker(),
    ensemble.PerPosition(StructuredPredictor(Multiclass())),
]

CLASSES = {
    "check_classifiers_regression_target": "a label is any hashable value, and a grade any number",
    "check_supervised_y_2d": "a single column is one label per row, and needs no warning",
}
GRADES = {
    "check_classifiers_classes": "grades given as text have no order until labels= states it",
    "check_classifiers_train": "the best grade is the median, which need not be the likeliest",
    "check_complex_data": "complex grades are refused for having no order, in those words",
}
WORDS = "the same fault is refused, in terms of experts and positions rather than features"
EXPERTS_VOTES = {
    "check_complex_data": "a label is any hashable value",
    "check_estimators_empty_data_messages": WORDS,
    "check_fit2d_predict1d": WORDS,
    "check_n_features_in_after_fitting": WORDS,
}
BOOSTING = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "the check passes y by keyword, and an ensemble's argument is Y",
)


def does_not_apply(estimator):
    if isinstance(estimator, StructuredPredictor | StructuredPredictorCV):
        space = estimator.space
        return (CLASSES if space.estimator_type == "classifier" else {}) | (
            GRADES if isinstance(space, Ordinal) else {}
        )
    if hasattr(estimator, "abstain"):
        return EXPERTS_VOTES | (BOOSTING if isinstance(estimator, ensemble.ESPBoost) else {})
    return {}


@estimator_checks.parametrize_with_checks(ON_TABLES, expected_failed_checks=does_not_apply)
def test_estimators_of_tables(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ON_SEQUENCES, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ],
)
def test_estimators_of_sequences(estimator, check):
    """The other checks fit on one table, and these estimators take a table for each row or query."""
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_every_estimator_is_checked():
    public = [getattr(module, name) for module in (structkit, ensemble) for name in module.__all__]
    assert {kind for kind in public if hasattr(kind, "fit")} == set(map(type, ON_TABLES + ON_SEQUENCES))
