"""Constrained greedy decoding through an engine's memory and step graphs."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import logsumexp

from model_runtime.core.model_directory import MEMORY_GRAPH, STEP_GRAPH
from model_runtime.core.tiles import Floats
from model_runtime.core.tokens import NO_CHANGE_TOKEN, START
from model_runtime.engines.base import DeviceArray, Engine
from model_runtime.engines.greedy_search import SearchRules
from model_runtime.text.tokenizer import Tokenizer


def build_decoder_memory(
    engine: Engine, features: DeviceArray, attributes: Floats | None = None
) -> DeviceArray:
    """Project vision features to the keys and values that the caption decoder attends to.

    Args:
        engine: The model's engine.
        features: The `features` output of the vision graph, for N tiles.
        attributes: The conditioning vectors (N, A), or None for a network that takes none.

    Returns:
        The memory (N, layers, tokens, 2 * width).
    """
    inputs = {"features": features}
    if attributes is not None:
        inputs["facts"] = attributes
    return engine.run_graph(MEMORY_GRAPH, inputs)["memory"]


def decode_greedy(
    engine: Engine,
    memory: DeviceArray,
    banned_words: Sequence[Iterable[str]],
    tokenizer: Tokenizer,
    max_words: int,
    exclusive_word_groups: Sequence[Iterable[str]] = (),
) -> list[str]:
    """Decode one sentence for each row of `memory`.

    Args:
        engine: The model's engine.
        memory: The result of `build_decoder_memory`, for N tiles.
        banned_words: For each tile, the words that its sentence must not contain.
        tokenizer: The model's tokenizer.
        max_words: The maximum length of a sentence.
        exclusive_word_groups: A sentence contains at most one word of each group, once.

    Returns:
        N lower-case sentences of at least one word.
    """
    penalties = np.zeros((len(banned_words), len(tokenizer)), np.float32)
    for row, words in enumerate(banned_words):
        penalties[row, [START, *tokenizer.encode(words)]] = -np.inf
    groups = tuple(tuple(sorted(tokenizer.encode(words))) for words in exclusive_word_groups)
    tokens = engine.search_tokens(memory, penalties, SearchRules(max_words, groups))
    return [tokenizer.decode(row) for row in tokens.tolist()]


def compute_first_token_change_logits(
    engine: Engine, memory: DeviceArray, tokenizer: Tokenizer
) -> Floats:
    """Return the log-odds (N,) that a caption begins with any token but `NO_CHANGE_TOKEN`."""
    start_tokens = np.full((len(memory), 1), START, np.int64)
    inputs = {"words": start_tokens, "memory": memory, "past": memory[:, :, :0]}
    logits = engine.to_host(engine.run_graph(STEP_GRAPH, inputs)["logits"])[:, -1]
    (no_change_id,) = tokenizer.encode([NO_CHANGE_TOKEN])
    other_logits = np.delete(logits, no_change_id, axis=1)
    return np.asarray(logsumexp(other_logits, axis=1) - logits[:, no_change_id])
