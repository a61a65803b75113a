"""Answers a `VisionRequest` with the single vision graph of a format 3 model."""

from scipy.special import softmax

from model_runtime.core.logit_levels import encode_levels
from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.tiles import Floats, Pixels
from model_runtime.engines.base import Engine
from model_runtime.engines.vision_outputs import (
    DateOutputs,
    DatePair,
    PairDetails,
    PairOutputs,
    TileVision,
    VisionRequest,
)


def run_pair_graph(engine: Engine, pixels: Pixels, request: VisionRequest) -> list[TileVision]:
    """See `Engine.run_vision`. Every pair is encoded anew, and gets all of its outputs."""
    tiles = [TileVision({}, []) for _ in pixels]

    def run_dates(dates: DatePair) -> dict[str, Floats]:
        inputs = {"before": pixels[:, dates[0]], "after": pixels[:, dates[1]]}
        outputs = engine.run_graph(VISION_GRAPH, inputs)
        buildings = encode_levels(outputs["buildings"])
        covers = softmax(outputs["covers"], axis=2)
        for row, tile in enumerate(tiles):
            tile.dates.update(
                zip(dates, map(DateOutputs, buildings[row], covers[row]), strict=True)
            )
        return outputs

    for dates in request.date_pairs:
        outputs = run_dates(dates)
        for row, tile in enumerate(tiles):
            tags = outputs["tags"][row]
            features = outputs["features"][row]
            masks = encode_levels(outputs["masks"][row])
            details = PairDetails(tags, masks, outputs["ground_change"][row, 0], features)
            change_logit = float(tags[request.change_tag_index])
            embedding = features.mean(axis=(1, 2))
            tile.pairs.append(PairOutputs(change_logit, embedding, details=details))
    for date in range(pixels.shape[1]):
        if date not in tiles[0].dates:
            run_dates((date, min(date + 1, pixels.shape[1] - 1)))
    return tiles
