"""Change each saved field of each small model, then load the file and use it. Exits with an error on a crash.

``python tests/support/altered_models.py [step]`` tries every ``step``-th change. With ``NUMBA_BOUNDSCHECK=1`` and a
build under ``STRUCTKIT_BOUNDSCHECK=1``, it also reports each access that a compiled loop makes outside its array.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import model_zoo as zoo
import numpy as np
from scipy import sparse

from structkit import _saving
from structkit.io import _classes, load, save
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge
from structkit.regressors._ridge._dual import DualSolution

SHARED = (DualSolution, Gaussian, KernelRidge)
STRAY = ("Out of bounds on buffer access", "index is out of bounds")


def wrong_values(value):
    if (isinstance(value, np.ndarray) and value.ndim) or sparse.issparse(value):
        yield from (value[:0], value[:-1], value[np.arange(50 * value.shape[0]) % max(value.shape[0], 1)])
        if value.ndim > 1 and value.shape[1] < 1000:
            yield from (value[:, :-1], value[:, np.arange(50 * value.shape[1]) % max(value.shape[1], 1)])
        if value.dtype.kind == "i" and not sparse.issparse(value):
            far = min(2**40, np.iinfo(value.dtype).max // 2)
            yield from (value + far, value - far, value[::-1])
        if value.dtype.kind == "f":
            yield value * np.nan
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (0, -1, value + 1, value + 3000)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        for key, part in value._asdict().items():
            yield from (value._replace(**{key: wrong}) for wrong in wrong_values(part))
    elif isinstance(value, list) and value:
        yield from (value[:-1], value * 50)
        yield from ([wrong, *value[1:]] for wrong in wrong_values(value[0]))
    elif isinstance(value, dict) and value:
        key = next(iter(value))
        yield from ({**value, key: wrong} for wrong in wrong_values(value[key]))


def objects_in(value):
    if isinstance(value, list | tuple):
        for part in value:
            yield from objects_in(part)
    elif _classes.name_of(type(value)):
        yield value
        yield from objects_in(list(vars(value).values()))


def changes(path):
    """A loaded model, its queries, and a field of one of its objects with a wrong value."""
    tried = set()
    for name, (model, Q) in zoo.fitted().items():
        save(model, path, keep_training=True)
        model = load(path)
        for owner in {id(part): part for part in objects_in(model)}.values():
            # Most cases share one regressor, which need not be altered in each.
            if (shapes := (type(owner), *map(type, vars(owner).values()))) in tried and type(owner) in SHARED:
                continue
            tried.add(shapes)
            for key in sorted(vars(owner).keys() & _saving.saved_fields(type(owner))):
                yield from ((name, model, Q, owner, key, wrong) for wrong in wrong_values(vars(owner)[key]))


def strays(path, name, model, Q, owner, key, wrong):
    """Alter the model, save and load it, and ask it everything. Return whether a compiled loop left its array."""
    errors = []
    with suppress(Exception), patch.dict(vars(owner), {key: wrong}):
        save(model, path, keep_training=True)
        loaded = load(path)
        for method, *arguments in [("predict",), ("predict_topk", 3), ("weights",), ("predict_set",), ("sample",)]:
            try:
                getattr(loaded, method)(Q, *arguments)
            except Exception as error:
                errors.append(str(error))
    return any(error.startswith(STRAY) for error in errors)


def try_changes(path, listed, position):
    """In a child process, which ends at the first fault and leaves ``position`` there."""
    for at in range(position.value, len(listed)):
        position.value = at
        signal.alarm(2)  # a forged model may be slow
        if strays(path, *listed[position.value]):
            os._exit(1)


def main(step):
    warnings.simplefilter("ignore")
    for model, Q in zoo.fitted().values():
        zoo.answers(model, Q)  # compiles before the forks
    context, failed = multiprocessing.get_context("fork"), False
    position = context.Value("i", 0, lock=False)
    with tempfile.TemporaryDirectory() as folder, patch("os.fsync"):
        listed = list(changes(Path(folder, "whole")))[::step]
        while position.value < len(listed):
            child = context.Process(target=try_changes, args=(Path(folder, "altered"), listed, position))
            child.start()
            child.join()
            if child.exitcode not in (0, -signal.SIGALRM):
                name, _, _, owner, key, _ = listed[position.value]
                print(f"{type(owner).__name__}.{key} in {name}: exit status {child.exitcode}", flush=True)
                failed = True
            position.value += 1
    print(f"Tried {len(listed)} changes.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1))
