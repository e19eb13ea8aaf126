"""Any regressor on targets with gaps: one fit for each set of columns that have the same known rows."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import get_tags

from .._backend import _array
from .._backend._batches import take_rows
from .._base import Array, Component
from .._data._gaps import gap_patterns
from .._saving import saves

# Targets with under this share of nonzero entries mark training outputs, and smoothers take them faster sparse.
_SPARSE = 0.01


@saves("regressors_", "patterns_", "rows_")
class ByPattern(Component):
    """Fits a copy of ``regressor`` to the known rows of each pattern of NaN in the targets.

    Attributes
    ----------
    regressors_ : list of estimators
    patterns_ : ndarray of shape (r,)
        Which of them estimates each column.
    """

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit_by(self, fit: Callable[[Any, Any, Array, Any], Any], X: Any, T: np.ndarray, weights: Any) -> Self:
        """Fit each copy by ``fit(copy, X, T, weights)``, which returns it."""
        self.patterns_, self.regressors_, self.rows_ = gap_patterns(T), [], []
        for known, *part in self._parts(X, T, weights):
            self.regressors_.append(fit(clone(self.regressor), *part))
            self.rows_.append(known if self._is_pairwise else None)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The estimates, shape (q, r)."""
        fits = zip(self.regressors_, self.rows_, strict=True)
        return _joined([regressor.predict(self._against(X, known)) for regressor, known in fits], self.patterns_)

    def validation_path(self, X: Any, T: np.ndarray, queries: Any, weights: Any) -> Callable[[Any], np.ndarray]:
        """That of the regressor, for each column on its known rows."""
        paths = [
            self.regressor.validation_path(inputs, targets, self._against(queries, known), own)
            for known, inputs, targets, own in self._parts(X, T, weights)
        ]
        patterns = gap_patterns(T)
        return lambda value: _joined([path(value) for path in paths], patterns)

    def leave_one_out(self, X: Any, T: np.ndarray, rows: Any, weights: Any) -> Callable[[Any], np.ndarray]:
        """That of the regressor, for each column on its known rows. A gap, which is not scored, gets the mean."""
        rows = np.arange(len(T)) if rows is None else rows
        patterns, means, paths = gap_patterns(T), np.nanmean(T, 0), []
        for pattern, (known, inputs, targets, own) in enumerate(self._parts(X, T, weights)):
            if (scored := np.isin(rows, known)).any():
                path = self.regressor.leave_one_out(inputs, targets, known.searchsorted(rows[scored]), own)
                paths.append((np.ix_(scored, patterns == pattern), path))

        def estimate(value: Any) -> np.ndarray:
            G = np.tile(means, (len(rows), 1))
            for cells, path in paths:
                G[cells] = path(value)
            return G

        return estimate

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in the fit."""
        return self.regressors_[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if ``X`` had any."""
        return self.regressors_[0].feature_names_in_

    @property
    def _is_pairwise(self) -> bool:
        return get_tags(self.regressor).input_tags.pairwise

    def _against(self, X: Any, known: Any) -> Any:
        """The columns of a precomputed kernel are training rows too."""
        return (X.tocsr() if sparse.issparse(X) else np.asarray(X))[:, known] if self._is_pairwise else X

    def _parts(self, X: Any, T: np.ndarray, weights: Any) -> Iterator[tuple[np.ndarray, Any, Array, Any]]:
        """For each pattern its known rows, and their inputs, targets and weights."""
        patterns = gap_patterns(T)
        for pattern in range(patterns.max() + 1):
            targets = T[:, patterns == pattern]
            targets = targets[known := np.flatnonzero(~np.isnan(targets[:, 0]))]
            targets = sparse.csr_array(targets) if np.count_nonzero(targets) < _SPARSE * targets.size else targets
            yield known, self._against(take_rows(X, known), known), targets, take_rows(weights, known)


def _joined(parts: list[Array], patterns: np.ndarray) -> np.ndarray:
    G = np.column_stack([_array.to_host(part) for part in parts])
    return G[:, patterns.argsort(kind="stable").argsort()]
