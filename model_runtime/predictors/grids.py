"""Resampling between the square grids of a network's outputs."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)


def resample_grid(values: NDArray[Scalar], side: int) -> NDArray[Scalar]:
    """Resample the last two axes of `values` to `side` cells each, by nearest neighbour."""
    indices = ((np.arange(side) + 0.5) * values.shape[-1] / side).astype(int)
    return np.asarray(values.take(indices, axis=-1).take(indices, axis=-2))
