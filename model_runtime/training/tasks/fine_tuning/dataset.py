"""Draws strongly augmented samples from a few reviewed tiles."""

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np
from numpy.random import Generator

from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.training.data.imagery.labels import ANY_COVER
from model_runtime.training.data.imagery.random_crop import (
    TILE_CENTRE,
    crop_sample,
    sample_symmetry,
)
from model_runtime.training.data.imagery.sample import LabelledImage, Sample, Scene
from model_runtime.training.data.imagery.samplers import PairTargets, augment_pair

ZOOM_OUT_PROBABILITY, MAX_ZOOM_OUT = 0.3, 1.45
SAME_DATE_PROBABILITY = 0.08
MIXUP_PROBABILITY = 0.8
NOISE_PROBABILITY = 0.75
MID_GREY = 128


class ReviewSampler:
    """Makes hard samples from reviewed ones, most of which the model already predicts correctly.

    Args:
        scenes: A scene for each reviewed pair, with one tagged tile.
        tag_names: The order of the targets' tags.
    """

    def __init__(self, scenes: Sequence[Scene], tag_names: Sequence[str]) -> None:
        self._scenes = scenes
        self._tag_names = tag_names
        is_changed = np.array([scene.tiles[0].tags["changed"] > 0 for scene in scenes])
        self._unchanged_scenes = list(compress(scenes, ~is_changed))
        # Reviews are imbalanced, so each class is weighted by its inverse square-root frequency.
        weights = 1 / np.sqrt(np.where(is_changed, is_changed.sum(), (~is_changed).sum()))
        self._probabilities = weights / weights.sum()

    def draw_sample(self, rng: Generator) -> PairTargets:
        """Return an augmented copy of a random pair."""
        scene = self._scenes[rng.choice(len(self._scenes), p=self._probabilities)]
        sample = _crop_whole_tile(scene, rng)
        if rng.random() < SAME_DATE_PROBABILITY:
            pixels = sample.after.pixels
            before, after = (LabelledImage.from_pixels(pixels.copy(), ANY_COVER) for _ in range(2))
            sample = Sample(before, after, np.zeros_like(sample.ground_change))
        if self._unchanged_scenes and rng.random() < MIXUP_PROBABILITY:
            # An unchanged pair adds the sensor's textures and artefacts without adding a change.
            scene = self._unchanged_scenes[rng.integers(len(self._unchanged_scenes))]
            weight = rng.uniform(0.2, 0.9)
            for date, other in zip(sample.dates, _crop_whole_tile(scene, rng).dates, strict=True):
                date.pixels = _add_texture(date.pixels, other.pixels, weight)
        if rng.random() < NOISE_PROBABILITY:
            size = int(TILE_SIZE / rng.uniform(1, 4))
            sigma = rng.uniform(3, 18)
            for date in sample.dates:
                date.pixels = _add_texture(date.pixels, _draw_noise(size, sigma, rng), 1)
        augment_pair(sample, rng)
        return PairTargets.from_sample(sample, self._tag_names)


def _crop_whole_tile(scene: Scene, rng: Generator) -> Sample:
    """Return a crop that contains all of the reviewed tile, so that its tags still hold."""
    scale = rng.uniform(1, MAX_ZOOM_OUT) if rng.random() < ZOOM_OUT_PROBABILITY else 1
    sample = crop_sample(scene, sample_symmetry(np.full(2, TILE_CENTRE), rng, scale), rng)
    sample.tags = dict(scene.tiles[0].tags)
    return sample


def _add_texture(image: Pixels, texture: Pixels, weight: float) -> Pixels:
    centered = texture - texture.mean(axis=(0, 1))
    return np.asarray((image + weight * centered).clip(0, 255), np.uint8)


def _draw_noise(size: int, sigma: float, rng: Generator) -> Pixels:
    """Return Gaussian noise of `size` pixels a side, upscaled to a tile."""
    noise = rng.normal(MID_GREY, sigma, (size, size, 3)).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.resize(noise, (TILE_SIZE, TILE_SIZE)))
