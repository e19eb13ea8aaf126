"""Decisions: learn the costs of an optimisation problem, and be judged by regret."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ..._backend._batches import distinct, row_keys
from ..._base import Array, check_number
from ..._data._axis import Axis
from ..._saving import saves
from ...problems import Problem
from .._continuous._base import check_arrays, refuse_rows
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Decoder, Direct, in_blocks
from .._decode._kbest import require_room
from .._loss import Loss
from .._space import Space

__all__ = ["Decisions"]

# Problems that solve at least so many rows in a block are quick enough for a search to try more decodings.
_QUICK_BLOCK = 256
# Training rows on which a function shows whether it minimises.
_PROBES = 32


class Decisions(Space):
    """Solutions of a problem whose costs depend on the input. The loss is regret: the cost beyond the least possible.

    Training outputs are vectors of costs, shape (n, variables), and predictions are solutions of the same shape. The
    objective is linear, so solving once for the estimated costs minimises the estimated regret.

    Parameters
    ----------
    problem : Problem or callable
        One of `structkit.problems`, or a function from a vector of costs to the best solution. Under a function,
        top-k chooses among its solutions for the training costs.
    maximize : bool, default=False
        Whether a function takes its argument for gains. A `Problem` knows that itself.
    damping : float from 0 to 1, optional
        How much each estimated cost is taken from a regression of the costs' square roots. That is more precise where
        noise grows with the cost, but it undercounts rare large costs. By default 0, and a search chooses it.

    Examples
    --------
    >>> from structkit.problems import Assignment
    >>> from structkit.spaces import Decisions
    >>> Decisions(Assignment(2)).aggregate([[1, 2, 3, 9], [1, 8, 9, 1]], [[0.9, 0.1]])
    array([[0, 1, 1, 0]])
    >>> Decisions(Assignment(2)).evaluate([[1, 8, 9, 1]], [[0, 1, 1, 0]])
    array([15.])
    """

    def __init__(self, problem: Any, *, maximize: bool = False, damping: float | None = None) -> None:
        self.problem = problem
        self.maximize = maximize
        self.damping = damping

    def make_loss(self) -> "Regret":
        if "loss_" in vars(self):  # which remembers the least costs of the rows that a search scores again and again
            return self.loss_
        damping = None if self.damping is None else check_number(self.damping, "damping", high=1)
        if isinstance(self.problem, Problem):
            if self.maximize and not self.problem.maximize:
                raise ValueError(f"maximize is for a function, and {self.problem!r} minimises. Negate the costs.")
            return Regret(clone(self.problem), damping)
        if not callable(self.problem) or isinstance(self.problem, type):
            raise ValueError(
                f"problem must be from structkit.problems, or a function of the costs; got {self.problem!r}."
            )
        return Regret(_Solver(self.problem, self.maximize), damping)

    def check(self, Y: Any, name: str = "Y") -> Array:
        costs, loss = self._table(Y, name), self.make_loss()
        inexact = ~loss.problem.is_exact(loss.sign * costs)
        refuse_rows(inexact, name, lambda row: "has a negative cost, which a graph with cycles cannot take.")
        return costs

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch, problem = self._table(Z, name), self.make_loss().problem
        refuse_rows(~problem.contains(batch), name, lambda row: f"is no solution of the {type(problem).__name__}.")
        return batch

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        return self.check(Y_true, "Y_true"), self.check_candidates(Y_pred, "Y_pred")

    def _table(self, Y: Any, name: str) -> np.ndarray:
        table, problem = check_arrays(Y, name), self.make_loss().problem
        table = table.reshape(len(table), -1)
        if (width := problem.n_variables) not in (None, table.shape[1]):
            raise ValueError(
                f"{name} has {table.shape[1]} columns, but the {type(problem).__name__} has {width} variables. "
                "Give one for each."
            )
        return table


@saves("_root_scale", "n_variables_")
class Regret(Loss):
    """The cost beyond the least. It encodes the costs, their least total and, for damping, the roots of both."""

    def __init__(self, problem: Problem, damping: float | None) -> None:
        self.problem = problem
        self.damping = damping

    @property
    def sign(self) -> float:
        """What turns the user's numbers into costs."""
        return -1.0 if self.problem.maximize else 1.0

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return self.problem.block

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self.sign * (np.einsum("ij,ij->i", Y_true, Y_pred) - self._optima(Y_true))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return self.sign * (Y @ Z.T - self._optima(Y)[:, None])

    def solutions(self, Y: np.ndarray) -> np.ndarray:
        """The best solution for each row."""
        return in_blocks(self.problem.minimise, self.decode_block, self.sign * Y).outputs

    @cached_property
    def _known(self) -> dict[Any, float]:
        return {}

    def _optima(self, Y: np.ndarray) -> np.ndarray:
        """The best total of each row. Those of the training rows are remembered."""
        optima = np.array([self._known.get(key, np.nan) for key in row_keys(Y)] if self._known else [np.nan] * len(Y))
        if (new := np.isnan(optima)).any():
            optima[new] = np.einsum("ij,ij->i", Y[new], self.solutions(Y[new]))
        return optima

    def fit(self, Y: Array) -> Self:
        may_tune = not self.explicit and self.decode_block >= _QUICK_BLOCK
        self._root_scale = float(np.abs(Y).max() ** 0.5 or 1.0) if self.damping or may_tune else None
        self.n_variables_ = Y.shape[1]
        if isinstance(self.problem, _Solver):
            totals = self.sign * Y[:_PROBES] @ self.solutions(Y[:_PROBES]).T
            if totals.diagonal().mean() > totals.mean() + 1e-9 * np.abs(totals).max():
                raise ValueError(f"problem seems to seek the other extreme. Set maximize={not self.problem.maximize}.")
        self._known.update(zip(row_keys(Y), self._optima(Y).tolist(), strict=True))
        return self

    def encode(self, Y: Array) -> Array:
        T = np.column_stack([Y, self._optima(Y) / Y.shape[1]])  # so that no column stands out by its size
        return T if self._root_scale is None else np.hstack([T, np.sign(T) * np.sqrt(np.abs(T)) * self._root_scale])

    def smoothed(self, T: np.ndarray) -> np.ndarray:
        """The roots of the costs, so that a few expensive rows do not decide which kernel is learnt."""
        costs = T[:, : self.n_variables_]
        return np.sign(costs) * np.sqrt(np.abs(costs))

    def _estimates(self, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The costs, and their least total."""
        T, roots = np.hsplit(G, [self.n_variables_ + 1])
        if self.damping:
            T = (1 - self.damping) * T + self.damping * roots * np.abs(roots) / self._root_scale**2  # type: ignore[operator]
        return self.sign * T[:, :-1], self.sign * T[:, -1:] * self.n_variables_

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        costs, least = self._estimates(G)
        return costs @ Z.T - least

    def decode(self, G: np.ndarray) -> Decoded:
        costs = self._estimates(G)[0]
        return Decoded(self.problem.minimise(costs), self.problem.is_exact(costs))

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray] | None:
        if isinstance(self.problem, _Solver):
            return None
        costs, least = self._estimates(G)
        require_room(len(G), min(k, 2 ** min(self.n_variables_, 60)), self.n_variables_)
        Z = np.array([self.problem.kbest(row, k) for row in costs])
        order = (risks := np.einsum("ij,ikj->ik", costs, Z) - least).argsort(axis=1, kind="stable")
        Z = np.take_along_axis(Z, order[..., None], 1).reshape(-1, self.n_variables_)
        return Decoded(Z, self.problem.is_exact(costs)), np.take_along_axis(risks, order, 1)

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return _Solving(self, training)


class _Solving(Direct):
    """Its alternatives are the best solutions for the training costs."""

    rates_truths = False
    scored_blocks = 12

    def __init__(self, loss: Regret, training: TrainingOutputs) -> None:
        super().__init__(loss, training)
        self.enumerates = not isinstance(loss.problem, _Solver)
        if loss.damping is None and loss._root_scale is not None:
            self.axes = [Axis("damping", float, (0, 1), "decode", (0.0, 1.0), (0.5,))]

    @cached_property
    def alternatives(self) -> CandidateSearch:
        solutions = self.loss.solutions(self.training.distinct)
        return self.search(solutions[distinct(solutions)[0]])


class _Solver(Problem):
    """A problem that is known only by a function that solves it."""

    block = 64
    n_variables: Any = None

    def __init__(self, function: Callable[[np.ndarray], Any], maximize: bool) -> None:
        self.function = function
        self.maximize = maximize

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        found = [np.ravel(self.function(row)) for row in costs * (-1.0 if self.maximize else 1.0)]
        for row, z in zip(costs, found, strict=True):
            if z.shape != row.shape or z.dtype.kind not in "biuf" or not np.isfinite(z).all():
                raise ValueError(f"problem must return {len(row)} finite numbers, one per cost; got {z!r}.")
        return np.array(found) + 0

    def contains(self, Z: np.ndarray) -> np.ndarray:
        return np.ones(len(Z), bool)
