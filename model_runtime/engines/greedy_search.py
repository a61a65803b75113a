"""Constrained greedy search, for NumPy arrays and for torch tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_runtime.core.tiles import Floats
from model_runtime.core.tokens import END, Array, generate_tokens


class SearchRules(NamedTuple):
    """The rules that all sentences of a search share.

    Attributes:
        max_length: The maximum number of tokens.
        exclusive_groups: A sentence contains at most one token id of each group, once.
    """

    max_length: int
    exclusive_groups: tuple[tuple[int, ...], ...] = ()

    def build_group_tables(self, vocabulary_size: int) -> tuple[NDArray[np.int64], Floats]:
        """Return each token's group index (V,), and the penalties (groups + 1, V) of each group."""
        # Row 0 is for the tokens that are in no group.
        indices = np.zeros(vocabulary_size, np.int64)
        penalties = np.zeros((len(self.exclusive_groups) + 1, vocabulary_size), np.float32)
        for index, token_ids in enumerate(self.exclusive_groups, 1):
            indices[list(token_ids)] = index
            penalties[index, list(token_ids)] = -np.inf
        return indices, penalties


class GreedySearch(NamedTuple):
    """A search whose arrays are all on one device.

    Attributes:
        run_step: Maps the inputs of the step graph, in their order, to its logits and cache.
        max_length: The maximum number of tokens.
        group_indices: The first result of `SearchRules.build_group_tables`.
        group_penalties: The second result.
        stop_early: See `generate_tokens`.
    """

    run_step: Callable[[Array, Array, Array], tuple[Array, Array]]
    max_length: int
    group_indices: Array
    group_penalties: Array
    stop_early: bool

    def select_tokens(self, start_tokens: Array, memory: Array, penalties: Array) -> list[Array]:
        """Return the tokens (N, 1) of each position. See `Engine.search_tokens`."""

        def select_best(logits: Array, position: int) -> Any:
            nonlocal penalties
            scores = logits + penalties
            if position == 0:
                scores[:, END] -= np.inf
            selected = scores.argmax(1)
            penalties = penalties + self.group_penalties[self.group_indices[selected]]
            return selected

        return generate_tokens(
            lambda tokens, cache: self.run_step(tokens, memory, cache),
            select_best,
            start_tokens,
            memory[:, :, :0],
            self.max_length,
            stop_early=self.stop_early,
        )
