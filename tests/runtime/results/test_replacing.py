"""Replacing one table of a GeoPackage, or one single-layer file."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

from model_runtime import HimecError
from model_runtime.core.atomic import create_staging_directory
from model_runtime.geo import filesystem, geopackage
from model_runtime.geo.features import Features, column_of
from model_runtime.geo.vector_files import replace_file
from tests.support.rasters import read_features, write_raster

CUSTOM_CRS = "+proj=tmerc +lon_0={} +x_0=500000 +datum=WGS84"


def write_layer(path, layer, count, crs="EPSG:32631"):
    boxes = shapely.to_wkb([shapely.box(10 * i, 0, 10 * i + 9, 9) for i in range(count)])
    features = Features(crs, boxes, {"number": column_of(range(count), np.int32)})
    replace_file(features, path, layer, path.parent)
    return path


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def city(tmp_path):
    path = write_layer(tmp_path / "city.gpkg", "parcels", 2, CUSTOM_CRS.format(20.1))
    write_layer(path, "summary", 3)
    return write_layer(path, "summary", 5, CUSTOM_CRS.format(31.7))


def test_replace_file_keeps_other_tables(city):
    assert [len(read_features(city, layer)) for layer in ("parcels", "summary")] == [2, 5]


@pytest.mark.parametrize(("layer", "longitude"), [("parcels", "20.1"), ("summary", "31.7")])
def test_replace_file_keeps_custom_crss_distinct(city, layer, longitude):
    assert longitude in pyogrio.read_info(city, layer=layer)["crs"]


def test_replace_file_gives_geometries_the_srs_id_of_their_table(city):
    expected = execute_sql(city, "SELECT srs_id FROM gpkg_contents WHERE table_name = 'summary'")
    assert execute_sql(city, "SELECT count(*) FROM gpkg_contents GROUP BY srs_id") == [(1,), (1,)]
    (header,) = execute_sql(city, "SELECT DISTINCT substr(geom, 5, 4) FROM summary")[0]
    assert [(int.from_bytes(header, "little"),)] == expected


def test_replace_file_copies_a_spatial_index_that_follows_edits(city):
    execute_sql(city, "DELETE FROM summary WHERE number < 3")
    assert execute_sql(city, "SELECT minx FROM rtree_summary_geom ORDER BY 1") == [(30,), (40,)]


def test_replace_file_leaves_no_dangling_reference(city):
    assert execute_sql(city, "PRAGMA foreign_key_check") == []


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_replace_file_restores_the_journal_mode(city, mode):
    execute_sql(city, f"PRAGMA journal_mode = {mode}")
    write_layer(city, "summary", 1)
    assert execute_sql(city, "PRAGMA journal_mode") == [(mode,)]


def test_replace_file_adds_a_table_to_a_raster_geopackage(pixels, tmp_path):
    path = write_raster(tmp_path / "image.gpkg", pixels[0][:256, :256], tile_format="PNG")
    assert len(read_features(write_layer(path, "summary", 3), "summary")) == 3
    with rasterio.open(path) as dataset:
        assert (dataset.read(1) == pixels[0][:256, :256, 0]).all()


def test_replace_file_keeps_the_earlier_table_when_the_last_statement_fails(city):
    execute_sql(
        city,
        "CREATE TRIGGER refuse BEFORE INSERT ON gpkg_ogr_contents "
        "BEGIN SELECT RAISE(ABORT, 'refused'); END",
    )
    with pytest.raises(HimecError, match="cannot be written: refused"):
        write_layer(city, "summary", 1)
    assert len(read_features(city, "summary")) == 5


@pytest.mark.parametrize(
    "damage", ["DROP TABLE rtree_summary_geom", "DELETE FROM rtree_summary_geom WHERE id = 2"]
)
def test_check_spatial_index_refuses_an_incomplete_index(city, damage):
    execute_sql(city, damage)
    with pytest.raises(HimecError, match="spatial index"):
        geopackage.check_spatial_index(city, "summary", city)


def test_replace_file_deletes_obsolete_side_files_of_a_shapefile(tmp_path):
    path = write_layer(tmp_path / "out.shp", "out", 2)
    path.with_suffix(".qix").touch()
    write_layer(path, "out", 3, crs=None)
    assert sorted(read_directory(tmp_path)) == ["out.cpg", "out.dbf", "out.shp", "out.shx"]


@pytest.mark.skipif(os.name != "nt", reason="only Windows locks open files")
@pytest.mark.parametrize("suffix", [".shp", ".dbf"])
def test_replace_file_changes_no_part_of_an_open_shapefile(tmp_path, suffix):
    path = write_layer(tmp_path / "out.shp", "out", 2)
    expected = read_directory(tmp_path)
    with path.with_suffix(suffix).open("rb"), pytest.raises(HimecError, match="is open in another"):
        write_layer(path, "out", 3, "EPSG:32632")
    assert read_directory(tmp_path) == expected


@pytest.mark.posix
def test_staging_directory_has_default_permissions(tmp_path):
    (tmp_path / "plain").mkdir()
    with create_staging_directory(tmp_path) as directory:
        assert directory.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.posix
@pytest.mark.parametrize(
    ("filesystem_type", "expected"), [("nfs4", "delete"), ("cifs", "delete"), ("ext4", "wal")]
)
def test_wal_is_enabled_only_on_local_drives(tmp_path, monkeypatch, filesystem_type, expected):
    (share := tmp_path / "team share").mkdir()
    path = write_layer(share / "city.gpkg", "parcels", 1)
    (mounts := tmp_path / "mounts").write_text(
        f"disk / xfs rw 0 0\nserver {tmp_path}/team\\040share {filesystem_type} rw 0 0\n", "utf-8"
    )
    monkeypatch.setattr(filesystem, "LINUX_MOUNT_TABLE", mounts)
    with geopackage.enable_wal(path):
        assert execute_sql(path, "PRAGMA journal_mode") == [(expected,)]


@pytest.mark.skipif(os.name != "nt", reason="drive types exist only on Windows")
def test_a_local_windows_drive_is_not_a_network_drive(tmp_path):
    assert not filesystem.is_on_network_drive(tmp_path / "out.gpkg")
