"""Rebuild fingerprint orientation fields from noisy samples, beside kernel ridge and manifold regression.

Reads DATA/fvc2002-db1b/*.tif. Each field is estimated from its whole image. The methods see 150 of its points, with
noise of 10 degrees, and are scored on the others. Each is tuned on its held-out squared angle: the kernel methods by
one automatic search, and manifold regression, which is a membrane or thin plate on the grid, on five folds.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from sklearn.utils import Bunch

from structkit import StructuredPredictorCV
from structkit.datasets import load_fingerprint
from structkit.plot import plot_orientations
from structkit.spaces import Circle, Loss, Objects

from ._circle_smoother import tuned_field
from ._report import Score, command_line, report

TASK, BLOCK, SPACE = "FVC2002 DB1 B", 8, Circle(period=np.pi)
PUBLISHED = {"Kernel ridge": "26.9 ± 5.4", "Manifold regression": "22 ± 6", "structkit": "18.8 ± 3.9"}


class AsVector(Loss):
    """Makes the predictor plain ridge on the unit vector of ``factor`` times the angle, tuned like the others."""

    def __init__(self, factor: int) -> None:
        self.factor = factor

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return SPACE.evaluate(Y_true, Y_pred)

    def encode(self, Y: np.ndarray) -> np.ndarray:
        return np.column_stack([np.sin(self.factor * Y), np.cos(self.factor * Y)])

    def decode(self, G: np.ndarray) -> np.ndarray:
        return np.arctan2(G[:, 0], G[:, 1]) / self.factor


def rebuilt(field: Bunch, train: np.ndarray, angles: np.ndarray) -> dict[str, np.ndarray]:
    """Each method's orientations at all the field's points, from the ``angles`` at the points ``train``."""
    cells = ((field.data - field.data.min(axis=0)) // BLOCK).astype(int)[:, ::-1]
    shape = tuple(cells.max(axis=0) + 1)
    nodes = np.ravel_multi_index(cells.T, shape)

    def predicted(space: Circle | Objects) -> np.ndarray:
        return StructuredPredictorCV(space).fit(field.data[train], angles).predict(field.data)

    return {
        "Kernel ridge": predicted(Objects(AsVector(1))),
        "Ridge, doubled angles": predicted(Objects(AsVector(2))),
        "Manifold regression": tuned_field(shape, nodes[train], 2 * angles)[nodes] / 2,
        "structkit": predicted(SPACE),
    }


def _degrees(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    return np.degrees(SPACE.evaluate(truth, found) ** 0.5)


def draw(field: Bunch, found: dict[str, np.ndarray], path: Path) -> None:
    """The fields as strokes, coloured by their error."""
    figure, scale = Figure((12, 3.6), layout="constrained"), ScalarMappable(Normalize(0, 45))
    for panel, (name, angles) in zip(figure.subplots(1, 5), {"Reference": field.target, **found}.items(), strict=True):
        plot_orientations(field.data, angles, color=scale.to_rgba(_degrees(field.target, angles)), ax=panel)
        panel.set(title=name, xticks=[], yticks=[])
        panel.invert_yaxis()
    figure.colorbar(scale, ax=panel, label="Error in degrees", extend="max")
    figure.savefig(path, dpi=90)


def scores(fields: list[Bunch], repeats: int, picture: Path) -> Iterator[Score]:
    """A score per print and draw. The first is drawn to ``picture``."""
    random = np.random.default_rng(0)
    for number, field in enumerate(fields * repeats):
        train, test = np.split(random.permutation(len(field.target)), [150])
        found = rebuilt(field, train, (field.target[train] + np.radians(10) * random.normal(size=150)) % np.pi)
        if number == 0:
            draw(field, found, picture)
        yield from ((TASK, method, _degrees(field.target, angles)[test].mean()) for method, angles in found.items())


if __name__ == "__main__":
    options = command_line(__doc__, 3, "draws of points and noise for each print")
    folder = options.data / "fvc2002-db1b"
    if not (prints := [load_fingerprint(path, BLOCK) for path in sorted(folder.glob("*.tif"))]):
        raise SystemExit(f"{folder} holds no .tif files.")
    found = scores(prints, options.repeats, options.output / "fingerprint-fields.png")
    report(options.output / "fingerprints", found, {TASK: PUBLISHED}, "Mean error in degrees", 1, comparable=False)
