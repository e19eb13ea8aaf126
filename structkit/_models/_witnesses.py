"""Fitting a space to outputs that stay in their shards."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable

from .._base import Array, IncompatibleError
from ..parallel import Shards, joined, located
from ..spaces import Space


def training_outputs(space: Space) -> Array:
    """The batch that a space was fitted on, less the rows of weight zero."""
    return space._training.batch


def witnesses(space: Space, Y: Shards, explicit: bool) -> Any:
    """A few of the outputs, on which a space learns the encoding that it would learn on all.

    Each shard sends the rows at which a column of its own encoding is least and greatest. So every label, and
    every range, reaches the space, even if only one shard holds it.
    """

    def chosen(block: Any) -> Any:
        local, block = clone(space), indexable(space.by_rows(block))[0]
        T = local.fit_encode(block, explicit=explicit)
        if local.loss_.anchored:
            raise _refusal(space, "has a column for each distinct output")
        few = _safe_indexing(block, _extreme_rows(T))
        if not _equal(T, local.fit(few, explicit=explicit).encode(block)):
            raise _refusal(space, "learns its encoding from all of the outputs together")
        return few

    return joined(Y.collect(lambda first_row, block: located(chosen, first_row, block)))


def _extreme_rows(T: Array) -> np.ndarray:
    if sparse.issparse(T):
        T = sparse.csc_array(T)
        return np.unique([0, *T.indices[T.indptr[:-1][np.diff(T.indptr) > 0]]])
    return np.unique([0, *T.argmax(axis=0), *T.argmin(axis=0)])


def _equal(first: Array, second: Array) -> bool:
    return first.shape == second.shape and abs(first - second).max() <= 1e-9 * abs(first).max()


def _refusal(space: Space, reason: str) -> IncompatibleError:
    return IncompatibleError(
        f"{space!r} {reason}, so it trains on one node. Gather the rows there, or list the possible outputs with "
        "Tabulated(loss, candidates)."
    )
