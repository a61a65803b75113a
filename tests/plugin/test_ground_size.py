import pytest
from osgeo import gdal
from qgis.core import QgsGeometry, QgsRectangle, QgsVectorLayer

from himec_qgis.layers.buildings import BuildingStore

FEET = 'LOCAL_CS["Site grid",UNIT["foot",0.3048]]'


def sum_areas(path, tile_filter="TRUE"):
    tiles = QgsVectorLayer(str(path)).getFeatures(tile_filter)
    return sum(tile["area_m2"] for tile in tiles)


@pytest.mark.parametrize(
    ("wkt", "meters_per_unit"), [(FEET, 0.3048), ("", 1)], ids=["feet", "none"]
)
def test_describe_gives_true_areas_without_a_crs_on_earth(
    processing, pair, command_output, tmp_path, wkt, meters_per_unit
):
    parameters = {"OUTPUT": str(tmp_path / "out.gpkg")}
    pixel_size = 0.25 / meters_per_unit
    for role, source in zip(("BEFORE", "AFTER"), pair):
        parameters[role] = str(tmp_path / f"{role}.tif")
        dataset = gdal.Translate(
            parameters[role], str(source), srcWin=[256, 0, 256, 256], width=512, height=512
        )
        dataset.SetProjection(wkt)
        dataset.SetGeoTransform([1000, pixel_size, 0, 2000, 0, -pixel_size])
        del dataset
    outputs = processing.run("himec:describechanges", parameters)
    expected = sum_areas(command_output, "tile_id = 1")
    assert sum_areas(outputs["OUTPUT"]) == pytest.approx(expected, rel=0.05)

    store = BuildingStore(parameters["OUTPUT"], "footprints")
    square = QgsRectangle(1001, 1989, 1011, 1999)
    fid = store.add_building(QgsGeometry.fromRect(square), "appeared")
    expected = square.area() * meters_per_unit**2
    assert store.layer.getFeature(fid)["area_m2"] == pytest.approx(expected, abs=0.1)
