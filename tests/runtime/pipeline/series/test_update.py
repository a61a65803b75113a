"""Adding a date to a stored series."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from model_runtime import SeriesRun, add_date, review_buildings, save_changes
from model_runtime.core.errors import InvalidResultError, SeriesDateError
from model_runtime.results.edit_log import read_edit_log
from model_runtime.results.layer import ResultLayer
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.sql_tables import SqlTable, open_tables
from tests.runtime.results.test_building_review import draw_footprint, execute_sql
from tests.support.rasters import create_map_box, read_features, store_reviews
from tests.support.series import DATES, get_date_indices, read_events, summarize_events

pytestmark = pytest.mark.slow


def find_feature_ids(path, house):
    layer = ResultLayer(path, "footprints")
    outlines = [row["geometry"].wkb for row in read_events(path, house)]
    pairs = zip(layer.read_feature_ids().tolist(), layer.read().geometries, strict=True)
    return [feature_id for feature_id, outline in pairs if outline in outlines]


def delete_footprints(path, feature_ids):
    with open_tables(path, None) as database:
        for feature_id in feature_ids:
            SqlTable(database, "footprints").delete_row(feature_id)


def summarize_result(path):
    tiles = read_features(path, "tiles")
    counts = [(r["tile_id"], get_date_indices(r), r["appeared"], r["removed"]) for r in tiles]
    return sorted(counts), sorted(summarize_events(read_features(path, "footprints")))


@pytest.fixture(scope="module")
def three_dates(rasters):
    """The last of these dates misses a house, and has a gap."""
    return Path(save_changes(SeriesRun(rasters[:3]), rasters[0].with_name("three.gpkg")).output)


@pytest.fixture
def series(three_dates, tmp_path):
    return Path(shutil.copy(three_dates, tmp_path))


@pytest.fixture(scope="module")
def fourth_date(three_dates, rasters, tmp_path_factory):
    return add_date(shutil.copy(three_dates, tmp_path_factory.mktemp("four")), rasters[3])


@pytest.fixture(scope="module")
def reviewed(three_dates, rasters, tmp_path_factory):
    path = Path(shutil.copy(three_dates, tmp_path_factory.mktemp("reviewed")))
    review_buildings(path, "accepted", find_feature_ids(path, "missed_once"))
    review_buildings(path, "rejected", find_feature_ids(path, "built"))
    delete_footprints(path, find_feature_ids(path, "beside_gap"))
    store_reviews(path, {0: "A shed is built.", 2: "accepted"})
    add_date(path, rasters[3])
    return path


def test_added_dates_give_the_result_of_one_run(fourth_date, rasters, summary, tmp_path):
    update = add_date(shutil.copy(fourth_date.output, tmp_path), rasters[4])
    assert summarize_result(update.output) == summarize_result(summary.output)


def test_add_date_describes_only_affected_tiles(fourth_date):
    assert (fourth_date.tiles, fourth_date.described) == (3, 2)


def test_add_date_lists_new_and_withdrawn_events(fourth_date):
    events = [
        (event.revision, event.change, *get_date_indices(vars(event)))
        for event in fourth_date.events
    ]
    assert sorted(events) == [
        ("new", "appeared", 1, 3),
        ("new", "appeared", 2, 3),
        ("new", "removed", 2, 3),
        ("withdrawn", "removed", 1, 2),
    ]


def test_add_date_marks_only_the_new_event_of_a_building(fourth_date):
    assert [row["revision"] for row in read_events(fourth_date.output, "temporary")] == [
        None,
        "new",
    ]


def test_add_date_indexes_new_footprints(fourth_date):
    layer = ResultLayer(Path(fourth_date.output), "footprints")
    assert len(layer.read(bbox=create_map_box(430, 60, 450, 80).bounds).geometries) == 1


def test_add_date_stores_the_run_of_each_date(fourth_date):
    dates = ReviewedResult(fourth_date.output).metadata.dates
    assert [entry.run for entry in dates] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    ("house", "expected"),
    [
        ("missed_once", [("accepted", "withdrawn")]),
        ("built", [("rejected", None)]),
        ("beside_gap", []),
    ],
)
def test_add_date_keeps_the_review_of_a_building(reviewed, house, expected):
    assert [(row["review"], row["revision"]) for row in read_events(reviewed, house)] == expected


def test_add_date_keeps_the_review_of_tiles_for_the_reviewed_dates(reviewed):
    rows = [row for row in read_features(reviewed, "tiles") if row["review"]]
    assert [(row["review"], *get_date_indices(row)) for row in rows] == [
        ("corrected", 0, 1),
        ("corrected", 1, 2),
        ("accepted", 0, 2),
    ]


@pytest.mark.parametrize(("review", "expected"), [("A shed is gone.", 0), ("accepted", 1)])
def test_withdrawn_row_counts_only_its_remaining_footprints(rasters, tmp_path, review, expected):
    path = tmp_path / "out.gpkg"
    save_changes(SeriesRun(rasters[3:], extent=create_map_box(0, 0, 256, 256).bounds), path)
    store_reviews(path, {0: review})
    # The added date shows the removed house again.
    add_date(path, rasters[3], "2025-06-01")
    result = ReviewedResult(path)
    assert result.tiles["removed"].sum() == len(result.footprints.areas) == expected
    (row,) = [row for row in read_features(path, "tiles") if row["revision"] == "withdrawn"]
    assert (row["removed"], row["reviewed_removed"]) == (1, expected)


def test_add_date_logs_no_edit_of_its_own(reviewed):
    assert len(read_edit_log(reviewed, "footprints")) == 1


def test_date_between_others_narrows_a_reviewed_event(rasters, tmp_path, himec):
    path = tmp_path / "out.gpkg"
    extent = create_map_box(0, 0, 256, 256).bounds
    himec(
        "series",
        rasters[0],
        rasters[3],
        "--dates",
        "auto",
        DATES[3],
        "--extent",
        *extent,
        "-o",
        path,
    )
    store_reviews(path, {0: "accepted"})
    himec("add-date", path, rasters[1])
    (row,) = read_events(path, "built")
    assert (*get_date_indices(row), row["revision"], row["review"]) == (1, 3, "revised", "accepted")


@pytest.fixture(scope="module")
def drawn(rasters, tmp_path_factory):
    """A shed is drawn in a tile that is unchanged until the added date."""
    path = tmp_path_factory.mktemp("drawn") / "out.gpkg"
    save_changes(SeriesRun(rasters[:2], extent=create_map_box(256, 0, 512, 256).bounds), path)
    draw_footprint(path, create_map_box(380, 10, 400, 30), "appeared")
    statement = "UPDATE footprints SET tile_id = 1, date_from = ?, date_to = ?"
    execute_sql(path, statement, *DATES[:2])
    add_date(path, rasters[3])
    return path


def test_add_date_keeps_a_drawn_building_in_its_interval(drawn):
    result = ReviewedResult(drawn)
    (row,) = result.footprints.tile_rows[result.footprints.is_edited]
    assert result.get_roles(row) == tuple(DATES[:2])


def test_add_date_recounts_the_map_of_a_series_without_verdicts(drawn):
    assert read_features(drawn, "tiles")[0]["reviewed_appeared"] == 1


def test_add_date_that_fails_in_the_merge_changes_nothing_and_resumes(
    series, rasters, fourth_date, monkeypatch
):
    def fail(table, metadata):
        raise KeyboardInterrupt

    stored = summarize_result(series)
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(SqlTable, "store_metadata", fail)
        add_date(series, rasters[3])
    assert summarize_result(series) == stored

    # Without a reader, only the saved work can complete the job.
    monkeypatch.delattr("model_runtime.geo.stack.RasterStack.open_reader")
    add_date(series, rasters[3])
    assert summarize_result(series) == summarize_result(fourth_date.output)


def test_add_date_refuses_a_stored_date(series, rasters):
    with pytest.raises(SeriesDateError, match=rasters[3].name):
        add_date(series, rasters[3], DATES[1])


def test_add_date_refuses_the_result_of_a_pair(result, rasters):
    with pytest.raises(InvalidResultError, match="not a series"):
        add_date(result, rasters[3])
