import pytest
from qgis.core import QgsProcessingException, QgsProject, QgsVectorLayer
from qgis.PyQt.QtTest import QTest

from himec_qgis.gui.panel import REVIEW
from himec_qgis.layers.result_metadata import is_reviewable
from himec_qgis.layers.review import Tile
from tests.plugin.conftest import run_runtime
from tests.plugin.helpers import read_captions, wait_until
from tests.plugin.test_panel import mark_unfinished, run_from_panel, wait_for_preview
from tests.plugin.test_review import list_tile_ids


@pytest.fixture(scope="module")
def naip(real_data):
    return [
        str(next(real_data.glob(f"naip/geotiff/claremont_51_{year}*"))) for year in (2016, 2020)
    ]


def test_describe_scenes_matches_cli_captions(processing, naip, tmp_path):
    run_runtime("model_runtime", "scenes", naip[1], "-o", tmp_path / "command.gpkg")
    outputs = processing.run(
        "himec:describescenes", {"INPUT": naip[1], "OUTPUT": str(tmp_path / "o.shp")}
    )
    assert read_captions(outputs["OUTPUT"]) == read_captions(tmp_path / "command.gpkg")
    assert outputs["TILES"] == 1
    assert outputs["UNSURE"] == 0
    assert "buildings" in read_captions(outputs["OUTPUT"])[0]


def test_panel_describes_searches_and_ranks_scenes(panel, layers, tmp_path):
    page, review = panel.describe, panel.review
    page.form.mode.setCurrentIndex(1)
    page.form.image.setLayer(layers[1])
    assert not page.form.before.isVisible()
    assert page.run_button.text() == "Describe sce&nes"
    assert wait_for_preview(page)[:9] == "Tiles: 12"
    assert "Academic" not in page.licence.text()
    layer = run_from_panel(page)
    assert layer.source() == str(tmp_path / "scenes_1.gpkg")
    assert "Unsure" in [category.label() for category in layer.renderer().categories()]

    panel.tabs.setCurrentIndex(REVIEW)
    wait_until(lambda: review.comparison.images.get("image"))
    assert len(list_tile_ids(review)) == 12
    assert not review.report_button.isEnabled()
    with_grass = {
        tile["tile_id"] for tile in layer.getFeatures() if "grass" in (tile["objects"] or "")
    }
    review.search.setText("GRASS")
    assert set(list_tile_ids(review)) >= with_grass > set()
    review.search.clear()
    review.list.selectRow(list_tile_ids(review).index(5))
    QTest.keyClicks(review.list, "s")
    wait_until(lambda: review.model.similarities)
    similarities = [review.model.similarities[tile] for tile in list_tile_ids(review)]
    assert list_tile_ids(review)[0] == 5
    assert similarities == sorted(similarities, reverse=True)


@pytest.mark.single_qgis
def test_review_page_shows_and_searches_was_now_captions(processing, panel, naip, tmp_path):
    parameters = {
        "BEFORE": naip[0],
        "AFTER": naip[1],
        "WAS_NOW": True,
        "OUTPUT": str(tmp_path / "o.gpkg"),
    }
    QgsProject.instance().addMapLayer(
        QgsVectorLayer(processing.run("himec:describechanges", parameters)["OUTPUT"])
    )
    panel.tabs.setCurrentIndex(REVIEW)
    wait_until(panel.review.details.text)
    was, now = panel.review.details.text().splitlines()
    assert was[:4] == "Was:"
    assert "buildings" in now
    panel.review.search.setText("buildings")
    assert list_tile_ids(panel.review) == [0]


def test_find_similar_tiles_ranks_by_selected_feature(processing, result):
    parameters = {"RESULT": result, "COUNT": 3, "OUTPUT": "TEMPORARY_OUTPUT"}
    with pytest.raises(QgsProcessingException, match="Select one tile"):
        processing.run("himec:findsimilartiles", parameters)
    result.selectByExpression("tile_id = 8")
    output = processing.run("himec:findsimilartiles", parameters)["OUTPUT"]
    tiles = list(
        (output if isinstance(output, QgsVectorLayer) else QgsVectorLayer(output)).getFeatures()
    )
    assert [tile["rank"] for tile in tiles] == [1, 2, 3]
    assert tiles[0]["changed"]
    assert 1 > tiles[0]["likeness"] >= tiles[2]["likeness"]


def test_find_similar_tiles_applies_layer_filter(processing, result, tmp_path):
    result.setSubsetString("tile_id IN (0, 2, 4, 5)")
    parameters = {"RESULT": result, "TILE_ID": 8, "COUNT": 3, "OUTPUT": str(tmp_path / "o.gpkg")}
    ranking = QgsVectorLayer(processing.run("himec:findsimilartiles", parameters)["OUTPUT"])
    assert sorted((tile["rank"], tile["changed"]) for tile in ranking.getFeatures()) == [
        (rank, False) for rank in (1, 2, 3)
    ]
    assert is_reviewable(result)
    assert not is_reviewable(ranking)


def test_search_text_omits_scene_of_corrected_tile():
    tile = Tile(1, caption="A forest.", scene="forest", review="corrected", correction="A quarry.")
    assert tile.search_text.split() == ["A", "quarry."]


@pytest.mark.single_qgis
def test_resume_is_hidden_for_change_run_in_scene_mode(panel, layers, result):
    page, path = panel.describe, result.source()
    QgsProject.instance().removeMapLayer(result)
    mark_unfinished(path)
    page.form.mode.setCurrentIndex(1)
    page.form.image.setLayer(layers[1])
    page.form.output.setFilePath(path)
    run_from_panel(page)
    assert "unfinished run" in page.status.text()
    assert not page.resume_button.isVisible()
