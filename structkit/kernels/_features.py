"""Finite feature maps ``phi`` with ``phi(x) . phi(z) ~ k(x, z)``, for inputs and for outputs."""

import copy
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._batches import rows_of, stack
from .._backend._tiling import tiling
from .._base import Array, check_number
from .._data._scaling import means, offsets, shifted, variances
from .._linalg import Cholesky, NotPositiveDefiniteError, Symmetric, multiply, pivoted_cholesky
from .._saving import saves
from ..parallel import Rows, is_sparse, spans
from . import Kernel

# Centres whose Cholesky pivots fall below this are nearly dependent, and go through pivoting instead.
_INDEPENDENT = 1e-7
# Rows are covered if no more than this share of their size lies outside the span.
_NEGLIGIBLE = 1e-3
# A feature whose mean is this many deviations from zero is centred.
_FAR_OFFSET = 10.0
# Up to this many columns of coefficients, it is cheaper to apply a sketch to them than to the kernel values.
_FOLDED_COLUMNS = 32
# No rounding of a kernel's values, even to half precision, makes an eigenvalue negative by this share of the trace.
_INDEFINITE = 1e-3
# Rows that join the pivots in the test for such an eigenvalue.
_SUSPECTS = 64


@saves("whitener")
class FeatureMap:
    """``phi(X) = raw(X) @ whitener``. The whitener is upper triangular, or None for the identity.

    Whitening costs as much per row as the rest of a fit, so solvers fold it into their small matrices if they can.
    """

    #: The number of features.
    width: int
    whitener: Array = None

    def raw(self, X: Array) -> Array:
        """The features of a block of checked samples before whitening, as a new array."""
        raise NotImplementedError

    def covers(self, X: Array) -> bool:
        """Whether these features suit ``X`` as well as the rows that they were drawn from."""
        return True

    def without_whitener(self) -> Self:
        """A light copy, to send to workers that need only `raw`."""
        twin = copy.copy(self)
        twin.whitener = None
        return twin

    def __call__(self, X: Array) -> Array:
        return self.whitened(self.raw(X))

    def whitened(self, raw: Array) -> Array:
        """``raw @ whitener``, skipping the whitener's zero blocks."""
        if self.whitener is None:
            return raw
        out = _array.empty(raw.shape, raw)
        for span in spans(self.width, tiling(raw).block):
            _array.add_product_inplace(out[:, span], raw[:, : span.stop], self.whitener[: span.stop, span], add=False)
        return out

    def folded(self, coefficients: Array) -> Array:
        """Coefficients of the features as coefficients of `raw`."""
        return coefficients if self.whitener is None else multiply(self.whitener, coefficients)

    def times(self, X: Array, coefficients: Array, constant: Array = 0.0) -> Array:
        """``raw(X) @ coefficients + constant``, block by block."""
        return _by_blocks(self.raw, X, coefficients, constant, max(tiling(X).rows, 2**17 // self.width))


def _by_blocks(features: Callable[[Array], Array], X: Array, coefficients: Array, constant: Array, block: int) -> Array:
    def estimate(rows: Array) -> Array:
        return operator.iadd(_array.product(features(rows), coefficients), constant)

    return Rows(X).fill(estimate, block, coefficients.shape[1], "Predicting")


@saves("width", "offset")
class Shifted(FeatureMap):
    """The samples' own features, less any offset so large that squaring it would cost digits. Sparse stays sparse."""

    def __init__(self, X: Array, centre: bool) -> None:
        self.width, self.offset = X.shape[1], None
        if centre:
            # The intercept absorbs any offset, so a sample's mean serves as well as the true one.
            sample = X[:: max(1, X.shape[0] // 64)]
            mean = offsets(sample, None)
            if mean.any() and (is_far := mean**2 > _FAR_OFFSET**2 * variances(sample, None)).any():
                self.offset = mean * is_far

    def raw(self, X: Array) -> Array:
        if self.offset is not None:
            return shifted(X, self.offset)
        return X.astype(np.float64, copy=False) if sparse.issparse(X) else _array.copied(X)

    def times(self, X: Array, coefficients: Array, constant: Array = 0.0) -> Array:
        return affine(X, self.offset, coefficients, constant)


def affine(X: Array, offset: Array, coefficients: Array, constant: Array) -> Array:
    """``(X - offset) @ coefficients + constant``. Unlike a square, a product loses no more digits than ``X`` lacks."""
    constant = constant if offset is None else constant - offset @ coefficients
    if not sparse.issparse(X):
        return multiply(X, coefficients, constant)
    return _by_blocks(lambda rows: rows, X, coefficients, constant, max(16_384, 2**22 * X.shape[0] // (X.nnz + 1)))


@saves("frequencies", "offset", "phases", "kernel", "width")
class Fourier(FeatureMap):
    """Random Fourier features ``sqrt(2 / m) cos(x W + b)`` of a fitted shift-invariant kernel."""

    def __init__(self, kernel: Kernel, X: Array, sample_weight: Array, m: int, random: np.random.RandomState) -> None:
        self.kernel, self.width, d = kernel, m, math.prod(X.shape[1:])  # the kernel refuses samples that are no rows
        self.frequencies = _array.to_device_of(kernel.frequencies(d, m, random) / (2 * math.pi), X)
        self.offset = offsets(X, sample_weight, kernel.transform)
        # Phases count from the mean, so that the features do not depend on the samples' offset or storage.
        mean_turns = (
            (means(X, sample_weight, kernel.transform) - self.offset) @ self.frequencies if is_sparse(X) else 0.0
        )
        self.phases = _array.to_device_of(random.uniform(size=m) - mean_turns, X)

    def raw(self, X: Array) -> Array:
        turns = _array.product(shifted(self.kernel.transform(X), self.offset), self.frequencies)
        turns += self.phases
        return _array.cosine_inplace(turns, math.sqrt(2 / self.width))


@saves("kernel", "centres", "sketch", "width")
class Nystrom(FeatureMap):
    """The projection of ``k(x, .)`` on the span of some centres, or of a sketch's combinations of them.

    ``centres`` are references of a fitted kernel. The whitener is the inverse transpose of the Cholesky factor of
    their Gram matrix.
    """

    def __init__(self, kernel: Kernel, centres: Array, whitener: Array, sketch: Array = None) -> None:
        self.kernel, self.centres, self.sketch = kernel, centres, sketch
        self.whitener, self.width = whitener, whitener.shape[0]

    @classmethod
    def on_rows(cls, kernel: Kernel, X: Array, rows: np.ndarray, sketch: Array = None) -> Self:
        """Use these rows of a checked batch as centres, less any that depend on the others."""
        return cls.on_centres(kernel, *_samples_and_references(kernel, X, rows), sketch)

    @classmethod
    def on_centres(cls, kernel: Kernel, samples: Array, centres: Array, sketch: Array = None) -> Self:
        """Use these transformed samples, with their references, as centres. ``sketch`` is (centres, features)."""
        if sketch is None:
            gram = kernel.matrix(samples, centres)
        else:
            gram = _array.product(sketch.T, _sketched(kernel, samples, centres, sketch))
        try:
            factor = Cholesky(Symmetric.stored(gram), 0.0, floor=_INDEPENDENT)
            return cls(kernel, centres, factor.inverse_factor().T, sketch)
        except NotPositiveDefiniteError:
            gram = _array.to_host(gram)
        pivots, lower = _checked_cholesky(gram.diagonal(), lambda rows, columns: gram[rows].take(columns, axis=1))
        pivots, whitener = _whitener(pivots, lower, samples)
        if sketch is None:
            return cls(kernel, centres[pivots], whitener)
        return cls(kernel, centres, whitener, sketch[:, pivots])

    @classmethod
    def pivoted(
        cls, kernel: Kernel, X: Array, weights: Array = None, among: np.ndarray | None = None, **options: Any
    ) -> Self:
        """Choose centres, ``among`` some rows or all, by `pivoted_cholesky` with these options."""
        among = np.arange(X.shape[0]) if among is None else among
        samples, references = _samples_and_references(kernel, X, among)

        def entries(rows: Array, columns: np.ndarray) -> np.ndarray:
            return _array.to_host(kernel.tile(samples[rows], references[columns]))

        diagonal = _array.to_host(kernel.diagonal(X)[among] if kernel.pairwise else kernel.diagonal(samples))
        weights = None if weights is None else _array.to_host(weights[among])
        pivots, whitener = _whitener(*_checked_cholesky(diagonal, entries, weights, **options), X)
        return cls(kernel, references[pivots], whitener)

    @classmethod
    def sketched(
        cls,
        kernel: Kernel,
        X: Array,
        m: int,
        density: float | None,
        random: np.random.RandomState,
        weights: Array = None,
    ) -> Self:
        """Use ``m`` random combinations of the weighted rows, whose Gaussian entries are kept with this probability."""
        weighted = None if weights is None else np.flatnonzero(_array.to_host(weights[:]))
        n = X.shape[0] if weighted is None else len(weighted)
        density = min(20 / n, 1.0) if density is None else check_number(density, "density", high=1, strict=True)
        counts = np.maximum(random.binomial(n, density, m), 1)
        generator = np.random.default_rng(random.randint(2**31))
        rows = np.concatenate([generator.choice(n, count, replace=False) for count in counts])
        used, rows = np.unique(rows, return_inverse=True)
        entries = random.normal(size=len(rows)) / np.sqrt(np.repeat(counts, counts))
        sketch = sparse.csr_array((entries, (rows, np.repeat(np.arange(m), counts))), shape=(len(used), m))
        used = used if weighted is None else weighted[used]
        return cls.on_rows(kernel, X, used, _array.to_device_of(sketch.toarray() if density > 0.02 else sketch, X))

    def covers(self, X: Array) -> bool:
        """Whether ``X`` lies as near to the span as each centre does to that of the others, up to sampling noise."""
        own = 1 / np.maximum(_array.to_host((self.whitener**2).sum(axis=1)), 1e-300)
        sizes = _array.to_host(self.kernel.diagonal(self.kernel.transform(X)))
        outside = sizes - _array.to_host((self(X) ** 2).sum(axis=1))
        noise = own.std() * math.sqrt(1 / len(outside) + 1 / len(own))
        return outside.mean() <= own.mean() + 4 * noise + _NEGLIGIBLE * sizes.mean()

    def merged(self, other: Self, count: int, m: int, random: np.random.RandomState) -> tuple[Self, Array]:
        """At most ``m`` features, ``count`` of them from ``other``, and the matrix that projects these on them."""
        count = min(count, other.width)
        (kept, kept_sketch), (added, added_sketch) = self._some(m - count, random), other._some(count, random)
        centres, sketch = stack([kept, added]), None
        if self.sketch is not None:
            sketch = _array.to_device_of(sparse.block_diag([kept_sketch, added_sketch], "csr"), centres)
        new = self.on_centres(self.kernel._widened(centres), centres, centres, sketch)
        products = new.whitened(new._raw(self.centres))
        products = products if self.sketch is None else _array.product(self.sketch.T, products)
        return new, multiply(self.whitener.T, products)

    def _some(self, count: int, random: np.random.RandomState) -> tuple[Array, Array]:
        """The centres and the sketch of a random choice of the features."""
        chosen = np.sort(random.permutation(self.width)[:count])
        if self.sketch is None:
            return self.centres[chosen], None
        sketch = sparse.csr_array(_array.to_host(self.sketch))[:, chosen]
        used = np.flatnonzero(np.diff(sketch.indptr))
        return self.centres[used], sketch[used]

    def raw(self, X: Array) -> Array:
        return self._raw(self.kernel.transform(X))

    def _raw(self, X: Array) -> Array:
        if self.sketch is None:
            return self.kernel.matrix(X, self.centres)
        return _sketched(self.kernel, X, self.centres, self.sketch)

    def times(self, X: Array, coefficients: Array, constant: Array = 0.0) -> Array:
        if self.sketch is not None:
            if coefficients.shape[1] > _FOLDED_COLUMNS:
                return super().times(X, coefficients, constant)
            coefficients = _array.product(self.sketch, coefficients)
        return self.kernel.times(self.kernel.transform(X), self.centres, coefficients, constant)


def _sketched(kernel: Kernel, X: Array, centres: Array, sketch: Array) -> Array:
    """``kernel.matrix(X, centres) @ sketch``, block by block."""
    if kernel.pairwise or not sparse.issparse(sketch):
        return Rows(X).fill(lambda rows: _array.product(kernel.matrix(rows, centres), sketch), 240, sketch.shape[1])
    # The compiled product wants the sparse table on the left. A tile of centres meets it while in the cache.
    parts = [(rows_of(centres, span), rows_of(sketch, span).T) for span in spans(centres.shape[0], 1024)]

    def features(rows: Array) -> Array:
        return reduce(operator.iadd, (_array.product(part, kernel.tile(near, rows)) for near, part in parts)).T

    return Rows(X).fill(features, 72, sketch.shape[1])


def _samples_and_references(kernel: Kernel, X: Array, rows: np.ndarray) -> tuple[Array, Array]:
    samples = kernel.transform(X[rows])
    return samples, kernel.references(X)[rows] if kernel.pairwise else samples


def _checked_cholesky(
    diagonal: np.ndarray, entries: Callable[..., np.ndarray], weights: Array = None, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    """`pivoted_cholesky`, which refuses an indefinite kernel where that would skip the rows that show it."""
    pivots, factor = pivoted_cholesky(diagonal, entries, weights=weights, **options)
    live = np.arange(len(diagonal)) if weights is None else np.flatnonzero(weights)
    residual = (diagonal - np.einsum("ij,ij->i", factor, factor))[live]
    if not len(pivots) or residual.min() < -_INDEFINITE * diagonal[live].mean():
        # Small pivots magnify rounding errors in the residual, so the kernel's own values decide.
        rows = np.union1d(pivots, live[np.argsort(residual)[:_SUSPECTS]])
        if (block := entries(rows, rows)).any():
            try:
                Cholesky(Symmetric.stored(block), _INDEFINITE * block.trace())
            except NotPositiveDefiniteError:
                raise NotPositiveDefiniteError(
                    "The kernel is not positive semidefinite on these samples. Use one that is, such as Gaussian."
                ) from None
    return pivots, factor


def _whitener(pivots: np.ndarray, factor: np.ndarray, like: Array) -> tuple[np.ndarray, Array]:
    """The pivots, and the inverse transpose of their Cholesky factor. A zero kernel keeps one idle feature."""
    if not len(pivots):
        return np.zeros(1, np.intp), _array.zeros((1, 1), like)
    whitener, lower = np.eye(len(pivots)), factor[pivots]
    Rows(whitener).map(lambda rows: _array.triangular_solve_inplace(rows, lower, from_right=True, transpose=True), 240)
    return pivots, _array.to_device_of(whitener, like)
