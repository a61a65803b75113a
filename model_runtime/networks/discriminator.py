"""The discriminator of the scene captioner's adversarial training."""

import torch
from torch import Tensor, nn

from model_runtime.networks.layers import pool_token_states


class Discriminator(nn.Module):
    """Classifies sentences as reference or generated, given captions of similar images."""

    def __init__(self, vocabulary_size: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.judge = nn.Sequential(nn.Linear(2 * width + 1, width), nn.ReLU(), nn.Linear(width, 1))

    def encode_sentences(self, words: Tensor) -> Tensor:
        """Map token ids (N, T), padded with `END`, to sentence embeddings (N, W)."""
        states, _ = self.reader(self.words(words))
        return pool_token_states(states, words)

    def forward(self, words: Tensor, references: Tensor, relevance: Tensor) -> Tensor:
        """Score N sentences.

        Args:
            words: Token ids (N, T).
            references: The embeddings (N, W) of the retrieved captions.
            relevance: Each sentence's relevance to its image, (N,).

        Returns:
            The logits (N,) that each sentence is a reference caption.
        """
        sentences = self.encode_sentences(words)
        features = torch.cat([sentences, sentences * references, relevance[:, None]], dim=1)
        logits: Tensor = self.judge(features)[:, 0]
        return logits
