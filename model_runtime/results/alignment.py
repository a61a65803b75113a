"""Sentences on the offsets that registration measured."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
import rasterio

from model_runtime.core.batches import Alignment, Offset
from model_runtime.core.formatting import format_count
from model_runtime.core.records import Status
from model_runtime.geo.features import Column
from model_runtime.geo.stack import RasterStack
from model_runtime.geo.tile_matching import OFFSET_TOLERANCE_PIXELS, exceeds_tolerance
from model_runtime.results.metadata import StackMetadata
from model_runtime.results.schema import OFFSET_FIELDS

PREVIEW_TILE_COUNT = 5

MAX_UNIFORM_RANGE_PIXELS = 2
"""Offsets within this range on both axes are reported as one."""


def describe_sampled_alignment(stack: RasterStack) -> str:
    """Register a few of the stack's tiles, and describe the last date's offsets in them."""
    count = min(PREVIEW_TILE_COUNT, len(stack.tile_ids))
    tile_ids = np.random.default_rng(0).choice(stack.tile_ids, count, replace=False)
    with rasterio.Env(), closing(stack.open_reader()) as reader:
        tiles = filter(None, map(reader.read_tile, tile_ids.tolist()))
        return describe_alignments([tile.alignments[-1] for tile in tiles], "sampled tile")


def describe_stored_alignment(tiles: Mapping[str, Column], stacks: Sequence[StackMetadata]) -> str:
    """Describe the offsets in a result's tile columns or only stack, or else return ""."""
    if not tiles.keys() >= set(OFFSET_FIELDS):
        return _describe_single_offset(stacks[0]) if len(stacks) == 1 else ""
    rows = zip(*(tiles[name].tolist() for name in ("status", *OFFSET_FIELDS)), strict=True)
    alignments = [
        Alignment(None if right is None else (right, down), status == Status.MISALIGNED)
        for status, right, down in rows
        if status not in (Status.NO_DATA, Status.UNREADABLE)
    ]
    return describe_alignments(alignments, "tile")


def describe_alignments(alignments: Sequence[Alignment], noun: str) -> str:
    """Return a sentence for each outcome among `alignments`, whose tiles are called `noun`."""
    offsets = [alignment.offset for alignment in alignments if alignment.offset]
    corrected = list(filter(exceeds_tolerance, offsets))
    aligned_count = len(offsets) - len(corrected)
    misaligned_count = sum(alignment.is_misaligned for alignment in alignments)
    total = format_count(len(alignments), noun)
    tolerance = format_count(OFFSET_TOLERANCE_PIXELS, "pixel")
    if 0 < aligned_count == len(alignments):
        return f"The dates line up within {tolerance} in {total}."
    sentences = []
    if corrected:
        sentences.append(
            f"The later image is off by {_format_offsets(corrected)} in {len(corrected)} of "
            f"{total}; this is corrected."
        )
    if aligned_count:
        sentences.append(f"The offset is at most {tolerance} in {aligned_count} of {total}.")
    if unknown_count := len(alignments) - len(offsets) - misaligned_count:
        sentences.append(f"The offset could not be measured in {unknown_count} of {total}.")
    if misaligned_count:
        sentences.append(
            f"The dates match at no offset in or near {misaligned_count} of {total}, so these are "
            "not described; check that both images show the same place."
        )
    return " ".join(sentences)


def _describe_single_offset(stack: StackMetadata) -> str:
    """Return a sentence on the offset that a release before 0.4 measured, if it did."""
    if stack.offset is None:
        return ""
    if not any(stack.offset):
        return "The dates line up."
    outcome = "this is corrected" if any(stack.shift) else "the model allows for that"
    return f"The later image is off by {_format_offsets([stack.offset])}; {outcome}."


def _format_offsets(offsets: list[Offset]) -> str:
    if np.ptp(offsets, axis=0).max() > MAX_UNIFORM_RANGE_PIXELS:
        return f"up to {np.abs(offsets).max()} pixels"
    median = np.median(offsets, axis=0).round().astype(int).tolist()
    return " and ".join(
        f"{format_count(abs(pixels), 'pixel')} {directions[pixels > 0]}"
        for pixels, directions in zip(median, (("left", "right"), ("up", "down")), strict=True)
        if pixels
    )
