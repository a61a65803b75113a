"""Decides each building's permit status from its matched permits and their statuses and dates."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from dateutil.relativedelta import relativedelta
from numpy.typing import NDArray

from model_runtime.analysis.building_result import BuildingResult
from model_runtime.analysis.image_dates import check_no_pair_dates
from model_runtime.analysis.permits.dates import DateColumn, Period, find_date_column, parse_period
from model_runtime.analysis.permits.options import NO_FIELD, PermitOptions
from model_runtime.analysis.permits.statuses import find_status_column, parse_status
from model_runtime.analysis.permits.table import Table, find_field, format_cell
from model_runtime.core.errors import InvalidOptionError, InvalidPermitsError

PERMIT_NUMBER_NAME = re.compile(
    r"(permit|application|case|record)[\W_]*(no|nr|num|number|id|ref|reference)?\W*|ref(erence)?",
    re.IGNORECASE,
)


class PermitStatus(StrEnum):
    """Whether a permit covers a building."""

    PERMITTED = "permitted"
    UNPERMITTED = "unpermitted"
    UNCERTAIN = "uncertain"


class PermitMatch(NamedTuple):
    """A permit that may be a building's.

    Attributes:
        row: The permit's index in its table.
        doubt: A predicate that says why it may be another building's, such as "is 20 m away".
    """

    row: int
    doubt: str | None = None


@dataclass(frozen=True)
class PermitCheck:
    """The verdicts on the M buildings of a `BuildingResult`.

    Attributes:
        statuses: Values (M,) of `PermitStatus`.
        notes: A sentence (M,) that gives the permit or the reason.
        zone_key: The zones' field that was joined to the permits, if any.
        method: Sentences that name the fields that were used, and the permits that were not.
    """

    statuses: NDArray[Any]
    notes: list[str]
    zone_key: str | None
    method: str

    def count_buildings(self) -> dict[str, int]:
        """Return the number of buildings of each status."""
        return {status.value: int(np.sum(self.statuses == status)) for status in PermitStatus}


class PermitJudge:
    """Reads the statuses of permits, and compares their dates with those of the images.

    Args:
        table: The permits.
        key_field: Their column of parcel ids, if any.
        result: The result, whose rasters have the dates that `options` lack.
        options: The options.

    Attributes:
        dates: The dates of issue, or None if dates are not used.
        status_field: The column of statuses, or None if every permit counts as granted.
    """

    def __init__(
        self, table: Table, key_field: str | None, result: BuildingResult, options: PermitOptions
    ) -> None:
        check_no_pair_dates(result.metadata, options.before_date, options.after_date)
        self._table = table
        self._result = result
        self._options = options
        self._number_field = next(filter(PERMIT_NUMBER_NAME.fullmatch, table.columns), None)
        self._get_window = cache(self._compute_window)
        self.status_field = _select_field(table, options.permit_status, find_status_column)
        date_field = _select_field(
            table, options.permit_date, partial(find_date_column, key_name=key_field)
        )
        self.dates = DateColumn(table, date_field, options.date_order) if date_field else None

    def judge_building(self, index: int, matches: list[PermitMatch]) -> tuple[PermitStatus, str]:
        """Return the most favourable status that any of `matches` gives a building, and a note."""
        verdicts = [self._judge_match(index, match) for match in matches]
        for status in (PermitStatus.PERMITTED, PermitStatus.UNCERTAIN, PermitStatus.UNPERMITTED):
            if notes := [note for verdict, note in verdicts if verdict is status]:
                return status, notes[-1]
        return PermitStatus.UNPERMITTED, "No permit."

    def _judge_match(self, index: int, match: PermitMatch) -> tuple[PermitStatus, str]:
        number = self._table.columns[self._number_field][match.row] if self._number_field else None
        subject = f"Permit in row {self._table.row_numbers[match.row]}"
        if number is not None:
            subject = f"Permit {format_cell(number)}"
        doubt = match.doubt
        if self.status_field:
            text = format_cell(self._table.columns[self.status_field][match.row])
            is_granted = parse_status(text, self.status_field)
            cell = f"'{text}' in '{self.status_field}'"
            if is_granted is None:
                doubt = f"has the unknown status {cell}" if text else "has no status"
            elif not is_granted:
                return PermitStatus.UNPERMITTED, f"{subject} has {cell}."
        if self.dates:
            issued = self.dates.parse_cell(match.row)
            if issued is None:
                return PermitStatus.UNCERTAIN, f"{subject} has no date."
            subject = f"{subject} of {issued}"
            window = self._get_window(self._result.stack_indices[index], self._result.roles[index])
            if issued.first > window.last:
                return PermitStatus.UNPERMITTED, f"{subject} was issued after the later image."
            if issued.last < window.first:
                return PermitStatus.UNPERMITTED, f"{subject} is too old."
        if doubt:
            return PermitStatus.UNCERTAIN, f"{subject} {doubt}."
        return PermitStatus.PERMITTED, f"{subject}."

    def _compute_window(self, stack_index: int, roles: tuple[str, ...]) -> Period:
        """Return the days on which a permit for a change between two images can be issued."""
        periods = [self._parse_image_date(stack_index, role) for role in roles]
        if periods[0].first > periods[-1].last:
            raise InvalidOptionError(
                f"The date of the earlier image, {periods[0]}, is after that of the later image, "
                f"{periods[-1]}."
            )
        # With one image, a building may be of any age.
        if len(periods) == 1:
            return Period(date.min, periods[0].last)
        first = periods[0].first - relativedelta(years=self._options.permit_years)
        return Period(first, periods[-1].last)

    def _parse_image_date(self, stack_index: int, role: str) -> Period:
        stored_date = self._result.get_image_date(stack_index, role)
        text = self._options.get_image_date(role) or stored_date
        image = "the earlier image" if role == "before" else "the later image"
        if not text:
            raise InvalidPermitsError(
                f"{self._table.name} has dates, but the date of {image} is unknown; give the "
                "images' dates, or give 'none' as the permit date to ignore dates."
            )
        try:
            return parse_period(text, self._options.date_order)
        except ValueError as error:
            raise InvalidOptionError(
                f"The date of {image}, '{text}', is invalid or ambiguous; write it as YYYY-MM-DD, "
                "YYYY-MM or YYYY."
            ) from error


def _select_field(
    table: Table, requested: str | None, find_column: Callable[[Table], str | None]
) -> str | None:
    """Return the `requested` column, None for `NO_FIELD`, or by default that of `find_column`."""
    if not requested:
        return find_column(table)
    if requested.casefold() == NO_FIELD:
        return None
    return find_field(list(table.columns), requested, table.name)
