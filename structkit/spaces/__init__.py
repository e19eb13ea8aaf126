"""Output spaces and their losses."""

from ._composite._decisions import Decisions
from ._composite._product import Product
from ._composite._restricted import Restricted
from ._composite._tabulated import Tabulated
from ._continuous._base import UnboundedRiskError
from ._continuous._circle import Circle
from ._continuous._manifold import Manifold
from ._continuous._objects import Objects
from ._continuous._output_kernel import OutputKernel
from ._continuous._real_losses import Cauchy, Huber, Pinball
from ._continuous._reals import Reals
from ._continuous._simplex import KL, Simplex
from ._continuous._smooth import Smooth
from ._continuous._spd import SPD
from ._continuous._sphere import Sphere
from ._continuous._wasserstein import Wasserstein
from ._decode._answers import Decoded, Info
from ._decode._decoder import Decoder, Direct
from ._discrete._classes import Multiclass, Ordinal
from ._discrete._f_beta import FBeta
from ._discrete._multilabel import Multilabel
from ._discrete._set_losses import PrecisionAtK
from ._loss import Loss
from ._orders._completion import Completion
from ._orders._orderings import orderings_to_ranks, ranks_to_orderings
from ._orders._rankings import Rankings
from ._orders._rating_losses import NDCG, AveragePrecision
from ._orders._relevance import Relevance
from ._space import Space
from ._text._sequences import Sequences
from ._text._strings import Strings

__all__ = [
    "KL",
    "NDCG",
    "SPD",
    "AveragePrecision",
    "Cauchy",
    "Circle",
    "Completion",
    "Decisions",
    "Decoded",
    "Decoder",
    "Direct",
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
