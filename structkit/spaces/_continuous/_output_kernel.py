"""The loss that a kernel on the outputs induces."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from ..._backend._batches import distinct
from ..._base import Array, IncompatibleError, check_choice, check_count
from ..._saving import saves
from ...kernels import Gaussian, Kernel, as_kernel
from ...kernels._features import Nystrom
from ...parallel import Rows
from .._decode._times import times
from .._loss import Loss

__all__ = ["OutputKernel"]


@saves("kernel_", "features_", "own_mean_", "own_slope_")
class OutputKernel(Loss):
    """``l(y, y) - 2 l(y, z) + l(z, z)``: the squared distance in the feature space of a kernel ``l``.

    Decoding minimises ``l(z, z) - 2 sum_i alpha_i l(y_i, z)`` over the candidates, whatever the weights sum to.
    Without an operator this is input-output kernel regression, and the encoding is one-hot. For an operator or
    another regressor that needs coordinates, outputs are encoded by pivoted Cholesky of their Gram matrix.

    Parameters
    ----------
    kernel : Kernel or callable, default=Gaussian()
        A default width comes from the training outputs; in ``evaluate`` on an unfitted space, from ``Y_true``.
    n_components : int, optional
        Sketch the outputs: encode them in at most this many coordinates. That speeds up decoding.
        In ``partial_fit`` the sketch stays as the first chunk drew it.
    sketch : {"pivoted", "uniform", "sparse"}, default="pivoted"
        How ``n_components`` are chosen: by pivoted Cholesky, as random training outputs, or as sparse Gaussian
        combinations of about 20 of them.
    random_state : int or RandomState, optional
        For the random sketches.

    Examples
    --------
    >>> from structkit.kernels import Linear
    >>> from structkit.spaces import Objects
    >>> Objects(OutputKernel(Linear())).aggregate([[0.0], [1.0], [5.0]], [[0.5, 0.0, 0.5]])
    array([[1.]])
    """

    _default_parts: ClassVar = {"kernel": Gaussian}

    def __init__(
        self,
        kernel: Any = None,
        *,
        n_components: int | None = None,
        sketch: str = "pivoted",
        random_state: Any = None,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.sketch = sketch
        self.random_state = random_state

    @property
    def anchored(self) -> bool:
        return not self.explicit and self.n_components is None

    def new_kernel(self) -> Kernel:
        """An unfitted copy of the kernel."""
        return clone(self.given_kernel())

    def given_kernel(self) -> Kernel:
        """The kernel, which may be the user's own object, and so must not be fitted."""
        given = Gaussian() if self.kernel is None else self.kernel
        kernel = given if isinstance(given, Kernel) else as_kernel(given)
        if kernel.pairwise:
            raise IncompatibleError(
                "An output kernel cannot be Precomputed. Use indices as outputs, with lambda i, j: L[i, j]."
            )
        return kernel

    def fit(self, Y: Array) -> Self:
        check_choice(self.sketch, "sketch", ("pivoted", "uniform", "sparse"))
        if self.n_components is None and self.sketch != "pivoted":
            raise IncompatibleError(f"sketch={self.sketch!r} needs n_components. Give it, or drop sketch.")
        kernel = self.new_kernel()
        Y = samples(kernel, Y, "Y")
        self.kernel_, self.anchors_ = kernel.fit(Y), Y[distinct(Y)[0]]
        if not self.anchored:
            self.features_ = self._features(Y)
            self._fit_own_term()
        return self

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        kernel = self.kernel_ if "kernel_" in vars(self) else self.new_kernel()
        Y_true, Y_pred = samples(kernel, Y_true, "Y_true"), samples(kernel, Y_pred, "Y_pred")
        if "kernel_" not in vars(self):
            kernel.fit(Y_true)
        true, predicted = kernel.transform(Y_true), kernel.transform(Y_pred)
        return (kernel.diagonal(true) + kernel.diagonal(predicted) - 2 * kernel.paired(true, predicted)).clip(0)

    def encode(self, Y: Array) -> Array:
        Y = samples(self.kernel_, Y, "Y")
        return super().encode(Y) if self.anchored else Rows(Y).map(self.features_, 960)

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        kernel = self.kernel_
        candidates = kernel.transform(samples(kernel, Z, "candidates"))
        norms = kernel.diagonal(candidates)
        if self.anchored:
            anchors = kernel.transform(self.anchors_)
            table, own = kernel.matrix(anchors, candidates), kernel.diagonal(anchors)
        else:
            table, own, norms = self.encode(Z).T, self.own_slope_, norms + self.own_mean_

        def risks(G: np.ndarray) -> np.ndarray:
            out = times(-2 * G, table)
            out += norms
            out += (G @ own)[:, None]
            return out

        return risks

    def expansion(self, G: np.ndarray) -> tuple[Array, np.ndarray]:
        """Transformed outputs ``y_i`` and weights ``beta``, with each estimate equal to ``sum_i beta_i l(y_i, .)``."""
        if self.anchored:
            return self.kernel_.transform(self.anchors_), G
        features = self.features_
        weights = features.folded(np.ascontiguousarray(G.T))
        return features.centres, (weights if features.sketch is None else features.sketch @ weights).T

    def _features(self, Y: Array) -> Nystrom:
        size = None if self.n_components is None else min(check_count(self.n_components, "n_components"), Y.shape[0])
        if size is None or self.sketch == "pivoted":
            return Nystrom.pivoted(self.kernel_, self.anchors_, max_rank=size)
        random = check_random_state(self.random_state)
        if self.sketch == "sparse":
            return Nystrom.sketched(self.kernel_, Y, size, None, random)
        return Nystrom.on_rows(self.kernel_, Y, random.choice(Y.shape[0], size, replace=False))

    def _fit_own_term(self) -> None:
        """Write ``l(y, y)`` as an affine function of the coordinates. It shifts all of a query's risks alike.

        A column of its own would be exact, but would enter the covariance operators. This is exact whenever
        ``l(y, y)`` is constant or the distinct outputs are independent in feature space.
        """
        norms = self.kernel_.diagonal(self.kernel_.transform(self.anchors_))
        self.own_mean_, self.own_slope_ = float(norms[0]), np.zeros(self.features_.width)
        if np.ptp(norms):
            # A direction along which the coordinates are constant but for rounding must not get a huge slope.
            coordinates = self.encode(self.anchors_)
            centre = coordinates.mean(axis=0)
            slope: Array = np.linalg.lstsq(coordinates - centre, norms - norms.mean(), rcond=1e-7)[0]
            self.own_slope_, self.own_mean_ = slope, float(norms.mean() - centre @ slope)


def samples(kernel: Kernel, Y: Array, name: str) -> Array:
    """A batch of outputs as the kernel takes it. For a kernel on rows, scalars and images become rows."""
    is_numeric = isinstance(Y, np.ndarray) and Y.dtype != object
    return kernel.check(Y.reshape(len(Y), -1) if is_numeric and kernel.takes_rows else Y, name)
