"""Adds result layers to the project, and styles them."""

from __future__ import annotations

import json
from pathlib import Path
from string import Template

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProject,
    QgsProviderRegistry,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtXml import QDomDocument

from himec_qgis import bundle
from himec_qgis.i18n import tr
from himec_qgis.layers.edit_log import EDIT_LOG_PREFIX
from himec_qgis.layers.result_metadata import BUILDINGS, is_series, read_run_metadata
from himec_qgis.layers.sources import get_source_path

RESULT_OF = "himec/result_of"
TILES, FOOTPRINTS = "tiles", "footprints"
STYLES = bundle.RESOURCES / "styles"
COLORS: dict[str, str] = json.loads((STYLES / "colors.json").read_bytes())
"""The "#rrggbb" of each kind of change and each finding. The report uses the same."""


def read_style(name: str, *, is_temporal: bool = False) -> str:
    """Return `resources/styles/{name}.qml`, with "r,g,b" for each `${key}` of `COLORS`."""
    channels = {key: ",".join(map(str, QColor(text).getRgb()[:3])) for key, text in COLORS.items()}
    template = Template((STYLES / f"{name}.qml").read_text(encoding="utf-8"))
    return template.safe_substitute(channels, is_series=int(is_temporal))


def apply_style(layer: QgsVectorLayer, name: str) -> None:
    """Apply the bundled style `name`, or the scene style to the tiles of a scene result.

    Footprints get their GeoPackage's stored style if it has a category for each mask class.
    """
    if name == TILES and "scene" in layer.fields().names():
        name = "scenes"
    # Given a path, QGIS would load the style that a GeoPackage holds instead.
    document = QDomDocument()
    document.setContent(read_style(name, is_temporal=is_series(layer)))
    layer.importNamedStyle(document)
    metadata = read_run_metadata(get_source_path(layer.source())) if name == FOOTPRINTS else None
    if metadata and metadata.get("mask_classes"):
        layer.loadDefaultStyle()
        renderer = layer.renderer()
        if (
            isinstance(renderer, QgsCategorizedSymbolRenderer)
            and renderer.classAttribute() == "change"
        ):
            # This style of an earlier release would show rejected footprints as built.
            layer.importNamedStyle(document)


def get_result_source(path: str, layer: str) -> str:
    """Return the data source of `layer`: the plain path for the tiles of a result-only file."""
    if Path(path).suffix.lower() != ".gpkg":
        return path
    layers = QgsProviderRegistry.instance().providerMetadata("ogr").querySublayers(path)
    internal_tables = ("layer_styles", f"{EDIT_LOG_PREFIX}{FOOTPRINTS}")
    names = [sublayer.name() for sublayer in layers if sublayer.name() not in internal_tables]
    is_plain = layer == TILES and names in ([TILES], [TILES, FOOTPRINTS])
    return path if is_plain else f"{path}|layername={layer}"


def add_layer_on_top(layer: QgsMapLayer) -> None:
    """Add `layer` to the project as the first node of the layer tree."""
    project = QgsProject.instance()
    project.addMapLayer(layer, addToLegend=False)
    project.layerTreeRoot().insertLayer(0, layer)


def remove_from_project(path: str) -> None:
    """Remove the layers that show the result at `path`, except those with unsaved edits."""
    project = QgsProject.instance()
    result_layers = (
        layer for layer in project.mapLayers().values() if layer.customProperty(RESULT_OF) == path
    )
    project.removeMapLayers([layer.id() for layer in result_layers if not layer.isModified()])


def add_to_project(tiles: str, footprints: str | None) -> QgsVectorLayer:
    """Add a result's layers on top of the map, replacing earlier ones, and return the tiles."""
    path = get_source_path(tiles)
    remove_from_project(path)
    if footprints:
        _add_result_layer(footprints, _format_footprints_name(path), FOOTPRINTS, path)
    return _add_result_layer(tiles, Path(path).stem, TILES, path)


def add_buildings_to_project(source: str) -> QgsVectorLayer:
    """Add the layer of a comparison with a register on top of the map, replacing an earlier one."""
    path = get_source_path(source)
    remove_from_project(path)
    return _add_result_layer(source, Path(path).stem, BUILDINGS, path)


def _add_result_layer(source: str, name: str, style: str, result_path: str) -> QgsVectorLayer:
    layer = QgsVectorLayer(source, name, "ogr", QgsVectorLayer.LayerOptions(False))
    apply_style(layer, style)
    layer.setCustomProperty(RESULT_OF, result_path)
    add_layer_on_top(layer)
    return layer


def _format_footprints_name(path: str) -> str:
    return tr("{} footprints").format(Path(path).stem)


class _StylePostProcessor(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._style = style

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        apply_style(layer, self._style)


# QGIS owns each post-processor, but calls its Python method only while Python references it.
_post_processors: list[_StylePostProcessor] = []


def load_styled_on_completion(
    context: QgsProcessingContext, path: str, tiles: str, footprints: str | None
) -> None:
    """If Processing is to load `path`, make it load the result's layers in our styles.

    Args:
        context: The context in which the algorithm registered `path`.
        path: The output file.
        tiles: The layer source of the tiles.
        footprints: The layer source of the footprints, if the result has them.
    """
    if not context.willLoadLayerOnCompletion(path):
        return
    layers = context.layersToLoadOnCompletion()
    layers[tiles] = layers.pop(path)
    if footprints:
        details = QgsProcessingContext.LayerDetails(
            _format_footprints_name(path), layers[tiles].project, "FOOTPRINTS"
        )
        details.forceName = True
        layers[footprints] = details
    context.setLayersToLoadOnCompletion(layers)
    for source, style in ((tiles, TILES), (footprints, FOOTPRINTS)):
        if source:
            _post_processors.append(_StylePostProcessor(style))
            context.layerToLoadOnCompletionDetails(source).setPostProcessor(_post_processors[-1])
