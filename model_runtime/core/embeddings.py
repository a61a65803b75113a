"""Tile embeddings, stored as text in the `signature` field for similarity search."""

import base64
from collections.abc import Sequence

import numpy as np

from model_runtime.core.tiles import Floats

_EPSILON = 1e-9


def encode_signatures(embeddings: Floats) -> list[str]:
    """Quantise each row of `embeddings` (N, C) to int8, keeping its direction, as base64."""
    scaled = 127 * embeddings / (np.abs(embeddings).max(axis=1, keepdims=True) + _EPSILON)
    return [base64.b64encode(row.tobytes()).decode() for row in np.rint(scaled).astype(np.int8)]


def compute_cosine_similarity(signatures: Sequence[str], query: str) -> Floats:
    """Return the cosine similarity (N,) of each of N `signatures` to the signature `query`.

    Raises:
        ValueError: A signature is not base64, or differs in length from `query`.
    """
    embeddings = np.stack(
        [np.frombuffer(base64.b64decode(signature), np.int8) for signature in (query, *signatures)]
    )
    norms = np.linalg.norm(embeddings.astype(np.float32), axis=1, keepdims=True)
    directions = embeddings / (norms + _EPSILON)
    return np.asarray(directions[1:] @ directions[0], np.float32)
