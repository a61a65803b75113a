"""The scene captioner, whose two-layer LSTM fuses scene features with object features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.scene_classes import count_scene_attributes
from model_runtime.networks.attention import Attention
from model_runtime.networks.base import BaseNetwork, Graph
from model_runtime.networks.config import SceneConfig
from model_runtime.networks.scene_vision import SceneVision

HEAD_COUNT = 4


class FusionDecoder(nn.Module):
    """An LSTM layer on the scene features, whose output queries the objects for a second layer."""

    def __init__(self, config: SceneConfig, vocabulary_size: int) -> None:
        super().__init__()
        width = config.width
        self.words = nn.Embedding(vocabulary_size, width)
        self.scene_layer = nn.LSTMCell(4 * width, width)
        self.to_objects = Attention(width, HEAD_COUNT)
        self.object_layer = nn.LSTMCell(2 * width, width)
        self.dropout = nn.Dropout(config.dropout)
        self.classify = nn.Linear(width, vocabulary_size)

    def forward(self, words: Tensor, memory: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the successor of each of T tokens.

        Args:
            words: Token ids (N, T).
            memory: The output of `SceneLanguage`.
            past: Each layer's hidden state and cell state (N, 1, 2, 2W), or an empty cache
                (N, 1, 0, 2W) at the start of a sentence.

        Returns:
            The logits (N, T, V), and the cache (N, 1, 2, 2W).
        """
        scene = memory[:, 0, 0]
        objects = memory[:, 0, 1:]
        # Padding turns an empty cache into the zero state, without a branch in the ONNX graph.
        states = functional.pad(past[:, 0], (0, 0, 0, 2))
        scene_state = states[:, 0].chunk(2, dim=1)
        object_state = states[:, 1].chunk(2, dim=1)
        outputs = []
        for embedding in self.words(words).unbind(dim=1):
            scene_input = torch.cat([embedding, scene, object_state[0]], dim=1)
            scene_state = self.scene_layer(scene_input, scene_state)
            attended_objects = self.to_objects(scene_state[0][:, None], objects)[:, 0]
            object_input = torch.cat([attended_objects, scene_state[0]], dim=1)
            object_state = self.object_layer(object_input, object_state)
            outputs.append(object_state[0])
        cache = torch.stack([torch.cat(scene_state, dim=1), torch.cat(object_state, dim=1)], dim=1)
        return self.classify(self.dropout(torch.stack(outputs, dim=1))), cache[:, None]


class SceneLanguage(nn.Module):
    """The decoder, and the projection of features and predicted classes to its memory."""

    def __init__(self, config: SceneConfig, vocabulary_size: int, classes: ClassSchema) -> None:
        super().__init__()
        self.embed_facts = nn.Linear(count_scene_attributes(classes), config.width)
        nn.init.normal_(self.embed_facts.weight, std=0.5)
        self.object_names = nn.Parameter(0.2 * torch.randn(len(classes.objects), config.width))
        self.dropout = nn.Dropout(config.dropout)
        self.scene_decoder = FusionDecoder(config, vocabulary_size)

    def forward(self, features: Tensor, attributes: Tensor) -> Tensor:
        """Map `features` (N, 1 + O, W) and `attributes` (N, A) to the decoder's memory.

        Returns:
            (N, 1, 1 + O, 2W): the scene with its attributes, then each object's key and value.
        """
        features = self.dropout(features)
        scene = torch.cat([features[:, 0], self.embed_facts(attributes)], dim=1)
        objects = self.scene_decoder.to_objects.keys_values(features[:, 1:] + self.object_names)
        return torch.cat([scene[:, None], objects], dim=1)[:, None]


class SceneNetwork(BaseNetwork):
    """The whole scene captioner."""

    def __init__(self, config: SceneConfig, vocabulary_size: int, classes: ClassSchema) -> None:
        super().__init__(classes, count_scene_attributes(classes))
        self.vision = SceneVision(config, classes)
        self.language = SceneLanguage(config, vocabulary_size, classes)

    def get_graphs(self) -> dict[str, Graph]:
        """See `BaseNetwork.get_graphs`."""
        vision = {VISION_GRAPH: Graph(self.vision, ("image",), ("tags", "masks", "features"))}
        return self._assemble_graphs(vision, self.language, self.language.scene_decoder)
