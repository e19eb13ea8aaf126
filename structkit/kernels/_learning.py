"""Learning a `Warped` kernel and its noise, by Adam steps on the Gaussian marginal likelihood of small batches.

The log of a ramp's slope is a sum of terms: its kernel's, its column's, its feature's and its own. Priors hold the
finer terms near zero, so that few rows learn little more than a width, and many learn each column's shape.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from .. import _jit
from .._backend import _array
from .._data._gaps import gap_patterns
from .._data._scaling import inverse_deviations
from .._linalg import Cholesky, Symmetric, cross_products, mirrored
from ..parallel import run
from ._warped import Warped, warped

_BATCH_ROWS = 320
_RAMPS_PER_FEATURE = 12
# Rows that place the ramps.
_KNOT_ROWS = 4000
# In interquartile ranges of a column's distinct values.
_FAR_GAP = 20
_RATE = 0.4
# For a kernel's width, its lean from values to ranks, and the terms of columns, features and ramps: the prior's
# deviation, and the share of the rate. That of columns has heavy tails, so that a few can matter far more.
_DEVIATIONS, _RATES = (10.0, 0.5, 0.4, 0.3, 0.5), (0.7, 0.7, 1.3, 0.5, 0.8)
_TAIL_DEGREES = 2.0
# The prior of the columns widens, by up to this factor, once there are this many rows to each.
_SLACK, _ROWS_PER_COLUMN = 3.0, 14
# Batches overlap and the likelihood is only roughly right, so a row counts for less than one.
_ROW_WORTH = 0.7
_LEAST_NOISE = 1e-7
# The head start, in the log of its slopes, of a column that plainly matters, if so many do not.
_HEAD_START, _MANY_IDLE = 2.0, 12
# The chi-square at which a head start begins: with the targets, or with one of this many columns that have the largest.
_PLAIN, _DEPENDENT, _STRONGEST = 8, 20, 16
# Patterns of missing targets that one step looks at.
_PATTERNS = 4


class Ramps(NamedTuple):
    """Ramps between the quantiles of each feature that varies."""

    features: np.ndarray
    bounds: np.ndarray
    #: The log of the slopes that standardise each feature, and what to add for those that give its ranks.
    straight: np.ndarray
    to_ranks: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, families: np.ndarray) -> "Ramps":
        """Those for a sample of rows. Features of one family keep their sizes beside each other, and stay straight."""
        X, n, parts = np.sort(X, axis=0).astype(np.float64), len(X), []
        sizes, spreads = np.bincount(families)[families], 1 / inverse_deviations(X, None)
        for feature in np.flatnonzero(X[0] < X[-1]):
            column, count = X[:, feature], _RAMPS_PER_FEATURE if sizes[feature] == 1 else 1
            knots = values = np.unique(column)
            is_flag, spread = len(knots) == 2, spreads[feature]
            if len(knots) > count + 1:
                knots = np.unique(column[np.linspace(0, n - 1, count + 1).round().astype(int)])
            widths = np.diff(knots)
            if count > 1 and (closed := _without_far_gaps(values)) is not None:
                knots = np.union1d(knots, closed[1])
                widths = np.diff(np.interp(knots, values, closed[0]))
                spread = 1 / inverse_deviations(np.interp(column, values, closed[0])[:, None], None)[0]
            ranks = (np.searchsorted(column, knots, "left") + np.searchsorted(column, knots, "right")) / (2 * n)
            size = knots[1] - knots[0] if is_flag else spread
            to_ranks = np.log(np.diff(ranks) * 12**0.5 * size / widths) * (len(knots) > 2)
            straight = np.log(widths / np.diff(knots) / size)
            if not is_flag:  # trends go on a little beyond the rows that were seen
                knots[[0, -1]] += np.array([-2.0, 2.0]) * size
            parts.append([np.full(len(to_ranks), feature), knots[:-1], knots[1:], straight, to_ranks])
        features, lows, highs, straight, to_ranks = np.concatenate([np.empty((5, 0)), *parts], axis=1)
        return cls(features.astype(np.intp), np.array([lows, highs]), straight, to_ranks)


def _without_far_gaps(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Sorted distinct values with their far gaps narrowed, and the ends of the central run. None if there are none.

    A mark such as 999999 would otherwise set the column's scale, and leave its real values all alike.
    """
    n, steps = len(values), np.diff(values)
    spread = values[3 * n // 4] - values[n // 4]
    if n < 8 or not (is_far := steps > _FAR_GAP * spread).any():
        return None
    runs = np.append(0, is_far.cumsum())
    return np.append(0, np.where(is_far, 2 * spread, steps).cumsum()), values[runs == runs[n // 2]][[0, -1]]


class Learner:
    """Learns from any subsets of some rows. A state is a vector of parameters.

    Parameters
    ----------
    X : array of shape (n, d)
    targets : array of shape (n, r)
        Few columns, scaled as they are to count. NaN marks a missing one.
    families : array of shape (d,)
        A number for each feature, which those of one category or vector share.
    weights : array of shape (n,), optional
        Positive. A row's noise is in inverse proportion.
    groups : array of shape (n,), optional
        What rows of one group share is put down to the group, so it does not narrow the kernel.
    """

    def __init__(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        families: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> None:
        self.X, self.targets, self.groups = X, np.nan_to_num(targets), groups
        self.known = ~np.isnan(targets)
        self.patterns = gap_patterns(targets)
        self.noises = np.ones(len(X)) if weights is None else weights.mean() / weights
        sample = X[:: len(X) // _KNOT_ROWS + 1]
        self.ramps = ramps = Ramps.of(sample, families)
        self.used, self.places = np.unique(ramps.features, return_inverse=True)
        self.owners = owners = np.unique(families[ramps.features], return_inverse=True)[1]
        k = len(ramps.features)

        def terms(groups: np.ndarray, parents: np.ndarray | None = None) -> sparse.csr_array:
            """A term for each group of ramps, except one that is alone in its parent."""
            table = sparse.csr_array((np.ones(k), (groups, np.arange(k))), (groups.max() + 1, k))
            return (
                table
                if parents is None
                else table[table.sum(axis=1) < table @ np.bincount(parents)[parents] / table.sum(axis=1)]
            )

        blocks = [
            np.ones((1, k)),
            ramps.to_ranks[None],
            terms(owners),
            terms(self.places, owners),
            terms(np.arange(k), self.places),
        ]
        #: Each parameter's part in the log of each slope.
        self.design = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
        self.adjoint = self.design.T.tocsr()
        sizes = [block.shape[0] for block in blocks]
        self.columns, self.precisions = slice(2, 2 + sizes[2]), np.repeat(_DEVIATIONS, sizes) ** -2.0
        # A state ends in the log odds of the share, and the logs of the noise and of the groups' variance.
        self.rates = np.concatenate([*[np.repeat(_RATES, sizes)] * 2, [0.5, 1.0, 1.0]])
        gaps = warped(self._columns(sample), self.places, ramps.bounds, np.exp(ramps.straight)[None])[0]
        gaps -= gaps.mean(axis=1, keepdims=True)
        gaps = gaps.clip(-5, 5)
        self.widths = -np.log([2 * abs(gaps).mean(axis=1).sum(), (gaps**2).mean(axis=1).sum() ** 0.5])[:, None]
        self.start = np.append(np.zeros(2 * self.design.shape[0]), [0.0, np.log(0.03), np.log(0.1)])

    def result(self, state: np.ndarray, nugget: float = 0.0) -> tuple[Warped, float]:
        """The kernel, with this share of the noise as its nugget, and the rest of the noise, which is ``n * reg``."""
        noise = _LEAST_NOISE + float(np.exp(state[-2]) + np.exp(state[-1]) * (self.groups is not None))
        ramps, share = self.ramps, float(special.expit(state[-3]))
        return Warped(ramps.features, ramps.bounds, self._slopes(state), share, nugget=nugget * noise), (
            1 - nugget
        ) * noise

    def learn(
        self, rows: np.ndarray, steps: int, seed: int, hurry: Callable[[], float], start: np.ndarray | None = None
    ) -> np.ndarray:
        """The state after some steps on these rows. ``hurry()`` is the share of the allowed time that is gone.

        A step sees a random batch and one of a row's nearest neighbours, which shows the finest scale of the data.
        """
        random, n = np.random.default_rng(seed), len(rows)
        # Among many columns of noise the likelihood would keep only the strongest few of the others. So those that
        # plainly matter get a head start, and the prior does not pull them towards the rest.
        leads = self._leads(rows[:: n // _KNOT_ROWS + 1])
        kinds = linalg.orth(np.column_stack([leads, 1 - leads]))
        state = (
            self._first_state(_HEAD_START * leads, random.permutation(rows)[:_BATCH_ROWS]) if start is None else start
        )
        rate = _RATE if start is None else _RATE / 2
        slack = np.clip(n / (self.columns.stop - self.columns.start) / _ROWS_PER_COLUMN, 1, _SLACK)
        centred = self.targets[rows] - self.targets[rows].mean(axis=0)
        second = centred.T @ centred
        # Outputs depend on each other beyond their covariance, so only the root of their effective number counts.
        worth = _ROW_WORTH * n * (np.trace(second) ** 2 / max((second**2).sum(), 1e-300)) ** 0.5
        mean = square = total = np.zeros(len(state))
        count = 0
        for step in range(steps):
            if (done := max(step / steps, hurry())) >= 1:
                break
            batches = [rows]
            if n > 1.25 * _BATCH_ROWS:
                if step % 8 == 0:
                    places = warped(
                        self._columns(self.X[rows]),
                        self.places,
                        self.ramps.bounds,
                        self._slopes(state).mean(axis=0)[None],
                    )
                    places = np.ascontiguousarray(places[0].T)
                distances = _array.pair_sums(places[[random.integers(n)]], places, _array.ABSOLUTE)[0]
                near = np.argpartition(distances, _BATCH_ROWS)[:_BATCH_ROWS]
                batches = [random.choice(rows, _BATCH_ROWS, replace=False), rows[near]]
            gradient = worth * np.mean(run(partial(self.gradient, state), batches), axis=0) + self._pull(
                state, kinds, slack
            )
            mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
            size = np.sqrt(square / (1 - 0.95 ** (step + 1))) + 0.01
            state = state - rate * 0.1**done * self.rates * mean / (1 - 0.8 ** (step + 1)) / size
            if done >= 0.7:  # the mean of the last steps is steadier than the last
                total, count = total + state, count + 1
        return total / count if count else state

    def gradient(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """That of minus the log likelihood of a batch, per row, with the targets' means and scale profiled out."""
        b, slopes, share = len(rows), self._slopes(state), special.expit(state[-3])
        columns, (lows, highs) = self._columns(self.X[rows]), self.ramps.bounds
        U, V = warped(columns, self.places, self.ramps.bounds, slopes)
        V -= V[:, :1]
        u, v = np.ascontiguousarray(U.T), np.ascontiguousarray(V.T)
        rough = _array.decay_inplace(_array.pair_sums(u, u, _array.ABSOLUTE), 1.0)
        smooth = _array.pair_sums(v, v, _array.SQUARED)
        falling = _array.matern_inplace(smooth.copy(), 1.0, 0.0, 0.0)
        _array.matern_inplace(smooth, 1.0, 1.0, 0.0)
        contrast, noise = rough - smooth, np.exp(state[-2]) * self.noises[rows]
        K = smooth
        K += share * contrast
        K.flat[:: b + 1] += noise + _LEAST_NOISE
        if self.groups is not None:
            # With some noise in proportion, near copies in a group cannot rule the likelihood.
            K += (together := np.exp(state[-1]) * ((self.groups[rows, None] == self.groups[rows]) + 0.1 * np.eye(b)))
        W = self._known_sensitivity(K, rows, state)
        of_groups = 0.0 if self.groups is None else np.vdot(W, together)
        rest = [share * (1 - share) * np.vdot(W, contrast), W.diagonal() @ noise, of_groups]
        rough *= W
        falling *= W
        pulls = np.empty(U.shape), V * falling.sum(axis=1) - _array.product(V, falling)
        _jit.ramps.signed_sums_inplace(pulls[0], U.astype(np.float32), rough.astype(np.float32))
        found = np.empty(slopes.shape)
        for out, pull in zip(found, pulls, strict=True):
            _jit.ramps.slope_gradient_inplace(out, columns, self.places, lows, highs, pull)
        found *= -2 * np.array([[share], [1 - share]]) * slopes
        return np.append((self.design @ found.T).T, rest) / (2 * b)

    def _known_sensitivity(self, K: np.ndarray, rows: np.ndarray, state: np.ndarray) -> np.ndarray:
        """`_sensitivity` of each pattern of gaps on its own rows. Of many patterns, each step draws a few."""
        if (known := self.known[rows]).all():
            return _sensitivity(K, self.targets[rows])
        W, random = np.zeros(K.shape), np.random.default_rng(int(1e6 * np.abs(state).sum()))
        drawn = random.permutation(self.patterns.max() + 1)[:_PATTERNS]
        for columns in self.patterns == drawn[:, None]:
            if len(own := np.flatnonzero(known[:, columns.argmax()])) > 2:
                W[np.ix_(own, own)] += _sensitivity(K[np.ix_(own, own)], self.targets[rows[own]][:, columns])
        return W / len(drawn)

    def _leads(self, rows: np.ndarray) -> np.ndarray:
        """From 0 to 1, how plainly each column matters, or goes with one that does; all 0 if few do neither."""
        T = self.targets[rows] - self.targets[rows].mean(axis=0)
        columns, (lows, highs), n = self._columns(self.X[rows]), self.ramps.bounds, len(rows)
        # Splits in the middle of each ramp, centred and of length 1, so that their products are correlations.
        splits = (columns[self.places] > (lows + highs)[:, None] / 2).astype(np.float32)
        splits -= splits.mean(axis=1, keepdims=True)
        splits /= np.linalg.norm(splits, axis=1, keepdims=True) + 1e-9

        def by_column(chi_squares: np.ndarray) -> np.ndarray:
            np.maximum.at(largest := np.zeros(self.columns.stop - self.columns.start), self.owners, chi_squares)
            return largest

        largest = by_column(own := n * ((splits @ T) ** 2).sum(axis=1) / ((T**2).sum() + 1e-300))
        strong = np.flatnonzero((own == largest[self.owners]) & (own >= 2 * _PLAIN))
        strong = strong[np.argsort(-own[strong])[:_STRONGEST]]
        # A column may matter only beside those that it depends on. If it does not, it adds little to the distances.
        shared = by_column(n * ((splits @ splits[strong].T) ** 2).max(axis=1, initial=0))
        leads = np.clip(np.maximum(largest / _PLAIN, shared / _DEPENDENT) - 1, 0, 1)
        return leads * ((1 - leads).sum() >= _MANY_IDLE)

    def _first_state(self, leads: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A state with these logs of the columns' weights, and about the noise that suits a batch."""
        state = self.start.copy()
        terms = state[:-3].reshape(2, -1)
        terms[:, self.columns] = leads
        terms[:, 0] = -np.log([np.exp(leads).mean(), np.exp(2 * leads).mean() ** 0.5])
        for stride in (2.0, 1.0, 0.5):  # from too little noise, a kernel would narrow until it stood in for it
            state[-2] -= stride * np.sign(self.gradient(state, rows)[-2])
        return state

    def _pull(self, state: np.ndarray, kinds: np.ndarray, slack: float) -> np.ndarray:
        """The gradient of minus the log prior, for columns of these ``kinds`` and this factor on their deviation."""
        terms = state[:-3].reshape(2, -1)
        pull, gaps = terms * self.precisions, terms[:, self.columns]
        gaps = gaps - gaps @ kinds @ kinds.T
        pull[:, self.columns] = (_TAIL_DEGREES + 1) * gaps / (_TAIL_DEGREES * (slack * _DEVIATIONS[2]) ** 2 + gaps**2)
        return np.append(pull, [state[-3] / 18, 0.0, 0.0])

    def _slopes(self, state: np.ndarray) -> np.ndarray:
        return np.exp(
            np.ascontiguousarray((self.adjoint @ state[:-3].reshape(2, -1).T).T) + self.widths + self.ramps.straight
        )

    def _columns(self, X: np.ndarray) -> np.ndarray:
        return _array.as_float64(X[:, self.used].T)


def _sensitivity(K: np.ndarray, T: np.ndarray) -> np.ndarray:
    """Twice the gradient in ``K`` of minus the log likelihood of each column of ``T``, averaged over the columns."""
    W = mirrored(cross_products(Cholesky(Symmetric.stored(K), 0.0).inverse_factor()))
    sums, T = W.sum(axis=1), T - T[0]
    solved = W @ T - np.outer(sums, sums @ T / sums.sum())
    fit = np.vdot(solved, T)
    if not fit > 0:  # outputs that are all the same say nothing
        return np.zeros(W.shape)
    parts = np.column_stack([sums / sums.sum() ** 0.5, solved * ((len(K) - 1) / fit) ** 0.5])
    _array.add_product_inplace(W, parts, parts.T, -1.0)
    return W
