"""A small model of every kind, and the script that freezes them for later releases to open.

``python tests/support/model_zoo.py`` writes ``saved_models/format-<n>.zip`` and ``format-<n>.json``, the saved fields
of each class. Run it once for each new format. The files of a released format must never change.
"""

import json
import sys
import tempfile
import zipfile
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from structkit import (
    ConformalPredictor,
    PartPredictor,
    QueryRanker,
    SequenceTagger,
    StructuredPredictor,
    StructuredPredictorCV,
    _saving,
    ensemble,
    filters,
    kernels,
    operators,
    problems,
    structures,
)
from structkit import regressors as r
from structkit import spaces as s
from structkit.io import _classes, _migrations, save
from structkit.io._encode import Writer

FOLDER = Path(__file__).parents[1] / "saved_models"
N = 16
FIT_OPTIONS = {"ranker": {"groups": np.arange(N) // 4}}


def spaces(rng):
    """A name, a space and `N` outputs for every loss that can be saved."""
    bits, grades = rng.integers(0, 2, (N, 3)), rng.integers(0, 3, N)
    ranks, reals = rng.random((N, 4)).argsort(axis=1) + 1, rng.integers(-40, 40, (N, 2)) / 8 + 0.01
    gaps, shares = np.where(rng.random((N, 4)) < 0.2, np.nan, ranks), rng.dirichlet(np.ones(3), N)
    words = [["cat", "cart", "at", "hat"][i] for i in rng.integers(0, 4, N)]
    matrices, costs = reals[:, :, None] * reals[:, None] + np.eye(2), [[0, 1, 2], [3, 0, 1], [4, 2, 0]]
    yield "classes", s.Multiclass(), words
    yield "dates", s.Multiclass("simplex"), [date(2020, 1, 1 + grade) for grade in grades.tolist()]
    yield "costs", s.Multiclass(pd.DataFrame(costs), labels=pd.Index([2, 0, 1])), grades
    yield "grades", s.Ordinal(), pd.Series(pd.Categorical.from_codes(grades, ["low", "mid", "high"], ordered=True))
    yield "intervals", s.Ordinal(), pd.Series(pd.cut(grades, 3))
    yield "hamming", s.Multilabel(), pd.DataFrame(bits, columns=list("abc")).astype(bool)
    yield "f1", s.Multilabel("f1"), [set(word) for word in words]
    yield "exact", s.Multilabel("exact"), pl.DataFrame(bits, schema=list("abc"), orient="row")
    yield "jaccard", s.Multilabel("jaccard"), sparse.csc_matrix(bits)
    yield "jaccard_many", s.Multilabel("jaccard"), rng.integers(0, 2, (N, 18))
    yield "precision", s.Multilabel(s.PrecisionAtK(2)), sparse.csr_array(bits)
    yield "tree", s.Multiclass("tree", hierarchy={0: [3], 1: [3], 2: []}), grades
    yield "kappa", s.Ordinal("kappa"), grades
    yield "micro_f1", s.Multilabel("micro_f1"), bits
    yield "macro_f1", s.Multilabel("macro_f1"), bits
    yield "hierarchy", s.Multilabel("f1", hierarchy={1: [0]}), bits
    yield "sequences", s.Sequences(), words
    yield "position_costs", s.Sequences([1, 2, 0.5]), bits
    yield "strings", s.Strings(), words
    yield "tokens", s.Strings(), [tuple(word.encode()) for word in words]
    for loss in s.Rankings.named_losses:
        yield f"ranks_{loss}", s.Rankings(loss), ranks
    yield "completed", s.Relevance(completion=s.Completion(rank=1)), gaps
    yield "rated_pairs", s.Relevance(completion=None), gaps
    yield "ndcg", s.Relevance("ndcg"), sparse.csr_array(np.nan_to_num(gaps))
    yield "rated_lists", s.Relevance(s.NDCG(unrated="ignored"), completion=None), gaps
    yield "average_precision", s.Relevance(s.AveragePrecision(2)), ranks
    yield "squared", s.Reals(bounds=optimize.Bounds(-1, 1)), reals
    yield "points", s.Reals(constraint=reals[:5]), reals
    yield "inequalities", s.Reals(constraint=optimize.LinearConstraint([[1, 1]], -1, 0.5)), reals
    for name, loss in {
        "absolute": "absolute",
        "pinball": s.Pinball(0.3),
        "huber": s.Huber(),
        "cauchy": s.Cauchy(),
    }.items():
        yield name, s.Reals(loss), reals[:, 0]
    yield "circle", s.Circle(period=3), reals[:, 0]
    yield "sphere", s.Sphere(), np.sqrt(shares)
    for loss in ("affine", "log_euclidean"):
        yield loss, s.SPD(loss), matrices
    for loss in s.Simplex.named_losses:
        yield loss, s.Simplex(loss), shares
    yield "transport", s.Simplex(s.Wasserstein(cost=1 - np.eye(3), epsilon=0.3)), shares
    yield "objects", s.Objects(), reals
    yield "preimages", s.Objects(s.OutputKernel(n_components=4), preimage=True), reals
    yield "string_kernel", s.Objects(s.OutputKernel(kernels.Substrings())), words
    yield "tabulated", s.Ordinal(s.Tabulated("absolute", [0, 2])), grades
    yield "restricted", s.Restricted(s.Multilabel(), pl.DataFrame(bits[:3], orient="row")), bits
    yield "product", s.Product([s.Multiclass(), s.Ordinal()], [1, 2]), list(zip(words, grades.tolist(), strict=True))
    yield "decisions", s.Decisions(problems.Assignment(2)), ranks * 1.0


def spaces_with_functions(rng):
    """Like `spaces`, for those that hold a user's function."""
    positive, grades = np.exp(rng.normal(size=(N, 2))), np.arange(N) % 3
    yield "function", s.Objects(lambda true, predicted: len(true ^ predicted)), [{grade, grade + 1} for grade in grades]
    yield "class_function", s.Multiclass(lambda true, predicted: abs(true - predicted) * (1 + true)), grades
    yield "smooth", s.Reals(s.Smooth(lambda true, predicted: np.log1p((true - predicted) ** 2).sum(axis=1))), positive
    yield "manifold", s.Manifold(lambda Z, V: Z * np.exp(V), lambda Z, Y: np.log(Y / Z)), positive


def every_space():
    """The cases of `spaces` and `spaces_with_functions`, as the parameters ``space, Y`` of a test."""
    rng = np.random.default_rng(0)
    return [pytest.param(*case, id=name) for name, *case in (*spaces(rng), *spaces_with_functions(rng))]


def regressors():
    """A name and a regressor for every solver."""
    k = kernels
    yield "kernel_algebra", r.KernelRidge(k.Matern() * k.Polynomial() + 2 * k.Laplacian(normalize="features"))
    yield "low_rank", r.KernelRidge(rank_tol=1e-2, operator=operators.Covariance())
    yield "conditional", r.KernelRidge(k.Linear(), operator=operators.ConditionalCovariance(0.1))
    yield "fixed", r.KernelRidge(operator=operators.Fixed([[2, 1], [1, 2]]))
    for chosen in (filters.CutOff(), filters.IteratedRidge(), filters.Landweber(), filters.NuMethod()):
        yield type(chosen).__name__.lower(), r.NystromRidge(n_centers=4, filter=chosen, random_state=0)
    for solver in ("primal", "dual", "cg"):
        yield f"linear_{solver}", r.LinearRidge(solver=solver)
    yield "sparse_ridge", r.SparseRidge(0.1)
    yield "least_squares", r.LinearRidge(reg=0)
    yield "falkon", r.NystromRidge(n_centers=5, solver="cg", random_state=0)
    yield "fourier", r.FourierRidge(n_components=6, random_state=np.random.RandomState(0))
    yield "sketched", r.SketchedRidge(n_components=4, random_state=0)
    yield "separable", r.OperatorKernelRidge()
    yield "curl_free", r.OperatorKernelRidge(k.CurlFree())
    yield "divergence_free", r.OperatorKernelRidge(k.DivergenceFree())
    yield "cells", r.LocalRidge(cell_size=N // 2)
    yield "neighbors", r.Neighbors(3)
    yield "cosine_neighbors", r.Neighbors(3, metric="cosine")
    yield "nadaraya_watson", r.NadarayaWatson()
    yield "forest", r.Forest(RandomForestRegressor(3, max_depth=3), random_state=0)


def cases():
    """The name, the unfitted model, the inputs and the outputs of each case."""
    rng = np.random.default_rng(0)
    X, T, y = rng.normal(size=(N, 2)).round(2), rng.normal(size=(N, 2)).round(2), np.arange(N) % 3
    for name, space, Y in spaces(rng):
        yield name, StructuredPredictor(space, r.KernelRidge(reg=0.1)), X, Y
    for name, regressor in regressors():
        yield name, regressor, X, T
    holed = np.where(np.eye(N, 2), np.nan, T)
    yield "quantiles_with_gaps", StructuredPredictor(s.Reals(s.Pinball([0.2, 0.8])), r.Neighbors(3)), X, holed
    yield "named_parts", StructuredPredictor(s.Product({("a", "b"): s.Reals()})), X, pd.DataFrame(T, columns=["a", "b"])
    yield "path", StructuredPredictor(s.Decisions(problems.ShortestPath([(0, 1), (0, 1)], 0, 1))), X, T
    yield "knapsack", StructuredPredictor(s.Decisions(problems.Knapsack([1, 2], 2), damping=0.5)), X, T
    yield "program", StructuredPredictor(s.Decisions(problems.IntegerProgram(([[1, 1]], 1, 1)))), X, T
    yield "ranker", QueryRanker(cv=2), X, y
    bits, texts = (T > 0).astype(int), sparse.csr_array(X)
    yield "many_labels", StructuredPredictor(s.Multilabel("f1"), r.SparseRidge()), texts, bits
    yield "recall", ConformalPredictor(StructuredPredictor(s.Multilabel()), 0.6, calibration_size=8), X, bits
    wide = sparse.eye_array(N, 70, format="csr")
    yield "missing_targets", r.KernelRidge(), X, np.where(np.eye(*T.shape, dtype=bool), np.nan, T)
    yield "kept_factor", r.KernelRidge(), X.astype(np.float32), wide
    yield "kept_filter", r.KernelRidge(filter="nu"), X, wide
    yield "sparse_inputs", r.LinearRidge(solver="cg"), sparse.csr_matrix(np.hstack([X.clip(0), np.zeros((N, 70))])), T
    yield "precomputed", r.KernelRidge(kernels.Precomputed()), X @ X.T, T
    yield "string_inputs", r.KernelRidge(kernels.Substrings()), [f"{i:b}" for i in range(N)], T
    yield "pandas_inputs", StructuredPredictor(s.Multiclass(), r.Neighbors(1)), pd.DataFrame(X, columns=["u", "v"]), y
    yield "polars_inputs", StructuredPredictor(s.Ordinal()), pl.DataFrame(X, schema=["u", "v"], orient="row"), y
    grid = {"regressor__reg": np.array([0.1, 1.0]), "regressor__kernel": [kernels.Gaussian(), kernels.Linear()]}
    yield "search", StructuredPredictorCV(s.Multiclass(), r.KernelRidge(), grid, cv=KFold(2)), X, y
    warped = kernels.Warped([0, 1, 1], [[-1, -2, 0], [1, 0, 2]], [[1, 0.5, 2], [0.5, 1, 1]])
    yield "penalties", r.KernelRidge(warped, operator=operators.Penalties([1, 10])), X, T
    columns = {
        "grade": pd.Categorical(y, ordered=True),
        "town": y.astype(str).astype(object) + "x",
        "tags": [["a"]] * N,
    }
    table = pd.DataFrame({"size": np.where(y, X[:, 0], np.nan), "day": np.arange(N).astype("M8[D]"), **columns})
    yield "raw_table", StructuredPredictor(s.Ordinal()), table, y
    yield "automatic_search", StructuredPredictorCV(s.Ordinal(), r.LinearRidge()), X, y
    yield (
        "conformal",
        ConformalPredictor(StructuredPredictor(s.Ordinal()), 0.6, calibration_size=8, adaptive=True),
        X,
        y,
    )

    tags = [[["O", "B", "I"], ["B", "O"], ["O", "O"]][i] for i in y]
    tokens = [[[float(tag != "O") + noise] for tag in row] for row, noise in zip(tags, X[:, 0] / 9, strict=True)]
    yield "tagger", SequenceTagger(r.LinearRidge(), window=1, order=2, forbidden="BIO"), tokens, tags
    yield "lexicon", SequenceTagger(r.Neighbors(2), window=0, order=1, lexicon=tags[:3]), tokens, tags
    likelihood = structures.Likelihood(3.0, 0.1, 2)
    words = [
        [{"word": tag.lower(), "size": value} for tag, (value,) in zip(*row, strict=True)]
        for row in zip(tags, tokens, strict=True)
    ]
    yield "entities", SequenceTagger(likelihood, loss="span_f1", forbidden="BIO"), words, tags
    yield "parser", PartPredictor(structures.Tree(), likelihood), words, [list(range(len(row))) for row in tags]
    yield "nodes", PartPredictor(structures.Graph(), likelihood), [[row, [[0, 1]]] for row in tokens], tags
    yield (
        "matching",
        PartPredictor(structures.Matching(), likelihood),
        [[row, row[::-1]] for row in words],
        [list(range(len(row)))[::-1] for row in tags],
    )
    experts = [ensemble.PerPosition(StructuredPredictor(s.Multiclass(), r.Neighbors(k))) for k in (1, 3)]
    yield "pipeline", make_pipeline(ensemble.Experts(experts, cv=2), ensemble.WMWP()), tokens, tags
    proposals = [[row, ["O"] * len(row)] for row in tags]
    yield "span_vote", ensemble.WMWP(forbidden="BIO"), proposals, tags
    yield "label_vote", ensemble.WMWP(forbidden=[("O", "I")], by="label"), proposals, tags
    Y = rng.integers(0, 2, (N, 2))
    P = Y[:, None] ^ (rng.random((N, 3, 2)) < 0.3)
    edges = [(position, position + 1, j, position) for position in (0, 1) for j in range(3)]
    yield "weighted_majority", ensemble.WeightedMajority(conversion="last"), P, Y
    yield "perturbed_leader", ensemble.PerturbedLeader(random_state=0), P, Y
    yield "graph", ensemble.GraphWMWP(edges, loss=[1, 2]), P, Y
    yield "boost", ensemble.ESPBoost(), P, Y


@cache
def fitted():
    """Each case's fitted model and some queries."""
    return {name: (model.fit(X, Y, **FIT_OPTIONS.get(name, {})), X[:4]) for name, model, X, Y in cases()}


def plain(value):
    """Outputs in JSON's terms, with the kind of each container."""
    kind = type(value).__name__
    if sparse.issparse(value):
        return {kind: plain(value.toarray())}
    if isinstance(value, pd.DataFrame | pl.DataFrame):
        return {"frame": [type(value).__module__.partition(".")[0], list(value.columns), plain(value.to_numpy())]}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, set | frozenset | tuple):
        return {kind: plain(list(value) if kind == "tuple" else sorted(value))}
    return (
        list(map(plain, value))
        if isinstance(value, list)
        else str(value)
        if isinstance(value, date | pd.Interval)
        else value
    )


def queries_from(saved):
    """Undo `plain` for inputs."""
    if not isinstance(saved, dict):
        return saved
    ((kind, content),) = saved.items()
    return pd.DataFrame(content[2], columns=content[1]) if kind == "frame" else sparse.csr_array(content)


def answers(model, Q, everything=True):
    """What the model says about the queries: all that it can, or only what later releases must repeat."""
    calls = {"predict": (), "predict_embedding": (), "predict_radius": ()}
    calls |= {"weights": (), "predict_topk": (2,), "predict_set": ()} if everything else {}
    if (
        isinstance(getattr(model, "operator", None), operators.Fixed)
        or hasattr(getattr(model, "regressor_", None), "patterns_")
        or "SparseRidge" in repr(model)
        or "Masked" in type(getattr(model, "solution_", None)).__name__
    ):
        calls.pop("weights", None)
    found = {name: plain(getattr(model, name)(Q, *more)) for name, more in calls.items() if hasattr(model, name)}
    return found | (
        {"sample": plain(model.sample(Q, random_state=0))} if everything and hasattr(model, "sample") else {}
    )


def objects_in(model):
    """The saved name and the field names of each object in a model."""
    found, encoder = [], Writer(keep_training=True)
    nodes = [encoder.encode(model, "model"), encoder.shared]
    json.loads(json.dumps(nodes), object_hook=lambda node: found.append(node.get("object")) or node)
    return [(name, set(fields)) for name, fields, *_ in filter(None, found)]


def saved_fields():
    """The learnt fields that each of our listed classes declares."""
    kinds = {name: _classes.class_named(name) for name in sorted(_classes.LOCATIONS) if name not in _classes.FOREIGN}
    return {
        name: " ".join(sorted(getattr(kind, "_fields", _saving.saved_fields(kind)))) for name, kind in kinds.items()
    }


def freeze(overwrite):
    archive = FOLDER / f"format-{_migrations.FORMAT}.zip"
    if archive.exists() and not overwrite:
        sys.exit(f"{archive} exists. Raise FORMAT, or give --unreleased if no release has written this format.")
    files, expected = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (model, Q) in fitted().items():
            expected[name] = {"queries": plain(Q), "answers": answers(model, Q, everything=False)}
            save(model, Path(folder, name), keep_training=name in ("hamming", "squared", "linear_primal", "low_rank"))
            files[f"{name}.structkit"] = Path(folder, name).read_bytes()
    with zipfile.ZipFile(archive, "w") as output:
        for name, content in (files | {"expected.json": json.dumps(expected)}).items():
            output.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    archive.with_suffix(".json").write_text(json.dumps(saved_fields(), indent=0) + "\n")
    print(f"Wrote {len(files)} models in {archive.stat().st_size:,} bytes to {archive}")


if __name__ == "__main__":
    freeze("--unreleased" in sys.argv)
