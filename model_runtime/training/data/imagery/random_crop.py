"""Crops tiles from scenes, at a random position, rotation and scale."""

import math
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.training.data.imagery.labels import Plane
from model_runtime.training.data.imagery.sample import LabelledImage, Sample, Scene, TaggedTile

TRAINING_PIXEL_SIZE_M = 0.5
LOG_SCALE_RANGE = (-0.3, 0.4)
MAX_MISREGISTRATION_PIXELS = 4
RESAMPLE_PROBABILITY = 0.65
ANCHOR_PROBABILITY = 0.5
TILE_CENTRE = (TILE_SIZE - 1) / 2
TILE_SHAPE = (TILE_SIZE, TILE_SIZE)
TILE_CORNERS = np.array([(x, y, 1) for x in (0, TILE_SIZE) for y in (0, TILE_SIZE)]).T

Transform = NDArray[np.float64]
"""A (2, 3) affine map from tile pixels to scene pixels."""


def build_transform(
    centre: NDArray[np.float64], scale: float = 1, angle: float = 0, flip: bool = False
) -> Transform:
    """Return the transform from tile pixels to scene pixels.

    Args:
        centre: The tile's centre (x, y), in scene pixels.
        scale: The number of scene pixels per tile pixel.
        angle: The rotation, in radians.
        flip: Whether the tile is mirrored horizontally before the rotation.
    """
    cosine, sine = scale * math.cos(angle), scale * math.sin(angle)
    linear = np.array([[cosine, -sine], [sine, cosine]]) * [-1 if flip else 1, 1]
    return np.column_stack([linear, centre - linear.sum(axis=1) * TILE_CENTRE])


def sample_symmetry(centre: NDArray[np.float64], rng: Generator, scale: float = 1) -> Transform:
    """Return one of the eight symmetries of the square, which need no interpolation at scale 1."""
    return build_transform(centre, scale, rng.integers(4) * math.pi / 2, rng.random() < 0.5)


def sample_transform(scene: Scene, rng: Generator, zoom: float = 1) -> Transform:
    """Return a random tile of `scene`, enlarged `zoom` times."""
    size = np.array(scene.ground_change.shape[::-1])
    scale = TRAINING_PIXEL_SIZE_M / scene.pixel_size_m / zoom
    is_resampled = rng.random() < RESAMPLE_PROBABILITY
    if is_resampled:
        scale *= math.exp(rng.uniform(*LOG_SCALE_RANGE))
    margin = np.minimum(0.4 * TILE_SIZE * scale, 0.4 * size)
    centre = rng.uniform(margin, size - margin)
    if len(scene.anchors) and rng.random() < ANCHOR_PROBABILITY:
        anchor = scene.anchors[rng.integers(len(scene.anchors))]
        centre = np.clip(anchor + rng.uniform(-100, 100, 2) * scale, margin, size - margin)
    if is_resampled:
        return build_transform(centre, scale, rng.uniform(0, 2 * math.pi), rng.random() < 0.5)
    return sample_symmetry(np.floor(centre) + 0.5, rng, scale)


def warp_plane(plane: Plane, transform: Transform) -> Plane:
    """Return the labels of the tile at `transform`. The plane is mirrored beyond its border."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(plane, transform, TILE_SHAPE, None, flags, cv2.BORDER_REFLECT))


def warp_pixels(pixels: Pixels, transform: Transform) -> Pixels:
    """As `warp_plane`, with bilinear interpolation."""
    # Padding first is three times as fast as interpolating with BORDER_REFLECT.
    corners = transform @ TILE_CORNERS
    start = np.floor(corners.min(axis=1)).astype(int) - 1
    stop = np.ceil(corners.max(axis=1)).astype(int) + 2
    left, top = np.maximum(-start, 0).tolist()
    right, bottom = np.maximum(stop - pixels.shape[1::-1], 0).tolist()
    origin = np.where([left or right, top or bottom], 0, start)
    end = np.where([left or right, top or bottom], pixels.shape[1::-1], stop)
    window = pixels[origin[1] : end[1], origin[0] : end[0]]
    padded = cv2.copyMakeBorder(window, top, bottom, left, right, cv2.BORDER_REFLECT)
    shifted = transform.copy()
    shifted[:, 2] += np.array([left, top]) - origin
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(padded, shifted, TILE_SHAPE, None, flags))


def warp_image(image: LabelledImage, transform: Transform) -> LabelledImage:
    """Return the tile at `transform`, with its labels."""
    return LabelledImage(
        warp_pixels(image.pixels, transform),
        warp_plane(image.cover, transform),
        warp_plane(image.change, transform),
    )


def crop_sample(scene: Scene, transform: Transform, rng: Generator | None = None) -> Sample:
    """Crop both dates. A scene of one date gives an unchanged pair.

    Args:
        scene: The imagery.
        transform: The tile.
        rng: If given, half of the earlier images are shifted, to simulate misregistration.
    """
    earlier_transform = transform.copy()
    if rng is not None and rng.random() < 0.5:
        limit = MAX_MISREGISTRATION_PIXELS
        earlier_transform[:, 2] += transform[:, :2] @ rng.integers(-limit, limit + 1, 2)
    return Sample(
        warp_image(scene.images[0], earlier_transform),
        warp_image(scene.images[-1], transform),
        warp_plane(scene.ground_change, transform),
    )


def crop_tagged_tile(scene: Scene, tile: TaggedTile, rng: Generator) -> Sample:
    """Crop exactly `tile`, in a random symmetry, so that its tags still hold."""
    centre = np.array([tile.x, tile.y]) + TILE_CENTRE
    sample = crop_sample(scene, sample_symmetry(centre, rng), rng)
    sample.tags = dict(tile.tags)
    return sample


def crop_grid(scene: Scene) -> Iterator[Sample]:
    """Yield the tagged tiles of `scene` or, if it has none, a grid of tiles."""
    for tile in scene.tiles:
        sample = crop_sample(scene, build_transform(np.array([tile.x, tile.y]) + TILE_CENTRE))
        sample.tags = tile.tags
        yield sample
    if not scene.tiles:
        scale = TRAINING_PIXEL_SIZE_M / scene.pixel_size_m
        scale = scale if scale < 0.75 else 1
        for index in np.ndindex(*(max(round(n / scale / TILE_SIZE), 1) for n in scene.mask.shape)):
            centre = (np.array(index[::-1]) + 0.5) * TILE_SIZE * scale - 0.5
            yield crop_sample(scene, build_transform(centre, scale))
