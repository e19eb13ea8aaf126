"""The loss protocol: how to compare, encode and decode outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend._batches import dense, distinct
from .._base import Array, Component
from .._saving import saves
from ..parallel import Rows, spans
from ._decode._candidates import TrainingOutputs, positions_among
from ._decode._decoder import Decoder, Direct, Refined
from ._decode._times import times

# Pairs of outputs that the default `pairwise` hands to the loss at once.
_PAIRS_PER_CALL = 16_384
# Queries whose square of risks the default `paired_risk` forms at once.
_PAIRED_BLOCK = 64


@saves("anchors_", "explicit")
class Loss(Component):
    """Base class of losses. A subclass needs only ``__call__``; the other methods add speed or reach.

    The defaults make the loss *anchored*: an output is encoded as a one-hot row over the distinct training
    outputs, so that a linear smoother predicts their weights, and decoding searches candidates. A loss with
    finite coordinates overrides `encode` and `risk`. A loss with its own minimiser overrides `decode`.

    Every method takes batches as the space's ``check`` returns them. The law that ties the methods together:
    ``risk(encode(Y), Z)[i, j]`` is the loss of predicting ``Z[j]`` for ``Y[i]``, and `risk` is affine in ``G``.

    Attributes
    ----------
    anchors_ : batch of u outputs
        The distinct training outputs, in order of first appearance. Set by the default `fit`.
    """

    #: Whether the last column of `encode` is a constant 1, whose estimate is the sum of the weights.
    carries_total = False
    #: Whether the encoding is one-hot over the training outputs. A subclass with its own `encode` is not.
    anchored: Any = True
    #: Whether the regressor has no shared weights, and so needs finite coordinates. Set before `fit`.
    explicit = False
    #: Queries per call of `decode` or `refine`. Calls run on separate threads; keep each under about 0.1 s.
    decode_block = 4096
    #: Optional method ``decode(G)``: minimise the risk over the whole space. It returns a batch of outputs, which
    #: count as exact, or a `Decoded`.
    decode: Any = None
    #: Optional method ``refine(G, start)``, in place of `decode`: improve on each query's best training output, and
    #: never return a worse one.
    refine: Any = None
    #: Optional method ``kbest(G, k)``: each query's ``k'`` distinct best outputs, where ``k'`` is ``k`` or the size of
    #: the space. It returns a batch of ``q * k'`` outputs, query by query and best first, and their risks, shape
    #: (q, k'). The flags of a `Decoded` are per query. None leaves the choice to the training outputs and `decode`.
    kbest: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.anchored is True and any("encode" in vars(base) for base in cls.__mro__ if base is not Loss):
            cls.anchored = vars(cls).get("anchored", False)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        """The loss of each prediction, shape (n,). It must not depend on `fit`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(Y_true, Y_pred).")

    def within(self, space: Any) -> Self:
        """Optional: take what this loss needs from the space that uses it, such as declared labels."""
        return self

    def fit(self, Y: Array) -> Self:
        """Learn what `encode` needs from the training outputs."""
        if self.anchored:
            self.anchors_ = Y[distinct(Y)[0]]
        return self

    def encode(self, Y: Array) -> Array:
        """The regression targets, shape (n, r): a float64 array or a CSR array."""
        found = positions_among(self.anchors_, Y)
        if (found < 0).any():
            raise ValueError(
                f"Y row {np.argmin(found)} is not a training output, and {self!r} can encode only those. "
                "Fit on outputs that include it."
            )
        n = len(found)
        return sparse.csr_array((np.ones(n), found, np.arange(n + 1)), shape=(n, self.anchors_.shape[0]))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        """The loss of predicting each of ``Z`` for each of ``Y``, shape (n, c)."""
        n, c = Y.shape[0], Z.shape[0]
        table = np.empty(n * c)
        for span in spans(n * c, _PAIRS_PER_CALL):
            true, predicted = np.divmod(np.arange(span.start, span.stop), c)
            table[span] = self(Y[true], Z[predicted])
        return table.reshape(n, c)

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        """The estimated expected loss of each candidate in ``Z`` for each row of ``G``, shape (q, c)."""
        return G @ self.pairwise(self.anchors_, Z)

    def paired_risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        """The risk of ``Z[j]`` for row ``j`` of ``G``, shape (q,): the diagonal of `risk`."""
        return Rows(G, Z).map(lambda *rows: self.risk(*rows).diagonal(), _PAIRED_BLOCK)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        """``G -> risk(G, Z)``, with the work that depends on ``Z`` alone done once."""
        if not self.anchored:
            return partial(_risk_of, self, Z)
        return partial(times, table=self.pairwise(self.anchors_, Z))

    def decoder(self, training: TrainingOutputs) -> Decoder:
        """The `Decoder` of the fitted loss: by default one that calls `decode`, or else starts from ``training``."""
        return (Refined if self.decode is None else Direct)(self, training)


class BilinearLoss(Loss):
    """A loss whose risk is ``G @ coefficients(Z)``."""

    def admits(self, Z: Array) -> np.ndarray:
        """Which of these valid outputs `decode` chooses among."""
        return np.ones(Z.shape[0], dtype=bool)

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return (Refined if self.decode is None else Direct)(self, training, self.admits)

    def coefficients(self, Z: Array) -> np.ndarray:
        """What each column of the encoding adds to the risk of each candidate, shape (r, c)."""
        raise NotImplementedError

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return G @ self.coefficients(Z)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        return partial(times, table=self.coefficients(Z))


class FunctionLoss(Loss):
    """A loss given as ``function(true, predicted)`` on single outputs."""

    def __init__(self, function: Callable[[Any, Any], float]) -> None:
        self.function = function

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return np.fromiter(map(self.function, _widened(Y_true), _widened(Y_pred)), np.float64, Y_true.shape[0])

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        candidates = list(_widened(Z))
        return np.array([[self.function(y, z) for z in candidates] for y in _widened(Y)], dtype=np.float64)


def _risk_of(loss: Loss, Z: Array, G: np.ndarray) -> np.ndarray:
    """``risk`` by position, since a subclass may name its arguments as it likes. Unlike a lambda, this pickles."""
    return loss.risk(G, Z)


def smoothed(loss: Loss, T: Array) -> Array:
    """Targets as columns that vary smoothly with the output. A loss whose own do not has a method of this name."""
    return loss.smoothed(T) if hasattr(loss, "smoothed") else T


def _widened(batch: Array) -> np.ndarray:
    """A dense batch in which a difference of integers cannot wrap around."""
    batch = dense(batch)
    fits = batch.dtype.kind == "i" or (batch.dtype.kind == "u" and batch.max(initial=0) < 2**63)
    return batch.astype(np.int64, copy=False) if fits else batch
