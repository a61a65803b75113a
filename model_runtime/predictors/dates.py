"""Segments single dates: their buildings and their cloud."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.batches import TileBatch
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.errors import UnsupportedModelError
from model_runtime.core.logit_levels import decode_levels
from model_runtime.core.manifest import Architecture, Manifest
from model_runtime.core.tiles import Floats
from model_runtime.engines.base import Engine
from model_runtime.engines.vision_outputs import TileVision, VisionRequest
from model_runtime.predictors.clouds import MIN_PEAK_CLOUD_PROBABILITY, find_cloud

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class DateSegmentation:
    """The segmentation of N tiles on T dates.

    Attributes:
        building_logits: (N, T, 256, 256), with -inf in gaps and under cloud.
        cloud: The pixels under cloud or within its margin, (N, T, 256, 256).
    """

    building_logits: Floats
    cloud: Mask


class DateSegmenter:
    """Segments each date of a batch by itself. Safe to call from several threads at once.

    Raises:
        UnsupportedModelError: The model does not segment single dates.
    """

    def __init__(self, manifest: Manifest, engine: Engine) -> None:
        if manifest.architecture != Architecture.SEMANTIC:
            raise UnsupportedModelError(
                f"The model '{manifest.name}' finds changes only, and not the buildings of one "
                "image. Use the bundled model, or one that was trained or fine-tuned from it."
            )
        self.manifest = manifest
        self.engine = engine

    def segment_dates(self, tiles: TileBatch) -> DateSegmentation:
        """Return the buildings and the cloud of every date of a non-empty batch."""
        visions = self.engine.run_vision(tiles.pixels, VisionRequest(returns_all_dates=True))
        dates = range(tiles.pixels.shape[1])
        levels = [[vision.dates[date].buildings for date in dates] for vision in visions]
        logits = decode_levels(np.array(levels))
        cloud = np.zeros(logits.shape, bool)
        for row, vision in enumerate(visions):
            clouds = find_tile_clouds(vision, tiles.valid[row], self.manifest.classes)
            for date, date_cloud in clouds.items():
                cloud[row, date] = date_cloud
            if clouds or not tiles.valid[row].all():
                np.copyto(logits[row], -np.inf, where=cloud[row] | ~tiles.valid[row])
        return DateSegmentation(logits, cloud)


def find_tile_clouds(vision: TileVision, valid: Mask, classes: ClassSchema) -> dict[int, Mask]:
    """Return the obscured pixels (256, 256) of the dates that have any, by date index.

    Args:
        vision: One tile's outputs.
        valid: Where its dates have data, (T, 256, 256).
        classes: The model's classes.
    """
    clouds = {}
    for date, outputs in vision.dates.items():
        probabilities = outputs.covers[classes.covers.index("cloud")]
        if probabilities.max() > MIN_PEAK_CLOUD_PROBABILITY:
            cloud = find_cloud(probabilities, outputs.buildings > 0, valid[date])
            if cloud.any():
                clouds[date] = cloud
    return clouds
