"""Models survive a file, now and in later releases. What a bad file can do is in test_io_damage.py."""

import datetime
import importlib
import json
import pkgutil
import subprocess
import sys
import zipfile
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path

import model_zoo as zoo
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structkit
from structkit import ConformalPredictor, StructuredPredictor, StructuredPredictorCV
from structkit._backend._batches import object_array
from structkit._base import Component
from structkit.io import UnsavableError, _classes, _container, _migrations, load, save
from structkit.kernels import Gaussian, Matern
from structkit.operators import Covariance
from structkit.regressors import Forest, FourierRidge, KernelRidge, LinearRidge, Neighbors, NystromRidge
from structkit.spaces import Loss, Manifold, Multiclass, Objects, Reals, Tabulated

# They exist to hold a user's function, or only while something is fitted.
NEVER_SAVED = {
    "_Solver",
    "ClassFunction",
    "Function",
    "Transformed",
    "FunctionLoss",
    "Manifold",
    "MatrixFunction",
    "SmoothFunction",
    "SquaredGeodesic",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.structkit"


def reloaded(model, path, keep_training=False, **options):
    save(model, path, keep_training=keep_training)
    return load(path, **options)


def carried(value, path):
    return reloaded(Multiclass(labels=value), path).labels


NEW_PROCESS = """
import json, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import model_zoo as zoo
from structkit.io import load
folder, found = Path(sys.argv[2]), {}
for name, queries in json.loads((folder / "queries").read_text()).items():
    found[name] = [zoo.answers(load(folder / name, mmap=mmap), zoo.queries_from(queries)) for mmap in (False, True)]
print(json.dumps(found))
"""


def test_every_model_answers_identically_in_a_new_process(tmp_path):
    queries, expected = {}, {}
    for name, (model, Q) in zoo.fitted().items():
        save(model, tmp_path / name, keep_training=True)
        queries[name] = zoo.plain(Q)
        expected[name] = [zoo.answers(model, zoo.queries_from(queries[name]))] * 2
    (tmp_path / "queries").write_text(json.dumps(queries))
    command = [sys.executable, "-c", NEW_PROCESS, Path(zoo.__file__).parent, tmp_path]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert [name for name in expected if found[name] != expected[name]] == []


def test_an_unfitted_model_comes_back_and_fits_alike(path):
    for name, model, X, Y in zoo.cases():
        twin, (fitted, Q) = reloaded(model, path), zoo.fitted()[name]
        assert zoo.answers(twin.fit(X, Y, **zoo.FIT_OPTIONS.get(name, {})), Q, False) == zoo.answers(
            fitted, Q, False
        ), name


def test_a_used_or_loaded_model_can_be_saved_again(path):
    for name, (model, Q) in zoo.fitted().items():
        expected = zoo.answers(model, Q, False)
        assert zoo.answers(reloaded(reloaded(model, path), path), Q, False) == expected, name


def close(found, expected):
    if isinstance(expected, dict):
        return all(close(found[key], part) for key, part in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(close, found, expected))
    return found == (pytest.approx(expected, abs=1e-5) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("version", range(1, _migrations.FORMAT + 1))
def test_the_files_of_every_format_open_whole(tmp_path, version):
    with zipfile.ZipFile(zoo.FOLDER / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    for name, case in json.loads((tmp_path / "expected.json").read_text()).items():
        model, Q = load(tmp_path / f"{name}.structkit"), zoo.queries_from(case["queries"])
        assert close(zoo.answers(model, Q, everything=version == 1), case["answers"]), name
        clone(model)


def test_saved_fields_go_only_with_a_migration():
    assert set(_migrations.STEPS) == set(range(1, _migrations.FORMAT))
    frozen, current = json.loads((zoo.FOLDER / f"format-{_migrations.FORMAT}.json").read_text()), zoo.saved_fields()
    gone = {name: set(fields.split()) - set(current.get(name, "").split()) for name, fields in frozen.items()}
    assert not {name: fields for name, fields in gone.items() if fields or name not in current}, (
        "Saved fields or classes are gone. Raise FORMAT and add a step in structkit/io/_migrations.py, "
        "then run python tests/support/model_zoo.py."
    )


def test_a_parameter_that_a_file_lacks_gets_its_default(path):
    _container.write(path, _migrations.FORMAT, {"shared": [], "model": {"object": ["kernels.Matern", {}]}}, [])
    assert load(path).get_params() == Matern().get_params()


def holds(path, rows):
    content = path.read_bytes()
    return [row.tobytes() in content for row in np.ascontiguousarray(rows)]


@pytest.mark.parametrize("d", [5, 200], ids=["tall", "wide"])
@pytest.mark.parametrize("operator", [None, Covariance()])
def test_a_linear_file_holds_no_training_row_unless_asked(path, rng, d, operator):
    X, Y = rng.normal(size=(60, d)), rng.normal(size=(60, 2))
    model = StructuredPredictor(Reals(), LinearRidge(operator=operator)).fit(X, Y)
    lean = reloaded(model, path)
    assert not any(holds(path, X) + holds(path, Y))
    assert_array_equal(lean.predict(X), model.predict(X))
    for call in (lean.weights, partial(lean.predict_topk, k=2)):
        with pytest.raises(ValueError, match="keep_training=True"):
            call(X)
    assert ConformalPredictor(lean, prefit=True).fit(X, Y).conformity_ == "risk"
    whole = reloaded(model, path, keep_training=True)
    assert_array_equal(whole.weights(X), model.weights(X))
    assert_array_equal(whole.predict_topk(X, 2)[0], model.predict_topk(X, 2)[0])


@pytest.mark.parametrize("loss", ["squared", "absolute"])
@pytest.mark.parametrize("name", [name for name, _ in zoo.regressors() if "free" not in name and name != "fixed"])
def test_no_file_holds_a_row_of_weight_zero(path, rng, name, loss):
    X, Y, weights = rng.normal(size=(30, 2)), rng.normal(size=(30, 2)), np.arange(30) % 3
    Y[0] += 50  # an extreme
    model = StructuredPredictor(Reals(loss), dict(zoo.regressors())[name])
    if loss == "absolute" and not getattr(model.regressor, "shares_weights", False):
        model.space = Reals(Tabulated(loss, Y[1:3]))
    save(model.fit(X, Y, weights), path, keep_training=True)
    assert not any(holds(path, X[::3].ravel()) + holds(path, Y[::3].ravel()))


def test_every_class_is_listed_and_has_a_case():
    for module in pkgutil.walk_packages(structkit.__path__, "structkit."):
        if module.name.count(".") == 1 or module.name.split(".")[1] in ("spaces", "kernels", "regressors", "ensemble"):
            importlib.import_module(module.name)

    def leaves(kind):
        ours = [child for child in kind.__subclasses__() if child.__module__.startswith("structkit.")]
        return {leaf for child in ours for leaf in leaves(child)} or {kind}

    unlisted = {kind.__name__ for kind in leaves(Component) if _classes.name_of(kind) is None}
    assert unlisted == NEVER_SAVED, "List each new class in structkit/io/_classes.py."
    # Saving a case fails for any helper class that its fitted state holds and the list lacks.
    seen = {name for model, _ in zoo.fitted().values() for name, _ in zoo.objects_in(model)}
    ours = {name for name, (module, _) in _classes.LOCATIONS.items() if module.startswith("structkit")}
    assert ours - seen == set(), "Add a case to tests/support/model_zoo.py."
    assert not any("._" in name for name in _classes.LOCATIONS)


def test_steps_rename_classes_and_fields_in_order(path, monkeypatch):
    def second(record):
        if record.name == "kernels.Gaussian":
            record.name, record.fields = "kernels.Laplacian", {**record.fields, "gamma": 2 * record.fields["gamma"]}

    def third(record):
        if record.name == "kernels.Laplacian":
            record.name = None
        elif record.name == "regressors.KernelRidge":
            record.fields.update(reg=record.fields["kernel"]["gamma"], kernel=None)

    monkeypatch.setattr(_migrations, "FORMAT", 1)
    save(KernelRidge(Gaussian(0.25)), path)
    monkeypatch.setattr(_migrations, "STEPS", {1: second, 2: third})
    monkeypatch.setattr(_migrations, "FORMAT", 2)
    assert repr(load(path)) == "KernelRidge(kernel=Laplacian(gamma=0.5))"
    monkeypatch.setattr(_migrations, "FORMAT", 3)
    assert repr(load(path)) == "KernelRidge(reg=0.5)"
    assert repr(reloaded(KernelRidge(Gaussian(0.25)), path)) == "KernelRidge(kernel=Gaussian(gamma=0.25))"


def test_plain_values_keep_their_types(path):
    values = [
        *(None, True, 2**80, -0.0, float("inf"), float("nan"), 1 - 2j, "\ud800é\0", b"\xff", range(1, 9, 2)),
        *((1, ("a", [2.5])), {1, 2}, frozenset({(1, 2)}), {(1, 2): {"shared": 0}, None: []}, np.dtype("int8")),
        *(np.float32(0.1), np.int8(3), np.True_, np.str_(""), np.bytes_(b"a"), np.datetime64("2020-01-02")),
        *(Decimal("0.10"), Fraction(1, 3), datetime.timedelta(-1, 2, 3), pd.Timestamp("2020-01-02 03:04")),
        *(datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), datetime.time(3, 4), path),
        *(pd.Timedelta(5, "ns"), pd.Interval(0.5, 2.0, "left")),
    ]
    assert list(map(repr, carried(values, path))) == list(map(repr, values))


@pytest.mark.parametrize(
    "items",
    [
        [0.1, float("nan"), -0.0, float("inf")],
        [np.float32(0.1), np.float32(2)],
        [np.float32(0.1), np.int8(2), 0.5],
        [np.True_, np.False_],
        [np.str_("a"), np.str_("")],
        [np.timedelta64(1, "D"), np.timedelta64(1, "s")],
        [(), ("a", 1), (None,)],
        [(np.uint64(2**63), np.uint64(1)), (np.uint64(0),)],
        [((1, 2), ()), ((0.5,),)],
        [(), ()],
        [],
    ],
    ids=repr,
)
def test_the_items_of_an_object_array_keep_their_types(path, items):
    assert repr(carried(object_array(items), path).tolist()) == repr(items)


def test_arrays_keep_dtype_shape_and_order(path, rng, monkeypatch):
    monkeypatch.setattr(_container, "_CHUNK", 40)
    table = rng.normal(size=(9, 14))
    arrays = [
        table,
        table.T,
        table[::2, ::-3],
        table.T[1:4],
        table[:0],
        np.array(3),
        np.broadcast_to(table[0], (3, 14)),
    ]
    arrays += [table.astype(dtype) for dtype in (">f4", "f2", "?", "c8", "U5", "S3", "M8[D]", "O")]
    arrays += [object_array([(1, 2), (3, 4)]), np.ma.masked_less(table, 0)]
    for found, array in zip(carried(arrays, path), arrays, strict=True):
        assert (type(found), found.dtype, found.tolist()) == (type(array), array.dtype, array.tolist())
        assert found.flags.aligned
        assert found.flags.writeable
        assert found.flags.f_contiguous >= array.flags.f_contiguous
    for kind in (sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix, sparse.dok_array):
        assert_array_equal(carried(kind(table.clip(0)), path).toarray(), table.clip(0))
    columns = {"a": [1, 2], "b": ["x", None], "c": [0.5, 1.5]}
    assert carried(pl.DataFrame(columns), path).equals(pl.DataFrame(columns))
    assert carried(pd.DataFrame(columns), path).astype(str).equals(pd.DataFrame(columns).astype(str))


def test_shared_parts_are_saved_once_and_equal_models_give_equal_files(path):
    model = zoo.fitted()["search"][0]
    found = reloaded(model, path)
    assert found.regressor_ is found.best_estimator_.regressor_
    assert repr(found.cv_results_) == repr(model.cv_results_)
    first = path.read_bytes()
    save(found, path)
    assert path.read_bytes() == first


def test_a_loaded_stream_goes_on_without_changing_its_mapped_file(path):
    *_, (_, model, P, Y), _ = zoo.cases()
    found = reloaded(clone(model).fit(P[:9], Y[:9]), path, mmap=True)
    before = path.read_bytes()
    found.weights_[:] = 0
    assert_array_equal(
        found.partial_fit(P[9:], Y[9:]).weights_, model.fit(P[:9], Y[:9]).partial_fit(P[9:], Y[9:]).weights_
    )
    assert path.read_bytes() == before


def test_a_device_array_is_saved_from_the_host(path):
    tensor = type("Tensor", (), {"__module__": "cupy", "dtype": "float64", "get": lambda _: np.arange(3.0)})()
    assert_array_equal(carried(tensor, path), np.arange(3.0), strict=True)


def test_a_cost_matrix_keeps_its_row_names(path):
    space = Multiclass(pd.DataFrame([[9, 0], [0, 1]], index=["b", "a"], columns=["a", "b"]))
    assert reloaded(space, path).evaluate(["a", "b"], ["b", "a"]).tolist() == [1, 9]


@pytest.mark.parametrize("library", ["torch", "dask.array", "numpy"])
def test_a_model_comes_back_wherever_its_rows_were(path, problem, library):
    (X, T, Q), module = problem, pytest.importorskip(library)

    def put(array):
        if library != "numpy":
            return module.tensor(array, requires_grad=True) if library == "torch" else module.from_array(array, 20)
        np.save(file := path.with_name(f"{id(array)}.npy"), array)
        return np.load(file, mmap_mode="r")

    models = [
        LinearRidge(),
        NystromRidge(n_centers=9),
        NystromRidge(n_centers=9, solver="cg"),
        FourierRidge(n_components=9),
    ]
    models += [] if library == "dask.array" else [KernelRidge(), KernelRidge(filter="nu"), Neighbors()]
    for regressor in models:
        model = StructuredPredictor(Reals(), regressor).fit(put(X), put(T))
        assert_allclose(reloaded(model, path).predict(Q), np.asarray(model.predict(put(Q))), atol=1e-9)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("first", [20, 1100], ids=["before the features settle", "after"])
def test_a_loaded_model_takes_more_chunks(path, rng, first, mmap):
    X = rng.normal(size=(1200, 2))
    y = X[:, 0] > X[:, 1] ** 2
    for regressor in [
        LinearRidge(),
        NystromRidge(n_centers=9, random_state=0),
        FourierRidge(n_components=9, random_state=0),
    ]:
        model = StructuredPredictor(Multiclass(), regressor).partial_fit(X[:first], y[:first])
        found, expected = (
            one.partial_fit(X[first:], y[first:]) for one in (reloaded(model, path, True, mmap=mmap), model)
        )
        assert_array_equal(found.predict_embedding(X), expected.predict_embedding(X))


@pytest.mark.parametrize("spelling", [str, Path])
def test_a_checkpoint_is_saved_as_its_path(path, problem, spelling):
    (X, T, Q), checkpoint = problem, spelling(path.with_name("checkpoint"))
    model = NystromRidge(n_centers=9, solver="cg", checkpoint=checkpoint, random_state=0).fit(X, T)
    found = reloaded(model, path)
    assert (found.checkpoint, list(path.parent.iterdir())) == (checkpoint, [path])
    assert_array_equal(found.predict(Q), model.predict(Q))
    assert_array_equal(found.fit(X, T).predict(Q), model.predict(Q))


def test_what_cannot_be_saved_is_refused_by_name_and_nothing_is_written(path, problem):
    class Mine(Loss):
        pass

    class Leaves(ExtraTreesRegressor):
        pass

    (X, T, _), endless, patched = problem, [], LinearRidge()
    endless.append(endless)
    patched.predict = 3
    for model, message in [
        (StructuredPredictor(Objects(lambda true, pred: 0)), "model.space.loss, which is the function <lambda>"),
        (StructuredPredictor(Objects(partial(max))), "model.space.loss, which is a functools.partial"),
        (StructuredPredictor(Objects(Mine())), r"model.space.loss, which is a test_io\..*Mine"),
        (StructuredPredictor(Reals(), Ridge()).fit(X, T), r"model.regressor, which is a sklearn.*Ridge"),
        (StructuredPredictor(Reals(), ExtraTreesRegressor(2)).fit(X, T), r"model.pair_.regressor, which is a fitted"),
        (
            StructuredPredictorCV(Reals(), param_grid={"regressor__kernel": [np.dot]}),
            r"grid\['regressor__kernel'\]\[0\]",
        ),
        (make_pipeline(StandardScaler(), KernelRidge()), r"model.steps\[0\]\[1\], which is a sklearn.*StandardScaler"),
        (Forest(Leaves(2)).fit(X, T), "model.estimator, which is a test_io"),
        (Manifold(lambda Z, V: Z + V, np.subtract), "model.exp, which is the function <lambda>"),
        (Neighbors(metric=np.dot), "model.metric"),
        (Multiclass(labels=np.zeros(2, "i4,i4")), "model.labels, whose dtype"),
        (Multiclass(labels=endless), "contains itself"),
        (patched, "model.predict, which replaces a method"),
        ("model.structkit", "model, which is a builtins.str"),
    ]:
        with pytest.raises(UnsavableError, match=message):
            save(model, path)
    assert list(path.parent.iterdir()) == []
