"""Decoding by search over a list of candidate outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import Array
from .._batches import distinct
from ..parallel import Rows, spans
from ._kbest import smallest
from ._loss import Decoded, Loss, flagged

# Sizes in float64 entries: one table of losses, all tables kept between calls, one block of risks.
_TABLE_ENTRIES = 2**23
_KEPT_ENTRIES = 2**26
_RISK_ENTRIES = 2**19


class CandidateSearch:
    """Risks of fixed candidates under a fitted loss, in bounded memory.

    A table of losses can be slow to build (a Python function on every pair), so tables are kept for later
    calls while they are small enough. They are left out of pickles.
    """

    def __init__(self, loss: Loss, candidates: Array) -> None:
        self.loss = loss
        self.candidates = candidates
        self._scorers: dict[int, Callable[[np.ndarray], np.ndarray]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_scorers": {}}

    def risk(self, G: np.ndarray) -> np.ndarray:
        """The risk of every candidate, shape (q, c)."""
        return np.hstack([Rows(G).map(self._scorer(span, G), _block(span)) for span in self._spans(G)])

    def without_repeats(self) -> "CandidateSearch":
        """A search over the first copy of each candidate."""
        return CandidateSearch(self.loss, self.candidates[distinct(self.candidates)[0]])

    def choose(self, G: np.ndarray, excluded: np.ndarray | None = None) -> Decoded:
        """The best candidate of each query."""
        return flagged(self.candidates[self.best(G, 1, excluded)[0][:, 0]])

    def best(self, G: np.ndarray, k: int = 1, excluded: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Positions and risks of the ``k`` best candidates, each (q, min(k, c)). Ties go to the first.

        ``excluded`` holds one position per query that it may not choose, or -1.
        """
        found = [self._best_within(span, G, k, excluded) for span in self._spans(G)]
        if len(found) == 1:
            return found[0]
        positions, risks = map(np.hstack, zip(*found, strict=True))
        order = smallest(risks, k)
        return np.take_along_axis(positions, order, 1), np.take_along_axis(risks, order, 1)

    def _best_within(self, span: slice, G: np.ndarray, k: int, excluded: np.ndarray | None) -> Any:
        scorer = self._scorer(span, G)

        def search(estimates: np.ndarray, banned: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            risks = scorer(estimates)
            if banned is not None:
                risks = np.where(banned[:, None] == np.arange(span.start, span.stop), np.inf, risks)
            order = smallest(risks, k)
            return order + span.start, np.take_along_axis(risks, order, 1)

        return Rows(G, excluded).map(search, _block(span))

    def _spans(self, G: np.ndarray) -> list[slice]:
        return spans(self.candidates.shape[0], max(1, _TABLE_ENTRIES // max(G.shape[1], 256)))

    def _scorer(self, span: slice, G: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if span.start in self._scorers:
            return self._scorers[span.start]
        score = self.loss.scorer(self.candidates[span])

        def checked(estimates: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                risks = score(estimates)
            if not np.isfinite(risks).all():
                candidate = span.start + np.argwhere(~np.isfinite(risks))[0, 1]
                raise ValueError(
                    f"{self.loss!r} gives NaN or infinity for candidate {candidate}. "
                    "A loss must return a finite number for every pair of outputs."
                )
            return risks

        if span.stop * G.shape[1] <= _KEPT_ENTRIES:
            self._scorers[span.start] = checked
        return checked


class TrainingOutputs:
    """The default candidates: the distinct training outputs of positive weight, found on first use."""

    def __init__(self, loss: Loss, batch: Array, sample_weight: np.ndarray | None) -> None:
        self.loss = loss
        self.rows = np.arange(batch.shape[0]) if sample_weight is None else np.flatnonzero(sample_weight)
        self.batch = batch[self.rows]
        self._search: CandidateSearch | None = None

    def search(self) -> CandidateSearch:
        """A search over these candidates."""
        if self._search is None:
            first, self._candidate_of_row = distinct(self.batch)
            self._search = CandidateSearch(self.loss, self.batch[first])
        return self._search

    def own_candidate(self, rows: np.ndarray) -> np.ndarray:
        """For each training row, the candidate that it alone supplies, or -1."""
        self.search()
        positions = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        own = self._candidate_of_row[positions]
        alone = (np.bincount(self._candidate_of_row)[own] == 1) & (self.rows[positions] == rows)
        return np.where(alone, own, -1)


def _block(span: slice) -> int:
    return max(256, _RISK_ENTRIES // (span.stop - span.start))
