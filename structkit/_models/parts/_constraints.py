"""What a tagger may output: forbidden transitions and a lexicon."""

from collections.abc import Set
from typing import Any

import numpy as np
from scipy import sparse

from ..._data._labels import Alphabet, join_rows, label_array, row_finder
from ..._data._schemes import require_allowed
from ..._saving import saves
from ...parallel import Rows
from ...spaces._decode._kbest import smallest
from ._chain import Chain
from ._positions import ranges

_COST_ENTRIES = 2**20


def read_labels(Y: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The labels of a user's sequences in one array, and each sequence's length."""
    if isinstance(Y, str) or not hasattr(Y, "__len__") or sparse.issparse(Y):
        raise ValueError(f"{name} must be a list with one sequence of labels per row; got {type(Y).__name__}.")
    rows = np.asarray(Y) if hasattr(Y, "columns") else list(Y)
    for position, row in enumerate(rows):
        if not isinstance(row, list | tuple | str) and len(getattr(row, "shape", ())) != 1:
            raise ValueError(f"{name} row {position} is {row!r}, not a sequence. Give one label per position.")
    items, lengths = join_rows(rows)
    return label_array(items, name, row_finder(lengths)), lengths


@saves("tables")
class Lexicon:
    """The only sequences that may be predicted, as one table of label codes per length."""

    def __init__(self, entries: Any, alphabet: Alphabet, allowed: np.ndarray) -> None:
        labels, lengths = read_labels(sorted(entries, key=repr) if isinstance(entries, Set) else entries, "lexicon")
        if not len(lengths):
            raise ValueError("lexicon is empty. Give at least one sequence of labels, or None.")
        codes = alphabet.require(labels, "lexicon", row_finder(lengths))
        require_allowed(codes, lengths, allowed, alphabet, "lexicon")
        starts = np.cumsum(lengths) - lengths
        self.tables = {
            length: np.unique(codes[starts[lengths == length, None] + np.arange(length)], axis=0)
            for length in np.unique(lengths[lengths > 0]).tolist()
        }

    def best_paths(
        self, chain: Chain, emissions: np.ndarray, lengths: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Chain.best_paths` among the entries. An empty sequence needs no entry."""
        k = min(k, max(map(len, self.tables.values()), default=1))
        paths, totals = np.zeros((k, len(emissions)), np.int32), np.full((len(lengths), k), np.inf)
        totals[lengths == 0, 0] = chain.costs[0, -1]
        starts = np.cumsum(lengths) - lengths
        for length in self.tables.keys() & set(lengths.tolist()):
            queries = np.flatnonzero(lengths == length)
            rows, table = ranges(starts[queries], lengths[queries]), self.tables[length]
            best, costs = _cheapest(table, chain, emissions[rows].reshape(len(queries), -1), k)
            paths[: best.shape[1], rows] = table[best.T].reshape(best.shape[1], -1)
            totals[queries, : best.shape[1]] = costs
        return paths, totals


def _cheapest(table: np.ndarray, chain: Chain, emissions: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    (c, length), transitions = table.shape, chain.cost_of(table)
    cells = table + np.arange(length) * (emissions.shape[1] // length)
    picks = sparse.csr_array((np.ones(table.size), cells.ravel(), np.arange(c + 1) * length), (c, emissions.shape[1]))

    def search(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        costs = (picks @ block.T).T + transitions
        best = smallest(costs, k)
        return best, np.take_along_axis(costs, best, 1)

    return Rows(emissions).map(search, max(1, _COST_ENTRIES // c))
