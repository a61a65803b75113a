"""Aligns registered buildings with the image, and measures the image under them."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.special import expit

from model_runtime.core.tiles import Floats
from model_runtime.geo.grid import Grid
from model_runtime.geo.shapes import Shapes
from model_runtime.pipeline.register.appearance import (
    APPEARANCE_STRIDE,
    fit_roof_odds,
    get_texture_bins,
)
from model_runtime.pipeline.register.boxes import iterate_squares, pad_box
from model_runtime.pipeline.register.index import Registered, translate_outlines
from model_runtime.pipeline.register.sampling import Samples, sample_interiors
from model_runtime.pipeline.register.scanline import fill_polygons
from model_runtime.pipeline.register.tile_store import LOGIT_BY_CODE, NOT_VISIBLE_CODE, StoredTiles

BLOCK_TILES = 2
"""The side of a block, whose buildings share a shift and an appearance model."""
MAX_OVERHANG_PIXELS = 224
"""An outline is sampled only this far beyond its block, so that a halo of one tile contains it."""

MAX_SHIFT_M = 4
SHIFT_STEP_M = 1
COMMON_SHIFT_PENALTY = 0.02
"""The summed probability that the buildings of a block must gain, per squared metre of shift."""
OWN_SHIFT_PENALTY = 0.01
"""The mean probability that a building must gain, per squared metre from the common shift."""

MIN_EXAMPLE_LOGIT = -1.5
"""A registered pixel is an example of a roof only if its building logit is above this."""

SUPPORT_FEATURES = (
    "mean_logit",
    "aligned_probability",
    "log_area",
    "roof_odds",
    "inner_texture",
    "block_logit",
)
"""The gradient along the outline is no feature: a cleared site has one, as a roof does."""

_PROBABILITY_BY_CODE = expit(LOGIT_BY_CODE)
_STEPS_M = np.arange(-MAX_SHIFT_M, MAX_SHIFT_M + 1, SHIFT_STEP_M)
_LATTICE_M = np.stack(np.meshgrid(_STEPS_M, _STEPS_M), axis=-1).reshape(-1, 2)
_SHIFTS_M = _LATTICE_M[np.hypot(*_LATTICE_M.T) <= MAX_SHIFT_M + SHIFT_STEP_M / 2]


class Alignment(NamedTuple):
    """The translations, in grid pixels, that fit N registered buildings to the roofs.

    Attributes:
        samples: The unshifted points inside the buildings.
        common_shift: The translation (2,) that they share.
        shifts: Each building's own translation, which includes the common one, (N, 2).
        scores: The mean probability at `shifts`, less the penalty, (N,).
    """

    samples: Samples
    common_shift: NDArray[np.int64]
    shifts: NDArray[np.int64]
    scores: NDArray[np.float64]


class Support(NamedTuple):
    """The image's evidence for N registered buildings.

    Attributes:
        visible_fractions: The part of each that is neither in a gap nor under cloud, (N,).
        areas_m2: The ground areas, (N,).
        features: The values of `SUPPORT_FEATURES`, (N, F).
    """

    visible_fractions: NDArray[np.float64]
    areas_m2: NDArray[np.float64]
    features: NDArray[np.float64]


class BlockSupport(NamedTuple):
    """The results for the N buildings whose centre is in one block.

    Attributes:
        tile_ids: The block's selected tiles.
        keys: The buildings' index keys, (N,).
        shifts: See `Alignment.shifts`.
        roof_odds: The block's result of `fit_roof_odds`.
    """

    tile_ids: list[int]
    keys: NDArray[np.int64]
    shifts: NDArray[np.int64]
    roof_odds: Floats
    support: Support


def measure_blocks(
    grid: Grid, tile_ids: list[int], tiles: StoredTiles, nearby: Registered, pixel_size: float
) -> list[BlockSupport]:
    """Align and measure the registered buildings of each block of `tile_ids` that has any.

    Args:
        grid: The grid that contains the tiles.
        tile_ids: The selected tiles of some whole blocks.
        tiles: Those tiles, with a halo of one tile.
        nearby: The buildings that meet the blocks.
        pixel_size: The ground pixel size in metres.
    """
    outlines = nearby.parse_outlines(is_aligned=False)
    tree = shapely.STRtree(outlines)
    blocks = []
    for box, block_tile_ids in iterate_squares(grid, np.array(tile_ids), BLOCK_TILES):
        is_own = np.isin(nearby.tile_ids, block_tile_ids)
        if not is_own.any():
            continue
        alignment = align_buildings(outlines[is_own], box, tiles, pixel_size)
        shifts = np.tile(alignment.common_shift, (len(outlines), 1))
        shifts[is_own] = alignment.shifts
        rows = tree.query(shapely.box(*box))
        roof_odds = _fit_appearance(translate_outlines(outlines[rows], shifts[rows]), box, tiles)
        support = measure_support(outlines[is_own], alignment, tiles, roof_odds, pixel_size)
        keys = nearby.keys[is_own]
        blocks.append(BlockSupport(block_tile_ids, keys, alignment.shifts, roof_odds, support))
    return blocks


def _fit_appearance(outlines: Shapes, box: NDArray[np.int64], tiles: StoredTiles) -> Floats:
    logit_codes = tiles.logits.read_window(box)[::APPEARANCE_STRIDE, ::APPEARANCE_STRIDE]
    is_registered = fill_polygons(outlines, box, APPEARANCE_STRIDE)
    # Without this condition, a demolished building's ground would be the example of a roof.
    is_roof = is_registered & (logit_codes > np.searchsorted(LOGIT_BY_CODE, MIN_EXAMPLE_LOGIT))
    is_labelled = (logit_codes != NOT_VISIBLE_CODE) & (is_roof | ~is_registered)
    return fit_roof_odds(tiles.appearance.read_window(box)[is_labelled], is_roof[is_labelled])


def align_buildings(
    outlines: Shapes, block: NDArray[np.int64], tiles: StoredTiles, pixel_size: float
) -> Alignment:
    """Search the translations that maximise the building probability inside `outlines`.

    The common shift is estimated first, and is the prior of each building's own shift. So a
    demolished building does not move onto its neighbour's roof as easily.

    Args:
        outlines: Polygons (N,), N > 0, in grid pixels.
        block: The box that contains their centres.
        tiles: The image's tiles.
        pixel_size: The ground pixel size in metres.
    """
    samples = sample_interiors(outlines, pad_box(block, MAX_OVERHANG_PIXELS))
    shifts = np.rint(_SHIFTS_M / pixel_size).astype(np.int64)
    box = pad_box(
        np.append(samples.points.min(axis=0), samples.points.max(axis=0) + 1), shifts.max()
    )
    window = tiles.logits.read_window(box)
    strides = np.array([1, window.shape[1]])
    # The code of every point at every shift, (P, S).
    codes = window.take(((samples.points - box[:2]) @ strides)[:, None] + shifts @ strides)
    is_visible = codes != NOT_VISIBLE_CODE
    probabilities = samples.compute_means(_PROBABILITY_BY_CODE.take(codes), is_visible)
    common_penalties = COMMON_SHIFT_PENALTY * (_SHIFTS_M**2).sum(axis=1)
    common = np.argmax(probabilities.sum(axis=0) - common_penalties)
    scores = probabilities - OWN_SHIFT_PENALTY * ((_SHIFTS_M - _SHIFTS_M[common]) ** 2).sum(axis=1)
    return Alignment(samples, shifts[common], shifts[scores.argmax(axis=1)], scores.max(axis=1))


def measure_support(
    outlines: Shapes, alignment: Alignment, tiles: StoredTiles, roof_odds: Floats, pixel_size: float
) -> Support:
    """Measure the image under the buildings of `align_buildings`, given the block's `roof_odds`."""
    samples = alignment.samples
    points = samples.points + alignment.common_shift
    logits = LOGIT_BY_CODE[tiles.logits.read_points(points)]
    is_visible = np.isfinite(logits)
    mean_logits = samples.compute_means(logits, is_visible)
    appearance = tiles.appearance.read_points(points)
    areas_m2 = shapely.area(outlines) * pixel_size**2
    features = [
        mean_logits,
        alignment.scores,
        np.log(areas_m2.clip(1)),
        samples.compute_means(roof_odds[appearance], is_visible),
        samples.compute_means(get_texture_bins(appearance), is_visible),
        # How well the model sees this block's roofs. A demolished estate must not count against it.
        np.full(len(outlines), max(np.median(mean_logits), 0)),
    ]
    # A shift must not move a building out from under a cloud.
    is_visible &= tiles.logits.read_points(samples.points) != NOT_VISIBLE_CODE
    visible_fractions = np.bincount(samples.rows, is_visible) / np.bincount(samples.rows)
    return Support(visible_fractions, areas_m2, np.column_stack(features))
