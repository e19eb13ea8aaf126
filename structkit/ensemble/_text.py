"""Votes that suit text: without forbidden transitions, with weights for each label, or on whole spans."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backend._batches import object_array
from .._backend._memory import require_memory
from .._data._labels import Alphabet
from .._data._schemes import Spans, allowed_transitions, span_prefixes
from .._decoders import viterbi
from .._saving import saves
from ._labels import encode
from ._table import Table

# How many spans a coarser estimate counts for: beside those of one share of the vote, one coalition, and one kind.
_PRIOR_COUNTS = (2, 5, 10)

#: The first and last cell of a span, and its labels without their prefix.
Span = tuple[int, int, str]


class Cells:
    """The label of each expert in each cell, as ``codes`` of shape (cells, p), with -1 for an abstention.

    The ``known`` labels come first in ``alphabet``, and then any others.
    """

    def __init__(self, table: Table, known: list[Any], abstain: Any) -> None:
        everything = slice(0, len(table))
        labels, self.lengths = table.flat(everything), table.lengths
        answers = ~encode(labels, abstain).abstained()
        found = Alphabet.found_in(labels[answers])
        self.alphabet = Alphabet(object_array(dict.fromkeys([*known, *found.labels.tolist()])))
        codes = np.full(len(labels), -1)
        codes[answers] = self.alphabet.codes(found.labels)[found.codes(labels[answers])]
        self.codes, self.positions = codes[table.indices(everything)], table.places(everything)[1]

    def votes(self, weights: np.ndarray) -> np.ndarray:
        """The weight behind each label, shape (cells, labels), from that of each entry of ``codes``."""
        n, a = len(self.codes), len(self.alphabet)
        require_memory(16 * a * (n + a), f"A vote on {a:,} labels at {n:,} positions", "Pass fewer rows at a time.")
        votes = np.zeros((n, a + 1))
        for codes, own in zip(self.codes.T, np.broadcast_to(weights, self.codes.shape).T, strict=True):
            votes[np.arange(n), codes] += own
        return votes[:, :-1]

    def best_path(self, weights: Any, forbidden: Any) -> np.ndarray:
        """The codes of each row's allowed sequence with most weight. Ties go to the labels of the first experts."""
        a, p = len(self.alphabet), self.codes.shape[1]
        scale = np.max(weights, axis=-1, keepdims=True) + 1e-300
        votes = self.votes(weights + 1e-12 * scale * 0.5 ** np.arange(p))
        if forbidden is None:
            return np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
        # State 0 is the start, and each other state has just read its label.
        costs = np.where(np.roll(allowed_transitions(forbidden, self.alphabet), 1, axis=0), 0.0, np.inf)
        automaton = np.array([0, a + 1]), np.arange(1, a + 1)[None], costs[:, :-1].copy(), costs[:, -1].copy()
        path, totals = np.zeros((1, len(votes)), np.int32), np.full((len(self.lengths), 1), np.inf)
        viterbi.best_paths(-votes, self.lengths.cumsum() - self.lengths, self.lengths, *automaton, path, totals)
        if (stuck := np.isinf(totals[:, 0]) & (self.lengths > 0)).any():
            raise ValueError(f"forbidden leaves no sequence of the length of P row {stuck.argmax()}. Forbid less.")
        return path[0]

    def spans(self, codes: np.ndarray) -> Iterator[Span]:
        """The spans that one code for each cell marks."""
        labels = self.alphabet.labels.tolist()
        for first, last, _ in Spans.of(labels).find(codes, self.lengths).tolist():
            yield first, last, labels[codes[first]][1:]

    def coalitions(self, scheme: str) -> Counter[Span]:
        """Each proposed span, with bit ``j`` set if expert ``j`` has it. The last bit is the plain majority's."""
        found: Counter[Span] = Counter()
        for bit, codes in enumerate([*self.codes.T, self.best_path(np.ones(1), scheme)]):
            found.update(dict.fromkeys(self.spans(codes), 1 << bit))
        return found


@saves("proposed", "right", "n_true")
class SpanRecord:
    """How often each coalition of experts has proposed a span of each kind, and how often it was right."""

    proposed: dict[tuple[int, str], int]
    right: dict[tuple[int, str], int]
    n_true: int

    def __init__(self, cells: Cells, truth: np.ndarray, scheme: str, before: "SpanRecord | None") -> None:
        true, coalitions = set(cells.spans(truth)), cells.coalitions(scheme)
        proposed = Counter((members, span[2]) for span, members in coalitions.items())
        right = Counter((members, span[2]) for span, members in coalitions.items() if span in true)
        if before is not None:
            proposed, right = proposed + Counter(before.proposed), right + Counter(before.right)
        self.proposed: dict[tuple[int, str], int] = dict(proposed)
        self.right: dict[tuple[int, str], int] = dict(right)
        self.n_true: int = len(true) + (before.n_true if before else 0)

    def gains(self, keys: list[tuple[int, str]], weights: np.ndarray) -> list[float]:
        """For each coalition and kind, the chance that its span is right less the chance at which F1 starts to gain.

        That is half the best F1. A chance starts as the coalition's share of the weights, and the record corrects it.
        """
        known = sorted(self.proposed)
        every, counts = [*known, *keys], np.zeros((2, len(known) + len(keys)))
        counts[:, : len(known)] = [[record.get(key, 0) for key in known] for record in (self.proposed, self.right)]
        shares = {members: weights @ [members >> j & 1 for j in range(len(weights))] for members in dict(every)}
        chances = np.array([shares[members] for members, _ in every]) / weights.sum()
        levels: tuple[list, ...] = np.rint(10 * chances).tolist(), [members for members, _ in every], every
        for level, prior in zip(levels, _PRIOR_COUNTS, strict=True):
            numbers: dict[Any, int] = {}
            group = np.array([numbers.setdefault(key, len(numbers)) for key in level], np.intp)
            proposed, right = (np.bincount(group, own)[group] for own in counts)
            chances = (right + prior * chances) / (proposed + prior)
        proposed, right = counts[:, np.argsort(-chances, kind="stable")].cumsum(axis=1)
        return (chances[len(known) :] - np.max(right / np.maximum(proposed + self.n_true, 1), initial=0)).tolist()

    def vote(self, cells: Cells, weights: np.ndarray, scheme: str) -> np.ndarray:
        """The labels of the disjoint proposed spans that gain most."""
        coalitions = cells.coalitions(scheme)
        gains = self.gains([(members, span[2]) for span, members in coalitions.items()], weights)
        labels, begins = np.full(len(cells.codes), "O", object), cells.positions == 0
        opens, inner, closes, single = span_prefixes(scheme)
        for first, last, kind in best_disjoint(dict(zip(coalitions, gains, strict=True))):
            touches = scheme == "IOB1" and not begins[first] and labels[first - 1] in (f"I{kind}", f"B{kind}")
            labels[first:last], labels[last] = inner + kind, closes + kind
            labels[first] = ("B" if touches else single if first == last else opens) + kind
        return labels


def best_disjoint(gains: dict[Span, float]) -> list[Span]:
    """The spans of greatest total gain that do not overlap, from the left."""
    spans = sorted((span for span, gain in gains.items() if gain > 0), key=lambda span: span[1])
    lasts, totals = [span[1] for span in spans], [0.0]
    for span in spans:
        totals.append(max(totals[-1], totals[bisect_left(lasts, span[0])] + gains[span]))
    chosen, count = [], len(spans)
    while count:
        is_taken = totals[count] > totals[count - 1]
        chosen += [spans[count - 1]] * is_taken
        count = bisect_left(lasts, spans[count - 1][0]) if is_taken else count - 1
    return chosen[::-1]
