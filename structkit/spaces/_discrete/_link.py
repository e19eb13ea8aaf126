"""Links: from linear estimates of each label's share to probabilities, learnt on held-out rows.

Ridge estimates rank well, but a third of them are negative. A link is a logistic model on a few rising functions of an
estimate. All labels share its shape, so that a rare one borrows from the others.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.special import expit, logit, logsumexp, softmax

from ..._backend._batches import dense
from ..._base import Array
from ..._saving import require_shape, saves

#: No probability is nearer to 0 or 1.
SUREST = 1e-12
#: Stands for the numbers of the labels where estimates have a column for each.
EVERY = slice(None)
# A link's slope may change at these values of `_stretched`.
_KNOTS = np.array([-40.0, -6.0, -4.5, -3.5, -2.5, -1.5, 0.0, 1.5, 2.5, 3.5, 40.0])
_PIECES = len(_KNOTS) - 1
# How many cases it takes to move a shared coefficient, and a label's own offset and slope, from their defaults.
_SHARED_PRIOR, _OFFSET_PRIOR, _SLOPE_PRIOR = 1.0, 10.0, 50.0
_LEAST_SLOPE = 0.05
# Classes whose counts differ by this factor may give up their order, for this share of the log loss.
_UNEVEN, _WORTH_LEANING = 3, 0.03
_FITTED_ENTRIES = 100_000


@saves("slopes_", "offsets_")
class ClassLink:
    """A softmax of one rising function of each class's estimate, which therefore keeps their order.

    Estimates that are mostly noise also lean towards the common classes.
    """

    def fit(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Self:
        """Learn from estimates and one-hot truths of shape (n, classes)."""
        most = max(50, 2 * _FITTED_ENTRIES // E.shape[1])
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(truth[:, 0])))[:most]
        E, truth, weights = E[rows], truth[rows], weights[rows]
        F, counts = _pieces(_stretched(E, 0.05)), weights @ truth + 0.5
        (self.slopes_, loss), self.offsets_ = _softmax_fit(F, truth, weights), np.zeros(len(counts))
        if counts.max() > _UNEVEN * counts.min():
            # A row must not count towards the rate that it is judged with.
            rates = np.log(np.maximum(counts - weights[:, None] * truth, 0.5))
            leaning, lower = _softmax_fit(np.dstack([F, rates]), truth, weights)
            if lower < (1 - _WORTH_LEANING) * loss - _SHARED_PRIOR:
                self.slopes_, self.offsets_ = leaning[:-1], leaning[-1] * np.log(counts)
        return self

    def __call__(self, E: np.ndarray) -> np.ndarray:
        return softmax(_spline(_stretched(E, 0.05), self.slopes_) + self.offsets_, axis=-1)

    def _check_loaded(self) -> None:
        require_shape(self.slopes_, _PIECES)
        require_shape(self.offsets_, None)


def _softmax_fit(F: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients of the features (n, classes, k), which begin with the pieces, and their log loss."""
    flat, is_piece = F.reshape(-1, F.shape[2]), np.arange(F.shape[2]) < _PIECES

    def objective(slopes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        logs = (scores := F @ slopes) - logsumexp(scores, axis=1, keepdims=True)
        P = np.exp(logs)
        means, shares = np.einsum("ij,ijk->ik", P, F), (weights[:, None] * P).ravel()
        curvature = (flat.T * shares) @ flat - (means.T * weights) @ means
        return -weights @ (truth * logs).sum(axis=1), (weights[:, None] * (P - truth)).ravel() @ flat, curvature

    found = _newton(objective, 1.0 * is_piece, _LEAST_SLOPE * is_piece)
    return found, objective(found)[0]


@saves("rates_", "shared_", "own_")
class LabelLink:
    """Log-odds that rise with a label's estimate, and shift with its rate and with how many rivals the row has."""

    def fit(self, E: np.ndarray, truth: Array, weights: np.ndarray, counts: np.ndarray, n: float) -> Self:
        """Learn from estimates and 0/1 truths of shape (rows, labels). Of ``n`` rows, ``counts`` have each label."""
        truth, self.rates_ = dense(truth), (counts + 0.5) / (n + 1)
        # Nearly all entries are easy negatives. A few of them stand for the rest.
        chances = np.abs(E) + 0.004
        chances = np.maximum(np.minimum(chances * (_FITTED_ENTRIES / chances.sum()), 1), truth)
        # The chance of a missing truth is NaN, which no draw is below.
        rows, labels = np.nonzero(np.random.default_rng(0).random(E.shape, np.float32) < chances)
        g, y, w = E[rows, labels], truth[rows, labels], weights[rows] / chances[rows, labels]
        # A row must not count towards the rate that it is judged with.
        rates = np.clip((counts[labels] - y + 0.5) / (n + 1), 0.5 / (n + 1), 1 - 0.5 / (n + 1))
        F = np.column_stack([_pieces(_stretched(g, _width(rates))), g.clip(0, 1), logit(rates), _rivals(E)[rows]])

        def objective(shared: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            p = expit(scores := F @ shared)
            return w @ (np.logaddexp(0, scores) - y * scores), (w * (p - y)) @ F, (F.T * (w * p * (1 - p))) @ F

        lowest = np.r_[np.full(_PIECES, _LEAST_SLOPE), 0.0, np.full(5, -np.inf)]
        self.shared_ = _newton(objective, np.r_[np.ones(_PIECES), 2.0, np.zeros(5)], lowest)
        self.own_ = _own_terms(F @ self.shared_, logit(self.rates_), labels, y, w)
        return self

    def __call__(self, E: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        """The probabilities. ``labels`` numbers the entries of ``E``, if each row lists only some."""
        rates, (offsets, slopes) = self.rates_[labels], self.own_[:, labels]
        scores, base = _spline(_stretched(E, _width(rates)), self.shared_[:_PIECES]), logit(rates)
        scores += self.shared_[_PIECES] * E.clip(0, 1) + (self.shared_[_PIECES + 1] - 1) * base
        scores += (_rivals(E) @ self.shared_[_PIECES + 2 :])[:, None]
        return expit(scores * (1 + slopes) + (base + offsets)).clip(SUREST, 1 - SUREST)

    def _check_loaded(self) -> None:
        require_shape(self.shared_, _PIECES + 6)
        require_shape(self.own_, 2, len(self.rates_))


def _width(rates: np.ndarray) -> np.ndarray:
    """About the noise of an estimate, which is smaller for a rare label."""
    return 0.8 * np.sqrt(rates * (1 - rates))


def _stretched(g: np.ndarray, width: Any) -> np.ndarray:
    """A logit that goes on smoothly past 0 and 1, less as much of a line as leaves it rising."""
    return np.arcsinh(g / width) - np.arcsinh((1 - g) / width) - 3 * (g.clip(0, 1) - 0.5)


def _pieces(values: np.ndarray) -> np.ndarray:
    """How far each value reaches into each piece, counted from 0."""
    return values[..., None].clip(_KNOTS[:-1], _KNOTS[1:]) - np.clip(0, _KNOTS[:-1], _KNOTS[1:])


def _spline(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return np.interp(values, _KNOTS, _pieces(_KNOTS) @ slopes)


def _rivals(E: np.ndarray) -> np.ndarray:
    """A 1, and what a row's estimates say together: where one label is sure, its rivals are less likely."""
    shares = (E - 0.02).clip(0, 1)  # so a shortlist of the likeliest labels gives the same
    sums, squares = shares.sum(axis=1), np.einsum("ij,ij->i", shares, shares)
    return np.column_stack([np.ones(len(E)), shares.max(axis=1), np.log(sums + 0.1), np.log(squares + 0.01)])


def _newton(objective: Callable[[np.ndarray], Any], default: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """Minimise a convex objective, which gives two derivatives, plus a pull to ``default``, within lower bounds."""
    best, least, point = default, np.inf, default
    for _ in range(40):
        value, slope, curvature = objective(point)
        value += _SHARED_PRIOR / 2 * (point - default) @ (point - default)
        if value > least:
            point = (point + best) / 2
            continue
        best, least, gain = point, value, least - value
        if gain < 0.01:
            break
        root = cholesky(curvature + _SHARED_PRIOR * np.eye(len(point)))
        aim = root @ point - solve_triangular(root, slope + _SHARED_PRIOR * (point - default), trans="T")
        point = lsq_linear(root, aim, (lowest, np.inf), method="bvls").x
    return best


def _own_terms(scores: np.ndarray, base: np.ndarray, labels: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Each label's change to the offset of the shared scores, and to their slope about its ``base``."""
    (offsets, slopes), lift = np.zeros((2, len(base))), scores - base[labels]
    for _ in range(6):
        p = expit(scores + offsets[labels] + slopes[labels] * lift)
        errors, spreads = w * (p - y), w * p * (1 - p)
        terms = errors, errors * lift, spreads, spreads * lift, spreads * lift**2
        g0, g1, h00, h01, h11 = np.array([np.bincount(labels, term, len(base)) for term in terms], np.float64)
        g0, g1, h00, h11 = (
            g0 + _OFFSET_PRIOR * offsets,
            g1 + _SLOPE_PRIOR * slopes,
            h00 + _OFFSET_PRIOR,
            h11 + _SLOPE_PRIOR,
        )
        determinant = h00 * h11 - h01**2
        offsets = offsets - np.clip((h11 * g0 - h01 * g1) / determinant, -1, 1)
        slopes = np.maximum(slopes - np.clip((h00 * g1 - h01 * g0) / determinant, -0.3, 0.3), _LEAST_SLOPE - 1)
    return np.array([offsets, slopes])
