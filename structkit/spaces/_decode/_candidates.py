"""Decoding by search over a list of candidate outputs."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, distinct, row_keys, weighted_stand_ins
from ..._base import Array, IncompatibleError
from ..._decoders import choices
from ..._saving import KEEP_TRAINING, saves
from ...parallel import Rows, even_block, spans
from ._answers import Decoded, flagged
from ._kbest import FEW, least
from ._partial_tables import WeightedRows, weighted_anchors

# Sizes in float64 entries: one table of losses, all tables kept between calls, one block of risks.
_TABLE_ENTRIES = 2**23
_KEPT_ENTRIES = 2**26
_RISK_ENTRIES = 2**18
# Risks that are not worth a second thread.
_SERIAL_ENTRIES = 2**16
# A table is built row by row from this many candidates on, if the queries weigh at most one anchor in so many.
_LONG_ROW, _ANCHORS_PER_ROW = 256, 8

Scorer = Callable[[np.ndarray], np.ndarray]


class CandidateSearch:
    """Risks of fixed candidates under a fitted loss, in bounded memory.

    A table of losses can be slow to build (a Python function on every pair), so tables are kept for later
    calls while they are small enough. They are left out of pickles.
    """

    def __init__(self, loss: Any, candidates: Array) -> None:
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
        first = distinct(self.candidates)[0]
        return self if len(first) == self.candidates.shape[0] else type(self)(self.loss, self.candidates[first])

    def choose(self, G: np.ndarray, excluded: np.ndarray | None = None) -> Decoded:
        """The best candidate of each query."""
        return flagged(self.candidates[self.best(G, 1, excluded)[0][:, 0]])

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
        """What finds the best for these queries without the whole table of losses, if that is cheaper.

        It maps ``G, k`` to risks, shape (q, c), that are right for each query's ``k`` best and no lower elsewhere.
        """
        if not _needs_few_rows(self.loss, G, self.candidates.shape[0]):
            return None
        return self._scorers.setdefault("rows", WeightedRows(self.loss, self.candidates))

    def _best_within(self, span: slice, scorer: Scorer, k: int, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if k <= FEW:
            with np.errstate(invalid="ignore"):
                positions, risks, are_finite = choices.smallest(np.ascontiguousarray(scorer(G), np.float64), k)
        if k > FEW or not are_finite:
            positions, risks = least(self._checked(span, scorer, G), k)
        return positions + span.start, risks

    def _checked(self, span: slice, scorer: Scorer, G: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            risks = np.ascontiguousarray(scorer(G), np.float64)
        if not (finite := np.isfinite(risks)).all():
            raise ValueError(
                f"{self.loss!r} gives NaN or infinity for candidate {span.start + np.argwhere(~finite)[0, 1]}. "
                "A loss must return a finite number for every pair of outputs."
            )
        return risks

    def _spans(self, G: np.ndarray) -> list[slice]:
        return spans(self.candidates.shape[0], max(1, _TABLE_ENTRIES // max(G.shape[1], 256)))

    def _scorer(self, span: slice, G: np.ndarray) -> Scorer:
        if span.start in self._scorers:
            return self._scorers[span.start]
        scorer = self.loss.scorer(self.candidates[span])
        if span.stop * G.shape[1] <= _KEPT_ENTRIES:
            self._scorers[span.start] = scorer
        return scorer


@saves("rows", "batch", "were_predictions")
class TrainingOutputs:
    """A copy of the training outputs of positive weight: the default candidates."""

    #: Whether all were possible predictions, once a model file has left them out.
    were_predictions: bool | None = None

    def __init__(self, batch: Array, sample_weight: np.ndarray | None) -> None:
        n = batch.shape[0]
        if n == 0:
            raise ValueError("Y has no rows. Give at least one training output.")
        if sample_weight is not None and len(sample_weight) != n:
            raise ValueError(f"Y has {n} rows, but X has {len(sample_weight)}. Give one per row.")
        self.rows = np.arange(n) if sample_weight is None else np.flatnonzero(sample_weight)
        self.batch = batch[self.rows]

    @cached_property
    def _copies(self) -> tuple[np.ndarray, np.ndarray]:
        return distinct(self.batch)

    @property
    def distinct(self) -> Array:
        """The first copy of each output."""
        if self.were_predictions is not None:
            raise IncompatibleError(f"This needs the training outputs. {KEEP_TRAINING}")
        return self.batch[self._copies[0]]

    @property
    def are_all_equal(self) -> bool:
        """Whether there is only one distinct output. The first rows usually tell."""
        return len(distinct(self.batch[:32])[0]) == 1 and len(self._copies[0]) == 1

    def only(self, rows: np.ndarray, were_predictions: bool | None = None) -> "TrainingOutputs":
        """A copy with these rows of the batch. With none, it still shows their form."""
        twin = object.__new__(TrainingOutputs)
        twin.rows, twin.batch, twin.were_predictions = np.arange(len(rows)), self.batch[rows], were_predictions
        return twin

    def own_candidate(self, rows: np.ndarray) -> np.ndarray:
        """For each training row, the position in `distinct` of the output that it alone supplies, or -1."""
        positions = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        own = self._copies[1][positions]
        alone = (np.bincount(self._copies[1])[own] == 1) & (self.rows[positions] == rows)
        return np.where(alone, own, -1)


def positions_among(listed: Array, Y: Array) -> np.ndarray:
    """Where each of ``Y`` stands among the distinct outputs ``listed``, or -1."""
    if Y.ndim == 2 and Y.dtype.kind in "biuf":  # equal rows have equal keys only in one storage
        Y = sparse.csr_array(Y.astype(np.float64)) if sparse.issparse(listed) else dense(Y)
    are_numbers = {Y.dtype.kind, listed.dtype.kind} <= set("biuf")
    if are_numbers and not sparse.issparse(listed) and Y.shape[1:] == listed.shape[1:]:
        if Y.shape == listed.shape and (listed == Y).all():  # the training outputs, and none repeats
            return np.arange(len(Y))
        found = distinct(np.concatenate([listed, Y]))[1][len(listed) :]
        return np.where(found < len(listed), found, -1)
    positions = {key: position for position, key in enumerate(row_keys(listed))}
    return np.array([positions.get(key, -1) for key in row_keys(Y)], dtype=np.intp)


def _needs_few_rows(loss: Any, G: np.ndarray, c: int) -> bool:
    """Whether the risk is a product with a large table, and the weights are as sparse as those of neighbours."""
    if c < _LONG_ROW or not loss.anchored:
        return False
    most = G.shape[1] // _ANCHORS_PER_ROW
    return bool(np.count_nonzero(G[:1]) < most) and len(weighted_anchors(G)) < most


def _first(positions: np.ndarray, risks: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    order, risks = least(risks, k)
    return np.take_along_axis(positions, order, 1), risks


def _block(span: slice, G: np.ndarray) -> int:
    """Queries whose risks stay in the cache, but enough to repay reading a table with a row per column of ``G``."""
    most = max(min(480, 24 + 2 * G.shape[1]), _RISK_ENTRIES // (span.stop - span.start))
    return most if len(G) * (span.stop - span.start) <= _SERIAL_ENTRIES else even_block(len(G), most)


def without_ignored_rows(batch: Array, sample_weight: np.ndarray | None) -> Array:
    """The batch with a copy of a weighted row in place of each row of weight 0, which no model may hold."""
    return batch if sample_weight is None else batch[weighted_stand_ins(sample_weight)]
