"""The dates of a series of rasters."""

import datetime

import msgspec

MIN_DATE_COUNT = 2
MAX_DATE_COUNT = 50


class SeriesDate(msgspec.Struct, frozen=True):
    """The acquisition date of one raster of a series.

    Attributes:
        date: The day, or the first day of the month or year that `text` states.
        text: The date in ISO 8601, with the precision of its source.
        source: "user", "metadata" or "file name".
        run: The number of the run that added the date, counted from 1.
    """

    date: datetime.date
    text: str
    source: str
    run: int = 1

    @property
    def role(self) -> str:
        """The key of the date's raster in a result's metadata."""
        return self.date.isoformat()
