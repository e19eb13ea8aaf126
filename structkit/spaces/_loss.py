"""The loss protocol: how to compare, encode and decode outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._backend._batches import dense, distinct, row_keys
from .._base import Array, Component, IncompatibleError
from ..parallel import Rows, spans
from ._decode._times import times

# Pairs of outputs that the default `pairwise` hands to the loss at once.
_PAIRS_PER_CALL = 16_384
# Queries whose square of risks the default `paired_risk` forms at once.
_PAIRED_BLOCK = 64


class Decoded(NamedTuple):
    """A decoder's outputs, with a flag for each (or one for all) that says how far to trust it."""

    outputs: Array
    exact: Any = True
    converged: Any = True


def flagged(result: Array | Decoded, q: int | None = None) -> Decoded:
    """A decoder's result with one flag of each kind per query. There is one output per query unless ``q`` is given."""
    outputs, exact, converged = result if isinstance(result, Decoded) else (result, True, True)
    q = outputs.shape[0] if q is None else q
    found = Decoded(outputs, np.empty(q, bool), np.empty(q, bool))
    found.exact[...], found.converged[...] = exact, converged
    return found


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
    #: Queries per call of `decode` or `refine`. Calls run on separate threads; keep each under about 0.1 s.
    decode_block = 4096
    # How many such calls a search may spend on scoring one setting.
    _scored_blocks = 64
    # Whether `decode` always converges and has no large BLAS call, so that a small job needs no scope of threads.
    _is_light = False

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        """The loss of each prediction, shape (n,). It must not depend on `fit`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(Y_true, Y_pred).")

    @property
    def anchored(self) -> bool:
        """Whether the encoding is one-hot over the training outputs."""
        return type(self).encode is Loss.encode

    @property
    def decodes(self) -> bool:
        """Whether `decode` finds outputs without a list of candidates."""
        return type(self).decode is not Loss.decode

    def within(self, space: Any) -> Self:
        """Optional: take what this loss needs from the space that uses it, such as declared labels."""
        return self

    def explicit(self) -> "Loss":
        """This loss in finite coordinates, for a regressor that has no shared weights. Called before `fit`."""
        if self.anchored:
            raise IncompatibleError(
                f"{self!r} has no finite encoding, so it needs a linear smoother whose weights all outputs "
                "share, such as KernelRidge without an operator. Use one, or list the possible outputs with "
                "Tabulated(loss, candidates), which suits every regressor."
            )
        return self

    def prepare(self, space: Any, Y: Any) -> None:
        """Optional: read parameters that are outputs, in the form of the user's ``Y``. Called before `fit`."""

    def fit(self, Y: Array) -> Self:
        """Learn what `encode` needs from the training outputs."""
        if self.anchored:
            self.anchors_ = Y[distinct(Y)[0]]
        return self

    def fit_encode(self, Y: Array) -> Array:
        """`fit`, then `encode`. Override it if the two share work."""
        return self.fit(Y).encode(Y)

    def encode(self, Y: Array) -> Array:
        """The regression targets, shape (n, r): a float64 array or a CSR array."""
        found = _positions(self.anchors_, Y)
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
        if type(self).risk is not Loss.risk:
            return partial(self.risk, Z=Z)
        return partial(times, table=self.pairwise(self.anchors_, Z))

    def _avoids_table(self, q: int, c: int) -> bool:
        """Whether `_contenders` is cheaper than `scorer`, for so many queries and candidates."""
        return False

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        """``G, k -> risks``, shape (q, c), that are right for each query's ``k`` best and no lower elsewhere."""
        raise NotImplementedError

    def decode(self, G: np.ndarray) -> Array | Decoded:
        """Optional: minimise the risk over the whole space. Bare outputs count as exact."""
        raise NotImplementedError

    def _task_rows(self, G: np.ndarray) -> int:
        """Queries per call of `decode`, for these estimates."""
        return self.decode_block

    def admits(self, Z: Array) -> np.ndarray:
        """Optional: which of these outputs `decode` chooses among, if it leaves some valid ones out."""
        return np.ones(Z.shape[0], dtype=bool)

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array | Decoded, np.ndarray] | None:
        """Optional: each query's ``k'`` distinct best outputs, where ``k'`` is ``k`` or the size of the space.

        Returns a batch of ``q * k'`` outputs, query by query and best first, and their risks, shape (q, k'). The
        flags of a `Decoded` are per query. None leaves the choice to the training outputs and `decode`.
        """
        return None

    def refine(self, G: np.ndarray, start: Array) -> Decoded:
        """Optional: improve on ``start``, each query's best training output. Never return a worse one."""
        return Decoded(start, exact=False)


class BilinearLoss(Loss):
    """A loss whose risk is ``G @ coefficients(Z)``."""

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


def _positions(listed: Array, Y: Array) -> np.ndarray:
    """Where each of ``Y`` stands among the distinct outputs ``listed``, or -1."""
    if type(Y) is type(listed) is np.ndarray and Y.dtype == listed.dtype != object and Y.shape[1:] == listed.shape[1:]:
        if len(Y) == len(listed) and (listed == Y).all():  # the training outputs, and none repeats
            return np.arange(len(Y))
        found = distinct(np.concatenate([listed, Y]))[1][len(listed) :]
        return np.where(found < len(listed), found, -1)
    positions = {key: position for position, key in enumerate(row_keys(listed))}
    return np.array([positions.get(key, -1) for key in row_keys(Y)])


def _widened(batch: Array) -> np.ndarray:
    """A dense batch in which a difference of integers cannot wrap around."""
    batch = dense(batch)
    fits = batch.dtype.kind == "i" or (batch.dtype.kind == "u" and batch.max(initial=0) < 2**63)
    return batch.astype(np.int64, copy=False) if fits else batch
