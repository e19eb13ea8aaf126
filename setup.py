"""Build every Cython module against the stable ABI, where there is one; the rest is in pyproject.toml."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECK_BOUNDS = os.environ.get("STRUCTKIT_BOUNDSCHECK") == "1"
# Free-threaded Python has no limited API, so it gets a wheel of its own.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

# Cython generates its memoryview code once, as this module, and not in every other. That cuts the build to a third.
SHARED = "structkit._backend._cython_shared"


def extension(name: str, sources: list[str], **options) -> Extension:
    return Extension(
        name,
        sources,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
        extra_compile_args=[] if os.name == "nt" else ["-O3", "-g0"],
        **options,
    )


extensions = [
    extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[source.parent.as_posix()],
        depends=[header.as_posix() for header in source.parent.glob("*.h")],
    )
    for source in sorted(Path("structkit").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        [extension(SHARED, []), *extensions],
        shared_utility_qualified_name=SHARED,
        build_dir="build/checked" if CHECK_BOUNDS else "build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECK_BOUNDS,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    ),
    options={
        "bdist_wheel": {"py_limited_api": "cp311"} if STABLE_ABI else {},
        "build_ext": {"parallel": min(os.cpu_count() or 1, 4)},
    },
)
