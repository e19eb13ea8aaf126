"""Boosting over paths of experts."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from .._backend._memory import require_memory
from .._base import IncompatibleError, check_count, check_number
from .._data._frames import in_memory
from .._data._validation import check_sample_weight
from .._decoders import hedge
from .._saving import saves
from ..parallel import progress, run, threads
from ._base import NEGLIGIBLE, Ensemble
from ._losses import PositionLoss
from ._table import Table
from ._text import Cells


@saves(
    "_reserve",
    "stop_reason_",
    "n_rounds_",
    "loss_bound_",
    "_vote_weights",
    "winners_",
    "paths_",
    "steps_",
    "errors_",
    "normalizers_",
    "weights_",
)
class ESPBoost(Ensemble):
    """Boosting whose weak learners are the ``p ** l`` paths of experts.

    Each round finds the path of least weighted error ``e``, exactly and in O(n p l). It adds ``a = log((1 - e) / e)
    / 2`` to that path's weights, and raises the weight of the (row, position) pairs that it gets wrong. Unlike
    `WMWP`, it finds experts that make up for each other's mistakes. It holds one byte per expert's label, or eight
    with a graded loss, and one float per true label. Stopping after a few rounds is normal.

    Parameters
    ----------
    n_rounds : int, default=100
        The most rounds.
    tol : float, default=1e-3
        Stop when ``e >= 1/2 - tol``; in the first round, that path is kept with weight 1. A path with no error also
        ends the fit, and is kept alone.
    loss, labels
        As in `WMWP`. Costs per position set the first weights of the pairs. A matrix or a function is *graded*: it
        takes the place of the 0/1 error.
    abstain : label, optional
        A label by which an expert abstains, as None and NaN always do. It then has no vote, and an error of 1/2.
    forbidden, by
        As in `WMWP`. Under ``by="label"``, a further ``n_rounds`` boost single pairs of an expert and a label.

    Attributes
    ----------
    weights_ : ndarray (l, p)
        The weights of the vote: the sum of ``a`` over the rounds that chose each expert.
    winners_ : ndarray (l,)
        The expert with most weight at each position.
    paths_ : ndarray (rounds, l)
    steps_, errors_, normalizers_ : ndarray (rounds,)
        Each round's ``a``, ``e`` and Z, which is ``2 sqrt(e (1 - e))`` for 0/1 errors.
    loss_bound_ : float
        The product of the Z. It bounds the weighted share of training pairs that the vote gets wrong; with a graded
        loss, the share on which the paths' weighted mean loss is at least half the largest.
    stop_reason_ : {"n_rounds", "no_edge", "no_error"}
    n_rounds_, n_experts_ : int

    References
    ----------
    Cortes, Kuznetsov and Mohri, "Ensemble methods for structured prediction", ICML 2014.

    Examples
    --------
    >>> from structkit.ensemble import ESPBoost
    >>> model = ESPBoost().fit([[["a", "x"], ["x", "b"]]] * 5, [["a", "b"]] * 5)
    >>> model.paths_, model.stop_reason_
    (array([[0, 1]]), 'no_error')
    """

    def __init__(
        self,
        n_rounds: int = 100,
        *,
        tol: float = 1e-3,
        loss: Any = "hamming",
        labels: Any = None,
        abstain: Any = None,
        forbidden: Any = None,
        by: str = "auto",
    ) -> None:
        self.n_rounds = n_rounds
        self.tol = tol
        self.loss = loss
        self.labels = labels
        self.abstain = abstain
        self.forbidden = forbidden
        self.by = by

    def fit(self, P: Any, Y: Any, sample_weight: Any = None) -> Self:
        """Learn from the experts' predictions ``P``, (n, p, l), and the true outputs ``Y``, (n, l).

        The experts must not have been trained on these rows: `Experts` sees to that.
        """
        check_count(self.n_rounds, "n_rounds")
        check_number(self.tol, "tol", high=0.5)
        twin = self._unfitted_twin()
        table, truth, loss = twin._read_first(P, Y)
        if sample_weight is not None and (
            self.by == "label" or (isinstance(self.forbidden, str) and self.by != "position")
        ):
            raise IncompatibleError("Votes by label or by span take no sample_weight. Drop it, or set by='position'.")
        twin._learn_text(table, truth)
        with threads():
            twin._boost(_Pairs(table, truth, loss, check_sample_weight(sample_weight, len(table))))
        return self._adopt(twin)

    def _boost(self, pairs: "_Pairs") -> None:
        rounds: list[tuple[np.ndarray, float, float, float]] = []
        errors, total = pairs.reweight(np.zeros(pairs.table.width, dtype=np.int64), 0.0, 1.0)
        if total == 0:
            raise ValueError("No position has both a cost and a sample weight above 0, so there is nothing to learn.")
        # Experts on no path decide when those on the paths abstain. Otherwise their weights are lost in rounding.
        self._reserve = NEGLIGIBLE * (errors.max(axis=0) - errors).T / total
        self.stop_reason_ = "n_rounds"
        for _ in progress(range(self.n_rounds), self.n_rounds, "Boosting"):
            path, error = errors.argmin(axis=0).astype(np.int64), float(errors.min(axis=0).sum() / total)
            if error == 0:
                rounds, self.stop_reason_ = [(path, 1.0, 0.0, 0.0)], "no_error"
                break
            has_edge = error < 0.5 - max(self.tol, 1e-12)
            if has_edge or not rounds:
                step = float(np.log1p(-error) - np.log(error)) / 2 if has_edge else 1.0
                errors, total = pairs.reweight(path, step, 1 / total)
                rounds.append((path, step, error, total))
            if not has_edge:
                self.stop_reason_ = "no_edge"
                break
        self.paths_, self.steps_, self.errors_, self.normalizers_ = map(np.array, zip(*rounds, strict=True))
        self.n_rounds_ = len(rounds)
        self.loss_bound_ = float(self.normalizers_.prod())
        for weights in self._staged_weights():
            self.weights_ = weights
        self._vote_weights = self.weights_ + self._reserve
        self.winners_ = self.weights_.argmax(axis=1)

    def _weigh_labels(self, cells: Cells, truth: np.ndarray, is_first: bool) -> np.ndarray:
        """Boost the margins of the true label over each other proposed one, where some expert has the true one."""
        codes, (a, p) = cells.codes, (len(cells.alphabet), self.n_experts_)
        cell, expert = np.nonzero((codes != truth[:, None]) & (codes >= 0) & (codes == truth[:, None]).any(1)[:, None])
        cell, rival = np.unique([cell, codes[cell, expert]], axis=1)
        signs = (codes[cell] == truth[cell, None]) * 1.0 - (codes[cell] == rival[:, None])
        voters, weights, masses = codes[cell] % a * p + np.arange(p), np.full(a * p, self.tol), np.ones(len(cell))
        for _ in range(self.n_rounds if len(cell) else 0):
            # One pair's worth of mass on either side keeps the step of a rare label short.
            sides = ((masses[:, None] * (signs == sign)).ravel() for sign in (1, -1))
            right, wrong = (np.bincount(voters.ravel(), side, a * p) + masses.mean() for side in sides)
            best = np.argmax(np.sqrt(right) - np.sqrt(wrong))
            weights[best] += (step := max(np.log(right[best] / wrong[best]) / 2, 0))
            masses *= np.exp(-step * (signs * (voters == best))[:, best % p])
        return weights.reshape(a, p)

    def _staged_weights(self) -> Iterator[np.ndarray]:
        weights = np.zeros((self.paths_.shape[1], self.n_experts_))
        for path, step in zip(self.paths_, self.steps_, strict=True):
            weights[np.arange(len(path)), path] += step
            yield weights

    def staged_predict(self, P: Any) -> Iterator[np.ndarray]:
        """The result of `predict` after each round."""
        table = self._read_queries(P := in_memory(P))
        stages = (weights + self._reserve for weights in self._staged_weights())
        return (self._outputs(P, table, self._vote(table, weights)) for weights in stages)


class _Pairs:
    """The experts' errors, and the weight of each (row, position) pair, in blocks."""

    def __init__(self, table: Table, truth: Table, loss: PositionLoss, sample_weight: np.ndarray | None) -> None:
        require_memory(
            int(table.starts[-1]) * (8 + table.p * (8 if loss.functions else 1)),
            f"Boosting on {len(table):,} rows",
            "Use fewer rows, or WMWP, whose memory does not grow with them.",
        )

        def read(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            lengths, cells = table.lengths[rows], table.cells(rows)
            masses = np.ones(cells.stop - cells.start)
            if loss.per_position and not loss.functions:
                masses = loss.worst(table.width)[table.places(rows)[1]]
            if sample_weight is not None:
                masses *= np.repeat(sample_weight[rows], lengths)
            return loss.entries(table, truth, rows), lengths, masses

        self.table, self.blocks = table, run(read, table.blocks())

    def reweight(self, path: np.ndarray, step: float, scale: float) -> tuple[np.ndarray, float]:
        """Update the weights for a round. Return the experts' weighted errors (p, l), and the total weight."""

        def update(block: tuple[np.ndarray, np.ndarray, np.ndarray]) -> tuple[np.ndarray, float]:
            entries, lengths, masses = block
            errors = np.zeros((self.table.p, self.table.width))
            hedge.reweight(entries, lengths, path, step, scale, masses, errors)
            return errors, masses.sum()

        errors, totals = zip(*run(update, self.blocks), strict=True)
        return np.sum(errors, axis=0), float(np.sum(totals))
