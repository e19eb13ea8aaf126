"""What chains and graphs share: each slot takes a label, and a link between two slots has a cost for each pair."""

from copy import copy
from typing import Any, Self

import numpy as np

from .._backend._batches import object_array
from .._base import Array
from .._data._frames import is_missing
from .._data._labels import Alphabet, label_array, row_finder
from .._saving import saves
from ._features import Features, column_counts
from ._parts import Parts
from ._structure import Structure, as_lists, as_outputs, entries


@saves("labels_", "linked_")
class Labelled(Structure):
    """A structure whose options are the labels."""

    labels: Any
    labels_: np.ndarray
    #: The features that links see.
    linked_: np.ndarray | None = None

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        self.features_, self.labels_ = Features(), np.empty(0)
        parts = self._read(X)
        labels, known, _ = read_labels(Y, "Y", parts.slots)
        if not len(labels):
            raise ValueError("Every output in Y is empty or unlabelled. Give at least one label.")
        alphabet = Alphabet.found_in(labels) if self.labels is None else Alphabet.declared(self.labels)
        self.labels_ = alphabet.labels
        return self._parts(parts.tables), self._codes(labels, known, parts, "Y")

    def _parts(self, tables: list[Any]) -> Parts:
        return Parts(tables[0].counts, np.full(len(tables[0].counts), len(self.labels_)), tables)

    def _picks(self, Y: Any, parts: Parts, name: str) -> np.ndarray:
        return self._codes(*read_labels(Y, name, parts.slots)[:2], parts, name)

    def _codes(self, labels: np.ndarray, known: np.ndarray, parts: Parts, name: str) -> np.ndarray:
        picks, row_of = np.full(parts.slots.sum(), -1), row_finder(parts.slots)
        picks[known] = Alphabet(self.labels_).require(labels, name, lambda at: row_of(known[at]))
        return picks

    def _outputs(self, picks: np.ndarray, parts: Parts) -> np.ndarray:
        return as_lists(self.labels_[picks], parts)

    def _knowing(self, Y: Any) -> Self:
        labels, twin = read_labels(Y, "Y")[0], copy(self)
        if others := dict.fromkeys(labels[Alphabet(self.labels_).codes(labels) < 0].tolist()):
            twin.labels_ = object_array([*self.labels_.tolist(), *others])
        return twin


def frequent_columns(X: Array, fewest: int) -> tuple[np.ndarray, float]:
    """The columns that are not zero in at least the ``fewest`` rows, and how many of them a row has."""
    counts = column_counts(X)
    columns = np.flatnonzero(counts >= fewest)
    return columns, counts[columns].sum() / max(X.shape[0], 1)


def read_labels(Y: Any, name: str, expected: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels of all outputs that are not None or NaN, their places among the entries, and each output's length."""
    items, lengths = entries(as_outputs(Y, name, None if expected is None else len(expected)), name, expected)
    known, row_of = np.arange(len(items)), row_finder(lengths)
    if not set(map(type, items)) <= {str, int}:
        known = np.flatnonzero([not is_missing(item) for item in items])
        items = [items[at] for at in known.tolist()]
    return label_array(items, name, lambda at: row_of(known[at])), known, lengths
