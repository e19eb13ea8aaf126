"""Ridge orientation fields, estimated from fingerprint images."""

import numpy as np
from scipy import ndimage
from sklearn.utils import Bunch

from .._base import check_count
from ._delimited import FilePath

# A block is on the finger if its gradients have this share of the energy that strong blocks have.
_FOREGROUND = 0.15


def load_fingerprint(path: FilePath, block: int = 8) -> Bunch:
    """Read a grey-scale fingerprint image, and estimate the orientation of its ridges on a grid. Needs Pillow.

    The estimate is the minor axis of the gradients' second moments in a Gaussian window. No pixels are returned.

    Parameters
    ----------
    path : path
        An image in any format that Pillow reads.
    block : int, default=8
        The spacing of the grid and the deviation of the window, in pixels. About one ridge period suits.

    Returns
    -------
    Bunch
        ``data`` (n, 2), the x and y in pixels of the grid points on the finger, with y running down; ``target``
        (n,), the ridges' angle from the x axis towards the y axis, in ``[0, pi)``, for ``Circle(period=np.pi)``;
        ``coherence`` (n,), from 0 where the gradients have no direction to 1 where they are parallel.
    """
    block = check_count(block, "block")
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("Reading images needs Pillow: pip install pillow.") from None
    with open(path, "rb") as file:
        try:
            pixels = np.asarray(Image.open(file).convert("F"), dtype=np.float64)
        except (OSError, ValueError) as error:
            raise ValueError(f"{path} is not a whole image in a format that Pillow reads: {error}") from None
    along_y, along_x = (ndimage.gaussian_filter(pixels, 1.0, order=order) for order in ((1, 0), (0, 1)))
    grid = (slice(block // 2, None, block),) * 2
    # Squaring the gradient as a complex number doubles its angle, so that the two sides of a ridge agree.
    squares = (along_x + 1j * along_y) ** 2
    moments, energy = (ndimage.gaussian_filter(values, block)[grid] for values in (squares, np.abs(squares)))
    if not energy.size or not np.ptp(pixels) > 0:
        raise ValueError(f"{path} shows no ridges: it is blank, or smaller than a block of {block} pixels.")
    on_finger = energy > _FOREGROUND * np.quantile(energy, 0.95)
    rows, columns = np.nonzero(on_finger)
    return Bunch(
        data=(np.column_stack([columns, rows]) * block + block // 2).astype(np.float64),
        target=(np.angle(moments[on_finger]) / 2 + np.pi / 2) % np.pi,
        coherence=np.abs(moments[on_finger]) / energy[on_finger],
    )
