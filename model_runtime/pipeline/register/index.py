"""Holds the register and the findings in SQLite, so that memory does not grow with them."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from model_runtime.core.records import Finding
from model_runtime.core.tiles import TILE_SIZE, Floats
from model_runtime.geo import frames
from model_runtime.geo.features import Features, create_column
from model_runtime.geo.grid import Grid
from model_runtime.geo.shapes import Shapes
from model_runtime.pipeline.register.appearance import CODE_COUNT
from model_runtime.results.buildings import BUILDING_FIELDS

BATCH_SIZE = 20_000
MARGIN_PIXELS = 32
"""A building this far outside the grid is still indexed, since its roof may lie inside."""

_SCHEMA = """
    CREATE TABLE buildings (
        id INTEGER PRIMARY KEY, geometry BLOB, finding TEXT, area_m2 REAL, confidence REAL,
        register_id TEXT, tile_id INTEGER, shift_x REAL DEFAULT 0, shift_y REAL DEFAULT 0
    );
    CREATE VIRTUAL TABLE boxes USING rtree(id, min_x, max_x, min_y, max_y);
    CREATE TABLE additions (id INTEGER PRIMARY KEY, geometry BLOB, area_m2 REAL, confidence REAL);
    CREATE TABLE roof_odds (tile_id INTEGER PRIMARY KEY, odds BLOB);
"""


@dataclass(frozen=True)
class Registered:
    """N registered buildings, which can be sent to a worker.

    Attributes:
        keys: Their primary keys in the index, (N,).
        geometries: Their WKB in the grid's CRS, (N,).
        tile_ids: The tile that contains each one's centre, or -1 outside the grid, (N,).
        shifts: The translation in grid pixels that aligns each with the image, (N, 2).
        findings: The `Finding` of each, (N,).
        to_pixels: The transform from the grid's CRS to its pixels.
    """

    keys: NDArray[np.int64]
    geometries: NDArray[np.object_]
    tile_ids: NDArray[np.int64]
    shifts: NDArray[np.float64]
    findings: NDArray[np.str_]
    to_pixels: Affine

    def parse_outlines(self, *, is_aligned: bool) -> Shapes:
        """Return the polygons (N,) in grid pixels, translated by `shifts` if `is_aligned`."""
        outlines = _transform_shapes(shapely.from_wkb(self.geometries), self.to_pixels)
        return translate_outlines(outlines, self.shifts) if is_aligned else outlines


def translate_outlines(outlines: Shapes, shifts: NDArray[Any]) -> Shapes:
    """Return each of `outlines` (N,) translated by its row of `shifts` (N, 2)."""
    points, rows = shapely.get_coordinates(outlines, return_index=True)
    translated: Shapes = shapely.set_coordinates(outlines.copy(), points + shifts[rows])
    return translated


def _transform_shapes(shapes: Shapes, transform: Affine) -> Shapes:
    transformed: Shapes = shapely.transform(shapes, lambda xy: frames.apply_affine(transform, xy))
    return transformed


class BuildingIndex:
    """The rows of the result. A registered building is `Finding.NOT_VISIBLE` until it is judged.

    Args:
        database: An empty database.
        grid: A georeferenced grid, in whose CRS the geometries are stored.

    Attributes:
        pixel_size: The grid's ground pixel size in metres.
    """

    def __init__(self, database: sqlite3.Connection, grid: Grid) -> None:
        self._database = database
        self._grid = grid
        self._to_pixels = ~grid.transform
        self._pixel_area = grid.pixel_area or 0.0
        self.pixel_size = float(np.sqrt(self._pixel_area))
        self._row_count = 0
        self._envelope = shapely.Polygon()
        database.executescript(_SCHEMA)

    def add_registered(self, polygons: Shapes, register_ids: Sequence[str | None]) -> None:
        """Add `polygons` (N,) in the grid's CRS. None is a building outside that CRS's domain."""
        keys = np.arange(len(polygons)) + self._row_count
        self._row_count += len(polygons)
        outlines = _transform_shapes(polygons, self._to_pixels)
        bounds = shapely.bounds(outlines)
        self._envelope = shapely.geometrycollections([self._envelope, *outlines]).envelope
        grid_size = np.array([self._grid.width, self._grid.height])
        # The distance to the grid along either axis, which is negative for an overlap.
        distances = np.maximum(bounds[:, :2] - grid_size, -bounds[:, 2:]).max(axis=1)
        is_inside = distances < 0
        centers = bounds[is_inside].reshape(-1, 2, 2).clip(0, grid_size - 1).mean(axis=1)
        cols, rows = (centers // TILE_SIZE).astype(np.int64).T
        tile_ids = np.full(len(polygons), None)
        tile_ids[is_inside] = rows * self._grid.column_count + cols
        # SQLite stores the NaN area of a missing geometry as NULL.
        areas = (shapely.area(outlines) * self._pixel_area).round(1)
        self._database.executemany(
            "INSERT INTO buildings (id, geometry, area_m2, register_id, tile_id, finding) "
            "VALUES (?, ?, ?, ?, ?, 'not_visible')",
            zip(
                keys.tolist(), shapely.to_wkb(polygons), areas, register_ids, tile_ids, strict=True
            ),
        )
        boxes = np.column_stack([keys, bounds[:, [0, 2, 1, 3]]])[distances < MARGIN_PIXELS]
        self._database.executemany("INSERT INTO boxes VALUES (?, ?, ?, ?, ?)", boxes.tolist())

    def overlaps_grid(self) -> bool:
        """Return whether the register has a building in the grid, or surrounds the grid."""
        query = "SELECT 1 FROM buildings WHERE tile_id IS NOT NULL LIMIT 1"
        is_surrounded = self._envelope.contains(frames.get_pixel_outline(self._grid))
        return bool(self._database.execute(query).fetchall() or is_surrounded)

    def read_boxes(self, boxes: NDArray[np.int64]) -> Registered:
        """Return the registered buildings whose unshifted bounds meet `boxes` (B, 4), in pixels."""
        query = "SELECT id FROM boxes WHERE max_x >= ? AND max_y >= ? AND min_x <= ? AND min_y <= ?"
        keys = [key for box in boxes.tolist() for (key,) in self._database.execute(query, box)]
        rows = self._database.execute(
            "SELECT id, geometry, coalesce(tile_id, -1), shift_x, shift_y, finding "  # nosec
            f"FROM buildings WHERE id IN ({','.join(map(str, keys))}) ORDER BY id"
        ).fetchall()
        table = np.array(rows, object).reshape(-1, 6)
        return Registered(
            keys=table[:, 0].astype(np.int64),
            geometries=table[:, 1],
            tile_ids=table[:, 2].astype(np.int64),
            shifts=table[:, 3:5].astype(float),
            findings=table[:, 5].astype(str),
            to_pixels=self._to_pixels,
        )

    def store_shifts(self, keys: NDArray[np.int64], shifts: NDArray[np.int64]) -> None:
        """Set `Registered.shifts` (N, 2) of the buildings `keys` (N,)."""
        self._database.executemany(
            "UPDATE buildings SET shift_x = ?, shift_y = ? WHERE id = ?",
            np.column_stack([shifts, keys]).tolist(),
        )

    def store_findings(
        self, keys: NDArray[np.int64], findings: NDArray[np.str_], confidences: NDArray[np.float64]
    ) -> None:
        """Set the findings (N,) of the buildings `keys` (N,). A NaN confidence becomes null."""
        self._database.executemany(
            "UPDATE buildings SET finding = ?, confidence = ? WHERE id = ?",
            zip(findings.tolist(), confidences.round(3).tolist(), keys.tolist(), strict=True),
        )

    def store_roof_odds(self, tile_ids: Sequence[int], roof_odds: Floats) -> None:
        """Store a result of `fit_roof_odds` for each of `tile_ids`."""
        content = roof_odds.astype(np.float16).tobytes()
        rows = [(tile_id, content) for tile_id in tile_ids]
        self._database.executemany("INSERT INTO roof_odds VALUES (?, ?)", rows)

    def read_roof_odds(self, tile_id: int) -> NDArray[np.float16]:
        """Return a tile's stored result of `fit_roof_odds`, or zeros if there is none."""
        query = "SELECT odds FROM roof_odds WHERE tile_id = ?"
        row = self._database.execute(query, (tile_id,)).fetchone()
        return np.frombuffer(row[0], np.float16) if row else np.zeros(CODE_COUNT, np.float16)

    def add_unregistered(self, outline: shapely.Polygon, confidence: float, tile_id: int) -> None:
        """Add a building that the register lacks. `outline` is in grid pixels."""
        self._database.execute(
            "INSERT INTO buildings (geometry, area_m2, confidence, tile_id, finding) "
            "VALUES (?, ?, ?, ?, 'unregistered')",
            (*self._encode_outline(outline), round(confidence, 3), tile_id),
        )

    def add_extension(self, key: int, outline: shapely.Polygon, confidence: float) -> None:
        """Add `outline`, in grid pixels, to the additions of the registered building `key`."""
        query = "SELECT geometry, confidence FROM additions WHERE id = ?"
        if earlier := self._database.execute(query, (key,)).fetchone():
            outline |= _transform_shapes(shapely.from_wkb(earlier[0]), self._to_pixels)
            confidence = max(confidence, earlier[1])
        self._database.execute(
            "REPLACE INTO additions VALUES (?, ?, ?, ?)",
            (key, *self._encode_outline(outline), round(confidence, 3)),
        )

    def iterate_features(self) -> Iterator[Features]:
        """Yield the rows in batches. An extended building has the outline of its additions."""
        cursor = self._database.execute(
            "SELECT coalesce(a.geometry, b.geometry), "
            "CASE WHEN a.id IS NULL THEN finding ELSE ? END, coalesce(a.area_m2, b.area_m2), "
            "coalesce(a.confidence, b.confidence), register_id, tile_id "
            "FROM buildings b LEFT JOIN additions a USING (id) ORDER BY b.id",
            (Finding.EXTENDED,),
        )
        crs = self._grid.crs.to_wkt() if self._grid.crs else None
        while rows := cursor.fetchmany(BATCH_SIZE):
            geometries, *values = zip(*rows, strict=True)
            fields = zip(BUILDING_FIELDS.items(), values, strict=True)
            columns = {name: create_column(column, dtype) for (name, dtype), column in fields}
            yield Features(crs, np.array(geometries, object), columns, "MultiPolygon")

    def _encode_outline(self, outline: shapely.Geometry) -> tuple[bytes, float]:
        """Return the WKB in the grid's CRS, and the ground area, of an outline in grid pixels."""
        geometry = frames.transform_to_map(outline, self._grid)
        return geometry.wkb, round(outline.area * self._pixel_area, 1)
