"""Structured prediction: name a loss, get the valid outputs that minimise it."""

from importlib.util import find_spec

if find_spec("structkit._blas") is None:
    raise ImportError(
        f"structkit was imported from the source folder {__path__[0]}, whose extensions are not built. "
        "Run Python from another folder, or build them in place with: pip install -e ."
    )

from . import filters, kernels, operators, regressors, spaces
from ._base import IncompatibleError, TooLargeError
from ._predictor import StructuredPredictor
from ._search import StructuredPredictorCV

__version__ = "0.1.0"
__all__ = [
    "IncompatibleError",
    "StructuredPredictor",
    "StructuredPredictorCV",
    "TooLargeError",
    "filters",
    "kernels",
    "operators",
    "regressors",
    "spaces",
]
