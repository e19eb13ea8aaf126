"""An estimator's parameters: seeding them, and telling whether they have changed since it was fitted."""

import zlib
from collections.abc import Mapping, Sequence, Set
from functools import partial
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._base import has_parameters


def describe_settings(estimator: Any, *skipped: str) -> str:
    """An estimator's class and parameters, less some, as text that is the same for its copies and after pickling."""
    params = estimator.get_params(deep=False)
    return type(estimator).__name__ + _described({name: params[name] for name in params if name not in skipped})


def _described(value: Any) -> str:
    if value is None or isinstance(value, str | bytes | Number | np.generic):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if has_parameters(value):
        return describe_settings(value)
    if isinstance(value, Mapping | Set):
        return f"{{{', '.join(sorted(map(_described, value.items() if isinstance(value, Mapping) else value)))}}}"
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return f"{value.shape}{zlib.crc32(value.astype(np.float64).tobytes())}"
    if isinstance(value, Sequence) or hasattr(value, "tolist"):
        return f"[{', '.join(map(_described, value if isinstance(value, Sequence) else [value.tolist()]))}]"
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        return _described([value.__code__.co_code, value.__code__.co_consts, value.__code__.co_names])
    # Any other object may have state that changes by itself, such as a generator or a cache.
    return getattr(value, "__name__", type(value).__name__)


def seeded(value: Any, seed: int) -> Any:
    """An unfitted copy of estimators, a splitter or parameters, with ``seed`` for every ``random_state`` of None."""

    def sow(part: Any) -> None:
        if isinstance(part, FrozenEstimator):  # its clone is the user's own model
            return
        if has_parameters(part):
            if (params := part.get_params(deep=False)).get("random_state", seed) is None:
                part.set_params(random_state=seed)
            sow(params)
        elif isinstance(part, dict | list | tuple):
            for item in part.values() if isinstance(part, dict) else part:
                sow(item)
        elif hasattr(part, "get_n_splits") and getattr(part, "random_state", seed) is None:
            part.random_state = seed

    sow(value := clone(value, safe=False))
    return value
