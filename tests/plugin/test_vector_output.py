"""The OUTPUT of the algorithms that copy features: zone summaries and similar tiles."""

import csv
import json
import shutil
import zipfile

import pytest
from osgeo import gdal, ogr
from qgis.core import (
    QgsFeature,
    QgsGeometry,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsVectorLayer,
)

from himec_qgis.layers.memory import fields_of
from himec_qgis.processing.find_similar_tiles import OUTPUT_SCHEMA as SIMILAR_SCHEMA
from himec_qgis.processing.summarise_zones import OUTPUT_SCHEMA as ZONES_SCHEMA
from himec_qgis.processing.vector_destination import resolve_destination
from himec_qgis.processing.vector_output import FeatureTable, write_table

LARGE_KEY = 120340560780901237
POLYGON = {
    "type": "Polygon",
    "coordinates": [[[2.99, 0.9], [3.01, 0.9], [3.01, 0.91], [2.99, 0.91], [2.99, 0.9]]],
}


def write_geojson(path, members):
    features = [{"type": "Feature", "geometry": POLYGON} | member for member in members]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return str(path)


def read_rows(path, table=0):
    dataset = ogr.Open(str(path))
    return [feature.items() for feature in dataset.GetLayer(table)]


def list_tables(path):
    dataset = ogr.Open(str(path))
    return sorted(layer.GetName() for layer in dataset)


def write_corrections(path, corrections):
    """Write a table with the fields of Find similar tiles, without running the model."""
    types = {"tile_id": "integer", "correction": "string(0)", "rank": "integer"}
    fields, features = fields_of(types | {"likeness": "double"}), []
    for correction in corrections:
        features.append(QgsFeature(fields))
        features[-1].setAttributes([0, correction, 1, -0.5])
        features[-1].setGeometry(QgsGeometry.fromWkt("POINT(500000 0)"))
    layer = QgsVectorLayer("Point?crs=EPSG:32631", "", "memory")
    table = FeatureTable(features, fields, layer.wkbType(), layer.crs())
    write_table(table, resolve_destination(str(path), SIMILAR_SCHEMA))


@pytest.fixture
def city(tmp_path):
    members = [{"properties": {"name": "Peñón"}}]
    source, path = write_geojson(tmp_path / "parcels.geojson", members), tmp_path / "city.gpkg"
    gdal.VectorTranslate(str(path), source, layerName="parcels")
    gdal.VectorTranslate(str(path), source, layerName="city", accessMode="update")
    return path


@pytest.fixture
def summarise(processing, result):
    def run_algorithm(zones, output, **options):
        parameters = {"RESULT": result, "ZONES": str(zones), "OUTPUT": output}
        return processing.run("himec:summarisezones", parameters, **options)["OUTPUT"]

    return run_algorithm


def test_summary_is_added_to_the_geopackage_of_its_zones(summarise, city):
    context = QgsProcessingContext()
    definition = QgsProcessingOutputLayerDefinition(str(city), QgsProject.instance())
    zones = f"{city}|layername=parcels"
    output = summarise(zones, definition, context=context, is_child_algorithm=True)
    assert list_tables(city) == ["city", "parcels", "zone_summary"]
    assert read_rows(city, "city") == read_rows(city, "parcels") == [{"name": "Peñón"}]
    assert list(context.layersToLoadOnCompletion()) == [output]
    assert [zone["built"] for zone in QgsVectorLayer(output).getFeatures()] == [11]


def test_similar_tiles_are_added_to_an_existing_geopackage(processing, result, city):
    for count in (3, 2):
        parameters = {"RESULT": result, "TILE_ID": 8, "COUNT": count, "OUTPUT": str(city)}
        processing.run("himec:findsimilartiles", parameters)
    assert list_tables(city) == ["city", "parcels", "similar_tiles"]
    assert sorted(row["rank"] for row in read_rows(city, "similar_tiles")) == [1, 2]


@pytest.mark.parametrize(
    "template",
    [
        "ogr:dbname='{0}/city.gpkg' table=\"Parcels\" (geom)",
        "{0}/city.gpkg|layername=parcels",
        "{0}/parcels.geojson",
        "{0}/notes.gpkg",
        "{0}/notes.csv",
        "{0}/notes.shp",
    ],
)
def test_resolve_destination_refuses_user_data(city, template):
    for suffix in ("gpkg", "csv", "dbf"):
        (city.parent / f"notes.{suffix}").write_text("owner,phone\nA,1\n")
    with pytest.raises(QgsProcessingException, match="not an earlier output"):
        resolve_destination(template.format(city.parent), ZONES_SCHEMA)


def test_output_without_a_suffix_keeps_the_other_tables(city):
    write_corrections(city.with_suffix(""), ["A barn."])
    assert list_tables(city) == ["city", "parcels", "similar_tiles"]


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "fgb", "csv", "xlsx", "sqlite"])
def test_write_table_replaces_an_earlier_output(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_corrections(path, ["first"])
    write_corrections(path, ["second"])
    assert list_tables(path) == ["out"]
    assert [row["correction"] for row in read_rows(path)] == ["second"]


def test_failed_table_copy_keeps_the_earlier_output(city):
    resource = pytest.importorskip("resource")
    write_corrections(city, ["first"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # The staged table fits this limit, but not together with the file's other tables.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000 + city.stat().st_size - 20_000, limits[1]))
    try:
        with pytest.raises(QgsProcessingException, match="cannot be written"):
            write_corrections(city, ["x" * 1_000_000])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [row["correction"] for row in read_rows(city, "similar_tiles")] == ["first"]


def test_csv_output_escapes_formulas(tmp_path):
    write_corrections(
        tmp_path / "out.csv", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-2", "a=b"]
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'\t=1", "-2", "a=b"]
    assert [row["correction"] for row in rows] == expected
    assert float(rows[0]["likeness"]) == -0.5


@pytest.mark.parametrize(("suffix", "formula_markup"), [("xlsx", b"<f>"), ("ods", b":formula=")])
def test_workbook_output_has_no_formula_cells(tmp_path, suffix, formula_markup):
    write_corrections(tmp_path / f"out.{suffix}", ["=1+1", "of:=1+1"])
    with zipfile.ZipFile(tmp_path / f"out.{suffix}") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"=1+1" in content
    assert formula_markup not in content


def test_geojson_output_is_wgs84(tmp_path):
    write_corrections(tmp_path / "out.geojson", ["A barn."])
    collection = json.loads((tmp_path / "out.geojson").read_text("utf-8"))
    assert "crs" not in collection
    assert collection["features"][0]["geometry"]["coordinates"] == pytest.approx([3, 0])


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_summary_keeps_every_zone_field(summarise, tmp_path, suffix):
    properties = {"key": LARGE_KEY, "listed": True, "lots": [1, 2], "sold": "2020-01-02"}
    properties |= {"geom": "a", "fid": "b", "Name": "c", "name": "d"}
    members = [{"id": LARGE_KEY + 1, "properties": properties}, {"id": 7, "properties": {}}]
    output = summarise(write_geojson(tmp_path / "z.geojson", members), f"{tmp_path}/o.{suffix}")
    empty, filled = sorted(QgsVectorLayer(output).getFeatures(), key=lambda zone: zone["id"])
    assert [empty["id"], filled["id"], filled["key"]] == [7, LARGE_KEY + 1, LARGE_KEY]
    assert [filled[name] for name in ("geom", "fid", "Name", "name_2")] == list("abcd")
    assert filled["listed"] is True
    assert filled["lots"] in ([1, 2], "[1, 2]")
    assert filled["sold"].toPyDate().isoformat() == "2020-01-02"
    null_row = next(row for row in read_rows(output) if row["id"] == 7)
    assert [null_row[name] for name in ("key", "listed", "lots", "sold")] == [None] * 4


def test_summary_keeps_primary_key_binary_and_date_time(summarise, tmp_path):
    members = [{"id": 41, "properties": {"surveyed": "2020-01-02T03:04:05+02:00"}}]
    source, zones = write_geojson(tmp_path / "z.geojson", members), str(tmp_path / "z.gpkg")
    dataset = gdal.VectorTranslate(zones, source, options="-preserve_fid -lco FID=parcel_id")
    dataset.ExecuteSQL("ALTER TABLE z ADD COLUMN scan BLOB DEFAULT x'00ff'")
    del dataset
    expected = next(QgsVectorLayer(zones).getFeatures())
    zone = next(QgsVectorLayer(summarise(zones, str(tmp_path / "o.gpkg"))).getFeatures())
    assert zone["parcel_id"] == 41
    assert bytes(zone["scan"]) == b"\x00\xff"
    assert zone["surveyed"] == expected["surveyed"]


def test_summary_reads_a_zipped_utf8_shapefile_without_cpg(summarise, city, tmp_path):
    directory = tmp_path / "export" / "data"
    directory.mkdir(parents=True)
    source = str(tmp_path / "parcels.geojson")
    gdal.VectorTranslate(str(directory / "p.shp"), source, options="-lco ENCODING=UTF-8")
    (directory / "p.cpg").unlink()
    archive = shutil.make_archive(str(tmp_path / "export"), "zip", directory.parent)
    output = summarise(archive, str(tmp_path / "o.gpkg"))
    assert [row["name"] for row in read_rows(output)] == ["Peñón"]
