import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from model_runtime.training.optimizer import Muon, create_optimizers, orthogonalize


@pytest.mark.parametrize("shape", [(16, 90), (90, 16)])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape) * torch.tensor([50, 0.01]).view(2, 1, 1)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_singular_basis = left.mT @ orthogonalize(matrices) @ right.mT
    singular_values = in_singular_basis.diagonal(dim1=1, dim2=2)
    assert torch.allclose(in_singular_basis, singular_values.diag_embed(), atol=1e-3)
    assert singular_values.flatten().tolist() == pytest.approx([1] * 32, abs=0.35)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_muon_batched_step_equals_the_update_rule_for_each_matrix(memory_format):
    torch.manual_seed(0)
    shapes = [(16, 16, 3, 3), (40, 16, 1, 1), (16, 16, 3, 3)]
    weights = [nn.Parameter(torch.randn(shape).to(memory_format=memory_format)) for shape in shapes]
    expected = [weight.detach().clone() for weight in weights]
    momenta = [torch.zeros(shape) for shape in shapes]
    optimizer = Muon([{"params": weights, "lr": 0.1}], {"weight_decay": 0.5})
    for _ in range(2):
        for index, weight in enumerate(weights):
            weight.grad = torch.randn_like(weight)
            momenta[index] = 0.95 * momenta[index] + 0.05 * weight.grad
            matrix = (0.95 * momenta[index] + 0.05 * weight.grad).flatten(1)
            update = 0.2 * max(matrix.shape) ** 0.5 * orthogonalize(matrix[None])
            expected[index] = 0.95 * expected[index] - 0.1 * update.reshape(weight.shape)
        optimizer.step()
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-4)


def test_create_optimizers_gives_each_parameter_one_optimizer_and_its_group_rate():
    wide = nn.Conv2d(16, 32, 3)
    narrow = nn.Linear(32, 2)
    groups = [(wide.parameters(), 0.1), (narrow.parameters(), 0.2)]
    muon_rates, adam_rates = (
        {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
        for optimizer in create_optimizers(nn.ModuleList([wide, narrow]), groups, 0.0)
    )
    assert muon_rates == {wide.weight: 0.1}
    assert adam_rates == {wide.bias: 0.1, narrow.weight: 0.2, narrow.bias: 0.2}
