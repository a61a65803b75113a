"""The credit and the terms of every known data set and pretrained checkpoint."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Restriction(IntEnum):
    """A limit on a model's use, in increasing order of strictness."""

    NONE = 0
    NON_COMMERCIAL = 1
    ACADEMIC = 2


@dataclass(frozen=True)
class Source:
    """A data set or a pretrained checkpoint.

    Attributes:
        credit: The attribution.
        licence: The terms, as far as they are known.
        restriction: Terms that are unstated or unconfirmed count as non-commercial.
    """

    credit: str
    licence: str = "no licence known"
    restriction: Restriction = Restriction.NON_COMMERCIAL

    @property
    def credit_line(self) -> str:
        """The source's entry in `Manifest.training_data`."""
        return f"{self.credit}, {self.licence}"


_XBD = Source("xBD (Gupta et al., 2019), Maxar imagery", "CC BY-NC-SA 4.0")
SOURCES = {
    "levir": Source(
        "LEVIR-CC captions (Liu et al., 2022) on LEVIR-CD images and masks (Chen and Shi, 2020)",
        "academic use only",
        Restriction.ACADEMIC,
    ),
    "second": Source("SECOND-CC (Karaca et al., 2025)"),
    "naip": Source(
        "USDA NAIP imagery from urban-tree-detection-data (Ventura et al., 2024)",
        "CC BY 4.0, with model-labelled changes",
        Restriction.NONE,
    ),
    "ucm": Source(
        "UC Merced Land Use images (Yang and Newsam, 2010), USGS", "public domain", Restriction.NONE
    ),
    "ucm_captions": Source("UCM-Captions (Qu et al., 2016)"),
    "ucm_objects": Source("The UC Merced multi-label set (Chaudhuri et al., 2018)"),
    "egypt": Source("EGY-BCD (Holail et al., 2023), Google Earth imagery"),
    "wildfire": _XBD,
    "tsunami": _XBD,
    "cropland": Source("CLCD (Liu et al., 2022)"),
    "seasons": Source("CDD (Lebedev et al., 2018)"),
    "cities": Source("Building masks of cities, apparently from SpaceNet, Inria and Open Cities"),
    "rural": Source("Building masks of rural regions, apparently from xBD", "non-commercial"),
    "shenzhen": Source("BuildingFootprint (GitHub), Google Earth imagery of Shenzhen"),
    "accra": Source(
        "Open Cities AI (GFDRR), with OpenStreetMap labels", "CC BY and ODbL (unconfirmed)"
    ),
    "drone": Source(
        "HOT fAIr and OpenAerialMap, with OpenStreetMap labels", "CC BY and ODbL (unconfirmed)"
    ),
    "nepal": Source("rusham1/BuildingSegmentation"),
    "sweden": Source("Zsombroo/jkpg-building-segmentation"),
    "dubai": Source("Aerial imagery of Dubai (Humans in the Loop and MBRSC)", "CC0 (unconfirmed)"),
    "roads": Source("mhamas/road-extraction-from-aerial-images"),
    "timm/resnet18.tv_in1k": Source(
        "Pretrained weights: torchvision's ResNet-18, through timm",
        "BSD-3-Clause, but trained on ImageNet, which is for non-commercial research",
    ),
    "timm/vit_base_patch14_dinov2.lvd142m": Source(
        "Pretrained weights: DINOv2 ViT-B/14 (Oquab et al., 2023), through timm",
        "Apache-2.0",
        Restriction.NONE,
    ),
}
"""By the source's name in an index or in `source_weights`, or by a preset's `pretrained`."""

LICENCES = {
    Restriction.NONE: "GPL-2.0-or-later. Commercial use is allowed, with the manifest's credits.",
    Restriction.NON_COMMERCIAL: (
        "Not for commercial use: the model was trained on sources whose terms forbid it or are "
        "unconfirmed."
    ),
    Restriction.ACADEMIC: (
        "Academic use only, not commercial use: the model was trained on sources whose terms "
        "allow no more."
    ),
}


def get_credit_line(source_name: str) -> str:
    """Return a source's credit with its licence. An unknown source is credited by its name."""
    return SOURCES.get(source_name, Source(source_name)).credit_line


def find_restriction(credit_lines: Iterable[str]) -> Restriction:
    """Return the strictest restriction of these sources. An unknown one is non-commercial."""
    restrictions = {source.credit_line: source.restriction for source in SOURCES.values()}
    return max(restrictions.get(line, Restriction.NON_COMMERCIAL) for line in credit_lines)
