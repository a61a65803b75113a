"""Builds predictor inputs."""

from model_runtime.core.batches import TileBatch
from model_runtime.core.tiles import TILE_SIZE


def cut_into_tiles(*images):
    """Return the tiles of (H, W, 3) images of the same size, one image for each date."""
    dates = []
    for image in images:
        grid = image.reshape(len(image) // TILE_SIZE, TILE_SIZE, -1, TILE_SIZE, 3)
        dates.append(grid.swapaxes(1, 2).reshape(-1, TILE_SIZE, TILE_SIZE, 3))
    return TileBatch.from_dates(*dates)
