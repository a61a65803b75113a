"""Compares the base model and the fine-tuned model on the held-out pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

from model_runtime.core.formatting import counted
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.datasets.pairs import Pair
from model_runtime.engines.onnx_engine import OnnxEngine
from model_runtime.evaluation.caption_scores import build_text_metrics
from model_runtime.evaluation.inference import Prediction, predict_tiles, read_image_pairs
from model_runtime.evaluation.metrics import compute_metric_values
from model_runtime.predictors.registry import create_predictor
from model_runtime.text.normalization import normalize_caption

# The keys are stored in the manifest's scores.
SCORE_LABELS = {
    "errors": "Wrong decisions",
    "missed": "  missed changes",
    "false_alarms": "  false alarms",
    "wording": "Similarity to the corrected captions, ROUGE-L",
}
MIN_RELIABLE_PAIRS = 50
Scores = dict[str, float]


@dataclass(frozen=True)
class Comparison:
    """The outcome of fine-tuning. The plugin reads these fields by name.

    Attributes:
        output: The new model's directory.
        trained: The number of training pairs.
        held_out: The number of validation pairs.
        before: The base model's scores, with the keys of `SCORE_LABELS`.
        after: The new model's scores.
        new_words: The words added to the vocabulary.
        unused_captions: The number of reviewed captions whose wording was not trained on.
        licence: The new model's licence.
    """

    output: str
    trained: int
    held_out: int
    before: Scores
    after: Scores
    new_words: list[str]
    unused_captions: int
    licence: str

    def __str__(self) -> str:
        lines = [
            f"Fine-tuned on {counted(self.trained, 'tile')}: {self.output}",
            f"On {counted(self.held_out, 'held-out tile')}, before and after:",
            *(
                f"  {label}: {self.before[name]:.0f} -> {self.after[name]:.0f}"
                for name, label in SCORE_LABELS.items()
                if name in self.before
            ),
        ]
        if self.after["errors"] > self.before["errors"]:
            lines.append("The new model makes more errors. Keep the base model, or review more.")
        elif self.held_out < MIN_RELIABLE_PAIRS:
            lines.append(f"With fewer than {MIN_RELIABLE_PAIRS} tiles, this is a rough estimate.")
        if self.new_words:
            lines.append(f"New words: {', '.join(self.new_words)}.")
        if self.unused_captions:
            lines.append(
                f"The wording of {counted(self.unused_captions, 'caption')} was not learnt: too "
                "long, or with a count or position that the model cannot verify."
            )
        return "\n".join([*lines, f"Model licence: {self.licence}"])


def compare_models(
    base: ModelDirectory, tuned: ModelDirectory, pairs: Sequence[Pair]
) -> tuple[Scores, Scores]:
    """Return the scores of `base` and of `tuned` on `pairs`, with the keys of `SCORE_LABELS`."""
    before = _predict_pairs(base, pairs)
    after = _predict_pairs(tuned, pairs)
    # An accepted caption is the base model's own output, so only corrected captions are scored.
    corrected_rows = [
        row
        for row, pair in enumerate(pairs)
        if pair.changed and (normalize_caption(before[row].fields["caption"]),) != pair.captions
    ]
    return (
        _compute_scores(pairs, before, corrected_rows),
        _compute_scores(pairs, after, corrected_rows),
    )


def _predict_pairs(model: ModelDirectory, pairs: Sequence[Pair]) -> list[Prediction]:
    predictor = create_predictor(model.manifest, OnnxEngine(model))
    return list(predict_tiles(predictor, read_image_pairs(pairs)))


def _compute_scores(
    pairs: Sequence[Pair], predictions: list[Prediction], corrected_rows: list[int]
) -> Scores:
    misclassified_labels = [
        pair.changed
        for pair, prediction in zip(pairs, predictions, strict=True)
        if pair.changed != prediction.fields["changed"]
    ]
    scores: Scores = {
        "errors": len(misclassified_labels),
        "missed": misclassified_labels.count(True),
        "false_alarms": misclassified_labels.count(False),
    }
    if corrected_rows:
        metrics = build_text_metrics(
            [pairs[row].captions for row in corrected_rows],
            [predictions[row].fields["caption"] for row in corrected_rows],
        )
        scores["wording"] = compute_metric_values(metrics, len(corrected_rows))["rouge_l"]
    return scores
