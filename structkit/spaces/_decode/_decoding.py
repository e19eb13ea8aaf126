"""The steps from estimates to outputs that every fitted space shares."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, stack
from ..._base import Array, Component, check_count
from ..._data._validation import check_matrix
from ...parallel import Rows, spans, threads
from .._loss import Decoded, Loss, flagged
from . import _topk
from ._candidates import CandidateSearch, TrainingOutputs, each_search

# Entries of G that are held at once.
_ESTIMATE_ENTRIES = 2**24


class Info(NamedTuple):
    """Flags for each query: whether its output is a proven minimiser, and whether its search converged."""

    exact: np.ndarray
    converged: np.ndarray


class Decoding(Component):
    """The half of `Space` that turns estimates ``G`` into outputs, risks and top-k lists, in bounded memory."""

    #: Whether an output is one class. Such a space has ``classes_`` once it is fitted.
    is_classification: ClassVar[bool] = False
    loss_: Loss
    n_columns_: int
    _training: TrainingOutputs

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        """Possible predictions as a batch."""
        raise NotImplementedError

    def restore(self, Z: Array) -> Any:
        """Turn a batch of predictions into the form in which the user gave the training outputs."""
        return Z

    def risk(self, G: Any, candidates: Any) -> np.ndarray:
        """The estimated expected loss of each candidate for each row of ``G``, shape (q, c)."""
        G = self._check_estimates(G)
        return self._search(candidates).risk(G)

    def decode(
        self,
        G: Any,
        *,
        candidates: Any = None,
        candidates_per_query: Any = None,
        held_out: np.ndarray | None = None,
        return_info: bool = False,
    ) -> Any:
        """The output of least estimated risk for each row of ``G``, shape (q, r).

        ``candidates`` restricts all queries to one list, and ``candidates_per_query`` each to its own.
        ``held_out`` gives the training row that each query was, which then cannot propose its own output.
        """
        G = self._check_estimates(G)
        return self.decode_blocks(
            G.__getitem__,
            len(G),
            candidates=candidates,
            candidates_per_query=candidates_per_query,
            held_out=held_out,
            return_info=return_info,
        )

    def topk(self, G: Any, k: int, **options: Any) -> Any:
        """The ``k`` distinct outputs of least risk for each row of ``G``, best first, and their risks (q, k).

        Array outputs have shape (q, k, ...); others come as one list per query. There are fewer than ``k`` if
        no more exist. A loss without a k-best decoder ranks the training outputs and its decoder's answer.
        The options are ``candidates``, ``candidates_per_query`` and ``return_info``, as in `decode`.
        """
        G = self._check_estimates(G)
        return self.topk_blocks(G.__getitem__, len(G), k, **options)

    def decode_blocks(
        self,
        estimate: Callable[[slice], np.ndarray],
        q: int,
        *,
        candidates: Any = None,
        candidates_per_query: Any = None,
        held_out: np.ndarray | None = None,
        return_info: bool = False,
    ) -> Any:
        """`decode` for ``q`` queries, asking ``estimate(span)`` for a few rows of ``G`` at a time."""
        decode = self._decoder(q, candidates, candidates_per_query, held_out)
        found = self._in_blocks(decode, estimate, q)
        outputs = self.restore(found.outputs)
        return (outputs, Info(found.exact, found.converged)) if return_info else outputs

    def topk_blocks(
        self,
        estimate: Callable[[slice], np.ndarray],
        q: int,
        k: int,
        candidates: Any = None,
        candidates_per_query: Any = None,
        return_info: bool = False,
    ) -> Any:
        """`topk` for ``q`` queries, asking ``estimate(span)`` for a few rows of ``G`` at a time."""
        rank = self._ranker(q, check_count(k, "k"), candidates, candidates_per_query)
        found = self._in_blocks(rank, estimate, q)
        result = self._by_query(found)
        return (*result, Info(found.exact, found.converged)) if return_info else result

    def blocks(self, q: int) -> list[slice]:
        """Spans of ``q`` queries whose estimates are small enough to hold at once."""
        return spans(q, max(1, _ESTIMATE_ENTRIES // max(self.n_columns_, 64)))

    def _in_blocks(self, work: Callable[[np.ndarray, slice], Any], estimate: Callable[[slice], Any], q: int) -> Any:
        with threads():
            if q * max(self.n_columns_, 64) <= _ESTIMATE_ENTRIES:
                return work(estimate(slice(0, q)), slice(0, q))
            return stack([work(estimate(span), span) for span in self.blocks(q)])

    def _decoder(
        self, q: int, candidates: Any, per_query: Any, held_out: np.ndarray | None
    ) -> Callable[[np.ndarray, slice], Decoded]:
        """Check the candidates, before any work, and return what decodes one block of ``G``."""
        if candidates is None and per_query is None:
            return self._own_decoder(held_out)
        return each_search(CandidateSearch.choose, self._searches(q, candidates, per_query))

    def _own_decoder(self, held_out: np.ndarray | None) -> Callable[[np.ndarray, slice], Decoded]:
        """What decodes one block of ``G`` when no candidates are given."""
        loss = self.loss_
        if loss.decodes:
            return lambda G, span: Rows(G).map(lambda rows: flagged(loss.decode(rows)), loss._task_rows(G), "Decoding")

        def search_training_outputs(G: np.ndarray, span: slice) -> Decoded:
            excluded = None if held_out is None else self._training.own_candidate(held_out[span])
            start = self._training.search().choose(G, excluded).outputs
            return Rows(G, start).map(lambda *rows: flagged(self._refine(*rows)), loss.decode_block, "Decoding")

        return search_training_outputs

    def _refine(self, G: np.ndarray, start: Array) -> Decoded:
        return self.loss_.refine(G, start)

    def _ranker(self, q: int, k: int, candidates: Any, per_query: Any) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        """Like `_decoder`, for the ``k`` best outputs."""
        if candidates is None and per_query is None:
            return self._own_ranker(k)
        searches = [search.without_repeats() for search in self._searches(q, candidates, per_query)]
        return each_search(partial(_topk.among_candidates, k=k), searches)

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        decode = self._own_decoder(None)
        return lambda G, span: (
            _topk.by_decoder(self.loss_, G, k) or _topk.with_own_answer(self._training.search(), decode(G, span), G, k)
        )

    def _by_query(self, found: _topk.Ranked) -> tuple[Any, np.ndarray]:
        return _topk.per_query(self.restore(found.outputs), found, self.is_classification)

    def _searches(self, q: int, candidates: Any, per_query: Any) -> list[CandidateSearch]:
        """One search that all queries share, or one for each."""
        if per_query is None:
            return [self._search(candidates)]
        if candidates is not None:
            raise ValueError("Give candidates or candidates_per_query, not both.")
        if len(per_query) != q:
            raise ValueError(f"candidates_per_query has {len(per_query)} lists for {q} queries.")
        return [self._search(listed, f"candidates_per_query[{j}]") for j, listed in enumerate(per_query)]

    def _search(self, candidates: Any, name: str = "candidates") -> CandidateSearch:
        if (candidates.shape[0] if sparse.issparse(candidates) else len(candidates)) == 0:
            raise ValueError(f"{name} is empty. Give at least one output.")
        return CandidateSearch(self.loss_, self.check_candidates(candidates, name))

    def _check_estimates(self, G: Any) -> np.ndarray:
        self._require_fitted("loss_")
        G = np.ascontiguousarray(dense(check_matrix(G, "G")))
        if G.shape[1] != self.n_columns_:
            raise ValueError(f"G has {G.shape[1]} columns, but the encoding has {self.n_columns_}.")
        return G
