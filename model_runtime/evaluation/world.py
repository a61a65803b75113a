"""Evaluates a change model by source, on pairs and single images with reference masks."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from PIL import Image
from rasterio.features import geometry_mask, rasterize
from scipy import ndimage
from tqdm import tqdm

from model_runtime.core.batches import TileBatch
from model_runtime.core.errors import InvalidDatasetError, UnsupportedModelError
from model_runtime.core.records import Change, TileRecord
from model_runtime.core.tiles import GAP_FILL, TILE_SIZE
from model_runtime.datasets.images import open_image
from model_runtime.datasets.synthetic.scene import TRANSFORM, write_raster
from model_runtime.datasets.world import MaskedScene, load_masked_scenes
from model_runtime.evaluation.base import Evaluation, EvaluationJob
from model_runtime.evaluation.footprint_scores import count_building_matches, count_pixel_matches
from model_runtime.evaluation.inference import iterate_batches
from model_runtime.evaluation.metrics import (
    Bootstrap,
    MetricResult,
    MetricResults,
    build_f1_metric,
    build_mean_metric,
)
from model_runtime.predictors.base import Predictor
from model_runtime.predictors.dates import DateSegmenter
from model_runtime.text.normalization import normalize_caption
from model_runtime.text.parser import is_unspecific

logger = logging.getLogger(__name__)

DEFAULT_PIXEL_SIZE_M = 0.5
MIN_BUILDING_AREA_M2 = 15
MIN_CHANGED_AREA_M2 = 400

# Mask values.
POSITIVE = 1
DAMAGED, DESTROYED, UNJUDGED = 2, 3, 4
UNLABELLED = 255

SourceScorer = Callable[[EvaluationJob, Sequence[MaskedScene]], MetricResults]


def evaluate_masked_scenes(job: EvaluationJob) -> Evaluation:
    """Score each source of a split. Every key begins with its source, as in "egypt_pixel_f1".

    A scene is excluded if the manifest's `seen_pairs` lists "SOURCE/NAME".

    Raises:
        InvalidDatasetError: The data set is invalid, or none of its sources can be scored.
        UnsupportedModelError: The model lacks the masks that the data set is scored on.
    """
    scenes, excluded_count = job.exclude_training_samples(
        load_masked_scenes(job.directory, job.split), lambda scene: f"{scene.source}/{scene.name}"
    )
    scenes_by_source = defaultdict(list)
    for scene in scenes:
        scenes_by_source[scene.source].append(scene)
    results: MetricResults = {}
    for source, own_scenes in scenes_by_source.items():
        is_single_date = len(own_scenes[0].images) == 1
        score = _score_building_masks if is_single_date else PAIR_SCORERS.get(source)
        if not score:
            logger.warning("Skipping source=%s, whose mask values are unknown", source)
            continue
        results |= {f"{source}_{key}": result for key, result in score(job, own_scenes).items()}
    if not results:
        raise InvalidDatasetError(
            f"None of the sources {sorted(scenes_by_source)} in {job.directory} can be scored. "
            f"Pairs must be of {sorted(PAIR_SCORERS)}, and single images must mark buildings."
        )
    return Evaluation(results, excluded_count=excluded_count)


def _score_footprints(
    job: EvaluationJob,
    scenes: Sequence[MaskedScene],
    *,
    changes: Sequence[Change],
    positive_value: int,
    ignored_values: Sequence[int] = (),
) -> MetricResults:
    """Score the footprints of `changes` against the pixels that have `positive_value`."""
    _require_masks(job.predictor, changes)
    labels_and_masks = []
    for scene, records in zip(scenes, _run_pipeline(job, scenes), strict=True):
        footprints = [
            footprint.geometry
            for record in records
            for footprint in record.footprints
            if footprint.change in changes
        ]
        mask = scene.read_mask()
        labels = np.zeros(mask.shape, np.int32)
        if footprints:
            shapes = [(footprint, label) for label, footprint in enumerate(footprints, 1)]
            rasterize(shapes, out=labels, transform=_get_transform(scene))
        labels_and_masks.append((labels, mask))
    return _score_labels(scenes, labels_and_masks, positive_value, ignored_values)


def _score_tile_decisions(job: EvaluationJob, scenes: Sequence[MaskedScene]) -> MetricResults:
    """Score each tile's `changed` and caption against the marked area within the tile."""
    scene_names = []
    marked_areas = []
    tiles = []
    for scene, records in zip(scenes, _run_pipeline(job, scenes), strict=True):
        is_marked = scene.read_mask() == POSITIVE
        transform = _get_transform(scene)
        for record in records:
            is_inside = geometry_mask([record.geometry], is_marked.shape, transform, invert=True)
            scene_names.append(scene.name)
            marked_areas.append(is_marked[is_inside].sum() * _get_pixel_size(scene) ** 2)
            tiles.append(record)
    is_flagged = [bool(tile.changed) for tile in tiles]
    is_vague = [is_unspecific(normalize_caption(tile.caption or "")) for tile in tiles]
    metrics = {
        "changes_flagged": (
            f"  tiles with {MIN_CHANGED_AREA_M2} m2 of change flagged, %",
            build_mean_metric(is_flagged, np.greater_equal(marked_areas, MIN_CHANGED_AREA_M2)),
        ),
        "unmarked_flagged": (
            "  unmarked tiles flagged, %",
            build_mean_metric(is_flagged, np.equal(marked_areas, 0)),
        ),
        "unspecific_captions": (
            "  flagged with an unspecific caption, %",
            build_mean_metric(is_vague, is_flagged),
        ),
    }
    return _count_scenes(scenes) | Bootstrap(scene_names).estimate_metrics(metrics)


# Disaster masks mark only the earlier date's buildings, so new footprints cannot be scored.
_score_destruction = partial(
    _score_footprints,
    changes=[Change.REMOVED],
    positive_value=DESTROYED,
    ignored_values=(DAMAGED, UNJUDGED),
)
PAIR_SCORERS: dict[str, SourceScorer] = {
    "egypt": partial(_score_footprints, changes=list(Change), positive_value=POSITIVE),
    "wildfire": _score_destruction,
    "tsunami": _score_destruction,
    "cropland": _score_tile_decisions,
}


def _score_building_masks(job: EvaluationJob, scenes: Sequence[MaskedScene]) -> MetricResults:
    """Score one date's building mask, unless the source marks no buildings."""
    masks = [scene.read_mask() for scene in scenes]
    if not any((mask == POSITIVE).any() for mask in masks):
        return {}
    labels = (ndimage.label(_predict_building_mask(job.predictor, scene))[0] for scene in scenes)
    return _score_labels(scenes, zip(labels, masks, strict=True), POSITIVE, [UNLABELLED])


def _predict_building_mask(predictor: Predictor, scene: MaskedScene) -> NDArray[np.bool_]:
    """Tile an image at the model's native pixel size, and return its mask at the image's size."""
    image = open_image(scene.images[0])
    scale = _get_pixel_size(scene) / predictor.manifest.pixel_sizes.native
    width, height = (round(side * scale) for side in image.size)
    padding = ((0, -height % TILE_SIZE), (0, -width % TILE_SIZE), (0, 0))
    pixels = np.pad(np.asarray(image.resize((width, height))), padding, constant_values=GAP_FILL)
    windows = [
        np.s_[top : top + TILE_SIZE, left : left + TILE_SIZE]
        for top in range(0, height, TILE_SIZE)
        for left in range(0, width, TILE_SIZE)
    ]
    segmenter = DateSegmenter(predictor.manifest, predictor.engine)
    mask = np.zeros(pixels.shape[:2], bool)
    for batch in iterate_batches(windows, predictor.engine.batch_size):
        tiles = TileBatch.from_dates(np.stack([pixels[window] for window in batch]))
        logits = segmenter.segment_dates(tiles).building_logits
        for window, tile_logits in zip(batch, logits, strict=True):
            mask[window] = tile_logits[0] > 0
    return np.array(Image.fromarray(mask[:height, :width]).resize(image.size))


def _score_labels(
    scenes: Sequence[MaskedScene],
    labels_and_masks: Iterable[tuple[NDArray[np.int32], NDArray[np.uint8]]],
    positive_value: int,
    ignored_values: Sequence[int],
) -> MetricResults:
    pixel_counts = []
    building_counts = []
    for scene, (labels, mask) in zip(scenes, labels_and_masks, strict=True):
        actual = mask == positive_value
        ignored = np.isin(mask, ignored_values)
        min_pixel_count = MIN_BUILDING_AREA_M2 / _get_pixel_size(scene) ** 2
        pixel_counts.append(count_pixel_matches(labels > 0, actual, ignored))
        building_counts.append(count_building_matches(labels, actual, ignored, min_pixel_count))
    metrics = {
        "pixel_f1": ("  F1 by pixel", build_f1_metric(*np.transpose(pixel_counts))),
        "building_f1": ("  F1 by building", build_f1_metric(*np.transpose(building_counts))),
    }
    bootstrap = Bootstrap([scene.name for scene in scenes])
    return _count_scenes(scenes) | bootstrap.estimate_metrics(metrics)


def _count_scenes(scenes: Sequence[MaskedScene]) -> MetricResults:
    return {"scenes": MetricResult(f"Scenes of {scenes[0].source}", len(scenes))}


def _require_masks(predictor: Predictor, mask_names: Sequence[str]) -> None:
    manifest = predictor.manifest
    if missing := [name for name in mask_names if name not in manifest.classes.mask_names]:
        raise UnsupportedModelError(
            f"This data set scores the mask class '{missing[0]}', which the model "
            f"'{manifest.name}' does not predict. It has {list(manifest.classes.mask_names)}."
        )


def _run_pipeline(job: EvaluationJob, scenes: Sequence[MaskedScene]) -> list[list[TileRecord]]:
    """Write each pair as georeferenced rasters, and return the pipeline's records for each."""
    if not job.run_pipeline:
        raise ValueError("Pairs with masks need run_pipeline.")
    records: dict[str | None, list[TileRecord]] = {}
    with tempfile.TemporaryDirectory(prefix="himec_") as temporary_directory:
        directories = [Path(temporary_directory, date) for date in ("before", "after")]
        for index, scene in enumerate(scenes):
            records[f"{index}.tif"] = []
            for directory, image_path in zip(directories, scene.images, strict=True):
                pixels = np.asarray(open_image(image_path))
                write_raster(directory / f"{index}.tif", pixels, _get_transform(scene))
        tiles = job.run_pipeline(*directories)
        for record in tqdm(tiles, scenes[0].source, unit="tile", leave=False, disable=None):
            records[record.pair].append(record)
    for scene, own_records in zip(scenes, records.values(), strict=True):
        if not own_records:
            raise InvalidDatasetError(
                f"The pipeline cannot process {scene.images[0]}, "
                f"with pixel_size_m={scene.pixel_size_m}."
            )
    return list(records.values())


def _get_pixel_size(scene: MaskedScene) -> float:
    return scene.pixel_size_m or DEFAULT_PIXEL_SIZE_M


def _get_transform(scene: MaskedScene) -> Affine:
    """Place a scene, whose true location is unknown, at the synthetic pair's origin."""
    pixel_size = _get_pixel_size(scene)
    return Affine(pixel_size, 0, TRANSFORM.c, 0, -pixel_size, TRANSFORM.f)
