"""Facts about a fitted space that a guarantee depends on. None depends on the rows that it is asked about."""

from typing import Any

import numpy as np

from ..._backend._batches import row_keys
from ...spaces._composite._product import Product, _parts
from ...spaces._composite._restricted import Restricted
from ...spaces._composite._tabulated import Tabulated
from ...spaces._discrete._class_losses import ClassLoss
from ...spaces._discrete._label_matrix import set_sizes
from ...spaces._discrete._set_losses import SetLoss
from ...spaces._orders._order_loss import OrderLoss
from ...spaces._text._position_costs import PositionCosts, flatten


def truths_are_predictions(space: Any) -> bool:
    """Whether the training outputs are possible predictions, so that a true output has an estimated risk."""
    if isinstance(space, Product):
        return all(map(truths_are_predictions, space.loss_.spaces))
    if getattr(space.space_ if isinstance(space, Restricted) else space, "holds_ratings", False):
        return False
    try:
        outputs = space.check_candidates(space.restore(space._training.batch))
    except ValueError:
        return False
    return not isinstance(space.loss_, Tabulated) or bool(space.loss_.admits(outputs).all())


def enumerates(space: Any) -> bool:
    """Whether ``topk`` searches the space itself. Otherwise it ranks the training outputs."""
    loss = space.loss_
    if isinstance(space, Product):
        return all(map(enumerates, loss.spaces))
    if isinstance(space, Restricted) or isinstance(loss, ClassLoss | PositionCosts | OrderLoss | Tabulated):
        return True
    return isinstance(loss, SetLoss) and loss.columns_.complete and loss.decodes


def listable(space: Any, Y: Any) -> np.ndarray:
    """Which of these possible predictions ``topk`` would list, were ``k`` large enough."""
    loss, Z = space.loss_, space.check_candidates(Y)
    if isinstance(space, Product):
        return np.all([listable(part, outputs) for part, outputs in zip(loss.spaces, _parts(Z), strict=True)], axis=0)
    if not enumerates(space):
        known = set(row_keys(space._training.batch))
        return np.array([key in known for key in row_keys(Z)])
    if isinstance(space, Restricted):
        return np.ones(Z.shape[0], dtype=bool)
    if isinstance(loss, ClassLoss):
        return loss.alphabet_.codes(Z) >= 0
    if isinstance(loss, SetLoss):
        return loss.admits(Z) & (set_sizes(loss.columns_.matrix(Z)) == set_sizes(Z))
    if isinstance(loss, PositionCosts):
        labels, lengths = flatten(Z)
        unknown = np.bincount(np.repeat(np.arange(len(Z)), lengths), loss.alphabet_.codes(labels) < 0, len(Z))
        return (unknown == 0) & (loss.lengths_[0] <= lengths) & (lengths <= loss.lengths_[-1])
    return loss.admits(Z)
