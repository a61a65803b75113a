"""Loads NAIP sites: image pairs with one change label each."""

from dataclasses import dataclass
from pathlib import Path

from model_runtime.core.errors import InvalidDatasetError
from model_runtime.datasets.json_files import read_json_lines

SITES_FILE = "labels.jsonl"
SITE_LABELS = ("none", "built", "removed", "replaced")


@dataclass(frozen=True)
class Site:
    """One location on two dates.

    Attributes:
        name: The city and a number, such as "claremont_51".
        before: The earlier image.
        after: The later image.
        label: One of `SITE_LABELS`, or "ground" or "unsure".
    """

    name: str
    before: Path
    after: Path
    label: str

    @property
    def city(self) -> str:
        """The site's name without its number."""
        return self.name.rpartition("_")[0]


def load_sites(
    directory: Path, split: str, labels: tuple[str, ...] | None = SITE_LABELS
) -> list[Site]:
    """Return the sites of one split.

    Args:
        directory: The directory that holds `SITES_FILE` and `images`.
        split: The split's name.
        labels: The labels to keep, or None to keep all.

    Raises:
        InvalidDatasetError: The index is malformed, or no site matches.
    """
    index_path = directory / SITES_FILE
    image_directory = directory / "images"
    try:
        sites = [
            Site(
                name=record["site"],
                before=image_directory / record["before"],
                after=image_directory / record["after"],
                label=record["label"],
            )
            for record in read_json_lines(index_path)
            if record["split"] == split and (labels is None or record["label"] in labels)
        ]
    except (KeyError, TypeError) as error:
        raise InvalidDatasetError(f"{index_path} has an invalid record: {error!r}.") from error
    if not sites:
        raise InvalidDatasetError(f"{index_path} has no sites in the split '{split}'.")
    return sites
