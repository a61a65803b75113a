"""Finds the date column of a permit table, and parses dates as people write them."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from dateutil import parser

from model_runtime.analysis.permits.table import SAMPLE_ROW_COUNT, Table, format_names
from model_runtime.core.errors import InvalidPermitsError

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

SPREADSHEET_EPOCH = date(1899, 12, 30)
SERIAL_NUMBER = re.compile(r"(\d{5})([.,]\d+)?")
SEPARATOR = r"(?:\s*[.,/-]\s*|\s+)"
NUMERIC_DATE = re.compile(
    rf"(?<![\d:./-])(\d\d?){SEPARATOR}(\d\d?){SEPARATOR}(\d{{4}}|\d\d(?!:))\b"
)
"""A date whose order of day, month and year is not evident from its form."""

VALID_YEARS = range(1901, 9999)
"""Databases export a null date as 0001-01-01, 1753-01-01, 1899-12-30, 1900-01-01 or 9999-12-31."""

DATE_NAME = re.compile(r"(?<![a-z])(dat[eo]|dt|year)|date$|datum|fecha", re.IGNORECASE)
ISSUE_NAME = re.compile(
    r"issu|approv|grant|deci[sd]|erteil|genehm|permit.?(date|dt)", re.IGNORECASE
)
OTHER_EVENT_NAME = re.compile(
    r"expir|until|valid|updat|edit|modif|creat|print|final|complet|inspect|birth", re.IGNORECASE
)


class Period(NamedTuple):
    """The days that a date may mean: "May 2016" is 31 days."""

    first: date
    last: date

    def __str__(self) -> str:
        """Return the day, the month or the year in ISO 8601."""
        if self.first == self.last:
            return self.first.isoformat()
        return f"{self.first:%Y-%m}" if self.first.month == self.last.month else f"{self.first:%Y}"


def parse_period(value: Any, order: DateOrder | None = None) -> Period:
    """Parse a date, a month, a year or a spreadsheet's serial number.

    Args:
        value: A cell or an option's value.
        order: How to read a date such as 01/02/2020.

    Raises:
        ValueError: `value` is no date, or has several readings and `order` is None.
    """
    if isinstance(value, date):
        day = date(value.year, value.month, value.day)
        return Period(day, day)
    text = str(value).strip().lstrip("'").removesuffix(".0")
    if serial := SERIAL_NUMBER.fullmatch(text):
        return parse_period(SPREADSHEET_EPOCH + timedelta(int(serial[1])))
    if NUMERIC_DATE.search(text):
        readings = _read_numeric_date(text)
        days = {day for name, day in readings.items() if order in (name, None)}
        if len(days) != 1:
            raise ValueError(f"{text!r} has {len(days)} valid readings")
        return parse_period(days.pop())
    if not re.search(r"\d{4}|[^\W\d]", text) or re.fullmatch(r"\d{6}", text):
        raise ValueError(f"{text!r} has no evident year")
    # TIFF tags separate the parts of a date with colons.
    text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)
    # `dateutil` reads 2019.03 as a decimal number.
    text = re.sub(r"^(\d{4})\.(\d\d)$", r"\1-\2", text)
    try:
        # The parts that `text` lacks come from the defaults.
        first, last = (
            parser.parse(text, default=default, ignoretz=True).date()
            for default in (datetime(1, 1, 1), datetime(9999, 12, 31))
        )
    except OverflowError as error:
        raise ValueError(f"{text!r} is out of range") from error
    if first.year != last.year:
        raise ValueError(f"{text!r} has no year")
    return Period(first, last)


def _read_numeric_date(text: str) -> dict[DateOrder, date]:
    """Return the valid readings of the first match of `NUMERIC_DATE` in `text`."""
    readings = {}
    for match in list(NUMERIC_DATE.finditer(text))[:1]:
        for order in DATE_ORDERS:
            parts = dict(zip(order, match.groups(), strict=True))
            year = int(parts["y"])
            if len(parts["y"]) < 4:
                # A year of two digits is the latest that is not in the future.
                year = date.today().year - (date.today().year - year) % 100
            with suppress(ValueError):
                readings[order] = date(year, int(parts["m"]), int(parts["d"]))
    return readings


class DateColumn:
    """Parses the cells of one column, with the order of day and month that they all share.

    Args:
        table: The permits.
        name: The column.
        order: The order, or None to infer it from the cells that have only one reading.
    """

    def __init__(self, table: Table, name: str, order: DateOrder | None) -> None:
        self.name = name
        self._table = table
        self._orders = {order} if order else set(DATE_ORDERS)
        if order is None:
            for text in {cell for cell in table.columns[name] if isinstance(cell, str)}:
                self._orders &= _read_numeric_date(text).keys() or self._orders

    def parse_cell(self, index: int) -> Period | None:
        """Return the date in the row at `index`, or None for a null date or no digit.

        Raises:
            InvalidPermitsError: The cell is not a date, or its order is ambiguous.
        """
        cell = self._table.columns[self.name][index]
        if not re.search(r"\d", str(cell)):
            return None
        location = f"{self._table.format_location(index)} has '{cell}' in '{self.name}'"
        readings = _read_numeric_date(cell) if isinstance(cell, str) else {}
        # No order fits all the cells of a column that mixes several.
        orders = [order for order in readings if order in self._orders or not self._orders]
        days = sorted({readings[order] for order in orders})
        if len(days) > 1:
            raise InvalidPermitsError(
                f"{location}, which may mean {' or '.join(map(str, days))}; set the date order "
                f"to {' or '.join(orders)}."
            )
        try:
            period = parse_period(days[0] if days else cell, next(iter(self._orders), None))
        except ValueError as error:
            raise InvalidPermitsError(
                f"{location}, which is not a valid date; write it as YYYY-MM-DD."
            ) from error
        return period if period.first.year in VALID_YEARS else None


def find_date_column(table: Table, key_name: str | None) -> str | None:
    """Return the column of the permits' dates of issue, or None if no column holds dates.

    Args:
        table: The permits.
        key_name: The column of parcel ids, which may resemble dates.

    Raises:
        InvalidPermitsError: Several columns may be meant, or the only one is of another event.
    """
    names = [name for name in table.columns if name != key_name and holds_dates(table, name)]
    candidates = [name for name in names if not OTHER_EVENT_NAME.search(name)]
    candidates = [name for name in candidates if ISSUE_NAME.search(name)] or candidates
    if names and len(candidates) != 1:
        raise InvalidPermitsError(
            f"It is not clear which of the fields of {table.name} ({format_names(names)}) is the "
            "date of issue; name it as the permit date, or give 'none' to ignore dates."
        )
    return candidates[0] if names else None


def holds_dates(table: Table, name: str) -> bool:
    """Return whether the header or most of the cells with a digit make `name` a date column."""
    cells = [cell for cell in table.columns[name] if re.search(r"\d", str(cell))]
    cells = cells[:SAMPLE_ROW_COUNT]
    if cells and DATE_NAME.search(name):
        return True
    is_named = bool(ISSUE_NAME.search(name))
    return 2 * sum(_is_date(cell, allow_numbers=is_named) for cell in cells) > len(cells)


def _is_date(cell: Any, *, allow_numbers: bool) -> bool:
    if _read_numeric_date(str(cell)):
        return True
    if re.fullmatch(r"[\d.,]+", str(cell)) and not allow_numbers:
        return False
    try:
        period = parse_period(cell)
    except ValueError:
        return False
    return allow_numbers or period.first == period.last
