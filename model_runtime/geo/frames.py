"""Coordinate transforms between pixel frames and CRSs, and ground pixel sizes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import shapely
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

Points = NDArray[np.float64]
"""(N, 2) x and y, or column and row."""

# Strings, because a CRS object would open proj.db on import, before `select_proj_database` runs.
GEOCENTRIC = "EPSG:4978"
WGS84 = "EPSG:4326"

PLAUSIBLE_PIXEL_METERS = (0.01, 100)
"""Without a CRS, a pixel size in this range is taken for metres. One in degrees is far smaller."""

_LOCAL_UNIT = re.compile(r'UNIT\["[^"]*",\s*([\d.eE+-]+)')
_OUTLINE_RING = np.array([(0, 0), (0.5, 0), (1, 0), (1, 0.5), (1, 1), (0.5, 1), (0, 1), (0, 0.5)])


class Frame(Protocol):
    """A georeferenced pixel coordinate system, such as a `Raster` or a `Grid`."""

    @property
    def crs(self) -> CRS | None:
        """The CRS of the map coordinates, if known."""

    @property
    def transform(self) -> Affine:
        """Maps a column and row to map coordinates."""

    @property
    def width(self) -> int:
        """The number of pixel columns."""

    @property
    def height(self) -> int:
        """The number of pixel rows."""


class ProjectionError(Exception):
    """Some points lie outside the domain of a CRS."""


def apply_affine(transform: Affine, points: ArrayLike) -> Points:
    """Return `points` (N, 2) mapped by `transform`."""
    matrix = np.reshape(transform[:6], (2, 3))
    transformed: Points = np.asarray(points, float) @ matrix[:, :2].T + matrix[:, 2]
    return transformed


def reproject_points(points: Points, source: CRS | None, target: CRS | None) -> Points:
    """Return `points` (N, 2) in the `target` CRS, or raise `ProjectionError`."""
    if source is target or source == target or not len(points):
        return points
    try:
        transformed = np.column_stack(warp.transform(source, target, *points.T))
    except CPLE_BaseError as error:
        raise ProjectionError from error
    if not np.isfinite(transformed).all():
        raise ProjectionError
    return transformed


def reproject_shapes(shapes: Any, source: CRS | None, target: CRS | None) -> Any:
    """Reproject the vertices of a geometry, or of an array of geometries."""
    return shapely.transform(shapes, lambda xy: reproject_points(xy, source, target))


def transform_to_map(shapes: Any, frame: Frame) -> Any:
    """Transform a geometry, or an array of geometries, from the pixels of `frame` to its CRS."""
    return shapely.transform(shapes, lambda xy: apply_affine(frame.transform, xy))


def transform_to_pixels(points: Points, crs: CRS | None, frame: Frame) -> Points:
    """Return the columns and rows in `frame` of map coordinates in `crs`."""
    transformed = reproject_points(points, crs, frame.crs)
    if frame.crs and frame.crs.is_geographic:
        # A raster in degrees may run on past the antimeridian.
        center_longitude = apply_affine(frame.transform, [(frame.width / 2, frame.height / 2)])[
            0, 0
        ]
        transformed = transformed - np.outer(
            np.round((transformed[:, 0] - center_longitude) / 360), (360, 0)
        )
    return apply_affine(~frame.transform, transformed)


def transform_pixel_points(points: ArrayLike, source: Frame, target: Frame) -> Points:
    """Return the columns and rows in `target` of those in `source`."""
    return transform_to_pixels(apply_affine(source.transform, points), source.crs, target)


def transform_pixel_shape(
    shape: shapely.Geometry, source: Frame, target: Frame
) -> shapely.Geometry:
    """Transform `shape` from `source` pixels to `target` pixels, densifying its edges first."""
    densified = shapely.segmentize(shape, max(shape.length / 128, 1))
    return shapely.make_valid(
        shapely.transform(densified, lambda xy: transform_pixel_points(xy, source, target))
    )


def get_pixel_outline(frame: Frame) -> shapely.Geometry:
    """Return the area that `frame` covers, in its own pixels: a mosaic's `outline`, or a box."""
    return getattr(frame, "outline", None) or shapely.box(0, 0, frame.width, frame.height)


def compute_outlines(frames: Sequence[Frame], crs: CRS | None) -> NDArray[Any]:
    """Return the extents (N,) of `frames` as polygons in `crs`, or raise `ProjectionError`.

    If `crs` is not on Earth, the frames' map coordinates are kept.
    """
    rings = np.empty((len(frames), *_OUTLINE_RING.shape))
    indexes_by_crs = defaultdict(list)
    for index, frame in enumerate(frames):
        rings[index] = apply_affine(frame.transform, _OUTLINE_RING * (frame.width, frame.height))
        indexes_by_crs[id(frame.crs)].append(index)
    if is_on_earth(crs):
        for indexes in indexes_by_crs.values():
            points = reproject_points(rings[indexes].reshape(-1, 2), frames[indexes[0]].crs, crs)
            rings[indexes] = points.reshape(-1, *_OUTLINE_RING.shape)
    if crs and crs.is_geographic:
        # Across the antimeridian, longitudes continue beyond 180.
        longitudes = rings[..., 0]
        longitudes += 360 * (longitudes < longitudes.max(axis=1, keepdims=True) - 180)
    return np.asarray(shapely.polygons(rings))


def is_on_earth(crs: CRS | None) -> bool:
    """Return whether `crs` is projected or geographic, rather than local or missing."""
    return crs is not None and bool(crs.is_projected or crs.is_geographic)


def get_pixel_size(transform: Affine) -> tuple[float, float]:
    """Return a pixel's width and height in map units."""
    return float(np.hypot(transform.a, transform.d)), float(np.hypot(transform.b, transform.e))


def find_meters_per_unit(local_crs: CRS | None, transform: Affine) -> float | None:
    """Return the length of the map unit of a frame that is not on Earth, or None if it is unknown.

    Args:
        local_crs: The frame's local or engineering CRS, which states the unit. Without one, the
            unit is the metre if the pixel size is within `PLAUSIBLE_PIXEL_METERS`.
        transform: The frame's geotransform.
    """
    if local_crs and (match := _LOCAL_UNIT.search(local_crs.to_wkt())):
        return float(match[1])
    sizes = get_pixel_size(transform)
    # Image editors and GIS programs write such a geotransform for plain pixel coordinates.
    is_pixel_space = sizes == (1, 1) and abs(transform.c) <= 1
    low, high = PLAUSIBLE_PIXEL_METERS
    return 1.0 if low <= min(sizes) and max(sizes) <= high and not is_pixel_space else None


def compute_ground_pixel_size(frame: Frame, pixel: ArrayLike) -> tuple[float, float]:
    """Return the true width and height, in metres, of the pixel at a column and row."""
    corners = apply_affine(frame.transform, np.add(pixel, [(0, 0), (1, 0), (0, 1)]))
    xs, ys = reproject_points(corners, frame.crs, WGS84).T
    try:
        geocentric = np.array(warp.transform(WGS84, GEOCENTRIC, xs, ys, [0, 0, 0]))
    except CPLE_BaseError as error:
        raise ProjectionError from error
    width, height = np.linalg.norm(geocentric[:, 1:] - geocentric[:, :1], axis=0)
    return float(width), float(height)
