"""Guarantees that can be computed: comparison constants, bounds on the excess risk, and bounds for ensembles."""

from ._bounds import (
    ensemble_oracle_bound,
    ensemble_risk_bound,
    excess_risk_bound,
    expected_learning_bound,
    learning_bound,
    penalty_schedule,
)
from ._constants import comparison_constant, comparison_diameter

__all__ = [
    "comparison_constant",
    "comparison_diameter",
    "ensemble_oracle_bound",
    "ensemble_risk_bound",
    "excess_risk_bound",
    "expected_learning_bound",
    "learning_bound",
    "penalty_schedule",
]
