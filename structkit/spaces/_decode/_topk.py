"""Lists of the k best outputs: from candidates, and in agreement with a decoder's own answer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backend._batches import row_keys, stack
from ..._base import Array
from ._answers import Decoded, Ranked, flagged, ranked
from ._candidates import CandidateSearch, positions_among

# Relative difference below which two risks count as tied.
_TIED = 1e-10


def among_candidates(search: CandidateSearch, G: np.ndarray, k: int) -> Ranked:
    """The best of distinct candidates."""
    positions, risks = search.best(G, k)
    return ranked(search.candidates[positions.ravel()], risks)


def led_by_answer(
    decode: Callable[[np.ndarray], Any] | None, G: np.ndarray, found: Array | Decoded, risks: np.ndarray, k: int
) -> Ranked:
    """The first ``k`` of a ``kbest`` list, led by ``decode``'s answer wherever rounding could let the two differ."""
    risks = np.asarray(risks, np.float64)
    if risks.ndim != 2 or len(risks) != len(G):
        raise ValueError(f"kbest must give one row of risks per query; got shape {risks.shape} for {len(G)}.")
    outputs, exact, converged = flagged(found, len(G))
    rows: Array = np.arange(risks.size).reshape(risks.shape)
    scales = np.maximum(G.max(axis=1, initial=0), -G.min(axis=1, initial=0))
    tied = np.flatnonzero(np.diff(risks[:, :2]) <= _TIED * scales[:, None])
    if len(tied) and decode is not None:
        own, keys = flagged(decode(G[tied])), iter(row_keys(outputs[rows[tied].ravel()]))
        for position, (query, own_key) in enumerate(zip(tied, row_keys(own.outputs), strict=True)):
            others = [row for row in rows[query] if next(keys) != own_key]
            if own.exact[position]:
                rows[query] = [risks.size + position, *others][: rows.shape[1]]
        outputs = stack([outputs, own.outputs])
    return ranked(Decoded(outputs[rows[:, :k].ravel()], exact, converged), risks[:, :k])


def with_own_answer(search: CandidateSearch, own: Decoded, G: np.ndarray, k: int) -> Ranked:
    """The best among the candidates and each query's ``own`` answer, which leads unless it is clearly beaten."""
    positions, risks = search.best(G, k)
    repeated = positions == positions_among(search.candidates, own.outputs)[:, None]
    own_risks, new = (risks * repeated).sum(axis=1), np.flatnonzero(~repeated.any(axis=1))
    if len(new):
        own_risks[new] = search.loss.paired_risk(G[new], own.outputs[new])
    leads = own_risks <= risks[:, 0] + _TIED * np.abs(risks).max(axis=1)
    own_risks[leads] = np.minimum(own_risks, risks[:, 0])[leads]
    rows = np.column_stack([search.candidates.shape[0] + np.arange(len(G)), positions])
    merged = np.column_stack([own_risks, np.where(repeated, np.inf, risks)])
    order = np.argsort(merged, axis=1, kind="stable")[:, : risks.shape[1]]
    outputs = stack([search.candidates, own.outputs])[np.take_along_axis(rows, order, 1).ravel()]
    return ranked(Decoded(outputs, own.exact & (k == 1), own.converged), np.take_along_axis(merged, order, 1))
