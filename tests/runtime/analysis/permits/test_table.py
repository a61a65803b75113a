"""Permit tables as people save them: the rows, the dates and the parcel ids."""

from datetime import date, datetime

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from model_runtime.analysis.permits.dates import DateColumn, find_date_column, parse_period
from model_runtime.analysis.permits.keys import join_by_key
from model_runtime.analysis.permits.table import Table, read_table
from model_runtime.core.errors import InvalidPermitsError

ROWS = "APN{0}Owner{0}Issued\n007{0}Peñón €{0}2019-03-25\n012{0}{0}2020-01-02\n"
COLUMNS = {
    "APN": ["007", "012"],
    "Owner": ["Peñón €", None],
    "Issued": ["2019-03-25", "2020-01-02"],
}


def create_table(**columns):
    row_count = len(next(iter(columns.values())))
    return Table("permits.csv", columns, list(range(2, row_count + 2)))


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def parse_days(cells, order=None):
    column = DateColumn(create_table(Issued=cells), "Issued", order)
    return [str(column.parse_cell(index)) for index in range(len(cells))]


def join_ids(permit_ids, zone_ids):
    return join_by_key(create_table(APN=permit_ids), None, [{"id": zone_ids}], "zones").rows_by_key


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_table_finds_delimiter_and_encoding(tmp_path, delimiter, encoding):
    (tmp_path / "p.csv").write_text(ROWS.format(delimiter), encoding)
    assert read_table(tmp_path / "p.csv").columns == COLUMNS


@pytest.mark.parametrize(
    "title",
    ["Permits by parcel, 2016 to 2020\n\n", "sep=;\n", "County;;\nParcel report;Draft;\n;;\n"],
)
def test_read_table_skips_title_rows(tmp_path, title):
    (tmp_path / "p.csv").write_text(title + ROWS.format(";") + ";;\n", "utf-8")
    assert read_table(tmp_path / "p.csv").columns == COLUMNS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("007,2019-03-25\n012,2020-01-02\n", "no header row"),
        ("APN,Owner\n007,Ames, Jo\n012,Bell\n", "Row 2 .* more cells"),
        ('APN,Owner\n007,"Ames\n012,Bell\n', "unbalanced quotes"),
    ],
)
def test_read_table_names_the_cause_of_a_malformed_file(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text, "utf-8")
    with pytest.raises(InvalidPermitsError, match=cause):
        read_table(tmp_path / "p.csv")


def test_read_table_finds_the_sheet_with_parcel_ids(tmp_path):
    rows = [["Permits"], [], ["Parcel", "Issued"], [7, date(2019, 3, 25)]]
    table = read_table(write_workbook(tmp_path / "p.xlsx", Notes=[["Draft"]], Data=rows))
    assert table.columns["Parcel"] == [7]
    assert table.columns["Issued"] == [date(2019, 3, 25)]
    assert table.row_numbers == [4]


def test_read_table_repeats_a_vertically_merged_id(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "p.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "APN")
        sheet.merge_range("A2:A3", "007", None)
        sheet.write_column("B1", ["Permit", "B-1", "B-2"])
    assert read_table(tmp_path / "p.xlsx").columns["APN"] == ["007", "007"]


def test_read_table_names_several_sheets_of_permits(tmp_path):
    path = write_workbook(tmp_path / "p.xlsx", North=[["APN"], [1]], South=[["APN"], [2]])
    with pytest.raises(InvalidPermitsError, match="'North', 'South'"):
        read_table(path)
    assert read_table(path, "South").columns["APN"] == [2]


@given(
    st.dates(date(1990, 1, 1), date(2025, 12, 31)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%d-%b-%Y %H:%M"]),
)
def test_parse_period_reads_unambiguous_spellings(day, spelling):
    assert parse_period(day.strftime(spelling)) == (day, day)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (datetime(2019, 3, 25, 14, 30), "2019-03-25"),
        (43549.0, "2019-03-25"),
        ("25-Mar-19", "2019-03-25"),
        ("2019-03-25T23:00:00-08:00", "2019-03-25"),
        ("February 2020", "2020-02"),
        (2019.0, "2019"),
        ("2019.03", "2019-03"),
        ("2019. 03. 05. 10:30", "2019-03-05"),
        ("pending", "None"),
        (date(1899, 12, 30), "None"),
        ("01/01/1900", "None"),
        ("9999-12-31", "None"),
    ],
)
def test_date_column_reads_a_cell(cell, expected):
    assert parse_days([cell]) == [expected]


@pytest.mark.parametrize(
    ("cells", "order", "expected"),
    [
        (["01/02/2020", "25/03/2019"], None, "2020-02-01"),
        (["01/02/2020", "3/25/2019 2:30 PM"], None, "2020-01-02"),
        (["01.02.20"], "dmy", "2020-02-01"),
        (["1 / 2 / 2020", "25 / 3 / 2019"], None, "2020-02-01"),
        (["1,2,2020"], "dmy", "2020-02-01"),
    ],
)
def test_date_column_shares_one_order(cells, order, expected):
    assert parse_days(cells, order)[0] == expected


@pytest.mark.parametrize("cells", [["01/02/2020"], ["01/02/2020", "25/03/2019", "03/25/2019"]])
def test_date_column_names_an_ambiguous_order(cells):
    with pytest.raises(
        InvalidPermitsError, match=r"Row 2 .*2020-01-02 or 2020-02-01; set the date"
    ):
        parse_days(cells)


@pytest.mark.parametrize("cell", ["31/31/2020", "2020-02-30", "March 25", "17"])
def test_date_column_names_an_invalid_date(cell):
    with pytest.raises(InvalidPermitsError, match=r"Row 2 .*not a valid date"):
        parse_days([cell])


def test_find_date_column_prefers_the_date_of_issue():
    day = ["2019-03-25"]
    table = create_table(
        Applied=day, Issued=day, Expires=day, Issued_by=["Desk 12"], No=["2019-01"]
    )
    assert find_date_column(table, None) == "Issued"


@pytest.mark.parametrize("names", [("Start", "End"), ("Expiry date",)])
def test_find_date_column_names_unclear_candidates(names):
    with pytest.raises(InvalidPermitsError, match=names[-1]):
        find_date_column(create_table(**{name: ["2019-03-25"] for name in names}), None)


@pytest.mark.parametrize(
    ("permit_id", "zone_id"),
    [
        (7.0, "007"),
        ("007", "7"),
        ("7.0", "007"),
        ('="007"', "007"),
        (" ab-12", "AB-12"),
        (1234567.0, "012-345-67"),
        ("1,234", "1234"),
    ],
)
def test_join_matches_an_id_that_a_spreadsheet_changed(permit_id, zone_id):
    assert join_ids([permit_id], [zone_id, "999"]) == {zone_id.lower(): [0]}


def test_join_keeps_apart_ids_that_differ_in_zeros_or_grouping():
    assert join_ids(["007", "7", "1-23"], ["007", "7", "12-3"]) == {"007": [0], "7": [1]}


@pytest.mark.parametrize(
    ("permit_id", "cause"),
    [
        (7.0, "any of the parcels '007', '7'"),
        ("1.20341E+17", "rounded number"),
        (date(2012, 3, 4), "into a date"),
        ("555", "No id in 'APN'"),
    ],
)
def test_join_names_an_id_that_cannot_be_matched(permit_id, cause):
    with pytest.raises(InvalidPermitsError, match=cause):
        join_ids([permit_id], ["007", "7"])


def test_join_prefers_a_parcel_id_to_a_row_number():
    table = create_table(No=[1, 2], Parcel=[2, 3])
    join = join_by_key(table, None, [{"fid": [1, 2, 3], "ref": ["003", "002", "001"]}], "zones")
    assert (join.permit_field, join.zone_field) == ("Parcel", "ref")


def test_join_names_equally_good_keys():
    with pytest.raises(InvalidPermitsError, match="'APN' to 'old', 'APN' to 'new'"):
        join_by_key(create_table(APN=["1"]), None, [{"old": ["1"], "new": ["1"]}], "zones")


def test_join_refuses_a_list_without_a_header():
    with pytest.raises(InvalidPermitsError, match="no header row"):
        join_by_key(create_table(A1=["A2"]), None, [{"id": ["A1", "A2"]}], "zones")
