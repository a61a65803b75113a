import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.gui import QgsRubberBand
from qgis.PyQt.QtCore import Qt

from himec_qgis.gui.describe_form import DescribeForm
from himec_qgis.gui.describe_page import DISCARDABLE_ERROR_CODES
from himec_qgis.gui.region_picker import MAP_VIEW, OVERLAP, POLYGON, POLYGONS, RECTANGLE
from himec_qgis.layers.review import ACCEPTED, read_tiles, save_decision
from himec_qgis.schema import ERROR_CODES
from tests.plugin.helpers import (
    add_parcels,
    answer_question,
    click_map,
    create_large_raster,
    has_child_process,
    read_captions,
    wait_until,
)


@pytest.fixture
def page(panel, layers):
    panel.describe.form.before.setLayer(layers[0])
    panel.describe.form.after.setLayer(layers[1])
    return panel.describe


def get_top_layer():
    return QgsProject.instance().layerTreeRoot().findLayers()[0].layer()


def run_from_panel(page):
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    return get_top_layer()


def mark_unfinished(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE gpkg_metadata SET metadata = replace(metadata, ?, ?)",
            ['"complete": true', '"complete": false'],
        )


def wait_for_preview(page):
    wait_until(lambda: not page.preview.text.text().startswith("Checking"))
    return page.preview.text.text()


def list_rubber_bands(canvas):
    return [item for item in canvas.scene().items() if isinstance(item, QgsRubberBand)]


def test_describe_page_adds_styled_layer_from_permanent_file(page, command_output, tmp_path):
    layer = run_from_panel(page)
    assert layer.source() == str(tmp_path / "changes_1.gpkg")
    assert layer.labelsEnabled()
    assert read_captions(layer) == read_captions(command_output)
    assert "of 12.\nBuildings: 11 built, 3 removed." in page.status.text()
    (buildings,) = QgsProject.instance().mapLayersByName("changes_1 footprints")
    assert buildings.featureCount() == 14
    assert buildings.renderer().classAttribute().endswith("coalesce(change, 'appeared'))")
    assert run_from_panel(page).source() == str(tmp_path / "changes_2.gpkg")
    assert "Academic use only" in page.licence.text()


def test_describe_page_refuses_run_without_selected_rasters(panel):
    panel.describe.form.after.setCurrentIndex(0)
    run_from_panel(panel.describe)
    assert panel.describe.status.text() == "Choose two different raster layers."


@pytest.mark.single_qgis
def test_form_restores_swapped_rasters_and_settings(page, layers, canvas):
    page.form.swap.click()
    page.form.sensitivity.setValue(0.6)
    assert "removed" in read_captions(run_from_panel(page))[1]
    restored_form = DescribeForm(canvas)
    restored_form.region.shut_down()
    assert restored_form.before.currentLayer() == layers[1]
    assert restored_form.sensitivity.value() == 0.6


def test_preview_replaces_grid_with_error_over_max_tiles(page, canvas):
    assert wait_for_preview(page) == (
        "Tiles: 12, covering 0.20 km². The dates line up within 4 pixels in 5 sampled tiles."
    )
    (grid,) = list_rubber_bands(canvas)
    assert grid.asGeometry().length() == 12 * 4 * 128
    page.form.max_tiles.setValue(5)
    assert "the limit is 5" in wait_for_preview(page)
    assert not list_rubber_bands(canvas)


@pytest.mark.single_qgis
def test_sample_button_adds_no_duplicate_layers(panel):
    page = panel.describe
    for _ in range(2):
        page.status.clear()
        page.sample_button.click()
        wait_until(page.status.text)
    assert QgsProject.instance().count() == 4
    assert page.form.before.currentLayer().source().endswith("before.tif")
    assert run_from_panel(page).featureCount() == 12


def test_region_picker_limits_run_to_map_view(page, canvas):
    canvas.setDestinationCrs(QgsCoordinateReferenceSystem("EPSG:4326"))
    canvas.setExtent(QgsRectangle(3.0015, 0.9040, 3.0018, 0.9043))
    page.form.region.mode.setCurrentIndex(MAP_VIEW)
    assert list(read_captions(run_from_panel(page))) == [1]


@pytest.mark.parametrize(("mode", "expected"), [(RECTANGLE, [0, 1, 4, 5]), (POLYGON, [0, 1, 4])])
def test_region_picker_limits_run_to_drawn_shape(page, canvas, mode, expected):
    page.form.region.mode.setCurrentIndex(mode)
    assert "on the map" in wait_for_preview(page)
    click_map(canvas, 500_020, 99_820)
    click_map(canvas, 500_180, 99_980)
    if mode == POLYGON:
        click_map(canvas, 500_020, 99_980)
        click_map(canvas, 500_400, 99_700, Qt.MouseButton.RightButton)
    assert list(read_captions(run_from_panel(page))) == expected
    assert canvas.mapTool() is None


def test_region_picker_limits_run_to_selected_features(page):
    parcels = add_parcels()
    page.form.region.mode.setCurrentIndex(POLYGONS)
    page.form.region.selected_only.setChecked(True)
    run_from_panel(page)
    assert page.status.text().startswith("No features are selected")
    parcels.selectByIds([2])
    assert wait_for_preview(page).startswith("Tiles: 1,")
    assert list(read_captions(run_from_panel(page))) == [8]


@pytest.mark.single_qgis
def test_describe_page_replaces_reviewed_output_only_after_confirmation(page):
    page.form.output.setFilePath("mine")
    layer = run_from_panel(page)
    run_from_panel(page)
    assert page.status.text().endswith(
        "mine.gpkg already exists; choose another output, or tick Overwrite."
    )
    save_decision(layer, next(read_tiles(layer, QgsFeatureRequest(2))), ACCEPTED)
    page.form.overwrite.setChecked(True)
    answer_question("Cancel")
    assert run_from_panel(page).getFeature(2)["review"] == ACCEPTED
    answer_question("Discard")
    assert "review" not in run_from_panel(page).fields().names()
    assert get_top_layer().featureCount() == 12
    names = sorted(layer.name() for layer in QgsProject.instance().mapLayers().values())
    assert [name for name in names if "mine" in name] == ["mine", "mine footprints"]


def test_describe_page_is_enabled_again_if_python_is_missing(page, monkeypatch):
    monkeypatch.setenv("HIMEC_PYTHON", "/no/python")
    run_from_panel(page)
    assert page.status.text() == "The runtime's Python /no/python does not exist."


@pytest.fixture
def running_page(page, pair, tmp_path):
    for picker, path in zip((page.form.before, page.form.after), pair):
        picker.setLayer(
            QgsProject.instance().addMapLayer(QgsRasterLayer(create_large_raster(path, tmp_path)))
        )
    page.run_button.click()
    wait_until(lambda: "left" in page.status.text())
    return page


def test_cancel_keeps_finished_tiles_for_resume(running_page):
    assert "of 4800 tiles, on CPU\n" in running_page.status.text().replace(",8", "8")
    assert get_top_layer().providerType() == "memory"
    assert get_top_layer().featureCount() > 0
    tile_counts = [0]
    for _ in range(2):
        running_page.cancel_button.click()
        wait_until(running_page.run_button.isEnabled)
        assert (
            running_page.status.text()
            == "Cancelled.\nThe finished tiles are kept in changes_1.gpkg."
        )
        assert not has_child_process()
        assert list(read_captions(get_top_layer())) == list(range(get_top_layer().featureCount()))
        tile_counts.append(get_top_layer().featureCount())
        running_page.resume_button.click()
        wait_until(lambda: "left" in running_page.status.text())
    assert tile_counts[0] < tile_counts[1] < tile_counts[2]


@pytest.mark.single_qgis
def test_describe_page_offers_resume_after_child_crash(running_page, tmp_path):
    wait_until((tmp_path / "changes_1.gpkg").exists)
    subprocess.run(["pkill", "-KILL", "-P", str(os.getpid())], check=True)
    wait_until(running_page.run_button.isEnabled)
    assert running_page.status.text().startswith("The runtime stopped unexpectedly")
    assert running_page.resume_button.isVisible()


@pytest.mark.single_qgis
def test_clearing_project_stops_child_and_removes_layers(running_page, canvas):
    QgsProject.instance().clear()
    wait_until(running_page.run_button.isEnabled)
    assert not has_child_process()
    assert QgsProject.instance().count() == 0
    assert list_rubber_bands(canvas) == []


@pytest.mark.parametrize("mode", [MAP_VIEW, RECTANGLE])
@pytest.mark.single_qgis
def test_resume_uses_region_of_original_run(page, canvas, mode):
    page.form.output.setFilePath("mine")
    canvas.setExtent(QgsRectangle(500_140, 99_890, 500_240, 99_990))
    page.form.region.mode.setCurrentIndex(mode)
    click_map(canvas, 500_150, 99_900)
    click_map(canvas, 500_200, 99_950)
    path, tiles = run_from_panel(page).source(), read_captions(get_top_layer())
    mark_unfinished(path)
    page.form.region.mode.setCurrentIndex(OVERLAP)
    run_from_panel(page)
    assert "unfinished run" in page.status.text()
    page.resume_button.click()
    wait_until(page.run_button.isEnabled)
    assert page.status.text().startswith("Changed tiles")
    assert read_captions(get_top_layer()) == tiles


def test_discardable_error_codes_are_in_the_schema():
    assert set(DISCARDABLE_ERROR_CODES) <= set(ERROR_CODES)
