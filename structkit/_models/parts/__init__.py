"""Predicting outputs that take their shape from the input."""

from ._estimator import PartPredictor
from ._tagger import SequenceTagger

__all__ = ["PartPredictor", "SequenceTagger"]
