"""The losses of paired outputs in the continuous spaces, and the outputs that they refuse."""

import naive_continuous as naive
import numpy as np
import pandas as pd
import pytest
from naive_continuous import unit
from numpy.testing import assert_allclose

from structkit.kernels import Gaussian
from structkit.spaces import Circle, Objects, OutputKernel, Pinball, Reals, Simplex, Sphere


def squares(Y, Z):
    return ((Y - Z) ** 2).sum(axis=1)


def normal(rng, n, d):
    return rng.normal(size=(n, d))


PAIRED = {
    "squared": (Reals(), normal, squares),
    "absolute": (Reals("absolute"), normal, lambda Y, Z: np.abs(Y - Z).sum(axis=1)),
    "pinball": (Reals(Pinball(0.8)), normal, lambda Y, Z: np.maximum(0.8 * (Y - Z), 0.2 * (Z - Y)).sum(axis=1)),
    "circle": (Circle(5), lambda rng, n, d: d * rng.random(n) - d / 2, lambda y, z: naive.squared_arcs(y, z, 5)),
    "sphere": (
        Sphere(),
        lambda rng, n, d: unit(normal(rng, n, d)) * rng.uniform(0.995, 1.005, (n, 1)),
        naive.squared_angles,
    ),
    "simplex": (
        Simplex(),
        lambda rng, n, d: rng.dirichlet(np.ones(d), n) * rng.uniform(0.999, 1.001, (n, 1)),
        naive.hellinger,
    ),
    "kernel": (Objects(OutputKernel(Gaussian(0.1))), normal, lambda Y, Z: 2 - 2 * np.exp(-0.1 * squares(Y, Z))),
}
each_pair = pytest.mark.parametrize(("space", "draw", "formula"), PAIRED.values(), ids=PAIRED)


@each_pair
def test_paired_losses_match_numpy(rng, space, draw, formula):
    for d in (2, 9):
        Y, Z = (draw(rng, 300, d).astype(np.float32) for _ in range(2))
        Z[0] = Y[0]
        expected = formula(Y.astype(float), Z.astype(float))
        for pair in [(Y, Z), (Y, Z.astype(">f8")), (np.asfortranarray(Y, float), Z), (Y.tolist(), Z.tolist())]:
            found = space.evaluate(*pair)
            assert_allclose(found, expected, rtol=1e-11, atol=1e-14)
            assert found[0] == 0


@each_pair
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_paired_losses_refuse_what_is_not_finite(rng, space, draw, formula, value):
    Y = draw(rng, 300, 9)
    bad = Y.copy()
    bad.reshape(300, -1)[290, -1] = value
    cases = [((Y, bad), "Y_pred"), ((bad, Y), "Y_true"), ((bad, bad), "Y_true")]
    is_missing_target = np.isnan(value) and isinstance(space, Reals)
    for pair, name in cases[:1] if is_missing_target else cases:
        with pytest.raises(ValueError, match=f"{name}.*row 290"):
            space.evaluate(*pair)


@pytest.mark.parametrize(
    ("space", "row", "message"),
    [
        (Sphere(), [0, 0], "is a zero vector"),
        (Sphere(), [0, 1.02], "has length 1.02"),
        (Sphere(), [0, 1e200], "has length 1e"),
        (Simplex(), [0, 0], "is all zeros"),
        (Simplex(), [0.5, 0.51], "sums to 1.01"),
        (Simplex(), [1.1, -0.1], "has the negative share"),
    ],
)
def test_paired_losses_refuse_what_is_not_in_the_space(space, row, message):
    good, bad = np.eye(2), np.array([[1.0, 0], row])
    for pair, name in [((bad, good), "Y_true"), ((good, bad), "Y_pred"), ((bad, bad), "Y_true")]:
        with pytest.raises(ValueError, match=f"{name} row 1 {message}"):
            space.evaluate(*pair)


@pytest.mark.parametrize(
    ("space", "row", "message"),
    [
        (Simplex(), [0.5, -0.1, 0.6], "negative share -0.1 in column 'id'"),
        (Simplex(), [0.5, 17, 0.5], "valid without column 'id'"),
        (Sphere(), [0.6, 17, 0.8], "valid without column 'id'"),
        (Circle(), [1, 2, 3], "'id'"),
    ],
)
def test_a_refusal_names_the_column_at_fault(space, row, message):
    with pytest.raises(ValueError, match=message):
        space.fit(pd.DataFrame([row], columns=["a", "id", "b"]))
