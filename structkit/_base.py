"""What every layer shares: parameter handling, type names and errors."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from ._saving import saves

# A NumPy, SciPy sparse, torch or CuPy array. No static type covers them all.
Array: TypeAlias = Any


class IncompatibleError(ValueError):
    """Two parts, such as a loss and a regressor, cannot work together."""


class TooLargeError(MemoryError, ValueError):
    """The job needs more memory than there is. Raised before allocating it."""


@saves("_sklearn_output_config")
class Component(BaseEstimator):
    """An object with scikit-learn parameters, whose parts default to ``None``.

    ``_default_parts`` maps such a parameter to the class that ``None`` stands for, so that
    ``set_params(kernel__gamma=1)`` works on a model built without a kernel.
    """

    _default_parts: ClassVar[Mapping[str, Callable[[], Any]]] = {}

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # scikit-learn inspects the constructor on every call, which is a tenth of a search.
        return super()._get_param_names()

    def __getstate__(self) -> dict[str, Any]:
        # Caches are rebuilt on demand, and may hold functions that no pickle can.
        kind, state = type(self), super().__getstate__()
        return {key: part for key, part in state.items() if not isinstance(getattr(kind, key, None), cached_property)}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, building a default part when a key reaches into it."""
        for name, build in self._default_parts.items():
            unset = params.get(name, getattr(self, name)) is None
            if unset and any(key.startswith(f"{name}__") for key in params):
                params[name] = build()
        return super().set_params(**params)

    def _fresh_part(self, name: str) -> Any:
        """An unfitted copy of a part, or its default."""
        part = getattr(self, name)
        return self._default_parts[name]() if part is None else clone(part, safe=False)

    def _unfitted_twin(self) -> Self:
        """A blank object with these parameters. Fit it, then `_adopt` it: a failed fit then harms nothing."""
        twin = object.__new__(type(self))
        twin.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        return twin

    def _adopt(self, twin: Self) -> Self:
        self.__dict__ = twin.__dict__
        return self

    def _require_fitted(self, attribute: str) -> None:
        if attribute not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")


def has_parameters(value: Any) -> bool:
    """Whether this is an estimator, as scikit-learn sees it."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def check_number(value: Any, name: str, *, low: float = 0.0, high: float = np.inf, strict: bool = False) -> float:
    """Return a finite parameter in ``[low, high]`` as a float; ``strict`` excludes ``low``."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high) or (strict and value == low):
        limits = f"{'above' if strict else 'at least'} {low:g}" + (f" and at most {high:g}" * (high < np.inf))
        raise ValueError(f"{name} must be a finite number, {limits}; got {value!r}.")
    return float(value)


def check_count(value: Any, name: str, *, low: int = 1) -> int:
    """Return an integer parameter of at least ``low``."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ValueError(f"{name} must be an integer, at least {low}; got {value!r}.")
    return int(value)


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    """Refuse a parameter that is none of ``choices``."""
    if np.ndim(value) != 0 or value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
