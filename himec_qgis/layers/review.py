"""Reads a result's tiles for review, and stores each decision in its file at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from qgis.core import QgsFeatureRequest, QgsProviderRegistry, QgsVectorLayer

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.buildings import BuildingStore
from himec_qgis.layers.intervals import DATE_FIELDS, NO_INTERVAL, Interval
from himec_qgis.layers.result_metadata import has_changes
from himec_qgis.layers.review_file import (
    ACCEPTED,
    CORRECTED,
    REJECTED,
    ReviewError,
    open_review_file,
)
from himec_qgis.layers.review_styles import refresh_layers

COUNT_FIELDS = ("appeared", "removed", "area_m2")


class Tile(NamedTuple):
    """A tile's fields, with these defaults in place of null. The counts follow the review."""

    fid: int
    tile_id: int = 0
    status: str = ""
    caption: str = ""
    changed: bool = False
    p_change: float = 0.0
    appeared: int = 0
    removed: int = 0
    area_m2: float = 0.0
    was: str = ""
    now: str = ""
    scene: str = ""
    objects: str = ""
    confidence: float = 0.0
    review: str = ""
    correction: str = ""
    reviewed_caption: str = ""
    reviewed_kind: str = ""
    offset_x: int = 0
    offset_y: int = 0
    revision: str = ""
    interval: Interval = NO_INTERVAL

    @property
    def text(self) -> str:
        """The caption to display: that of the recounted or corrected tile, or the model's."""
        if self.reviewed_caption:
            return self.reviewed_caption
        if self.review == CORRECTED:
            return self.correction
        return tr("The model is unsure.") if self.status == "unsure" else self.caption

    @property
    def can_undo(self) -> bool:
        """Whether the tile has a decision."""
        return bool(self.review)

    @property
    def has_reviewed_change(self) -> bool:
        """Whether a correction or the review of its buildings gives the tile a change."""
        return self.review == CORRECTED or self.reviewed_kind not in ("", "none")

    @property
    def has_imagery(self) -> bool:
        """Whether the tile has enough valid, unobscured pixels for a prediction."""
        return self.status in ("ok", "unsure")

    @property
    def search_text(self) -> str:
        """The text that the caption search matches against."""
        scene = "" if self.review == CORRECTED else self.scene
        return f"{self.text} {self.was} {self.now} {scene} {self.objects} {self.interval.date_to}"

    def get_detail_lines(self, layer: QgsVectorLayer) -> list[str]:
        """Return the lines that go under the caption."""
        lines = []
        if self.correction and self.correction != self.text:
            lines.append(tr("Your caption: {}").format(self.correction))
        elif self.review != CORRECTED and self.reviewed_caption not in ("", self.caption):
            lines.append(tr("The model's caption: {}").format(self.caption))
        if self.changed and "was" in layer.fields().names():
            lines.append(tr("Was: {}").format(self.was or tr("The model is unsure.")))
            lines.append(tr("Now: {}").format(self.now or tr("The model is unsure.")))
        elif self.objects:
            lines.append(tr("Objects: {}").format(self.objects))
        return lines


def read_tiles(layer: QgsVectorLayer, request: QgsFeatureRequest) -> Iterator[Tile]:
    """Yield the tiles that match `request`. A field that `layer` lacks takes its default."""
    columns = [
        (layer.fields().indexOf(name), default) for name, default in Tile._field_defaults.items()
    ]
    recount_indices = {name: layer.fields().indexOf(f"reviewed_{name}") for name in COUNT_FIELDS}
    date_indices = [layer.fields().indexOf(name) for name in DATE_FIELDS]
    indices = [*(index for index, _ in columns), *recount_indices.values(), *date_indices]
    request.setFlags(QgsFeatureRequest.Flag.NoGeometry)
    request.setSubsetOfAttributes([index for index in indices if index >= 0])
    for feature in layer.getFeatures(request):
        values = [*feature.attributes(), None]
        tile = Tile(feature.id(), *[values[index] or default for index, default in columns])
        if date_indices[0] >= 0:
            tile = tile._replace(interval=Interval.from_values(*(values[i] for i in date_indices)))
        if tile.reviewed_kind or tile.review == REJECTED:
            counts: Json = {name: values[index] or 0 for name, index in recount_indices.items()}
            tile = tile._replace(**counts)
        yield tile


def get_correction_decision(tile: Tile, has_change: bool | None) -> str:
    """Return the `review` value for a correction. `has_change` is None for a scene."""
    if has_change is False:
        return REJECTED if tile.changed else ACCEPTED
    return CORRECTED


def save_decision(
    layer: QgsVectorLayer,
    tile: Tile,
    review: str,
    correction: str = "",
    has_change: bool | None = None,
    footprints: BuildingStore | None = None,
) -> list[Tile]:
    """Store a decision in the layer's file, and return the tile with its recounted neighbours.

    Args:
        layer: The result's tiles.
        tile: The tile as it was read.
        review: ACCEPTED, REJECTED or CORRECTED, or empty to undo the decision.
        correction: The reviewer's caption.
        has_change: Whether the corrected tile changed; None without a correction.
        footprints: The result's footprints, which then follow the decision.

    Raises:
        ReviewError: A layer is in edit mode, the tile was replaced, or the write failed.
    """
    if footprints:
        footprints.check_not_edited()
    if layer.isEditable():
        raise ReviewError(tr("The layer is being edited; save or drop those edits first."))
    stored = next(read_tiles(layer, QgsFeatureRequest(tile.fid)), Tile(-1))
    if _get_model_output(stored) != _get_model_output(tile):
        raise ReviewError(tr("Another run has replaced these tiles; add the result again."))
    values: Json = {"review": review or None, "correction": correction or None}
    if has_changes(layer):
        values["has_change"] = None if has_change is None else int(has_change)
    source = QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
    fids = [tile.fid]
    with open_review_file(source["path"]) as file:
        file.set_values(source["layerName"] or source["layerId"] or 0, tile.fid, values)
        if footprints:
            fids += footprints.apply_tile_decision(file, tile.fid)
    refresh_layers(source["path"], reload=file.needs_reload)
    if footprints and file.needs_reload:
        footprints.reload_layer()
    return list(read_tiles(layer, QgsFeatureRequest().setFilterFids(fids)))


def _get_model_output(tile: Tile) -> tuple[object, ...]:
    return tile.tile_id, tile.status, tile.caption, tile.p_change, tile.confidence, tile.interval
