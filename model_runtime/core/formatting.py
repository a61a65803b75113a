"""Formats numbers for messages."""


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, in the plural unless `count` is 1, such as "1,200 tiles"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"
