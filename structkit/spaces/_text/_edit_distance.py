"""The edit distance as a loss. A batch is a 1-D object array of tuples of symbols."""

from itertools import chain, count
from typing import Any, Self

import numpy as np

from ..._backend._batches import object_array
from ..._backend._memory import require_memory
from ..._base import Array, check_count
from ..._data._labels import Alphabet, label_array
from ..._decoders import edit, text
from ...parallel import Rows, run, spans, thread_count
from .._decode._answers import Decoded
from .._discrete._indicators import ones_at, starts_of
from .._loss import Loss

#: The longest training output. A step of the search takes time and memory in the square of the length.
LONGEST = 2000
# The compiled tables hold 16-bit distances.
_LONGEST_IN_TABLE = 16_000
# Cells of distance tables per call: of the search, which visits each some twenty times, and of one pass.
_SEARCH_CELLS, _PASS_CELLS = 2**19, 2**25
# Pairs of strings per call. While one thread reads its strings, which needs the GIL, another compares its own.
_PAIRS = 2048

#: Codes and starts, as from `text.pack`.
Packed = tuple[np.ndarray, np.ndarray]


def _numbering(strings: Any) -> dict[Any, int]:
    return dict(zip(set().union(*strings), count()))


def _paired_distances(Y_true: Array, Y_pred: Array) -> np.ndarray:
    strings = Y_true.tolist() + Y_pred.tolist()
    return text.paired_distances(*(text.pack_text(strings) or text.pack(strings, _numbering(Y_true))))


class Panel:
    """Strings sorted by length and laid side by side in blocks, as the compiled loops take them."""

    def __init__(self, strings: Array, numbering: dict[Any, int]) -> None:
        codes, starts = text.pack(strings.tolist(), numbering)
        self.a, self.lengths = len(numbering), starts[1:] - starts[:-1]
        self.order = self.lengths.argsort(kind="stable")
        self.bounds = starts_of(np.maximum.reduceat(self.lengths[self.order], np.arange(0, len(strings), edit.BLOCK)))
        self.symbols = np.full((self.bounds[-1] + 1, edit.BLOCK), -1, np.int32)
        edit.lay_out(codes, starts, self.order, self.bounds, self.symbols)

    def workspace(self, capacity: int = 0) -> edit.Workspace:
        """What one thread computes with, for a search over strings of at most ``capacity`` symbols."""
        return edit.Workspace(self.symbols, self.bounds, self.order, self.a, capacity)

    def distances(self, strings: Packed) -> np.ndarray:
        """The distance from each of ``strings`` to each of the panel's, shape (c, u)."""
        (codes, starts), c = strings, len(strings[1]) - 1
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
        if len(Y_true) != len(Y_pred):
            raise ValueError(f"Y_true has {len(Y_true)} rows, but Y_pred has {len(Y_pred)}. Give one per row.")
        if len(Y_true) > 2 * _PAIRS:
            return Rows(Y_true, Y_pred).map(_paired_distances, _PAIRS)
        return _paired_distances(Y_true, Y_pred)

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        is_fitted = Y is getattr(self, "anchors_", None)
        if max(map(len, Z if is_fitted else chain(Y, Z))) > _LONGEST_IN_TABLE:
            return super().pairwise(Y, Z)
        numbering = self._numbering if is_fitted else _numbering(Y)
        return (self._panel if is_fitted else Panel(Y, numbering)).distances(text.pack(Z.tolist(), numbering)).T

    def fit(self, Y: Array) -> Self:
        self.fit_encode(Y)
        return self

    def fit_encode(self, Y: Array) -> Array:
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
        # Tuples of symbols are their own keys.
        columns: dict[Any, int] = {}
        found = np.array([columns.setdefault(string, len(columns)) for string in Y.tolist()])
        self.anchors_ = object_array(columns)
        if self._labels is None:
            alphabet = Alphabet.found_in(object_array(set().union(*columns)))
        else:
            alphabet = Alphabet.declared(self._labels)
        self.symbols_ = label_array(alphabet.labels, "labels").tolist()
        self._numbering = dict(zip(self.symbols_, count()))
        self._panel = Panel(self.anchors_, self._numbering)
        needed = thread_count() * (self.max_length_ + 8) * (64 * (longest + 1) + 16 * len(self.symbols_))
        require_memory(needed, "The search over strings", "Lower max_length or n_jobs.")
        cells = self._panel.symbols.size * (int(lengths.sum()) / len(Y) + 1)
        self.decode_block = int(min(max(_SEARCH_CELLS / cells, 4), 256))
        return ones_at(found, np.arange(len(Y) + 1), len(columns), np.float64)

    @property
    def anchor_lengths(self) -> np.ndarray:
        """The length of each anchor."""
        return self._panel.lengths

    def admits(self, Z: Array) -> np.ndarray:
        return np.array([len(z) <= self.max_length_ and all(map(self._numbering.__contains__, z)) for z in Z], bool)

    def own_risks(self, G: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The risks of each query's own admitted strings ``Z``, shape (q, s)."""
        out = np.empty(Z.shape)
        self._panel.workspace().risks(self._weights(G, len(Z)), *self._pack_admitted(Z.ravel().tolist()), out)
        return out

    def refine(self, G: np.ndarray, start: Array) -> Decoded:
        return Decoded(self.descend(G, start[:, None])[0], exact=False)

    def descend(self, G: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Edit each query's ``starts`` (q, s) until no single edit helps. Return the best results and their risks."""
        q = len(starts)
        found, lengths, risks = np.empty((q, self.max_length_ + 1), np.int32), np.empty(q, np.int64), np.empty(q)
        strings = self._pack_admitted(starts.ravel().tolist())
        self._panel.workspace(self.max_length_).descend(self._weights(G, q), *strings, found, lengths, risks)
        symbol = self.symbols_.__getitem__
        rows = zip(found[:, : lengths.max()].tolist(), lengths.tolist(), strict=True)
        return object_array(tuple(map(symbol, codes[:length])) for codes, length in rows), risks

    def best_edits(self, G: np.ndarray, Z: list[Any], k: int) -> list[dict[Any, float]]:
        """For each query, the ``k`` best strings one edit from its own, or all if there are fewer, and their risks."""
        a, longest = len(self.symbols_), max(map(len, Z))
        added = [*zip(self.symbols_), *zip(self.symbols_), ()]
        edits = np.full((len(Z), min(k, (longest + 1) * len(added))), -1)
        risks, strings = np.empty(edits.shape), self._pack_admitted(Z)
        workspace = self._panel.workspace(min(self.max_length_, longest + 1))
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
        codes, starts = text.pack(strings, self._numbering)
        if max(map(len, strings)) > self.max_length_ or codes[:-1].max(initial=-1) >= len(self.symbols_):
            raise ValueError(f"A search must start from at most {self.max_length_} of the training symbols.")
        return codes, starts
