"""Change each saved field of each small model, then load the file and use it. Exits with an error on a crash.

``python tests/support/altered_models.py [step [case ...]]`` tries every ``step``-th change of the zoo's cases. With
``NUMBA_BOUNDSCHECK=1`` and a build under ``STRUCTKIT_BOUNDSCHECK=1``, it also reports each access that a compiled loop
makes outside its array. Loops in C headers or on pointers need a build with ``-fsanitize=address``.
"""

import multiprocessing
import os
import reprlib
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import model_zoo as zoo
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from structkit import _saving
from structkit.io import _classes, load, save
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge
from structkit.regressors._ridge._dual import DualSolution

SHARED = (DualSolution, Gaussian, KernelRidge)
CALLS = dict.fromkeys(("predict", "predict_proba", "decision_function", "weights", "predict_set", "sample"), ())
CALLS["predict_topk"] = (3,)
STRAY = ("Out of bounds on buffer access", "index is out of bounds")


def wrong_values(value):
    if (isinstance(value, np.ndarray) and value.ndim) or sparse.issparse(value):
        yield from (value[:0], value[:-1], value[np.arange(50 * value.shape[0]) % max(value.shape[0], 1)])
        if value.ndim > 1 and value.shape[1] < 1000:
            yield from (value[:, :-1], value[:, np.arange(50 * value.shape[1]) % max(value.shape[1], 1)])
        if value.dtype.kind == "i" and not sparse.issparse(value):
            far = min(2**40, np.iinfo(value.dtype).max // 2)
            yield from (value + far, value - far, value[::-1], value + 1, value * 0)
        if value.dtype.kind == "f":
            yield from (value * np.nan, -value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (0, -1, value + 1, value + 3000)
    elif isinstance(value, float):
        yield from (0.0, -value, np.nan)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        for key, part in value._asdict().items():
            yield from (value._replace(**{key: wrong}) for wrong in wrong_values(part))
    elif isinstance(value, list | tuple) and value:
        yield from (value[:-1], value * 50)
        yield from (type(value)([wrong, *value[1:]]) for wrong in wrong_values(value[0]))
    elif isinstance(value, dict) and value:
        key = next(iter(value))
        yield from ({**value, key: wrong} for wrong in wrong_values(value[key]))


def objects_in(value):
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from objects_in(part)
    elif _classes.name_of(type(value)):
        yield value
        yield from objects_in(vars(value))


def changes(path, cases):
    """A loaded model, its queries, and a field of one of its objects with a wrong value."""
    tried = set()
    for name, (model, Q) in cases.items():
        save(model, path, keep_training=True)
        model = load(path)
        for owner in {id(part): part for part in objects_in(model)}.values():
            # Most cases share one regressor, which need not be altered in each.
            if (shapes := (type(owner), *map(type, vars(owner).values()))) in tried and type(owner) in SHARED:
                continue
            tried.add(shapes)
            for key in sorted(vars(owner).keys() & _saving.saved_fields(type(owner))):
                yield from ((name, model, Q, owner, key, wrong) for wrong in wrong_values(vars(owner)[key]))


def errors_of(name, model, Q):
    """Ask a model everything."""
    for method, arguments in CALLS.items():
        options = {"groups": [0] * len(Q)} if (name, method) == ("ranker", "predict") else {}
        try:
            getattr(model, method)(Q, *arguments, **options)
        except Exception as error:
            yield str(error)


def strays(path, name, model, Q, owner, key, wrong):
    """Alter the model, then save, load and use it. Return whether a compiled loop left its array."""
    with patch.dict(vars(owner), {key: wrong}):
        try:
            save(model, path, keep_training=True)
            errors = list(errors_of(name, load(path), Q))
        except Exception as error:
            errors = [str(error)]
    return any(message in error for error in errors for message in STRAY)


def try_changes(path, listed, position):
    """In a child process, which ends at the first fault and leaves ``position`` there."""
    for at in range(position.value, len(listed)):
        position.value = at
        signal.setitimer(signal.ITIMER_PROF, 2)  # a forged model may be slow; a busy machine must hide nothing
        signal.alarm(30)  # waiting takes no CPU time
        if strays(path, *listed[position.value]):
            os._exit(1)


def main(step=1, *names):
    warnings.simplefilter("ignore")
    cases = {name: zoo.fitted()[name] for name in names or zoo.fitted()}
    for name, (model, Q) in cases.items():
        if isinstance(Q, pl.DataFrame):  # polars would wait for threads that a fork does not have
            cases[name] = model, pd.DataFrame(Q.to_dict(as_series=False))
        list(errors_of(name, *cases[name]))  # compiles before the forks
    context, failed = multiprocessing.get_context("fork"), False
    position = context.Value("i", 0, lock=False)
    with tempfile.TemporaryDirectory() as folder, patch("os.fsync"):
        listed = list(changes(Path(folder, "whole"), cases))[:: int(step)]
        while position.value < len(listed):
            child = context.Process(target=try_changes, args=(Path(folder, "altered"), listed, position))
            child.start()
            child.join()
            if child.exitcode not in (0, -signal.SIGPROF, -signal.SIGALRM):
                name, _, _, owner, key, wrong = listed[position.value]
                shown = getattr(wrong, "shape", None) or reprlib.repr(wrong)
                print(f"{type(owner).__name__}.{key} = {shown} in {name}: exit status {child.exitcode}", flush=True)
                failed = True
            position.value += 1
    print(f"Tried {len(listed)} changes.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
