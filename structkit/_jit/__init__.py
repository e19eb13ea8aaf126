"""Numba kernels. ``_jit.product`` and the like import on first use, because importing Numba is slow."""

import os
import threading
from importlib import import_module
from importlib.util import find_spec
from typing import Any

#: Held while importing or compiling. A ``fork`` waits for it, or the child would inherit Numba's locks held.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


def __getattr__(name: str) -> Any:
    if not name.isidentifier() or find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with compiling:
        return import_module(f"{__name__}.{name}")
