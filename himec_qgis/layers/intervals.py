"""The intervals of the tiles and footprints of a series."""

from __future__ import annotations

from typing import Any, NamedTuple

from qgis.PyQt.QtCore import QDate, Qt

from himec_qgis.i18n import tr
from himec_qgis.json_types import Json

DATE_FIELDS = ("date_from", "date_to")


class Interval(NamedTuple):
    """Two ISO dates. Both are empty in a result that is not a series."""

    date_from: str = ""
    date_to: str = ""

    @classmethod
    def from_values(cls, date_from: Any, date_to: Any) -> Interval:
        """Convert two field values as QGIS or GDAL gives them. Either may be null."""
        if not (date_from and date_to):
            return cls()
        return cls(_format_date(date_from), _format_date(date_to))

    @classmethod
    def from_row(cls, values: Json) -> Interval:
        """Return the interval of a feature's values by field name."""
        return cls.from_values(*map(values.get, DATE_FIELDS))

    def rank_match(self, other: Interval) -> tuple[bool, bool, str, str]:
        """Return a key that is highest for an equal, then an overlapping, then a later `other`.

        A footprint belongs to the row of its tile with the highest key, as in `ReviewedResult`.
        """
        overlaps = self.date_from < other.date_to and other.date_from < self.date_to
        return self == other, overlaps, other.date_to, other.date_from

    def format_dates(self, date_texts: dict[str, str]) -> list[str]:
        """Return both dates as `get_date_texts` shows them."""
        return [date_texts.get(date, date) for date in self]


NO_INTERVAL = Interval()


def get_date_texts(run: Json) -> dict[str, str]:
    """Return the text of each ISO date of a series, which may be only a year or a month."""
    return {entry["date"]: entry["text"] for entry in run.get("dates", [])}


def describe_interval(interval: Interval, revision: str, date_texts: dict[str, str]) -> list[str]:
    """Return a line with the interval and the value of `revision`, or none outside a series."""
    if not interval.date_to:
        return []
    revisions = {
        "new": tr("New since the last run."),
        "revised": tr("Revised since the last run."),
        "withdrawn": tr("No longer found; kept for its review."),
    }
    text = tr("Between {} and {}.").format(*interval.format_dates(date_texts))
    return [f"{text} {revisions.get(revision, '')}".strip()]


def _format_date(value: Any) -> str:
    if isinstance(value, QDate):
        return str(value.toString(Qt.DateFormat.ISODate))
    return str(value).replace("/", "-")
