"""Decoders: the ways from a block of estimates to its best outputs."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._backend._batches import stack
from ..._base import Array
from ..._data._axis import Axis
from ...parallel import Rows, even_block, run, spans
from ._answers import Decoded, Ranked, flagged
from ._candidates import CandidateSearch, TrainingOutputs, positions_among
from ._topk import among_candidates, led_by_answer, with_own_answer

# What a search may spend on the risks of candidates, for each setting.
_SCORED_FLOPS = 8e9


class Queries(NamedTuple):
    """What a block of queries has besides its estimates."""

    #: Their positions among all the queries of the call.
    span: slice
    #: The training row that each was, which then cannot propose its own output; or None.
    held_out: np.ndarray | None = None
    #: Whether a slow search may be cut short.
    draft: bool = False


class Decoder:
    """Finds the outputs of least risk under a fitted loss. A subclass needs only `best`.

    A fitted space builds its decoder on first use and never saves it, so the decoder owns every cache.

    Parameters
    ----------
    loss : Loss
    training : TrainingOutputs
        The training outputs, which stand in for the space when nothing can list it.
    admits : callable, optional
        ``admits(Z)``: which of these valid outputs `best` chooses among. By default all.
    """

    #: Whether `topk` searches the whole space. Otherwise it ranks the training outputs and the answer of `best`.
    enumerates = False
    #: Whether `best` only chooses among `alternatives`.
    only_chooses = False
    #: Whether a true output is of a kind that has a risk. Ratings are not, even if they look like ranks.
    rates_truths = True
    #: Whether a row's encoding depends on other rows' outputs, so that no row can be left out of it.
    learns_from_others = False
    #: Whether a search that did not converge deserves a warning.
    warns = False
    #: How many calls of the loss's ``decode`` a search may spend on each setting.
    scored_blocks = 64
    #: If the loss can decode ``among`` each query's likeliest columns, how many of them it needs.
    shortlist: int | None = None
    #: The parameters of the space that a search may move without a refit.
    axes: Sequence[Axis] = ()
    #: Optional: refuses training outputs that are no valid predictions, before they serve as `alternatives`.
    check: Callable[[Array], None] | None = None

    def __init__(self, loss: Any, training: TrainingOutputs, admits: Callable[[Array], Any] | None = None) -> None:
        self.loss, self.training, self._admits = loss, training, admits

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        """The output of least risk for each row of ``G``, with one flag of each kind per query."""
        raise NotImplementedError

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        """The ``k`` best distinct outputs of each query."""
        if self.loss.kbest is not None:
            listed = run(lambda span: self._kbest(G[span], k), spans(len(G), max(1, self.loss.decode_block // k)))
            if all(listed):
                return stack(listed)
        return with_own_answer(self.alternatives, self.best(G, queries), G, k)

    def search(self, Z: Array) -> CandidateSearch:
        """What gives the risks of these candidates, and finds the best of them."""
        return CandidateSearch(self.loss, Z)

    @cached_property
    def alternatives(self) -> CandidateSearch:
        """A search over the outputs that `topk` ranks if it cannot list the space."""
        if self.check is not None:
            self.check(self.training.distinct)
        return self.search(self.training.distinct)

    def admits(self, Z: Array) -> np.ndarray:
        """Which of these valid outputs `best` chooses among."""
        return np.ones(Z.shape[0], dtype=bool) if self._admits is None else self._admits(Z)

    def lists(self, Z: Array) -> np.ndarray:
        """Which of these valid outputs `topk` would list for every query, were ``k`` large enough."""
        if self.enumerates:
            return self.admits(Z)
        is_known = self.training.were_predictions is None
        return positions_among(self.alternatives.candidates, Z) >= 0 if is_known else np.zeros(Z.shape[0], dtype=bool)

    def surely_exceeds(self, estimate: np.ndarray, gap: float, count: int) -> bool:
        """Whether a cheap bound shows that more than ``count`` outputs are within ``gap`` of one query's least risk."""
        return False

    def require_something_to_learn(self) -> None:
        """Refuse training outputs against which every prediction would score as perfect."""

    @property
    def needs_training(self) -> bool:
        """Whether a model file keeps the distinct training outputs: `best` needs them, or the loss has them too."""
        return self.loss.anchored

    @property
    def scored_rows(self) -> int:
        """How many queries a search can afford to decode for each setting."""
        return self.scored_blocks * self.loss.decode_block

    def _kbest(self, G: np.ndarray, k: int) -> Ranked | None:
        # A second output shows whether the first is tied.
        found = self.loss.kbest(G, max(k, 2))
        return None if found is None else led_by_answer(self.loss.decode, G, found[0], found[1], k)


class Direct(Decoder):
    """Leaves the search to the loss's ``decode``, and to its ``kbest`` if it has one."""

    def __init__(self, loss: Any, training: TrainingOutputs, admits: Callable[[Array], Any] | None = None) -> None:
        super().__init__(loss, training, admits)
        self.enumerates = loss.kbest is not None

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        return in_blocks(self.loss.decode, self.loss.decode_block, G)


class Refined(Decoder):
    """Starts from each query's best training output, and leaves the rest to the loss's ``refine`` if it has one."""

    needs_training = True

    def __init__(self, loss: Any, training: TrainingOutputs, admits: Callable[[Array], Any] | None = None) -> None:
        super().__init__(loss, training, admits)
        self.only_chooses = loss.refine is None

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        start = self.start(G, queries)
        if self.only_chooses:
            return flagged(Decoded(start, exact=False))
        return in_blocks(self.loss.refine, self.loss.decode_block, G, start)

    def start(self, G: np.ndarray, queries: Queries) -> Array:
        """The best training output of each query, other than one that only its held-out row supplies."""
        excluded = None if queries.held_out is None else self.training.own_candidate(queries.held_out)
        return self.starts.choose(G, excluded).outputs

    @cached_property
    def starts(self) -> CandidateSearch:
        """A search over the distinct training outputs."""
        return self.alternatives

    @property
    def scored_rows(self) -> int:
        return min(super().scored_rows, max(200, int(_SCORED_FLOPS / self.training.distinct.shape[0] ** 2)))


class AmongCandidates(Decoder):
    """Chooses among one list of outputs, which is then the whole space."""

    enumerates = only_chooses = True
    needs_training = False

    def __init__(self, search: CandidateSearch) -> None:
        self.loss, self.listed = search.loss, search

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        return self.listed.choose(G)

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        return among_candidates(self.alternatives, G, k)

    def search(self, Z: Array) -> CandidateSearch:
        return type(self.listed)(self.loss, Z)

    @cached_property
    def alternatives(self) -> CandidateSearch:
        return self.listed.without_repeats()

    def admits(self, Z: Array) -> np.ndarray:
        return positions_among(self.alternatives.candidates, Z) >= 0


class AmongOwnCandidates(Decoder):
    """Chooses among each query's own list of outputs."""

    def __init__(self, searches: list[CandidateSearch]) -> None:
        self.searches = searches

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        # A copy has no tables, and those that it builds for its one query go with it.
        pairs = zip(self.searches[queries.span], G[:, None], strict=True)
        return stack([copy(search).choose(row) for search, row in pairs])

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        pairs = zip(self.searches[queries.span], G[:, None], strict=True)
        return stack([among_candidates(copy(search).without_repeats(), row, k) for search, row in pairs])


def in_blocks(decode: Callable[..., Any], block: int, *arrays: Array) -> Decoded:
    """``decode`` on at most ``block`` rows at a time, on all threads."""
    q = arrays[0].shape[0]
    return Rows(*arrays).map(lambda *rows: flagged(decode(*rows)), even_block(q, block) if q > block else q, "Decoding")
