"""Finds a raster's red, green, blue and alpha bands."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from model_runtime.core.errors import (
    AmbiguousBandsError,
    InvalidOptionError,
    UnsupportedRasterError,
)

RGB_TAGS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
ALPHA_PATCH_SIZE = 96
ALPHA_PATCHES_PER_SIDE = 6


def select_bands(
    dataset: DatasetReader,
    requested: Sequence[int] | None,
    default: Sequence[int] | None,
    name: str,
) -> list[int]:
    """Return three 1-based band indexes, or one for a greyscale or paletted raster.

    Args:
        dataset: The open raster.
        requested: The user's bands, which take precedence.
        default: The bands to use if the file does not label red, green and blue.
        name: The raster's name in error messages.

    Raises:
        AmbiguousBandsError: Neither the file nor the arguments identify the bands.
        InvalidOptionError: The bands do not exist, or are not one or three.
        UnsupportedRasterError: The raster is not an optical image.
    """
    if not dataset.count:
        raise UnsupportedRasterError(
            f"{name} holds no image or several; name one of its subdatasets."
        )
    if not (requested or default) and has_ambiguous_bands(dataset):
        raise AmbiguousBandsError(name, dataset.count)
    labeled_bands = _find_rgb_by_description(dataset) or _find_rgb_by_color_tag(dataset)
    bands = list(requested or labeled_bands or default or _list_non_alpha_bands(dataset))
    if len(bands) not in (1, 3) or not set(bands) <= set(dataset.indexes):
        raise InvalidOptionError(
            f"Choose one or three bands of {name}, from 1 to {dataset.count}, not {bands}."
        )
    value_kind = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64")).kind
    if value_kind == "c" or (dataset.count == 1 and value_kind != "u" and not requested):
        raise UnsupportedRasterError(
            f"{name} has {dataset.dtypes[0]} values that seem to be measurements such as "
            "elevation; choose optical imagery instead."
        )
    return bands


def has_ambiguous_bands(dataset: DatasetReader) -> bool:
    """Return whether neither labels nor the band count identify the bands to use."""
    is_labeled = _find_rgb_by_description(dataset) or _find_rgb_by_color_tag(dataset)
    return not is_labeled and len(_list_non_alpha_bands(dataset)) not in (1, 3)


def _find_rgb_by_description(dataset: DatasetReader) -> list[int] | None:
    # Descriptions go first: GeoTIFF writers tag any three 8-bit bands as red, green and blue.
    names = [re.sub(r"band|[\W\d_]", "", (text or "").lower()) for text in dataset.descriptions]
    if all(color.name in names for color in RGB_TAGS):
        return [names.index(color.name) + 1 for color in RGB_TAGS]
    return None


def _find_rgb_by_color_tag(dataset: DatasetReader) -> list[int] | None:
    if set(RGB_TAGS) <= set(dataset.colorinterp):
        return [dataset.colorinterp.index(color) + 1 for color in RGB_TAGS]
    return None


def _list_non_alpha_bands(dataset: DatasetReader) -> list[int]:
    return [band for band, tag in enumerate(dataset.colorinterp, 1) if tag != ColorInterp.alpha]


def find_alpha_band(dataset: DatasetReader, bands: Sequence[int]) -> int | None:
    """Return the alpha band, unless it is infrared under the wrong tag, as in much of NAIP."""
    if ColorInterp.alpha not in dataset.colorinterp:
        return None
    alpha: int = dataset.colorinterp.index(ColorInterp.alpha) + 1
    height, width = (min(ALPHA_PATCH_SIZE, side) for side in dataset.shape)
    tops, lefts = (
        np.unique(np.linspace(0, max_offset, ALPHA_PATCHES_PER_SIDE, dtype=int))
        for max_offset in (dataset.height - height, dataset.width - width)
    )
    patches = [np.empty(0)]
    for top, left in product(tops, lefts):
        with suppress(RasterioIOError):
            patches.append(dataset.read(alpha, window=Window(left, top, width, height)).ravel())
    if not any(patch.any() for patch in patches):
        # The windows can all miss the imagery of a sparse mosaic.
        patches.append(dataset.read(alpha, out_shape=(512, 512)).ravel())
    sample = np.concatenate(patches)
    sample = sample[sample > 0]
    is_mostly_opaque = 2 * np.count_nonzero(sample == sample.max(initial=0)) >= sample.size
    return alpha if is_mostly_opaque and alpha not in bands else None
