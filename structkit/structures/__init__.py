"""Outputs that take their shape from the input, for `structkit.PartPredictor`."""

from ._chain import Chain
from ._graph import Graph
from ._likelihood import Likelihood
from ._matching import Matching
from ._structure import Structure
from ._tree import Tree

__all__ = ["Chain", "Graph", "Likelihood", "Matching", "Structure", "Tree"]
