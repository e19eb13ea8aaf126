"""Figures. Each function draws on the matplotlib axes it is given, or on new ones, and returns them.

Needs the ``plot`` extra, which is imported on first use.
"""

from ._columns import plot_importances
from ._covariance import plot_output_covariance
from ._examples import plot_example_weights
from ._experts import plot_expert_weights
from ._orientations import plot_orientations
from ._probabilities import plot_calibration, plot_precision_recall
from ._rankings import plot_rankings
from ._tuning import plot_tuning

__all__ = [
    "plot_calibration",
    "plot_example_weights",
    "plot_expert_weights",
    "plot_importances",
    "plot_orientations",
    "plot_output_covariance",
    "plot_precision_recall",
    "plot_rankings",
    "plot_tuning",
]
