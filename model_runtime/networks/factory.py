"""Builds the network of each architecture, and loads stored weights into it."""

from collections.abc import Mapping

import msgspec
import torch
from safetensors.torch import load
from torch import Tensor

from model_runtime.core.change_classes import CHANGE_CLASSES, SEMANTIC_CLASSES
from model_runtime.core.class_schema import ClassSchema
from model_runtime.core.errors import UnsupportedModelError
from model_runtime.core.manifest import MANIFEST, WEIGHTS, Architecture
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.scene_classes import SCENE_CLASSES
from model_runtime.core.weights_file import SCALE_SUFFIX
from model_runtime.networks.config import NetworkConfig, SceneConfig
from model_runtime.networks.gate import Gate
from model_runtime.networks.himec import CaptionOnlyHimec, Himec
from model_runtime.networks.scene_captioner import SceneNetwork

Network = Himec | CaptionOnlyHimec | SceneNetwork

_CONFIG_TYPES: dict[str, type[NetworkConfig | SceneConfig]] = {
    Architecture.HIMEC: NetworkConfig,
    Architecture.SEMANTIC: NetworkConfig,
    Architecture.CAPTION_ONLY: NetworkConfig,
    Architecture.SCENE_CAPTIONER: SceneConfig,
}
_DEFAULT_CLASSES = {
    Architecture.HIMEC: CHANGE_CLASSES,
    Architecture.SEMANTIC: SEMANTIC_CLASSES,
    Architecture.CAPTION_ONLY: ClassSchema(),
    Architecture.SCENE_CAPTIONER: SCENE_CLASSES,
}


def get_default_classes(config: NetworkConfig | SceneConfig) -> ClassSchema:
    """Return the classes with which a new network of this architecture is trained."""
    return _DEFAULT_CLASSES[config.architecture]


def build_network(
    config: NetworkConfig | SceneConfig, vocabulary_size: int, classes: ClassSchema
) -> Network:
    """Return a randomly initialised network of `config.architecture`."""
    if isinstance(config, SceneConfig):
        return SceneNetwork(config, vocabulary_size, classes)
    if config.architecture is Architecture.CAPTION_ONLY:
        return CaptionOnlyHimec(config, vocabulary_size)
    return Himec(config, vocabulary_size, classes)


def load_weights(network: Network, weights: Mapping[str, Tensor]) -> None:
    """Load the state `weights` into `network`, which first gets a gate if they include one."""
    if isinstance(network, Himec) and any(name.startswith("gate.") for name in weights):
        network.gate = Gate(network.config, network.classes)
    network.load_state_dict(weights)


def load_network(model: ModelDirectory) -> Network:
    """Return a stored model's network, in evaluation mode on the CPU.

    Raises:
        UnsupportedModelError: The architecture has no PyTorch implementation.
        CorruptModelError: The manifest does not describe the stored weights.
    """
    manifest = model.manifest
    if manifest.architecture not in _CONFIG_TYPES:
        raise UnsupportedModelError(
            f"The model {model.path} has the architecture '{manifest.architecture}', which this "
            "release of HIMEC cannot run in PyTorch."
        )
    try:
        config = msgspec.convert(manifest.network, _CONFIG_TYPES[manifest.architecture])
    except msgspec.ValidationError as error:
        raise model.make_corruption_error(MANIFEST, f"network: {error}") from error
    network = build_network(config, len(manifest.vocabulary), manifest.classes)
    weights = load(model.read_file(WEIGHTS))
    for name in [name for name, tensor in weights.items() if tensor.dtype == torch.int8]:
        weights[name] = weights[name] * weights.pop(name + SCALE_SUFFIX)
    try:
        load_weights(network, weights)
    except RuntimeError as error:
        raise model.make_corruption_error(MANIFEST, f"it does not match {WEIGHTS}") from error
    return network.eval()
