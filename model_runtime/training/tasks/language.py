"""Trains the language network on the features of a trained vision network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from model_runtime.core.class_schema import ClassSchema
from model_runtime.networks.himec import LanguageWithPhraseDecoder
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.caption_dataset import CaptionSample
from model_runtime.training.data.loading import RandomBatchDataset
from model_runtime.training.data.token_batches import (
    compute_mean_token_loss,
    encode_sentences,
    extract_phrase,
)
from model_runtime.training.loop import ProgressCallback, fit
from model_runtime.training.preset import Schedule
from model_runtime.training.validation import create_loss_validation

DrawCaptionSample = Callable[[Generator], CaptionSample]


class CaptionTargets(NamedTuple):
    """The token IDs of a batch's captions (N, T) and of their phrases (N, P)."""

    captions: Tensor
    phrases: Tensor


class LanguageBatch(NamedTuple):
    """Vision features (N, C, h, w), attribute vectors (N, A) and their target sentences."""

    features: Tensor
    attributes: Tensor
    targets: CaptionTargets


def encode_targets(captions: Sequence[str], tokenizer: Tokenizer) -> CaptionTargets:
    """Return the targets of the scene decoder and of the phrase decoder."""
    return CaptionTargets(
        encode_sentences(captions, tokenizer),
        encode_sentences(map(extract_phrase, captions), tokenizer),
    )


@dataclass(frozen=True)
class CaptionLoss:
    """The teacher-forced losses of a language network.

    Attributes:
        network: The language network, with the auxiliary phrase decoder.
        tokenizer: The vocabulary of both decoders.
        phrase_weight: The weight of the phrase decoder's loss.
    """

    network: LanguageWithPhraseDecoder
    tokenizer: Tokenizer
    phrase_weight: float

    def compute_losses(
        self, features: Tensor, attributes: Tensor | None, targets: CaptionTargets
    ) -> dict[str, Tensor]:
        """Return the `caption` loss and the weighted `phrase` loss.

        Args:
            features: The vision network's features, (N, C, h, w).
            attributes: Attribute vectors (N, A), or None for a caption-only network.
            targets: The sentences to predict.
        """
        caption_logits, phrase_logits = self.network(
            features, attributes, targets.captions[:, :-1], targets.phrases[:, :-1]
        )
        return {
            "caption": compute_mean_token_loss(caption_logits, targets.captions),
            "phrase": self.phrase_weight * compute_mean_token_loss(phrase_logits, targets.phrases),
        }


def train_language(
    loss: CaptionLoss,
    classes: ClassSchema,
    draw_sample: DrawCaptionSample,
    schedule: Schedule,
    seed: int,
    checkpoint: Path,
    *,
    draw_validation_sample: DrawCaptionSample | None = None,
    worker_count: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Train `loss.network` in place. See `fit` for the arguments that are not listed.

    Args:
        loss: Holds the network and its tokenizer.
        classes: Defines the attribute vectors.
        draw_sample: Returns a random training sample. It must be picklable.
        draw_validation_sample: Returns a random sample for the validation curve.
    """
    network = loss.network.train().requires_grad_(True)
    collate = partial(_collate_samples, loss.tokenizer, classes)

    def compute_losses(batch: LanguageBatch) -> dict[str, Tensor]:
        return loss.compute_losses(*batch)

    validation = None
    if draw_validation_sample:
        validation = create_loss_validation(
            RandomBatchDataset(draw_validation_sample, collate, schedule.batch_size, seed),
            compute_losses,
            next(network.parameters()).device,
            schedule.steps,
        )
    fit(
        network,
        [(network.parameters(), schedule.learning_rate)],
        RandomBatchDataset(draw_sample, collate, schedule.batch_size, seed),
        compute_losses,
        schedule,
        seed,
        checkpoint,
        validation=validation,
        worker_count=worker_count,
        on_progress=on_progress,
    )


def _collate_samples(
    tokenizer: Tokenizer, classes: ClassSchema, samples: list[CaptionSample]
) -> LanguageBatch:
    return LanguageBatch(
        torch.from_numpy(np.stack([sample.features for sample in samples])),
        torch.from_numpy(np.stack([sample.attributes.to_vector(classes) for sample in samples])),
        encode_targets([sample.caption for sample in samples], tokenizer),
    )
