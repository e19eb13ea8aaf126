"""Kernels on inputs and outputs. They add and multiply, with each other and with positive numbers."""

from ._base import Constant, Kernel, Product, Sum
from ._given import Function, Precomputed, as_kernel
from ._matrix_valued import CurlFree, DivergenceFree, MatrixFunction, MatrixKernel
from ._numeric import Gaussian, Laplacian, Linear, Matern, Polynomial, RadialKernel
from ._strings import Substrings
from ._warped import Warped

__all__ = [
    "Constant",
    "CurlFree",
    "DivergenceFree",
    "Function",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "MatrixFunction",
    "MatrixKernel",
    "Polynomial",
    "Precomputed",
    "Product",
    "RadialKernel",
    "Substrings",
    "Sum",
    "Warped",
    "as_kernel",
]
