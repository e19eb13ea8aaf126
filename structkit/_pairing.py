"""Joining a space to a regressor: the one place where the two meet."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from . import _array
from ._base import Array, IncompatibleError
from ._batches import dense
from ._memory import require_memory
from .regressors import Forest, Regressor, Smoother
from .spaces import Space

# The losses against this many outputs tell a forest which outputs are alike.
_LANDMARKS = 16


def shares_weights(regressor: Any) -> bool:
    """Whether a regressor, or the default for None, is a smoother whose weights serve any targets."""
    return regressor is None or (isinstance(regressor, Smoother) and regressor.shares_weights)


class Encoding:
    """A fitted space and its training targets ``T``, in the form that a regressor can take.

    Creating it raises `IncompatibleError`, before any work, if the loss and the regressor cannot be paired.
    """

    def __init__(self, space: Any, regressor: Any, Y: Any, weights: np.ndarray | None, n: int | None = None) -> None:
        if not isinstance(space, Space):
            raise ValueError(f"space must come from structkit.spaces, such as Multilabel(); got {space!r}.")
        if regressor is not None and not isinstance(regressor, Regressor):
            _check_foreign(regressor, weights)
        self.space = clone(space)
        self.T = self.space.fit_encode(Y, weights, explicit=not shares_weights(regressor))
        if n not in (None, self.T.shape[0]):
            raise ValueError(f"X has {n} rows, but Y has {self.T.shape[0]}. Give one output per row.")
        # An operator must not mix a constant column into the outputs, and other regressors gain nothing from it.
        self.adds_total = self.space.loss_.carries_total and not shares_weights(regressor)
        if self.adds_total:
            self.T = self.T[:, :-1]

    def fit(self, regressor: Any, X: Any, weights: np.ndarray | None) -> Any:
        """Fit an unfitted regressor to the targets, and return it or its multi-output wrapper."""
        T, options = self.T, {} if weights is None else {"sample_weight": weights}
        if isinstance(regressor, Forest) and self.space.loss_.anchored:
            options["guide"] = self._losses_against_landmarks()
        if not isinstance(regressor, Regressor):
            n, r = T.shape
            require_memory(16 * n * r * sparse.issparse(T), f"Dense {n:,} x {r:,} targets", "Use KernelRidge.")
            T = dense(T)
            if r == 1:
                T = T[:, 0]
            elif not get_tags(regressor).target_tags.multi_output:
                regressor = MultiOutputRegressor(regressor)
        return regressor.fit(X, T, **options)

    def _losses_against_landmarks(self) -> np.ndarray:
        n = self.T.shape[0]
        landmarks = self.space.decode(self.T[np.random.default_rng(0).permutation(n)[:_LANDMARKS]])
        return np.vstack([self.space.risk(self.T[span], landmarks) for span in self.space.blocks(n)])


def estimates(G: Array, adds_total: bool) -> np.ndarray:
    """What a regressor predicted, as a space's decoders take it."""
    G = _array.as_float64(_array.to_host(G))
    G = G.reshape(len(G), -1)
    if not np.isfinite(G).all():
        raise ValueError("The regressor's estimate has NaN or infinity. Check the scale of X.")
    return np.column_stack([G, np.ones(len(G))]) if adds_total else G


def _check_foreign(regressor: Any, weights: np.ndarray | None) -> None:
    if isinstance(regressor, type) or not (hasattr(regressor, "fit") and hasattr(regressor, "predict")):
        raise ValueError(f"regressor must be an object with fit and predict, such as KernelRidge(); got {regressor!r}.")
    if is_classifier(regressor):
        raise IncompatibleError(f"{regressor!r} is a classifier, but encoded outputs are real. Use a regressor.")
    if weights is not None and not has_fit_parameter(regressor, "sample_weight"):
        raise IncompatibleError(
            f"{type(regressor).__name__} takes no sample_weight. Drop it, or use another regressor."
        )
