"""Label dependencies as an automaton, or as a lexicon: the cheapest paths, and each label's probability.

Labels are codes ``0 .. a - 1``. Code ``a`` is the boundary before and after a sequence.
"""

from collections.abc import Iterator, Set
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from .. import _jit
from .._backend._memory import require_memory
from .._data._labels import Alphabet, row_finder
from .._data._schemes import require_allowed
from .._decoders import viterbi
from .._saving import require_indices, require_shape, saves
from ..parallel import spans
from ..spaces._decode._kbest import least
from ._labelled import read_labels
from ._parts import firsts, ranges

_COST_ENTRIES = 2**20


class Trellis(NamedTuple):
    """The costs of joined sequences, beside those of an automaton."""

    #: Shape (positions, a).
    emissions: np.ndarray
    #: Entering a position costs ``links[position, columns[previous + 1, label]]``. The start is row 0.
    links: np.ndarray
    columns: np.ndarray
    lengths: np.ndarray


@saves("bounds", "successors", "costs")
class Automaton:
    """A deterministic automaton that starts in state 0.

    ``costs[state, label]`` is infinite where the label may not follow, and its last column ends a sequence. States
    ``bounds[g]`` to ``bounds[g + 1]`` have just read label ``g - 1``, and all move on to ``successors[g, label]``.
    """

    def __init__(self, bounds: np.ndarray, successors: np.ndarray, costs: np.ndarray) -> None:
        self.bounds, self.successors, self.costs = bounds, successors, costs

    @classmethod
    def allowing(cls, allowed: np.ndarray) -> "Automaton":
        """The automaton that has no costs, but forbids what ``allowed[previous, next]`` does."""
        states = np.arange(len(allowed))
        return cls(
            np.arange(len(states) + 1),
            np.tile(states[1:], (len(states), 1)),
            np.where(allowed[states - 1], 0.0, np.inf),
        )

    def cost_of(self, table: np.ndarray) -> np.ndarray:
        """The transition cost of each row of a table of label codes."""
        states, totals = np.zeros(len(table), np.int64), np.zeros(len(table))
        for labels in table.T:
            totals += self.costs[states, labels]
            states = self.successors[np.searchsorted(self.bounds, states, "right") - 1, labels]
        return totals + self.costs[states, -1]

    def best_paths(self, trellis: Trellis, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The ``k`` cheapest label codes (k, positions), and their costs (q, k).

        The cost is infinite where a sequence has fewer paths. Ties go to the first labels.
        """
        (n, a), lengths = trellis.emissions.shape, trellis.lengths
        require_shape(self.successors, a + 1, a)
        order, k = np.argsort(lengths, kind="stable"), min(k, a ** min(int(lengths.max()), 64))
        held = 8 * min(n, 8 * int(lengths.max())) * (len(self.costs) + k)
        require_memory(held + 4 * k * n + 56 * k * len(order), "Decoding", "Lower k or order, or split long sequences.")
        paths, totals = np.zeros((k, n), np.int32), np.full((len(order), k), np.inf)
        given = trellis.emissions, firsts(lengths)[order], lengths[order], self.bounds, self.successors
        tables = map(np.ascontiguousarray, (*given, self.costs[:, :-1], self.costs[:, -1]))
        viterbi.best_paths(*tables, paths, totals, trellis.links, trellis.columns)  # type: ignore[call-arg]
        return paths, totals[np.argsort(order)]

    def marginals(self, trellis: Trellis, temperature: float, counted: np.ndarray, width: int) -> list[np.ndarray]:
        """The probabilities of the labels, and those of the pairs, summed in the columns that ``counted`` names."""
        (emissions, links, columns, lengths), (bounds, pairs, moves, costs) = trellis, self._moves
        moves = moves.copy()
        moves[:, 2], moves[:, 3] = columns.ravel()[pairs], counted.ravel()[pairs]
        found = [np.zeros(emissions.shape), np.zeros((len(emissions), width))]
        _jit.marginals.chains(emissions, links, lengths, bounds, moves, costs, self.costs[:, -1], temperature, *found)
        return found

    @cached_property
    def _moves(self) -> tuple[np.ndarray, ...]:
        """The allowed moves, by state: where each state's begin, their label pairs, labels and ends, and costs."""
        states, labels = np.nonzero(self.costs[:, :-1] < np.inf)
        pairs = (np.searchsorted(self.bounds, states, "right") - 1) * self.successors.shape[1] + labels
        moves = np.c_[labels, self.successors.ravel()[pairs], labels, labels].astype(np.uint32)
        bounds = np.searchsorted(states, np.arange(len(self.costs) + 1)).astype(np.uint32)
        return bounds, pairs, moves, self.costs[states, labels]

    def _check_loaded(self) -> None:
        states, a = len(self.costs), self.successors.shape[1]
        for table, *shape in ((self.costs, states, a + 1), (self.successors, a + 1, a), (self.bounds, a + 2)):
            require_shape(table, *shape)
        require_indices(self.successors, states)
        require_indices(self.bounds, states + 1, ascending=True)
        if self.bounds[0] or self.bounds[-1] != states:
            raise ValueError("an automaton's groups do not cover its states")


class LabelModel:
    """Surprisals ``-log p(label | the last 0 .. order labels)``, smoothed by Witten and Bell's interpolation.

    A pair of labels that never occurs tells no more than its second label, so it gets no state of its own.
    """

    def __init__(self, codes: np.ndarray, lengths: np.ndarray, weights: np.ndarray, a: int, order: int) -> None:
        label = np.insert(codes, np.cumsum(lengths), a)
        is_known = (label >= 0) & (np.roll(label, 1) >= 0) & ((np.roll(label, 2) >= 0) | (order < 2))
        label, weights = label.clip(0), np.repeat(weights, lengths + 1) * is_known
        # In a history the boundary is 0, which puts the start state first. A state's key is its last label, then
        # the one before plus 1, or 0 for any other.
        last, base = (np.roll(label, 1) + 1) % (a + 1), a + 2
        history = last * base + (np.roll(last, 1) + 1) * (last > 0) * (order == 2)
        keys = np.union1d(np.arange(a + 1) * base, history[is_known])
        require_memory(64 * len(keys) * (a + 1), f"A model of order {order} on {a:,} labels", "Lower order.")
        self.last = keys // base
        self.bounds = np.searchsorted(self.last, np.arange(a + 2))
        wanted = np.arange(1, a + 1) * base + np.arange(1, a + 2)[:, None]
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        self.successors = np.where(keys[found] == wanted, found, self.bounds[1:-1])

        cells = np.searchsorted(keys, history * is_known) * (a + 1) + label
        counts = np.bincount(cells, weights, len(keys) * (a + 1)).reshape(-1, a + 1)
        by_last = np.add.reduceat(counts, self.bounds[:-1])
        single = _interpolated(by_last.sum(axis=0, keepdims=True), np.full(a + 1, 1 / (a + 1)))
        pairs = _interpolated(by_last, single)[self.last]
        counts[self.bounds[:-1]] = 0
        levels = [np.broadcast_to(single, counts.shape), pairs, _interpolated(counts, pairs)]
        #: Shape (order + 1, states, a + 1).
        self.surprisals = -np.log(levels[: order + 1])

    def automaton(self, strengths: np.ndarray, allowed: np.ndarray) -> Automaton:
        """The automaton whose costs are ``strengths`` times the surprisals. ``allowed`` is ``[previous, next]``."""
        costs = np.einsum("l,lsa->sa", strengths, self.surprisals)
        return Automaton(self.bounds, self.successors, np.where(allowed[self.last - 1], costs, np.inf))


def _interpolated(counts: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Each row's distribution, which leans on ``fallback`` as much as the row has distinct outcomes."""
    variety = np.maximum(np.count_nonzero(counts, axis=1, keepdims=True), 1)
    return (counts + variety * fallback) / (counts.sum(axis=1, keepdims=True) + variety)


@saves("tables")
class Lexicon:
    """The only sequences that may be predicted, as one table of label codes per length."""

    def __init__(self, entries: Any, alphabet: Alphabet, allowed: np.ndarray) -> None:
        labels, _, lengths = read_labels(sorted(entries, key=repr) if isinstance(entries, Set) else entries, "lexicon")
        if not len(lengths) or len(labels) < lengths.sum():
            raise ValueError("lexicon is empty, or has a gap. Give at least one whole sequence of labels, or None.")
        codes = alphabet.require(labels, "lexicon", row_finder(lengths))
        require_allowed(codes, lengths, allowed, alphabet, "lexicon")
        self.tables = {
            length: np.unique(codes[firsts(lengths)[lengths == length, None] + np.arange(length)], axis=0)
            for length in np.unique(lengths[lengths > 0]).tolist()
        }

    def best_paths(self, automaton: Automaton, trellis: Trellis, k: int) -> tuple[np.ndarray, np.ndarray]:
        """`Automaton.best_paths` among the entries. An empty sequence needs no entry."""
        k = min(k, max(map(len, self.tables.values()), default=1))
        paths, totals = np.zeros((k, len(trellis.emissions)), np.int32), np.full((len(trellis.lengths), k), np.inf)
        totals[trellis.lengths == 0, 0] = automaton.costs[0, -1]
        for queries, rows, table, _, costs in self._costs(automaton, trellis):
            best, cheapest = least(costs, k)
            paths[: best.shape[1], rows] = table[best.T].reshape(best.shape[1], -1)
            totals[queries, : best.shape[1]] = cheapest
        return paths, totals

    def marginals(self, automaton: Automaton, trellis: Trellis, temperature: float) -> np.ndarray:
        """The probabilities of the labels, among the entries."""
        found = np.full(trellis.emissions.shape, np.nan)
        for _, rows, _, cells, costs in self._costs(automaton, trellis):
            found[rows] = (special.softmax(-costs / temperature, axis=1) @ cells).reshape(len(rows), -1)
        return found

    def _costs(self, automaton: Automaton, trellis: Trellis) -> Iterator[tuple[Any, ...]]:
        """For blocks of queries of one length: their numbers and rows, and the entries with their cells and costs."""
        emissions, links, columns, lengths = trellis
        for length in self.tables.keys() & set(lengths.tolist()):
            table, chosen = self.tables[length], np.flatnonzero(lengths == length)
            previous = np.c_[np.zeros(len(table), int), table[:, :-1] + 1]
            cells, pairs = _indicators(table, emissions.shape[1]), _indicators(columns[previous, table], links.shape[1])
            transitions = automaton.cost_of(table)
            for span in spans(len(chosen), max(1, _COST_ENTRIES // len(table))):
                queries = chosen[span]
                rows = ranges(firsts(lengths)[queries], lengths[queries])
                own, linked = (costs[rows].reshape(len(queries), -1).T for costs in (emissions, links))
                yield queries, rows, table, cells, (cells @ own + pairs @ linked).T + transitions

    def _check_loaded(self) -> None:
        for length, table in self.tables.items():
            require_shape(table, None, length)


def _indicators(table: np.ndarray, width: int) -> sparse.csr_array:
    """Each row of codes as its one-hot rows, side by side."""
    c, length = table.shape
    cells = np.arange(length * width).reshape(length, width)[np.arange(length), table]
    return sparse.csr_array((np.ones(table.size), cells.ravel(), np.arange(c + 1) * length), (c, length * width))
