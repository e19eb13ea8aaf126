"""The space of label sets."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from ..._backend._batches import dense, object_array
from ..._base import Array, IncompatibleError
from ..._data._form import Column, Form
from ..._data._frames import column_names, frame_library, in_column_order, with_index_of
from ..._data._gaps import blanked, filled, refuse_gaps
from ..._data._labels import Alphabet, as_array
from ..._saving import saves
from .._decode._decoder import Decoder
from .._loss import Loss
from .._space import Space, decoder_of_loss
from ._f_beta import FBeta
from ._hierarchy import Hierarchy, WithinHierarchy, labels_of, read_parents
from ._independent import Independent
from ._label_matrix import (
    holds_sets,
    labels_in,
    matrix_to_sets,
    read_label_sets,
    set_sizes,
    sets_to_matrix,
    shows_empty_sets,
    with_missing_cells,
)
from ._link import SUREST, LabelLink
from ._measures import MacroF1, MicroF1
from ._probabilities import LabelSpace, check_probabilities
from ._set_losses import LabelHamming, SetLoss
from ._whole_sets import ExactMatch, Jaccard

__all__ = ["Multilabel"]

_CONTAINERS: Mapping[str, Callable[[Any], Any]] = {
    "set": set,
    "frozenset": frozenset,
    "list": partial(sorted, key=str),
    "tuple": lambda labels: tuple(sorted(labels, key=str)),
}


@saves("n_labels_", "_form", "_dtype", "_had_empty_")
class Multilabel(LabelSpace):
    """Sets of labels.

    Outputs are a 0/1 matrix of shape (n, m), dense, sparse or a data frame, or one set of labels per row.
    Predictions come back in the form of the training outputs, sets as a 1-D object array. Sparse labels are
    never made dense. A missing cell of a dense matrix (NaN, None or null) is left out of the fit and of the loss; F1,
    Jaccard and exact match then decode as if the labels were independent. In scoring, a missing label is in neither the
    true nor the predicted set.

    A list of numbers is a row of a 0/1 matrix, unless the rows cannot be one: they list distinct integer ids that
    ``labels`` declares, or that differ in number and are not all 0 or 1, or the fit was on ids. A matrix of text, such
    as ``["0", "1", "0"]``, is refused. When over 4096 sparse labels never occur, only 256 of those get a column. F-beta
    is then not marked exact for a query on which its bound cannot rule out a set of more than 256 labels.

    Parameters
    ----------
    loss : {"hamming", "f1", "exact", "jaccard", "micro_f1", "macro_f1"}, Loss or callable, default="hamming"
        ``"hamming"`` is the share of the m labels that are wrong, ``"f1"`` and ``"jaccard"`` are one minus the
        score of each example, and ``"exact"`` is 1 unless the sets are equal. See also `FBeta` and
        `PrecisionAtK`. Every decoder is exact for signed weights, except Jaccard's on many labels. Micro and macro F1
        are measures of all the rows that are scored, and a predictor learns their cuts from held-out estimates.
        Jaccard tries every set if m is at most 16 and ``2**m`` times the distinct training sets is at most ``2**22``.
        Otherwise it is never worse than the best training set.
    labels : sequence, optional
        All possible labels, in the order of the columns. By default the labels of sets are those that occur in
        training or, before `fit`, in the arguments of `evaluate`: declare them to compare an unfitted space's results
        across batches. A label that training lacked counts as one more error, and leaves m as it is.
    hierarchy : dict, optional
        ``{label: [its parents]}``, a tree or any graph without a cycle. A true set is read with all its ancestors, and
        a predicted set has them. Columns without names are its integers, or else its keys in order; the rows must then
        hold their ancestors already, since nothing else could show a wrong order. A column that it does not name has no
        parents. A cycle, a label that is no column, and a label in a set that it lacks are refused by name. A loss that
        is not linear in the labels is exact where its free answer is allowed, or if at most 4096 sets are. Otherwise it
        takes as many of the likeliest labels, and is not marked exact.

    Attributes
    ----------
    n_labels_ : int
        The number of labels, m.
    classes_ : ndarray of shape (m,)
        The labels, in the order of the columns of ``predict_proba``.

    Examples
    --------
    >>> from structkit.spaces import Multilabel
    >>> Multilabel().aggregate([[1, 1, 0], [0, 1, 1], [1, 0, 0]], [[0.3, 0.3, 0.4]])
    array([[1, 1, 0]])
    >>> Multilabel("f1").evaluate([{"cat", "dog"}], [{"cat", "owl"}])
    array([0.5])
    """

    _holds_sets = True
    _sizes = staticmethod(set_sizes)

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {
        "hamming": LabelHamming,
        "f1": FBeta,
        "exact": ExactMatch,
        "jaccard": Jaccard,
        "micro_f1": MicroF1,
        "macro_f1": MacroF1,
    }
    hierarchy: Any = None
    _had_empty_ = False

    def __init__(self, loss: Any = "hamming", *, labels: Any = None, hierarchy: Any = None) -> None:
        self.loss = loss
        self.labels = labels
        self.hierarchy = hierarchy

    def make_loss(self) -> Loss:
        if self.labels is not None or self.hierarchy is None:
            return super().make_loss()
        # The hierarchy declares the labels of sets. A matrix has its own columns.
        (twin := copy(self)).labels = labels_of(self.hierarchy).labels
        return Space.make_loss(twin)

    def decide(self, P: Any, *, allow_empty: bool | None = None) -> Any:
        """The label sets of least expected loss under anyone's probabilities. Needs no fit.

        F-beta, Jaccard and exact match take the labels as independent. The best set is then some number of the
        likeliest labels, which is exact up to 256 labels. Micro and macro F1 get the cuts that are best for all the
        rows of ``P`` together.

        Parameters
        ----------
        P : array or data frame of shape (q, m)
        allow_empty : bool, optional
            Whether a true set can be empty, for the losses that assume independence. By default only if the space
            was fitted to one that is, since independence gives the empty set a chance that most data never has.

        Returns
        -------
        A 0/1 array, or a frame like ``P``.
        """
        table, is_fitted = check_probabilities(P), "loss_" in vars(self)
        twin, rows = clone(self).from_marginals(), np.zeros((1, table.shape[1]), np.int64)
        if not hasattr(twin.make_loss(), "choose"):
            raise IncompatibleError(f"{self.loss!r} needs more than each label's probability. Use a named loss.")
        names = column_names(P)
        twin.labels = names or (self.classes_ if is_fitted else self.labels)
        if names == list(range(table.shape[1])) and self.labels is not None:  # a frame's default names
            twin.labels = self.labels
        elif self.labels is not None:
            in_column_order(P, Alphabet.declared(self.labels).labels.tolist(), "P")  # refuses other names
        twin._read(rows, "P")
        loss, G = twin.fit(rows).loss_, np.column_stack([table, np.ones(len(table))])
        loss.allows_empty_ = self._had_empty_ if allow_empty is None else allow_empty
        if getattr(loss, "learns", False):
            loss.learn(table, table, np.ones(len(G)), lambda: None, draft=False)
        form = Form(frame_library(P), names, [Column("int64")] * len(names or ()))
        return with_index_of(form.build(twin.decode(G)), P)

    def from_marginals(self, calibrated: bool = False) -> Self:
        """This space, or a copy whose loss needs only each label's share if its own encoding has more."""
        if isinstance(self.make_loss(), FBeta | ExactMatch | Jaccard):
            return clone(self).set_params(loss=Independent(self.loss, calibrated))
        return self

    @cached_property
    def alphabet_(self) -> Alphabet:
        return self._alphabet_of(self._training.batch, self._column_names(), getattr(self.loss_, "columns_", None))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of the training outputs."""
        return self.alphabet_.labels if self.form_.shown is None else Alphabet.declared(self.form_.shown).labels

    @cached_property
    def hierarchy_(self) -> Hierarchy:
        """The hierarchy over the labels of the fitted space."""
        return Hierarchy(self.hierarchy, self.alphabet_)

    @cached_property
    def decoder_(self) -> Decoder:
        free = decoder_of_loss(self)
        return free if self.hierarchy is None else WithinHierarchy(free, self.hierarchy_, self)

    def indicators(self, batch: Array) -> Array:
        return sets_to_matrix(batch, self.alphabet_) if holds_sets(batch) else batch

    def batch_of(self, chosen: np.ndarray) -> Array:
        """Rows that mark their labels, as a batch like the training one."""
        model, matrix = self._training.batch, chosen.astype(np.int8)
        if holds_sets(model):
            return matrix_to_sets(matrix, self.alphabet_)
        return self._widened(sparse.csr_array(matrix) if sparse.issparse(model) else matrix)

    def probabilities(self, G: np.ndarray) -> np.ndarray:
        E, link = self.marginals(G), self.calibration_.link
        P = link(E) if link else E.clip(SUREST, 1 - SUREST)
        P = P if self.hierarchy is None else self.hierarchy_.ordered(P)
        return P if self.form_.shown is None else P[:, self.alphabet_.codes(self.classes_)]

    def _fit_link(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Any:
        seen = self.indicators(self._training.batch)
        counts, n = seen.sum(axis=0, dtype=np.float64), seen.shape[0]
        if len(truth) > n:  # a space that was fitted to shards has seen only a few rows
            known = np.sum(~np.isnan(truth), axis=0)
            counts = np.where(known > 0, np.nansum(truth, axis=0, dtype=np.float64), counts) * len(truth)
            counts, n = counts / np.where(known > 0, known, n), len(truth)
        return LabelLink().fit(E, truth, weights, counts, n)

    def _alphabet_of(self, batch: Array, names: list[Any] | None, columns: Any = None) -> Alphabet:
        """The labels of a batch: those declared, else those of the hierarchy or the sets, else the columns'."""
        if self.labels is not None or (names is not None and not holds_sets(batch)):
            return Alphabet.declared(names if self.labels is None else self.labels)
        if holds_sets(batch) and self.hierarchy is None:
            return Alphabet.found_in(labels_in(batch)) if columns is None else columns.alphabet
        if holds_sets(batch):
            return labels_of(self.hierarchy)
        return (
            Alphabet.declared(list(self.hierarchy)) if self._keys_name(batch) else Alphabet(np.arange(batch.shape[1]))
        )

    def _keys_name(self, batch: Array) -> bool:
        """Whether the hierarchy's keys stand for the names of this matrix's columns, as they are not their numbers."""
        m = batch.shape[1]
        return len(self.hierarchy or ()) == m and not set(read_parents(self.hierarchy)) <= set(range(m))

    def with_labels_of(self, Y: Any) -> Self:
        if self.labels is not None or self.hierarchy is not None or not isinstance(self.loss, str | SetLoss):
            return self
        if (
            self._with_gaps(Y, "Y") is not None
            or not holds_sets(batch := self.check(Y))
            or not len(labels := labels_in(batch))
        ):
            return self
        return clone(self).set_params(labels=Alphabet.found_in(labels).labels)

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = self._read(Y, name)
        if self.hierarchy is None:
            return batch
        alphabet = self._alphabet_of(batch, names := self._column_names(Y))
        is_own = "loss_" in vars(self) and np.array_equal(alphabet.labels, self.alphabet_.labels)
        hierarchy = self.hierarchy_ if is_own else Hierarchy(self.hierarchy, alphabet)
        if names is None and not holds_sets(batch) and self._keys_name(batch):
            # Only the data can show that the keys are in the order of the columns.
            hierarchy.require_closed(batch, name, "If the columns are not hierarchy's keys in order, give labels=.")
        return hierarchy.closed(batch, name)

    def _read(self, Y: Any, name: str, model: Array = None) -> Array:
        """The sets as they are given, without adding ancestors. ``model`` is a batch that they go with."""

        def expected() -> Any:
            if "loss_" in vars(self) and holds_sets(self._training.batch):
                return self.alphabet_.labels
            return labels_in(model) if model is not None and holds_sets(model) else ()

        alphabet = None if self.labels is None else Alphabet.declared(self.labels)
        if alphabet is not None and not _is_one_column(Y):
            Y = in_column_order(Y, alphabet.labels.tolist(), name)
        return self._widened(read_label_sets(Y, name, alphabet, expected))

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        if isinstance(Z, list | tuple) and all(map(sparse.issparse, Z)):
            Z = sparse.vstack([row.reshape(1, -1) for row in Z])
        batch = self._like(Z, name, self._training.batch, self._column_names(), "the training outputs")
        if self.hierarchy is not None:
            self.hierarchy_.require_closed(self.indicators(batch), name, "Add the parent.")
        return batch

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        table = self._with_gaps(Y_true, "Y_true")
        true = self.check(Y_true if table is None else np.nan_to_num(table), "Y_true")
        predicted = self._like(Y_pred, "Y_pred", true, self._column_names(Y_true), "Y_true")
        # A missing cell is in neither set.
        return true, predicted if table is None or len(predicted) != len(true) else predicted * ~np.isnan(table)

    def truths(self, Y: Any) -> np.ndarray:
        return super().truths(Y) if (table := self._with_gaps(Y, "Y")) is None else table

    def _with_gaps(self, Y: Any, name: str) -> np.ndarray | None:
        """A matrix that has missing cells, as floats in the order of the labels. Otherwise None."""
        if self.labels is not None and not _is_one_column(Y):
            Y = in_column_order(Y, Alphabet.declared(self.labels).labels.tolist(), name)
        table = with_missing_cells(Y, name)
        if table is not None and (self.hierarchy is not None or not isinstance(self.make_loss(), SetLoss)):
            raise refuse_gaps(np.isnan(table), Y, name, self.loss, "a named loss without a hierarchy")
        return table

    def encode(self, Y: Any) -> Array:
        self._require_fitted("loss_")
        return self.loss_.encode(self.check_candidates(self.check(self.form_.aligned(Y, "Y")), "Y"))

    def restore(self, Z: Array) -> Any:
        if holds_sets(Z):
            return object_array(map(_CONTAINERS[self._form], Z))
        return getattr(sparse, self._form)(Z.astype(self._dtype)) if sparse.issparse(Z) else Z.astype(self._dtype)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        if (table := self._with_gaps(Y, "Y")) is not None:
            named = Y if self.labels is None else None  # whose columns may be in another order
            whole = filled(table, gaps := np.isnan(table), sample_weight, named)
        batch = self.check(Y if table is None else whole)
        # From now on Hamming divides by this number, whichever labels a later batch has.
        self.n_labels_ = self._count_labels(batch)
        self._had_empty_ = not set_sizes(batch).all()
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
        if table is None:
            return super()._fit(batch, sample_weight, explicit)
        # A loss on whole sets can use a row with gaps only through each label's own probability.
        (twin := copy(self)).loss = self.from_marginals(calibrated=True).loss
        T = Space._fit(twin, batch, sample_weight, explicit)
        self.loss_, self._training = twin.loss_, twin._training
        # A row whose labels are all hidden may be filled to an empty one.
        self._had_empty_ = shows_empty_sets(table if sample_weight is None else table[np.asarray(sample_weight) > 0])
        if isinstance(self.loss_, Independent):
            self.loss_.allows_empty_ = self._had_empty_
        return blanked(T, gaps, np.arange(gaps.shape[1]))

    def _count_labels(self, batch: Array) -> int:
        return len(self._alphabet_of(batch, None)) if holds_sets(batch) else batch.shape[1]

    def _column_names(self, Y: Any = None) -> list[Any] | None:
        """The labels of a matrix's columns. A column that holds whole sets or rows names none."""
        if self.labels is not None:
            return Alphabet.declared(self.labels).labels.tolist()
        if frame_library(Y) and not _is_one_column(Y):
            return column_names(Y)
        form = getattr(self, "form_", Form())
        is_nested = getattr(self, "_form", None) in _CONTAINERS or any(column.shape for column in form.columns[:1])
        return None if is_nested else form.names

    def _like(self, Y: Any, name: str, model: Array, columns: list[Any] | None, model_name: str) -> Array:
        """``Y`` as a batch in the form of ``model``, whose columns may have names."""
        batch = self._read(Y, name, model)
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
