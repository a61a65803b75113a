from contextlib import closing

import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.enums import ColorInterp

from model_runtime import ChangeRun, RasterInput
from model_runtime.core.errors import AmbiguousBandsError, UnsupportedRasterError
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.tiles import GAP_FILL
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.geo.grid import plan_grid
from model_runtime.geo.paths import compute_url_digest, redact_source
from model_runtime.geo.raster import Raster
from model_runtime.geo.reading import StackReader, fill_gaps
from tests.support.rasters import write_raster, write_warped

RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]


@pytest.fixture
def read_first_tile(pair):
    def read(after, **overrides):
        rasters = Raster(RasterInput(pair[0])), Raster(RasterInput(after, **overrides))
        grid = plan_grid(rasters, ModelDirectory().manifest.pixel_sizes, None)
        with closing(StackReader(grid, rasters)) as reader:
            tile = reader.read_tile(0)
        fill_gaps(tile)
        return tile

    return read


@pytest.fixture
def tile(pixels):
    return pixels[1][:256, :256].copy()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "after.tif"


@given(st.integers(-200, 200), st.integers(-200, 200))
def test_shifted_raster_gives_its_pixels_and_filled_gaps(read_first_tile, path, tile, x, y):
    shifted = Affine(0.5, 0, TRANSFORM.c + x / 2, 0, -0.5, TRANSFORM.f - y / 2)
    batch = read_first_tile(write_raster(path, tile, transform=shifted))
    assert batch.valid[0, 1].sum() == (256 - abs(x)) * (256 - abs(y))
    assert (
        batch.pixels[0, 1][batch.valid[0, 1]] == np.roll(tile, (y, x), (0, 1))[batch.valid[0, 1]]
    ).all()
    assert (batch.pixels[0, 0][~batch.valid[0, 1]] == GAP_FILL).all()
    assert (batch.pixels[0, 1][~batch.valid[0, 1]] == GAP_FILL).all()


@given(st.integers(2, 5), st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([0, 10]))
def test_finer_pixels_are_averaged_to_the_grid(read_first_tile, path, tile, step, x, y, margin):
    fine = np.pad(tile, [(margin, margin), (margin, margin), (0, 0)], "edge")
    fine = fine.repeat(step, 0).repeat(step, 1)
    shifted = TRANSFORM @ Affine.translation(x - margin, y - margin) @ Affine.scale(1 / step)
    batch = read_first_tile(write_raster(path, fine, transform=shifted))
    assert batch.valid[0, 1].sum() == (256 * 256 if margin else (256 - abs(x)) * (256 - abs(y)))
    assert (batch.pixels[0, 1] == np.roll(tile, (y, x), (0, 1)))[9:-9, 9:-9].all()


@pytest.mark.parametrize(
    ("crs", "scale"), [("EPSG:4326", 1), ("EPSG:3857", 3), ("EPSG:32632", 1.2)]
)
def test_other_crs_is_resampled_without_an_offset(read_first_tile, path, pixels, tile, crs, scale):
    batch = read_first_tile(write_warped(path, pixels[1], crs, scale))
    errors = {
        (y, x): np.abs(batch.pixels[0, 1] - np.roll(tile, (y, x), (0, 1)).astype(int))[
            9:-9, 9:-9
        ].mean()
        for y in (-1, 0, 1)
        for x in (-1, 0, 1)
    }
    assert min(errors, key=errors.get) == (0, 0)
    assert errors[0, 0] < 3
    assert batch.coverages[0] > 0.97


def test_south_up_raster_is_flipped(read_first_tile, path, tile):
    south_up = Affine(0.5, 0, TRANSFORM.c, 0, 0.5, TRANSFORM.f - 128)
    assert (
        read_first_tile(write_raster(path, tile[::-1], transform=south_up)).pixels[0, 1] == tile
    ).all()


def test_infrared_tagged_as_alpha_masks_nothing(read_first_tile, path, tile):
    infrared = np.where(tile[..., 0] > 140, 0, tile[..., 1])
    write_raster(path, np.dstack([tile, infrared]), color_tags=[*RGB, ColorInterp.alpha])
    batch = read_first_tile(path)
    assert batch.coverages[0] == 1
    assert (batch.pixels[0, 1] == tile).all()


FILLS = {
    "nodata": 7,
    "user": 7,
    "black": 0,
    "white": 255,
    "nan": np.float32("nan"),
    "float fill": np.float32(-9999),
    "signed fill": np.int16(-32768),
    "deep white": np.uint16(65535),
}


@pytest.mark.parametrize("encoding", ["alpha", "mask", *FILLS])
def test_gap_is_detected_in_each_encoding(read_first_tile, path, tile, encoding):
    gap = np.broadcast_to(np.arange(256) < 40, (256, 256))
    fill = FILLS.get(encoding)
    values = tile if fill is None else np.where(gap[..., None], fill, tile)
    if encoding == "alpha":
        write_raster(
            path, np.dstack([tile, ~gap * np.uint8(255)]), color_tags=[*RGB, ColorInterp.alpha]
        )
    else:
        write_raster(path, values, nodata=7 if encoding == "nodata" else None)
    if encoding == "mask":
        with rasterio.open(path, "r+") as dataset:
            dataset.write_mask(~gap)
    batch = read_first_tile(path, nodata=((5, 8),) if encoding == "user" else ())
    assert (batch.valid[0, 1] == ~gap).all()
    assert np.corrcoef(batch.pixels[0, 1][~gap].ravel(), tile[~gap].ravel())[0, 1] > 0.99


def test_uniform_tile_is_invalid(read_first_tile, path, tile):
    assert read_first_tile(write_raster(path, np.full_like(tile, 254))).coverages[0] == 0


def test_stretch_ignores_a_cloud(read_first_tile, path, pixels):
    pixels_11_bit = pixels[1].astype(np.uint16) * 8
    clear = read_first_tile(write_raster(path, pixels_11_bit))
    pixels_11_bit[-200:, -300:] += 12_000
    assert (
        np.abs(
            read_first_tile(write_raster(path, pixels_11_bit)).pixels[0, 1]
            - clear.pixels[0, 1].astype(int)
        ).mean()
        < 3
    )


def test_white_roof_on_the_border_is_valid(read_first_tile, path, tile):
    tile[:60, 20:120] = 255
    assert read_first_tile(write_raster(path, tile)).coverages[0] == 1


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 8), ("uint16", 257), ("float32", 1 / 600)])
def test_stretch_is_independent_of_the_value_range(read_first_tile, path, tile, dtype, gain):
    batch = read_first_tile(write_raster(path, (tile.astype(float) * gain).astype(dtype)))
    assert np.corrcoef(batch.pixels[0, 1].ravel(), tile.ravel())[0, 1] > 0.99
    assert np.percentile(batch.pixels[0, 1], (1, 99)) == pytest.approx((25, 225), abs=12)


def test_bands_are_selected_by_description_tag_or_option(read_first_tile, path, tile):
    bgrn = np.dstack([tile[..., ::-1], tile[..., 1]])
    write_raster(path, bgrn, names=("Blue", "Green", "Red", "NIR"))
    assert (read_first_tile(path, default_bands=(1, 2, 3)).pixels[0, 1] == tile).all()
    write_raster(
        path, bgrn, color_tags=[*RGB[::-1], ColorInterp.undefined], photometric="minisblack"
    )
    assert (read_first_tile(path).pixels[0, 1] == tile).all()
    write_raster(path, bgrn, photometric="minisblack")
    assert (read_first_tile(path, bands=(3, 2, 1)).pixels[0, 1] == tile).all()
    with pytest.raises(AmbiguousBandsError):
        read_first_tile(path)


def test_palette_is_expanded_to_rgb(read_first_tile, path, tile):
    with rasterio.open(write_raster(path, tile[..., 0]), "r+") as dataset:
        dataset.write_colormap(1, {index: (9, index, 255 - index, 255) for index in range(256)})
    assert (read_first_tile(path).pixels[0, 1][..., 2] == 255 - tile[..., 0]).all()


def test_elevation_raster_is_rejected(pair, path, tile):
    with pytest.raises(UnsupportedRasterError):
        ChangeRun(pair[0], write_raster(path, tile[..., 0].astype(np.float32)))


def test_redact_source_removes_credentials():
    url = "/vsicurl/https://ann:secret@example.org/a.tif?token=secret"
    assert redact_source(url) == "/vsicurl/https://example.org/a.tif"
    assert redact_source("why?/a@b.tif") == "why?/a@b.tif"
    assert (
        redact_source("PG:user=ann password='a secret' port=1")
        == "PG:user=ann password=hidden port=1"
    )


def test_url_digest_ignores_the_signature_but_not_the_query():
    url = "https://ann:{0}@example.org/get?year={1}&X-Amz-Signature={0}&se={0}&token={0}"
    digests = [
        compute_url_digest(url.format(*values))
        for values in (("a", 2016), ("b", 2016), ("a", 2020))
    ]
    assert digests[0] == digests[1]
    assert digests[0] != digests[2]
