"""Draws the report's overview map of the region."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from affine import Affine
from PIL import Image, ImageColor, ImageDraw

from model_runtime.analysis.tile_images import TileImageReader, View
from model_runtime.core.records import Kind, Status
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.geo import frames
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.styles import COLORS

KIND_COLORS = {
    kind: ImageColor.getrgb(COLORS["added" if kind is Kind.NONE else kind]) for kind in Kind
}
"""The colours of the tile style. `Kind.NONE` is for a change that only the review found."""

BACKGROUND_COLOR = (243, 245, 247)
TILE_COLOR = (176, 184, 193)
OVERVIEW_SIZE = 4 * TILE_SIZE
MARGIN_PIXELS = 48
NORTH_STEP_DEGREES = np.array([0, 1e-4])
MIN_CASED_PIXELS = 8
"""A smaller footprint is drawn without a casing, which would hide its colour."""

MAX_IMAGERY_TILES = 2500
"""Larger regions get no imagery, since a raster without overviews would be read whole."""


@dataclass(frozen=True)
class ScaleBar:
    """A scale bar's length in pixels, and that length as text."""

    pixels: int
    label: str


def draw_overview(result: ReviewedResult, reader: TileImageReader) -> tuple[Image.Image, View]:
    """Draw the changes over the latest image, or else over the described tiles in grey."""
    bounding_box = shapely.box(*shapely.total_bounds(result.outlines))
    if len(result.stacks) == 1 and bounding_box.area / result.outlines[0].area <= MAX_IMAGERY_TILES:
        view = _create_view(result, margin=0)
        image = reader.read_view(view, 0, list(result.stacks[0].rasters)[-1]).convert("RGB")
    else:
        view = _create_view(result, MARGIN_PIXELS)
        image = _draw_tile_extents(result, view)
    draw = ImageDraw.Draw(image, "RGBA")
    kinds = result.tiles["kind"].filled(Kind.NONE)
    for row in _select_tinted_rows(result):
        color = KIND_COLORS.get(kinds[row], KIND_COLORS[Kind.NONE])
        corners = view.transform_to_pixels(result.outlines[row]).ravel().tolist()
        draw.polygon(corners, (*color, 22))
        draw.line(corners, color, 1)
    for row in np.flatnonzero(result.tiles["status"] != Status.OK).tolist():
        diagonal = view.transform_to_pixels(result.outlines[row])[[0, 2]]
        draw.line(diagonal.ravel().tolist(), "grey")
    _draw_footprints(draw, result, view)
    return image, view


def list_rings(shape: shapely.Geometry, view: View) -> list[frames.Points]:
    """Return the vertices (N, 2) of each ring of a polygon or multipolygon, in pixels."""
    return list(map(view.transform_to_pixels, shapely.get_rings(shapely.get_parts(shape))))


def compute_north_angle(view: View) -> float:
    """Return the direction of true north at the centre of `view`, in degrees clockwise from up."""
    centre = np.array([(view.width / 2, view.height / 2)])
    location = frames.apply_affine(view.transform, centre)
    location = frames.reproject_points(location, view.crs, frames.WGS84)
    step = frames.transform_to_pixels(location + NORTH_STEP_DEGREES, frames.WGS84, view) - centre
    return float(np.degrees(np.arctan2(step[0, 0], -step[0, 1])))


def compute_scale_bar(view: View) -> ScaleBar:
    """Return the longest bar of a round length that spans at most a fifth of `view`."""
    pixel_size = frames.compute_ground_pixel_size(view, (view.width / 2, view.height / 2))[0]
    max_metres = pixel_size * view.width / 5
    power = 10 ** np.floor(np.log10(max_metres))
    metres = power * max(step for step in (1, 2, 5) if step * power <= max_metres)
    label = f"{metres:g} m" if metres < 1000 else f"{metres / 1000:g} km"
    return ScaleBar(round(metres / pixel_size), label)


def _create_view(result: ReviewedResult, margin: int) -> View:
    """Return a north-up view of all tiles, with square ground pixels and `margin` around them."""
    left, bottom, right, top = shapely.total_bounds(result.outlines)
    x_scale = 1.0
    if result.crs and result.crs.is_geographic:
        x_scale = np.cos(np.radians((bottom + top) / 2))
    sides = ((right - left) * x_scale, top - bottom)
    y_step = max(sides) / (OVERVIEW_SIZE - 2 * margin)
    x_step = y_step / x_scale
    width, height = (max(round(side / y_step), 1) + 2 * margin for side in sides)
    transform = Affine(x_step, 0, left - margin * x_step, 0, -y_step, top + margin * y_step)
    return View(result.crs, transform, width, height)


def _select_tinted_rows(result: ReviewedResult) -> list[int]:
    """Return one changed row of each tile: in a series, that of its latest change."""
    rows = np.flatnonzero(result.is_changed)
    if result.metadata.dates:
        rows = rows[np.argsort(result.tiles["date_to"].data[rows], kind="stable")]
    row_by_tile_id = {int(result.tiles["tile_id"][row]): row for row in rows.tolist()}
    return sorted(row_by_tile_id.values())


def _draw_footprints(draw: ImageDraw.ImageDraw, result: ReviewedResult, view: View) -> None:
    if not (footprints := result.footprints):
        return
    colors = {mask_class.name: mask_class.color for mask_class in result.metadata.mask_classes}
    polygons, footprint_indices = shapely.get_parts(footprints.outlines, return_index=True)
    rings, polygon_indices = shapely.get_rings(polygons, return_index=True)
    coordinates = view.transform_to_pixels(rings).ravel().tolist()
    stops = 2 * np.cumsum(shapely.get_num_coordinates(rings))
    for index, (start, stop) in zip(
        footprint_indices[polygon_indices], pairwise([0, *stops.tolist()]), strict=True
    ):
        vertices = coordinates[start:stop]
        if (
            max(max(axis) - min(axis) for axis in (vertices[::2], vertices[1::2]))
            >= MIN_CASED_PIXELS
        ):
            draw.line(vertices, COLORS["casing"], 4, "curve")
        draw.line(vertices, colors.get(footprints.class_names[index], COLORS["added"]), 2, "curve")


def _draw_tile_extents(result: ReviewedResult, view: View) -> Image.Image:
    image = Image.new("RGB", (view.width, view.height), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    polygons = view.transform_to_pixels(result.outlines).reshape(len(result.outlines), -1)
    for corners in polygons.tolist():
        draw.polygon(corners, TILE_COLOR)
        # A tile may be smaller than a pixel.
        x, y = corners[:2]
        draw.rectangle([x - 2, y - 2, x + 2, y + 2], TILE_COLOR)
    return image
