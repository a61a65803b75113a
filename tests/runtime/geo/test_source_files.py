import os

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

from model_runtime import ChangeRun, save_changes
from model_runtime.core.errors import UnreadableRasterError
from model_runtime.datasets.synthetic.scene import CRS, TRANSFORM
from model_runtime.results.summary import describe_assumptions
from tests.support.planning import JPEG, plan_sources, read_last_date, read_tiles
from tests.support.rasters import create_map_box, write_raster

FINE_TRANSFORM = TRANSFORM @ Affine.scale(0.5)


def write_vrt(path, sources, transform=TRANSFORM):
    """Write a VRT of `sources`, each (name, width, height), from left to right."""
    lefts = np.cumsum([0, *(width for _, width, _ in sources)])
    bands = ""
    for band in (1, 2, 3):
        bands += '<VRTRasterBand dataType="Byte">'
        for (name, width, height), left in zip(sources, lefts, strict=False):
            size = f'xSize="{width}" ySize="{height}"'
            bands += f"""<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>
                <SourceBand>{band}</SourceBand>
                <SourceProperties RasterXSize="{width}" RasterYSize="{height}" DataType="Byte"/>
                <SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{left}" yOff="0" {size}/>
                </SimpleSource>"""
        bands += "</VRTRasterBand>"
    path.write_text(
        f'<VRTDataset rasterXSize="{lefts[-1]}" rasterYSize="{sources[0][2]}"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{str(transform.to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>",
        encoding="utf-8",
    )
    return path


@pytest.fixture
def vrt(pixels, tmp_path):
    """A row of four tiles, of which the last three are in a nested VRT."""
    for name, left, right in (("a", 0, 256), ("b", 256, 512), ("c", 512, 1024)):
        write_raster(tmp_path / f"{name}.tif", pixels[1][:256, left:right])
    write_vrt(tmp_path / "inner.vrt", [("b.tif", 256, 256), ("c.tif", 512, 256)])
    return write_vrt(tmp_path / "outer.vrt", [("a.tif", 256, 256), ("inner.vrt", 768, 256)])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tif", None, [0]),
        ("c.tif", None, [2, 3]),
        ("c.tif", b"junk", [2, 3]),
        ("inner.vrt", None, [1, 2, 3]),
    ],
)
def test_tiles_over_a_missing_or_corrupt_source_are_unreadable(vrt, name, content, expected):
    source = vrt.with_name(name)
    source.unlink()
    if content:
        source.write_bytes(content)
    tiles = read_tiles(plan_sources(vrt))
    assert [tile_id for tile_id, tile in tiles.items() if tile is None] == expected


def test_summary_names_a_missing_source_and_resume_reads_it_later(pair, vrt, tmp_path):
    moved = vrt.with_name("c.tif").rename(tmp_path / "moved.tif")
    region = {"extent": create_map_box(256, 0, 768, 256).bounds, "align": False}
    summary = save_changes(ChangeRun(pair[0], vrt, **region), tmp_path / "out.gpkg")
    assert "c.tif" in str(summary)
    moved.rename(vrt.with_name("c.tif"))
    resumed = save_changes(ChangeRun(pair[0], vrt, **region), summary.output, resume=True)
    assert (summary.unreadable, resumed.unreadable) == (1, 0)


def test_warped_vrt_without_its_source_names_it(pixels, tmp_path):
    source = write_raster(tmp_path / "source.tif", pixels[0][:64, :64])
    with rasterio.open(source) as dataset, WarpedVRT(dataset, crs="EPSG:3857") as warped:
        rasterio.shutil.copy(warped, tmp_path / "warped.vrt", "VRT")
    source.unlink()
    with pytest.raises(UnreadableRasterError, match=r"source\.tif is missing"):
        plan_sources(tmp_path / "warped.vrt")


def write_fine(path, image, resampling=None, *, is_external=True, **options):
    write_raster(path, image.repeat(2, 0).repeat(2, 1), transform=FINE_TRANSFORM, **options)
    if resampling is not None:
        with rasterio.Env(TIFF_USE_OVR=is_external), rasterio.open(path, "r+") as dataset:
            dataset.build_overviews([2, 4], resampling)
    return path


@pytest.fixture
def dates(pixels):
    return [image[512:, 512:768] for image in pixels]


@pytest.mark.parametrize("kind", ["external", "internal", "vrt source"])
def test_overviews_of_other_pixels_are_not_used(dates, tmp_path, kind):
    path = tmp_path / "fine.tif"
    write_fine(path, dates[0], Resampling.average, is_external=kind != "internal")
    with rasterio.open(path, "r+") as dataset:
        dataset.write(dates[1].repeat(2, 0).repeat(2, 1).transpose(2, 0, 1))
    if kind == "vrt source":
        path = write_vrt(tmp_path / "a.vrt", [("fine.tif", 512, 512)], FINE_TRANSFORM)
    stack = plan_sources(path)
    np.testing.assert_array_equal(read_last_date(stack)[0], dates[1])
    assert "fine.tif are out of date" in describe_assumptions([stack])[0]


def test_overview_file_that_predates_its_raster_is_stale(dates, tmp_path):
    path = write_fine(tmp_path / "fine.tif", dates[1], Resampling.average)
    os.utime(f"{path}.ovr", (1.5e9, 1.5e9))
    assert plan_sources(path).rasters[0].stale_overview_files == [str(path)]


@pytest.mark.parametrize("resampling", [Resampling.nearest, Resampling.average, Resampling.gauss])
def test_current_lossy_overviews_are_not_stale(dates, tmp_path, resampling):
    path = write_fine(tmp_path / "fine.tif", dates[1], resampling, is_external=False, **JPEG)
    assert plan_sources(path).rasters[0].stale_overview_files == []
