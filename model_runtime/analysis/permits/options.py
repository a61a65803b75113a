"""The options that say how to read permits, and the dates of the images."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from model_runtime.analysis.permits.dates import DATE_ORDERS, DateOrder
from model_runtime.core.errors import InvalidOptionError

DEFAULT_PERMIT_YEARS = 3
MAX_PERMIT_YEARS = 200
NO_FIELD = "none"


class PermitKeywords(TypedDict, total=False):
    """The keywords of the public functions that are fields of `PermitOptions`."""

    permits_layer: str | None
    permit_key: str | None
    zone_key: str | None
    permit_date: str | None
    permit_status: str | None
    date_order: DateOrder | None
    permit_years: int
    before_date: str | None
    after_date: str | None


@dataclass(frozen=True)
class PermitOptions:
    """A source of permits. Each field name that is None is found from the data.

    Attributes:
        permits: A vector source of points or polygons, or a table with parcel ids.
        permits_layer: Its layer or worksheet.
        permit_key: Its field of parcel ids. If it is given, geometries are not used.
        zone_key: The zones' field of parcel ids.
        permit_date: Its field of dates of issue, or `NO_FIELD` to ignore dates.
        permit_status: Its field of statuses, or `NO_FIELD` to count every row as granted.
        date_order: How to read a date such as 01/02/2020.
        permit_years: How many years before the earlier image a permit may have been issued.
        before_date: The day, month or year of the earlier image, in place of the stored one.
        after_date: The same for the later image.
        permits_name: The name of `permits` in messages, if it is a temporary copy.
    """

    permits: str | Path | None = None
    permits_layer: str | None = None
    permit_key: str | None = None
    zone_key: str | None = None
    permit_date: str | None = None
    permit_status: str | None = None
    date_order: DateOrder | None = None
    permit_years: int = DEFAULT_PERMIT_YEARS
    before_date: str | None = None
    after_date: str | None = None
    permits_name: str | None = None

    def __post_init__(self) -> None:
        if self.date_order not in (None, *DATE_ORDERS):
            raise InvalidOptionError(
                f"date_order is '{self.date_order}', but must be {' or '.join(DATE_ORDERS)}."
            )
        if not 0 <= self.permit_years <= MAX_PERMIT_YEARS:
            raise InvalidOptionError(
                f"permit_years is {self.permit_years}, but must be from 0 to {MAX_PERMIT_YEARS}."
            )

    def get_image_date(self, role: str) -> str | None:
        """Return the date given for a raster. A comparison's only raster is the later one."""
        return self.before_date if role == "before" else self.after_date
