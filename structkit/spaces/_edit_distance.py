"""The edit distance as a loss. A batch is a 1-D object array of tuples of symbols."""

from itertools import chain, count, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from .._base import Array, check_count
from .._batches import object_array
from .._decoders import edit
from .._memory import require_memory
from ..parallel import run, spans, thread_count
from ._alphabet import Alphabet, label_array
from ._loss import Decoded, Loss

#: The longest training output. A step of the search takes time and memory in the square of the length.
LONGEST = 2000
# The compiled tables hold 16-bit distances.
_LONGEST_IN_TABLE = 16_000
# Cells of distance tables per call: of the search, which visits each some twenty times, and of one pass.
_SEARCH_CELLS, _PASS_CELLS = 2**19, 2**25


class Packed(NamedTuple):
    """String ``i`` is ``codes[starts[i]:starts[i + 1]]``. A spare code at the end gives an empty one an address."""

    codes: np.ndarray
    starts: np.ndarray


def pack(strings: Any, numbering: dict[Any, int]) -> Packed:
    """Strings as codes. Symbols that have none share one more."""
    starts = _starts(strings)
    codes = map(numbering.get, chain.from_iterable(strings), repeat(len(numbering)))
    return Packed(np.fromiter(chain(codes, [0]), np.int32, starts[-1] + 1), starts)


def _pack_text(strings: list[str]) -> Packed:
    """Text as its code points."""
    text = "".join([*strings, "\0"]).encode("utf-32-le", "surrogatepass")
    return Packed(np.frombuffer(text, "<i4").astype(np.int32, copy=False), _starts(strings))


def _starts(strings: Any) -> np.ndarray:
    starts = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, strings), np.int64, len(strings)), out=starts[1:])
    return starts


def _numbering(strings: Any) -> dict[Any, int]:
    return dict(zip(set(chain.from_iterable(strings)), count()))


class Panel:
    """Strings sorted by length and laid side by side in blocks, as the compiled loops take them."""

    def __init__(self, strings: Array, numbering: dict[Any, int]) -> None:
        codes, starts = pack(strings, numbering)
        self.a, self.lengths = len(numbering), np.diff(starts)
        self.order = np.argsort(self.lengths, kind="stable")
        widths = np.maximum.reduceat(self.lengths[self.order], np.arange(0, len(strings), edit.BLOCK))
        self.bounds = np.append(0, np.cumsum(widths))
        block, lane = np.divmod(np.argsort(self.order), edit.BLOCK)
        rows = np.arange(starts[-1]) + np.repeat(self.bounds[block] - starts[:-1], self.lengths)
        self.symbols = np.full((self.bounds[-1] + 1, edit.BLOCK), -1, np.int32)
        self.symbols[rows, np.repeat(lane, self.lengths)] = codes[:-1]

    def workspace(self, capacity: int = 0) -> edit.Workspace:
        """What one thread computes with, for a search over strings of at most ``capacity`` symbols."""
        return edit.Workspace(self.symbols, self.bounds, self.order, self.a, capacity)

    def distances(self, strings: Packed) -> np.ndarray:
        """The distance from each of ``strings`` to each of the panel's, shape (c, u)."""
        (codes, starts), c = strings, len(strings.starts) - 1
        out = np.empty((c, len(self.order)))
        block = _PASS_CELLS // (self.symbols.size * (len(codes) // c + 1)) + 1
        run(lambda span: self.workspace().distances(codes, starts[span.start :], out[span]), spans(c, block))
        return out


class EditDistance(Loss):
    """The fewest insertions, deletions and substitutions that turn one string into the other. Anchored.

    Attributes
    ----------
    symbols_ : list
        The symbols that a prediction may have.
    max_length_ : int
        The most symbols that a prediction may have.
    """

    _labels: Any = None
    _max_length: int | None = None

    def within(self, space: Any) -> Self:
        self._labels, self._max_length = getattr(space, "labels", None), getattr(space, "max_length", None)
        return self

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        n, strings = len(Y_true), [*Y_true.tolist(), *Y_pred.tolist()]
        if set(map(type, strings)) == {str}:
            codes, starts = _pack_text(strings)
            size = int(codes.max()) + 1
        else:
            numbering = _numbering(Y_true)
            (codes, starts), size = pack(strings, numbering), len(numbering)
        out = np.empty(n)
        edit.paired_distances(codes, starts[: n + 1], starts[n:], size, out)
        return out

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        is_fitted = Y is getattr(self, "anchors_", None)
        if max(map(len, Z if is_fitted else chain(Y, Z))) > _LONGEST_IN_TABLE:
            return super().pairwise(Y, Z)
        numbering = self._numbering if is_fitted else _numbering(Y)
        return (self._panel if is_fitted else Panel(Y, numbering)).distances(pack(Z, numbering)).T

    def fit(self, Y: Array) -> Self:
        lengths = np.fromiter(map(len, Y), np.int64, len(Y))
        longest = int(lengths.max())
        if longest > LONGEST:
            raise ValueError(
                f"Y row {lengths.argmax()} has {longest:,} symbols, but the search takes at most {LONGEST:,}. "
                "Split the outputs, or use longer tokens such as words."
            )
        self.max_length_ = 2 * longest
        if self._max_length is not None:
            self.max_length_ = check_count(self._max_length, "max_length", low=0)
            if not longest <= self.max_length_ <= 2 * LONGEST:
                raise ValueError(
                    f"max_length must be from {longest}, the length of Y row {lengths.argmax()}, to {2 * LONGEST}; "
                    f"got {self.max_length_}."
                )
        super().fit(Y)
        if self._labels is None:
            alphabet = Alphabet.found_in(object_array(_numbering(self.anchors_)))
        else:
            alphabet = Alphabet.declared(self._labels)
        self.symbols_ = label_array(alphabet.labels, "labels").tolist()
        self._numbering = dict(zip(self.symbols_, count()))
        self._panel = Panel(self.anchors_, self._numbering)
        needed = thread_count() * (self.max_length_ + 8) * (64 * (longest + 1) + 16 * len(self.symbols_))
        require_memory(needed, "The search over strings", "Lower max_length or n_jobs.")
        cells = self._panel.symbols.size * (lengths.mean() + 1)
        self.decode_block = int(np.clip(_SEARCH_CELLS / cells, 4, 256))
        return self

    @property
    def anchor_lengths(self) -> np.ndarray:
        """The length of each anchor."""
        return self._panel.lengths

    def admits(self, Z: Array) -> np.ndarray:
        return np.array([len(z) <= self.max_length_ and all(map(self._numbering.__contains__, z)) for z in Z], bool)

    def own_risks(self, G: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The risks of each query's own admitted strings ``Z``, shape (q, s)."""
        out = np.empty(Z.shape)
        self._panel.workspace().risks(self._weights(G, len(Z)), *self._pack_admitted(Z.ravel()), out)
        return out

    def refine(self, G: np.ndarray, start: Array) -> Decoded:
        return Decoded(self.descend(G, start[:, None])[0], exact=False)

    def descend(self, G: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Edit each query's ``starts`` (q, s) until no single edit helps. Return the best results and their risks."""
        q = len(starts)
        found, lengths, risks = np.empty((q, self.max_length_ + 1), np.int32), np.empty(q, np.int64), np.empty(q)
        strings = self._pack_admitted(starts.ravel())
        self._panel.workspace(self.max_length_).descend(self._weights(G, q), *strings, found, lengths, risks)
        symbol = self.symbols_.__getitem__
        rows = zip(found[:, : lengths.max()].tolist(), lengths.tolist(), strict=True)
        return object_array(tuple(map(symbol, codes[:length])) for codes, length in rows), risks

    def best_edits(self, weights: np.ndarray, z: tuple[Any, ...], k: int) -> dict[tuple[Any, ...], float]:
        """The ``k`` best strings one edit from ``z``, or all if there are fewer, and their risks."""
        a = len(self.symbols_)
        risks = np.full((len(z) + 1, 2 * a + 1), np.inf)
        workspace = self._panel.workspace(min(self.max_length_, len(z) + 1))
        workspace.edit_risks(self._weights(weights[None], 1)[0], self._pack_admitted([z]).codes, risks)
        found: dict[tuple[Any, ...], float] = {}
        for cell in np.argsort(risks, axis=None, kind="stable")[: np.isfinite(risks).sum()]:
            i, column = divmod(int(cell), 2 * a + 1)
            added = () if column == 2 * a else (self.symbols_[column % a],)
            if (edited := z[:i] + added + z[i + (column >= a) :]) != z:
                found.setdefault(edited, risks[i, column])
            if len(found) == k:
                break
        return found

    def _weights(self, G: np.ndarray, q: int) -> np.ndarray:
        if G.shape != (q, len(self.anchors_)):
            raise ValueError(f"G must have shape {(q, len(self.anchors_))}; got {G.shape}.")
        return np.ascontiguousarray(G, np.float64)

    def _pack_admitted(self, strings: Any) -> Packed:
        packed = pack(strings, self._numbering)
        if np.diff(packed.starts).max() > self.max_length_ or (packed.codes[:-1] >= len(self.symbols_)).any():
            raise ValueError(f"A search must start from at most {self.max_length_} of the training symbols.")
        return packed
