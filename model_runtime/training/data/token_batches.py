"""Token batches and cross-entropy losses for teacher forcing."""

from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from model_runtime.core.tokens import END, START
from model_runtime.text.lexicon import (
    APPEARANCE_WORDS,
    PLURAL_BUILDING_NOUNS,
    REMOVAL_WORDS,
    SINGULAR_BUILDING_NOUNS,
)
from model_runtime.text.tokenizer import Tokenizer

MIN_WORD_COUNT = 2
PHRASE_WORDS = (
    SINGULAR_BUILDING_NOUNS
    | PLURAL_BUILDING_NOUNS
    | APPEARANCE_WORDS
    | REMOVAL_WORDS
    | {"road", "roads", "trees", "replaced"}
)


def find_frequent_words(captions: Iterable[str]) -> set[str]:
    """Return the words that occur at least `MIN_WORD_COUNT` times in `captions`."""
    counts = Counter(word for caption in captions for word in caption.split())
    return {word for word, count in counts.items() if count >= MIN_WORD_COUNT}


def extract_phrase(caption: str) -> str:
    """Return the phrase decoder's target: the caption's object nouns and change verbs."""
    return " ".join(word for word in caption.split() if word in PHRASE_WORDS)


def encode_sentences(sentences: Iterable[str], tokenizer: Tokenizer) -> Tensor:
    """Return token IDs (N, T). Each row begins with `START` and is padded with `END`."""
    rows = [
        torch.tensor([START, *tokenizer.encode(sentence.split()), END]) for sentence in sentences
    ]
    return pad_sequence(rows, batch_first=True, padding_value=END)


def compute_token_losses(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return the cross-entropy (N, T - 1) of each next token, with zeros for padding.

    Args:
        logits: The predictions (N, T - 1, V) that follow `tokens[:, :-1]`.
        tokens: The targets (N, T), from `encode_sentences`.
    """
    losses = functional.cross_entropy(
        logits.float().transpose(1, 2), tokens[:, 1:], reduction="none"
    )
    return losses * (tokens[:, :-1] != END)


def compute_mean_token_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return the mean of `compute_token_losses` over the tokens that are not padding."""
    return compute_token_losses(logits, tokens).sum() / (tokens[:, :-1] != END).sum()
