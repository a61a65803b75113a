"""The permit status of buildings, in a street that `tests.support.parcels` draws."""

import csv

import pytest
import shapely

from model_runtime import check_permits
from model_runtime.analysis.permits.statuses import find_status_column, parse_status
from model_runtime.analysis.permits.table import Table
from model_runtime.core.errors import InvalidPermitsError
from tests.support.parcels import create_box, create_point, draw_buildings, write_layer
from tests.support.rasters import read_features

DATES = {"before_date": "2016-05-01", "after_date": "2020"}
PARCELS = {name: create_box(40 * index, 0, 40, 150) for index, name in enumerate("ABCD")}
HOUSE_A = create_box(25, 10, 12, 10)
HOUSE_B = create_box(45, 10, 12, 10)


@pytest.fixture
def check(result, tmp_path):
    """A function that returns the status and the note of each of `buildings`."""

    def check_buildings(buildings, permits, *, has_parcels=True, **options):
        draw_buildings(result, buildings)
        if isinstance(permits, str):
            (path := tmp_path / "permits.csv").write_text(permits, "utf-8")
        else:
            path = write_layer(tmp_path / "permits.geojson", permits, crs="EPSG:4326")
        if has_parcels:
            options["zones"] = write_layer(tmp_path / "z.gpkg", PARCELS.values(), apn=list(PARCELS))
        check_permits(result, path, tmp_path / "out.gpkg", **options)
        return [(row["permit"], row["note"]) for row in read_features(tmp_path / "out.gpkg")]

    return check_buildings


def get_statuses(verdicts):
    return [status for status, _ in verdicts]


@pytest.mark.parametrize(
    ("issued", "expected"),
    [
        ("2018-03-25", ("permitted", "Permit B-1 of 2018-03-25.")),
        ("2013-05-01", ("permitted", "Permit B-1 of 2013-05-01.")),
        ("2020-12-31", ("permitted", "Permit B-1 of 2020-12-31.")),
        ("2013-04-30", ("unpermitted", "Permit B-1 of 2013-04-30 is too old.")),
        ("2021", ("unpermitted", "Permit B-1 of 2021 was issued after the later image.")),
        ("", ("uncertain", "Permit B-1 has no date.")),
    ],
)
def test_permit_date_is_compared_with_both_images(check, issued, expected):
    table = f"Permit no,Parcel,Issued\nB-1,A,{issued}\nB-2,D,2019-01-01\n"
    assert check([HOUSE_A, HOUSE_B], table, **DATES) == [expected, ("unpermitted", "No permit.")]


def test_valid_permit_outweighs_an_old_one(check):
    table = "Parcel,Issued\nA,2018-01-01\nA,1985-01-01\n"
    assert check([HOUSE_A], table, **DATES) == [("permitted", "Permit in row 2 of 2018-01-01.")]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("GRANTED;Permit issued;Approved with conditions;Finaled;04 - Issued;genehmigt", True),
        ("Refused;denied;Application withdrawn;Cancelled;Canceled;EXPIRED;Pending approval", False),
        ("Not approved;not yet issued;Disapproved;Invalid", False),
        (";Closed;3;Inactive;To be issued;Never issued;Issued - pending inspection;yes", None),
    ],
)
def test_parse_status_grants_only_unambiguous_words(texts, expected):
    assert {parse_status(text, "Status") for text in texts.split(";")} == {expected}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"State": "TX", "StatusCurrent": "X1", "Status date": "2019-03-25"}, "StatusCurrent"),
        ({"Status": "Decided", "Decision": "Refused"}, "Decision"),
        ({"Stage": "Withdrawn", "Inspection status": "Pending"}, "Stage"),
        ({"Approved": "No", "Expired": "No"}, "Approved"),
        ({"State": "TX", "Status": None, "Work": "Complete new house"}, None),
    ],
)
def test_status_column_is_found_by_name_or_values(columns, expected):
    table = Table("permits", {name: [cell] for name, cell in columns.items()}, [2])
    assert find_status_column(table) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("Issued,2018", ("permitted", "Permit in row 2 of 2018.")),
        ("Refused,", ("unpermitted", "Permit in row 2 has 'Refused' in 'Status'.")),
        (
            "X,2018",
            ("uncertain", "Permit in row 2 of 2018 has the unknown status 'X' in 'Status'."),
        ),
        ("X,1985", ("unpermitted", "Permit in row 2 of 1985 is too old.")),
        (",2018", ("uncertain", "Permit in row 2 of 2018 has no status.")),
    ],
)
def test_only_a_granted_permit_permits(check, cells, expected):
    table = f"Parcel,Status,Date\nA,{cells}\nB,Issued,2018\nB,Withdrawn,2019\n"
    verdicts = check([HOUSE_A, HOUSE_B], table, **DATES)
    assert verdicts == [expected, ("permitted", "Permit in row 3 of 2018.")]


def test_ambiguous_status_column_must_be_named_or_disabled(check):
    table = "Parcel,Status,Decision\nA,Completed,Refused\n"
    with pytest.raises(InvalidPermitsError, match=r"'Status', 'Decision'.*permit status"):
        check([HOUSE_A], table)
    assert get_statuses(check([HOUSE_A], table, permit_status="decision")) == ["unpermitted"]
    verdicts = check([HOUSE_A], table, permit_status="none", overwrite=True)
    assert get_statuses(verdicts) == ["permitted"]


def test_dated_permits_need_the_dates_of_the_images(check):
    table = "Parcel,Issued\nA,1985-01-01\n"
    with pytest.raises(InvalidPermitsError, match="date of the earlier image is unknown"):
        check([HOUSE_A], table)
    assert get_statuses(check([HOUSE_A], table, permit_date="none")) == ["permitted"]


@pytest.mark.parametrize(
    ("buildings", "expected"),
    [
        ([create_box(32, 40, 12, 10)], ["permitted"]),
        ([create_box(29, 40, 12, 10)], ["unpermitted"]),
        ([create_box(32, 40, 12, 10), HOUSE_B], ["uncertain", "permitted"]),
        ([create_box(200, 40, 12, 10)], ["uncertain"]),
    ],
    ids=["a third on B", "a sliver on B", "B has its own building", "on no parcel"],
)
def test_permit_of_parcel_b_on_a_building_beyond_its_border(check, buildings, expected):
    assert get_statuses(check(buildings, "Parcel\nB\n")) == expected


@pytest.mark.parametrize(
    ("point", "has_parcels", "expected"),
    [
        ((30, 15), False, ["permitted", "unpermitted"]),
        ((30, 23), False, ["permitted", "unpermitted"]),
        ((30, 40), False, ["uncertain", "unpermitted"]),
        ((30, 80), False, ["unpermitted", "unpermitted"]),
        ((30, 80), True, ["permitted", "unpermitted"]),
        ((40.5, 15), True, ["unpermitted", "permitted"]),
        ((30, 140), True, ["uncertain", "unpermitted"]),
    ],
)
def test_point_reaches_a_roof_or_the_buildings_of_its_parcel(check, point, has_parcels, expected):
    verdicts = check([HOUSE_A, HOUSE_B], [create_point(*point)], has_parcels=has_parcels)
    assert get_statuses(verdicts) == expected


def test_polygon_covers_only_the_buildings_that_it_overlaps(check):
    verdicts = check([HOUSE_A, HOUSE_B], [create_box(20, 5, 26, 20)])
    assert get_statuses(verdicts) == ["permitted", "unpermitted"]


@pytest.mark.parametrize(
    ("permits", "cause"),
    [
        ([shapely.boundary(HOUSE_A)], "has lines"),
        ([create_point(90_000, 0)], "no permit near"),
        ("Parcel\nA\n", "needs a layer of parcels"),
        ("Parcel\n", "has no rows"),
    ],
)
def test_unusable_permits_are_refused_without_an_output(check, tmp_path, permits, cause):
    with pytest.raises(InvalidPermitsError, match=cause):
        check([HOUSE_A], permits, has_parcels=False)
    assert not (tmp_path / "out.gpkg").exists()


def test_permits_command_writes_a_table_and_prints_counts(himec, result, tmp_path):
    draw_buildings(result, [HOUSE_A, HOUSE_B])
    permits = write_layer(tmp_path / "permits.fgb", [create_point(30, 15)])
    output = himec("permits", result, permits, "-o", tmp_path / "out.csv")[1]
    assert "2 buildings (1 permitted, 1 unpermitted, 0 uncertain)" in output
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["permit"] for row in csv.DictReader(file)] == ["permitted", "unpermitted"]
