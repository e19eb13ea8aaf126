"""Learning to rank the documents of a query."""

from ._estimator import QueryRanker

__all__ = ["QueryRanker"]
