"""Fine-tunes on a review with and without its outlines, on a source that the model never saw.

The masks of `egypt` take the place of the review. Only the vision network is tuned, since it
alone determines the outlines and the decision.
"""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import shapely
import torch
from rasterio.features import shapes
from scipy import ndimage

from benchmarks.mosaic import TRANSFORM, write_mosaic
from model_runtime import ChangeRun, export_training_data, review_buildings, save_changes
from model_runtime.core.tiles import TILE_SIZE
from model_runtime.datasets.images import read_image
from model_runtime.datasets.world import MaskedScene, load_masked_scenes
from model_runtime.engines.torch_engine import TorchEngine
from model_runtime.evaluation.footprint_scores import count_building_matches, count_pixel_matches
from model_runtime.evaluation.inference import predict_tiles
from model_runtime.evaluation.metrics import Bootstrap, build_f1_metric, build_mean_metric
from model_runtime.geo import geopackage
from model_runtime.geo.features import Features, create_column
from model_runtime.networks.factory import load_network
from model_runtime.networks.himec import Himec
from model_runtime.predictors.postprocess import MIN_BUILDING_PIXELS
from model_runtime.predictors.registry import create_predictor
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import ACCEPTED, FOOTPRINTS, REJECTED, REVIEW_FIELD, TILES
from model_runtime.training.tasks.fine_tuning.fine_tune import SEED, tune_vision
from model_runtime.training.tasks.fine_tuning.plan import TuningPlan

SOURCE = "egypt"
MOSAIC_SIDE_TILES = 10


def sample_scenes(dataset: Path, split: str, count: int) -> list[MaskedScene]:
    """Return `count` scenes of `SOURCE`, chosen at random with a fixed seed."""
    scenes = [scene for scene in load_masked_scenes(dataset, split) if scene.source == SOURCE]
    return [scenes[index] for index in np.random.default_rng(0).permutation(len(scenes))[:count]]


def write_reviewed_result(scenes: Sequence[MaskedScene], model: Path, directory: Path) -> Path:
    """Describe a mosaic of `scenes`, reject every footprint, and draw those of their masks."""
    before, after = (
        write_mosaic(
            directory / f"{date}.tif",
            (read_image(scene.images[date]) for scene in scenes),
            MOSAIC_SIDE_TILES,
        )
        for date in range(2)
    )
    path = directory / "result.gpkg"
    save_changes(ChangeRun(before, after, model=model, align=False), path)
    layer = ResultLayer(path, FOOTPRINTS)
    review_buildings(path, REJECTED, layer.read_feature_ids())
    outlines = []
    for index, scene in enumerate(scenes):
        row, col = divmod(index, MOSAIC_SIDE_TILES)
        transform = TRANSFORM @ TRANSFORM.translation(col * TILE_SIZE, row * TILE_SIZE)
        mask = scene.read_mask()
        polygons = shapes(mask, mask > 0, transform=transform)
        outlines += [shapely.geometry.shape(polygon) for polygon, _ in polygons]
    columns = {"change": create_column(["appeared"] * len(outlines), str)}
    drawn = Features(layer.read().crs, shapely.to_wkb(np.array(outlines)), columns)
    drawn.write(path, FOOTPRINTS, append=True, **geopackage.WRITE_OPTIONS)
    tiles = ResultLayer(path, TILES)
    is_flagged = tiles.read_column("changed").filled(False)
    decisions = [
        (ACCEPTED if flag == scene.read_mask().any() else REJECTED if flag else None, tile_id)
        for tile_id, (flag, scene) in enumerate(zip(is_flagged, scenes, strict=True))
    ]
    with tiles.open_transaction() as database:
        database.execute(f"ALTER TABLE tiles ADD COLUMN {REVIEW_FIELD} TEXT")
        database.executemany("UPDATE tiles SET review = ? WHERE tile_id = ?", decisions)
    return path


def score_network(network: Himec, plan: TuningPlan, scenes: Sequence[MaskedScene]) -> str:
    """Return the F1 of the changed tiles' masks and the rate of wrong decisions, with intervals."""
    predictor = create_predictor(plan.base.manifest, TorchEngine(network.eval(), "cpu"))
    samples = (list(map(read_image, scene.images)) for scene in scenes)
    pixel_counts, building_counts, is_wrong = [], [], []
    for scene, prediction in zip(scenes, predict_tiles(predictor, samples), strict=True):
        actual = scene.read_mask() > 0
        is_changed = bool(prediction.fields["changed"])
        labels = ndimage.label(np.any(list(prediction.masks.values()), axis=0) & is_changed)[0]
        is_building = (np.bincount(labels.ravel()) >= MIN_BUILDING_PIXELS)[labels] & (labels > 0)
        labels = ndimage.label(is_building)[0]
        ignored = np.zeros_like(actual)
        pixel_counts.append(count_pixel_matches(is_building, actual, ignored))
        building_counts.append(count_building_matches(labels, actual, ignored, MIN_BUILDING_PIXELS))
        is_wrong.append(is_changed != actual.any())
    metrics = {
        "pixel_f1": ("F1 by pixel", build_f1_metric(*np.transpose(pixel_counts))),
        "building_f1": ("F1 by building", build_f1_metric(*np.transpose(building_counts))),
        "errors": ("wrong decisions, %", build_mean_metric(is_wrong)),
    }
    results = Bootstrap([scene.name for scene in scenes]).estimate_metrics(metrics)
    return "\n".join(
        f"  {result.label}: {result.value:.2f} {np.round(result.interval or (), 2)}"
        for result in results.values()
    )


def benchmark_masks(options: argparse.Namespace, directory: Path) -> None:
    """Print the `val` scores of the base model, and of its tuning without and with masks."""
    reviewed_scenes = sample_scenes(options.dataset, "train", MOSAIC_SIDE_TILES**2)
    result = write_reviewed_result(reviewed_scenes, options.model, directory)
    print(export_training_data(result, directory / "masks"))
    shutil.copytree(
        directory / "masks", directory / "captions", ignore=shutil.ignore_patterns("label*")
    )
    scored_scenes = sample_scenes(options.dataset, "val", options.scored)
    for name in ("base", "captions", "masks"):
        dataset = directory / ("masks" if name == "base" else name)
        plan = TuningPlan(dataset, directory / "model", model=options.model, steps=options.steps)
        network = cast(Himec, load_network(plan.base)).to(memory_format=torch.channels_last)
        if name != "base":
            torch.manual_seed(SEED)
            tune_vision(network, plan, dataset)
        print(f"{name}:\n{score_network(network, plan, scored_scenes)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="the directory world_pairs")
    parser.add_argument("model", type=Path, help=f"a change model that never saw {SOURCE}")
    parser.add_argument("--steps", type=int, help="the number of vision steps")
    parser.add_argument("--scored", type=int, default=352, help="the number of val pairs to score")
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_masks(parser.parse_args(), Path(temporary_directory))
