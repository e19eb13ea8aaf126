"""Choosing a penalty for each target, or for each principal direction of the targets, from one path of estimates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backend._batches import dense
from ..._base import Array
from ...operators import Penalties
from ...regressors import KernelRidge
from ._scoring import FAILED, Score, Stage, gain
from ._trials import Trials, joined

_MOST_TARGETS = 64
# The factors on the leader's penalty that are compared. The first is the leader's own.
_FACTORS = 10.0 ** np.array([0, 0.5, 1, 2, 4, -0.5, -1, -1.5, -2, -2.5, -3, -4, -5, -6, -7, -8])
# A change must lower the squared error by this many standard errors, and by this share.
_MARGIN, _WORTHWHILE = 2.5, 0.02


def tune_penalties(
    trials: Trials, stage: Stage, plain: Array, T: Array, factors: dict[str, float], score: Callable[..., Score] | None
) -> None:
    """Try the leader under `Penalties`, if its left-out estimates call for them. ``score`` may be its scorer.

    The stage's targets are ``plain`` without an operator, and must start with ``T``, its targets under one.
    """
    params, r = trials.best.params, T.shape[1]
    if not (type(trials.model.regressor) is KernelRidge and 2 <= r <= _MOST_TARGETS):
        return
    if not np.array_equal(dense(plain[:, :r]), dense(T)):
        return
    if any(key.startswith("space") for key in params):  # whose decoding may read columns that ``T`` lacks
        return
    fixed = {key: value for key, value in params.items() if key.startswith("regressor__kernel")}
    cheap = {key: value for key, value in params.items() if key not in fixed}
    score, trials.margin = score or trials.scorer(stage, fixed, factors), np.inf
    path: list[np.ndarray] = []
    for factor in _FACTORS.tolist():
        # Weaker penalties are tried for as long as the last one was the best so far for some target.
        if factor < 0.3 and not (np.argmin(np.mean(np.square(path), axis=1), axis=0) == len(path) - 1).any():
            break
        if score({**cheap, "regressor__reg": cheap["regressor__reg"] * factor}) == FAILED:
            break
        if any(part.estimates.shape[1] != plain.shape[1] for part in trials.latest):  # the sample lacks a label
            return
        rows, _, weights = joined(trials.latest)[:3]
        path.append(
            np.vstack([part.estimates for part in trials.latest])[:, :r]
            - (targets := dense(T[stage.data.numbers.searchsorted(rows)]))
        )
    if len(path) < 2:
        return
    errors = np.array(path)
    # A target in small units hardly shows in the task loss, which then only has a veto.
    for operator, trials.margin in (
        (_by_covariance(errors, errors[0] + targets, weights), 1.0),
        (_by_target(errors, weights), -1.0),
    ):
        if operator is not None:
            leader = trials.leader
            trials.scorer(stage, {**fixed, "regressor__operator": operator}, factors)(cheap)
            if trials.leader != leader:
                return


def _pays(old: np.ndarray, new: np.ndarray, weights: np.ndarray | None) -> Any:
    mean, error = gain(old, new, weights)
    return (mean > _MARGIN * error) & (mean > _WORTHWHILE * np.average(old, axis=0, weights=weights))


def _by_target(errors: np.ndarray, weights: np.ndarray | None) -> Penalties | None:
    """Each target's best factor, if it clearly beats 1. ``errors`` has shape (factors, rows, targets)."""
    squares = errors**2
    best = np.average(squares, axis=1, weights=weights).argmin(axis=0)
    pays = _pays(squares[0], np.take_along_axis(squares, best[None, None], 0)[0], weights)
    return Penalties(np.where(pays, _FACTORS[best], 1.0)) if pays.any() else None


def _by_covariance(errors: np.ndarray, G: np.ndarray, weights: np.ndarray | None) -> Penalties | None:
    """Factors in inverse proportion to a power of the estimates' variance along each of their principal directions."""
    variances, directions = np.linalg.eigh(np.cov(G.T, aweights=weights, ddof=0))
    squares, logs = (errors @ directions) ** 2, np.log10(_FACTORS[: len(errors)])
    weakness = np.log10((variances[-1] + 1e-300) / (variances.clip(0) + 1e-9 * variances[-1] + 1e-300))
    choices = [
        abs(power * weakness[:, None] + top - logs).argmin(axis=1) for power in (0.5, 1) for top in (-1, -0.5, 0)
    ]
    totals = [np.take_along_axis(squares, choice[None, None], 0)[0].sum(axis=1) for choice in choices]
    best = np.average(totals, axis=1, weights=weights).argmin()
    # It must beat the best factor for each target, which is the simpler remedy.
    simple = np.average(errors**2, axis=1, weights=weights).argmin(axis=0)
    old = np.take_along_axis(errors**2, simple[None, None], 0)[0].sum(axis=1)
    return Penalties(_FACTORS[choices[best]], directions) if _pays(old, totals[best], weights) else None
