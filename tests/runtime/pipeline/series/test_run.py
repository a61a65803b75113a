"""Series from rasters to the stored result."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import rasterio

from model_runtime import (
    SeriesRun,
    describe_changes,
    describe_series,
    review_buildings,
    save_changes,
)
from model_runtime.core.errors import InvalidOptionError, NoOverlapError, SeriesDateError
from model_runtime.geo.reading import StackReader
from model_runtime.results.layer import ResultLayer
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.text.normalization import is_no_change_caption
from tests.support.rasters import create_map_box, read_features, write_sheet, write_warped
from tests.support.series import DATES, get_date_indices, read_events, summarize_events

pytestmark = pytest.mark.slow

FIRST_TILE = create_map_box(0, 0, 256, 256).bounds


def read_pixels(path):
    with rasterio.open(path) as dataset:
        return dataset.read().transpose(1, 2, 0)


def read_rows(path):
    return [str(row) for layer in ("tiles", "footprints") for row in read_features(path, layer)]


@pytest.mark.parametrize(
    ("house", "expected"),
    [
        ("built", [("appeared", 1, 2)]),
        ("removed", [("removed", 3, 4)]),
        ("missed_once", []),
        ("temporary", [("appeared", 0, 1), ("removed", 2, 3)]),
        ("on_border", [("appeared", 2, 3)]),
        ("in_gap", [("appeared", 1, 3)]),
        ("beside_gap", [("appeared", 1, 2)]),
    ],
)
def test_series_stores_one_footprint_for_each_event(summary, house, expected):
    assert summarize_events(read_events(summary.output, house)) == expected


def test_series_counts_in_each_row_only_the_events_that_are_kept(summary):
    rows = [row for row in read_features(summary.output, "tiles") if row["tile_id"] == 0]
    counts = {get_date_indices(row): (row["appeared"], row["removed"]) for row in rows}
    assert counts == {(0, 1): (1, 0), (1, 2): (1, 0), (2, 3): (1, 1), (3, 4): (0, 1)}


def test_series_captions_every_changed_row(summary):
    rows = read_features(summary.output, "tiles")
    assert [not is_no_change_caption(row["caption"]) for row in rows] == [
        r["changed"] for r in rows
    ]


def test_series_gives_unchanged_tile_one_row_over_all_dates(summary):
    rows = [row for row in read_features(summary.output, "tiles") if row["tile_id"] == 2]
    assert list(map(get_date_indices, rows)) == [(0, 4)]


def test_summary_counts_tiles_and_not_rows(summary):
    assert (summary.tiles, summary.changed) == (3, 2)


def test_summary_intervals_add_up_to_the_totals(summary):
    assert sum(interval.appeared for interval in summary.intervals) == summary.appeared


def test_rejecting_an_event_recounts_only_its_interval(summary, tmp_path):
    path = shutil.copy(summary.output, tmp_path)
    feature_ids = ResultLayer(path, "footprints").read_feature_ids(f"date_to = '{DATES[1]}'")
    review_buildings(path, "rejected", feature_ids)
    result = ReviewedResult(path)
    assert [result.get_roles(row) for row in np.flatnonzero(result.is_recounted)] == [
        tuple(DATES[:2])
    ]


def test_two_dates_give_the_records_of_a_pair(rasters):
    no_dates = {"date_from": None, "date_to": None}
    records = [
        replace(
            record, footprints=tuple(replace(f, **no_dates) for f in record.footprints), **no_dates
        )
        for record in describe_series(rasters[1:3])
    ]
    assert records == list(describe_changes(*rasters[1:3]))


def test_series_reads_each_date_of_a_tile_once(rasters, monkeypatch):
    run = SeriesRun(rasters[:3], extent=FIRST_TILE, align=False)
    names = []
    read_raster = StackReader._read_raster

    def record_read(reader, raster, corners):
        names.append(raster.name)
        return read_raster(reader, raster, corners)

    monkeypatch.setattr(StackReader, "_read_raster", record_read)
    list(run)
    assert Counter(names) == dict.fromkeys(map(str, rasters[:3]), 1)


def test_series_resumed_after_one_tile_equals_uninterrupted_run(rasters, summary, tmp_path):
    def interrupt(finished_count):
        raise KeyboardInterrupt

    run = SeriesRun(rasters)
    with pytest.raises(KeyboardInterrupt):
        save_changes(run, tmp_path / "out.gpkg", on_progress=interrupt)
    save_changes(run, tmp_path / "out.gpkg", resume=True)
    assert read_rows(tmp_path / "out.gpkg") == read_rows(summary.output)


def test_resume_gives_a_recovered_tile_all_its_intervals(rasters, tmp_path, monkeypatch):
    run = SeriesRun(rasters[:3], align=False)
    read_tile = StackReader.read_tile
    with monkeypatch.context() as patch:
        patch.setattr(
            StackReader, "read_tile", lambda self, i, out: read_tile(self, i, out) if i else None
        )
        save_changes(run, tmp_path / "out.gpkg")
    save_changes(run, tmp_path / "out.gpkg", resume=True)
    rows = [row for row in read_features(tmp_path / "out.gpkg", "tiles") if row["tile_id"] == 0]
    assert list(map(get_date_indices, rows)) == [(0, 1), (1, 2)]


def test_series_extends_grid_beyond_a_partial_first_date(rasters, tmp_path):
    first = write_sheet(tmp_path / "2020" / "sheet.tif", read_pixels(rasters[0]), 512, 768, 0, 256)
    last = write_warped(tmp_path / "last.tif", read_pixels(rasters[3]), "EPSG:3857", 1.2)
    run = SeriesRun(
        [first.parent, rasters[1], last], [DATES[0], None, date(2023, 6, 1)], extent=FIRST_TILE
    )
    save_changes(run, tmp_path / "out.gpkg")
    assert summarize_events(read_events(tmp_path / "out.gpkg", "built")) == [("appeared", 1, 3)]


def test_series_refuses_the_option_for_reversed_dates(rasters, himec, tmp_path):
    with pytest.raises(InvalidOptionError, match="allow_reversed_dates"):
        SeriesRun(rasters, allow_reversed_dates=True)
    arguments = ("series", *rasters, "-o", tmp_path / "out.gpkg", "--allow-reversed-dates")
    with pytest.raises(SystemExit, match="2"):
        himec(*arguments)


def test_series_refuses_date_that_overlaps_no_other(rasters, tmp_path):
    pixels = np.tile(read_pixels(rasters[0]), (1, 2, 1))
    far = write_sheet(tmp_path / "far_2019.tif", pixels, 1024, 1536, 0, 256)
    with pytest.raises(NoOverlapError, match=r"far_2019\.tif"):
        SeriesRun([far, *rasters[:2]])


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("undated.tif", None),
        ("copy_20200601.tif", None),
        ("year_2020.tif", None),
        ("a.tif", "2020-13-01"),
        ("b.tif", DATES[0]),
    ],
)
def test_series_names_file_whose_date_is_missing_invalid_or_repeated(
    rasters, tmp_path, name, given
):
    with pytest.raises(SeriesDateError, match=name):
        SeriesRun([rasters[0], shutil.copy(rasters[1], tmp_path / name)], [None, given])


def test_series_prefers_given_date_to_metadata_and_metadata_to_name(rasters, tmp_path):
    tagged = shutil.copy(rasters[1], tmp_path)
    with rasterio.open(tagged, "r+") as dataset:
        dataset.update_tags(ACQUISITIONDATE="2018-03-04")
    run = SeriesRun([rasters[0], tagged, tagged], [None, None, "2017-01-02"])
    assert [(entry.text, entry.source) for entry in run.dates] == [
        (DATES[0], "file name"),
        ("2018-03-04", "metadata"),
        ("2017-01-02", "user"),
    ]


@pytest.mark.parametrize(("raster_count", "dates"), [(1, None), (51, None), (3, DATES[:2])])
def test_series_refuses_wrong_number_of_rasters_or_dates(rasters, raster_count, dates):
    with pytest.raises(InvalidOptionError):
        SeriesRun([rasters[0]] * raster_count, dates)
