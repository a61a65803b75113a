"""The autoregressive transformer that serves as the scene decoder and as the phrase decoder."""

import torch
from torch import Tensor, nn

from model_runtime.networks.attention import TransformerLayer
from model_runtime.networks.config import NetworkConfig


class Decoder(nn.Module):
    """A transformer decoder of L layers and width W, with a key-value cache."""

    def __init__(self, config: NetworkConfig, vocabulary_size: int, layer_count: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary_size, config.width)
        self.positions = nn.Embedding(config.max_words + 1, config.width)
        self.layers = nn.ModuleList(TransformerLayer(config) for _ in range(layer_count))
        self.norm = nn.LayerNorm(config.width)
        self.classify = nn.Linear(config.width, vocabulary_size)

    def build_decoder_memory(self, tokens: Tensor) -> Tensor:
        """Project `tokens` (N, S, W) to every layer's keys and values (N, L, S, 2W)."""
        projections = [layer.get_submodule("to_memory.keys_values") for layer in self.layers]
        return torch.stack([project(tokens) for project in projections], dim=1)

    def forward(self, words: Tensor, memory: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the successor of each of T tokens that follow P cached ones.

        Args:
            words: Token ids (N, T).
            memory: The result of `build_decoder_memory`.
            past: The cache (N, L, P, 2W). `memory[:, :, :0]` is an empty one.

        Returns:
            The logits (N, T, V), and the cache (N, L, P + T, 2W).
        """
        states, cache = self.compute_states(words, memory, past)
        return self.classify(states), cache

    def compute_states(self, words: Tensor, memory: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, with the hidden states (N, T, W) in place of the logits."""
        key_positions = torch.arange(past.shape[2] + words.shape[1], device=words.device)
        query_positions = key_positions[past.shape[2] :]
        causal_bias = torch.where(key_positions > query_positions[:, None], -torch.inf, 0.0)
        tokens = self.words(words) + self.positions(query_positions)
        layer_caches = []
        for index, layer in enumerate(self.layers):
            tokens, layer_cache = layer(tokens, memory[:, index], past[:, index], causal_bias)
            layer_caches.append(layer_cache)
        return self.norm(tokens), torch.stack(layer_caches, dim=1)
