"""Opens a zip's shapefile in a subdirectory, where QGIS does not look for it."""

from __future__ import annotations

import zipfile
from pathlib import Path, PurePosixPath

from qgis.core import QgsProcessingAlgorithm, QgsProcessingContext, QgsVectorLayer

from himec_qgis.bundle import pattern
from himec_qgis.runtime.child import Json


def resolve_zipped_sources(
    algorithm: QgsProcessingAlgorithm, parameters: Json, context: QgsProcessingContext
) -> Json:
    """Return `parameters` with a layer ID for each feature source that is a one-shapefile zip."""
    resolved = dict(parameters)
    for definition in algorithm.parameterDefinitions():
        path = parameters.get(definition.name())
        if definition.type() != "source" or not isinstance(path, str):
            continue
        if not path.lower().endswith(".zip") or not zipfile.is_zipfile(path):
            continue
        with zipfile.ZipFile(path) as archive:
            members = filter(pattern("zipped_shapefile").fullmatch, archive.namelist())
        shapefiles = list(map(PurePosixPath, members))
        if len(shapefiles) == 1:
            source = f"/vsizip/{Path(path).absolute().as_posix()}/{shapefiles[0]}"
            layer = QgsVectorLayer(source, shapefiles[0].stem)
            if context.temporaryLayerStore().addMapLayer(layer):
                resolved[definition.name()] = layer.id()
    return resolved
