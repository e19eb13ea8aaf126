"""The eigendecomposition, and the choice between it and the band form."""

from scipy import linalg

from .. import _array
from .._base import Array
from .._memory import require_memory
from ..parallel import threaded_blas
from ._band import BandForm
from ._cholesky import NotPositiveDefiniteError
from ._symmetric import Symmetric, multiply

# From here the workspace size of LAPACK's divide-and-conquer driver overflows a 32-bit integer.
_LARGEST_EVD = 32_766
# Smaller problems lose more to waking BLAS threads than they gain.
_THREADS_PAY = 400


class Spectrum:
    """``matrix = U diag(values) U'`` for a positive semidefinite matrix. It offers what `BandForm` does."""

    def __init__(self, matrix: Symmetric) -> None:
        n, xp = matrix.n, _array.namespace(matrix.like)
        square = matrix.fill_lower(_array.zeros((n, n), matrix.like))
        if not xp.isfinite(square).all():
            raise NotPositiveDefiniteError
        if _array.on_device(square):
            values, self.vectors = xp.linalg.eigh(square)
        else:
            with threaded_blas(n >= _THREADS_PAY):
                driver = "evd" if n <= _LARGEST_EVD else "evr"
                values, self.vectors = linalg.eigh(
                    square.T, lower=False, overwrite_a=True, check_finite=False, driver=driver
                )
        # The allowance is for matrices that were computed in float32.
        if float(values[0]) < -1e-5 * float(values[-1]):
            raise NotPositiveDefiniteError
        self.values = xp.clip(values, 0.0, None)

    def rotate(self, B: Array) -> Array:
        """``U' B``."""
        return multiply(self.vectors.T, B)

    def unrotate(self, C: Array) -> Array:
        """``U C``."""
        return multiply(self.vectors, C)

    def solve(self, C: Array, shift: float) -> Array:
        """``(diag(values) + shift * I)^-1 C``."""
        return C / (self.values[:, None] + shift)

    def shrink(self, C: Array, scales: Array, shift: float) -> Array:
        """``(scales[j] * diag(values) + shift * I)^-1 C[:, j]`` for each column ``j``."""
        return C / (self.values[:, None] * scales + shift)


def decomposition_bytes(n: int, width: int, diagonal: bool = False) -> int:
    """The peak memory of `decompose`, and of solving for ``width`` columns with it."""
    return 8 * n * ((4 * n if diagonal else 3 * n // 2) + 6 * width)


def decompose(matrix: Symmetric, width: int, *, diagonal: bool = False) -> BandForm | Spectrum:
    """A form that solves for any penalty, for ``width`` columns; the eigenbasis itself if ``diagonal``."""
    if _array.on_device(matrix.like):
        return Spectrum(matrix)
    diagonal = diagonal or matrix.n <= 2 * matrix.sizes.band
    require_memory(
        decomposition_bytes(matrix.n, width, diagonal),
        f"Decomposing a matrix of {matrix.n:,} rows",
        "Use a low-rank regressor, such as NystromRidge, or fewer rows",
        size=matrix.n,
        growth=2,
    )
    return Spectrum(matrix) if diagonal else BandForm(matrix)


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
        null = xp.linalg.qr(scale * spectrum.vectors[:, ~kept])[0]
        self.root = root - multiply(null, multiply(null.T, root))

    def solve(self, B: Array) -> Array:
        """``pinv(matrix) @ B``."""
        return multiply(self.root, multiply(self.root.T, B))
