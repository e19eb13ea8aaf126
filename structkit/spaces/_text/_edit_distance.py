"""The edit distance as a loss. A batch is a 1-D object array of tuples of symbols."""

from functools import cached_property
from itertools import chain, count, repeat
from typing import Any, Self

import numpy as np

from ..._backend._batches import object_array
from ..._backend._memory import require_memory
from ..._base import Array, check_count
from ..._data._labels import Alphabet, label_array
from ..._decoders import edit
from ..._saving import saves
from ...parallel import run, spans, thread_count
from .._decode._answers import Decoded
from .._discrete._indicators import starts_of
from .._loss import Loss

#: The longest training output. A step of the search takes time and memory in the square of the length.
LONGEST = 2000
# The compiled tables hold 16-bit distances.
_LONGEST_IN_TABLE = 16_000
# Cells of distance tables per call: of the search, which visits each some twenty times, and of one pass.
_SEARCH_CELLS, _PASS_CELLS = 2**19, 2**25

#: Codes and starts: string ``i`` is ``codes[starts[i]:starts[i + 1]]``.
Packed = tuple[np.ndarray, np.ndarray]


def _numbering(strings: Any) -> dict[Any, int]:
    return dict(zip(set().union(*strings), count()))


def _pack(strings: Any, numbering: dict[Any, int]) -> Packed:
    """Symbols without a number share the next one. A spare code at the end gives an empty string an address."""
    codes = map(numbering.get, chain.from_iterable(strings), repeat(len(numbering)))
    return np.fromiter(chain(codes, [0]), np.int32), starts_of(np.fromiter(map(len, strings), np.int64))


class Panel:
    """Strings sorted by length and laid side by side in blocks, as the compiled loops take them."""

    def __init__(self, strings: Array, numbering: dict[Any, int]) -> None:
        codes, starts = _pack(strings, numbering)
        self.numbering, self.lengths = numbering, np.diff(starts)
        self.order = self.lengths.argsort(kind="stable")
        self.bounds = starts_of(np.maximum.reduceat(self.lengths[self.order], np.arange(0, len(strings), edit.BLOCK)))
        symbols = np.full((self.bounds[-1] + 1, edit.BLOCK), -1, np.int32)
        blocks, lanes = np.divmod(self.order.argsort().repeat(self.lengths), edit.BLOCK)
        places = np.arange(starts[-1]) - starts[:-1].repeat(self.lengths)
        symbols[self.bounds[blocks] + places, lanes] = codes[:-1]
        self.symbols, self.size = np.hstack([symbols & 32767, symbols >> 15]).astype(np.int16), symbols.size

    def workspace(self, capacity: int = 0) -> edit.Workspace:
        """What one thread computes with, for a search over strings of at most ``capacity`` symbols."""
        return edit.Workspace(self.symbols, self.bounds, self.order, len(self.numbering), capacity)

    def distances(self, strings: Packed) -> np.ndarray:
        """The distance from each of ``strings`` to each of the panel's, shape (c, u)."""
        (codes, starts), c = strings, len(strings[1]) - 1
        out = np.empty((c, len(self.order)))
        block = _PASS_CELLS // (self.size * (len(codes) // c + 1)) + 1
        run(lambda span: self.workspace().distances(codes, starts[span.start :], out[span]), spans(c, block))
        return out


@saves("max_length_", "symbols_", "_labels", "_max_length")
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
        if len(Y_true) != len(Y_pred):
            raise ValueError(f"Y_true has {len(Y_true)} rows, but Y_pred has {len(Y_pred)}. Give one per row.")
        return edit.paired_distances(*_pack([*Y_true, *Y_pred], _numbering(Y_true)))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        if max(map(len, chain(Y, Z))) > _LONGEST_IN_TABLE:
            return super().pairwise(Y, Z)
        panel = self.panel if Y is getattr(self, "anchors_", None) else Panel(Y, _numbering(Y))
        return panel.distances(_pack(Z, panel.numbering)).T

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
            alphabet = Alphabet.found_in(object_array(set().union(*self.anchors_)))
        else:
            alphabet = Alphabet.declared(self._labels)
        self.symbols_ = label_array(alphabet.labels, "labels").tolist()
        self.__dict__.pop("panel", None)
        needed = thread_count() * (self.max_length_ + 8) * (64 * (longest + 1) + 16 * len(self.symbols_))
        require_memory(needed, "The search over strings", "Lower max_length or n_jobs.")
        return self

    def _check_loaded(self) -> None:
        # The search's tables have one column for each symbol, and one row for each place.
        if "symbols_" in vars(self):
            symbols, longest = set(self.symbols_), max(map(len, self.anchors_))
            if len(symbols) < len(self.symbols_) or not symbols.issuperset(chain.from_iterable(self.anchors_)):
                raise ValueError("the symbols repeat, or a training string has others")
            if not longest <= self.max_length_ <= 2 * LONGEST:
                raise ValueError("the greatest length does not suit the training strings")

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        cells = self.panel.size * (self.panel.lengths.mean() + 1)
        return int(min(max(_SEARCH_CELLS / cells, 2), 256))

    @cached_property
    def panel(self) -> Panel:
        """The anchors, as the search reads them."""
        return Panel(self.anchors_, dict(zip(self.symbols_, count())))

    def admits(self, Z: Array) -> np.ndarray:
        return np.array([len(z) <= self.max_length_ and self.panel.numbering.keys() >= set(z) for z in Z], bool)

    def own_risks(self, G: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The risks of each query's own admitted strings ``Z``, shape (q, s)."""
        out = np.empty(Z.shape)
        self.panel.workspace().risks(self._weights(G, len(Z)), *self._pack_admitted(Z.ravel().tolist()), out)
        return out

    def refine(self, G: np.ndarray, start: Array) -> Decoded:
        return Decoded(self.descend(G, start[:, None])[0], exact=False)

    def descend(self, G: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Edit each query's ``starts`` (q, s) until no single edit helps. Return the best results and their risks."""
        q = len(starts)
        found, lengths, risks = np.empty((q, self.max_length_ + 1), np.int32), np.empty(q, np.int64), np.empty(q)
        strings = self._pack_admitted(starts.ravel().tolist())
        self.panel.workspace(self.max_length_).descend(self._weights(G, q), *strings, found, lengths, risks)
        symbol = self.symbols_.__getitem__
        rows = zip(found[:, : lengths.max()].tolist(), lengths.tolist(), strict=True)
        return object_array(tuple(map(symbol, codes[:length])) for codes, length in rows), risks

    def best_edits(self, G: np.ndarray, Z: list[Any], k: int) -> list[dict[Any, float]]:
        """For each query, the ``k`` best strings one edit from its own, or all if there are fewer, and their risks."""
        a, longest = len(self.symbols_), max(map(len, Z))
        added = [*zip(self.symbols_), *zip(self.symbols_), ()]
        edits = np.full((len(Z), min(k, (longest + 1) * len(added))), -1)
        risks, strings = np.empty(edits.shape), self._pack_admitted(Z)
        workspace = self.panel.workspace(min(self.max_length_, longest + 1))
        workspace.best_edits(self._weights(G, len(Z)), *strings, edits, risks)
        places, columns = np.divmod(edits, len(added))
        return [
            {
                z[:i] + added[column] + z[i + (column >= a) :]: risk
                for i, column, risk in zip(*row, strict=True)
                if i >= 0
            }
            for z, *row in zip(Z, places.tolist(), columns.tolist(), risks.tolist(), strict=True)
        ]

    def _weights(self, G: np.ndarray, q: int) -> np.ndarray:
        if G.shape != (q, len(self.anchors_)):
            raise ValueError(f"G must have shape {(q, len(self.anchors_))}; got {G.shape}.")
        return np.ascontiguousarray(G, np.float64)

    def _pack_admitted(self, strings: list[Any]) -> Packed:
        codes, starts = _pack(strings, self.panel.numbering)
        if max(map(len, strings)) > self.max_length_ or codes[:-1].max(initial=-1) >= len(self.symbols_):
            raise ValueError(f"A search must start from at most {self.max_length_} of the training symbols.")
        return codes, starts
