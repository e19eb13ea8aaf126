"""Draw the pictures of the page on continuous outputs, from generated data: ``python docs/images/continuous.py``."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy.linalg import expm
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge
from structkit.spaces import SPD, Cauchy, Circle, Objects, OutputKernel, Reals, Simplex, Sphere

GREY, BLUE, ORANGE = "#999999", "#0072b2", "#d55e00"


def tuned(space, X, Y):
    return StructuredPredictorCV(space, KernelRidge(Gaussian())).fit(X, Y)


def reals(random):
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), width_ratios=[2, 1])
    X, grid = random.uniform(-1, 1, (400, 1)), np.linspace(-1, 1, 300)[:, None]
    y = np.sin(3 * np.pi * X[:, 0]) + random.normal(0, 0.1, 400)
    y += (random.random(400) < 0.1) * random.uniform(-10, 10, 400)
    left.plot(X, y, ".", color=GREY, markersize=3)
    left.plot(grid, tuned(Reals(), X, y).predict(grid), color=ORANGE, label="squared")
    left.plot(grid, tuned(Reals(Cauchy()), X, y).predict(grid), color=BLUE, label="Cauchy")
    left.set(ylim=(-3, 3), title="A tenth of the outputs are outliers", xlabel="x", ylabel="y")
    left.legend(ncols=2, loc="lower right")
    Y = np.column_stack([np.cos(3 * X[:25]), np.sin(3 * X[:25])]) + random.normal(0, 0.25, (25, 2))
    right.plot(*Y.T, ".", color=GREY)
    right.plot(*tuned(Reals(), X[:25], Y).predict(grid).T, color=ORANGE)
    right.plot(*tuned(Reals(constraint=lambda z: z / np.hypot(*z)), X[:25], Y).predict(grid).T, color=BLUE)
    right.set(aspect="equal", title="Held to a circle (blue)", xlabel="$y_1$", ylabel="$y_2$")
    return figure


def circle(random):
    figure, axes = plt.subplots(1, 3, figsize=(8, 3))
    grid, X = np.mgrid[-1:1:18j, -1:1:18j].reshape(2, -1).T, random.uniform(-1, 1, (90, 2))

    def loop(points):
        z = points @ [1, 1j]
        return np.angle((z - 0.35j) / (z - 0.3 + 0.65j)) / 2

    angles = loop(X) + random.normal(0, 0.15, 90)
    predicted = tuned(Circle(period=np.pi), X, angles).predict(grid)
    panels = ("True field", grid, loop(grid), GREY), ("Samples", X, angles, GREY), ("Predicted", grid, predicted, BLUE)
    for axis, (title, points, field, colour) in zip(axes, panels, strict=True):
        style = {"pivot": "middle", "headwidth": 1, "headlength": 0, "headaxislength": 0, "scale": 20, "width": 0.007}
        axis.quiver(*points.T, np.cos(field), np.sin(field), color=colour, **style)
        axis.set(aspect="equal", title=title, xticks=[], yticks=[], xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    return figure


def manifolds(random):
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), width_ratios=[1, 2])
    X, grid = np.sort(random.uniform(0, 1, (60, 1)), axis=0), np.linspace(0, 1, 200)[:, None]
    Y = normalize(np.hstack([2 * X * np.cos(9 * X), 2 * X * np.sin(9 * X), 1 + 0 * X]) + random.normal(0, 0.1, (60, 3)))
    left.add_patch(plt.Circle((0, 0), 1, color="#eeeeee"))
    left.plot(*Y.T[:2], ".", color=GREY)
    left.plot(*tuned(Sphere(), X, Y).predict(grid).T[:2], color=BLUE)
    left.set(aspect="equal", title="Sphere, seen from its pole")
    left.axis("off")
    X = np.linspace(0, 1, 40)[:, None]
    a, b = 1.2 * np.array([np.cos(5 * X[:, 0]), np.sin(5 * X[:, 0])]) + random.normal(0, 0.45, (2, 40))
    Y, outline = expm(np.array([[a, b], [b, -a]]).T), np.array([np.cos(7 * grid[:, 0]), np.sin(7 * grid[:, 0])])
    for height, colour, matrices in ((5, GREY, Y[::4]), (0, BLUE, tuned(SPD(), X, Y).predict(X[::4]))):
        for position, matrix in enumerate(matrices):
            right.fill(*(np.linalg.cholesky(matrix) @ outline + [[4 * position], [height]]), color=colour)
    right.set(aspect="equal", title="SPD: noisy samples, and predictions along x")
    right.axis("off")
    return figure


def simplex(random):
    figure, axes = plt.subplots(1, 4, figsize=(8, 2), sharey=True)
    bins = np.arange(40)
    Y = normalize(np.exp(-(((bins - np.array([[10], [28]])) / [[3.5], [6]]) ** 2)), "l1")
    for axis, loss in zip(axes, ("kl", "hellinger", "fisher", "wasserstein"), strict=True):
        axis.plot(Y.T, color=GREY)
        axis.bar(bins, Simplex(loss).aggregate(Y, [[0.4, 0.6]])[0], 1, color=BLUE)
        axis.set(title=f'"{loss}"', yticks=[], xlabel="bin")
    return figure


def preimages(random):
    figure, axes = plt.subplots(3, 8, figsize=(8, 3.2))
    rows, columns = np.mgrid[-1:1:16j, -1:1:16j]

    def rings(X):
        x, y, radius = X.T[:, :, None, None]
        return np.exp(-(((np.hypot(columns - 0.3 * x, rows - 0.3 * y) - 0.5 - 0.2 * radius) / 0.18) ** 2))

    X, queries = random.uniform(-1, 1, (50, 3)), random.uniform(-0.9, 0.9, (8, 3))
    model = StructuredPredictor(Objects(OutputKernel(), preimage=True, bounds=(0, 1)), KernelRidge(reg=1e-5))
    model.fit(X, rings(X))
    panels = {
        "truth": rings(queries),
        "candidate": model.predict(queries, rings(X)),
        "pre-image": model.predict(queries),
    }
    for line, (title, images) in zip(axes, panels.items(), strict=True):
        for axis, image, truth in zip(line, images, panels["truth"], strict=True):
            axis.imshow(image, cmap="gray_r", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[], xlabel=None if title == "truth" else f"{np.sum((image - truth) ** 2):.1f}")
        line[0].set_ylabel(title)
    return figure


if __name__ == "__main__":
    plt.rcParams.update({"figure.constrained_layout.use": True, "font.size": 9})
    for draw in (reals, circle, manifolds, simplex, preimages):
        picture = io.BytesIO()
        draw(np.random.default_rng(0)).savefig(picture, dpi=90)
        small = Image.open(picture).convert("RGB").quantize(64)
        small.save(Path(__file__).with_name(f"continuous-{draw.__name__}.png"), optimize=True)
