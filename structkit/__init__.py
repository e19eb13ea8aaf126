"""Structured prediction: name a loss, get the valid outputs that minimise it."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

if find_spec("structkit._backend._blas") is None:
    raise ImportError(
        f"structkit was imported from the source folder {__path__[0]}, whose extensions are not built. "
        "Run Python from another folder, or build them in place with: pip install -e ."
    )

from . import filters, kernels, operators, parallel, problems, regressors, spaces, structures
from ._base import IncompatibleError, TooLargeError
from ._models._predictor import StructuredPredictor
from ._models.conformal import ConformalPredictor
from ._models.parts import PartPredictor, SequenceTagger
from ._models.ranker import QueryRanker
from ._models.search import StructuredPredictorCV
from .io import load, save

__version__ = "0.1.0"
__all__ = [
    "ConformalPredictor",
    "IncompatibleError",
    "PartPredictor",
    "QueryRanker",
    "SequenceTagger",
    "StructuredPredictor",
    "StructuredPredictorCV",
    "TooLargeError",
    "filters",
    "kernels",
    "load",
    "operators",
    "parallel",
    "problems",
    "regressors",
    "save",
    "spaces",
    "structures",
]


def __getattr__(name: str) -> Any:
    # Most programs need none of these, and some are slow to import.
    if name in ("datasets", "ensemble", "plot", "testing", "theory"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
