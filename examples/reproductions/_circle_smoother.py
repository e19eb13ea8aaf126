"""Manifold regression: smoothing a field of angles on a grid, with every difference taken on the circle."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded
from sklearn.model_selection import KFold


def wrap(angles: np.ndarray) -> np.ndarray:
    """The same angles within a half turn of 0."""
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))


def differences(shape: tuple[int, int], order: int) -> tuple[sparse.csr_array, np.ndarray]:
    """The grid's differences of this order, and the weight of each: a membrane for 1, a thin plate for 2."""

    def along(size: int, times: int) -> sparse.csr_array:
        return sparse.csr_array(np.diff(np.eye(size), times, axis=0))

    parts = [sparse.kron(along(shape[0], times), along(shape[1], order - times)) for times in range(order + 1)]
    weights = np.repeat([1.0, 1.0] if order == 1 else [1.0, 2.0, 1.0], [part.shape[0] for part in parts])
    return sparse.csr_array(sparse.vstack(parts)), weights


def smoother(shape: tuple[int, int], order: int) -> Callable[[np.ndarray, np.ndarray, float], np.ndarray]:
    """A function from distinct flat grid indices, their angles and ``reg`` to the flat field ``f``.

    It minimises ``|wrap(f[nodes] - angles)|^2 + reg * weights @ wrap(D f)^2``. With the whole turns in each term held
    fixed, that is least squares. Solving it and counting the turns again never raises the energy, and ends at a local
    minimum. The start is the direction of the smoothed unit vectors.
    """
    D, weights = differences(shape, order)
    pull = sparse.csr_array(D.T * weights)
    upper = sparse.triu(pull @ D)
    width = int((upper.col - upper.row).max())
    bands = np.zeros((width + 1, D.shape[1]))
    bands[width + upper.row - upper.col, upper.col] = upper.data

    def smooth(nodes: np.ndarray, angles: np.ndarray, reg: float) -> np.ndarray:
        system, vectors = reg * bands, np.zeros((D.shape[1], 2))
        system[-1, nodes] += 1
        vectors[nodes] = np.column_stack([np.sin(angles), np.cos(angles)])
        factor = cholesky_banded(system, check_finite=False), False
        field = np.arctan2(*cho_solve_banded(factor, vectors, check_finite=False).T)
        while True:
            gradient = reg * (pull @ wrap(D @ field))
            gradient[nodes] += wrap(field[nodes] - angles)
            if np.abs(gradient).max() < 1e-7:
                return field
            field = field - cho_solve_banded(factor, gradient, check_finite=False)

    return smooth


def tuned_field(shape: tuple[int, int], nodes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The field with the order and the penalty that have the least squared arc over five folds."""
    smoothers, folds = [smoother(shape, order) for order in (1, 2)], list(KFold(5).split(nodes))

    def held_out(setting: tuple[Callable, float]) -> float:
        smooth, reg = setting
        gaps = [smooth(nodes[a], angles[a], reg)[nodes[b]] - angles[b] for a, b in folds]
        return np.mean(wrap(np.concatenate(gaps)) ** 2)

    smooth, reg = min(product(smoothers, np.logspace(-1.5, 1.5, 7)), key=held_out)
    return smooth(nodes, angles, reg)
