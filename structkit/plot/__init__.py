"""Figures. Each function draws on the matplotlib axes it is given, or on new ones, and returns them.

Needs the ``plot`` extra, which is imported on first use.
"""

from ._experts import plot_expert_weights

__all__ = ["plot_expert_weights"]
