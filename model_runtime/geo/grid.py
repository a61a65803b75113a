"""The tile grid on which a stack of rasters is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from model_runtime.core.errors import CoarseImageryError, GeoreferencingError, InvalidOptionError
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.geo.raster import Raster

MIN_RESOLUTION_METERS = 0.05

SCALE_TOLERANCE = 0.01
"""The relative scale error up to which a projection counts as true to scale."""

TILE_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * TILE_SIZE
"""The column and row of a tile's top-left, top-right, bottom-left and bottom-right corners."""


@dataclass(frozen=True)
class Grid:
    """A pixel frame that is divided into tiles, whose ids are in row-major order.

    Attributes:
        width: The extent of the reference raster, in grid pixels.
        height: The same, vertically.
        pixel_area: The ground area of a pixel in square metres, or None if it is unknown.
    """

    crs: CRS | None
    transform: Affine
    width: int
    height: int
    pixel_area: float | None

    @property
    def column_count(self) -> int:
        """The number of tiles in a row."""
        return math.ceil(self.width / TILE_SIZE)

    @property
    def row_count(self) -> int:
        """The number of tiles in a column."""
        return math.ceil(self.height / TILE_SIZE)

    def get_row_col(self, tile_id: int) -> tuple[int, int]:
        """Return a tile's row and column."""
        return divmod(tile_id, self.column_count)

    def get_tile_corners(self, tile_id: int) -> frames.Points:
        """Return a tile's `TILE_CORNERS` (4, 2) in grid pixels."""
        row, col = self.get_row_col(tile_id)
        corners: frames.Points = TILE_CORNERS + np.array([col, row], float) * TILE_SIZE
        return corners

    def get_tile_outline(self, tile_id: int) -> shapely.Polygon:
        """Return a tile's polygon in the grid's CRS."""
        ring = self.get_tile_corners(tile_id)[[0, 2, 3, 1]]
        return shapely.Polygon(frames.apply_affine(self.transform, ring))


def plan_grid(rasters: Sequence[Raster], pixel_sizes: PixelSizes, resolution: float | None) -> Grid:
    """Validate the rasters' georeferencing, and derive the grid from the first raster.

    Args:
        rasters: One or more rasters. Only the first determines the grid.
        pixel_sizes: The ground pixel sizes that the model accepts.
        resolution: The grid's pixel size in metres, or None to select it from `pixel_sizes`.

    Raises:
        InvalidOptionError: `resolution` is out of range, or the ground size is unknown.
        GeoreferencingError: The georeferencing is invalid, or only some rasters have it.
        CoarseImageryError: A raster's pixels are larger than `pixel_sizes.coarsest`.
    """
    if resolution is not None and not MIN_RESOLUTION_METERS <= resolution <= pixel_sizes.coarsest:
        raise InvalidOptionError(
            f"The resolution must be from {MIN_RESOLUTION_METERS} to {pixel_sizes.coarsest} m, "
            f"not {resolution}."
        )
    reference = rasters[0]
    if not reference.crs or not all(raster.crs for raster in rasters):
        return _plan_local_grid(rasters, pixel_sizes, resolution)
    ground_sizes = [_measure_pixel_size(raster, pixel_sizes) for raster in rasters]
    pixel_width, pixel_height = ground_sizes[0]

    transform = reference.transform
    if reference.crs.is_projected and _is_usable_as_grid(
        transform, ground_sizes[0], pixel_sizes, resolution
    ):
        pixel_area = pixel_width * pixel_height
        return Grid(reference.crs, transform, reference.width, reference.height, pixel_area)
    is_true_to_scale = _is_true_to_scale(reference, ground_sizes[0])
    crs = reference.crs if is_true_to_scale else _find_utm_crs(reference)
    return _plan_resampled_grid(
        reference, crs, crs.linear_units_factor[1], resolution or pixel_sizes.native
    )


def describe_coarse_pixels(name: str, pixel_size: float, pixel_sizes: PixelSizes) -> str | None:
    """Return why `pixel_size`, in metres, is too coarse for the model, or None if it is not."""
    if pixel_size <= pixel_sizes.coarsest * (1 + SCALE_TOLERANCE):
        return None
    return (
        f"{name} has {pixel_size:.3g} m pixels, but the model needs "
        f"{pixel_sizes.coarsest} m or finer to detect buildings; use finer imagery."
    )


def describe_ground_size(rasters: Sequence[Raster]) -> str | None:
    """Return what was assumed about the map unit of rasters that have only a geotransform."""
    reference = rasters[0]
    if not reference.has_transform or any(raster.crs or raster.local_crs for raster in rasters):
        return None
    pixel_size = frames.get_pixel_size(reference.transform)[0]
    if _find_meters_per_unit(rasters):
        return (
            f"The imagery has no CRS, so its pixel size of {pixel_size:.3g} is taken for metres; "
            "assign a CRS if the unit is another."
        )
    return (
        f"The imagery has no CRS, and its pixel size of {pixel_size:.3g} is unlikely to be metres, "
        "so it is not resampled and has no areas; assign a CRS."
    )


def _is_usable_as_grid(
    transform: Affine,
    ground_size: Sequence[float],
    pixel_sizes: PixelSizes,
    resolution: float | None,
) -> bool:
    min_size = (resolution or pixel_sizes.smallest) * (1 - SCALE_TOLERANCE)
    max_size = (resolution or pixel_sizes.largest) * (1 + SCALE_TOLERANCE)
    is_north_up = transform.b == transform.d == 0 and transform.a > 0 > transform.e
    return is_north_up and all(min_size <= size <= max_size for size in ground_size)


def _plan_local_grid(
    rasters: Sequence[Raster], pixel_sizes: PixelSizes, resolution: float | None
) -> Grid:
    """Plan the grid of rasters that have a local CRS, only a geotransform, or neither."""
    _check_same_georeferencing(rasters)
    reference = rasters[0]
    meters_per_unit = _find_meters_per_unit(rasters)
    if meters_per_unit is None:
        if resolution:
            raise InvalidOptionError(
                f"A resolution of {resolution} m needs rasters with a CRS, or with a world file "
                f"in metres; {reference.name} has neither."
            )
        return Grid(None, reference.transform, reference.width, reference.height, None)
    ground_sizes = [
        [size * meters_per_unit for size in frames.get_pixel_size(raster.transform)]
        for raster in rasters
    ]
    for raster, ground_size in zip(rasters, ground_sizes, strict=True):
        if message := describe_coarse_pixels(raster.name, max(ground_size), pixel_sizes):
            hint = "" if raster.local_crs else " If its unit is not the metre, assign its CRS."
            raise CoarseImageryError(message + hint)
    if _is_usable_as_grid(reference.transform, ground_sizes[0], pixel_sizes, resolution):
        pixel_area = math.prod(ground_sizes[0])
        return Grid(None, reference.transform, reference.width, reference.height, pixel_area)
    return _plan_resampled_grid(reference, None, meters_per_unit, resolution or pixel_sizes.native)


def _find_meters_per_unit(rasters: Sequence[Raster]) -> float | None:
    """Return the map unit that the rasters' local CRSs state, or else a plausible one."""
    stating = [raster for raster in rasters if raster.local_crs] or rasters[:1]
    first, *others = (frames.find_meters_per_unit(r.local_crs, r.transform) for r in stating)
    for raster, other in zip(stating[1:], others, strict=True):
        if not math.isclose(first or 0, other or 0, rel_tol=SCALE_TOLERANCE):
            raise GeoreferencingError(
                f"The local CRSs of {stating[0].name} and {raster.name} have different units, "
                f"{first} m and {other} m; warp one to the other's."
            )
    return first


def _check_same_georeferencing(rasters: Sequence[Raster]) -> None:
    reference = rasters[0]
    least_referenced = min(rasters, key=lambda raster: (bool(raster.crs), raster.has_transform))
    for raster in rasters:
        if raster.crs or raster.has_transform != least_referenced.has_transform:
            raise GeoreferencingError(
                f"{least_referenced.name} has no CRS or no geotransform, but {raster.name} has; "
                "georeference it."
            )
    sizes = [f"{raster.width} x {raster.height}" for raster in rasters]
    if not reference.has_transform and len(set(sizes)) > 1:
        raise GeoreferencingError(
            f"Images without georeferencing must be of the same size, not {' and '.join(sizes)}."
        )


def _measure_pixel_size(raster: Raster, pixel_sizes: PixelSizes) -> tuple[float, float]:
    """Return the central pixel's ground width and height, and raise if they are unusable."""
    try:
        size = frames.compute_ground_pixel_size(raster, (raster.width / 2, raster.height / 2))
    except frames.ProjectionError as error:
        message = f"The coordinates of {raster.name} do not fit its CRS."
        raise GeoreferencingError(message) from error
    if reason := describe_coarse_pixels(raster.name, max(size), pixel_sizes):
        raise CoarseImageryError(reason)
    return size


def _plan_resampled_grid(
    reference: Raster, crs: CRS | None, meters_per_unit: float, resolution: float
) -> Grid:
    pixel_size = resolution / meters_per_unit
    origin_grid = Grid(crs, Affine.scale(pixel_size, -pixel_size), 0, 0, None)
    outline = frames.get_pixel_outline(reference)
    left, top, right, bottom = frames.transform_pixel_shape(outline, reference, origin_grid).bounds
    # Rounding errors must not add a row or column of empty tiles.
    width = math.ceil(round(right - left, 3))
    height = math.ceil(round(bottom - top, 3))
    transform = Affine(pixel_size, 0, left * pixel_size, 0, -pixel_size, -top * pixel_size)
    return Grid(crs, transform, width, height, resolution**2)


def _is_true_to_scale(raster: Raster, ground_size: tuple[float, float]) -> bool:
    if not raster.crs or not raster.crs.is_projected:
        return False
    size_in_crs_units = np.array(frames.get_pixel_size(raster.transform))
    nominal_size = size_in_crs_units * raster.crs.linear_units_factor[1]
    return bool(np.allclose(nominal_size, ground_size, rtol=SCALE_TOLERANCE, atol=0))


def _find_utm_crs(raster: Raster) -> CRS:
    center = frames.apply_affine(raster.transform, [(raster.width / 2, raster.height / 2)])
    longitude, latitude = frames.reproject_points(center, raster.crs, frames.WGS84)[0]
    zone = int((longitude + 180) % 360 // 6) + 1
    return CRS.from_epsg((32600 if latitude >= 0 else 32700) + zone)
