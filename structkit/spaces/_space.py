"""The space protocol: what a valid output is, and the way from outputs to targets and back."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._backend._batches import dense, distinct, rows_of
from .._base import Array, Component, IncompatibleError, check_count
from .._data._form import Form
from .._data._frames import column_names, in_column_order, in_memory
from .._data._validation import check_matrix
from .._saving import require_shape, saves
from ._decode._answers import Info
from ._decode._candidates import TrainingOutputs, without_ignored_rows
from ._decode._decoder import Decoder, Queries, Refined
from ._decode._decoding import Estimates, answers, as_estimates, candidate_search, decoder_for, lists_by_query
from ._loss import BilinearLoss, FunctionLoss, Loss


@saves("form_", "n_columns_", "_training", "loss_")
class Space(Component):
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
    form_ : Form
        The columns and types of the training frame, if there was one. Later frames are matched to it by name before
        they reach `check`, and an array from `restore` is turned into a frame like it.
    """

    #: The losses that the ``loss`` argument can name.
    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {}
    #: What scikit-learn takes a predictor for: "classifier" (the fitted space has ``classes_``), "regressor" or None.
    estimator_type: ClassVar[str | None] = None

    loss_: Loss
    n_columns_: int
    form_: Form
    _training: TrainingOutputs
    _narrow: bool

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

    def restore(self, Z: Array) -> Any:
        """Turn a batch of predictions into the form in which the user gave the training outputs."""
        return Z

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

    @cached_property
    def decoder_(self) -> Decoder:
        """What finds the best outputs of the fitted space: by default the loss's own choice."""
        decoder = decoder_of_loss(self)
        decoder.check = partial(_as_candidates, copy(self))  # a copy has no decoder, so there is no cycle
        return decoder

    def fit(self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False) -> Self:
        """Learn the encoding from the training outputs. ``explicit`` asks for finite coordinates."""
        self.fit_encode(Y, sample_weight, explicit=explicit)
        return self

    def fit_encode(
        self, Y: Any, sample_weight: np.ndarray | None = None, *, explicit: bool = False, narrow: bool = False
    ) -> Array:
        """`fit`, then return the regression targets of ``Y``, shape (n, r). A failed fit changes nothing.

        The targets of a missing cell are NaN. ``narrow`` says that a column for each training output is costly.
        """
        twin, Y = self._unfitted_twin(), in_memory(Y)
        twin.form_, twin._narrow = Form.of(Y), narrow
        T = twin._fit(Y, sample_weight, explicit)
        twin.n_columns_ = T.shape[1]
        del twin._narrow
        self._adopt(twin)
        return T

    def encode(self, Y: Any) -> Array:
        """The regression targets of ``Y``, shape (n, r); CSR when the loss is anchored or sparse."""
        self._require_fitted("loss_")
        return self.loss_.encode(self.check(self.form_.aligned(Y, "Y")))

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        """The loss of each prediction, shape (n,). Needs no fit."""
        return losses(self.make_loss(), *checked_pair(self, Y_true, Y_pred))

    def risk(self, G: Any, candidates: Any) -> np.ndarray:
        """The estimated expected loss of each candidate for each row of ``G``, shape (q, c)."""
        G, search = as_estimates(self, G), candidate_search(self, candidates)
        return G.map(lambda rows, _: search.risk(rows), self.n_columns_)

    def decode(
        self,
        G: Any,
        *,
        candidates: Any = None,
        candidates_per_query: Any = None,
        held_out: np.ndarray | None = None,
        draft: bool = False,
        return_info: bool = False,
    ) -> Any:
        """The output of least estimated risk for each row of ``G``, shape (q, r).

        ``candidates`` restricts all queries to one list, and ``candidates_per_query`` each to its own.
        ``held_out`` gives the training row that each query was, which then cannot propose its own output.
        ``draft`` lets a slow search stop early, which is enough to compare settings.
        """
        G = as_estimates(self, G)
        decoder = decoder_for(self, G.q, candidates, candidates_per_query)

        def best(rows: np.ndarray, span: slice) -> Any:
            return decoder.best(rows, Queries(span, None if held_out is None else held_out[span], draft))

        return answers(self, G.best(decoder, best, self.n_columns_), return_info, decoder.warns and not draft)

    def topk(
        self, G: Any, k: int, *, candidates: Any = None, candidates_per_query: Any = None, return_info: bool = False
    ) -> Any:
        """The ``k`` distinct outputs of least risk for each row of ``G``, best first, and their risks (q, k).

        Array outputs have shape (q, k, ...); others come as one batch per query. There are fewer than ``k`` if
        no more exist. A loss without a k-best decoder ranks the training outputs and its decoder's answer.
        Where the lists of ``candidates_per_query`` differ in length, the missing risks are infinite.
        """
        G, k = as_estimates(self, G), check_count(k, "k")
        decoder = decoder_for(self, G.q, candidates, candidates_per_query)
        found = G.map(lambda rows, span: decoder.topk(rows, k, Queries(span)), self.n_columns_)
        listed = lists_by_query(self, found)
        return (*listed, Info(found.exact, found.converged)) if return_info else listed

    def aggregate(self, Y: Any, weights: Any, **options: Any) -> Any:
        """Minimise ``sum_i weights[j, i] * loss(Y[i], z)`` over ``z``, for each row ``j``. Needs no fit.

        ``weights`` has shape (q, n), and may be signed or sparse. The options are those of `decode`.
        """
        space = self._literal_twin()
        T, weights = space.fit_encode(Y), check_matrix(weights, "weights")
        if not sparse.issparse(T) and np.isnan(T).any():
            row = np.isnan(T).any(axis=1).argmax()
            raise ValueError(f"Y has NaN or a missing value in row {row}, and aggregate needs whole outputs. Drop it.")
        if weights.shape[1] != T.shape[0]:
            raise ValueError(
                f"weights has {weights.shape[1]} columns, but Y has {T.shape[0]} rows. "
                "Give one row of weights per query and one column per output."
            )
        G = Estimates(lambda span: np.ascontiguousarray(dense(rows_of(weights, span) @ T)), weights.shape[0])
        return space.decode(G, **options)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        """Fit a blank space, and return the targets. Extend it to learn more, such as the form of the raw ``Y``."""
        loss, batch = fittable(self.make_loss(), explicit), self.check(Y)
        self.form_ = self.form_.read_by(self.check, Y, batch)
        self._training = TrainingOutputs(batch, sample_weight)
        # Labels are no rows, so a loss that only counts them may see them all.
        batch = (
            batch
            if isinstance(loss, BilinearLoss) and not loss.anchored
            else without_ignored_rows(batch, sample_weight)
        )
        self.loss_ = loss.fit(batch)
        return self.loss_.encode(batch)

    def _literal_twin(self) -> Self:
        """An unfitted copy that encodes outputs as they are, without any stage that smooths them."""
        return self._unfitted_twin()

    def _check_loaded(self) -> None:
        # Decoders index the estimates by anchor, and compare anchors with the training outputs.
        if (anchors := getattr(vars(self).get("loss_"), "anchors_", None)) is not None and self.loss_.anchored:
            require_shape(anchors, self.n_columns_, *anchors.shape[1:])
            if anchors.ndim == self._training.batch.ndim:
                require_shape(self._training.batch, None, *anchors.shape[1:])

    def _without_training(self) -> dict[str, Any]:
        if "_training" not in vars(self):
            return {}
        if self.decoder_.needs_training:
            return {"_training": self._training.only(distinct(self._training.batch)[0])}
        return {"_training": self._training.only(np.arange(0), truths_are_predictions(self))}


def _as_candidates(space: Space, Z: Array) -> None:
    try:
        space.check_candidates(space.restore(Z), "Y")
    except ValueError as error:
        raise IncompatibleError(
            f"{space.loss_!r} can choose only among training outputs here, and those are no valid predictions "
            f"({error}). Pass candidates, or give the loss decode and kbest methods."
        ) from None


def holds_any_reals(space: Space) -> bool:
    """Whether any real numbers in the shape of an output are one. A space that knows better has this attribute."""
    return getattr(space, "_holds_any_reals", True)


def decoder_of_loss(space: Space) -> Decoder:
    """The fitted loss's own decoder or, if that could leave the space, a choice among the training outputs."""
    if getattr(space.loss_, "_decodes_any_reals", False) and not holds_any_reals(space):
        return Refined(space.loss_, space._training)
    return space.loss_.decoder(space._training)


def fittable(loss: Loss, explicit: bool) -> Loss:
    """An unfitted loss that knows whether finite coordinates are needed. One that has none is then refused."""
    loss.explicit = explicit
    if explicit and loss.anchored:
        raise IncompatibleError(
            f"{loss!r} has no finite encoding, so it needs a linear smoother whose weights all outputs "
            "share, such as KernelRidge without an operator. Use one, or list the possible outputs with "
            "Tabulated(loss, candidates), which suits every regressor."
        )
    return loss


def checked_pair(space: Space, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
    """``check_pair``, with frames matched by column name: to the training frame, or else to each other."""
    Y_true = in_memory(Y_true)
    names = getattr(space, "form_", Form()).names or column_names(Y_true)
    return space.check_pair(in_column_order(Y_true, names, "Y_true"), in_column_order(Y_pred, names, "Y_pred"))


def losses(loss: Loss, true: Array, predicted: Array) -> np.ndarray:
    """The loss of each prediction, for checked batches."""
    if true.shape[0] != predicted.shape[0]:
        raise ValueError(f"Y_true has {true.shape[0]} rows, but Y_pred has {predicted.shape[0]}. Give one per row.")
    return np.asarray(loss(true, predicted), dtype=np.float64)


def truths_are_predictions(space: Space) -> bool:
    """Whether the training outputs are possible predictions, so that a true output has an estimated risk."""
    if not space.decoder_.rates_truths or space._training.were_predictions is not None:
        return bool(space._training.were_predictions)
    try:
        outputs = space.check_candidates(space.restore(space._training.distinct))
        # An output that is never chosen may have a risk all the same. One of them tells.
        if not (admitted := space.decoder_.admits(outputs)).all():
            space.decoder_.search(outputs[[admitted.argmin()]]).risk(np.zeros((1, space.n_columns_)))
    except ValueError:
        return False
    return True
