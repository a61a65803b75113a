"""The transformer layer of the query encoder and the caption decoders."""

import torch
from torch import Tensor, nn

from model_runtime.networks.config import NetworkConfig


class Attention(nn.Module):
    """Multi-head attention. Callers apply `keys_values` themselves, and can cache the result."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(width, width)
        self.keys_values = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, tokens: Tensor, keys_values: Tensor, bias: Tensor | None = None) -> Tensor:
        """Attend from T tokens to S keys and values.

        Args:
            tokens: (N, T, W).
            keys_values: The output of `self.keys_values`, (N, S, 2W).
            bias: Added to the attention scores, (T, S).

        Returns:
            The attended values (N, T, W).
        """
        queries = self.query(tokens).unflatten(2, (self.head_count, -1)).transpose(1, 2)
        heads = keys_values.unflatten(2, (2 * self.head_count, -1)).transpose(1, 2)
        keys, values = heads.chunk(2, dim=1)
        scores = queries @ keys.transpose(2, 3) * queries.shape[-1] ** -0.5
        if bias is not None:
            scores = scores + bias
        attended: Tensor = self.output((scores.softmax(dim=-1) @ values).transpose(1, 2).flatten(2))
        return attended


class TransformerLayer(nn.Module):
    """Pre-norm self-attention, cross-attention and a feed-forward block."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.width
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_self = Attention(width, config.heads)
        self.to_memory = Attention(width, config.heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(
        self, tokens: Tensor, memory: Tensor, past: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Transform T tokens that follow P cached ones.

        Args:
            tokens: (N, T, W).
            memory: The output of `to_memory.keys_values`, (N, S, 2W).
            past: The self-attention cache (N, P, 2W).
            bias: Added to the self-attention scores, (T, P + T).

        Returns:
            The new tokens (N, T, W), and the cache (N, P + T, 2W).
        """
        normalized = self.norms[0](tokens)
        present = torch.cat([past, self.to_self.keys_values(normalized)], dim=1)
        tokens = tokens + self.dropout(self.to_self(normalized, present, bias))
        tokens = tokens + self.dropout(self.to_memory(self.norms[1](tokens), memory))
        tokens = tokens + self.dropout(self.feed_forward(self.norms[2](tokens)))
        return tokens, present
