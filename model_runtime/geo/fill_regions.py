"""Tells a region of nearly black or nearly white fill from a shadow, a roof, water or snow.

A fill is flat and grey, has a simple outline, cuts through the ground without a gradual
transition, and is large or reaches the edge of the imagery. Lengths are in pixels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from model_runtime.geo.morphology import Mask, dilate_mask, has_block

CONTEXT_PIXELS = 128
"""The margin around a window that decides on a region which the window cuts."""
RING_PIXELS = 8
"""The width of the surroundings with which a region is compared."""

MIN_BORDER_RUN = 20
MIN_OPEN_THICKNESS = 120
"""The certain thickness of a region that continues beyond the block."""
MIN_FULL_EDGE_CONTACT = 200
MIN_CERTAIN_OPEN_CONTACT = 48
MIN_SLIVER_LENGTH = 250
MAX_SLIVER_THICKNESS = 16
MAX_SLIVER_PERIMETER_RATIO = 1.25
MAX_SIMPLE_PERIMETER_RATIO = 2
"""The perimeter over that of the bounding box: 1 for a line or a disc, more for joined shadows."""
MIN_RAGGED_THICKNESS = 48
MAX_RAGGED_RECTANGULARITY = 0.85

MIN_EDGE_RATIO = 0.8
"""The contrast to the fill beside a region, over that further away, at a sharp cut."""
MIN_SHADOW_FRACTION = 0.2
MIN_SHADOW_OFFSET = 0.6
"""From the region's centre to the centroid of its shadow, in half-widths of the region."""
MAX_SHADOW_BRIGHTNESS = 0.4
"""Relative to the median of the block."""
MAX_RINGING_PIXELS = 4
RINGING_TOLERANCE_FACTOR = 3


@dataclass(frozen=True)
class SizeLimits:
    """The sizes from which a flat region is a gap.

    Attributes:
        certain_thickness: The side of an inscribed square that no shadow or roof reaches.
        thickness: That side for a region with a sharp edge.
        edge_contact: The length along the edge of the imagery, for a region with a sharp edge.
    """

    certain_thickness: int
    thickness: int
    edge_contact: int


SIZE_LIMITS = {
    # (is_white, is_declared)
    (False, False): SizeLimits(96, 32, 48),
    (False, True): SizeLimits(96, 24, 1),
    (True, False): SizeLimits(160, 96, 128),
    (True, True): SizeLimits(160, 48, 48),
}


@dataclass(frozen=True)
class Fill:
    """A value that may fill a raster's gaps.

    Attributes:
        level: The value in every band.
        tolerance: The largest deviation from it, through noise or lossy compression.
        is_declared: Whether `level` is a nodata value, so that less evidence suffices.
    """

    level: float
    tolerance: float
    is_declared: bool

    @property
    def is_white(self) -> bool:
        """Whether the level is the top of the value range."""
        return self.level > 0

    @property
    def limits(self) -> SizeLimits:
        """The sizes from which a region of this fill is a gap."""
        return SIZE_LIMITS[self.is_white, self.is_declared]

    def compute_distance(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the largest deviation (H, W) from the level among the bands (B, H, W)."""
        if values.dtype != np.uint8:
            values = np.abs(values.astype(np.float32) - self.level)
        elif self.is_white:
            values = ~values
        distance: NDArray[Any] = values[0] if len(values) == 1 else values.max(axis=0)
        return distance


@dataclass(frozen=True)
class Canvas:
    """A block's arrays, with a margin of `RING_PIXELS`.

    Attributes:
        fill: The fill that is searched for.
        values: The raster's values (B, H, W).
        distance: Their deviation (H, W) from the fill's level.
        valid: False in the margin, and where the raster marks a gap beyond doubt.
        is_unread: The part of the margin into which the raster continues.
    """

    fill: Fill
    values: NDArray[Any]
    distance: NDArray[Any]
    valid: Mask
    is_unread: Mask

    @cached_property
    def ground_distance(self) -> float:
        """The median deviation from the fill's level, among the pixels that are not near it."""
        distances = self.distance[::4, ::4][self.valid[::4, ::4]]
        distances = distances[distances > self.fill.tolerance]
        return float(np.median(distances)) if distances.size else 0.0


class FillRegion:
    """A connected region near the level of a fill.

    Args:
        canvas: The block that contains it.
        area: The slices of `canvas` that hold the region and a margin of `RING_PIXELS`.
        mask: The region within `area`.
    """

    def __init__(self, canvas: Canvas, area: tuple[slice, ...], mask: Mask) -> None:
        self.area = area
        self.mask = mask
        self._canvas = canvas
        self._fill = canvas.fill
        self._values = canvas.values[(slice(None), *area)]
        self._distance = canvas.distance[area]
        self._valid = canvas.valid[area]
        adjacent = dilate_mask(mask, 1)
        self._open_contact = np.count_nonzero(adjacent & canvas.is_unread[area])
        self._edge_contact = np.count_nonzero(adjacent & ~self._valid & ~canvas.is_unread[area])
        self.length = max(mask.shape) - 2 * RING_PIXELS

    @property
    def has_simple_outline(self) -> bool:
        """False where shadows have joined each other, or have joined a gap."""
        return self._perimeter_ratio <= MAX_SIMPLE_PERIMETER_RATIO

    def is_gap(self) -> bool:
        """Return whether the region is a gap on the evidence of this block."""
        limits = self._fill.limits
        certain_thickness = limits.certain_thickness
        if self._open_contact >= MIN_OPEN_THICKNESS:
            certain_thickness = min(certain_thickness, MIN_OPEN_THICKNESS)
        if self._is_thick(certain_thickness) or self._edge_contact >= MIN_FULL_EDGE_CONTACT:
            return self._is_flat
        if self._edge_contact >= limits.edge_contact:
            return self._has_sharp_edge and self._is_flat
        is_hole = self._is_thick(limits.thickness) or self._is_ragged() or self.is_sliver()
        return is_hole and self._has_sharp_edge and self._is_flat and not self._casts_shadow()

    def is_sliver(self) -> bool:
        """Return whether the region is a long, thin line, such as a crack between two sheets."""
        return (
            self.length >= MIN_SLIVER_LENGTH
            and self._perimeter_ratio <= MAX_SLIVER_PERIMETER_RATIO
            and not self._is_thick(MAX_SLIVER_THICKNESS)
        )

    def may_continue_as_gap(self) -> bool:
        """Return whether the block cuts the region, and nothing so far rules out a gap."""
        if self._open_contact >= MIN_CERTAIN_OPEN_CONTACT:
            return True
        min_contact = 1 if self.length >= CONTEXT_PIXELS else MIN_BORDER_RUN
        return bool(self._open_contact >= min_contact) and self._has_sharp_edge and self._is_flat

    def include_ringing(self) -> Mask:
        """Return the region with the fringe that lossy compression or resampling adds to it."""
        if self._is_exact:
            return self.mask
        is_fringe = self._distance <= RINGING_TOLERANCE_FACTOR * self._fill.tolerance
        grown = self.mask
        for _ in range(MAX_RINGING_PIXELS):
            grown = dilate_mask(grown, 1) & is_fringe & self._valid
        return dilate_mask(grown, 1)

    def _is_thick(self, size: int) -> bool:
        return min(self.mask.shape) - 2 * RING_PIXELS >= size and has_block(self.mask, size)

    @cached_property
    def _perimeter_ratio(self) -> float:
        perimeter = sum(np.count_nonzero(np.diff(self.mask, axis=axis)) for axis in (0, 1))
        return float(perimeter / (2 * (sum(self.mask.shape) - 4 * RING_PIXELS)))

    @cached_property
    def _is_exact(self) -> bool:
        distances = self._distance[self.mask]
        return bool(distances.min() == distances.max())

    @cached_property
    def _is_flat(self) -> bool:
        """Whether the region is grey and without shading, unlike dark water and snow."""
        distances = self._distance[self.mask]
        if 2 * np.count_nonzero(distances == 0) > len(distances):
            return True
        # Means over blocks suppress noise, but not shading.
        height, width = (side // 4 for side in self.mask.shape)
        crop = np.s_[..., : 4 * height, : 4 * width]
        is_inside = self.mask[crop].reshape(height, 4, width, 4).all(axis=(1, 3))
        if is_inside.any():
            blocks = self._values[crop].reshape(-1, height, 4, width, 4).swapaxes(2, 3)
            colors = blocks[:, is_inside].mean(axis=(2, 3))
        else:
            colors = self._values[:, self.mask].astype(float)
        lower, upper = np.percentile(colors.mean(axis=0), (25, 75))
        chroma = np.ptp(np.median(colors, axis=1))
        return bool(
            upper - lower <= self._fill.tolerance / 10 and chroma <= self._fill.tolerance / 5
        )

    @cached_property
    def _rings(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The deviations from the fill's level beside the region, and `RING_PIXELS` from it."""
        # Lossy compression blurs the first pixel.
        inner = dilate_mask(self.mask, 0 if self._is_exact else 1)
        outer = dilate_mask(self.mask, RING_PIXELS - 1)
        near, far = (
            self._distance[dilate_mask(mask, 1) & ~mask & self._valid] for mask in (inner, outer)
        )
        return near, far

    @cached_property
    def _has_sharp_edge(self) -> bool:
        near, far = self._rings
        if not (near.size and far.size):
            return True
        expected = float(np.median(far))
        if not self._fill.is_white:
            # Among shadows, the far ring is dark too.
            expected = max(expected, MIN_EDGE_RATIO * self._canvas.ground_distance)
        return bool(np.median(near) >= MIN_EDGE_RATIO * expected)

    def _casts_shadow(self) -> bool:
        """Return whether the region is white, and has very dark pixels along one side."""
        if not self._fill.is_white:
            return False
        ring = dilate_mask(self.mask, 3) & ~self.mask & self._valid
        brightness = self._fill.level - self._canvas.ground_distance
        is_dark = ring & (self._distance > self._fill.level - MAX_SHADOW_BRIGHTNESS * brightness)
        if np.count_nonzero(is_dark) <= MIN_SHADOW_FRACTION * np.count_nonzero(ring):
            return False
        half_size = np.array(self.mask.shape) / 2
        offset = (np.argwhere(is_dark).mean(axis=0) - half_size) / (half_size - RING_PIXELS)
        return bool(np.linalg.norm(offset) >= MIN_SHADOW_OFFSET)

    def _is_ragged(self) -> bool:
        """Return whether the region is thick, whole within the block, and unlike a rectangle."""
        if self._open_contact or not self._is_thick(MIN_RAGGED_THICKNESS):
            return False
        outline = np.argwhere(self.mask & dilate_mask(~self.mask, 1))
        rectangle = shapely.oriented_envelope(shapely.multipoints(outline))
        return bool(np.count_nonzero(self.mask) < MAX_RAGGED_RECTANGULARITY * rectangle.area)
