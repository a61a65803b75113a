"""Registration of layers that QGIS stages."""

from osgeo import gdal
from qgis.core import (
    QgsCoordinateTransformContext,
    QgsGeometry,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)

from himec_qgis import models
from himec_qgis.layers.region import Region
from himec_qgis.layers.staging import RasterStager
from tests.plugin.helpers import create_large_raster
from tests.plugin.map_server import MapServer, build_source
from tests.support.servers import serve_http

TILE_1_EXTENT = "500130,500250,99880,99990 [EPSG:32631]"


def test_describe_corrects_a_datum_error_in_one_tile_of_a_web_layer(processing, pair, tmp_path):
    shifted = str(tmp_path / "shifted.tif")
    gdal.Translate(shifted, pair[1], outputBounds=[500_100, 100_000, 500_612, 99_616])
    with serve_http(MapServer([pair[0], shifted])) as host:
        parameters = {
            "BEFORE": pair[0],
            "AFTER": QgsRasterLayer(build_source("xyz", host, 1), "after", "wms"),
            "EXTENT": TILE_1_EXTENT,
            "OUTPUT": str(tmp_path / "out.gpkg"),
        }
        outputs = processing.run("himec:describechanges", parameters)
    (tile,) = QgsVectorLayer(outputs["OUTPUT"]).getFeatures()
    assert abs(tile["offset_x"] - 200) <= 1
    assert (outputs["APPEARED"], outputs["REMOVED"]) == (2, 0)


def test_staged_copy_includes_every_tile_that_registration_reads(pair, tmp_path):
    layer = QgsRasterLayer(create_large_raster(pair[0], tmp_path))
    pixel_sizes = models.read_pixel_sizes(None, models.CHANGE)
    stager = RasterStager(layer, QgsCoordinateTransformContext(), pixel_sizes)
    box = QgsRectangle(505_000, 96_000, 505_010, 96_010)
    region = Region([QgsGeometry.fromRect(box)], layer.crs())
    staged = stager.stage(region, tmp_path / "staged.tif", {"align": True}, None)
    # The region's own tile, two neighbours, the search radius, and the margin for collars.
    context_metres = (256 + 2 * 256 + 320 + 128) * pixel_sizes.largest
    assert QgsRasterLayer(staged["path"]).extent().contains(box.buffered(context_metres))
