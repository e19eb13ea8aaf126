"""The size of the decoding side of a loss: ``risk(G, z) = G @ Phi(z)`` plus a term without ``G``."""

import math
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from .._backend import _array
from .._backend._memory import require_memory
from .._base import Array, IncompatibleError
from ..parallel import spans, threads
from ..spaces import Loss, Space
from ..spaces._composite._product import ProductLoss
from ..spaces._composite._tabulated import Tabulated
from ..spaces._continuous._simplex import Hellinger
from ..spaces._decode._decoding import candidate_search
from ..spaces._discrete._class_losses import ClassLoss, SimplexCoding, ZeroOne
from ..spaces._discrete._f_beta import FBeta
from ..spaces._discrete._independent import Independent
from ..spaces._discrete._measures import Measure
from ..spaces._discrete._set_losses import LabelHamming, PrecisionAtK
from ..spaces._discrete._whole_sets import ExactMatch, Jaccard
from ..spaces._loss import BilinearLoss
from ..spaces._orders._completion import CompletedUtilities
from ..spaces._orders._order_loss import OrderLoss, PairLoss
from ..spaces._orders._rank_losses import PlacementLoss, Spearman
from ..spaces._orders._rating_encodings import RelevantPairs, SortedUtilities
from ..spaces._text._position_costs import PositionCosts

_BLOCK = 512


class _Squares(NamedTuple):
    """The largest squared length of ``Phi(z)``, and the largest squared distance between two of them."""

    length: float
    diameter: float


def comparison_constant(space: Any, candidates: Any = None) -> float:
    """``c = max_z ||Phi(z)||``, so that the excess task risk is at most ``2 * c * sqrt(excess squared error)``.

    ``Phi(z)`` is what multiplies the encoding in the loss of predicting ``z``, and the squared error is that of
    ``predict_embedding`` against ``space.encode(Y)``. The value is exact, except that Jaccard on many labels gets an
    upper bound. Built-in losses have closed forms; ``c`` candidates take ``O(r * c**2)``.

    Parameters
    ----------
    space : fitted Space, or a fitted predictor
        The fit settles the encoding, which must cover every output that can occur.
    candidates : outputs, optional
        Compare with the best of these only. A loss with no closed form needs them.

    Examples
    --------
    >>> from structkit.spaces import Rankings
    >>> comparison_constant(Rankings("footrule").fit([[1, 2, 3, 4]]))
    2.0
    """
    return math.sqrt(_of_space(space, candidates).length)


def comparison_diameter(space: Any, candidates: Any = None) -> float:
    """``max ||Phi(z) - Phi(z')||``, which can replace ``2 * c`` in every bound and is never larger.

    The parameters are those of `comparison_constant`. The value is exact, except that F-beta, average precision,
    Jaccard on many labels and sequences of several lengths get an upper bound.

    Examples
    --------
    >>> from structkit.spaces import Multiclass
    >>> space = Multiclass().fit(range(101))
    >>> round(comparison_diameter(space), 3), 2 * comparison_constant(space)
    (1.414, 20.0)
    """
    return math.sqrt(_of_space(space, candidates).diameter)


def _of_space(space: Any, candidates: Any = None) -> _Squares:
    if not isinstance(space, Space):
        if not hasattr(space, "space"):
            raise ValueError(f"space must be a fitted space or predictor; got {space!r}.")
        space = getattr(space, "space_", space.space)
    if "loss_" not in vars(space):
        raise NotFittedError("The constant depends on the encoding, which fit settles. Call fit first.")
    loss = space.loss_
    _require_inequality(loss)
    if candidates is not None:
        return _over(loss, candidate_search(space, candidates).without_repeats().candidates, space.n_columns_)
    if space.decoder_.only_chooses:
        return _over(loss, space.decoder_.alternatives.candidates, space.n_columns_)
    # A user's subclass may change the encoding, so only our own classes get their closed form.
    return _closed_form(loss) if type(loss).__module__.startswith("structkit.") else _unknown(loss)


def _require_inequality(loss: Loss) -> None:
    """Refuse a loss, or a part of one, that is not decoded by its own expected value on each row."""
    for space in loss.spaces if isinstance(loss, ProductLoss) else ():
        _require_inequality(space.loss_)
    if isinstance(loss, CompletedUtilities):
        raise IncompatibleError(
            "Completed ratings stand in for the true ones, so no comparison inequality holds for the task loss. "
            "Use Relevance(completion=None)."
        )
    if isinstance(loss, Measure):
        raise IncompatibleError(
            f"{loss!r} measures all the rows together, so no comparison inequality holds. Use a loss of each row, "
            "such as 'f1' or 'squared'."
        )
    if isinstance(loss, Independent):
        raise IncompatibleError(
            f"{loss.loss!r} is decoded here as if the labels were independent, so no comparison inequality holds. "
            "Fit the space itself, on outputs without gaps."
        )


def _over(loss: Loss, Z: Array, r: int) -> _Squares:
    """By trying every candidate, and every pair of them."""
    require_memory(32 * r * Z.shape[0], f"Comparing {Z.shape[0]:,} candidates", "Give fewer candidates.")
    if isinstance(loss, BilinearLoss):
        return _of_rows(loss.coefficients(Z).T)
    risk = loss.scorer(Z)
    # A step both ways cancels the term without G, and any square of G that all candidates share.
    steps = (np.eye(span.stop - span.start, r, span.start) for span in spans(r, _BLOCK))
    return _of_rows(np.vstack([(risk(step) - risk(-step)) / 2 for step in steps]).T)


def _of_rows(Phi: np.ndarray) -> _Squares:
    Phi = np.ascontiguousarray(Phi, dtype=np.float64)
    with threads():
        gaps = (_array.pair_sums(Phi[span], Phi[: span.stop], _array.SQUARED) for span in spans(len(Phi), _BLOCK))
        return _Squares(float((Phi**2).sum(axis=1).max()), float(max(gap.max() for gap in gaps)))


def _unknown(loss: Loss) -> _Squares:
    raise IncompatibleError(
        f"No comparison constant is known for {loss!r} over its whole space, in this encoding. Give candidates, "
        "to compare with the best of those."
    )


_closed_form = singledispatch(_unknown)


@_closed_form.register
def _(loss: ClassLoss) -> _Squares:
    if isinstance(loss, ZeroOne) and not isinstance(loss, SimplexCoding):
        return _Squares(len(loss.alphabet_) - 1, 2 * (len(loss.alphabet_) > 1))
    return _over(loss, loss.alphabet_.labels, len(loss.alphabet_))


@_closed_form.register
def _(loss: Tabulated) -> _Squares:
    return _Squares(1, 2 * (loss.candidates_.shape[0] > 1))


@_closed_form.register
def _(loss: ProductLoss) -> _Squares:
    return _Squares(*(loss.weights**2 @ np.array([_of_space(space) for space in loss.spaces])))


@_closed_form.register
def _(loss: Hellinger) -> _Squares:
    return _Squares(8, 8)


@_closed_form.register
def _(loss: LabelHamming) -> _Squares:
    share = len(loss.columns_) / loss.columns_.total**2
    return _Squares(1 + share, 1 + 4 * share)


@_closed_form.register
def _(loss: PrecisionAtK) -> _Squares:
    return _Squares(1 + 1 / loss.k, 2 * min(loss.k, len(loss.columns_) - loss.k) / loss.k**2)


@_closed_form.register
def _(loss: FBeta) -> _Squares:
    largest = 1.0  # the empty set
    for size in range(1, len(loss.columns_) + 1):
        squares = np.bincount(loss.pair_labels_, loss._shares(size) ** 2, len(loss.columns_))
        if squares.sum() <= largest:  # and it only falls from here on
            break
        largest = max(largest, np.partition(squares, -size)[-size:].sum())
    # No two vectors point away from each other: apart from the constant, every entry has one sign.
    return _Squares(1 + largest, 2 * largest)


@_closed_form.register
def _(loss: ExactMatch) -> _Squares:
    u, options = loss.anchors_.shape[0], loss.options_.shape[0]
    return _Squares(options - 1, min(u, 2))


@_closed_form.register
def _(loss: Jaccard) -> _Squares:
    u = loss.anchors_.shape[0]
    return _Squares(u, u)


@_closed_form.register
def _(loss: PositionCosts) -> _Squares:
    true_lengths, positions, codes = loss._columns()
    lengths = np.arange(loss.lengths_[0], loss.lengths_[-1] + 1)
    worst, tables = loss._expand(lengths[-1])
    squares, diameter = (loss._miss_costs(lengths) ** 2).sum(axis=0), 0.0
    for position in range(lengths[-1]):
        here = positions == position
        shares = np.maximum.outer(lengths, true_lengths[here]) ** -2.0
        if tables is None:
            by_label = np.array([np.bincount(codes[here], row) for row in shares]) * worst[position] ** 2
            diameter += min(len(loss.alphabet_) - 1, 1) * 2 * by_label.max()
        else:
            gains = worst[position] - tables[position][codes[here]]
            by_label = shares @ gains**2
            diameter += _of_rows(gains.T / lengths[-1]).diameter
        squares += by_label.max(axis=1) * (position < lengths)
    return _Squares(squares.max(), diameter if len(lengths) == 1 else 4 * squares.max())


@_closed_form.register
def _(loss: OrderLoss) -> _Squares:
    m = loss.n_items_
    places = np.arange(1.0, m + 1)
    if loss.anchored:
        return _unknown(loss)
    if isinstance(loss, PairLoss):
        return _Squares((math.comb(m, 2) + 1) / 4, math.comb(m, 2))
    if isinstance(loss, RelevantPairs):
        return _Squares(1 + (1 / places).sum(), 2 * (1 / places).sum())
    if isinstance(loss, SortedUtilities):
        constant, values = loss.loss.offset, loss.loss.worth(m)[None]
    elif isinstance(loss, Spearman):
        constant, values = 1.0, np.array([2 * places] + [places**2] * (not loss.complete_))
    else:
        return _Squares(m, 2 * m * (m > 1)) if isinstance(loss, PlacementLoss) else _unknown(loss)
    # Each ranking permutes the same monotone values, and its reverse is the farthest from it.
    return _Squares(constant**2 + (values**2).sum(), ((values - values[:, ::-1]) ** 2).sum())
