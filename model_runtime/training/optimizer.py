"""Muon for weight matrices and convolution filters, and AdamW for the other parameters.

`torch.optim.Muon` rejects filters and always computes in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from model_runtime.training.precision import get_half_dtype

ParameterGroups = Sequence[tuple[Iterable[nn.Parameter], float]]
"""Groups of parameters, each with its peak learning rate."""

MOMENTUM = 0.95
MIN_MATRIX_SIDE = 16
NEWTON_SCHULZ_ITERATIONS = 5
# The Newton-Schulz coefficients of Muon's authors, which move singular values towards 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
# The typical RMS of an AdamW update. Matching it lets both optimizers use one learning rate.
UPDATE_RMS = 0.2


def create_optimizers(
    module: nn.Module, groups: ParameterGroups, weight_decay: float, *, use_muon: bool = True
) -> list[Optimizer]:
    """Return a Muon and an AdamW optimizer that together cover `groups`.

    Args:
        module: Its linear and convolution weights with both channel counts of at least
            `MIN_MATRIX_SIDE` go to Muon.
        groups: The parameters to optimize, with their learning rates.
        weight_decay: Decoupled weight decay. At 0, AdamW equals Adam.
        use_muon: If false, AdamW gets every parameter.
    """
    matrices = {
        layer.weight
        for layer in module.modules()
        if use_muon
        and isinstance(layer, nn.Conv2d | nn.Linear)
        and min(layer.weight.shape[:2]) >= MIN_MATRIX_SIDE
    }
    muon_groups = []
    adam_groups = []
    for parameters, rate in groups:
        weights = list(parameters)
        muon_groups.append({"params": [w for w in weights if w in matrices], "lr": rate})
        adam_groups.append({"params": [w for w in weights if w not in matrices], "lr": rate})
    return [
        Muon(muon_groups, {"weight_decay": weight_decay}),
        AdamW(adam_groups, weight_decay=weight_decay, fused=True),
    ]


class Muon(Optimizer):
    """Steps along the orthogonalized Nesterov momentum.

    Matrices of one shape are orthogonalized as one batch, so the number of kernel launches depends
    on the number of distinct shapes and not on the number of layers.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if weights:
                self._update_weights(weights, group["lr"], group["weight_decay"])

    def _update_weights(self, weights: list[Tensor], rate: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * weight_decay)

        weights_by_shape = defaultdict(list)
        updates_by_shape = defaultdict(list)
        for weight, update in zip(weights, updates, strict=True):
            # Orthogonalization commutes with a permutation of the columns, so a channels-last
            # filter is flattened in memory order, which needs no copy.
            if not weight.is_contiguous():
                weight, update = weight.movedim(1, -1), update.movedim(1, -1)
            matrix = weight.view(len(weight), -1)
            weights_by_shape[matrix.shape].append(matrix)
            updates_by_shape[matrix.shape].append(update.flatten(1))

        device, dtype = weights[0].device, weights[0].dtype
        compute_dtype = get_half_dtype(device) if device.type == "cuda" else None
        for shape, matrices in weights_by_shape.items():
            stacked = torch.stack(updates_by_shape[shape]).to(compute_dtype or dtype)
            directions = orthogonalize(stacked).to(dtype).contiguous()
            step_size = rate * UPDATE_RMS * max(shape) ** 0.5
            torch._foreach_sub_(matrices, directions.unbind(), alpha=step_size)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices` (N, rows, columns) with all their singular values moved close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=LINEAR)
    return matrices
