"""Finds the gaps that are filled with nearly black or nearly white: collars, holes and slivers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from model_runtime.geo.fill_regions import (
    CONTEXT_PIXELS,
    MIN_BORDER_RUN,
    MIN_RAGGED_THICKNESS,
    MIN_SLIVER_LENGTH,
    RING_PIXELS,
    Canvas,
    Fill,
    FillRegion,
)
from model_runtime.geo.morphology import Mask, dilate_mask, has_block

MIN_AREA = 48
OPENING_RADIUS = 8
"""An opening of this radius separates a gap from the shadows that touch it."""
MIN_THICK_FRACTION = 0.95
"""A region of which the opening keeps this much is ragged, rather than joined to shadows."""

_INTERIOR = (slice(RING_PIXELS, -RING_PIXELS),) * 2
_SIDES = (np.s_[0, :], np.s_[-1, :], np.s_[:, 0], np.s_[:, -1])
_MARGINS = (
    np.s_[:RING_PIXELS, :],
    np.s_[-RING_PIXELS:, :],
    np.s_[:, :RING_PIXELS],
    np.s_[:, -RING_PIXELS:],
)


@dataclass(frozen=True)
class Block:
    """The values of a window.

    Attributes:
        values: The raster's values (B, H, W).
        valid: False (H, W) where the raster marks a gap beyond doubt.
        is_open: Whether the raster continues beyond the top, bottom, left and right side.
    """

    values: NDArray[Any]
    valid: Mask
    is_open: tuple[bool, bool, bool, bool]


def find_gaps(block: Block, fill: Fill) -> tuple[Mask | None, bool]:
    """Find the gaps of `block` that hold `fill`.

    Returns:
        Their mask (H, W), or None if there are none; and whether a region that the block cuts
        may prove to be a gap in a wider block.
    """
    # One band rules out most blocks.
    distance = fill.compute_distance(block.values[len(block.values) // 2][None])
    # A Python float would make NumPy convert 8-bit values to floating point.
    tolerance = distance.dtype.type(fill.tolerance)
    if np.count_nonzero(distance <= tolerance) < MIN_AREA:
        return None, False
    distance = fill.compute_distance(block.values)
    is_near = (distance <= tolerance) & block.valid
    if not _may_hold_gap(is_near, distance, fill):
        return None, False
    canvas = _create_canvas(block, distance, fill)
    gaps = np.zeros(canvas.valid.shape, bool)
    needs_context = False
    for region in _iterate_candidates(canvas, np.pad(is_near, RING_PIXELS)):
        if region.is_gap():
            gaps[region.area] |= region.include_ringing()
        else:
            needs_context = needs_context or region.may_continue_as_gap()
    return (gaps[_INTERIOR] if gaps.any() else None), needs_context


def _may_hold_gap(is_near: Mask, distance: NDArray[Any], fill: Fill) -> bool:
    """Return whether `is_near` runs along a side, is thick, or may hold a sliver."""
    if has_block(np.concatenate([is_near[side] for side in _SIDES]), MIN_BORDER_RUN):
        return True
    if has_block(is_near[::4, ::4].copy(), min(fill.limits.thickness, MIN_RAGGED_THICKNESS) // 4):
        return True
    is_exact = (distance == 0) & is_near
    return bool(np.count_nonzero(is_exact) >= CONTEXT_PIXELS) and any(
        has_block(is_exact.any(axis=axis), CONTEXT_PIXELS) for axis in (0, 1)
    )


def _create_canvas(block: Block, distance: NDArray[Any], fill: Fill) -> Canvas:
    valid = np.pad(block.valid, RING_PIXELS)
    is_unread = np.zeros_like(valid)
    for margin, is_open in zip(_MARGINS, block.is_open, strict=True):
        is_unread[margin] |= is_open
    values = np.pad(block.values, [(0, 0), *[(RING_PIXELS, RING_PIXELS)] * 2])
    return Canvas(fill, values, np.pad(distance, RING_PIXELS), valid, is_unread)


def _iterate_candidates(canvas: Canvas, is_near: Mask) -> Iterator[FillRegion]:
    """Yield the regions that may be gaps, without the shadows that have joined them."""
    for region in _iterate_regions(canvas, is_near):
        if region.length >= MIN_SLIVER_LENGTH:
            is_exact = region.mask & (canvas.distance[region.area] == 0)
            yield from filter(FillRegion.is_sliver, _iterate_regions(canvas, is_exact, region.area))
        if region.has_simple_outline:
            yield region
            continue
        opened = dilate_mask(~dilate_mask(~region.mask, OPENING_RADIUS), OPENING_RADIUS)
        # This restores the corners that the opening has cut off.
        for _ in range(OPENING_RADIUS if opened.any() else 0):
            opened = dilate_mask(opened, 1) & region.mask
        if np.count_nonzero(opened) >= MIN_THICK_FRACTION * np.count_nonzero(region.mask):
            yield region
        else:
            yield from _iterate_regions(canvas, opened, region.area)


def _iterate_regions(
    canvas: Canvas, mask: Mask, mask_area: tuple[slice, ...] = np.s_[0:, 0:]
) -> Iterator[FillRegion]:
    """Yield the connected regions of `mask`, which covers `mask_area` of `canvas`."""
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        if max(axis.stop - axis.start for axis in bounds) >= MIN_BORDER_RUN:
            crop = tuple(slice(s.start - RING_PIXELS, s.stop + RING_PIXELS) for s in bounds)
            area = tuple(
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(mask_area, crop, strict=True)
            )
            yield FillRegion(canvas, area, labels[crop] == label)
