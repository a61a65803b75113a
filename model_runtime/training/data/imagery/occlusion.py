"""Synthetic cloud, smoke and gaps, which hide the ground and any change on it."""

import cv2
import numpy as np
from numpy.random import Generator

from model_runtime.core.tiles import GAP_FILL, TILE_SIZE
from model_runtime.training.data.imagery.labels import ANY_COVER, CLOUD, GROUND, UNKNOWN, Mask
from model_runtime.training.data.imagery.photometric import add_noise, sample_fractal_noise
from model_runtime.training.data.imagery.sample import LabelledImage, Sample

# Above the first opacity a pixel is cloud, and below the second it is clear.
CLOUD_OPACITY = 0.72
CLEAR_OPACITY = 0.5
THIN_CLOUD_PROBABILITY = 0.25
SMOKE_PROBABILITY = 0.2


def draw_cloud(image: LabelledImage, rng: Generator) -> tuple[Mask, Mask]:
    """Draw cloud or smoke, often with its shadow, and label it.

    Returns:
        The pixels that are hidden, and those that are at least half hidden.
    """
    density = sample_fractal_noise(rng, int(rng.integers(2, 6)), rng.uniform(0.3, 0.55))
    density = (density - density.mean()) / density.std() + rng.uniform(-1.2, 2.2)
    opacity = np.clip(density * np.float32(np.exp(rng.uniform(-1.2, 1.1))), 0, 1)
    if rng.random() < THIN_CLOUD_PROBABILITY:
        opacity *= rng.uniform(0.25, CLEAR_OPACITY)
    elif rng.random() < 0.4:
        opacity *= rng.uniform(0.8, 1)
    if rng.random() < 0.4:
        shadow = np.ascontiguousarray(np.rot90(opacity, int(rng.integers(1, 4))))
        shade = np.full_like(image.pixels, (8, 12, 22))
        image.blend_pixels(shade, shadow * np.float32(rng.uniform(0.3, 0.7)))

    if rng.random() < SMOKE_PROBABILITY:
        colour = rng.uniform(115, 195) + rng.uniform(-1, 1) * np.array([10, 1, -12])
    else:
        colour = rng.uniform(185, 262) + rng.uniform(-0.4, 1) * np.array([-7, -2, 5])
    relief = sample_fractal_noise(rng, int(rng.integers(3, 9)), rng.uniform(0.3, 0.6))
    relief = relief * rng.uniform(1, 14) + np.minimum(density, 3) * rng.uniform(0, 8)
    channels = [cv2.convertScaleAbs(relief, beta=level) for level in colour]
    image.blend_pixels(add_noise(np.asarray(cv2.merge(channels)), rng.uniform(0, 2), rng), opacity)

    hidden = opacity > CLOUD_OPACITY
    half_hidden = opacity > CLEAR_OPACITY
    image.cover[half_hidden] = ANY_COVER
    image.cover[hidden] = CLOUD
    return hidden, half_hidden


def add_cloud(sample: Sample, rng: Generator) -> None:
    """Cover part of one date. What the cloud hides is no change."""
    hidden, half_hidden = draw_cloud(sample.dates[rng.integers(2)], rng)
    for plane in (sample.before.change, sample.after.change, sample.ground_change):
        plane[half_hidden & (plane == 1)] = UNKNOWN
        plane[hidden] = 0
    _discard_change_tags(sample)


def sample_gap(rng: Generator, max_depth: float = 0.85) -> Mask:
    """Return one side of a tile, up to `max_depth` of its height, as a raster's edge cuts it."""
    depths = rng.uniform(0, max_depth * TILE_SIZE, 2)
    if rng.random() < 0.6:
        depths[1] = depths[0]
    gap = np.arange(TILE_SIZE)[:, None] < np.linspace(depths[0], depths[1], TILE_SIZE)
    return np.ascontiguousarray(np.rot90(gap, int(rng.integers(4))))


def add_gap(sample: Sample, rng: Generator) -> None:
    """Fill one side of both dates, as the reader fills missing pixels."""
    gap = sample_gap(rng)
    for date in sample.dates:
        cv2.copyTo(np.full_like(date.pixels, GAP_FILL), gap.astype(np.uint8), date.pixels)
        date.cover[gap] = GROUND
        date.change[gap] = 0
    sample.ground_change[gap] = 0
    _discard_change_tags(sample)


def _discard_change_tags(sample: Sample) -> None:
    """Drop tags of a changed tile, which may describe the part that is now hidden."""
    if sample.tags.get("changed") != 0:
        sample.tags = {}
