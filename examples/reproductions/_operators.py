"""The three operators of Kadri, Ghavamzadeh and Preux (ICML 2013), searched alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from structkit import StructuredPredictorCV
from structkit.kernels import Gaussian
from structkit.operators import ConditionalCovariance, Covariance
from structkit.regressors import KernelRidge


def searches(space: Any, gammas: Sequence[float], cv: int) -> Iterator[tuple[str, StructuredPredictorCV]]:
    """Each operator's name and search. An operator rescales the penalty, so its range is wide."""
    grid = {"regressor__kernel__gamma": gammas, "regressor__reg": np.logspace(-10, -1, 10)}
    for name, operator, own in [
        ("Identity", None, {}),
        ("Covariance", Covariance(), {}),
        ("Conditional covariance", ConditionalCovariance(), {"regressor__operator__eps": [1e-4, 1e-2]}),
    ]:
        yield name, StructuredPredictorCV(space, KernelRidge(Gaussian(), operator=operator), grid | own, cv=cv)
