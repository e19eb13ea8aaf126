"""The k best outputs of a block of queries, from a k-best decoder or from candidates."""

from typing import Any, NamedTuple

import numpy as np

from .._base import Array
from .._batches import object_array, row_keys, stack
from ..parallel import Rows
from ._candidates import CandidateSearch
from ._loss import Decoded, Loss, flagged

# Relative difference below which two risks count as tied.
_TIED = 1e-10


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

    def decode(rows: np.ndarray) -> np.ndarray:
        # A second output shows whether the first is tied.
        found = loss.kbest(rows, max(k, 2))
        return object_array([found and _ties_like_decode(loss, rows, *found, k)])

    blocks = Rows(G).map(decode, max(1, loss.decode_block // k)).tolist()
    return stack(blocks) if all(blocks) else None


def _ties_like_decode(loss: Loss, G: np.ndarray, found: Array | Decoded, risks: np.ndarray, k: int) -> Ranked:
    """The first ``k``, led by the prediction wherever rounding could let the two decoders choose differently."""
    outputs, exact, converged = flagged(found, len(G))
    rows: Array = np.arange(risks.size).reshape(risks.shape)
    tied = np.flatnonzero((np.diff(risks[:, :2]) <= _TIED * np.abs(G).max(axis=1, keepdims=True)).any(axis=1))
    if len(tied) and loss.decodes:
        own, keys = flagged(loss.decode(G[tied])), iter(row_keys(outputs[rows[tied].ravel()]))
        for position, (query, own_key) in enumerate(zip(tied, row_keys(own.outputs), strict=True)):
            others = [row for row in rows[query] if next(keys) != own_key]
            if own.exact[position]:
                rows[query] = [risks.size + position, *others][: rows.shape[1]]
        outputs = stack([outputs, own.outputs])
    return ranked(Decoded(outputs[rows[:, :k].ravel()], exact, converged), risks[:, :k])


def with_own_answer(search: CandidateSearch, own: Decoded, G: np.ndarray, k: int) -> Ranked:
    """The best among the candidates and each query's ``own`` answer, which leads unless it is clearly beaten."""
    positions, risks = search.best(G, k)
    q, count = positions.shape
    repeated = _are_own(search.candidates, positions, own.outputs)
    own_risks = (risks * repeated).sum(axis=1)
    if len(new := np.flatnonzero(~repeated.any(axis=1))):
        own_risks[new] = Rows(G[new], own.outputs[new]).map(lambda *rows: search.loss.risk(*rows).diagonal(), 32)
    leads = own_risks <= risks[:, 0] + _TIED * np.abs(risks).max(axis=1)
    own_risks = np.where(leads, np.minimum(own_risks, risks[:, 0]), own_risks)
    risks = np.column_stack([own_risks, np.where(repeated, np.inf, risks)])
    order = np.argsort(risks, axis=1, kind="stable")[:, :count]
    rows = np.take_along_axis(np.column_stack([np.arange(q), q + positions]), order, 1)
    outputs = stack([own.outputs, search.candidates])[rows.ravel()]
    return ranked(Decoded(outputs, own.exact & (k == 1), own.converged), np.take_along_axis(risks, order, 1))


def _are_own(candidates: Array, positions: np.ndarray, own: Array) -> np.ndarray:
    """Which of the candidates at ``positions`` (q, k) equal their query's own answer."""
    if type(own) is type(candidates) is np.ndarray and own.dtype.kind == candidates.dtype.kind == "f":
        # One coordinate rules out nearly every pair.
        rows, answers = candidates.reshape(len(candidates), -1), own.reshape(len(own), -1)
        same = rows[positions, 0] == answers[:, :1]
        queries, places = same.nonzero()
        same[queries, places] = (rows[positions[queries, places]] == answers[queries]).all(axis=1)
        if not np.isnan(own.sum()):
            return same
    listed = {key: position for position, key in enumerate(row_keys(candidates))}
    return positions == np.array([listed.get(key, -1) for key in row_keys(own)])[:, None]


def per_query(outputs: Any, found: Ranked, scalars: bool) -> tuple[Any, np.ndarray]:
    """Group restored outputs by query. Where counts differ, the missing risks are infinite.

    ``scalars`` says that the entries of an object array are plain labels, which form an array like any other.
    """
    present = np.arange(found.counts.max()) < found.counts[:, None]
    risks = np.full(present.shape, np.inf)
    risks[present] = found.risks
    if isinstance(outputs, np.ndarray):
        if outputs.dtype == object and outputs.ndim == 1 and not scalars:
            outputs = outputs.tolist()
        elif present.all():
            return outputs.reshape(*present.shape, *outputs.shape[1:]), risks
    rows = outputs.tocsr() if hasattr(outputs, "tocsr") else getattr(outputs, "iloc", outputs)
    stops = np.cumsum(found.counts).tolist()
    return [rows[start:stop] for start, stop in zip([0, *stops], stops, strict=False)], risks
