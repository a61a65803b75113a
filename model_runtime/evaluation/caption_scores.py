"""CIDEr-D, BLEU and ROUGE-L from pycocoevalcap, multiplied by 100 as in published results."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from model_runtime.datasets.pairs import Pair
from model_runtime.evaluation.base import References
from model_runtime.evaluation.metrics import Metrics, Rows, build_mean_metric
from model_runtime.text.normalization import is_no_change_caption, join_bare_land, normalize_caption


def build_text_metrics(references: References, captions: Sequence[str]) -> Metrics:
    """Return "cider", "bleu_1" to "bleu_4" and "rouge_l". An empty caption scores zero."""
    bleu_scorer = BleuScorer()
    for own_references, caption in zip(references, captions, strict=True):
        bleu_scorer.cook_append(normalize_caption(caption), own_references)

    def compute_bleu(order: int, rows: Rows) -> float:
        resampled = bleu_scorer.copy()
        resampled.ctest = [bleu_scorer.ctest[row] for row in rows]
        return 100 * float(resampled.compute_score("closest")[0][order - 1])

    all_rows = range(len(captions))
    cider = _score_rows(Cider(), references, captions, all_rows)
    rouge = _score_rows(Rouge(), references, captions, all_rows)
    return {
        "cider": ("CIDEr-D", build_mean_metric(cider)),
        **{
            f"bleu_{order}": (f"BLEU-{order}", partial(compute_bleu, order))
            for order in range(1, 5)
        },
        "rouge_l": ("ROUGE-L", build_mean_metric(rouge)),
    }


def match_reference_spelling(references: References, captions: Sequence[str]) -> list[str]:
    """Join "bare land" in `captions` if `references` prefer "bareland", as LEVIR-CC's do."""
    text = " . ".join(sentence for group in references for sentence in group)
    is_joined = text.count("bareland") > text.count("bare land")
    return [join_bare_land(caption) if is_joined else caption for caption in captions]


def build_change_metrics(pairs: Sequence[Pair], captions: Sequence[str]) -> Metrics:
    """Return "change_accuracy" and "cider_changed", and the text metrics of all pairs."""
    references = [pair.captions for pair in pairs]
    captions = match_reference_spelling(references, captions)
    is_changed = np.array([bool(pair.changed) for pair in pairs])
    # A tile without a caption, such as an obscured one, reports no change.
    is_unchanged = [not caption or is_no_change_caption(caption) for caption in captions]
    is_correct = np.not_equal(is_unchanged, is_changed)
    cider = _score_rows(Cider(), references, captions, np.flatnonzero(is_changed).tolist())
    return {
        "change_accuracy": ("Change decision right, %", build_mean_metric(is_correct)),
        "cider_changed": ("CIDEr-D of changed pairs", build_mean_metric(cider, is_changed)),
    } | build_text_metrics(references, captions)


def _score_rows(
    scorer: Cider | Rouge, references: References, captions: Sequence[str], rows: Sequence[int]
) -> NDArray[np.float64]:
    """Return a score for each caption, computed within `rows` alone, and zero elsewhere."""
    scores = np.zeros(len(captions))
    if rows:
        _, scores[list(rows)] = scorer.compute_score(
            {row: list(references[row]) for row in rows},
            {row: [normalize_caption(captions[row])] for row in rows},
        )
    return scores
