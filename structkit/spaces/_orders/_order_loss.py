"""What the losses that predict a ranking share: bounded encodings, risks and k-best lists."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Self

import numpy as np

from ..._backend._batches import stack
from ..._backend._memory import require_memory
from ..._base import Array
from ..._decoders import arc_set
from ..._saving import saves
from ...parallel import spans
from .._decode._answers import Decoded, flagged
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder, Direct, Queries, in_blocks
from .._decode._times import times
from .._loss import BilinearLoss
from ._pair_orders import kbest_by_margins

# Coordinates are stored for each sample up to this width, or up to the number of samples.
_WIDEST = 2**12
# Float64 entries of scratch space for one call, and of the anchors' coordinates that are kept between calls.
_SCRATCH_ENTRIES, _KEPT_ENTRIES = 2**24, 2**22
# Forming the anchors' coordinates costs about as much as using them for this many queries.
_SHARED_QUERIES = 64


@saves("width_", "anchored_", "n_items_")
class OrderLoss(BilinearLoss):
    """A loss whose predictions are ranks 1..m, and whose risk is linear in known coordinates.

    Coordinates for pairs of items soon outnumber the samples. The loss then becomes anchored, and sums the
    coordinates of the training outputs for a few queries at a time.

    Attributes
    ----------
    n_items_ : int
        The number of items, m.
    width_ : int
        The number of coordinates, whether or not they are stored.
    """

    # Whether an output has most of the coordinates. Ratings with gaps have few, and sum them their own way.
    _is_dense = True
    #: Whether ``decode(G, draft=True)`` cuts the search short.
    can_draft = False

    @property
    def anchored(self) -> bool:
        """Whether `fit` chose one column per training output, as fewer than the coordinates."""
        return vars(self).get("anchored_", False)

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        """Queries that take about 0.05 s, and whose coordinates fit in the scratch space."""
        fewest = _SHARED_QUERIES if self.anchored and self._is_dense else 1
        block = max(fewest, min(4096, int(0.05 / self._seconds_per_query())))
        return max(1, min(block, _SCRATCH_ENTRIES // self.width_))

    def fit(self, Y: Array) -> Self:
        """Choose the encoding from the shape of the training outputs."""
        self.__dict__.pop("_kept_coordinates", None)
        n, self.n_items_ = Y.shape
        self.width_ = self._width(Y)
        is_wide = self.width_ > max(_WIDEST, n, 2 * self.n_items_ + 1)
        self.anchored_ = is_wide and not self.explicit
        if is_wide:
            require_memory(
                8 * self.width_ * (8 if self.anchored_ else 2 * n),
                f"Ranking {self.n_items_:,} items under {self!r}",
                "Rank fewer items, or use a loss that sorts, such as 'spearman' or 'ndcg'."
                + " A linear smoother such as KernelRidge needs far less." * self.explicit,
            )
        return super().fit(Y)

    def encode(self, Y: Array) -> Array:
        """The coordinates of each output or, when anchored, its one-hot row."""
        require_items(Y, self.n_items_, "Y")
        return super().encode(Y) if self.anchored else _joined(list(self._coordinates(Y)))

    def decoder(self, training: TrainingOutputs) -> Decoder:
        decoder = _OrderDecoder(self, training)
        if self.anchored and self._is_dense:  # the blocks are long because they are slow
            decoder.scored_blocks = 8
        return decoder

    def coefficients(self, Z: np.ndarray) -> np.ndarray:
        """What each column of the encoding adds to the risk of each ranking, shape (r, c)."""
        if not self.anchored:
            return self._costs(Z).T
        if not self._is_dense:
            return self.pairwise(self.anchors_, Z)
        table = np.zeros((len(self.anchors_), len(Z)))
        for span in spans(len(Z), max(1, _SCRATCH_ENTRIES // self.width_)):
            costs, stop = self._costs(Z[span]).T, 0
            for block in self._anchor_coordinates():
                table[:, span] += block @ costs[stop : (stop := stop + block.shape[1])]
        return table

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        """The ``k`` best rankings of each query as one flat batch, and their risks, shape (q, k)."""
        m = self.n_items_
        k = min(k, math.factorial(min(m, 20)))
        require_memory(8 * k * m * (2 * len(G) + 8), f"Listing {k:,} rankings per query", "Lower k.")
        found = []
        for span in spans(len(G), max(1, min(self.decode_block, _SCRATCH_ENTRIES // (4 * k * max(m, G.shape[1]))))):
            listed, *flags = flagged(self._kbest(G[span], k))
            listed, risks = self._in_order(G[span], listed, self._risks(G[span], listed))
            found.append((Decoded(listed.reshape(-1, m), *flags), risks))
        return stack(found)

    def _risks(self, G: np.ndarray, listed: np.ndarray) -> np.ndarray:
        """The risks (q, k) of each query's own rankings (q, k, m)."""
        table = self.coefficients(listed.reshape(-1, self.n_items_)).T
        return np.einsum("qkr,qr->qk", table.reshape(*listed.shape[:2], -1), G)

    def _in_order(self, G: np.ndarray, listed: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sort the lists in place. Rounding must not reorder ties, so only a clear gain moves a ranking up."""
        if len(rows := np.flatnonzero((risks[:, 1:] < risks[:, :-1]).any(axis=1))):
            rounding = 1e-12 * np.einsum("rq,qr->q", np.abs(self.coefficients(listed[rows, 0])), np.abs(G[rows]))
            order = np.argsort(risks[rows] + rounding[:, None] * np.arange(risks.shape[1]), axis=1, kind="stable")
            listed[rows] = listed[rows[:, None], order]
            risks[rows] = np.maximum.accumulate(risks[rows[:, None], order], axis=1)
        return listed, risks

    def _expected(self, G: np.ndarray) -> np.ndarray:
        """The weighted sum of the coordinates for each query, shape (q, width)."""
        return _joined([times(G, block) for block in self._anchor_coordinates()]) if self.anchored else G

    def _anchor_coordinates(self) -> Iterable[np.ndarray]:
        is_small = self.anchors_.shape[0] * self.width_ <= _KEPT_ENTRIES
        return [self._kept_coordinates] if is_small else self._coordinates(self.anchors_)

    @cached_property
    def _kept_coordinates(self) -> np.ndarray:
        return _joined(list(self._coordinates(self.anchors_)))

    def _width(self, Y: Array) -> int:
        """The number of coordinates. It may also record what else the encoding depends on."""
        raise NotImplementedError

    def _coordinates(self, Y: Array) -> Iterator[np.ndarray]:
        """The coordinates of the outputs, a few columns at a time."""
        raise NotImplementedError

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        """What multiplies the coordinates to give the loss of each prediction, shape (c, width)."""
        raise NotImplementedError

    def _kbest(self, G: np.ndarray, k: int) -> Array | Decoded:
        """Distinct rankings, shape (q, k, m), of which the first is that of `decode`."""
        raise NotImplementedError

    def _seconds_per_query(self) -> float:
        """A rough cost of `decode`; by default that of a sort."""
        return 1e-8 * self.n_items_


class _OrderDecoder(Direct):
    def require_something_to_learn(self) -> None:
        self.loss.require_something_to_learn(self.training.batch)

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        decode = partial(self.loss.decode, draft=True) if queries.draft and self.loss.can_draft else self.loss.decode
        return in_blocks(decode, self.loss.decode_block, G)

    def surely_exceeds(self, estimate: np.ndarray, gap: float, count: int) -> bool:
        # Swaps of neighbours that share no item add their costs, so s cheap ones make 2 ** s rankings.
        if (needed := count.bit_length()) > (swaps := self.loss.n_items_ // 2):
            return False
        best, firsts = flagged(self.loss.decode(estimate[None])).outputs, 2 * np.arange(-1, swaps)[:, None] + 1
        risks = self.loss._risks(estimate[None], (best + (best == firsts) - (best == firsts + 1))[None])[0]
        return bool(np.sort(risks[1:] - risks[0])[:needed].clip(0).sum() < gap)


class PairLoss(OrderLoss):
    """A loss that charges for each reversed pair.

    The coordinates are the margins of the pairs a < b, whose absolute values sum to 1, and last that sum:
    it is 0 for an output that orders no pair.
    """

    can_draft = True

    def decode(self, G: np.ndarray, draft: bool = False) -> Array | Decoded:
        """A minimum feedback arc set: exact while no strong component has more than 20 items."""
        return Decoded(*arc_set.best_ranks(np.ascontiguousarray(self._expected(G)), self.n_items_, draft))

    def _width(self, Y: Array) -> int:
        return math.comb(self.n_items_, 2) + 1

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        first, second = np.triu_indices(self.n_items_, 1)
        return np.column_stack([np.sign(Z[:, first] - Z[:, second]), np.ones(len(Z))]) / 2

    def _kbest(self, G: np.ndarray, k: int) -> Array | Decoded:
        return kbest_by_margins(np.ascontiguousarray(self._expected(G)), self.n_items_, k)

    def _risks(self, G: np.ndarray, listed: np.ndarray) -> np.ndarray:
        if self.anchored:
            return super()._risks(G, listed)
        first, second = np.triu_indices(self.n_items_, 1)
        ranks = listed.astype(np.min_scalar_type(self.n_items_))
        reversed_margins = np.einsum("qkr,qr->qk", ranks[..., first] > ranks[..., second], G[:, :-1])
        return reversed_margins + (G[:, -1:] - G[:, :-1].sum(axis=1, keepdims=True)) / 2

    def _seconds_per_query(self) -> float:
        m = self.n_items_
        return 2e-8 * m**2 + (2e-9 * 2**m if m <= arc_set.EXACT_ITEMS else 1e-3)


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(blocks[0] if len(blocks) == 1 else np.hstack(blocks))


def require_items(Y: Array, m: int, name: str, source: str = "the training outputs") -> None:
    """Refuse a batch that has another number of items than ``source``."""
    if Y.shape[1] != m:
        raise ValueError(f"{name} has {Y.shape[1]} items, but there are {m} in {source}. Give one column per item.")


def require_several_items(Y: Array) -> None:
    """Refuse a table of one item, whose only ranking would always score as perfect."""
    if Y.shape[1] == 1:
        raise ValueError(
            "Y has one column, so there is one item and nothing to rank. Give a row per query and a column per "
            "item. To predict one grade for each row, use Ordinal."
        )


def reciprocal(values: np.ndarray) -> np.ndarray:
    """One over each value, and 0 for 0: an output that says nothing costs nothing."""
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values != 0)
