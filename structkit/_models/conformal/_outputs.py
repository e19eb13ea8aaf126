"""Guarantees for the parts of an output: each class, each real coordinate, and the labels of a set."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._backend._batches import dense
from ..._data._frames import from_seconds
from ..._data._validation import check_matrix
from .._calibration import label_space

# Equal scores must stay equal when they are computed in other blocks, with other rounding.
ROUNDING = 1e-9


def limits_by_group(scores: np.ndarray, groups: np.ndarray, count: int, coverage: float) -> np.ndarray:
    """For each of ``count`` groups, the score that a new member stays within. Infinite if the group is too small."""
    scores, groups = scores[groups >= 0], groups[groups >= 0]
    sizes = np.bincount(groups, minlength=count)
    ranks = np.ceil((sizes + 1) * coverage - ROUNDING).astype(int).clip(1)
    ordered = np.append(scores[np.lexsort((scores, groups))], np.inf)
    return ordered[np.where(ranks <= sizes, np.cumsum(sizes) - sizes + ranks - 1, -1)]


class TrueLabels(NamedTuple):
    """The labels of held-out sets: the probability that each was given, its column, and its share of its set."""

    probabilities: np.ndarray
    columns: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, space: Any, G: np.ndarray, Y: Any) -> "TrueLabels | None":
        """Those of a block of rows, if the space is one of label sets. A label that it lacks has the column -1."""
        if (space := label_space(space)) is None or not space._holds_sets:
            return None
        batch = space.check(Y)
        rows, columns = sparse.csr_array(space.indicators(batch)).nonzero()
        sizes = space._sizes(batch)
        unknown = np.arange(len(sizes)).repeat(sizes - np.bincount(rows, minlength=len(sizes)))
        lacking, P = np.full(len(unknown), -1), _probabilities(space, G)
        return cls(
            np.append(P[rows, columns], lacking), np.append(columns, lacking), 1 / sizes[np.append(rows, unknown)]
        )

    def cuts(self, recall: float, labels: int | None) -> Any:
        """The highest cut that keeps the expected recall of a set, or with a number of ``labels`` that of each."""
        if labels is not None:
            return -limits_by_group(-self.probabilities, self.columns, labels, recall)
        # Conformal risk control (Angelopoulos et al., 2024): the new row is taken to miss all its labels.
        order = np.argsort(-self.probabilities, kind="stable")
        reached = np.cumsum(self.shares[order])
        place = reached.searchsorted((round(self.shares.sum()) + 1) * recall - ROUNDING)
        if place == len(order) or self.columns[order[place]] < 0:
            raise ValueError(
                f"A recall of {recall:g} needs at least {math.ceil(recall / (1 - recall) - ROUNDING)} calibration rows "
                "with labels, and nearly all of those labels in training. Give more rows, or lower it."
            )
        return self.probabilities[order[place]]


def labels_above(space: Any, G: np.ndarray, cuts: Any) -> Any:
    """The batch of the labels whose probability reaches its cut, with their ancestors."""
    chosen = _probabilities(space, G) >= cuts * (1 - ROUNDING)
    return space.batch_of(chosen if space.hierarchy is None else space.hierarchy_.closed(chosen, "labels"))


def _probabilities(space: Any, G: np.ndarray) -> np.ndarray:
    """In the space's own order of the labels."""
    P = space.probabilities(G)
    return P if space.form_.shown is None else P[:, space.alphabet_.codes(space.classes_).argsort()]


def errors(space: Any, predicted: Any, Y: Any) -> np.ndarray | None:
    """How far each real coordinate lies from its prediction, or outside its outer quantiles. None if there are none."""
    if (found := ends(space, predicted)) is None:
        return None
    true = ends(space, Y)[0]
    return np.maximum(found[0] - true, true - found[1])


def ends(space: Any, outputs: Any) -> Any:
    """The lowest and the highest value that each output gives each real coordinate. A product's stand side by side."""
    if hasattr(space, "_by_part"):
        parts = (ends(*part) for part in space._by_part(outputs))
        found = [np.reshape(pair, (2, len(pair[0]), -1)) for pair in parts if pair is not None]
        return np.concatenate(found, axis=2) if found else None
    if space.estimator_type != "regressor":
        return None
    values = dense(check_matrix(outputs, "Y", ndim=0)) if np.ndim(outputs) < 3 else np.asarray(outputs, np.float64)
    values = values.reshape(len(values), *space._training.batch.shape[1:], -1)
    return values.min(axis=-1), values.max(axis=-1)


def in_own_units(space: Any, bounds: np.ndarray) -> np.ndarray:
    """Numbers as dates or durations, if all the training outputs were of one such type."""
    kinds = {column.plain for column in space.form_.columns}
    return from_seconds(bounds, kind) if len(kinds) == 1 and np.dtype(kind := kinds.pop()).kind in "mM" else bounds
