import sqlite3
import struct
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely
from rasterio.crs import CRS

from model_runtime.core.errors import InvalidVectorError
from model_runtime.datasets.synthetic import scene
from model_runtime.geo import frames
from model_runtime.pipeline.register import source
from model_runtime.pipeline.register.source import RegisterInput, RegisterReader
from tests.support.rasters import create_map_box, write_shapes

GRID_CRS = CRS.from_string(scene.CRS)
HOUSES = np.array([create_map_box(x, 10, x + 20, 30) for x in (10, 50, 90)])


def write_register(path, shapes=HOUSES, crs=scene.CRS, **fields):
    columns = [np.array(values) for values in fields.values()]
    geometries = shapely.to_wkb(shapes)
    pyogrio.raw.write(path, geometries, columns, list(fields), geometry_type="Polygon", crs=crs)
    return path


def read_register(path, **options):
    batches = RegisterReader(RegisterInput(path, **options)).iterate_batches(GRID_CRS)
    polygons, ids = zip(*batches, strict=True)
    return np.concatenate(polygons), np.concatenate(ids).tolist()


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "geojsonl"])
def test_reader_reprojects_each_format_in_batches(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(source, "BATCH_SIZE", 2)
    in_degrees = frames.reproject_shapes(HOUSES, GRID_CRS, frames.WGS84)
    names = np.array(["007", "Ö8", "9"], object)
    path = write_register(tmp_path / f"r.{suffix}", in_degrees, frames.WGS84, BLDG_ID=names)
    polygons, ids = read_register(path)
    assert shapely.hausdorff_distance(polygons, HOUSES).max() < 0.02
    assert ids == ["007", "Ö8", "9"]


@pytest.mark.parametrize(
    ("id_field", "expected"),
    [(None, ["1", "2", "3"]), ("FID", ["1", "2", "3"]), ("key", ["10000000000", "5", "6.5"])],
)
def test_reader_selects_the_id(tmp_path, id_field, expected):
    path = write_register(tmp_path / "r.gpkg", Key=[1e10, 5, 6.5])
    assert read_register(path, id_field=id_field)[1] == expected


def test_reader_names_the_fields_for_an_unknown_id_field(tmp_path):
    with pytest.raises(InvalidVectorError, match="no field 'number'; its fields are Key"):
        read_register(write_register(tmp_path / "r.gpkg", Key=[1, 2, 3]), id_field="number")


def test_reader_repairs_splits_and_skips_geometries(tmp_path):
    bow_tie = shapely.Polygon(shapely.get_coordinates(HOUSES[0])[[0, 1, 3, 2]])
    collection = shapely.GeometryCollection([shapely.multipolygons(HOUSES[1:]), HOUSES[0].centroid])
    shapes = [bow_tie, None, collection, HOUSES[0].exterior, shapely.force_3d(HOUSES[0], 9)]
    reader = RegisterReader(RegisterInput(write_shapes(tmp_path / "r.gpkg", shapes)))
    ((polygons, ids),) = reader.iterate_batches(GRID_CRS)
    assert shapely.area(polygons).tolist() == [25, 25, 100, 100, 100]
    assert ids == ["1", "1", "3", "3", "5"]
    assert reader.skipped_count == 2


def test_reader_linearizes_arcs(tmp_path):
    path = write_shapes(tmp_path / "r.gpkg", HOUSES[:1], layer_options={"SPATIAL_INDEX": "NO"})
    header = b"GP\x00\x01" + struct.pack("<i", GRID_CRS.to_epsg())
    circle = struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, 0, 0, 20, 0, 0, 0)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE r SET geom = ?", (header + circle,))
    assert read_register(path)[0][0].area == pytest.approx(100 * np.pi, rel=0.01)


def test_reader_keeps_a_building_outside_the_domain_of_the_crs(tmp_path):
    shapes = [shapely.box(3, 1, 3.001, 1.001), shapely.box(3, 95, 4, 96)]
    polygons, _ = read_register(write_shapes(tmp_path / "r.gpkg", shapes, frames.WGS84))
    assert shapely.is_missing(polygons).tolist() == [False, True]
