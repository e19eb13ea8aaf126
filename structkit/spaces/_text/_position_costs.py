"""The loss on sequences that adds up over positions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._base import Array
from ..._data._labels import Alphabet, differ, join_rows, label_array, row_finder, sorted_distinct, split_rows
from ..._decoders import hamming
from ..._saving import require_indices, require_shape, saves
from ...parallel import Rows
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder
from .._decode._kbest import best_labellings, least, require_room, rows_per_call, smallest
from .._discrete._costs import check_costs, cost_alphabet
from .._discrete._indicators import indicator_targets, ones_at, starts_of, with_last
from .._discrete._label_matrix import set_sizes
from .._loss import BilinearLoss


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


def _require_seen(codes: np.ndarray, row_of: Callable[[int], int]) -> None:
    if codes.min(initial=0) < 0:
        raise ValueError(
            f"Y row {row_of(int(codes.argmin()))} has a length, or a label at a position, that no training output has. "
            "Fit on outputs that include it."
        )


class _Votes(NamedTuple):
    """What predicting each slot gains, before the position's weight and the division by the longer length."""

    values: np.ndarray  # (q, at least one column per key)
    keys: np.ndarray
    slots: np.ndarray  # those that can win, ascending
    weights: np.ndarray  # of each position


def _with_spares(seen: np.ndarray, positions: int, size: int) -> np.ndarray:
    """The slots seen, and at each position the first other one, which wins if every vote there is negative."""
    places, codes = np.divmod(seen, size)
    leading = np.bincount(places[codes == np.arange(len(seen)) - places.searchsorted(places)], minlength=positions)
    spares = (np.arange(0, positions * size, size) + leading)[leading < size]
    return np.sort(np.concatenate([seen, spares]))


@saves("_alphabet", "is_table_", "lengths_", "slots_", "keys_", "alphabet_")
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

    def __call__(self, Y_true: Array, Y_pred: Array, gaps: np.ndarray | None = None) -> np.ndarray:
        if self.costs is None and gaps is None and Y_true.ndim == 2 and Y_true.shape == Y_pred.shape and Y_true.size:
            return set_sizes(differ(Y_true, Y_pred)) / Y_true.shape[1]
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
        costs = costs if gaps is None else costs * ~gaps[rows, positions]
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
        self.is_table_ = Y.ndim == 2
        self.lengths_ = sorted_distinct(lengths)
        longest = int(self.lengths_[-1])
        if longest == 0:
            raise ValueError("Every sequence in Y is empty, so there is no label to predict.")
        worst, tables = self._expand(longest)
        if len(worst) > longest and self.is_table_:
            raise ValueError(f"The costs cover {len(worst)} positions, but Y has {longest}. Give one for each.")
        if tables is None:
            self.alphabet_ = self._alphabet or Alphabet.found_in(labels)
        else:
            self.alphabet_ = cost_alphabet(self.costs, self._alphabet, labels)
        size, seen = len(self.alphabet_), sorted_distinct(self._keys(labels, lengths))
        self.slots_ = _with_spares(sorted_distinct(seen % (longest * size)), longest, size)
        self.keys_ = seen if self._is_ragged else self.slots_ + longest * longest * size
        return self

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return rows_per_call(
            int(self.lengths_.sum()) * len(self.alphabet_) if np.ndim(self.costs) > 1 else len(self.keys_)
        )

    def _check_loaded(self) -> None:
        if "keys_" in vars(self):
            longest, size = int(self.lengths_[-1]), len(self.alphabet_)
            require_indices(self.lengths_, longest + 1, ascending=True)
            require_indices(self.keys_, (longest + 1) * longest * size, ascending=True)
            require_indices(self.slots_, longest * size, ascending=True)
            require_shape(np.unique(self.slots_ // size), longest)
            if not self._is_ragged:
                require_shape(self.keys_, len(self.slots_))
            require_indices(Alphabet(self.slots_).codes(self.keys_ % (longest * size)), len(self.slots_))
            require_indices(Alphabet(self.lengths_).codes(self.keys_ // (longest * size)), len(self.lengths_))

    def encode(self, Y: Array) -> Array:
        labels, lengths = flatten(Y)
        length_columns, width = Alphabet(self.lengths_).codes(lengths), len(self.keys_)
        _require_seen(length_columns, int)
        rows = Alphabet(self.keys_).codes(self._keys(labels, lengths)), starts_of(lengths)
        _require_seen(rows[0], row_finder(lengths))
        if self._is_ragged:
            rows, width = with_last(*rows, width + length_columns), width + len(self.lengths_)
        return indicator_targets(*with_last(*rows, width), width + 1)

    def marginals(self, G: np.ndarray) -> np.ndarray:
        """The estimated share of each label at each position, shape (q, longest, labels)."""
        _, positions, codes = self._columns()
        shape = int(self.lengths_[-1]), len(self.alphabet_)
        slots = ones_at(positions * shape[1] + codes, np.arange(len(codes) + 1), shape[0] * shape[1], np.float64)
        return (G[:, : len(codes)] @ slots).reshape(-1, *shape)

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
        places = np.arange(len(labels)) + (lengths * self.lengths_[-1] - starts_of(lengths)[:-1]).repeat(lengths)
        return places * len(self.alphabet_) + self.alphabet_.require(labels, "Y", row_finder(lengths))

    def _columns(self, keys: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The length, position and code of each key; by default of each column that counts a label."""
        places, codes = np.divmod(self.keys_ if keys is None else keys, len(self.alphabet_))
        lengths, positions = np.divmod(places, self.lengths_[-1])
        return lengths, positions, codes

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

    def _votes(self, G: np.ndarray) -> _Votes:
        """The estimates themselves, or with cost matrices what each label saves over the worst one."""
        require_shape(G, None, len(self.keys_) + self._is_ragged * len(self.lengths_) + 1)
        longest, size = int(self.lengths_[-1]), len(self.alphabet_)
        worst, tables = self._expand(longest)
        if tables is None:
            return _Votes(np.ascontiguousarray(G), self.keys_, self.slots_, worst)
        keys = np.concatenate([length * longest * size + np.arange(length * size) for length in self.lengths_])
        votes = np.zeros((len(keys), len(G)))
        votes[keys.searchsorted(self.keys_)] = G[:, : len(self.keys_)].T
        by_length = np.split(votes.reshape(-1, size, len(G)), self.lengths_.cumsum()[:-1])
        savings = (worst[:, None, None] - tables).swapaxes(1, 2)
        values = np.concatenate([savings[: len(part)] @ part for part in by_length]).reshape(len(keys), len(G))
        return _Votes(np.ascontiguousarray(values.T), keys, np.arange(longest * size), np.ones(longest))

    def _winners(self, G: np.ndarray, votes: _Votes) -> tuple[np.ndarray, np.ndarray]:
        """The codes of each query's best sequence, and its least risk at each length from the shortest on."""
        longest, size = int(self.lengths_[-1]), len(self.alphabet_)
        starts = votes.slots.searchsorted(size * np.arange(longest + 1))
        if self._is_ragged:
            risks = G[:, len(self.keys_) :] @ self._miss_costs(np.arange(self.lengths_[0], longest + 1))
            lengths, slots = np.divmod(votes.keys, longest * size)
            slots = votes.slots.searchsorted(slots)
            winners = hamming.ragged_plurality_inplace(votes.values, starts, slots, lengths, votes.weights, risks)
        else:  # with one length, its risk decides nothing
            winners, risks = hamming.plurality(votes.values, starts), np.zeros((len(G), 1))
        return (votes.slots % size).take(winners), risks

    def decode(self, G: np.ndarray) -> Array:
        codes, risks = self._winners(G, self._votes(G))
        return self._batch(codes, self.lengths_[0] + risks.argmin(axis=1))

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        block = rows_per_call(int(self.lengths_[-1]) * len(self.alphabet_))
        return Rows(G).map(lambda rows: self._best(rows, k), block)

    def _best(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        """The ``k`` best sequences have lengths whose own best are the ``k`` best. Merge the lists of those."""
        votes, longest = self._votes(G), int(self.lengths_[-1])
        if not self._is_ragged:
            codes, risks = self._best_of_length(G, votes, longest, k)
            return self._batch(codes.reshape(-1, longest), np.full(risks.size, longest)), risks
        lengths = self.lengths_[0] + np.sort(smallest(self._winners(G, votes)[1], k))
        k = min(k, sum(len(self.alphabet_) ** min(length, 64) for length in range(self.lengths_[0], longest + 1)))
        require_room(lengths.size, k, lengths.max() // 4)
        codes, risks = np.zeros((*lengths.shape, k, lengths.max()), np.int64), np.full((*lengths.shape, k), np.inf)
        for length in np.unique(lengths).tolist():
            rows, places = np.nonzero(lengths == length)
            best, found = self._best_of_length(G[rows], votes._replace(values=votes.values[rows]), length, k)
            codes[rows, places, : best.shape[1], :length], risks[rows, places, : best.shape[1]] = best, found
        chosen, risks = least(risks.reshape(len(G), -1), k)
        rows, places = np.arange(len(G)).repeat(k), chosen.ravel() // k
        return self._batch(codes[rows, places, chosen.ravel() % k], lengths[rows, places]), risks

    def _best_of_length(self, G: np.ndarray, votes: _Votes, length: int, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The codes and risks of the ``k`` best of this length, from a table of each label's cost at each position."""
        size, (true_lengths, positions, codes) = len(self.alphabet_), self._columns(votes.keys)
        used = np.flatnonzero(positions < length)
        shares = -votes.weights[positions[used]] / np.maximum(true_lengths[used], length)
        if not self._is_ragged and len(used) == length * size:  # the columns are that table already
            costs = votes.values[:, : len(used)] * shares
        else:
            cells = used, (positions * size + codes)[used]
            costs = votes.values @ sparse.csr_array((shares, cells), (votes.values.shape[1], length * size))
        best, risks = best_labellings(costs.reshape(len(G), length, size), k)
        return best, risks + G[:, len(self.keys_) :] @ self._miss_costs(np.array([length]))

    def _batch(self, codes: np.ndarray, lengths: np.ndarray) -> Array:
        """The sequences with these lengths, whose codes start the rows of a table."""
        if self.is_table_:
            return self.alphabet_.labels.take(codes)
        labels = self.alphabet_.labels[codes[np.arange(codes.shape[1]) < lengths[:, None]]]
        return split_rows(labels.tolist(), lengths, tuple)
