"""Handing held-out estimates to the spaces of labels, which learn their probabilities and cuts from them."""

import warnings
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, get_tags

from .._backend import _array
from .._backend._batches import take_rows
from .._base import IncompatibleError
from ..parallel import Shards, sample_rows
from ..regressors import Regressor
from ..spaces import Product, Restricted
from ..spaces._composite._product_loss import _gaps, _parts, _stacked
from ..spaces._discrete._measures import Measure
from ..spaces._discrete._probabilities import Calibration, LabelSpace
from ..spaces._space import checked_pair

# A fit without a search calibrates on half its rows, within these limits, and holds at most so many numbers for that.
_FEWEST_ROWS, _MOST_ROWS, _HELD_ENTRIES = 1500, 6000, 2**23
# With fewer rows, some regressors cannot spare any.
_TOO_FEW = 20

#: A fitted space, estimates in its encoding of rows that were held out, their outputs, and their weights or None.
Part = tuple[Any, np.ndarray, Any, Any]


def label_space(space: Any) -> LabelSpace | None:
    """The space of labels that ``space`` is or restricts, if there is one."""
    if isinstance(space, Restricted):
        return label_space(getattr(space, "space_", space.space))
    return space if isinstance(space, LabelSpace) else None


def learns(space: Any) -> bool:
    """Whether a fitted space, or a part of it, decodes by costs that it must learn from held-out estimates."""
    return any(getattr(leaf[0].loss_, "learns", False) for leaf in _leaves(space))


def calibrate(space: Any, parts: list[Part], regressor: Any, draft: bool = False) -> None:
    """Let a fitted space learn from held-out estimates. A ``draft`` learns only what its decoder needs."""
    wants_link = not draft and _wants_link(space, regressor)
    if not parts or not (wants_link or learns(space)):
        return
    for (leaf, *_), *pieces in zip(_leaves(space), *(_leaves(*part) for part in parts), strict=True):
        if (pieces := [piece for piece in pieces if len(piece[1])]) and (wants_link or learns(leaf)):
            leaf.calibrate(pieces, draft)


def calibrate_on_sample(space: Any, model: Any, fitted: Any, X: Any, Y: Any, weights: Any, n: int) -> None:
    """Calibrate a fitted space by holding out rows of a sample: now if its decoder needs that, else on first use.

    ``model`` is an unfitted predictor, whose regressor has become ``fitted``.
    """
    if not (now := learns(space)) and (isinstance(X, Shards) or not _wants_link(space, model.regressor)):
        return
    width = X.nnz // n if sparse.issparse(X) else int(np.prod(getattr(X, "shape", (n,))[1:]))
    is_pairwise = get_tags(model).input_tags.pairwise
    most = getattr(fitted, "calibration_rows", _MOST_ROWS)
    most = min(most, int(_HELD_ENTRIES**0.5) if is_pairwise else max(500, _HELD_ENTRIES // max(width, 1)))
    size = min(max(_FEWEST_ROWS, n // 2), most)
    rows = np.sort(sample_rows(n, weights, size, np.random.RandomState(0)))
    X = _array.to_host(take_rows(X, rows))
    X, Y = _safe_indexing(X, rows, axis=1) if is_pairwise else X, take_rows(_by_rows(space, Y), rows)
    model = clone(model)
    if isinstance(fitted, Regressor) and "reg_" in vars(fitted) and fitted.follows_path and len(rows) == size:
        model.set_params(regressor__reg=fitted.reg_ * n / size)  # as in a search
    learn = partial(_from_sample, model, X, Y, take_rows(weights, rows), len(rows))
    if now:
        learn(space)
    else:
        labels: Any = label_space(space)
        labels.calibration_ = Calibration(partial(_link_of, learn, copy(labels)))


def _from_sample(model: Any, X: Any, Y: Any, weights: Any, n: int, space: Any) -> None:
    from .search._estimator import held_out_estimates  # which is built on the predictor

    try:
        parts = held_out_estimates(model, X, Y, weights)
    except ValueError as error:
        if n >= _TOO_FEW:
            warnings.warn(f"No rows could be held out, so the model is not calibrated. {error}", stacklevel=1)
        return
    calibrate(space, parts, model.regressor)


def _link_of(learn: Callable[[Any], None], space: LabelSpace) -> Any:
    learn(space)
    return space.calibration_.link


def held_out_parts(found: list[Any], Y: Any) -> list[Part]:
    """A search's held-out estimates, with their rows of ``Y``."""
    if not found or not (label_space(found[0].space) or learns(found[0].space)):
        return []
    Y = _by_rows(found[0].space, Y)
    return [(part.space, part.estimates, take_rows(Y, part.rows), part.weights) for part in found]


def is_measure(space: Any) -> bool:
    """Whether the loss of a fitted space, or of a part of it, is a measure of all the rows together."""
    return any(isinstance(leaf[0].loss_, Measure) for leaf in _leaves(space))


def row_losses(space: Any, Y: Any, predicted: Any, weights: np.ndarray | None) -> np.ndarray:
    """``space.evaluate``, but a measure of all the rows weighs them."""
    if not is_measure(space):
        return space.evaluate(Y, predicted)
    if isinstance(space, Restricted):
        return row_losses(space.space_, Y, predicted, weights)
    if not isinstance(space, Product):
        if weights is None:
            return space.evaluate(Y, predicted)
        return space.make_loss().shares(*checked_pair(space, Y, predicted), weights)
    true, predicted = checked_pair(space, Y, predicted)
    losses = np.zeros((len(space.loss_.spaces), len(true)))
    for row, part, own, (known, outputs) in zip(
        losses, space.loss_.spaces, _parts(predicted), _known(true), strict=True
    ):
        if len(known):
            row[known] = row_losses(part, outputs, take_rows(own, known), take_rows(weights, known))
    return space.loss_.weights @ losses


def _known(batch: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
    """For each part of a product's outputs, the rows that have it, and its batch for those."""
    for part in zip(*batch, strict=True):
        known = np.flatnonzero(~_gaps(part))
        yield known, _stacked([part[row] for row in known]) if len(known) else []


def classifies(regressor: Any) -> bool:
    """Whether what stands in the regressor's place is a classifier."""
    return hasattr(regressor, "__sklearn_tags__") and is_classifier(regressor)


def refuse_chunks(space: Any, regressor: Any) -> None:
    """Refuse ``partial_fit`` for a fitted space that needs held-out rows, and for a classifier."""
    if learns(space) or classifies(regressor):
        raise IncompatibleError(f"{space!r} with {regressor!r} cannot learn in chunks. Use fit.")


def _wants_link(space: Any, regressor: Any) -> bool:
    """A classifier's probabilities are used as they are."""
    return label_space(space) is not None and not classifies(regressor)


def _by_rows(space: Any, Y: Any) -> Any:
    return Y if isinstance(Y, Shards) else space.by_rows(Y)


def _leaves(space: Any, G: Any = None, Y: Any = None, weights: Any = None) -> Iterator[Part]:
    """The spaces that a fitted one is composed of, each with its share of any estimates and outputs."""
    if isinstance(space, Restricted):
        yield from _leaves(space.space_, G, Y, weights)
    elif isinstance(space, Product) and G is None:
        yield from chain.from_iterable(map(_leaves, space.loss_.spaces))
    elif isinstance(space, Product):
        parts = zip(space.loss_.spaces, space.loss_.split(G), _known(space._tuples(Y, "Y")), strict=True)
        for part, own, (known, outputs) in parts:
            yield from _leaves(part, own[known], outputs, take_rows(weights, known))
    else:
        yield space, G, Y, weights
