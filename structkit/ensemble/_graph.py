"""Weighted majority over the paths of an acyclic graph of experts."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from .._base import check_count
from .._decoders import hedge
from .._saving import saves
from ._learners import hedge_bound, hedge_schedule
from ._online import OnlineEnsemble, draw
from ._stream import Stream
from ._table import Table


@saves("_graph", "best_path_", "_n_edges")
class GraphWMWP(OnlineEnsemble):
    """Weighted majority over the paths of a graph, by weight pushing, in O(size of the graph) per example.

    The graph says which combinations of experts are allowed, such as those that switch expert only once, or only
    between fields. `predict` votes at each position with the chance that a path uses each expert there; `sample`
    follows one path. Rows all have the same length.

    Parameters
    ----------
    edges : list of (source, target, expert, positions)
        Nodes are any hashable values. An edge takes the labels at ``positions``, an integer or a list of them, from
        the expert of that index. The graph has no cycle, one source and one sink, and each path between them covers
        each position once.
    beta : float in (0, 1], optional
        The factor on a path's weight for each mistake. By default ``eta = sqrt(8 log(N) / t) / l``, for N paths.
    conversion, delta, loss, labels, abstain, forbidden
        As in `WMWP`. An expert with no edge at a position is heard there only if all the others abstain.

    Attributes
    ----------
    best_path_ : list of int
        The path of least loss so far, as indices into ``edges``.
    regret_bound_ : float
        ``log(N) / eta + eta T l^2 / 8``, or by default ``l (sqrt(2 T log N) + sqrt(log(N) / 8))``. The other
        attributes are those of `WMWP`.

    Examples
    --------
    >>> from structkit.ensemble import GraphWMWP
    >>> edges = [("start", "middle", j, [0, 1]) for j in (0, 1)] + [("middle", "end", j, 2) for j in (0, 1)]
    >>> model = GraphWMWP(edges).fit([[[1, 1, 0], [0, 0, 1]]] * 20, [[1, 1, 1]] * 20)
    >>> model.best_path_, model.winners_
    ([0, 3], array([0, 0, 1]))
    """

    def __init__(
        self,
        edges: Any,
        beta: float | None = None,
        *,
        conversion: str = "auto",
        delta: float = 0.05,
        loss: Any = "hamming",
        labels: Any = None,
        abstain: Any = None,
        forbidden: Any = None,
    ) -> None:
        self.edges = edges
        self.beta = beta
        super().__init__(conversion, delta, loss, labels, abstain, forbidden)

    def _prepare(self, table: Table) -> None:
        if (odd := table.lengths != table.width).any():
            raise ValueError(
                f"P row {odd.argmax()} has {table.lengths[odd.argmax()]} positions, but another has {table.width}. "
                "A graph needs rows of one length: use WMWP for ragged rows."
            )
        self._graph = Graph(self.edges, table.p, table.width)
        self._fixed_length, self._n_edges = table.width, len(self._graph.targets)

    def _schedule(self) -> tuple[float, bool]:
        rate, decays = hedge_schedule(self.beta, self._graph.log_paths)
        return rate / self._graph.width if decays else rate, decays

    def _rule(self, width: int) -> hedge.Rule:
        return hedge.GraphRule(*self._rate, width, self._graph)

    def _regret_bound(self, seen: np.ndarray) -> float:
        # In units of the l that a path can lose in one round.
        (rate, decays), width = self._rate, self._graph.width
        return width * hedge_bound(rate * width, decays, self._graph.log_paths, seen[:1])

    def _least_loss(self, losses: np.ndarray) -> float:
        return self._graph.shortest_path(losses)[0]

    def _report(self, losses: np.ndarray, before: Stream, table: Table) -> None:
        super()._report(losses, before, table)
        self.best_path_ = self._graph.shortest_path(losses.T)[1]

    def _draw_experts(self, weights: np.ndarray, flows: Any, row: np.ndarray, position: np.ndarray, random: Any) -> Any:
        return self._graph.walk(flows, random).ravel()


@saves("width", "order", "experts", "positions", "first_position", "first_edge", "log_paths", "sources", "targets")
class Graph:
    """A checked graph as arrays. Nodes are in topological order, and edges in the order of their sources."""

    def __init__(self, edges: Any, p: int, width: int) -> None:
        read = [_read_edge(edge, index, p, width) for index, edge in enumerate(edges)]
        sources: dict[Any, list[Any]] = defaultdict(list)
        for source, target, _, _ in read:
            sources[target].append(source)
        try:
            nodes = list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            raise ValueError(f"edges has the cycle {error.args[1]}. Remove one of its edges.") from None
        number, inner = {node: index for index, node in enumerate(nodes)}, {edge[0] for edge in read}
        for role, others in (("source", sources), ("sink", inner)):
            if len(ends := [node for node in nodes if node not in others]) != 1:
                raise ValueError(f"edges must have one {role}, but has {ends[:10]}. Join them, with empty edges.")

        self.width = width
        self.order = sorted(range(len(read)), key=lambda index: number[read[index][0]])
        read = [read[index] for index in self.order]
        self.sources, self.targets = np.array([[number[edge[end]] for edge in read] for end in (0, 1)], dtype=np.int64)
        self.experts = np.array([edge[2] for edge in read], dtype=np.int64)
        self.positions = np.array([position for edge in read for position in edge[3]], dtype=np.int64)
        self.first_position = np.cumsum([0, *(len(edge[3]) for edge in read)], dtype=np.int64)
        self.first_edge = np.searchsorted(self.sources, np.arange(len(nodes) + 1)).astype(np.int64)

        # All paths to a node must have covered the same positions, kept here as the bits of an integer.
        covered, log_paths = {nodes[0]: 0}, {nodes[0]: 0.0}
        for index, (source, target, _, positions) in zip(self.order, read, strict=True):
            bits = covered[source] | sum(1 << position for position in set(positions))
            is_disjoint = bits.bit_count() == covered[source].bit_count() + len(positions)
            if not is_disjoint or covered.setdefault(target, bits) != bits:
                raise ValueError(
                    f"A path through edges[{index}] repeats or skips a position on its way to {target!r}. "
                    "Each path must cover each position once."
                )
            log_paths[target] = np.logaddexp(log_paths.get(target, -np.inf), log_paths[source])
        if skipped := [position for position in range(width) if not covered[nodes[-1]] >> position & 1]:
            raise ValueError(f"No edge covers position {skipped[0]}. Each path must cover all {width} positions.")
        self.log_paths = float(log_paths[nodes[-1]])

    def shortest_path(self, losses: np.ndarray) -> tuple[float, list[int]]:
        """The least total of ``losses`` (p, l) on a path, and that path's edges as the user numbered them."""
        owners = np.repeat(np.arange(len(self.targets)), np.diff(self.first_position))
        costs = np.bincount(owners, losses[self.experts[owners], self.positions], len(self.targets))
        n_nodes = len(self.first_edge) - 1
        to_sink, best = np.zeros(n_nodes), np.zeros(n_nodes, dtype=np.intp)
        for node in reversed(range(n_nodes - 1)):
            leaving = slice(*self.first_edge[node : node + 2])
            totals = costs[leaving] + to_sink[self.targets[leaving]]
            to_sink[node], best[node] = totals.min(), leaving.start + totals.argmin()
        path, node = [], 0
        while node < n_nodes - 1:
            path.append(self.order[best[node]])
            node = self.targets[best[node]]
        return float(to_sink[0]), path

    def walk(self, flows: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """For each row of edge flows, the experts (rows, l) on a path that leaves each node in proportion to them."""
        experts, at = np.empty((len(flows), self.width), dtype=np.intp), np.zeros(len(flows), dtype=np.intp)
        for node in range(len(self.first_edge) - 2):
            rows, (start, stop) = np.flatnonzero(at == node), self.first_edge[node : node + 2]
            taken = start + draw(flows[rows, start:stop], random.random_sample(len(rows)))
            at[rows] = self.targets[taken]
            for edge in np.unique(taken):
                positions = self.positions[slice(*self.first_position[edge : edge + 2])]
                experts[np.ix_(rows[taken == edge], positions)] = self.experts[edge]
        return experts


def _read_edge(edge: Any, index: int, p: int, width: int) -> tuple[Any, Any, int, list[int]]:
    if not isinstance(edge, list | tuple | np.ndarray) or len(edge) != 4:
        raise ValueError(f"edges[{index}] must be (source, target, expert, positions); got {edge!r}.")
    source, target, expert, listed = edge
    expert = check_count(expert, f"The expert of edges[{index}]", low=0)
    positions = [check_count(k, f"A position of edges[{index}]", low=0) for k in np.ravel(listed).tolist()]
    if expert >= p or max(positions, default=0) >= width:
        raise ValueError(f"edges[{index}] is {edge!r}, but P has only {p} experts and {width} positions, from 0.")
    return source, target, expert, positions
