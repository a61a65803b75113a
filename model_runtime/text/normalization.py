"""Normalizes captions for training and scoring."""

import re
import unicodedata
from typing import Any

from model_runtime.core.resources import load_pattern

UNCHANGED_SENTENCE = "the scene is the same as before"
_NO_CHANGE = load_pattern("no_change")


def get_sentence_text(entry: dict[str, Any]) -> str:
    """Return the text of one entry of a record's `sentences`, from `raw` or else `tokens`."""
    words = entry.get("raw") or entry.get("tokens", ())
    return words if isinstance(words, str) else " ".join(words)


def normalize_caption(sentence: str) -> str:
    """Reduce a sentence to lower-case words without punctuation. Hyphens are kept."""
    return " ".join(re.findall(r"\w+(?:-\w+)*", unicodedata.normalize("NFC", sentence.lower())))


def is_no_change_caption(sentence: str) -> bool:
    """Return whether a sentence reports no change and nothing else."""
    return bool(_NO_CHANGE.fullmatch(sentence))


def split_bare_land(sentence: str) -> str:
    """Replace LEVIR-CC's spelling "bareland" with "bare land" in a lower-case sentence."""
    return sentence.replace("bareland", "bare land")


def join_bare_land(sentence: str) -> str:
    """Replace "bare land" with LEVIR-CC's spelling "bareland" in a lower-case sentence."""
    return sentence.replace("bare land", "bareland")
