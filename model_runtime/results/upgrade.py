"""Reads the metadata and reviews of every released result format. No file is modified."""

from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from model_runtime.core.errors import UnsupportedResultError
from model_runtime.geo.features import Column
from model_runtime.results.metadata import (
    INFORMATIVE_OPTIONS,
    Job,
    Json,
    RunMetadata,
    StackMetadata,
)
from model_runtime.results.review import apply_corrections
from model_runtime.results.schema import HAS_CHANGE_FIELD, RESULT_FORMAT_VERSION, TILE_FORMATS
from model_runtime.text.normalization import is_no_change_caption

# Format 3 stored `segments_dates` as its version number.
_SEGMENTATION_FORMAT_VERSION = 3

_ROLES = [role for tile_format in TILE_FORMATS.values() for role in tile_format.roles]
_MASK_CLASSES_BEFORE_0_4 = (
    {"name": "appeared", "color": "#e69f00"},
    {"name": "removed", "color": "#56b4e9"},
)


def upgrade_metadata(stored: Json, path: Path) -> RunMetadata:
    """Convert the stored metadata of any release to the current types.

    Keys that a release did not write get the defaults of the metadata classes.

    Args:
        stored: The parsed JSON of a layer's metadata item.
        path: The result, for the error message.

    Raises:
        UnsupportedResultError: A newer release wrote the result.
        KeyError: A required key is missing.
        msgspec.ValidationError: A value has the wrong type.
    """
    if stored["format_version"] > RESULT_FORMAT_VERSION:
        raise UnsupportedResultError(
            f"{path} has format_version {stored['format_version']}, and this release reads up to "
            f"{RESULT_FORMAT_VERSION}. It was written by a newer release of HIMEC; update this one."
        )
    job = stored["job"]
    roles = [entry["date"] for entry in stored.get("dates", [])] or _ROLES
    stacks = [
        stack | {"rasters": {role: stack[role] for role in roles if role in stack}}
        for stack in job.get("pairs") or [job]
    ]
    other_keys = {"pairs", *roles, *Job.__struct_fields__, *StackMetadata.__struct_fields__}
    settings = stored.get("settings", {})
    options = {name: settings[name] for name in INFORMATIVE_OPTIONS if name in settings}
    if "scene_model" in job:
        options["was_now"] = True
    options |= {key: value for key, value in job.items() if key not in other_keys}
    content = stored | {"job": job | {"stacks": stacks, "options": options}}
    content.setdefault("segments_dates", stored["format_version"] == _SEGMENTATION_FORMAT_VERSION)
    content.setdefault("mask_classes", _MASK_CLASSES_BEFORE_0_4)
    if "saved" not in content.get("progress", {}):
        # Release 0.1 stored no footprint count, so its footprints cannot be continued.
        content["progress"] = None
    return msgspec.convert(content, RunMetadata)


def upgrade_corrections(tiles: dict[str, Column]) -> NDArray[np.bool_]:
    """Return `has_change` (N,), filled in for corrections that were stored without it.

    Releases before 0.4 had no such field, and took a correction for a change unless its text
    denied one in English. Only those corrections are classified by their text. The value is
    meaningful only for corrected tiles.
    """
    _, captions, is_corrected = apply_corrections(tiles)
    nulls: Column = np.ma.array(np.zeros(len(captions), bool), mask=True)
    stated = tiles.get(HAS_CHANGE_FIELD, nulls)
    has_change: NDArray[np.bool_] = stated.filled(False).astype(bool)
    is_legacy = is_corrected & np.ma.getmaskarray(stated)
    has_change[is_legacy] = [not is_no_change_caption(caption) for caption in captions[is_legacy]]
    return has_change
