"""The space protocol: what a valid output is, and how outputs are encoded and scored."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from .._base import Array
from ..parallel import Rows, even_block
from ._decode._candidates import TrainingOutputs
from ._decode._decoding import Decoding
from ._decode._weighted_sums import OwnColumns, weighted_sums
from ._loss import Decoded, FunctionLoss, Loss

# Entries of outputs that are worth scoring in blocks.
_SCORED_ENTRIES = 2**16
# Entries of estimates for which a light decoder needs no threads.
_LIGHT_ENTRIES = 2**14


class Space(Decoding):
    """Base class of output spaces. A subclass needs only `check`.

    Parameters
    ----------
    loss : str, Loss or callable
        A name that the space knows, a `Loss`, or ``function(true, predicted)`` on single outputs.

    Attributes
    ----------
    loss_ : Loss
        The fitted loss.
    n_columns_ : int
        The width r of the encoding.
    """

    #: The losses that the ``loss`` argument can name.
    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {}
    # Whether `check_pair` and the named losses treat each row of an array of numbers without regard to the others.
    _checks_rows_alone: ClassVar[bool] = False
    # Whether `_fit_targets` finds the loss unfitted, so that it can fit and encode in one step.
    _fits_loss_late: ClassVar[bool] = False
    # False for a copy that lives only as long as one call, and so may share the user's outputs.
    _outlives_call = True

    def __init__(self, loss: Any = None) -> None:
        self.loss = loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        """Turn a user's outputs into a batch, or raise a ValueError that gives ``name``, the row and a remedy.

        A batch is an array, a CSR array or a 1-D object array, with one output per row. This is the only
        code that reads raw outputs, and its result must not depend on `fit`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define check(Y, name).")

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        """Like `check`, for possible predictions of the fitted space."""
        return self.check(Z, name)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        """Like `check`, for the two arguments of `evaluate`."""
        return self.check(Y_true, "Y_true"), self.check(Y_pred, "Y_pred")

    def make_loss(self) -> Loss:
        """A new, unfitted loss object for the ``loss`` argument."""
        if isinstance(self.loss, str) and self.loss in self.named_losses:
            return self.named_losses[self.loss]().within(self)
        if isinstance(self.loss, Loss):
            return clone(self.loss).within(self)
        if callable(self.loss) and not isinstance(self.loss, type):
            return FunctionLoss(self.loss)
        names = "".join(f"{name!r}, " for name in self.named_losses)
        raise ValueError(
            f"The loss of {type(self).__name__} must be {names}a Loss object or a function(true, predicted); "
            f"got {self.loss!r}."
        )

    def with_labels_of(self, Y: Any) -> Self:
        """This space, or a copy that declares the labels of ``Y`` if its loss would differ on a subset of the rows."""
        return self

    def by_rows(self, Y: Any) -> Any:
        """``Y`` in a form that can be indexed by row, and that this space reads alike."""
        return Y

    def fit(self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False) -> Self:
        """Learn the encoding from the training outputs. ``explicit`` asks for finite coordinates."""
        self.fit_encode(Y, sample_weight, explicit=explicit)
        return self

    def fit_encode(self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False) -> Array:
        """`fit`, then return the regression targets of ``Y``, shape (n, r)."""
        before = dict(vars(self))
        self.__dict__.pop("loss_", None)
        try:
            return self._fit_encode(Y, sample_weight, explicit)
        except BaseException:
            self.__dict__ = before
            raise

    def _fit_encode(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        loss = self.make_loss().explicit() if explicit else self.make_loss()
        batch = self.check(Y)
        require_rows(batch.shape[0], sample_weight)
        loss.prepare(self, Y)
        self.loss_ = loss if self._fits_loss_late else loss.fit(batch)
        T = self._fit_targets(Y, batch, sample_weight)
        self.n_columns_ = T.shape[1]
        self._training = TrainingOutputs(self.loss_, batch, sample_weight, copy=self._outlives_call)
        return T

    def _fit_targets(self, Y: Any, batch: Array, sample_weight: np.ndarray | None) -> Array:
        """The targets of the training batch. Override it to learn more, such as the form of the raw ``Y``."""
        if self._fits_loss_late:
            if self._outlives_call or not self.loss_.anchored:
                return self.loss_.fit_encode(batch)
            self.loss_ = self.loss_.fit(batch)
        if not self._outlives_call and self.loss_.anchored and _are_same(getattr(self.loss_, "anchors_", None), batch):
            return OwnColumns((len(batch), len(batch)))
        return self.loss_.encode(batch)

    def encode(self, Y: Any) -> Array:
        """The regression targets of ``Y``, shape (n, r); CSR when the loss is anchored or sparse."""
        self._require_fitted("loss_")
        return self.loss_.encode(self.check(Y))

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        """The loss of each prediction, shape (n,). Needs no fit."""
        if self._checks_rows_alone and _are_large(Y_true, Y_pred) and self._has_named_loss():
            # In blocks, the checks and the loss work in the cache. A refusal is repeated below, with its true row.
            with suppress(ValueError):
                return Rows(Y_true, Y_pred).map(
                    self._losses, even_block(len(Y_true), 1 + 4 * _SCORED_ENTRIES // Y_true[0].size)
                )
        return self._losses(Y_true, Y_pred)

    def _has_named_loss(self) -> bool:
        return isinstance(getattr(self, "loss", ""), str)

    def _losses(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        true, predicted = self.check_pair(Y_true, Y_pred)
        if true.shape[0] != predicted.shape[0]:
            raise ValueError(f"Y_true has {true.shape[0]} rows, but Y_pred has {predicted.shape[0]}. Give one per row.")
        return np.asarray(self.make_loss()(true, predicted), dtype=np.float64)

    def aggregate(self, Y: Any, weights: Any, **options: Any) -> Any:
        """Minimise ``sum_i weights[j, i] * loss(Y[i], z)`` over ``z``, for each row ``j``. Needs no fit.

        ``weights`` has shape (q, n), and may be signed or sparse. The options are those of `decode`.
        """
        space = self._literal_twin()
        estimate, q = weighted_sums(weights, space._fit_encode(Y, None, False))
        if not options and q * space.n_columns_ <= _LIGHT_ENTRIES and space._decodes_lightly():
            return space._light_answers(estimate(slice(0, q)))
        return space.decode_blocks(estimate, q, **options)

    def _decodes_lightly(self) -> bool:
        """Whether the fitted loss is light, and its ``decode`` is all that this space does without candidates."""
        return self.loss_._is_light

    def _light_answers(self, G: np.ndarray) -> Any:
        """`decode` for a few clean estimates, if `_decodes_lightly`."""
        found = self.loss_.decode(G)
        return self.restore(found.outputs if isinstance(found, Decoded) else found)

    def _literal_twin(self) -> Self:
        """An unfitted copy for one call. It encodes outputs as they are, without any stage that smooths them."""
        twin = self._unfitted_twin()
        twin._outlives_call = False
        return twin


def require_rows(n: int, sample_weight: np.ndarray | None) -> None:
    """Refuse an empty training set, and weights for another number of rows."""
    if n == 0:
        raise ValueError("Y has no rows. Give at least one training output.")
    if sample_weight is not None and len(sample_weight) != n:
        raise ValueError(f"Y has {n} rows, but X has {len(sample_weight)}. Give one per row.")


def _are_same(anchors: Any, batch: Array) -> bool:
    """Whether both are the same array of numbers."""
    are_alike = (
        type(anchors) is type(batch) is np.ndarray and anchors.shape == batch.shape and batch.dtype.kind in "fiub"
    )
    return are_alike and bool((anchors == batch).all())


def _are_large(Y_true: Any, Y_pred: Any) -> bool:
    """Whether both are plain arrays of numbers, of one shape and more than one block."""
    are_arrays = type(Y_true) is type(Y_pred) is np.ndarray and Y_true.size > _SCORED_ENTRIES
    return are_arrays and Y_true.shape == Y_pred.shape and Y_true.dtype.kind in "fiu" and Y_pred.dtype.kind in "fiu"
