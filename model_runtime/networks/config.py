"""The networks' hyperparameters. Field names are keys of presets and of manifests."""

from dataclasses import dataclass

from model_runtime.core.manifest import Architecture
from model_runtime.networks.backbone import STAGE_STRIDES, check_backbone_name

CASCADES = ("mismatched", "matched")
"""The values of `slot` that feed the phrase decoder's states to the scene decoder."""

CHOICES = {
    "fusion": ("directional", "direct"),
    "memory": ("queries", "features"),
    "slot": ("zero", "learned", *CASCADES),
}


@dataclass(frozen=True)
class NetworkConfig:
    """The `[network]` table of a change model.

    Attributes:
        backbone: The name of a timm model.
        input_size: The side, in pixels, to which tiles are resampled.
        stream_widths: The channels of the fused streams, at the backbone's last stages.
        queries: The number of learned change queries.
        width: The transformer's embedding size.
        heads: The number of attention heads.
        max_words: The maximum length of a caption.
        stages: The number of backbone stages.
        grounded: Whether the network has the mask head, the change head and attribute
            conditioning, none of which the paper has.
        fusion: How the dates are fused.
        memory: What the decoders attend to.
        slot: What fills the scene decoder's conditioning slot.
        stage_depths: For a ResNet, the block count of each of its four stages.
        date_widths: The channels of the decoder that segments each date: one for each stage, and
            one for a coarser level. Without it, the network has no such decoder.

    Raises:
        ValueError: A value is invalid, or conflicts with another.
    """

    backbone: str
    input_size: int
    stream_widths: list[int]
    queries: int
    width: int
    heads: int
    decoder_layers: int
    max_words: int
    dropout: float
    stages: int = 3
    grounded: bool = True
    fusion: str = "directional"
    memory: str = "queries"
    slot: str = "zero"
    stage_depths: list[int] | None = None
    date_widths: list[int] | None = None

    def __post_init__(self) -> None:
        check_backbone_name(self.backbone)
        for key, choices in CHOICES.items():
            if getattr(self, key) not in choices:
                raise ValueError(f"the {key} must be one of {', '.join(choices)}")
        if not 1 <= self.stages <= len(STAGE_STRIDES):
            raise ValueError(f"stages must be 1 to {len(STAGE_STRIDES)}, not {self.stages}")
        if self.input_size % self.stride:
            raise ValueError(f"input_size must be a multiple of {self.stride}")
        if len(self.stream_widths) != (self.stages if self.grounded else 1):
            raise ValueError("stream_widths needs a width for each stage, or one if not grounded")
        if self.grounded and (self.memory == "features" or self.slot in CASCADES):
            raise ValueError("a grounded network needs queries for memory, and takes no cascade")
        if self.date_widths and (
            len(self.date_widths) != self.stages + 1 or self.input_size % (2 * self.stride)
        ):
            raise ValueError(
                f"date_widths needs {self.stages + 1} widths, and an input_size that is a "
                f"multiple of {2 * self.stride}"
            )
        if self.heads < 1 or self.width % self.heads:
            raise ValueError("width must be a multiple of heads")

    @property
    def architecture(self) -> Architecture:
        """The value of `Manifest.architecture` for this network."""
        if not self.grounded:
            return Architecture.CAPTION_ONLY
        return Architecture.SEMANTIC if self.date_widths else Architecture.HIMEC

    @property
    def stride(self) -> int:
        """The stride of the last backbone stage."""
        return STAGE_STRIDES[self.stages - 1]


@dataclass(frozen=True)
class SceneConfig:
    """The `[network]` table of a scene model, with fields as in `NetworkConfig`.

    `input_size` is a multiple of 96, so that each pooling grid divides the features evenly.
    """

    backbone: str
    input_size: int
    width: int
    max_words: int
    dropout: float

    def __post_init__(self) -> None:
        check_backbone_name(self.backbone)
        if self.input_size % 96 or self.width % 4:
            raise ValueError("input_size must be a multiple of 96, and width of 4")

    @property
    def architecture(self) -> Architecture:
        """The value of `Manifest.architecture` for this network."""
        return Architecture.SCENE_CAPTIONER
