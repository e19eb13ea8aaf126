"""Solvers for symmetric positive semidefinite matrices that are known tile by tile."""

from ._band import BandForm
from ._cg import Iteration, check_iteration, conjugate_gradients
from ._cholesky import Cholesky, NotPositiveDefiniteError
from ._gram import Gram
from ._iterative import LOOSE, MOST_STEPS, Iterating, IterativeSolver, StalledError, iteration_costs
from ._pivoted import pivoted_cholesky
from ._refine import factor_float64, solve_ridge
from ._reflections import thin_qr
from ._spectrum import PseudoInverse, Spectrum, decompose, decomposition_bytes
from ._symmetric import Symmetric, cross_products, mirrored, multiply

__all__ = [
    "LOOSE",
    "MOST_STEPS",
    "BandForm",
    "Cholesky",
    "Gram",
    "Iterating",
    "Iteration",
    "IterativeSolver",
    "NotPositiveDefiniteError",
    "PseudoInverse",
    "Spectrum",
    "StalledError",
    "Symmetric",
    "check_iteration",
    "conjugate_gradients",
    "cross_products",
    "decompose",
    "decomposition_bytes",
    "factor_float64",
    "iteration_costs",
    "mirrored",
    "multiply",
    "pivoted_cholesky",
    "solve_ridge",
    "thin_qr",
]
