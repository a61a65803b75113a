import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

from model_runtime import ChangeRun, save_changes
from model_runtime.datasets.synthetic.scene import CRS
from model_runtime.geo import frames
from model_runtime.results.schema import FIELDS
from tests.support.rasters import (
    read_features,
    write_raster,
)
from tests.support.saving import ONE_TILE, read_footprints, read_metadata


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp", ".GPKG", ".SHP"])
def test_save_stores_every_field_in_every_format(run, records, tmp_path, suffix):
    path = tmp_path / f"ändringar 变化{suffix}"
    save_changes(run, path)
    crs = rasterio.CRS.from_string("EPSG:4326" if suffix == ".geojson" else CRS)
    for feature, record in zip(read_features(path), records, strict=True):
        assert {name: feature[name] for name in FIELDS["tiles"]} == {
            name: getattr(record, name) for name in FIELDS["tiles"]
        }
        expected_outline = frames.reproject_shapes(
            record.geometry, rasterio.CRS.from_string(CRS), crs
        )
        assert feature["geometry"].hausdorff_distance(expected_outline) < 1e-7
    assert pyogrio.read_info(path, layer=0)["crs"] == crs.to_string()
    assert {file.stem for file in tmp_path.iterdir()} <= {path.stem, f"{path.stem}_footprints"}
    expected = [footprint for record in records for footprint in record.footprints]
    assert read_footprints(path) == sorted(
        (footprint.tile_id, footprint.change, footprint.area_m2, footprint.confidence)
        for footprint in expected
    )


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp"])
def test_save_stores_nulls_for_tiles_without_data(pair, pixels, tmp_path, suffix):
    after = pixels[1][:256, :512].copy()
    after[:, 256:] = 0
    path = tmp_path / f"out{suffix}"
    summary = save_changes(ChangeRun(pair[0], write_raster(tmp_path / "b.tif", after)), path)
    nulls = " AND ".join(
        f"{name} IS NULL" for name in ("caption", "changed", "p_change", "kind", "appeared")
    )
    assert pyogrio.raw.read(path, layer=0, where=nulls, return_fids=True)[1].size == 1
    assert summary.tiles == 2
    assert summary.changed == 0
    assert summary.no_data == 1


def test_save_reprojects_a_custom_crs_for_geojson(pixels, tmp_path):
    crs = "+proj=tmerc +lon_0=20.1 +x_0=500000 +datum=WGS84"
    raster = write_raster(tmp_path / "a.tif", pixels[0][:256, :256], crs)
    save_changes(ChangeRun(raster, raster), tmp_path / "out.geojson")
    centre = shapely.centroid(read_features(tmp_path / "out.geojson")[0]["geometry"])
    assert (centre.x, centre.y) == pytest.approx((20.1, 0.9), abs=0.01)


def test_save_stores_inputs_device_and_licence_in_the_metadata(small_run, pair, tmp_path):
    save_changes(small_run, tmp_path / "out.gpkg")
    stored = read_metadata(tmp_path / "out.gpkg")
    assert stored["complete"]
    assert stored["device"] == small_run.device
    assert stored["job"]["after"]["source"] == str(pair[1])
    assert stored["job"]["model"]["licence"] == small_run.model.manifest.licence


def test_save_stores_an_option_given_as_a_numpy_scalar(pair, tmp_path):
    run = ChangeRun(*pair, extent=ONE_TILE, sensitivity=np.float64(0.7))
    path = save_changes(run, tmp_path / "out.gpkg").output
    assert read_metadata(path)["job"]["sensitivity"] == 0.7
