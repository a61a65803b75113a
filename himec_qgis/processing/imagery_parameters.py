"""Parameters whose values are raster layers or directories of sheets."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Union

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingUtils,
    QgsRasterLayer,
)

from himec_qgis.i18n import tr
from himec_qgis.layers.sources import get_redacted_name, needs_staging
from himec_qgis.processing.redacted_parameters import LayerListParameter, RasterParameter

Imagery = Union[QgsRasterLayer, Path]
"""A layer, or a directory of sheets."""


class ImageryParameter(RasterParameter):
    """A raster layer or a directory."""

    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        return _is_directory(value) or bool(super().checkValueIsAcceptable(value, context))


class ImageryListParameter(LayerListParameter):
    """Raster layers and directories."""

    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        # `resolve_imagery` checks each entry, and its message says which one is invalid.
        return bool(value)


def resolve_imagery(value: Any, name: str, context: QgsProcessingContext) -> Imagery:
    """Return the directory or the layer that a parameter's `value` refers to.

    Raises:
        QgsProcessingException: It is neither. The message has `name`, and no address.
    """
    if _is_directory(value):
        return Path(value).absolute()
    if isinstance(value, str):
        hint = QgsProcessingUtils.LayerHint.Raster
        value = QgsProcessingUtils.mapLayerFromString(value, context, True, hint)
    if not (isinstance(value, QgsRasterLayer) and value.isValid()):
        raise QgsProcessingException(tr("{} cannot be opened as a raster layer.").format(name))
    return value


def check_date_given(raster: Imagery, date: str | None) -> None:
    """Raise `QgsProcessingException` if `raster` is staged, which drops its date, and has none."""
    if not date and isinstance(raster, QgsRasterLayer) and needs_staging(raster):
        message = tr("The date of {} cannot be read; give its date.")
        raise QgsProcessingException(message.format(get_redacted_name(raster)))


def _is_directory(value: Any) -> bool:
    # `Path.is_dir` raises for a web layer's source that is too long for a file name.
    return isinstance(value, str) and os.path.isdir(value)  # noqa: PTH112
