"""Tagging schemes: which label may follow which, and the spans that labels mark."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend._batches import object_array
from ._labels import Alphabet, row_finder

# Each scheme's prefixes, those that must follow their own span, and those that need it continued; then `span_prefixes`.
_SCHEMES = {
    name: rules
    for names, *rules in [
        ("BIO IOB2", "BI", "I", "", "BIIB"),
        ("IOB1", "BI", "B", "", "IIII"),
        ("BIOES IOBES", "BIES", "IE", "BI", "BIES"),
        ("BILOU BIOUL", "BILU", "IL", "BI", "BILU"),
        ("BMES", "BMES", "ME", "BM", "BMES"),
    ]
    for name in names.split()
}


def allowed_transitions(forbidden: Any, alphabet: Alphabet) -> np.ndarray:
    """Whether ``[previous, next]`` may occur. The last row is the start, and the last column the end."""
    a = len(alphabet)
    if isinstance(forbidden, str) and forbidden in _SCHEMES:
        return _scheme(forbidden, alphabet.labels.tolist())
    if isinstance(forbidden, str) or not isinstance(forbidden, Iterable | None):
        raise ValueError(f"forbidden must be one of {list(_SCHEMES)} or pairs (previous, next); got {forbidden!r}.")
    allowed = np.ones((a + 1, a + 1), dtype=bool)
    codes = {**{label: code for code, label in enumerate(alphabet.labels.tolist())}, None: a}
    for row, pair in enumerate(() if forbidden is None else forbidden):
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise ValueError(f"forbidden row {row} is {pair!r}. Give pairs (previous, next), with None for an end.")
        alphabet.require(object_array(x for x in pair if x is not None), "forbidden", lambda _, row=row: row)  # type: ignore[misc]
        allowed[codes[pair[0]], codes[pair[1]]] = False
    return allowed


def span_prefixes(scheme: str) -> list[str]:
    """The prefixes that a scheme gives a span's first, inner and last labels, and a span of one."""
    return list(_SCHEMES[scheme][-1])


def _scheme(name: str, labels: list[Any]) -> np.ndarray:
    prefixes, continuing, unfinished, _ = _SCHEMES[name]
    prefix, kind = _split(labels, prefixes, f"forbidden={name!r}", "For other labels, list the forbidden pairs.")
    same_span = np.isin(prefix, list("BIM"))[:, None] & (kind[:, None] == kind)
    return np.where(np.isin(prefix, list(continuing)), same_span, ~np.isin(prefix, list(unfinished))[:, None])


def _split(labels: list[Any], prefixes: str, user: str, remedy: str) -> np.ndarray:
    """Each label's prefix and kind, and last those of a sequence's ends, which behave like O."""
    for label in labels:
        if label != "O" and not (isinstance(label, str) and label[:1] in list(prefixes) and label[1:2] in "-_"):
            raise ValueError(
                f"{user} needs labels such as 'O' and 'B-PER', with the prefixes {', '.join(prefixes)}; got "
                f"{label!r}. {remedy}"
            )
    return np.array([(label[0], label[2:]) for label in [*labels, "O"]]).T


class Spans(NamedTuple):
    """How labels mark spans, in any scheme. A label that cannot continue a span begins one, as in CoNLL's scorer."""

    #: A number for each label's kind of span, or -1 for O. The last entry, for a sequence's ends, is -1 too.
    kinds: np.ndarray
    #: Whether ``[previous, next]`` lie in one span. The last row is the start, and the last column the end.
    joined: np.ndarray

    @classmethod
    def of(cls, labels: list[Any]) -> Self:
        """The rules for these labels, which are numbered in this order."""
        prefix, kind = _split(labels, "BIMELSU", "The loss 'span_f1'", "For other labels, use 'hamming'.")
        joined = np.isin(prefix, list("BIM"))[:, None] & np.isin(prefix, list("IMEL")) & (kind[:, None] == kind)
        return cls(np.where(prefix == "O", -1, np.unique(kind, return_inverse=True)[1]), joined)

    def find(self, codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The first position, last position and kind of each span in joined sequences, shape (spans, 3).

        The code -1 counts as O.
        """
        continues = np.append(self.joined[np.roll(codes, 1), codes], False)
        continues[np.cumsum(lengths) - lengths] = False
        inside = self.kinds[codes] >= 0
        first, last = np.flatnonzero(inside & ~continues[:-1]), np.flatnonzero(inside & ~continues[1:])
        return np.c_[first, last, self.kinds[codes[first]]]

    def counts(self, true: np.ndarray, predicted: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each sequence, the spans that are on one side only, and those on either. Their ratio is 1 - F1."""
        wanted, found = self.find(true, lengths), self.find(predicted, lengths)
        _, left, right = np.intersect1d(wanted[:, 0], found[:, 0], assume_unique=True, return_indices=True)
        shared = wanted[left[(wanted[left] == found[right]).all(axis=1)], 0]
        owner = np.repeat(np.arange(len(lengths)), lengths)
        total = np.bincount(owner[np.r_[wanted[:, 0], found[:, 0]]], minlength=len(lengths))
        return total - 2 * np.bincount(owner[shared], minlength=len(lengths)), total


def require_allowed(codes: np.ndarray, lengths: np.ndarray, allowed: np.ndarray, alphabet: Alphabet, name: str) -> None:
    """Refuse a sequence that has a forbidden transition. The code -1, of an unknown label, breaks no rule."""
    following = np.insert(codes, np.cumsum(lengths), len(alphabet))
    previous = np.roll(following, 1)
    if (bad := ~allowed[previous, following] & (previous >= 0) & (following >= 0)).any():
        position, shown = int(bad.argmax()), list(map(repr, alphabet.labels.tolist()))
        raise ValueError(
            f"{name} row {row_finder(lengths + 1)(position)} goes from {[*shown, 'its start'][previous[position]]} to "
            f"{[*shown, 'its end'][following[position]]}, which is forbidden. Correct the row or change forbidden."
        )
