"""Scores a model on perturbed pairs: swapped dates, a repeated date, and degraded imagery."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFilter

from model_runtime.core.records import Kind
from model_runtime.core.tiles import GAP_FILL, TILE_SIZE, Pixels
from model_runtime.datasets.pairs import Pair
from model_runtime.evaluation.inference import (
    ImagePair,
    Prediction,
    predict_decisions,
    predict_tiles,
    read_image_pairs,
)
from model_runtime.evaluation.metrics import Metrics, build_mean_metric
from model_runtime.predictors.base import Predictor
from model_runtime.text.lexicon import REMOVAL_WORDS
from model_runtime.text.normalization import normalize_caption

Perturbation = Callable[[Pixels, Pixels], ImagePair]


def add_haze(image: Pixels) -> Pixels:
    """Return an (H, W, 3) image with reduced contrast and a yellow cast."""
    return np.asarray(image * np.array([0.8, 0.74, 0.62]) + 45, np.uint8)


def _blur_image(image: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(1.2)))


def _shift_image(image: Pixels) -> Pixels:
    return np.pad(image, ((3, 0), (3, 0), (0, 0)), mode="edge")[:-3, :-3]


def _downsample_image(image: Pixels) -> Pixels:
    """Resample a 0.5 m tile to 0.7 m, and pad it like a tile at the corner of a raster."""
    side = round(TILE_SIZE * 0.5 / 0.7)
    tile = np.full_like(image, GAP_FILL)
    tile[:side, :side] = np.asarray(Image.fromarray(image).resize((side, side)))
    return tile


def _swap_dates(before: Pixels, after: Pixels) -> ImagePair:
    return after, before


def _repeat_later_date(_: Pixels, after: Pixels) -> ImagePair:
    # The predictor reports identical pixels as unchanged regardless of the network's output,
    # so the copy differs by one grey level.
    return after, after ^ np.uint8(1)


DEGRADATIONS: dict[str, tuple[str, Perturbation]] = {
    "light": ("one date in other light", lambda before, after: (before, add_haze(after))),
    "blur": ("one date blurred", lambda before, after: (before, _blur_image(after))),
    "shift": ("one date 3 pixels off", lambda before, after: (before, _shift_image(after))),
    "coarser": (
        "at 0.7 m",
        lambda before, after: (_downsample_image(before), _downsample_image(after)),
    ),
}


def build_robustness_metrics(
    predictor: Predictor, pairs: Sequence[Pair], decisions: Sequence[bool], true_counts: ArrayLike
) -> Metrics:
    """Run `predictor` on each perturbation of `pairs`.

    Args:
        predictor: A change model.
        pairs: The unperturbed pairs.
        decisions: The predicted `changed` of each unperturbed pair.
        true_counts: The number of buildings in each pair's reference mask.

    Returns:
        "swapped_removed", "same_twice_changed", and "steady_" plus each key of `DEGRADATIONS`.
    """

    def perturb_pairs(perturb: Perturbation) -> Iterator[ImagePair]:
        return (perturb(*images) for images in read_image_pairs(pairs))

    is_removal = list(map(_is_removal, predict_tiles(predictor, perturb_pairs(_swap_dates))))
    is_false_alarm = predict_decisions(predictor, perturb_pairs(_repeat_later_date))
    metrics = {
        "swapped_removed": (
            "Dates swapped: says removed, %",
            build_mean_metric(is_removal, np.greater(true_counts, 1)),
        ),
        "same_twice_changed": ("One date twice: changed, %", build_mean_metric(is_false_alarm)),
    }
    for name, (label, degrade) in DEGRADATIONS.items():
        is_same = np.equal(predict_decisions(predictor, perturb_pairs(degrade)), decisions)
        metrics[f"steady_{name}"] = (f"Same decision, {label}, %", build_mean_metric(is_same))
    return metrics


def _is_removal(prediction: Prediction) -> bool:
    words = normalize_caption(prediction.caption).split()
    return prediction.fields["kind"] == Kind.REMOVED and not REMOVAL_WORDS.isdisjoint(words)
