"""Composed changes of land cover: floods, clearings, paving and roads."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from model_runtime.core.tiles import TILE_SIZE
from model_runtime.training.data.imagery.labels import (
    BARE,
    GRASS,
    PAVING,
    ROAD,
    TREES,
    UNKNOWN,
    WATER,
    Mask,
    Plane,
    dilate,
)
from model_runtime.training.data.imagery.photometric import (
    add_noise,
    match_mean_colour,
    sample_fractal_noise,
)
from model_runtime.training.data.imagery.sample import LabelledImage, Sample
from model_runtime.training.data.imagery.textures import TextureBank

# Groups of covers between which ground has changed, in either direction. Grass that turns to bare
# soil is left unknown, since a harvest looks the same.
TRANSITIONS = (
    (WATER, TREES | GRASS | BARE | ROAD | PAVING),
    (ROAD | PAVING, TREES | GRASS | BARE | WATER),
    (TREES, GRASS | BARE | ROAD | PAVING | WATER),
)
STABLE_GROUPS = (WATER, TREES, GRASS, BARE, ROAD | PAVING)
NEW_COVERS = (WATER, WATER, WATER, BARE, BARE, BARE, PAVING, PAVING, GRASS, TREES)
FLOOD_COLOURS = np.array([(135, 118, 88), (112, 108, 82), (160, 138, 105), (78, 84, 70)])


def replace_cover(sample: Sample, textures: TextureBank, rng: Generator) -> None:
    """Spread one cover over open ground of the later date or, as a decoy, of both dates."""
    cover = NEW_COVERS[rng.integers(len(NEW_COVERS))]
    if cover not in textures:
        return
    region = _sample_region(rng) & ~_find_occupied(sample)
    if cover == WATER and rng.random() < 0.5:
        # Crowns stand above a flood.
        region &= sample.after.cover != TREES
    is_decoy = rng.random() < 0.25
    for date in sample.dates if is_decoy else [sample.after]:
        texture = textures.sample_tile(cover, rng)
        if cover == WATER and rng.random() < 0.45:
            colour = FLOOD_COLOURS[rng.integers(len(FLOOD_COLOURS))] + rng.uniform(-10, 10)
            texture.pixels = match_mean_colour(texture.pixels, colour[None, None].astype("u1"), 1)
        date.blend(texture, region, rng.uniform(0.6, 2.5))
    if is_decoy:
        sample.ground_change[region] = 0
    else:
        _label_transitions(sample, region)


def replace_earlier_image(sample: Sample, donor: LabelledImage, rng: Generator) -> None:
    """Copy all or part of `donor` to the earlier date. Every building in that part changes."""
    is_whole = rng.random() < 0.5
    region = np.ones_like(donor.buildings) if is_whole else _sample_region(rng)
    sample.before.blend(donor, region, rng.uniform(0.5, 2))
    for date in sample.dates:
        date.change[region] = 0
        date.change[region & date.possible_buildings] = UNKNOWN
        date.change[region & date.buildings] = 1
    _label_transitions(sample, region)


def _label_transitions(sample: Sample, region: Mask) -> None:
    """Label the ground of `region` by `TRANSITIONS`, in either direction of time."""
    before, after = (date.cover[region] for date in sample.dates)
    sample.ground_change[region] = _build_transition_table()[before, after]


@cache
def _build_transition_table() -> Plane:
    """Return the label of ground change for each pair of partial cover labels, (256, 256)."""
    labels = np.arange(256)
    table = np.full((256, 256), UNKNOWN, np.uint8)
    cases = [(*groups, 1) for groups in TRANSITIONS] + [(g, g, 0) for g in STABLE_GROUPS]
    for first, second, label in cases:
        matches = np.outer((labels | first) == first, (labels | second) == second)
        table[matches | matches.T] = label
    return table


def add_road(sample: Sample, textures: TextureBank, rng: Generator) -> None:
    """Draw a street or a highway on the later date or, as a decoy, on both dates."""
    along = np.linspace(-0.3, 1.3, 16)
    ends = rng.uniform(0.05, 0.95, 2)
    bend = rng.uniform(-0.8, 0.8) * rng.integers(2)
    across = ends[0] + (ends[1] - ends[0]) * along + bend * along * (1 - along)
    course = (np.column_stack([along, across]) * TILE_SIZE).astype(np.int32)[
        :, :: rng.choice([1, -1])
    ]
    is_highway = rng.random() < 0.4
    width = int(rng.integers(28, 70) if is_highway else rng.integers(10, 24))
    surface = _draw_stripe(course, width)
    verge = _draw_stripe(course, width + int(rng.integers(4, 30)))
    if (verge & _find_occupied(sample)).any():
        return
    is_decoy = rng.random() < 0.35
    has_verge = rng.random() < 0.5
    sample.ground_change[verge if has_verge else surface] = 0 if is_decoy else UNKNOWN
    if not is_decoy:
        sample.ground_change[surface & ((sample.before.cover & ROAD) == 0)] = 1
    for date in sample.dates if is_decoy else [sample.after]:
        if has_verge:
            date.blend(textures.sample_tile(BARE, rng), verge, 2)
        date.blend(_render_road(course, width, is_highway, rng), surface, 0.7)


def _render_road(
    course: NDArray[np.int32], width: int, is_highway: bool, rng: Generator
) -> LabelledImage:
    """Render nested stripes, which give edge lines, lane lines and a median."""
    tone = rng.uniform(60, 205) + rng.uniform(-0.3, 1) * np.array([12, 0, -14])
    pixels = np.full((TILE_SIZE, TILE_SIZE, 3), tone, np.uint8)
    paint = tone + rng.uniform(10, 50)
    for lane_width in range(width - 2, 8, -14):
        cv2.polylines(pixels, [course], False, paint.tolist(), lane_width, cv2.LINE_AA)
        lane = tone + rng.uniform(-6, 6)
        cv2.polylines(pixels, [course], False, lane.tolist(), lane_width - 2, cv2.LINE_AA)
    if is_highway:
        median = (tone * rng.uniform(0.5, 1.3)).tolist()
        cv2.polylines(pixels, [course], False, median, int(rng.integers(2, 7)), cv2.LINE_AA)
    return LabelledImage.from_pixels(add_noise(pixels, rng.uniform(1, 5), rng), ROAD)


def _draw_stripe(course: NDArray[np.int32], width: int) -> Mask:
    canvas = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
    cv2.polylines(canvas, [course], False, 1, width)
    return canvas.view(np.bool_)


def _sample_region(rng: Generator) -> Mask:
    """Return a natural outline or a parcel, from a tenth of the tile to all of it."""
    if rng.random() < 0.35:
        canvas = np.zeros((TILE_SIZE, TILE_SIZE), np.uint8)
        box = (rng.uniform(0, TILE_SIZE, 2), rng.uniform(70, 260, 2), rng.uniform(0, 90))
        cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), 1)  # type: ignore[arg-type]
        return canvas.view(np.bool_)
    heights = sample_fractal_noise(rng, int(rng.integers(2, 4)), rng.uniform(0.2, 0.45))
    return np.less_equal(heights, np.quantile(heights[::8, ::8], min(1, rng.uniform(0.1, 1.15))))


def _find_occupied(sample: Sample) -> Mask:
    return dilate(sample.before.possible_buildings | sample.after.possible_buildings, 1)
