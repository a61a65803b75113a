"""The panel's choice of output file."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProject
from qgis.gui import QgsFileWidget
from qgis.PyQt.QtCore import QStandardPaths

from himec_qgis.i18n import tr
from himec_qgis.layers.sources import find_unused_path


class OutputPicker(QgsFileWidget):
    """A file widget that, if left empty, gives each run a new permanent file."""

    def __init__(self) -> None:
        super().__init__()
        self.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
        self.setFilter(
            "GeoPackage (*.gpkg);;GeoJSON (*.geojson);;FlatGeobuf (*.fgb);;Shapefile (*.shp)"
        )
        self.setConfirmOverwrite(False)
        self.lineEdit().setPlaceholderText(tr("A new GeoPackage"))
        self.setToolTip(tr("Left empty: a new file beside the project, or else in Documents."))

    def get_path(self, stem: str) -> Path:
        """Return the entered path, or else an unused `{stem}_N.gpkg` in the default directory."""
        if self.filePath().strip():
            path = _get_default_directory() / Path(self.filePath().strip()).expanduser()
            return path if path.suffix else path.with_suffix(".gpkg")
        return find_unused_path(_get_default_directory() / f"{stem}.gpkg")


def _get_default_directory() -> Path:
    documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    directories = (QgsProject.instance().homePath(), documents)
    return next((Path(path) for path in directories if path and Path(path).is_dir()), Path.home())
