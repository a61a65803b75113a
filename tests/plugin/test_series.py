import os
import shutil
import subprocess
from pathlib import Path

import pytest
from qgis.core import (
    QgsDateTimeRange,
    QgsFeatureRequest,
    QgsGeometry,
    QgsProcessingException,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
    QgsVectorLayerTemporalContext,
)
from qgis.PyQt.QtCore import QDateTime

from himec_qgis.gui.describe_form import NEW_DATE_MODE, SERIES_MODE
from himec_qgis.gui.image_list import DATE_COLUMN
from himec_qgis.gui.panel import DESCRIBE, REVIEW
from himec_qgis.gui.review_page import BUILDING_MODE
from himec_qgis.layers.buildings import BuildingStore
from himec_qgis.layers.intervals import Interval
from himec_qgis.layers.result_metadata import read_run_metadata
from himec_qgis.layers.results import add_to_project
from himec_qgis.layers.review import read_tiles
from himec_qgis.runtime.interpreter import build_child_environment
from tests.plugin.helpers import wait_until

DATES = [f"{year}-06-01" for year in range(2020, 2025)]
WRITE_SERIES = """
import sys, pathlib, model_runtime
from tests.support.series import write_series
rasters = write_series(pathlib.Path(sys.argv[1]))
model_runtime.save_changes(model_runtime.SeriesRun(rasters[:4]), rasters[0].with_name("s.gpkg"))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Five rasters, and the result of the first four."""
    directory = tmp_path_factory.mktemp("series")
    command = [os.environ["HIMEC_PYTHON"], "-c", WRITE_SERIES, str(directory)]
    root = Path(__file__).parents[2]
    subprocess.run(command, env=build_child_environment(os.environ), cwd=root, check=True)
    return directory


@pytest.fixture
def rasters(directory):
    return [str(directory / f"ortho_{date}.tif") for date in DATES]


@pytest.fixture
def series(directory, tmp_path):
    path = shutil.copy(directory / "s.gpkg", tmp_path)
    return add_to_project(path, f"{path}|layername=footprints")


@pytest.fixture
def review(panel, series):
    panel.tabs.setCurrentIndex(REVIEW)
    panel.review.results.setLayer(series)
    wait_until(lambda: panel.review.get_current_item() is not None)
    return panel.review


def select_item(review, tile_id, first, last):
    key = tile_id, (DATES[first], DATES[last])
    wait_until(lambda: not review.model.is_loading)
    assert review.select_item(lambda item: (item.tile_id, item.interval) == key, moves_map=False)


def count_built(series):
    """Return the first tile's count after review, by the end of each interval."""
    tiles = read_tiles(series, QgsFeatureRequest())
    return {tile.interval.date_to: tile.appeared for tile in tiles if tile.tile_id == 0}


@pytest.mark.parametrize("table", ["tiles", "footprints"])
def test_stored_style_filters_by_the_temporal_range(directory, table):
    layer = QgsVectorLayer(f"{directory / 's.gpkg'}|layername={table}")
    # As the desktop does. The constructor resets the temporal properties of its own default style.
    layer.loadDefaultStyle()
    context = QgsVectorLayerTemporalContext()
    context.setLayer(layer)
    frame = QgsDateTimeRange(QDateTime(2022, 1, 1, 0, 0), QDateTime(2022, 2, 1, 0, 0))
    expression = layer.temporalProperties().createFilterString(context, frame)
    visible = [row for row in layer.getFeatures(expression) if row["tile_id"] < 2]
    assert [row["date_from"].year() for row in visible] == [2021] * 3
    assert layer.temporalProperties().isActive()


def test_only_the_layers_of_a_series_are_temporal(series, result):
    assert series.temporalProperties().isActive()
    assert not add_to_project(result.source(), None).temporalProperties().isActive()


def test_algorithm_takes_a_folder_dates_and_an_extent_in_degrees(processing, rasters, tmp_path):
    sheets = tmp_path / "sheets"
    sheets.mkdir()
    shutil.copy(rasters[0], sheets / "a.tif")
    parameters = {
        "RASTERS": [rasters[2], str(sheets), QgsRasterLayer(rasters[1])],
        "DATES": ", 2019 ,",
        "EXTENT": "3.0002,3.0008,0.9039,0.9044 [EPSG:4326]",
        "OUTPUT": str(tmp_path / "o.gpkg"),
    }
    outputs = processing.run("himec:describeseries", parameters)
    dates = read_run_metadata(parameters["OUTPUT"])["dates"]
    assert [entry["text"] for entry in dates] == ["2019", DATES[1], DATES[2]]
    assert outputs["TILES"] == 1
    assert outputs["INTERVALS"].startswith(f"2019 to {DATES[1]}: 1 built, 0 removed.")


@pytest.mark.parametrize(
    ("second", "dates", "message"),
    [
        (None, "2020-01-01", "one entry for each of the 2 images, but has 1"),
        ("missing.tif", "", "Image 2 cannot be opened"),
        ("type=xyz&url=file:///none/{z}/{x}/{y}.png", "", "cannot be read; give its date"),
    ],
)
def test_algorithm_refuses_unusable_inputs(processing, rasters, tmp_path, second, dates, message):
    if second and second.startswith("type="):
        second = QgsRasterLayer(second, "web", "wms")
    parameters = {"RASTERS": [rasters[0], second or rasters[1]], "DATES": dates}
    with pytest.raises(QgsProcessingException, match=message):
        processing.run("himec:describeseries", parameters | {"OUTPUT": str(tmp_path / "o.gpkg")})


def test_add_date_refuses_the_result_of_a_pair(processing, result, rasters):
    with pytest.raises(QgsProcessingException, match="Describe changes over time"):
        processing.run("himec:adddate", {"RESULT": result, "INPUT": rasters[4]})


@pytest.mark.single_qgis
def test_image_list_prefills_sorts_and_passes_only_own_dates(panel, layers, rasters):
    form, project = panel.describe.form, QgsProject.instance()
    dated = project.addMapLayer(QgsRasterLayer(rasters[1], "ortho"))
    layers[1].setName("undated")
    form.images.add_sources([layers[1].id(), dated.id(), layers[0].id()])
    wait_until(lambda: not form.images.is_reading)
    assert form.images.get_input_error() == "Enter the date of undated."
    form.images.table.item(2, DATE_COLUMN).setText("2018-03-04")
    wait_until(lambda: form.images.table.item(2, DATE_COLUMN).text() == DATES[1])
    form.mode.setCurrentIndex(SERIES_MODE)
    assert form.get_parameters()["RASTERS"] == [layers[0].id(), layers[1].id(), dated.id()]
    assert form.get_parameters()["DATES"] == "2016,2018-03-04,"
    project.removeMapLayer(dated)
    assert form.images.table.rowCount() == 2


def test_review_shows_all_dates_and_swipes_between_those_of_the_interval(review):
    select_item(review, 1, 1, 3)
    review.swipe_button.click()
    wait_until(lambda: len(review.comparison.images) == 5)
    assert review.comparison.images.keys() == {*DATES[:4], "footprints"}
    assert review.swipe_window.view.get_visible_roles() == [DATES[1], DATES[3]]
    assert review.details.text() == f"Between {DATES[1]} and {DATES[3]}."


def test_review_draws_only_the_outlines_of_the_interval(review):
    select_item(review, 0, 0, 1)
    wait_until(lambda: "footprints" in review.comparison.images)
    image = review.comparison.images["footprints"]
    alphas = {
        x: image.pixelColor(x * image.width() // 256, 68 * image.height() // 256).alpha()
        for x in (40, 180)
    }
    assert alphas[180] > 0
    assert alphas[40] == 0
    assert not Path(f"{review.layer.source()}-wal").exists()


def test_rejecting_a_tile_rejects_only_the_buildings_of_its_interval(review, series):
    select_item(review, 0, 0, 1)
    review.reject_button.click()
    buildings = BuildingStore(series.source(), "footprints").read_buildings()
    assert [building.interval for building in buildings if building.review] == [tuple(DATES[:2])]
    assert count_built(series) == {DATES[1]: 0, DATES[2]: 1, DATES[3]: 1}


@pytest.mark.single_qgis
def test_withdrawn_row_counts_only_its_remaining_footprints(series):
    row = next(series.getFeatures("tile_id = 0 AND year(date_to) = 2021"))
    index_of = series.fields().indexOf
    values = {index_of("revision"): "withdrawn", index_of("appeared"): 5}
    assert series.dataProvider().changeAttributeValues({row.id(): values})
    store = BuildingStore(series.source(), "footprints")
    building = next(item for item in store.read_buildings() if item.interval == tuple(DATES[:2]))
    store.save_verdict(building, "accepted")
    series.reload()
    assert count_built(series)[DATES[1]] == 1


@pytest.mark.parametrize(("interval", "index"), [(Interval(*DATES[1:3]), 2), (Interval(), 3)])
def test_drawn_building_counts_in_its_interval_or_else_the_latest(series, interval, index):
    store = BuildingStore(series.source(), "footprints")
    outline = QgsGeometry.fromRect(QgsRectangle(500_005, 99_875, 500_015, 99_885))
    fid = store.add_building(outline, "appeared", interval)
    (building,) = store.read_buildings(QgsFeatureRequest(fid))
    assert building.interval == (DATES[index - 1], DATES[index])
    assert count_built(series) == dict.fromkeys(DATES[1:4], 1) | {DATES[index]: 2}


@pytest.mark.single_qgis
def test_panel_adds_a_date_keeps_the_review_and_lists_what_is_new(panel, review, rasters):
    review.modes.setCurrentIndex(BUILDING_MODE)
    select_item(review, 0, 0, 1)
    review.reject_button.click()
    page = panel.describe
    panel.tabs.setCurrentIndex(DESCRIBE)
    page.form.mode.setCurrentIndex(NEW_DATE_MODE)
    layer = QgsProject.instance().addMapLayer(QgsRasterLayer(rasters[4], "new"))
    page.form.new_image.add_sources([layer.id()])
    wait_until(lambda: not page.form.new_image.is_reading)
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    assert f"New: Removed, {DATES[3]} to {DATES[4]}" in page.status.text()
    page.review_button.click()
    wait_until(lambda: review.get_current_item() is not None)
    assert [tile.interval for tile in review.model.visible_items] == [tuple(DATES[3:])]
    assert review.comparison.get_visible_roles() == DATES
    assert count_built(review.layer)[DATES[1]] == 0
