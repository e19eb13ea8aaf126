"""What decoders answer with."""

from typing import Any, NamedTuple

import numpy as np

from ..._base import Array


class Info(NamedTuple):
    """Flags for each query: whether its output is a proven minimiser, and whether its search converged."""

    exact: np.ndarray
    converged: np.ndarray


class Decoded(NamedTuple):
    """A decoder's outputs, with a flag for each (or one for all) that says how far to trust it."""

    outputs: Array
    exact: Any = True
    converged: Any = True


class Ranked(NamedTuple):
    """Outputs and their risks, query by query and best first, with each query's count and flags."""

    outputs: Array
    risks: np.ndarray
    counts: np.ndarray
    exact: np.ndarray
    converged: np.ndarray


def flagged(result: Array | Decoded, q: int | None = None) -> Decoded:
    """A decoder's result with one flag of each kind per query. There is one output per query unless ``q`` is given."""
    outputs, exact, converged = result if isinstance(result, Decoded) else Decoded(result)
    q = outputs.shape[0] if q is None else q
    return Decoded(outputs, np.full(q, exact, bool), np.full(q, converged, bool))


def ranked(outputs: Array | Decoded, risks: np.ndarray) -> Ranked:
    """The result of a ``kbest`` call, whose risks have shape (q, k)."""
    q, k = risks.shape
    found = flagged(outputs, q)
    return Ranked(found.outputs, risks.ravel(), np.full(q, k), found.exact, found.converged)


def padded_risks(found: Ranked, factor: float = 1.0) -> np.ndarray:
    """The risks times a factor, shape (q, k). Where counts differ, the missing ones are infinite."""
    risks = np.full((len(found.counts), found.counts.max()), np.inf)
    risks[np.arange(risks.shape[1]) < found.counts[:, None]] = factor * found.risks
    return risks
