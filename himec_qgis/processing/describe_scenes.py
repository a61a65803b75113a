"""The algorithm `himec:describescenes`, and the panel's preview of it."""

from __future__ import annotations

from himec_qgis import models
from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.region_inference import PreviewAlgorithm, RegionInferenceAlgorithm


class DescribeScenes(RegionInferenceAlgorithm):
    """Captions the tiles of one raster layer."""

    kind = models.SCENES
    raster_parameters = ("INPUT",)
    band_group = "image_bands"

    def name(self) -> str:
        return "describescenes"

    def displayName(self) -> str:
        return tr("Describe scenes")

    def tags(self) -> list[str]:
        return tr("caption,land use,objects,imagery,classify").split(",")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Says what one image shows. It is cut into tiles of 256 pixels a side, and each "
                "becomes a polygon with a caption, the objects seen and a confidence. Where the "
                "model is unsure, the tile's status says so, and it gets no caption."
            ),
            *super().get_help_paragraphs(),
        ]

    def get_count_labels(self) -> dict[str, str]:
        return super().get_count_labels() | {"UNSURE": tr("Tiles that the model is unsure of")}

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_rasters_and_region(tr("Image"))
        self.add_settings_and_outputs(tr("Scenes"))
        self.add_options(self.band_group)


class PreviewScenes(PreviewAlgorithm, DescribeScenes):
    """The panel's preview of `DescribeScenes`."""
