"""The options that select a run's input pixels and protect its output.

They are declared like those of `core.options`. A result records their effect (the tile ids, bands
and file pairs) and compares that on resume, so they are not in the settings' fingerprint.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from model_runtime.core.option_spec import Option, OptionGroup

_BANDS_HELP = (
    "The {} red, green and blue bands, counted from 1, such as 3,2,1. One number means grey."
)


@dataclass(frozen=True)
class Region(OptionGroup):
    """The area to process: the intersection of `extent` and `mask`."""

    extent: Annotated[
        Sequence[float] | None,
        Option(
            "extent",
            "Extent",
            "Process only the tiles that this box touches, in the first raster's CRS.",
            metavar=("XMIN", "YMIN", "XMAX", "YMAX"),
            in_processing=False,
        ),
    ] = None
    mask: Annotated[
        str | Path | None,
        Option(
            "str",
            "Region polygons",
            "Process only the tiles that this vector file's polygons touch, in their own CRS.",
            metavar="FILE",
            in_processing=False,
        ),
    ] = None
    mask_layer: Annotated[
        str | None,
        Option(
            "str",
            "Mask layer",
            "The layer to use, if the mask file has several.",
            metavar="NAME",
            in_processing=False,
        ),
    ] = None


@dataclass(frozen=True)
class PairBands(OptionGroup):
    """The band selection of each date."""

    before_bands: Annotated[
        tuple[int, ...] | None,
        Option(
            "bands", "Earlier bands, such as 3,2,1", _BANDS_HELP.format("earlier raster's"), "R,G,B"
        ),
    ] = None
    after_bands: Annotated[
        tuple[int, ...] | None,
        Option(
            "bands", "Later bands, such as 3,2,1", _BANDS_HELP.format("later raster's"), "R,G,B"
        ),
    ] = None


@dataclass(frozen=True)
class ImageBands(OptionGroup):
    """The band selection of a single raster."""

    bands: Annotated[
        tuple[int, ...] | None,
        Option(
            "bands",
            "Bands, such as 3,2,1",
            _BANDS_HELP.format("raster's"),
            "R,G,B",
            parameter="INPUT_BANDS",
        ),
    ] = None


@dataclass(frozen=True)
class FileMatching(OptionGroup):
    """How the files of two directories are paired."""

    match: Annotated[
        str,
        Option(
            "str",
            "Pair the files by",
            "How to pair the files; auto forms mosaics by footprint, and pairs the rest by name.",
            choices={
                "auto": "Footprint, and the rest by name",
                "name": "Name",
                "footprint": "Footprint",
            },
            is_advanced=False,
        ),
    ] = "auto"


@dataclass(frozen=True)
class OverwritePolicy(OptionGroup):
    """What a run may do with the existing contents of its output."""

    overwrite: Annotated[
        bool,
        Option(
            "bool",
            "Overwrite earlier results",
            "Replace earlier results. A file that is not HIMEC's is never replaced.",
            is_advanced=False,
        ),
    ] = False
    resume: Annotated[
        bool,
        Option(
            "bool",
            "Resume an unfinished run",
            "Finish an interrupted run, and retry its unreadable tiles.",
            docs_link="[When things fail](results.md#when-things-fail)",
        ),
    ] = False
    discard_review: Annotated[
        bool,
        Option(
            "bool",
            "Discard the review when overwriting",
            "When overwriting, replace results even if they have a review or added fields.",
        ),
    ] = False
