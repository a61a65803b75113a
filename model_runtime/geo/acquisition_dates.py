"""Reads the date on which a raster was acquired, from its metadata or else its file name."""

import calendar
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import PureWindowsPath

from rasterio.io import DatasetReader

DATE_TAGS = (
    "ACQUISITIONDATETIME",
    "ACQUISITIONDATE",
    "ACQUISITIONTIME",
    "ACQUISITIONSTARTDATE",
    "ACQDATE",
    "ACQUIRED",
    "DATEACQUIRED",
    "CAPTUREDATE",
    "COLLECTIONDATE",
    "FLIGHTDATE",
    "IMAGEDATE",
    "IMAGINGDATE",
    "SENSINGDATE",
    "SENSINGTIME",
    "PRODUCTSTARTTIME",
    "NITFIDATIM",
    "EXIFDATETIMEORIGINAL",
    "DATETIME",
)
"""Tag names in order of precedence, reduced to upper-case letters.

TIFFTAG_DATETIME and EXIF_DateTime are left out: they state when the file was written.
"""

METADATA_DOMAINS = ("EXIF", "ENVI", None, "IMAGERY")
MIN_YEAR = 1920
# GDAL's readers of vendor metadata give this for a date that they cannot parse.
UNIX_EPOCH = date(1970, 1, 1)

_FULL_DATE = re.compile(r"(?<!\d)(\d{4})([-_:/.]?)(\d\d)\2(\d\d)(?:\d{4}|\d{6})?(?!\d)")
# Four digits beside a longer number, or before a letter, are a sheet's coordinate or part of an id.
_YEAR_OR_MONTH = re.compile(
    r"(?<!\d)(?<!\d[a-z])(?<!\d{3}[-_])(\d{4})(?:-(\d\d))?(?![-_]\d{3}|[\da-z])", re.IGNORECASE
)


class DateSource(StrEnum):
    """Where a raster states its date."""

    METADATA = "metadata"
    FILE_NAME = "file name"


@dataclass(frozen=True)
class AcquisitionDate:
    """A day, a month or a year.

    Attributes:
        first_day: The start of the period.
        last_day: Its inclusive end, which equals `first_day` for a full date.
        text: The date in ISO 8601, such as "2020" or "2020-06-01". A tag that begins with that
            form is kept whole, with its time.
        source: Where the date was found.
    """

    first_day: date
    last_day: date
    text: str
    source: DateSource


def read_acquisition_date(dataset: DatasetReader, name: str) -> AcquisitionDate | None:
    """Return the date in the tags of `dataset`, or else in the last component of `name`."""
    tags: dict[str, str] = {}
    for domain in METADATA_DOMAINS:
        tags |= dataset.tags(ns=domain)
    return parse_tag_date(tags) or parse_file_name_date(name)


def parse_tag_date(tags: Mapping[str, str]) -> AcquisitionDate | None:
    """Return the date in the first of `DATE_TAGS` that holds one."""
    values = {re.sub("[^A-Z]", "", name.upper()): value for name, value in tags.items()}
    for value in filter(None, map(values.get, DATE_TAGS)):
        for first_day, last_day, text in _find_periods(value)[:1]:
            full_text = value if value.startswith(text) and "-" in text else text
            return AcquisitionDate(first_day, last_day, full_text, DateSource.METADATA)
    return None


def parse_file_name_date(name: str) -> AcquisitionDate | None:
    """Return the first full date in a path's or URL's file name, or else its only year or month."""
    periods = _find_periods(PureWindowsPath(name).stem)
    if not periods or (periods[0][0] != periods[0][1] and len(set(periods)) > 1):
        return None
    return AcquisitionDate(*periods[0], DateSource.FILE_NAME)


def _find_periods(text: str) -> list[tuple[date, date, str]]:
    """Return the plausible full dates in `text` or, if it has none, its years and months."""
    years = range(MIN_YEAR, datetime.now(UTC).year + 1)
    days = [day for day in _iterate_full_dates(text) if day.year in years]
    if days:
        return [(day, day, day.isoformat()) for day in days if day != UNIX_EPOCH]
    periods = []
    for match in _YEAR_OR_MONTH.finditer(text):
        year, month = int(match[1]), int(match[2] or 0)
        if year in years and 1 <= month <= 12:
            last_day = date(year, month, calendar.monthrange(year, month)[1])
            periods.append((date(year, month, 1), last_day, match[0]))
        elif year in years:
            periods.append((date(year, 1, 1), date(year, 12, 31), match[1]))
    return periods


def _iterate_full_dates(text: str) -> Iterator[date]:
    for year, _, month, day in _FULL_DATE.findall(text):
        with suppress(ValueError):
            yield date(int(year), int(month), int(day))
