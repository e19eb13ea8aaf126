"""Ways to estimate the weights. Each is also an ordinary scikit-learn regressor."""

from .._data._axis import Axis
from ._base import Regressor, shards_for
from ._default import EXACT_ROWS, default_for_chunks, default_regressor
from ._foreign import axes_of
from ._local._averages import NadarayaWatson, Neighbors
from ._local._forest import Forest
from ._ridge._feature_ridge import FourierRidge, NystromRidge, SketchedRidge
from ._ridge._kernel_ridge import KernelRidge
from ._ridge._linear_ridge import LinearRidge
from ._ridge._local_ridge import LocalRidge
from ._ridge._operator_kernel import OperatorKernelRidge
from ._ridge._sparse_ridge import SparseRidge
from ._ridge._streamed import MAY_CHANGE
from ._smoother import Smoother
from ._transformed import Transformed

__all__ = [
    "EXACT_ROWS",
    "MAY_CHANGE",
    "Axis",
    "Forest",
    "FourierRidge",
    "KernelRidge",
    "LinearRidge",
    "LocalRidge",
    "NadarayaWatson",
    "Neighbors",
    "NystromRidge",
    "OperatorKernelRidge",
    "Regressor",
    "SketchedRidge",
    "Smoother",
    "SparseRidge",
    "Transformed",
    "axes_of",
    "default_for_chunks",
    "default_regressor",
    "shards_for",
]
