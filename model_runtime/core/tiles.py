"""The tile geometry and array types that the raster readers and the models share."""

import numpy as np
from numpy.typing import NDArray

TILE_SIZE = 256

MIN_COVERAGE = 0.1
"""A tile with a smaller fraction of valid pixels gets `Status.NO_DATA`."""

GAP_FILL = 114
"""The grey level, on every date, of pixels that any date lacks, so that gaps show no change."""

Pixels = NDArray[np.uint8]
"""8-bit RGB with the channels last: (..., height, width, 3)."""

Floats = NDArray[np.float32]
