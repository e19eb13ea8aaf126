"""Decoding by search over a list of candidate outputs."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..._backend._batches import distinct, stack
from ..._base import Array
from ..._decoders import select
from ..._finite import is_finite
from ...parallel import Rows, even_block, spans
from .._loss import Decoded, Loss, flagged
from ._kbest import smallest
from ._partial_tables import WeightedRows, weighted_anchors

# Sizes in float64 entries: one table of losses, all tables kept between calls, one block of risks.
_TABLE_ENTRIES = 2**23
_KEPT_ENTRIES = 2**26
_RISK_ENTRIES = 2**18
# Risks that are not worth a second thread.
_SERIAL_ENTRIES = 2**16
# Lists up to this long are found in one compiled pass.
_SHORT_LIST = 32
# A table is built row by row from this many candidates on, if the queries weigh at most one anchor in so many.
_LONG_ROW, _ANCHORS_PER_ROW = 256, 8

Scorer = Callable[[np.ndarray], np.ndarray]


class CandidateSearch:
    """Risks of fixed candidates under a fitted loss, in bounded memory.

    A table of losses can be slow to build (a Python function on every pair), so tables are kept for later
    calls while they are small enough. They are left out of pickles.
    """

    def __init__(self, loss: Loss, candidates: Array) -> None:
        self.loss = loss
        self.candidates = candidates
        self._scorers: dict[int | str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scorers": {}}

    def risk(self, G: np.ndarray) -> np.ndarray:
        """The risk of every candidate, shape (q, c)."""
        tables = [
            Rows(G).map(partial(self._checked, span, self._scorer(span, G)), _block(span, G)) for span in self._spans(G)
        ]
        return tables[0] if len(tables) == 1 else np.hstack(tables)

    def without_repeats(self) -> "CandidateSearch":
        """A search over the first copy of each candidate."""
        return CandidateSearch(self.loss, self.candidates[distinct(self.candidates)[0]])

    def choose(self, G: np.ndarray, excluded: np.ndarray | None = None) -> Decoded:
        """The best candidate of each query."""
        return flagged(self.candidates[self.best(G, 1, excluded)[0][:, 0]])

    def choose_lightly(self, G: np.ndarray) -> Array:
        """The outputs of `choose`, for a job too small to need blocks or threads."""
        everything = slice(0, self.candidates.shape[0])
        return self.candidates[self._best_within(everything, self._scorer(everything, G), 1, G)[0][:, 0]]

    def best(self, G: np.ndarray, k: int = 1, excluded: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Positions and risks of the ``k`` best candidates, each (q, min(k, c)). Ties go to the first.

        ``excluded`` holds one position per query that it may not choose, or -1.
        """
        if excluded is not None:
            positions, risks = self.best(G, k + 1)
            return _first(positions, np.where(positions == excluded[:, None], np.inf, risks), k)
        if shortcut := self._shortcut(G):
            everything = slice(0, self.candidates.shape[0])
            block = min(_block(everything, G), max(8, _RISK_ENTRIES // everything.stop))
            return Rows(G).map(partial(self._best_within, everything, lambda rows: shortcut(rows, k), k), block)
        found = [
            Rows(G).map(partial(self._best_within, span, self._scorer(span, G), k), _block(span, G))
            for span in self._spans(G)
        ]
        if len(found) == 1:
            return found[0]
        positions, risks = map(np.hstack, zip(*found, strict=True))
        return _first(positions, risks, k)

    def _shortcut(self, G: np.ndarray) -> Callable[[np.ndarray, int], np.ndarray] | None:
        """What finds the best for these queries without the whole table of losses, if that is cheaper."""
        loss, c = self.loss, self.candidates.shape[0]
        make: Callable[[Array], Any]
        if loss._avoids_table(len(G), c):
            key, make = "contenders", loss._contenders
        elif _needs_few_rows(loss, G, c):
            key, make = "rows", partial(WeightedRows, loss)
        else:
            return None
        if key not in self._scorers:
            self._scorers[key] = make(self.candidates)
        return self._scorers[key]

    def _best_within(self, span: slice, scorer: Scorer, k: int, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if k > _SHORT_LIST:
            risks = self._checked(span, scorer, G)
            positions = smallest(risks, k)
            return positions + span.start, np.take_along_axis(risks, positions, 1)
        risks = _scores(scorer, G)
        positions, least, are_finite = select.smallest(risks, k)
        if not are_finite:
            self._refuse(span, risks)
        return positions + span.start if span.start else positions, least

    def _checked(self, span: slice, scorer: Scorer, G: np.ndarray) -> np.ndarray:
        risks = _scores(scorer, G)
        if not is_finite(risks):
            self._refuse(span, risks)
        return risks

    def _refuse(self, span: slice, risks: np.ndarray) -> NoReturn:
        raise ValueError(
            f"{self.loss!r} gives NaN or infinity for candidate {span.start + np.argwhere(~np.isfinite(risks))[0, 1]}. "
            "A loss must return a finite number for every pair of outputs."
        )

    def _spans(self, G: np.ndarray) -> list[slice]:
        return spans(self.candidates.shape[0], max(1, _TABLE_ENTRIES // max(G.shape[1], 256)))

    def _scorer(self, span: slice, G: np.ndarray) -> Scorer:
        if span.start in self._scorers:
            return self._scorers[span.start]
        scorer = self.loss.scorer(self.candidates[span])
        if span.stop * G.shape[1] <= _KEPT_ENTRIES:
            self._scorers[span.start] = scorer
        return scorer


class TrainingOutputs:
    """The default candidates: the distinct training outputs of positive weight, found on first use."""

    def __init__(self, loss: Loss, batch: Array, sample_weight: np.ndarray | None, copy: bool = True) -> None:
        self.loss = loss
        self.rows = np.arange(batch.shape[0]) if sample_weight is None else np.flatnonzero(sample_weight)
        self.batch = batch[self.rows] if sample_weight is not None else batch.copy() if copy else batch
        self._search: CandidateSearch | None = None

    def search(self) -> CandidateSearch:
        """A search over these candidates."""
        if self._search is None:
            first, self._candidate_of_row = distinct(self.batch)
            self._search = CandidateSearch(self.loss, self.batch if len(first) == len(self.rows) else self.batch[first])
        return self._search

    def own_candidate(self, rows: np.ndarray) -> np.ndarray:
        """For each training row, the candidate that it alone supplies, or -1."""
        self.search()
        positions = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        own = self._candidate_of_row[positions]
        alone = (np.bincount(self._candidate_of_row)[own] == 1) & (self.rows[positions] == rows)
        return np.where(alone, own, -1)


def each_search(
    function: Callable[[CandidateSearch, np.ndarray], Any], searches: list[CandidateSearch]
) -> Callable[[np.ndarray, slice], Any]:
    """What applies ``function`` to a span of queries, with one search for all or one for each."""
    if len(searches) == 1:
        return lambda G, span: function(searches[0], G)
    # A copy has no tables, and those that it builds for its one query go with it.
    return lambda G, span: stack(list(map(function, map(copy, searches[span]), G[:, None])))


def _needs_few_rows(loss: Loss, G: np.ndarray, c: int) -> bool:
    """Whether the risk is a product with a large table, and the weights are as sparse as those of neighbours."""
    if c < _LONG_ROW or type(loss).risk is not Loss.risk or type(loss).scorer is not Loss.scorer:
        return False
    most = G.shape[1] // _ANCHORS_PER_ROW
    return bool(np.count_nonzero(G[:1]) < most) and len(weighted_anchors(G)) < most


def _scores(scorer: Scorer, G: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.ascontiguousarray(scorer(G), np.float64)


def _first(positions: np.ndarray, risks: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    kept = np.arange(len(risks))[:, None], smallest(risks, k)
    return positions[kept], risks[kept]


def _block(span: slice, G: np.ndarray) -> int:
    """Queries whose risks stay in the cache, but enough to repay reading a table with a row per column of ``G``."""
    most = max(min(480, 24 + 2 * G.shape[1]), _RISK_ENTRIES // (span.stop - span.start))
    return most if len(G) * (span.stop - span.start) <= _SERIAL_ENTRIES else even_block(len(G), most)
