"""Draw the pictures of the six jobs, each from the fit in its page's first example: ``python docs/images/jobs.py``."""

import io
import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap, to_rgb
from PIL import Image

from structkit import plot

HERE = Path(__file__).parent
GREY, BLUE, ORANGE = "#999999", "#0072b2", "#d55e00"


def tables(example):
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 2.4), width_ratios=[2, 3])
    plot.plot_importances(example.model, ax=left)
    flats, sizes = example.flats, np.linspace(40, 120, 50)
    for town, color in ("Oslo", ORANGE), ("Lima", BLUE):
        is_there = flats["town"] == town
        right.plot(flats["size"][is_there], example.price[is_there], ".", color=color, alpha=0.4)
        right.plot(sizes, example.model.predict(flats[:50].assign(size=sizes, town=town)), color=color, label=town)
    right.set(xlabel="Size", ylabel="Price")
    right.legend(title="Predicted", frameon=False)
    return figure


def discrete(example):
    figure, axes = plt.subplots(figsize=(7.5, 2.6))
    true, predicted = example.Y[300:330], example.model.predict(example.X[300:330])
    axes.plot(*np.nonzero(true), "s", color="#cccccc", markersize=11, label="true")
    axes.plot(*np.nonzero(predicted), "o", color=BLUE, markersize=6, label="predicted")
    axes.set(xlabel="New row", ylabel="Tag", yticks=range(true.shape[1]), ylim=(-0.6, true.shape[1] - 0.4))
    figure.legend(loc="outside right center", frameon=False, labelspacing=1)
    return figure


def labels(example):
    figure, axes = plt.subplots(figsize=(7.5, 2.8))
    grid = np.mgrid[-6:6:400j, -2.8:2.8:180j].transpose(2, 1, 0)
    answers = np.reshape(example.model.predict(grid.reshape(-1, 2)), grid.shape[:2])
    colors = {name: f"C{number}" for number, name in enumerate(example.parents)}
    names, regions = np.unique(answers, return_inverse=True)
    fills = {name: 0.75 + 0.25 * np.array(to_rgb(color)) for name, color in colors.items()}
    fills |= {"mammal": to_rgb("0.5"), "bird": to_rgb("0.7")}
    shades = [fills[name] for name in names]
    axes.imshow(np.array(shades)[regions], origin="lower", extent=(-6, 6, -2.8, 2.8), aspect="auto")
    axes.scatter(*example.X.T, s=4, c=[colors[name] for name in example.animals], linewidths=0)
    for name in names:
        middle, box = np.median(grid[answers == name], axis=0), {"color": "white", "pad": 1}
        if name in colors:
            axes.text(*middle, name, ha="center", va="center", bbox=box)
        else:
            below = middle[0] - np.sign(middle[0]), -3.5
            axes.annotate(name, middle, below, weight="bold", ha="center", arrowprops={"arrowstyle": "->"})
    axes.set(xlim=(-6, 6), ylim=(-2.8, 2.8), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    return figure


def tagging(example):
    figure, axes = plt.subplots(figsize=(7.5, 2))
    (tokens,), (tags,), P = example.queries, example.tagger.predict(example.queries), example.probabilities
    words = [token["word"].title() if token["title"] else token["word"] for token in tokens]
    figure.colorbar(axes.imshow(P.T, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="Probability")
    for (token, tag), chance in np.ndenumerate(P):
        axes.text(token, tag, f"{chance:.2f}", ha="center", va="center", color="white" if chance > 0.6 else "black")
    axes.set_xticks(range(len(words)), words, fontsize="large")
    axes.set_yticks(range(P.shape[1]), example.tagger.labels_)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    for word, tag in zip(axes.get_xticklabels(), tags, strict=True):
        if tag != "O":
            word.set(color=BLUE, weight="bold")
    return figure


def rankings(example):
    figure, panels = plt.subplots(1, 2, figsize=(7.5, 2.2), sharey=True)
    grades, ranks = example.grades[400:].reshape(-1, 10), example.ranks.reshape(-1, 10)
    orders = {"As given": grades, "As ranked": np.take_along_axis(grades, ranks.argsort(axis=1), axis=1)}
    colors = ListedColormap(["#eeeeee", "#8ec4e3", BLUE])
    for axes, (title, table) in zip(panels, orders.items(), strict=True):
        places = range(table.shape[0]), range(1, 11)
        cells = axes.pcolormesh(*places, table.T, cmap=colors, vmin=-0.5, vmax=2.5, edgecolor="white", linewidth=0.5)
        axes.set(title=title, xlabel="New query", ylim=(10.5, 0.5), yticks=[1, 5, 10])
    panels[0].set_ylabel("Place")
    figure.colorbar(cells, ticks=[0, 1, 2], label="True grade")
    return figure


def decisions(example):
    places = {"home": (-1, 0), "bridge": (0, 1), "tunnel": (0, -1), "work": (1, 0)}
    days = np.sort(np.unique(example.routes, axis=0, return_index=True)[1])
    figure, panels = plt.subplots(1, len(days), figsize=(7.5, 2.2))
    for axes, day in zip(panels, days, strict=True):
        for road, is_taken, minutes in zip(example.roads, example.routes[day], example.minutes[200 + day], strict=True):
            ends, color = np.array([places[end] for end in road]), BLUE if is_taken else GREY
            axes.plot(*ends.T, color=color, linewidth=4 if is_taken else 1)
            axes.text(*ends.mean(axis=0), f"{minutes:.0f}", ha="center", va="center", backgroundcolor="white")
        for name, place in places.items():
            axes.text(*place, name, ha="center", va="center", bbox={"boxstyle": "round", "facecolor": "#eeeeee"})
        axes.set(title=f"Day {200 + day}", xlim=(-1.4, 1.4), ylim=(-1.25, 1.25))
        axes.set_axis_off()
    return figure


if __name__ == "__main__":
    plt.rcParams.update({"figure.constrained_layout.use": True, "axes.spines.top": False, "axes.spines.right": False})
    for draw in (tables, discrete, labels, tagging, rankings, decisions):
        page, names, picture = (HERE.parent / f"{draw.__name__}.md").read_text("utf-8"), {}, io.BytesIO()
        exec(re.search(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], names)
        draw(SimpleNamespace(**names)).savefig(picture, dpi=90)
        small = Image.open(picture).convert("RGB").quantize(128)
        small.save(HERE / f"jobs-{draw.__name__}.png", optimize=True)
