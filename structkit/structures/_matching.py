"""Matchings: for each item of one set, an item of another or none."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from .. import _jit
from .._backend._batches import with_column
from .._data._scaling import scaled_columns, scaled_rows
from .._saving import saves
from ._features import Features, Scaling, as_examples, products, side_by_side
from ._parts import Parts, Table, firsts, ranges
from ._structure import Structure, as_outputs, whole_numbers

# Tables of one width are compared only column by column if a pair's products, or their columns, are more than this.
_CROSSED_ENTRIES = 4096
# Probabilities are exact up to this many items in B, and beyond it come from this many rounds of belief propagation.
_EXACT_ITEMS, _ROUNDS = 10, 20


@saves("other_features_", "scalings_", "crosses_")
class Matching(Structure):
    """For each row of ``A``, a row of ``B`` that no other takes, or -1. The loss is the share of wrong rows.

    One input is ``(A, B)``, two tables of any lengths. A pair's features are the products of each column of ``A`` with
    each of ``B``, their squares, and, if the tables have one width, the differences of their columns. Such tables keep
    only the products of like columns if there would be over 4,096, or as many columns are in use. Or one input is an
    array of shape (a, b, d), with your own features for each pair. The cost of leaving a row unmatched is learnt too.

    Decoding is exact, and takes O(a^2 (a + b)). Probabilities are exact for up to 10 rows in ``B``.
    """

    #: The reader of the second table, or None for arrays of pair features.
    other_features_: Features | None = None

    def best(self, costs: np.ndarray) -> np.ndarray:
        # Each row has a column of its own for staying unmatched.
        alone = np.where(np.eye(len(costs), dtype=bool), costs[:, -1:], np.inf)
        return np.minimum(linear_sum_assignment(np.c_[costs[:, :-1], alone])[1], costs.shape[1] - 1)

    def output(self, picks: np.ndarray, shape: tuple[int, int]) -> list[int]:
        return np.where(picks == shape[1] - 1, -1, picks).tolist()

    def marginals(self, costs: np.ndarray) -> np.ndarray:
        if costs.shape[1] <= _EXACT_ITEMS + 1:
            _jit.marginals.matching(np.ascontiguousarray(costs), 1.0, shares := np.zeros(costs.shape))
            return shares
        # Williams and Lau's (2014) messages: how free each column is for each row.
        weights, free = np.exp((costs.min(axis=1, keepdims=True) - costs).clip(-100)), np.ones(costs.shape)
        for _ in range(_ROUNDS):
            claims = weights / _others(weights * free)
            free[:, :-1] = 1 / (1 + _others(claims.T).T[:, :-1])
        shares = weights * free * (costs < np.inf)
        return shares / shares.sum(axis=1, keepdims=True)

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        first = as_examples(X)[0]
        is_pair = isinstance(first, tuple) or (isinstance(first, list) and any(hasattr(x, "shape") for x in first))
        self.other_features_ = Features() if is_pair or _holds_dicts(first) else None
        parts, picks = super()._fit_read(X, Y)
        if self.other_features_ is not None:
            first, second = self.features_, self.other_features_
            if first.width == second.width and first.vocabulary is second.vocabulary and not self._is_aligned():
                # Wide tables keep only the columns in use, and must keep the same ones to be compared.
                are_wide = first.columns is not None and second.columns is not None
                first.columns = second.columns = np.union1d(first.columns, second.columns) if are_wide else None  # type: ignore[arg-type]
                parts = self._read(X)
            A, B = (table.rows for table in parts.tables)
            self.scalings_ = [Scaling.of([A]), Scaling.of([B])]
            entries = (A != 0).sum() / max(A.shape[0], 1) * (B != 0).sum() / max(B.shape[0], 1)
            self.crosses_ = bool(max(entries, A.shape[1]) <= _CROSSED_ENTRIES or not self._is_aligned())
        return parts, picks

    def _is_aligned(self) -> bool:
        first, second = self.features_, self.other_features_ or self.features_
        are_tables = first.width == second.width and first.vocabulary is second.vocabulary is None
        return are_tables and np.array_equal(first.columns, second.columns)  # type: ignore[arg-type]

    def _read(self, X: Any) -> Parts:
        items = as_examples(X)
        if self.other_features_ is None:
            parts = self._read_cells(items, "(a, b, d), or a tuple (A, B) of two tables", fewest=0)
            return parts._replace(options=parts.options + 1)
        for row, item in enumerate(items):
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise ValueError(f"X[{row}] must be (A, B), two tables of items, as training's first input is.")
        A = self.features_.read([item[0] for item in items], "[0]")
        B = self.other_features_.read([item[1] for item in items], "[1]")
        return Parts(A.counts, B.counts + 1, [A, B])

    def _picks(self, Y: Any, parts: Parts, name: str) -> np.ndarray:
        # Counted from -1, the unmatched come first. As options they come last.
        given = whole_numbers(as_outputs(Y, name, len(parts.slots)), parts, name, low=-1)
        owners = np.repeat(np.arange(len(parts.slots)), parts.slots)
        pairs, counts = np.unique(np.c_[owners, given - 1][given > 0], axis=0, return_counts=True)
        if (counts > 1).any():
            row, item = pairs[counts.argmax()]
            raise ValueError(f"{name} row {row} takes row {item} of B more than once. Give -1 for no match.")
        return np.where(given < 0, -1, (given - 1) % parts.options[owners])

    def _features(self, parts: Parts) -> list[Table]:
        options, cells = np.repeat(parts.options, parts.slots), parts.slots * parts.options
        left, option = np.repeat(np.arange(len(options)), options), ranges(np.zeros_like(options), options)
        is_pair = option < options[left] - 1
        if self.other_features_ is None:
            found, alone = parts.tables[0].rows, np.ones((len(options), 1))
        else:
            (A, _), (B, counts) = parts.tables
            A, B, rows = A[left[is_pair]], B[(np.repeat(firsts(counts), cells) + option)[is_pair]], A
            first, second, own = self.scalings_[0](A), self.scalings_[1](B), self.scalings_[0](rows)
            kinds = [second, second * second, products(first, second) if self.crosses_ else first * second]
            if self._is_aligned():
                gaps = abs(scaled_columns(A - B, self.scalings_[0].factor))
                kinds += [gaps, gaps * gaps]
            found, alone = side_by_side(kinds), with_column(side_by_side([own, own * own]), 1.0)
        spread = sparse.eye_array(len(left), format="csr")[:, is_pair]
        return [Table(side_by_side([spread @ found, scaled_rows(alone[left], ~is_pair)]), cells)]


def _others(values: np.ndarray) -> np.ndarray:
    """For each entry, the sum of the rest of its row. Subtracting it from the total would lose the small ones."""
    padded = np.pad(values, [(0, 0), (1, 1)])
    return padded.cumsum(axis=1)[:, :-2] + padded[:, ::-1].cumsum(axis=1)[:, ::-1][:, 2:]


def _holds_dicts(item: Any) -> bool:
    return isinstance(item, list) and any(isinstance(row, dict) for table in item for row in table[:1])
