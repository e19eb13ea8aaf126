"""What `structkit.testing.check_structure` asks of a structure."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from ._parts import Examples, Parts, Table, clamped
from ._structure import Structure

_DRAWS, _LISTED = 20, 64

Require = Callable[[Any, str], None]


def require_consistent(structure: Structure, X: Any, Y: Any, random: np.random.Generator, require: Require) -> None:
    """Call ``require(condition, message)`` for each property."""
    try:
        parts, picks = structure._fit_read(X, Y)
    except ValueError as error:
        raise AssertionError(f"The examples are refused, or best misses a cheaper output: {error}") from error
    ones = np.ones(len(parts.slots))
    structure = structure._configured({"joint": True}, Examples(parts, picks, ones, ones))
    try:
        again = structure._picks(structure._outputs(picks, parts), parts, "its result")
    except ValueError as error:
        raise AssertionError(f"output gives what encode refuses: {error}") from error
    require((again == picks).all(), "output must be the inverse of encode.")
    require(not structure._errors(picks, picks, parts)[0].any(), "An output's loss against itself must be 0.")
    for row, true in enumerate(Table(picks, parts.slots).split()):
        if len(true):
            _check_example(structure, parts.take(slice(row, row + 1)), true, random, require)


def _check_example(structure: Structure, parts: Parts, true: np.ndarray, random: Any, require: Require) -> None:
    kinds = list(zip(structure._features(parts), structure._widths(), strict=True))
    draws = [[Table(random.normal(size=(n[0], width)), n) for (_, n), width in kinds] for _ in range(_DRAWS)]

    def total(costs: list[Table], picks: np.ndarray) -> float:
        return structure._topk(clamped(costs, parts, picks), parts, 1).costs[0, 0]

    found = [structure._topk(costs, parts, 1) for costs in draws]
    rivals = np.unique([true, *(best.picks[0] for best in found)], axis=0)
    for costs, best in zip(draws, found, strict=True):
        rival = min(rivals, key=lambda picks: total(costs, picks))
        is_least = total(costs, rival) >= best.costs[0, 0] - 1e-9 or not best.exact[0]
        require(is_least, f"best gives the picks {best.picks[0].tolist()}, but {rival.tolist()} are cheaper.")

    listed = structure._topk(draws[0], parts, _LISTED + 1)
    picks, costs = (values[np.isfinite(listed.costs[0])] for values in (listed.picks, listed.costs[0]))
    require(len(np.unique(picks, axis=0)) == len(picks), "The k best hold an output twice.")
    require(np.allclose([total(draws[0], own) for own in picks], costs), "The k best do not have the costs they claim.")
    require((np.diff(costs) > -1e-9).all() or not listed.exact[0], "A later one of the k best is cheaper.")
    shares = structure._shares(draws[0], parts, 1.0)[0].reshape(len(true), -1)
    require(np.allclose(shares.sum(axis=1), 1), "Each slot's marginals must add up to 1.")
    if len(picks) <= _LISTED and type(structure).marginals is not Structure.marginals:
        expected = np.tensordot(softmax(-costs), np.eye(shares.shape[1])[picks], 1)
        require(
            np.allclose(shares, expected, atol=0.1), f"marginals gives\n{shares}\nbut enumeration gives\n{expected}"
        )
