"""Finds and stacks the sheets of a mosaic that a run read."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
    QgsRectangle,
)

from himec_qgis.json_types import Json

# That of `model_runtime/geo/mosaic_dataset.py`, which the plugin cannot import.
FILL_TOLERANCE = 12


def list_input_files(
    stored: Json, box: QgsRectangle, crs: QgsCoordinateReferenceSystem, result_path: str
) -> list[Json]:
    """Return a run's input if it is one raster, or else its sheets in `box`, the top one first.

    Args:
        stored: The input's entry in the run's metadata.
        box: The extent to show.
        crs: The CRS of `box`.
        result_path: The result, beside which a mosaic's directory may now be.

    Returns:
        Entries with the keys of `stored`. A sheet has no "crs", since its file's own applies.
    """
    if not stored.get("sheets"):
        return [stored]
    directory = Path(stored["source"])
    if not directory.is_dir():
        directory = Path(result_path).parent / PureWindowsPath(stored["source"]).name
    if stored["crs"]:
        mosaic_crs = QgsCoordinateReferenceSystem(stored["crs"])
        transform = QgsCoordinateTransform(crs, mosaic_crs, QgsProject.instance())
        box = transform.transformBoundingBox(box)
    interior = box.buffered(-box.width() / 1000)
    return [
        sheet | {"source": str(directory / Path(sheet["name"]).name), "modified": None}
        for sheet in stored["sheets"]
        if QgsRectangle(*sheet["bounds"]).intersects(interior)
    ]


def stack_sheets(layers: list[QgsRasterLayer]) -> list[QgsRasterLayer]:
    """Return the layers to render, top first, so that no black or white fill hides imagery."""
    if len(layers) == 1:
        return layers
    overlays = [layer.clone() for layer in layers]
    for overlay in overlays:
        provider = overlay.dataProvider()
        for band in overlay.renderer().usesBands():
            ranges = [QgsRasterRange(0, FILL_TOLERANCE)]
            if provider.sourceDataType(band) == Qgis.DataType.Byte:
                ranges.append(QgsRasterRange(255 - FILL_TOLERANCE, 255))
            provider.setUserNoDataValue(band, ranges)
    # The unmasked layers show the shadows and white roofs that the overlays omit.
    return overlays + layers
