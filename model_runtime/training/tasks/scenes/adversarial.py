"""Adversarial caption training against retrieved captions, optionally with semantic relevance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from model_runtime.core.tokens import SPECIAL_TOKENS, START, generate_tokens
from model_runtime.networks.discriminator import Discriminator
from model_runtime.networks.scene_captioner import SceneLanguage
from model_runtime.text.tokenizer import Tokenizer
from model_runtime.training.data.token_batches import (
    compute_mean_token_loss,
    compute_token_losses,
    encode_sentences,
)
from model_runtime.training.tasks.scenes.caption_dataset import (
    CaptionBatch,
    CaptionSample,
    EncodedView,
    SceneCaptionSampler,
    stack_decoder_inputs,
)

REFERENCE_COUNT = 3
SAMPLES_PER_IMAGE = 2
"""The sampled captions of each image. Their mean reward is the policy gradient's baseline."""
DISCRIMINATOR_WIDTH = 64

AdversarialSample = tuple[CaptionSample, EncodedView, list[str]]


class AdversarialBatch(NamedTuple):
    """The inputs of one adversarial step.

    Attributes:
        supervised: The batch for the cross-entropy loss.
        features: The images' features, (N, 1 + O, W).
        attributes: Their attributes, (N, A).
        retrieved: Retrieved captions (N, T): one real example, and then the references.
        documents: The tokens (N, T) of each image's own captions, concatenated.
        is_unrelated: (N,), whether the previous row has another scene class.
    """

    supervised: CaptionBatch
    features: Tensor
    attributes: Tensor
    retrieved: list[Tensor]
    documents: Tensor
    is_unrelated: Tensor


@dataclass(frozen=True)
class AdversarialSampler:
    """Adds a captioned view and retrieved captions to each supervised sample."""

    captions: SceneCaptionSampler

    def draw_sample(self, rng: Generator) -> AdversarialSample:
        """Return a supervised sample, an independent view, and captions retrieved for it."""
        view = self.captions.captioned_views[rng.integers(len(self.captions.captioned_views))]
        retrieved = self.captions.retrieve_captions(view, 1 + REFERENCE_COUNT, rng)
        return self.captions.draw_sample(rng), view, retrieved

    def collate(self, samples: Sequence[AdversarialSample]) -> AdversarialBatch:
        """Stack the results of `draw_sample`."""
        supervised, views, retrieved = zip(*samples, strict=True)
        tokenizer = self.captions.tokenizer
        scenes = torch.tensor([view.scene for view in views])
        return AdversarialBatch(
            self.captions.collate(supervised),
            *stack_decoder_inputs(views),
            [encode_sentences(column, tokenizer) for column in zip(*retrieved, strict=True)],
            _encode_documents(views, tokenizer),
            scenes != scenes.roll(1),
        )


def compute_caption_losses(language: SceneLanguage, batch: CaptionBatch) -> dict[str, Tensor]:
    """Return the teacher-forced cross-entropy, as "caption"."""
    logits = _compute_logits(language, language(batch.features, batch.attributes), batch.tokens)
    return {"caption": compute_mean_token_loss(logits, batch.tokens)}


class AdversarialLoss:
    """Trains a discriminator, and rewards the decoder with its output by policy gradient.

    Attributes:
        discriminator: The new discriminator, on the device of `language`.
    """

    def __init__(
        self,
        language: SceneLanguage,
        sampler: SceneCaptionSampler,
        reward_weight: float,
        max_words: int,
        *,
        use_relevance: bool,
    ) -> None:
        """Create the discriminator.

        Args:
            language: The caption decoder.
            sampler: Gives the vocabulary and the document frequencies.
            reward_weight: The factor of the policy gradient loss.
            max_words: The maximum length of a sampled caption.
            use_relevance: Give the discriminator each caption's TF-IDF similarity with the
                image's own captions, and captions of other scene classes as negatives.
        """
        device = language.object_names.device
        self._language = language
        self._reward_weight = reward_weight
        self._max_words = max_words
        self._use_relevance = use_relevance
        self._vocabulary_size = len(sampler.tokenizer)
        self.discriminator = Discriminator(self._vocabulary_size, DISCRIMINATOR_WIDTH).to(device)
        counts = self._count_words(_encode_documents(sampler.captioned_views, sampler.tokenizer))
        self._idf = (len(counts) / (1 + (counts > 0).sum(dim=0))).log().clamp(min=0).to(device)

    def compute_losses(self, batch: AdversarialBatch) -> dict[str, Tensor]:
        """Return the "caption", "discriminator" and "generator" losses.

        The discriminator's loss has no gradient in the decoder, and the others none in it.
        """
        real, *references = batch.retrieved
        encoded = list(map(self.discriminator.encode_sentences, references))
        reference = torch.stack(encoded).mean(dim=0)

        def discriminate(tokens: Tensor) -> Tensor:
            repeats = len(tokens) // len(real)
            relevance = self._compute_relevance(tokens, batch.documents.repeat(repeats, 1))
            logits: Tensor = self.discriminator(tokens, reference.repeat(repeats, 1), relevance)
            return logits

        memory = self._language(
            batch.features.repeat(SAMPLES_PER_IMAGE, 1, 1),
            batch.attributes.repeat(SAMPLES_PER_IMAGE, 1),
        )
        sampled = self._sample_tokens(memory)
        sampled_logits = discriminate(sampled)
        discriminator_loss = functional.softplus(-discriminate(real)).mean()
        discriminator_loss = discriminator_loss + functional.softplus(sampled_logits).mean()
        if self._use_relevance:
            unrelated_losses = functional.softplus(discriminate(real.roll(1, 0)))
            discriminator_loss = discriminator_loss + (unrelated_losses * batch.is_unrelated).mean()

        rewards = sampled_logits.detach().sigmoid().view(SAMPLES_PER_IMAGE, -1)
        advantages = (rewards - rewards.mean(dim=0)).flatten()
        logits = _compute_logits(self._language, memory, sampled)
        policy_loss = (advantages * compute_token_losses(logits, sampled).sum(dim=1)).mean()
        return compute_caption_losses(self._language, batch.supervised) | {
            "discriminator": discriminator_loss,
            "generator": self._reward_weight * policy_loss,
        }

    def _compute_relevance(self, tokens: Tensor, documents: Tensor) -> Tensor:
        """Return the TF-IDF cosine similarity (N,) of each row, or zeros if it is not used."""
        if not self._use_relevance:
            return self._idf.new_zeros(len(tokens))
        return functional.cosine_similarity(
            self._count_words(tokens) * self._idf, self._count_words(documents) * self._idf
        )

    def _count_words(self, tokens: Tensor) -> Tensor:
        is_word = (tokens >= len(SPECIAL_TOKENS)).float()
        return is_word.new_zeros(len(tokens), self._vocabulary_size).scatter_add(1, tokens, is_word)

    @torch.no_grad()
    def _sample_tokens(self, memory: Tensor) -> Tensor:
        start = memory.new_full((len(memory), 1), START, dtype=torch.int64)
        sampled = generate_tokens(
            lambda tokens, cache: self._language.scene_decoder(tokens, memory, cache),
            lambda logits, _: torch.multinomial(logits.softmax(dim=1), 1)[:, 0],
            start,
            memory[:, :, :0],
            self._max_words,
            stop_early=True,
        )
        return torch.cat([start, *sampled], dim=1)


def _encode_documents(views: Sequence[EncodedView], tokenizer: Tokenizer) -> Tensor:
    return encode_sentences((" ".join(view.captions) for view in views), tokenizer)


def _compute_logits(language: SceneLanguage, memory: Tensor, tokens: Tensor) -> Tensor:
    logits: Tensor = language.scene_decoder(tokens[:, :-1], memory, memory[:, :, :0])[0]
    return logits
