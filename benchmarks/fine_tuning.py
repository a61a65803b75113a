"""Fine-tunes on 100 reviewed tiles of a simulated sensor, and counts errors on other tiles.

LEVIR-CC's own labels take the place of the review.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.mosaic import write_mosaic
from benchmarks.timing import himec, run_benchmark
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.tiles import TILE_SIZE, Pixels
from model_runtime.datasets.images import read_image
from model_runtime.datasets.pairs import Pair, PairDataset
from model_runtime.geo.features import column_of
from model_runtime.results.layer import ResultLayer
from model_runtime.results.schema import (
    ACCEPTED,
    CORRECTED,
    CORRECTION_FIELD,
    HAS_CHANGE_FIELD,
    REJECTED,
    REVIEW_FIELD,
    TILES,
)
from model_runtime.training.tasks.fine_tuning.comparison import compare_models

MOSAIC_SIDE_TILES = 10
# Near infrared as a linear function of red, green and blue, fitted on NAIP's four-band tiles.
INFRARED_WEIGHTS = np.array([-0.06, 2.58, -2.09])
INFRARED_OFFSET = 58.2
COARSE_SIZE_PIXELS = 85
NOISE_SIGMA = 8
Sensor = Callable[[Path], Pixels]


def create_infrared_sensor() -> Sensor:
    """Return an image reader that simulates a noisy false-colour satellite with 1.5 m pixels."""
    rng = np.random.default_rng(0)

    def simulate_image(path: Path) -> Pixels:
        image = Image.fromarray(read_image(path))
        rgb = np.asarray(image.resize((COARSE_SIZE_PIXELS,) * 2, Image.Resampling.BOX))
        infrared = (rgb @ INFRARED_WEIGHTS + INFRARED_OFFSET).clip(0, 255)
        bands = np.dstack([infrared, rgb[..., :2]])
        noisy = (bands + rng.normal(0, NOISE_SIGMA, bands.shape)).clip(0, 255).astype(np.uint8)
        return np.asarray(
            Image.fromarray(noisy).resize((TILE_SIZE,) * 2, Image.Resampling.BILINEAR)
        )

    return simulate_image


def simulate_review(predicted_change: bool, pair: Pair) -> tuple[str, str | None]:
    """Return the review and the correction that agree with the pair's label."""
    if predicted_change == pair.changed:
        return ACCEPTED, None
    if predicted_change:
        return REJECTED, None
    return CORRECTED, pair.captions[0]


def write_reviewed_result(pairs: list[Pair], directory: Path, sensor: Sensor) -> Path:
    """Describe a mosaic of random `pairs`, review every tile, and return the result's path."""
    indices = np.random.default_rng(0).permutation(len(pairs))[: MOSAIC_SIDE_TILES**2]
    selected_pairs = [pairs[index] for index in indices]
    rasters = [
        write_mosaic(
            directory / f"{date}.tif",
            (sensor(getattr(pair, date)) for pair in selected_pairs),
            MOSAIC_SIDE_TILES,
        )
        for date in ("before", "after")
    ]
    himec("describe", *rasters, "-o", directory / "result.gpkg", "--no-align")
    layer = ResultLayer(directory / "result.gpkg", TILES)
    tiles, run = layer.read(), layer.require()
    decisions = map(simulate_review, tiles.columns["changed"], selected_pairs)
    reviews, corrections = zip(*decisions, strict=True)
    tiles.columns[REVIEW_FIELD] = column_of(reviews, str)
    tiles.columns[CORRECTION_FIELD] = column_of(corrections, str)
    has_change = [True if review == CORRECTED else None for review in reviews]
    tiles.columns[HAS_CHANGE_FIELD] = column_of(has_change, bool)
    layer.start(tiles, run)
    layer.append(tiles, run)
    return layer.path


def write_simulated_pairs(pairs: list[Pair], directory: Path, sensor: Sensor) -> list[Pair]:
    """Write the sensor's images of `pairs` into `directory`, and return pairs that use them."""

    def write_image(path: Path) -> Path:
        output_path = directory / f"{path.parent.name}_{path.stem}.bmp"
        Image.fromarray(sensor(path)).save(output_path)
        return output_path

    return [
        replace(pair, before=write_image(pair.before), after=write_image(pair.after))
        for pair in pairs
    ]


def benchmark_fine_tuning(dataset_directory: Path, directory: Path) -> None:
    """Print the cost of fine-tuning, and each split's errors before and after it."""
    dataset = PairDataset(dataset_directory)
    sensor = create_infrared_sensor()
    result = write_reviewed_result(dataset.load_pairs("train"), directory, sensor)
    himec("training-data", result, "-o", directory / "review")
    cost = himec("train", directory / "review", "--from", "bundled", "-o", directory / "model")
    print(f"Fine-tuning took {cost.seconds / 60:.1f} minutes and {cost.megabytes:.0f} MB.")
    validation_pairs = dataset.load_pairs("val")
    test_pairs = dataset.load_pairs("test")
    for label, pairs in (
        ("test, simulated sensor", write_simulated_pairs(test_pairs, directory, sensor)),
        ("val, simulated sensor", write_simulated_pairs(validation_pairs, directory, sensor)),
        ("val, original images", validation_pairs),
    ):
        before, after = compare_models(ModelDirectory(), ModelDirectory(directory / "model"), pairs)
        changes = ", ".join(f"{name} {before[name]:.0f} -> {after[name]:.0f}" for name in before)
        print(f"{len(pairs)} pairs of {label}: {changes}", flush=True)


if __name__ == "__main__":
    run_benchmark(benchmark_fine_tuning)
