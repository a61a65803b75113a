import numpy as np
from osgeo import gdal
from qgis.core import QgsProject, QgsVectorLayer

from himec_qgis.gui.date_strip import DateStrip
from himec_qgis.gui.date_view import Viewport
from tests.plugin.helpers import read_captions, wait_until


def write_strips(source, directory):
    """Write two strips with the extent of `source`, each with an undeclared black corner."""
    directory.mkdir()
    for name, sign in (("strip1.tif", 1), ("strip2.tif", -1)):
        dataset = gdal.Translate(str(directory / name), str(source))
        rows, cols = np.indices((dataset.RasterYSize, dataset.RasterXSize))
        pixels = np.frombuffer(dataset.ReadRaster(), np.uint8).reshape(3, *rows.shape)
        dataset.WriteRaster(
            0, 0, *rows.shape[::-1], (pixels * (sign * (cols - rows) < 60)).tobytes()
        )
        dataset.FlushCache()


def render_tile(comparison, path, tile_id):
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(str(path)))
    (tile,) = layer.getFeatures(f"tile_id = {tile_id}")
    comparison.set_result(layer, None)
    comparison.show_viewport(Viewport(tile_id, tile.geometry().boundingBox(), (0.5, 0.5)))
    wait_until(lambda: len(comparison.images) == 2)
    images = (comparison.images[role].constBits() for role in ("before", "after"))
    byte_count = comparison.images["before"].sizeInBytes()
    return np.array([np.frombuffer(bits.asstring(byte_count), np.uint8) for bits in images], int)


def test_sheets_and_strips_give_the_captions_and_review_images_of_the_whole(
    processing, pair, command_output, tmp_path
):
    (tmp_path / "A").mkdir()
    for left, width in ((0, 400), (400, 624)):
        gdal.Translate(str(tmp_path / f"A/{left}.tif"), str(pair[0]), srcWin=[left, 0, width, 768])
    write_strips(pair[1], tmp_path / "B")
    (tmp_path / "B" / "junk.tif").write_text("Not a raster.")
    parameters = {
        "BEFORE": str(tmp_path / "A"),
        "AFTER": str(tmp_path / "B"),
        "AFTER_BANDS": "1, 2, 3",
        "OUTPUT": str(tmp_path / "out.gpkg"),
    }
    outputs = processing.run("himec:describefolders", parameters)
    assert read_captions(outputs["OUTPUT"]) == read_captions(command_output)
    assert outputs["PAIRS"] == 1
    assert outputs["SKIPPED"].startswith("B/junk.tif:")
    comparison = DateStrip()
    expected = render_tile(comparison, command_output, 5)
    assert np.abs(render_tile(comparison, outputs["OUTPUT"], 5) - expected).mean() < 1
