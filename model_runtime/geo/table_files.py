"""Writes rows as CSV or XLSX, in constant memory and with text kept as text."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

from model_runtime.core.errors import InvalidOutputError, OutputWriteError
from model_runtime.core.resources import load_pattern

TABLE_SUFFIXES = (".csv", ".xlsx")
FORMULA = load_pattern("formula")
MAX_EXACT_INTEGER = 10**15
"""A spreadsheet keeps 15 digits of a number."""

FIRST_SPREADSHEET_YEAR = 1900
MIN_COLUMN_WIDTH = 13
Rows = Iterable[Sequence[Any]]


def is_table_file(path: Path) -> bool:
    """Return whether the suffix of `path` is one of `TABLE_SUFFIXES`, in any case."""
    return path.suffix.lower() in TABLE_SUFFIXES


def write_table_file(path: Path, sheet: str, names: list[str], rows: Rows) -> None:
    """Write a header and rows in the format of the suffix of `path`.

    Args:
        path: The file. An XLSX file's temporary files are created beside it.
        sheet: The name of the worksheet.
        names: The header.
        rows: The values. Lists and maps become JSON, and bytes hexadecimal text.

    Raises:
        InvalidOutputError: A worksheet cannot hold the rows.
        OutputWriteError: The file cannot be written.
    """
    cells = ([_convert_value(value) for value in row] for row in rows)
    try:
        if path.suffix.lower() == ".csv":
            _write_csv(path, chain([names], cells))
        else:
            _write_xlsx(path, sheet, names, cells)
    except OSError as error:
        raise OutputWriteError(f"The output {path.name} cannot be written: {error}.") from error


def read_table_header(path: Path) -> list[str]:
    """Return the first row of a CSV file or of a workbook's only sheet, or else []."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if path.suffix.lower() == ".csv":
            with path.open(encoding="utf-8-sig", newline="") as file:
                return next(csv.reader(file), [])
        with CalamineWorkbook.from_path(path) as workbook:
            rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
            return list(map(str, rows[0])) if rows and len(workbook.sheet_names) == 1 else []
    except (CalamineError, UnicodeDecodeError, csv.Error):
        return []


def _convert_value(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.hex()
    return value


def _write_csv(path: Path, rows: Rows) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )


def _write_xlsx(path: Path, sheet: str, names: list[str], rows: Rows) -> None:
    # Imported here to keep it out of the start-up time of the other commands.
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    try:
        with xlsxwriter.Workbook(path, options) as workbook:
            worksheet = workbook.add_worksheet(sheet)
            formats = {
                "header": workbook.add_format({"bold": True, "bottom": 1}),
                "text": workbook.add_format({"num_format": "@"}),
                "date": workbook.add_format({"num_format": "yyyy-mm-dd"}),
                "integer": workbook.add_format({"num_format": "0"}),
            }
            for column, name in enumerate(names):
                worksheet.set_column(column, column, max(MIN_COLUMN_WIDTH, len(name) + 4))
                worksheet.write_string(0, column, name, formats["header"])
            row_index = 0
            for row_index, row in enumerate(rows, 1):
                for column, cell in enumerate(row):
                    if cell is not None and _write_cell(
                        worksheet, row_index, column, cell, formats
                    ):
                        raise InvalidOutputError(
                            f"A worksheet cannot hold '{names[column]}' of row {row_index:,}: its "
                            "limits are 1,048,575 rows and 32,767 characters. Use a .csv output."
                        )
            worksheet.freeze_panes(1, 0)
            worksheet.autofilter(0, 0, row_index, len(names) - 1)
    except FileCreateError as error:
        raise OSError(error) from error


def _write_cell(worksheet: Any, row: int, column: int, cell: Any, formats: dict[str, Any]) -> Any:
    """Write one typed cell, and return XlsxWriter's status, which is 0 on success."""
    if isinstance(cell, bool):
        return worksheet.write_boolean(row, column, cell)
    if isinstance(cell, int) and abs(cell) < MAX_EXACT_INTEGER:
        return worksheet.write_number(row, column, cell, formats["integer"])
    if isinstance(cell, float) and math.isfinite(cell):
        return worksheet.write_number(row, column, cell)
    if type(cell) is date and cell.year > FIRST_SPREADSHEET_YEAR:
        return worksheet.write_datetime(row, column, cell, formats["date"])
    return worksheet.write_string(row, column, str(cell), formats["text"])
