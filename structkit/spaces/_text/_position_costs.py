"""The loss on sequences that adds up over positions."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._batches import object_array
from ..._base import Array
from ..._data._labels import Alphabet, differ, join_rows, label_array, row_finder, sorted_distinct, split_rows
from ..._decoders import hamming, zero_one
from ...parallel import Rows
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder
from .._decode._kbest import best_labellings, least, rows_per_call
from .._discrete._costs import check_costs, cost_alphabet
from .._discrete._indicators import as_bytes, indicator_targets, starts_of, with_last
from .._loss import BilinearLoss

# Comparing more labels than this repays a second thread.
_COMPARED_ENTRIES = 2**18


def flatten(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All labels of a batch of sequences in one array, and the length of each sequence."""
    if batch.ndim == 2:
        return batch.ravel(), np.full(len(batch), batch.shape[1])
    items, lengths = join_rows(batch)
    return label_array(items, "Y"), lengths


def _places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the position of each flattened label."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - starts_of(lengths)[rows]


def _differing(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The share of each row in which two tables of labels differ."""
    shares = np.empty(len(first))
    zero_one.count_ones(as_bytes(differ(first, second)), first.shape[1], shares)
    return shares


def _with_spares(seen: np.ndarray, positions: int, size: int) -> np.ndarray:
    """The slots seen, and at each position the first other one, which wins if every vote there is negative."""
    if len(seen) == positions * size:
        return seen
    places, codes = np.divmod(seen, size)
    leading = np.bincount(places[codes == np.arange(len(seen)) - places.searchsorted(places)], minlength=positions)
    spares = (np.arange(0, positions * size, size) + leading)[leading < size]
    return np.sort(np.concatenate([seen, spares]))


class PositionCosts(BilinearLoss):
    """The mean cost of the positions of the longer sequence. One that only it has costs the most possible there.

    The loss is written as the cost of missing everywhere, less a *gain* for each position that both sequences
    have. A *slot* is a label at a position. The encoding has a column per slot and true length, then one per
    length if lengths vary, then a 1.
    """

    carries_total = True
    _alphabet: Alphabet | None = None

    def __init__(self, costs: Any = None) -> None:
        self.costs = costs

    def within(self, space: Any) -> Self:
        self._alphabet = space._known_alphabet()
        return self

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        if self.costs is None and Y_true.ndim == 2 and Y_true.shape == Y_pred.shape and Y_true.size:
            if Y_true.size > _COMPARED_ENTRIES:
                blocks = 2 * (Y_true.size // (4 * _COMPARED_ENTRIES) + 1)
                return Rows(Y_true, Y_pred).map(_differing, -(-len(Y_true) // blocks))
            return _differing(Y_true, Y_pred)
        (true, true_lengths), (predicted, lengths) = flatten(Y_true), flatten(Y_pred)
        longer, shorter = np.maximum(true_lengths, lengths), np.minimum(true_lengths, lengths)
        worst, tables = self._expand(longer.max(initial=0))
        if tables is not None:
            alphabet = cost_alphabet(self.costs, self._alphabet, true, predicted)
            true = alphabet.require(true, "Y_true", row_finder(true_lengths))
            predicted = alphabet.require(predicted, "Y_pred", row_finder(lengths))
        rows, positions = _places(shorter)
        true = true[starts_of(true_lengths)[rows] + positions]
        predicted = predicted[starts_of(lengths)[rows] + positions]
        costs = worst[positions] * differ(true, predicted) if tables is None else tables[positions, true, predicted]
        missed = np.concatenate([[0.0], np.cumsum(worst)])
        return (np.bincount(rows, costs, len(lengths)) + (missed[longer] - missed[shorter])) / np.maximum(longer, 1)

    def _expand(self, length: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The largest cost at each of at least ``length`` positions, and their cost matrices if there are any."""
        if self.costs is None:
            return np.ones(length), None
        costs = check_costs(self.costs, (1, 2, 3))
        if costs.ndim == 2:
            return np.full(length, costs.max()), np.broadcast_to(costs, (length, *costs.shape))
        if len(costs) < length:
            raise ValueError(f"The costs cover {len(costs)} positions, but a sequence has {length}. Give one for each.")
        if costs.ndim == 1 and costs.min() < 0:
            raise ValueError(f"The cost of position {costs.argmin()} is negative. Use 0 to ignore a position.")
        return (costs, None) if costs.ndim == 1 else (costs.max(axis=(1, 2)), costs)

    def fit(self, Y: Array) -> Self:
        self.fit_encode(Y)
        return self

    def fit_encode(self, Y: Array) -> Array:
        labels, lengths = flatten(Y)
        self.is_table_ = Y.ndim == 2
        self.lengths_ = lengths[:1].copy() if self.is_table_ else sorted_distinct(lengths)
        longest = int(self.lengths_[-1])
        if longest == 0:
            raise ValueError("Every sequence in Y is empty, so there is no label to predict.")
        worst, tables = self._expand(longest)
        if len(worst) > longest and self.is_table_:
            raise ValueError(f"The costs cover {len(worst)} positions, but Y has {longest}. Give one for each.")
        self.has_tables_ = tables is not None
        if tables is None:
            self.alphabet_ = self._alphabet or Alphabet.found_in(labels)
        else:
            self.alphabet_ = cost_alphabet(self.costs, self._alphabet, labels)
        size, keys = len(self.alphabet_), self._keys(labels, lengths)
        seen, offset = sorted_distinct(keys), longest * longest * size
        slots = sorted_distinct(seen % (longest * size)) if self._is_ragged else seen - offset
        self.slots_ = _with_spares(slots, longest, size)
        self.keys_ = seen if self._is_ragged else self.slots_ + offset
        self.starts_ = self.slots_.searchsorted(np.arange(0, longest * size + 1, size))
        self.slot_labels_ = self.alphabet_.labels[self.slots_ % size]
        self.decode_block = rows_per_call(longest * size if self.has_tables_ else len(self.keys_))
        return self._targets(keys, lengths)

    def encode(self, Y: Array) -> Array:
        labels, lengths = flatten(Y)
        self._require_seen(Alphabet(self.lengths_).codes(lengths), int)
        return self._targets(self._keys(labels, lengths), lengths)

    def admits(self, Z: Array) -> np.ndarray:
        labels, lengths = flatten(Z)
        unknown = np.bincount(np.repeat(np.arange(len(Z)), lengths), self.alphabet_.codes(labels) < 0, len(Z))
        return (unknown == 0) & (self.lengths_[0] <= lengths) & (lengths <= self.lengths_[-1])

    def decoder(self, training: TrainingOutputs) -> Decoder:
        decoder = super().decoder(training)
        # Its calls are short, so that threads can share a few queries.
        decoder.scored_blocks *= 4
        return decoder

    @property
    def _is_ragged(self) -> bool:
        return len(self.lengths_) > 1

    def _keys(self, labels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """One integer for each label's (length, position, code). Every length must be a training one."""
        longest, size = int(self.lengths_[-1]), len(self.alphabet_)
        keys = self.alphabet_.require(labels, "Y", row_finder(lengths))
        if self._is_ragged:
            rows, positions = _places(lengths)
            return keys + (lengths[rows] * longest + positions) * size
        table = keys.reshape(-1, longest)
        table += np.arange(longest * longest * size, longest * (longest + 1) * size, size)
        return keys

    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The length, position and code of each column that counts a label."""
        places, codes = np.divmod(self.keys_, len(self.alphabet_))
        lengths, positions = np.divmod(places, self.lengths_[-1])
        return lengths, positions, codes

    def _targets(self, keys: np.ndarray, lengths: np.ndarray) -> Array:
        columns, width = Alphabet(self.keys_).codes(keys), len(self.keys_)
        self._require_seen(columns, row_finder(lengths))
        rows = columns, starts_of(lengths)
        if self._is_ragged:
            rows, width = with_last(*rows, width + self.lengths_.searchsorted(lengths)), width + len(self.lengths_)
        return indicator_targets(*with_last(*rows, width), width + 1)

    @staticmethod
    def _require_seen(codes: np.ndarray, row_of: Callable[[int], int]) -> None:
        if codes.size and codes[first := int(codes.argmin())] < 0:
            raise ValueError(
                f"Y row {row_of(first)} has a length, or a label at a position, that no training output has. "
                "Fit on outputs that include it."
            )

    def _miss_costs(self, lengths: np.ndarray) -> np.ndarray:
        """What the columns after the labels' add to the risk of predictions of these lengths."""
        longer = np.maximum.outer(self.lengths_, lengths)
        costs = np.concatenate([[0.0], np.cumsum(self._expand(longer.max())[0])])[longer] / np.maximum(longer, 1)
        return np.vstack([costs, np.zeros(len(lengths))]) if self._is_ragged else costs

    def coefficients(self, Z: Array) -> np.ndarray:
        labels, lengths = flatten(Z)
        true_lengths, positions, codes = self._columns()
        worst, tables = self._expand(self.lengths_[-1])
        padded = np.full((max(lengths.max(), self.lengths_[-1]), len(lengths)), -1)
        if tables is None:
            padded[_places(lengths)[::-1]] = self.alphabet_.codes(labels)
            gains = worst[positions, None] * (padded[positions] == codes[:, None])
        else:
            padded[_places(lengths)[::-1]] = self.alphabet_.require(labels, "candidates", row_finder(lengths))
            costs = tables[positions[:, None], codes[:, None], padded[positions]]
            gains = (worst[positions, None] - costs) * (padded[positions] >= 0)
        return np.vstack([-gains / np.maximum.outer(true_lengths, lengths), self._miss_costs(lengths)])

    def decode(self, G: np.ndarray) -> Array:
        if self.has_tables_:
            return self._best(G, 1)[0]
        G, longest = np.ascontiguousarray(G), len(self.starts_) - 1
        if not self._is_ragged:
            winners = np.empty((len(G), longest), np.int64)
            hamming.plurality(G, self.starts_, winners)
            return self._batch(self.slot_labels_.take(winners), longest)
        true_lengths, positions, codes = self._columns()
        winners, lengths = np.zeros((len(G), longest), np.int64), np.empty(len(G), np.int64)
        hamming.ragged_plurality(
            G,
            self.starts_,
            np.searchsorted(self.slots_, positions * len(self.alphabet_) + codes),
            true_lengths,
            self._expand(longest)[0],
            G[:, len(self.keys_) :] @ self._miss_costs(np.arange(self.lengths_[0], longest + 1)),
            np.empty((3, len(self.slots_))),
            winners,
            lengths,
        )
        return self._batch(self.slot_labels_[winners], lengths)

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        block = rows_per_call(int(self.lengths_[-1]) * len(self.alphabet_))
        return Rows(G).map(lambda rows: self._best(rows, k), block)

    def _best(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        """The ``k`` best of each length, merged, from a full table of each label's gain at each position."""
        longest, width = int(self.lengths_[-1]), len(self.keys_)
        worst, tables = self._expand(longest)
        found = []
        for length in range(self.lengths_[0], longest + 1):
            if tables is None:
                costs = self._votes(G, length, -worst)
            else:
                votes = self._votes(G, length, np.ones(longest))
                costs = (np.ascontiguousarray(votes.swapaxes(0, 1)) @ tables[:length]).swapaxes(0, 1)
                costs -= worst[:length, None] * votes.sum(axis=2, keepdims=True)
            best, risks = best_labellings(costs, k)
            risks += G[:, width:] @ self._miss_costs(np.array([length]))
            if not self._is_ragged:
                return self._batch(self.alphabet_.labels.take(best.reshape(-1, longest)), longest), risks
            found.append((np.pad(best, ((0, 0), (0, 0), (0, longest - length))), risks, np.full(risks.shape, length)))
        best, risks, lengths = (np.concatenate(field, axis=1) for field in zip(*found, strict=True))
        places, risks = least(risks, k)
        chosen = np.arange(len(G))[:, None], places
        return self._batch(self.alphabet_.labels[best[chosen].reshape(-1, longest)], lengths[chosen].ravel()), risks

    def _votes(self, G: np.ndarray, length: int, factors: np.ndarray) -> np.ndarray:
        """Each label's share of the vote times its position's factor, for this length. Shape (q, length, labels)."""
        longest, size, width = int(self.lengths_[-1]), len(self.alphabet_), len(self.keys_)
        if not self._is_ragged and width == longest * size:
            return (G[:, :width] * (factors[:longest] / length).repeat(size)).reshape(len(G), longest, size)
        true_lengths, positions, codes = self._columns()
        shares = factors[positions] / np.maximum(true_lengths, length), positions * size + codes, np.arange(width + 1)
        votes = G[:, :width] @ sparse.csr_array(shares, shape=(width, longest * size))
        return votes.reshape(len(G), longest, size)[:, :length]

    def _batch(self, labels: np.ndarray, lengths: Any) -> Array:
        if self.is_table_:
            return labels
        if not self._is_ragged:
            return object_array(map(tuple, labels.tolist()))
        return split_rows(labels[np.arange(labels.shape[1]) < lengths[:, None]].tolist(), lengths, tuple)
