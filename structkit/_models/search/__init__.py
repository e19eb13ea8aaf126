"""Tuning on the decoded task loss."""

from ._estimator import StructuredPredictorCV

__all__ = ["StructuredPredictorCV"]
