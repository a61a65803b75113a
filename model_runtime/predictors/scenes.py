"""The predictor of the scene captioner, which abstains on tiles where it is uncertain."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from model_runtime.core.batches import PredictionBatch, TileBatch
from model_runtime.core.embeddings import encode_signatures
from model_runtime.core.manifest import Manifest
from model_runtime.core.model_directory import VISION_GRAPH
from model_runtime.core.records import SceneRecord, Status
from model_runtime.core.scene_classes import (
    encode_scene_attributes,
    find_unsupported_words,
    get_objects_above,
)
from model_runtime.core.tiles import Floats
from model_runtime.engines.base import Engine
from model_runtime.predictors.decoding import build_decoder_memory, decode_greedy
from model_runtime.predictors.tta import predict_with_flip_tta
from model_runtime.text.tokenizer import Tokenizer, format_caption

MIN_CONFIDENCE = 0.5
MIN_RARE_SCENE_CONFIDENCE = 0.9
TTA_CONFIDENCE_MARGIN = 0.25
"""A tile gets TTA if its confidence is within this margin of `MIN_CONFIDENCE`."""
MIN_OBJECT_LOGIT = -2.0
"""A caption is withheld if it names an object whose logit is below this, or 0 in a rare scene."""

BACKGROUND_SCENE = "other"
"""The class of out-of-distribution images, which is never reported."""
POOLED_SCENES = ("dense residential", "medium residential")
"""Labellers disagree on the boundary between these, so their probabilities are summed."""
RARE_SCENES = ("baseball diamond", "beach", "golf course", "river", "runway", "storage tanks")
"""Far more frequent in the training data than on the ground, and so prone to false positives."""


class ScenePredictor:
    """A `Predictor` of the scene class, the objects and a caption of single images."""

    date_count = 1
    record_type = SceneRecord
    mask_classes = ()

    def __init__(self, manifest: Manifest, engine: Engine) -> None:
        self.manifest = manifest
        self.engine = engine
        self._classes = manifest.classes
        self._scene_count = len(manifest.classes.scenes)
        self._tokenizer = Tokenizer(manifest.vocabulary)

    def compute_scene_logits(self, tiles: TileBatch) -> Floats:
        """Return the scene logits (N, scenes), without TTA or the manifest's temperature."""
        outputs = self.engine.run_graph(VISION_GRAPH, {"image": tiles.get_date(0)})
        return self.engine.to_host(outputs["tags"])[:, : self._scene_count]

    def predict(self, tiles: TileBatch) -> PredictionBatch:
        """See `Predictor.predict`. `caption` and `scene` are None where `status` is unsure."""
        logits, features = predict_with_flip_tta(
            self.engine, {"image": tiles.get_date(0)}, self._is_uncertain, flip_count=1
        )
        scene_indices, probabilities = self._classify_scenes(logits["tags"])
        confidences = [round(probability, 4) for probability in probabilities.tolist()]
        object_logits = logits["tags"][:, self._scene_count :]
        objects = [get_objects_above(row_logits, self._classes) for row_logits in object_logits]

        attributes = [
            encode_scene_attributes(scene_index, names, self._classes)
            for scene_index, names in zip(scene_indices.tolist(), objects, strict=True)
        ]
        memory = build_decoder_memory(self.engine, features, np.stack(attributes))
        max_words = self.manifest.network["max_words"]
        sentences = decode_greedy(
            self.engine, memory, [()] * len(tiles), self._tokenizer, max_words
        )

        scenes: list[str | None] = []
        captions: list[str | None] = []
        for row, sentence in enumerate(sentences):
            scene = self._classes.scenes[scene_indices[row]]
            is_reliable = self._is_reliable(scene, confidences[row], sentence, object_logits[row])
            scenes.append(scene if is_reliable else None)
            captions.append(format_caption(sentence) if is_reliable else None)
        return PredictionBatch(
            {
                "status": [Status.OK if caption else Status.UNSURE for caption in captions],
                "caption": captions,
                "scene": scenes,
                "objects": [", ".join(sorted(names)) for names in objects],
                "confidence": confidences,
                "signature": encode_signatures(self.engine.to_host(features[:, 0])),
            }
        )

    def _classify_scenes(self, tag_logits: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Return each tile's most probable scene index (N,), and its pooled probability (N,)."""
        scene_logits = tag_logits[:, : self._scene_count]
        probabilities = softmax(scene_logits / self.manifest.scene_temperature, axis=1)
        probabilities[:, np.isin(self._classes.scenes, BACKGROUND_SCENE)] = 0
        is_pooled = np.isin(self._classes.scenes, POOLED_SCENES)
        pooled = probabilities.copy()
        pooled[:, is_pooled] = probabilities[:, is_pooled].sum(axis=1, keepdims=True)
        # The pooled classes tie, and their own probabilities break the tie.
        return np.lexsort([probabilities, pooled])[:, -1], pooled.max(axis=1)

    def _is_uncertain(self, tag_logits: Floats) -> NDArray[np.bool_]:
        _, confidences = self._classify_scenes(tag_logits)
        return np.isclose(confidences, MIN_CONFIDENCE, rtol=0, atol=TTA_CONFIDENCE_MARGIN)

    def _is_reliable(
        self, scene: str, confidence: float, sentence: str, object_logits: Floats
    ) -> bool:
        is_rare = scene in RARE_SCENES
        if confidence < (MIN_RARE_SCENE_CONFIDENCE if is_rare else MIN_CONFIDENCE):
            return False
        min_logit = 0 if is_rare else MIN_OBJECT_LOGIT
        plausible_objects = get_objects_above(object_logits, self._classes, min_logit)
        return not find_unsupported_words(sentence, plausible_objects)
