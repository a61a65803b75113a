"""Writes the change report, a self-contained HTML page."""

import base64
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from model_runtime.analysis.image_dates import check_no_pair_dates
from model_runtime.analysis.interval_chart import build_charts
from model_runtime.analysis.overview import (
    KIND_COLORS,
    compute_north_angle,
    compute_scale_bar,
    draw_overview,
    list_rings,
)
from model_runtime.analysis.tile_images import ROLES, TileImageReader, create_tile_view
from model_runtime.core.atomic import write_text_atomically
from model_runtime.core.errors import ForeignOutputError, InvalidOptionError, OutputExistsError
from model_runtime.core.formatting import format_count
from model_runtime.core.output_lock import lock_output_directory
from model_runtime.core.records import Change, Kind, Status
from model_runtime.core.resources import RESOURCES
from model_runtime.core.version import VERSION
from model_runtime.geo import frames
from model_runtime.geo.raster import RasterInput
from model_runtime.geo.vector_files import check_output
from model_runtime.results.alignment import describe_stored_alignment
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.schema import ACCEPTED
from model_runtime.results.styles import get_class_label
from model_runtime.text.building_counts import drop_contradicted_counts

DEFAULT_CARD_COUNT = 100
BY_BUILDING = "by_building"
MARKER_INSET_PIXELS = 15
MARKER_STEP_PIXELS = 26

# The report of every release contains this.
_REPORT_MARKER = re.compile(rb"<dt>Run</dt><dd>[\d-]+ by HIMEC ")

TemplateContext = dict[str, Any]


def write_report(
    result: str | Path,
    output: str | Path,
    *,
    title: str | None = None,
    before: RasterInput | None = None,
    after: RasterInput | None = None,
    moved: Mapping[str, RasterInput] | None = None,
    before_date: str | None = None,
    after_date: str | None = None,
    pictures: int = DEFAULT_CARD_COUNT,
    overwrite: bool = False,
    on_progress: Callable[[float], object] = lambda fraction: None,
) -> None:
    """Write the report of a change result, with its review applied.

    Args:
        result: A GeoPackage of changes.
        output: The .html file.
        title: The heading. By default it names the result.
        before: The earlier raster, if it has moved since the run.
        after: The later raster, if it has moved since the run.
        moved: The rasters of a series that have moved, by their ISO date.
        before_date: The text to show instead of the earlier raster's acquisition date.
        after_date: The same for the later raster.
        pictures: The maximum number of changed tiles to show, the largest changes first.
        overwrite: Whether to replace an earlier report.
        on_progress: Called with the finished fraction of the tiles to show.

    Raises:
        ForeignOutputError: `output` exists and is not a report.
        InvalidOptionError: `before_date` or `after_date` is given for a series.
        MissingRasterError: A raster of the run cannot be found.
    """
    output = Path(output).absolute()
    check_output(output, (".html", ".htm"))
    _check_overwrite(output, overwrite=overwrite)
    if pictures < 0:
        raise InvalidOptionError(f"pictures is {pictures}, but must be 0 or more.")
    reviewed = ReviewedResult(result)
    reviewed.require_tiles()
    check_no_pair_dates(reviewed.metadata, before_date, after_date)
    reader = TileImageReader(reviewed, before, after, moved)
    context = _build_context(reviewed, reader, pictures, on_progress)
    context["title"] = title or f"Change report: {reviewed.path.stem}"
    images: dict[str, tuple[str, str | None]] = {
        f"Image {number}": (entry.role, entry.text)
        for number, entry in enumerate(reviewed.metadata.dates, 1)
    } or {"Before": ("before", before_date), "After": ("after", after_date)}
    context["inputs"] = {
        label: _describe_inputs(reviewed, *image) for label, image in images.items()
    }
    page = _render_page(context)
    with lock_output_directory(output):
        write_text_atomically(output, page)


def _check_overwrite(output: Path, *, overwrite: bool) -> None:
    """Raise unless the output is absent, or is an earlier report and `overwrite` is set."""
    if not output.exists():
        return
    if not _REPORT_MARKER.search(output.read_bytes()):
        raise ForeignOutputError(
            f"The output {output} is not a report of HIMEC's; choose another output."
        )
    if not overwrite:
        raise OutputExistsError(output)


def _render_page(context: TemplateContext) -> str:
    # Imported here to keep it out of the start-up time of the other commands.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCES / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("report.html")
    return template.render(
        context, format_count=format_count, get_class_label=get_class_label, kind_colors=KIND_COLORS
    )


def _build_context(
    result: ReviewedResult,
    reader: TileImageReader,
    card_count: int,
    on_progress: Callable[[float], object],
) -> TemplateContext:
    rows = _rank_changed_tiles(result)[:card_count]
    footprint_index = shapely.STRtree(result.footprints.outlines if result.footprints else [])
    cards: list[TemplateContext] = []
    reviews = _list_tile_reviews(result)
    for row in rows:
        on_progress(len(cards) / len(rows))
        cards.append(_build_card(result, row, reader, footprint_index) | {"review": reviews[row]})
    is_single_stack = len(result.stacks) == 1
    return {
        "created": f"{date.today()} by HIMEC {VERSION}",
        "run": result.metadata,
        "alignment": describe_stored_alignment(result.tiles, result.stacks),
        "totals": _compute_totals(result, reviews),
        # Several stacks without a CRS all lie at the origin.
        "overview": _build_overview(result, reader, rows)
        if result.crs or is_single_stack
        else None,
        "charts": build_charts(result),
        "cards": cards,
    }


def _rank_changed_tiles(result: ReviewedResult) -> list[int]:
    """Return the changed tiles' rows, by descending area, building count and probability."""
    rows = np.flatnonzero(result.is_changed)
    keys = [-result.tiles[name].filled(0)[rows] for name in ("p_change", "appeared", "area_m2")]
    ranked_rows: list[int] = rows[np.lexsort(keys)].tolist()
    return ranked_rows


def _list_tile_reviews(result: ReviewedResult) -> NDArray[Any]:
    """Return each tile's decision (N,), or `BY_BUILDING` if only all of its buildings have one."""
    reviews: NDArray[Any] = result.reviews.astype(object)
    if result.footprints and result.rejected_footprints:
        rows = np.arange(len(reviews))
        kept = result.footprints
        has_buildings = np.isin(rows, [*kept.tile_rows, *result.rejected_footprints.tile_rows])
        has_open_buildings = np.isin(rows, kept.tile_rows[kept.reviews == ""])
        is_decided = (has_buildings | result.is_recounted) & ~has_open_buildings
        reviews[is_decided & (reviews == "")] = BY_BUILDING
    return reviews


def _describe_inputs(result: ReviewedResult, role: str, date_text: str | None) -> dict[str, str]:
    rasters = [stack.rasters[role] for stack in result.stacks]
    dates = sorted({raster.date[:10] for raster in rasters if raster.date})
    date_range = " to ".join(dict.fromkeys(dates[:1] + dates[-1:]))
    # Reports are shared, so they show no full paths.
    source = PureWindowsPath(rasters[0].source)
    files = source.name if len(rasters) == 1 else f"files in the folder {source.parent.name}"
    if rasters[0].sheets:
        files = f"files in the folder {source.name}"
    return {"files": files, "date": date_text or date_range}


def _compute_totals(result: ReviewedResult, reviews: NDArray[Any]) -> TemplateContext:
    tiles = result.tiles
    was_flagged = tiles["changed"].filled(False) | result.is_changed
    rows = result.find_distinct_rows()
    statuses = tiles["status"][rows]
    square_km = None
    if result.crs and len(result.stacks) == 1:
        view = create_tile_view(result, 0)
        pixel_width, pixel_height = frames.compute_ground_pixel_size(view, (0, 0))
        covered_tiles = tiles["coverage"][rows][statuses == Status.OK].data.sum()
        square_km = covered_tiles * pixel_width * pixel_height * view.width * view.height / 1e6
    footprint_totals = {}
    rejected = result.rejected_footprints
    if footprints := result.footprints:
        for mask_class in result.metadata.mask_classes:
            areas = footprints.areas[footprints.class_names == mask_class.name]
            footprint_totals[mask_class] = {"count": len(areas), "area": areas.sum()}
    return {
        "tiles": len(rows),
        "changed": len(np.unique(tiles["tile_id"].data[result.is_changed])),
        "changes": int(result.is_changed.sum()),
        "statuses": Counter(statuses.tolist()),
        "kinds": Counter(tiles["kind"].filled(Kind.NONE)[result.is_changed].tolist()),
        "reviews": Counter(reviews[was_flagged].tolist()),
        "square_km": square_km,
        "footprints": footprint_totals,
        "accepted_buildings": int(np.sum(footprints.reviews == ACCEPTED)) if footprints else 0,
        "rejected_buildings": len(rejected.outlines) if rejected else 0,
    }


def _build_card(
    result: ReviewedResult, row: int, reader: TileImageReader, footprint_index: shapely.STRtree
) -> TemplateContext:
    location = None
    if result.crs:
        centroid = shapely.get_coordinates(result.outlines[row].centroid)
        location = frames.reproject_points(centroid, result.crs, frames.WGS84)[0]
    tile = {name: column[[row]].tolist()[0] for name, column in result.tiles.items()}
    roles = dict(zip(ROLES, result.get_roles(row), strict=True))
    date_texts = result.metadata.date_texts
    counts = (tile[change] or 0 for change in Change)
    return {
        "tile": tile,
        "caption": drop_contradicted_counts(result.captions[row], *counts),
        "location": location,
        "images": {
            name: _encode_data_url(reader.read_tile(row, role)) for name, role in roles.items()
        },
        "labels": {name: date_texts.get(role, name.capitalize()) for name, role in roles.items()},
        "polygons": _build_polygons(result, row, footprint_index),
    }


def _build_polygons(
    result: ReviewedResult, row: int, footprint_index: shapely.STRtree
) -> dict[str, list[dict[str, str]]]:
    """Return the SVG points and colour of the footprints on a tile, for each date's image."""
    polygons: dict[str, list[dict[str, str]]] = {role: [] for role in ROLES}
    if not (footprints := result.footprints):
        return polygons
    view = create_tile_view(result, row)
    colors = {mask_class.name: mask_class.color for mask_class in result.metadata.mask_classes}
    for index in footprint_index.query(result.outlines[row], "intersects"):
        class_name = footprints.class_names[index]
        stack_index = result.get_stack_index(footprints.tile_rows[index])
        is_own = footprints.tile_rows[index] == row or (
            stack_index == result.get_stack_index(row)
            and result.get_footprint_roles(footprints, index) == result.get_roles(row)
        )
        if class_name in colors and is_own:
            role = "before" if class_name == Change.REMOVED else "after"
            for ring in list_rings(footprints.outlines[index], view):
                points = " ".join(f"{x:.1f},{y:.1f}" for x, y in ring)
                polygons[role].append({"points": points, "color": colors[class_name]})
    return polygons


def _build_overview(
    result: ReviewedResult, reader: TileImageReader, rows: list[int]
) -> TemplateContext:
    image, view = draw_overview(result, reader)
    # The markers of one tile's intervals stand side by side.
    markers, marker_counts = [], Counter[int]()
    for row in rows:
        tile_id = result.tiles["tile_id"][row]
        x, y = _place_marker(view.transform_to_pixels(result.outlines[row]))
        markers.append((x + MARKER_STEP_PIXELS * marker_counts[tile_id], y))
        marker_counts[tile_id] += 1
    return {
        "view": view,
        "image": _encode_data_url(image),
        "markers": markers,
        "north_angle": compute_north_angle(view) if result.crs else None,
        "scale": compute_scale_bar(view) if result.crs else None,
    }


def _place_marker(corners: frames.Points) -> frames.Points:
    """Return a position (2,) in the top-left corner of a tile, clear of most of its buildings."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    position: frames.Points = np.minimum(low + MARKER_INSET_PIXELS, (low + high) / 2)
    return position


def _encode_data_url(image: Image.Image) -> str:
    content = io.BytesIO()
    image.convert("RGB").save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
