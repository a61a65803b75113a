"""Repairs and clips users' polygons, so that they can be reprojected onto imagery."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from model_runtime.core.errors import GeoreferencingError
from model_runtime.geo import frames
from model_runtime.geo.features import Features

Shapes = NDArray[np.object_]


def clip_shapes_to_area(
    features: Features, area: shapely.Geometry, area_crs: CRS | None, subject: str
) -> tuple[Shapes, CRS | None]:
    """Repair the features' geometries, and clip them to the bounds of `area`.

    Distant geometries may lie outside the domain of the imagery's CRS.

    Args:
        features: The user's features.
        area: The imagery's surroundings.
        area_crs: The CRS of `area`.
        subject: Names the features in error messages, such as "The mask a.gpkg".

    Returns:
        One geometry for each feature, or None for one outside the bounds, and their CRS.

    Raises:
        GeoreferencingError: The features have no CRS, or one that cannot represent `area`.
    """
    crs = CRS.from_user_input(features.crs) if features.crs and area_crs else None
    if area_crs and not crs:
        raise GeoreferencingError(f"{subject} has no CRS; assign one to it.")
    try:
        densified = shapely.segmentize(area, area.length / 256)
        corners = frames.reproject_points(shapely.get_coordinates(densified), area_crs, crs)
    except frames.ProjectionError as error:
        raise GeoreferencingError(
            f"{subject} has a CRS whose domain excludes the imagery."
        ) from error
    boxes = _compute_bounding_boxes(corners, is_geographic=bool(crs and crs.is_geographic))
    shapes = shapely.from_wkb(features.geometries, on_invalid="fix")
    is_near = shapely.intersects(shapely.envelope(shapes), boxes)
    shapes[~is_near] = None
    clipped = shapely.intersection(repair_shapes(shapes[is_near]), boxes)
    shapes[is_near] = shapely.segmentize(clipped, boxes.length / 256)
    return shapes, crs


def _compute_bounding_boxes(corners: frames.Points, *, is_geographic: bool) -> shapely.Geometry:
    """Return the envelope of `corners`, repeated on both sides if it crosses the antimeridian."""
    if not is_geographic:
        return shapely.multipoints(corners).envelope
    unwrapped = corners - np.outer(np.round((corners[:, 0] - corners[0, 0]) / 360), (360, 0))
    wrap_offsets = (
        [(0, 0)] if np.abs(unwrapped[:, 0]).max() < 180 else [(-360, 0), (0, 0), (360, 0)]
    )
    return shapely.union_all(
        [shapely.multipoints(unwrapped + offset).envelope for offset in wrap_offsets]
    )


def repair_shapes(shapes: Shapes) -> Shapes:
    """Return a valid geometry for each of `shapes`."""
    # "structure" unions overlapping parts, whereas the default method removes their overlap.
    valid: Shapes = shapely.make_valid(shapes, method="structure")
    return valid
