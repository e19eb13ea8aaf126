"""Continuous pre-images: the point whose image under an output kernel is nearest to the estimate."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from ...kernels import Constant, Gaussian, Kernel, Laplacian, Linear, Matern, Polynomial, Product, RadialKernel, Sum
from .._decode._answers import Decoded
from ._descent import Box, Objective, descend, differences
from ._output_kernel import OutputKernel

# -k'(r) / (r k(r)) for the Matern kernels that need no Bessel function.
_DECAYS = {0.5: lambda r: 1 / r, 1.5: lambda r: 1 / (1 + r), 2.5: lambda r: (1 + r) / (3 + r * (3 + r))}


class Preimages:
    """Minimises ``l(z, z) - 2 sum_i beta_i l(y_i, z)`` within a box, for a fitted `OutputKernel`.

    Points are rows as the user gives them. The centres ``y_i`` are transformed, as the kernel's tiles take them.
    """

    def __init__(self, loss: OutputKernel, box: Box) -> None:
        self.loss, self.box = loss, box
        outputs = loss.anchors_.reshape(len(loss.anchors_), -1)
        self.spread = math.sqrt(outputs.var(axis=0).sum()) or float(np.abs(outputs).max()) or 1.0
        deviations = outputs.std(axis=0)
        deviations = np.where(deviations > 0, deviations, self.spread)
        self.nudges = 1e-5 * deviations
        # Standardised features are descended in their own units.
        self.units = np.ones(outputs.shape[1])
        if getattr(loss.kernel_, "normalize", None) == "features":
            self.units = deviations / self.spread

    def refine(self, G: np.ndarray, start: np.ndarray) -> Decoded:
        """Descend from each query's start, which is first moved into the box."""
        kernel, box, units = self.loss.kernel_, self.box, self.units
        centres, weights = self.loss.expansion(G)

        def objective(rows: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            points, beta = kernel.transform(Z), weights[rows]
            terms = beta * kernel.tile(points, centres)
            gradients = self._own_slopes(kernel, Z) - 2 * self._slopes(kernel, Z, centres, beta, terms)
            # A constant l(z, z) would only drown the digits of a small sum.
            own = 0.0 if isinstance(kernel, RadialKernel) else kernel.diagonal(points)
            return own - 2 * terms.sum(axis=1), box.free(Z, gradients) * units, own + 2 * np.abs(terms).sum(axis=1)

        rows = box.clip(start.reshape(len(start), -1))
        found = descend(objective, partial(box.move, units=units), rows, self._rates(objective, rows), tolerance=1e-10)
        return Decoded(found.points.reshape(start.shape), False, found.converged)

    def _rates(self, objective: Objective, Z: np.ndarray) -> np.ndarray:
        """1 over the curvature along the gradient, from a short trial step."""
        queries = np.arange(len(Z))
        gradients = objective(queries, Z)[1]
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        step = 1e-3 * self.spread
        ahead = self.box.clip(Z - step * self.units * gradients / np.where(lengths > 0, lengths, 1.0))
        change = np.linalg.norm(objective(queries, ahead)[1] - gradients, axis=1)
        return step / np.maximum(change, 1e-3 * lengths[:, 0] + 1e-280)

    def _own_slopes(self, kernel: Kernel, Z: np.ndarray) -> np.ndarray:
        """The gradient of ``l(z, z)``."""
        if isinstance(kernel, RadialKernel | Constant):
            return np.zeros(Z.shape)
        if type(kernel) is Linear:
            return 2 * Z
        if type(kernel) is Polynomial:
            return 2 * _polynomial_slope(kernel, (Z * Z).sum(axis=1, keepdims=True)) * Z
        if isinstance(kernel, Sum | Product):
            left, right = (self._own_slopes(part, Z) for part in kernel.parts_)
            if isinstance(kernel, Sum):
                return left + right
            first, second = (part.diagonal(part.transform(Z))[:, None] for part in kernel.parts_)
            return left * second + right * first
        return differences(lambda points: kernel.diagonal(kernel.transform(points)), Z, self.box, self.nudges)

    def _slopes(
        self, kernel: Kernel, Z: np.ndarray, centres: np.ndarray, beta: np.ndarray, terms: np.ndarray | None = None
    ) -> np.ndarray:
        """The gradient of ``sum_i beta_i l(centres[i], z)``. ``terms`` are that sum's, if they are at hand."""
        if isinstance(kernel, Constant):
            return np.zeros(Z.shape)
        if type(kernel) is Linear:
            return beta @ centres
        if type(kernel) is Polynomial:
            return (beta * _polynomial_slope(kernel, Z @ centres.T)) @ centres
        if isinstance(kernel, Sum | Product):
            factors = [1.0, 1.0] if isinstance(kernel, Sum) else kernel._tiles(Z, centres)[::-1]
            parts = zip(kernel.parts_, factors, strict=True)
            return np.add(*(self._slopes(part, Z, part.transform(centres), beta * other) for part, other in parts))
        if type(kernel) in (Gaussian, Laplacian, Matern) and kernel.normalize != "rows":
            points = kernel.transform(Z)
            terms = beta * kernel.tile(points, centres) if terms is None else terms
            slopes = _radial_slopes(kernel, points, centres, terms)
            return slopes if kernel.normalize is None or kernel.scale_ is None else slopes * kernel.scale_

        def weighted_sum(points: np.ndarray) -> np.ndarray:
            return (beta * kernel.tile(kernel.transform(points), centres)).sum(axis=1)

        return differences(weighted_sum, Z, self.box, self.nudges)


def _polynomial_slope(kernel: Polynomial, products: np.ndarray) -> np.ndarray:
    return kernel.degree * kernel.gamma_ * (kernel.gamma_ * products + kernel.coef0) ** (kernel.degree - 1)


def _radial_slopes(kernel: Any, points: np.ndarray, centres: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The gradient of a sum of radial ``terms``. At a kink it is the shortest subgradient, which is 0 at a minimum."""
    if isinstance(kernel, Laplacian):
        slopes = np.array([row @ np.sign(centres - point) for row, point in zip(terms, points, strict=True)])
        kinks = np.array([row @ (centres == point) for row, point in zip(terms, points, strict=True)])
        return kernel.gamma_ * np.sign(slopes) * (np.abs(slopes) - kinks).clip(0)
    origin, pulls, kinks = centres[0], terms, np.zeros(())
    if isinstance(kernel, Matern):
        r = math.sqrt(2 * kernel.nu) * kernel.gamma_ * cdist(points, centres)
        safe = r.clip(1e-5 if kernel.nu > 2 else 1e-100, 1e8)
        if kernel.nu in _DECAYS:
            decays = _DECAYS[kernel.nu](safe)
        else:
            decays = special.kve(kernel.nu - 1, safe) / special.kve(kernel.nu, safe) / safe
        pulls = terms * np.where(r > 0, decays, 0.0) * kernel.nu * kernel.gamma_
        kinks = (terms * (r == 0)).sum(axis=1, keepdims=True) * kernel.gamma_ * (kernel.nu <= 0.5)
    slopes = 2 * kernel.gamma_ * (pulls @ (centres - origin) - pulls.sum(axis=1, keepdims=True) * (points - origin))
    return slopes * (1 - kinks / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-100)).clip(0, 1)
