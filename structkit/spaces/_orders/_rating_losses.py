"""Losses of a ranking against ratings. Ratings are a full table, or a CSR array of those that are given."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._base import Array, IncompatibleError, check_choice, check_count, check_number
from ..._decoders import ratings
from .._loss import Loss
from ._item_tables import (
    entries,
    entry_rows,
    offsets,
    per_entry,
    refuse_entries,
    row_sizes,
    row_totals,
    with_data,
    within_rows,
    without_gaps,
)
from ._order_loss import reciprocal, require_several_items
from ._permutations import midranks, sorted_ranks

__all__ = ["NDCG", "AveragePrecision"]


class RatingLoss(Loss):
    """The definition of a loss on ratings. `Relevance` chooses its encoding, which depends on the gaps in the data.

    For complete ratings, ``offset - utilities(Y) @ worth(m)[ranks - 1]`` is the loss, or stands in for it.
    """

    unrated = "ignored"
    offset = 1.0
    _remedy = "Give rows in which the ratings differ."

    def __call__(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        if not sparse.issparse(Y_true):  # inside another loss, such as Tabulated, it is unchecked and may have gaps
            Y_true = self.check(Y_true, "Y")
        return self._losses(Y_true, Y_pred)

    @property
    def anchored(self) -> bool:
        """False: only the data can call for an anchored encoding."""
        return False

    def within(self, space: Any) -> Self:
        """Refuse a space whose outputs are not ratings."""
        if not getattr(space, "holds_ratings", False):
            raise IncompatibleError(
                f"{self!r} scores a ranking against ratings, which {type(space).__name__} does not hold. Use Relevance."
            )
        return self

    def fit(self, Y: Array) -> Self:
        """Nothing to learn."""
        return self

    def check(self, Y: Array, name: str) -> Array:
        """The ratings without NaN. Refuses bad parameters, and ratings that this loss cannot take."""
        check_choice(self.unrated, "unrated", ("irrelevant", "ignored"))
        return without_gaps(Y) if np.isnan(entries(Y)).any() else Y

    def require_something_to_learn(self, Y: Array) -> None:
        """Refuse training ratings against which every ranking scores as perfect."""
        require_several_items(Y)
        Y = self.check(Y, "Y")
        utilities = entries(self.utilities(Y))
        least = row_totals(Y, utilities, np.minimum)
        if self.unrated == "irrelevant":
            least[row_sizes(Y) < Y.shape[1]] = 0
        if not (row_totals(Y, utilities, np.maximum) > least).any():
            remedy = self._remedy
            if self.unrated == "ignored" and has_gaps(Y):
                remedy += (
                    " This loss ignores unrated items. For clicks, where an absent item is worse than a stored one, "
                    "use Relevance('ndcg') or Relevance('average_precision')."
                )
            raise ValueError(f"Under {self!r}, no row of Y prefers any item, so there is nothing to learn. {remedy}")

    def utilities(self, Y: Array) -> Array:
        """What each rated item is worth, on a scale that all rows share. All 0 in a row that costs nothing."""
        raise NotImplementedError

    def worth(self, m: int) -> np.ndarray:
        """The weight of each of the places 1..m. It never rises."""
        raise NotImplementedError

    def _losses(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        """The loss of each prediction, for ratings that `check` has passed."""
        raise NotImplementedError

    def _places(self, Y: Array, Z: np.ndarray) -> np.ndarray:
        """The predicted place of each rated item, among the items that count. Only permutations come as integers."""
        ranks = Z[entry_rows(Y), Y.indices] if sparse.issparse(Y) else Z.ravel()
        is_permutation = Z.dtype == np.int64
        if self.unrated == "irrelevant" or (is_permutation and not has_gaps(Y)):
            return ranks
        return within_rows(sorted_ranks if is_permutation else midranks, Y, ranks)


class Pairwise(RatingLoss):
    """The rating differences of the reversed pairs, over those of all rated pairs."""

    offset = 0.5

    def _losses(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        shares, has_pairs = _shares(Y_true, entries(Y_true), None)
        shares *= self._places(Y_true, Y_pred)
        return np.clip(0.5 + row_totals(Y_true, shares), 0, 1) * has_pairs

    def shares(self, Y: Array) -> np.ndarray:
        """Ratings less their row's mean, scaled so that the differences in each row sum to 1."""
        return _shares(Y, entries(Y), None)[0]

    def utilities(self, Y: Array) -> Array:
        """Ratings less their row's mean, in units of its mean difference."""
        sizes = row_sizes(Y)
        return with_data(Y, self.shares(Y) * per_entry(Y, sizes * (sizes - 1.0) / 2))

    def worth(self, m: int) -> np.ndarray:
        return ((m - 1) / 2 - np.arange(m)) / max(math.comb(m, 2), 1)


class NDCG(RatingLoss):
    """One minus the normalised discounted cumulative gain, for `Relevance`.

    The item at place p adds ``gain / log2(1 + p)``. The sum is divided by that of the best order. A row with no
    gain at all costs 0. Sorting decodes it exactly, unless unrated items are ignored: see `Relevance`.

    Parameters
    ----------
    k : int, optional
        Only the first k places count.
    gain : {"linear", "exponential"}, default="linear"
        The rating itself, as in scikit-learn, or ``2**rating - 1``. Ratings must not be negative.
    unrated : {"irrelevant", "ignored"}, default="irrelevant"
        Score the list of all items, where an unrated one has no gain, or the list of each row's own rated items.

    Examples
    --------
    >>> from structkit.spaces import NDCG, Relevance
    >>> Relevance(NDCG(k=1)).evaluate([[4, 1, 0]], [[2, 1, 3]])
    array([0.75])
    """

    def __init__(self, k: int | None = None, *, gain: str = "linear", unrated: str = "irrelevant") -> None:
        self.k = k
        self.gain = gain
        self.unrated = unrated

    def _losses(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        shares = self.shares(Y_true)
        places = self._places(Y_true, Y_pred).astype(np.intp, copy=False)
        score = row_totals(Y_true, shares * self.discounts(Y_true.shape[1])[places - 1])
        return _shortfall(score, row_totals(Y_true, shares))

    def check(self, Y: Array, name: str) -> Array:
        check_choice(self.gain, "gain", ("linear", "exponential"))
        if self.k is not None:
            check_count(self.k, "k")
        refuse_entries(Y, lambda r: r < 0, name, "has a negative rating, which NDCG cannot take. Shift them.")
        if self.gain == "exponential":
            refuse_entries(Y, lambda r: r > 900, name, "has a rating whose gain overflows. Use gain='linear'.")
        return super().check(Y, name)

    def discounts(self, m: int) -> np.ndarray:
        """What multiplies the gain at each of the places 1..m."""
        discounts = 1 / np.log2(np.arange(2.0, m + 2))
        discounts[self.k or m :] = 0
        return discounts

    def shares(self, Y: Array) -> np.ndarray:
        """The gain of each rated item, over the discounted gain of its row's best order."""
        gains = entries(Y) if self.gain == "linear" else np.expm1(entries(Y) * np.log(2))
        return _shares(Y, gains, self.discounts(Y.shape[1]))[0]

    def utilities(self, Y: Array) -> Array:
        """Gains, scaled so that their discounted mean in the best order is 1."""
        reach = self.discounts(Y.shape[1]).cumsum()
        scale = per_entry(Y, reach[row_sizes(Y) - 1]) if self.unrated == "ignored" else reach[-1]
        return with_data(Y, self.shares(Y) * scale)

    def worth(self, m: int) -> np.ndarray:
        return self.discounts(m) / self.discounts(m).sum()


class AveragePrecision(RatingLoss):
    """One minus the mean, over the relevant items, of the precision at their places, for `Relevance`.

    A row with no relevant item costs 0. The decoder is exact up to 20 items, in about O(2^m) time, and a local
    search above that; see `Relevance` for when unrated items are ignored.

    Parameters
    ----------
    threshold : float, default=0
        An item is relevant if its rating is above this. Use 3 to count ratings of 4 and 5.
    unrated : {"irrelevant", "ignored"}, default="irrelevant"
        Score the list of all items, or the list of each row's own rated items.

    Examples
    --------
    >>> from structkit.spaces import AveragePrecision, Relevance
    >>> Relevance(AveragePrecision(threshold=3)).evaluate([[5, 2, 1]], [[2, 1, 3]])
    array([0.5])
    """

    _remedy = "Choose AveragePrecision(threshold) so that a row has ratings above the threshold, and others."

    def __init__(self, threshold: float = 0.0, *, unrated: str = "irrelevant") -> None:
        self.threshold = threshold
        self.unrated = unrated

    def _losses(self, Y_true: Array, Y_pred: np.ndarray) -> np.ndarray:
        shares = self.shares(Y_true)
        places = np.where(shares > 0, self._places(Y_true, Y_pred), np.inf)
        score = row_totals(Y_true, shares * within_rows(midranks, Y_true, places) / places)
        return _shortfall(score, row_totals(Y_true, shares))

    def check(self, Y: Array, name: str) -> Array:
        check_number(self.threshold, "threshold", low=-np.inf)
        return super().check(Y, name)

    def discounts(self, m: int) -> np.ndarray:
        """What multiplies the number of hits so far, at each of the places 1..m."""
        return 1 / np.arange(1, m + 1)

    def shares(self, Y: Array) -> np.ndarray:
        """For each rated item, one over the number of relevant items in its row if it is one of them, else 0."""
        relevant = entries(self.utilities(Y))
        return relevant * per_entry(Y, reciprocal(row_totals(Y, relevant)))

    def utilities(self, Y: Array) -> Array:
        """1 for a relevant item, else 0."""
        return with_data(Y, (entries(Y) > self.threshold) * 1.0)

    def worth(self, m: int) -> np.ndarray:
        """The weights of the mean precision over all cuts, which unlike average precision is linear."""
        return self.discounts(m)[::-1].cumsum()[::-1] / m


def has_gaps(Y: Array) -> bool:
    """Whether any item is unrated."""
    return Y.size < Y.shape[0] * Y.shape[1]


def _shares(Y: Array, values: np.ndarray, discounts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    values = np.ascontiguousarray(values, np.float64)
    return ratings.shares(values, within_rows(np.sort, Y, values), offsets(Y).astype(np.int64), discounts)


def _shortfall(score: np.ndarray, attainable: np.ndarray) -> np.ndarray:
    return np.where(attainable > 0, np.maximum(1 - score, 0), 0)
