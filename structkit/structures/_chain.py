"""Chains: a label for each token of a sequence."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from .. import _jit
from .._backend._batches import dense
from .._backend._memory import require_memory
from .._base import Array, check_choice, check_count
from .._data._axis import Axis
from .._data._labels import Alphabet
from .._data._schemes import Spans, allowed_transitions, require_allowed
from .._saving import require_indices, require_shape, saves
from ._automaton import Automaton, LabelModel, Lexicon, Trellis
from ._features import as_examples, column_counts, is_wide, side_by_side
from ._labelled import Labelled, frequent_columns
from ._parts import Examples, Parts, Table, firsts, ranges
from ._structure import Listed

_WIDEST_WINDOW = 8
# Second order is not chosen unasked if one position would take more additions than this.
_SECOND_ORDER_STEPS = 2**18
# A link sees the features of its tokens that occur this often, unless that takes more multiplications than this.
_FREQUENT, _LINK_STEPS = 20, 2**12
# The weight of -log p(label | history), and the share of it that is taken back because the scorer holds it already.
_STRENGTH, _PRIOR = 0.35, 0.5
# A span is predicted if it is more probable than this, until the search has chosen.
_CUT = 0.25


@saves("allowed_", "columns_", "padding_", "automaton_", "lexicon_")
class Chain(Labelled):
    """A label for each token, which depends on the labels before it. `structkit.SequenceTagger` is built on it.

    One input is an array with a feature row per token, or a list of feature dicts. For ``a`` labels, decoding a token
    takes ``a**2`` additions at first order, and ``a`` more for each label pair seen in training at second order.

    Parameters
    ----------
    loss, window, order, forbidden, lexicon, labels
        As for `structkit.SequenceTagger`.
    """

    def __init__(
        self,
        loss: str = "hamming",
        *,
        window: int | None = None,
        order: int | None = None,
        forbidden: Any = None,
        lexicon: Any = None,
        labels: Any = None,
    ) -> None:
        self.loss = loss
        self.window = window
        self.order = order
        self.forbidden = forbidden
        self.lexicon = lexicon
        self.labels = labels

    @property
    def _is_pooled(self) -> bool:  # type: ignore[override]
        return self.loss == "span_f1"

    @cached_property
    def _spans(self) -> Spans:
        return Spans.of(self.labels_.tolist())

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        check_choice(self.loss, "loss", ("hamming", "span_f1"))
        check_choice(self.order, "order", (0, 1, 2, None))
        self.settings_ = {"window": 0 if self.window is None else check_count(self.window, "window", low=0)}
        parts, picks = super()._fit_read(X, Y)
        alphabet, rows, a = Alphabet(self.labels_), parts.tables[0].rows, len(self.labels_)
        self.allowed_ = allowed_transitions(self.forbidden, alphabet)
        require_allowed(picks, parts.slots, self.allowed_, alphabet, "Y")
        self.lexicon_ = None if self.lexicon is None else Lexicon(self.lexicon, alphabet, self.allowed_)
        if self._is_pooled and self._spans.kinds.max() < 0:
            raise ValueError("loss='span_f1' needs at least one span in Y, but every label is 'O' or unknown.")

        # The label pairs that training has get a cost each, and the others share one, unless most are unknown.
        seen, previous = np.zeros((a + 1, a), bool), _previous(picks, parts.slots)
        seen[previous[known := (previous >= 0) & (picks >= 0)], picks[known]] = True
        seen |= np.roll(self.allowed_, 1, axis=0)[:, :-1] & (known.mean() < 0.5)
        self.columns_ = np.where(seen, np.cumsum(seen).reshape(seen.shape), 0)
        # The commonest pair, such as O and O, says little about which features matter to the others.
        pairs = self.columns_[previous, picks]
        columns, per_row = frequent_columns(rows[pairs != np.bincount(pairs, minlength=1).argmax()], _FREQUENT)
        self.linked_ = columns if is_wide(rows) and 2 * per_row * seen.sum() <= _LINK_STEPS else columns[:0]
        common = column_counts(rows) > rows.shape[0] / 2
        self.padding_ = sparse.csr_array((rows.sum(axis=0, dtype=float) * common / max(rows.shape[0], 1))[None])
        return parts, picks

    def _read(self, X: Any) -> Parts:
        return self._parts([self.features_.read(as_examples(X))])

    def _pieces(self, examples: Examples, slots: int) -> Examples:
        (lengths, _, (table,)), picks = examples.parts, examples.picks
        # A cut must leave two valid sequences.
        place, ends = ranges(np.zeros_like(lengths), lengths), np.cumsum(lengths)
        legal = np.flatnonzero((place == 0) | (self.allowed_[-1, picks] & self.allowed_[np.roll(picks, 1), -1]))
        wanted = np.flatnonzero(place % slots == 0)
        starts = np.unique(np.append(legal, 0)[np.searchsorted(legal, wanted)])
        source, table = np.searchsorted(ends, starts, "right"), Table(table.rows, np.diff(starts, append=len(picks)))
        return Examples(self._parts([table]), picks, examples.weights[source], examples.groups[source])

    def _axes(self, loss: float) -> list[Axis]:
        settings, axes, a = self.settings_, [], len(self.labels_)
        # Feature dicts name the neighbours' features themselves.
        if self.window is None and self.features_.vocabulary is None:
            axes.append(Axis("window", lambda step: int(step) // 2, (0, 2 * _WIDEST_WINDOW), "refit", (0, 2, 4), (2,)))
        if settings["window"] and not settings["joint"]:
            axes.append(Axis("neighbor_weight", lambda power: 2.0 ** (power - 1), (-2, 1), "refit", (0,), (1,)))
        highest = 2 if self.columns_.max() * a <= _SECOND_ORDER_STEPS else 1
        if self.order is None and settings["joint"]:
            highest = 1 if self._is_pooled else highest  # span probabilities are exact only at first order
            axes.append(Axis("order", lambda step: 1 + int(step) // 2, (0, 2 * highest - 2), "decode", (0,), (2,)))
        elif self.order is None:
            axes.append(Axis("order", lambda step: highest - int(step), (0, highest), "decode", (0, 1, 2), ()))
        if settings["order"] > settings["joint"]:
            axes.append(Axis("strength", lambda power: _STRENGTH * 4.0**power, (-2.5, 2), "decode", (0,), (0.5, 0.25)))
            axes.append(Axis("prior", lambda step: _PRIOR + step, (-0.5, 0.5), "decode", (0,), (0.5,)))
        if self._is_pooled:
            # The best cut is half the F1 that it reaches. New text is harder than held-out text, the more so the
            # harder that is, so the search starts from half the square.
            start = max((1 - loss) ** 2 / 2, 0.05)
            axes.append(Axis("cut", lambda power: start * 2.0 ** (power / 8), (-8, 16), "decode", (0,), (4,)))
        return axes

    def _configured(self, settings: Mapping[str, Any], training: Examples) -> Self:
        twin = super()._configured(settings, training)
        joint, a = int(twin.settings_["joint"]), len(self.labels_)
        highest = 1 if joint or self.columns_.max() * a > _SECOND_ORDER_STEPS else 2
        order = highest if self.order is None else int(self.order)
        defaults: dict[str, Any] = {"order": order, "neighbor_weight": 0.5, "strength": _STRENGTH, "prior": _PRIOR}
        twin.settings_ = chosen = defaults | dict(twin.settings_)
        twin.automaton_ = Automaton.allowing(self.allowed_)
        if chosen["order"] > joint:
            # A regressor has learnt how common each label is, and a likelihood also each pair.
            strengths = np.zeros(chosen["order"] + 1)
            strengths[joint], strengths[-1] = -chosen["prior"] * chosen["strength"], chosen["strength"]
            counts = LabelModel(training.picks, training.parts.slots, training.weights, a, chosen["order"])
            twin.automaton_ = counts.automaton(strengths, self.allowed_)
        return twin

    def _widths(self) -> list[int]:
        has_links = self.settings_["joint"] and self.settings_["order"]
        return [len(self.labels_), int(self.columns_.max()) + 1] if has_links else [len(self.labels_)]

    def _features(self, parts: Parts) -> list[Table]:
        (X, lengths), width = parts.tables[0], self.settings_["window"]
        found = [X]
        if width:
            size = 32 * (X.nnz + X.shape[0]) if sparse.issparse(X) else 16 * X.size
            require_memory((2 * width + 1) * size, "The windows", "Lower window.")
            padded = _with_row(X, self.padding_) * self.settings_["neighbor_weight"]
            found = [side_by_side([X, *(padded[_shifted(lengths, by)] for by in range(-width, width + 1) if by)])]
        if len(self._widths()) > 1:
            own = sparse.csr_array(X[:, self.linked_])
            found.append(
                side_by_side([own, _with_row(own, sparse.csr_array((1, own.shape[1])))[_shifted(lengths, -1)]])
            )
        return [Table(rows, lengths) for rows in found]

    def _taken(self, picks: np.ndarray, parts: Parts) -> list[Table]:
        found, widths = super()._taken(picks, parts), self._widths()
        if len(widths) > 1:
            previous = _previous(picks, parts.slots)
            cells = np.arange(len(picks)) * widths[1] + self.columns_[previous, picks]
            found.append(Table(np.where((previous < 0) | (picks < 0), -1, cells), parts.slots))
        return found

    def _errors(self, true: np.ndarray, predicted: np.ndarray, parts: Parts) -> tuple[np.ndarray, np.ndarray]:
        if self._is_pooled:
            return self._spans.counts(true, np.where(true < 0, -1, predicted), parts.slots)
        return super()._errors(true, predicted, parts)

    def _trellis(self, costs: list[Table]) -> Trellis:
        (emissions, lengths), a = costs[0], len(self.labels_)
        if len(costs) > 1:
            return Trellis(emissions, costs[1].rows, self.columns_, lengths)
        return Trellis(emissions, np.zeros((len(emissions), 1)), np.zeros((a + 1, a), np.int64), lengths)

    def _topk(self, costs: list[Table], parts: Parts, k: int) -> Listed:
        trellis, exact = self._trellis(costs), np.ones(len(parts.slots), bool)
        automaton, lexicon = self.automaton_, self.lexicon_
        picks, totals = (
            automaton.best_paths(trellis, k) if lexicon is None else lexicon.best_paths(automaton, trellis, k)
        )
        return Listed(picks, totals, exact)

    def _shares(self, costs: list[Table], parts: Parts, temperature: float | None = None) -> list[np.ndarray]:
        trellis = self._trellis(costs)
        # Training passes no temperature, and ignores the lexicon.
        if self.lexicon_ is not None and temperature is not None:
            return [self.lexicon_.marginals(self.automaton_, trellis, temperature)]
        return self.automaton_.marginals(trellis, temperature or 1.0, trellis.columns, trellis.links.shape[1])[
            : len(costs)
        ]

    def _predict(self, costs: list[Table], parts: Parts) -> Listed:
        if not self._is_pooled or self.lexicon_ is not None:
            return self._topk(costs, parts, 1)
        (kinds, joined), trellis = self._spans, self._trellis(costs)
        joins, joined = np.argwhere(joined), np.roll(joined, 1, axis=0)[:, :-1]
        counted = np.where(joined, np.cumsum(joined).reshape(joined.shape) - 1, len(joins))
        temperature, cut = self.settings_.get("temperature", 1.0), self.settings_.get("cut", _CUT)
        shares, pairs = map(np.nan_to_num, self.automaton_.marginals(trellis, temperature, counted, len(joins) + 1))
        wanted = np.empty((len(shares), 2), np.int64)
        _jit.marginals.best_spans(shares, pairs, np.ascontiguousarray(joins), kinds, cut, wanted)
        # The allowed labels that come closest to marking those spans. Where a scheme leaves a choice, the likelier.
        emissions = np.where(trellis.emissions < np.inf, 4.0 * (wanted[:, :1] != kinds[:-1]) - shares, np.inf)
        closest = Trellis(emissions, 4.0 * (wanted[:, 1:] != [0, 1]), joined.astype(np.int64), parts.slots)
        return Listed(*Automaton.allowing(self.allowed_).best_paths(closest), np.ones(len(parts.slots), bool))

    def _check_loaded(self) -> None:
        if "automaton_" in vars(self):
            a = len(self.labels_)
            require_shape(self.automaton_.successors, a + 1, a)
            require_shape(self.allowed_, a + 1, a + 1)
            require_shape(self.columns_, a + 1, a)
            require_indices(self.columns_, (a + 1) * a + 1)


def _previous(picks: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """One more than the label before each position: 0 at a start, and -1 if it is unknown."""
    previous = np.roll(picks + (picks >= 0), 1)
    previous[firsts(lengths)[lengths > 0]] = 0
    return previous


def _shifted(lengths: np.ndarray, offset: int) -> np.ndarray:
    """The row that is ``offset`` after each, or -1 beyond its sequence's ends."""
    place = ranges(np.full_like(lengths, offset), lengths)
    return np.where((place >= 0) & (place < np.repeat(lengths, lengths)), np.arange(len(place)) + offset, -1)


def _with_row(X: Array, row: sparse.csr_array) -> Array:
    return sparse.vstack([X, row], "csr") if sparse.issparse(X) else np.vstack([X, dense(row)])
