"""A tagger made of a classifier of single tokens."""

from collections.abc import Sized
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from .._base import Component
from .._data._frames import column_names, in_column_order, in_memory
from .._data._labels import narrowest
from .._saving import saves
from ._experts import trained_copy
from ._table import as_rows


@saves("estimator_")
class PerPosition(Component):
    """Tag sequences with a classifier of single tokens, which sees each position alone.

    Parameters
    ----------
    estimator : estimator
        It is fitted on the rows of all sequences. A sequence is a (length, d) array, dense or sparse, a frame, or
        a list of whatever the estimator takes as rows.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from structkit.ensemble import PerPosition
    >>> tagger = PerPosition(KNeighborsClassifier(1)).fit([[[0], [9]], [[1]]], [["low", "high"], ["low"]])
    >>> tagger.predict([[[8], [7], [2]]])
    array([list(['high', 'high', 'low'])], dtype=object)
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, Y: Any) -> Self:
        """Fit on sequences of tokens and of their labels."""
        (tokens, lengths), Y = _tokens(X), as_rows(Y, "Y")
        if not any(lengths):
            raise ValueError("X has no tokens. Give at least one sequence that is not empty.")
        if len(Y) != len(lengths):
            raise ValueError(f"Y has {len(Y)} rows, but X has {len(lengths)}. Give one list of labels per sequence.")
        for row, (labels, length) in enumerate(zip(Y, lengths, strict=True)):
            if not isinstance(labels, Sized) or len(labels) != length:
                raise ValueError(f"Y row {row} is {labels!r}, but must have one label for each of {length} tokens.")
        self.estimator_ = trained_copy(self.estimator, tokens, narrowest([label for labels in Y for label in labels]))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A 1-D object array with a list of labels for each sequence."""
        self._require_fitted("estimator_")
        tokens, lengths = _tokens(X)
        labels = np.asarray(self.estimator_.predict(tokens) if any(lengths) else [])
        return object_array(part.tolist() for part in np.split(labels, np.cumsum(lengths)[:-1]))

    @property
    def n_features_in_(self) -> int:
        """The number of features of a token."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those features, if the sequences were frames."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _tokens(X: Any) -> tuple[Any, list[int]]:
    sequences = list(map(in_memory, X))
    lengths = [sequence.shape[0] if hasattr(sequence, "shape") else len(sequence) for sequence in sequences]
    filled = [sequence for sequence, length in zip(sequences, lengths, strict=True) if length]
    if not filled:
        return [], lengths
    if names := column_names(filled[0]):
        frames = [nw.from_native(in_column_order(frame, names, "a sequence in X"), eager_only=True) for frame in filled]
        return nw.concat(frames).to_native(), lengths
    if sparse.issparse(filled[0]):
        return sparse.vstack(filled, format="csr"), lengths
    if hasattr(filled[0], "shape"):
        return np.concatenate(filled), lengths
    return [token for sequence in filled for token in sequence], lengths
