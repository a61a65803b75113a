"""Building blocks that several networks share."""

from torch import Tensor, nn

from model_runtime.core.tokens import END


def build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Return a padded convolution, followed by batch normalisation."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    )


def build_conv_norm_relu(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Return the result of `build_conv_norm`, followed by a ReLU."""
    return build_conv_norm(in_channels, out_channels, kernel_size, stride).append(
        nn.ReLU(inplace=True)
    )


def pool_token_states(states: Tensor, token_ids: Tensor) -> Tensor:
    """Average `states` (N, T, W) to (N, W), over the `token_ids` (N, T) that are not `END`."""
    is_word = (token_ids != END)[..., None]
    return (states * is_word).sum(dim=1) / is_word.sum(dim=1)
