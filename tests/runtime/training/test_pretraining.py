import pytest

pytest.importorskip("torch")

import torch

from model_runtime.core.errors import InvalidPresetError
from model_runtime.networks.backbone import create_backbone
from model_runtime.training.pretraining import freeze_stages, load_pretrained
from model_runtime.training.run_directory import save_weights


def test_load_pretrained_takes_the_backbone_keys_of_a_deeper_network(tmp_path):
    source = create_backbone("resnet18", 2)
    save_weights(source, tmp_path / "weights.safetensors")
    backbone = create_backbone("resnet18", 1)
    load_pretrained(backbone, str(tmp_path / "weights.safetensors"))
    assert torch.equal(backbone.conv1.weight, source.conv1.weight)


def test_load_pretrained_rejects_weights_of_another_backbone(tmp_path):
    save_weights(torch.nn.Linear(1, 1), tmp_path / "weights.safetensors")
    with pytest.raises(InvalidPresetError):
        load_pretrained(create_backbone("resnet18", 1), str(tmp_path / "weights.safetensors"))


def test_freeze_stages_leaves_only_later_stages_trainable():
    backbone = create_backbone("resnet18", 2)
    freeze_stages(backbone, 1)
    trainable = {name for name, weight in backbone.named_parameters() if weight.requires_grad}
    assert {name.split(".")[0] for name in trainable} == {"layer2"}


def test_freeze_stages_rejects_a_missing_stage():
    with pytest.raises(InvalidPresetError):
        freeze_stages(create_backbone("resnet18", 1), 2)
