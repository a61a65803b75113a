"""Proposes the project's two rasters as the earlier and the later image."""

from __future__ import annotations

import re
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsProject, QgsRasterLayer

from himec_qgis.layers.sources import get_source_path, is_plain_file

DATE_TAG = re.compile(r"(?i)acq|capture|flight|sensing|original")
DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)(?:[-_:/.]?(0[1-9]|1[0-2])[-_:/.]?([0-3]\d))?(?!\d)")
EARLIER_NAME = re.compile(r"(?i)(?<![a-z])(before|pre|old|earlier)(?![a-z])")


def propose_raster_pair(project: QgsProject) -> list[QgsRasterLayer]:
    """Return the project's only two rasters, earliest first, or an empty list.

    Web layers are left out if two files remain. The order is that of their dates if both are
    known, or else of a name such as "before", or else from the bottom of the layer tree.
    """
    layers = reversed(project.layerTreeRoot().layerOrder())
    rasters = [layer for layer in layers if isinstance(layer, QgsRasterLayer) and layer.isValid()]
    if len(rasters) > 2:
        rasters = list(filter(is_plain_file, rasters))
    if len(rasters) != 2:
        return []
    first_date, second_date = map(_find_date, rasters)
    if first_date and second_date and first_date != second_date:
        return rasters if first_date < second_date else rasters[::-1]
    return sorted(rasters, key=lambda layer: not EARLIER_NAME.search(layer.name()))


def _find_date(layer: QgsRasterLayer) -> tuple[str, ...]:
    """Return the year, month and day in an acquisition tag, the layer's name or its file's."""
    texts = [layer.name()]
    if is_plain_file(layer):
        path = get_source_path(layer.source())
        dataset = gdal.OpenEx(path, gdal.OF_RASTER)
        tags = dataset.GetMetadata("IMAGERY") | dataset.GetMetadata() if dataset else {}
        dates = [value for name, value in tags.items() if DATE_TAG.search(name)]
        texts = [*dates, *texts, Path(path).stem]
    match = next(filter(None, map(DATE.search, texts)), None)
    return match.groups("") if match else ()
