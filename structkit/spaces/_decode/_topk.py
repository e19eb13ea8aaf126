"""The k best outputs of a block of queries, from a k-best decoder or from candidates."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._backend._batches import row_keys, stack
from ..._base import Array
from ..._decoders import select
from ..._finite import is_finite
from ...parallel import run, spans
from .._loss import Decoded, Loss, flagged
from ._candidates import CandidateSearch


class Ranked(NamedTuple):
    """Outputs and their risks, query by query and best first, with each query's count and flags."""

    outputs: Array
    risks: np.ndarray
    counts: np.ndarray
    exact: np.ndarray
    converged: np.ndarray


def ranked(outputs: Array | Decoded, risks: np.ndarray) -> Ranked:
    """The result of a ``kbest`` call, whose risks have shape (q, k)."""
    q, k = risks.shape
    found = flagged(outputs, q)
    return Ranked(found.outputs, risks.ravel(), np.full(q, k), found.exact, found.converged)


def among_candidates(search: CandidateSearch, G: np.ndarray, k: int) -> Ranked:
    """The best of distinct candidates."""
    positions, risks = search.best(G, k)
    return ranked(search.candidates[positions.ravel()], risks)


def among_training_outputs(search: CandidateSearch, G: np.ndarray, k: int) -> Ranked:
    """`with_own_answer` in one search, for a decoder whose answer is the best of these candidates."""
    return among_candidates(search, G, k)._replace(exact=np.full(len(G), k == 1))


def by_decoder(loss: Loss, G: np.ndarray, k: int) -> Ranked | None:
    """The loss's own k best, or None if it has none for some of these queries."""
    if type(loss).kbest is Loss.kbest:
        return None

    def decode(span: slice) -> Ranked | None:
        # A second output shows whether the first is tied.
        found = loss.kbest(G[span], max(k, 2))
        return None if found is None else _ties_like_decode(loss, G[span], *found, k)

    blocks = run(decode, spans(len(G), max(1, min(loss._task_rows(G), loss.decode_block // k))))
    return stack(blocks) if all(blocks) else None


def _ties_like_decode(loss: Loss, G: np.ndarray, found: Array | Decoded, risks: np.ndarray, k: int) -> Ranked:
    """The first ``k``, led by the prediction wherever rounding could let the two decoders choose differently."""
    risks = np.asarray(risks, np.float64)
    tied = select.tied_queries(risks, np.ascontiguousarray(G, np.float64))
    is_open = len(tied) > 0 and loss.decodes
    if not is_open and risks.shape[1] <= k:
        return ranked(found, risks)
    outputs, exact, converged = flagged(found, len(G))
    rows: Array = np.arange(risks.size).reshape(risks.shape)
    if is_open:
        own, keys = flagged(loss.decode(G[tied])), iter(row_keys(outputs[rows[tied].ravel()]))
        for position, (query, own_key) in enumerate(zip(tied, row_keys(own.outputs), strict=True)):
            others = [row for row in rows[query] if next(keys) != own_key]
            if own.exact[position]:
                rows[query] = [risks.size + position, *others][: rows.shape[1]]
        outputs = stack([outputs, own.outputs])
    return ranked(Decoded(outputs[rows[:, :k].ravel()], exact, converged), risks[:, :k])


def with_own_answer(search: CandidateSearch, own: Decoded, G: np.ndarray, k: int) -> Ranked:
    """The best among the candidates and each query's ``own`` answer, which leads unless it is clearly beaten."""
    positions, risks = map(np.ascontiguousarray, search.best(G, k))
    repeated = _are_own(search.candidates, positions, own.outputs)
    if repeated.any():
        places = np.where(repeated.any(axis=1), repeated.argmax(axis=1), -1)
        own_risks, new = risks[np.arange(len(G)), places], np.flatnonzero(places < 0)
        if len(new):
            own_risks[new] = search.loss.paired_risk(G[new], own.outputs[new])
    else:
        places, own_risks = np.full(len(G), -1), search.loss.paired_risk(G, own.outputs)
    select.merge_own_inplace(positions, risks, places, np.ascontiguousarray(own_risks, np.float64))
    outputs = _gathered(search.candidates, own.outputs, positions)
    return ranked(Decoded(outputs, own.exact & (k == 1), own.converged), risks)


def _gathered(candidates: Array, own: Array, positions: np.ndarray) -> Array:
    """The candidates at ``positions`` (q, k) as one batch, with the query's own answer for -1."""
    slots = np.flatnonzero(positions < 0)
    rows, queries = positions.flatten(), slots // positions.shape[1]
    if type(own) is type(candidates) is np.ndarray and own.dtype == candidates.dtype:
        outputs = candidates.take(rows, axis=0)
        outputs[slots] = own if len(slots) == len(own) else own[queries]
        return outputs
    rows[slots] = candidates.shape[0] + queries
    return stack([candidates, own])[rows]


def _are_own(candidates: Array, positions: np.ndarray, own: Array) -> np.ndarray:
    """Which of the candidates at ``positions`` (q, k) equal their query's own answer."""
    if type(own) is type(candidates) is np.ndarray and own.dtype.kind == candidates.dtype.kind == "f":
        # One coordinate rules out nearly every pair.
        rows, answers = candidates.reshape(len(candidates), -1), own.reshape(len(own), -1)
        same = rows[positions, 0] == answers[:, :1]
        if is_finite(np.ascontiguousarray(answers, np.float64)):
            queries, places = same.nonzero()
            if len(queries):
                same[queries, places] = (rows[positions[queries, places]] == answers[queries]).all(axis=1)
            return same
    listed = {key: position for position, key in enumerate(row_keys(candidates))}
    return positions == np.array([listed.get(key, -1) for key in row_keys(own)])[:, None]


def per_query(outputs: Any, found: Ranked, scalars: bool) -> tuple[Any, np.ndarray]:
    """Group restored outputs by query. Where counts differ, the missing risks are infinite.

    ``scalars`` says that the entries of an object array are plain labels, which form an array like any other.
    """
    shape = len(found.counts), int(found.counts.max())
    if is_even := found.risks.size == shape[0] * shape[1]:
        risks = found.risks.reshape(shape)
    else:
        risks = np.full(shape, np.inf)
        risks[np.arange(shape[1]) < found.counts[:, None]] = found.risks
    if isinstance(outputs, np.ndarray):
        if outputs.dtype == object and outputs.ndim == 1 and not scalars:
            outputs = outputs.tolist()
        elif is_even:
            return outputs.reshape(*shape, *outputs.shape[1:]), risks
    if sparse.issparse(outputs) and is_even:
        return _split_evenly(outputs.tocsr(), shape[1]), risks
    rows = outputs.tocsr() if sparse.issparse(outputs) else getattr(outputs, "iloc", outputs)
    stops = np.cumsum(found.counts).tolist()
    return [rows[start:stop] for start, stop in zip([0, *stops], stops, strict=False)], risks


def _split_evenly(table: Array, k: int) -> list[Array]:
    """A CSR table in pieces of ``k`` rows. Slicing would check each piece, at ten times the cost."""
    blank, starts = type(table)((k, table.shape[1]), dtype=table.dtype), table.indptr[::k]
    indptrs = table.indptr[np.arange(0, table.shape[0], k)[:, None] + np.arange(k + 1)] - starts[:-1, None]
    pieces = [copy(blank) for _ in indptrs]
    for piece, indptr, span in zip(pieces, indptrs, map(slice, starts[:-1].tolist(), starts[1:].tolist()), strict=True):
        piece.data, piece.indices, piece.indptr = table.data[span], table.indices[span], indptr
    return pieces
