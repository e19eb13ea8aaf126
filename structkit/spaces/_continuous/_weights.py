"""The weights of queries, on the scale that a continuous decoder needs."""

import numpy as np

from ... import _jit
from ._base import UnboundedRiskError

# A sum of weights below this share of their magnitudes may be a rounded zero.
_CANCELLED = 1e-14


def rescaled(G: np.ndarray, remedy: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Weights whose magnitudes sum to 1, or to 0, and their sums. With a ``remedy``, those must be positive."""
    weights, totals, sizes = _divided(G, False, remedy)
    return weights, totals / np.where(sizes > 0, sizes, 1.0)


def normalised(G: np.ndarray) -> np.ndarray:
    """Weights divided by their sums, which must be positive."""
    return _divided(G, True, "")[0]


def _divided(G: np.ndarray, by_total: bool, remedy: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weights, (totals, sizes) = np.empty(G.shape), np.empty((2, len(G)))
    _jit.descent.rescale(np.ascontiguousarray(G, np.float64), by_total, weights, totals, sizes)
    if remedy is not None:
        require_positive(totals, sizes, remedy)
    return weights, totals, sizes


def require_positive(totals: np.ndarray, sizes: np.ndarray, remedy: str) -> None:
    """Refuse sums of weights that are not clearly positive, beside the sums of the weights' magnitudes."""
    if len(bad := totals[~(totals > _CANCELLED * sizes)]):
        raise UnboundedRiskError(
            f"The weights of a query sum to {bad[0]:.3g}, but this loss needs a positive sum: at zero or less "
            f"it has no minimum on an unbounded space. Fit with fit_intercept=True, which makes the sum 1{remedy}."
        )
