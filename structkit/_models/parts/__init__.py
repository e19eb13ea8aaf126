"""Tagging sequences that have one feature row per position."""

from ._estimator import SequenceTagger

__all__ = ["SequenceTagger"]
