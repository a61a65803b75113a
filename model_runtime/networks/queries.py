"""The learned-query encoder."""

import torch
from torch import Tensor, nn

from model_runtime.networks.attention import TransformerLayer
from model_runtime.networks.config import NetworkConfig


class QueryEncoder(nn.Module):
    """Pools fused features with learned queries, to which any attribute embedding is added.

    Args:
        config: The hyperparameters. With `memory` set to "features" there are no queries.
        attribute_count: The length of the conditioning vector, or 0 for none.
    """

    def __init__(self, config: NetworkConfig, attribute_count: int) -> None:
        super().__init__()
        self._has_queries = config.memory == "queries"
        channels = config.stream_widths[-1]
        cell_count = (config.input_size // config.stride) ** 2
        self.embed_features = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, config.width)
        )
        self.positions = nn.Parameter(0.2 * torch.randn(cell_count, config.width))
        self.norm = nn.LayerNorm(config.width)
        if self._has_queries:
            self.queries = nn.Parameter(0.2 * torch.randn(config.queries, config.width))
            self.layer = TransformerLayer(config)
        if attribute_count:
            self.embed_facts = nn.Linear(attribute_count, config.queries * config.width, bias=False)
            nn.init.normal_(self.embed_facts.weight, std=0.3)

    def forward(self, features: Tensor, attributes: Tensor | None = None) -> Tensor:
        """Map `features` (N, C, h, w) and `attributes` (N, A) to change queries (N, Q, W)."""
        tokens = self.embed_features(features.flatten(2).transpose(1, 2)) + self.positions
        if self._has_queries:
            queries = self.queries.expand(tokens.shape[0], -1, -1)
            if attributes is not None:
                queries = queries + self.embed_facts(attributes).unflatten(1, self.queries.shape)
            memory = self.layer.to_memory.keys_values(tokens)
            tokens, _ = self.layer(queries, memory, memory[:, :0])
        change_queries: Tensor = self.norm(tokens)
        return change_queries
