"""Split conformal prediction: loss radii, sets of outputs and abstention."""

from ._estimator import ConformalPredictor

__all__ = ["ConformalPredictor"]
