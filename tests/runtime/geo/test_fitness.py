import json

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from scipy import ndimage

from model_runtime.core.errors import CoarseImageryError, ReversedDatesError, TooSmallError
from model_runtime.datasets.synthetic.scene import TRANSFORM
from tests.support.planning import JPEG, plan_sources, read_tiles, write_dated
from tests.support.rasters import write_raster


@pytest.fixture
def image(pixels):
    return pixels[1][:512, :512].copy()


def resample_through(image, factor, method):
    side = len(image)
    coarse = Image.fromarray(image).resize((round(side / factor),) * 2, Image.Resampling.BOX)
    return np.array(coarse.resize((side, side), Image.Resampling[method]))


@pytest.mark.parametrize(
    ("factor", "method", "options"),
    [
        (20, "NEAREST", {}),
        (20, "BILINEAR", {}),
        (20, "BICUBIC", JPEG),
        (10, "BICUBIC", {}),
        (6, "NEAREST", {}),
        (6, "BILINEAR", {}),
    ],
)
def test_enlarged_file_is_refused_by_name(pair, image, tmp_path, factor, method, options):
    path = write_raster(tmp_path / "coarse.tif", resample_through(image, factor, method), **options)
    with pytest.raises(CoarseImageryError, match=r"coarse\.tif shows enlarged imagery"):
        plan_sources(pair[0], path)


def test_grain_does_not_hide_an_enlargement(image, tmp_path):
    grain = np.random.default_rng(0).normal(0, 2, image.shape)
    grainy = (resample_through(image, 20, "BILINEAR") + grain).clip(0, 255).astype(np.uint8)
    with pytest.raises(CoarseImageryError):
        plan_sources(write_raster(tmp_path / "a.tif", grainy))


def test_softest_real_image_is_accepted(real_data, tmp_path):
    index = (real_data / "world_pairs/index.jsonl").read_text().splitlines()
    (pair,) = (
        entry
        for entry in map(json.loads, index)
        if (entry["source"], entry["name"]) == ("cropland", "00231")
    )
    image = np.array(Image.open(real_data / "world_pairs" / pair["after"]).convert("RGB"))
    assert len(plan_sources(write_raster(tmp_path / "a.tif", image)).tile_ids) == 4


def test_enlarged_16_bit_file_is_refused(image, tmp_path):
    values = resample_through(image, 20, "BICUBIC").astype(np.uint16) * 8
    with pytest.raises(CoarseImageryError):
        plan_sources(write_raster(tmp_path / "a.tif", values))


def cover_with_cloud(image):
    opacity = np.clip((np.arange(512) - 60) / 150, 0, 1)[:, None]
    cloud = 230 + 10 * np.sin(np.arange(512) / 30)[:, None, None]
    return (image * (1 - opacity) + cloud * opacity).astype(np.uint8)


SOFTENINGS = {
    "blur of 1 m": lambda image: ndimage.gaussian_filter(image, (2, 2, 0)),
    "1.5 m, nearest": lambda image: resample_through(image, 3, "NEAREST"),
    "1.5 m, bilinear": lambda image: resample_through(image, 3, "BILINEAR"),
    "mostly cloud": cover_with_cloud,
}


@pytest.mark.parametrize("name", SOFTENINGS)
def test_soft_but_usable_file_is_accepted(image, tmp_path, name):
    path = write_raster(tmp_path / "a.tif", SOFTENINGS[name](image), **JPEG)
    assert len(plan_sources(path).tile_ids) == 4


def test_fine_resolution_does_not_make_a_file_enlarged(image, tmp_path):
    path = write_raster(tmp_path / "a.tif", image)
    assert len(plan_sources(path, resolution=0.05).tile_ids) == 400


@pytest.mark.parametrize(("shape", "offset"), [((80, 80), 0), ((20, 512), 0), ((120, 120), 196)])
def test_overlap_that_fills_no_tile_is_too_small(pair, image, tmp_path, shape, offset):
    transform = TRANSFORM @ Affine.translation(offset, offset)
    path = write_raster(tmp_path / "a.tif", image[: shape[0], : shape[1]], transform=transform)
    with pytest.raises(TooSmallError, match=f"{shape[1] // 2} x {shape[0] // 2} m"):
        plan_sources(pair[0], path)


def test_raster_of_41_meters_is_read(image, tmp_path):
    stack = plan_sources(write_raster(tmp_path / "a.tif", image[:82, :82]))
    assert read_tiles(stack)[0].coverages[0] >= 0.1


def test_reversed_dates_are_refused_with_their_sources(image, tmp_path):
    later = write_dated(tmp_path / "a.tif", image, ACQUISITION_DATE="2020-06-01")
    earlier = write_dated(tmp_path / "b_2016.tif", image)
    with pytest.raises(ReversedDatesError, match=r"metadata says 2020-06-01.*file name says 2016"):
        plan_sources(later, earlier)


def test_date_within_the_year_of_the_other_is_accepted(image, tmp_path):
    paths = [write_dated(tmp_path / name, image) for name in ("20200601.tif", "2020.tif")]
    assert len(plan_sources(*paths).tile_ids) == 1


def test_command_accepts_reversed_dates_only_with_the_flag(himec, image, tmp_path):
    paths = [write_dated(tmp_path / name, image) for name in ("2020.tif", "2016.tif")]
    arguments = ("describe", *paths, "-o", tmp_path / "out.gpkg")
    assert "swap them, or add --allow-reversed-dates" in himec(*arguments)[2]
    assert himec(*arguments, "--allow-reversed-dates")[0] == 0
