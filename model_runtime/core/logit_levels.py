"""The fixed-point form in which full-resolution logits leave an engine: a quarter of float32."""

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import Floats

LEVELS_PER_LOGIT = 8
MAX_LEVEL = 127

Levels = NDArray[np.int8]
"""Logits times `LEVELS_PER_LOGIT`, rounded up, so that `>` with any whole logit stays exact."""


def encode_levels(logits: Floats) -> Levels:
    """Convert `logits` to levels, which saturate at `MAX_LEVEL`."""
    return np.ceil(logits * LEVELS_PER_LOGIT).clip(-MAX_LEVEL, MAX_LEVEL).astype(np.int8)


def decode_levels(levels: Levels) -> Floats:
    """Convert `levels` to a new array of logits."""
    logits = levels.astype(np.float32)
    logits *= 1 / LEVELS_PER_LOGIT
    return logits
