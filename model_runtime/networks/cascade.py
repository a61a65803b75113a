"""The graphs into which a `SemanticVision` and its gate are split for inference.

Features that pass between the graphs have their channels last, as both engines compute them, so
that no graph transposes them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from model_runtime.core.logit_levels import LEVELS_PER_LOGIT, MAX_LEVEL
from model_runtime.core.model_directory import (
    COMPARE_GRAPH,
    ENCODE_GRAPH,
    GATE_GRAPH,
    PROJECTION_PREFIX,
    SEGMENT_GRAPH,
)
from model_runtime.networks.base import Graph
from model_runtime.networks.gate import Gate, compute_gate_inputs
from model_runtime.networks.vision import SemanticVision


class _VisionPart(nn.Module):
    def __init__(self, vision: SemanticVision) -> None:
        super().__init__()
        # Not `vision`: ONNX initializers must not have the names of the stored weights.
        self._vision = vision
        self.training = vision.training


class _Encode(_VisionPart):
    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Map one date to its peak cloud probability, cover logits and features."""
        stages = self._vision.encoder(image)
        decoded, cover_logits = self._vision.date_decoder.decode_stages(stages)
        cover_logits = cover_logits.float()
        cloud = cover_logits.softmax(dim=1)[:, self._vision.classes.covers.index("cloud")]
        features = [decoded[0], *self._vision.project_stages(stages, decoded)]
        channels_last = (values.permute(0, 2, 3, 1) for values in features)
        return cloud.amax(dim=(1, 2)), cover_logits, *channels_last


class _Segment(_VisionPart):
    def forward(self, roofs: Tensor, covers: Tensor) -> tuple[Tensor, Tensor]:
        """Map outputs of `_Encode` to building levels and cover probabilities."""
        logits = self._vision.date_decoder.classify_buildings(roofs.permute(0, 3, 1, 2))
        return _encode_levels(logits[:, 0]), covers.softmax(dim=1)


class _Gate(_VisionPart):
    def __init__(self, vision: SemanticVision, gate: Gate) -> None:
        super().__init__(vision)
        self._gate = gate

    def forward(self, *projections: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Estimate the change logit and the highest mask logit at the border, and embed."""
        contrast, features = compute_gate_inputs(self._vision, *_split_projections(projections))
        change_logits, cells = self._gate(self._vision, contrast, features)
        masks = cells[:, :-1]
        border = torch.cat([masks[:, :, 0], masks[:, :, -1], masks[..., 0], masks[..., -1]], dim=1)
        return change_logits, border.amax(dim=(1, 2)), features.mean(dim=(2, 3))


class _Compare(_VisionPart):
    def forward(self, *projections: Tensor) -> tuple[Tensor, ...]:
        """Run the layers that see both dates."""
        tags, masks, ground_change, features = self._vision.compare_dates(
            *_split_projections(projections)
        )
        return (
            tags,
            features.mean(dim=(2, 3)),
            masks.amax(dim=(1, 2, 3)),
            _encode_levels(masks),
            ground_change[:, 0],
            features,
        )


def get_cascade_graphs(vision: SemanticVision, gate: Gate | None) -> dict[str, Graph]:
    """Return the graphs that `engines.cascade` runs, by file name."""
    projections = [f"{PROJECTION_PREFIX}{scale}" for scale in range(len(vision.directional))]
    pair_inputs = tuple(f"{date}_{name}" for date in ("before", "after") for name in projections)
    compare_outputs = ("tags", "embedding", "peak", "masks", "ground_change", "features")
    segment_outputs = ("buildings", "cover_probabilities")
    graphs = {
        ENCODE_GRAPH: Graph(
            _Encode(vision), ("image",), ("cloud", "covers", "roofs", *projections)
        ),
        SEGMENT_GRAPH: Graph(_Segment(vision), ("roofs", "covers"), segment_outputs),
        COMPARE_GRAPH: Graph(_Compare(vision), pair_inputs, compare_outputs),
    }
    if gate:
        gate_outputs = ("change", "border", "embedding")
        graphs[GATE_GRAPH] = Graph(_Gate(vision, gate), pair_inputs, gate_outputs)
    return graphs


def _split_projections(projections: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    channels_first = [projection.permute(0, 3, 1, 2) for projection in projections]
    scale_count = len(projections) // 2
    return channels_first[:scale_count], channels_first[scale_count:]


def _encode_levels(logits: Tensor) -> Tensor:
    return (logits * LEVELS_PER_LOGIT).ceil().clamp(-MAX_LEVEL, MAX_LEVEL).to(torch.int8)
