"""Tagging schemes: which label may follow which."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._backend._batches import object_array
from ._labels import Alphabet, row_finder

# Each scheme's prefixes, those that continue a span, and those that need it continued.
_SCHEMES = {"BIO": ("BI", "I", ""), "BIOES": ("BIES", "IE", "BI"), "BILOU": ("BILU", "IL", "BI")}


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


def _scheme(name: str, labels: list[Any]) -> np.ndarray:
    prefixes, continuing, unfinished = map(list, _SCHEMES[name])
    for label in labels:
        if label != "O" and not (isinstance(label, str) and label[:1] in prefixes and label[1:2] in "-_"):
            raise ValueError(
                f"forbidden={name!r} needs labels such as 'O', 'B-PER' and 'I-PER', with the prefixes "
                f"{', '.join(prefixes)}; got {label!r}. For other labels, list the forbidden pairs."
            )
    # The ends of a sequence behave like O.
    prefix, kind = np.array([(label[0], label[2:]) for label in [*labels, "O"]]).T
    same_span = np.isin(prefix, ["B", "I"])[:, None] & (kind[:, None] == kind)
    return np.where(np.isin(prefix, continuing), same_span, ~np.isin(prefix, unfinished)[:, None])


def require_allowed(codes: np.ndarray, lengths: np.ndarray, allowed: np.ndarray, alphabet: Alphabet, name: str) -> None:
    """Refuse a sequence that has a forbidden transition."""
    following = np.insert(codes, np.cumsum(lengths), len(alphabet))
    previous = np.roll(following, 1)
    if (bad := ~allowed[previous, following]).any():
        position, shown = int(bad.argmax()), list(map(repr, alphabet.labels.tolist()))
        raise ValueError(
            f"{name} row {row_finder(lengths + 1)(position)} goes from {[*shown, 'its start'][previous[position]]} to "
            f"{[*shown, 'its end'][following[position]]}, which is forbidden. Correct the row or change forbidden."
        )
