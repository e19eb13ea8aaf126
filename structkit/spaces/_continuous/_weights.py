"""The weights of queries, on the scale that a continuous decoder needs."""

from typing import NamedTuple

import numpy as np

from ... import _jit
from ._base import UnboundedRiskError


class Scaled(NamedTuple):
    """Rows of weights, their sums, and which of them hold a negative weight."""

    weights: np.ndarray
    totals: np.ndarray
    signed: np.ndarray


def rescaled(G: np.ndarray, remedy: str | None = None) -> Scaled:
    """Weights whose magnitudes sum to 1, or to 0. With a ``remedy``, their own sums must be positive."""
    return _divided(G, False, remedy)


def normalised(G: np.ndarray) -> Scaled:
    """Weights divided by their sums, which must be positive."""
    return _divided(G, True, "")


def _divided(G: np.ndarray, by_total: bool, remedy: str | None) -> Scaled:
    scaled = Scaled(np.empty(G.shape), np.empty(len(G)), np.empty(len(G), dtype=bool))
    row = _jit.means.rescale(np.ascontiguousarray(G, np.float64), by_total, *scaled)
    if row >= 0 and remedy is not None:
        raise unbounded(G[row].sum(), remedy)
    return scaled


def unbounded(total: float, remedy: str) -> UnboundedRiskError:
    """The refusal of weights whose sum is not clearly positive."""
    return UnboundedRiskError(
        f"The weights of a query sum to {total:.3g}, but this loss needs a positive sum: at zero or less "
        f"it has no minimum on an unbounded space. Fit with fit_intercept=True, which makes the sum 1{remedy}."
    )
