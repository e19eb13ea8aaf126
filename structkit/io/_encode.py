"""From a model to a manifest and a list of arrays.

In the manifest, None, booleans, integers, finite floats, strings and lists are themselves. Anything else is
``{tag: content}``. Arrays and objects go once into the table ``shared``, parts first, and are named by position.
A part that refers back to its owner gets a ``blank``, which the owner's entry later fills. The entries of
an object array that are all tuples, or all numbers of one type, are packed into one node.
"""

import datetime
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._backend import _array
from .._saving import parameters, saved_fields
from . import _container, _migrations
from ._classes import CONSTRUCTED, FOREIGN, name_of

_PLAIN = {type(None), bool, int, str}
_NUMBERS = {float, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")}
_SCALARS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    float: ("float", repr),
    complex: ("complex", repr),
    bytes: ("bytes", bytes.hex),
    np.str_: ("numpy_str", str),
    np.bytes_: ("numpy_bytes", bytes.hex),
    range: ("range", lambda value: [value.start, value.stop, value.step]),
    type(Path()): ("path", Path.as_posix),
    Decimal: ("decimal", str),
    Fraction: ("fraction", lambda value: [value.numerator, value.denominator]),
    datetime.date: ("date", datetime.date.isoformat),
    datetime.time: ("time", datetime.time.isoformat),
    datetime.datetime: ("datetime", datetime.datetime.isoformat),
    datetime.timedelta: ("timedelta", lambda value: [value.days, value.seconds, value.microseconds]),
}


class UnsavableError(TypeError, ValueError):
    """A model holds something that a model file cannot, such as a function."""


def save(model: Any, path: str | os.PathLike[str], *, keep_training: bool = False) -> None:
    """Write a model, fitted or not, to one file that holds data and no code.

    The file appears by a rename, so a failure or a kill leaves any earlier one whole. Arrays on a device are saved
    as NumPy arrays. The file holds only what ``predict`` needs, which for exact kernel ridge and neighbours includes
    the training inputs, and never a row of weight 0. A file that is replaced passes on its mode and group; if the user
    is not in that group, no group gets any rights.

    Parameters
    ----------
    model : estimator
        Any of structkit's predictors, regressors, ensembles, spaces and kernels, or a pipeline of them.
    path : str or path
    keep_training : bool, default=False
        Also write the training data that ``weights`` needs, and the training outputs that ``predict_topk`` and
        conformal sets rank when a loss cannot list its own.

    Raises
    ------
    UnsavableError
        Before anything is written, naming the part that is a function, a class of your own or a foreign estimator.

    Examples
    --------
    >>> import tempfile
    >>> from structkit import StructuredPredictor
    >>> from structkit.io import load
    >>> from structkit.spaces import Multilabel
    >>> model = StructuredPredictor(Multilabel()).fit([[0.0], [1.0]], [{"cat"}, {"dog"}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/tags.structkit")
    ...     load(f"{folder}/tags.structkit").predict([[0.9]])
    array([{'dog'}], dtype=object)
    """
    if name_of(type(model)) is None:
        raise _refusal(model, "model")
    writer = Writer(keep_training)
    try:
        root = writer.encode(model, "model")
        manifest = {"structkit": sys.modules["structkit"].__version__, "shared": writer.shared, "model": root}
        _container.write(path, _migrations.FORMAT, manifest, writer.arrays)
    except RecursionError:
        raise UnsavableError("The model holds a value that contains itself or is nested too deeply.") from None


def fields_of(value: Any, name: str, keep_training: bool) -> dict[str, Any]:
    """What is saved of an object of a listed class."""
    kind: Any = type(value)
    if name in CONSTRUCTED:
        # Leaving out the defaults lets a later scikit-learn drop or change arguments that the user never gave.
        given = vars(value) | getattr(value, "cvargs", {})
        return {
            key: given[key]
            for key, parameter in inspect.signature(kind).parameters.items()
            if type(given[key]) is not type(parameter.default) or given[key] != parameter.default
        }
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if hasattr(value, "_before_saving"):
        value._before_saving()
    # Parameters come first, so that a refusal names what the user gave. Equal models give equal files.
    keys = [*parameters(kind), *sorted(vars(value) if name in FOREIGN else saved_fields(kind))]
    fields = {key: vars(value)[key] for key in keys if key in vars(value)}
    return fields if keep_training or not hasattr(value, "_without_training") else fields | value._without_training()


class Writer:
    """One pass over a model. ``where`` spells the way to a value, for errors."""

    def __init__(self, keep_training: bool) -> None:
        self.keep_training = keep_training
        self.shared: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self._size = 0
        # Holding each value keeps its id from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._unfinished: set[int] = set()

    def encode(self, value: Any, where: str) -> Any:
        """The manifest's form of any value."""
        kind = type(value)
        if kind in _PLAIN or (kind is float and math.isfinite(value)):
            return value
        if kind is np.ndarray:
            return {"shared": self._position(value, where)}
        if kind in _SCALARS:
            tag, spell = _SCALARS[kind]
            return {tag: spell(value)}
        if kind is list:
            return self._items(value, where)
        if kind is tuple:
            return {"tuple": self._items(value, where)}
        if kind in (set, frozenset):  # sorted, so that equal models give equal files
            return {kind.__name__: sorted(self._items(value, where), key=repr)}
        if kind is dict:
            return {"dict": [[self.encode(k, where), self.encode(v, f"{where}[{k!r}]")] for k, v in value.items()]}
        if isinstance(value, np.generic):
            return {"numpy": [_dtype(value, where), value.tobytes().hex()]}
        if isinstance(value, np.dtype) and value.names is None:
            return {"dtype": value.str}
        if isinstance(value, tuple):  # hashed by content, so never shared: sharing could make that take forever
            return self._object(value, where)
        return {"shared": self._position(value, where)}

    def _position(self, value: Any, where: str) -> int:
        if (key := id(value)) not in self._seen:
            if key in self._unfinished and name_of(type(value)):
                node: Any = {"blank": []}
            else:
                self._unfinished.add(key)
                node = self._shared(value, where)
                self._unfinished.discard(key)
                if key in self._seen:
                    node["object"].append(self._seen[key][0])
            self._seen[key] = len(self.shared), value
            self.shared.append(node)
        return self._seen[key][0]

    def _items(self, items: Iterable[Any], where: str) -> list[Any]:
        return [item if type(item) in _PLAIN else self.encode(item, f"{where}[{i}]") for i, item in enumerate(items)]

    def _packed(self, items: list[Any], where: str) -> Any:
        """`_items`, or one node for all of them if they are tuples, floats or NumPy numbers of one type."""
        kinds = set(map(type, items))
        if kinds <= _PLAIN:
            return items
        kind = kinds.pop() if len(kinds) == 1 else object
        if kind is tuple:
            return {"tuples": [list(map(len, items)), self._packed(list(chain.from_iterable(items)), f"{where}.flat")]}
        if kind in _NUMBERS:
            return {"floats" if kind is float else "scalars": [self._array(np.array(items, kind), where)]}
        return self._items(items, where)

    def _shared(self, value: Any, where: str) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return self._array(value, where)
        if name_of(kind):
            return self._object(value, where)
        if kind is np.ma.MaskedArray:
            return {"masked": [self._array(part, where) for part in (value.data, np.ma.getmaskarray(value))]}
        if kind in (np.memmap, np.matrix) or (_array.on_device(value) and hasattr(value, "dtype")):
            return self._array(np.asarray(_array.to_host(value)), where)
        if sparse.issparse(value):
            matrix = value if value.format == "csc" else value.tocsr()
            name = f"{matrix.format}_{'matrix' if sparse.isspmatrix(value) else 'array'}"
            parts = (matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz], matrix.indptr)
            return {"sparse": [name, list(map(int, matrix.shape)), *(self._array(part, where) for part in parts)]}
        if kind is np.random.RandomState and (state := value.get_state(legacy=False))["bit_generator"] == "MT19937":
            key, position = state["state"]["key"].tolist(), int(state["state"]["pos"])
            return {"random_state": [key, position, state["has_gauss"], state["gauss"]]}
        if (library := kind.__module__.partition(".")[0]) in ("pandas", "polars"):
            return self._frame(value, sys.modules[library], where)
        raise _refusal(value, where)

    def _array(self, array: np.ndarray, where: str) -> Any:
        if array.dtype.kind in "OT":
            return {"objects": [list(array.shape), self._packed(array.ravel().tolist(), where)]}
        # The order of the entries decides the order of later sums, and so their last digits.
        by_columns = array.ndim > 1 and not array.flags.c_contiguous and abs(array.strides[0]) < abs(array.strides[-1])
        self.arrays.append(array.T if by_columns else array)
        offset, self._size = self._size, self._size + _container.padded(array.nbytes)
        return {"array": [_dtype(array, where), list(array.shape), "F" if by_columns else "C", offset]}

    def _frame(self, value: Any, library: Any, where: str) -> Any:
        """Frames and series occur as arguments, such as ``labels``. A frame keeps its column and row names."""
        if isinstance(value, library.DataFrame):
            columns = value.get_columns() if library.__name__ == "polars" else [part for _, part in value.items()]
            arrays = [self._array(np.asarray(column), where) for column in columns]
            # A cost matrix is read by its row names.
            rows = None if library.__name__ == "polars" else self._array(np.asarray(value.index), f"{where}.index")
            return {"frame": [library.__name__, self._items(value.columns, where), arrays, rows]}
        if library.__name__ == "pandas" and type(value) is library.Timestamp:
            return {"timestamp": value.isoformat()}
        if library.__name__ == "pandas" and type(value) is library.Timedelta:
            return {"duration": self.encode(value.to_timedelta64(), where)["numpy"]}
        if library.__name__ == "pandas" and type(value) is library.Interval:  # the grades that pandas.cut gives
            return {"interval": self._items([value.left, value.right, value.closed], where)}
        if len(getattr(value, "shape", ())) != 1:
            raise _refusal(value, where)
        return self._array(np.asarray(value), where)

    def _object(self, value: Any, where: str) -> Any:
        name = name_of(type(value))
        if name is None or (name in CONSTRUCTED and any(key.endswith("_") for key in vars(value))):
            raise _refusal(value, where)
        fields = fields_of(value, name, self.keep_training)
        for key in getattr(value, "__dict__", ()):
            if inspect.isfunction(getattr(type(value), key, None)):
                raise UnsavableError(f"Cannot save {where}.{key}, which replaces a method. Delete the attribute.")
        for key, part in fields.items():
            if type(part) not in _PLAIN:
                fields[key] = self.encode(part, f"{where}.{key}")
        return {"object": [name, fields]}


def _dtype(array: Any, where: str) -> str:
    if array.dtype.kind not in "biufcSUMm" or not array.dtype.itemsize:
        raise UnsavableError(f"Cannot save {where}, whose dtype is {array.dtype}. Use plain numbers, text or tuples.")
    return array.dtype.str


def _refusal(value: Any, where: str) -> UnsavableError:
    kind = type(value)
    if kind.__module__.startswith("structkit."):  # such as Manifold, which exists to hold the user's functions
        for key, part in getattr(value, "__dict__", {}).items():
            if callable(part) and name_of(type(part)) is None:
                return _refusal(part, f"{where}.{key}")
    if inspect.isroutine(value) or isinstance(value, type):
        what = f"the {'class' if isinstance(value, type) else 'function'} {value.__name__}"
    else:
        what = f"a{' fitted' * (name_of(kind) is not None)} {kind.__module__}.{kind.__qualname__}"
    return UnsavableError(
        f"Cannot save {where}, which is {what}. A model file holds only structkit's own classes and plain data. "
        "Use a built-in part in its place, or pickle the model if you trust everyone who can write to the file."
    )
