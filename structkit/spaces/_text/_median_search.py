"""The search for weighted median strings: where it starts, and when its answer is proven."""

from itertools import chain, product
from operator import itemgetter
from typing import Any

import numpy as np

from ..._backend._batches import object_array
from ...parallel import Rows
from .._decode._answers import Decoded, Ranked, flagged
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Queries, Refined
from .._decode._kbest import least, smallest
from .._decode._topk import among_candidates
from ._edit_distance import EditDistance

# Short strings are all listed, while there are this few of them and of their distances to the anchors.
_LISTED, _LISTED_DISTANCES = 2**15, 2**22
# The training outputs are all compared, up to this many and this many cells of their distance tables.
_COMPARED, _COMPARED_CELLS = 4096, 2**32
# Otherwise only those of the largest weights are. For long strings, a few such comparisons cost as much as a descent.
_SHORTLIST, _SHORTLIST_OF_LONG, _LONG = 16, 4, 32
# Cheap searches run from several starts.
_MOST_STARTS = 8


class MedianSearch(Refined):
    """Steepest descent by single edits, from the best short strings or the best training outputs."""

    def __init__(self, loss: EditDistance, training: TrainingOutputs, is_bounded: bool) -> None:
        super().__init__(loss, training, loss.admits)
        self.is_bounded = is_bounded
        most, a = min(_LISTED, _LISTED_DISTANCES // len(loss.anchors_)), len(loss.symbols_)
        #: Every string up to this length could be listed.
        self.reach, listed = 0, 1
        while self.reach < loss.max_length_ and (listed := listed + a ** (self.reach + 1)) <= most and self.reach < 64:
            self.reach += 1
        self.lists_short = self.reach >= loss.panel.lengths.max()
        self.is_complete = self.lists_short and self.reach == loss.max_length_
        if self.lists_short:
            strings = chain.from_iterable(product(loss.symbols_, repeat=size) for size in range(self.reach + 1))
            self.candidates = CandidateSearch(loss, object_array(strings))
        else:
            self.candidates = self.alternatives
            self.columns = loss.encode(self.candidates.candidates).indices

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        self._require_bounded(G, queries)
        if self.is_complete:
            return self.candidates.choose(G)
        return self._descend(G, self._starts(G, self._n_starts(), queries.held_out)[0])[0]

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        """The ``k`` best of the answer, the strings one edit from it and the starts."""
        self._require_bounded(G, queries)
        if self.is_complete:
            return among_candidates(self.candidates, G, k)
        starts, risks = self._starts(G, max(k, self._n_starts()), None)
        own, own_risks = self._descend(G, starts[:, : self._n_starts()])
        # The answer leads unless it is beaten by more than rounding.
        tied = 1e-10 * (self.loss.max_length_ + 1) * np.abs(G).sum(axis=1)
        edits = Rows(G, own.outputs).map(
            lambda weights, Z: object_array(self.loss.best_edits(weights, Z.tolist(), k)), self._block(1)
        )
        pools = [
            self._pool(weights, answer, risk, near | dict(zip(*rivals, strict=True)), k, margin)
            for weights, answer, risk, margin, near, *rivals in zip(
                G, own.outputs, own_risks.tolist(), tied.tolist(), edits, starts.tolist(), risks.tolist(), strict=True
            )
        ]
        outputs, found = zip(*chain.from_iterable(pools), strict=True)
        counts, risks = np.array(list(map(len, pools))), np.array(found)
        exact = self._beats_unlisted(G, risks[np.cumsum(counts) - 1]) | (own.exact & (k == 1))
        return Ranked(object_array(outputs), risks, counts, exact, own.converged)

    def _require_bounded(self, G: np.ndarray, queries: Queries) -> None:
        """Refuse a query whose risk does not grow with the length of a long string."""
        totals = G.sum(axis=1)
        if not self.is_bounded and (bad := totals <= 1e-12 * G.max(axis=1).clip(min=0)).any():
            raise ValueError(
                f"The weights of query {queries.span.start + bad.argmax()} sum to {totals[bad.argmax()]:.3g}, which is "
                "zero or less, so ever longer strings do no worse. Use fit_intercept=True, or set max_length."
            )

    def _n_starts(self) -> int:
        return min(_MOST_STARTS, self.loss.decode_block // 16 + 1)

    def _block(self, starts: int) -> int:
        """Queries per call, when each is searched from this many strings."""
        return max(1, self.loss.decode_block // (4 * starts))

    def _starts(self, G: np.ndarray, k: int, held_out: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Up to ``k`` strings for each query, best first, and their risks. A query may have some twice."""
        strings = self.candidates.candidates
        excluded = None if held_out is None or self.lists_short else self.training.own_candidate(held_out)
        lengths = self.loss.panel.lengths
        if self.lists_short or (len(strings) <= _COMPARED and lengths.sum() <= _COMPARED_CELLS**0.5):
            positions, risks = self.candidates.best(G, k, excluded)
            return strings[np.where(np.isinf(risks), positions[:, :1], positions)], risks

        def shortlist(weights: np.ndarray, banned: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
            demerits = -weights[:, self.columns]
            if banned is not None:
                demerits[banned[:, None] == np.arange(len(strings))] = np.inf
            listed = strings[smallest(demerits, _SHORTLIST if lengths.mean() < _LONG else _SHORTLIST_OF_LONG)]
            order, risks = least(self.loss.own_risks(weights, listed), k)
            return np.take_along_axis(listed, order, 1), risks

        return Rows(G, excluded).map(shortlist, self.loss.decode_block)

    def _descend(self, G: np.ndarray, starts: np.ndarray) -> tuple[Decoded, np.ndarray]:
        def descend(weights: np.ndarray, strings: np.ndarray) -> tuple[Decoded, np.ndarray]:
            outputs, risks = self.loss.descend(weights, strings)
            # By the triangle inequality, an anchor that outweighs all the others is a median.
            dominant = 2 * weights.max(axis=1) >= np.abs(weights).sum(axis=1)
            dominant &= outputs == self.loss.anchors_[weights.argmax(axis=1)]
            return flagged(Decoded(outputs, dominant | self._beats_unlisted(weights, risks))), risks

        return Rows(G, starts).map(descend, self._block(starts.shape[1]))

    def _beats_unlisted(self, G: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Whether strings too long to be listed cannot have less than these risks."""
        if not self.lists_short:
            return np.zeros(len(G), dtype=bool)
        # Such a string z is between len(z) - len(y) and len(z) edits from an anchor y.
        totals = G.sum(axis=1)
        floor = np.minimum(totals * (self.reach + 1), totals * self.loss.max_length_)
        return risks <= floor - G.clip(min=0) @ self.loss.panel.lengths

    def _pool(
        self, weights: np.ndarray, answer: Any, risk: float, pool: dict[Any, float], k: int, tied: float
    ) -> list[Any]:
        """One query's best (string, risk) pairs. More strings are edited while there are fewer than ``k``."""
        pool[answer], edited = risk, {answer}
        while len(pool) < k and (left := [z for z in pool if z not in edited]):
            edited.add(source := min(left, key=pool.__getitem__))
            pool = self.loss.best_edits(weights[None], [source], k)[0] | pool
        del pool[answer]
        pairs = [(z, risk if risk - tied <= value < risk else value) for z, value in pool.items()]
        return sorted([(answer, risk), *pairs], key=itemgetter(1))[:k]
