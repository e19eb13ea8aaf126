"""From a manifest back to a model. A file can only choose among the listed classes and give them data."""

import datetime
import json
import math
import os
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._batches import object_array
from ..regressors._trees import Trees
from . import _container, _migrations
from ._classes import CONSTRUCTED, LOCATIONS, class_named, name_of
from ._container import ModelFileError
from ._encode import is_behaviour

_DTYPE = re.compile(r"[<>|]([biufcSU][1-9]\d{0,8}|[Mm]8(\[\d{0,9}[A-Za-z]{1,2}\])?)")
_SPARSE = {kind.__name__: kind for kind in (sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.csc_matrix)}
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "numpy_str": lambda text: np.str_(str(text)),
    "numpy_bytes": lambda text: np.bytes_(bytes.fromhex(text)),
    "range": lambda parts: range(*parts),
    "path": Path,
    "decimal": Decimal,
    "fraction": lambda parts: Fraction(int(parts[0]), int(parts[1])),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "timestamp": lambda text: import_module("pandas").Timestamp(str(text)),
    "duration": lambda parts: import_module("pandas").Timedelta(_SCALARS["numpy"](parts)),
    "dtype": lambda text: np.dtype(object) if text == "|O" else _dtype(text),
    "numpy": lambda parts: np.frombuffer(bytes.fromhex(parts[1]), _dtype(parts[0])).reshape(())[()],
}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    Loading runs no code from the file, and takes memory in proportion to its size. The checksum finds damage, not
    forgery: a forged model can give wrong answers or crash the process when it is used, so use only files whose
    source you trust.

    Parameters
    ----------
    path : str or path
    mmap : bool, default=False
        Map the arrays instead of copying them, so that processes share one copy. The file is still read once, for
        its checksum. It must not be changed in place while the model lives; `save` never does that.

    Raises
    ------
    ModelFileError
        A ``ValueError``, for a file that is no model file, is damaged, or has a newer format.
    """
    version, text, data = _container.read(Path(path), _migrations.FORMAT, mmap)
    try:
        _require(version >= 1, "there is no format 0")
        manifest, decoder = json.loads(text), Decoder(version, data)
        for node in manifest["shared"]:
            decoder.share(node)
        model = decoder.decode(manifest["model"])
        _require(name_of(type(model)) is not None and not decoder.blanks, "it holds no whole model")
    except (ImportError, ModelFileError) as error:
        raise ModelFileError(f"{path} cannot be opened here: {error}.") from None
    except Exception as error:  # whatever a malformed value makes NumPy, SciPy or Python raise
        raise ModelFileError(f"{path} is damaged: {str(error)[:200]} ({type(error).__name__}).") from None
    return model


class _Blank:
    """An object whose parts refer to it before it is built."""


class Decoder:
    """One pass over a manifest. Whatever may copy an array must be given its own, so memory stays bounded."""

    def __init__(self, version: int, data: np.ndarray) -> None:
        self.version, self.data, self.unclaimed = version, data, len(data)
        self.shared: list[Any] = []
        self.blanks: dict[int, Any] = {}

    def share(self, node: Any) -> None:
        """Add an entry to the table that later nodes can refer to."""
        value = self.decode(node)
        # Tuples of shared tuples would take exponential time to hash, and lists of lists to convert.
        _require(not isinstance(value, tuple | frozenset | list), "a collection cannot be shared")
        self.shared.append(value)

    def decode(self, node: Any) -> Any:
        """The value of a node."""
        if type(node) is list:
            return [self.decode(item) if type(item) in (list, dict) else item for item in node]
        if type(node) is not dict:
            return node
        ((tag, content),) = node.items()
        if tag == "shared":
            _require(type(content) is int and 0 <= content < len(self.shared), "a reference leads nowhere")
            return self.shared[content]
        if tag in _SCALARS:
            return _SCALARS[tag](content)
        _require(type(content) is list, f"{tag!r} is malformed")
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(content))
        _require(tag in _READERS, f"{tag!r} is no kind of value")
        return _READERS[tag](self, *content)

    def _array(self, code: str, shape: list[int], order: str, offset: int) -> np.ndarray:
        dtype = _dtype(code)
        size = _count(shape) * dtype.itemsize
        self.unclaimed -= size
        fits = self.unclaimed >= 0 and 0 <= offset <= len(self.data) - size and offset == _container.padded(offset)
        _require(fits and order in ("C", "F"), "an array lies outside the file")
        return self.data[offset : offset + size].view(dtype).reshape(shape, order="F" if order == "F" else "C")

    def _objects(self, shape: list[int], items: list[Any]) -> np.ndarray:
        _require(type(items) is list and _count(shape) == len(items), "an array has the wrong number of entries")
        return object_array(self.decode(items)).reshape(shape)

    def _own_array(self, node: Any, ndim: int | None = None) -> np.ndarray:
        _require(type(node) is dict and node.keys() <= {"array", "objects"}, "an array is missing")
        array = self.decode(node)
        _require(ndim in (None, array.ndim), "an array has the wrong shape")
        return array

    def _sparse(self, name: str, shape: list[int], *parts: Any) -> Any:
        values, indices, starts = (self._own_array(part, 1) for part in parts)
        _count(shape)
        # SciPy's loops do not check their indices either.
        width = shape[0] if name.startswith("csc") else shape[-1]
        _require(
            indices.dtype.kind == starts.dtype.kind == "i"
            and values.dtype.kind in "biufc"
            and (starts[0], starts[-1]) == (0, len(indices))
            and (starts[:-1] <= starts[1:]).all()
            and indices.min(initial=0) >= 0
            and indices.max(initial=-1) < width,
            "a sparse matrix has entries outside its shape",
        )
        return _SPARSE[name]((values, indices, starts), shape=tuple(shape))

    def _frame(self, library: str, names: list[Any], columns: list[Any], rows: Any) -> Any:
        names, columns = self.decode(list(names)), [self._own_array(column, 1) for column in columns]
        _require(library in ("pandas", "polars") and len(names) == len(columns), "a frame is malformed")
        if library == "pandas":
            pandas = import_module("pandas")
            series = [pandas.Series(column, dtype=object if column.dtype == object else None) for column in columns]
            frame = pandas.DataFrame(dict(enumerate(series)))
            frame.columns = pandas.Index(object_array(names), dtype=object, tupleize_cols=False)
            frame.index = pandas.Index(self._own_array(rows, 1), tupleize_cols=False)
            return frame
        polars = import_module("polars")
        return polars.DataFrame([_polars_series(polars, *pair) for pair in zip(names, columns, strict=True)])

    def _blank(self) -> Any:
        _require(len(self.shared) not in self.blanks, "a blank is misplaced")
        self.blanks[len(self.shared)] = blank = _Blank()
        return blank

    def _object(self, saved_name: str, nodes: dict[str, Any], blank: int | None = None) -> Any:
        record = _migrations.Record(saved_name, {key: self.decode(node) for key, node in nodes.items()})
        name, fields = (record := _migrations.migrate(record, self.version)).name, record.fields
        if name is None and saved_name is not None:
            return fields
        if name is None or name not in LOCATIONS:
            raise ModelFileError(f"it names the class {str(name)[:80]!r}, which this structkit does not load")
        kind = class_named(name)
        if name in CONSTRUCTED and hasattr(kind, "split"):  # a splitter prints a bad argument, however large
            plain = (int, float, np.number, np.bool_, np.random.RandomState, type(None))
            _require(all(isinstance(part, plain) for part in fields.values()), f"an argument of {name} is no number")
        if name in CONSTRUCTED or issubclass(kind, tuple):
            return kind(**fields)
        _require(not any(is_behaviour(kind, key) for key in fields), f"a field of {name} replaces a method")
        value = object.__new__(kind) if blank is None else self.blanks.pop(blank)
        value.__class__ = kind
        vars(value).update(fields)
        if isinstance(value, Trees):
            value.check()
        return value


_READERS: dict[str, Callable[..., Any]] = {
    "array": Decoder._array,
    "objects": Decoder._objects,
    "masked": lambda decoder, values, mask: np.ma.MaskedArray(decoder._own_array(values), decoder._own_array(mask)),
    "sparse": Decoder._sparse,
    "frame": Decoder._frame,
    "interval": lambda decoder, *parts: _interval(*decoder.decode(list(parts))),
    "random_state": lambda _, *state: _random_state(*state),
    "object": Decoder._object,
    "blank": Decoder._blank,
}


def _polars_series(polars: Any, name: str, column: np.ndarray) -> Any:
    # Polars panics, which is no Exception, on values that none of its own frames would give.
    if column.dtype == object:
        _require(set(map(type, column)) <= {str, bool, type(None)}, "a frame is malformed")
    else:
        _require(column.dtype.kind in "biuf" and column.dtype.isnative and column.itemsize <= 8, "a frame is malformed")
    return polars.Series(name, column.tolist() if column.dtype == object else column)


def _interval(left: Any, right: Any, closed: Any) -> Any:
    _require(type(closed) is str, "an interval is malformed")  # pandas prints a bad one, however large
    return import_module("pandas").Interval(left, right, closed)


def _random_state(key: list[int], position: int, has_gauss: int, gauss: float) -> np.random.RandomState:
    # NumPy would read past the key.
    _require(type(position) is int and 0 <= position <= len(key) == 624, "a random state is malformed")
    random = np.random.RandomState(0)
    random.set_state(("MT19937", np.array(key, np.uint32).reshape(624), position, has_gauss, gauss))
    return random


def _dtype(code: str) -> np.dtype:
    _require(_DTYPE.fullmatch(code), f"{code[:20]!r} is no plain dtype")
    return np.dtype(code)


def _count(shape: list[int]) -> int:
    _require(len(shape) <= 64 and all(type(n) is int and 0 <= n < 2**63 for n in shape), "a shape is malformed")
    return math.prod(shape)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
