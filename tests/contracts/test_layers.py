"""A module imports only from lower layers or from its own package."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import structkit

LAYERS = [
    {"_saving"},
    {"_base", "_jit", "_decoders", "__version__"},
    {"_backend"},
    {"parallel"},
    {"_data"},
    {"filters", "_linalg"},
    {"kernels", "operators", "problems"},
    {"spaces", "regressors"},
    {"ensemble", "structures"},
    {"_models"},
    {"io", "plot", "testing", "theory", "datasets"},
    {"__init__"},
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
ROOT = Path(structkit.__file__).parent


def imported_parts(path):
    package = ".".join(path.relative_to(ROOT.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("structkit."))


@pytest.mark.parametrize("path", sorted(ROOT.rglob("*.py")), ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    assert [part for part in imported_parts(path) if part != own and LAYER_OF[part] >= LAYER_OF[own]] == []
