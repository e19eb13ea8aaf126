"""Reading one column of a raw table as numbers. A reader holds plain data only, and gives NaN for a gap."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Set
from contextlib import suppress
from datetime import date, datetime, time
from decimal import MAX_PREC, Context, Decimal
from hashlib import blake2b
from itertools import chain, islice
from numbers import Integral, Number
from typing import Any

import numpy as np

from .._saving import saves
from ._frames import column_numbers, is_missing, time_dtype
from ._strings import is_numeral

# Levels and words that get a feature each. Further levels share the bits of a code.
_MOST_LEVELS, _MOST_WORDS, _CODE_BITS = 48, 256, 32
# A column of text is one of numbers or dates, with a few marks for gaps, from this many distinct ones.
_MANY_VALUES = 10
# A few marks may have digits, as 0000-00-00 has. More are values in some other format.
_MOST_MARKS_WITH_DIGITS = 3
# Texts that are gaps among numbers or dates even if training had none.
_USUAL_MARKS = {"", "?", "-", "na", "n/a", "nan", "nat", "null", "none"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")
_SIGN = re.compile(r"\s*[$€£¥₹%]\s*")
# Commas that must mark thousands, and digits among marks that could mean either that or a decimal point.
_THOUSANDS, _MARKED = re.compile(r"[-+]?\d{1,3},\d{3}((,\d{3})*\.\d+|(,\d{3})+)"), re.compile(r"[-+]?[\d.]*\d,\d+")
_EXACT = Context(MAX_PREC)
_WORD = re.compile(r"\w+")
_LISTS = (list, tuple, Set, np.ndarray)
# In days. Counted from a Monday that was also New Year's Day.
_PERIODS, _MONDAY = (1.0, 7.0, 365.2425), 11_323


@saves("width", "marks")
class Numbers:
    """Numbers, booleans, durations, or vectors of ``width`` numbers. The ``marks`` are texts that mean a gap."""

    def __init__(self, width: int = 1, marks: tuple[str, ...] = ()) -> None:
        self.width, self.marks = width, marks

    def __call__(self, values: np.ndarray, name: str) -> np.ndarray:
        if all(map(is_missing, values.flat)):  # which a library may hold in any type and shape
            return np.full((len(values), self.width), np.nan)
        if values.dtype.kind in "OU":
            gap = np.full(self.width, np.nan) if self.width > 1 else None
            values = np.fromiter((gap if _is_gap(v, self.marks) else _bare(v) for v in values.tolist()), object)
        numbers = column_numbers(values, name).reshape(len(values), -1)
        if numbers.shape[1] != self.width:
            raise ValueError(f"{name} has {numbers.shape[1]} numbers in each row, but had {self.width} in training.")
        return numbers


@saves("periods", "marks")
class Dates:
    """Days since 1970, and the time since the start of the day, week or year for each of the ``periods``."""

    #: Texts that mean a gap.
    marks: tuple[str, ...] = ()

    def __init__(self, values: np.ndarray, name: str, marks: tuple[str, ...] = ()) -> None:
        self.periods: tuple[float, ...] = ()
        self.marks = marks
        days = self(values, name)[:, 0]
        days = days[~np.isnan(days)]
        self.periods = tuple(p for p in _PERIODS if len(days) and np.ptp(days) >= p and np.ptp(days % p) > 0)

    def __call__(self, values: np.ndarray, name: str) -> np.ndarray:
        if values.dtype.kind in "OU":
            values = np.fromiter((None if _is_gap(v, self.marks) else _parsed_date(v) for v in values.tolist()), object)
        if values.dtype.kind != "M" and any(isinstance(v, Number) and not is_missing(v) for v in values.tolist()):
            raise ValueError(f"{name} holds plain numbers where dates belong. Convert them to dates or to gaps.")
        days = column_numbers(values, name) / 86_400
        return np.column_stack([days, *((days - _MONDAY) % period for period in self.periods)])


@saves("levels")
class Grades:
    """Categories of a declared order, by their place in it. Any other value is a gap."""

    def __init__(self, levels: list[Any]) -> None:
        self.levels = {_level(level): place for place, level in enumerate(levels)}

    def __call__(self, values: np.ndarray, name: str) -> np.ndarray:
        return _by_level(values, self.levels, lambda level: [self.levels.get(level, np.nan)])


@saves("levels", "is_coded")
class Categories:
    """An indicator for each common level, of which a gap may be one.

    If there are too many, each other level gets a code of signs that its text decides, so that equal levels are
    near and all others about equally far. A level seen only once says nothing about new rows, and counts as unseen.
    """

    def __init__(self, counts: dict[str | None, float]) -> None:
        common = _commonest(counts)
        self.levels = {level: place for place, level in enumerate(common[:_MOST_LEVELS])}
        self.is_coded = len(common) > _MOST_LEVELS

    def __call__(self, values: np.ndarray, name: str) -> np.ndarray:
        return _by_level(values, self.levels, self._features)

    def _features(self, level: str | None) -> np.ndarray:
        features = np.zeros(len(self.levels) + _CODE_BITS * self.is_coded)
        if level in self.levels:
            features[self.levels[level]] = 1.0
        elif self.is_coded:
            code = level.lstrip("0") if level and level.isdigit() else level  # as a reader of files may give it
            digest = blake2b(repr(code).encode(), digest_size=_CODE_BITS // 8).digest()
            features[len(self.levels) :] = (np.unpackbits(np.frombuffer(digest, np.uint8)) - 0.5) / _CODE_BITS**0.5 * 2
        return features


@saves("words")
class Words:
    """Free text or lists of tags: an indicator for each common word."""

    def __init__(self, values: list[Any]) -> None:
        common = _commonest(Counter(chain.from_iterable(map(_words, values))))
        self.words = {word: place for place, word in enumerate(common[:_MOST_WORDS])}

    def __call__(self, values: np.ndarray, name: str) -> np.ndarray:
        features = np.zeros((len(values), len(self.words)))
        for row, value in zip(features, values.tolist(), strict=True):
            row[[self.words[word] for word in _words(value) if word in self.words]] = 1.0
        return features


Reader = Numbers | Dates | Grades | Categories | Words


def reader_for(values: np.ndarray, declared: tuple[list[Any] | None, bool], name: str) -> Reader:
    """What suits a column's training values, and the categories that it declares, if any, and whether in order."""
    categories, is_ordered = declared
    if categories is not None:
        return Grades(categories) if is_ordered else Categories(_counts(values.tolist()))
    if all(map(is_missing, values.flat)):  # so its kind is unknown, and no later value could tell a model anything
        return Words([])
    if values.dtype.kind not in "OUS" or time_dtype(values):
        is_date = (time_dtype(values) or "").startswith("datetime")
        return Dates(values, name) if is_date else Numbers(values[0].size if values.ndim > 1 else 1)
    known = [value for value in values.tolist() if not is_missing(value)]
    if any(isinstance(value, _LISTS) for value in known):
        sizes = Counter(len(value) if isinstance(value, Set) else np.size(value) for value in known)
        items = [item for value in islice(filter(np.size, known), 100) for item in np.ravel(value)]
        are_codes = max(sizes.values()) < 0.9 * len(known) and all(isinstance(item, Integral) for item in items)
        are_words = are_codes or not max(sizes) or any(isinstance(item, str | bytes | Set) for item in items)
        return Words(known) if are_words else Numbers(max(sizes))
    try:
        return _reader_of_text(values, known, name)
    except TypeError:
        odd = next(value for value in known if type(value).__hash__ is None)
        raise TypeError(
            f"{name} holds a {type(odd).__name__}, but the argument must be a string, a number, a date or a list."
        ) from None


def _reader_of_text(values: np.ndarray, known: list[Any], name: str) -> Reader:
    distinct = set(known)
    texts = sorted(str(value) for value in distinct if not is_numeral(_bare(value)))
    unclear = [text for text in texts if _MARKED.fullmatch(_bare(text))]
    signs = {sign.strip() for value in distinct if isinstance(value, str) for sign in _SIGN.findall(value)}
    if (unclear or len(signs) > 1) and len(distinct) >= _MANY_VALUES:
        if _are_marks(sorted(set(texts) - set(unclear)), distinct):
            fault = (
                f"such as {unclear[0]!r}, whose comma is ambiguous" if unclear else f"in {' and '.join(sorted(signs))}"
            )
            raise ValueError(f"{name} holds amounts as text, {fault}. Convert it to numbers, or to a category.")
    elif len(signs) <= 1 and _are_marks(texts, distinct):
        return Numbers(marks=_checked_marks(texts, name, "numbers"))
    undated = [value for value in distinct if not isinstance(_parsed_date(value), date)]
    if len(distinct) > 1 and _are_marks(marks := sorted(filter(str.strip, map(str, undated))), distinct):
        return Dates(values, name, _checked_marks(marks, name, "dates"))
    is_free = len(texts) > max(_MOST_LEVELS, len(known) // 4) and sum(" " in text for text in texts) > len(texts) / 2
    return Words(known) if is_free else Categories(_counts(values.tolist()))


def _is_gap(value: Any, marks: tuple[str, ...]) -> bool:
    is_usual = value.strip().lower() in _USUAL_MARKS if isinstance(value, str) else is_missing(value)
    return is_usual or (bool(marks) and str(value) in marks)


def _bare(value: Any) -> Any:
    """Text without a sign of currency or percent, or commas that plainly mark thousands. Anything else as it is."""
    if not isinstance(value, str):
        return value
    bare = _SIGN.sub("", value, count=1)
    return bare.replace(",", "") if _THOUSANDS.fullmatch(bare) else bare or value


def _are_marks(odd: list[str], distinct: set[Any]) -> bool:
    """Whether so few of a column's distinct values are of another kind that they must stand for gaps."""
    return not odd or len(distinct) - len(odd) >= max(_MANY_VALUES, 4 * len(odd))


def _checked_marks(marks: list[str], name: str, kind: str) -> tuple[str, ...]:
    unread = [mark for mark in marks if any(map(str.isdigit, mark))]
    if len(unread) > _MOST_MARKS_WITH_DIGITS:
        raise ValueError(
            f"{name} holds {kind} as text, {len(unread)} of them in another format, such as {unread[0]!r}. Convert it "
            f"to {kind}, or to a category."
        )
    return tuple(marks)


def _level(value: Any) -> str | None:
    """The same text for a value in any library and type."""
    if isinstance(value, str):
        return str(value)
    is_whole = isinstance(value, Number | np.bool_) and not is_missing(value) and value % 1 == 0  # type: ignore[operator]
    return None if is_missing(value) else str(int(value) if is_whole else value)


def _as_parsed(level: str | None) -> str | None:
    """The same text for the levels that a reader of files may turn into each other, such as "01" and 1."""
    if level is None or not (text := level.strip()):
        return None
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    with suppress(ArithmeticError):
        return str(Decimal(text).normalize(_EXACT))
    return str(_parsed_date(level))


def _counts(values: list[Any]) -> dict[str | None, float]:
    counts: Any = Counter()
    for value, count in Counter(values).items():
        counts[_level(value)] += count
    return counts


def _commonest(counts: Any) -> list[Any]:
    return sorted((key for key in counts if counts[key] > 1), key=lambda key: (-counts[key], repr(key)))


def _by_level(values: np.ndarray, known: Collection[Any], features: Callable[[str | None], Any]) -> np.ndarray:
    places: dict[Any, int] = {}
    rows = [places.setdefault(value, len(places)) for value in values.tolist()]
    levels = list(map(_level, places))
    if not all(level in known for level in levels):
        counts = Counter(parsed := list(map(_as_parsed, known)))
        twins = {key: level for key, level in zip(parsed, known, strict=True) if counts[key] == 1}
        levels = [level if level in known else twins.get(_as_parsed(level), level) for level in levels]
    return np.array(list(map(features, levels)), np.float64)[rows]


def _words(value: Any) -> set[Any]:
    if isinstance(value, _LISTS):
        return set(map(_level, value))
    return set() if is_missing(value) else set(_WORD.findall(str(value).lower()))


def _parsed_date(value: Any) -> Any:
    """ISO text, a time of day or a period of pandas as a date. Anything else as it is."""
    if isinstance(value, str):
        with suppress(ValueError):  # such as 0000-00-00
            return datetime.fromisoformat(value) if _ISO_DATE.fullmatch(value) else value
    if isinstance(value, time):
        return datetime.combine(date(1970, 1, 1), value)
    return getattr(value, "start_time", value)
