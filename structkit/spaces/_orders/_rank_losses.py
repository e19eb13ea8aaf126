"""Losses between rankings. True rankings hold midranks, or the user's own ranks in rows with NaN."""

import math
from collections.abc import Iterator

import numpy as np

from ..._data._validation import all_finite
from ..._decoders import assignment, kendall
from ...parallel import spans
from ._item_tables import are_permutations
from ._order_loss import OrderLoss, PairLoss, reciprocal
from ._permutations import assigned_ranks, kbest_assignments, kbest_sorted, sorted_ranks, tied_spans

# Coordinates of the anchors that are held at once.
_BLOCK_ENTRIES = 2**19


class Kendall(PairLoss):
    """The share of the pairs ordered in the true ranking that the prediction reverses."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return kendall.reversed_share(*(np.ascontiguousarray(Y, np.float64) for Y in (Y_true, Y_pred)))

    def _of_permutations(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return kendall.inverted_share(true, predicted) if true.shape[1] <= kendall.MASK_ITEMS else self(true, predicted)

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        Y, m = np.ascontiguousarray(Y, np.float64), self.n_items_
        pairs = kendall.ordered_pairs(Y)
        for items in _item_spans(self, Y):
            width = math.comb(m - items.start, 2) - math.comb(m - items.stop, 2) + (items.stop == m)
            margins = np.empty((len(Y), width))
            kendall.pair_margins_inplace(Y, pairs, items.start, items.stop, margins)
            yield margins


class PlacementLoss(OrderLoss):
    """The mean, over the ranked items, of a cost for the place that each is given. Decoded by assignment."""

    # Whether a wrong place costs 1, and not its distance.
    _is_binary = False

    def decode(self, G: np.ndarray) -> np.ndarray:
        """The best assignment of items to places. Exact."""
        return assigned_ranks(self._placement_costs(G))

    def _placement_costs(self, G: np.ndarray) -> np.ndarray:
        return self._expected(G).reshape(len(G), self.n_items_, self.n_items_)

    def _width(self, Y: np.ndarray) -> int:
        return self.n_items_**2

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        places = _true_places(Y)
        for items in _item_spans(self, Y):
            yield assignment.place_costs(np.ascontiguousarray(places[:, :, items]), self.n_items_, self._is_binary)

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return (Z[:, :, None] == np.arange(1, self.n_items_ + 1)).reshape(len(Z), -1).astype(np.float64)

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        return kbest_assignments(self._placement_costs(G), k)

    def _seconds_per_query(self) -> float:
        return 2e-8 * self.n_items_**2 + 1e-10 * self.n_items_**3


class Footrule(PlacementLoss):
    """The mean absolute difference of the ranks."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        gaps = np.subtract(Y_true, Y_pred, dtype=np.float64)
        return _mean_of_ranked(np.abs(gaps, out=gaps))

    def _of_permutations(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return assignment.footrule(true, predicted)


class PermutationHamming(PlacementLoss):
    """The share of items in a wrong place. Tied items may take each other's places."""

    _is_binary = True

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        first, last, share = _true_places(Y_true)
        return (((Y_pred < first) | (Y_pred > last)) * share).sum(axis=1)

    def _of_permutations(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return _mean_of_ranked((true != predicted).astype(np.float64))


class Spearman(PlacementLoss):
    """The mean squared difference of the ranks. Without missing ranks, sorting the mean ranks minimises it."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return _mean_of_ranked(np.subtract(Y_true, Y_pred, dtype=np.float64) ** 2)

    def decode(self, G: np.ndarray) -> np.ndarray:
        """Sort or, if the training ranks have gaps, assign. Exact."""
        return sorted_ranks(G[:, : self.n_items_]) if self.complete_ else super().decode(G)

    def _placement_costs(self, G: np.ndarray) -> np.ndarray:
        m = self.n_items_
        places = np.arange(1, m + 1)
        return G[:, m:-1, None] * places**2 - 2 * G[:, :m, None] * places

    def _width(self, Y: np.ndarray) -> int:
        self.complete_ = not np.isnan(Y).any()
        return self.n_items_ * (1 if self.complete_ else 2) + 1

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        first, last, share = _true_places(Y)
        ranks = (first + last) / 2
        squares = (share * ranks**2).sum(axis=1, keepdims=True)
        yield share * ranks
        if not self.complete_:
            yield from (share, squares)
        elif share.all():
            yield squares + np.mean(np.arange(1.0, self.n_items_ + 1) ** 2)
        else:
            raise ValueError(
                f"Y row {share.all(axis=1).argmin()} has NaN, but the training rankings had none. "
                "Fit on outputs that include it."
            )

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return np.column_stack([-2.0 * Z, *(() if self.complete_ else [Z**2]), np.ones(len(Z))])

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        if not self.complete_:
            return super()._kbest(G, k)
        return kbest_sorted(-G[:, : self.n_items_], -np.arange(self.n_items_), k)

    def _seconds_per_query(self) -> float:
        return OrderLoss._seconds_per_query(self) if self.complete_ else super()._seconds_per_query()


def _item_spans(loss: OrderLoss, Y: np.ndarray) -> list[slice]:
    """The items whose coordinates are formed at once: all of them, unless the loss is too wide to store them."""
    return spans(loss.n_items_, max(1, _BLOCK_ENTRIES // Y.size) if loss.anchored else loss.n_items_)


def _mean_of_ranked(costs: np.ndarray) -> np.ndarray:
    """Each row's mean over the items that are not NaN, or 0."""
    means = np.einsum("ij->i", costs) / costs.shape[1]
    if (partial := np.isnan(means)).any():
        means[partial] = np.nansum(costs[partial], axis=1) * reciprocal((~np.isnan(costs[partial])).sum(axis=1))
    return means


def _true_places(Y: np.ndarray) -> np.ndarray:
    """The first and last place that each item may take, and its weight in its row: 0 if it is not ranked."""
    places = np.empty((3, *Y.shape))
    places[:2], places[2] = Y if are_permutations(Y) else tied_spans(Y), 1 / Y.shape[1]
    if not all_finite(Y):
        ranked = ~np.isnan(Y)
        partial = ~ranked.all(axis=1)
        places[:2, partial] = np.where(ranked[partial], Y[partial], 1)
        places[2] = ranked * reciprocal(ranked.sum(axis=1, keepdims=True))
    return places
