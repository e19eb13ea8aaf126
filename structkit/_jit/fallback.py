"""The one choice between the register-blocked kernels and their fallback on BLAS, LAPACK and plain loops."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .. import _jit
from ._compile import IS_INTERPRETED

__all__ = ["IS_INTERPRETED", "IS_PORTABLE", "register_kernel"]

IS_PORTABLE = IS_INTERPRETED or os.environ.get("STRUCTKIT_PORTABLE", "") not in ("", "0")


@cache
def register_kernel(name: str, dtype: np.dtype, *, against_blas: bool = False) -> Callable[..., Any] | None:
    """A compiled kernel of `product`, or None if the caller must do without.

    ``against_blas`` says that BLAS does the same job, which only 512-bit vectors were measured to beat.
    """
    try:
        if IS_PORTABLE or (against_blas and not _jit.product.HAS_AVX512):
            return None
        return getattr(_jit.product, name).compiled(dtype)
    except Exception:  # a change in llvmlite or in Numba's internals can raise anything
        return None
