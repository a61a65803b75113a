"""Transfer learning: a backbone's pretrained weights, frozen stages and learning rate."""

import logging
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from model_runtime.core.errors import InvalidPresetError
from model_runtime.training.optimizer import ParameterGroups

logger = logging.getLogger(__name__)


def load_pretrained(backbone: nn.Module, source: str) -> None:
    """Load the weights of `backbone`. Keys that it lacks, such as a classifier's, are ignored.

    Args:
        backbone: The module to initialize.
        source: A safetensors file, a repository on the Hugging Face hub, or "" to load nothing.

    Raises:
        InvalidPresetError: `source` is unavailable, or its weights do not fit `backbone`.
    """
    if not source:
        return
    # Imported here because the plugin's fine-tuning environment has no hub client.
    from huggingface_hub import hf_hub_download

    logger.info("Loading pretrained weights from %s", source)
    try:
        # The preset names the repository, and a safetensors file holds no code.
        is_file = Path(source).is_file()
        path = source if is_file else hf_hub_download(source, "model.safetensors")  # nosec B615
        weights = load_file(path)
    except (OSError, ValueError, SafetensorError) as error:
        raise InvalidPresetError(
            f"Cannot load pretrained='{source}': it is neither a safetensors file nor a reachable "
            "repository on the Hugging Face hub."
        ) from error
    try:
        backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise InvalidPresetError(
            f"The weights of pretrained='{source}' do not match the preset's backbone."
        ) from error


def freeze_stages(backbone: nn.Module, stage_count: int) -> None:
    """Freeze the weights and batch statistics of a ResNet's stem and first `stage_count` stages.

    Raises:
        InvalidPresetError: `backbone` is not a ResNet with that many stages.
    """
    if not stage_count:
        return
    for name in ("conv1", "bn1", *(f"layer{index + 1}" for index in range(stage_count))):
        if not hasattr(backbone, name):
            raise InvalidPresetError(
                f"frozen_stages={stage_count} requires a ResNet backbone with that many stages."
            )
        backbone.get_submodule(name).requires_grad_(False).eval()


def group_parameters(
    module: nn.Module, backbone: nn.Module, learning_rate: float, backbone_factor: float
) -> ParameterGroups:
    """Return the parameters of `module` in two groups, the backbone's with a scaled rate.

    Args:
        module: The network to train.
        backbone: The pretrained submodule of `module`.
        learning_rate: The peak learning rate of the parameters outside `backbone`.
        backbone_factor: The factor on `learning_rate` for the parameters of `backbone`.
    """
    pretrained = set(backbone.parameters())
    others = [parameter for parameter in module.parameters() if parameter not in pretrained]
    return [(others, learning_rate), (backbone.parameters(), learning_rate * backbone_factor)]
