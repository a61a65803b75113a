"""The algorithm `himec:describechanges`, and the panel's preview of it."""

from __future__ import annotations

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json
from himec_qgis.processing.inference import ChangeInferenceAlgorithm
from himec_qgis.processing.region_inference import PreviewAlgorithm, RegionInferenceAlgorithm


class DescribeChanges(RegionInferenceAlgorithm, ChangeInferenceAlgorithm):
    """Captions the changes between two raster layers."""

    raster_parameters = ("BEFORE", "AFTER")
    band_group = "pair_bands"

    def name(self) -> str:
        return "describechanges"

    def displayName(self) -> str:
        return tr("Describe changes")

    def get_help_paragraphs(self) -> list[str]:
        return [
            tr(
                "Says what changed between two images of one place. The rasters' overlap is cut "
                "into tiles of 256 pixels a side, and each becomes a polygon with a caption, "
                "a kind of change, and counts of the buildings that came and went. A second "
                "layer outlines each of those buildings once."
            ),
            *super().get_help_paragraphs(),
        ]

    def initAlgorithm(self, configuration: Json | None = None) -> None:
        self.add_rasters_and_region(tr("Before"), tr("After"))
        self.add_change_settings_and_outputs()


class PreviewChanges(PreviewAlgorithm, DescribeChanges):
    """The panel's preview of `DescribeChanges`."""
