"""Running an on-line learner, and turning its sequence of weights into one predictor."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from .._base import IncompatibleError, check_choice, check_number
from .._data._frames import in_memory
from .._decoders import hedge
from .._saving import saves
from ..parallel import run, threads
from ._base import NEGLIGIBLE, Ensemble, extended
from ._labels import encode
from ._losses import PositionLoss
from ._stream import Rounds, Stream, best_suffix
from ._table import Table
from ._text import Cells

_STREAMING = ("auto", "suffix", "balanced", "last")

_Data = tuple[Table, Table, PositionLoss]


@saves(
    "_stream",
    "_n_positions",
    "_vote_weights",
    "n_samples_seen_",
    "risk_bound_",
    "regret_",
    "regret_bound_",
    "weights_",
    "winners_",
    "expert_losses_",
    "_kept",
    "_weights",
    "_rate",
    "_scale",
    "conversion_",
    "_first",
    "start_",
    "_flows",
)
class OnlineEnsemble(Ensemble):
    """Base class. A subclass gives the rule that turns cumulative losses into weights, and its regret bound."""

    _rate: tuple[float, bool]
    _scale: float
    _n_edges = 0

    def __init__(self, conversion: str, delta: float, loss: Any, labels: Any, abstain: Any, forbidden: Any) -> None:
        self.conversion = conversion
        self.delta = delta
        self.loss = loss
        self.labels = labels
        self.abstain = abstain
        self.forbidden = forbidden

    def _schedule(self) -> tuple[float, bool]:
        """The learning rate, and whether it is divided by the root of the number of rounds."""
        raise NotImplementedError

    def _regret_bound(self, seen: np.ndarray) -> float:
        raise NotImplementedError

    def _prepare(self, table: Table) -> None:
        """Settle what stays the same for the whole stream."""

    def _rule(self, width: int) -> hedge.Rule:
        return hedge.Rule(*self._rate, width)

    def _width(self, table: Table) -> int:
        """The number of positions that have their own weights."""
        return table.width

    def _spans(self, table: Table, rows: slice) -> np.ndarray:
        """The most that an entry of each round can be."""
        return np.ones(rows.stop - rows.start)

    def _rounds(self, table: Table, truth: Table, loss: PositionLoss, rows: slice) -> Rounds:
        entries = loss.entries(table, truth, rows)
        return Rounds(entries, table.lengths[rows], self._spans(table, rows), loss.worst(table.width))

    def _least_loss(self, losses: np.ndarray) -> float:
        """The loss of the best path in hindsight."""
        return float(losses.min(axis=0).sum())

    def fit(self, P: Any, Y: Any) -> Self:
        """Learn from the experts' predictions ``P``, (n, p, l), and the true outputs ``Y``, (n, l), in their order.

        The experts must not have been trained on these rows: `Experts` sees to that.
        """
        twin = self._unfitted_twin()
        twin._check_conversion()
        data = twin._read_first(P, Y)
        twin._prepare(data[0])
        twin._rate, twin._scale = twin._schedule(), data[2].scale
        twin._learn(Stream(twin.n_experts_, twin._n_edges), data)
        return self._adopt(twin)

    def partial_fit(self, P: Any, Y: Any) -> Self:
        """Continue with more rows. However a stream is cut, the result is that of one `fit`."""
        self._check_conversion()
        if self.conversion not in _STREAMING:
            raise IncompatibleError(
                f"conversion={self.conversion!r} reads the data more than once. Use fit, or conversion='auto'."
            )
        if "n_experts_" not in vars(self):
            return self.fit(P, Y)
        if self._schedule() != self._rate:
            raise ValueError("The learning rate has changed since the stream began. Set it back, or call fit.")
        table = self._read_queries(P)
        if (loss := self._read_loss(table)).scale != self._scale:
            raise ValueError("The largest cost in loss has changed since the stream began. Set it back, or call fit.")
        twin = copy(self)
        twin._ragged = self._ragged or bool((table.lengths != self._n_positions).any())
        twin._learn(self._stream, (table, self._read_truth(Y, table), loss))
        return self._adopt(twin)

    def _check_conversion(self) -> None:
        check_choice(self.conversion, "conversion", [*_STREAMING, "all_suffixes", "cv"])
        check_number(self.delta, "delta", high=1, strict=True)

    def _play(self, before: Stream, data: _Data, start: int, stop: int, ahead: Any = None) -> tuple[Stream, np.ndarray]:
        """Play some rows on a copy of a stream. The pool reads the next blocks while this thread plays one."""
        stream = before.enlarged(stop - start, self._width(data[0]))
        rule, results = self._rule(len(stream.seen)), [np.empty((2, 0))]
        run(
            lambda rows: self._rounds(*data, rows),
            data[0].blocks(start, stop),
            consume=lambda rounds: results.append(np.array(stream.play(rule, rounds, ahead))),
        )
        return stream, np.concatenate(results, axis=1)

    def _learn(self, before: Stream, data: _Data) -> None:
        table, truth, loss = data
        self._learn_text(table, truth, is_first=not before.t)
        with threads():
            ahead = np.zeros((table.p, self._width(table))) if self.conversion == "cv" else None
            stream, (round_losses, _) = self._play(before, data, 0, len(table), ahead)
            self.conversion_ = self.conversion
            if self.conversion == "auto":
                # Whoever fixes the rate is running the published algorithm, and gets exactly that.
                decays = self._rate[1]
                self.conversion_ = "balanced" if decays and stream.is_ordered() else "suffix"
            if ahead is not None:
                bound = self._keep_best_round(before, data, -ahead)
            elif self.conversion == "last":
                bound = self._keep_round(stream, self._spans(table, slice(0, len(table)))[-1])
            elif self.conversion_ == "balanced":
                balanced = stream.balanced(self._rule(len(stream.seen)))
                self._keep_suffix(balanced, best_suffix(balanced.loss_sums, balanced.sizes(), self.delta))
                bound = 1.0  # the suffix's bound needs weights that were set before their rows were seen
            elif self.conversion_ == "suffix":
                bound = self._keep_suffix(stream, best_suffix(stream.loss_sums, stream.sizes(), self.delta))
            else:
                start = best_suffix(round_losses, np.ones(len(table)), self.delta)
                skipped = self._play(before, data, 0, start)[0]
                skipped.restart_segments()
                bound = self._keep_suffix(self._play(skipped, data, start, len(table))[0], 0)
        self._stream = stream
        self._n_positions: int = max(table.width, self._n_positions if before.t else 0)
        self._vote_weights = _ranked_where_negligible(self._weights, stream)
        self.n_samples_seen_ = stream.t
        self.risk_bound_ = loss.scale * min(bound, 1.0)
        self.regret_ = loss.scale * (stream.paid - self._least_loss(stream.losses))
        self.regret_bound_ = loss.scale * self._regret_bound(stream.seen)
        self._report(loss.scale * stream.losses.T, before, table)

    def _report(self, losses: np.ndarray, before: Stream, table: Table) -> None:
        self.weights_ = self._weights
        self.winners_ = self._weights.argmax(axis=1)
        self.expert_losses_ = losses / self._stream.seen[:, None]

    def _keep_suffix(self, stream: Stream, first: int) -> float:
        """Predict with the mean weights from a segment on. Return the bound on their risk."""
        self._kept: Stream | None = stream
        self._first, self.start_ = first, stream.origin + first * stream.size
        counts = stream.position_counts()[first:].sum(axis=0)[:, None]
        self._weights = stream.weight_sums[first:].sum(axis=0).T / np.maximum(counts, 1)
        if not counts.all():
            self._weights = np.where(counts, self._weights, self._peek(stream, 1.0)[0].T)
        size = stream.t - self.start_
        return float(stream.loss_sums[first:].sum() / size + np.sqrt(np.log(stream.t / self.delta) / size))

    def _keep_round(self, stream: Stream, span: float) -> float:
        """Predict with the weights of the stream's next round, of which nothing more is known."""
        weights, self._flows = self._peek(stream, span)
        self._kept, self._weights, self.start_ = None, weights.T, stream.t
        return 1.0

    def _keep_best_round(self, before: Stream, data: _Data, totals: np.ndarray) -> float:
        """Predict with the weights of the round that does best on the rows after it."""
        n = len(data[0])
        if n < 2:
            raise ValueError("conversion='cv' tests weights on later rows, so it needs at least 2 rows.")
        foresight, later = self._play(before, data, 0, n - 1, totals)[1][1], np.arange(n - 1, 0, -1)
        scores = foresight / later + np.sqrt(np.log(n * (n + 1) / self.delta) / (2 * later))
        best = int(scores.argmin())
        self._keep_round(self._play(before, data, 0, best)[0], self._spans(data[0], slice(best, best + 1))[0])
        return float(scores[best])

    def _peek(self, stream: Stream, span: float) -> tuple[np.ndarray, np.ndarray]:
        return self._rule(len(stream.seen)).peek(stream.losses, stream.seen, span, stream.t)

    def _mixture(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kept segments' chances, mean weights (segments, positions, p) and edge flows."""
        if (stream := self._kept) is None:
            return np.ones(1), self._weights[None], self._flows[None]
        sizes = stream.sizes()[self._first :]
        kept = slice(self._first, self._first + len(sizes))
        # Rounds that lack a position count at the overall mean, which leaves that mean as it is.
        lacking = sizes[:, None, None] - stream.position_counts()[kept, :, None]
        weights = (stream.weight_sums[kept].transpose(0, 2, 1) + lacking * self._weights) / sizes[:, None, None]
        return sizes / sizes.sum(), weights, stream.flow_sums[kept]

    def _draw_experts(self, weights: np.ndarray, flows: Any, row: np.ndarray, position: np.ndarray, random: Any) -> Any:
        """An expert for each cell, given its ``weights`` (cells, p) and the edge ``flows`` of each row."""
        return draw(weights, random.random_sample(len(weights)))

    def sample(self, P: Any, *, random_state: Any = None) -> np.ndarray:
        """The randomised hypothesis: for each row draw a kept round, then a path of experts by its weights.

        Beyond 256 rounds, neighbouring ones are drawn as one segment, with their mean weights. Each position's
        distribution, and so the expected loss, stays exact. An expert that abstains is drawn again among the rest.
        A draw that breaks ``forbidden`` becomes the nearest allowed sequence, which `expected_loss` does not count.
        """
        table = self._read_queries(P := in_memory(P))
        random = check_random_state(random_state)
        chances, weights, flows = self._mixture()
        weights, fallback = extended(weights, table.width), extended(self._vote_weights, table.width)
        drawn = []
        for rows in table.blocks():
            labels, indices, (row, position) = table.flat(rows), table.indices(rows), table.places(rows)
            segments = random.choice(len(chances), rows.stop - rows.start, p=chances)
            experts = self._draw_experts(weights[segments[row], position], flows[segments], row, position, random)
            silent, cells = encode(labels, self.abstain).abstained()[indices], np.arange(len(row))
            again = silent[cells, experts]
            experts[again] = draw(fallback[position[again]] * ~silent[again], random.random_sample(again.sum()))
            drawn.append(labels[indices[cells, experts]])
        labels = np.concatenate(drawn)
        if self.forbidden is not None:
            draws = Cells(Table(labels, table.lengths, 1, table.form), self.labels_, self.abstain)
            labels = draws.alphabet.labels[draws.best_path(np.ones(1), self.forbidden)]
        return self._outputs(P, table, labels)

    def expected_loss(self, P: Any, Y: Any) -> np.ndarray:
        """The loss of `sample` on each row, averaged exactly over its draws, shape (n,)."""
        table = self._read_queries(P)
        return self._weighted_losses(table, self._read_truth(Y, table))


def draw(weights: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A column for each row, in proportion to its weights, from one number in [0, 1) per row."""
    running = np.cumsum(weights, axis=1)
    return (running > uniform[:, None] * running[:, -1:]).argmax(axis=1)


def _ranked_where_negligible(weights: np.ndarray, stream: Stream) -> np.ndarray:
    """Order the experts that have next to no weight by their losses: they decide when the others abstain."""
    negligible = weights < NEGLIGIBLE
    if not negligible.any():
        return weights
    losses = stream.losses.T
    gaps = losses - np.where(negligible, losses, losses.max()).min(axis=1, keepdims=True)
    rates = np.sqrt(8 * np.log(len(stream.losses)) / stream.seen[:, None])
    return np.where(negligible, NEGLIGIBLE * np.exp(-np.clip(rates * gaps, 0, 200)), weights)
