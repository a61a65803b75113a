"""The review by building, on the stored result of release 0.3.0 without its tile review."""

import shutil
from pathlib import Path

import pytest
from osgeo import gdal
from qgis.core import (
    QgsExpression,
    QgsGeometry,
    QgsLineString,
    QgsPoint,
    QgsProcessingException,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QPoint, Qt
from qgis.PyQt.QtTest import QTest

from himec_qgis.gui.panel import REVIEW
from himec_qgis.gui.review_list import CAPTION
from himec_qgis.layers.date_order import propose_raster_pair
from himec_qgis.layers.edit_tracker import EditTracker
from himec_qgis.layers.results import add_buildings_to_project
from tests.plugin.helpers import click_map, wait_until

STORED_RESULT = Path(__file__).parents[1] / "stored" / "release_0.3.0.gpkg"
SHED_CORNERS = [(500_020, 99_980), (500_030, 99_980), (500_030, 99_960), (500_020, 99_960)]


def execute_sql(path, statement):
    gdal.OpenEx(str(path), gdal.OF_VECTOR | gdal.OF_UPDATE).ExecuteSQL(statement)


@pytest.fixture
def path(tmp_path):
    copy = str(shutil.copy(STORED_RESULT, tmp_path))
    execute_sql(copy, "UPDATE tiles SET review = NULL, correction = NULL")
    return copy


@pytest.fixture
def footprints(path):
    tracker = EditTracker()
    QgsProject.instance().addMapLayer(QgsVectorLayer(f"{path}|layername=tiles", "tiles"))
    yield QgsProject.instance().addMapLayer(QgsVectorLayer(f"{path}|layername=footprints", "f"))
    tracker.shut_down()


@pytest.fixture
def page(panel, footprints):
    panel.tabs.setCurrentIndex(REVIEW)
    wait_for_list(panel.review)
    return panel.review


def wait_for_list(page):
    wait_until(lambda: not page.model.is_loading and page.get_current_item())


def press_keys(page, keys):
    for key in keys:
        QTest.keyClicks(page.list, key)
        wait_for_list(page)


def read_rows(path, table):
    dataset = gdal.OpenEx(path, gdal.OF_VECTOR)
    return {row.GetFID(): row.items() for row in dataset.GetLayerByName(table)}


def read_tile(path, tile_id):
    return read_rows(path, "tiles")[tile_id + 1]


def get_map_class(layer, fid):
    context = layer.createExpressionContext()
    context.setFeature(layer.getFeature(fid))
    return QgsExpression(layer.renderer().classAttribute()).evaluate(context)


def list_footprints(layer, tile_id):
    return list(layer.getFeatures(f"tile_id = {tile_id}"))


def split_footprint(layer, feature):
    box = feature.geometry().boundingBox().buffered(1)
    line = [QgsPoint(box.center().x(), y) for y in (box.yMinimum(), box.yMaximum())]
    layer.startEditing()
    layer.selectByIds([feature.id()])
    layer.splitFeatures(QgsLineString(line), False, False)
    assert layer.commitChanges()


def test_rejected_building_leaves_the_map_and_its_tile_count(page, footprints, path):
    tile = page.get_current_item()
    press_keys(page, "b")
    building = page.get_current_item()
    press_keys(page, "rb")
    assert building.tile_id == tile.tile_id
    assert get_map_class(footprints, building.fid) == "rejected"
    assert read_tile(path, tile.tile_id)["appeared"] == tile.appeared
    assert page.model.items[tile.fid].appeared == tile.appeared - 1


def test_rejected_tile_hides_its_buildings_until_undone(page, footprints):
    fids = [
        feature.id() for feature in list_footprints(footprints, page.get_current_item().tile_id)
    ]
    press_keys(page, "r")
    assert {get_map_class(footprints, fid) for fid in fids} == {"rejected"}
    page.list.selectRow(0)
    press_keys(page, "u")
    assert {get_map_class(footprints, fid) for fid in fids} == {"appeared"}


def test_drawn_building_is_counted_until_undone(page, canvas, path):
    canvas.setExtent(QgsRectangle(500_000, 99_900, 500_100, 100_000))
    press_keys(page, "d")
    for corner in SHED_CORNERS:
        click_map(canvas, *corner)
    click_map(canvas, *SHED_CORNERS[-1], Qt.MouseButton.RightButton)
    wait_for_list(page)
    assert page.get_current_item().area_m2 == pytest.approx(200, rel=0.15)
    assert read_tile(path, 0)["reviewed_caption"] == "1 building has been built."
    press_keys(page, "u")
    assert read_tile(path, 0)["reviewed_caption"] is None


def test_split_with_the_panel_closed_gives_each_part_its_own_area(footprints, path):
    houses = list_footprints(footprints, 1)
    last_fid = max(read_rows(path, "footprints"))
    split_footprint(footprints, houses[0])
    rows = read_rows(path, "footprints")
    areas = [rows[fid]["area_m2"] for fid in (houses[0].id(), last_fid + 1)]
    assert sum(areas) == pytest.approx(houses[0].geometry().area(), rel=0.01)
    assert read_tile(path, 1)["reviewed_appeared"] == len(houses) + 1


def test_undo_of_a_split_restores_the_model_output(page, footprints, path):
    house = list_footprints(footprints, 1)[0]
    count = footprints.featureCount()
    press_keys(page, "b")
    split_footprint(footprints, house)
    wait_for_list(page)
    page.select_item(lambda building: building.fid > count, moves_map=False)
    press_keys(page, "u")
    assert len(page.model.items) == count
    assert footprints.getFeature(house.id()).geometry().equals(house.geometry())
    assert footprints.getFeature(house.id())["area_m2"] == house["area_m2"]


def test_merged_buildings_count_once_and_a_deleted_one_is_rejected(footprints, path):
    first, second, *_ = houses = list_footprints(footprints, 1)
    deleted = list_footprints(footprints, 10)[0]
    footprints.startEditing()
    merged = QgsGeometry.collectGeometry([first.geometry(), second.geometry()]).convexHull()
    footprints.changeGeometry(first.id(), merged)
    footprints.deleteFeatures([second.id(), deleted.id()])
    assert footprints.commitChanges()
    assert read_tile(path, 1)["reviewed_appeared"] == len(houses) - 1
    assert read_rows(path, "footprints")[deleted.id()]["review"] == "rejected"


def test_unsaved_edits_block_decisions_and_the_report(page, footprints, processing, tmp_path):
    press_keys(page, "e")
    footprints.deleteFeature(1)
    QTest.keyClicks(page.list, "a")
    assert page.status.text().startswith("The layer is being edited")
    parameters = {"RESULT": page.layer, "OUTPUT": str(tmp_path / "report.html")}
    with pytest.raises(QgsProcessingException, match="Save or drop"):
        processing.run("himec:changereport", parameters)
    footprints.rollBack()
    assert not page.outline_tools.edit_button.isChecked()


def test_panel_and_runtime_derive_the_same_fields(page, footprints, path, processing):
    press_keys(page, "r")
    page.list.selectRow(0)
    press_keys(page, "barrb")
    page.select_item(lambda tile: tile.tile_id == 8, moves_map=False)
    page.correction.submitted.emit("Nine shops are built", True)
    split_footprint(footprints, list_footprints(footprints, 1)[0])
    expected = read_rows(path, "tiles"), read_rows(path, "footprints")
    execute_sql(path, "UPDATE tiles SET reviewed_caption = 'stale', reviewed_appeared = 99")
    parameters = {"INPUT": footprints, "VERDICT": 1, "EXPRESSION": "review = 'rejected'"}
    assert processing.run("himec:reviewbuildings", parameters)["BUILDINGS"] == 2
    assert expected[0][9]["reviewed_caption"] == "Shops are built"
    for table, expected_rows in zip(("tiles", "footprints"), expected):
        for fid, row in read_rows(path, table).items():
            assert row == expected_rows[fid]


def test_findings_are_reviewed_without_tiles(panel, path):
    dataset = gdal.OpenEx(path, gdal.OF_VECTOR | gdal.OF_UPDATE)
    metadata = dataset.GetLayerByName("footprints").GetMetadata()
    query = (
        "SELECT geom, iif(tile_id = 1, 'missing', 'confirmed') AS finding, area_m2, confidence, "
        "tile_id FROM footprints"
    )
    comparison_path = path.replace("release", "comparison")
    copy = gdal.VectorTranslate(comparison_path, dataset, SQLStatement=query, layerName="buildings")
    copy.GetLayer(0).SetMetadata(metadata)
    del dataset, copy
    layer = add_buildings_to_project(comparison_path)
    panel.tabs.setCurrentIndex(REVIEW)
    wait_for_list(panel.review)
    finding = panel.review.get_current_item()
    press_keys(panel.review, "r")
    assert {item.text for item in panel.review.model.visible_items} == {"Missing"}
    assert get_map_class(layer, finding.fid) == "rejected"


def test_review_buildings_refuses_an_unknown_field(footprints, processing):
    parameters = {"INPUT": footprints, "VERDICT": 1, "EXPRESSION": "height > 3"}
    with pytest.raises(QgsProcessingException, match="height"):
        processing.run("himec:reviewbuildings", parameters)


def test_click_on_an_outline_in_the_image_selects_its_building(page, footprints):
    page.select_item(lambda tile: tile.tile_id == 1, moves_map=False)
    house = list_footprints(footprints, 1)[0]
    tile_box, center = (
        page.layer.getFeature(2).geometry().boundingBox(),
        house.geometry().centroid(),
    )
    side = page.comparison.get_side()
    x = (center.asPoint().x() - tile_box.xMinimum()) / tile_box.width() * side
    y = (tile_box.yMaximum() - center.asPoint().y()) / tile_box.height() * side
    position = QPoint(round(page.comparison.width() / 2 + x), round(y))
    QTest.mouseClick(page.comparison, Qt.MouseButton.LeftButton, pos=position)
    wait_for_list(page)
    assert (page.get_current_item().fid, page.caption.text()) == (house.id(), "Built")


def test_list_rows_grow_to_show_whole_captions(page):
    page.list.resizeRowToContents(0)
    height = page.list.rowHeight(0)
    page.correction.submitted.emit("A very long caption about many things. " * 5, True)
    page.list.scrollToTop()
    wait_until(lambda: page.list.rowHeight(0) > height)
    assert page.model.index(0, CAPTION).data().count("things") == 5


def test_swipe_window_shows_each_date_on_its_side_and_flickers(panel, result):
    page = panel.review
    panel.tabs.setCurrentIndex(REVIEW)
    wait_for_list(page)
    press_keys(page, "fv")
    window, view = page.swipe_window, page.swipe_window.view

    def grab_center():
        wait_until(lambda: len(view.images) == 3)
        side = view.get_side()
        return (
            view.grab()
            .toImage()
            .copy(view.width() // 2 - side // 4, side // 4, side // 2, side // 2)
        )

    view.move_divider(1)
    before = grab_center()
    view.move_divider(0)
    after = grab_center()
    assert before != after
    QTest.keyClick(window, Qt.Key.Key_Space)
    shown = grab_center()
    view.show_next_date()
    assert [shown, grab_center()] in ([before, after], [after, before])
    QTest.keyClicks(window, "a")
    assert window.status.text().startswith("Reviewed: 1 of")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["ortho 2021", "ortho 2018"], ["ortho 2018", "ortho 2021"]),
        (["b_20200301", "a_2020-11-02"], ["b_20200301", "a_2020-11-02"]),
        (["after", "before"], ["before", "after"]),
        (["bottom", "top"], ["bottom", "top"]),
        (["a", "b", "c"], []),
    ],
)
def test_two_rasters_are_proposed_in_date_order(names, expected, pair):
    for name in names:
        layer = QgsProject.instance().addMapLayer(QgsRasterLayer(pair[0], name), False)
        QgsProject.instance().layerTreeRoot().insertLayer(0, layer)
    assert [layer.name() for layer in propose_raster_pair(QgsProject.instance())] == expected


def test_panel_preselects_two_loaded_rasters(panel):
    form = panel.describe.form
    assert [form.before.currentLayer().name(), form.after.currentLayer().name()] == ["2016", "2020"]
