"""Entities, trees, matchings and graphs."""

from itertools import takewhile

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from structkit import PartPredictor, SequenceTagger
from structkit.structures import Graph, Matching, Tree

from ..job import Case, Job

QUERIES = 200


def _case(model, X, Y, n, peers):
    true = np.concatenate(Y[n:])
    return Case(
        lambda: model.fit(X[:n], Y[:n]).predict(X[n:]), peers, lambda Z: np.mean(np.concatenate(list(Z)) != true)
    )


def _spans(sentences):
    found = set()
    for row, tags in enumerate(sentences):
        for start, tag in enumerate(tags):
            if tag.startswith("B-"):
                found.add((row, start, tag, len(list(takewhile(f"I{tag[1:]}".__eq__, tags[start + 1 :])))))
    return found


def entities(n):
    rng, X, Y = np.random.default_rng(0), [], []
    for _ in range(n + QUERIES):
        kinds = np.repeat(rng.choice(4, 10, p=[0.7, 0.1, 0.1, 0.1]), 2)
        # Names of different kinds share half their words.
        words = [f"{kind * rng.integers(2)}.{kind > 0}.{rng.zipf(1.2) % 5000}" for kind in kinds]
        rows = zip(["", *words], words, [*words[1:], ""], strict=False)
        X.append([{"before": before, "word": word, "after": after, "start": word[:3]} for before, word, after in rows])
        Y.append([f"{'BI'[place % 2]}-{kind}" if kind else "O" for place, kind in enumerate(kinds)])

    def peers():
        from sklearn_crfsuite import CRF

        rivals = {"L-BFGS": CRF(c1=0.1, c2=0.1, max_iterations=100), "passive-aggressive": CRF("pa", max_iterations=15)}
        return {
            f"CRFsuite, {name}": lambda crf=crf: crf.fit(X[:n], Y[:n]).predict(X[n:]) for name, crf in rivals.items()
        }

    def loss(Z):
        true, found = _spans(Y[n:]), _spans(Z)
        return 1 - 2 * len(true & found) / (len(true) + len(found))

    return _case(SequenceTagger(loss="span_f1", forbidden="BIO"), X, Y, n, peers)._replace(loss=loss)


def trees(n):
    rng = np.random.default_rng(0)
    tags = rng.integers(10, size=(n + QUERIES, 15))
    X = [[{"tag": f"t{tag}", "word": f"{tag}.{rng.zipf(1.5) % 100}"} for tag in row] for row in tags]
    # A token's head is the nearest one that outranks it.
    ranks, places = tags * 15 + np.arange(15), np.arange(15)
    gaps = np.where(ranks[:, None] > ranks[:, :, None], abs(places[:, None] - places), np.inf)
    Y = np.where(gaps.min(axis=2) < np.inf, gaps.argmin(axis=2) + 1, 0)

    def by_arc():
        # Each token takes its likeliest head, so the result need not be a tree.
        heads, offsets = np.c_[np.full(len(tags), 10), tags], np.arange(16) - places[:, None] + 14
        pairs, spans = np.broadcast_arrays(11 * tags[..., None] + heads[:, None], offsets)
        arcs = OneHotEncoder().fit_transform(np.c_[pairs.ravel(), spans.ravel()])
        model = LogisticRegression().fit(arcs[: 240 * n], np.eye(16)[Y[:n]].ravel())
        return model.decision_function(arcs[240 * n :]).reshape(-1, 15, 16).argmax(axis=2)

    return _case(PartPredictor(Tree()), X, Y, n, lambda: {"Logistic on arcs": by_arc})


def matchings(n):
    rng = np.random.default_rng(0)
    A, Y = rng.normal(size=(n + QUERIES, 8, 6)), rng.random((n + QUERIES, 8)).argsort(axis=1)
    B = np.take_along_axis(A, Y.argsort(axis=1)[..., None], 1) @ rng.normal(size=(6, 6)) + 0.5 * rng.normal(
        size=A.shape
    )

    def by_hand():
        pairs = np.einsum("nik,njl->nijkl", A, B).reshape(len(A), 64, 36)
        model = LogisticRegression().fit(np.vstack(pairs[:n]), np.eye(8)[Y[:n]].ravel())
        return [linear_sum_assignment(-model.decision_function(own).reshape(8, 8))[1] for own in pairs[n:]]

    return _case(PartPredictor(Matching()), list(zip(A, B, strict=True)), Y, n, lambda: {"Logistic on pairs": by_hand})


def grids(n):
    rng, cells = np.random.default_rng(0), np.arange(36).reshape(6, 6)
    edges = np.r_[np.c_[cells[:, :-1].ravel(), cells[:, 1:].ravel()], np.c_[cells[:-1].ravel(), cells[1:].ravel()]]
    Y = np.kron(rng.integers(3, size=(n + QUERIES, 2, 2)), np.ones((3, 3), int)).reshape(-1, 36)
    nodes = np.eye(3)[Y] + 0.7 * rng.normal(size=(*Y.shape, 3))

    def by_node():
        return [LogisticRegression().fit(np.vstack(nodes[:n]), Y[:n].ravel()).predict(np.vstack(nodes[n:]))]

    return _case(PartPredictor(Graph()), [(own, edges) for own in nodes], Y, n, lambda: {"Logistic on nodes": by_node})


JOBS = [
    Job("SequenceTagger, span F1", "sentences of 20 feature dicts, 7 tags", 2000, entities),
    Job("Tree", "sentences of 15 token dicts", 200, trees),
    Job("Matching", "two tables of 8 items and 6 columns", 100, matchings),
    Job("Graph", "grids of 6 by 6 nodes, 3 labels", 60, grids),
]
