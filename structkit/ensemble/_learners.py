"""On-line learners over paths of experts and over whole experts."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.utils import check_random_state

from .._base import check_number
from .._decoders import hedge
from .._saving import saves
from ._losses import PositionLoss
from ._online import OnlineEnsemble, draw
from ._stream import Rounds, Stream
from ._table import Table
from ._text import Cells


@saves("_label_state")
class WMWP(OnlineEnsemble):
    """Weighted majority over all ``p ** l`` paths of experts, in O(p l) per example.

    Round t gives expert j the weight ``softmax_j(-eta * loss of j at position k so far)`` at position k, which is
    exactly weighted majority on the paths. The weights of the best suffix of rounds are averaged into a predictor.
    Memory is O(p l), however long the stream.

    Parameters
    ----------
    beta : float in (0, 1], optional
        The factor ``exp(-eta)`` on an expert's weight for each mistake. By default ``eta = sqrt(log(p) / t)``,
        which needs neither tuning nor the length of the stream. It is gentler than the textbook ``sqrt(8 log(p) / t)``
        and keeps its regret bound. Experts that err apart then keep enough weight to outvote each other's mistakes.
    conversion : {"auto", "suffix", "balanced", "last", "all_suffixes", "cv"}, default="auto"
        Which rounds make the predictor. ``"suffix"`` takes the suffix of N rounds with the least ``mean loss +
        sqrt(log(1 / delta) / N)``. Up to 256 rows it tries every start, and beyond that at most 256 evenly spaced
        ones; ``"all_suffixes"`` always tries every start.
        ``"cv"`` takes the one round that does best on the rows after it. These three need rows in random order.
        ``"balanced"`` takes the best suffix of a stream whose every round has the mean losses, so order plays no
        part. With a ``beta``, ``"auto"`` is ``"suffix"``: the published algorithm. Without one it is the same, unless
        the losses show that the rows are ordered, say by class; then it is ``"balanced"``. ``"last"`` takes the
        newest weights. ``"all_suffixes"`` and ``"cv"`` do not suit `partial_fit`.
    delta : float, default=0.05
        The chance of failure in the conversion's score and in ``risk_bound_``.
    loss : "hamming", array-like, callable or list, default="hamming"
        The loss at one position. As in `Sequences`, costs of shape (l,) price a mistake at each position, (a, a) is a
        matrix ``[true, predicted]``, and (l, a, a) is one per position. It may also be ``function(true, predicted)``
        with values in [0, 1], or a list of one function or cost per position. If a cost is above 1, the update
        divides all by the largest.
    labels : sequence, optional
        The order of a cost matrix's rows, and the labels that ``forbidden`` may name. By default those in the
        first data, sorted.
    abstain : label, optional
        A label by which an expert abstains, as None, NaN and a masked entry always do. It then has no vote, and is
        charged the weighted loss of the others, so that it is judged on its answers alone.
    forbidden : scheme or pairs (previous, next), optional
        Transitions that no output may have, as in `SequenceTagger`: ``"BIO"`` or another scheme, or pairs of labels.
    by : {"auto", "position", "label", "span"}, default="auto"
        What an expert's vote depends on. ``"label"`` gives it a weight for each label that it may propose, which
        suits text. ``"span"`` votes on whole spans for the best span F1, and corrects each coalition's share of the
        weights by its record. ``"auto"`` is ``"span"`` if ``forbidden`` names a scheme, and else ``"position"``. The
        regret and the bounds are always those of the weights by position.

    Attributes
    ----------
    weights_ : ndarray (l, p)
        The weights of the vote. Each row sums to 1.
    label_weights_ : ndarray (labels, p)
        Under ``by="label"``, the weights of the vote, in the order of ``labels_``.
    winners_ : ndarray (l,)
        The expert with most weight at each position.
    expert_losses_ : ndarray (l, p)
        Each expert's mean loss at each position.
    regret_, regret_bound_ : float
        The learner's total loss, over all rounds and positions, less that of the best path in hindsight; and the
        bound that it cannot pass: ``l (log(p) / eta + eta T / 8)``, or by default ``l (sqrt(2 T log p) +
        sqrt(log(p) / 8))``.
    risk_bound_ : float
        For independent rows, a bound on the expected loss of `sample` that holds with probability ``1 - delta``.
        The Hamming loss of `predict` is at most twice that of `sample`. ``"balanced"`` and ``"last"`` have no such
        bound, and give the largest possible loss.
    conversion_ : str
        The conversion that was used.
    start_ : int
        The first round that the conversion kept, from 0.
    n_experts_, n_samples_seen_ : int

    References
    ----------
    Cortes, Kuznetsov and Mohri, "Ensemble methods for structured prediction", ICML 2014.

    Examples
    --------
    >>> from structkit.ensemble import WMWP
    >>> P = [[["a", "x"], ["x", "b"]]] * 5  # each of two experts is right at one position
    >>> model = WMWP().fit(P, [["a", "b"]] * 5)
    >>> model.winners_, model.predict([[["c", "x"], ["x", "d"]]])
    (array([0, 1]), array([['c', 'd']], dtype='<U1'))
    """

    def __init__(
        self,
        beta: float | None = None,
        *,
        conversion: str = "auto",
        delta: float = 0.05,
        loss: Any = "hamming",
        labels: Any = None,
        abstain: Any = None,
        forbidden: Any = None,
        by: str = "auto",
    ) -> None:
        self.beta = beta
        self.by = by
        super().__init__(conversion, delta, loss, labels, abstain, forbidden)

    def _schedule(self) -> tuple[float, bool]:
        # Chance alone parts equally good experts by about sqrt(t) mistakes. At the textbook boldness of 8, one of
        # them would take most of the weight, and the vote would lose what it gains from their number.
        return hedge_schedule(self.beta, np.log(self.n_experts_), boldness=1)

    def _regret_bound(self, seen: np.ndarray) -> float:
        return hedge_bound(*self._rate, np.log(self.n_experts_), seen)

    def _weigh_labels(self, cells: Cells, truth: np.ndarray, is_first: bool) -> np.ndarray:
        """Weighted majority among specialists: an expert with a label, which sleeps unless it proposes that label.

        A round is a row on which experts differ. The weights are averaged, each round counting by its number.
        """
        (rate, decays), experts = self._rate, np.arange(self.n_experts_)
        state: tuple = (*np.zeros((2, 0, len(experts))), 1.0, 0) if is_first else self._label_state
        regrets, sums, unheard, t = state
        # A new label has slept so far, and ``unheard`` is the sum that it would have.
        new = np.ones((len(cells.alphabet) - len(sums), len(experts)))
        regrets, sums = np.vstack([regrets, 0 * new]), np.vstack([sums, unheard * new])
        awake, rows = cells.codes >= 0, np.arange(len(cells.lengths)).repeat(cells.lengths)
        disputed = np.flatnonzero((awake & (cells.codes != cells.codes.max(axis=1, keepdims=True))).any(axis=1))
        for own in np.split(disputed, np.flatnonzero(np.diff(rows[disputed])) + 1) if len(disputed) else ():
            t += 1
            codes, scores = cells.codes[own], regrets * (rate / np.sqrt(t) if decays else rate)
            shares, wrong = softmax(np.where(awake[own], scores[codes, experts], -np.inf), 1), codes != truth[own, None]
            np.add.at(regrets, (codes, experts), ((shares * wrong).sum(axis=1, keepdims=True) - wrong) * awake[own])
            weights = np.exp(np.maximum(scores - max(scores.max(), 0), -200))
            sums, unheard = sums + t * weights, unheard + t * np.exp(-min(max(scores.max(), 0), 200))
        self._label_state: Any = regrets, sums, unheard, t
        return sums / sums.sum()


def hedge_schedule(beta: float | None, log_size: float, boldness: float = 8) -> tuple[float, bool]:
    """The rate of exponential weights on ``exp(log_size)`` rivals, and whether it decays.

    Rates that never rise have a regret of at most ``log_size / eta_T + sum(eta_t) / 8``. For ``sqrt(b log_size / t)``
    that is under ``(1 / sqrt(b) + sqrt(b) / 4) sqrt(T log_size)``,
    which is within `hedge_bound` for a boldness b from 0.7 to 23.
    """
    if beta is None:
        return float(np.sqrt(boldness * log_size)), True
    return abs(float(np.log(check_number(beta, "beta", high=1, strict=True)))), False


def hedge_bound(rate: float, decays: bool, log_size: float, seen: np.ndarray) -> float:
    """The summed regret bounds of learners that have each ``seen`` this sum of squared loss ranges."""
    if decays:
        return float(np.sum(np.sqrt(2 * seen * log_size) + np.sqrt(log_size / 8)))
    return float(np.sum(log_size / rate + rate * seen / 8)) if rate else np.inf


@saves("_n_cells")
class WeightedMajority(WMWP):
    """Weighted majority over the p whole experts: each has one weight, for all positions.

    An expert's loss on a row is the sum over its positions, so on the enumerated paths this is `WMWP` with the same
    ``beta``. One that abstains in part is charged its mean loss on the rest. By default ``eta`` is
    ``sqrt(8 log(p) / V)``, where V sums the squared lengths so far.

    The parameters and attributes are those of `WMWP`, except that ``weights_`` and ``expert_losses_`` have shape
    (p,), and regret is against the best whole expert.

    Examples
    --------
    >>> from structkit.ensemble import WeightedMajority
    >>> model = WeightedMajority(beta=0.5, conversion="last").fit([[[1, 0], [1, 1], [0, 0]]], [[1, 1]])
    >>> (7 * model.weights_).round(6)
    array([2., 4., 1.])
    """

    def _schedule(self) -> tuple[float, bool]:
        return hedge_schedule(self.beta, np.log(self.n_experts_))

    def _width(self, table: Table) -> int:
        return 1

    def _spans(self, table: Table, rows: slice) -> np.ndarray:
        return np.maximum(table.lengths[rows], 1.0)

    def _rounds(self, table: Table, truth: Table, loss: PositionLoss, rows: slice) -> Rounds:
        lengths = table.lengths[rows]
        sums, answers = loss.by_row(table, truth, rows)
        totals = np.where(answers > 0, sums * (lengths[:, None] / np.maximum(answers, 1)), np.nan)
        totals[lengths == 0] = 0
        return Rounds(totals.ravel(), np.ones_like(lengths), self._spans(table, rows), np.ones(1))

    def _report(self, losses: np.ndarray, before: Stream, table: Table) -> None:
        self._n_cells: int = int(table.starts[-1]) + (self._n_cells if before.t else 0)
        self.weights_, self.expert_losses_ = self._weights[0], losses[0] / self._n_cells
        self.winners_ = np.full(self._n_positions, self.weights_.argmax())

    def _draw_experts(self, weights: np.ndarray, flows: Any, row: np.ndarray, position: np.ndarray, random: Any) -> Any:
        return draw(weights, random.random_sample(len(flows))[row])


@saves("_seed", "_harmonic")
class PerturbedLeader(OnlineEnsemble):
    """Follow the perturbed leader over all paths of experts, in O(p l) per example.

    Each round follows, at each position, the expert with the least loss so far plus fresh Laplace noise of scale
    ``1 / epsilon``. Its choices are then converted as the weights of `WMWP` are.

    Parameters
    ----------
    epsilon : float, optional
        By default ``sqrt(H / (2 t))`` in round t, with ``H = 1 + 1/2 + ... + 1/p``.
    random_state : int, RandomState or None, default=0
        The seed of the noise.
    conversion, delta, loss, labels, abstain, forbidden
        As in `WMWP`, with ``epsilon`` in the place of ``beta``.

    Attributes
    ----------
    regret_bound_ : float
        ``l (H / epsilon + epsilon T)``, or by default ``l sqrt(8 H T)``. It bounds the mean of ``regret_`` over the
        noise, not each run. The other attributes are those of `WMWP`.

    Examples
    --------
    >>> from structkit.ensemble import PerturbedLeader
    >>> PerturbedLeader().fit([[["a", "x"], ["x", "b"]]] * 50, [["a", "b"]] * 50).winners_
    array([0, 1])
    """

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        conversion: str = "auto",
        delta: float = 0.05,
        loss: Any = "hamming",
        labels: Any = None,
        abstain: Any = None,
        forbidden: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.epsilon = epsilon
        super().__init__(conversion, delta, loss, labels, abstain, forbidden)
        self.random_state = random_state

    def _prepare(self, table: Table) -> None:
        self._seed = int(check_random_state(self.random_state).randint(2**62, dtype=np.int64))
        # The mean of the largest of p exponential variables, which bounds that of the noise.
        self._harmonic = float(np.sum(1 / np.arange(1, table.p + 1)))

    def _schedule(self) -> tuple[float, bool]:
        if self.epsilon is None:
            return float(np.sqrt(self._harmonic / 2)), True
        return check_number(self.epsilon, "epsilon", strict=True), False

    def _rule(self, width: int) -> hedge.Rule:
        return hedge.LeaderRule(*self._rate, width, self._seed)

    def _regret_bound(self, seen: np.ndarray) -> float:
        # Seeing a round early would change its loss by at most epsilon, and then only the noise would cost anything.
        rate, decays = self._rate
        return float(np.sum(np.sqrt(8 * self._harmonic * seen) if decays else self._harmonic / rate + rate * seen))
