import shutil

import pytest
from qgis.core import (
    QgsFeature,
    QgsGeometry,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)

from himec_qgis.gui.panel import REGISTER, REVIEW
from tests.plugin.helpers import count_pdf_pages, wait_until

FIRST_TILE = "500010,500100,99900,99990 [EPSG:32631]"


def add_register(definition="Polygon?crs=EPSG:32631"):
    """Add a memory layer of the first tile's eight plots. Plots 4 and 7 have no house."""
    layer = QgsVectorLayer(
        f"{definition}&field=plot:integer&field=osm_id:double", "cadastre", "memory"
    )
    for plot in range(8):
        x = 500_019 + 30 * (plot % 4)
        # Each house has a wing towards the road.
        y = 99_907.5 if plot > 3 else 99_964.5
        feature = QgsFeature(layer.fields())
        feature.setGeometry(QgsGeometry.fromRect(QgsRectangle(x - 9, y - 9, x + 9, y + 9)))
        feature.setAttributes([plot, 1e10 + plot])
        layer.dataProvider().addFeature(feature)
    return QgsProject.instance().addMapLayer(layer)


def read_findings(layer):
    return {feature["register_id"] or None: feature["finding"] for feature in layer.getFeatures()}


def test_algorithm_compares_a_filtered_layer_and_loads_it_styled(processing, layers, tmp_path):
    register = add_register()
    register.setSubsetString("plot NOT IN (1, 4)")
    parameters = {"INPUT": layers[1], "REGISTER": register, "EXTENT": FIRST_TILE}
    output = QgsProcessingOutputLayerDefinition(str(tmp_path / "o.gpkg"), QgsProject.instance())
    parameters |= {"ID_FIELD": "plot", "OUTPUT": output}
    context = QgsProcessingContext()
    # With `onFinish`, Processing leaves the layers to load in the context.
    outputs = processing.run(
        "himec:comparewithregister", parameters, lambda *_: True, context=context
    )
    (source,) = context.layersToLoadOnCompletion()
    layer = QgsVectorLayer(source)
    expected = dict.fromkeys("02356", "confirmed") | {"7": "missing", None: "unregistered"}
    assert read_findings(layer) == expected
    assert outputs["UNREGISTERED"] == 1
    assert "Missing" in [category.label() for category in layer.renderer().categories()]


@pytest.mark.single_qgis
def test_comparison_of_a_directory_is_handed_over(processing, layers, tmp_path):
    (tmp_path / "sheets").mkdir()
    shutil.copy(layers[1].source(), tmp_path / "sheets")
    parameters = {"INPUT": str(tmp_path / "sheets"), "REGISTER": add_register()}
    parameters |= {"EXTENT": FIRST_TILE, "OUTPUT": str(tmp_path / "o.gpkg")}
    outputs = processing.run("himec:comparewithregister", parameters)
    assert outputs["MISSING"] == 2
    parameters = {"RESULT": outputs["OUTPUT"], "ZONES": add_register()}
    outputs = processing.run("himec:handover", parameters | {"OUTPUT": str(tmp_path / "parcels")})
    assert count_pdf_pages(outputs["PDF"]) == 2


@pytest.mark.single_qgis
def test_bands_apply_to_a_directory(processing, layers, tmp_path):
    (tmp_path / "sheets").mkdir()
    shutil.copy(layers[1].source(), tmp_path / "sheets")
    parameters = {"INPUT": str(tmp_path / "sheets"), "REGISTER": add_register()}
    parameters |= {"INPUT_BANDS": "7,8,9", "OUTPUT": str(tmp_path / "o.gpkg")}
    with pytest.raises(QgsProcessingException, match="band"):
        processing.run("himec:comparewithregister", parameters)


@pytest.mark.parametrize(
    ("definition", "message"),
    [("Point?crs=EPSG:32631", "has no polygons"), ("Polygon?crs=", "has no CRS")],
)
def test_algorithm_refuses_an_unusable_register(processing, layers, tmp_path, definition, message):
    parameters = {"INPUT": layers[1], "REGISTER": add_register(definition)}
    with pytest.raises(QgsProcessingException, match=f"cadastre {message}"):
        processing.run(
            "himec:comparewithregister", parameters | {"OUTPUT": str(tmp_path / "o.gpkg")}
        )
    assert not list(tmp_path.iterdir())


def test_panel_compares_and_opens_the_review(panel, layers):
    page = panel.register
    panel.tabs.setCurrentIndex(REGISTER)
    page.form.image.setLayer(layers[1])
    page.form.register.setLayer(add_register())
    assert page.form.id_field.currentField() == "osm_id"
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    assert "2 missing" in page.status.text()
    page.review_button.click()
    assert panel.tabs.currentIndex() == REVIEW
    assert read_findings(panel.review.results.currentLayer())["10000000007"] == "missing"
