"""The change captioning networks, and their language modules."""

import torch
from torch import Tensor, nn

from model_runtime.core.attributes import count_change_attributes
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.tokens import START, generate_tokens
from model_runtime.networks.base import BaseNetwork, Graph
from model_runtime.networks.cascade import get_cascade_graphs
from model_runtime.networks.config import NetworkConfig
from model_runtime.networks.decoder import Decoder
from model_runtime.networks.gate import Gate
from model_runtime.networks.layers import pool_token_states
from model_runtime.networks.queries import QueryEncoder
from model_runtime.networks.vision import CaptionOnlyVision, SemanticVision, build_vision

MAX_PHRASE_LENGTH = 6


class Language(nn.Module):
    """The query encoder and the scene decoder, which turn fused features into a caption.

    Args:
        config: The hyperparameters.
        vocabulary_size: The number of tokens.
        attribute_count: The length of the conditioning vector, or 0 for none.
    """

    slot: Tensor

    def __init__(
        self, config: NetworkConfig, vocabulary_size: int, attribute_count: int = 0
    ) -> None:
        super().__init__()
        self.query_encoder = QueryEncoder(config, attribute_count)
        self.scene_decoder = Decoder(config, vocabulary_size, config.decoder_layers)
        if config.slot == "learned":
            self.slot = nn.Parameter(0.2 * torch.randn(config.width))
        else:
            self.register_buffer("slot", torch.zeros(config.width), persistent=False)

    def forward(self, features: Tensor, attributes: Tensor | None = None) -> Tensor:
        """Map `features` (N, C, h, w) and `attributes` (N, A) to the scene decoder's memory."""
        return self.build_scene_memory(self.query_encoder(features, attributes))

    def build_scene_memory(self, change_queries: Tensor, slot: Tensor | None = None) -> Tensor:
        """Append the conditioning slot to the queries, and project both to keys and values.

        Args:
            change_queries: (N, Q, W).
            slot: A cascade's phrase states (N, W). The default is the constant `self.slot`.

        Returns:
            The scene decoder's memory (N, layers, Q + 1, 2W).
        """
        if slot is None:
            slot = self.slot.to(change_queries).expand(change_queries.shape[0], -1)
        tokens = torch.cat([change_queries, slot[:, None]], dim=1)
        return self.scene_decoder.build_decoder_memory(tokens)


class LanguageWithPhraseDecoder(nn.Module):
    """`Language` with the auxiliary phrase decoder, which only training uses."""

    def __init__(self, config: NetworkConfig, language: Language) -> None:
        super().__init__()
        self.language = language
        self._slot_mode = config.slot
        vocabulary_size = language.scene_decoder.words.num_embeddings
        self.phrase_decoder = Decoder(config, vocabulary_size, layer_count=1)

    def forward(
        self, features: Tensor, attributes: Tensor | None, caption: Tensor, phrase: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run both decoders with teacher forcing.

        Args:
            features: (N, C, h, w).
            attributes: (N, A), or None for a network that takes none.
            caption: The scene decoder's input token ids (N, T).
            phrase: The phrase decoder's input token ids (N, S).

        Returns:
            The caption logits (N, T, V) and the phrase logits (N, S, V).
        """
        change_queries = self.language.query_encoder(features, attributes)
        phrase_states = self._compute_token_states(change_queries, phrase)
        slot = None
        if self._slot_mode == "mismatched":
            slot = pool_token_states(phrase_states, phrase)
        elif self._slot_mode == "matched":
            slot = self.compute_phrase_state(change_queries)
        memory = self.language.build_scene_memory(change_queries, slot)
        caption_logits, _ = self.language.scene_decoder(caption, memory, memory[:, :, :0])
        return caption_logits, self.phrase_decoder.classify(phrase_states)

    def compute_phrase_state(self, change_queries: Tensor, phrase: Tensor | None = None) -> Tensor:
        """Return the mean hidden state (N, W) over `phrase` (N, S), or over a generated phrase."""
        if phrase is None:
            phrase = self._generate_phrase(change_queries)
        return pool_token_states(self._compute_token_states(change_queries, phrase), phrase)

    def _compute_token_states(self, change_queries: Tensor, phrase: Tensor) -> Tensor:
        memory = self.phrase_decoder.build_decoder_memory(change_queries)
        states, _ = self.phrase_decoder.compute_states(phrase, memory, memory[:, :, :0])
        return states

    @torch.no_grad()
    def _generate_phrase(self, change_queries: Tensor) -> Tensor:
        memory = self.phrase_decoder.build_decoder_memory(change_queries)
        start_tokens = memory.new_full((len(memory), 1), START, dtype=torch.int64)
        tokens = generate_tokens(
            lambda words, cache: self.phrase_decoder(words, memory, cache),
            lambda logits, _position: logits.argmax(dim=1),
            start_tokens,
            memory[:, :, :0],
            MAX_PHRASE_LENGTH,
        )
        return torch.cat([start_tokens, *tokens], dim=1)


class Himec(BaseNetwork):
    """HIMEC with masks and tags. The predictor derives the decoder's attributes from them.

    Attributes:
        gate: The first pass of a `SemanticVision`, or None. It is valid only for the vision
            weights from which it was distilled.
    """

    def __init__(self, config: NetworkConfig, vocabulary_size: int, classes: ClassSchema) -> None:
        super().__init__(classes, count_change_attributes(classes))
        self.config = config
        self.vision = build_vision(config, classes)
        self.language = Language(config, vocabulary_size, self.attribute_count)
        self.gate: Gate | None = None

    def get_graphs(self) -> dict[str, Graph]:
        """See `BaseNetwork.get_graphs`."""
        if isinstance(self.vision, SemanticVision):
            vision = get_cascade_graphs(self.vision, self.gate)
        else:
            output_names = self.vision.output_names
            vision = {VISION_GRAPH: Graph(self.vision, ("before", "after"), output_names)}
        return self._assemble_graphs(vision, self.language, self.language.scene_decoder)


class CaptionOnlyHimec(BaseNetwork):
    """HIMEC as the paper describes it: without masks, tags or attributes."""

    def __init__(self, config: NetworkConfig, vocabulary_size: int) -> None:
        super().__init__(ClassSchema(), attribute_count=0)
        self.vision = CaptionOnlyVision(config)
        self.language = Language(config, vocabulary_size)

    def get_graphs(self) -> dict[str, Graph]:
        """See `BaseNetwork.get_graphs`."""
        vision = {VISION_GRAPH: Graph(self.vision, ("before", "after"), ("features",))}
        return self._assemble_graphs(vision, self.language, self.language.scene_decoder)
