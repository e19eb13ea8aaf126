"""Output spaces and their losses."""

from importlib import import_module
from typing import Any

from ._base import Info, Space
from ._loss import Decoded, Loss

__all__ = ["Decoded", "Info", "Loss", "Space"]


def __getattr__(name: str) -> Any:
    import pkgutil

    for module in pkgutil.iter_modules(__path__):
        try:
            found = import_module(f"{__name__}.{module.name}") if name[0].isupper() or "_to_" in name else None
        except Exception:
            continue
        if name in getattr(found, "__all__", ()):
            return getattr(found, name)
    raise AttributeError(name)
