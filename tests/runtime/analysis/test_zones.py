import datetime
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import nanoarrow
import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from model_runtime import ChangeRun, HimecError, save_changes, summarise_zones
from model_runtime.datasets.synthetic.scene import CRS
from model_runtime.geo.features import Features, column_of
from model_runtime.geo.frames import reproject_shapes
from tests.support.rasters import map_box, read_features, review, write_shapes

NORTH, SOUTH = map_box(0, 0, 1024, 384), map_box(0, 384, 1024, 768)
LARGE_KEY = 120340560780901237
SUFFIXES = [".gpkg", ".geojson", ".fgb", ".shp"]


def write_geojson(path, members):
    """Write one feature for each dictionary of `members`, all with the geometry NORTH."""
    geometry = reproject_shapes(np.array([NORTH]), CRS, "EPSG:4326")[0].__geo_interface__
    features = [{"type": "Feature", "geometry": geometry, "properties": {}} | m for m in members]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8")
    return path


def write_named_zones(path, names, **options):
    columns = {"name": column_of(names, str)}
    shapes = shapely.to_wkb([NORTH, SOUTH][: len(names)])
    Features(CRS, shapes, columns).write(path, path.stem, **options)
    return path


def read_columns(path):
    """Return each field's exact values, which NumPy cannot hold for integers with nulls."""
    with pyogrio.raw.open_arrow(path, read_geometry=False, datetime_as_string=True) as (_, stream):
        table = nanoarrow.Array(stream)
    return {column.schema.name: column.to_pylist() for column in table.iter_children()}


def query(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


@pytest.fixture
def summarise(result, tmp_path):
    def summarise(shapes, crs=CRS):
        zones = write_shapes(tmp_path / "zones.gpkg", shapes, crs)
        summarise_zones(result, zones, tmp_path / "out.gpkg", overwrite=True)
        return read_features(tmp_path / "out.gpkg")

    return summarise


@given(st.integers(1, 1023), st.integers(1, 767))
def test_zones_that_share_out_the_ground_share_out_the_buildings(summarise, records, x, y):
    zones = summarise([map_box(0, 0, x, y), map_box(x, 0, 1024, y), map_box(0, y, 1024, 768)])
    assert [sum(zone[name] for zone in zones) for name in ("built", "removed")] == [11, 3]
    area = sum(each.area_m2 for record in records for each in record.footprints)
    assert sum(zone["built_m2"] + zone["removed_m2"] for zone in zones) == pytest.approx(area)


def test_a_parcel_gets_only_the_captions_of_its_own_buildings(summarise, records):
    with_house, without = summarise([map_box(384, 0, 444, 128), map_box(256, 128, 512, 256)])
    assert (with_house["built"], with_house["captions"]) == (1, f"1 tile: {records[1].caption}")
    assert (without["built"], without["captions"]) == (0, None)


def test_ground_that_was_not_described_is_not_called_unchanged(summarise):
    shapes = np.array([map_box(512, 0, 1536, 256), map_box(5000, 0, 5100, 100), None])
    half, outside, blank = summarise(reproject_shapes(shapes, CRS, "EPSG:4326"), "EPSG:4326")
    assert [zone["described"] for zone in (half, outside, blank)] == [0.5, 0, 0]
    assert (half["built"], np.isnan(outside["built"])) == (1, True)


def test_the_review_counts_and_its_words_are_never_a_formula(summarise, result):
    review(result, {1: "=1+1", 3: "rejected", 8: "rejected", 10: "accepted"})
    north, south = summarise([NORTH, SOUTH])
    assert (north["built"], north["captions"]) == (2, "1 tile: =1+1")
    assert (south["built"], south["removed"]) == (8, 0)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_zones_keep_their_own_fields(himec, result, tmp_path, suffix):
    columns = {
        "name": column_of(["Åby 北", None], str),
        "built": column_of([1987, None], np.int32),
        "fid": column_of(["a", "a"], str),
    }
    shapes = shapely.to_wkb([NORTH, shapely.multipolygons([SOUTH, map_box(0, 900, 9, 909)])])
    Features(CRS, shapes, columns).write(tmp_path / "zones.shp", "zones")
    output = tmp_path / f"out{suffix}"
    assert himec("zones", result, tmp_path / "zones.shp", "-o", output)[0] == 0
    zones = sorted(read_features(output), key=lambda zone: zone["built_2"])
    assert [(zone["name"], zone["built_2"]) for zone in zones] == [("Åby 北", 3), (None, 8)]
    assert (zones[0]["built"], np.isnan(zones[1]["built"])) == (1987, True)
    assert "--overwrite" in himec("zones", result, tmp_path / "zones.shp", "-o", output)[2]


def test_the_summary_can_join_the_result_in_its_file(result, tmp_path):
    summarise_zones(result, write_shapes(tmp_path / "zones.fgb", [NORTH]), result)
    assert {"tiles", "footprints", "zone_summary"} <= set(pyogrio.list_layers(result)[:, 0])


def test_refusals_name_their_cause(pair, result, tmp_path):
    zones, output = write_shapes(tmp_path / "zones.fgb", [NORTH]), tmp_path / "out.fgb"
    far = write_shapes(tmp_path / "far.gpkg", [map_box(9000, 0, 9100, 100)])
    bare = save_changes(
        ChangeRun(*pair, extent=NORTH.bounds, footprints=False), tmp_path / "b.gpkg"
    )
    for arguments, cause in [
        ((result, far, output), "No polygon"),
        ((far, zones, output), "not a GeoPackage that HIMEC wrote"),
        ((bare.output, zones, output), "has no footprints"),
        ((result, zones, zones), "the zones' own file"),
    ]:
        with pytest.raises(HimecError, match=cause):
            summarise_zones(*arguments, overwrite=True)
    assert not output.exists()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_summary_keeps_integers_booleans_and_reserved_names(result, tmp_path, suffix):
    properties = {"key": LARGE_KEY, "listed": True, "geom": "a", "fid": "b", "Name": "c"}
    properties |= {"name": "d", "name_2": "e", "OGC_FID": 5}
    members = [{"properties": properties}, {"properties": {"key": LARGE_KEY + 1}}, {}]
    output = tmp_path / f"out{suffix}"
    summarise_zones(result, write_geojson(tmp_path / "z.geojson", members), output)
    columns = read_columns(output)
    assert set(columns["key"]) == {LARGE_KEY, LARGE_KEY + 1, None}
    index = columns["key"].index(LARGE_KEY)
    assert columns["listed"][index] is True
    assert columns["listed"].count(None) == 2
    names = ["geom", "fid", "Name", "name_3", "name_2", "ogc_fid"]
    assert [columns[name][index] for name in names] == [*"abcde", 5]


@pytest.mark.filterwarnings("ignore:.*unregistered extension")
@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_summary_keeps_lists_dates_and_utc_offsets(result, tmp_path, suffix):
    times = ["2020-01-02T03:04:05.123+02:00", "2020-01-02T03:04:05.500-05:00"]
    first = {"lots": [1, LARGE_KEY], "owners": ["A, B", "C"], "flags": [True], "sold": "2020-01-02"}
    members = [{"properties": first | {"seen": times[0]}}, {"properties": {"seen": times[1]}}]
    output = tmp_path / f"out{suffix}"
    summarise_zones(result, write_geojson(tmp_path / "z.geojson", members), output)
    columns = read_columns(output)
    # A GeoPackage has no list type, and stores a list in a JSON field.
    parse = json.loads if suffix == ".gpkg" else list
    assert parse(columns["lots"][0]) == [1, LARGE_KEY]
    assert parse(columns["owners"][0]) == ["A, B", "C"]
    assert columns["sold"] == [datetime.date(2020, 1, 2), None]
    assert columns["seen"] == times
    assert pyogrio.read_info(output)["ogr_types"][3:5] == ["OFTDate", "OFTDateTime"]


def test_summary_keeps_binary_fields_or_refuses_a_shapefile(result, tmp_path):
    zones = write_shapes(tmp_path / "z.gpkg", [NORTH])
    query(zones, "ALTER TABLE z ADD COLUMN scan BLOB DEFAULT x'00ff'")
    summarise_zones(result, zones, tmp_path / "out.gpkg")
    assert query(tmp_path / "out.gpkg", "SELECT scan FROM zone_summary") == [(b"\x00\xff",)]
    with pytest.raises(HimecError, match="cannot hold the field 'scan'"):
        summarise_zones(result, zones, tmp_path / "out.shp")


@pytest.mark.parametrize("key", ["parcel_id", "fid"])
def test_summary_keeps_the_primary_key_of_each_zone(result, tmp_path, key):
    zones = tmp_path / "z.gpkg"
    columns = {key: column_of([41, LARGE_KEY], int), "name": column_of(["b", "a"], str)}
    features = Features(CRS, shapely.to_wkb([NORTH, SOUTH]), columns)
    features.write(zones, "z", layer_options={"FID": key})
    query(zones, "CREATE INDEX by_name ON z (name)")
    summarise_zones(result, zones, zones)
    rows = query(zones, f"SELECT {key}, name, built FROM zone_summary")
    assert rows == [(41, "b", 3), (LARGE_KEY, "a", 8)]


@pytest.mark.parametrize("ids", [[0, 1], [LARGE_KEY, 7], [3, None], ["a", "b"], [-1, 2]])
def test_summary_keeps_geojson_feature_ids(result, tmp_path, ids):
    zones = write_geojson(tmp_path / "z.geojson", [{"id": value} for value in ids])
    summarise_zones(result, zones, tmp_path / "out.gpkg")
    assert list(read_columns(tmp_path / "out.gpkg").items())[:-6] == [("id", ids)]


def test_summary_keeps_both_the_id_member_and_the_id_property(result, tmp_path):
    zones = write_geojson(tmp_path / "z.geojson", [{"id": "way/9", "properties": {"id": 4}}])
    summarise_zones(result, zones, tmp_path / "out.gpkg")
    assert query(tmp_path / "out.gpkg", "SELECT id, id_2 FROM zone_summary") == [(4, "way/9")]


@pytest.mark.parametrize(("encoding", "has_cpg"), [("UTF-8", False), ("CP1252", True)])
def test_shapefile_text_is_utf8_unless_declared(result, tmp_path, encoding, has_cpg):
    zones = write_named_zones(tmp_path / "z.shp", ["Peñón"], encoding=encoding)
    if not has_cpg:
        zones.with_suffix(".cpg").unlink()
    summarise_zones(result, zones, tmp_path / "out.gpkg")
    assert read_columns(tmp_path / "out.gpkg")["name"] == ["Peñón"]


def test_undeclared_legacy_encoding_is_refused(result, tmp_path):
    zones = write_named_zones(tmp_path / "z.shp", ["Peñón"], encoding="CP1252")
    zones.with_suffix(".cpg").unlink()
    with pytest.raises(HimecError, match=r"not UTF-8.*\.cpg"):
        summarise_zones(result, zones, tmp_path / "out.gpkg")


def test_zones_are_read_from_a_zip_subdirectory(result, tmp_path):
    (tmp_path / "export" / "año 1").mkdir(parents=True)
    write_named_zones(tmp_path / "export" / "año 1" / "z.shp", ["Peñón"])
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export")
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("__MACOSX/año 1/._z.shp", "metadata")
    summarise_zones(result, archive, tmp_path / "out.gpkg")
    assert query(tmp_path / "out.gpkg", "SELECT name, built FROM zone_summary") == [("Peñón", 3)]


def test_geojson_summary_is_wgs84(result, tmp_path):
    summarise_zones(result, write_shapes(tmp_path / "z.gpkg", [NORTH]), tmp_path / "out.geojson")
    (zone,) = read_features(tmp_path / "out.geojson")
    expected = reproject_shapes(np.array([NORTH]), CRS, "EPSG:4326")[0]
    assert zone["geometry"].bounds == pytest.approx(expected.bounds, abs=1e-6)


def test_flatgeobuf_summary_keeps_a_zone_without_geometry(result, tmp_path):
    summarise_zones(result, write_shapes(tmp_path / "z.gpkg", [NORTH, None]), tmp_path / "out.fgb")
    assert read_columns(tmp_path / "out.fgb")["built"] == [3, None]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overwrite_never_replaces_user_data(result, tmp_path, suffix):
    output = write_named_zones(tmp_path / f"zone_summary{suffix}", ["mine"])
    with pytest.raises(HimecError, match="is not a zone summary"):
        summarise_zones(result, write_shapes(tmp_path / "z.gpkg", [NORTH]), output, overwrite=True)
    assert read_columns(output) == {"name": ["mine"]}


def test_overwrite_keeps_a_summary_with_an_added_field(summarise, tmp_path):
    summarise([NORTH])
    query(tmp_path / "out.gpkg", "ALTER TABLE zone_summary ADD COLUMN notes TEXT")
    with pytest.raises(HimecError, match="has added fields"):
        summarise([SOUTH])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overwrite_replaces_a_summary_of_a_summary(result, tmp_path, suffix):
    zones, output = tmp_path / "first.gpkg", tmp_path / f"out{suffix}"
    summarise_zones(result, write_shapes(tmp_path / "z.gpkg", [NORTH]), zones)
    summarise_zones(result, zones, output)
    summarise_zones(result, write_shapes(tmp_path / "z.gpkg", [SOUTH]), output, overwrite=True)
    assert read_columns(output)["built"] == [8]


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb"])
def test_overwrite_on_a_full_disk_keeps_the_earlier_summary(result, tmp_path, suffix):
    resource = pytest.importorskip("resource")
    output = tmp_path / f"out{suffix}"
    summarise_zones(result, write_named_zones(tmp_path / "first.gpkg", ["first"]), output)
    zones = write_named_zones(tmp_path / "second.gpkg", ["x" * 1_000_000])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(HimecError, match="cannot be written"):
            summarise_zones(result, zones, output, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_columns(output)["name"] == ["first"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"Feature"', '"feature"', 'is not "Feature"'), ('"id": 9', '"id": 9,', "not valid JSON")],
)
def test_geojson_with_unreliable_ids_is_refused(result, tmp_path, old, new, cause):
    zones = write_geojson(tmp_path / "z.geojson", [{"id": 4}, {"id": 9}])
    zones.write_text(zones.read_text().replace(old, new, 1))
    with pytest.raises(HimecError, match=cause):
        summarise_zones(result, zones, tmp_path / "out.gpkg")


def test_summary_keeps_the_ids_of_a_zipped_geojson(result, tmp_path):
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        archive.write(write_geojson(tmp_path / "z.geojson", [{"id": 4}, {"id": 9}]), "z.geojson")
    summarise_zones(result, tmp_path / "z.zip", tmp_path / "out.gpkg")
    assert read_columns(tmp_path / "out.gpkg")["id"] == [4, 9]
