"""Solvers for symmetric positive semidefinite matrices that are known tile by tile."""

from ._band import BandForm
from ._cg import Iteration, check_checkpoint, check_iteration, conjugate_gradients
from ._cholesky import Cholesky, NotPositiveDefiniteError
from ._gram import Gram
from ._iterative import EXACT, LOOSE, Iterating, StalledError
from ._pivoted import pivoted_cholesky
from ._refine import factor_float64
from ._reflections import thin_qr
from ._spectrum import PseudoInverse, Spectrum, decompose, decomposition_bytes
from ._symmetric import Symmetric, cross_products, mirrored, multiply
from ._system import RidgeSystem

__all__ = [
    "EXACT",
    "LOOSE",
    "BandForm",
    "Cholesky",
    "Gram",
    "Iterating",
    "Iteration",
    "NotPositiveDefiniteError",
    "PseudoInverse",
    "RidgeSystem",
    "Spectrum",
    "StalledError",
    "Symmetric",
    "check_checkpoint",
    "check_iteration",
    "conjugate_gradients",
    "cross_products",
    "decompose",
    "decomposition_bytes",
    "factor_float64",
    "mirrored",
    "multiply",
    "pivoted_cholesky",
    "thin_qr",
]
