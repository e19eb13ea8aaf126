"""Optimisation problems whose objective is linear in costs that must be predicted. See `spaces.Decisions`."""

import heapq
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

import numpy as np
from scipy import optimize

from . import _jit
from ._base import Component, check_count, check_number
from ._data._validation import check_matrix
from ._saving import require_shape

__all__ = ["Assignment", "IntegerProgram", "Knapsack", "Problem", "ShortestPath"]

# The largest table of items by capacities that a knapsack fills. Beyond it, branch and bound is faster.
_KNAPSACK_CELLS = 2**22
_FEASIBLE = 1e-6


class Problem(Component):
    """Base class of problems whose solutions are vectors ``z``, judged by ``costs @ z``.

    A subclass needs `n_variables`, `minimise` and `contains`. If its solutions are 0/1 vectors, `kbest` then works.
    """

    #: Whether the costs are gains, of which more is better.
    maximize = False
    #: Solves that take about a tenth of a second.
    block = 4096

    @property
    def n_variables(self) -> int:
        """The length of a solution."""
        raise NotImplementedError

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        """The cheapest solution for each row of costs, shape (q, variables). Gains have been negated."""
        raise NotImplementedError

    def contains(self, Z: np.ndarray) -> np.ndarray:
        """Which rows are solutions."""
        raise NotImplementedError

    def is_exact(self, costs: np.ndarray) -> np.ndarray:
        """For which rows `minimise` is sure to find the cheapest."""
        return np.ones(len(costs), bool)

    def solve(self, costs: Any) -> np.ndarray:
        """The best solution for a vector of costs, or for each row of a table."""
        table = check_matrix(costs, "costs", ndim=0)
        if table.shape[-1] != self.n_variables:
            raise ValueError(
                f"costs has {table.shape[-1]} values a row, but {self!r} has {self.n_variables} variables."
            )
        rows = np.atleast_2d(-table if self.maximize else table + 0.0)
        if not (exact := self.is_exact(rows)).all():
            raise ValueError(
                f"{type(self).__name__} cannot be sure to solve costs row {exact.argmin()}. On a graph with cycles, "
                "give no negative cost."
            )
        return self.minimise(rows).reshape(table.shape)

    def kbest(self, costs: np.ndarray, k: int) -> np.ndarray:
        """The ``k`` cheapest solutions for one vector of costs, or all if there are fewer, by Lawler's method.

        Each solution found splits what is left of its box of bounds into smaller boxes, and each of those is solved.
        """
        best, (low, high), order = self.minimise(costs[None])[0], self._box(), count()
        found: list[np.ndarray] = []
        heap = [(0.0, next(order), best, low, high)]
        while heap:
            _, _, z, low, high = heapq.heappop(heap)
            found.append(z)
            if len(found) == k:
                break
            boxes, low, high = [], low.copy(), high.copy()
            for j in self._branches(z):
                for side in ((low[j], z[j] - 1), (z[j] + 1, high[j])):
                    if side[0] <= side[1]:
                        boxes.append(box := np.array([low, high]))
                        box[:, j] = side
                low[j] = high[j] = z[j]
            for box, best in zip(boxes, self._minimise_within(costs, np.array(boxes)) if boxes else (), strict=True):
                if ((box[0] - _FEASIBLE <= best) & (best <= box[1] + _FEASIBLE)).all():
                    heapq.heappush(heap, (costs @ best, next(order), best, box[0], box[1]))
        return np.array(found)

    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.n_variables), np.ones(self.n_variables)

    def _branches(self, z: np.ndarray) -> Any:
        """The variables whose values single out this solution."""
        return range(len(z))

    def _minimise_within(self, costs: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The cheapest solution in each box, shape (2, variables). For an empty box, any point outside it."""
        return self.minimise(costs + (4 * np.abs(costs).sum() or 1.0) * (1 - boxes.sum(axis=1)))


class ShortestPath(Problem):
    """The cheapest path through a directed graph. A solution marks its edges with 1.

    Without cycles any costs are solved exactly. With cycles, true costs must not be negative, and a negative estimate
    counts as 0.

    Parameters
    ----------
    edges : sequence of (tail, head)
        Nodes are any hashable values. List a two-way road once in each direction.
    source, target : nodes

    Examples
    --------
    >>> ShortestPath([("a", "b"), ("b", "c"), ("a", "c")], "a", "c").solve([1.0, 1.0, 3.0])
    array([1, 1, 0])
    """

    def __init__(self, edges: Any, source: Any, target: Any) -> None:
        self.edges = edges
        self.source = source
        self.target = target

    def set_params(self, **params: Any) -> Any:
        self.__dict__.pop("_graph", None)
        return super().set_params(**params)

    @cached_property
    def _graph(self) -> tuple[np.ndarray, np.ndarray, int, int, bool]:
        """Tails, heads, source and target as numbers, and whether there are cycles. If not, every edge leads up."""
        edges = np.asarray(self.edges).tolist() if hasattr(self.edges, "__array__") else list(self.edges)
        sorter: Any = TopologicalSorter()
        for row, edge in enumerate(edges):
            if not isinstance(edge, list | tuple) or len(edge) != 2:
                raise ValueError(f"edges row {row} is {edge!r}. Give a (tail, head) pair.")
            sorter.add(edge[1], edge[0])
        try:
            nodes, has_cycles = list(sorter.static_order()), False
        except CycleError:
            nodes, has_cycles = list(dict.fromkeys(node for edge in edges for node in edge)), True
        number = {node: position for position, node in enumerate(nodes)}
        for name, node in (("source", self.source), ("target", self.target)):
            if node not in number:
                raise ValueError(f"{name} is {node!r}, which no edge has. Give a node of the graph.")
        tails, heads = np.array([[number[edge[end]] for edge in edges] for end in (0, 1)], np.intp)
        return tails, heads, number[self.source], number[self.target], has_cycles

    @property
    def n_variables(self) -> int:
        return len(self._graph[0])

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        tails, heads, source, target, has_cycles = self._graph
        require_shape(costs, None, len(tails))
        order, Z = tails.argsort(kind="stable"), np.zeros(costs.shape, np.int64)
        starts = tails[order].searchsorted(np.arange(max(tails.max(), heads.max()) + 2))
        costs = np.ascontiguousarray(costs.clip(0) if has_cycles else costs)
        _jit.problems.shortest_paths(costs, starts, order, tails, heads, source, target, has_cycles, Z)
        if not Z.any(axis=1).all():
            raise ValueError(f"No path of edges leads from {self.source!r} to {self.target!r}. Check their directions.")
        return Z

    def is_exact(self, costs: np.ndarray) -> np.ndarray:
        return np.all(costs >= 0, axis=1) | (not self._graph[4])

    def contains(self, Z: np.ndarray) -> np.ndarray:
        # If only its own edges are free, a path is the cheapest.
        return (self.minimise(1.0 - (Z == 1)) == Z).all(axis=1)

    def _branches(self, z: np.ndarray) -> Any:
        tails, heads, node = self._graph[:3]
        leaving = {tails[edge]: edge for edge in np.flatnonzero(z)}
        while node in leaving:
            yield leaving[node]
            node = heads[leaving[node]]

    def _minimise_within(self, costs: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        # The edges that a box requires start the path, so it is enough to close the other ways out of their tails.
        tails, closed = self._graph[0], boxes[:, 1] == 0
        for shut, required in zip(closed, boxes[:, 0] == 1, strict=True):
            shut |= np.isin(tails, tails[required]) & ~required
        return self.minimise(costs + (4 * np.abs(costs).sum() or 1.0) * closed)


class Assignment(Problem):
    """The cheapest way to give ``n`` workers one of ``n`` tasks each. Variable ``i * n + j`` gives ``i`` task ``j``.

    Examples
    --------
    >>> Assignment(2).solve([1.0, 2.0, 3.0, 9.0])
    array([0, 1, 1, 0])
    """

    def __init__(self, n: int) -> None:
        self.n = n

    @property
    def n_variables(self) -> int:
        return check_count(self.n, "n") ** 2

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        tasks = [optimize.linear_sum_assignment(table)[1] for table in costs.reshape(-1, self.n, self.n)]
        return np.eye(self.n, dtype=np.int64)[np.array(tasks)].reshape(costs.shape)

    def contains(self, Z: np.ndarray) -> np.ndarray:
        tables = Z.reshape(-1, self.n, self.n)
        return _are_bits(Z) & ((tables.sum(axis=1) == 1) & (tables.sum(axis=2) == 1)).all(axis=1)

    def _branches(self, z: np.ndarray) -> Any:
        return np.flatnonzero(z)


class Knapsack(Problem):
    """The items of greatest total value that fit. Its costs are the values, and a solution marks its items with 1.

    Small whole weights are solved by a table over the capacities, and any others as an `IntegerProgram`.

    Parameters
    ----------
    weights : array-like of shape (items,) or (m, items)
    capacity : float or array-like of shape (m,)
        One for each of the ``m`` limits.

    Examples
    --------
    >>> Knapsack([3, 2, 2], 4).solve([5.0, 3.0, 3.0])
    array([0, 1, 1])
    """

    maximize = True

    def __init__(self, weights: Any, capacity: Any) -> None:
        self.weights = weights
        self.capacity = capacity

    @property
    def block(self) -> int:  # type: ignore[override]
        return IntegerProgram.block if self._cells() > _KNAPSACK_CELLS else int(min(4096, 2**26 // self._cells()))

    @property
    def n_variables(self) -> int:
        return self._limits()[0].shape[1]

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        weights, capacity = self._limits()
        if self._cells() > _KNAPSACK_CELLS:
            return IntegerProgram(optimize.LinearConstraint(weights, ub=capacity)).minimise(costs)
        require_shape(costs, None, weights.shape[1])
        Z, room = np.zeros(costs.shape, np.int64), int(min(capacity[0], weights.sum()))
        _jit.problems.knapsacks(np.ascontiguousarray(costs), weights[0].clip(max=room + 1).astype(np.intp), room, Z)
        return Z

    def contains(self, Z: np.ndarray) -> np.ndarray:
        weights, capacity = self._limits()
        return _are_bits(Z) & (capacity + _FEASIBLE >= Z @ weights.T).all(axis=1)

    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        weights = np.atleast_2d(check_matrix(self.weights, "weights", ndim=0))
        capacity = np.array([check_number(limit, "capacity") for limit in np.ravel(self.capacity).tolist()])
        if weights.min() < 0 or len(capacity) not in (1, len(weights)):
            raise ValueError(f"weights must not be negative, and each of its {len(weights)} rows needs one capacity.")
        return weights, capacity

    def _cells(self) -> float:
        """The size of the table over the capacities, which is infinite if there is none."""
        weights, capacity = self._limits()
        is_whole = len(weights) == 1 and not (weights % 1).any()
        return weights.size * (min(capacity[0], weights.sum()) + 1) if is_whole else np.inf


class IntegerProgram(Problem):
    """Any mixed-integer linear program, solved by `scipy.optimize.milp`, whose arguments these are.

    `kbest` lists the solutions that differ in their integer variables.

    Parameters
    ----------
    constraints : LinearConstraint, (A, low, high), or a list of them
    integrality : int or array-like, default=1
        1 for an integer variable and 0 for a real one.
    bounds : Bounds or (low, high), default=(0, 1)
    maximize : bool, default=False

    Examples
    --------
    >>> IntegerProgram(([[1, 1, 1]], 2, 2)).solve([3.0, 1.0, 2.0])
    array([0, 1, 1])
    """

    block = 16

    def __init__(self, constraints: Any, *, integrality: Any = 1, bounds: Any = (0, 1), maximize: bool = False) -> None:
        self.constraints = constraints
        self.integrality = integrality
        self.bounds = bounds
        self.maximize = maximize

    @property
    def n_variables(self) -> int:
        return self._constraints()[0].A.shape[1]

    def minimise(self, costs: np.ndarray) -> np.ndarray:
        Z = np.array([self._solved(row, *self._box()) for row in costs])
        if np.isnan(Z).any():
            raise ValueError("The IntegerProgram is infeasible: no point meets its constraints and bounds. Relax them.")
        return Z.astype(np.int64) if self._are_whole().all() else Z

    def contains(self, Z: np.ndarray) -> np.ndarray:
        low, high = self._box()
        slacks = [Z - low, high - Z, -np.abs(Z - np.rint(Z)) * self._are_whole()]
        for limit in self._constraints():
            slacks += [(sums := Z @ limit.A.T) - limit.lb, limit.ub - sums]
        return np.hstack(slacks).min(axis=1) >= -_FEASIBLE * (1 + np.abs(Z).max(axis=1))

    def _constraints(self) -> list[Any]:
        kind, given = optimize.LinearConstraint, self.constraints
        are_many = isinstance(given, list) or (isinstance(given, tuple) and all(isinstance(c, kind) for c in given))
        try:
            found = [limit if isinstance(limit, kind) else kind(*limit) for limit in (given if are_many else [given])]
            (_,) = {limit.A.shape[1] for limit in found}
        except (TypeError, ValueError):
            raise ValueError(
                f"constraints must be one or more LinearConstraint or (A, low, high), of one width; got {given!r}."
            ) from None
        return found

    def _are_whole(self) -> np.ndarray:
        if not np.isin(self.integrality, (0, 1)).all():
            raise ValueError(
                f"integrality must hold 0 for real variables and 1 for integers; got {self.integrality!r}."
            )
        return np.broadcast_to(self.integrality, self.n_variables) == 1

    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        box = self.bounds if isinstance(self.bounds, optimize.Bounds) else optimize.Bounds(*self.bounds)
        return np.full(self.n_variables, box.lb, float), np.full(self.n_variables, box.ub, float)

    def _branches(self, z: np.ndarray) -> Any:
        return np.flatnonzero(self._are_whole())

    def _minimise_within(self, costs: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return np.array([self._solved(costs, *box) for box in boxes])

    def _solved(self, costs: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The cheapest solution within bounds, or NaN if there is none."""
        whole, scaled = self._are_whole(), costs * (1e3 / (np.abs(costs).max() or 1.0))  # its tolerances are absolute
        options = {"constraints": self._constraints(), "options": {"mip_rel_gap": 1e-9}}
        found = optimize.milp(scaled, integrality=whole, bounds=optimize.Bounds(low, high), **options)
        if found.status not in (0, 2):
            raise ValueError(f"The IntegerProgram has no best solution. Give finite bounds. {found.message}")
        return np.where(whole, np.rint(found.x), found.x) + 0.0 if found.success else np.full(len(costs), np.nan)


def _are_bits(Z: np.ndarray) -> np.ndarray:
    return ((Z == 0) | (Z == 1)).all(axis=1)
