"""A word-level tokenizer."""

from collections.abc import Iterable, Sequence

from model_runtime.core.tokens import SPECIAL_TOKENS


class Tokenizer:
    """Maps between words and token ids.

    Args:
        words: The vocabulary in the order of its token ids, beginning with `SPECIAL_TOKENS`.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._token_ids = {word: token_id for token_id, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, words: Iterable[str]) -> list[int]:
        """Return the token ids of `words`, leaving out those that are not in the vocabulary."""
        return [self._token_ids[word] for word in words if word in self._token_ids]

    def decode(self, token_ids: Iterable[int]) -> str:
        """Return the sentence of `token_ids`, without special tokens."""
        return " ".join(
            self.words[token_id] for token_id in token_ids if token_id >= len(SPECIAL_TOKENS)
        )


def format_caption(sentence: str) -> str:
    """Give a lower-case `sentence` its capital letter and full stop."""
    return f"{sentence.capitalize()}."
