"""Writes to a result through GDAL. QGIS would switch the journal mode, which fails a render."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from osgeo import gdal, ogr
from qgis.core import QgsGeometry, QgsProject, QgsRectangle, QgsVectorLayer

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.layers.sources import get_source_path

ACCEPTED, REJECTED, CORRECTED = "accepted", "rejected", "corrected"
# The fields that a review adds, other than text fields.
FIELD_TYPES = {
    "has_change": ogr.OFTInteger,
    "reviewed_appeared": ogr.OFTInteger,
    "reviewed_removed": ogr.OFTInteger,
    "reviewed_area_m2": ogr.OFTReal,
}


class ReviewError(Exception):
    """A decision was not stored. The message gives the cause."""


class Row(NamedTuple):
    """A copy of a feature. GDAL's own features become invalid when their layer gains a field."""

    fid: int
    values: Json
    outline: QgsGeometry


class ReviewFile:
    """A GeoPackage that is open in a transaction.

    Attributes:
        needs_reload: Whether fields or features were added or removed, which QGIS caches.
    """

    def __init__(self, dataset: gdal.Dataset) -> None:
        self.dataset, self.needs_reload = dataset, False

    def run_sql(self, statement: str) -> list[Row]:
        """Run one statement, and return the rows that it selects."""
        gdal.ErrorReset()
        rows = self.dataset.ExecuteSQL(statement)
        _check_status(gdal.GetLastErrorType() >= gdal.CE_Failure)
        if rows is None:
            return []
        features = list(map(_copy_feature, rows))
        self.dataset.ReleaseResultSet(rows)
        return features

    def list_fields(self, table: str) -> list[str]:
        """Return the columns of `table`, which has none if it does not exist."""
        rows = self.run_sql(f"SELECT name FROM pragma_table_info('{table}')")  # nosec
        return [row.values["name"] for row in rows]

    def find_features(self, table: str, box: QgsRectangle) -> list[Row]:
        """Return the features of `table` that intersect `box`."""
        layer = self.dataset.GetLayerByName(table)
        layer.SetSpatialFilterRect(box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum())
        features = list(map(_copy_feature, layer))
        layer.SetSpatialFilter(None)
        return features

    def read_feature(self, table: str | int, fid: int) -> Row:
        """Return the feature `fid` of `table`."""
        return _copy_feature(self.dataset.GetLayer(table).GetFeature(fid))

    def add_fields(self, table: str | int, names: list[str]) -> None:
        """Add those of the review's fields `names` that `table` lacks."""
        layer = self.dataset.GetLayer(table)
        for name in names:
            if layer.FindFieldIndex(name, True) < 0:
                field = ogr.FieldDefn(name, FIELD_TYPES.get(name, ogr.OFTString))
                if name == "has_change":
                    field.SetSubType(ogr.OFSTBoolean)
                _check_status(layer.CreateField(field))
                self.needs_reload = True

    def add_feature(self, table: str, outline: QgsGeometry, values: Json) -> int:
        """Insert a feature, and return its feature id."""
        layer = self.dataset.GetLayerByName(table)
        feature = ogr.Feature(layer.GetLayerDefn())
        geometry = ogr.CreateGeometryFromWkb(bytes(outline.asWkb()))
        feature.SetGeometry(ogr.ForceTo(geometry, layer.GetGeomType()))
        for name, value in values.items():
            feature.SetField(name, value)
        _check_status(layer.CreateFeature(feature))
        self.needs_reload = True
        return int(feature.GetFID())

    def set_values(self, table: str | int, fid: int, values: Json) -> None:
        """Set fields of one feature. Nothing is written if they are equal, or null and absent."""
        stored = self.read_feature(table, fid).values
        if all(stored.get(name) == value for name, value in values.items()):
            return
        self.add_fields(table, list(values))
        layer = self.dataset.GetLayer(table)
        feature = layer.GetFeature(fid)
        for name, value in values.items():
            feature.SetField(name, value)
        _check_status(layer.SetFeature(feature))


@contextmanager
def open_review_file(path: str) -> Iterator[ReviewFile]:
    """Yield the file at `path`, and commit unless the block raises.

    Raises:
        ReviewError: The file cannot be written.
    """
    try:
        dataset = gdal.OpenEx(path, gdal.OF_VECTOR | gdal.OF_UPDATE)
        _check_status(dataset is None or dataset.StartTransaction())
        file = ReviewFile(dataset)
        try:
            yield file
            _check_status(dataset.CommitTransaction())
        except BaseException:
            dataset.RollbackTransaction()
            raise
        finally:
            file.dataset = dataset = None
    except RuntimeError as error:
        # GDAL raises only if some plugin has asked it to, and otherwise returns a status.
        raise _create_write_error() from error


def _check_status(status: int) -> None:
    if status:
        raise _create_write_error()


def _create_write_error() -> ReviewError:
    return ReviewError(tr("The decision is not saved: the file is read-only, locked or full."))


def _copy_feature(feature: ogr.Feature) -> Row:
    outline = QgsGeometry()
    if (stored := feature.GetGeometryRef()) is not None:
        outline.fromWkb(bytes(stored.ExportToIsoWkb()))
        if not outline.isGeosValid():
            outline = outline.makeValid()
    return Row(feature.GetFID(), feature.items(), outline)


def find_project_layers(path: str) -> list[QgsVectorLayer]:
    """Return the project's layers of the tiles or buildings of the result at `path`."""
    return [
        layer
        for layer in QgsProject.instance().mapLayers().values()
        if isinstance(layer, QgsVectorLayer)
        and layer.providerType() == "ogr"
        and "tile_id" in layer.fields().names()
        and Path(get_source_path(layer.source())).resolve() == Path(path).resolve()
    ]


def has_unsaved_edits(path: str) -> bool:
    """Return whether a project layer of the result at `path` has a modified edit buffer."""
    return any(layer.isModified() for layer in find_project_layers(path))
