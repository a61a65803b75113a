"""Procedural roofs of warehouses, which are larger than any that the labelled data holds."""

import cv2
import numpy as np
from numpy.random import Generator

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.training.data.imagery.labels import BUILDING, PAVING
from model_runtime.training.data.imagery.photometric import add_noise, sample_fractal_noise
from model_runtime.training.data.imagery.random_crop import build_transform, warp_image
from model_runtime.training.data.imagery.sample import LabelledImage

CANVAS_SIZE = 3 * TILE_SIZE // 2
# White, pale grey, grey, charcoal, beige, blue, rust and green.
ROOF_COLOURS = np.array(
    [
        *[(238, 238, 236)] * 2,
        *[(195, 198, 202)] * 2,
        (145, 148, 152),
        (80, 84, 90),
        (195, 185, 165),
        (75, 120, 185),
        (155, 90, 75),
        (115, 150, 135),
    ]
)


def render_large_roof(rng: Generator) -> LabelledImage:
    """Return a tile with one roof of 30 to 220 m a side on paving. It may fill the tile."""
    roof = _render_roof_surface(rng)
    ground = np.full_like(roof, rng.integers(70, 180))
    canvas = LabelledImage.from_pixels(ground, PAVING)
    centre = CANVAS_SIZE / 2 + rng.uniform(-110, 110, 2)
    half_size = np.exp(rng.uniform(np.log(30), np.log(220), 2))
    for _ in range(rng.integers(1, 3)):
        top, left = np.maximum(centre - half_size, 0).astype(int)
        bottom, right = (centre + half_size).astype(int)
        canvas.pixels[top:bottom, left:right] = roof[top:bottom, left:right]
        canvas.cover[top:bottom, left:right] = BUILDING
        # An annex overlaps the main block.
        centre = np.maximum(centre + half_size * rng.uniform(-1, 1, 2), 0)
        half_size *= rng.uniform(0.3, 0.8, 2)
    transform = build_transform(np.full(2, CANVAS_SIZE / 2), 1, rng.uniform(0, 2 * np.pi))
    tile = warp_image(canvas, transform)
    stains = cv2.convertScaleAbs(sample_fractal_noise(rng, 5, 0.7), alpha=30, beta=128)
    weight = rng.uniform(0.02, 0.25)
    stained = cv2.addWeighted(tile.pixels, 1, cv2.merge([stains] * 3), weight, -128 * weight)
    tile.pixels = add_noise(np.asarray(cv2.GaussianBlur(stained, (3, 3), 0.6)), 1.5, rng)
    return tile


def _render_roof_surface(rng: Generator) -> Pixels:
    """Render pitched bays, sheet seams, and skylights or plant, along the canvas's axes."""
    colour = ROOF_COLOURS[rng.integers(len(ROOF_COLOURS))] + rng.uniform(-12, 12)
    positions = np.arange(CANVAS_SIZE) + rng.integers(200)
    bays = positions // rng.integers(12, 110) % 2 * rng.uniform(0, 35) * (rng.random() < 0.7)
    seams = (positions % rng.integers(3, 28) == 0) * rng.uniform(-18, 12)
    shading = (bays[:, None] - seams + 64).astype(np.uint8)
    roof = np.asarray(cv2.merge([cv2.convertScaleAbs(shading, beta=c - 76) for c in colour]))

    contrast = rng.choice([-1, 1]) * rng.uniform(20, 70)
    if rng.random() < 0.6:
        size = rng.integers(2, [16, 5])
        period = size + rng.integers(7, 36, 2)
        rows = np.flatnonzero(positions % period[0] < size[0])
        columns = np.flatnonzero(positions % period[1] < size[1])
        roof[np.ix_(rows, columns)] = np.clip(colour + contrast, 0, 255)
    for top, left in rng.integers(CANVAS_SIZE, size=(rng.integers(45), 2)):
        height, width = rng.integers(3, 10, 2)
        roof[top + 2 : top + height + 2, left + 1 : left + width + 1] = 0.4 * colour
        roof[top : top + height, left : left + width] = rng.integers(100, 250)
    return roof
