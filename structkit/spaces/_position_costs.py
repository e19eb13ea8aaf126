"""The loss on sequences that adds up over positions."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from .._base import Array
from .._batches import object_array
from .._decoders import hamming
from ..parallel import Rows
from ._alphabet import Alphabet, differ, join_rows, label_array, row_finder, split_rows
from ._costs import check_costs, cost_alphabet
from ._kbest import best_labellings, smallest
from ._loss import BilinearLoss, indicator_targets

# Entries that one call of a decoder reads.
_BLOCK_ENTRIES = 2**20


def flatten(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All labels of a batch of sequences in one array, and the length of each sequence."""
    if batch.ndim == 2:
        return batch.ravel(), np.full(len(batch), batch.shape[1])
    items, lengths = join_rows(batch)
    return label_array(items, "Y"), lengths


def _places(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the position of each flattened label."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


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
        if self.costs is None and Y_true.ndim == 2 and Y_true.shape == Y_pred.shape:
            return differ(Y_true, Y_pred).mean(axis=1)
        (true, true_lengths), (predicted, lengths) = flatten(Y_true), flatten(Y_pred)
        longer, shorter = np.maximum(true_lengths, lengths), np.minimum(true_lengths, lengths)
        worst, tables = self._expand(longer.max(initial=0))
        if tables is not None:
            alphabet = cost_alphabet(self.costs, self._alphabet, true, predicted)
            true = alphabet.require(true, "Y_true", row_finder(true_lengths))
            predicted = alphabet.require(predicted, "Y_pred", row_finder(lengths))
        rows, positions = _places(shorter)
        true = true[(np.cumsum(true_lengths) - true_lengths)[rows] + positions]
        predicted = predicted[(np.cumsum(lengths) - lengths)[rows] + positions]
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
        labels, lengths = flatten(Y)
        self.is_table_, self.lengths_ = Y.ndim == 2, np.unique(lengths)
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
        size = len(self.alphabet_)
        keys = np.unique(self._keys(self.alphabet_.codes(labels), lengths))
        seen = np.unique(keys % (longest * size))
        # When every vote at a position is negative, the first label without a vote wins it.
        positions = np.arange(longest) * size
        unseen = np.setdiff1d(np.union1d(positions, seen + 1), seen)
        spare = unseen[np.searchsorted(unseen, positions)]
        self.slots_ = np.union1d(seen, spare[spare < positions + size])
        self.keys_ = keys if self._is_ragged else self.slots_ + longest * longest * size
        self.starts_ = np.searchsorted(self.slots_, np.arange(longest + 1) * size)
        self.slot_labels_ = self.alphabet_.labels[self.slots_ % size]
        self.decode_block = max(1, _BLOCK_ENTRIES // (longest * size if self.has_tables_ else len(self.keys_)))
        return self

    @property
    def _is_ragged(self) -> bool:
        return len(self.lengths_) > 1

    def _keys(self, codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """One integer for each label's (length, position, code)."""
        rows, positions = _places(lengths)
        return (lengths[rows] * self.lengths_[-1] + positions) * len(self.alphabet_) + codes

    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The length, position and code of each column that counts a label."""
        places, codes = np.divmod(self.keys_, len(self.alphabet_))
        lengths, positions = np.divmod(places, self.lengths_[-1])
        return lengths, positions, codes

    def encode(self, Y: Array) -> Array:
        labels, lengths = flatten(Y)
        n, row_of = len(lengths), row_finder(lengths)
        groups = Alphabet(self.lengths_).codes(lengths)
        columns = Alphabet(self.keys_).codes(self._keys(self.alphabet_.require(labels, "Y", row_of), lengths))
        if groups.min(initial=0) < 0 or columns.min(initial=0) < 0:
            row = groups.argmin() if groups.min() < 0 else row_of(int(columns.argmin()))
            raise ValueError(
                f"Y row {row} has a length, or a label at a position, that no training output has. "
                "Fit on outputs that include it."
            )
        width = len(self.keys_) + self._is_ragged * len(self.lengths_) + 1
        entries = [(_places(lengths)[0], columns), (np.arange(n), width - 1)]
        return indicator_targets(entries + [(np.arange(n), len(self.keys_) + groups)] * self._is_ragged, (n, width))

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
        block = max(1, _BLOCK_ENTRIES // (int(self.lengths_[-1]) * len(self.alphabet_)))
        return Rows(G).map(lambda rows: self._best(rows, k), block)

    def _best(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        """The ``k`` best of each length, merged, from a full table of each label's gain at each position."""
        true_lengths, positions, codes = self._columns()
        longest, size, width = int(self.lengths_[-1]), len(self.alphabet_), len(self.keys_)
        worst, tables = self._expand(longest)
        found = []
        for length in range(self.lengths_[0], longest + 1):
            shares = (1.0 / np.maximum(true_lengths, length), (np.arange(width), positions * size + codes))
            votes = G[:, :width] @ sparse.csr_array(shares, shape=(width, longest * size))
            votes = votes.reshape(len(G), longest, size)[:, :length]
            if tables is None:
                costs = -worst[:length, None] * votes
            else:
                costs = (np.ascontiguousarray(votes.swapaxes(0, 1)) @ tables[:length]).swapaxes(0, 1)
                costs -= worst[:length, None] * votes.sum(axis=2, keepdims=True)
            best, risks = best_labellings(costs, k)
            risks = risks + G[:, width:] @ self._miss_costs(np.array([length]))
            found.append((np.pad(best, ((0, 0), (0, 0), (0, longest - length))), risks, np.full(risks.shape, length)))
        best, risks, lengths = (np.concatenate(field, axis=1) for field in zip(*found, strict=True))
        chosen = np.arange(len(G))[:, None], smallest(risks, k)
        labels = self.alphabet_.labels[best[chosen].reshape(-1, longest)]
        return self._batch(labels, lengths[chosen].ravel()), risks[chosen]

    def _batch(self, labels: np.ndarray, lengths: Any) -> Array:
        if self.is_table_:
            return labels
        if not self._is_ragged:
            return object_array(map(tuple, labels.tolist()))
        return split_rows(labels[np.arange(labels.shape[1]) < lengths[:, None]].tolist(), lengths, tuple)
