import os
import pickle
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.windows import Window
from scipy import ndimage

from model_runtime.core.errors import UnsupportedRasterError
from model_runtime.core.io_options import Region
from model_runtime.core.manifest import PixelSizes
from model_runtime.core.options import Settings
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.geo.grid import Grid, plan_grid
from model_runtime.geo.imagery import open_imagery
from model_runtime.geo.mosaic import format_tile_files
from model_runtime.geo.mosaic_dataset import MAX_OPEN_SHEETS
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.reading import StackReader
from model_runtime.geo.stack import plan_stack
from tests.support.planning import JPEG
from tests.support.rasters import write_raster, write_sheet, write_warped

PIXEL_SIZES = PixelSizes(native=0.5, smallest=0.4, largest=0.7, coarsest=1.5)
ROWS, COLS = np.indices((256, 256))


@pytest.fixture(scope="module")
def image(pixels):
    return pixels[1][:256, :256].clip(16, 240)


def open_directory(directory):
    return open_imagery(RasterInput(directory), PIXEL_SIZES)


def read_first_tile(raster):
    """Return the batch of the synthetic scene's first tile."""
    with closing(StackReader(Grid(raster.crs, TRANSFORM, 256, 256, 0.25), [raster])) as reader:
        return reader.read_tile(0)


def compute_error(tile, image):
    return np.abs(tile.pixels[0, 0].astype(int) - image).mean()


@settings(max_examples=8)
@given(col=st.integers(1, 255), row=st.integers(1, 255), overlap=st.sampled_from([0, 30]))
def test_sheets_read_as_the_whole(image, tmp_path_factory, col, row, overlap):
    directory = tmp_path_factory.mktemp("sheets")
    write_sheet(directory / "a.tif", image, 0, col + overlap, 0, 256)
    write_sheet(directory / "b.tif", image, col, 256, 0, row + overlap)
    write_sheet(directory / "c.tif", image, col, 256, row, 256)
    tile = read_first_tile(pickle.loads(pickle.dumps(open_directory(directory))))
    assert tile.valid.all()
    assert compute_error(tile, image) == 0


@pytest.mark.parametrize(
    ("fill", "options", "max_error"),
    [(0, {"nodata": 0}, 0), (0, {}, 0), (255, {}, 0), (0, JPEG, 4)],
    ids=["declared", "black", "white", "jpeg"],
)
def test_nodata_corner_does_not_hide_another_strip(image, tmp_path, fill, options, max_error):
    for name, is_valid in (("1.tif", COLS < ROWS + 40), ("2.tif", COLS > ROWS - 40)):
        write_raster(tmp_path / name, np.where(is_valid[..., None], image, fill), **options)
    tile = read_first_tile(open_directory(tmp_path))
    assert tile.valid.all()
    assert compute_error(tile, image) <= max_error


def test_transparent_corner_does_not_hide_another_sheet(image, tmp_path):
    alpha = np.uint8(255) * (COLS < ROWS)[..., None]
    write_raster(tmp_path / "1.tif", np.dstack([np.where(alpha, image, 99), alpha]), alpha="YES")
    write_raster(tmp_path / "2.tif", image)
    assert compute_error(read_first_tile(open_directory(tmp_path)), image) == 0


def test_sheet_in_another_utm_zone_leaves_no_seam(image, tmp_path):
    write_sheet(tmp_path / "west.tif", image, 0, 200, 0, 256)
    east = np.where((COLS >= 190)[..., None], image, 0)
    east = np.pad(east, ((0, 8), (0, 8), (0, 0)), "edge")
    write_warped(tmp_path / "east.tif", east, "EPSG:32632", scale=1.3)
    tile = read_first_tile(open_directory(tmp_path))
    assert tile.valid[0, 0, 2:].all()
    assert compute_error(tile, image) < 2


@pytest.mark.parametrize("scale", [0.5, 2])
def test_sheet_with_another_pixel_size_is_resampled(image, tmp_path, scale):
    write_sheet(tmp_path / "west.tif", image, 0, 128, 0, 256)
    east = np.array(Image.fromarray(image[:, 128:]).resize((int(128 * scale), int(256 * scale))))
    transform = Affine(0.5 / scale, 0, TRANSFORM.c + 64, 0, -0.5 / scale, TRANSFORM.f)
    write_raster(tmp_path / "east.tif", east, transform=transform)
    tile = read_first_tile(open_directory(tmp_path))
    assert tile.valid.all()
    assert compute_error(tile, image) < 2


def test_cut_through_a_tile_pixel_does_not_shift_fine_sheets(image, tmp_path):
    fine = image.repeat(2, axis=0).repeat(2, axis=1)
    for left, right in ((0, 201), (201, 512)):
        transform = Affine(0.25, 0, TRANSFORM.c + left / 4, 0, -0.25, TRANSFORM.f)
        write_raster(tmp_path / f"{left}.tif", fine[:, left:right], transform=transform)
    assert compute_error(read_first_tile(open_directory(tmp_path)), image) == 0


def test_16_bit_sheet_is_matched_to_8_bit_sheets(image, tmp_path):
    write_sheet(tmp_path / "west.tif", image, 0, 128, 0, 256)
    write_sheet(tmp_path / "east.tif", image.astype(np.uint16) * 8 + 100, 128, 256, 0, 256)
    assert compute_error(read_first_tile(open_directory(tmp_path)), image) < 5


def test_16_bit_sheets_share_the_stretch_of_the_whole(image, tmp_path):
    values = image.astype(np.uint16) * 8
    whole = Raster(RasterInput(write_raster(tmp_path / "whole.tif", values)))
    for left in (0, 128):
        write_sheet(tmp_path / "sheets" / f"{left}.tif", values, left, left + 128, 0, 256)
    tile = read_first_tile(open_directory(tmp_path / "sheets"))
    assert compute_error(tile, read_first_tile(whole).pixels[0, 0]) == 0


@pytest.mark.parametrize("is_covered", [False, True])
def test_truncated_sheet_is_unreadable_unless_another_covers_it(image, tmp_path, is_covered):
    os.truncate(write_raster(tmp_path / "a.tif", image), 9000)
    write_sheet(tmp_path / "b.tif", image, 0, 256 if is_covered else 128, 0, 256)
    assert (read_first_tile(open_directory(tmp_path)) is not None) == is_covered


def test_outline_of_sparse_sheets_excludes_the_area_between(image, tmp_path):
    write_raster(tmp_path / "a.tif", image)
    write_raster(tmp_path / "b.tif", image, transform=Affine(0.5, 0, 600_000, 0, -0.5, 300_000))
    assert open_directory(tmp_path).outline.area == 2 * 256**2


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="Needs /proc")
def test_open_files_are_bounded(image, tmp_path):
    for left in range(0, 256, 8):
        write_sheet(tmp_path / f"{left}.tif", image, left, left + 8, 0, 64)

    def count_open_sheets():
        return sum(path.resolve().parent == tmp_path for path in Path("/proc/self/fd").iterdir())

    with open_directory(tmp_path).open() as dataset:
        dataset.read(window=Window(0, 0, 256, 64))
        assert count_open_sheets() == MAX_OPEN_SHEETS
    assert count_open_sheets() == 0


def write_scaled(path, pixels, step):
    transform = Affine(0.5 * step, 0, TRANSFORM.c, 0, -0.5 * step, TRANSFORM.f)
    write_raster(path, pixels[::step, ::step], transform=transform)


def write_index(path, _):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename></SimpleSource>'
        for name in ("x.tif", "y.tif")
    )
    path.write_text(
        '<VRTDataset rasterXSize="256" rasterYSize="256">'
        + "".join(f'<VRTRasterBand dataType="Byte">{sources}</VRTRasterBand>' for _ in range(3))
        + "</VRTDataset>"
    )


SIDECAR_WRITERS = {
    "a.tif": lambda path, image: write_raster(path, np.uint8(1) + (ROWS < 40)),
    "a-colour.tif": lambda path, image: write_raster(path, image // 128 * np.uint8(200)),
    "a-pan.tif": lambda path, image: write_raster(path, image[..., 1]),
    "a-browse.tif": lambda path, image: write_scaled(path, image, 2),
    "a-small.tif": lambda path, image: write_scaled(path, image, 8),
    "x.jpg": lambda path, image: Image.fromarray(image[::4, ::4]).save(path),
    "all.vrt": write_index,
}


@pytest.mark.parametrize("name", SIDECAR_WRITERS)
def test_sidecar_is_left_out(image, tmp_path, name):
    write_sheet(tmp_path / "x.tif", image, 0, 128, 0, 256)
    write_sheet(tmp_path / "y.tif", image, 128, 256, 0, 256)
    SIDECAR_WRITERS[name](tmp_path / name, image)
    assert [Path(skipped.name).name for skipped in open_directory(tmp_path).skipped] == [name]


def test_grey_sheet_and_sheet_with_a_mask_word_in_its_name_are_kept(image, tmp_path):
    write_sheet(tmp_path / "st_cloud.tif", image, 0, 128, 0, 256)
    write_sheet(tmp_path / "grey.tif", image[..., 1], 128, 200, 0, 256)
    write_sheet(tmp_path / "east.tif", image, 200, 256, 0, 256)
    assert read_first_tile(open_directory(tmp_path)).valid.all()


def test_directory_without_georeferencing_is_not_a_mosaic(image, tmp_path):
    Image.fromarray(image).save(tmp_path / "a.png")
    with pytest.raises(UnsupportedRasterError, match="no position"):
        open_directory(tmp_path)


def test_format_tile_files_names_the_sheets_under_the_tile(pixels, pair, tmp_path):
    for name, left, right in (("a", 0, 256), ("b", 256, 300), ("c", 300, 512)):
        write_sheet(tmp_path / f"{name}.tif", pixels[0], left, right, 0, 256)
    rasters = open_directory(tmp_path), Raster(RasterInput(pair[0]))
    grid = plan_grid(rasters, PIXEL_SIZES, None)
    names = [format_tile_files(rasters, grid, tile_id) for tile_id in (0, 1)]
    assert names == ["a.tif", "b.tif, c.tif + a.tif"]


def write_columns(directory, columns):
    """Write each image's own column of 64 pixels as a sheet."""
    for index, source in enumerate(columns):
        write_sheet(directory / f"{index}.tif", source, 64 * index, 64 * index + 64, 0, 256)


@pytest.mark.parametrize(("divisor", "offset"), [(6, 0), (4, 180)], ids=["dark", "washed out"])
def test_poorly_exposed_sheets_are_matched_to_a_good_one(tmp_path, divisor, offset):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 280, (256, 256)), 2)
    ground = np.dstack([(noise + 120).clip(20, 240).astype(np.uint8)] * 3)
    write_columns(tmp_path, [ground, *[ground // divisor + offset] * 3])
    assert compute_error(read_first_tile(open_directory(tmp_path)), ground) < 8


def test_sheet_of_dark_water_is_unchanged(image, tmp_path):
    water = np.random.default_rng(0).integers(20, 35, image.shape, np.uint8)
    coast = np.where(COLS[..., None] > 100, water, image)
    write_columns(tmp_path, [coast] * 4)
    assert compute_error(read_first_tile(open_directory(tmp_path)), coast) == 0


def test_sheet_with_stale_overviews_is_named(image, tmp_path):
    fine = image.repeat(2, 0).repeat(2, 1)
    path = write_raster(tmp_path / "a.tif", fine, transform=TRANSFORM @ Affine.scale(0.5))
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    os.utime(f"{path}.ovr", (0, 0))
    (mosaic,) = plan_stack([open_directory(tmp_path)], Region(), Settings(), PIXEL_SIZES).rasters
    assert mosaic.stale_overview_files == [str(path)]
