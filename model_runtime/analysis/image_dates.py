"""Checks the dates that a user gives for a result's images."""

from model_runtime.core.errors import InvalidOptionError
from model_runtime.results.metadata import RunMetadata


def check_no_pair_dates(
    metadata: RunMetadata, before_date: str | None, after_date: str | None
) -> None:
    """Raise `InvalidOptionError` if a series is given the dates of a pair."""
    if metadata.dates and (before_date or after_date):
        raise InvalidOptionError(
            "A series has its own dates; leave out the dates of the earlier and the later image."
        )
