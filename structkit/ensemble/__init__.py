"""Ensembles that learn which expert to trust at each position of a structured output."""

from ._boost import ESPBoost
from ._experts import Experts
from ._graph import GraphWMWP
from ._learners import WMWP, PerturbedLeader, WeightedMajority
from ._per_position import PerPosition

__all__ = ["WMWP", "ESPBoost", "Experts", "GraphWMWP", "PerPosition", "PerturbedLeader", "WeightedMajority"]
