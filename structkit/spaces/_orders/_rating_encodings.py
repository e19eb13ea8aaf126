"""Encodings of the losses on ratings, one for each way in which the risk depends on the ranking."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from ..._backend._batches import dense
from ..._backend._memory import require_memory
from ..._base import Array, IncompatibleError
from ..._decoders import arc_set, precision, subsets, swaps
from ..._saving import saves
from .._decode._answers import Decoded
from . import _rated_lists
from ._item_tables import (
    append_columns,
    entries,
    per_entry,
    refuse_rows,
    row_totals,
    with_data,
    with_gaps,
    without_gaps,
)
from ._order_loss import OrderLoss, PairLoss, require_items
from ._pair_orders import margin_tables
from ._permutations import kbest_by_swaps, kbest_sorted, lead_with, sorted_ranks
from ._rating_losses import AveragePrecision, Pairwise, RatingLoss, has_gaps


class EncodedRatingLoss(OrderLoss):
    """A loss on ratings, with an encoding that suits the training data."""

    _is_dense = False

    def __init__(self, loss: Any) -> None:
        self.loss = loss

    def __call__(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        return self.loss(Y_true, Y_pred)

    def require_something_to_learn(self, Y: Array) -> None:
        """Refuse training ratings against which every ranking scores as perfect."""
        self.loss.require_something_to_learn(Y)

    def encode(self, Y: Array) -> Array:
        """The coordinates of each row of ratings or, when anchored, its one-hot row."""
        return super().encode(without_gaps(Y))

    def decode(self, G: np.ndarray) -> Array | Decoded:
        """The ranking of all items for each query."""
        return self.decode_items(G, np.ones((len(G), self.n_items_), dtype=bool))

    def decode_items(self, G: np.ndarray, chosen: np.ndarray) -> Array | Decoded:
        """Rank the items that ``chosen`` marks for each query. The others follow them, in column order."""
        places = np.full(chosen.shape, np.nan)
        exact, converged = np.ones((2, len(G)), dtype=bool)
        for query in np.flatnonzero(chosen.any(axis=1)):
            items = np.flatnonzero(chosen[query])
            places[query, items], exact[query], converged[query] = self._rank(G[query], items)
        return Decoded(sorted_ranks(places), exact, converged)

    def _rank(self, estimate: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        """The ranks of some items for one query, and whether they are exact and converged."""
        raise NotImplementedError


class SortedUtilities(EncodedRatingLoss):
    """A risk that is linear in one utility per item, so that sorting is exact."""

    def encode(self, Y: Array) -> Array:
        """The utility of each item, and last whether the row has any."""
        require_items(Y, self.n_items_, "Y")
        require_complete(self.loss, Y)
        utilities = self.loss.utilities(Y)
        return append_columns(utilities, informative(utilities))

    def decode(self, G: np.ndarray) -> np.ndarray:
        """Sort the estimated utilities."""
        return sorted_ranks(self._utilities(G), largest_first=True)

    def decode_items(self, G: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return sorted_ranks(np.where(chosen, -self._utilities(G), np.nan))

    def _utilities(self, G: np.ndarray) -> np.ndarray:
        return G[:, :-1]

    def _width(self, Y: Array) -> int:
        return self.n_items_ + 1

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return np.column_stack([-self.loss.worth(self.n_items_)[Z - 1], np.full(len(Z), self.loss.offset)])

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        return kbest_sorted(self._utilities(G), self.loss.worth(self.n_items_), k)

    def _risks(self, G: np.ndarray, listed: np.ndarray) -> np.ndarray:
        return self.loss.offset * G[:, -1:] - swaps.earned(self._utilities(G), self.loss.worth(self.n_items_), listed)


@saves("shares_")
class RatedPairs(EncodedRatingLoss, PairLoss):
    """Pairwise disagreement on ratings with gaps, decoded by a feedback arc set."""

    def decode(self, G: np.ndarray, draft: bool = False) -> Array | Decoded:
        """Exact while no strong component has more than 20 items."""
        return PairLoss.decode(self, G, draft)

    def _coordinates(self, Y: sparse.csr_array) -> Iterator[np.ndarray]:
        shares = with_data(Y, self.loss.shares(Y))
        table = with_gaps(shares)
        for item in range(self.n_items_ - 1):
            yield np.nan_to_num(table[:, item, None] - table[:, item + 1 :], copy=False)
        yield informative(shares)[:, None]

    def _expected(self, G: np.ndarray) -> np.ndarray:
        if not self.anchored:
            return G
        margins = [squareform(self._margins(weights, np.arange(self.n_items_)), checks=False) for weights in G]
        return np.column_stack([margins, G @ informative(self.shares_)])

    def fit(self, Y: sparse.csr_array) -> Self:
        """Choose the encoding. An anchored one keeps the scaled ratings of the training outputs."""
        super().fit(Y)
        if self.anchored:
            self.shares_ = with_data(self.anchors_, self.loss.shares(self.anchors_))
        return self

    def _margins(self, estimate: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.anchored:
            return margin_tables(estimate[None], self.n_items_, np.arange(1), items[None])[0]
        shares = self.shares_[:, items]
        totals = _weighted_products(shares, estimate)
        return totals - totals.T

    def _rank(self, estimate: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        pairs = squareform(self._margins(estimate, items), checks=False)
        (ranks,), (exact,), (converged,) = arc_set.best_ranks(pairs[None], len(items))
        return ranks, exact, converged


@saves("shares_")
class RelevantPairs(EncodedRatingLoss):
    """Average precision. Its coordinates say which pairs of items a <= b are both relevant."""

    def fit(self, Y: sparse.csr_array) -> Self:
        """Choose the encoding. An anchored one keeps the relevant items of the training outputs."""
        super().fit(Y)
        if self.anchored:
            self.shares_ = with_data(self.anchors_, self.loss.shares(self.anchors_)).copy()
            self.shares_.eliminate_zeros()
        return self

    def decode(self, G: np.ndarray) -> Array | Decoded:
        """Exact up to 20 items."""
        ranks, converged = precision.best_ranks(self._gains(G, np.arange(self.n_items_)))
        return Decoded(ranks, self.n_items_ <= arc_set.EXACT_ITEMS, converged)

    def _width(self, Y: sparse.csr_array) -> int:
        return math.comb(self.n_items_ + 1, 2) + 1

    def _coordinates(self, Y: sparse.csr_array) -> Iterator[np.ndarray]:
        require_complete(self.loss, Y)
        shares = with_data(Y, self.loss.shares(Y)).toarray()
        for item in range(self.n_items_):
            yield (shares[:, item, None] > 0) * shares[:, item:]
        yield shares.any(axis=1, keepdims=True)

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        first, second = np.triu_indices(self.n_items_)
        return np.column_stack([-1 / np.maximum(Z[:, first], Z[:, second]), np.ones(len(Z))])

    def _gains(self, G: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For each query, the symmetric matrix of the coordinates of these items."""
        if self.anchored:
            shares = self.shares_[:, items]
            return np.array([_weighted_products(shares, weights) for weights in G])
        first, second = np.minimum.outer(items, items), np.maximum.outer(items, items)
        return G.take(first * (2 * self.n_items_ - first - 1) // 2 + second, axis=1)

    def _rank(self, estimate: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        (ranks,), (converged,) = precision.best_ranks(self._gains(estimate[None], items))
        return ranks, len(items) <= arc_set.EXACT_ITEMS, converged

    def _kbest(self, G: np.ndarray, k: int) -> Array | Decoded:
        all_gains, discounts = self._gains(G, np.arange(self.n_items_)), self.loss.discounts(self.n_items_)
        best, converged = precision.best_ranks(all_gains)
        if self.n_items_ <= arc_set.EXACT_ITEMS:
            return lead_with(best, subsets.best_orders(all_gains, discounts, k))
        listed = kbest_by_swaps(best, lambda query, order: _precision_swap_costs(all_gains[query], discounts, order), k)
        return Decoded(listed, False, converged)

    def _seconds_per_query(self) -> float:
        m = self.n_items_
        return 5e-8 * m**2 + (1e-9 * 2**m if m <= arc_set.EXACT_ITEMS else 0)


@saves("shares_")
class RatedLists(EncodedRatingLoss):
    """NDCG or average precision over each row's own items. Places then differ from row to row: it is anchored."""

    def fit(self, Y: sparse.csr_array) -> Self:
        """Keep the distinct training outputs."""
        if self.explicit:
            raise IncompatibleError(
                f"{self.loss!r} has no finite encoding on ratings with gaps, so it needs a linear smoother such as "
                "KernelRidge without an operator. Use one, or Relevance(completion='auto')."
            )
        super().fit(Y)
        self.anchored_ = True
        super(OrderLoss, self).fit(Y)
        self.shares_ = with_data(self.anchors_, self.loss.shares(self.anchors_))
        return self

    def _width(self, Y: sparse.csr_array) -> int:
        return self.n_items_

    def _lists(self, weights: np.ndarray, items: np.ndarray) -> _rated_lists.Lists:
        shares = self.shares_[:, items]
        rows = np.flatnonzero((weights != 0) & (informative(shares) > 0))
        require_memory(64 * len(rows) * len(items), f"Decoding {self.loss!r}", "Use Relevance(completion='auto').")
        table = with_gaps(shares[rows])
        hits = (table > 0) & isinstance(self.loss, AveragePrecision)
        gains = np.nan_to_num(table) * weights[rows, None]
        return _rated_lists.Lists(table == table, hits, gains, self.loss.discounts(len(items) + 1))

    def _rank(self, estimate: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        listed, exact, converged = _rated_lists.kbest(self._lists(estimate, items), 1)
        return listed[0], exact, converged

    def _kbest(self, G: np.ndarray, k: int) -> Decoded:
        found = [_rated_lists.kbest(self._lists(weights, np.arange(self.n_items_)), k) for weights in G]
        listed, exact, converged = map(np.array, zip(*found, strict=True))
        return Decoded(lead_with(self.decode(G).outputs, listed) if exact.all() else listed, exact, converged)

    def _seconds_per_query(self) -> float:
        return 0.03 + 1e-7 * self.n_items_ * self.anchors_.nnz


def literal_encoding(loss: RatingLoss, Y: Array) -> EncodedRatingLoss:
    """The fitted encoding whose risk is exactly the weighted loss against the ratings ``Y``."""
    kind: type[EncodedRatingLoss]
    if loss.unrated == "ignored" and has_gaps(Y):
        kind = RatedPairs if isinstance(loss, Pairwise) else RatedLists
    else:
        kind = RelevantPairs if isinstance(loss, AveragePrecision) else SortedUtilities
    encoded = kind(loss)
    encoded.explicit = loss.explicit
    return encoded.fit(Y if kind is SortedUtilities else without_gaps(Y))


def require_complete(loss: RatingLoss, Y: Array) -> None:
    """Refuse gaps that would change the places, for an encoding that was chosen because there were none."""
    if loss.unrated == "ignored" and has_gaps(Y):
        gaps = np.diff(Y.indptr)[:, None] < Y.shape[1]
        refuse_rows(gaps, "Y", "has unrated items, but the training outputs had none. Fit on outputs that include it.")


def informative(utilities: Array) -> np.ndarray:
    """1 for each row in which some ranking costs something, else 0."""
    return np.sign(row_totals(utilities, np.abs(entries(utilities))))


def _weighted_products(shares: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    """``P[a, b]``: the weighted sum of the shares of item ``a``, over the rows that store item ``b``."""
    left, right = with_data(shares, shares.data * per_entry(shares, weights)), with_data(shares, np.ones(shares.nnz))
    if 20 * shares.nnz > shares.shape[0] * shares.shape[1]:  # BLAS then wins, zeros and all
        left, right = left.toarray(), right.toarray()
    return np.ascontiguousarray(dense(left.T @ right))


def _precision_swap_costs(gains: np.ndarray, discounts: np.ndarray, order: np.ndarray) -> np.ndarray:
    ordered = gains[np.ix_(order, order)]
    held = np.tril(ordered).sum(axis=1)
    return np.diff(discounts) * (np.diff(held) - np.diagonal(ordered, 1))
