import pytest
from qgis.core import (
    NULL,
    QgsFeature,
    QgsGeometry,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsVectorLayer,
)

from tests.plugin.helpers import read_captions


@pytest.fixture
def districts():
    layer = QgsVectorLayer(
        "Polygon?crs=EPSG:4326&field=name:string&field=built:integer", "districts", "memory"
    )
    for name, south, north in (("north", 0.903, 0.91), ("south", 0.9, 0.903), ("far", 5, 6)):
        feature = QgsFeature(layer.fields())
        feature.setAttributes([name, 1990])
        ring = f"2.99 {south}, 3.01 {south}, 3.01 {north}, 2.99 {north}, 2.99 {south}"
        feature.setGeometry(QgsGeometry.fromWkt(f"POLYGON(({ring}))"))
        layer.dataProvider().addFeature(feature)
    return layer


def test_summarise_zones_keeps_fields_and_adds_counts(processing, result, districts):
    parameters = {"RESULT": result, "ZONES": districts, "OUTPUT": "TEMPORARY_OUTPUT"}
    output = processing.run("himec:summarisezones", parameters)["OUTPUT"]
    zones = output if isinstance(output, QgsVectorLayer) else QgsVectorLayer(output)
    rows = [
        [zone[name] for name in ("name", "built", "built_2", "removed")]
        for zone in zones.getFeatures()
    ]
    assert rows[:2] == [["north", 1990, 3, 0], ["south", 1990, 8, 3]]
    assert rows[2] == ["far", 1990, NULL, NULL]


def test_summarise_zones_never_replaces_result_layers(processing, result, districts):
    def summarise(output):
        parameters = {"RESULT": result, "ZONES": districts, "OUTPUT": output}
        return processing.run("himec:summarisezones", parameters)["OUTPUT"]

    table = f"ogr:dbname='{result.source()}' table=\"{{}}\" (geom)".format
    for output in (table("tiles"), table("Footprints")):
        with pytest.raises(QgsProcessingException, match="not an earlier output"):
            summarise(output)
    assert summarise(result.source()).endswith("|layername=zone_summary")
    assert QgsVectorLayer(summarise(table("zones"))).featureCount() == districts.featureCount()
    assert len(read_captions(f"{result.source()}|layername=tiles")) == 12


def test_change_report_escapes_title_and_requires_result_layer(
    processing, result, districts, tmp_path
):
    parameters = {"RESULT": result.source(), "TITLE": "Åby <1>", "OUTPUT": str(tmp_path / "r.html")}
    processing.run("himec:changereport", parameters)
    assert "<h1>Åby &lt;1&gt;</h1>" in (tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(QgsProcessingException, match="GeoPackage that HIMEC wrote"):
        processing.run("himec:changereport", parameters | {"RESULT": districts})


def test_summarise_zones_registers_one_layer_to_load(processing, result, districts):
    context = QgsProcessingContext()
    output = QgsProcessingOutputLayerDefinition("TEMPORARY_OUTPUT", QgsProject.instance())
    parameters = {"RESULT": result, "ZONES": districts, "OUTPUT": output}
    outputs = processing.run(
        "himec:summarisezones", parameters, context=context, is_child_algorithm=True
    )
    assert list(context.layersToLoadOnCompletion()) == [outputs["OUTPUT"]]
