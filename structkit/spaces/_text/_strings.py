"""The space of strings and token lists under edit distance."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..._backend._batches import object_array
from ..._base import Array
from ..._data._frames import column_names, columns_in
from ..._data._labels import Alphabet, join_rows, label_array, row_finder
from ..._data._strings import check_strings
from ..._saving import saves
from .._decode._decoder import Decoder
from .._loss import FunctionLoss, Loss
from .._space import Space
from ._edit_distance import EditDistance
from ._median_search import MedianSearch

__all__ = ["Strings"]

_CONTAINERS: Mapping[str, Callable[[Any], Any]] = {"str": "".join, "bytes": bytes, "tuple": tuple, "list": list}


@saves("_form")
class Strings(Space):
    """Strings, or lists of tokens of any hashable type, of any lengths. Predictions are a 1-D object array of them.

    A prediction is a weighted median of the training outputs, and need not be one of them. Finding it is NP-hard.
    Short strings on a small alphabet are enumerated, which is exact. Otherwise the search starts from the best
    training output and edits it until no single edit helps, so it never does worse than its start. Beyond 4,096
    distinct outputs, or 65,536 symbols in them, the start is the best of a few with the largest weights. Weights may be
    signed, and all count. A step costs ``O(u * l**2)`` for ``u`` distinct outputs of length ``l``, at most 2,000.

    Strings are enumerated while at most 32,768 are as short as the training outputs, and they times the distinct
    outputs are at most 4 million. An answer is marked exact if no longer string can do better, or one output outweighs
    all the others. A top-k list is exact when every string up to ``max_length`` is listed. Otherwise it ranks the
    answer, the strings one edit from it, and the starts.

    Parameters
    ----------
    loss : "edit", Loss or callable, default="edit"
        ``"edit"`` is Levenshtein's distance: the number of insertions, deletions and substitutions. A function gets
        two outputs in the user's form, and is minimised over the training outputs.
    labels : sequence, optional
        All possible symbols. By default those of the training outputs.
    max_length : int, optional
        The longest prediction. By default twice the longest training output, and the weights must then have a
        positive sum, or ever longer strings would do no worse.

    Examples
    --------
    >>> from structkit.spaces import Strings
    >>> Strings().aggregate(["struture", "stracture", "structures"], [[1, 1, 1]])
    array(['structure'], dtype=object)
    >>> Strings().evaluate([["K", "AE", "T"]], [["K", "AA", "R", "T"]])
    array([2.])
    """

    named_losses: ClassVar[Mapping[str, Callable[[], Loss]]] = {"edit": EditDistance}

    def __init__(self, loss: Any = "edit", *, labels: Any = None, max_length: int | None = None) -> None:
        self.loss = loss
        self.labels = labels
        self.max_length = max_length

    def make_loss(self) -> Loss:
        loss = super().make_loss()
        if self.max_length is not None and not isinstance(loss, EditDistance):
            raise ValueError('max_length limits the search of the "edit" loss. With another loss, drop it.')
        return loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        batch = _strings(Y, name)
        if self.labels is not None:
            symbols, lengths = join_rows(batch)
            Alphabet.declared(self.labels).require(label_array(symbols, name), name, row_finder(lengths))
        # A function gets the user's own strings. The edit distance must see "ab" and ["a", "b"] as one.
        return batch if isinstance(self.make_loss(), FunctionLoss) else object_array(map(tuple, batch))

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        if self.labels is None and isinstance(self.loss, str):
            # The distance reads any sequence, and reads text much faster than tuples.
            return _strings(Y_true, "Y_true"), _strings(Y_pred, "Y_pred")
        return super().check_pair(Y_true, Y_pred)

    def restore(self, Z: Array) -> Any:
        return object_array(map(_CONTAINERS[self._form], Z))

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        kinds = set(map(type, _strings(Y, "Y")))
        forms = (kind.__name__ for kind in (str, bytes, tuple) if all(issubclass(found, kind) for found in kinds))
        self._form = next(forms, "list")
        if self._form == "str" and self.labels is not None:
            for label in self.labels:
                if not isinstance(label, str) or len(label) != 1:
                    raise ValueError(f"Y holds strings, so labels must be single characters; got {label!r}.")
        return super()._fit(Y, sample_weight, explicit)

    @cached_property
    def decoder_(self) -> Decoder:
        if not isinstance(self.loss_, EditDistance):
            return self.loss_.decoder(self._training)
        return MedianSearch(self.loss_, self._training, is_bounded=self.max_length is not None)


def _strings(Y: Any, name: str) -> np.ndarray:
    return check_strings(columns_in(Y)[0] if len(column_names(Y) or ()) == 1 else Y, name)
