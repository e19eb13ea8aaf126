"""Dependency trees: a head for each token of a sentence."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .. import _jit
from .._backend._memory import require_memory
from .._base import TooLargeError, check_choice
from .._data._axis import Axis
from .._data._labels import row_finder
from .._decoders import trees
from .._saving import saves
from ._features import Features, as_examples
from ._likelihood import Likelihood
from ._parts import Examples, Parts, Table, finite, firsts, ranges
from ._structure import Structure, as_lists, as_outputs, whole_numbers

# A token's fields: the tags of its head, first child and last child in the guide; its coarse tag, fine tag, word and
# lemma; and all but its words together. Then each other key.
_FIELDS = "hfzptwlm"
# The head's fields, then the dependent's. "p-1" is the coarse tag of the token before. Saved weights depend on these.
_TEMPLATES = """
    p|p |p | p| t|t w|p p|w t|p p|t l|t t|l l|l w| |w t| |t m|m
    p,p1|p-1,p p-1,p|p-1,p p,p1|p,p1 p-1,p|p,p1 p,p1|p p-1,p|p p|p,p1 p|p-1,p
    p,p1,p2|p p-2,p-1,p|p p-1,p,p1|p p|p,p1,p2 p|p-2,p-1,p p|p-1,p,p1
    p,w1|p w-1,p|p p|p,w1 p|w-1,p l|w-1,p p|w-2,p t,t1|p t-1,t|p p|t,t1 p|t-1,t w,p1|p p-1,w|p p|w,p1 p|p-1,w
"""
# These come from a first parse, the guide; and so many of the first templates are joined with its arcs.
_GUIDED_TEMPLATES, _GUIDED = "p,h|p p,h|p,f w,h|p,f p|p,f l|p,f t|t,f p,f|p p,f|p,f p|p,z p,z|p p,z|p,f p|p,f,z", 7
_GUIDE_FOLDS, _FEWEST_GUIDED = 3, 100
# Other keys, such as case or number, whose agreement is a feature.
_OTHER_KEYS = 8
# Between an arc's ends, these many common words stand for themselves, and these many tags for the other words.
_COMMON_WORDS, _COMMON_TAGS = 30, 64
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@saves("fields_", "common_", "bits_", "guide_")
class Tree(Structure):
    """Each token's head, counted from 1, with 0 for the single root. The loss is the share of wrong heads.

    One input is a list with a dict for each token, such as ``{"word": "cats", "pos": "NOUN"}``. Arcs get their
    features from those of their ends, the ends' neighbours and the tokens between, with their direction and length.
    Keys may have any names: of those that nine tokens in ten have, the ones with few distinct values are tags, and the
    ones with many are words. Eight other keys, such as case or number, give features of agreement. Or one input is an
    array of shape (n, n + 1, d), with your own features for each token and head. Features take O(n^2) time and memory.
    Decoding is exact, and takes O(n^3) at worst.

    Parameters
    ----------
    projective : bool, optional
        Whether no arcs may cross. By default, whichever does better on held-out sentences. Training trees may
        cross either way, but a projective model never lists one that does.
    """

    #: Whether ``[key, field]`` belong together, or None for arrays of arc features.
    fields_: np.ndarray | None = None
    #: The scorer of the first parse.
    guide_: Likelihood | None = None

    def __init__(self, projective: bool | None = None) -> None:
        self.projective = projective

    def _fit_read(self, X: Any, Y: Any) -> tuple[Parts, np.ndarray]:
        check_choice(self.projective, "projective", (None, True, False))
        self.features_, items = Features(), as_examples(X)
        if any(
            isinstance(item[0], Mapping) for item in items if isinstance(item, list | tuple | np.ndarray) and len(item)
        ):
            X, lengths = self.features_.read(items)
            self.fields_ = _fields_of_keys(self._keys[X.indices], _hashed_entries(X), X.shape[0])
            values = self._values(X)
            self.common_ = np.r_[_commonest(values[:, 2], _COMMON_WORDS), _commonest(values[:, 0], _COMMON_TAGS)]
            self.bits_ = int(np.clip(np.log2(lengths.sum()) + 6, 12, 23))
        parts = self._read(items)
        return parts, self._picks(Y, parts, "Y")

    def _prepared(self, examples: Examples, seed: int) -> Examples:
        """With a guide for each sentence, from a parser that has not seen it."""
        if self.fields_ is None or len(groups := np.unique(examples.groups)) < _FEWEST_GUIDED:
            return examples
        folds, heads = np.searchsorted(groups, examples.groups) % _GUIDE_FOLDS, np.empty_like(examples.picks)
        for fold in range(_GUIDE_FOLDS):
            stages = [examples.take(np.flatnonzero(side)) for side in (folds != fold, folds == fold)]
            fits = Likelihood()._fits(self, stages, seed)
            heads[np.repeat(folds == fold, examples.parts.slots)] = self._parsed(next(fits), stages[1].parts)
        self.guide_ = next(fits)
        return examples._replace(parts=_with_guide(examples.parts, heads))

    def _parsed(self, scorer: Likelihood, parts: Parts) -> np.ndarray:
        blocks = map(parts.take, self._blocks(parts))
        return np.concatenate([self._decode(scorer._estimates(self, block), block)[0] for block in blocks])

    @cached_property
    def _keys(self) -> np.ndarray:
        """The number of each column's key."""
        keys = np.zeros(self.features_.width or 0, int)
        for number, columns in enumerate((self.features_.vocabulary or {}).values()):
            keys[list(columns.values())] = number
        return keys

    def _values(self, X: sparse.csr_array) -> np.ndarray:
        """A hash of each field of each token."""
        by_key = sparse.csr_array(
            (_hashed_entries(X), self._keys[X.indices], X.indptr), (X.shape[0], self._keys.max() + 1)
        )
        return by_key @ np.asarray(self.fields_, np.uint64)

    def _read(self, X: Any) -> Parts:
        if self.fields_ is None:
            parts = self._read_cells(as_examples(X), "(n, n + 1, d), or a list with a dict for each token")
            if (odd := (parts.options != parts.slots + 1) & (parts.slots > 0)).any():
                row, n = odd.argmax(), parts.slots[odd.argmax()]
                raise ValueError(
                    f"X[{row}] has {parts.options[row]} heads for {n} tokens. Give {n + 1}, the root first."
                )
            return parts
        X, lengths = self.features_.read(as_examples(X))
        parts = Parts(lengths, lengths + 1, [Table(self._values(X), lengths)])
        return parts if self.guide_ is None else _with_guide(parts, self._parsed(self.guide_, parts))

    def _picks(self, Y: Any, parts: Parts, name: str) -> np.ndarray:
        heads = whole_numbers(as_outputs(Y, name, len(parts.slots)), parts, name)
        if (roots := Table(heads == 0, parts.slots).totals()).max() > 1:
            raise ValueError(f"{name} row {roots.argmax()} has {roots.max():.0f} roots. Give one token the head 0.")
        # Doubling the stride, every token reaches the end unless it leads to a cycle.
        above = np.append(np.where(heads > 0, np.repeat(firsts(parts.slots), parts.slots) + heads - 1, -1), -1)
        for _ in range(int(parts.slots.max()).bit_length()):
            above = above[above]
        if (at := above.max()) >= 0:
            row = row_finder(parts.slots)(at)
            token = at - firsts(parts.slots)[row] + 1
            raise ValueError(f"{name} row {row} has a cycle through token {token}. Heads count from 1; 0 is the root.")
        return heads

    def _outputs(self, picks: np.ndarray, parts: Parts) -> np.ndarray:
        return as_lists(picks, parts)

    def _axes(self, loss: float) -> list[Axis]:
        return [Axis("projective", bool, (0, 1), "decode", (0, 1), ())] if self.projective is None else []

    def _features(self, parts: Parts) -> list[Table]:
        if self.fields_ is None:
            return parts.tables
        (values, lengths), arcs = parts.tables[0], parts.slots * parts.options
        is_common = (values[:, 2:3] == self.common_[:_COMMON_WORDS], values[:, :1] == self.common_[_COMMON_WORDS:])
        tags = np.c_[*is_common, np.ones(len(values))].argmax(axis=1)
        # Beyond a sentence's ends, every field is 0.
        rows = ranges(firsts(lengths + 2) + 2, lengths)
        padded = np.zeros((len(values) + 2 * len(lengths) + 2, values.shape[1] + 4), np.uint64)
        padded[rows, 3:-1], guide, guided = values, np.zeros_like(tags), _GUIDED * (len(parts.tables) > 1)
        if guided:
            guide = parts.tables[1].rows[:, 0].copy()
            padded[rows, :3] = _relatives(tags, guide, lengths)
        fields, offsets, salts = self._templates
        keys = (_mixed(padded[rows[:, None, None, None] + offsets, fields] + salts).sum(axis=3)).astype(np.uint32)
        keys = keys if guided else keys[:, :, : -len(_GUIDED_TEMPLATES.split())]
        size = int((arcs * (2 * keys.shape[2] + 2 * guided + np.minimum(lengths, len(self.common_) + 1))).sum())
        if size >= 2**31:
            raise TooLargeError(f"A sentence of {lengths.max():,} tokens has too many arcs. Split it.")
        require_memory(12 * size, f"A sentence of {lengths.max():,} tokens", "Split it.")
        starts, columns, bits = np.zeros(arcs.sum() + 1, np.int32), np.empty(size, np.int32), np.clip(self.bits_, 1, 30)
        if size:
            _jit.arcs.features(
                keys[:, 0].copy(), keys[:, 1].copy(), tags, guide, lengths, guided, bits, starts, columns
            )
        entries = np.ones(starts[-1], np.float32), columns[: starts[-1]], starts
        return [Table(sparse.csr_array(entries, (arcs.sum(), 2 ** int(bits))), arcs)]

    @cached_property
    def _templates(self) -> tuple[np.ndarray, ...]:
        """The field, offset and salt of ``[end, template, atom]``. Field -1 is always 0."""
        read = [
            [
                [(_FIELDS.index(atom[0]), int(atom[1:] or 0)) for atom in end.split(",") if atom]
                for end in ends.split("|")
            ]
            for ends in (_TEMPLATES + _GUIDED_TEMPLATES).split()
        ]
        coarse, others = (_FIELDS.index("p"), 0), range(len(_FIELDS), np.asarray(self.fields_).shape[1] + 3)
        read[_GUIDED:_GUIDED] = [[[coarse, (field, 0)]] * 2 for field in others]
        fields, offsets = np.array([[(end + [(-1, 0)] * 3)[:3] for end in ends] for ends in read]).transpose(3, 1, 0, 2)
        return fields, offsets, np.arange(fields.size, dtype=np.uint64).reshape(fields.shape) << np.uint64(40)

    def _decode(self, costs: list[Table], parts: Parts) -> tuple[np.ndarray, Any]:
        taken = trees.arc_shares(
            np.nan_to_num(finite(costs, parts)),
            parts.slots,
            self.settings_.get("projective", bool(self.projective)),
            False,
        )
        return np.flatnonzero(taken) - parts.first_cells(), True

    def _shares(self, costs: list[Table], parts: Parts, temperature: float | None = None) -> list[np.ndarray]:
        # Training sums over all trees, for some true ones may have crossing arcs.
        projective = self.settings_.get("projective", bool(self.projective)) and temperature is not None
        return [trees.arc_shares(costs[0].rows.ravel() / (temperature or 1), parts.slots, projective, True)[:, None]]


def _with_guide(parts: Parts, heads: np.ndarray) -> Parts:
    return parts._replace(tables=[*parts.tables, Table(heads[:, None], parts.slots)])


def _relatives(tags: np.ndarray, heads: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The tag and side of each token's head, first child and last child, or 0 for none."""
    below = np.flatnonzero(heads)
    above, found = (np.repeat(firsts(lengths), lengths) + heads - 1)[below], np.zeros((len(tags), 3), np.uint64)
    found[below, 0], marks = 2 * tags[above] + (above < below) + 1, 2 * tags[below] + (above < below) + 1
    # Of several values for one entry, the last stays.
    found[above[::-1], 1], found[above, 2] = marks[::-1], marks
    return found


def _mixed(keys: np.ndarray) -> np.ndarray:
    """A hash of 32 bits."""
    keys = keys * _MULTIPLIER
    return (keys ^ keys >> np.uint64(29)) * _MULTIPLIER >> np.uint64(32)


def _hashed_entries(X: sparse.csr_array) -> np.ndarray:
    """A hash of each entry's column and value, so that numbers count as categories."""
    return _mixed(X.indices.astype(np.uint64) + X.data.view(np.uint64))


def _commonest(values: np.ndarray, count: int) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return np.resize(distinct[np.argsort(-counts, kind="stable")], count)


def _fields_of_keys(keys: np.ndarray, values: np.ndarray, tokens: int) -> np.ndarray:
    """Whether ``[key, field]`` belong together, judged by how many tokens have each key, and how many values it has."""
    if not len(keys):
        raise ValueError("Every token's dict is empty. Give at least its word.")
    used, variety = np.bincount(keys), np.bincount(keys[np.unique(values, return_index=True)[1]])
    is_usual = used >= 0.9 * min(tokens, used.max())
    ranked = np.flatnonzero(is_usual & (variety >= min(5, variety[is_usual].max())))
    ranked = ranked[np.argsort(variety[ranked], kind="stable")]
    is_word = variety > np.sqrt(variety[ranked[0]] * variety[ranked[-1]])
    tags, words = ranked[~is_word[ranked]], ranked[is_word[ranked]]
    named = [tags[0], tags[-1], ranked[-1], [ranked[-1], *words[:-1]][-1]]
    others = [key for key in np.argsort(-used, kind="stable") if key not in named][:_OTHER_KEYS]
    every = np.arange(len(used))[:, None]
    return np.c_[every == named, ~is_word, every == np.array(others, int)]
