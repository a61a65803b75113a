"""The special tokens, and the autoregressive decoding loop for NumPy arrays and torch tensors."""

from collections.abc import Callable
from typing import Any

SPECIAL_TOKENS = ("<start>", "<end>")
START = 0
END = 1
"""Ends a sentence, and pads it."""

NO_CHANGE_TOKEN = "<same>"  # nosec B105
"""The whole caption of an unchanged pair, in a network without a change head."""

Array = Any
"""A NumPy array or a torch tensor. The CPU path cannot import torch to name the second."""


def generate_tokens(
    run_step: Callable[[Array, Array], tuple[Array, Array]],
    select_tokens: Callable[[Array, int], Array],
    start_tokens: Array,
    cache: Array,
    max_length: int,
    *,
    stop_early: bool = False,
) -> list[Array]:
    """Generate a batch of sequences, one position at a time.

    Args:
        run_step: Maps tokens (N, 1) and a cache to logits (N, 1, V) and the next cache.
        select_tokens: Maps logits (N, V) and their position to token ids (N,).
        start_tokens: `START` for each sequence, (N, 1).
        cache: The decoder's cache before the first step.
        max_length: The maximum number of positions.
        stop_early: Whether to stop once every sequence has ended. The test synchronises a GPU.

    Returns:
        The tokens (N, 1) of each position, without `start_tokens`. `END` pads ended sequences.
    """
    tokens = start_tokens
    generated = []
    for position in range(max_length):
        logits, cache = run_step(tokens, cache)
        selected = select_tokens(logits[:, -1], position)[:, None]
        # Arithmetic in place of `where`, which NumPy and torch do not share.
        tokens = selected + (END - selected) * (tokens == END)
        generated.append(tokens)
        if stop_early and (tokens == END).all():
            break
    return generated
