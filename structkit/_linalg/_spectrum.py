"""The eigendecomposition, and the choice between it and the band form."""

from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import linalg

from .. import _jit
from .._backend import _array
from .._backend._memory import require_memory
from .._base import Array
from ..parallel import spans
from ._band import BandForm
from ._cholesky import NotPositiveDefiniteError
from ._divided import Eigenvectors, eigenbasis
from ._reflections import thin_qr
from ._symmetric import Symmetric, multiply
from ._tridiagonal import Tridiagonal

# LAPACK runs on one thread, so that results do not depend on their number. It is the faster up to this size.
_LARGEST_WHOLE = 1500
# From this size, and with at most this share of columns to rotate, the factored form is the faster.
_SMALLEST_FACTORED, _NARROW_SHARE = 500, 1 / 8


class Spectrum:
    """``matrix = U diag(values) U'`` for a positive semidefinite matrix. It offers what `BandForm` does.

    ``width`` is about how many columns will be rotated; by default as many as there are rows.
    """

    def __init__(self, matrix: Symmetric, width: int | None = None) -> None:
        n = matrix.n
        is_narrow = width is not None and n >= _SMALLEST_FACTORED and width <= _NARROW_SHARE * n
        if _array.on_device(matrix.like) or not (is_narrow or n > _LARGEST_WHOLE) or _jit.fallback.IS_INTERPRETED:
            whole = _whole(matrix)
            self.factors: list[Any] = [whole]
            values, self.vectors = whole.values, whole.vectors
        else:
            self.factors, values = _factored(matrix)
        # The allowance is for matrices that were computed in float32.
        if float(values[0]) < -1e-5 * float(values[-1]):
            raise NotPositiveDefiniteError
        self.values = _array.namespace(values).clip(values, 0.0, None)
        if width is not None and width > n / 2:
            self.factors = [Eigenvectors(self.values, self.vectors)]

    @cached_property
    def vectors(self) -> Array:
        """``U``."""
        n = len(self.values)
        out = np.empty((n, n))
        for columns in spans(n, -(-n // 4)):
            out[:, columns] = self.unrotate(np.eye(n, columns.stop - columns.start, -columns.start))
        return out

    def rotate(self, B: Array) -> Array:
        """``U' B``."""
        return reduce(lambda C, factor: factor.rotate(C), self.factors, B)

    def unrotate(self, C: Array) -> Array:
        """``U C``."""
        return reduce(lambda B, factor: factor.unrotate(B), self.factors[::-1], C)

    def solve(self, C: Array, shift: float) -> Array:
        """``(diag(values) + shift * I)^-1 C``."""
        return C / (self.values[:, None] + shift)

    def shrink(self, C: Array, scales: Array, shift: float) -> Array:
        """``(scales[j] * diag(values) + shift * I)^-1 C[:, j]`` for each column ``j``."""
        return C / (self.values[:, None] * scales + shift)


def _whole(matrix: Symmetric) -> Eigenvectors:
    n, xp = matrix.n, _array.namespace(matrix.like)
    square = matrix.fill_lower(_array.zeros((n, n), matrix.like))
    if not xp.isfinite(square).all():
        raise NotPositiveDefiniteError
    if _array.on_device(square):
        return Eigenvectors(*xp.linalg.eigh(square))
    return Eigenvectors(*linalg.eigh(square.T, lower=False, overwrite_a=True, check_finite=False, driver="evd"))


def _factored(matrix: Symmetric) -> tuple[list[Any], np.ndarray]:
    """Orthogonal factors whose product is the eigenvectors, and the eigenvalues."""
    with np.errstate(invalid="ignore", over="ignore"):
        banded = BandForm(matrix)
    if not np.isfinite(banded.band).all():
        raise NotPositiveDefiniteError
    reduced = Tridiagonal(banded.band)
    basis = eigenbasis(reduced.diagonal, reduced.beside)
    return [banded, reduced, basis], reduced.scale * basis.values


def decomposition_bytes(n: int, width: int, diagonal: bool = False) -> int:
    """The peak memory of `decompose`, and of solving for ``width`` columns with it."""
    return 8 * n * ((4 * n if diagonal else 3 * n // 2) + 6 * width)


def decompose(matrix: Symmetric, width: int | None, *, diagonal: bool = False) -> BandForm | Spectrum:
    """A form that solves for any penalty, for ``width`` columns; the eigenbasis itself if ``diagonal``.

    A ``width`` of None says that the caller wants `Spectrum.vectors`.
    """
    if _array.on_device(matrix.like):
        return Spectrum(matrix)
    diagonal = diagonal or matrix.n <= 2 * matrix.sizes.band
    require_memory(
        decomposition_bytes(matrix.n, matrix.n // 6 if width is None else width, diagonal),
        f"Decomposing a matrix of {matrix.n:,} rows",
        "Use a low-rank regressor, such as NystromRidge, or fewer rows",
        size=matrix.n,
        growth=2,
    )
    return Spectrum(matrix, width) if diagonal else BandForm(matrix)


class PseudoInverse:
    """Solves a singular positive semidefinite system for its solution of least norm."""

    def __init__(self, matrix: Array) -> None:
        xp = _array.namespace(matrix)
        # Judge the rank at unit diagonal, so that a feature in small units is not mistaken for noise.
        diagonal = xp.linalg.diagonal(matrix)
        scale = xp.where(diagonal > 0, diagonal, 1.0)[:, None] ** -0.5
        spectrum = Spectrum(Symmetric.stored(scale * matrix * scale.T))
        kept = spectrum.values > 1e-15 * matrix.shape[0] * spectrum.values[-1]
        root = scale * spectrum.vectors[:, kept] / spectrum.values[kept] ** 0.5
        null = thin_qr(scale * spectrum.vectors[:, ~kept])[0]
        self.root = root - multiply(null, multiply(null.T, root))

    def solve(self, B: Array) -> Array:
        """``pinv(matrix) @ B``."""
        return multiply(self.root, multiply(self.root.T, B))
