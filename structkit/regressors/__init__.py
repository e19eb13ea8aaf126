"""Ways to estimate the weights. Each is also an ordinary scikit-learn regressor."""

from ._base import Regressor, shards_for
from ._default import EXACT_ROWS, default_regressor
from ._local._averages import NadarayaWatson, Neighbors
from ._local._forest import Forest
from ._ridge._feature_ridge import FourierRidge, NystromRidge, SketchedRidge
from ._ridge._kernel_ridge import KernelRidge
from ._ridge._linear_ridge import LinearRidge
from ._ridge._operator_kernel import OperatorKernelRidge
from ._ridge._streamed import MAY_CHANGE
from ._smoother import Smoother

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
    "shards_for",
]
