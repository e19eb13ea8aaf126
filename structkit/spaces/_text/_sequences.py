"""The space of label sequences, compared position by position."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import clone

from ..._backend._batches import object_array
from ..._base import Array
from ..._data._form import Form
from ..._data._frames import cell, column_names, column_of, in_column_order, in_memory
from ..._data._gaps import blanked, gaps_in, refuse_gaps, stand_ins
from ..._data._labels import Alphabet, as_array, join_rows, label_array, row_finder, split_rows
from ..._saving import saves
from .._discrete._costs import is_cost_table, known_alphabet
from .._discrete._probabilities import LabelSpace
from .._loss import Loss
from .._space import losses
from ._position_costs import PositionCosts, _places, flatten

__all__ = ["Sequences"]

_CONTAINERS: Mapping[str, Callable[[Any], Any]] = {"list": list, "tuple": tuple, "str": "".join, "ndarray": np.array}


@saves("_form")
class Sequences(LabelSpace):
    """Sequences of labels of any hashable type, compared position by position.

    Outputs are a table of shape (n, l), or lists, tuples or strings of any lengths. Predictions come back as a
    table, or else as a 1-D object array of sequences no shorter and no longer than the training ones. Decoding is
    exact for signed weights. A missing label (None or NaN) is left out of the fit and costs nothing, and the rest
    of its sequence counts. For alignments that may shift, see `Strings`.

    A list of lists of one length is a table, so for ``cross_val_predict`` pass ragged rows as a 1-D object array. One
    column of text in a frame is a table too: pass its series.

    Parameters
    ----------
    loss : "hamming", array-like, Loss or callable, default="hamming"
        The loss is the mean cost over the positions of the longer sequence. ``"hamming"`` costs 1 where the labels
        differ. Costs of shape (l,) replace that 1 at each position, (a, a) is a matrix ``[true, predicted]`` for all
        positions, and (l, a, a) is one for each. A position that only one sequence has costs the most possible there.
    labels : sequence, optional
        All possible labels, in the order of the cost matrices. By default those that occur, sorted.

    Examples
    --------
    >>> from structkit.spaces import Sequences
    >>> Sequences().aggregate(["cat", "cot", "hut"], [[0.3, 0.3, 0.4]])
    array(['cut'], dtype=object)
    >>> Sequences().evaluate([[1, 2, 3, 4]], [[1, 2, 0]])
    array([0.5])
    """

    _has_classes = False

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {"hamming": PositionCosts}

    def __init__(self, loss: Any = "hamming", *, labels: Any = None) -> None:
        self.loss = loss
        self.labels = labels

    def make_loss(self) -> Loss:
        return PositionCosts(self.loss).within(self) if is_cost_table(self.loss) else super().make_loss()

    def with_labels_of(self, Y: Any) -> Self:
        if self.labels is not None or not is_cost_table(self.loss):
            return self
        return clone(self).set_params(labels=clone(self).fit(Y).loss_.alphabet_.labels)

    def by_rows(self, Y: Any) -> Any:
        # In a list, a subset of ragged rows that have one length would be read as a table.
        return object_array(Y) if isinstance(Y, list | tuple) and self.check(self._filled(Y, "Y")[0]).ndim == 1 else Y

    def check(self, Y: Any, name: str = "Y") -> Array:
        rows = Y if isinstance(Y, (list, tuple)) else as_array(Y, name)
        if isinstance(rows, np.ndarray) and rows.ndim != 1:
            if rows.ndim != 2 or rows.shape[1] == 0:
                raise ValueError(f"{name} must have shape (n, length), or be a list of sequences; got {rows.shape}.")
            if self.labels is not None or rows.dtype.kind not in "biuUS":
                self._read_labels(rows.ravel(), name, lambda at: cell(Y, *divmod(at, rows.shape[1])))
            return rows
        for position, row in enumerate(rows):
            if not isinstance(row, (list, tuple, str)) and getattr(row, "ndim", 0) != 1:
                raise ValueError(
                    f"{name} row {position} is {row!r}, not a sequence of labels. For one per row, use Multiclass."
                )
        items, lengths = join_rows(rows)
        labels = self._read_labels(items, name, row_finder(lengths))
        # An object array stays ragged, so that every subset of ragged rows is read like the whole.
        if rows is Y and not isinstance(Y, np.ndarray) and _is_table(rows, lengths):
            return labels.reshape(len(lengths), -1)
        return split_rows(labels.tolist(), lengths, tuple)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        Y_true = in_memory(Y_true)
        names = getattr(self, "form_", Form()).names or column_names(Y_true)
        true, gaps = self._filled(in_column_order(Y_true, names, "Y_true"), "Y_true", Y_pred)
        if gaps is None:
            return super().evaluate(Y_true, Y_pred)
        loss = partial(cast(PositionCosts, self.make_loss()), gaps=gaps)
        return losses(loss, *self.check_pair(true, in_column_order(Y_pred, names, "Y_pred")))  # type: ignore[arg-type]

    def _filled(self, Y: Any, name: str, spare: Any = None, weights: Any = None) -> tuple[Any, np.ndarray | None]:
        """``Y`` with known labels, or else ``spare`` ones, in its gaps; and those, shape (n, longest), or None."""
        rows: Any = Y if isinstance(Y, list | tuple) else as_array(Y, name)
        is_table = getattr(rows, "ndim", 1) == 2
        if not is_table and not all(isinstance(row, list | tuple | str) or np.ndim(row) == 1 for row in rows):
            return Y, None  # for `check` to refuse
        cells, lengths = (rows.ravel(), np.full(len(rows), rows.shape[1])) if is_table else join_rows(rows)
        items: Any = cells if is_table else object_array(cells)
        if not (missing := gaps_in(items)).any():
            return Y, None
        gaps = np.zeros((len(lengths), lengths.max()), bool)
        gaps[_places(lengths)] = missing
        if not isinstance(self.make_loss(), PositionCosts):
            raise refuse_gaps(gaps, Y, name, self.loss, "'hamming' or a table of costs")
        if spare is not None and missing.all():
            items = np.resize(flatten(self.check(spare, "Y_pred"))[0], len(items))
        else:
            items = items[stand_ins(missing, None if weights is None else np.repeat(weights, lengths), name)]
        if is_table:
            return label_array(items.tolist() if items.dtype == object else items, name).reshape(rows.shape), gaps
        whole = split_rows(items.tolist(), lengths, tuple)
        return whole.tolist() if isinstance(Y, list | tuple) and _is_table(Y, lengths) else whole, gaps

    def _read_labels(self, items: Any, name: str, row_of: Callable[[int], Any]) -> np.ndarray:
        labels = label_array(items, name, row_of)
        if self.labels is not None:
            Alphabet.declared(self.labels).require(labels, name, row_of)
        return labels

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = self.check(Z, name)
        model = self._training.batch
        if model.ndim == 1:
            return batch if batch.ndim == 1 else object_array(map(tuple, batch.tolist()))
        items, lengths = join_rows(batch) if batch.ndim == 1 else (batch.ravel(), np.array([batch.shape[1]]))
        if (odd := lengths != model.shape[1]).any():
            raise ValueError(
                f"{name} row {odd.argmax()} has {lengths[odd.argmax()]} labels, but the training outputs all have "
                f"{model.shape[1]}. For other lengths, fit on a 1-D object array of sequences."
            )
        return label_array(items, name).reshape(len(batch), -1)

    def restore(self, Z: Array) -> Any:
        return object_array(map(_CONTAINERS[self._form], Z)) if Z.ndim == 1 else Z

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        whole, gaps = self._filled(Y, "Y", weights=sample_weight)
        T = super()._fit(whole, sample_weight, explicit)
        if gaps is not None:
            for position, column in enumerate(gaps.T):
                stand_ins(column, sample_weight, f"Y {column_of(Y, position)}")  # refuses one that no row knows
            T = blanked(T, gaps, self.loss_._columns()[1])
        if self._training.batch.ndim == 1:
            rows = Y if isinstance(Y, list | tuple) else as_array(Y, "Y")
            kinds = {"str" if isinstance(row, str) else type(row).__name__ for row in rows}
            self._form = kinds.pop() if len(kinds) == 1 and kinds <= set(_CONTAINERS) else "list"
        return T

    def _known_alphabet(self) -> Alphabet | None:
        return known_alphabet(self)

    @cached_property
    def alphabet_(self) -> Alphabet:
        known = getattr(self.loss_, "alphabet_", None) or self._known_alphabet()
        return known or Alphabet.found_in(flatten(self._training.distinct)[0])

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the last axis of ``predict_proba``."""
        return self.alphabet_.labels

    @cached_property
    def _lengths_(self) -> np.ndarray:
        return self.loss_.lengths_ if isinstance(self.loss_, PositionCosts) else flatten(self._training.distinct)[1]

    def indicators(self, batch: Array) -> Array:
        (labels, lengths), longest = flatten(batch), self._lengths_.max()
        codes = np.full((len(batch), max(longest, lengths.max(initial=0))), -1)
        codes[np.arange(codes.shape[1]) < lengths[:, None]] = self.alphabet_.codes(labels)
        return codes[:, :longest, None] == np.arange(len(self.alphabet_))

    def truths(self, Y: Any) -> np.ndarray:
        whole, gaps = self._filled(Y, "Y", self.classes_[None])
        table = super().truths(whole).astype(np.float32)
        if gaps is not None:
            table[np.nonzero(gaps[:, : table.shape[1]])] = np.nan
        return table

    def probabilities(self, G: np.ndarray) -> np.ndarray:
        """Shape (q, longest, labels). What a position lacks of 1 is the probability that the sequence has ended."""
        return self._linked(self._with_end(self.marginals(G)))[..., : len(self.alphabet_)]

    def _fit_link(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Any:
        E, truth = (self._with_end(table).reshape(len(weights) * table.shape[1], -1) for table in (E, truth))
        return super()._fit_link(E, truth, weights.repeat(len(E) // len(weights)))

    def _with_end(self, shares: np.ndarray) -> np.ndarray:
        """With one more label if lengths differ, for the positions past a sequence's end."""
        return np.dstack([shares, 1 - shares.sum(axis=2)]) if np.ptp(self._lengths_) else shares


def _is_table(rows: Any, lengths: np.ndarray) -> bool:
    return len(rows) > 0 and lengths.min() == lengths.max() > 0 and not isinstance(rows[0], str)
