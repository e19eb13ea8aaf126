"""Bounds on the risk of predictors and of ensembles."""

import math
from typing import Any

import numpy as np

from .._base import check_count, check_number
from ._constants import comparison_diameter


def excess_risk_bound(space: Any, surrogate_excess: Any, candidates: Any = None) -> Any:
    """The comparison inequality: ``R(f) - R(f*) <= D * sqrt(L(g) - L(g*))``, for any estimate ``g``.

    ``f`` decodes ``g`` exactly, ``R`` is the task risk, ``L`` the mean squared error of the encoding, summed over its
    columns, and ``D`` is `comparison_diameter`.

    Parameters
    ----------
    space, candidates
        As for `comparison_constant`.
    surrogate_excess : float or array
        ``L(g) - L(g*)``, which is the mean of ``||g(x) - E[encode(y) | x]||**2``. The plain squared error on held-out
        rows estimates something larger, so it gives a cautious bound.

    Examples
    --------
    >>> from structkit.spaces import Multiclass
    >>> round(float(excess_risk_bound(Multiclass().fit(["a", "b", "c"]), 0.02)), 3)
    0.2
    """
    excess = np.asarray(surrogate_excess, dtype=np.float64)
    if not (np.isfinite(excess) & (excess >= 0)).all():
        raise ValueError(f"surrogate_excess must be finite and not negative; got {surrogate_excess!r}.")
    return comparison_diameter(space, candidates) * np.sqrt(excess)


def penalty_schedule(n: int, *, kappa: float = 1.0) -> float:
    """``kappa**2 / sqrt(n)``: the ``reg`` of `KernelRidge` for which `learning_bound` holds.

    ``kappa**2`` is the largest ``k(x, x)``, which is 1 for a radial kernel. The schedule guards against the worst
    case; a tuned penalty is usually smaller and better.

    Examples
    --------
    >>> penalty_schedule(10_000)
    0.01
    """
    return check_number(kappa, "kappa", strict=True) ** 2 / math.sqrt(check_count(n, "n"))


def learning_bound(
    space: Any,
    n: int,
    *,
    norm: float,
    target_bound: float,
    kappa: float = 1.0,
    delta: float = 0.05,
    candidates: Any = None,
) -> float:
    """``D * sqrt(t + 1/4) * (2 * t * target_bound + kappa * norm) / n**0.25``: a bound on the excess task risk.

    Here ``t = 1 + sqrt(2 * log(2 / delta))``. It holds with probability ``1 - delta`` for `KernelRidge` with
    ``fit_intercept=False`` and the penalty of `penalty_schedule`, on ``n`` independent rows. It gives the rate; its
    constant is far from tight. The manual's page on theory has the proof.

    Parameters
    ----------
    space, candidates
        As for `comparison_constant`. ``D`` is their `comparison_diameter`.
    n : int
    norm : float
        The Hilbert-Schmidt norm of ``E[encode(y) | x]``, which must lie in the kernel's space.
    target_bound : float
        The largest ``||encode(y)||``.
    kappa : float, default=1.0
        The root of the largest ``k(x, x)``.
    delta : float, default=0.05

    Examples
    --------
    >>> from structkit.spaces import Multiclass
    >>> round(learning_bound(Multiclass().fit([0, 1]), 10**8, norm=1, target_bound=1), 2)
    0.24
    """
    t = 1 + math.sqrt(2 * math.log(2 / _check_delta(delta)))
    noise = 2 * t * check_number(target_bound, "target_bound")
    bias = check_number(kappa, "kappa", strict=True) * check_number(norm, "norm")
    excess = (t + 1 / 4) * (noise + bias) ** 2 / math.sqrt(check_count(n, "n"))
    return float(excess_risk_bound(space, excess, candidates))


def expected_learning_bound(
    space: Any,
    n: int,
    *,
    norm: float,
    variance: float,
    kappa: float = 1.0,
    reg: float | None = None,
    candidates: Any = None,
) -> float:
    """A bound on the excess task risk, averaged over training sets. It is far tighter than `learning_bound`.

    With ``s = kappa**2 / (n * reg)`` it is ``D / 2 * sqrt((1 + s)**2 * reg * norm**2 + s * variance)``: the
    comparison inequality on the bias and the variance of `KernelRidge` with ``fit_intercept=False``. The manual's
    page on theory has the proof.

    Parameters
    ----------
    space, n, norm, kappa, candidates
        As for `learning_bound`.
    variance : float
        The largest variance of ``encode(y)`` given ``x``, summed over its columns.
    reg : float, optional
        By default that of `penalty_schedule`.

    Examples
    --------
    >>> from structkit.spaces import Multiclass
    >>> round(expected_learning_bound(Multiclass().fit([0, 1]), 10**8, norm=1, variance=0.5), 3)
    0.009
    """
    n, kappa = check_count(n, "n"), check_number(kappa, "kappa", strict=True)
    reg = penalty_schedule(n, kappa=kappa) if reg is None else check_number(reg, "reg", strict=True)
    s = kappa**2 / (n * reg)
    excess = (1 + s) ** 2 * reg * check_number(norm, "norm") ** 2 + s * check_number(variance, "variance")
    return float(excess_risk_bound(space, excess / 4, candidates))


def ensemble_risk_bound(
    online_loss: float, n: int, *, kept: int | None = None, delta: float = 0.05, max_loss: float = 1.0
) -> float:
    """``online_loss + max_loss * sqrt(log(n / delta) / kept)``: a bound on the risk of the randomised ensemble.

    With probability ``1 - delta`` over ``n`` independent rows it holds for all suffixes at once, and so for the one
    that the ensemble selects. Under Hamming loss, the risk of the vote is at most twice as much.

    Parameters
    ----------
    online_loss : float
        The mean, over the kept rounds, of the expected loss of each round's weights on the row that they then met.
    n : int
        The number of rounds.
    kept : int, optional
        The length of the suffix. By default all rounds.
    delta : float, default=0.05
    max_loss : float, default=1.0
        The most that one row can lose.

    Examples
    --------
    >>> round(ensemble_risk_bound(0.1, 10_000), 3)
    0.135
    """
    n, max_loss = check_count(n, "n"), check_number(max_loss, "max_loss", strict=True)
    if (kept := n if kept is None else check_count(kept, "kept")) > n:
        raise ValueError(f"kept must be at most n, which is {n}; got {kept}.")
    slack = max_loss * math.sqrt(math.log(n / _check_delta(delta)) / kept)
    return check_number(online_loss, "online_loss", high=max_loss) + slack


def ensemble_oracle_bound(
    best_risk: float, regret: float, n: int, *, delta: float = 0.05, max_loss: float = 1.0
) -> float:
    """``best_risk + regret / n + 2 * max_loss * sqrt(log(2 * n / delta) / n)``: the ensemble against the best path.

    It bounds the risk of the randomised ensemble with probability ``1 - delta`` over ``n`` independent rows.

    Parameters
    ----------
    best_risk : float
        The risk of the best path of experts. With 0, the result bounds the excess over that path.
    regret : float
        Summed over the rounds, in the units of one row's loss. An ensemble's ``regret_`` also sums over the
        positions, so divide it by their number.
    n, delta, max_loss
        As for `ensemble_risk_bound`.

    Examples
    --------
    >>> round(ensemble_oracle_bound(0.0, 50.0, 10_000), 3)
    0.077
    """
    n, max_loss = check_count(n, "n"), check_number(max_loss, "max_loss", strict=True)
    slack = 2 * max_loss * math.sqrt(math.log(2 * n / _check_delta(delta)) / n)
    return check_number(best_risk, "best_risk", high=max_loss) + check_number(regret, "regret", low=-np.inf) / n + slack


def _check_delta(delta: float) -> float:
    return check_number(delta, "delta", high=1, strict=True)
