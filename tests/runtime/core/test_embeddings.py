import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from hypothesis.strategies import floats

from model_runtime.core.embeddings import compute_cosine_similarity, encode_signatures

MAX_SHAPEFILE_TEXT_LENGTH = 254


@given(arrays(np.float32, (2, 96), elements=floats(-50, 50, width=32), unique=True))
def test_encode_signatures_preserves_cosine_similarity(embeddings):
    embeddings += np.float32([[1], [-1]])
    first, second = encode_signatures(embeddings)
    expected = embeddings[0] @ embeddings[1] / np.linalg.norm(embeddings, axis=1).prod()
    assert compute_cosine_similarity([second], first)[0] == pytest.approx(expected, abs=0.04)


def test_signature_of_128_channels_fits_a_shapefile_field():
    (signature,) = encode_signatures(np.ones((1, 128), np.float32))
    assert len(signature) <= MAX_SHAPEFILE_TEXT_LENGTH
