"""Locates the masks that say on which date a pair's changed buildings stand."""

from pathlib import Path

DATE_MASK_DIRECTORIES = ("label_A", "label_B")
"""The siblings of `label` that hold the removed buildings, and those that appeared."""


def get_date_mask_paths(mask_path: Path) -> list[Path]:
    """Return the mask of each date, earliest first, for a file in `label`. They need not exist."""
    return [mask_path.parent.with_name(name) / mask_path.name for name in DATE_MASK_DIRECTORIES]
