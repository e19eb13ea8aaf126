"""Running a decoder over any number of queries in bounded memory, and handing back its answers."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from ..._backend._batches import dense, stack, take_rows
from ..._data._frames import frame_library
from ..._data._validation import check_matrix
from ...parallel import spans, threads
from ._answers import Decoded, Info, Ranked, flagged, padded_risks
from ._candidates import CandidateSearch
from ._decoder import AmongCandidates, AmongOwnCandidates, Decoder

# Entries of G that are held at once.
_ESTIMATE_ENTRIES = 2**24


class Estimates(NamedTuple):
    """The estimates ``G`` of ``q`` queries, made a span at a time. A space takes it wherever it takes ``G``."""

    rows: Callable[[slice], np.ndarray]
    q: int
    #: Optional ``shortlists(span, k)``: each query's ``k`` largest estimates and then their total, and their columns.
    shortlists: Callable[[slice, int], tuple[np.ndarray, np.ndarray]] | None = None

    def best(self, decoder: Decoder, best: Callable[[np.ndarray, slice], Decoded], r: int) -> Decoded:
        """``best(G, span)`` on all the queries, or the same from their shortlists if both sides know those."""
        k, shortlists = decoder.shortlist, self.shortlists
        if k is None or shortlists is None or 4 * k > r:
            return self.map(best, r)

        def among(span: slice) -> Decoded:
            found = decoder.loss.among(*shortlists(span, k))
            return flagged(found) if found is not None else self.part(span).map(best, r)

        with threads():
            return stack([among(span) for span in estimate_blocks(self.q, 8 * k)])

    def part(self, span: slice) -> "Estimates":
        """The estimates of a span of the queries."""
        start = span.start
        return Estimates(lambda own: self.rows(slice(start + own.start, start + own.stop)), span.stop - start)

    def map(self, work: Callable[[np.ndarray, slice], Any], r: int) -> Any:
        """``work(G, span)`` on each of the `estimate_blocks`, joined by rows."""

        def block(span: slice) -> Any:
            if (G := self.rows(span)).shape[1] != r:
                raise ValueError(f"G has {G.shape[1]} columns, but the encoding has {r}.")
            return work(G, span)

        with threads():
            return stack(list(map(block, estimate_blocks(self.q, r))))


def estimate_blocks(q: int, r: int) -> list[slice]:
    """Spans of ``q`` queries whose estimates, of width ``r``, are small enough to hold at once."""
    return spans(q, max(1, _ESTIMATE_ENTRIES // max(r, 64)))


def as_estimates(space: Any, G: Any) -> Estimates:
    """A user's ``G`` for a fitted space, checked."""
    space._require_fitted("loss_")
    if isinstance(G, Estimates):
        return G
    G = np.ascontiguousarray(dense(check_matrix(G, "G")))
    return Estimates(G.__getitem__, len(G))


def candidate_search(space: Any, candidates: Any, name: str = "candidates") -> CandidateSearch:
    """A search over a user's candidates, checked."""
    candidates = space.form_.aligned(candidates, name)
    if (candidates.shape[0] if sparse.issparse(candidates) else len(candidates)) == 0:
        raise ValueError(f"{name} is empty. Give at least one output.")
    return space.decoder_.search(space.check_candidates(candidates, name))


def decoder_for(space: Any, q: int, candidates: Any, per_query: Any) -> Decoder:
    """The space's own decoder, or one that keeps to the candidates given."""
    if per_query is None:
        return space.decoder_ if candidates is None else AmongCandidates(candidate_search(space, candidates))
    if candidates is not None:
        raise ValueError("Give candidates or candidates_per_query, not both.")
    if len(per_query) != q:
        raise ValueError(f"candidates_per_query has {len(per_query)} lists for {q} queries.")
    return AmongOwnCandidates(
        [candidate_search(space, listed, f"candidates_per_query[{j}]") for j, listed in enumerate(per_query)]
    )


def answers(space: Any, found: Decoded, return_info: bool, warns: bool = False) -> Any:
    """Predictions in the user's form, with their flags if those were asked for."""
    outputs = space.form_.build(space.restore(found.outputs))
    if return_info:
        return outputs, Info(found.exact, found.converged)
    if warns and not found.converged.all():
        warnings.warn(
            f"The search did not converge for {np.sum(~found.converged)} of {len(found.exact)} queries, first for row "
            f"{np.argmin(found.converged)}. They got the best valid output found; return_info=True marks them.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return outputs


def lists_by_query(space: Any, found: Ranked) -> tuple[Any, np.ndarray]:
    """Each query's outputs in the user's form, and their risks."""
    outputs, risks = space.form_.build(space.restore(found.outputs)), padded_risks(found)
    if isinstance(outputs, tuple):  # one batch per part
        outputs = found.outputs
    if isinstance(outputs, np.ndarray):
        # Plain labels form an array like any other.
        if outputs.dtype == object and outputs.ndim == 1 and space.estimator_type != "classifier":
            outputs = outputs.tolist()
        elif found.risks.size == risks.size:
            return outputs.reshape(*risks.shape, *outputs.shape[1:]), risks
    stops = np.cumsum(found.counts).tolist()
    lists = [take_rows(outputs, slice(start, stop)) for start, stop in pairwise([0, *stops])]
    return [own.reset_index(drop=True) for own in lists] if frame_library(outputs) == "pandas" else lists, risks
