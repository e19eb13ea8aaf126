"""What a tagger may output: forbidden transitions and a lexicon."""

from collections.abc import Iterable, Set
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend._batches import object_array
from ..._data._labels import Alphabet, join_rows, label_array, row_finder
from ...parallel import Rows
from ...spaces._decode._kbest import smallest
from ._chain import Chain
from ._positions import ranges

# Each scheme's prefixes, those that continue a span, and those that need it continued.
_SCHEMES = {"BIO": ("BI", "I", ""), "BIOES": ("BIES", "IE", "BI"), "BILOU": ("BILU", "IL", "BI")}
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


def allowed_transitions(forbidden: Any, alphabet: Alphabet) -> np.ndarray:
    """Whether ``[previous, next]`` may occur. The last row is the start, and the last column the end."""
    a = len(alphabet)
    if isinstance(forbidden, str) and forbidden in _SCHEMES:
        return _scheme(forbidden, alphabet.labels.tolist())
    if isinstance(forbidden, str) or not isinstance(forbidden, Iterable | None):
        raise ValueError(f"forbidden must be one of {list(_SCHEMES)} or pairs (previous, next); got {forbidden!r}.")
    allowed = np.ones((a + 1, a + 1), dtype=bool)
    codes = {**{label: code for code, label in enumerate(alphabet.labels.tolist())}, None: a}
    for row, pair in enumerate(() if forbidden is None else forbidden):
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise ValueError(f"forbidden row {row} is {pair!r}. Give pairs (previous, next), with None for an end.")
        alphabet.require(object_array(x for x in pair if x is not None), "forbidden", lambda _, row=row: row)  # type: ignore[misc]
        allowed[codes[pair[0]], codes[pair[1]]] = False
    return allowed


def _scheme(name: str, labels: list[Any]) -> np.ndarray:
    prefixes, continuing, unfinished = map(list, _SCHEMES[name])
    for label in labels:
        if label != "O" and not (isinstance(label, str) and label[:1] in prefixes and label[1:2] in "-_"):
            raise ValueError(
                f"forbidden={name!r} needs labels such as 'O', 'B-PER' and 'I-PER', with the prefixes "
                f"{', '.join(prefixes)}; got {label!r}. For other labels, list the forbidden pairs."
            )
    # The ends of a sequence behave like O.
    prefix, kind = np.array([(label[0], label[2:]) for label in [*labels, "O"]]).T
    same_span = np.isin(prefix, ["B", "I"])[:, None] & (kind[:, None] == kind)
    return np.where(np.isin(prefix, continuing), same_span, ~np.isin(prefix, unfinished)[:, None])


def require_allowed(codes: np.ndarray, lengths: np.ndarray, allowed: np.ndarray, alphabet: Alphabet, name: str) -> None:
    """Refuse a sequence that has a forbidden transition."""
    following = np.insert(codes, np.cumsum(lengths), len(alphabet))
    previous = np.roll(following, 1)
    if (bad := ~allowed[previous, following]).any():
        position, shown = int(bad.argmax()), list(map(repr, alphabet.labels.tolist()))
        raise ValueError(
            f"{name} row {row_finder(lengths + 1)(position)} goes from {[*shown, 'its start'][previous[position]]} to "
            f"{[*shown, 'its end'][following[position]]}, which is forbidden. Correct the row or change forbidden."
        )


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
