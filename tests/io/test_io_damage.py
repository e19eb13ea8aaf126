"""Damaged and altered model files, and saves that go wrong."""

import json
import os
import pickle
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import model_zoo as zoo
import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor

from structkit import StructuredPredictor
from structkit.io import ModelFileError, _container, _migrations, load, save
from structkit.problems import Knapsack, ShortestPath
from structkit.regressors import Forest, KernelRidge
from structkit.spaces import Multiclass, Multilabel, PrecisionAtK, Reals, Strings


@pytest.fixture
def path(tmp_path):
    model = StructuredPredictor(Multilabel("f1"), Forest(ExtraTreesRegressor(2), random_state=0))
    save(model.fit(np.eye(5), [{"a"}, {"a", "b"}, set(), {"b"}, {"c"}]), tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def quick_writes(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def parts(path):
    _, text, data = _container.read(path, _migrations.FORMAT, False)
    return json.loads(text), data


def with_labels(path, labels, shared=(), data=b""):
    """A file with a correct checksum, whose model holds this node."""
    manifest = {"shared": list(shared), "model": {"object": ["spaces.Multiclass", {"labels": labels}]}}
    _container.write(path, _migrations.FORMAT, manifest, [np.frombuffer(data, np.uint8)])
    return path


@pytest.mark.parametrize("mmap", [False, True])
def test_any_changed_byte_and_any_cut_is_found(tmp_path, mmap):
    path = tmp_path / "model"
    save(Multiclass(labels=np.arange(3)), path)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << position % 8]) + whole[position + 1 :])
        with pytest.raises(ModelFileError, match=r"damaged|truncated|not a structkit|newer"):
            load(path, mmap=mmap)
        path.write_bytes(whole[:position])
        with pytest.raises(ModelFileError, match="truncated" if position else "not a structkit"):
            load(path, mmap=mmap)
    path.write_bytes(whole + b"\0")
    with pytest.raises(ModelFileError, match="damaged"):
        load(path, mmap=mmap)


def test_newer_and_foreign_files(path):
    manifest, data = parts(path)
    _container.write(path, _migrations.FORMAT + 1, manifest, [data])
    with pytest.raises(ValueError, match=r"newer than this structkit.*Upgrade"):
        load(path)
    path.write_bytes(pickle.dumps(KernelRidge()))
    for other in (path, path.parent):
        with pytest.raises(ValueError, match="not a structkit model file"):
            load(other)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


@pytest.mark.parametrize(
    "name", ["this.s", "collections.OrderedDict", "structkit._predictor.StructuredPredictor", None]
)
def test_an_unlisted_class_is_neither_imported_nor_built(path, name):
    with pytest.raises(ModelFileError, match="does not load"):
        load(with_labels(path, {"object": [name, {}]}))
    assert "this" not in sys.modules


def array(code, *shape, offset=0):
    return {"array": [code, list(shape), "C", offset]}


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (array("|O", 1), "no plain dtype"),
        (array("<U0", 2**40), "no plain dtype"),
        (array("<f8", 2**40), "too small"),
        (array("<f8", 2**40, 2**40), "damaged"),
        (array("<f8", 1, offset=64), "too small"),
        (array("<f8", 1, offset=8), "outside the file"),
        (array("<f8", -2), "negative"),
        (array("<f8", 1, offset=-64), "outside the file"),
        (array("<f8", -1), "shape"),
        ([array("<f8", 8)] * 2, "outside the file"),
        ({"objects": [[2**40], []]}, "number of entries"),
        ({"tuples": [[2**40], []]}, "number of entries"),
        ({"tuples": [[2, -2, 2], [0, 0]]}, "negative"),
        ({"floats": [array("<f8", 2**40, 0)]}, "wrong shape"),
        ({"shared": 0, "tuple": []}, "malformed"),
        ({"shared": 0}, "leads nowhere"),
        ({"set": {"range": [0, 2**40]}}, "malformed"),
        ({"fraction": ["1e999999999", None]}, "damaged"),
        ({"random_state": [[0] * 624, 10**6, 0, 0.0]}, "random state"),
        ({"object": ["kernels.Linear", {"tile": 1}]}, "does not know"),
        ({"object": ["kernels.Linear", {"__class__": 1}]}, "does not know"),
        ({"object": ["sklearn.KFold", {"n_splits": [2]}]}, "is no number"),
        ({"blank": []}, "no whole model"),
        ({"frame": ["os", [], []]}, "frame"),
        ({"call": []}, "no kind of value"),
    ],
    ids=repr,
)
def test_malformed_values_under_a_correct_checksum(path, node, message):
    with pytest.raises(ModelFileError, match=message):
        load(with_labels(path, node, data=bytes(64)))


def test_nested_references_cannot_make_hashing_take_forever(path):
    doubling = [{"tuple": []}] + [{"tuple": [{"shared": i}] * 2} for i in range(80)]
    with pytest.raises(ModelFileError, match="cannot be shared"):
        load(with_labels(path, {"set": [{"shared": 80}]}, doubling))


@pytest.mark.parametrize(("field", "position", "value"), [("indices", 0, 3), ("indices", 0, -1), ("indptr", 1, 9)])
def test_sparse_indices_are_checked(path, field, position, value):
    matrix = sparse.csr_array(np.eye(3))
    getattr(matrix, field)[position] = value
    save(Multiclass(labels=matrix), path)
    with pytest.raises(ModelFileError, match="outside its shape"):
        load(path)


@pytest.mark.parametrize(
    ("field", "index", "value"),
    [("splits", (0, 1), 0), ("splits", (0, 2), 99), ("splits", (0, 1), -99), ("splits", (0, 0), 9), ("roots", 0, 99)],
)
def test_the_nodes_of_a_forest_are_checked(path, field, index, value):
    model = load(path)
    getattr(model.regressor_.trees_, field)[index] = value
    save(model, path)
    with pytest.raises(ModelFileError, match="do not form trees"):
        load(path)


def places(node):
    """Every (container, key) in a manifest."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_a_fuzz_with_correct_checksums_gives_clean_errors_in_bounded_memory(path, quick_writes):
    rng, sources, outcomes = np.random.default_rng(0), [parts(path)], []
    for name in (
        "dates",
        "tokens",
        "costs",
        "restricted",
        "jaccard",
        "sphere",
        "fourier",
        "search",
        "tagger",
        "inequalities",
    ):
        save(zoo.fitted()[name][0], path)
        sources.append(parts(path))
    odd = [
        None,
        True,
        -1,
        0,
        1,
        2**31,
        2**62,
        10**30,
        0.5,
        "",
        "<U9999",
        "|O",
        "F",
        [],
        {},
        [2**40] * 2,
        [[]],
        "polars",
    ]
    for trial in range(700):
        manifest, data = sources[trial % len(sources)]
        manifest, data = json.loads(json.dumps(manifest)), data.copy()
        spots = list(places(manifest))
        for _ in range(rng.integers(1, 3)):
            (owner, key), (other, other_key) = (spots[i] for i in rng.integers(len(spots), size=2))
            owner[key] = json.loads(json.dumps(odd[rng.integers(len(odd))] if trial % 3 else other[other_key]))
        data[rng.integers(len(data), size=trial % 4)] = 255
        _container.write(path, _migrations.FORMAT, manifest, [data])
        tracemalloc.start()
        try:
            outcomes.append(type(load(path)))
        except ModelFileError:
            outcomes.append(None)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 2**21, trial
    assert 150 < outcomes.count(None) < 650


KILLED = """
import os, signal, sys
import numpy as np
from structkit.io import _container, save
from structkit.spaces import Multiclass

def chunks(arrays):
    yield bytes(2**20)
    os.kill(os.getpid(), signal.SIGKILL)

_container._chunks = chunks
save(Multiclass(labels=np.arange(10**6)), sys.argv[1])
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_kill_during_save_leaves_the_previous_file_whole(path):
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -9
    assert path.read_bytes() == before
    assert [other.stat().st_size >= 2**20 for other in path.parent.glob(".structkit-*.tmp")] == [True]


def test_a_full_disk_leaves_the_previous_file_and_no_litter(path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        save(KernelRidge(), path)
    assert {other: other.read_bytes() for other in path.parent.iterdir()} == {path: before}


@pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
def test_saving_keeps_links_modes_and_mapped_models(path):
    mapped, link = load(path, mmap=True), path.with_name("link")
    before = mapped.predict_embedding(np.eye(5))
    path.chmod(0o600)
    link.symlink_to(path)
    save(KernelRidge(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, repr(load(path))) == (True, 0o600, "KernelRidge()")
    assert (mapped.predict_embedding(np.eye(5)) == before).all()
    with pytest.raises(ValueError, match="regular file"):
        save(KernelRidge(), path.parent)
    with pytest.raises(FileNotFoundError, match="absent"):
        save(KernelRidge(), path.parent / "absent" / "model")


def test_small_chunks_write_the_same_bytes(path, monkeypatch):
    model, before = load(path), path.read_bytes()
    assert before[-4:] == zlib.crc32(before[:-4]).to_bytes(4, "little")
    monkeypatch.setattr(_container, "_CHUNK", 30)
    save(model, path)
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="needs groups")
def test_saving_keeps_the_group_or_gives_no_other_its_rights(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    group = 50 if os.geteuid() == 0 else os.getgroups()[-1]
    os.chown(path, -1, group)
    path.chmod(0o640)
    save(KernelRidge(), path)
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (group, 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    save(KernelRidge(), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_no_altered_file_that_loads_crashes_the_process():
    """Every eleventh change here. Under bounds checks, the script also finds stray reads that would not crash."""
    subprocess.run([sys.executable, Path(zoo.__file__).with_name("altered_models.py"), "11"], check=True)


@pytest.mark.parametrize("problem", [ShortestPath([(0, 1)] * 3, 0, 1), Knapsack([1, 2, 3], 3)])
def test_costs_of_another_width_never_reach_a_compiled_solver(problem):
    with pytest.raises(ValueError, match="has shape"):
        problem.minimise(np.ones((1, 2)))


def test_bounds_that_leave_no_value_are_refused(path):
    space = Reals("absolute").fit([1.0, 2.0])
    space.loss_.box_.low[:] = np.inf
    save(space, path)
    with pytest.raises(ModelFileError, match="bounds leave no value"):
        load(path)


@pytest.mark.parametrize(("field", "value"), [("symbols_", ["a"]), ("symbols_", list("aba")), ("max_length_", 1)])
def test_the_symbols_and_length_must_suit_the_training_strings(path, field, value):
    space = Strings().fit(["ab", "b"])
    setattr(space.loss_, field, value)
    save(space, path)
    with pytest.raises(ModelFileError, match="training string"):
        load(path)


def test_no_more_labels_can_be_asked_for_than_there_are(path):
    space = Multilabel(PrecisionAtK(2)).fit(np.eye(2))
    space.loss_.k = 3
    save(space, path)
    with pytest.raises(ModelFileError, match="number of labels"):
        load(path)


def test_large_arrays_are_never_copied_whole(path):
    model = Multiclass(labels=[np.zeros((1500, 2000))[:, 1:], np.zeros((1500, 2000), order="F")])
    for call, limit in [
        (lambda: save(model, path), 4e6),
        (lambda: load(path), 50e6),
        (lambda: load(path, mmap=True), 1e6),
    ]:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < limit
