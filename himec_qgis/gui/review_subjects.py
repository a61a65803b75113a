"""What the review lists and decides on: a result's tiles, or its buildings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable, Protocol, Union

from qgis.core import QgsFeatureRequest, QgsGeometry, QgsRectangle, QgsVectorLayer

from himec_qgis.gui.date_view import TILE_SIZE, Viewport
from himec_qgis.i18n import tr
from himec_qgis.layers.buildings import Building, BuildingStore
from himec_qgis.layers.intervals import describe_interval, get_date_texts
from himec_qgis.layers.result_metadata import (
    find_tile_pair,
    has_scenes,
    is_series,
    read_run_metadata,
)
from himec_qgis.layers.review import Tile, read_tiles, save_decision
from himec_qgis.layers.review_file import ACCEPTED, CORRECTED, REJECTED
from himec_qgis.layers.sources import get_source_path

Item = Union[Tile, Building]
ItemFilter = Callable[[Any], bool]
MIN_BUILDING_VIEW_PIXELS = 128
BUILDING_VIEW_SCALE = 1.8


class ReviewSubject(Protocol):
    """The items of one list.

    Attributes:
        columns: The names of the list's columns.
        sort_column: The column by which the list starts sorted.
        date_texts: The text of each ISO date of a series. Empty for any other result.
    """

    columns: tuple[str, ...]
    sort_column: str
    date_texts: dict[str, str]

    def read_items(self) -> Iterator[Item]:
        """Yield every item."""

    def build_filters(self) -> dict[str, ItemFilter]:
        """Return the list's filters by their labels. The first is the default."""

    def is_flagged(self, item: Any) -> bool:
        """Return whether `item` counts towards the review's progress."""

    def get_progress_text(self) -> str:
        """Return a template for the numbers of reviewed, flagged and listed items."""

    def get_detail_lines(self, item: Any) -> list[str]:
        """Return the lines that go under the item's text."""

    def locate_item(self, item: Any) -> tuple[QgsGeometry, Viewport] | None:
        """Return the item's outline and what to show of it, or None if it has no outline."""

    def save_review(self, item: Any, review: str) -> list[Item]:
        """Store a decision, and return the items that it changed, or raise `ReviewError`."""


def _build_decision_filters() -> dict[str, ItemFilter]:
    return {
        tr("Accepted"): lambda item: item.review == ACCEPTED,
        tr("Rejected"): lambda item: item.review == REJECTED,
    }


def get_revision_label() -> str:
    """Return the label of the filter for what the last added date changed."""
    return tr("New or revised")


def _build_series_filters(layer: QgsVectorLayer) -> dict[str, ItemFilter]:
    return {get_revision_label(): lambda item: bool(item.revision)} if is_series(layer) else {}


def build_tile_filters(*, scenes: bool) -> dict[str, ItemFilter]:
    """Return the filters for tiles of scenes or of changes."""
    decision_filters = _build_decision_filters()
    decision_filters[tr("Corrected")] = lambda tile: tile.review == CORRECTED
    if scenes:
        return {
            tr("All"): lambda tile: tile.has_imagery,
            tr("To review"): lambda tile: tile.has_imagery and not tile.review,
            **decision_filters,
            tr("Unsure"): lambda tile: tile.status == "unsure",
        }
    return {
        tr("Changed"): lambda tile: tile.changed or tile.has_reviewed_change,
        tr("To review"): lambda tile: tile.changed and not tile.review,
        **decision_filters,
        tr("Unchanged"): lambda tile: tile.has_imagery and not tile.changed,
        tr("All"): lambda tile: tile.has_imagery,
    }


class TileSubject:
    """The tiles of `layer`, whose footprints are in `store`. See `ReviewSubject`."""

    def __init__(self, layer: QgsVectorLayer, store: BuildingStore | None) -> None:
        self._layer, self._store, self.has_scenes = layer, store, has_scenes(layer)
        numbers = (
            ("confidence",) if self.has_scenes else ("appeared", "removed", "area_m2", "p_change")
        )
        self.columns: tuple[str, ...] = ("review", "text", *numbers)
        self.date_texts = get_date_texts(read_run_metadata(get_source_path(layer.source())) or {})
        if is_series(layer):
            self.columns = ("review", "text", "interval", "area_m2")
        self.sort_column = "confidence" if self.has_scenes else "area_m2"

    def read_items(self) -> Iterator[Item]:
        """Yield every tile."""
        return read_tiles(self._layer, QgsFeatureRequest())

    def build_filters(self) -> dict[str, ItemFilter]:
        """Return the filters for scenes or for changes."""
        return build_tile_filters(scenes=self.has_scenes) | _build_series_filters(self._layer)

    def is_flagged(self, item: Tile) -> bool:
        """Return whether `item` is a changed tile, or any scene."""
        return item.has_imagery if self.has_scenes else item.changed

    def get_progress_text(self) -> str:
        """Return the progress template, in tiles."""
        if self.has_scenes:
            return tr("Reviewed: {} of {} tiles. Listed: {}.")
        if self.date_texts:
            return tr("Reviewed: {} of {} changes. Listed: {}.")
        return tr("Reviewed: {} of {} changed tiles. Listed: {}.")

    def get_detail_lines(self, item: Tile) -> list[str]:
        """Return the other captions and the objects of `item`."""
        lines = describe_interval(item.interval, item.revision, self.date_texts)
        return lines + item.get_detail_lines(self._layer)

    def locate_item(self, item: Tile) -> tuple[QgsGeometry, Viewport] | None:
        """Return the outline, and a viewport of exactly the tile."""
        outline = self._layer.getFeature(item.fid).geometry()
        if outline.isEmpty():
            return None
        box = outline.boundingBox()
        pixel_size = box.width() / TILE_SIZE, box.height() / TILE_SIZE
        return outline, Viewport(
            item.tile_id, box, pixel_size, (item.offset_x, item.offset_y), interval=item.interval
        )

    def save_review(
        self, item: Tile, review: str, correction: str = "", has_change: bool | None = None
    ) -> list[Item]:
        """Store a decision; see `save_decision`."""
        return list(save_decision(self._layer, item, review, correction, has_change, self._store))

    def find_tile(self, building: Building, box: QgsRectangle) -> Tile | None:
        """Return the tile of `building`, which must intersect `box`."""
        tiles = read_tiles(self._layer, QgsFeatureRequest(box))
        rows = [tile for tile in tiles if tile.tile_id == building.tile_id]
        return max(rows, key=lambda tile: building.interval.rank_match(tile.interval), default=None)


class BuildingSubject:
    """The footprints or findings in `store`, with their `tiles` if any. See `ReviewSubject`."""

    columns: tuple[str, ...] = ("review", "text", "tile_id", "area_m2", "confidence")
    sort_column = "tile_id"

    def __init__(self, store: BuildingStore, tiles: TileSubject | None) -> None:
        self._store, self._tiles = store, tiles
        self.date_texts = get_date_texts(store.run)
        if self.date_texts:
            self.columns = ("review", "text", "interval", "tile_id", "area_m2")

    def read_items(self) -> Iterator[Item]:
        """Yield the footprints, or the findings that need a review."""
        return self._store.read_buildings()

    def build_filters(self) -> dict[str, ItemFilter]:
        """Return the filters by verdict."""
        return {
            tr("All"): lambda building: True,
            tr("To review"): lambda building: not building.review,
            **_build_decision_filters(),
            tr("Edited"): lambda building: building.is_edited,
            **_build_series_filters(self._store.layer),
        }

    def is_flagged(self, item: Building) -> bool:
        """Return True, since every listed building needs a verdict."""
        return True

    def get_progress_text(self) -> str:
        """Return the progress template, in buildings."""
        return tr("Reviewed: {} of {} buildings. Listed: {}.")

    def get_detail_lines(self, item: Building) -> list[str]:
        """Return the caption of the building's tile, if it has one."""
        tile = self._find_tile(item, self._store.layer.getFeature(item.fid).geometry())
        lines = describe_interval(item.interval, item.revision, self.date_texts)
        return [*lines, tr("Its tile: {}").format(tile.text)] if tile else lines

    def locate_item(self, item: Building) -> tuple[QgsGeometry, Viewport] | None:
        """Return the outline, and a square viewport around it."""
        outline = self._store.layer.getFeature(item.fid).geometry()
        if outline.isEmpty():
            return None
        grid = find_tile_pair(self._store.run, item.tile_id)[0]["grid"]
        (width, height), offset = (abs(grid[0]), abs(grid[4])), (0, 0)
        tile = self._find_tile(item, outline)
        if tile and self._tiles and (located := self._tiles.locate_item(tile)):
            # The layer's CRS may differ from that of the grid.
            (width, height), offset = located[1].pixel_size, located[1].offset
        marked_box = outline.boundingBox()
        pixel_count = max(marked_box.width() / width, marked_box.height() / height)
        pixel_count = max(BUILDING_VIEW_SCALE * pixel_count, MIN_BUILDING_VIEW_PIXELS)
        center = marked_box.center()
        box = QgsRectangle.fromCenterAndSize(center, pixel_count * width, pixel_count * height)
        return outline, Viewport(
            item.tile_id, box, (width, height), offset, marked_box, item.interval
        )

    def save_review(self, item: Building, review: str) -> list[Item]:
        """Store a verdict; see `BuildingStore.save_verdict`."""
        self._store.save_verdict(item, review)
        return list(self._store.read_buildings(QgsFeatureRequest(item.fid)))

    def _find_tile(self, item: Building, outline: QgsGeometry) -> Tile | None:
        return self._tiles.find_tile(item, outline.boundingBox()) if self._tiles else None
