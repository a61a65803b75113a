"""Check permits and Hand over parcels: the algorithms, the atlas and the panel's page."""

import csv
from pathlib import Path

import pytest
from qgis.core import (
    QgsApplication,
    QgsExpressionContextUtils,
    QgsFeature,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProject,
    QgsReadWriteContext,
    QgsRenderContext,
    QgsVectorLayer,
)
from qgis.PyQt import sip

from himec_qgis.layers.atlas_layout import LAYOUT_NAME
from tests.plugin.helpers import (
    LARGE_KEY,
    MARKUP,
    PERMITS,
    count_pdf_pages,
    create_parcels,
    read_pdf_text,
    wait_until,
)

DATES = {"BEFORE_DATE": "2016", "AFTER_DATE": "2020-06-01"}


@pytest.fixture
def parcels():
    return QgsProject.instance().addMapLayer(create_parcels())


@pytest.fixture
def permits(tmp_path):
    path = tmp_path / "permits.csv"
    path.write_text(PERMITS, "utf-16")
    return str(path)


def list_categories(layer):
    renderer, context = layer.renderer().clone(), QgsRenderContext()
    context.expressionContext().appendScope(QgsExpressionContextUtils.layerScope(layer))
    renderer.startRender(context, layer.fields())
    labels = {item.ruleKey(): item.label() for item in renderer.legendSymbolItems()}
    categories = []
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        categories += [labels[key] for key in renderer.legendKeysForFeature(feature, context)]
    renderer.stopRender(context)
    return categories


def test_hand_over_writes_layer_table_and_restylable_atlas(
    processing, result, parcels, permits, tmp_path
):
    parameters = {"RESULT": result, "ZONES": parcels, "PERMITS": permits, "TITLE": MARKUP} | DATES
    outputs = processing.run("himec:handover", parameters | {"OUTPUT": str(tmp_path / "first")})
    assert list_categories(QgsVectorLayer(outputs["LAYER"])) == [
        "Changed",
        "Changed without a permit",
        "Not seen",
    ]
    table = QgsVectorLayer(outputs["TABLE"])
    assert next(table.getFeatures()).attributes()[:3] == ["007", "=1+1", str(LARGE_KEY)]
    assert count_pdf_pages(outputs["PDF"]) == 2
    text = read_pdf_text(outputs["PDF"])
    for expected in ("Parcel 007", f"Parcel {MARKUP}", "Permit B-1 of 2018-03-25", "Before: 2016"):
        assert expected in text

    project = QgsProject()
    project.read(outputs["PROJECT"])
    assert all(layer.isValid() for layer in project.mapLayers().values())
    layout = project.layoutManager().layoutByName(LAYOUT_NAME)
    layout.itemById("title").setText('County notice [% "page" %]')
    layout.saveAsTemplate(str(tmp_path / "notice.qpt"), QgsReadWriteContext())
    sip.delete(project)
    parameters |= {"TEMPLATE": str(tmp_path / "notice.qpt"), "OUTPUT": str(tmp_path / "second")}
    restyled = processing.run("himec:handover", parameters)["PDF"]
    assert "County notice 2" in read_pdf_text(restyled)
    assert Path(restyled).read_bytes().count(b"/DCTDecode") >= 4


def test_hand_over_refuses_a_directory_with_files(processing, result, parcels, tmp_path):
    parameters = {"RESULT": result, "ZONES": parcels, "OUTPUT": str(tmp_path)}
    with pytest.raises(QgsProcessingException, match="new or empty folder"):
        processing.run("himec:handover", parameters)


@pytest.mark.single_qgis
def test_cancel_while_drawing_pages_leaves_no_output(panel, result, parcels, tmp_path):
    page = panel.hand_over
    page.progress.valueChanged.connect(
        lambda percent: page.status.text().startswith("Drawing") and page.cancel_button.click()
    )
    page.run_button.click()
    wait_until(page.run_button.isEnabled)
    assert page.status.text() == "Cancelled."
    assert not list(tmp_path.glob("*_parcels_*"))


def test_check_permits_matches_a_point_layer(processing, result, tmp_path):
    footprints = QgsVectorLayer(f"{result.source()}|layername=footprints")
    building = next(footprints.getFeatures())
    fields = "field=permit:string&field=status:string"
    points = QgsVectorLayer(f"Point?crs=EPSG:32631&{fields}", "points", "memory")
    point = QgsFeature(points.fields())
    point.setAttributes(["B-1", "Refused"])
    point.setGeometry(building.geometry().pointOnSurface())
    points.dataProvider().addFeature(point)
    parameters = {"RESULT": result, "PERMITS": points, "OUTPUT": str(tmp_path / "checked.csv")}
    first_output = {"OUTPUT": str(tmp_path / "refused.csv")}
    assert processing.run("himec:checkpermits", parameters | first_output)["PERMITTED"] == 0
    processing.run("himec:checkpermits", parameters | {"PERMIT_STATUS": "none"})
    with (tmp_path / "checked.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["permit"] == "permitted"]
    assert [(row["building"], row["note"]) for row in rows] == [(str(building.id()), "Permit B-1.")]


@pytest.mark.single_qgis
def test_summarise_zones_writes_permit_counts_to_xlsx(
    processing, result, parcels, permits, tmp_path
):
    output = str(tmp_path / "zones.xlsx")
    algorithm = QgsApplication.processingRegistry().algorithmById("himec:summarisezones")
    definition = algorithm.parameterDefinition("OUTPUT")
    assert definition.isSupportedOutputValue(output, QgsProcessingContext())[0]
    parameters = {"RESULT": result, "ZONES": parcels, "PERMITS": permits, "OUTPUT": output}
    processing.run("himec:summarisezones", parameters | DATES)
    north = next(QgsVectorLayer(output).getFeatures())
    assert (north["apn"], north["deed"]) == ("007", str(LARGE_KEY))
    assert north["permitted"] == north["built"] + north["removed"] > 0
