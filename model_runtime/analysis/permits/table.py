"""Reads a permit table from a workbook or a delimited text file, below any title rows."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import charset_normalizer

from model_runtime.core.errors import InvalidPermitsError
from model_runtime.core.resources import load_pattern

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

TABLE_FILE_NAME = load_pattern("table_file")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
DELIMITERS = ";\t,|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_ROW_COUNT = 100
PARCEL_KEY_NAME = re.compile(
    r"par[cz]el|perceel|flurst|cadast|catast|kadast|folio|uprn|tax.?(lot|id|key|map)"
    r"|(?<![a-z])(apn|ain|pin|pid|bbl|p?lot)(?![a-z])",
    re.IGNORECASE,
)

Row = list[Any]


@dataclass(frozen=True)
class Table:
    """N rows of cells, which are text, numbers or dates. An empty cell is None.

    Attributes:
        name: The source's name in error messages.
        columns: The cells (N,) under each header.
        row_numbers: The 1-based position (N,) of each row in its source.
    """

    name: str
    columns: dict[str, list[Any]]
    row_numbers: list[int]

    def format_location(self, index: int) -> str:
        """Return the source and row number of the row at `index`, for an error message."""
        return f"Row {self.row_numbers[index]} of {self.name}"


def find_field(names: list[str], requested: str, source_name: str) -> str:
    """Return the element of `names` that equals `requested`, if necessary in another letter case.

    Raises:
        InvalidPermitsError: There is none.
    """
    matches = [name for name in names if name.casefold() == requested.strip().casefold()]
    if not matches:
        raise InvalidPermitsError(
            f"{source_name} has no field '{requested}'; its fields are {format_names(names)}."
        )
    return requested if requested in matches else matches[0]


def format_cell(cell: Any) -> str:
    """Return a cell as text. A workbook stores integers as floats."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def format_names(names: list[str]) -> str:
    """Return `names` quoted and separated by commas."""
    return ", ".join(f"'{name}'" for name in names) or "none"


def read_table(path: Path, sheet: str | None = None, key_name: str | None = None) -> Table:
    """Read the table of a file whose name matches `TABLE_FILE_NAME`.

    Args:
        path: The file.
        sheet: The worksheet. It is needed only if several could hold the permits.
        key_name: The header of the parcel ids, if it is known. It identifies the header row.

    Raises:
        InvalidPermitsError: The file is unreadable, or has no header row.
    """
    if not path.is_file():
        raise InvalidPermitsError(f"The permits file {path} does not exist.")
    is_text = path.suffix.lower() in TEXT_SUFFIXES
    rows = _read_text_rows(path) if is_text else _read_sheet_rows(path, sheet, key_name)
    header_index = _find_key_header(rows, key_name)
    if header_index is None:
        header_index = _find_text_header(rows, path)
    records = {
        number: row
        for number, row in enumerate(rows[header_index + 1 :], header_index + 2)
        if _count_cells(row)
    }
    header = rows[header_index]
    columns: dict[str, list[Any]] = {}
    for index, cell in enumerate(header):
        name = " ".join(str(cell or "").split())
        if not name or name in columns:
            name = f"{name} (column {index + 1})".lstrip()
        columns[name] = [row[index] if index < len(row) else None for row in records.values()]
    for number, row in records.items():
        if _count_cells(row[len(header) :]):
            raise InvalidPermitsError(
                f"Row {number} of {path} has more cells than the header in row "
                f"{header_index + 1}; put quotes around text that contains the delimiter."
            )
    return Table(str(path), columns, list(records))


def _read_text_rows(path: Path) -> list[Row]:
    decoded = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None:
        raise InvalidPermitsError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text.")
    text = str(decoded)

    def create_reader(delimiter: str, **options: Any) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)

    def count_consistent_rows(delimiter: str) -> int:
        # `csv.Sniffer` fails on title rows.
        widths = Counter(map(len, islice(create_reader(delimiter), SAMPLE_ROW_COUNT)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    try:
        reader = create_reader(max(DELIMITERS, key=count_consistent_rows), strict=True)
        return [_clean_cells(row) for row in reader]
    except csv.Error as error:
        raise InvalidPermitsError(f"{path} has unbalanced quotes ({error}).") from error


def _read_sheet_rows(path: Path, sheet: str | None, key_name: str | None) -> list[Row]:
    # Imported here so that no other command depends on its extension module.
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            names = workbook.sheet_names
            if sheet and sheet not in names:
                raise InvalidPermitsError(
                    f"{path} has no sheet '{sheet}'; its sheets are {format_names(names)}."
                )
            sheets = {
                name: _read_sheet(workbook, name, has_merged_cells=path.suffix.lower() != ".ods")
                for name in ([sheet] if sheet else names)
            }
    except CalamineError as error:
        raise InvalidPermitsError(f"{path} cannot be read as a workbook: {error}.") from error
    filled = {name: list(map(_clean_cells, rows)) for name, rows in sheets.items() if rows}
    keyed = [name for name, rows in filled.items() if _find_key_header(rows, key_name) is not None]
    candidates = keyed or list(filled)
    if len(candidates) > 1:
        raise InvalidPermitsError(
            f"{path} has the sheets {format_names(candidates)}; choose one as the permits layer."
        )
    return filled[candidates[0]] if candidates else []


def _read_sheet(workbook: "CalamineWorkbook", name: str, *, has_merged_cells: bool) -> list[Row]:
    """Return the rows, with the value of a vertically merged cell in each of its rows."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
    rows: list[Row] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _clean_cells(row: Row) -> Row:
    return [(cell.strip() or None) if isinstance(cell, str) else cell for cell in row]


def _count_cells(row: Row) -> int:
    return len(row) - row.count(None)


def _list_header_candidates(rows: list[Row]) -> list[int]:
    """Return the indices of the rows that are too wide to be titles, the widest first."""
    widths = [_count_cells(row) for row in rows[:SAMPLE_ROW_COUNT]]
    indices = [index for index, width in enumerate(widths) if 2 * width > max(widths)]
    return sorted(indices, key=lambda index: -widths[index])


def _find_key_header(rows: list[Row], key_name: str | None) -> int | None:
    """Return the index of the row that has the header of the parcel ids, if there is one."""

    def is_key_name(cell: str) -> bool:
        if key_name:
            return cell.casefold() == key_name.strip().casefold()
        return bool(PARCEL_KEY_NAME.search(cell)) and not re.search(r"\d\d", cell)

    for index in _list_header_candidates(rows):
        cells = [cell for cell in rows[index] if cell is not None]
        if _is_text_row(cells) and any(map(is_key_name, cells)):
            return index
    return None


def _find_text_header(rows: list[Row], path: Path) -> int:
    for index in _list_header_candidates(rows):
        if _is_text_row([cell for cell in rows[index] if cell is not None]):
            return index
    raise InvalidPermitsError(f"{path} has no header row; add one that names its columns.")


def _is_text_row(cells: Row) -> bool:
    return all(isinstance(cell, str) and not cell[0].isdigit() for cell in cells)
