import csv
import re
import shutil

import numpy as np
import pytest

from model_runtime import SeriesRun, save_changes
from model_runtime.analysis.data_export import export_training_data
from model_runtime.analysis.handover import hand_over
from model_runtime.analysis.interval_chart import build_charts
from model_runtime.analysis.overview import draw_overview
from model_runtime.analysis.permits.check import check_permits
from model_runtime.analysis.report import write_report
from model_runtime.analysis.similarity import find_similar
from model_runtime.analysis.tile_images import TileImageReader
from model_runtime.analysis.zones import summarise_zones
from model_runtime.core.errors import InvalidOptionError, InvalidOutputError, InvalidResultError
from model_runtime.geo.raster import RasterInput
from model_runtime.results.reviewed import ReviewedResult
from model_runtime.results.verdicts import review_buildings
from tests.support.parcels import create_box, write_layer
from tests.support.rasters import create_map_box, read_features
from tests.support.series import DATES, HOUSES, read_events, write_series


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """The last date is given as a year."""
    rasters = write_series(tmp_path_factory.mktemp("series"))
    path = rasters[0].with_name("series.gpkg")
    save_changes(SeriesRun(rasters, [None] * 4 + ["2024"]), path)
    return path


@pytest.fixture
def parcels(tmp_path):
    """A parcel around the temporary house, and one that extends as far again beyond the tiles."""
    x, y, _ = HOUSES["temporary"]
    shapes = [create_map_box(x - 35, y - 35, x + 35, y + 35), create_box(0, 0, 384, 256)]
    return write_layer(tmp_path / "parcels.gpkg", shapes, apn=["A", "B"])


def read_table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_chart_counts_a_widened_event_for_its_later_date(series):
    buildings, _ = build_charts(ReviewedResult(series))
    totals = [[bar.total for bar in bars] for bars in buildings.rows.values()]
    assert totals == [[1, 0], [2, 0], [2, 1], [0, 1]]
    assert [bars[0].widened for bars in buildings.rows.values()] == [0, 0, 1, 0]
    assert list(buildings.rows)[-1] == "2023-06-01 to 2024"


def test_chart_leaves_out_a_rejected_building(series, tmp_path):
    path = shutil.copy(series, tmp_path)
    result = ReviewedResult(path)
    is_removed = result.footprints.class_names == "removed"
    review_buildings(path, "rejected", result.footprints.feature_ids[is_removed].tolist())
    _, area = build_charts(ReviewedResult(path))
    assert [bars[1].total for bars in area.rows.values()] == [0] * 4
    assert sum(bars[0].total for bars in area.rows.values()) == pytest.approx(
        result.footprints.areas[~is_removed].sum()
    )


def test_report_shows_each_cards_own_dates_and_outlines(series, tmp_path):
    write_report(series, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    cards = page.split("<article")[1:]
    outline_counts = {}
    for card in cards:
        key = (*re.findall(r"<figcaption>(.*?)<", card), re.search(r"Tile (\d)", card)[1])
        outline_counts[key] = card.count("<polygon")
    assert outline_counts[DATES[0], DATES[1], "0"] == 1
    assert outline_counts[DATES[1], DATES[3], "1"] == 1
    assert outline_counts[DATES[3], "2024", "0"] == 1
    assert "The run has 3 tiles." in page
    assert 'aria-label="Buildings by interval"' in page


def test_overview_tints_each_tile_once_for_its_latest_change(series):
    result = ReviewedResult(series)
    reader = TileImageReader(result, None, None, None)
    image, _ = draw_overview(result, reader)
    end_dates = result.tiles["date_to"].data.astype(str)
    is_latest = end_dates == np.where(result.tiles["tile_id"] == 0, "2024-01-01", DATES[3])
    assert (result.is_changed & ~is_latest).any()
    result.is_changed &= is_latest
    # The second tile has two rows that end on its latest date.
    result.is_changed[np.flatnonzero(is_latest & (result.tiles["tile_id"] == 1))[1:]] = False
    assert draw_overview(result, reader)[0] == image


def test_report_rejects_a_raster_for_a_date_that_the_series_lacks(series, tmp_path):
    raster = RasterInput(series.with_name(f"ortho_{DATES[0]}.tif"))
    with pytest.raises(InvalidOptionError, match="has no image 'before'"):
        write_report(series, tmp_path / "r.html", before=raster)


def test_report_rejects_the_dates_of_a_pair(series, tmp_path):
    with pytest.raises(InvalidOptionError, match="has its own dates"):
        write_report(series, tmp_path / "r.html", before_date="2019")


def test_zone_summary_has_columns_for_each_later_date(series, parcels, tmp_path):
    summarise_zones(series, parcels, tmp_path / "z.csv")
    summarise_zones(series, parcels, tmp_path / "z.csv", overwrite=True)
    small, large = read_table(tmp_path / "z.csv")
    counts = {name: value for name, value in small.items() if re.search(r"_\d{4}[\d_]*$", name)}
    assert len(counts) == 8
    assert {name for name in counts if counts[name] != "0"} == {
        "built_2021_06_01",
        "removed_2023_06_01",
    }
    assert small["built_2021_06_01_m2"] == small["built_m2"]
    assert large["removed_2024"] == "1"
    assert float(large["described"]) == 0.5


def test_zone_summary_refuses_a_shapefile(series, parcels, tmp_path):
    with pytest.raises(InvalidOutputError, match="too short for the dates"):
        summarise_zones(series, parcels, tmp_path / "z.shp")


def test_permit_is_compared_with_each_events_own_dates(series, tmp_path):
    point = read_events(series, "temporary")[0]["geometry"].centroid
    permits = write_layer(tmp_path / "permits.gpkg", [point], issued=["2022-09-01"])
    check_permits(series, permits, tmp_path / "p.csv")
    check_permits(series, permits, tmp_path / "p.csv", overwrite=True)
    notes = {
        (row["change"], row["date_from"], row["date_to"]): row["note"]
        for row in read_table(tmp_path / "p.csv")
    }
    assert notes["built", DATES[0], DATES[1]].endswith("was issued after the later image.")
    assert notes["removed", DATES[2], DATES[3]].endswith("of 2022-09-01.")


def test_hand_over_has_a_page_for_each_interval_of_a_parcel(series, parcels, tmp_path):
    summary = hand_over(series, parcels, tmp_path / "out")
    pages = read_features(tmp_path / "out" / "parcels.gpkg", "pages")
    labels = [
        (page["before_label"], page["after_label"]) for page in pages if page["parcel"] == "A"
    ]
    assert labels == [(f"Before: {DATES[i]}", f"After: {DATES[i + 1]}") for i in (0, 2)]
    assert summary.changed_count == 2


def test_similar_tiles_refuses_a_series(series):
    with pytest.raises(InvalidResultError, match="is a series"):
        find_similar(series, 0)


def test_training_data_export_refuses_a_series(series, tmp_path):
    with pytest.raises(InvalidResultError, match="is a series"):
        export_training_data(series, tmp_path / "data")
