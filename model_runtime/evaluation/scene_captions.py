"""Evaluates scene captions, classes and objects on a data set in the UCM-Captions layout."""

from collections.abc import Sequence
from pathlib import Path

from model_runtime.core.scene_classes import SCENES
from model_runtime.datasets.images import read_image
from model_runtime.datasets.ucm import load_scene_images
from model_runtime.evaluation.base import CaptionLookup, Evaluation, EvaluationJob, References
from model_runtime.evaluation.caption_scores import build_text_metrics
from model_runtime.evaluation.inference import predict_tiles
from model_runtime.evaluation.metrics import (
    Bootstrap,
    MetricResult,
    MetricResults,
    build_f1_metric,
    build_mean_metric,
)


def evaluate_scene_captions(look_up: CaptionLookup, directory: Path, split: str) -> Evaluation:
    """Score given captions against the references of one split."""
    images = load_scene_images(directory, split)
    captions = look_up([image.path for image in images])
    references = [image.captions for image in images]
    return Evaluation(_score_captions(references, captions), captions, references)


def evaluate_scene_model(job: EvaluationJob) -> Evaluation:
    """Score a model's captions, scene classes and objects. A withheld caption scores zero."""
    images, excluded_count = job.exclude_training_samples(
        load_scene_images(job.directory, job.split), lambda image: image.name
    )
    captions = []
    is_correct = []
    object_counts = []
    predictions = predict_tiles(job.predictor, ([read_image(image.path)] for image in images))
    for image, prediction in zip(images, predictions, strict=True):
        captions.append(prediction.fields["caption"] or "")
        is_correct.append(prediction.fields["scene"] == SCENES[image.scene])
        objects = set(prediction.fields["objects"].split(", ")) - {""}
        object_counts.append((len(objects & image.objects), len(objects), len(image.objects)))
    has_caption = list(map(bool, captions))
    metrics = {
        "object_f1": ("Object F1", build_f1_metric(*zip(*object_counts, strict=True))),
        "captioned": ("Given a caption, %", build_mean_metric(has_caption)),
        "scene_accuracy": (
            "  of the right kind of scene, %",
            build_mean_metric(is_correct, has_caption),
        ),
    }
    references = [image.captions for image in images]
    results = _score_captions(references, captions)
    results |= Bootstrap(range(len(images))).estimate_metrics(metrics)
    return Evaluation(results, captions, references, excluded_count)


def _score_captions(references: References, captions: Sequence[str]) -> MetricResults:
    bootstrap = Bootstrap(range(len(captions)))
    return {
        "images": MetricResult("Images", len(captions)),
        **bootstrap.estimate_metrics(build_text_metrics(references, captions)),
        "distinct_captions": MetricResult("Distinct captions", len(set(captions) - {""})),
    }
