import numpy as np
import pytest

from model_runtime.predictors.tta import predict_with_flip_tta

UNCERTAIN_TAG_LOGIT = 3


class PixelEngine:
    """Takes its tag from the top left pixel, and two spatial outputs from the image's bands."""

    row_count = 0

    def run_graph(self, graph_name, inputs):
        bands = inputs["image"].transpose(0, 3, 1, 2).astype(np.float32)
        self.row_count += len(bands)
        return {
            "tags": bands[:, :1, 0, 0] / 10,
            "masks": bands[:, :2].copy(),
            "cloud_masks": bands[:, None, 2:].copy(),
            "features": bands,
        }

    def to_host(self, array):
        return array


@pytest.fixture
def images():
    """A certain tile and an uncertain one."""
    images = np.random.default_rng(0).integers(256, size=(2, 256, 256, 3), dtype=np.uint8)
    images[:, 0, 0, 0] = 0, 10 * UNCERTAIN_TAG_LOGIT
    return images


def predict_logits(engine, images):
    logits, _ = predict_with_flip_tta(
        engine, {"image": images}, lambda tags: tags[:, 0] == UNCERTAIN_TAG_LOGIT
    )
    return logits


def test_flip_tta_reruns_only_uncertain_rows(images):
    engine = PixelEngine()
    predict_logits(engine, images)
    assert engine.row_count == 1 + 4


def test_flip_tta_averages_the_tags_of_uncertain_rows(images):
    corner_mean = images[1, ::255, ::255, 0].mean()
    tags = predict_logits(PixelEngine(), images)["tags"]
    np.testing.assert_allclose(tags[:, 0], [0, corner_mean / 10], rtol=1e-6)


def test_flip_tta_unflips_every_spatial_output(images):
    logits = predict_logits(PixelEngine(), images)
    bands = images.transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(logits["masks"], bands[:, :2])
    np.testing.assert_array_equal(logits["cloud_masks"], bands[:, None, 2:])
