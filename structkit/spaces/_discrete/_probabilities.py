"""What the spaces of labels share: a probability for each label, and decisions from anyone's probabilities."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..._backend._batches import dense, take_rows
from ..._base import Array
from ..._data._frames import column_of
from ..._data._labels import Alphabet
from ..._data._validation import check_matrix
from ..._saving import saves
from .._space import Space
from ._link import SUREST, ClassLink

# Cells of held-out estimates that a link may be fitted on.
_HELD_OUT_CELLS = 2**24


@saves("link")
class Calibration:
    """A link from estimates to probabilities, or None. It may be learnt when first used, saved or pickled."""

    def __init__(self, learn: Callable[[], Any]) -> None:
        self._learn: Any = learn

    @cached_property
    def link(self) -> Any:
        """The link. The rows that it needed are let go."""
        link = self._learn()
        self._learn = lambda: link
        return link

    def __getstate__(self) -> dict[str, Any]:
        return {"link": self.link}

    _before_saving = __getstate__


@saves("calibration_")
class LabelSpace(Space):
    """A space whose outputs are made of labels. A *marginal* is the estimated share of the outputs that have one."""

    #: Whether an output is one class or a set of them, and whether it is a set.
    _has_classes, _holds_sets = True, False
    _holds_any_reals = False

    calibration_ = Calibration(lambda: None)

    @property
    def alphabet_(self) -> Alphabet:
        """The labels of the fitted space, in the order of the last axis of `marginals`."""
        raise NotImplementedError

    def indicators(self, batch: Array) -> Array:
        """Which labels each output has, in the shape of `marginals`. It may be sparse."""
        raise NotImplementedError

    def truths(self, Y: Any) -> np.ndarray:
        """The `indicators` of a user's outputs, dense, with NaN for those that are missing."""
        return dense(self.indicators(self.check(Y)))

    def marginals(self, G: np.ndarray) -> np.ndarray:
        """The share of each label, which is linear in ``G`` and may lie outside 0 and 1."""
        if hasattr(self.loss_, "marginals"):
            return self.loss_.marginals(G)
        table, shape = self._readout_
        return (G @ table).reshape(-1, *shape)

    def probabilities(self, G: np.ndarray) -> np.ndarray:
        """The probability of each label. Without a calibration, the marginals cut off at 0 and scaled to sum to 1."""
        return self._linked(self.marginals(G))

    def _linked(self, E: np.ndarray) -> np.ndarray:
        link = self.calibration_.link
        return link(E) if link else (P := np.maximum(E, SUREST)) / P.sum(axis=-1, keepdims=True)

    def scores(self, G: np.ndarray) -> np.ndarray:
        """What ``decision_function`` gives: by default the log-odds of each label."""
        P = self.probabilities(G).clip(SUREST, 1 - SUREST)
        return np.log(P / (1 - P))

    def calibrate(self, parts: list[tuple[Any, np.ndarray, Any, Any]], draft: bool = False) -> None:
        """Learn the link, and any costs of the loss, from estimates of rows that their regressor did not see.

        Each part is a fitted space like this one, estimates in its encoding, the rows' outputs and their weights.
        ``draft`` learns only what the decoder needs, and roughly, which is enough to compare settings.
        """
        shape = self.indicators(self._training.batch[:0]).shape[1:]
        most, columns = max(2, _HELD_OUT_CELLS // int(np.prod(shape)) // len(parts)), []
        for space, G, Y, weights in parts:
            rows = np.random.default_rng(0).permutation(len(G))[:most] if len(G) > most else slice(0, len(G))
            E = space.marginals(G[rows])
            if space is not self:  # which may lack a rare label, or a long sequence
                codes, own = self.alphabet_.codes(space.alphabet_.labels), E
                E = np.zeros((len(own), *shape))
                cells: tuple = (*map(slice, own.shape[:-1]), codes[codes >= 0])
                E[cells] = own[..., codes >= 0]
            truth = self.truths(take_rows(Y, rows))
            columns.append((E, truth, np.ones(len(E)) if weights is None else weights[rows]))
        E, truth, weights = map(np.concatenate, zip(*columns, strict=True))
        # The lightest row counts as one, as if weights were repeats, unless that overstates the rows tenfold.
        weights = weights / weights.max()
        weights *= min(1 / weights.min(), 10 * weights.sum() / (weights @ weights))
        link = cache(lambda: self._fit_link(E, truth, weights))
        if getattr(self.loss_, "learns", False):
            self.loss_.learn(E, truth, weights, link, draft)
        if not draft:
            self.calibration_ = Calibration(link)
            self.calibration_.link  # noqa: B018 (now, so that the estimates can go)

    def _fit_link(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Any:
        return ClassLink().fit(E, truth, weights)

    @cached_property
    def _readout_(self) -> tuple[Array, tuple[int, ...]]:
        """For a loss that knows nothing of labels: the map from its encoding to the marginals, and their shape."""
        outputs = self.loss_.anchors_ if self.loss_.anchored else self._training.distinct
        table = self.indicators(outputs)
        flat = table if table.ndim == 2 else table.reshape(len(table), -1)
        if not self.loss_.anchored:
            flat = np.linalg.lstsq(dense(self.loss_.encode(outputs)), dense(flat))[0]
        return flat, table.shape[1:]


def check_probabilities(P: Any) -> np.ndarray:
    """A user's table of probabilities, or the list of one table per label that some classifiers give."""
    if isinstance(P, list) and P and all(np.ndim(part) == 2 for part in P):
        P = np.column_stack([1 - np.asarray(part)[:, 0] for part in P])
    table = np.asarray(dense(check_matrix(P, "P")), np.float64)
    for row, column in np.argwhere((table < -1e-6) | (table > 1 + 1e-6))[:1]:
        raise ValueError(
            f"P row {row}, {column_of(P, column)}, is {table[row, column]:g}, which is no probability. Pass the result "
            "of predict_proba, not of decision_function."
        )
    return table.clip(0, 1)
