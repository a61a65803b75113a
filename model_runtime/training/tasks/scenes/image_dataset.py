"""Draws augmented training images for the scene captioner, at pixel sizes of 0.3 to 0.7 m."""

import math
import tomllib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from model_runtime.core.scene_classes import OPEN_LAND, OTHER, SCENES
from model_runtime.core.tiles import GAP_FILL, TILE_SIZE, Pixels
from model_runtime.datasets.images import read_cached_image
from model_runtime.datasets.naip import Site
from model_runtime.datasets.ucm import SceneImage
from model_runtime.training.data.imagery.occlusion import sample_gap
from model_runtime.training.data.imagery.photometric import apply_photometric_jitter
from model_runtime.training.preset import SceneVisionRecipe

SITE_SCENES_PATH = Path(__file__).with_name("naip_scenes.toml")
MOSAIC_SCALE_RANGE = (0.43, 0.85)
"""The factors that resample UC Merced's 0.3 m pixels to 0.7 m and to 0.35 m."""
MIN_VISIBLE_FRACTION = 0.3
"""How much of an image a mosaic must show for its objects to be labelled."""
BLANK_PROBABILITY = 0.03
JITTER_PROBABILITY = 0.7
NODATA_PROBABILITY = 0.1


@dataclass(frozen=True)
class View:
    """One training image with its labels.

    Attributes:
        pixels: The image, (256, 256, 3).
        scenes: The acceptable scene classes, as indices into `SCENES`.
        objects: The object classes that it shows, or None if they are unknown.
        captions: The reference captions, if it is a view of one captioned image.
    """

    pixels: Pixels
    scenes: frozenset[int]
    objects: frozenset[str] | None = None
    captions: tuple[str, ...] = ()


class ViewSampler:
    """Draws views of UCM images, mosaics of them, NAIP sites and blank tiles.

    Attributes:
        images: The UCM training images.
        sites: The path and the acceptable scene classes of each labelled NAIP image.
    """

    def __init__(
        self, recipe: SceneVisionRecipe, images: list[SceneImage], sites: list[Site]
    ) -> None:
        """Mix the sources in the proportions of `recipe`."""
        self.images = images
        self._recipe = recipe
        self._images_by_scene = defaultdict(list)
        for image in images:
            self._images_by_scene[image.scene].append(image)
        self.sites = _load_site_labels(sites)
        # Open land is oversampled, because UCM has none.
        self.sites += 2 * [(path, scenes) for path, scenes in self.sites if OPEN_LAND in scenes]

    def draw_sample(self, rng: Generator) -> View:
        """Return a view from a random source, with photometric jitter and no-data gaps."""
        site_probability = self._recipe.site_share if self.sites else 0
        draw = rng.random()
        image = self.images[rng.integers(len(self.images))]
        if draw < BLANK_PROBABILITY:
            view = View(_draw_blank_tile(rng), frozenset({OTHER}), frozenset())
        elif draw < BLANK_PROBABILITY + site_probability:
            view = draw_site_view(*self.sites[rng.integers(len(self.sites))], rng)
        elif draw < BLANK_PROBABILITY + site_probability + self._recipe.mosaic_share:
            view = self.draw_mosaic(image, rng)
        else:
            view = draw_image_view(image, rng)
        pixels = view.pixels
        if rng.random() < JITTER_PROBABILITY:
            pixels = apply_photometric_jitter(pixels, rng)
        if rng.random() < NODATA_PROBABILITY:
            # A large gap could hide the only object that a caption names.
            pixels[sample_gap(rng, 0.15 if view.captions else 0.7)] = GAP_FILL
        return replace(view, pixels=pixels)

    def draw_mosaic(self, first: SceneImage, rng: Generator) -> View:
        """Downsample `first`, and fill the rest of the tile with images of its scene class."""
        side = round(TILE_SIZE * np.exp(rng.uniform(*np.log(MOSAIC_SCALE_RANGE))))
        column_count = math.ceil(TILE_SIZE / side)
        candidates = self._images_by_scene[first.scene]
        rows = rng.integers(len(candidates), size=column_count**2 - 1)
        canvas = Image.new("RGB", (TILE_SIZE, TILE_SIZE))
        objects: set[str] = set()
        for index, image in enumerate([first, *(candidates[row] for row in rows)]):
            left, top = (side * cell for cell in divmod(index, column_count))
            pixels = _apply_random_dihedral(read_cached_image(image.path), rng)
            canvas.paste(Image.fromarray(pixels).resize((side, side)), (left, top))
            visible_area = min(TILE_SIZE - left, side) * min(TILE_SIZE - top, side)
            if visible_area > MIN_VISIBLE_FRACTION * side**2:
                objects |= image.objects
        pixels = _apply_random_dihedral(np.asarray(canvas), rng)
        return View(pixels, frozenset({first.scene}), frozenset(objects))


def draw_image_view(image: SceneImage, rng: Generator) -> View:
    """Return a geometrically augmented UCM image with all its labels."""
    pixels = _apply_random_affine(read_cached_image(image.path), rng, max_zoom=1.15)
    return View(pixels, frozenset({image.scene}), image.objects, image.captions)


def draw_site_view(path: Path, scenes: frozenset[int], rng: Generator) -> View:
    """Return a geometrically augmented NAIP image, whose objects are unknown."""
    return View(_apply_random_affine(read_cached_image(path), rng, max_zoom=1.35), scenes)


def _load_site_labels(sites: list[Site]) -> list[tuple[Path, frozenset[int]]]:
    """Label each site's later image, and its earlier image too if the site is unchanged."""
    scenes_by_site = defaultdict(set)
    for city, labels in tomllib.loads(SITE_SCENES_PATH.read_text(encoding="utf-8")).items():
        for scene_name, numbers in labels.items():
            for number in numbers:
                scenes_by_site[f"{city}_{number}"].add(SCENES.index(scene_name))
    return [
        (path, frozenset(scenes_by_site[site.name]))
        for site in sites
        if site.name in scenes_by_site
        for path in ((site.after, site.before) if site.label == "none" else (site.after,))
    ]


def _apply_random_dihedral(pixels: Pixels, rng: Generator) -> Pixels:
    return np.rot90(pixels, int(rng.integers(4)))[:, :: rng.choice([1, -1])].copy()


def _apply_random_affine(pixels: Pixels, rng: Generator, max_zoom: float) -> Pixels:
    """Flip an image, and in 70% of draws also rotate, translate and zoom it."""
    pixels = _apply_random_dihedral(pixels, rng)
    if rng.random() < 0.3:
        return pixels
    margin = TILE_SIZE // 3
    padded = Image.fromarray(np.pad(pixels, ((margin,) * 2, (margin,) * 2, (0, 0)), "symmetric"))
    scale = np.exp(-rng.uniform(-0.1, math.log(max_zoom)))
    angle = rng.uniform(0, math.pi / 2) * rng.integers(2)
    cosine = scale * math.cos(angle)
    sine = scale * math.sin(angle)
    half = TILE_SIZE / 2
    x, y = margin + half + rng.uniform(-16, 16, 2)
    affine = (cosine, -sine, x - half * (cosine - sine), sine, cosine, y - half * (sine + cosine))
    shape = (TILE_SIZE, TILE_SIZE)
    return np.array(
        padded.transform(shape, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    )


def _draw_blank_tile(rng: Generator) -> Pixels:
    """Synthesize a tile with no scene: cloud, haze, deep water or noise."""
    grid_size = int(rng.choice([1, 2, 4, 8, 16, TILE_SIZE]))
    colour = rng.uniform(0, 255) + rng.normal(0, rng.uniform(0, 40), 3)
    texture = rng.normal(0, rng.uniform(0, 60), (grid_size, grid_size, rng.choice([1, 3])))
    coarse = Image.fromarray((colour + texture).clip(0, 255).astype(np.uint8))
    smooth = np.asarray(coarse.resize((TILE_SIZE, TILE_SIZE), Image.Resampling.BICUBIC))
    noise = rng.normal(0, rng.uniform(0, 3), (TILE_SIZE, TILE_SIZE, 1))
    return np.asarray((smooth + noise).clip(0, 255), np.uint8)
