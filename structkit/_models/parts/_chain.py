"""Label dependencies: smoothed n-gram counts as an automaton, and its cheapest paths.

Labels are codes ``0 .. a - 1``. Code ``a`` is the boundary before and after a sequence.
"""

from typing import NamedTuple

import numpy as np

from ..._backend._memory import require_memory
from ..._decoders import viterbi
from ...parallel import run, spans, thread_count

# Roughly the additions in one call of the decoder.
_STEPS_PER_CALL = 2**25


class Chain(NamedTuple):
    """A deterministic automaton that starts in state 0.

    ``costs[state, label]`` is infinite where the label may not follow, and its last column ends a sequence. States
    ``bounds[g]`` to ``bounds[g + 1]`` all move on to ``successors[g, label]``.
    """

    bounds: np.ndarray
    successors: np.ndarray
    costs: np.ndarray

    def cost_of(self, table: np.ndarray) -> np.ndarray:
        """The transition cost of each row of a table of label codes."""
        states, totals = np.zeros(len(table), np.int64), np.zeros(len(table))
        for labels in table.T:
            totals += self.costs[states, labels]
            states = self.successors[np.searchsorted(self.bounds, states, "right") - 1, labels]
        return totals + self.costs[states, -1]

    def best_paths(self, emissions: np.ndarray, lengths: np.ndarray, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The ``k`` cheapest label codes (k, positions) of joined sequences, and their costs (q, k).

        The cost is infinite where a sequence has fewer paths. Ties go to the first labels.
        """
        (n, a), states = emissions.shape, len(self.costs)
        if (n, a + 1) != (lengths.sum(), self.costs.shape[1]):
            raise ValueError(f"emissions must have one row per position and one column per label; got {(n, a)}.")
        order, k = np.argsort(lengths, kind="stable"), min(k, a ** min(int(lengths.max()), 64))
        held = 8 * min(n, 8 * thread_count() * int(lengths.max())) * (states + k)
        require_memory(held + 4 * k * n + 56 * k * len(order), "Decoding", "Lower k or order, or split long sequences.")
        starts, sizes = (np.cumsum(lengths) - lengths)[order], lengths[order]
        paths, totals = np.zeros((k, n), np.int32), np.full((len(order), k), np.inf)
        emissions, costs, final = map(np.ascontiguousarray, (emissions, self.costs[:, :-1], self.costs[:, -1]))

        def decode(span: slice) -> None:
            viterbi.best_paths(
                emissions, starts[span], sizes[span], self.bounds, self.successors, costs, final, paths, totals[span]
            )

        per_sequence = (n // len(order) + 1) * a * (states + 8 * k)
        run(decode, spans(len(order), 8 * (_STEPS_PER_CALL // per_sequence // 8 + 1)))
        return paths, totals[np.argsort(order)]


class LabelModel:
    """Surprisals ``-log p(label | the last 0 .. order labels)``, smoothed by Witten and Bell's interpolation.

    A pair of labels that never occurs tells no more than its second label, so it gets no state of its own.
    """

    def __init__(self, codes: np.ndarray, lengths: np.ndarray, weights: np.ndarray, a: int, order: int) -> None:
        label = np.insert(codes, np.cumsum(lengths), a)
        # In a history the boundary is 0, which puts the start state first. A state's key is its last label, then
        # the one before plus 1, or 0 for any other.
        last, base = (np.roll(label, 1) + 1) % (a + 1), a + 2
        history = last * base + (np.roll(last, 1) + 1) * (last > 0) * (order == 2)
        keys = np.union1d(np.arange(a + 1) * base, history)
        require_memory(64 * len(keys) * (a + 1), f"A model of order {order} on {a:,} labels", "Lower order.")
        self.last = keys // base
        self.bounds = np.searchsorted(self.last, np.arange(a + 2))
        wanted = np.arange(1, a + 1) * base + np.arange(1, a + 2)[:, None]
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        self.successors = np.where(keys[found] == wanted, found, self.bounds[1:-1])

        cells = np.searchsorted(keys, history) * (a + 1) + label
        counts = np.bincount(cells, np.repeat(weights, lengths + 1), len(keys) * (a + 1)).reshape(-1, a + 1)
        by_last = np.add.reduceat(counts, self.bounds[:-1])
        single = _interpolated(by_last.sum(axis=0, keepdims=True), np.full(a + 1, 1 / (a + 1)))
        pairs = _interpolated(by_last, single)[self.last]
        counts[self.bounds[:-1]] = 0
        levels = [np.broadcast_to(single, counts.shape), pairs, _interpolated(counts, pairs)]
        #: Shape (order + 1, states, a + 1).
        self.surprisals = -np.log(levels[: order + 1])

    def chain(self, strengths: np.ndarray, allowed: np.ndarray) -> Chain:
        """The automaton whose costs are ``strengths`` times the surprisals. ``allowed`` is ``[previous, next]``."""
        costs = np.einsum("l,lsa->sa", strengths, self.surprisals)
        return Chain(self.bounds, self.successors, np.where(allowed[self.last - 1], costs, np.inf))


def _interpolated(counts: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Each row's distribution, which leans on ``fallback`` as much as the row has distinct outcomes."""
    variety = np.maximum(np.count_nonzero(counts, axis=1, keepdims=True), 1)
    return (counts + variety * fallback) / (counts.sum(axis=1, keepdims=True) + variety)
