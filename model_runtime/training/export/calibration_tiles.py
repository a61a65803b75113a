"""Selects the tiles that set the int8 ranges, and those that calibrate `p_change` and the gate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from model_runtime.core.tiles import Pixels
from model_runtime.training.data.imagery.label_rules import DAMAGE_SOURCES
from model_runtime.training.data.imagery.occlusion import draw_cloud
from model_runtime.training.data.imagery.random_crop import crop_grid
from model_runtime.training.data.imagery.records import SourceRecords
from model_runtime.training.data.imagery.sample import LabelledImage
from model_runtime.training.data.imagery.sources import load_scenes, load_validation_scenes
from model_runtime.training.export.onnx_graphs import VisionInputs

MAX_CALIBRATION_TILES = 64
REVERSAL_PERIOD = 3
CLOUD_PERIOD = 8

Record = TypeVar("Record")


class DecisionTile(NamedTuple):
    """A validation pair, with images (256, 256, 3).

    Attributes:
        is_changed: None if the labels do not settle it, or are those of `DAMAGE_SOURCES`.
    """

    source: str
    before: Pixels
    after: Pixels
    is_changed: bool | None


def select_records(records: Sequence[Record], count: int = MAX_CALIBRATION_TILES) -> list[Record]:
    """Return a fixed random subset of at most `count` records."""
    return [records[index] for index in np.random.default_rng(0).permutation(len(records))[:count]]


def read_calibration_pairs(records: SourceRecords) -> list[VisionInputs]:
    """Return inputs of the vision graph from every source of `records`.

    The captioned pairs give half of `MAX_CALIBRATION_TILES` or more. Some pairs are reversed and
    some get cloud, so that the ranges cover removals and occlusion.
    """
    by_source = defaultdict(list)
    for record in records.masked_scenes:
        by_source[record.source].append(record)
    source_count = len(by_source) + bool(records.sites) + bool(records.scene_images)
    count = MAX_CALIBRATION_TILES // (source_count + 1) + 1
    subset = SourceRecords(
        select_records(records.pairs, max(count, MAX_CALIBRATION_TILES // 2)),
        select_records(records.sites, count),
        select_records(records.scene_images, count),
        list(chain.from_iterable(select_records(group, count) for group in by_source.values())),
    )
    rng = np.random.default_rng(0)
    inputs: list[VisionInputs] = []
    for index, scene in enumerate(load_scenes(subset)):
        before, after = (date.pixels for date in next(crop_grid(scene)).dates)
        if len(scene.images) == 1:
            before = inputs[-1]["after"][0]
        if index % CLOUD_PERIOD == CLOUD_PERIOD - 1:
            image = LabelledImage.from_pixels(after)
            draw_cloud(image, rng)
            after = image.pixels
        if index % REVERSAL_PERIOD == 0:
            before, after = after, before
        inputs.append({"before": before[None], "after": after[None]})
    return inputs


def read_decision_tiles(records: SourceRecords) -> Iterator[DecisionTile]:
    """Yield the grid tiles of all pairs in `records`."""
    pair_scenes = [scene for scene in records.masked_scenes if len(scene.images) == 2]
    for scene in load_validation_scenes(replace(records, masked_scenes=pair_scenes)):
        for sample in crop_grid(scene):
            label = None if scene.source in DAMAGE_SOURCES else sample.derive_tags().get("changed")
            is_changed = None if label is None else bool(label)
            yield DecisionTile(scene.source, sample.before.pixels, sample.after.pixels, is_changed)
