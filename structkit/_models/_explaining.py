"""How far each column of a table moves a model's estimates, found by putting other rows' values in its place."""

from typing import Any

import numpy as np

from .._backend import _array
from .._backend._batches import dense
from .._base import IncompatibleError
from ..parallel import spans
from ._pair import Pair, estimates

# The values that are put in a column's place, and the outputs whose risks stand for an anchored estimate.
_REPLACEMENTS, _LANDMARKS = 8, 16
_BLOCK_ENTRIES = 2**21


def influences(pair: Pair, X: Any = None) -> np.ndarray:
    """For each row and column of ``X``, or of the table's own sample, how far the column moves the estimate."""
    table, regressor, space = pair.table, pair.regressor, pair.space
    if table is None or (X is None and table.sample is None):
        raise IncompatibleError(
            "Only a model of a dense table with a regressor from structkit has explain, and only one that keeps its "
            "rows, as the default does, has feature_importances_. Use sklearn.inspection.permutation_importance."
        )
    sample = table.fill_row() if table.sample is None else table.sample
    rows = sample if X is None else _array.as_float64(dense(_array.to_host(regressor.check_queries(pair.features(X)))))

    def estimate(features: np.ndarray) -> np.ndarray:
        return estimates(regressor.estimate(features), pair.adds_total)

    landmarks = space.decode(estimate(sample[:_LANDMARKS]), draft=True) if space.loss_.anchored else None
    moves = np.zeros((len(rows), table.n_columns))
    for span in spans(len(rows), _BLOCK_ENTRIES // max(rows.shape[1], space.n_columns_) // _REPLACEMENTS + 1):
        own = estimate(block := rows[span])
        for column in np.unique(table.sources):
            values, shares = _typical(sample[:, is_its := table.sources == column])
            changed = np.repeat(block[None], len(values), axis=0)
            changed[:, :, is_its] = values[:, None]
            others = estimate(changed.reshape(-1, rows.shape[1])).reshape(len(values), *own.shape)
            usual = np.tensordot(shares, others, 1)
            gaps = own - usual if landmarks is None else _risk_gaps(space, own, usual, landmarks)
            moves[span, column] = np.linalg.norm(gaps, axis=1)
    return moves


def _typical(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few of these rows, evenly spaced in sorted order, and the share that each stands for."""
    places = ((np.arange(_REPLACEMENTS) + 0.5) * len(values) / _REPLACEMENTS).astype(int)
    distinct, counts = np.unique(values[np.lexsort(values.T)[places]], axis=0, return_counts=True)
    return distinct, counts / _REPLACEMENTS


def _risk_gaps(space: Any, first: np.ndarray, second: np.ndarray, landmarks: Any) -> np.ndarray:
    gaps = space.risk(first, landmarks) - space.risk(second, landmarks)
    return gaps / gaps.shape[1] ** 0.5
