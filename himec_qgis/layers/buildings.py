"""Reads a result's footprints or findings for review, and stores each decision at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from qgis.core import QgsFeatureRequest, QgsGeometry, QgsPointXY, QgsRectangle, QgsVectorLayer

from himec_qgis.i18n import tr
from himec_qgis.layers.edit_log import EditLog
from himec_qgis.layers.intervals import DATE_FIELDS, NO_INTERVAL, Interval
from himec_qgis.layers.recount import Recount, select_tile_rows
from himec_qgis.layers.result_metadata import (
    BUILDINGS,
    CLASS_FIELDS,
    FOOTPRINTS,
    TILES,
    read_run_metadata,
)
from himec_qgis.layers.results import apply_style
from himec_qgis.layers.review_file import (
    ACCEPTED,
    REJECTED,
    ReviewError,
    ReviewFile,
    find_project_layers,
    open_review_file,
)
from himec_qgis.layers.review_styles import refresh_layers, upgrade_stored_styles

# A register may have a million buildings that need no review.
FINDINGS_FILTER = "finding IS NULL OR finding NOT IN ('confirmed', 'not_visible')"


def get_class_label(class_name: str) -> str:
    """Return the label of a value of `change` or `finding`."""
    labels = {
        "appeared": tr("Built"),
        "removed": tr("Removed"),
        "unregistered": tr("Unregistered"),
        "extended": tr("Extended"),
        "missing": tr("Missing"),
    }
    return labels.get(class_name, class_name.replace("_", " ").capitalize())


class Building(NamedTuple):
    """A footprint or a finding.

    Attributes:
        own_review: The verdict that is stored with it, or the empty string.
        tile_review: `REJECTED` if it is rejected because its tile is.
        is_edited: Whether the user drew it, or changed its outline or class.
    """

    fid: int
    class_name: str
    area_m2: float
    confidence: float
    tile_id: int
    register_id: str
    own_review: str
    tile_review: str
    revision: str
    is_edited: bool
    interval: Interval

    @property
    def review(self) -> str:
        """The verdict in effect. An edited building without one is accepted."""
        return self.own_review or (ACCEPTED if self.is_edited else self.tile_review)

    @property
    def can_undo(self) -> bool:
        """Whether the building has a verdict or an edit of its own."""
        return bool(self.own_review) or self.is_edited

    @property
    def text(self) -> str:
        """The class, with the register's id and the source of the verdict."""
        parts = [get_class_label(self.class_name), self.register_id]
        if self.is_edited:
            parts.append(tr("outline edited"))
        elif self.tile_review and not self.own_review:
            parts.append(tr("in a rejected tile"))
        return ", ".join(filter(None, parts))

    @property
    def search_text(self) -> str:
        """The text that the search matches against."""
        return f"{self.text} {self.interval.date_to}"


class BuildingStore:
    """The layer `table` of the result at `path`. Methods that write may raise `ReviewError`.

    Attributes:
        layer: A styled layer of it that is not in the project.
    """

    def __init__(self, path: str, table: str) -> None:
        self.path, self.table = path, table
        self.run = read_run_metadata(path, table) or {}
        self.layer = open_private_layer(path, table)
        self._edited_ids: set[int] = set()

    def read_buildings(self, request: QgsFeatureRequest | None = None) -> Iterator[Building]:
        """Yield the buildings that match `request`, by default all that need a review."""
        if request is None:
            request = QgsFeatureRequest().setFlags(QgsFeatureRequest.Flag.NoGeometry)
            if self.table == BUILDINGS:
                request.setFilterExpression(FINDINGS_FILTER)
        defaults = {CLASS_FIELDS[self.table]: "", "area_m2": 0.0, "confidence": 0.0, "tile_id": 0}
        defaults.update(register_id="", review="", tile_review="", revision="")
        columns = [(self.layer.fields().indexOf(name), value) for name, value in defaults.items()]
        date_indices = [self.layer.fields().indexOf(name) for name in DATE_FIELDS]
        for feature in self.layer.getFeatures(request):
            attributes = [*feature.attributes(), None]
            values = [attributes[index] or default for index, default in columns]
            interval = Interval.from_values(*(attributes[index] for index in date_indices))
            yield Building._make(
                [feature.id(), *values, feature.id() in self._edited_ids, interval]
            )

    def find_building(self, point: QgsPointXY, interval: Interval = NO_INTERVAL) -> int | None:
        """Return the feature id of the smallest building at `point`, preferably of `interval`."""
        target = QgsGeometry.fromPointXY(point)
        keys = {}
        for feature in self.layer.getFeatures(target.boundingBox().buffered(1e-7)):
            if feature.geometry().intersects(target):
                values = dict(zip(feature.fields().names(), feature.attributes()))
                match = interval.rank_match(Interval.from_row(values))
                keys[feature.id()] = match, -feature.geometry().area()
        return max(keys, key=keys.__getitem__, default=None)

    def save_verdict(self, building: Building, review: str) -> None:
        """Store ACCEPTED or REJECTED. Without `review`, undo the verdict, or else the edit."""
        self.check_not_edited()
        stored = next(self.read_buildings(QgsFeatureRequest(building.fid)), None)
        if stored is None or stored[:4] != building[:4]:
            raise ReviewError(tr("Another run has replaced these tiles; add the result again."))
        box = self.layer.getFeature(building.fid).geometry().boundingBox()
        with self._open_file() as (file, boxes):
            boxes.append(box)
            if review or building.own_review:
                file.set_values(self.table, building.fid, {"review": review or None})
            elif building.is_edited:
                boxes += EditLog(file, self.table).revert_edit(building.fid)

    def add_building(
        self, outline: QgsGeometry, class_name: str, interval: Interval = NO_INTERVAL
    ) -> int:
        """Store a drawn polygon, which is in the layer's CRS, and return its feature id."""
        self.check_not_edited()
        if not outline.isGeosValid():
            raise ReviewError(tr("The outline crosses itself; draw it again."))
        with self._open_file() as (file, boxes):
            box = outline.boundingBox()
            if self.table == FOOTPRINTS and not file.find_features(TILES, box):
                raise ReviewError(tr("The outline lies outside the result's tiles."))
            dates = interval._asdict() if interval.date_to else {}
            fid = file.add_feature(
                self.table, outline, {CLASS_FIELDS[self.table]: class_name, **dates}
            )
            boxes.append(box)
        return fid

    def prepare_editing(self) -> None:
        """Start the edit log and add the review's fields, before QGIS opens an edit buffer."""
        with self._open_file() as (file, _):
            file.add_fields(self.table, ["review", "tile_review"])

    def apply_edits(self, boxes: list[QgsRectangle]) -> None:
        """Recount after edits within `boxes` have been saved."""
        with self._open_file() as (file, changed_boxes):
            EditLog(file, self.table).reject_deleted()
            changed_boxes += boxes

    def synchronize(self) -> None:
        """Apply the edits of other programs, and the tile decisions of earlier releases."""
        # A read-only result can still be looked at.
        with suppress(ReviewError):
            with open_review_file(self.path) as file:
                log = EditLog(file, self.table)
                outlines = [*log.originals.values(), *log.read_edited_outlines().values()]
                tile_fields = file.list_fields(TILES) if self.table == FOOTPRINTS else []
                if "review" in tile_fields and "tile_review" not in file.list_fields(self.table):
                    query = "SELECT geom FROM tiles WHERE review IN ('rejected', 'corrected')"
                    outlines += [row.outline for row in file.run_sql(query)]
            self._edited_ids = log.feature_ids
            if outlines and not self._is_being_edited():
                self.apply_edits([outline.boundingBox() for outline in outlines])

    def apply_tile_decision(self, file: ReviewFile, tile_fid: int) -> list[int]:
        """Pass a tile's new decision on to its footprints, and return the recounted tiles' ids."""
        tile = file.read_feature(TILES, tile_fid)
        box = tile.outline.boundingBox()
        if tile.values.get("review") == REJECTED:
            log = EditLog(file, self.table)
            # A building's own verdict takes precedence, so the later decision must replace it.
            for footprint in file.find_features(self.table, box):
                fid = footprint.fid
                is_accepted = fid in log or footprint.values.get("review") == ACCEPTED
                if not is_accepted or footprint.values["tile_id"] != tile.values["tile_id"]:
                    continue
                interval = Interval.from_row(footprint.values)
                rows = select_tile_rows(file.find_features(TILES, box), interval)
                if any(row.fid == tile_fid for row in rows):
                    file.set_values(self.table, fid, {"review": REJECTED if fid in log else None})
        upgrade_stored_styles(file)
        return Recount(file, self.table, self.run).update_extents([box])

    def check_not_edited(self) -> None:
        """Raise `ReviewError` if a layer of the result is in edit mode."""
        if self._is_being_edited():
            raise ReviewError(tr("The layer is being edited; save or drop those edits first."))

    def reload_layer(self) -> None:
        """Make `layer` read the fields and features that were added to the file."""
        self.layer.reload()
        self.layer.updateFields()

    def reload_log(self) -> None:
        """Read the layer and its edit log again, after something else has changed them."""
        self.reload_layer()
        with suppress(ReviewError), open_review_file(self.path) as file:
            self._edited_ids = EditLog(file, self.table).feature_ids

    def _is_being_edited(self) -> bool:
        return any(layer.isEditable() for layer in find_project_layers(self.path))

    @contextmanager
    def _open_file(self) -> Iterator[tuple[ReviewFile, list[QgsRectangle]]]:
        """Yield the file and a list. The extents that the block adds to it are recounted."""
        boxes: list[QgsRectangle] = []
        with open_review_file(self.path) as file:
            EditLog(file, self.table).start_logging()
            yield file, boxes
            Recount(file, self.table, self.run).update_extents(boxes)
            upgrade_stored_styles(file)
            log = EditLog(file, self.table)
        self._edited_ids = log.feature_ids
        if file.needs_reload:
            self.reload_layer()
        refresh_layers(self.path, reload=file.needs_reload)


def open_private_layer(path: str, table: str) -> QgsVectorLayer:
    """Return a styled layer of a result's buildings, without asking for a missing CRS."""
    options = QgsVectorLayer.LayerOptions(False)
    options.skipCrsValidation = True
    layer = QgsVectorLayer(f"{path}|layername={table}", "", "ogr", options)
    apply_style(layer, table)
    return layer
