"""Evaluates change captions and building masks on a data set in a LEVIR-CC layout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from model_runtime.core.records import Change
from model_runtime.datasets.images import read_mask
from model_runtime.datasets.pairs import Pair, PairDataset
from model_runtime.evaluation.base import CaptionLookup, Evaluation, EvaluationJob
from model_runtime.evaluation.caption_scores import build_change_metrics, match_reference_spelling
from model_runtime.evaluation.factuality import score_factuality
from model_runtime.evaluation.inference import (
    build_obscured_metric,
    predict_tiles,
    read_image_pairs,
)
from model_runtime.evaluation.metrics import (
    Bootstrap,
    MetricResult,
    build_f1_metric,
    build_mean_metric,
)
from model_runtime.evaluation.robustness import build_robustness_metrics
from model_runtime.predictors.postprocess import find_buildings


def evaluate_change_captions(look_up: CaptionLookup, directory: Path, split: str) -> Evaluation:
    """Score given captions against the references and masks of one split."""
    pairs = PairDataset(directory).load_pairs(split)
    return _score_captions(pairs, look_up([pair.before for pair in pairs]))


def evaluate_change_model(job: EvaluationJob) -> Evaluation:
    """Score a model's captions, masks, counts, calibration and robustness."""
    pairs, excluded_count = job.exclude_training_samples(
        PairDataset(job.directory).load_pairs(job.split), lambda pair: pair.name
    )
    captions = []
    decisions = []
    statuses = []
    pixel_counts = np.zeros((len(pairs), 3))
    squared_errors, true_counts, count_errors, has_counts = np.zeros((4, len(pairs)))
    predictions = predict_tiles(job.predictor, read_image_pairs(pairs))
    for row, (pair, prediction) in enumerate(zip(pairs, predictions, strict=True)):
        fields = prediction.fields
        captions.append(prediction.caption)
        decisions.append(bool(fields["changed"]))
        statuses.append(fields["status"])
        squared_errors[row] = ((fields["p_change"] or 0) - bool(pair.changed)) ** 2
        if not pair.mask:
            continue
        actual = read_mask(pair.mask)
        true_counts[row] = len(find_buildings(actual))
        if masks := [prediction.masks[name] for name in Change if name in prediction.masks]:
            # The pipeline writes no footprints for a tile that is predicted unchanged.
            predicted = np.any(masks, axis=0) & decisions[row]
            pixel_counts[row] = (actual & predicted).sum(), predicted.sum(), actual.sum()
            count = (fields["appeared"] or 0) + (fields["removed"] or 0)
            count_errors[row] = abs(count - true_counts[row])
            has_counts[row] = true_counts[row] > 0
    metrics = {
        "mask_f1": ("Building mask F1", build_f1_metric(*pixel_counts.T)),
        "count_error": ("Mean count error", build_mean_metric(count_errors, has_counts, scale=1)),
        "brier": ("Brier score of p_change", build_mean_metric(squared_errors, scale=1)),
        **build_obscured_metric(statuses),
        **build_robustness_metrics(job.predictor, pairs, decisions, true_counts),
    }
    evaluation = _score_captions(pairs, captions)
    results = evaluation.metrics | _build_bootstrap(pairs).estimate_metrics(metrics)
    return replace(evaluation, metrics=results, excluded_count=excluded_count)


def _score_captions(pairs: Sequence[Pair], captions: Sequence[str]) -> Evaluation:
    bootstrap = _build_bootstrap(pairs)
    references = [pair.captions for pair in pairs]
    respelled = match_reference_spelling(references, captions)
    notes = {}
    if joined_count := sum(old != new for old, new in zip(captions, respelled, strict=True)):
        notes["bare_land_joined"] = MetricResult('"bare land" scored as "bareland"', joined_count)
    results = {
        "pairs": MetricResult("Pairs", len(pairs)),
        "changed_pairs": MetricResult("Changed pairs", sum(bool(pair.changed) for pair in pairs)),
        **bootstrap.estimate_metrics(build_change_metrics(pairs, captions)),
        **notes,
        **score_factuality(pairs, captions, bootstrap),
    }
    return Evaluation(results, respelled, references)


def _build_bootstrap(pairs: Sequence[Pair]) -> Bootstrap:
    return Bootstrap([pair.scene or pair.name for pair in pairs])
