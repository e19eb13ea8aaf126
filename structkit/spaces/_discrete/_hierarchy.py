"""Labels that have parents: a tree, or any graph without a cycle."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from scipy import sparse

from ... import _jit
from ..._backend._batches import dense, stack
from ..._base import Array
from ..._data._labels import Alphabet, label_array
from ..._saving import require_shape
from .._decode._answers import Decoded, flagged
from .._decode._candidates import CandidateSearch
from .._decode._decoder import Decoder, Queries, in_blocks
from .._decode._topk import among_candidates, with_own_answer
from ._indicators import ones_at, starts_of
from ._label_matrix import holds_sets, matrix_to_sets, sets_to_matrix

# Up to this many allowed sets, a loss that is not linear tries them all.
_FEW_SETS = 4096


def read_parents(hierarchy: Any) -> dict[Any, list[Any]]:
    """A ``hierarchy=`` argument with every label as a key, in order of first appearance, and a list as its value."""
    if not isinstance(hierarchy, Mapping) or not hierarchy:
        raise ValueError(f"hierarchy must be a dict, {{label: [its parents]}}; got {hierarchy!r}.")
    parents = {
        label: list(dict.fromkeys(own))
        if isinstance(own, Iterable) and not isinstance(own, str)
        else [own] * (own is not None)
        for label, own in hierarchy.items()
    }
    return parents | {parent: [] for own in parents.values() for parent in own if parent not in parents}


def labels_of(hierarchy: Any) -> Alphabet:
    """The labels that a ``hierarchy=`` argument names, sorted."""
    return Alphabet.found_in(label_array(list(read_parents(hierarchy)), "hierarchy"))


class Hierarchy:
    """A ``hierarchy=`` argument over the labels of an alphabet. Those that it does not name have no parents."""

    def __init__(self, hierarchy: Any, alphabet: Alphabet) -> None:
        self.alphabet, named = alphabet, read_parents(hierarchy)
        codes = {label: code for code, label in enumerate(alphabet.labels.tolist())}
        if all(isinstance(label, str) for label in codes) and set(named) <= set(range(len(codes))):
            codes = {code: code for code in codes.values()}  # named columns, given by their numbers
        if unknown := [label for label in named if label not in codes]:
            raise ValueError(
                f"hierarchy names {unknown[0]!r}, which is not one of the labels ({str(list(codes)[:10])[1:-1]}). "
                "Correct it, or name every column with labels= or in a data frame."
            )
        try:
            order = list(TopologicalSorter(named).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise ValueError(f"hierarchy has a cycle, {cycle}. No label may be its own ancestor.") from None
        edges = np.array([(codes[label], codes[parent]) for label in order for parent in named[label]], np.int64)
        #: The edges, those of upper labels first.
        self.children, self.parents = edges.reshape(-1, 2).T.copy()
        lines = [{code} for code in range(len(codes))]
        for child, parent in edges.tolist():
            lines[child] |= lines[parent]
        #: The number of each label's ancestors, itself included, and a row that marks them.
        self.depths = np.array(list(map(len, lines)))
        listed = np.array([code for line in lines for code in sorted(line)])
        self.ancestors = ones_at(listed, starts_of(self.depths), len(codes), bool)

    def closed(self, batch: Array, name: str) -> Array:
        """Label sets with all their ancestors, in the form that they came in."""
        matrix = sets_to_matrix(batch, self.alphabet, name) if holds_sets(batch) else batch
        full = (sparse.csr_array(matrix, dtype=bool) @ self.ancestors).sorted_indices().astype(matrix.dtype)
        return (
            matrix_to_sets(full, self.alphabet)
            if holds_sets(batch)
            else full
            if sparse.issparse(batch)
            else dense(full)
        )

    def orphans(self, matrix: Array) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the edges at which a 0/1 matrix has a child without its parent."""
        matrix = sparse.csr_array(matrix)
        return (matrix[:, self.children] > matrix[:, self.parents]).nonzero()

    def require_closed(self, matrix: Array, name: str, remedy: str) -> None:
        """Refuse a row that has a child without its parent."""
        for row, edge in zip(*self.orphans(matrix), strict=True):
            child, parent = self.alphabet.labels[[self.children[edge], self.parents[edge]]].tolist()
            raise ValueError(f"{name} row {row} has {child!r} without its parent {parent!r}. {remedy}")

    def ordered(self, P: np.ndarray) -> np.ndarray:
        """Values near ``P``, shape (q, labels), with no child above a parent. ``P`` itself if it has none."""
        require_shape(P, None, len(self.depths))
        _jit.hierarchy.order_inplace(P := np.array(P, np.float64, order="C"), self.children, self.parents)
        return P

    def best(self, gains: np.ndarray) -> np.ndarray:
        """For each row, the allowed set whose gains have the largest sum."""
        require_shape(gains, None, len(self.depths))
        ends, chosen = np.concatenate([self.children, self.parents]), np.zeros(gains.shape, np.uint8)
        edges = np.tile(np.arange(len(self.children)), 2)[ends.argsort(kind="stable")]
        starts = starts_of(np.bincount(ends, minlength=len(self.depths)))
        _jit.hierarchy.best_closures(np.ascontiguousarray(gains), self.children, self.parents, starts, edges, chosen)
        return chosen

    def likeliest(self, P: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """For each row, an allowed set of so many of the likeliest labels."""
        order = np.lexsort((np.broadcast_to(self.depths, P.shape), -self.ordered(P)))
        return order.argsort(axis=1) < sizes[:, None]

    def few_sets(self) -> np.ndarray | None:
        """Every allowed set, if there are few."""
        sets = np.zeros((1, len(self.depths)), np.int8)
        for label in self.depths.argsort(kind="stable"):
            grown = sets[sets[:, self.parents[self.children == label]].all(axis=1)]
            grown[:, label] = 1
            if len(sets := np.vstack([sets, grown])) > _FEW_SETS:
                return None
        return sets


class WithinHierarchy(Decoder):
    """Keeps the answers of a `Multilabel`'s decoder to sets that hold all their labels' parents."""

    def __init__(self, free: Decoder, hierarchy: Hierarchy, labels: Any) -> None:
        """``labels`` is the fitted space, whose ``indicators``, ``marginals`` and ``batch_of`` this uses."""
        super().__init__(free.loss, labels._training)
        self.free, self.hierarchy, self.labels = free, hierarchy, labels
        # A user's function would be slow on so many pairs. It chooses among the training outputs, which are allowed.
        self.sets = hierarchy.few_sets() if free.enumerates or not free.only_chooses else None
        self.enumerates, self.only_chooses = self.sets is not None, free.only_chooses

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        if hasattr(self.loss, "gains"):
            return in_blocks(self._best_closures, self.loss.decode_block, G)
        outputs, exact, converged = self.free.best(G, queries)
        matrix = self.labels.indicators(outputs)
        # Trying every allowed set also settles the answers of a local search.
        rows = np.union1d(self.hierarchy.orphans(matrix)[0], np.flatnonzero(~exact & self.enumerates))
        if not len(rows):
            return Decoded(outputs, exact, converged)
        if self.enumerates:
            mended, converged[rows] = self.alternatives.choose(G[rows]).outputs, True
        else:
            mended = self.labels.batch_of(
                self.hierarchy.likeliest(self.labels.marginals(G[rows]), matrix[rows].sum(axis=1))
            )
        picks = np.arange(len(G))
        picks[rows], exact[rows] = len(G) + np.arange(len(rows)), self.enumerates
        return Decoded(stack([outputs, mended])[picks], exact, converged)

    def _best_closures(self, G: np.ndarray) -> Decoded:
        gains = self.loss.columns_.widened(self.loss.gains(G), -G[:, -1:])
        return flagged(self.labels.batch_of(self.hierarchy.best(gains)))

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Any:
        if self.enumerates:
            return among_candidates(self.alternatives, G, k)
        return with_own_answer(self.alternatives, self.best(G, queries), G, k)

    @cached_property
    def alternatives(self) -> CandidateSearch:
        Z = self.training.distinct if self.sets is None else self.labels.batch_of(self.sets)
        admitted = np.flatnonzero(self.free.admits(Z))
        return self.search(Z[admitted] if len(admitted) else Z)

    def admits(self, Z: Array) -> np.ndarray:
        broken = self.hierarchy.orphans(self.labels.indicators(Z))[0]
        return self.free.admits(Z) & (np.bincount(broken, minlength=Z.shape[0]) == 0)

    @property
    def scored_rows(self) -> int:
        return self.free.scored_rows
