"""Flip test-time augmentation (TTA) for the tiles on which a model is uncertain."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.tiles import Floats, Pixels
from model_runtime.engines.base import DeviceArray, Engine

FLIP_STEPS = ((-1, -1), (-1, 1), (1, -1))
"""The slice steps along the rows and along the columns of each flip."""


def predict_with_flip_tta(
    engine: Engine,
    images: Mapping[str, Pixels],
    is_uncertain: Callable[[Floats], NDArray[np.bool_]],
    flip_count: int = len(FLIP_STEPS),
) -> tuple[dict[str, Floats], DeviceArray]:
    """Run the vision graph, and average its logits over flips on the uncertain rows.

    Args:
        engine: The model's engine.
        images: The graph's inputs (N, 256, 256, 3), by name.
        is_uncertain: Maps the `tags` output (N, K) to the rows (N,) that need TTA.
        flip_count: How many of `FLIP_STEPS` to use.

    Returns:
        Every output but `features` by name, each (N, K) or (N, ..., H, W); and the `features` of
        the unflipped images, which stay on the device.
    """
    logits, features = _run_vision(engine, images)
    rows = np.flatnonzero(is_uncertain(logits["tags"]))
    if not len(rows) or not flip_count:
        return logits, features
    for row_step, column_step in FLIP_STEPS[:flip_count]:
        flipped_images = {
            name: pixels[rows, ::row_step, ::column_step].copy() for name, pixels in images.items()
        }
        flipped_logits, _ = _run_vision(engine, flipped_images)
        for name, values in flipped_logits.items():
            is_spatial = values.ndim > 2
            logits[name][rows] += values[..., ::row_step, ::column_step] if is_spatial else values
    for values in logits.values():
        values[rows] /= flip_count + 1
    return logits, features


def _run_vision(
    engine: Engine, images: Mapping[str, Pixels]
) -> tuple[dict[str, Floats], DeviceArray]:
    outputs = engine.run_graph(VISION_GRAPH, images)
    features = outputs.pop("features")
    return {name: engine.to_host(values) for name, values in outputs.items()}, features
