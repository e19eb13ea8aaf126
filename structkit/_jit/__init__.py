"""Numba kernels. ``_jit.product`` and the like import on first use, because importing Numba is slow."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
