"""Ways to estimate the weights. Each is also an ordinary scikit-learn regressor."""

from ._base import Regressor, place
from ._default import EXACT_ROWS, default_regressor
from ._feature_ridge import FourierRidge, NystromRidge, SketchedRidge
from ._forest import Forest
from ._kernel_ridge import KernelRidge
from ._linear_ridge import LinearRidge
from ._local import NadarayaWatson, Neighbors
from ._operator_kernel import OperatorKernelRidge
from ._smoother import Smoother
from ._streamed import MAY_CHANGE

__all__ = [
    "EXACT_ROWS",
    "MAY_CHANGE",
    "Forest",
    "FourierRidge",
    "KernelRidge",
    "LinearRidge",
    "NadarayaWatson",
    "Neighbors",
    "NystromRidge",
    "OperatorKernelRidge",
    "Regressor",
    "SketchedRidge",
    "Smoother",
    "default_regressor",
    "place",
]
