"""Ensembles that learn which expert to trust at each position of a structured output."""

from ._boost import ESPBoost
from ._experts import Experts, PerPosition
from ._graph import GraphWMWP
from ._learners import WMWP, PerturbedLeader, WeightedMajority

__all__ = ["WMWP", "ESPBoost", "Experts", "GraphWMWP", "PerPosition", "PerturbedLeader", "WeightedMajority"]
