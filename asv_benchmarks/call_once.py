"""Call every benchmark once, to show that all of them run: ``python -m asv_benchmarks.call_once [file ...]``.

``asv run --quick`` starts a process and repeats ``setup`` for each case. Here a class's benchmarks share one ``setup``.
"""

import inspect
import math
import pkgutil
import subprocess
import sys
import textwrap
import time
from importlib import import_module
from itertools import product

from . import benchmarks

KINDS = ("time_", "timeraw_", "mem_", "peakmem_", "track_")


def benchmark_names(owner):
    return [name for name in dir(owner) if name.startswith(KINDS)]


def call_suite(suite):
    """Call a class's benchmarks with each combination of its parameters. Return the number of calls."""
    params, calls = getattr(suite, "params", []), 0
    # asv takes a flat list as the values of one parameter.
    for values in product(*(params if not params or isinstance(params[0], list | tuple) else [params])):
        instance = suite()
        try:
            getattr(instance, "setup", lambda *_: None)(*values)
        except NotImplementedError:  # asv's way to skip a combination
            continue
        for name in benchmark_names(suite):
            result = getattr(instance, name)(*values)
            if name.startswith("timeraw_"):
                subprocess.run([sys.executable, "-c", textwrap.dedent(result)], check=True)
            elif name.startswith("track_") and not math.isfinite(result):
                raise ValueError(f"{suite.__name__}.{name}{values} gave {result}.")
            calls += 1
        getattr(instance, "teardown", lambda *_: None)(*values)
    return calls


if __name__ == "__main__":
    for file in sys.argv[1:] or [found.name for found in pkgutil.iter_modules(benchmarks.__path__)]:
        module, start = import_module(f"{benchmarks.__name__}.{file}"), time.perf_counter()
        if benchmark_names(module):
            sys.exit(f"{file} has benchmarks outside a class, which this script would miss. Put them in one.")
        suites = [suite for name, suite in inspect.getmembers(module, inspect.isclass) if not name.startswith("_")]
        calls = sum(call_suite(suite) for suite in suites if benchmark_names(suite))
        print(f"{file}: {calls} cases in {time.perf_counter() - start:.0f} s", flush=True)
