"""Reading model manifests, and staging at a model's pixel size."""

import json

import pytest
from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsCoordinateTransformContext,
    QgsGeometry,
    QgsProcessingException,
    QgsRasterLayer,
)

from himec_qgis import models
from himec_qgis.layers.region import Region
from himec_qgis.layers.result_metadata import read_run_metadata
from himec_qgis.layers.staging import RasterStager
from tests.plugin.helpers import wait_until

PIXEL_SIZES = {"native": 2.1, "smallest": 1.5, "largest": 3.0, "coarsest": 5.0}


def write_manifest(directory, **keys):
    manifest = {"name": "Coarse", "licence": "MIT", "pixel_sizes": PIXEL_SIZES} | keys
    (directory / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"format_version": 1}, models.CHANGE),
        ({"format_version": 2, "kind": "scenes"}, models.SCENES),
        ({"format_version": 3, "kind": "change", "architecture": "himec"}, models.CHANGE),
    ],
)
def test_read_model_accepts_every_manifest_format(tmp_path, keys, kind):
    write_manifest(tmp_path, **keys)
    expected = models.Model(str(tmp_path), "Coarse", "MIT", kind, models.PixelSizes(2.1, 3.0))
    assert models.read_model(tmp_path) == expected


def test_read_pixel_sizes_raises_and_logs_without_manifest(tmp_path):
    tags = []

    def record_tag(message, tag, level):
        tags.append(tag)

    QgsApplication.messageLog().messageReceived.connect(record_tag)
    with pytest.raises(QgsProcessingException, match=r"manifest\.json"):
        models.read_pixel_sizes(str(tmp_path), models.CHANGE)
    wait_until(lambda: tags)
    QgsApplication.messageLog().messageReceived.disconnect(record_tag)
    assert tags == ["HIMEC"]


@pytest.mark.parametrize(("is_bundled", "expected"), [(True, 0.5), (False, 2.0)])
def test_stager_downsamples_to_model_pixel_size(pair, tmp_path, is_bundled, expected):
    write_manifest(tmp_path)
    pixel_sizes = models.read_pixel_sizes(None if is_bundled else str(tmp_path), models.CHANGE)
    layer = QgsRasterLayer(pair[0])
    stager = RasterStager(layer, QgsCoordinateTransformContext(), pixel_sizes)
    region = Region([QgsGeometry.fromRect(layer.extent())], layer.crs())
    staged = stager.stage(region, tmp_path / "staged.tif", {}, None)
    assert gdal.Open(staged["path"]).GetGeoTransform()[1] == expected


def test_result_stores_pixel_sizes_of_its_model(command_output):
    stored = read_run_metadata(str(command_output))["pixel_sizes"]
    assert stored["largest"] == models.read_pixel_sizes(None, models.CHANGE).largest


def test_get_run_pixel_sizes_prefers_stored_values():
    assert models.get_run_pixel_sizes({"pixel_sizes": PIXEL_SIZES}) == models.PixelSizes(2.1, 3.0)


def test_get_run_pixel_sizes_uses_bundled_model_for_earlier_release():
    assert models.get_run_pixel_sizes({}) == models.read_pixel_sizes(None, models.CHANGE)
