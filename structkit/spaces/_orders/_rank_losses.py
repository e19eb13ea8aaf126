"""Losses between rankings. True rankings hold midranks, or the user's own ranks in rows with NaN."""

from collections.abc import Iterator

import numpy as np

from ..._decoders import assignment
from ..._decoders.ranks import reversed_share
from ..._saving import saves
from ...parallel import spans
from ._order_loss import OrderLoss, PairLoss, reciprocal, require_several_items
from ._permutations import assigned_ranks, kbest_assignments, kbest_sorted, sorted_ranks, tied_spans

# Coordinates of the anchors that are held at once.
_BLOCK_ENTRIES = 2**19


class Kendall(PairLoss):
    """The share of the pairs ordered in the true ranking that the prediction reverses."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return reversed_share(np.asarray(Y_true, np.float64), tied_spans(Y_pred)[0].astype(np.int64))

    def require_something_to_learn(self, Y: np.ndarray) -> None:
        """Refuse training outputs of which none orders a pair."""
        _require_ordered_pair(Y)

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        pairs = np.sum(tied_spans(Y)[0] - 1, axis=1, where=~np.isnan(Y))
        ranks, share = np.ascontiguousarray(Y.T), reciprocal(pairs)
        for item in range(self.n_items_ - 1):
            own, later = ranks[item], ranks[item + 1 :]
            yield (((own < later).view(np.int8) - (own > later).view(np.int8)) * share).T
        yield (pairs > 0)[:, None] * 1.0


class PlacementLoss(OrderLoss):
    """The mean, over the ranked items, of a cost for the place that each is given. Decoded by assignment."""

    # Whether a wrong place costs 1, and not its distance.
    _is_binary = False

    def require_something_to_learn(self, Y: np.ndarray) -> None:
        """Refuse training outputs of which none orders a pair or, beside NaN, gives an item its place."""
        unranked = np.isnan(Y)
        if (unranked.any(axis=1) == unranked.all(axis=1)).all():
            _require_ordered_pair(Y)

    def decode(self, G: np.ndarray) -> np.ndarray:
        """The best assignment of items to places. Exact."""
        return assigned_ranks(self._placement_costs(G))

    def _placement_costs(self, G: np.ndarray) -> np.ndarray:
        return self._expected(G).reshape(len(G), self.n_items_, self.n_items_)

    def _width(self, Y: np.ndarray) -> int:
        return self.n_items_**2

    def _coordinates(self, Y: np.ndarray) -> Iterator[np.ndarray]:
        places, m = _true_places(Y), self.n_items_
        for items in spans(m, max(1, _BLOCK_ENTRIES // Y.size) if self.anchored else m):
            first, last, share = (np.asarray(table[:, items], np.float64).ravel() for table in places)
            yield assignment.place_costs(first, last, share, m, self._is_binary).reshape(len(Y), -1)

    def _costs(self, Z: np.ndarray) -> np.ndarray:
        return (Z[:, :, None] == np.arange(1, self.n_items_ + 1)).reshape(len(Z), -1).astype(np.float64)

    def _kbest(self, G: np.ndarray, k: int) -> np.ndarray:
        return kbest_assignments(self._placement_costs(G), k)

    def _seconds_per_query(self) -> float:
        return 2e-8 * self.n_items_**2 + 1e-10 * self.n_items_**3


class Footrule(PlacementLoss):
    """The mean absolute difference of the ranks."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return _mean_of_ranked(np.abs(np.subtract(Y_true, Y_pred, dtype=np.float64)))


class PermutationHamming(PlacementLoss):
    """The share of items in a wrong place. Tied items may take each other's places."""

    _is_binary = True

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        first, last, share = _true_places(Y_true)
        return (((Y_pred < first) | (Y_pred > last)) * share).sum(axis=1)


@saves("complete_")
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
        return kbest_sorted(-G[:, : self.n_items_], -np.arange(float(self.n_items_)), k)

    def _seconds_per_query(self) -> float:
        return OrderLoss._seconds_per_query(self) if self.complete_ else super()._seconds_per_query()


def _require_ordered_pair(Y: np.ndarray) -> None:
    require_several_items(Y)
    if not (np.fmin.reduce(Y, axis=1) < np.fmax.reduce(Y, axis=1)).any():
        raise ValueError(
            "No row of Y ranks one item above another, so there is nothing to learn. Give rows with two different "
            "ranks. If the items with NaN come after the ranked ones, use Rankings(missing='last')."
        )


def _mean_of_ranked(costs: np.ndarray) -> np.ndarray:
    """Each row's mean over the items that are not NaN, or 0."""
    ranked = ~np.isnan(costs)
    return costs.mean(axis=1) if ranked.all() else np.nansum(costs, axis=1) * reciprocal(ranked.sum(axis=1))


def _true_places(Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and last place that each item may take, and its weight in its row: 0 if it is not ranked."""
    (first, last), ranked = tied_spans(Y), ~np.isnan(Y)
    counts = ranked.sum(axis=1, keepdims=True)
    if not ranked.all():
        given = ranked & (counts < Y.shape[1])
        first, last = np.where(given, Y, first), np.where(given, Y, last)
    return first, last, ranked * reciprocal(counts)
