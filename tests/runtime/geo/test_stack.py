from contextlib import closing

import numpy as np
import pytest
from affine import Affine

from model_runtime.core.errors import GeoreferencingError, NoOverlapError
from model_runtime.core.io_options import Region
from model_runtime.core.model_directory import ModelDirectory
from model_runtime.core.options import Settings
from model_runtime.core.tiles import GAP_FILL
from model_runtime.datasets.synthetic.scene import TRANSFORM
from model_runtime.geo.raster import Raster, RasterInput
from model_runtime.geo.reading import fill_gaps
from model_runtime.geo.stack import plan_stack
from tests.support.rasters import write_raster


def plan_paths(*paths):
    rasters = [Raster(RasterInput(path)) for path in paths]
    return plan_stack(rasters, Region(), Settings(), ModelDirectory().manifest.pixel_sizes)


def read_tile(stack, tile_id):
    with closing(stack.open_reader()) as reader:
        return reader.read_tile(tile_id)


def test_stack_of_one_raster_has_one_date(pair, pixels):
    batch = read_tile(plan_paths(pair[0]), 0)
    np.testing.assert_array_equal(batch.pixels, [[pixels[0][:256, :256]]])


def test_stack_of_three_rasters_registers_and_reads_each_date(pair, pixels, tmp_path):
    third = pixels[1].clip(9) - 9
    stack = plan_paths(*pair, write_raster(tmp_path / "c.tif", np.roll(third, (-12, 20), (0, 1))))
    assert read_tile(stack, 5).alignments[1].offset == (20, -12)
    expected = [image[256:512, 256:512] for image in (*pixels, third)]
    np.testing.assert_array_equal(read_tile(stack, 5).pixels, [expected])


@pytest.fixture
def partial_stack(pair, pixels, tmp_path):
    """Three dates, of which the middle one ends halfway across tile 1."""
    return plan_paths(pair[0], write_raster(tmp_path / "c.tif", pixels[0][:256, :384]), pair[1])


def test_plan_stack_selects_the_tiles_that_all_dates_cover(partial_stack):
    assert partial_stack.tile_ids.tolist() == [0, 1]


def test_reader_keeps_a_validity_mask_for_each_date(partial_stack):
    batch = read_tile(partial_stack, 1)
    assert batch.valid.mean(axis=(2, 3)).tolist() == [[1, 0.5, 1]]


def test_coverage_counts_the_pixels_that_two_dates_have(partial_stack):
    assert read_tile(partial_stack, 1).coverages == [1]


def test_fill_gaps_fills_only_the_gap_if_two_other_dates_remain(partial_stack):
    batch = read_tile(partial_stack, 1)
    fill_gaps(batch)
    assert (batch.pixels[:, 1, :, 128:] == GAP_FILL).all()
    assert batch.valid.mean(axis=(2, 3)).tolist() == [[1, 0.5, 1]]


@pytest.mark.parametrize(
    ("georeferencing", "error_type"),
    [
        ({"transform": TRANSFORM @ Affine.translation(5000, 0)}, NoOverlapError),
        ({"crs": None}, GeoreferencingError),
    ],
)
def test_plan_stack_names_an_unusable_third_raster(
    pair, pixels, tmp_path, georeferencing, error_type
):
    third = write_raster(tmp_path / "third.tif", pixels[0][:256], **georeferencing)
    with pytest.raises(error_type, match=r"third\.tif"):
        plan_paths(*pair, third)
