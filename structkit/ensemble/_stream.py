"""The state of an on-line learner, in memory that does not grow with the stream."""

from copy import copy
from typing import NamedTuple

import numpy as np

from .._backend._memory import require_memory
from .._decoders import hedge
from .._saving import saves

#: The rounds are kept as at most this many segments, whose common size doubles when they run out.
SEGMENTS = 256
# About this share of streams in random order are taken for ordered ones, which does them no harm.
_FALSE_ALARMS = 0.01


class Rounds(NamedTuple):
    """A block of rounds, as `hedge.advance` takes them."""

    entries: np.ndarray
    lengths: np.ndarray
    spans: np.ndarray
    costs: np.ndarray


@saves(
    "t",
    "paid",
    "at_stake",
    "losses",
    "seen",
    "flow_sums",
    "weight_sums",
    "checkpoints",
    "loss_sums",
    "length_counts",
    "size",
    "origin",
)
class Stream:
    """Cumulative losses, and for each segment of consecutive rounds the sums of their weights and losses."""

    def __init__(self, p: int, n_edges: int) -> None:
        self.t = 0
        # The loss that the learner paid, and the most that it could have.
        self.paid = self.at_stake = 0.0
        self.losses = np.zeros((p, 0))
        self.seen = np.zeros(0)
        self.flow_sums = np.zeros((0, n_edges))
        self.restart_segments()

    def restart_segments(self) -> None:
        """Forget the weights so far, but not the losses."""
        self.origin, self.size = self.t, 1
        self.weight_sums = np.zeros((0, *self.losses.shape))
        self.checkpoints = np.zeros_like(self.weight_sums)
        self.flow_sums = self.flow_sums[:0]
        self.loss_sums = np.zeros(0)
        self.length_counts = np.zeros((0, len(self.seen) + 1), dtype=np.int64)

    def enlarged(self, n: int, width: int) -> "Stream":
        """A copy with room for ``n`` more rounds of up to ``width`` positions."""
        p, width = len(self.losses), max(width, len(self.seen))
        segments, n_edges = min(SEGMENTS, self.t + n - self.origin), self.flow_sums.shape[1]
        require_memory(
            40 * segments * ((p + 1) * width + n_edges),
            f"Learning weights for {p} experts at {width} positions",
            "Cut the outputs into shorter pieces, or use ESPBoost.",
        )
        twin = copy(self)
        twin.losses, twin.seen = _grown(self.losses, p, width), _grown(self.seen, width)
        twin.weight_sums = _grown(self.weight_sums, segments, p, width)
        twin.checkpoints = _grown(self.checkpoints, segments, p, width)
        twin.flow_sums, twin.loss_sums = _grown(self.flow_sums, segments, n_edges), _grown(self.loss_sums, segments)
        twin.length_counts = _grown(self.length_counts, segments, width + 1)
        return twin

    def play(self, rule: hedge.Rule, rounds: Rounds, ahead: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Play a block. Return each round's mean loss per position, and its foresight (see `hedge.advance`)."""
        entries, lengths, spans, costs = rounds
        paid, foresight = np.empty((2, len(lengths)))
        ahead = np.empty((0, 0)) if ahead is None else ahead
        start = 0
        while start < len(lengths):
            if self.t - self.origin == SEGMENTS * self.size:
                self._merge_pairs()
            done = self.t - self.origin
            rows = slice(start, min(len(lengths), start + SEGMENTS * self.size - done))
            segments = np.arange(done, done + rows.stop - start, dtype=np.int64) // self.size
            inputs = entries[len(self.losses) * int(lengths[:start].sum()) :], lengths[rows], spans[rows], costs
            hedge.advance(rule, self, *inputs, segments, ahead, paid[rows], foresight[rows])
            self.paid += float(paid[rows].sum())
            self.at_stake += float((lengths[rows] * spans[rows]).sum())
            paid[rows] /= np.maximum(lengths[rows], 1) * spans[rows]
            np.add.at(self.loss_sums, segments, paid[rows])
            np.add.at(self.length_counts.reshape(-1), segments * self.length_counts.shape[1] + lengths[rows], 1)
            self.t, start = self.t + len(segments), rows.stop
        return paid, foresight

    def _merge_pairs(self) -> None:
        self.size *= 2
        self.checkpoints[: SEGMENTS // 2] = self.checkpoints[1::2]
        for sums in (self.weight_sums, self.flow_sums, self.loss_sums, self.length_counts):
            sums[: SEGMENTS // 2] = sums[::2] + sums[1::2]
            sums[SEGMENTS // 2 :] = 0

    def sizes(self) -> np.ndarray:
        """The number of rounds in each segment that has any."""
        return np.diff([*range(self.origin, self.t, self.size), self.t])

    def position_counts(self) -> np.ndarray:
        """How many rounds of each segment have each position, shape (segments, positions)."""
        return np.cumsum(self.length_counts[:, :0:-1], axis=1)[:, ::-1]

    def is_ordered(self) -> bool:
        """Whether some expert's losses at some position are spread over time too unevenly for a random order.

        In a random order, cumulative losses less their even growth form a Brownian bridge, whose greatest height is
        known. The variance is the most that the mean allows, and the last term covers rare losses.
        """
        counts = np.cumsum(self.position_counts()[: len(self.sizes())], axis=0)
        means, spans = self.losses / counts[-1], np.sqrt(self.seen / counts[-1])
        drift = np.abs(self.checkpoints[: len(counts)] - counts[:, None] * means).max(axis=0)
        surprise = np.log(2 * means.size / _FALSE_ALARMS)
        variances = np.maximum(means * (spans - means), 0)
        return bool((drift > np.sqrt(counts[-1] * variances * surprise / 2) + spans * surprise / 3).any())

    def balanced(self, rule: hedge.Rule) -> "Stream":
        """The stream in which every round has the mean losses of this one, as a random order has on average.

        Each segment is stood for by its middle round.
        """
        twin, sizes = copy(self), self.sizes()
        span = float(np.sqrt(self.seen[0] / self.position_counts()[:, 0].sum()))
        middles = np.cumsum(sizes) - (sizes + 1) / 2
        rounds = [rule.peek(self.losses * (t / self.t), self.seen * (t / self.t), span, int(t)) for t in middles]
        weights, flows = map(np.array, zip(*rounds, strict=True))
        twin.weight_sums, twin.flow_sums = weights * sizes[:, None, None], flows * sizes[:, None]
        twin.loss_sums = np.einsum("sjk,jk->s", twin.weight_sums, self.losses) / self.at_stake
        twin.length_counts = np.outer(sizes, np.arange(len(self.seen) + 1) == len(self.seen))
        return twin


def best_suffix(loss_sums: np.ndarray, sizes: np.ndarray, delta: float) -> int:
    """The first segment of the suffix with the least Gamma score, ``mean loss + sqrt(log(1 / delta) / rounds)``."""
    totals, counts = np.cumsum(loss_sums[: len(sizes)][::-1])[::-1], np.cumsum(sizes[::-1])[::-1]
    return int(np.argmin(totals / counts + np.sqrt(-np.log(delta) / counts)))


def _grown(array: np.ndarray, *shape: int) -> np.ndarray:
    grown = np.zeros(shape, dtype=array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown
