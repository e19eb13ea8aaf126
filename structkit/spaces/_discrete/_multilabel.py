"""The space of label sets."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from ..._backend._batches import dense, object_array
from ..._base import Array
from ..._data._form import Form
from ..._data._frames import column_names, frame_library, in_column_order
from ..._data._labels import Alphabet, as_array
from ..._saving import saves
from .._loss import Loss
from .._space import Space
from ._f_beta import FBeta
from ._label_matrix import holds_sets, labels_in, matrix_to_sets, read_label_sets, sets_to_matrix
from ._set_losses import LabelHamming, SetLoss
from ._whole_sets import ExactMatch, Jaccard

__all__ = ["Multilabel"]

_CONTAINERS: Mapping[str, Callable[[Any], Any]] = {
    "set": set,
    "frozenset": frozenset,
    "list": partial(sorted, key=str),
    "tuple": lambda labels: tuple(sorted(labels, key=str)),
}


@saves("n_labels_", "_form", "_dtype")
class Multilabel(Space):
    """Sets of labels.

    Outputs are a 0/1 matrix of shape (n, m), dense, sparse or a data frame, or one set of labels per row.
    Predictions come back in the form of the training outputs, sets as a 1-D object array. Sparse labels are
    never made dense.

    Parameters
    ----------
    loss : {"hamming", "f1", "exact", "jaccard"}, Loss or callable, default="hamming"
        ``"hamming"`` is the share of the m labels that are wrong, ``"f1"`` and ``"jaccard"`` are one minus the
        score of each example, and ``"exact"`` is 1 unless the sets are equal. See also `FBeta` and
        `PrecisionAtK`. Every decoder is exact for signed weights, except Jaccard's on many labels.
    labels : sequence, optional
        All possible labels, in the order of the columns. By default the labels of sets are those that occur in
        training or, before `fit`, in the arguments of `evaluate`.

    Attributes
    ----------
    n_labels_ : int
        The number of labels, m.

    Examples
    --------
    >>> from structkit.spaces import Multilabel
    >>> Multilabel().aggregate([[1, 1, 0], [0, 1, 1], [1, 0, 0]], [[0.3, 0.3, 0.4]])
    array([[1, 1, 0]])
    >>> Multilabel("f1").evaluate([{"cat", "dog"}], [{"cat", "owl"}])
    array([0.5])
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "hamming": LabelHamming,
        "f1": FBeta,
        "exact": ExactMatch,
        "jaccard": Jaccard,
    }

    def __init__(self, loss: Any = "hamming", *, labels: Any = None) -> None:
        self.loss = loss
        self.labels = labels

    def with_labels_of(self, Y: Any) -> Self:
        if self.labels is not None or not isinstance(self.loss, str | SetLoss):
            return self
        if not holds_sets(batch := self.check(Y)) or not len(labels := labels_in(batch)):
            return self
        return clone(self).set_params(labels=Alphabet.found_in(labels).labels)

    def check(self, Y: Any, name: str = "Y") -> Array:
        alphabet = None if self.labels is None else Alphabet.declared(self.labels)
        if alphabet is not None and not _is_one_column(Y):
            Y = in_column_order(Y, alphabet.labels.tolist(), name)
        return self._widened(read_label_sets(Y, name, alphabet))

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        if isinstance(Z, list | tuple) and all(map(sparse.issparse, Z)):
            Z = sparse.vstack([row.reshape(1, -1) for row in Z])
        return self._like(Z, name, self._training.batch, self.form_.names, "the training outputs")

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        true = self.check(Y_true, "Y_true")
        return true, self._like(Y_pred, "Y_pred", true, self._column_names(Y_true), "Y_true")

    def encode(self, Y: Any) -> Array:
        self._require_fitted("loss_")
        return self.loss_.encode(self.check_candidates(self.form_.aligned(Y, "Y"), "Y"))

    def restore(self, Z: Array) -> Any:
        if holds_sets(Z):
            return object_array(map(_CONTAINERS[self._form], Z))
        return getattr(sparse, self._form)(Z.astype(self._dtype)) if sparse.issparse(Z) else Z.astype(self._dtype)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        batch = self.check(Y)
        # From now on Hamming divides by this number, whichever labels a later batch has.
        self.n_labels_ = self._count_labels(batch)
        if sparse.issparse(batch):
            self._form, self._dtype = f"{Y.format}_{'matrix' if sparse.isspmatrix(Y) else 'array'}", Y.dtype.name
        elif holds_sets(batch):
            kind = type(next(iter(Y if isinstance(Y, list | tuple) else as_array(Y, "Y")))).__name__
            self._form = kind if kind in _CONTAINERS else "list" if self.form_.library else "set"
        else:
            dtype = as_array(Y[:1] if isinstance(Y, list | tuple) else Y, "Y").dtype
            self._dtype = dtype.str[1:] if dtype.kind in "biuf" and not self.form_.library else "i8"
            if self.labels is not None and not _is_one_column(Y):
                self.form_ = self.form_.read_as(Alphabet.declared(self.labels).labels.tolist())
        return super()._fit(batch, sample_weight, explicit)

    def _count_labels(self, batch: Array) -> int:
        if not holds_sets(batch):
            return batch.shape[1]
        return len(labels_in(batch) if self.labels is None else Alphabet.declared(self.labels))

    def _column_names(self, Y: Any) -> list[Any] | None:
        if self.labels is not None:
            return Alphabet.declared(self.labels).labels.tolist()
        return getattr(self, "form_", Form()).names if _is_one_column(Y) or not frame_library(Y) else column_names(Y)

    def _like(self, Y: Any, name: str, model: Array, columns: list[Any] | None, model_name: str) -> Array:
        """``Y`` as a batch in the form of ``model``, whose columns may have names."""
        batch = self.check(Y, name)
        if holds_sets(batch) != holds_sets(model):
            names = columns or self._column_names(Y)
            if names is None:
                raise ValueError(
                    f"One of {name} and {model_name} holds sets and the other a matrix. "
                    "Give both in one form, or name the columns with labels=."
                )
            alphabet = Alphabet.declared(names)
            batch = sets_to_matrix(batch, alphabet, name) if holds_sets(batch) else matrix_to_sets(batch, alphabet)
        if holds_sets(model):
            return batch
        if batch.shape[1] != model.shape[1]:
            raise ValueError(
                f"{name} has {batch.shape[1]} columns, against {model.shape[1]} in {model_name}. Give one per label."
            )
        if type(batch) is type(model):
            return self._widened(batch)
        return self._widened(sparse.csr_array(batch) if sparse.issparse(model) else dense(batch))

    def _widened(self, batch: Array) -> Array:
        # A user's loss may compute `true @ predicted`, which would overflow in int8.
        is_ours = isinstance(self.loss, (str, SetLoss))
        return batch if is_ours or holds_sets(batch) else batch.astype(np.int64, copy=False)


def _is_one_column(Y: Any) -> bool:
    """Whether ``Y`` is a frame that holds each row's whole set in one cell."""
    return len(column_names(Y) or ()) == 1 and as_array(Y, "Y").ndim == 1
