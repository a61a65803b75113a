import shutil
from pathlib import Path

import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsExpression,
    QgsExpressionContext,
    QgsExpressionContextUtils,
    QgsFeatureRequest,
    QgsProcessingException,
    QgsProject,
    QgsRenderContext,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QToolTip

from himec_qgis import models, schema
from himec_qgis.gui.caption_tool import CaptionTool
from himec_qgis.gui.correction_editor import CorrectionEditor
from himec_qgis.gui.panel import REVIEW
from himec_qgis.gui.review_list import CAPTION
from himec_qgis.gui.review_subjects import build_tile_filters
from himec_qgis.layers import live, result_metadata
from himec_qgis.layers.results import apply_style
from himec_qgis.layers.review import read_tiles
from tests.plugin.conftest import run_runtime
from tests.plugin.helpers import click_map, wait_until


@pytest.fixture
def page(panel, result):
    panel.tabs.setCurrentIndex(REVIEW)
    wait_until(lambda: panel.review.model.visible_items)
    return panel.review


def list_tile_ids(page):
    return [tile.tile_id for tile in page.model.visible_items]


def read_decisions(layer, directory):
    """Read a copy of the one file, as a colleague would get it."""
    copy = QgsVectorLayer(shutil.copy(layer.source(), str(directory / "sent.gpkg")))
    return {
        tile["tile_id"]: (tile["review"], tile["correction"] or None)
        for tile in copy.getFeatures()
        if tile["review"]
    }


def enter_correction(page, text, answer="y"):
    QTest.keyClicks(page.list, "c")
    QTest.keyClicks(page.correction.caption_edit, text)
    QTest.keyClick(page.correction.caption_edit, Qt.Key.Key_Return)
    QTest.keyClicks(page.focusWidget(), answer)


def test_review_shortcuts_save_decision_and_advance(page, result, tmp_path):
    assert list_tile_ids(page)[:4] == [10, 8, 1, 3]
    QTest.keyClicks(page.list, "ar")
    enter_correction(page, "A car park; 'a' & r.")
    QTest.keyClicks(page.list, "a")
    QTest.keyClick(page.list, Qt.Key.Key_Up)
    QTest.keyClicks(page.list, "u")
    assert read_decisions(result, tmp_path) == {
        10: ("accepted", None),
        8: ("rejected", None),
        1: ("corrected", "A car park; 'a' & r."),
    }
    assert "houses" in result.getFeature(2)["caption"]
    assert page.status.text().startswith("Reviewed: 3 of 5")


def test_correction_takes_its_decision_from_the_answer_not_the_text(page, result, tmp_path):
    enter_correction(page, "Sin cambios", "n")
    enter_correction(page, "No change.", "y")
    page.filter_box.setCurrentText("Unchanged")
    page.list.selectRow(list_tile_ids(page).index(0))
    enter_correction(page, "Just a shadow", "n")
    assert read_decisions(result, tmp_path) == {
        10: ("rejected", "Sin cambios"),
        8: ("corrected", "No change."),
        0: ("accepted", "Just a shadow"),
    }
    assert [result.getFeature(fid)["has_change"] for fid in (11, 9, 1)] == [False, True, False]


def test_correction_is_not_stored_until_the_question_is_answered(page, result):
    enter_correction(page, "Sin cambios", "")
    QTest.keyClick(page.focusWidget(), Qt.Key.Key_Return)
    assert "review" not in result.fields().names()


def test_scene_correction_is_submitted_without_the_question():
    editor, submitted = CorrectionEditor(), []
    editor.submitted.connect(lambda *arguments: submitted.append(arguments))
    editor.start_editing("A quarry.", is_scene=True)
    QTest.keyClick(editor.caption_edit, Qt.Key.Key_Return)
    assert submitted == [("A quarry.", None)]


def test_review_of_release_0_3_is_kept_when_a_correction_is_added(panel, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "release_0.3.0.gpkg", tmp_path)
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(str(path)))
    expected = read_decisions(layer, tmp_path) | {11: ("rejected", "Just a shadow")}
    panel.tabs.setCurrentIndex(REVIEW)
    wait_until(lambda: panel.review.model.visible_items)
    enter_correction(panel.review, "Just a shadow", "n")
    assert read_decisions(layer, tmp_path) == expected


def test_comparison_hides_a_replaced_raster_and_shows_one_with_new_overviews(panel, pair, tmp_path):
    before, after = (shutil.copy(path, tmp_path) for path in pair)
    run_runtime("model_runtime", "describe", before, after, "-o", tmp_path / "out.gpkg")
    shutil.copy(before, after)
    gdal.Open(before, gdal.GA_Update).BuildOverviews("AVERAGE", [2])
    QgsProject.instance().addMapLayer(QgsVectorLayer(str(tmp_path / "out.gpkg")))
    panel.tabs.setCurrentIndex(REVIEW)
    comparison = panel.review.comparison
    wait_until(lambda: {"before", "footprints"} <= comparison.images.keys())
    expected = "synthetic_after.tif differs from the raster that was described."
    assert comparison.messages == {"after": expected}
    assert "after" not in comparison.images


def test_exported_copy_is_reviewable_but_rejected_by_report(page, processing, result, tmp_path):
    QTest.keyClicks(page.list, "a")
    parameters = {"INPUT": result, "OUTPUT": str(tmp_path / "north.gpkg")}
    copy = QgsVectorLayer(processing.run("native:savefeatures", parameters)["OUTPUT"], "north")
    QgsProject.instance().addMapLayer(copy)
    page.results.setLayer(copy)
    wait_until(lambda: page.model.visible_items)
    QTest.keyClicks(page.list, "r")
    assert read_decisions(copy, tmp_path) == {10: ("accepted", None), 8: ("rejected", None)}
    assert read_decisions(result, tmp_path) == {10: ("accepted", None)}
    with pytest.raises(QgsProcessingException, match="that HIMEC wrote"):
        processing.run("himec:changereport", {"RESULT": copy, "OUTPUT": str(tmp_path / "r.html")})


def test_selecting_tile_zooms_map_and_renders_both_images(page, canvas):
    page.list.selectRow(list_tile_ids(page).index(8))
    wait_until(lambda: len(page.comparison.images) == 3)
    assert (canvas.center().x(), canvas.center().y()) == pytest.approx((500_064, 99_680))
    before, after, footprints = (
        page.comparison.images[name].scaled(256, 256) for name in ("before", "after", "footprints")
    )
    house, lawn = (38, 68), (128, 240)
    assert after.pixelColor(*house).green() > after.pixelColor(*house).red()
    assert before.pixelColor(*house).green() <= before.pixelColor(*house).red() + 5
    assert footprints.pixelColor(*house).alpha() > 0
    assert footprints.pixelColor(*lawn).alpha() == 0


def test_tile_list_applies_search_sort_and_filter(page):
    enter_correction(page, "Zebra house")
    page.search.setText("HOUSE zebra")
    assert list_tile_ids(page) == [10]
    page.search.clear()
    page.list.sortByColumn(CAPTION, Qt.SortOrder.DescendingOrder)
    texts = [tile.text for tile in page.model.visible_items]
    assert texts[0] == "Zebra house"
    assert texts == sorted(texts, reverse=True)
    page.filter_box.setCurrentText("To review")
    assert sorted(list_tile_ids(page)) == [1, 3, 8, 11]


def test_decision_is_refused_after_result_is_overwritten(page, result, pair, tmp_path):
    run_runtime("model_runtime", "describe", *reversed(pair), "-o", result.source(), "--overwrite")
    QTest.keyClicks(page.list, "a")
    assert page.status.text().startswith("Another run has replaced")
    assert "review" not in QgsVectorLayer(result.source()).fields().names()


def test_tile_list_is_empty_after_layer_removal(page, result):
    QgsProject.instance().removeMapLayer(result)
    assert list_tile_ids(page) == []
    assert not page.accept_button.isEnabled()


def test_review_page_saves_decision_in_release_0_1_result(panel, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "stored" / "release_0.1.0.gpkg", tmp_path)
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(str(path)))
    panel.tabs.setCurrentIndex(REVIEW)
    wait_until(lambda: panel.review.model.visible_items)
    QTest.keyClicks(panel.review.list, "r")
    assert read_decisions(layer, tmp_path) == {10: ("rejected", None)}
    assert layer.featureCount() == 12


def test_stored_style_reflects_review_and_escapes_html(page, result):
    def evaluate_style(fid):
        context = QgsExpressionContext(QgsExpressionContextUtils.globalProjectLayerScopes(result))
        context.setFeature(result.getFeature(fid))
        texts = result.renderer().classAttribute(), result.labeling().settings().fieldName
        tip = QgsExpression.replaceExpressionText(result.mapTipTemplate(), context)
        return [*(QgsExpression(text).evaluate(context) or None for text in texts), tip]

    caption = result.getFeature(11)["caption"]
    assert evaluate_style(11) == ["built", caption, caption]
    assert evaluate_style(1) == ["none", None, "The scene is the same as before."]
    assert result.attributeAlias(result.fields().indexOf("p_change")) == "Probability of change"
    enter_correction(page, "<b>&")
    QTest.keyClicks(page.list, "r")
    assert evaluate_style(11) == ["built", "<b>&", "&lt;b>&amp; (corrected)"]
    assert evaluate_style(9)[:2] == ["rejected", None]
    assert (
        result.renderer()
        .symbols(QgsRenderContext())[0]
        .dataDefinedProperties()
        .hasActiveProperties()
    )


def test_caption_tool_shows_escaped_caption_on_click(page, result, canvas):
    enter_correction(page, "<i>Eight</i>")
    canvas.setLayers([result])
    canvas.setExtent(result.extent())
    tool = CaptionTool(canvas)
    tool.picked.connect(page.select_tile)
    canvas.setMapTool(tool)
    click_map(canvas, 500_300, 99_650)
    assert "&lt;i&gt;Eight" in QToolTip.text()
    click_map(canvas, 500_050, 99_950)
    assert "the same as before" in QToolTip.text()
    assert page.caption.text() == "The scene is the same as before."
    canvas.unsetMapTool(tool)


def mark_first_tile_obscured(layer):
    dataset = gdal.OpenEx(layer.source(), gdal.OF_VECTOR | gdal.OF_UPDATE)
    dataset.ExecuteSQL(
        "UPDATE tiles SET status = 'obscured', caption = NULL, changed = NULL, kind = NULL, "
        "p_change = NULL WHERE tile_id = 0"
    )
    del dataset
    layer.reload()


def test_caption_tool_names_cloud_on_an_obscured_tile(result, canvas):
    mark_first_tile_obscured(result)
    canvas.setLayers([result])
    tool = CaptionTool(canvas)
    canvas.setMapTool(tool)
    click_map(canvas, 500_050, 99_950)
    assert "Cloud or smoke" in QToolTip.text()
    canvas.unsetMapTool(tool)


def test_review_does_not_list_an_obscured_tile_as_unchanged(result):
    mark_first_tile_obscured(result)
    (tile,) = read_tiles(result, QgsFeatureRequest().setFilterExpression("tile_id = 0"))
    assert not build_tile_filters(scenes=False)["Unchanged"](tile)


def test_tile_style_distinguishes_obscured_from_no_data(result):
    apply_style(result, "tiles")
    categories = result.renderer().categories()
    colors = {category.value(): category.symbol().color().name() for category in categories}
    assert colors["obscured"] != colors["no_data"]


def test_footprint_style_has_the_stored_mask_classes(command_output, tmp_path):
    path = shutil.copy(command_output, tmp_path)
    dataset = gdal.OpenEx(path, gdal.OF_VECTOR | gdal.OF_UPDATE)
    dataset.ExecuteSQL("UPDATE layer_styles SET styleQML = replace(styleQML, 'removed', 'flooded')")
    del dataset
    options = QgsVectorLayer.LayerOptions(False)
    layer = QgsVectorLayer(f"{path}|layername=footprints", "", "ogr", options)
    apply_style(layer, "footprints")
    values = [category.value() for category in layer.renderer().categories()]
    assert values == ["appeared", "flooded", "rejected"]


def test_comparison_minimum_height_is_independent_of_width(panel, page):
    minimum_heights = set()
    for width in (420, 600, 900):
        panel.resize(width, 500)
        QgsApplication.processEvents()
        minimum_heights.add(page.comparison.minimumHeight())
    assert len(minimum_heights) == 1


@pytest.mark.parametrize(
    ("field_names", "record_type"),
    [
        (result_metadata.CHANGE_FIELDS, "TileRecord"),
        (result_metadata.SCENE_FIELDS, "SceneRecord"),
        (live.FIELDS[models.CHANGE], "TileRecord"),
        (live.FIELDS[models.SCENES], "SceneRecord"),
    ],
)
def test_required_fields_exist_in_record_schema(field_names, record_type):
    assert set(field_names) <= set(schema.RECORD_FIELDS[record_type])
