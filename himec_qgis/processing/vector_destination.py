"""Resolves an OUTPUT string to a file and a table, and refuses those that hold other data."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from osgeo import gdal
from qgis.core import (
    QgsDataSourceUri,
    QgsProcessingException,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from himec_qgis.i18n import tr

# As in QGIS's Processing. A Windows drive letter is too short to match.
PROVIDER_PREFIX = re.compile(r"(\w{3,}):(?://)?(.*)", re.DOTALL)
MULTI_TABLE_DRIVERS = ("GPKG", "SQLite")


@dataclass(frozen=True)
class OutputSchema:
    """Identifies the outputs of one algorithm."""

    default_table: str
    field_pattern: re.Pattern[str]
    """Matches the newline-joined field names of an earlier output."""

    def matches(self, field_names: list[str]) -> bool:
        return bool(self.field_pattern.fullmatch("\n".join(field_names)))


@dataclass(frozen=True)
class FileDestination:
    path: Path
    driver: str
    table: str
    updates_database: bool
    """Whether `table` goes into an existing multi-table file. Otherwise the file is replaced."""

    def get_layer_source(self) -> str:
        return f"{self.path}|layername={self.table}" if self.updates_database else str(self.path)


def resolve_destination(destination: str, schema: OutputSchema) -> FileDestination | None:
    """Return the file and table to write, or None for another provider, such as memory.

    Raises:
        QgsProcessingException: If the write would replace anything but an earlier output.
    """
    prefix = PROVIDER_PREFIX.fullmatch(destination or "memory:")
    provider, uri = prefix.groups() if prefix else ("ogr", destination)
    if provider != "ogr":
        _check_provider_table(provider, uri, schema)
        return None
    parts = QgsProviderRegistry.instance().decodeUri("ogr", uri)
    connection = QgsDataSourceUri(uri if prefix else "")
    path = Path(connection.database() or parts["path"]).absolute()
    table = connection.table() or parts.get("layerName") or ""
    if not QgsVectorFileWriter.driverForExtension(path.suffix):
        path = path.with_name(f"{path.name}.gpkg")
    driver = QgsVectorFileWriter.driverForExtension(path.suffix)
    tables = _read_field_names(path)
    replaceable = {name for name, field_names in tables.items() if schema.matches(field_names)}
    if driver not in MULTI_TABLE_DRIVERS or not tables:
        if tables.keys() - replaceable:
            raise _create_refusal(str(path))
        return FileDestination(path, driver, table or path.stem, updates_database=False)
    table = table or (path.stem if path.stem.lower() in replaceable else schema.default_table)
    if {table.lower(), ""} & (tables.keys() - replaceable):
        raise _create_refusal(f"{path}|layername={table}")
    return FileDestination(path, driver, table, updates_database=True)


def _read_field_names(path: Path) -> dict[str, list[str]]:
    """Return field names by lower-case table name. An unreadable file has the one table ""."""
    if path.suffix.lower() == ".shp" and not path.exists():
        path = path.with_suffix(".dbf")
    if not path.exists() or not path.stat().st_size:
        return {}
    try:
        # Without OF_RASTER, a GeoPackage that holds only rasters does not open.
        dataset = gdal.OpenEx(str(path), gdal.OF_VECTOR | gdal.OF_RASTER)
    except RuntimeError:
        dataset = None
    if dataset is None:
        return {"": []}
    tables = {}
    if dataset.GetDriver().ShortName == "GPKG":
        contents = dataset.ExecuteSQL("SELECT lower(name) FROM sqlite_master")
        tables = {row.GetField(0): list[str]() for row in contents}
        dataset.ReleaseResultSet(contents)
    for layer in map(dataset.GetLayer, range(dataset.GetLayerCount())):
        tables[layer.GetName().lower()] = [field.GetName() for field in layer.schema]
    return tables or {"": []}


def _check_provider_table(provider: str, uri: str, schema: OutputSchema) -> None:
    if provider == "memory":
        return
    layer = QgsVectorLayer(uri, "", "postgres" if provider == "postgis" else provider)
    if layer.isValid() and not schema.matches(layer.fields().names()):
        # The whole URI may hold a password.
        raise _create_refusal(QgsDataSourceUri(uri).table())


def _create_refusal(name: str) -> QgsProcessingException:
    message = tr("OUTPUT would replace {}, which is not an earlier output; choose another OUTPUT.")
    return QgsProcessingException(message.format(name))
