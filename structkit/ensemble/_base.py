"""What all ensembles share: reading their input, the weighted vote, and scoring."""

from collections.abc import Callable, Hashable
from numbers import Number
from typing import Any, Self

import numpy as np

from .._backend._batches import object_array
from .._base import Component, check_choice
from .._data._form import Form
from .._data._frames import column_names, frame_library, in_column_order, in_memory, with_index_of
from .._data._labels import Alphabet
from .._data._schemes import allowed_transitions, require_allowed
from .._data._validation import check_sample_weight
from .._decoders import vote
from .._saving import parameters, require_shape, saved_fields, saves
from ..parallel import run
from ._labels import encode
from ._losses import PositionLoss, is_matrix, matrix_labels
from ._table import NamedTable, Table, read_predictions, read_truth
from ._text import Cells, SpanRecord

#: A weight that is lost in rounding beside any that was learnt. The compiled pass may cut smaller ones off.
NEGLIGIBLE = 1e-200
_KINDS = {"text": str, "bytes": bytes, "numbers": Number}


@saves(
    "labels_", "label_weights_", "_record", "n_experts_", "_columns", "form_", "_fixed_length", "_ragged", "_alphabet"
)
class Ensemble(Component):
    """Base class. A subclass learns ``_vote_weights``, (positions, p) and not negative."""

    loss: Any
    labels: Any
    abstain: Any
    forbidden: Any = None
    by = "auto"
    labels_: Any = None
    label_weights_: Any = None
    _record: SpanRecord | None = None
    _vote_weights: np.ndarray
    _ragged: bool
    weights_: np.ndarray
    winners_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = tags.input_tags.sparse = True
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of experts, under scikit-learn's name for the columns of an input."""
        return self.n_experts_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the experts, if ``P`` was a frame."""
        if self._columns is None:
            raise AttributeError("P had no column names.")
        return object_array(self._columns)

    def predict(self, P: Any) -> np.ndarray:
        """At each position, the label with most weight: experts that agree pool theirs.

        Exact, in O(p) per position. Ties go to the first expert. Where all abstain, so does the ensemble.
        Positions beyond those seen in training use the mean weights of the others. With ``forbidden`` every position
        gets a label, and the result is the allowed sequence with most weight, or the best spans: see ``by``.

        Returns
        -------
        ndarray
            (n, l), or (n,) for one label per row, or a 1-D object array of lists if lengths vary here or in training.
            If the training outputs were a frame, so is the result, with the index of the queries.
        """
        table = self._read_queries(P := in_memory(P))
        return self._outputs(P, table, self._vote(table, self._vote_weights))

    def score(self, P: Any, Y: Any, sample_weight: Any = None) -> float:
        """Minus the mean loss of `predict`: over the positions of each row, then over the rows."""
        table = self._read_queries(P)
        losses = self._vote_losses(table, self._read_truth(Y, table))
        return -float(np.average(losses, weights=check_sample_weight(sample_weight, len(table))))

    def _unfitted_twin(self) -> Self:
        # Much of what an ensemble learns has private names, and a fit sets only what its parameters call for.
        kind: type = type(self)
        twin, learnt = super()._unfitted_twin(), saved_fields(kind).difference(parameters(kind))
        twin.__dict__ = {name: value for name, value in vars(twin).items() if name not in learnt}
        return twin

    def _voted(self, table: Table) -> Table:
        """The vote, as a table of one expert."""
        return Table(self._vote(table, self._vote_weights), table.lengths, 1, table.form)

    def _vote_losses(self, table: Table, truth: Table) -> np.ndarray:
        """The loss of the vote on each row."""
        loss, voted = self._read_loss(table), self._voted(table)
        return mean_losses(table, loss, lambda rows: loss.by_cell(voted, truth, rows)[:, 0])

    def _weighted_losses(self, table: Table, truth: Table) -> np.ndarray:
        """The loss of the experts that answer on each row, averaged with the weights of the vote."""
        loss, weights = self._read_loss(table), extended(self._vote_weights, table.width)

        def cell_losses(rows: slice) -> np.ndarray:
            losses = loss.by_cell(table, truth, rows)
            awake = weights[table.places(rows)[1]] * ~np.isnan(losses)
            total = awake.sum(axis=1)
            return np.nansum(awake * losses, axis=1) / np.where(total > 0, total, np.nan)

        return mean_losses(table, loss, cell_losses)

    def _read_first(self, P: Any, Y: Any) -> tuple[Table, Table, PositionLoss]:
        """Read the first training data, and note the form that later data must have."""
        if not isinstance(self.abstain, Hashable):
            raise ValueError(f"abstain must be one label, such as -1 or '?'; got {self.abstain!r}.")
        P, Y = in_memory(P), in_memory(Y)
        table, positions = read_predictions(P), P.positions if isinstance(P, NamedTable) else None
        truth = read_truth(in_column_order(Y, positions, "Y"), table)
        _check_comparable(table, truth, self.abstain)
        self.n_experts_ = table.p
        self._columns = column_names(P)
        self.form_ = Form.of(Y) if frame_library(Y) else Form(names=positions)
        if positions and frame_library(Y):
            self.form_ = self.form_.read_as(positions)
        self._fixed_length = table.width if table.form in ("array", "single") else None
        self._ragged = _is_ragged(table)
        labels = self.labels if self.forbidden is None or is_matrix(self.loss) else None
        self._alphabet = matrix_labels(self.loss, labels, table, truth, self.abstain)
        if not table.width:
            raise ValueError("Every row of P is empty. Give at least one position.")
        return table, truth, self._read_loss(table)

    def _read_queries(self, P: Any) -> Table:
        self._require_fitted("n_experts_")
        if isinstance(P, NamedTable) and P.positions and self.form_.names not in (None, P.positions):
            raise ValueError(f"P has the positions {P.positions}, not {self.form_.names}. Use the Experts of fit.")
        table = read_predictions(in_column_order(P, self._columns, "P"))
        if table.form == "single" and (self._fixed_length or 1) > 1:
            raise ValueError(
                f"P has shape {(len(table), table.p)}, but must have shape (rows, {self.n_experts_}, "
                f"{self._fixed_length}). For one row, give [row]."
            )
        if table.p != self.n_experts_:
            fault = "missing" if table.p < self.n_experts_ else "new"
            raise ValueError(
                f"P has {table.p} experts, but the ensemble was fitted with {self.n_experts_}: expert "
                f"{min(table.p, self.n_experts_)} is {fault}. Give the same experts in the same order, with None "
                "for one that abstains, or fit again."
            )
        if self._fixed_length is not None and (odd := table.lengths != self._fixed_length).any():
            raise ValueError(
                f"P row {odd.argmax()} has {table.lengths[odd.argmax()]} positions, but the ensemble was fitted "
                f"with {self._fixed_length}. For lengths that vary, fit on lists instead of one array."
            )
        return table

    def _read_truth(self, Y: Any, table: Table) -> Table:
        return read_truth(self.form_.aligned(Y, "Y"), table)

    def _read_loss(self, table: Table) -> PositionLoss:
        loss = PositionLoss(self.loss, self._alphabet, self.abstain)
        loss.check(table)
        return loss

    def _vote(self, table: Table, weights: np.ndarray) -> np.ndarray:
        """The winning label of each cell."""
        if self.labels_ is not None:
            return self._text_vote(table, weights)
        weights = np.ascontiguousarray(extended(weights, table.width))
        require_shape(weights, None, table.p)
        chosen = np.empty(table.starts[-1], dtype=table.labels.dtype)

        def vote_block(rows: slice) -> None:
            labels = table.flat(rows)
            winners = vote.vote(*encode(labels, self.abstain), table.lengths[rows], weights)
            labels.take(winners, out=chosen[table.cells(rows)], mode="clip")  # "raise" would buffer the output

        run(vote_block, table.blocks())
        return chosen

    def _text_vote(self, table: Table, weights: np.ndarray) -> np.ndarray:
        cells = Cells(table, self.labels_, self.abstain)
        if self._record is not None:
            return self._record.vote(cells, weights.mean(axis=0), self.forbidden)
        own = extended(weights, table.width)[cells.positions]
        if self.label_weights_ is not None:  # a new label gets its expert's mean weight
            own = extended(self.label_weights_, len(cells.alphabet))[cells.codes, np.arange(table.p)]
        return np.append(cells.alphabet.labels, [self.abstain])[cells.best_path(own, self.forbidden)]

    def _learn_text(self, table: Table, truth: Table, is_first: bool = True) -> None:
        """Learn what `_text_vote` needs, if ``forbidden`` or ``by`` calls for it."""
        check_choice(self.by, "by", ("auto", "position", "label", "span"))
        is_scheme = isinstance(self.forbidden, str)
        if self.by == "span" and not is_scheme:
            raise ValueError("by='span' needs the scheme that marks the spans, such as forbidden='BIO'.")
        by_label, by_span = self.by == "label", is_scheme and self.by in ("auto", "span")
        wanted = (by_label or self.forbidden is not None, by_label, by_span)
        learnt = tuple(part is not None for part in (self.labels_, self.label_weights_, self._record))
        if not is_first and wanted != learnt:
            raise ValueError("by or forbidden has changed since the stream began. Set it back, or call fit.")
        if self.forbidden is None and not by_label:
            return
        declared = [] if self.labels is None else Alphabet.declared(self.labels).labels.tolist()
        true = Cells(truth, declared if is_first else self.labels_, self.abstain)
        cells, codes = Cells(table, true.alphabet.labels.tolist(), self.abstain), true.codes[:, 0]
        require_allowed(codes, table.lengths, allowed_transitions(self.forbidden, cells.alphabet), cells.alphabet, "Y")
        self.labels_ = cells.alphabet.labels.tolist()
        if by_label:
            self.label_weights_ = self._weigh_labels(cells, codes, is_first)
        elif by_span:
            self._record = SpanRecord(cells, codes, self.forbidden, None if is_first else self._record)

    def _weigh_labels(self, cells: Cells, truth: np.ndarray, is_first: bool) -> np.ndarray:
        """The weight of each expert when it proposes each label, shape (labels, p)."""
        raise NotImplementedError

    def _outputs(self, P: Any, table: Table, labels: np.ndarray) -> np.ndarray:
        # A batch whose rows happen to have one length comes back in the same form as any other.
        outputs = self.form_.build(table.outputs(labels, self._ragged or _is_ragged(table)))
        return with_index_of(outputs, P.queries if isinstance(P, NamedTable) else P)


def extended(weights: np.ndarray, width: int) -> np.ndarray:
    """Weights (..., positions, p) for at least ``width`` positions. New positions get the mean of the others."""
    if (extra := width - weights.shape[-2]) <= 0:
        return weights
    return np.concatenate([weights, weights.mean(axis=-2, keepdims=True).repeat(extra, axis=-2)], axis=-2)


def mean_losses(table: Table, loss: PositionLoss, cell_losses: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Each row's mean of the losses of its cells, in the user's units. NaN, for no answer, loses the most."""

    def by_row(rows: slice) -> np.ndarray:
        (row, position), losses = table.places(rows), cell_losses(rows)
        losses = np.where(np.isnan(losses), loss.worst(table.width)[position], losses)
        return np.bincount(row, losses, rows.stop - rows.start)

    return loss.scale * np.concatenate(run(by_row, table.blocks())) / np.maximum(table.lengths, 1)


def _is_ragged(table: Table) -> bool:
    return bool((table.lengths != table.width).any())


def _check_comparable(table: Table, truth: Table, abstain: Any) -> None:
    """Refuse an expert that gives, say, text where the true labels are numbers: it could never be right."""

    def kinds(labels: np.ndarray) -> set[str]:
        answers = labels[~encode(labels, abstain).abstained()]
        types = set(map(type, answers.tolist() if labels.dtype == object else answers[:1].tolist()))
        return {next((name for name, base in _KINDS.items() if issubclass(kind, base)), "") for kind in types}

    rows = slice(0, min(int(np.searchsorted(table.starts, 1000)), len(table)))
    true_kinds, labels = kinds(truth.flat(rows)), table.flat(rows)
    indices = table.indices(rows).T
    for expert, own in enumerate(indices if labels.dtype == object else indices[:1]):
        own_kinds = kinds(labels[own])
        if len(own_kinds) == len(true_kinds) == 1 and len((own_kinds | true_kinds) - {""}) == 2:
            raise ValueError(
                f"Expert {expert} gives {own_kinds.pop()}, but the labels in Y are {true_kinds.pop()}, so they can "
                "never be equal. Convert one of them."
            )
