"""Draws augmented samples from the scenes: single images for the teacher, pairs for HIMEC."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from model_runtime.core.tiles import Pixels
from model_runtime.training.data.imagery import copy_paste, land_cover, occlusion
from model_runtime.training.data.imagery.label_rules import POINT_SOURCE, SITE_SOURCE
from model_runtime.training.data.imagery.labels import Plane, dilate
from model_runtime.training.data.imagery.photometric import (
    apply_photometric_jitter,
    reduce_resolution,
)
from model_runtime.training.data.imagery.random_crop import (
    crop_sample,
    crop_tagged_tile,
    sample_transform,
    warp_image,
)
from model_runtime.training.data.imagery.roofs import render_large_roof
from model_runtime.training.data.imagery.sample import LabelledImage, Sample, Scene
from model_runtime.training.data.imagery.textures import TextureBank

# How often a crop gets a composed change: from one image, an unchanged site, and another pair.
SINGLE_IMAGE_COMPOSITION, SITE_COMPOSITION, PAIR_COMPOSITION = 0.8, 0.55, 0.2
COMPOSITION_WEIGHTS = {
    "erase": 0.36,
    "paste": 0.2,
    "replace": 0.07,
    "other": 0.12,
    "cover": 0.17,
    "road": 0.08,
}
TAGGED_TILE_PROBABILITY = 0.4
ZOOM_PROBABILITY, MAX_ZOOM = 0.15, 2.4
LARGE_ROOF_PROBABILITY = 0.25
DECOY_PROBABILITY = 0.5
RECOLOUR_PROBABILITY = 0.15
COARSE_PROBABILITY = 0.08
CLOUD_PROBABILITY = 0.1
GAP_PROBABILITY = 0.06
MIN_DONOR_BUILDING_FRACTION = 0.05


class PairTargets(NamedTuple):
    """A sample as arrays. Each date axis has the earlier date first."""

    pixels: Pixels
    """(2, 256, 256, 3)."""
    cover: Plane
    """(2, 256, 256) partial labels."""
    change: Plane
    """(2, 256, 256): buildings that appeared, and buildings that were removed."""
    ground_change: Plane
    tags: NDArray[np.float32]
    """NaN where unknown."""

    @classmethod
    def from_sample(cls, sample: Sample, tag_names: Sequence[str]) -> "PairTargets":
        """Stack the planes of `sample`, with its tags in the order of `tag_names`."""
        tags = sample.derive_tags()
        return cls(
            np.stack([date.pixels for date in sample.dates]),
            np.stack([date.cover for date in sample.dates]),
            np.stack([sample.after.change, sample.before.change]),
            sample.ground_change,
            np.array([tags.get(name, np.nan) for name in tag_names], np.float32),
        )


class SceneMixture:
    """Draws a source by its weight, and then one of its scenes uniformly."""

    def __init__(self, scenes: Sequence[Scene], weights: Mapping[str, float]) -> None:
        """Use the scenes whose source has a positive weight."""
        by_source = defaultdict(list)
        for scene in scenes:
            if weights.get(scene.source):
                by_source[scene.source].append(scene)
        self.scenes = [scene for group in by_source.values() for scene in group]
        odds = [weights[scene.source] / len(by_source[scene.source]) for scene in self.scenes]
        self._cumulative = np.cumsum(odds)

    def sample_scene(self, rng: Generator) -> Scene:
        """Return a random scene."""
        index = np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])
        return self.scenes[int(index)]

    def sample_image(self, rng: Generator, zoom_probability: float) -> LabelledImage:
        """Return a random tile of one date of a random scene."""
        scene = self.sample_scene(rng)
        image = scene.images[rng.integers(len(scene.images))]
        zoom = _sample_zoom(rng, zoom_probability * (scene.source != POINT_SOURCE))
        return warp_image(image, sample_transform(scene, rng, zoom))


def sample_teacher_image(mixture: SceneMixture, rng: Generator) -> tuple[Pixels, Plane]:
    """Return an augmented tile (256, 256, 3) and its partial cover labels (256, 256)."""
    image = mixture.sample_image(rng, ZOOM_PROBABILITY)
    if rng.random() < 0.03:
        roof = render_large_roof(rng)
        copy_paste.paste_footprints(image, roof, roof.buildings, rng)
    if rng.random() < 2 * COARSE_PROBABILITY:
        image.pixels = reduce_resolution(image.pixels, rng.uniform(1.5, 4))
    image.pixels = apply_photometric_jitter(image.pixels, rng)
    if rng.random() < CLOUD_PROBABILITY:
        occlusion.draw_cloud(image, rng)
    return image.pixels, image.cover


class PairSampler:
    """Draws real pairs, and composes changes on them and on single images."""

    def __init__(self, mixture: SceneMixture, weights: Mapping[str, float]) -> None:
        """Index the textures and buildings of `mixture`, whose sources have `weights`."""
        self._mixture = mixture
        self._textures = TextureBank(mixture.scenes)
        built_up = [
            scene
            for scene in mixture.scenes
            if scene.images[-1].buildings.mean() >= MIN_DONOR_BUILDING_FRACTION
        ]
        self._donors = SceneMixture(built_up or mixture.scenes, weights)

    def sample_pair(self, rng: Generator) -> Sample:
        """Return an augmented sample."""
        scene = self._mixture.sample_scene(rng)
        is_unlocated_site = scene.source == SITE_SOURCE and bool(scene.tiles)
        if is_unlocated_site or (scene.tiles and rng.random() < TAGGED_TILE_PROBABILITY):
            sample = crop_tagged_tile(scene, scene.tiles[rng.integers(len(scene.tiles))], rng)
        else:
            is_single = len(scene.images) == 1
            zoom = _sample_zoom(rng, ZOOM_PROBABILITY * (1.5 if is_single else 0.4))
            sample = crop_sample(scene, sample_transform(scene, rng, zoom), rng)
            probability = SITE_COMPOSITION if scene.source == SITE_SOURCE else PAIR_COMPOSITION
            probability = SINGLE_IMAGE_COMPOSITION if is_single else probability
            if rng.random() < DECOY_PROBABILITY * probability:
                copy_paste.add_decoy_patches(sample, self._textures, rng)
            if rng.random() < probability:
                self.compose_change(sample, rng)
        augment_pair(sample, rng)
        return sample

    def compose_change(self, sample: Sample, rng: Generator) -> None:
        """Apply one operation of `COMPOSITION_WEIGHTS`."""
        operation = rng.choice(list(COMPOSITION_WEIGHTS), p=list(COMPOSITION_WEIGHTS.values()))
        if operation == "erase" and sample.after.buildings.any():
            copy_paste.erase_buildings(sample, self._textures, rng)
        elif operation == "cover":
            land_cover.replace_cover(sample, self._textures, rng)
        elif operation == "road":
            land_cover.add_road(sample, self._textures, rng)
        elif operation == "other":
            land_cover.replace_earlier_image(sample, self._mixture.sample_image(rng, 0), rng)
        elif rng.random() < LARGE_ROOF_PROBABILITY:
            self._add_large_roof(sample, rng)
        elif operation == "replace":
            copy_paste.replace_buildings(sample, self._sample_donor(rng), self._textures, rng)
        else:
            copy_paste.paste_buildings(sample, self._sample_donor(rng), rng)

    def _sample_donor(self, rng: Generator) -> LabelledImage:
        return self._donors.sample_image(rng, 2 * ZOOM_PROBABILITY)

    def _add_large_roof(self, sample: Sample, rng: Generator) -> None:
        roof = render_large_roof(rng)
        if rng.random() < 0.6:
            copy_paste.replace_buildings(sample, roof, self._textures, rng)
            return
        for date in sample.dates:
            copy_paste.paste_footprints(date, roof, roof.buildings, rng)
        sample.ground_change[dilate(roof.buildings, 2)] = 0


def augment_pair(sample: Sample, rng: Generator) -> None:
    """Vary what must not matter: roof colour, resolution, light, cloud and gaps. Swap half."""
    if rng.random() < RECOLOUR_PROBABILITY:
        copy_paste.recolour_roofs(sample.dates[rng.integers(2)], rng)
    if rng.random() < COARSE_PROBABILITY:
        factor = rng.uniform(1.4, 3)
        for date in sample.dates[: rng.integers(1, 3)]:
            date.pixels = reduce_resolution(date.pixels, factor)
    for date in sample.dates:
        date.pixels = apply_photometric_jitter(date.pixels, rng)
    if rng.random() < CLOUD_PROBABILITY:
        occlusion.add_cloud(sample, rng)
    if rng.random() < GAP_PROBABILITY:
        occlusion.add_gap(sample, rng)
    if rng.random() < 0.5:
        sample.swap_dates()


def _sample_zoom(rng: Generator, probability: float) -> float:
    return rng.uniform(1.2, MAX_ZOOM) if rng.random() < probability else 1.0
