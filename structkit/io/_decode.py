"""From a manifest back to a model. A file can only choose among the listed classes and give them data."""

import datetime
import json
import math
import os
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from importlib import import_module
from inspect import Parameter
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from .._saving import parameters, saved_fields
from . import _container, _migrations
from ._classes import CONSTRUCTED, FOREIGN, LOCATIONS, class_named, name_of
from ._container import ModelFileError

_DTYPE = re.compile(r"[<>|]([biufcSU][1-9]\d{0,8}|[Mm]8(\[\d{0,9}[A-Za-z]{1,2}\])?)")


@lru_cache(64)
def _dtype(code: str) -> np.dtype:
    _require(_DTYPE.fullmatch(code), f"{code[:20]!r} is no plain dtype")
    return np.dtype(code)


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
_NODES = {list, dict}


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    Loading runs no code from the file, and takes memory in proportion to its size. The checksum finds damage, not
    forgery: a forged model is checked so that it cannot crash the process, but it can answer wrongly.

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
    version, text, data = _container.read(path, _migrations.FORMAT, mmap)
    try:
        _require(version >= 1, "there is no format 0")
        manifest, reader = json.loads(text), Reader(version, data)
        reader.share(manifest["shared"])
        model = reader.decode(manifest["model"])
        _require(name_of(type(model)) is not None and not reader.blanks, "it holds no whole model")
    except (ImportError, ModelFileError) as error:
        raise ModelFileError(f"{path} cannot be opened here: {error}.") from None
    except Exception as error:  # whatever a malformed value makes NumPy, SciPy or Python raise
        raise ModelFileError(f"{path} is damaged: {str(error)[:200]} ({type(error).__name__}).") from None
    return model


class _Blank:
    """An object whose parts refer to it before it is built."""


class Reader:
    """One pass over a manifest. Whatever may copy an array must be given its own, so memory stays bounded."""

    def __init__(self, version: int, data: np.ndarray) -> None:
        self.version, self.data, self.unclaimed = version, data, len(data)
        self.shared: list[Any] = []
        self.blanks: dict[int, Any] = {}

    def share(self, nodes: list[Any]) -> None:
        """Fill the table that later nodes can refer to."""
        for node in nodes:
            self.shared.append(value := self.decode(node))
            # Tuples of shared tuples would take exponential time to hash, and lists of lists to convert.
            if isinstance(value, (tuple, frozenset, list)):
                raise ValueError("a collection cannot be shared")

    def decode(self, node: Any) -> Any:
        """The value of a node."""
        if type(node) is not dict:
            if type(node) is not list or _NODES.isdisjoint(map(type, node)):
                return node
            return list(map(self.decode, node))
        tag, content = node.popitem()
        if node:
            raise ValueError(f"{tag!r} is malformed")
        if tag == "shared":
            if type(content) is int and 0 <= content < len(self.shared):
                return self.shared[content]
            raise ValueError("a reference leads nowhere")
        if type(content) is list:
            if tag in _READERS:
                return _READERS[tag](self, *content)
            if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](self.decode(content))
        if tag in _SCALARS:
            return _SCALARS[tag](content)
        raise ValueError(f"{tag!r} is {'no kind of value' if type(content) is list else 'malformed'}")

    def _array(self, code: str, shape: list[int], order: Any, offset: int) -> np.ndarray:
        if offset < 0 or offset % _container.ALIGNMENT or -1 in shape or order not in ("C", "F"):
            raise ValueError("an array has a bad shape or lies outside the file")
        # NumPy checks the rest of the shape, and that the array ends within the data.
        array = np.ndarray(shape, _dtype(code), self.data, offset, None, order)
        self.unclaimed -= array.nbytes
        if self.unclaimed < 0:
            raise ValueError("an array overlaps another or lies outside the file")
        return array

    def _objects(self, shape: list[int], node: Any) -> np.ndarray:
        return object_array(self._list(node, _count(shape))).reshape(shape)

    def _tuples(self, lengths: list[int], node: Any) -> list[tuple[Any, ...]]:
        _require(min(lengths, default=0) >= 0, "a length is negative")
        stops = list(accumulate(lengths, initial=0))
        items = tuple(self._list(node, stops[-1]))
        return [items[start:stop] for start, stop in pairwise(stops)]

    def _list(self, node: Any, length: int) -> list[Any]:
        items = self.decode(node)
        _require(type(items) is list and len(items) == length, "an array has the wrong number of entries")
        return items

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
            and (not len(indices) or (indices[indices.argmin()] >= 0 and indices[indices.argmax()] < width)),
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

    def _object(self, name: str | None, fields: dict[str, Any], blank: int | None = None) -> Any:
        for key, node in fields.items():
            if type(node) in _NODES:
                fields[key] = self.decode(node)
        if self.version < _migrations.FORMAT and name is not None:
            record = _migrations.migrate(_migrations.Record(name, fields), self.version)
            if (name := record.name) is None:
                self.blanks.pop(blank, None)  # type: ignore[arg-type]
                return record.fields
            fields = record.fields
        if name is None or name not in LOCATIONS:
            raise ModelFileError(f"it names the class {str(name)[:80]!r}, which this structkit does not load")
        kind = class_named(name)
        if name in CONSTRUCTED and hasattr(kind, "split"):  # a splitter prints a bad argument, however large
            plain = (int, float, np.number, np.bool_, np.random.RandomState, type(None))
            _require(all(isinstance(part, plain) for part in fields.values()), f"an argument of {name} is no number")
        if name in CONSTRUCTED or issubclass(kind, tuple):
            return kind(**fields)
        # A foreign class has no declarations. No field may hide a part of it.
        known = {key for key in fields if not hasattr(kind, key)} if name in FOREIGN else saved_fields(kind)
        if (unknown := fields.keys() - known) and self.version == _migrations.FORMAT:
            raise ModelFileError(f"its {name} has the field {min(unknown)[:80]!r}, which this structkit does not know")
        defaults = {key: default for key, default in parameters(kind).items() if default is not Parameter.empty}
        if blank is None:
            value = object.__new__(kind)
        else:
            value = self.blanks.pop(blank)
            value.__class__ = kind
        value.__dict__ = defaults | {key: part for key, part in fields.items() if key not in unknown}
        if hasattr(value, "_check_loaded"):
            value._check_loaded()
        return value


_READERS: dict[str, Callable[..., Any]] = {
    "array": Reader._array,
    "objects": Reader._objects,
    "tuples": Reader._tuples,
    "scalars": lambda reader, node: list(reader._own_array(node, 1)),
    "floats": lambda reader, node: reader._own_array(node, 1).tolist(),
    "masked": lambda reader, values, mask: np.ma.MaskedArray(reader._own_array(values), reader._own_array(mask)),
    "sparse": Reader._sparse,
    "frame": Reader._frame,
    "interval": lambda reader, *parts: _interval(*reader.decode(list(parts))),
    "random_state": lambda _, *state: _random_state(*state),
    "object": Reader._object,
    "blank": Reader._blank,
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


def _count(shape: list[int]) -> int:
    _require(len(shape) <= 64 and all(type(n) is int and 0 <= n < 2**63 for n in shape), "a shape is malformed")
    return math.prod(shape)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
