"""Copy-paste augmentation that builds, demolishes and rebuilds.

Every operation has a decoy that leaves the same seams but no change, so that a seam alone
predicts nothing.
"""

import cv2
import numpy as np
from numpy.random import Generator

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.training.data.imagery.labels import (
    BARE,
    GRASS,
    GROUND,
    PAVING,
    TREES,
    Mask,
    dilate,
    label_components,
)
from model_runtime.training.data.imagery.photometric import match_mean_colour
from model_runtime.training.data.imagery.sample import LabelledImage, Sample
from model_runtime.training.data.imagery.textures import TextureBank

MIN_COMPONENT_PIXELS = 50
LOT_COVERS = (BARE, BARE, BARE, GRASS, GRASS, GRASS, PAVING, PAVING, TREES, GROUND, GROUND)


def select_buildings(buildings: Mask, rng: Generator, excluded: Mask | None = None) -> Mask:
    """Return a few components of `buildings`, or a random fraction, that avoid `excluded`."""
    count, component_ids = label_components(buildings)
    sizes = np.bincount(component_ids[buildings], minlength=count)
    if excluded is not None:
        sizes[component_ids[excluded & buildings]] = 0
    candidates = np.flatnonzero(sizes >= MIN_COMPONENT_PIXELS)
    limit = rng.choice([1, 1, 2, 3, 1 + int(rng.random() * len(candidates))])
    # Large buildings are rare and vary most, so they are preferred.
    order = np.argsort(rng.exponential(size=len(candidates)) / np.sqrt(sizes[candidates]))
    is_selected = np.zeros(count, bool)
    is_selected[candidates[order[:limit]]] = True
    return is_selected.take(component_ids)


def erase_buildings(sample: Sample, textures: TextureBank, rng: Generator) -> None:
    """Cover some unchanged buildings on the earlier date with ground, which makes them new."""
    buildings = sample.after.buildings
    selected = select_buildings(buildings, rng, excluded=sample.after.change != 0)
    lot = dilate(selected, int(rng.integers(4, 13))) & ~dilate(buildings & ~selected, 1)
    _fill_with_ground(sample.before, lot, textures, rng)
    sample.after.change[selected] = 1


def add_decoy_patches(sample: Sample, textures: TextureBank, rng: Generator) -> None:
    """Cover some open ground of one date with other ground, which is no change."""
    patches = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    for _ in range(rng.integers(1, 4)):
        box = (rng.uniform(0, TILE_SIZE, 2), rng.uniform(18, 70, 2), rng.uniform(0, 90))
        cv2.fillConvexPoly(patches, cv2.boxPoints(box).astype(np.int32), 1)  # type: ignore[arg-type]
    occupied = sample.before.possible_buildings | sample.after.possible_buildings
    region = patches.view(np.bool_) & ~dilate(occupied, 2) & (sample.ground_change == 0)
    _fill_with_ground(sample.dates[rng.integers(2)], region, textures, rng)


def paste_buildings(sample: Sample, donor: LabelledImage, rng: Generator) -> None:
    """Paste buildings of `donor` onto open ground: on the later date or, as a decoy, on both."""
    occupied = dilate(sample.before.possible_buildings | sample.after.possible_buildings, 2)
    selected = select_buildings(donor.buildings, rng, excluded=occupied)
    paste_footprints(sample.after, donor, selected, rng)
    sample.ground_change[selected] = 0
    if rng.random() < 0.35:
        paste_footprints(sample.before, donor, selected, rng)
    else:
        sample.after.change[selected] = 1


def replace_buildings(
    sample: Sample, donor: LabelledImage, textures: TextureBank, rng: Generator
) -> None:
    """Paste buildings of `donor` on the later date, and demolish whatever stood there."""
    selected = select_buildings(donor.buildings, rng)
    site = dilate(selected, 2)
    demolished = _find_touching(sample.before.buildings, site)
    cleared = demolished | _find_touching(sample.after.buildings, site)
    remaining = sample.after.buildings & ~cleared
    _fill_with_ground(sample.after, dilate(cleared, 4) & ~remaining, textures, rng)
    paste_footprints(sample.after, donor, selected, rng)
    sample.before.change[demolished] = 1
    sample.after.change[selected] = 1
    sample.ground_change[selected] = 0


def recolour_roofs(image: LabelledImage, rng: Generator) -> None:
    """Give some roofs another colour, which is no change of building."""
    selected = select_buildings(image.buildings, rng)
    contrast = rng.uniform(0.5, 1.1)
    colour = rng.uniform(55, 235) + rng.uniform(-1, 1) * np.array([32, 0, -24])
    offset = colour - contrast * np.array(cv2.mean(image.pixels, selected.view(np.uint8))[:3])
    recoloured = cv2.transform(image.pixels, np.column_stack([contrast * np.eye(3), offset]))
    cv2.copyTo(recoloured, selected.view(np.uint8), image.pixels)


def paste_footprints(
    image: LabelledImage, donor: LabelledImage, footprints: Mask, rng: Generator
) -> None:
    """Copy `footprints` of `donor` with a margin, and cast a shadow in a random direction."""
    margin = dilate(footprints, int(rng.integers(1, 6))) & ~donor.possible_buildings
    pixels = match_mean_colour(donor.pixels, image.pixels, rng.uniform(0, 0.4))
    region = footprints | (margin & ~image.possible_buildings)
    image.blend(LabelledImage(pixels, donor.cover, donor.change), region, rng.uniform(0.5, 1))
    offset = np.column_stack([np.eye(2), rng.normal(0, 4, 2)])
    shadow = cv2.warpAffine(footprints.astype(np.float32), offset, (TILE_SIZE, TILE_SIZE))
    opacity = np.asarray(shadow) * ~footprints * np.float32(rng.uniform(0.2, 0.8))
    image.blend_pixels(np.full_like(image.pixels, 18), opacity)


def _find_touching(buildings: Mask, region: Mask) -> Mask:
    count, component_ids = label_components(buildings)
    is_touching = np.zeros(count, bool)
    is_touching[component_ids[region & buildings]] = True
    return is_touching.take(component_ids)


def _fill_with_ground(
    image: LabelledImage, region: Mask, textures: TextureBank, rng: Generator
) -> None:
    ground = textures.sample_tile(LOT_COVERS[rng.integers(len(LOT_COVERS))], rng)
    ground.pixels = match_mean_colour(ground.pixels, image.pixels, rng.uniform(0.2, 0.9))
    image.blend(ground, region, rng.uniform(0.6, 2.5))
