"""Graphs: a label for each node."""

from typing import Any

import numpy as np
from scipy import special

from .._backend._batches import with_column
from .._base import check_count
from .._decoders import graphs
from .._saving import saves
from ._features import Features, Scaling, as_examples, products, side_by_side
from ._labelled import Labelled, frequent_columns
from ._parts import Parts, Table, finite, firsts

# An edge sees the features of its nodes that occur this often.
_FREQUENT = 20
# An edge's own features multiply those of its nodes, unless a row would then have more entries than this.
_CROSSED_ENTRIES = 1024
# Sweeps of belief propagation in training, and for probabilities.
_TRAINING_SWEEPS, _SWEEPS = 3, 30


@saves("edge_features_", "scalings_", "crosses_")
class Graph(Labelled):
    """A label for each node, where each edge has a cost for each pair of labels. The loss is the share of wrong labels.

    One input is ``(node_features, edges)`` or ``(node_features, edges, edge_features)``. Features are tables or lists
    of dicts, and ``edges`` has a pair of node numbers, from 0, in each row. An edge sees its own features, those of its
    first and its second node that occur 20 times in training, and their products with its own, up to 1,024 of them.

    Decoding and probabilities are exact on forests. On other graphs probabilities are approximate, and decoding is a
    bounded search: ``predict(X, return_info=True)`` says which answers are proven. For ``a`` labels, a sweep takes
    ``2 * a**2`` additions per edge.

    Parameters
    ----------
    labels : sequence, optional
        All possible labels. By default those that occur in training, sorted.
    max_sweeps : int, default=300
        The most sweeps over one graph that a search may take.
    """

    def __init__(self, *, labels: Any = None, max_sweeps: int = 300) -> None:
        self.labels = labels
        self.max_sweeps = max_sweeps

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        check_count(self.max_sweeps, "max_sweeps")
        self.edge_features_ = Features() if len(_graphs(X)[0]) == 3 else None
        parts, picks = super()._fit_read(X, Y)
        nodes, _, own = (table.rows for table in parts.tables)
        self.linked_, per_node = frequent_columns(nodes, _FREQUENT)
        self.scalings_ = [Scaling.of([nodes[:, self.linked_]]), Scaling.of([own])]
        self.crosses_ = bool(2 * per_node * (own != 0).sum() <= _CROSSED_ENTRIES * own.shape[0])
        return parts, picks

    def _read(self, X: Any) -> Parts:
        columns = list(zip(*_graphs(X, 2 if self.edge_features_ is None else 3), strict=True))
        nodes = self.features_.read(list(columns[0]), "[0]")
        lists = [_edges(given, n, row) for row, (given, n) in enumerate(zip(columns[1], nodes.counts, strict=True))]
        edges = Table(np.concatenate(lists), np.array(list(map(len, lists))))
        if self.edge_features_ is None:
            return self._parts([nodes, edges, edges._replace(rows=np.empty((len(edges.rows), 0)))])
        own = self.edge_features_.read(list(columns[2]), "[2]")
        if (odd := own.counts != edges.counts).any():
            at = odd.argmax()
            raise ValueError(f"X[{at}] has {edges.counts[at]} edges, but {own.counts[at]} rows of edge features.")
        return self._parts([nodes, edges, own])

    def _widths(self) -> list[int]:
        return [len(self.labels_), len(self.labels_) ** 2]

    def _features(self, parts: Parts) -> list[Table]:
        nodes, _, (own, counts) = parts.tables
        linked, own = self.scalings_[0](nodes.rows[:, self.linked_]), self.scalings_[1](own)
        ends = side_by_side([linked[end] for end in _joined_edges(parts).T])
        crossed = [products(own, ends)] if self.crosses_ and own.shape[1] else []
        return [nodes, Table(with_column(side_by_side([own, ends, *crossed]), 1.0), counts)]

    def _taken(self, picks: np.ndarray, parts: Parts) -> list[Table]:
        pairs, a = picks[_joined_edges(parts)], len(self.labels_)
        cells = np.where((pairs < 0).any(axis=1), -1, np.arange(len(pairs)) * a * a + pairs @ [a, 1])
        return [*super()._taken(picks, parts), Table(cells, parts.tables[1].counts)]

    def _decode(self, costs: list[Table], parts: Parts) -> tuple[np.ndarray, Any]:
        nodes = finite(costs, parts).reshape(costs[0].rows.shape)
        return graphs.Field(nodes, costs[1].rows, _joined_edges(parts)).best(parts.slots, self.max_sweeps)

    def _shares(self, costs: list[Table], parts: Parts, temperature: float | None = None) -> list[np.ndarray]:
        nodes, links = (rows / (temperature or 1) for rows, _ in costs)
        field = graphs.Field(nodes, links, _joined_edges(parts))
        beliefs = field.marginals(parts.slots, _TRAINING_SWEEPS if temperature is None else _SWEEPS)
        return [special.softmax(-rows, axis=1) for rows in beliefs]


def _graphs(X: Any, size: int | None = None) -> list[Any]:
    for row, item in enumerate(items := as_examples(X)):
        if not isinstance(item, tuple | list) or len(item) not in ((2, 3) if size is None else (size,)):
            raise ValueError(
                f"X[{row}] must be (node_features, edges) or (node_features, edges, edge_features), like the first in "
                "training. For a single graph, pass [X]."
            )
    return items


def _edges(given: Any, n: int, row: int) -> np.ndarray:
    try:
        edges = np.asarray(given if hasattr(given, "shape") else list(given), float)
        edges = edges.reshape(len(edges), 2)
    except (TypeError, ValueError):
        raise ValueError(f"X[{row}][1] must have shape (m, 2), with a pair of node numbers for each edge.") from None
    if (bad := (edges != edges.clip(0, n - 1).round()).any(axis=1) | (edges[:, 0] == edges[:, 1])).any():
        first, second = edges[bad.argmax()]
        raise ValueError(
            f"X[{row}] has the edge ({first:g}, {second:g}) in row {bad.argmax()}. An edge joins two different nodes, "
            f"numbered from 0 to {n - 1}."
        )
    return edges.astype(np.int64)


def _joined_edges(parts: Parts) -> np.ndarray:
    """The edges, with the nodes of all graphs numbered in turn."""
    edges, counts = parts.tables[1]
    return edges + np.repeat(firsts(parts.slots), counts)[:, None]
