"""The seam between hosts and devices.

Kernels and solvers do their arithmetic through these functions. Each pairs a fused pass for NumPy arrays with
a short array expression that runs on torch and CuPy arrays. The type of the data chooses between them.
When Numba compiles nothing, NumPy arrays take expressions too.
"""

import math
import sys
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .. import _jit
from .._base import Array
from . import _blas
from ._batches import dense

# What `pair_sums` adds up over the features; the compiled kernels use the same codes.
PRODUCT, SQUARED, ABSOLUTE = range(3)

# Up to this many features, differences are as fast as norms and products.
_FEW_FEATURES = 24
# Above this share of stored entries, dense tiles are faster.
_DENSE_ENOUGH = 0.1
# Packing an operand pays from about this many rows on each side.
_FEW_ROWS = 4
# Smaller triangular solves would never repay compiling.
_SMALL_TRIANGLE = 64
# Smaller products gain nothing from half precision.
_TENSOR_CORE_SIDE = 256


class Single(np.ndarray):
    """Float32 rows whose distances, and so whose kernel values, are wanted only in float32. Other rows are widened."""


def on_device(values: Any) -> bool:
    """Whether this is a torch or CuPy array."""
    return type(values) is not np.ndarray and type(values).__module__.partition(".")[0] in ("torch", "cupy")


def has_tensor_cores(like: Any) -> bool:
    """Whether products where ``like`` lives can take half-precision operands and add them up in float32."""
    return getattr(like, "is_cuda", False) and sys.modules["torch"].__version__ >= "2.9"


def namespace(values: Any) -> Any:
    """The array API namespace of an array; NumPy for anything on the host."""
    if not on_device(values):
        return np
    try:
        from array_api_compat import array_namespace
    except ImportError:
        raise ImportError("torch and CuPy input needs array-api-compat: pip install array-api-compat") from None
    return array_namespace(values)


def to_host(values: Any) -> Any:
    """A device array as a NumPy array; anything else as it is."""
    if not on_device(values):
        return values
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values.get()


def to_device_of(values: Any, like: Any) -> Any:
    """``values`` where ``like`` lives."""
    if values is None or not on_device(like):
        return to_host(values)
    if not on_device(values):
        values = np.array(dense(values))
    return namespace(like).asarray(values, device=like.device)


def empty(shape: tuple[int, ...], like: Any, dtype: str = "float64") -> Array:
    """An uninitialised array where ``like`` lives."""
    if not on_device(like):
        return np.empty(shape, dtype)
    xp = namespace(like)
    return xp.empty(shape, dtype=getattr(xp, dtype), device=like.device)


def zeros(shape: tuple[int, ...], like: Any) -> Array:
    """An array of float64 zeros where ``like`` lives."""
    return namespace(like).zeros_like(empty(shape, like)) if on_device(like) else np.zeros(shape)


def copied(values: Array, dtype: str = "float64") -> Array:
    """A new dense array in C order."""
    result = empty(values.shape, values, dtype)
    result[...] = dense(values)
    return result


def as_float64(values: Array) -> Array:
    """Dense float64 values, in C order on the host. Copies only if it must."""
    if on_device(values):
        return namespace(values).astype(values, namespace(values).float64, copy=False)
    return np.ascontiguousarray(dense(values), dtype=np.float64)


def add_diagonal_inplace(square: Array, value: Array) -> None:
    """Add ``value`` to the diagonal."""
    positions = to_device_of(np.arange(square.shape[0]), square)
    square[positions, positions] += value


def _faster_than_blas(name: str, like: np.ndarray) -> Any:
    return _jit.fallback.register_kernel(name, like.dtype, against_blas=True)


def add_product_inplace(out: Array, A: Array, B: Array, scale: float = 1.0, *, add: bool = True) -> None:
    """``out += scale * A @ B``, or ``out = ...`` without ``add``. All three have one dtype."""
    if tuple(out.shape) != (A.shape[0], B.shape[1]) or A.shape[1] != B.shape[0]:
        raise ValueError(f"Shapes {tuple(A.shape)} and {tuple(B.shape)} have no product of shape {tuple(out.shape)}.")
    if on_device(out):
        if has_tensor_cores(out) and out.element_size() == 4 and min(*out.shape, A.shape[1]) >= _TENSOR_CORE_SIDE:
            import torch

            # Only the factor that refinement corrects is float32, so half-precision operands are safe.
            torch.addmm(out, A.half(), B.half(), out_dtype=out.dtype, beta=int(add), alpha=scale, out=out)
        elif hasattr(out, "addmm_"):
            out.addmm_(A, B, beta=int(add), alpha=scale)
        else:
            out[...] = scale * (A @ B) + (out if add else 0)
    elif 0 in A.shape or 0 in B.shape:
        if not add:
            out[...] = 0
    elif A.shape[0] >= _FEW_ROWS and (accumulate := _faster_than_blas("accumulate_inplace", out)):
        accumulate(out, A, B.T, PRODUCT, scale, add)
    else:
        (A, transpose_a), (B, transpose_b) = _blas_block(A), _blas_block(B)
        _blas.gemm_inplace(out, A, B, transpose_a, transpose_b, scale, add)


def _blas_block(block: np.ndarray) -> tuple[np.ndarray, bool]:
    for view, transposed in ((block, False), (block.T, True)):
        if view.strides[1] == view.itemsize and view.strides[0] >= view.shape[1] * view.itemsize:
            return view, transposed
    return np.ascontiguousarray(block), False


def product(A: Array, B: Array) -> Array:
    """``A @ B`` as a dense float64 array. Either may be sparse."""
    if not (type(A) is type(B) is np.ndarray) or A.shape[0] < _FEW_ROWS:
        return dense(A @ B)
    out = np.empty((A.shape[0], B.shape[1]))
    add_product_inplace(out, A, B, add=False)
    return out


def cholesky_inplace(block: Array) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. Return whether the block is positive definite."""
    if not on_device(block):
        return _blas.cholesky_inplace(block)
    xp = namespace(block)
    try:
        block[...] = xp.linalg.cholesky(block)
    except (RuntimeError, np.linalg.LinAlgError):
        return False
    return bool(xp.all(xp.isfinite(block)))


def triangular_solve_inplace(B: Array, L: Array, *, from_right: bool = False, transpose: bool = False) -> None:
    """Multiply ``B`` by the inverse of lower-triangular ``L``, or of its transpose, on the given side."""
    if tuple(L.shape) != (B.shape[int(from_right)],) * 2:
        raise ValueError(f"A triangle of shape {tuple(L.shape)} cannot divide an array of {tuple(B.shape)}.")
    if not on_device(B):
        if len(L) >= _SMALL_TRIANGLE and (solve := _faster_than_blas("solve_lower_inplace", B)):
            target, order = B.T if from_right else B, -1 if transpose != from_right else 1
            solve(target[::order], L if order == 1 else L.T[::-1, ::-1], len(L))
        else:
            _blas.triangular_solve_inplace(B, L, from_right, transpose)
    elif hasattr(B, "addmm_"):
        import torch

        B[...] = torch.linalg.solve_triangular(L.T if transpose else L, B, upper=transpose, left=not from_right)
    else:
        from cupyx.scipy.linalg import solve_triangular

        target = B.T if from_right else B
        target[...] = solve_triangular(L, target, trans=int(transpose != from_right), lower=True)


def pair_sums(A: Array, B: Array, term: int) -> Array:
    """``sum_k term(A[i, k], B[j, k])`` for every pair of rows, in float64 unless both are `Single`.

    Distances keep at least twelve digits, whatever the features' offset.
    """
    if A.shape[1:] != B.shape[1:]:
        raise ValueError(f"Rows of shape {tuple(A.shape[1:])} cannot be compared with rows of {tuple(B.shape[1:])}.")
    if type(A) is type(B) is Single and (accumulate := _jit.fallback.register_kernel("accumulate_inplace", A.dtype)):
        accumulate(out := np.empty((len(A), len(B)), A.dtype), A.view(np.ndarray), B.view(np.ndarray), term, 1.0, False)
        return out
    if type(A) is not np.ndarray or type(B) is not np.ndarray:
        if on_device(A):
            return _device_pair_sums(as_float64(A), as_float64(B), term)
        if any(sparse.issparse(side) and side.nnz < _DENSE_ENOUGH * math.prod(side.shape) for side in (A, B)):
            return _sparse_pair_sums(A, B, term)
    A, B = as_float64(A), as_float64(B)
    if _jit.fallback.IS_INTERPRETED:
        return A @ B.T if term == PRODUCT else cdist(A, B, "sqeuclidean" if term == SQUARED else "cityblock")
    out = np.empty((A.shape[0], B.shape[0]))
    is_large = min(out.shape) >= _FEW_ROWS
    if is_large and (term == PRODUCT or (term == SQUARED and A.shape[1] > _FEW_FEATURES)):
        add_product_inplace(out, A, B.T, add=False)
        if term == PRODUCT or _jit.distances.products_to_distances_inplace(out, A, B):
            return out
    if is_large and (accumulate := _jit.fallback.register_kernel("accumulate_inplace", out.dtype)):
        accumulate(out, A, B, term, 1.0, False)
    else:
        _jit.distances.pair_by_pair_inplace(out, A, B, term)
    return out


def _sparse_pair_sums(A: Array, B: Array, term: int) -> np.ndarray:
    if 4 * A.shape[0] < B.shape[0]:
        return np.ascontiguousarray(_sparse_pair_sums(B, A, term).T)
    out = np.empty((A.shape[0], B.shape[0]))
    A, B = (side if sparse.issparse(side) else sparse.csr_array(side) for side in (A, B))
    if not _jit.fallback.IS_INTERPRETED:
        _jit.distances.sparse_pairs_inplace(out, *_csr_parts(A), *_csr_parts(B), term)
        return out
    for j in range(B.shape[0]):
        copies = B[np.full(A.shape[0], j)].astype(np.float64)
        out[:, j] = (A * copies if term == PRODUCT else abs(A - copies) ** (2 if term == SQUARED else 1)).sum(axis=1)
    return out


def _csr_parts(block: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return block.indptr.astype(np.int64), block.indices.astype(np.int64), block.data.astype(np.float64)


def _device_pair_sums(A: Array, B: Array, term: int) -> Array:
    xp = namespace(A)
    if term == PRODUCT:
        return A @ B.T
    if term == ABSOLUTE:
        out = zeros((A.shape[0], B.shape[0]), A)
        for feature in range(A.shape[1]):
            out += xp.abs(A[:, feature, None] - B[:, feature])
        return out
    A, B, norms_a, norms_b = _centred(A, B)
    out = _expanded(A, B, norms_a, norms_b, 1.0)
    # Rows that nearly coincide have nearly equal norms, so one norm is enough to spot cancellation.
    rows, columns = xp.nonzero(out <= 1e-6 * norms_a)
    step = max(1, 2**24 // A.shape[1])
    for first in range(0, rows.shape[0], step):
        i, j = rows[first : first + step], columns[first : first + step]
        out[i, j] = xp.sum((A[i] - B[j]) ** 2, axis=1)
    return out


def _centred(A: Array, B: Array) -> tuple[Array, Array, Array, Array]:
    centre = B.mean(axis=0)
    A, B = A - centre, B - centre
    return A, B, (A * A).sum(axis=1)[:, None], (B * B).sum(axis=1)[:, None]


def _expanded(A: Array, B: Array, norms_a: Array, norms_b: Array, scale: float) -> Array:
    """``scale`` times the squared distances. Two more features carry the norms, so that one product writes them."""
    xp = namespace(A)
    left = scale * xp.concat([-2 * A, norms_a, xp.ones_like(norms_a)], axis=1)
    return left @ xp.concat([B, xp.ones_like(norms_b), norms_b], axis=1).T


def gaussian(A: Array, B: Array, gamma: float) -> Array:
    """``exp(-gamma * ||a - b||**2)`` for every pair of rows."""
    if on_device(A):
        parts = _centred(as_float64(A), as_float64(B))
        # Small exponents cannot cancel much, which saves a device two of its four passes over the tile.
        if gamma * float(parts[3].max()) < 100:
            exponents = _expanded(*parts, -gamma)
            return namespace(A).exp(exponents, out=exponents)
    return decay_inplace(pair_sums(A, B, SQUARED), gamma)


def decay_inplace(distances: Array, rate: float) -> Array:
    """``exp(-rate * distances)``, written over its argument."""
    if on_device(distances) or _jit.fallback.IS_INTERPRETED:
        distances *= -rate
        return namespace(distances).exp(distances, out=distances)
    _jit.profile.decay_inplace(distances.reshape(-1), rate)
    return distances


def matern_inplace(squared: Array, rate: float, linear: float, quadratic: float) -> Array:
    """``(1 + linear * r + quadratic * r**2) * exp(-r)`` with ``r = rate * sqrt(squared)``; reuses its argument."""
    if on_device(squared) or _jit.fallback.IS_INTERPRETED:
        r = (rate * namespace(squared).sqrt(squared)).clip(None, 1e3)  # or infinity would meet 0
        return (1 + r * (linear + quadratic * r)) * namespace(r).exp(-r)
    _jit.profile.matern_inplace(squared.reshape(-1), rate, linear, quadratic)
    return squared


def cosine_inplace(turns: Array, amplitude: float) -> Array:
    """``amplitude * cos(2 * pi * turns)``; reuses its argument."""
    if on_device(turns) or _jit.fallback.IS_INTERPRETED:
        return amplitude * namespace(turns).cos(2 * math.pi * turns)
    _jit.profile.cosine_inplace(turns.reshape(-1), amplitude)
    return turns
