"""Output spaces and their losses."""

from ._base import Space
from ._circle import Circle
from ._classes import Multiclass, Ordinal
from ._completion import Completion
from ._continuous import UnboundedRiskError
from ._decoding import Info
from ._f_beta import FBeta
from ._loss import Decoded, Loss
from ._manifold import Manifold
from ._multilabel import Multilabel
from ._objects import Objects
from ._orderings import orderings_to_ranks, ranks_to_orderings
from ._output_kernel import OutputKernel
from ._product import Product
from ._rankings import Rankings
from ._rating_losses import NDCG, AveragePrecision
from ._real_losses import Cauchy, Huber, Pinball
from ._reals import Reals
from ._relevance import Relevance
from ._restricted import Restricted
from ._sequences import Sequences
from ._set_losses import PrecisionAtK
from ._simplex import KL, Simplex
from ._smooth import Smooth
from ._spd import SPD
from ._sphere import Sphere
from ._strings import Strings
from ._tabulated import Tabulated
from ._wasserstein import Wasserstein

__all__ = [
    "KL",
    "NDCG",
    "SPD",
    "AveragePrecision",
    "Cauchy",
    "Circle",
    "Completion",
    "Decoded",
    "FBeta",
    "Huber",
    "Info",
    "Loss",
    "Manifold",
    "Multiclass",
    "Multilabel",
    "Objects",
    "Ordinal",
    "OutputKernel",
    "Pinball",
    "PrecisionAtK",
    "Product",
    "Rankings",
    "Reals",
    "Relevance",
    "Restricted",
    "Sequences",
    "Simplex",
    "Smooth",
    "Space",
    "Sphere",
    "Strings",
    "Tabulated",
    "UnboundedRiskError",
    "Wasserstein",
    "orderings_to_ranks",
    "ranks_to_orderings",
]
