"""Gives each raster of a series its date."""

import datetime
import re
from collections.abc import Sequence
from itertools import pairwise

from model_runtime.core.errors import InvalidOptionError, SeriesDateError
from model_runtime.core.series_dates import MAX_DATE_COUNT, MIN_DATE_COUNT, SeriesDate
from model_runtime.geo.raster import Raster

GivenDate = datetime.date | str | None
"""A date, the ISO 8601 text of a day, month or year, or None for the one the raster states."""

DatedRaster = tuple[SeriesDate, Raster]

_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")


def check_date_count(count: int) -> None:
    """Raise `InvalidOptionError` unless a series may have `count` dates."""
    if not MIN_DATE_COUNT <= count <= MAX_DATE_COUNT:
        raise InvalidOptionError(
            f"A series takes {MIN_DATE_COUNT} to {MAX_DATE_COUNT} rasters, not {count}."
        )


def resolve_date(raster: Raster, given: GivenDate, run_number: int = 1) -> SeriesDate:
    """Return the `given` date, or else the one in the raster's metadata or file name.

    Raises:
        SeriesDateError: `given` is not a date, or neither it nor the raster has one.
    """
    if isinstance(given, datetime.datetime):
        given = given.date()
    if given:
        text = str(given).strip()
        is_period = _YEAR_OR_MONTH.fullmatch(text)
        try:
            day = datetime.date.fromisoformat(f"{text}-01-01"[:10] if is_period else text)
        except ValueError:
            raise SeriesDateError(
                f"The date {given!r} of {raster.name} is not a valid YYYY-MM-DD."
            ) from None
        return SeriesDate(day, text if is_period else day.isoformat(), "user", run_number)
    if stated := raster.acquisition_date:
        text = stated.first_day.isoformat() if stated.first_day == stated.last_day else stated.text
        return SeriesDate(stated.first_day, text, stated.source.value, run_number)
    raise SeriesDateError(
        f"{raster.name} has no acquisition date in its metadata or its name; give its date."
    )


def sort_by_date(entries: Sequence[DatedRaster]) -> list[DatedRaster]:
    """Return `entries` earliest first.

    Raises:
        SeriesDateError: Two dates are equal, or one lies within the other's month or year.
    """
    ordered = sorted(entries, key=lambda entry: (entry[0].date, len(entry[0].text)))
    for (first_date, first), (second_date, second) in pairwise(ordered):
        if second_date.text.startswith(first_date.text):
            raise SeriesDateError(
                f"{second.name} has the date {second_date.text} ({second_date.source}), which "
                f"repeats {first_date.text} ({first_date.source}) of {first.name}; give each "
                "raster its own date."
            )
    return ordered
